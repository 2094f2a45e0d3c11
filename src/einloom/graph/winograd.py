"""A model's 3x3 convolutions in Winograd's form, along both axes.

A sum of inputs can overflow, or meet an infinity twice, where the plain sum doesn't. So a call that
has so large an input or weight puts the plain sums in place of the products: m0 is then the first
result, m3 is minus the second, and m1 and m2 are zero.
"""

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import replace

import numpy as np

from einloom import ir
from einloom.analysis import axis_loops, nest
from einloom.graph.layouts import fastest
from einloom.graph.weights import weighted
from einloom.ir.regions import inputs
from einloom.plan.program import Program, axes_of, axes_over, variables
from einloom.plan.winograd import Convolution, Transformed, table, volume

# With fewer tiles, the time goes on reading the weights, which grow by 16 / 9.
_FEWEST_TILES = 12
# A result is at most this many times the largest input, times the largest weight, for each channel.
_GROWTH = 9 * 4 * 2.25


def with_fewer_products(
    program: Program, fixed: Set[ir.Tensor]
) -> tuple[Program, dict[ir.Tensor, ir.Generic]]:
    """With some tensors goes a repair: an op that overwrites it, if its `where` holds."""

    def steps(op: ir.Generic) -> list[ir.Generic]:
        if (conv := Convolution.of(op)) is None or not weighted(op, fixed):
            return []
        halves = [replace(x.place, extent=ir.ceildiv(x.place.extent, 2)) for x in conv.slides]
        gains = (
            fixed >= set(ir.tensors_in(conv.weight))
            and volume([*conv.batch, *halves]) >= _FEWEST_TILES
            and fastest(op.outs[0].tensor) == op.outs[0].at.index(conv.features[-1].var)
        )
        return guarded(conv) if gains else []

    return rewritten_by(steps, program)


def rewritten_by(
    steps: Callable[[ir.Generic], list[ir.Generic]], program: Program
) -> tuple[Program, dict[ir.Tensor, ir.Generic]]:
    """An op's last step is its repair. Whatever that uses becomes an output of the program."""
    ops, repairs = list[ir.Generic](), dict[ir.Tensor, ir.Generic]()
    for op in program.ops:
        if program.strict_fp or not (found := steps(op)):
            ops.append(op)
        else:
            ops += found[:-1]
            repairs[found[-1].outs[0].tensor] = found[-1]
    used = (tensor for repair in repairs.values() for tensor in inputs(repair))
    return Program(tuple(ops), (*program.outputs, *repairs, *used), program.strict_fp), repairs


def repairing(op: ir.Generic) -> ir.Body:
    """Plain loops, as they seldom run, and should cost little to compile."""
    assert op.reducer is not None
    (out,), (value,), total = op.outs, op.values, ir.Tensor("total", op.values[0].dtype, ())
    assert isinstance(value, ir.If)
    is_corner, term, zero = value.operands
    terms = nest(axis_loops(axes_of(op, "reduce")), (ir.Reduce((total[()],), op.reducer, (term,)),))
    start, store = ir.Store(total[()], zero), ir.Store(out.tensor[out.at], total[()])
    body = (ir.Alloc(total), start, ir.IfElse(is_corner, terms), store)
    *outer, feature = axes_of(op, "spatial")
    each = ir.For(
        feature.var, ir.Range.below(feature.extent), nest(axis_loops(outer), body), "parallel"
    )
    return (ir.IfElse(op.where, (each,)),)


def guarded(conv: Convolution) -> list[ir.Generic]:
    """The last op is the repair."""
    op, image, weight, dtype = conv.op, conv.image, conv.weight, conv.image.dtype
    form, summed = Transformed(conv, 2), axes_of(op, "reduce")
    result = form.untiled(form.result([slide.place.var % 2 for slide in conv.slides]))
    finish = ir.Generic(op.name, axes_of(op, "spatial"), (result,), op.outs, location=op.location)

    # With a margin of 2 for rounding.
    limit = math.sqrt(float(np.finfo(dtype.numpy).max) / (2 * _GROWTH * volume(conv.channels)))
    everywhere = axes_over(image.tensor.shape)
    large_pixel, x = _exceeds(limit, everywhere, image.tensor[variables(everywhere)], op)
    large_weight, w = _exceeds(limit, [*conv.features, *summed], weight, op)
    (a, b), (down, across) = form.points, (slide.offset for slide in conv.slides)
    corner = ir.all_of(ir.equal(point.var % 3, 0) for point in form.points)
    term = ir.prim("mul", form.pixel(a.var // 3 + down.var, b.var // 3 + across.var), weight)
    term = ir.select(ir.equal(a.var, b.var), term, ir.prim("neg", term))
    direct = replace(
        form.ops[-1],
        name="direct",
        axes=(*form.axes, *summed),
        values=(ir.if_then_else(corner, term, ir.const(0, dtype)),),
        where=ir.any_of([x, w]),
    )
    return [large_weight, large_pixel, *form.ops, finish, direct]


def _exceeds(
    limit: float, axes: Sequence[ir.Axis], value: ir.Expr, source: ir.Generic
) -> tuple[ir.Generic, ir.Load]:
    """Whether the value ever does. NaN doesn't count, as both forms give it to the same results."""
    large = ir.prim("lt", ir.const(limit, value.dtype), ir.prim("abs", value))
    over = [replace(axis, kind="reduce") for axis in axes]
    return table("large", over, large, replace(source, reducer=ir.reducer("or", ir.BOOL)))
