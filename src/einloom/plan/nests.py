"""From ops to nests: each op, preceded by the copies that it reads and by its output's start."""

from collections.abc import Sequence
from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds, offset
from einloom.ir.regions import inputs, rewritten
from einloom.plan.boxes import Box, needing_start, whole
from einloom.plan.conditions import stored_leaves
from einloom.plan.copies import Copies, window
from einloom.plan.iteration import PlannedNest, reaches_every_element
from einloom.plan.order import cheapest_nest
from einloom.plan.peeling import peeled
from einloom.plan.program import (
    Program,
    axes_of,
    axes_over,
    is_assembled,
    is_map,
    is_plain,
    presence,
    start_value,
    variables,
)
from einloom.plan.skewing import along_diagonals, is_skewed

# A nest, and whether it sets every element of its outputs by itself.
Step = tuple[PlannedNest, bool]


def arrange(program: Program) -> list[Step]:
    copies = Copies()
    made: set[ir.Tensor] = set()
    steps: list[Step] = []

    def add(op: ir.Generic, transposing: bool = True, later: Sequence[ir.Generic] = ()) -> None:
        given, op = op, along_diagonals(op, copies, program.strict_fp)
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
            if not (complete or is_assembled(op) or out.init is out.tensor or _covers(given)):
                for box in needing_start(out.tensor, [given, *later]):
                    add(_start(op, number, box), transposing=False)
        if len(pieces := peeled(nest.op)) > 1:
            steps.extend((cheapest_nest(each, None, program.strict_fp), False) for each in pieces)
        else:
            steps.append((nest, complete))

    for place, op in enumerate(program.ops):
        for part in _scan_steps(op):
            add(part, later=program.ops[place + 1 :])
        copies.forget(op.outs[0].tensor)
    return steps


def _covers(op: ir.Generic) -> bool:
    """Whether a map sets each entry of its output, whatever its loops have to skip on the way."""
    out = op.outs[0]
    return out.tensor.is_sparse and is_map(op) and op.where is presence(out.tensor, out.at)


def _scan_steps(op: ir.Generic) -> list[ir.Generic]:
    """A scan is a copy of its first values, and then a pass that reads its own output."""
    if not (scanned := axes_of(op, "scan")):
        return [op]
    (axis,), (out,), reducer = scanned, op.outs, op.reducer
    assert reducer is not None
    op = replace(op, reducer=None, outs=(replace(out, init=out.tensor),))
    rest = rewritten(op, ir.substituter({axis.var: axis.var + 1}))
    if Bounds().at_most(1, axis.extent):
        count = ir.as_index(1)
        first = replace(
            rewritten(op, ir.substituter({axis.var: axis.var * 0})), axes=axes_of(op, "spatial")
        )
    else:
        count = ir.minimum(axis.extent, 1)
        first = replace(op, axes=(ir.Axis(axis.var, count), *axes_of(op, "spatial")))
    steps = ir.Axis(axis.var, axis.extent - count)
    return [
        replace(first, name=f"{op.name}_init", values=first.values[:1]),
        replace(
            rest,
            axes=tuple(steps if each is axis else each for each in op.axes),
            values=reducer.apply((out.tensor[out.at],), rest.values),
        ),
    ]


def _start(op: ir.Generic, number: int, box: Box) -> ir.Generic:
    out = op.outs[number]
    axes = axes_over(span.extent for span in box)
    at = tuple(span.start + axis.var for span, axis in zip(box, axes, strict=True))
    value = out.init[at] if isinstance(out.init, ir.Tensor) else start_value(op, number)
    kept = None if box == whole(out.tensor) else out.tensor
    outs, where = (ir.Output(out.tensor, at, kept),), presence(out.tensor, at)
    return ir.Generic(f"{op.name}_init", axes, (value,), outs, where, None, op.location)


def _with_plain_paths(op: ir.Generic, copies: Copies) -> ir.Generic:
    """Reads copies until each sparse level is indexed by an axis, or by all of its blocks alike."""
    for leaf in stored_leaves(op.where):
        if _blocks_clash(op, leaf):
            op = copies.unblocked(op, leaf)
    for leaf in stored_leaves(op.where):
        for level, coordinate in () if is_skewed(leaf) else _levels(leaf):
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


def _divided_axes(op: ir.Generic) -> dict[ir.Axis, ir.Expr]:
    """The axes of a dense op that its addresses divide, as after `repeat` or some reshapes."""
    elements = [*ir.loads(*op.values), *(out.tensor[out.at] for out in op.outs)]
    if op.where is not ir.TRUE or any(element.tensor.is_sparse for element in elements):
        return {}
    by_var: dict[ir.Expr, ir.Axis] = {axis.var: axis for axis in op.axes}
    indices = ir.subexprs(*(index for element in elements for index in element.indices))
    if not any(isinstance(node, ir.Prim) for node in indices):
        return {}
    found = {}
    for node in ir.subexprs(*(offset(element) for element in elements)):
        match node:
            case ir.Prim("floordiv" | "mod", (var, size)) if var in by_var:
                fixed = size.variables.isdisjoint(by_var) and Bounds().at_most(2, size)
                if fixed and ir.constant(Bounds().simplify(by_var[var].extent % size)) == 0:
                    found[by_var[var]] = size
    return found


def _split_blocks(op: ir.Generic) -> ir.Generic:
    """Gives each blocked axis one loop over the blocks and a dense one inside them."""
    blocks = _divided_axes(op) | {
        axis: ir.as_index(level.block)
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
        outer, inner = (
            ir.Var(f"{var.name}_block"),
            ir.Var(f"{var.name}_in", low=0, high=Bounds().high(size - 1)),
        )
        axes.append(ir.Axis(outer, Bounds().simplify(axis.extent // size), axis.kind))
        axes.append(ir.Axis(inner, size, axis.kind))
        changes |= {var: outer * size + inner, var // size: outer, var % size: inner}
    return _split_blocks(replace(rewritten(op, ir.substituter(changes)), axes=tuple(axes)))
