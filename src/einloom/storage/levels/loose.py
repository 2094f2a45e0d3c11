"""Each parent says where its children start and where they stop, so there may be gaps between."""

import numpy as np

from einloom import ir
from einloom.ir.code import Code
from einloom.storage.layout import LevelArrays
from einloom.storage.levels.layout import Layout, LevelTensors, Move, Slots, Spread


class Loose(Layout):
    def describe(self, number: int) -> str:
        return (
            f"the children of node p are the nodes from positions{number}[2 * p] up to "
            f"positions{number}[2 * p + 1], and node q is at coordinates{number}[q]. There may be "
            "gaps, but no node comes after the children of the last p"
        )

    def spread(self, compressed: LevelArrays, purpose: str) -> Spread:
        assert compressed.positions is not None and compressed.coordinates is not None
        return Spread(np.repeat(compressed.positions, 2)[1:-1].copy(), compressed.coordinates)

    def slots(self, arrays: LevelArrays, parents: int) -> Slots:
        assert arrays.positions is not None and arrays.coordinates is not None
        starts, stops = arrays.positions[: 2 * parents].reshape(parents, 2).T
        return Slots(starts, stops, arrays.coordinates)

    def position_count(self, parents: ir.Expr) -> ir.Expr:
        return 2 * parents

    def size(self, level: LevelTensors) -> ir.Expr:
        return level.coordinates.shape[0]

    def children(self, level: LevelTensors, parent: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return level.position(2 * parent), level.position(2 * parent + 1)

    def room(self, code: Code, compressed: LevelTensors, misfit: ir.Failure) -> ir.Expr:
        return compressed.position(compressed.parents)

    def fill(self, code: Code, level: LevelTensors, compressed: LevelTensors, move: Move) -> None:
        with code.each(level.parents) as parent:
            for end in (0, 1):
                code.set(level.positions[2 * parent + end], compressed.positions[parent + end])


LAYOUT = Loose
