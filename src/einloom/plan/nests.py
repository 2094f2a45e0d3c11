"""From ops to nests: each op, preceded by the copies that it reads and by its output's start."""

from dataclasses import replace

from einloom import ir
from einloom.plan.conditions import stored_leaves
from einloom.plan.copies import Copies, window
from einloom.plan.loops import Nest, reaches_every_element
from einloom.plan.order import cheapest_nest
from einloom.plan.program import (
    Program,
    axes_over,
    inputs,
    is_assembled,
    is_plain,
    presence,
    rewritten,
    start_value,
    variables,
)

# A nest, and whether it sets every element of its outputs by itself.
Step = tuple[Nest, bool]


def arrange(program: Program) -> list[Step]:
    copies = Copies()
    made: set[ir.Tensor] = set()
    steps: list[Step] = []

    def add(op: ir.Generic, transposing: bool = True) -> None:
        plain = is_plain(op)
        op = _split_blocks(_with_plain_paths(op, copies))
        nest = cheapest_nest(op, copies if transposing else None, program.strict_fp)
        for tensor in inputs(nest.op) if copies.makers else ():
            if tensor in copies.makers and tensor not in made:
                made.add(tensor)
                add(copies.makers[tensor], transposing=False)
        complete = (
            plain
            and reaches_every_element(nest)
            and (op.reducer is not None or nest.guard is ir.TRUE)
            and not any(out.init is out.tensor and op.reducer for out in op.outs)
        )
        for number, out in enumerate(op.outs):
            if not (complete or is_assembled(op) or out.init is out.tensor):
                add(_start(op, number), transposing=False)
        steps.append((nest, complete))

    for op in program.ops:
        add(op)
        copies.forget(op.outs[0].tensor)
    return steps


def _start(op: ir.Generic, number: int) -> ir.Generic:
    out = op.outs[number]
    axes = axes_over(out.tensor.shape)
    at = variables(axes)
    value = out.init[at] if isinstance(out.init, ir.Tensor) else start_value(op, number)
    outs, where = (ir.Output(out.tensor, at),), presence(out.tensor, at)
    return ir.Generic(f"{op.name}_init", axes, (value,), outs, where, None, op.location)


def _with_plain_paths(op: ir.Generic, copies: Copies) -> ir.Generic:
    """Reads copies until each sparse level is indexed by an axis, or by all of its blocks alike."""
    for leaf in stored_leaves(op.where):
        if _blocks_clash(op, leaf):
            op = copies.unblocked(op, leaf)
    for leaf in stored_leaves(op.where):
        for level, coordinate in _levels(leaf):
            found = window(coordinate, op.axes)
            if not level.is_full and found and found[0].variables and found[0] is not coordinate:
                op = copies.sliced(op, leaf)
                break
    return op


def _levels(leaf: ir.Stored) -> list[tuple[ir.Level, ir.Expr]]:
    assert leaf.tensor.format is not None
    return list(zip(leaf.tensor.format.tree, leaf.path, strict=False))


def _blocked_axis(op: ir.Generic, leaf: ir.Stored, depth: int) -> ir.Axis | None:
    """The axis that runs along the whole of a level's blocks, if there is one."""
    level, coordinate = _levels(leaf)[depth]
    whole = (axis for axis in op.axes if axis.extent is leaf.tensor.shape[level.axis])
    return next((axis for axis in whole if axis.var // level.block is coordinate), None)


def _blocks_clash(op: ir.Generic, leaf: ir.Stored) -> bool:
    for depth, (level, coordinate) in enumerate(_levels(leaf)):
        if level.block == 1 or coordinate.variables.isdisjoint(variables(op.axes)):
            continue
        axis = _blocked_axis(op, leaf, depth)
        if axis is None:
            return True
        for other in stored_leaves(op.where):
            for rival, index in _levels(other):
                shares = axis.var in index.variables and index is not coordinate
                if shares and (rival.block > 1 or not rival.is_full):
                    return True
    # A slice is taken from single entries.
    return any(level.block > 1 for level, _ in _levels(leaf)) and any(
        level.block == 1 and not isinstance(index, ir.Var | ir.Const)
        for level, index in _levels(leaf)
    )


def _split_blocks(op: ir.Generic) -> ir.Generic:
    """Gives each blocked axis one loop over the blocks and a dense one inside them."""
    blocks = {
        axis: level.block
        for leaf in stored_leaves(op.where)
        for depth, (level, _) in enumerate(_levels(leaf))
        if level.block > 1 and (axis := _blocked_axis(op, leaf, depth))
    }
    if not blocks:
        return op
    axes: list[ir.Axis] = []
    changes: dict[ir.Expr, ir.Expr] = {}
    for axis in op.axes:
        if axis not in blocks:
            axes.append(axis)
            continue
        var, size = axis.var, blocks[axis]
        outer, inner = ir.Var(f"{var.name}_block"), ir.Var(f"{var.name}_in", low=0, high=size - 1)
        axes.append(ir.Axis(outer, axis.extent // size, axis.kind))
        axes.append(ir.Axis(inner, ir.as_index(size), axis.kind))
        changes |= {var: outer * size + inner, var // size: outer, var % size: inner}
    return replace(rewritten(op, ir.substituter(changes)), axes=tuple(axes))
