"""Collecting a row whose entries come out of order, and more than once.

Entries are never sorted by moving them about. Those of a short row are ranked, and written straight
to their places. Those of a long one are read off a bitmap in order, or if crowded off `flags`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from einloom import ir
from einloom.ir.code import LANES, Code, at_most, bitwise, widen
from einloom.lower.sparse.arrays import GrowingArrays, Storage, last_sparse_level
from einloom.lower.sparse.flags import WORD, Flags, each_bit, walks_sorted_segments
from einloom.lower.sparse.nests import AssemblyNest
from einloom.lower.sparse.search import lower_bound
from einloom.ops.radix import SortColumns, key_type
from einloom.ops.sparse_sorting import place_by_comparing

# A dense workspace holds at most this many values. It must clear about two bytes for each.
LONGEST_DENSE = 1 << 24
# Rows up to this length are ranked by comparing all pairs, and so are longer ones for which that
# is less work than scanning the bitmap's summary.
_SHORT_ROW = 64
_LONGEST_COMPARED = math.isqrt(LONGEST_DENSE // 256)
# A branch pays if it goes its rarer way under once in so many times.
_RARELY = 8
# Neighbouring coordinates share a word, and would wait for each other's updates of it. So this many
# stretches of a list take turns.
_TURNS = 4

_STAMP = ir.dtype("uint16")


class DenseWorkspace:
    """For each coordinate, the last row that met it and its running total there."""

    def __init__(
        self,
        code: Code,
        nest: AssemblyNest,
        storage: Storage,
        extent: ir.Expr,
        output: GrowingArrays | None,
    ) -> None:
        self.code, self.nest, self.extent, self.output = code, nest, extent, output
        self.met_in = _cleared(code, "met_in", _STAMP, extent)
        self.rows = code.scalar("rows", ir.const(0, _STAMP))
        self.flags = Flags(code, nest, extent) if walks_sorted_segments(nest, storage) else None
        if output is not None:
            self.keys = code.array("keys", ir.INT32, extent + LANES)
            self.bitmap = _Bitmap(code, extent)
            self.last_size = code.scalar("last_size", 0)
            self.is_predictable = code.scalar("is_predictable", ir.TRUE)
            # Totals are shifted by one. The first holds what a new entry starts from.
            room = extent + 1 + (64 if self.flags else 0)
            self.totals = code.array("totals", nest.tensor.dtype, room, nest.block_size)
            with code.loop("at", 0, ir.minimum(extent, 1) * nest.block_size, "vector") as at:
                code.set(self.totals[0, at], nest.identity)

    def add_row(self, body: ir.Body, start: ir.Expr) -> ir.Expr:
        """Counts the entries that `body` writes, and stores them from `start` if it can."""
        code, flags = self.code, self.flags
        if flags is None:
            return self._add_by_stamps(body, start)
        size = code.scalar("size", 0)
        code.choose(
            flags.suit(body),
            lambda: code.set(size, self._add_by_flags(flags, body, start)),
            lambda: code.set(size, self._add_by_stamps(body, start)),
        )
        flags.note(size)
        return size

    def _add_by_flags(self, flags: Flags, body: ir.Body, start: ir.Expr) -> ir.Expr:
        code = self.code
        if self.output is None:
            flags.mark(body)
            return flags.count()
        flags.mark(body, lambda key: self.totals[key + 1, 0])
        place = code.scalar("place", start)
        with flags.each() as key:
            self._place(key, place)
            code.step(place)
        return place - start

    def _add_by_stamps(self, body: ir.Body, start: ir.Expr) -> ir.Expr:
        code, stamp = self.code, self._next_stamp()
        listed = code.scalar("listed", 0)
        if self.output is None:
            self.nest.run(code, body, lambda: code.step(listed, self._meet(stamp)[1]))
            return code.let("size", listed)
        size = self._collect(body, stamp, listed)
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

    def _meet(self, stamp: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """The coordinate of a visit, and whether it is new to the row."""
        key = self.code.let("key", self.nest.path[last_sparse_level(self.nest.tensor)])
        is_new = self.code.let("is_new", ir.prim("ne", self.met_in[key], stamp))
        self.code.set(self.met_in[key], stamp)
        return key, is_new

    def _collect(self, body: ir.Body, stamp: ir.Expr, listed: ir.Load) -> ir.Expr:
        """Lists a row's coordinates, and totals its values. The last row tells if branches pay."""
        code, nest, visits = self.code, self.nest, self.code.scalar("visits", 0)

        def visit(branches: bool) -> None:
            fold = self._fold_by_branches if branches else self._fold_by_selects
            fold(*self._meet(stamp), listed)
            code.step(visits)

        code.choose(
            self.is_predictable if ir.constant(nest.block_size) == 1 else ir.TRUE,
            partial(nest.run, code, body, lambda: visit(branches=True)),
            partial(nest.run, code, body, lambda: visit(branches=False)),
        )
        size = code.let("size", listed)
        is_one_sided = at_most(ir.minimum(size, visits - size) * _RARELY, visits)
        code.set(self.is_predictable, ir.any_of([is_one_sided, ir.equal(size, self.last_size)]))
        code.set(self.last_size, size)
        return size

    def _fold_by_selects(self, key: ir.Expr, is_new: ir.Expr, listed: ir.Load) -> None:
        code = self.code
        total = code.scalar("total", self.totals[ir.select(is_new, ir.as_index(0), key + 1), 0])
        self.nest.put(code, total)
        code.set(self.totals[key + 1, 0], total)
        code.set(self.keys[listed], key)
        code.step(listed, is_new)

    def _fold_by_branches(self, key: ir.Expr, is_new: ir.Expr, listed: ir.Load) -> None:
        code, nest = self.code, self.nest
        with code.when(is_new):
            with code.loop("at", 0, nest.block_size, "vector") as at:
                code.set(self.totals[key + 1, at], nest.identity)
            code.set(self.keys[listed], key)
            code.step(listed)
        nest.put(code, self.totals[key + 1, nest.block_offset])

    def _place_by_comparing(self, size: ir.Expr, start: ir.Expr) -> None:
        code, size = self.code, self.code.bounded("size", size, _LONGEST_COMPARED)
        ranks = code.array("ranks", ir.INT32, _LONGEST_COMPARED)
        place_by_comparing(code, self.keys, ir.as_index(0), size, ranks)
        with code.loop("at", 0, size) as at:
            self._place(code.let("key", widen(self.keys[at])), start + widen(ranks[at]))

    def _place_by_bitmap(self, size: ir.Expr, start: ir.Expr) -> None:
        code, stretch = self.code, self.code.let("stretch", ir.ceildiv(size, _TURNS))
        for spare in range(_TURNS - 1):
            code.set(self.keys[size + spare], self.keys[0])
        with code.loop("at", 0, stretch) as at:
            for turn in range(_TURNS):
                self.bitmap.add(code.let("key", widen(self.keys[turn * stretch + at])))
        place = code.scalar("place", start)
        with self.bitmap.drain() as key:
            self._place(key, place)
            code.step(place)

    def _place(self, key: ir.Expr, position: ir.Expr) -> None:
        code, output, block = self.code, self.output, self.nest.block_size
        assert output is not None
        place = code.let("place", position)
        output.label(code, last_sparse_level(self.nest.tensor), place, key)
        with code.loop("within", 0, block, "vector") as within:
            code.set(output.values[place * block + within], self.totals[key + 1, within])


