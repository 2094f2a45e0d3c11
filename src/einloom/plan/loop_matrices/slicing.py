"""Looks at a matrix, and gives each stretch of its rows the kind of slice that suits it.

Rows go into blocks if they can, or else onto diagonals. The rest are sorted by length and gathered.
The choices depend only on the band's own entries, so any number of threads makes the same ones.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from einloom import ir
from einloom.ir.code import Code, at_most, bitwise, both, negation, widen
from einloom.plan.loop_matrices.lines import LineSource, entries, in_any_order
from einloom.plan.loop_matrices.slices import (
    BLOCKS,
    DIAGONALS,
    GATHERED,
    KINDS,
    MOST_STEPS,
    PIECE,
    SPARE,
    Slices,
)
from einloom.plan.program import combined

_TRIES = 3  # a band gives up on a kind once it has failed this much more often than it has served
_REMEMBERED = 256  # tiles
_STRIP = BLOCKS.lanes  # tiles are padded to a multiple of this, so that no loop needs a mask
_MIXER = 0x9E3779B97F4A7C15
_WORD = ir.dtype("uint64")


def fill(code: Code, slices: Slices, lines: LineSource) -> None:
    bands = slices.bands
    tasks = code.let("tasks", ir.minimum(ir.THREADS, bands.count))
    with code.tasks(tasks) as task:
        first, last = (code.let("band", bands.count * (task + n) // tasks) for n in (0, 1))
        slicer = _Slicer(code, slices, lines, first)
        with code.loop("band", first, last) as band:
            slicer.add_band(band)


class _Slicer:
    """One task, which fills the room of its own bands from the start."""

    def __init__(self, code: Code, slices: Slices, lines: LineSource, band: ir.Expr) -> None:
        self.code, self.slices, self.lines = code, slices, lines
        before = code.let("before", lines.span(code.let("row", band * slices.bands.height))[0])
        starts = slices.room(slices.bands, band, before)
        self.filled, self.cursor, self.count = (code.scalar("next", each) for each in starts)
        self.tile = self._cleared("tile", slices.values.dtype, (MOST_STEPS + 1) * SPARE, 0)
        self.known = self._cleared("known", ir.INDEX, _REMEMBERED, self.filled)
        # A sparse set: a key is in the slice if it is also what its step holds.
        self.step_of = self._cleared("step_of", ir.dtype("uint8"), lines.shape[1] + SPARE, 0)
        self.keys = code.array("keys", ir.INDEX, MOST_STEPS + 1)
        # Of each row of the band, how many entries no slice has taken.
        self.left = code.array("left", ir.INDEX, slices.bands.height)

    def _cleared(
        self, name: str, dtype: ir.DType, size: ir.Expr | int, value: ir.Expr | int
    ) -> ir.Tensor:
        self.code.fill(array := self.code.array(name, dtype, size), 0, size, value)
        return array

    def add_band(self, band: ir.Expr) -> None:
        code, directory = self.code, self.slices.directory
        _, self.start, self.size = self.slices.bands.at(code, band)
        with code.loop("row", 0, self.size) as row:
            start, stop = self.lines.span(self.start + row)
            code.set(self.left[row], stop - start)
        code.set(directory[band, 0], self.cursor)
        with code.loop("kind", 0, KINDS.index(GATHERED)) as kind:
            code.set(directory[band, kind + 1], self.count)
            self._add_lined(code.let("in_blocks", ir.equal(kind, KINDS.index(BLOCKS))))
        code.set(directory[band, len(KINDS)], self.count)
        self._add_gathered()
        code.set(directory[band, len(KINDS) + 1], self.count)

    def _add_lined(self, in_blocks: ir.Expr) -> None:
        """Slices whose steps have one index each. One copy of this code serves both kinds."""
        code, slope = self.code, self.code.let("slope", 1 - widen(in_blocks))
        lanes = code.let("lanes", BLOCKS.lanes + slope * (DIAGONALS.lanes - BLOCKS.lanes))
        cursor, credit = code.scalar("row", 0), code.scalar("credit", _TRIES)
        with code.repeat(ir.all_of([ir.less(cursor, self.size), ir.less(0, credit)]), "pass"):
            row = code.let("row", cursor)
            most = code.let("most", ir.minimum(self.size - row, lanes))
            alike = self._rows_alike(row, most, slope)
            height = code.bounded("height", ir.select(in_blocks, alike, most), DIAGONALS.lanes)
            stride = code.let("stride", ir.select(in_blocks, height, lanes))
            with code.when(ir.less(1, height)):
                steps = code.scalar("steps", 0)
                with code.when(ir.equal(alike, height)):
                    code.set(steps, self._tile_of_alike(row, height, stride, slope))
                with code.when(ir.all_of([ir.equal(steps, 0), negation(in_blocks)])):
                    code.set(steps, self._tile_of_diagonals(row, height))
                served = self._add_lined_slice(row, height, stride, slope, code.let("steps", steps))
                code.step(credit, 2 * widen(served) - 1)
            code.step(cursor, height)

    def _rows_alike(self, row: ir.Expr, most: ir.Expr, slope: ir.Expr) -> ir.Expr:
        """How many, from this one on, have its length, and start on one line with it."""
        code, lines, length = self.code, self.lines, self.code.let("length", self.left[row])
        count = code.scalar("alike", 1)

        def first_key(lane: ir.Expr) -> ir.Expr:
            line = self.start + row + lane
            return lines.entry(line, lines.span(line)[0])[0] - slope * lane

        with code.when(ir.all_of([ir.less(0, length), ir.less(length, MOST_STEPS)])):
            key = code.let("key", first_key(ir.as_index(0)))
            with code.loop("lane", 1, most) as lane:
                same = both(ir.equal(self.left[row + lane], length), ir.equal(first_key(lane), key))
                with code.when(negation(same)):
                    code.add(ir.Break())
                code.step(count)
        return code.let("alike", count)

    def _tile_of_alike(
        self, row: ir.Expr, height: ir.Expr, stride: ir.Expr, slope: ir.Expr
    ) -> ir.Expr:
        """Puts each row's n-th entry in the n-th step. Gives the steps, or 0 if that is wrong."""
        code, line = self.code, self.start + row
        length = code.bounded("length", self.left[row], MOST_STEPS)
        first, gaps = code.let("first", self.lines.span(line)[0]), code.scalar("gaps", 0)
        with in_any_order(code, "step", 0, length) as step:
            code.set(
                self.keys[step], key := code.let("key", self.lines.entry(line, first + step)[0])
            )
            with code.loop("lane", 0, height) as lane:
                column, value = self.lines.entry(line + lane, first + lane * length + step)
                code.set(gaps, bitwise("or", gaps, column - slope * lane - key))
                code.set(self.tile[step * stride + lane], value)
        with code.when(ir.cast(gaps, ir.BOOL)):
            self._clear_tile(length * stride)
        return ir.select(ir.cast(gaps, ir.BOOL), ir.as_index(0), length)

    def _tile_of_diagonals(self, row: ir.Expr, height: ir.Expr) -> ir.Expr:
        """Each diagonal gets a step when it is first met. Gives how many there are."""
        code, keys, found = self.code, self.keys, self.code.scalar("found", 0)
        with code.loop("lane", 0, height) as lane:
            line = code.let("line", self.start + row + lane)
            first = code.let("first", self.lines.span(line)[0])
            span = first, code.let("stop", first + self.left[row + lane])
            with entries(code, self.lines, line, span) as (column, value):
                key = code.let("key", column - lane)
                step = code.scalar("step", widen(self.step_of[key + SPARE]))
                is_new = negation(both(ir.less(step, found), ir.equal(keys[step], key)))
                with code.aside() as add:
                    code.set(step, found)
                    code.set(self.step_of[key + SPARE], found)
                    code.set(keys[found], key)
                    code.set(found, ir.minimum(found + 1, MOST_STEPS))
                code.add(ir.IfElse(is_new, tuple(add), is_rare=True))
                cell = self.tile[step * DIAGONALS.lanes + lane]
                code.set(cell, ir.prim("add", cell, ir.cast(value, cell.dtype)))
        return found

    def _add_lined_slice(
        self, row: ir.Expr, height: ir.Expr, stride: ir.Expr, slope: ir.Expr, found: ir.Expr
    ) -> ir.Expr:
        """Gives whether it did: the tile must be full enough, and its lanes stay in the operand."""
        code, indices, taken = self.code, self.slices.indices, self.code.scalar("taken", 0)
        with code.loop("lane", 0, height) as lane:
            code.step(taken, self.left[row + lane])
        steps = code.let("steps", found + (1 - slope) * (-found % BLOCKS.together))
        size = code.let("size", ir.ceildiv(steps * stride, _STRIP) * _STRIP)
        is_worth = [ir.less(0, found), ir.less(found, MOST_STEPS), at_most(2 * size, 3 * taken)]
        fits = code.scalar("fits", ir.all_of(is_worth))
        last = self.lines.shape[1] - 1 - slope * (DIAGONALS.lanes - 1)
        with code.when(fits), code.loop("step", 0, steps) as step:
            key = code.let("key", self.keys[ir.minimum(step, found - 1)])
            code.set(fits, ir.all_of([fits, at_most(0, key), at_most(key, last)]))
            code.set(indices[self.cursor + 1 + step], key)
        with code.when(fits):
            code.set(indices[self.cursor], row)
            code.step(self.cursor, steps + 1)
            self._add_tile(steps, stride, size)
            with code.loop("lane", 0, height) as lane:
                code.set(self.left[row + lane], 0)
        self._clear_tile(size + SPARE)
        return fits

    def _add_gathered(self) -> None:
        code, lanes, indices = self.code, GATHERED.lanes, self.slices.indices
        pieces, count = self._sorted_pieces()
        with code.loop("slice", 0, ir.ceildiv(count, lanes)) as slice:
            first, steps = (
                code.let("first", self.cursor),
                code.let("steps", pieces[slice * lanes, 2]),
            )
            code.fill(indices, first, first + lanes, self.slices.bands.height)
            with code.loop("step", 1, steps + 1) as step:
                code.fill(indices, first + step * lanes, first + step * lanes + lanes, 0)
            with code.loop("lane", 0, ir.minimum(count - slice * lanes, lanes)) as lane:
                row, skip, size = (
                    code.let("piece", pieces[slice * lanes + lane, n]) for n in range(3)
                )
                line = code.let("line", self.start + row)
                start = code.let("start", self.lines.span(line)[0] + skip)
                code.set(indices[first + lane], row)
                at = code.scalar("at", lane)
                with entries(code, self.lines, line, (start, start + size)) as (column, value):
                    code.set(indices[first + lanes + at], column)
                    code.set(self.tile[at], value)
                    code.step(at, lanes)
            code.step(self.cursor, (steps + 1) * lanes)
            self._add_tile(steps, ir.as_index(lanes), steps * lanes)
            self._clear_tile(steps * lanes)

    def _sorted_pieces(self) -> tuple[ir.Tensor, ir.Expr]:
        """The row, the offset and the size of each piece of what is left, longest first."""
        code, ranks = self.code, self._cleared("ranks", ir.INDEX, PIECE + 1, 0)
        with code.loop("row", 0, self.size) as row:
            code.step(ranks[0], self.left[row] // PIECE)
            code.step(ranks[PIECE - self.left[row] % PIECE])
        count = code.exclusive_sum(ranks, PIECE)  # which leaves out the empty ones
        pieces = code.array("pieces", ir.INDEX, count, 3)
        with code.loop("row", 0, self.size) as row:
            length = code.let("length", self.left[row])
            with code.loop("piece", 0, ir.ceildiv(length, PIECE)) as piece:
                size = code.let("size", ir.minimum(length - piece * PIECE, PIECE))
                rank = code.let("rank", ranks[PIECE - size])
                code.set(ranks[PIECE - size], rank + 1)
                for number, fact in enumerate((row, piece * PIECE, size)):
                    code.set(pieces[rank, number], fact)
        return pieces, count

    def _add_tile(self, steps: ir.Expr, stride: ir.Expr, size: ir.Expr) -> None:
        """Ends a slice. Its tile is stored unless the last one with the same hash is equal."""
        code, values = self.code, self.slices.values
        known = self.known[self._hash(size)]
        old, is_new = code.let("old", known), code.scalar("is_new", ir.TRUE)
        with code.when(at_most(old + size, self.filled)):
            gaps = self._cleared("gaps", _WORD, _STRIP, 0)
            with self._over_tile(size) as (at, lane):
                for pair in zip(_words(self.tile[at]), _words(values[old + at]), strict=True):
                    code.set(gaps[lane], ir.prim("or", gaps[lane], ir.prim("xor", *pair)))
            code.set(is_new, ir.any_of(ir.cast(gaps[n], ir.BOOL) for n in range(_STRIP)))
        with code.when(is_new):
            code.set(known, new := code.let("new", self.filled))
            with self._over_tile(size) as (at, _):
                code.set(values[new + at], self.tile[at])
            code.step(self.filled, size)
        code.set(self.slices.heads[self.count], (known * 256 + stride) * 256 + steps)
        code.step(self.count)

    def _hash(self, size: ir.Expr) -> ir.Expr:
        sums = self._cleared("sums", _WORD, _STRIP, 0)
        with self._over_tile(size) as (at, lane):
            turned = ir.prim("add", sums[lane], ir.prim("shr", sums[lane], ir.const(5, _WORD)))
            self.code.set(sums[lane], combined("add", [turned, *_words(self.tile[at])]))
        total: ir.Expr = ir.const(0, _WORD)
        for number in range(_STRIP):
            total = ir.prim("mul", ir.prim("xor", total, sums[number]), ir.const(_MIXER, _WORD))
        return self.code.let("hash", widen(ir.prim("shr", total, ir.const(56, _WORD))))

    def _clear_tile(self, size: ir.Expr) -> None:
        with self._over_tile(size) as (at, _):
            self.code.set(self.tile[at], 0)

    @contextmanager
    def _over_tile(self, size: ir.Expr) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        """Each cell, and its lane."""
        with (
            self.code.loop("strip", 0, ir.ceildiv(size, _STRIP)) as strip,
            self.code.loop("lane", 0, _STRIP, "vector") as lane,
        ):
            yield strip * _STRIP + lane, lane


def _words(value: ir.Expr) -> list[ir.Expr]:
    if value.dtype.kind == "complex":
        return [word for part in ("real", "imag") for word in _words(ir.prim(part, value))]
    unsigned = ir.dtype(f"uint{value.dtype.bits}")
    return [ir.cast(ir.bitcast(value, unsigned) if value.dtype.is_inexact else value, _WORD)]
