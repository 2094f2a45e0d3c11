"""Pooling that reads no padding: over adaptive windows, and for the places of maxima."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from einloom import ir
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


def gathered(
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
    view = gathered(shape, reaches, x.at, reducer.identity[0])
    return builder.reduce("pool", reducer, view, range(x.rank, view.rank))


def peak_places(builder: Builder, x: Value, peaks: Value, reaches: list[Reach]) -> Value:
    """Where each maximum first is, or the last NaN, counted through the image by rows."""
    count, first = len(reaches), ir.reducer("min", ir.INDEX)
    nowhere, image = first.identity[0], x.shape[-count:]
    items = gathered(peaks.shape, reaches, x.at, ir.const(0, x.dtype))
    places = gathered(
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
