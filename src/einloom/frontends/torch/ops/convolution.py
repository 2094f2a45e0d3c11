"""Convolutions, plain and transposed, and their gradients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from einloom import ir
from einloom.frontends import layers
from einloom.frontends.layers import Size, Window
from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.ops.norms import by_channel
from einloom.frontends.torch.table import implements
from einloom.frontends.values import Indices, Shape, Value


def each_axis(given: Any, count: int) -> list[Any]:
    """One number stands for all the axes of space."""
    listed = list(given) if isinstance(given, Sequence) else [given]
    return listed * count if len(listed) == 1 else listed


def windows(count: int, sizes: Any, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    columns = [each_axis(given, count) for given in (sizes, stride, dilation, padding, padding)]
    return list(map(Window, *columns))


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


def _transposed(
    graph: Graph, x: Value, weights: Value, sliding: Sequence[Window], groups: int, shape: Shape
) -> Value:
    """The outputs whose places are equal modulo the stride are a plain convolution with some taps.

    Each such phase becomes a channel, so no zeros go between the elements of `x`.
    """
    depth, width = weights.shape[0] // groups, weights.shape[1]
    phases = tuple(ir.as_index(each.stride) for each in sliding)
    taps = tuple((ir.as_index(w.size) - 1) * w.dilation // w.stride + 1 for w in sliding)

    def weight(point: Indices) -> ir.Expr:
        group, output, *rest = point
        own_phases, channel, own_taps = rest[: len(taps)], rest[len(taps)], rest[len(taps) + 1 :]
        places, exists = [], []
        for each, count, phase, tap in zip(sliding, taps, own_phases, own_taps, strict=True):
            distance = phase + (count - 1 - tap) * each.stride
            places.append(distance // each.dilation)
            exists += [ir.equal(distance % each.dilation, 0), ir.less(places[-1], each.size)]
        element = weights.at((group * depth + channel, output, *places))
        return ir.if_then_else(ir.all_of(exists), element, ir.const(0, weights.dtype))

    channels = (ir.as_index(groups), width, *phases)
    split = graph.store(Value(weights.dtype, (*channels, depth, *taps), weight), None, "phases")
    plain = []
    for each, count, old, new in zip(sliding, taps, x.shape[2:], shape[2:], strict=True):
        beyond = ir.maximum(ir.ceildiv(new + each.before, each.stride) - old, 0)
        plain.append(Window(count, before=count - 1, after=graph.bounds.simplify(beyond)))
    kernel = graph.reshape(split, (ir.product(channels), depth, *taps))
    result = layers.convolution(graph, x, kernel, plain)

    def source(point: Indices) -> Indices:
        batch, channel, *space = point
        places = []
        for each, index in zip(sliding, space, strict=True):
            channel = channel * each.stride + (index + each.before) % each.stride
            places.append((index + each.before) // each.stride)
        return batch, channel, *places

    return result.view(shape, source)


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
    graph: Graph, image: Value, result: Value, sliding: Sequence[Window], groups: int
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
