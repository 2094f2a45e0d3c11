"""Pooling beyond `layers.pool`: adaptive windows, the places of maxima, and the transposes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from einloom import ir
from einloom.ops import gathering, layers
from einloom.ops.builder import Builder
from einloom.ops.layers import SlidingWindow
from einloom.ops.values import ZERO, Indices, Shape, Value


class Reach(NamedTuple):
    """What each result reads along one axis: up to `size` elements, from a start to a stop."""

    size: ir.Expr
    step: int
    span: Callable[[ir.Expr], tuple[ir.Expr, ir.Expr]]


def fixed(window: SlidingWindow, extent: ir.Expr) -> Reach:
    def span(index: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return index * window.stride - window.before, extent

    return Reach(ir.as_index(window.size), window.dilation, span)


def adaptive(old: ir.Expr, new: ir.Expr) -> Reach:
    size = ir.ceildiv(old, new) + int(old % new is not ZERO)
    return Reach(size, 1, lambda i: (i * old // new, ir.ceildiv((i + 1) * old, new)))


def even_windows(old: Shape, new: Shape) -> list[SlidingWindow] | None:
    """Fixed windows that do the same as the adaptive ones, if there are any."""
    sizes = [ir.constant(a // b) if a % b is ZERO else None for a, b in zip(old, new, strict=True)]
    return [SlidingWindow(size, size) for size in sizes if size] if all(sizes) else None


def reaching_all(
    builder: Builder, windows: list[SlidingWindow], old: Shape, new: Shape
) -> list[SlidingWindow]:
    """With the padding that the last window needs, if the number of places was rounded up."""

    def extended(each: SlidingWindow, extent: ir.Expr, places: ir.Expr) -> SlidingWindow:
        end = (places - 1) * each.stride + each.reach - each.before
        return replace(each, after=builder.bounds.simplify(ir.maximum(end - extent, each.after)))

    return list(map(extended, windows, old[-len(windows) :], new[-len(windows) :]))


def _gathered(
    shape: Shape, reaches: Sequence[Reach], at: Callable[[Indices], ir.Expr], outside: ir.Expr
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


def pooled(builder: Builder, combiner: str, x: Value, shape: Shape, reaches: list[Reach]) -> Value:
    reducer = ir.reducer(combiner, x.dtype)
    view = _gathered(shape, reaches, x.at, reducer.identity[0])
    return builder.reduce("pool", reducer, view, range(x.rank, view.rank))


def averaged(builder: Builder, totals: Value, reaches: list[Reach]) -> Value:
    """Each total of an adaptive window, over the number of its elements."""

    def terms(point: Indices) -> ir.Expr:
        spans = [reach.span(index) for reach, index in zip(reaches, point, strict=True)]
        return ir.product(stop - start for start, stop in spans)

    counts = Value(ir.INDEX, totals.shape[-len(reaches) :], terms).cast(totals.dtype)
    return builder.elementwise("mean", partial(ir.prim, "div"), [totals, counts])


def peak_places(builder: Builder, x: Value, peaks: Value, reaches: list[Reach]) -> Value:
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
    found = builder.reduce("places", first, candidates, range(x.rank, items.rank))
    return builder.elementwise("places", lambda n: ir.prim("max", n, ir.prim("not", n)), [found])


def unpooled(builder: Builder, items: Value, places: Value, shape: Shape, count: int) -> Value:
    """Adds each item to its place in an image. The last `count` axes of `shape` are made one."""
    first = len(shape) - count
    flat = (*shape[:first], ir.product(shape[first:]))
    places = gathering.positions(builder, places, flat, first, wrap=False)
    zeros = Value.zeros(items.dtype, flat)
    return gathering.scattered(builder, zeros, lambda p: (*p[:first], places.at(p)), items, "add")


def spread(builder: Builder, shares: Value, windows: list[SlidingWindow], shape: Shape) -> Value:
    """Adds each share to all the elements of its window."""
    sizes = (ir.as_index(each.size) for each in windows)
    items = shares.view((*shares.shape, *sizes), lambda point: point[: shares.rank])
    return layers.overlapped(builder, "spread", items, windows, shape)


def spread_adaptively(builder: Builder, shares: Value, reaches: list[Reach], shape: Shape) -> Value:
    """As `spread`, with the result of `unpooled`."""
    count, zero = len(reaches), ir.const(0, shares.dtype)
    places = _gathered(
        shares.shape, reaches, lambda p: ir.flattened(p[-count:], shape[-count:]), ZERO
    )
    inside = _gathered(shares.shape, reaches, lambda _: ir.TRUE, ir.FALSE)

    def item(point: Indices) -> ir.Expr:
        return ir.select(inside.at(point), shares.at(point[: shares.rank]), zero)

    return unpooled(builder, Value(shares.dtype, places.shape, item), places, shape, count)
