"""Collecting a row whose entries come out of order, and more than once.

Entries are never sorted by moving them about. Each one's rank in its row is worked out, and it is
then written straight to its place.
"""

import math
from collections.abc import Callable

from einloom import ir
from einloom.ir.code import LANES, Code, at_most, bitwise, widen
from einloom.lower.sparse.arrays import GrowingArrays, last_sparse_level
from einloom.lower.sparse.nests import AssemblyNest
from einloom.lower.sparse.search import lower_bound
from einloom.ops.radix import SortColumns, key_type

# A dense workspace holds at most this many values. It must clear about two bytes for each.
LONGEST_DENSE = 1 << 24
# Rows up to this length are ranked by comparing all pairs, and so are longer ones for which that
# is less work than scanning the bitmap's summary.
_SHORT_ROW = 64
_LONGEST_COMPARED = math.isqrt(LONGEST_DENSE // 256)

_WORD, _STAMP = ir.dtype("uint64"), ir.dtype("uint16")


class DenseWorkspace:
    """For each coordinate, the last row that met it and its running total there.

    The loops over a row have no branch that depends on the data.
    """

    def __init__(
        self, code: Code, nest: AssemblyNest, extent: ir.Expr, output: GrowingArrays | None
    ) -> None:
        self.code, self.nest, self.extent, self.output = code, nest, extent, output
        self.met_in = _cleared(code, "met_in", _STAMP, extent)
        self.rows = code.scalar("rows", ir.const(0, _STAMP))
        if output is not None:
            self.keys = code.array("keys", ir.INT32, extent + LANES)
            self.bitmap = _Bitmap(code, extent)
            # Totals are shifted by one. The first holds what a new entry starts from.
            self.totals = code.array("totals", nest.tensor.dtype, extent + 1, nest.block_size)
            with code.loop("at", 0, ir.minimum(extent, 1) * nest.block_size, "vector") as at:
                code.set(self.totals[0, at], nest.identity)

    def add_row(self, body: ir.Body, start: ir.Expr) -> ir.Expr:
        """Counts the entries that `body` writes, and stores them from `start` if it can."""
        code, stamp = self.code, self._next_stamp()
        listed = code.scalar("listed", 0)
        self.nest.run(code, body, lambda: self._meet(stamp, listed))
        size = code.let("size", listed)
        if self.output is not None:
            short = ir.any_of([at_most(size, _SHORT_ROW), at_most(size * size * 256, self.extent)])
            code.choose(
                short,
                lambda: self._place_by_comparing(size, start),
                lambda: self._place_by_bitmap(size, start),
            )
        return size

    def _next_stamp(self) -> ir.Expr:
        """Stamps are narrow so that they stay in the cache. When they run out, all start again."""
        code = self.code
        with code.when(ir.prim("eq", self.rows, ir.const(-1, _STAMP))):
            code.fill(self.met_in, 0, self.extent, 0)
            code.set(self.rows, 0)
        code.step(self.rows)
        return code.let("stamp", self.rows)

    def _meet(self, stamp: ir.Expr, listed: ir.Load) -> None:
        code = self.code
        key = code.let("key", self.nest.path[last_sparse_level(self.nest.tensor)])
        new = code.let("new", ir.prim("ne", self.met_in[key], stamp))
        if self.output is not None:
            self._fold(key, new)
            code.set(self.keys[listed], key)
        code.set(self.met_in[key], stamp)
        code.step(listed, new)

    def _fold(self, key: ir.Expr, new: ir.Expr) -> None:
        code, nest = self.code, self.nest
        if ir.constant(nest.block_size) == 1:
            total = code.scalar("total", self.totals[ir.select(new, ir.as_index(0), key + 1), 0])
            nest.put(code, total)
            code.set(self.totals[key + 1, 0], total)
            return
        with code.when(new), code.loop("at", 0, nest.block_size, "vector") as at:
            code.set(self.totals[key + 1, at], self.totals[0, at])
        nest.put(code, self.totals[key + 1, nest.block_offset])

    def _place_by_comparing(self, size: ir.Expr, start: ir.Expr) -> None:
        code = self.code
        ranks = code.array("ranks", ir.INT32, _LONGEST_COMPARED)
        with code.loop("strip", 0, ir.ceildiv(size, LANES)) as strip:
            keys, below = (code.array(name, ir.INT32, LANES) for name in ("keys", "below"))
            with code.loop("lane", 0, LANES, "vector") as lane:
                code.set(keys[lane], self.keys[strip * LANES + lane])
                code.set(below[lane], 0)
            with code.loop("at", 0, size) as at, code.loop("lane", 0, LANES, "vector") as lane:
                code.count(below[lane], ir.prim("lt", self.keys[at], keys[lane]))
            with code.loop("lane", 0, LANES, "vector") as lane:
                code.set(ranks[strip * LANES + lane], below[lane])
        self._place(size, lambda at, key: start + widen(ranks[at]))

    def _place_by_bitmap(self, size: ir.Expr, start: ir.Expr) -> None:
        code, bitmap = self.code, self.bitmap
        with code.loop("at", 0, size) as at:
            bitmap.add(code.let("key", widen(self.keys[at])))
        bitmap.count_up()
        self._place(size, lambda at, key: start + bitmap.rank(key))
        with code.loop("at", 0, size) as at:
            bitmap.clear_around(widen(self.keys[at]))

    def _place(self, size: ir.Expr, position: Callable[[ir.Expr, ir.Expr], ir.Expr]) -> None:
        code, output, block = self.code, self.output, self.nest.block_size
        assert output is not None
        with code.loop("at", 0, size) as at:
            key = code.let("key", widen(self.keys[at]))
            place = code.let("place", position(at, key))
            output.label(code, last_sparse_level(self.nest.tensor), place, key)
            with code.loop("within", 0, block, "vector") as within:
                code.set(output.values[place * block + within], self.totals[key + 1, within])


class _Bitmap:
    """A set that can rank its members. `summary` has a bit for each word that is in use."""

    def __init__(self, code: Code, extent: ir.Expr) -> None:
        self.code = code
        length = code.let("words", ir.ceildiv(extent, 64))
        self.words = _cleared(code, "words", _WORD, length)
        self.summary = _cleared(code, "summary", _WORD, ir.ceildiv(length, 64))
        self.before = code.array("before", ir.INT32, length)

    def add(self, key: ir.Expr) -> None:
        for words, number in ((self.words, key), (self.summary, _word_of(key))):
            word = words[_word_of(number)]
            self.code.set(word, ir.prim("or", word, _bit_of(number)))

    def count_up(self) -> None:
        """Notes how many members come before each word in use, and clears the summary."""
        code, count = self.code, self.code.scalar("count", 0)
        with code.loop("group", 0, self.summary.shape[0]) as group:
            rest = code.scalar("rest", self.summary[group])
            code.set(self.summary[group], 0)
            with code.repeat(ir.prim("ne", rest, ir.const(0, _WORD)), "search"):
                trailing_zeros = ir.prim("and", ir.prim("not", rest), _minus_one(rest))
                word = code.let("word", group * 64 + _population(trailing_zeros))
                code.set(self.before[word], count)
                code.step(count, _population(self.words[word]))
                code.set(rest, ir.prim("and", rest, _minus_one(rest)))

    def rank(self, key: ir.Expr) -> ir.Expr:
        lower = ir.prim("and", self.words[_word_of(key)], _minus_one(_bit_of(key)))
        return widen(self.before[_word_of(key)]) + _population(lower)

    def clear_around(self, key: ir.Expr) -> None:
        self.code.set(self.words[_word_of(key)], 0)


def _cleared(code: Code, name: str, dtype: ir.DType, length: ir.Expr) -> ir.Tensor:
    array = code.array(name, dtype, length)
    code.fill(array, 0, length, 0)
    return array


def _word_of(key: ir.Expr) -> ir.Expr:
    return bitwise("shr", key, 6)


def _bit_of(key: ir.Expr) -> ir.Expr:
    return ir.prim("shl", ir.const(1, _WORD), ir.cast(bitwise("and", key, 63), _WORD))


def _minus_one(word: ir.Expr) -> ir.Expr:
    return ir.prim("sub", word, ir.const(1, _WORD))


def _population(word: ir.Expr) -> ir.Expr:
    return widen(ir.prim("popcount", word))


class ListWorkspace:
    """For a dimension too long for that: each row lists its coordinates, and sorts the list."""

    def __init__(self, code: Code, nest: AssemblyNest, output: GrowingArrays | None) -> None:
        self.code, self.nest, self.output = code, nest, output
        self.level = last_sparse_level(nest.tensor)

    def add_row(self, body: ir.Body, start: ir.Expr) -> ir.Expr:
        code, nest, output = self.code, self.nest, self.output
        keys, first, stop = self._distinct(body)
        if output is not None:
            block = nest.block_size
            code.fill(output.values, start * block, (start + stop - first) * block, nest.identity)

            def fold() -> None:
                key = code.let("key", nest.path[self.level])
                place = code.let("place", start + lower_bound(code, keys, first, stop, key) - first)
                output.label(code, self.level, place, key)
                nest.put(code, output.values[place * block + nest.block_offset])

            nest.run(code, body, fold)
        return stop - first

    def _distinct(self, body: ir.Body) -> tuple[ir.Tensor, ir.Expr, ir.Expr]:
        """An array, and the range of it that holds the row's coordinates in order."""
        code, nest, extent = self.code, self.nest, self.nest.tensor.level_extents[self.level]
        size = code.scalar("size", 0)
        nest.run(code, body, lambda: code.step(size))
        table = SortColumns(code, [key_type(extent)], code.let("size", size))
        (keys,) = table.columns

        def append() -> None:
            code.step(size, -1)
            code.set(keys[size], nest.path[self.level])

        nest.run(code, body, append)
        table.sort(keys, extent)
        start = code.let("start", table.start)
        stop = code.scalar("stop", start + ir.minimum(table.count, 1))
        with code.loop("at", start + 1, start + table.count) as at:
            key = code.let("key", keys[at])
            new = code.let("new", ir.prim("ne", key, keys[stop - 1]))
            code.set(keys[stop], key)
            code.step(stop, new)
        return keys, start, code.let("stop", stop)
