"""Convolutions, plain and transposed, and their gradients."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from einloom import ir
from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.ops.norms import by_channel
from einloom.frontends.torch.table import implements
from einloom.ops import arranging, layers
from einloom.ops.layers import Size, SlidingWindow
from einloom.ops.values import ZERO, Indices, Shape, Value


def each_axis(given: Any, count: int) -> list[Any]:
    """One number stands for all the axes of space."""
    listed = list(given) if isinstance(given, Sequence) else [given]
    return listed * count if len(listed) == 1 else listed


def windows(
    count: int, sizes: Any, stride: Any, padding: Any, dilation: Any
) -> list[SlidingWindow]:
    columns = [each_axis(given, count) for given in (sizes, stride, dilation, padding, padding)]
    return list(map(SlidingWindow, *columns))


@implements("convolution _convolution")
def _convolution(
    graph: Graph,
    x: Value,
    weights: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[Size],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Any,
    groups: int,
    *_: Any,
) -> Value:
    sliding = windows(x.rank - 2, weights.shape[2:], stride, padding, dilation)
    if transposed:
        result = _transposed(graph, x, widened(weights), sliding, groups, graph.shape)
    else:
        result = layers.convolution(graph, x, widened(weights), sliding)
    return result if bias is None else graph.apply("add", result, by_channel(graph, bias, x.rank))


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


def _transposed(
    graph: Graph,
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
            return _in_phases(graph, x, weights, sliding, groups, chosen, places)
        parts = [joined(*chosen, each) for each in _phases(sliding[len(chosen)])]
        return arranging.concatenated(graph, parts, 2 + len(chosen)) if parts[1:] else parts[0]

    def source(point: Indices) -> Indices:
        pairs = [(index + w.before, w.stride) for index, w in zip(point[2:], sliding, strict=True)]
        return *point[:2], *(a % b for a, b in pairs), *(a // b for a, b in pairs)

    return joined().view(shape, source)


def _in_phases(
    graph: Graph,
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
    split = graph.store(Value(weights.dtype, (*channels, depth, *taps), weight), None, "phases")
    plain, simplest = [], graph.bounds.simplify
    for each, common, own, old, new in zip(
        sliding, shared, phases, x.shape[2:], places, strict=True
    ):
        gap = each.dilation // common
        before = simplest(own.delay + ir.maximum(own.taps - 1, 0) * gap)
        plain.append(
            SlidingWindow(own.taps, 1, gap, before, simplest(ir.maximum(new - old - own.delay, 0)))
        )
    kernel = graph.reshape(split, (ir.product(channels), depth, *taps))
    return layers.convolution(graph, x, kernel, plain).view(
        shape, lambda p: (p[0], ir.flattened(p[1:-rank], shape[1:-rank]), *p[-rank:])
    )


@implements("convolution_backward")
def _gradients(
    graph: Graph,
    gradient: Value,
    x: Value,
    weights: Value,
    bias_shape: Any,
    stride: Sequence[int],
    padding: Sequence[Size],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Any,
    groups: int,
    wanted: Any,
) -> tuple[Value, Value, Value]:
    gradient, x, weights = map(widened, (gradient, x, weights))
    sliding = windows(x.rank - 2, weights.shape[2:], stride, padding, dilation)
    if transposed:
        of_x, ends = layers.convolution(graph, gradient, weights, sliding), (gradient, x)
    else:
        of_x, ends = _transposed(graph, gradient, weights, sliding, groups, x.shape), (x, gradient)
    of_bias = layers.folded(graph, "add", gradient, [0, *range(2, x.rank)])
    return of_x, _correlation(graph, *ends, sliding, groups), of_bias


def _correlation(
    graph: Graph, image: Value, result: Value, sliding: Sequence[SlidingWindow], groups: int
) -> Value:
    """For each weight, the sum of each pixel that it meets times the result that it goes to."""

    def by_group(x: Value) -> Value:
        return graph.reshape(
            x, (x.shape[0], ir.as_index(groups), x.shape[1] // groups, *x.shape[2:])
        )

    pixels = layers.windows_of(graph, image, sliding, ir.const(0, image.dtype), channels_last=False)
    pixels = replace(
        pixels, shape=(*image.shape[:2], *result.shape[2:], *pixels.shape[image.rank :])
    )
    space, taps = "zyx"[-len(sliding) :], "rst"[-len(sliding) :]
    operands = [(by_group(result), f"ngo{space}"), (by_group(pixels), f"ngc{space}{taps}")]
    sizes: dict[Any, ir.Expr] = {
        a: n for x, own in operands for a, n in zip(own, x.shape, strict=True)
    }
    return graph.contract("correlation", operands, f"goc{taps}", sizes, sparse=False)
