"""The elements of given ranks along the last axis, without sorting the rest."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from einloom import ir
from einloom.analysis import estimate
from einloom.ir import prim
from einloom.ir.code import LANES, Code
from einloom.ops import gathering, networks, quicksort, sort_keys
from einloom.ops.procedures import points, procedure
from einloom.ops.quicksort import Quicksort
from einloom.ops.runs import RunBuilder
from einloom.ops.values import ZERO, Indices, Value, point_in

_MANY_RANKS = 64  # more are not worth telling from the others
_CACHE_LINE = 64
_CYCLES = 8  # for each element
_SPARSE = 24  # ranks are near an end if the row is so many times as long as the way there

Assignment = Callable[[ir.Expr], tuple[ir.Load, ir.Expr]]


class Ranked(NamedTuple):
    values: Value
    places: Value  # where each was


def taken(x: Value, places: Value) -> Value:
    return x.view(places.shape, gathering.along(places, x.rank - 1))


@contextmanager
def rows_of(code: Code, x: Value) -> Iterator[Indices]:
    with points(code, x.shape[:-1], x.shape[-1] * _CYCLES) as row:
        yield row


def fill(code: Code, count: ir.Expr, *assignments: Assignment) -> None:
    """Each gives a cell and its value, for a place below `count`."""
    with code.loop("at", 0, count, "vector") as at:
        for assignment in assignments:
            code.set(*assignment(at))


def by_rows(builder: RunBuilder, x: Value) -> Value:
    """Long rows that lie across memory are turned first, in tiles, with whatever makes them."""
    *across, along = x.strides(point_in(x.shape))
    is_across = any(0 < step < along for step in across) and along * x.dtype.size >= _CACHE_LINE
    return builder.store(x, None, "rows") if is_across and not networks.suits(x, "ranks") else x


def row_of(x: Value, row: Indices) -> Value:
    return x.view(x.shape[-1:], lambda at: (*row, *at))


def band(start: ir.Expr, count: ir.Expr) -> Value:
    return Value(ir.INDEX, (count,), lambda point: start + point[0])


def is_near_an_end(length: ir.Expr, start: ir.Expr, count: ir.Expr) -> bool:
    return min(estimate(start + count), estimate(length - start)) * _SPARSE <= estimate(length)


def values_at(builder: RunBuilder, x: Value, ranks: Value) -> Value:
    """What a sort would put at these places. They broadcast against all axes but the last."""
    length, count = x.shape[-1], ranks.shape[-1]
    ranks = builder.broadcast(ranks, (*x.shape[:-1], count))
    if builder.watched and x.dtype.is_inexact:  # a gather has a derivative
        order = in_band(builder, x, ZERO, length, stable=True).places
        return x.view(ranks.shape, lambda at: (*at[:-1], order.at((*at[:-1], ranks.at(at)))))
    keys, result = x.mapped(sort_keys.reversible_key), ir.Tensor("ranked", x.dtype, ranks.shape)
    if networks.suits(x, "ranks"):
        return _by_network(
            builder, keys, ranks, result, lambda key: sort_keys.from_key(key, x.dtype)
        )
    with procedure(builder, "select", result) as code, rows_of(code, x) as row:
        held = code.array("keys", keys.dtype, length)
        fill(code, length, lambda at: (held[at], keys.at((*row, at))))
        wanted = quicksort.among(code, count, lambda at: ranks.at((*row, at)))
        if estimate(count) > _MANY_RANKS:
            wanted = quicksort.between(ZERO, length)
        Quicksort(code, lambda at: (held[at],)).run(length, wanted)
        with code.loop("at", 0, count) as at:
            nothing = ir.const(0, held.dtype)
            key = ir.if_then_else(ir.less(0, length), held[ranks.at((*row, at))], nothing)
            code.set(result[(*row, at)], sort_keys.from_key(key, x.dtype))
    return Value.of(result)


def _by_network(
    builder: RunBuilder, keys: Value, ranks: Value, result: ir.Tensor, value_of: ir.ExprMap | None
) -> Value:
    """With no way from a key to its value, it gives the key's place."""
    length = keys.shape[-1]
    with procedure(builder, "network", result) as code, networks.rows(code, keys) as row:
        dtypes = [keys.dtype] if value_of else [keys.dtype, keys.dtype.signed]
        held = [code.array("items", dtype, length) for dtype in dtypes]
        with networks.steps(code, length, length) as at:
            for array, item in zip(held, (keys.at((*row, at)), at), strict=False):
                code.set(array[at], item)
        networks.sort(code, length, lambda at: tuple(array[at] for array in held))
        with networks.steps(code, length, ranks.shape[-1]) as at:
            found = held[-1][ranks.at((*row, at))]
            code.set(result[(*row, at)], value_of(found) if value_of else found)
    return Value.of(result)


