"""Folds of the rows of a table, bag by bag. A bag is a stretch of a list of row numbers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir import prim
from einloom.ir.code import LANES, Code, at_most
from einloom.ir.records import record
from einloom.ops import gathering
from einloom.ops.procedures import points, procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.selecting import fill
from einloom.ops.values import ONE, ZERO, Value

_AHEAD = 16  # rows that are on their way from memory
_CACHE_LINE = 64
_TILE = 4 * LANES
_PARTS = range(0, _TILE, LANES)


@record
class Bags:
    """Each goes from its start to the next, or else to the end of the list."""

    rows: Value
    starts: Value
    count: ir.Expr
    padding: int = -1  # a row that is passed over, unless it is negative

    def is_counted(self, at: ir.Expr) -> ir.Expr:
        row = ir.cast(self.rows.at((at,)), ir.INDEX)
        return prim("ne", row, ir.as_index(self.padding)) if self.padding >= 0 else ir.TRUE


def owners(builder: RunBuilder, bags: Bags) -> Value:
    """The number of starts that aren't beyond each place in the list, less one."""
    limits, add = (bags.rows.shape[0] + 1,), ir.reducer("add", ir.INDEX)
    starts = gathering.along(gathering.positions(builder, bags.starts, limits, 0, wrap=False), 0)
    ones = Value.filled(ONE, bags.starts.shape)
    opened = builder.overwrite(Value.filled(ZERO, limits), starts, ones, "opened", add)
    numbers = builder.scan("bags", add, opened, 0)
    return Value(ir.INDEX, bags.rows.shape, lambda point: numbers.at(point) - 1)


def sums(
    builder: RunBuilder, table: Value, bags: Bags, scales: Value | None
) -> tuple[Value, Value]:
    """The sum of each bag's scaled rows, and their number."""
    width, dtype = table.shape[1], table.dtype.working
    result, sizes = ir.Tensor("sums", dtype, (bags.count, width)), _sizes(bags)

    def fold(first: ir.Expr, length: ir.Expr) -> None:
        """A tile of columns, whose totals stay in registers."""
        lengths = {first + n: ir.minimum(ir.maximum(length - n, 0), LANES) for n in _PARTS}
        lengths = {start: Bounds().simplify(count) for start, count in lengths.items()}
        totals = {n: code.array("totals", dtype, LANES) for n in lengths if lengths[n] is not ZERO}
        for each in totals.values():
            code.fill(each, 0, LANES, 0)
        with _each_row(builder, code, table, bags, size, first, length) as (place, _, item):
            scale = scales and code.let("scale", ir.cast(scales.at((place,)), dtype))
            for start, each in totals.items():
                with (
                    code.loop("at", 0, LANES, "vector") as at,
                    code.when(_below(at, lengths[start])),
                ):
                    term = prim("mul", item(start + at), scale) if scale else item(start + at)
                    code.add_to(each[at], term)
        for start, each in totals.items():
            with code.loop("at", 0, LANES, "vector") as at, code.when(_below(at, lengths[start])):
                code.set(result[bag, start + at], each[at])

    with procedure(builder, "bags", result, sizes) as code, _each_bag(code, bags, width) as bag:
        size, tiles = sizes[bag], ir.maximum(ir.ceildiv(width, _TILE) - 1, 0)
        with code.loop("tile", 0, tiles) as tile:
            fold(tile * _TILE, ir.as_index(_TILE))
        fold(tiles * _TILE, width - tiles * _TILE)
    return Value.of(result), Value.of(sizes)


def maxima(builder: RunBuilder, table: Value, bags: Bags) -> tuple[Value, Value, Value]:
    """The maxima, the number of rows, and the first row with each maximum. An empty bag has zeros.

    A NaN counts only in the first row.
    """
    shape, sizes = (bags.count, width := table.shape[1]), _sizes(bags)
    best, found = ir.Tensor("best", table.dtype.working, shape), ir.Tensor("found", ir.INDEX, shape)
    with procedure(builder, "bags", best, sizes, found) as code, _each_bag(code, bags, width) as n:
        fill(code, width, lambda at: (best[n, at], ZERO), lambda at: (found[n, at], ZERO))
        with _each_row(builder, code, table, bags, sizes[n], ZERO, width) as (_, row, item):
            is_first = code.let("is_first", ir.equal(sizes[n], 0))
            with code.loop("at", 0, width, "vector") as at:
                wins = code.let("wins", prim("or", is_first, prim("lt", best[n, at], item(at))))
                code.set(best[n, at], ir.select(wins, item(at), best[n, at]))
                code.set(found[n, at], ir.select(wins, row, found[n, at]))
    return Value.of(best), Value.of(sizes), Value.of(found)


def _below(lane: ir.Expr, count: ir.Expr) -> ir.Expr:
    return ir.TRUE if ir.constant(count) == LANES else ir.less(lane, count)


def _sizes(bags: Bags) -> ir.Tensor:
    return ir.Tensor("sizes", ir.INDEX, (bags.count,))


@contextmanager
def _each_bag(code: Code, bags: Bags, width: ir.Expr) -> Iterator[ir.Expr]:
    work = (bags.rows.shape[0] // ir.maximum(bags.count, 1) + 1) * width
    with points(code, (bags.count,), work) as (bag,):
        yield bag


@contextmanager
def _each_row(
    builder: RunBuilder,
    code: Code,
    table: Value,
    bags: Bags,
    size: ir.Load,
    first: ir.Expr,
    columns: ir.Expr,
) -> Iterator[tuple[ir.Expr, ir.Expr, Callable[[ir.Expr], ir.Expr]]]:
    """The place in the list, the row's number and its elements. `size` counts the rows so far.

    Of later rows, so many `columns` from the `first` are fetched meanwhile.
    """
    (bag,), (length,) = size.indices, bags.rows.shape
    starts, rows = bags.starts.cast(ir.INDEX), bags.rows.cast(ir.INDEX)
    start = code.let("start", starts.at((bag,)))
    has_next = ir.less(bag + 1, starts.shape[0])
    stop = code.let("stop", ir.if_then_else(has_next, starts.at((bag + 1,)), length))
    in_order = [at_most(0, start), at_most(start, stop), at_most(stop, length)]
    in_order.append(ir.any_of([ir.less(0, bag), ir.equal(start, 0)]))
    message = "the offsets of bags must rise from 0 to at most the number of indices"
    code.check(ir.all_of(in_order), builder.failure(ir.BoundsError, message))
    checked = gathering.positions(builder, rows, table.shape, 0, wrap=False)
    code.set(size, 0)
    with code.loop("place", start, stop) as place:
        later = code.let("later", rows.at((ir.minimum(place + _AHEAD, length - 1),)))
        _prefetch(code, table, later, first, columns)
        with code.when(bags.is_counted(place)):
            row = code.let("row", checked.at((place,)))
            yield place, row, lambda at: ir.cast(table.at((row, at)), table.dtype.working)
            code.step(size)


def _prefetch(code: Code, table: Value, row: ir.Expr, first: ir.Expr, columns: ir.Expr) -> None:
    if tensor := table.tensor:
        step = _CACHE_LINE // tensor.dtype.size
        lines = ir.ceildiv(columns, step)
        is_short = (ir.constant(lines) or _TILE) < _TILE // 4
        with code.loop("line", 0, lines, "unroll" if is_short else "serial") as line:
            code.add(ir.Prefetch(tensor[row, first + line * step]))
