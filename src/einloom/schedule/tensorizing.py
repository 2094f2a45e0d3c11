"""Puts a routine's call in place of a nest that computes what its description does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

from einloom import analysis, ir
from einloom.analysis import Site
from einloom.analysis.unification import DEPENDENCES, LAYOUT, SHAPE, Mismatch, Unified, unify
from einloom.schedule import legality
from einloom.schedule.reductions import with_start_apart
from einloom.schedule.tree import Place, Refusal, blocks_under, located, unused_block_name


def tensorize(place: Place, routine: ir.Routine) -> ir.Func:
    """A block keeps its axes and its init, and gets the call as its body."""
    try:
        if isinstance(place.stmt, ir.Block):
            inside = Place(place.func, (*place.path, ir.Stmt()))
            call = _call(inside, place.block.body, routine)
            return place.replaced((replace(place.block, body=call, complete=False),))
        return _in_place_of_loop(place, routine)
    except Mismatch as mismatch:
        reason = f"needs a nest that is the same as {routine.name}, but {mismatch.reason}"
        raise Refusal(reason, place.stmt.location) from None


def _in_place_of_loop(place: Place, routine: ir.Routine) -> ir.Func:
    blocks = blocks_under(place)
    starting = [inner for inner in blocks if inner.block.init]
    described = len(analysis.sites(routine.description.loops))
    for inner in starting:  # an init that is no part of the routine runs before it
        if inner.start_depth < place.depth or len(blocks) + len(starting) > described:
            outside = inner.ancestor(min(inner.start_depth, place.depth))
            func, _ = with_start_apart(inner, outside, inner.block.name)
            return _in_place_of_loop(located(func, place.loop.var), routine)
    name = unused_block_name(place.func, f"{blocks[-1].block.name if blocks else routine.name}_o")
    call = _call(place, (place.loop,), routine)
    return place.replaced((ir.Block(name, (), (), call, location=call[0].location),))


def _call(place: Place, body: ir.Body, routine: ir.Routine) -> ir.Body:
    bounds = place.bounds.assume(ir.all_of(place.func.requires))
    nest, guard = statements_of(body, bounds)
    disagreement = None
    try:
        for found in fits(place.func, routine, nest, bounds):
            if (disagreement := _disagreement(place, routine, nest, found)) is None:
                location = max(nest, key=lambda site: len(site.loops)).stmt.location
                routine, found = _as_written(routine, nest, found)
                call = found.call(routine, location or place.stmt.location)
                return (
                    (call,) if guard is ir.TRUE else (ir.IfElse(guard, (call,), location=location),)
                )
    except Mismatch:
        if disagreement is None:
            raise
    raise Mismatch(DEPENDENCES, str(disagreement))


def _as_written(
    routine: ir.Routine, nest: Sequence[Site], found: Unified
) -> tuple[ir.Routine, Unified]:
    """The description with its factors grouped as the nest's are, for when the loops run.

    Any other grouping may overflow where this one doesn't. Each factor becomes a parameter.
    """
    scales = [value for value in found.scalars.values() if value.dtype.is_inexact]
    if all(ir.constant(value) in (1, -1) for value in scales):
        return routine, found
    loops = {loop.var for site in nest for loop in site.loops}
    factors: dict[ir.Expr, ir.Var] = {}
    stores: dict[ir.Stmt, ir.Stmt] = {}

    def renamed(node: ir.Expr, elements: dict[ir.Expr, ir.Expr]) -> ir.Expr:
        if node in elements or isinstance(node, ir.Const):
            return elements.get(node, node)
        if loops.isdisjoint(node.variables) and elements.keys().isdisjoint(ir.loads(node)):
            return factors.setdefault(node, ir.Var("factor", node.dtype))
        return ir.map_operands(node, partial(renamed, elements=elements))

    described = analysis.sites(routine.description.loops)
    for wanted, site, pairs in zip(described, nest, found.elements, strict=True):
        elements: dict[ir.Expr, ir.Expr] = {theirs: ours for ours, theirs in pairs}
        stmt = ir.map_own_exprs(site.stmt, partial(renamed, elements=elements))
        if loops.isdisjoint(ir.variables_in(*ir.own_exprs(stmt))):
            stores[wanted.stmt] = stmt
    description, implementation = (
        replace(func, params=(*func.params, *factors.values()))
        for func in (routine.description, routine.implementation)
    )
    body = ir.transform(description.loops, lambda stmt: (stores.get(stmt, stmt),))
    return (
        replace(
            routine, description=replace(description, body=body), implementation=implementation
        ),
        replace(found, scalars={**found.scalars, **{var: x for x, var in factors.items()}}),
    )


def statements_of(body: ir.Body, bounds: analysis.Bounds) -> tuple[list[Site], ir.Expr]:
    """The assignments of a nest, and the one condition that they all stand under."""
    plain = analysis.with_lets_inlined(analysis.without_blocks(body))
    if any(isinstance(stmt, ir.Break | ir.While) for stmt in ir.statements(plain)):
        raise Mismatch(SHAPE, "its iterations aren't known before it starts")
    if any(isinstance(stmt, ir.Invoke) for stmt in ir.statements(plain)):
        raise Mismatch(SHAPE, "it calls a function")
    nest, guards = analysis.sites(plain), set()
    for site in nest:
        inside = bounds
        for loop in site.loops:
            inside = inside.enter(loop)
        guards.add(guard := inside.simplify(site.guard))
        if not site.certain or ir.tensors_in(guard):
            raise Mismatch(SHAPE, "the data decides which of its iterations run")
        if any(loop.var in guard.variables for loop in site.loops) or len(guards) > 1:
            raise Mismatch(SHAPE, f"it runs only where {guard}")
        if any(ir.tensors_in(*ir.own_exprs(loop)) for loop in site.loops):
            raise Mismatch(SHAPE, "the bounds of its loops are read from memory")
    return nest, next(iter(guards), ir.TRUE)


def fits(
    func: ir.Func,
    routine: ir.Routine,
    nest: Sequence[Site],
    bounds: analysis.Bounds,
    *,
    tiling: bool = False,
) -> Iterator[Unified]:
    """As `unify`, for a nest of this function."""
    layouts = [
        x for p in func.params for x in ((p,) if isinstance(p, ir.Var) else p.shape + p.steps)
    ]
    given = ir.variables_in(*layouts)
    for found in unify(routine, nest, bounds, tiling=tiling):
        if func.strict_fp and _rounds(routine):
            raise Mismatch(LAYOUT, "strict_fp fixes an order of sums that a routine needn't keep")
        for position, most in routine.ceilings:
            param = routine.description.params[position]
            assert isinstance(param, ir.Tensor)
            tensor = found.windows[param].origin.tensor
            if not _holds_at_most(func, tensor, most):
                raise Mismatch(LAYOUT, f"{tensor.name} may hold more than {most}")
        # A call keeps these beside its arguments, where no step would update a loop's variable.
        steps = [
            step for window in found.windows.values() for move in window.moves for step in move
        ]
        if all(step.variables <= given for step in steps):
            yield found


def _holds_at_most(func: ir.Func, tensor: ir.Tensor, most: int) -> bool:
    """Whether it is a temporary that is only ever given such values."""
    interval = analysis.Bounds().intervals()
    return tensor in ir.allocated_tensors(func.loops) and all(
        isinstance(stmt, ir.Store) and interval(stmt.value)[1] <= most
        for stmt in ir.statements(func.loops)
        if any(target.tensor is tensor for target in ir.targets(stmt))
    )


def _rounds(routine: ir.Routine) -> bool:
    values = [ir.targets(site.stmt)[0] for site in analysis.sites(routine.description.loops)]
    return any(node.dtype.is_inexact for node in values)


def _disagreement(
    place: Place, routine: ir.Routine, nest: Sequence[Site], found: Unified
) -> str | None:
    """A routine takes its operands to be apart, and has an order of its own."""
    paired = zip(nest, found.elements, strict=True)
    uses = [(site, ours.tensor, theirs) for site, pairs in paired for ours, theirs in pairs]
    changed = ir.written_tensors(routine.description.loops)
    writes = [(s, operand, x) for s, operand, x in uses if operand in changed]
    scalars = ir.loads(
        *found.scalars.values(), *[i for w in found.windows.values() for i in w.origin.indices]
    )
    others = [*uses, *[(site, None, element) for site in nest for element in scalars]]
    for (site, operand, target), (later, other, element) in product(writes, others):
        shared = other is not operand and element.tensor is target.tensor
        if shared and _may_meet(place, (site, target), (later, element)):
            return f"it writes {target}, which may be the {element} that it also uses"
    times = {site.key: time for site, time in zip(nest, found.times, strict=True)}
    accesses = [access for site in nest for access in _accesses(site)]
    try:
        legality.check_times(place, accesses, lambda site: times[site.key])
    except Refusal as refusal:
        return f"the routine's order {refusal.reason}"
    return None


def _accesses(site: Site) -> list[analysis.Access]:
    target, *operands = ir.own_exprs(site.stmt)
    assert isinstance(target, ir.Load)
    reducer = site.stmt.reducer if isinstance(site.stmt, ir.Reduce) else None
    reads = [analysis.Access(site, element, site.guard) for element in ir.loads(*operands)]
    return [*reads, analysis.Access(site, target, site.guard, True, reducer)]


def _may_meet(place: Place, first: tuple[Site, ir.Load], second: tuple[Site, ir.Load]) -> bool:
    """Two sets of accesses share an element just if one can't pass the other, as a whole."""
    found = [
        analysis.Access(replace(site, time=(turn, *site.time)), element, site.guard, turn == 0)
        for turn, (site, element) in enumerate((first, second))
    ]

    def swapped(site: Site) -> analysis.Time:
        return (1 - site.time[0], *site.time[1:])

    return analysis.conflict(found, swapped, place.context) is not None
