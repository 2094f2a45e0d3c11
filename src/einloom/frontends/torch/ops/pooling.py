"""Pooling over the last axes of a tensor, with fixed or adaptive windows, and its gradients."""

from dataclasses import replace
from functools import partial
from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.ops.convolution import windows
from einloom.frontends.torch.ops.indexing import scattered
from einloom.frontends.torch.table import implements
from einloom.ops import gathering, layers, pooling
from einloom.ops.layers import SlidingWindow
from einloom.ops.pooling import Reach, gathered
from einloom.ops.values import ONE, ZERO, Indices, Shape, Value


def _reaching_all(
    graph: Graph, sliding: list[SlidingWindow], old: Shape, new: Shape
) -> list[SlidingWindow]:
    """With the padding that the last window needs, which in `ceil_mode` may be more."""

    def extended(each: SlidingWindow, extent: ir.Expr, places: ir.Expr) -> SlidingWindow:
        end = (places - 1) * each.stride + each.reach - each.before
        return replace(each, after=graph.bounds.simplify(ir.maximum(end - extent, each.after)))

    return list(map(extended, sliding, old[-len(sliding) :], new[-len(sliding) :]))


def _max_pool(
    count: int,
    graph: Graph,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    x, sliding = widened(x), windows(count, size, stride or size, padding, dilation)
    if ceil_mode:
        sliding = _reaching_all(graph, sliding, x.shape, graph.shape)
    peaks = replace(layers.pool(graph, x, "max", sliding), shape=graph.shape)
    reaches = list(map(pooling.fixed, sliding, x.shape[-count:]))
    return peaks, pooling.peak_places(graph, x, peaks, reaches)


def _avg_pool(
    count: int,
    graph: Graph,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    *counting: Any,
) -> Value:
    x, sliding = widened(x), windows(count, size, stride or size, padding, 1)
    reaching = _reaching_all(graph, sliding, x.shape, graph.shape) if ceil_mode else sliding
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


def _even(graph: Graph, x: Value, count: int) -> list[SlidingWindow] | None:
    """Fixed windows that do the same as the adaptive ones, if there are any."""
    pairs = zip(x.shape[-count:], graph.shape[-count:], strict=True)
    sizes = [ir.constant(old // new) if old % new is ZERO else None for old, new in pairs]
    return [SlidingWindow(size, size) for size in sizes if size] if all(sizes) else None


def _adaptive_avg_pool(count: int, graph: Graph, x: Value, size: Any) -> Value:
    x, shape = widened(x), graph.shape
    if all(new is ONE for new in shape[-count:]):
        return layers.mean(graph, x, range(x.rank - count, x.rank))
    if even := _even(graph, x, count):
        totals = layers.pool(graph, x, "add", even)
        return graph.apply("div", totals, ir.product(each.size for each in even))
    reaches = list(map(pooling.adaptive, x.shape[-count:], shape[-count:]))
    return _adaptively_averaged(graph, pooling.pooled(graph, "add", x, shape, reaches), reaches)


def _adaptively_averaged(graph: Graph, totals: Value, reaches: list[Reach]) -> Value:
    def terms(point: Indices) -> ir.Expr:
        spans = [reach.span(index) for reach, index in zip(reaches, point, strict=True)]
        return ir.product(stop - start for start, stop in spans)

    return graph.apply("div", totals, Value(ir.INDEX, totals.shape[-len(reaches) :], terms))


def _adaptive_max_pool(count: int, graph: Graph, x: Value, size: Any) -> tuple[Value, Value]:
    x, reaches = widened(x), list(map(pooling.adaptive, x.shape[-count:], graph.shape[-count:]))
    peaks = pooling.pooled(graph, "max", x, graph.shape, reaches)
    return peaks, pooling.peak_places(graph, x, peaks, reaches)


def _spread(graph: Graph, items: Value, places: Value, count: int) -> Value:
    """Adds each item to its place in an image, counted in row-major order."""
    first = len(graph.shape) - count
    flat = (*graph.shape[:first], ir.product(graph.shape[first:]))
    places = gathering.positions(graph, places, flat, first, wrap=False)
    zeros = Value.zeros(items.dtype, flat)
    return scattered(graph, zeros, lambda point: (*point[:first], places.at(point)), items, "add")


def _spread_evenly(graph: Graph, shares: Value, reaches: list[Reach]) -> Value:
    count, image = len(reaches), graph.shape[-len(reaches) :]
    places = gathered(shares.shape, reaches, lambda p: ir.flattened(p[-count:], image), ZERO)
    inside = gathered(shares.shape, reaches, lambda _: ir.TRUE, ir.FALSE)
    zero = ir.const(0, shares.dtype)
    items = Value(
        shares.dtype,
        places.shape,
        lambda p: ir.select(inside.at(p), shares.at(p[: shares.rank]), zero),
    )
    return _spread(graph, items, places, count)


def _max_gradient(count: int, graph: Graph, gradient: Value, *args: Any) -> Value:
    return _spread(graph, gradient, args[-1], count)


def _avg_gradient(
    count: int,
    graph: Graph,
    gradient: Value,
    x: Value,
    size: Any,
    stride: Any,
    padding: Any,
    *rest: Any,
) -> Value:
    sliding, image = windows(count, size, stride or size, padding, 1), x.shape[-count:]
    shares = _averaged(graph, widened(gradient), image, sliding, *rest)
    return _spread_over(graph, shares, sliding)


def _spread_over(graph: Graph, shares: Value, sliding: list[SlidingWindow]) -> Value:
    sizes = (ir.as_index(each.size) for each in sliding)
    items = shares.view((*shares.shape, *sizes), lambda point: point[: shares.rank])
    return layers.overlapped(graph, graph.name, items, sliding, graph.shape)


def _adaptive_avg_gradient(count: int, graph: Graph, gradient: Value, x: Value) -> Value:
    reaches = list(map(pooling.adaptive, x.shape[-count:], gradient.shape[-count:]))
    return _spread_evenly(graph, _adaptively_averaged(graph, widened(gradient), reaches), reaches)


for _count in (2, 3):
    implements(f"max_pool{_count}d_with_indices")(partial(_max_pool, _count))
    implements(f"avg_pool{_count}d")(partial(_avg_pool, _count))
    implements(f"_adaptive_avg_pool{_count}d")(partial(_adaptive_avg_pool, _count))
    implements(f"adaptive_max_pool{_count}d")(partial(_adaptive_max_pool, _count))
    implements(f"max_pool{_count}d_with_indices_backward")(partial(_max_gradient, _count))
    implements(f"avg_pool{_count}d_backward")(partial(_avg_gradient, _count))
    implements(f"_adaptive_avg_pool{_count}d_backward")(partial(_adaptive_avg_gradient, _count))
    implements(f"adaptive_max_pool{_count}d_backward")(partial(_max_gradient, _count))
