"""Turns sums that scatter to affine places into gathers, which fuse, tile and run in parallel.

They are the transposes of slices and of sliding windows, as in the gradient of a convolution.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from einloom import ir
from einloom.analysis import Bounds, estimate
from einloom.ir.regions import inputs, with_own_axes
from einloom.plan import guards, sizes
from einloom.plan.boxes import FEW_ELEMENTS, written_box
from einloom.plan.program import (
    Program,
    axes_over,
    combined,
    copy,
    is_plain,
    start_value,
    variables,
)

_MOST_PHASES = 16  # each is a kernel to compile


class _Slide(NamedTuple):
    """An index `stride * place + Σ step * tap + ...`, at which different points meet."""

    place: ir.Axis
    stride: int
    taps: dict[ir.Axis, int]


def gather_scatters(program: Program) -> Program:
    ops: list[ir.Generic] = []
    for op in program.ops:
        parts = _without_overlap(op) if _is_scatter(op) and not program.strict_fp else [op]
        ops += [_as_map(part) if _is_scatter(part) else part for part in parts]
    return program.having(ops)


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


def _as_map(op: ir.Generic) -> ir.Generic:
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
    whole = replace(op, axes=axes, outs=(replace(out, at=variables(axes)),))
    inside, item = ir.all_of(map(bounds.simplify, tests)), ir.substitute(op.values[0], point)
    nothing = ir.const(-0.0 if item.dtype.kind == "float" else 0, item.dtype)
    value = ir.prim("add", start_value(whole), ir.if_then_else(inside, item, nothing))
    outs = (ir.Output(out.tensor, variables(axes)),)
    return replace(whole, values=(value,), outs=outs, reducer=None)


def _slides(op: ir.Generic) -> dict[int, _Slide]:
    """By the output's axes."""
    at, found = op.outs[0].at, {}
    for number, index in enumerate(at):
        used = [axis for axis in op.axes if axis.var in index.variables]
        steps = {axis: ir.constant(ir.coefficient(index, axis.var)) or 0 for axis in used}
        rest = index - ir.total(axis.var * step for axis, step in steps.items())
        others = ir.variables_in(rest, *at[:number], *at[number + 1 :])
        if len(used) < 2 or not others.isdisjoint(variables(used)):
            continue
        place = max(used, key=lambda axis: estimate(axis.extent))
        stride = steps.pop(place)
        reach = sum(abs(step) * (estimate(axis.extent) - 1) for axis, step in steps.items())
        closest = min(map(abs, steps.values()))
        meets = abs(stride) <= reach and closest < abs(stride) * estimate(place.extent)
        if meets and all(Bounds().at_most(abs(stride), axis.extent) for axis in used):
            found[number] = _Slide(place, stride, steps)
    return found


def _without_overlap(op: ir.Generic) -> list[ir.Generic]:
    """Taps that are equal modulo the stride reach the same places, so they are summed together."""
    (out,), slides = op.outs, _slides(op)
    periods = {tap: abs(slide.stride) for slide in slides.values() for tap in slide.taps}
    if not slides or math.prod(periods.values()) > _MOST_PHASES:
        return [op]
    ops: list[ir.Generic] = []
    total, is_padded = out.init, _is_product(op, slides)
    for phase in product(*map(range, periods.values())):
        *parts, adding = _gathered(op, slides, dict(zip(periods, phase, strict=True)), is_padded)
        sums = replace(adding.outs[0], tensor=replace(out.tensor), init=total)
        ops += [*parts, replace(adding, outs=(sums,))]
        total = sums.tensor
    assert isinstance(total, ir.Tensor)
    if not (is_padded and total.dtype.is_inexact):
        return [*ops, copy(total, out.tensor, op.location)]
    # The padding's zeros would turn an infinite weight into NaN.
    direct = replace(op, outs=(replace(out, tensor=replace(out.tensor)),))
    result = copy(direct.outs[0].tensor, out.tensor, op.location)
    return [*ops, *guards.checked(total, None, (), [direct, result])]


