"""Primitives that reshape loops, or say how they run. They change bindings, never bodies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from einloom import analysis, ir
from einloom.ir import limits
from einloom.schedule import legality
from einloom.schedule.bounding import rebounded
from einloom.schedule.reductions import with_start_apart
from einloom.schedule.tree import (
    Place,
    Refusal,
    blocks_under,
    counted,
    header_variables,
    located,
    range_of,
)

# Indices are computed in 64 bits, so factors stay far below that.
_MOST_ITERATIONS = 1 << 40
_ZERO = ir.as_index(0)
# The note that `narrow_gathers` leaves on a loop.
NARROW_GATHERS = ("gather_bits", 32)

Reshaped = tuple[ir.Func, list[ir.Var]]


def split(place: Place, factors: Sequence[ir.Expr | None], must_divide: bool = False) -> Reshaped:
    extent = range_of(place.loop).extent
    given = [factor for factor in factors if factor is not None]
    numbers = [factor.value for factor in given if isinstance(factor, ir.Const)]
    if not factors or len(factors) - len(given) > 1 or any(number < 1 for number in numbers):
        raise Refusal("needs positive factors, and at most one None")
    if math.prod(numbers) > _MOST_ITERATIONS:
        raise Refusal(f"needs factors whose product is at most {_MOST_ITERATIONS}")
    if None not in factors and not place.bounds.at_most(extent, ir.product(given)):
        factors = _with_quotient_inferred(extent, given)
    most = round((_MOST_ITERATIONS / math.prod(numbers)) ** (1 / max(len(given) - len(numbers), 1)))
    sizes = [
        each if each is None or not each.variables else _clamped(place, each, most)
        for each in factors
    ]
    inferred = ir.ceildiv(extent, ir.product(filter(None, sizes)))
    if factors[0] is not None and ir.constant(inferred) == 0:
        inferred = ir.as_index(1)  # or the outer loops would drop out of the bindings
    if None not in sizes and len(numbers) < len(sizes):  # clamped, they may no longer cover it
        first = next(at for at, factor in enumerate(given) if factor.variables)
        return split(place, [*given[:first], None, *given[first + 1 :]], must_divide)
    extents = [inferred if size is None else size for size in sizes]
    if must_divide and ir.product(extents) is not extent:
        raise Refusal(f"needs a guard, as those factors may not divide {extent}")
    return _split(place, extents)


def _with_quotient_inferred(extent: ir.Expr, factors: list[ir.Expr]) -> list[ir.Expr | None]:
    """`[ceildiv(n, m), m]` covers the loop, though no bound shows that."""
    for at, factor in enumerate(factors):
        others = ir.product(factors[:at] + factors[at + 1 :])
        if factor is (extent + others - 1) // ir.maximum(others, 1):
            return [*factors[:at], None, *factors[at + 1 :]]
    raise Refusal(f"covers {ir.product(factors)} iterations of {extent}; let one factor be None")


def _clamped(place: Place, factor: ir.Expr, most: int) -> ir.Expr:
    """Whatever a call makes of it, the loops must run, and their product must not overflow."""
    return place.bounds.simplify(ir.minimum(ir.maximum(factor, 1), most))


def partition(place: Place, limit: int, multiple: int) -> Reshaped:
    if min(limit, multiple) < 1 or limit * multiple > _MOST_ITERATIONS:
        raise Refusal(f"needs a limit and a multiple from 1 to {_MOST_ITERATIONS}")
    extent = range_of(place.loop).extent
    count = ir.maximum(ir.ceildiv(extent, limit * multiple), 1) * multiple
    size = ir.maximum(ir.ceildiv(extent, count), 1)
    return _split(place, [ir.ceildiv(extent, size) if isinstance(size, ir.Const) else count, size])


def _split(place: Place, extents: list[ir.Expr]) -> Reshaped:
    loop, domain = _plain(place.loop), range_of(place.loop)
    variables = [ir.Var(f"{loop.var.name}_{level}") for level in range(len(extents))]
    step = ir.flattened(variables, extents)
    body = rebound(loop.body, {loop.var: domain.start + step})
    if ir.product(extents) is not domain.extent:
        if _reads_before_guards(loop.body, {loop.var}):
            extents[-1] = ir.minimum(extents[-1], domain.extent - step + variables[-1])
        else:
            body = _on_each_block(body, ir.less(step, domain.extent))
    loops = [
        replace(loop, var=var, domain=ir.Range.below(extent))
        for var, extent in zip(variables, extents, strict=True)
    ]
    return _reshaped(place, [loop], loops, body)


def fuse(places: Sequence[Place]) -> Reshaped:
    loops = [_plain(place.loop) for place in places]
    variables = {loop.var for loop in loops}
    if not loops or any(len(a.body) != 1 or a.body[0] is not b for a, b in pairwise(loops)):
        raise Refusal("needs loops that are nested directly in each other, outermost first")
    if any(variables & header_variables(loop) for loop in loops):
        raise Refusal("needs loops whose bounds don't depend on each other")
    for inner in blocks_under(places[0]):
        if inner.block.init and variables & inner.reducing not in (set(), variables):
            # No loop would be left for the init to run before.
            outside = inner.ancestor(min(inner.start_depth, places[0].depth))
            func, _ = with_start_apart(inner, outside, inner.block.name)
            return fuse([located(func, loop.var) for loop in loops])
    fused = ir.Var("_".join([*(loop.var.name for loop in loops), "fused"]))
    bounds = places[0].bounds
    extents = [bounds.simplify(ir.maximum(range_of(loop).extent, 0)) for loop in loops]
    values: dict[ir.Var, ir.Expr] = {}
    rest: ir.Expr = fused
    for loop, extent in reversed(list(zip(loops, extents, strict=True))):
        extent = ir.as_index(1) if extent is _ZERO else extent  # keeps the loop in the bindings
        values[loop.var] = range_of(loop).start + (rest if loop is loops[0] else rest % extent)
        rest = rest // extent
    result = replace(loops[0], var=fused, domain=ir.Range.below(ir.product(extents)))
    return _reshaped(places[0], loops, [result], rebound(loops[-1].body, values))


def _reshaped(place: Place, old: list[ir.For], new: list[ir.For], body: ir.Body) -> Reshaped:
    """Puts the new loops in place of the old, unless that changes when some init runs."""
    (outermost,) = analysis.nest(new, body)
    variables = [loop.var for loop in new]
    func = place.replaced((outermost,))
    for before in blocks_under(place):
        if before.block.init:
            reducing = before.reducing
            if old[0].var in reducing:
                reducing = reducing.difference(loop.var for loop in old).union(variables)
            if located(func, before.block.name).reducing != reducing:
                raise Refusal(
                    f'would change when block "{before.block.name}" starts its reduction; '
                    "use decompose_reduction first"
                )
    return func, variables


def add_unit_loop(place: Place) -> Reshaped:
    legality.check_fixed([], (place.stmt,))
    loop = replace(counted(ir.Var("u"), ir.as_index(1)), body=(place.stmt,))
    return place.replaced((loop,)), [loop.var]


def reorder(places: Sequence[Place]) -> ir.Func:
    """The loops take each other's positions; any between them stay where they are."""
    moved = [place.loop for place in places]
    variables = {loop.var for loop in moved}
    if not moved or len(variables) != len(moved):
        raise Refusal("needs distinct loops")
    innermost, top = (pick(places, key=lambda place: place.depth) for pick in (max, min))
    band = [stmt for stmt in innermost.path[top.depth :] if isinstance(stmt, ir.For)]
    perfect = all(len(a.body) == 1 and a.body[0] is b for a, b in pairwise(band))
    if not perfect or not variables <= {loop.var for loop in band}:
        raise Refusal("needs loops of one nest, with no other statement between them")
    queue = iter(moved)
    order = [next(queue) if loop.var in variables else loop for loop in band]
    rank = {loop.var: level for level, loop in enumerate(order)}
    if all(rank[loop.var] == level for level, loop in enumerate(band)):
        return top.func
    crossed = [(x, v) for x in order for v in header_variables(x) if rank.get(v, -1) > rank[x.var]]
    if crossed:
        reads = any(ir.tensors_in(*ir.own_exprs(loop)) for loop in band)
        if reads or any(inner.block.init for inner in blocks_under(top)):
            loop, var = crossed[0]
            raise Refusal(f"would put loop {loop.var.name} outside {var.name}, which bounds it")
        order = rebounded(order, top)
    legality.check_fixed(band, band[-1].body)
    result = analysis.nest(order, band[-1].body)
    block = legality.proved_block(top.loop)
    folds = ir.find_all(block.body if block else (), ir.Reduce)
    if not block or not all(legality.reorderable(fold.reducer, top.func) for fold in folds):
        legality.check_order(top, (top.loop,), result)
    # A loop that was free to run in parallel may carry a dependence once it moves outwards.
    func = top.replaced(result)
    for loop in (loop for loop in order if loop.kind not in ("serial", "unroll")):
        func = legality.with_private_buffers(located(func, loop.var))
    return func


