"""The plain arrays that stand for a sparse tensor."""

from dataclasses import dataclass, field
from typing import NamedTuple

from einloom import analysis, ir
from einloom.ir.code import Code, at_most, widen
from einloom.storage.levels import layout_of
from einloom.storage.levels.layout import Layout, LevelTensors

# Beyond any memory, and yet a count of bytes doesn't overflow.
_MOST_NODES = 1 << 56


@dataclass
class Arrays:
    """A storage tree, built from the root down. The dictionaries are keyed by level."""

    tensor: ir.Tensor
    positions: dict[int, ir.Tensor] = field(default_factory=dict)
    coordinates: dict[int, ir.Tensor] = field(default_factory=dict)
    # The number of nodes on each level. The root is level -1.
    sizes: dict[int, ir.Expr] = field(default_factory=lambda: {-1: ir.as_index(1)})
    # Set when nothing has looked at the coordinates yet, so that each is checked as it is read.
    unchecked: bool = False

    @property
    def format(self) -> ir.Format:
        assert self.tensor.format is not None
        return self.tensor.format

    @property
    def entries(self) -> ir.Expr:
        return self.sizes[len(self.format.tree) - 1]

    def structure(self) -> list[ir.Tensor]:
        """The positions and coordinates, in the order that a call passes them."""
        return [
            arrays[level]
            for level in range(len(self.format.tree))
            for arrays in (self.positions, self.coordinates)
            if level in arrays
        ]

    def layout(self, level: int) -> Layout | None:
        return layout_of(self.format.tree[level])

    def level(self, level: int) -> LevelTensors:
        """A level with coordinates, as its layout sees it."""
        parents, extent = self.sizes[level - 1], self.tensor.level_extents[level]
        return LevelTensors(parents, extent, self.coordinates[level], self.positions.get(level))

    def position_count(self, level: int) -> ir.Expr:
        layout, parents = self.layout(level), self.sizes[level - 1]
        return layout.position_count(parents) if layout else parents + 1

    def coordinate(self, level: int, position: ir.Expr) -> ir.Expr:
        value = widen(self.coordinates[level][position])
        if self.unchecked:
            return ir.Checked(value, self.tensor.level_extents[level], self.out_of_range(level))
        return value

    def corrupt(self, cause: str) -> ir.Failure:
        return ir.Failure(
            ir.ArgumentError, f"sparse argument {self.tensor.name} is corrupt: {cause}"
        )

    def out_of_range(self, level: int) -> ir.Failure:
        return self.corrupt(f"a coordinate is out of range for axis {self.format.tree[level].axis}")

    def measure(self, code: Code, level: int) -> None:
        """Works out the size of a level from the one above, once its positions can be trusted."""
        size = self.sizes[level - 1]
        if layout := self.layout(level):
            size = layout.size(self.level(level))
        elif level in self.positions:
            size = widen(self.positions[level][size])
        elif self.format.tree[level].is_full:
            size *= self.tensor.level_extents[level]
        self.sizes[level] = code.let("nodes", size)

    def allocate(self, code: Code, counts: dict[int, ir.Expr], only: range | None = None) -> None:
        """Makes room for `counts[level]` nodes on each level that has coordinates."""
        name, format = self.tensor.name, self.format
        for level in range(len(format.tree)) if only is None else only:
            kind = format.tree[level]
            above, extent = self.sizes[level - 1], self.tensor.level_extents[level]
            if kind.is_full:
                room = ir.as_index(_MOST_NODES) // ir.maximum(extent, 1)
                code.check(at_most(above, room), self._too_large("its dense levels are too large"))
                self.measure(code, level)
                continue
            size = self.sizes[level] = counts[level]
            if kind.has_positions:
                self.allocate_positions(code, level, size)
            self.coordinates[level] = code.array(f"{name}_crd{level}", format.crd_type, size)

    def allocate_positions(self, code: Code, level: int, size: ir.Expr) -> None:
        dtype, self.sizes[level] = self.format.pos_type, size
        cause = f"it has too many entries for positions of {self.format.pos_bits} bits"
        if not self.format.tree[level].traits.has_padding:
            code.check(at_most(size, dtype.limits[1]), self._too_large(cause))
        name = f"{self.tensor.name}_pos{level}"
        self.positions[level] = code.array(name, dtype, self.position_count(level))

    def narrowed(self, level: int, coordinate: ir.Expr) -> ir.Expr:
        """A coordinate to be stored on this level, checked unless it is sure to fit."""
        largest = self.format.crd_type.limits[1]
        if largest >= _MOST_NODES or analysis.Bounds().at_most(
            self.tensor.level_extents[level], largest + 1
        ):
            return coordinate
        cause = f"a coordinate doesn't fit in {self.format.crd_bits} bits"
        return ir.Checked(coordinate, ir.as_index(largest + 1), self._too_large(cause))

    def _too_large(self, cause: str) -> ir.Failure:
        return ir.Failure(ir.LimitError, f"a sparse result can't be stored in its format: {cause}")


class GrowingArrays(NamedTuple):
    """The arrays of a tensor that is being filled."""

    tree: Arrays
    values: ir.Tensor

    def label(self, code: Code, level: int, position: ir.Expr, coordinate: ir.Expr) -> None:
        code.set(self.tree.coordinates[level][position], self.tree.narrowed(level, coordinate))


@dataclass
class Storage:
    """The arrays of every sparse tensor so far. Tensors with one pattern share its tree."""

    trees: dict[ir.Tensor, Arrays] = field(default_factory=dict)
    values: dict[ir.Tensor, ir.Tensor] = field(default_factory=dict)
    padded: set[ir.Tensor] = field(default_factory=set)  # results with values that no nest sets

    def tree(self, tensor: ir.Tensor) -> Arrays:
        return self.trees[tensor.structure]

    def allocate_values(self, code: Code, tensor: ir.Tensor) -> GrowingArrays:
        tree = self.tree(tensor)
        self.values[tensor] = code.array(f"{tensor.name}_values", tensor.dtype, tree.entries)
        if tensor in self.padded:
            with code.each(tree.entries) as at:
                code.set(self.values[tensor][at], 0)
        return GrowingArrays(tree, self.values[tensor])


def levels(tensor: ir.Tensor) -> tuple[ir.Level, ...]:
    assert tensor.format is not None
    return tensor.format.tree


def last_sparse_level(tensor: ir.Tensor) -> int:
    """The deepest level with coordinates, or -1. Below it, each node has a dense block."""
    return max([at for at, level in enumerate(levels(tensor)) if not level.is_full], default=-1)


def unique_level(tensor: ir.Tensor, level: int) -> int:
    """The level that ends the chain of singletons below `level`. They all share positions."""
    return level if levels(tensor)[level].unique else unique_level(tensor, level + 1)
