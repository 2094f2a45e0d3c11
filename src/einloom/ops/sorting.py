"""Sorting and searching, as passes in which each element finds its own place.

The number of passes follows the length of the axis, so the builder must be able to bound that.
"""

from collections.abc import Callable

from einloom import ir
from einloom.ir import Expr, prim
from einloom.ops import gathering
from einloom.ops.builder import Builder
from einloom.ops.values import ZERO, Indices, Shape, Value, with_item

Order = Callable[[Expr, Expr], Expr]

_RUN = 128  # so many neighbours are all compared with each other; such runs are then merged


def _ascending(a: Expr, b: Expr) -> Expr:
    """Whether `a` comes strictly first. NaN is the greatest."""
    return ir.all_of([prim("not", prim("le", b, a)), prim("eq", a, a)])


def _passed(
    builder: Builder, shape: Shape, most: Expr, holds: Callable[[Indices, Expr], Expr]
) -> Value:
    """At each point, how many of the numbers below `most` a condition holds for, from 0 up.

    It is a binary search with the same steps everywhere, so that the points go in vectors.
    """
    count, bits = Value.filled(ZERO, shape), 0
    while builder.holds(ir.less((1 << bits) - 1, most)):
        bits += 1
    builder.require(ir.less(most, 1 << bits), "an axis of unknown length can't be searched")
    for bit in reversed(range(bits)):

        def further(point: Indices, known: Value = count, step: int = 1 << bit) -> Expr:
            tried = ir.minimum(known.at(point) + step, most)
            return ir.select(holds(point, tried - 1), tried, known.at(point))

        count = builder.store(Value(ir.INDEX, shape, further), None, "search")
    return count


def _read(builder: Builder, x: Value, point: Indices, axis: int, place: Expr) -> Expr:
    checked = gathering.positions(builder, Value.filled(place), x.shape, axis, wrap=False)
    return x.at(with_item(point, axis, checked.at(())))


def _places_in_runs(builder: Builder, x: Value, axis: int, before: Order) -> Value:
    length = x.shape[axis]
    is_long = builder.holds(ir.less(_RUN, length))

    def start(index: Expr) -> Expr:
        return index // _RUN * _RUN if is_long else ZERO

    def is_ahead(point: Indices) -> Expr:
        at, place = point[:-1], start(point[axis]) + point[-1]
        own, other = x.at(at), x.at(with_item(at, axis, ir.minimum(place, length - 1)))
        tied = ir.all_of([ir.less(place, at[axis]), prim("not", before(own, other))])
        ahead = ir.all_of([ir.less(place, length), ir.any_of([before(other, own), tied])])
        return ir.cast(ahead, ir.INDEX)

    pairs = Value(ir.INDEX, (*x.shape, ir.as_index(_RUN) if is_long else length), is_ahead)
    counts = builder.reduce("rank", ir.reducer("add", ir.INDEX), pairs, [x.rank])
    return Value(ir.INDEX, x.shape, lambda point: start(point[axis]) + counts.at(point))


def _places_when_merged(builder: Builder, x: Value, axis: int, before: Order, run: int) -> Value:
    """Each sorted run joins its neighbour. Of equal elements, those of the first run go first."""

    def is_ahead(point: Indices, offset: Expr) -> Expr:
        number, own = point[axis] // run, x.at(point)
        place = (number + 1 - number % 2 * 2) * run + offset
        other = _read(builder, x, point, axis, ir.minimum(place, x.shape[axis] - 1))
        is_first = ir.equal(number % 2, 0)
        ahead = ir.select(is_first, before(other, own), prim("not", before(own, other)))
        return ir.all_of([ir.less(place, x.shape[axis]), ahead])

    counts = _passed(builder, x.shape, ir.as_index(run), is_ahead)
    return Value(
        ir.INDEX, x.shape, lambda p: p[axis] // (2 * run) * 2 * run + p[axis] % run + counts.at(p)
    )


def sort(builder: Builder, x: Value, axis: int, *, descending: bool = False) -> list[Value]:
    """The elements in order, and where each was. It is stable."""

    def moved(places: Value, arrays: list[Value]) -> list[Value]:
        checked = gathering.positions(builder, places, x.shape, axis, wrap=False)
        target = gathering.along(checked, axis)
        return [builder.overwrite(Value.zeros(a.dtype, a.shape), target, a, "sort") for a in arrays]

    before: Order = (lambda a, b: _ascending(b, a)) if descending else _ascending
    origins, run = Value(ir.INDEX, x.shape, lambda point: point[axis]), _RUN
    both = moved(_places_in_runs(builder, x, axis, before), [x, origins])
    while builder.holds(ir.less(run, x.shape[axis])):
        both = moved(_places_when_merged(builder, both[0], axis, before, run), both)
        run *= 2
    builder.require(ir.less(x.shape[axis] - 1, run), "an axis of unknown length can't be sorted")
    return both


def search(builder: Builder, edges: Value, keys: Value, *, right: bool) -> Value:
    """As `np.searchsorted`, along the last axis of `edges`. Its others are the keys' first."""
    axis = edges.rank - 1

    def is_passed(point: Indices, place: Expr) -> Expr:
        edge, key = _read(builder, edges, point[:axis], axis, place), keys.at(point)
        return prim("not", _ascending(key, edge)) if right else _ascending(edge, key)

    return _passed(builder, keys.shape, edges.shape[axis], is_passed)
