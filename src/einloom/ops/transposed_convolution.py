"""A transposed convolution, as plain convolutions of the phases of its strides."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from einloom import ir
from einloom.ops import arranging, layers
from einloom.ops.builder import Builder
from einloom.ops.layers import SlidingWindow
from einloom.ops.values import ZERO, Indices, Shape, Value


class _Phases(NamedTuple):
    """Neighbouring phases along an axis, which meet the same elements with neighbouring taps."""

    width: int
    first_tap: int
    taps: ir.Expr  # of each
    delay: int  # how far behind a result its latest element is


def _phases(window: SlidingWindow) -> list[_Phases]:
    stride, dilation, found = window.stride, window.dilation, list[_Phases]()
    period = stride // math.gcd(stride, dilation)
    first_taps = {tap * dilation % stride: tap for tap in range(period)}
    for phase in range(stride):
        own = _Phases(1, 0, ZERO, 0)
        if (tap := first_taps.get(phase)) is not None:
            taps = ir.ceildiv(ir.as_index(window.size) - tap, period)
            own = own if taps is ZERO else _Phases(1, tap, taps, tap * dilation // stride)
        last = found[-1] if found else None
        if (
            last
            and last[2:] == own[2:]
            and (own.taps is ZERO or tap == last.first_tap + last.width)
        ):
            found[-1] = last._replace(width=last.width + 1)
        else:
            found.append(own)
    return found


def transposed_convolution(
    builder: Builder,
    x: Value,
    weights: Value,
    sliding: Sequence[SlidingWindow],
    groups: int,
    shape: Shape,
) -> Value:
    """The outputs whose places are equal modulo the stride are a plain convolution with some taps.

    Each such phase becomes a channel, so no zeros go between the elements of `x`. Nor do any go
    among the weights, where they would spread a NaN: phases with fewer taps are computed apart.
    """
    places = tuple(
        ir.ceildiv(n + w.before, w.stride) for n, w in zip(shape[2:], sliding, strict=True)
    )

    def joined(*chosen: _Phases) -> Value:
        if len(chosen) == len(sliding):
            return _in_phases(builder, x, weights, sliding, groups, chosen, places)
        parts = [joined(*chosen, each) for each in _phases(sliding[len(chosen)])]
        return arranging.concatenated(builder, parts, 2 + len(chosen)) if parts[1:] else parts[0]

    def source(point: Indices) -> Indices:
        pairs = [(index + w.before, w.stride) for index, w in zip(point[2:], sliding, strict=True)]
        return *point[:2], *(a % b for a, b in pairs), *(a // b for a, b in pairs)

    return joined().view(shape, source)


def _in_phases(
    builder: Builder,
    x: Value,
    weights: Value,
    sliding: Sequence[SlidingWindow],
    groups: int,
    phases: Sequence[_Phases],
    places: Shape,
) -> Value:
    """(batch, outputs, *phases, *places)"""
    depth, width, rank = weights.shape[0] // groups, weights.shape[1], len(sliding)
    widths, taps = tuple(ir.as_index(p.width) for p in phases), tuple(p.taps for p in phases)
    shape = (x.shape[0], width * groups, *widths, *places)
    if ZERO in taps:
        return Value.zeros(weights.dtype, shape)
    shared = [math.gcd(each.stride, each.dilation) for each in sliding]

    def weight(point: Indices) -> ir.Expr:
        group, output, *rest = point
        axes = zip(sliding, shared, phases, rest, rest[rank + 1 :], strict=False)
        at = [p.first_tap + n + (p.taps - 1 - tap) * (w.stride // g) for w, g, p, n, tap in axes]
        return weights.at((group * depth + rest[rank], output, *at))

    channels = (ir.as_index(groups), width, *widths)
    split = builder.store(Value(weights.dtype, (*channels, depth, *taps), weight), None, "phases")
    plain, simplest = [], builder.bounds.simplify
    for each, common, own, old, new in zip(
        sliding, shared, phases, x.shape[2:], places, strict=True
    ):
        gap = each.dilation // common
        before = simplest(own.delay + ir.maximum(own.taps - 1, 0) * gap)
        plain.append(
            SlidingWindow(own.taps, 1, gap, before, simplest(ir.maximum(new - old - own.delay, 0)))
        )
    kernel = arranging.reshaped(builder, split, (ir.product(channels), depth, *taps))
    return layers.convolution(builder, x, kernel, plain).view(
        shape, lambda p: (p[0], ir.flattened(p[1:-rank], shape[1:-rank]), *p[-rank:])
    )