def set_kind(place: Place, kind: ir.LoopKind, thread: str | None = None) -> ir.Func:
    if kind != "parallel":
        range_of(place.loop)
    loop = replace(place.loop, kind=kind, thread=thread)
    func = place.replaced((loop,))
    if kind != "unroll":
        return legality.with_private_buffers(located(func, loop.var))
    longest = place.bounds.high(range_of(loop).extent)
    if longest is None or longest > limits.UNROLLED_TRIPS.most:
        raise Refusal(
            f"needs an extent of at most {limits.UNROLLED_TRIPS.most}; split the loop first"
        )
    if unrolled_copies(located(func, loop.var).path[:1]) > (most := limits.UNROLLED_COPIES.most):
        raise Refusal(f"would unroll a statement more than {most} times in all")
    legality.check_fixed([loop], loop.body)
    return func


def unrolled_copies(body: ir.Body) -> int:
    """How many times unrolling writes out the statement that it repeats most."""

    def of(stmt: ir.Stmt) -> int:
        inside = max(map(unrolled_copies, ir.bodies(stmt)), default=1)
        unrolled = isinstance(stmt, ir.For) and stmt.kind == "unroll" and stmt.domain
        return inside * ((unrolled and ir.constant(unrolled.stop - unrolled.start)) or 1)

    return max(map(of, body), default=1)


