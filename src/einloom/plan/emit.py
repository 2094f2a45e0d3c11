"""Nests as loops around blocks."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from einloom import ir
from einloom.ir.regions import expressions, inputs
from einloom.plan.conditions import assuming, requirement, sparse_accesses
from einloom.plan.iteration import PlannedNest, assembly
from einloom.plan.nests import Step
from einloom.plan.program import is_assembled, start_value


def emit(
    steps: Sequence[Step], conditions: Sequence[ir.Expr], existing: Iterable[ir.Tensor]
) -> ir.Body:
    """Each temporary is allocated just before the first nest that writes it.

    A run of steps with a condition stands under it, with the temporaries that only it uses.
    """
    allocated, names = set(existing), ir.Names()
    body: list[ir.Stmt] = []
    done = 0
    for condition, run in groupby(conditions):
        start, done = done, done + len(list(run))
        later = () if condition is ir.TRUE else [nest.op for nest, _ in steps[done:]]
        lasting = {each for op in later for each in (*inputs(op), *(o.tensor for o in op.outs))}
        inside: list[ir.Stmt] = []
        for nest, complete in steps[start:done]:
            for tensor in (out.tensor for out in nest.op.outs if out.tensor not in allocated):
                allocated.add(tensor)
                place = body if tensor in lasting else inside
                place.append(ir.Alloc(tensor, location=nest.op.location))
            inside.append(_nest(nest, names.fresh(nest.op.name), complete))
        body += inside if condition is ir.TRUE else [ir.IfElse(condition, tuple(inside))]
    return tuple(body)


def _nest(nest: PlannedNest, name: str, complete: bool) -> ir.Stmt:
    bindings: dict[ir.Expr, ir.Expr] = {}
    headers: list[tuple[ir.Var, ir.Range | ir.Merge]] = []
    for depth, loop in enumerate(nest.loops):
        var, extent = ir.Var(loop.axis.var.name), loop.axis.extent
        support = ir.substitute(loop.support, {**bindings, loop.axis.var: var})
        bindings[loop.axis.var] = var
        if support is ir.TRUE:
            headers.append((var, ir.Range.below(extent)))
        elif isinstance(support, ir.Stored) and _runs_over_positions(nest, depth):
            tensor, parent, var = support.tensor, support.path[:-1], ir.Var(f"p{var.name}")
            bindings[loop.axis.var] = ir.Coordinate(tensor, parent, var)
            ends = (ir.Position(tensor, parent, end) for end in (False, True))
            headers.append((var, ir.Range(*ends)))
        else:
            headers.append((var, ir.Merge(extent, support)))
    stmt: ir.Stmt = _block(nest, name, bindings, complete)
    for var, domain in reversed(headers):
        stmt = ir.For(var, domain, (stmt,), location=nest.op.location)
    return stmt


def _runs_over_positions(nest: PlannedNest, depth: int) -> bool:
    """Whether a loop that one level drives can take that level's positions as they come."""
    loop = nest.loops[depth]
    leaf = loop.support
    if not isinstance(leaf, ir.Stored):
        return False
    tensor, level = leaf.tensor, len(leaf.path) - 1
    assert tensor.format is not None
    if loop.axis.extent is not tensor.level_extents[level]:
        return False
    if tensor.format.tree[level].unique:
        return True
    # The coordinate repeats, each time with one child. That will do if the child's loop is the
    # same kind, nothing looks for its siblings, and no output is being built row by row.
    op = nest.op
    if is_assembled(op) and assembly(op.outs[0], nest.loops) != "sort":
        return False
    below = {
        each.path[: level + 2]
        for each in map(requirement, sparse_accesses(*expressions(op), _target(op.outs[0])))
        if isinstance(each, ir.Stored) and each.tensor is tensor
        if each.path[: level + 1] == leaf.path
    }
    child = ir.Stored(tensor, below.pop())
    return not below and any(
        inner.support is child and _runs_over_positions(nest, place)
        for place, inner in enumerate(nest.loops)
        if place > depth
    )


def _target(out: ir.Output) -> ir.Load:
    return out.tensor[out.at]


def _block(
    nest: PlannedNest, name: str, bindings: dict[ir.Expr, ir.Expr], complete: bool
) -> ir.Block:
    op, location = nest.op, nest.op.location
    own: dict[ir.Expr, ir.Var] = {
        a.var: ir.Var(f"v{a.var.name}", low=a.var.low, high=a.var.high) for a in op.axes
    }
    local = ir.substituter(own)
    targets = tuple(out.tensor[tuple(map(local, out.at))] for out in op.outs)
    values = tuple(local(value) for value in map(assuming(op.where), op.values))
    init: ir.Body = ()
    body: ir.Body
    if op.reducer is None:
        pairs = zip(targets, values, strict=True)
        body = tuple(ir.Store(target, value, location=location) for target, value in pairs)
    else:
        body = (ir.Reduce(targets, op.reducer, values, location=location),)
        if complete:
            init = tuple(
                ir.Store(target, local(start_value(op, number)), location=location)
                for number, target in enumerate(targets)
            )
    if nest.guard is not ir.TRUE:
        body = (ir.IfElse(local(nest.guard), body, location=location),)
    axes = tuple(ir.Axis(own[axis.var], axis.extent, axis.kind) for axis in op.axes)
    bound = tuple(bindings[axis.var] for axis in op.axes)
    return ir.Block(name, axes, bound, body, init, complete=complete, location=location)
