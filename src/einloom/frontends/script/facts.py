"""What a function's loops prove about its blocks, whatever their labels claim."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile

from einloom import analysis, ir
from einloom.frontends.script import unstored
from einloom.ir.measuring import check_limits
from einloom.ir.stack import roomy
from einloom.lower import safeguard
from einloom.normalise.blocks import with_regrouped_folds

Path = tuple[ir.Stmt, ...]  # the statements around a block, outermost first


@roomy
def settled(func: ir.Func, hoisted: Collection[str] = ()) -> ir.Func:
    """The function with each init where its loops put it, and with what is proved noted down."""

    def visit(body: ir.Body, path: Path) -> ir.Body:
        return tuple(settle(stmt, path) for stmt in body)

    def settle(stmt: ir.Stmt, path: Path) -> ir.Stmt:
        new = ir.map_bodies(stmt, lambda nested: visit(nested, (*path, stmt)))
        if not isinstance(new, ir.Block):
            return new
        if new.init and not (_can_move_init if new.name in hoisted else can_hoist_init)(new, path):
            start = ir.IfElse(at_first_point(new.axes), new.init, location=new.location)
            new = replace(new, init=(), body=(start, *new.body))
        return replace(new, complete=_is_complete(new, path))

    func = unstored.with_zeros_stated(with_regrouped_folds(check_limits(func)))
    unstored.check_assembly(func.loops, func.results)
    func = replace(func, body=visit(func.loops, ()))
    # A schedule keeps a function's accesses, and proofs are far easier before its loops are cut up.
    with suppress(ir.BoundsError, ir.ScheduleError):  # `build` will say
        if not any(t.is_sparse for t in ir.used_tensors(func.loops)) and safeguard(func) == func:
            return replace(func, origin="proved")
    return func


def at_first_point(axes: Iterable[ir.Axis]) -> ir.Expr:
    return ir.all_of(ir.equal(axis.var, 0) for axis in axes if axis.kind == "reduce")


def _crossed(block: ir.Block, path: Path) -> tuple[Path, list[ir.For], list[ir.For]]:
    """What stands between a block and the place of its init; of that, the loops of each kind."""
    reducing = analysis.reduction_variables(block)
    crossed = tuple(dropwhile(lambda s: not (isinstance(s, ir.For) and s.var in reducing), path))
    loops = [stmt for stmt in crossed if isinstance(stmt, ir.For)]
    folding = [loop for loop in loops if loop.var in reducing]
    return crossed, folding, [loop for loop in loops if loop.var not in reducing]


def _start_needs(block: ir.Block, path: Path) -> list[ir.Expr]:
    """The expressions that the init's own nest evaluates."""
    reducing, spatial = analysis.reduction_variables(block), _crossed(block, path)[2]
    return [
        *ir.all_exprs(block.init),
        *[expr for loop in spatial for expr in ir.own_exprs(loop)],
        *[b for a, b in zip(block.axes, block.bindings, strict=True) if a.kind == "spatial"],
        *[part for part in ir.conjuncts(block.where) if reducing.isdisjoint(part.variables)],
    ]


def _can_move_init(block: ir.Block, path: Path) -> bool:
    """Whether all that the init needs exists before the reduction loops."""
    crossed, reducing, spatial = _crossed(block, path)
    beside = [stmt for loop in reducing + spatial for stmt in loop.body]
    later = {axis.var for axis in block.axes if axis.kind == "reduce"}
    later |= {loop.var for loop in reducing} | {s.var for s in beside if isinstance(s, ir.Let)}
    made, needs = {s.tensor for s in beside if isinstance(s, ir.Alloc)}, _start_needs(block, path)
    return (
        len(reducing) + len(spatial) == len(crossed)
        and all(later.isdisjoint(expr.variables) for expr in needs)
        and made.isdisjoint(ir.tensors_in(*needs))
    )