def _plain(loop: ir.For) -> ir.For:
    if loop.kind != "serial":
        raise Refusal(f"needs a serial loop, and {loop.var.name} is marked {loop.kind}")
    if loop.annotations:
        raise Refusal(f"would lose the annotations of loop {loop.var.name}")
    legality.check_fixed([loop], loop.body)
    return loop


def rebound(body: ir.Body, values: Mapping[ir.Var, ir.Expr]) -> ir.Body:
    for stmt in ir.statements(body):
        sizes = stmt.tensor.shape if isinstance(stmt, ir.Alloc) else ()
        if any(not size.variables.isdisjoint(values) for size in sizes):
            raise Refusal("can't apply to a loop that the size of a buffer depends on")
    return ir.map_exprs(body, ir.substituter(values))


def _reads_before_guards(body: ir.Body, variables: set[ir.Var] | frozenset[ir.Var]) -> bool:
    """Whether a guard on each block would come too late for a read at these variables."""
    for stmt in body:
        early: Sequence[ir.Expr] = ()
        match stmt:
            case ir.Let():
                return True
            case ir.For() if _reads_before_guards(stmt.body, variables):
                return True
            case ir.For() | ir.Alloc():
                early = ir.own_exprs(stmt)
            case ir.Block():
                early = ir.conjuncts(stmt.where)
        if any(ir.tensors_in(expr) and not variables.isdisjoint(expr.variables) for expr in early):
            return True
    return False


def guarded(body: ir.Body, guard: ir.Expr) -> ir.Body:
    if guard is ir.TRUE:
        return body
    too_late = _reads_before_guards(body, guard.variables)
    return (ir.IfElse(guard, body),) if too_late else _on_each_block(body, guard)


def _on_each_block(body: ir.Body, guard: ir.Expr) -> ir.Body:
    """A guard there leaves the nest perfect for later steps."""

    def inside(stmt: ir.Stmt) -> ir.Stmt:
        match stmt:
            case ir.Block():
                return replace(stmt, where=ir.all_of([stmt.where, guard]))
            case ir.For():
                return replace(stmt, body=_on_each_block(stmt.body, guard))
            case ir.Alloc() | ir.Prefetch():
                return stmt
        return ir.IfElse(guard, (stmt,))

    return tuple(map(inside, body))
