"""Whether a block's init may run before its reduction loops, and not at their first point."""

from dataclasses import replace
from itertools import dropwhile

from einloom import analysis, ir

Path = tuple[ir.Stmt, ...]  # the statements around a block, outermost first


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


def can_move_init(block: ir.Block, path: Path) -> bool:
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
    if not can_move_init(block, path) or not all(_starts_at_zero(b, reducing) for b in bindings):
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