def can_hoist_init(block: ir.Block, path: Path) -> bool:
    """Whether running the init before the reduction loops is as good as at their first point."""
    crossed, reducing, spatial = _crossed(block, path)
    bindings = [b for a, b in zip(block.axes, block.bindings, strict=True) if a.kind == "reduce"]
    if not _can_move_init(block, path) or not all(_starts_at_zero(b, reducing) for b in bindings):
        return False

    def without_block(stmt: ir.Stmt) -> ir.Body:
        return () if isinstance(stmt, ir.Block) and stmt.name == block.name else (stmt,)

    others, needs = ir.transform(crossed[:1], without_block), _start_needs(block, path)
    return (
        set(ir.written_tensors(block.init)).isdisjoint(ir.used_tensors(others))
        and set(ir.written_tensors(others)).isdisjoint(ir.tensors_in(*needs))
        and (not spatial or _points_are_apart(block, spatial))
        and _spatial_labels_hold(block)
    )


def _starts_at_zero(binding: ir.Expr, loops: list[ir.For]) -> bool:
    """Whether the loops take a reduce axis through one whole reduction, up or down."""
    if any(isinstance(atom, ir.Coordinate) for atom in analysis.atoms(binding)):
        return True
    starts: dict[ir.Expr, ir.Expr] = {x.var: x.domain.start for x in loops}
    zeros: dict[ir.Expr, ir.Expr] = {loop.var: ir.as_index(0) for loop in loops}
    ends: dict[ir.Expr, ir.Expr] = {loop.var: loop.domain.stop - 1 for loop in loops}
    return any(ir.constant(ir.substitute(binding, at)) == 0 for at in (starts, zeros, ends))


def _points_are_apart(block: ir.Block, loops: list[ir.For]) -> bool:
    """Whether no iteration of these spatial loops touches what another one writes."""
    point = replace(block, init=(), body=block.init + block.body)
    return _are_independent(loops, (point,))


def _spatial_labels_hold(block: ir.Block) -> bool:
    """False if several points along the spatial axes start the same element, each afresh."""
    axes = [axis for axis in block.axes if axis.kind == "spatial"]
    own = {axis.var for axis in axes}
    starts = [target for stmt in block.init for target in ir.targets(stmt)]
    if not axes or not all(target.variables <= own for target in starts):
        return True  # a private tile, which is indexed by the loops
    body = tuple(ir.Store(target, ir.const(0, target.dtype)) for target in starts)
    return _are_independent(analysis.axis_loops(axes), body)


def _are_independent(loops: list[ir.For], body: ir.Body) -> bool:
    return not analysis.conflict_between(analysis.nest(loops, body), [x.var for x in loops])


def _is_complete(block: ir.Block, path: Path) -> bool:
    """Each axis is a whole loop, and the spatial ones pair off with the axes of each output."""
    whole = {s.var: s.domain for s in path if isinstance(s, ir.For)}
    domains = [
        whole.get(binding) if isinstance(binding, ir.Var) else None for binding in block.bindings
    ]
    if (
        block.where is not ir.TRUE
        or not len(path) == len(block.axes) == len(set(block.bindings))
        or domains != [ir.Range.below(axis.extent) for axis in block.axes]
        or any(whole.keys() & e.variables for e in ir.all_exprs(block.init + block.body))
        or any(whole.keys() & axis.extent.variables for axis in block.axes)
    ):
        return False
    match block.body:
        case (ir.Store() as write,) if not block.init:
            axes = list(block.axes)
        case (ir.Reduce() as write,) | (ir.IfElse(_, (ir.Reduce() as write,), ()),):
            axes = [axis for axis in block.axes if axis.kind == "spatial"]
            starts = [stmt.target if isinstance(stmt, ir.Store) else None for stmt in block.init]
            if starts != list(write.targets):
                return False
        case _:
            return False
    outputs = ir.targets(write)
    inner = ir.statements(block.init + block.body)
    read = ir.tensors_in(*[e for s in inner for e in ir.read_exprs(s)])
    return all(out.tensor not in read and _covers(out, axes) for out in outputs)


def _covers(element: ir.Load, axes: list[ir.Axis]) -> bool:
    pairs = [(axis.var, axis.extent) for axis in axes if ir.constant(axis.extent) != 1]
    sizes = zip(element.indices, element.tensor.shape, strict=True)
    units = {ir.as_index(0), *[axis.var for axis in axes if ir.constant(axis.extent) == 1]}
    given = [(at, size) for at, size in sizes if not (ir.constant(size) == 1 and at in units)]
    return not element.tensor.is_sparse and len(given) == len(pairs) and set(given) == set(pairs)
