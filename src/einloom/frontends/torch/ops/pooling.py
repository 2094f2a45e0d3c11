"""Pooling over the last axes of a tensor, with fixed or adaptive windows, and its gradients."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from einloom import ir
from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.ops.convolution import windows
from einloom.frontends.torch.ops.indexing import scattered
from einloom.frontends.torch.table import implements
from einloom.ops import gathering, layers
from einloom.ops.layers import SlidingWindow
from einloom.ops.values import ONE, ZERO, Indices, Shape, Value


class _Reach(NamedTuple):
    """What each result reads along one axis: up to `size` elements, from a start to a stop."""

    size: ir.Expr
    step: int
    span: Callable[[ir.Expr], tuple[ir.Expr, ir.Expr]]


def _fixed(window: SlidingWindow, extent: ir.Expr) -> _Reach:
    def span(index: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return index * window.stride - window.before, extent

    return _Reach(ir.as_index(window.size), window.dilation, span)


def _adaptive(old: ir.Expr, new: ir.Expr) -> _Reach:
    size = ir.ceildiv(old, new) + int(old % new is not ZERO)
    return _Reach(size, 1, lambda i: (i * old // new, ir.ceildiv((i + 1) * old, new)))


def _gathered(
    shape: Shape, reaches: Sequence[_Reach], at: Callable[[Indices], ir.Expr], outside: ir.Expr
) -> Value:
    """`at` of each element of each window, on axes that follow those of `shape`."""
    first = len(shape) - len(reaches)

    def element(point: Indices) -> ir.Expr:
        places, inside = [], []
        for reach, index, offset in zip(reaches, point[first:], point[len(shape) :], strict=False):
            start, stop = reach.span(index)
            places.append(start + offset * reach.step)
            inside += [ir.less(-1, places[-1]), ir.less(places[-1], stop)]
        return ir.if_then_else(ir.all_of(inside), at((*point[:first], *places)), outside)

    return Value(outside.dtype, (*shape, *[reach.size for reach in reaches]), element)


def _pooled(graph: Graph, combiner: str, x: Value, shape: Shape, reaches: list[_Reach]) -> Value:
    reducer = ir.reducer(combiner, x.dtype)
    view = _gathered(shape, reaches, x.at, reducer.identity[0])
    return graph.reduce("pool", reducer, view, range(x.rank, view.rank))


def _places(graph: Graph, x: Value, peaks: Value, reaches: list[_Reach]) -> Value:
    """Where each maximum first is, or the last NaN, counted through the image by rows."""
    count, first = len(reaches), ir.reducer("min", ir.INDEX)
    nowhere, image = first.identity[0], x.shape[-count:]
    items = _gathered(peaks.shape, reaches, x.at, ir.const(0, x.dtype))
    places = _gathered(
        peaks.shape, reaches, lambda point: ir.flattened(point[-count:], image), nowhere
    )

    def candidate(point: Indices) -> ir.Expr:
        item, peak = items.at(point), peaks.at(point[: x.rank])
        place = places.at(point)
        number = ir.select(ir.prim("eq", item, peak), place, nowhere)
        return ir.select(ir.prim("ne", item, item), ir.prim("not", place), number)

    candidates = Value(ir.INDEX, items.shape, candidate)
    found = graph.reduce("places", first, candidates, range(x.rank, items.rank))
    return graph.map(lambda place: ir.prim("max", place, ir.prim("not", place)), found)


def _reaching_all(
    graph: Graph, sliding: list[SlidingWindow], old: Shape, new: Shape
) -> list[SlidingWindow]:
    """With the padding that the last window needs, which in `ceil_mode` may be more."""

    def extended(each: SlidingWindow, extent: ir.Expr, places: ir.Expr) -> SlidingWindow:
        end = (places - 1) * each.stride + (each.size - 1) * each.dilation + 1 - each.before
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
    return peaks, _places(graph, x, peaks, list(map(_fixed, sliding, x.shape[-count:])))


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
        start, margin = index * each.stride - each.before, each.before * count_include_pad
        return ir.minimum(start + each.size, extent + margin) - ir.maximum(start, -margin)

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
    reaches = list(map(_adaptive, x.shape[-count:], shape[-count:]))
    return _adaptively_averaged(graph, _pooled(graph, "add", x, shape, reaches), reaches)


def _adaptively_averaged(graph: Graph, totals: Value, reaches: list[_Reach]) -> Value:
    def terms(point: Indices) -> ir.Expr:
        spans = [reach.span(index) for reach, index in zip(reaches, point, strict=True)]
        return ir.product(stop - start for start, stop in spans)

    return graph.apply("div", totals, Value(ir.INDEX, totals.shape[-len(reaches) :], terms))


def _adaptive_max_pool(count: int, graph: Graph, x: Value, size: Any) -> tuple[Value, Value]:
    x, reaches = widened(x), list(map(_adaptive, x.shape[-count:], graph.shape[-count:]))
    peaks = _pooled(graph, "max", x, graph.shape, reaches)
    return peaks, _places(graph, x, peaks, reaches)


def _spread(graph: Graph, items: Value, places: Value, count: int) -> Value:
    """Adds each item to its place in an image, counted in row-major order."""
    first = len(graph.shape) - count
    flat = (*graph.shape[:first], ir.product(graph.shape[first:]))
    places = gathering.positions(graph, places, flat, first, wrap=False)
    zeros = Value.zeros(items.dtype, flat)
    return scattered(graph, zeros, lambda point: (*point[:first], places.at(point)), items, "add")


def _spread_evenly(graph: Graph, shares: Value, reaches: list[_Reach]) -> Value:
    count, image = len(reaches), graph.shape[-len(reaches) :]
    places = _gathered(shares.shape, reaches, lambda p: ir.flattened(p[-count:], image), ZERO)
    inside = _gathered(shares.shape, reaches, lambda _: ir.TRUE, ir.FALSE)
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
    return _spread_evenly(graph, shares, list(map(_fixed, sliding, image)))


def _adaptive_avg_gradient(count: int, graph: Graph, gradient: Value, x: Value) -> Value:
    reaches = list(map(_adaptive, x.shape[-count:], gradient.shape[-count:]))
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
