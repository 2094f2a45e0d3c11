"""An n:m level has n positions for each group of m coordinates, so it needs no array of them.

A position holds one byte, the coordinate within its group. A group with fewer entries is filled out
with holes, at the first coordinates that it leaves unused. So the coordinates always rise.
"""

import numpy as np

from einloom import ir
from einloom.ir.code import Code, at_most, bitwise, both, widen
from einloom.ir.formats import LARGEST_GROUP
from einloom.storage.layout import LevelArrays
from einloom.storage.levels.layout import Crowded, Layout, LevelTensors, Move, Slots, Spread
from einloom.storage.memory import zeros

HOLE = LARGEST_GROUP  # one bit, which is above all those of a coordinate


class StructuredLayout(Layout):
    @property
    def _ratio(self) -> tuple[int, int]:
        assert self.level.traits.ratio is not None
        return self.level.traits.ratio

    def describe(self, number: int) -> str:
        n, m = self._ratio
        return (
            f"each node has {n} children for each group of {m} coordinates, one after another. "
            f"Node q is at coordinates{number}[q] within its group, and is no entry if {HOLE} has "
            "been added to that"
        )

    @property
    def rule(self) -> str:
        return "at most {} entries in each group of {}".format(*self._ratio)

    def spread(self, compressed: LevelArrays, purpose: str) -> Spread:
        (n, m), (_, extent, starts, coordinates) = self._ratio, compressed
        assert starts is not None and coordinates is not None
        across, parents = -(-extent // m), len(starts) - 1
        padded = zeros((parents * across, n), np.uint8, purpose)
        columns, offsets = np.divmod(coordinates.astype(np.int64), m)
        groups = np.repeat(np.arange(parents) * across, np.diff(starts)) + columns
        if len(crowded := np.flatnonzero(groups[n:] == groups[:-n])):
            node = int(crowded[0])
            first, count = int(columns[node]) * m, np.count_nonzero(groups == groups[node])
            raise Crowded(node, range(first, min(first + m, extent)), int(count))
        unused = np.ones(padded.shape, bool)
        unused[groups[offsets < n], offsets[offsets < n]] = False
        spare = n - np.bincount(groups, minlength=len(padded))
        holes = unused & (unused.cumsum(1, np.int16) <= spare[:, None])
        places = groups * n + holes.cumsum(1, np.int16)[groups, np.minimum(offsets, n - 1)]
        for back in range(1, n):
            places[back:] += groups[back:] == groups[:-back]
        padded.fill(HOLE)
        padded.reshape(-1)[places] = offsets
        padded[padded == HOLE] += np.nonzero(holes)[1].astype(np.uint8)
        width = extent // m * n + min(extent % m, n)
        places -= groups // max(across, 1) * (across * n - width)
        return Spread(None, padded.reshape(parents, across * n)[:, :width].flatten(), places)

    def slots(self, arrays: LevelArrays, parents: int) -> Slots:
        (n, m), (_, extent, _, offsets) = self._ratio, arrays
        assert offsets is not None
        width = extent // m * n + min(extent % m, n)
        offsets, starts = offsets[: parents * width], np.arange(parents) * width
        coordinates = np.arange(width) // n * m + offsets.reshape(parents, width) % HOLE
        return Slots(starts, starts + width, coordinates.ravel(), offsets < HOLE)

    def _width(self, level: LevelTensors) -> ir.Expr:
        n, m = self._ratio
        return level.extent // m * n + ir.minimum(level.extent % m, n)

    def _offset(self, level: LevelTensors, position: ir.Expr) -> ir.Expr:
        bits = (self._ratio[1] - 1).bit_length()  # so that code generation sees how near it is
        return bitwise("and", widen(level.coordinates[position]), (1 << bits) - 1)

    def size(self, level: LevelTensors) -> ir.Expr:
        return level.parents * self._width(level)

    def children(self, level: LevelTensors, parent: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return parent * self._width(level), (parent + 1) * self._width(level)

    def coordinate(self, level: LevelTensors, parent: ir.Expr, position: ir.Expr) -> ir.Expr:
        n, m = self._ratio
        return (position - parent * self._width(level)) // n * m + self._offset(level, position)

    def is_filled(self, level: LevelTensors, position: ir.Expr) -> ir.Expr:
        offset = level.coordinates[position]
        return ir.prim("lt", offset, ir.const(HOLE, offset.dtype))

    def find(self, level: LevelTensors, parent: ir.Expr, key: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        (n, m), (start, stop) = self._ratio, self.children(level, parent)

        def slot(number: ir.Expr | int) -> ir.Expr:
            position = start + key // m * n + number
            return position if ir.is_zero(level.extent % m) else ir.minimum(position, stop - 1)

        before = (ir.less(self._offset(level, slot(at)), key % m) for at in range(n - 1))
        position = slot(ir.total(map(widen, before)))
        return position, ir.equal(widen(level.coordinates[position]), key % m)

    def is_sound(self, level: LevelTensors, position: ir.Expr) -> ir.Expr:
        return ir.less(widen(level.coordinates[position]) % HOLE, self._ratio[1])

    def room(self, code: Code, compressed: LevelTensors, misfit: ir.Failure) -> ir.Expr:
        n, m = self._ratio
        with code.chunks(compressed.parents) as chunk, code.loop("parent", *chunk) as parent:
            start, stop = compressed.position(parent), compressed.position(parent + 1)
            with code.loop("at", start + n, stop) as at:
                earlier, group = (widen(compressed.coordinates[p]) // m for p in (at - n, at))
                code.check(at_most(earlier + 1, group), misfit)
        return self.size(compressed)

    def fill(self, code: Code, level: LevelTensors, compressed: LevelTensors, move: Move) -> None:
        n, m = self._ratio
        with code.chunks(level.parents) as chunk, code.loop("parent", *chunk) as parent:
            free = code.scalar("free", self.children(level, parent)[0])
            at = code.scalar("at", compressed.position(parent))
            stop = code.let("stop", compressed.position(parent + 1))

            def is_below(position: ir.Expr, limit: ir.Expr) -> ir.Expr:
                key = widen(compressed.coordinates[position])
                return both(ir.less(position, stop), ir.less(key, limit))

            with code.loop("group", 0, ir.ceildiv(level.extent, m)) as group:
                first = group * m
                count = ir.total(widen(is_below(at + ahead, first + m)) for ahead in range(n))
                spare = code.scalar("spare", n - count)
                with code.loop("offset", 0, ir.minimum(level.extent - first, m)) as offset:
                    is_entry = code.let("is_entry", is_below(at, first + offset + 1))
                    with code.when(is_entry):
                        move(at, free)
                        code.step(at)
                    with code.when(ir.any_of([is_entry, ir.less(0, spare)])):
                        code.set(level.coordinates[free], offset + HOLE - widen(is_entry) * HOLE)
                        code.step(spare, widen(is_entry) - 1)
                        code.step(free)


LAYOUT = StructuredLayout