def _is_product(op: ir.Generic, slides: dict[int, _Slide]) -> bool:
    """Whether it is one of factors that know only the places, and others that know none."""
    places = {slide.place.var for slide in slides.values()}
    taps = {tap.var for slide in slides.values() for tap in slide.taps}
    factors = guards.factors_of(op.values[0])
    sliding = [each for each in factors if not places.isdisjoint(each.variables)]
    return 0 < len(sliding) < len(factors) and taps.isdisjoint(ir.variables_in(*sliding))


def _gathered(
    op: ir.Generic, slides: dict[int, _Slide], phase: dict[ir.Axis, int], is_padded: bool
) -> list[ir.Generic]:
    """The sums of one phase, and then an op that adds them to their places in the output."""
    (out,), bounds = op.outs, Bounds()
    moved: dict[ir.Expr, ir.Expr] = {}
    axes, margins, tests = {axis.var: axis for axis in op.axes}, {}, []
    for place, stride, steps in slides.values():
        shift = low = high = ir.as_index(0)
        for tap, step in steps.items():
            count = ir.ceildiv(tap.extent - phase[tap], abs(stride))
            axes[tap.var] = ir.Axis(tap.var, bounds.simplify(count), "reduce")
            moved[tap.var] = tap.var * abs(stride) + phase[tap]
            signed = step if stride > 0 else -step
            shift += tap.var * signed
            low, high = (low + (count - 1) * min(signed, 0), high + (count - 1) * max(signed, 0))
        axes[place.var] = ir.Axis(place.var, place.extent + high - low)
        moved[place.var], margins[place.var] = place.var + low - shift, high - low
        tests += [ir.less(-1, moved[place.var]), ir.less(moved[place.var], place.extent)]
    move = ir.substituter(moved)
    at = tuple(map(move, out.at))
    order = [var for index in at for var in axes if var in index.variables]
    kept = tuple(replace(axes[var], kind="spatial") for var in dict.fromkeys(order))
    summed = tuple(replace(axis, kind="reduce") for var, axis in axes.items() if var not in order)
    ops, zero = [], ir.const(0, out.tensor.dtype)
    if is_padded:
        padding, item = _padded(op, margins)
        ops.append(padding)
        item = move(item)
    else:
        item = ir.if_then_else(ir.all_of(tests), move(op.values[0]), zero)
    sums = ir.Tensor(out.tensor.name, zero.dtype, tuple(axis.extent for axis in kept))
    gather = replace(
        op, axes=kept + summed, values=(item,), outs=(ir.Output(sums, variables(kept)),)
    )
    adding = replace(op, axes=kept, values=(sums[variables(kept)],), outs=(replace(out, at=at),))
    return [with_own_axes(each) for each in (*ops, gather, adding)]


def _padded(op: ir.Generic, margins: dict[ir.Var, ir.Expr]) -> tuple[ir.Generic, ir.Expr]:
    """An op that keeps the sliding factors between zeros, and the product that reads them there."""
    factors = guards.factors_of(op.values[0])
    sliding = [each for each in factors if not each.variables.isdisjoint(margins)]
    value = combined("mul", sliding)
    axes = _in_memory_order([a for a in op.axes if a.var in value.variables], value)
    shape = tuple(axis.extent + margins.get(axis.var, 0) * 2 for axis in axes)
    at = tuple(axis.var + margins.get(axis.var, 0) for axis in axes)
    out = ir.Output(ir.Tensor("padded", value.dtype, shape), at, ir.const(0, value.dtype))
    others = [each for each in factors if each not in sliding]
    padding = ir.Generic("pad", axes, (value,), (out,), location=op.location)
    return padding, combined("mul", [out.tensor[at], *others])


def _in_memory_order(axes: Sequence[ir.Axis], value: ir.Expr) -> tuple[ir.Axis, ...]:
    offset = ir.total(
        index * step
        for load in ir.loads(value)
        for index, step in zip(load.indices, load.tensor.steps, strict=True)
    )
    ordered = sorted(axes, key=lambda axis: -abs(estimate(ir.coefficient(offset, axis.var))))
    return tuple(replace(axis, kind="spatial") for axis in ordered)
