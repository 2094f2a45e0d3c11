"""Turns sums that scatter to affine places into gathers, which fuse, tile and run in parallel.

They are the transposes of slices and of sliding windows: transposed convolutions, and the gradients
of convolutions, pools and stencils.
"""

from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.regions import inputs
from einloom.plan import sizes
from einloom.plan.boxes import FEW_ELEMENTS, whole, written_box
from einloom.plan.deferral import demands
from einloom.plan.program import Program, axes_over, is_plain, start_value, variables


def gather_scatters(program: Program) -> Program:
    """One that is only the direct form behind a guard stays as it is."""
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
