"""Putting the lines of a compressed matrix in order where they lie, and folding their duplicates.

An entry's place is the number of smaller coordinates in its line. For the usual short line that is
counted in vectors with no branch on the data, several times as fast as a comparison sort.
"""

from einloom import ir
from einloom.ir.code import LANES, Code, at_most, widen
from einloom.ir.records import record
from einloom.ops.procedures import points
from einloom.ops.radix import SortColumns, key_type

STRIP = 256  # lines whose entries go through one loop
_STRIP_CYCLES = 1 << 14
_LONGEST_COMPARED = 256  # beyond which comparing all pairs takes longer than a radix sort


@record
class EntryArrays:
    """The arrays of a matrix that is being laid out."""

    coordinates: ir.Tensor
    values: ir.Tensor

    def put(self, code: Code, position: ir.Expr, coordinate: ir.Expr, value: ir.Expr) -> None:
        code.set(self.coordinates[position], coordinate)
        code.set(self.values[position], value)


def sort_lines(
    code: Code, starts: ir.Tensor, entries: EntryArrays, width: ir.Expr, reducer: ir.Reducer
) -> None:
    """Duplicates are folded in their order. `starts` is brought up to date; no array shrinks."""
    count = starts.shape[0] - 1
    lost = code.array("lost", ir.INDEX, ir.ceildiv(count, STRIP))
    with points(code, lost.shape, _STRIP_CYCLES) as (number,):
        strip = _Strip(code, starts, entries, number)
        code.set(lost[number], 0)
        with code.when(strip.is_disordered()):
            strip.sort(width, reducer, lost[number])
    shift = code.scalar("shift", 0)
    with code.loop("strip", 0, lost.shape[0]) as number:
        with code.when(ir.less(0, shift)):
            _Strip(code, starts, entries, number).move_down(code.let("shift", shift), lost[number])
        code.step(shift, lost[number])
    code.step(starts[count], -shift)


