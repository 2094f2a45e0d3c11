"""Convolutions, plain and transposed, and their gradients."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.ops.norms import by_channel
from einloom.frontends.torch.table import implements
from einloom.ops import layers
from einloom.ops.layers import Size, SlidingWindow
from einloom.ops.values import Value

Sizes = Size | Sequence[Size]


def each_axis(given: Sizes, count: int) -> list[Any]:
    """One number stands for all the axes of space."""
    listed = list(given) if isinstance(given, Sequence) else [given]
    return listed * count if len(listed) == 1 else listed


def windows(
    count: int, sizes: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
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
    output_padding: Sizes,
    groups: int,
    *_: object,
) -> Value:
    sliding = windows(x.rank - 2, weights.shape[2:], stride, padding, dilation)
    if transposed:
        result = layers.transposed_convolution(
            graph, widened(x), widened(weights), sliding, graph.shape
        )
    else:
        result = layers.convolution(graph, x, widened(weights), sliding)
    return result if bias is None else graph.apply("add", result, by_channel(graph, bias, x.rank))


@implements("convolution_backward")
def _gradients(
    graph: Graph,
    gradient: Value,
    x: Value,
    weights: Value,
    bias_shape: Sizes | None,
    stride: Sequence[int],
    padding: Sequence[Size],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Value, Value, Value]:
    gradient, x, weights = map(widened, (gradient, x, weights))
    sliding = windows(x.rank - 2, weights.shape[2:], stride, padding, dilation)
    if transposed:
        of_x, ends = layers.convolution(graph, gradient, weights, sliding), (gradient, x)
    else:
        of_x = layers.transposed_convolution(graph, gradient, weights, sliding, x.shape)
        ends = x, gradient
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
    sizes: dict[Hashable, ir.Expr] = {
        a: n for x, own in operands for a, n in zip(own, x.shape, strict=True)
    }
    return graph.contract("correlation", operands, f"goc{taps}", sizes, sparse=False)