def in_band(
    builder: RunBuilder,
    x: Value,
    start: ir.Expr,
    count: ir.Expr,
    *,
    stable: bool,
    descending: bool = False,
) -> Ranked:
    """The elements of `count` ranks from `start` on, in order."""
    keys, length = x.mapped(sort_keys.descending_key if descending else sort_keys.key), x.shape[-1]
    result = ir.Tensor("places", ir.INDEX, (*x.shape[:-1], count))
    if networks.suits(x, "places"):
        ranks = builder.broadcast(band(start, count), result.shape)
        found = _by_network(builder, keys, ranks, result, None)
        return Ranked(taken(x, found), found)
    values = ir.Tensor("ranked", x.dtype, result.shape)
    with procedure(builder, "select", values, result) as code, rows_of(code, x) as row:
        held, places = code.array("keys", keys.dtype, length), code.array("at", ir.INDEX, length)
        first, kept = start, length
        if is_near_an_end(length, start, count):
            is_last = estimate(length - start) < estimate(start + count)
            numbers = _signed(row_of(x, row), is_last != descending)
            bound = _bound(code, numbers, length - start if is_last else start + count)
            kept = _sift(code, numbers, bound, places)
            first = code.let("first", ir.maximum(start - (length - kept) * is_last, 0))
            code.fill(places, kept, first + count, 0)  # in case another thread has changed the row
            with code.loop("at", 0, kept) as at:
                code.set(held[at], keys.at((*row, places[at])))
        else:
            fill(
                code, kept, lambda at: (held[at], keys.at((*row, at))), lambda at: (places[at], at)
            )
        sorter = Quicksort(code, lambda at: (held[at], places[at]), stable)
        sorter.run(kept, quicksort.between(first, first + count))
        with code.loop("at", 0, count) as at:
            code.set(result[(*row, at)], places[first + at])
            code.set(values[(*row, at)], x.at((*row, places[first + at])))
    return Ranked(Value.of(values), Value.of(result))


def _signed(x: Value, turned: bool) -> Value:
    """Numbers to compare, of which the least are wanted. A NaN passes any bound, and sets none."""
    if x.dtype.kind != "float":
        return x.mapped(sort_keys.descending_key if turned else sort_keys.key)
    wide = x.cast(x.dtype.working)
    return wide.mapped(lambda number: prim("neg", number)) if turned else wide


def _bound(code: Code, x: Value, count: ir.Expr) -> ir.Expr:
    """A number that at least `count` elements don't exceed, and seldom many more.

    It is of that rank among the minima of some groups, which one pass in vectors finds.
    """
    groups = code.let("groups", ir.ceildiv(count * 2, LANES) * LANES)
    minima = code.array("minima", x.dtype, groups)
    code.fill(minima, 0, groups, ir.reducer("min", x.dtype).identity[0])
    with (
        code.loop("lap", 0, x.shape[0] // groups) as lap,
        code.loop("at", 0, groups, "vector") as at,
    ):
        item = x.at((lap * groups + at,))
        code.set(minima[at], ir.select(prim("lt", item, minima[at]), item, minima[at]))
    Quicksort(code, lambda at: (minima[at],)).run(groups, quicksort.between(count - 1, count))
    return code.let("bound", minima[ir.maximum(count - 1, 0)])


def _sift(code: Code, x: Value, bound: ir.Expr, places: ir.Tensor) -> ir.Expr:
    """Lists the places of the elements that don't exceed the bound, and counts them."""
    (length,), count = x.shape, code.scalar("count", 0)

    def passes(at: ir.Expr) -> ir.Expr:
        return prim("not", prim("lt", bound, x.at((at,))))

    def take(start: ir.Expr, stop: ir.Expr) -> None:
        with code.loop("at", start, stop) as at:
            code.set(places[count], at)
            code.step(count, passes(at))

    with code.loop("block", 0, length // LANES) as block:
        has_any, start = code.scalar("has_any", ir.FALSE), block * LANES
        with code.loop("at", start, start + LANES, "vector") as at:
            code.add(ir.Reduce((has_any,), ir.reducer("or", ir.BOOL), (passes(at),)))
        with code.when(has_any):
            take(start, start + LANES)
    take(length // LANES * LANES, length)
    return code.let("kept", count)