class _Bitmap:
    """A set that gives its members in order. `summary` has a bit for each word that is in use."""

    def __init__(self, code: Code, extent: ir.Expr) -> None:
        self.code = code
        length = code.let("words", ir.ceildiv(extent, 64))
        self.words = _cleared(code, "words", WORD, length)
        self.summary = _cleared(code, "summary", WORD, ir.ceildiv(length, 64))

    def add(self, key: ir.Expr) -> None:
        for words, number in ((self.words, key), (self.summary, _word_of(key))):
            word = words[_word_of(number)]
            self.code.set(word, ir.prim("or", word, _bit_of(number)))

    @contextmanager
    def drain(self) -> Iterator[ir.Expr]:
        """A loop over the members, which leaves the set empty."""
        with (
            self.code.loop("group", 0, self.summary.shape[0]) as group,
            self._drain_word(self.summary, group) as word,
            self._drain_word(self.words, word) as key,
        ):
            yield key

    @contextmanager
    def _drain_word(self, words: ir.Tensor, number: ir.Expr) -> Iterator[ir.Expr]:
        code, word = self.code, self.code.let("bits", words[number])
        code.set(words[number], 0)
        with each_bit(code, word) as bit:
            yield code.let("member", number * 64 + bit)


def _cleared(code: Code, name: str, dtype: ir.DType, length: ir.Expr) -> ir.Tensor:
    array = code.array(name, dtype, length)
    code.fill(array, 0, length, 0)
    return array


def _word_of(key: ir.Expr) -> ir.Expr:
    return bitwise("shr", key, 6)


def _bit_of(key: ir.Expr) -> ir.Expr:
    return ir.prim("shl", ir.const(1, WORD), ir.cast(bitwise("and", key, 63), WORD))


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