class _Strip:
    """Consecutive lines. Places and staged entries count from its first entry."""

    def __init__(
        self, code: Code, starts: ir.Tensor, entries: EntryArrays, number: ir.Expr
    ) -> None:
        self.code, self.starts, self.entries = code, starts, entries
        self.first = code.let("first", number * STRIP)
        self.last = code.let("last", ir.minimum(self.first + STRIP, starts.shape[0] - 1))
        self.base = code.let("base", widen(starts[self.first]))
        self.size = code.let("size", widen(starts[self.last]) - self.base)

    def _span(self, line: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        start, stop = (widen(self.starts[line + side]) - self.base for side in (0, 1))
        return self.code.let("start", start), self.code.let("stop", stop)

    def is_disordered(self) -> ir.Expr:
        """Coordinates may fail to rise only where a line starts."""
        code, keys, falls = self.code, self.entries.coordinates, self.code.scalar("falls", 0)

        def fall(at: ir.Expr) -> ir.Expr:
            return ir.prim("le", keys[self.base + at], keys[self.base + at - 1])

        with code.loop("at", 1, self.size, "vector") as at:
            code.add_to(falls, widen(fall(at)))
        with code.loop("line", self.first, self.last) as line:
            start, stop = self._span(line)
            with code.when(ir.all_of([ir.less(0, start), ir.less(start, stop)])):
                code.step(falls, -widen(fall(start)))
        return ir.less(0, falls)

    def sort(self, width: ir.Expr, reducer: ir.Reducer, lost: ir.Load) -> None:
        code, size, entries = self.code, self.size, self.entries
        keys = code.array("keys", key_type(width), size + LANES)
        staged = EntryArrays(keys, code.array("values", entries.values.dtype, size))
        with code.loop("at", 0, size, "vector") as at:
            staged.put(
                code, at, entries.coordinates[self.base + at], entries.values[self.base + at]
            )
        code.fill(keys, size, size + LANES, 0)
        places = code.array("places", self.starts.dtype, size + LANES)
        with code.loop("line", self.first, self.last) as line:
            start, stop = self._span(line)
            code.choose(
                at_most(stop - start, _LONGEST_COMPARED),
                lambda: place_by_comparing(code, keys, start, stop, places),
                lambda: _place_by_sorting(code, keys, start, stop, places, width),
            )
        # Duplicates share the first of their places.
        shortfall = code.scalar("shortfall", 0)
        with code.loop("at", 0, size, "vector") as at:
            code.add_to(shortfall, at - widen(places[at]))
        code.choose(
            ir.equal(shortfall, 0),
            lambda: self._scatter(staged, places),
            lambda: self._fold(staged, places, reducer, lost),
        )

    def _scatter(self, staged: EntryArrays, places: ir.Tensor) -> None:
        with self.code.loop("at", 0, self.size) as at:
            place = self.code.let("place", self.base + widen(places[at]))
            self.entries.put(self.code, place, staged.coordinates[at], staged.values[at])

    def _fold(
        self, staged: EntryArrays, places: ir.Tensor, reducer: ir.Reducer, lost: ir.Load
    ) -> None:
        code, entries = self.code, self.entries
        distinct = code.array("distinct", places.dtype, self.size + 1)  # before each place
        code.fill(distinct, 0, self.size + 1, 0)
        with code.loop("at", 0, self.size) as at:
            code.set(distinct[widen(places[at])], 1)
        kept = code.exclusive_sum(distinct, self.size + 1)
        code.fill(entries.values, self.base, self.base + kept, _neutral(reducer))
        with code.loop("at", 0, self.size) as at:
            place = code.let("place", self.base + widen(distinct[widen(places[at])]))
            (total,) = reducer.apply((entries.values[place],), (staged.values[at],))
            entries.put(code, place, staged.coordinates[at], total)
        # The first start is also the end of another thread's strip, and doesn't change.
        with code.loop("line", self.first + 1, self.last) as line:
            start = self.starts[line]
            code.set(start, self.base + widen(distinct[widen(start) - self.base]))
        code.set(lost, self.size - kept)

    def move_down(self, shift: ir.Expr, lost: ir.Expr) -> None:
        code, entries = self.code, self.entries
        with code.loop("at", self.base, self.base + self.size - lost) as at:
            entries.put(code, at - shift, entries.coordinates[at], entries.values[at])
        with code.loop("line", self.first, self.last, "vector") as line:
            code.step(self.starts[line], -shift)


def _neutral(reducer: ir.Reducer) -> ir.Expr:
    """Added to a positive zero, a lone negative one would lose its sign."""
    (identity,) = reducer.identity
    is_float_sum = reducer.name == "add" and identity.dtype.is_inexact
    return ir.prim("neg", identity) if is_float_sum else identity


def place_by_comparing(
    code: Code, keys: ir.Tensor, start: ir.Expr, stop: ir.Expr, places: ir.Tensor
) -> None:
    """Lanes past the end of the line leave places that the next line overwrites."""
    with code.loop("group", 0, ir.ceildiv(stop - start, LANES)) as group:
        first = start + group * LANES
        own, below = code.array("own", keys.dtype, LANES), code.array("below", ir.INT32, LANES)
        with code.loop("lane", 0, LANES, "vector") as lane:
            code.set(own[lane], keys[first + lane])
            code.set(below[lane], 0)
        with code.loop("at", start, stop) as at, code.loop("lane", 0, LANES, "vector") as lane:
            code.count(below[lane], ir.prim("lt", keys[at], own[lane]))
        with code.loop("lane", 0, LANES, "vector") as lane:
            parts = (ir.cast(each, places.dtype) for each in (start, below[lane]))
            code.set(places[first + lane], ir.prim("add", *parts))


def _place_by_sorting(
    code: Code, keys: ir.Tensor, start: ir.Expr, stop: ir.Expr, places: ir.Tensor, width: ir.Expr
) -> None:
    table = SortColumns(code, [keys.dtype, places.dtype], stop - start)
    listed, origins = table.columns
    with code.loop("at", start, stop, "vector") as at:
        code.set(listed[at - start], keys[at])
        code.set(origins[at - start], at)
    table.sort(listed, width)
    half, place = code.let("half", table.start), code.scalar("place", start)
    with code.loop("rank", 0, table.count) as rank:
        repeats = ir.prim("eq", listed[half + rank], listed[half + ir.maximum(rank - 1, 0)])
        code.set(place, ir.select(repeats, place, start + rank))
        code.set(places[widen(origins[half + rank])], place)
