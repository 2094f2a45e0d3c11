"""Turns sums that scatter to affine places into gathers, which fuse, tile and run in parallel.

They are the transposes of slices and of sliding windows: transposed convolutions, and the gradients
of convolutions, pools and stencils. Slices that don't meet are only put side by side.
"""

from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.regions import inputs
from einloom.plan import sizes
from einloom.plan.boxes import FEW_ELEMENTS, Box, whole, written_box
from einloom.plan.deferral import demands
from einloom.plan.program import Program, axes_over, is_map, is_plain, start_value, variables


def gather_scatters(program: Program) -> Program:
    """One that is only the direct form behind a guard stays as it is."""
    program = _side_by_side(program)
    if not any(map(_is_scatter, program.ops)):
        return program
    from einloom.plan import slides

    ops, done = list(program.ops), list[ir.Generic]()
    for demand in demands(program.ops, program.outputs):
        op = ops.pop(0)
        if demand is not ir.TRUE or not _is_scatter(op):
            done.append(op)
            continue
        tensor, parts = op.outs[0].tensor, None
        read = whole(tensor) if tensor in program.outputs else slides.read_box(tensor, ops)
        if not program.strict_fp and (parts := slides.without_overlap(op, read)):
            *steps, op = parts
            done += steps
            if read != whole(tensor) and written_box(op, op.outs[0]) == read:
                op, *ops = slides.cropped(op, read, ops)
        done.append(_as_map(op, is_total=parts is not None))
    return program.having(done)


def _side_by_side(program: Program) -> Program:
    """A sum of zeros with a box written in each, as PyTorch gives for the gradient of `unbind`."""
    pieces = {t: op for t, op in program.producers().items() if _is_piece(op)}
    if len(pieces) < 2:
        return program
    readers = program.readers()
    boxes = {t: [box] for t, op in pieces.items() if (box := written_box(op, op.outs[0]))}
    changed: dict[ir.Tensor, ir.Generic] = {}
    for op in program.ops:
        match op.values:
            case [ir.Prim("add", (ir.Load(first) as a, ir.Load(second) as b))]:
                out = op.outs[0]
            case _:
                continue
        if second not in pieces:
            first, second = second, first
        if (
            second in pieces
            and all(t in boxes and len(readers[t]) == 1 for t in (first, second))
            and (is_map(op) and op.where is ir.TRUE and not out.tensor.is_sparse)
            and (a.indices == b.indices == out.at)
            and (first.shape == second.shape == out.tensor.shape)
            and all(_are_apart(box, boxes[second][0]) for box in boxes[first])
        ):
            if first in pieces:
                changed[first] = _plus_zero(pieces[first])
            into = ir.Output(out.tensor, pieces[second].outs[0].at, first)
            changed[out.tensor] = replace(_plus_zero(pieces[second]), outs=(into,))
            boxes[out.tensor] = boxes[first] + boxes[second]
    ops = (changed.get(op.outs[0].tensor, op) for op in program.ops)
    return program.having(ops).pruned() if changed else program


def _is_piece(op: ir.Generic) -> bool:
    out = op.outs[0]
    return (
        out.init is ir.const(0, out.tensor.dtype)
        and op.reducer is None
        and op.where is ir.TRUE
        and not any(tensor.is_sparse for tensor in (out.tensor, *inputs(op)))
        and sizes.volume(out.tensor.shape) >= FEW_ELEMENTS
    )


def _are_apart(first: Box, second: Box) -> bool:
    at_most, spans = Bounds().at_most, zip(first, second, strict=True)
    return any(at_most(a.stop, b.start) or at_most(b.stop, a.start) for a, b in spans)


def _plus_zero(op: ir.Generic) -> ir.Generic:
    """The sum would have turned -0.0 into 0.0."""
    (item,) = op.values
    return replace(op, values=(ir.prim("add", item, ir.const(0, item.dtype)),))


def _is_scatter(op: ir.Generic) -> bool:
    out, reducer = op.outs[0], op.reducer
    return (
        reducer is ir.reducer("add", out.tensor.dtype)
        and op.where is ir.TRUE
        and not is_plain(op)
        and not any(axis.kind == "scan" for axis in op.axes)
        and not any(tensor.is_sparse for tensor in (out.tensor, *inputs(op)))
        and not ir.tensors_in(*out.at)
        and sizes.points(op.axes, op.where) >= FEW_ELEMENTS
    )


def _as_map(op: ir.Generic, *, is_total: bool) -> ir.Generic:
    """One that adds to most of its output, once each. Any other is cheaper in place."""
    (out,), box = op.outs, written_box(op, op.outs[0])
    if box is None or 2 * sizes.points(op.axes, op.where) <= sizes.volume(out.tensor.shape):
        return op
    axes = axes_over(out.tensor.shape)
    point, bounds, tests = {axis.var: ir.as_index(0) for axis in op.axes}, Bounds().over(axes), []
    for axis, index, span in zip(axes, out.at, box, strict=True):
        tests += [ir.less(span.start - 1, axis.var), ir.less(axis.var, span.stop)]
        for var in index.variables & point.keys():
            step = ir.coefficient(index, var)
            if ir.constant(span.extent) != 1:
                point[var] = (axis.var - index + step * var) * step  # the step is 1 or -1
    filled = replace(op, axes=axes, outs=(replace(out, at=variables(axes)),))
    inside, item = ir.all_of(map(bounds.simplify, tests)), ir.substitute(op.values[0], point)
    nothing = ir.const(-0.0 if item.dtype.kind == "float" else 0, item.dtype)
    if not (is_total and inside is ir.TRUE and start_value(filled) is ir.const(0, item.dtype)):
        item = ir.prim("add", start_value(filled), ir.if_then_else(inside, item, nothing))
    outs = (ir.Output(out.tensor, variables(axes)),)
    return replace(filled, values=(item,), outs=outs, reducer=None)
