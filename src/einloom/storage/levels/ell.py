"""Every parent has room for as many children as the fullest one, and uses the start of it.

The positions hold that width, and then each parent's count. So padding is never read.
"""

import numpy as np

from einloom import ir
from einloom.ir.code import Code
from einloom.storage.layout import LevelArrays
from einloom.storage.levels.layout import Layout, LevelTensors, Move, Slots, Spread
from einloom.storage.memory import zeros


class Ell(Layout):
    def describe(self, number: int) -> str:
        return (
            f"node p has positions{number}[p + 1] children, which start at node "
            f"p * positions{number}[0], and node q is at coordinates{number}[q]"
        )

    def spread(self, compressed: LevelArrays, purpose: str) -> Spread:
        _, _, starts, coordinates = compressed
        assert starts is not None and coordinates is not None
        counts = np.diff(starts, prepend=starts[:1])
        counts[0] = width = int(counts.max())
        parents = len(starts) - 1
        shifts = np.arange(parents) * width - starts[:-1]
        places = np.arange(len(coordinates)) + np.repeat(shifts, counts[1:])
        padded = zeros((parents * width,), coordinates.dtype, purpose)
        padded[places] = coordinates
        return Spread(counts, padded, places)

    def slots(self, arrays: LevelArrays, parents: int) -> Slots:
        assert arrays.positions is not None and arrays.coordinates is not None
        counts = arrays.positions[: parents + 1].reshape(parents + 1)
        starts = np.arange(parents) * int(counts[0])
        return Slots(starts, starts + counts[1:], arrays.coordinates)

    def position_count(self, parents: ir.Expr) -> ir.Expr:
        return parents + 1

    def size(self, level: LevelTensors) -> ir.Expr:
        return level.parents * level.position(0)

    def children(self, level: LevelTensors, parent: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        start = parent * level.position(0)
        return start, start + level.position(parent + 1)

    def room(self, code: Code, compressed: LevelTensors, misfit: ir.Failure) -> ir.Expr:
        width = code.scalar("width", 0)
        with code.loop("parent", 0, compressed.parents) as parent:
            count = compressed.position(parent + 1) - compressed.position(parent)
            code.set(width, ir.maximum(width, count))
        return compressed.parents * code.let("width", width)

    def fill(self, code: Code, level: LevelTensors, compressed: LevelTensors, move: Move) -> None:
        width = code.let("width", level.coordinates.shape[0] // ir.maximum(level.parents, 1))
        code.set(level.positions[0], width)
        with code.chunks(level.parents) as chunk, code.loop("parent", *chunk) as parent:
            start = code.let("start", compressed.position(parent))
            count = code.let("count", compressed.position(parent + 1) - start)
            code.set(level.positions[parent + 1], count)
            with code.loop("at", 0, count) as at:
                code.set(level.coordinates[parent * width + at], compressed.coordinates[start + at])
                move(start + at, parent * width + at)
            code.fill(level.coordinates, parent * width + count, parent * width + width, 0)


LAYOUT = Ell
