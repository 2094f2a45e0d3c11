"""Pooling over the last axes of a tensor, with fixed or adaptive windows, and its gradients."""

from dataclasses import replace
from functools import partial
from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.ops.convolution import Sizes, windows
from einloom.frontends.torch.table import implements
from einloom.ops import layers, pooling
from einloom.ops.layers import SlidingWindow
from einloom.ops.values import ONE, Indices, Shape, Value


def _max_pool(
    count: int,
    graph: Graph,
    x: Value,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    x, sliding = widened(x), windows(count, size, stride or size, padding, dilation)
    if ceil_mode:
        sliding = pooling.reaching_all(graph, sliding, x.shape, graph.shape)
    peaks = replace(layers.pool(graph, x, "max", sliding), shape=graph.shape)
    reaches = list(map(pooling.fixed, sliding, x.shape[-count:]))
    return peaks, pooling.peak_places(graph, x, peaks, reaches)


def _avg_pool(
    count: int,
    graph: Graph,
    x: Value,
    size: Sizes,
    stride: Sizes = (),
    padding: Sizes = 0,
    ceil_mode: bool = False,
    *counting: Any,
) -> Value:
    x, sliding = widened(x), windows(count, size, stride or size, padding, 1)
    reaching = pooling.reaching_all(graph, sliding, x.shape, graph.shape) if ceil_mode else sliding
    totals = replace(layers.pool(graph, x, "add", reaching), shape=graph.shape)
    return _averaged(graph, totals, x.shape[-count:], sliding, ceil_mode, *counting)


def _averaged(
    graph: Graph,
    totals: Value,
    image: Shape,
    sliding: list[SlidingWindow],
    ceil_mode: bool,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Value:
    def counted(each: SlidingWindow, extent: ir.Expr, index: ir.Expr) -> ir.Expr:
        if not ceil_mode and (count_include_pad or each.before == 0):
            return ir.as_index(each.size)
        return each.covered(index, extent, each.before * count_include_pad)

    def terms(point: Indices) -> ir.Expr:
        return ir.product(map(counted, sliding, image, point))

    return graph.apply(
        "div", totals, divisor or Value(ir.INDEX, totals.shape[-len(image) :], terms)
    )


def _adaptive_avg_pool(count: int, graph: Graph, x: Value, size: Sizes) -> Value:
    x, shape = widened(x), graph.shape
    if all(new is ONE for new in shape[-count:]):
        return layers.mean(graph, x, range(x.rank - count, x.rank))
    if even := pooling.even_windows(x.shape[-count:], shape[-count:]):
        totals = layers.pool(graph, x, "add", even)
        return graph.apply("div", totals, ir.product(each.size for each in even))
    reaches = list(map(pooling.adaptive, x.shape[-count:], shape[-count:]))
    return pooling.averaged(graph, pooling.pooled(graph, "add", x, shape, reaches), reaches)


def _adaptive_max_pool(count: int, graph: Graph, x: Value, size: Sizes) -> tuple[Value, Value]:
    x, reaches = widened(x), list(map(pooling.adaptive, x.shape[-count:], graph.shape[-count:]))
    peaks = pooling.pooled(graph, "max", x, graph.shape, reaches)
    return peaks, pooling.peak_places(graph, x, peaks, reaches)


def _max_gradient(count: int, graph: Graph, gradient: Value, *args: Any) -> Value:
    return pooling.unpooled(graph, gradient, args[-1], graph.shape, count)


def _avg_gradient(
    count: int,
    graph: Graph,
    gradient: Value,
    x: Value,
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    *rest: Any,
) -> Value:
    sliding, image = windows(count, size, stride or size, padding, 1), x.shape[-count:]
    shares = _averaged(graph, widened(gradient), image, sliding, *rest)
    return pooling.spread(graph, shares, sliding, graph.shape)


def _adaptive_avg_gradient(count: int, graph: Graph, gradient: Value, x: Value) -> Value:
    reaches = list(map(pooling.adaptive, x.shape[-count:], gradient.shape[-count:]))
    shares = pooling.averaged(graph, widened(gradient), reaches)
    return pooling.spread_adaptively(graph, shares, reaches, graph.shape)


for _count in (2, 3):
    implements(f"max_pool{_count}d_with_indices")(partial(_max_pool, _count))
    implements(f"avg_pool{_count}d")(partial(_avg_pool, _count))
    implements(f"_adaptive_avg_pool{_count}d")(partial(_adaptive_avg_pool, _count))
    implements(f"adaptive_max_pool{_count}d")(partial(_adaptive_max_pool, _count))
    implements(f"max_pool{_count}d_with_indices_backward")(partial(_max_gradient, _count))
    implements(f"avg_pool{_count}d_backward")(partial(_avg_gradient, _count))
    implements(f"_adaptive_avg_pool{_count}d_backward")(partial(_adaptive_avg_gradient, _count))
    implements(f"adaptive_max_pool{_count}d_backward")(partial(_max_gradient, _count))
