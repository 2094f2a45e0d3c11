"""Cuts the edges off a map that chooses by position, as `pad` does, so that the rest needn't."""

from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds, estimate, excess
from einloom.ir.regions import rewritten
from einloom.plan import sizes
from einloom.plan.boxes import FEW_ELEMENTS, written_box


def peeled(op: ir.Generic) -> list[ir.Generic]:
    """Ops that together visit the points of this one, in order along each axis, as a scan needs."""
    if op.reducer or op.where is not ir.TRUE or sizes.points(op.axes, op.where) < FEW_ELEMENTS:
        return [op]
    if not any(isinstance(node, ir.If) for node in ir.subexprs(*op.values)):
        return [op]
    out = op.outs[0]
    if len(op.outs) > 1 or out.tensor.is_sparse or written_box(op, out) is None:
        return [op]
    before: list[ir.Generic] = []
    after: list[ir.Generic] = []
    for axis in op.axes:
        low, high = _longest_stretch(op, axis)
        for edges, start, stop in ((before, ir.as_index(0), low), (after, high, axis.extent)):
            if start is not stop:
                edges.append(_within(op, axis, start, stop))
        if high - low is not axis.extent:
            op = _within(op, axis, low, high)
    return [*before, op, *reversed(after)]


def _longest_stretch(op: ir.Generic, axis: ir.Axis) -> tuple[ir.Expr, ir.Expr]:
    """A long range of the axis, over which the choices that it alone decides stay the same."""
    others = {each.var for each in op.axes}
    low, high, at_most = ir.as_index(0), axis.extent, Bounds().at_most
    choices = (node for node in ir.subexprs(*op.values) if isinstance(node, ir.If))
    for gap in (excess(test) for choice in choices for test in ir.conjuncts(choice.condition)):
        if gap is None or (slope := ir.constant(ir.coefficient(gap, axis.var))) not in (1, -1):
            continue
        cut = axis.var - gap + 1 if slope == 1 else axis.var + gap
        fixed = others.isdisjoint(cut.variables) and not ir.tensors_in(cut)
        if fixed and at_most(low, cut) and at_most(cut, high):
            low, high = (cut, high) if estimate(cut - low) < estimate(high - cut) else (low, cut)
    return low, high


def _within(op: ir.Generic, axis: ir.Axis, start: ir.Expr, stop: ir.Expr) -> ir.Generic:
    axes = tuple(replace(a, extent=stop - start) if a.var is axis.var else a for a in op.axes)
    bounds = Bounds().over(axes)
    op = rewritten(op, ir.substituter({axis.var: axis.var + start}))
    return replace(op, axes=axes, values=tuple(map(bounds.simplify, op.values)))
