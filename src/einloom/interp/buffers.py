"""The interpreter's tensors. Every access is checked."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from einloom.ir import BoundsError, Format, Tensor
from einloom.storage import SparseView
from einloom.storage.entries import Entries, stored_entries
from einloom.storage.layout import Array, Shape
from einloom.storage.levels import layout_of
from einloom.storage.memory import zeros
from einloom.storage.packing import pack

Point = tuple[int, ...]

# What uninitialised memory holds, so that a result that depends on it looks wrong. Every float
# made of these bytes is a NaN.
_GARBAGE = 0xFF


def _check(tensor: Tensor, shape: Shape, at: Point) -> None:
    for index, size in zip(at, shape, strict=True):
        if not 0 <= index < size:
            raise BoundsError(f"{tensor.name}{list(at)} is outside the shape {shape}")


class Dense:
    """Strided memory, laid out as declared, so that a View sees what compiled code would."""

    def __init__(
        self, tensor: Tensor, shape: Shape, steps: Point, base: Dense | None = None
    ) -> None:
        self.tensor = tensor
        strides = [step * tensor.dtype.size for step in steps]
        if base is None:
            reach = [stride * max(size - 1, 0) for stride, size in zip(strides, shape, strict=True)]
            self.origin: int = -sum(distance for distance in reach if distance < 0)
            size = 0 if 0 in shape else sum(map(abs, reach)) + tensor.dtype.size
            self.memory: Array = zeros((size,), np.uint8, f"{tensor.name} of shape {shape}")
            self.memory.fill(_GARBAGE)
        else:
            self.origin, self.memory = base.origin, base.memory
        if 0 in shape:
            self.array: Array = np.empty(shape, tensor.dtype.numpy)
            return
        try:
            self.array = np.ndarray(shape, tensor.dtype.numpy, self.memory, self.origin, strides)
        except (TypeError, ValueError):
            raise BoundsError(f"the view {tensor.name} reaches outside its base") from None

    def load(self, at: Point) -> Any:
        _check(self.tensor, self.array.shape, at)
        return self.array[at]

    def store(self, at: Point, value: Any) -> None:
        _check(self.tensor, self.array.shape, at)
        self.array[at] = value


class LevelTree:
    """The structure of a sparse tensor.

    A node is the range of its positions: none if it is missing, and several only on a level that
    isn't unique.
    """

    ROOT = range(1)

    def __init__(self, name: str, view: SparseView) -> None:
        self._name = name
        self._levels = list(view.levels())
        self._slots = [
            (layout := layout_of(arrays.level)) and layout.slots(arrays, parents)
            for arrays, parents in zip(self._levels, (1, *view.level_sizes), strict=False)
        ]

    def children(self, depth: int, node: range) -> range:
        """The positions on level `depth` under a node of the level above."""
        level, extent, positions, _ = self._levels[depth]
        if not node:
            return range(0)
        if slots := self._slots[depth]:
            return range(slots.starts[node.start], slots.stops[node.start])
        if level.is_full:
            return range(node.start * extent, node.stop * extent)
        return node if positions is None else range(positions[node.start], positions[node.stop])

    def child(self, depth: int, node: range, coordinate: int) -> range:
        _, extent, _, coordinates = self._levels[depth]
        children = self.children(depth, node)
        if coordinates is None:
            if not 0 <= coordinate < extent:
                raise BoundsError(f"level {depth} of {self._name} has no coordinate {coordinate}")
            return children[coordinate : coordinate + 1]
        if (slots := self._slots[depth]) and slots.filled is not None:
            found = [p for p in children if slots.filled[p] and slots.coordinates[p] == coordinate]
            return range(found[0], found[0] + 1) if found else range(0)
        first = bisect_left(children, coordinate, key=coordinates.item)
        return children[first : bisect_right(children, coordinate, key=coordinates.item)]

    def has(self, path: Sequence[int]) -> bool:
        node = self.ROOT
        for depth, coordinate in enumerate(path):
            node = self.child(depth, node, coordinate)
        return bool(node)

    def coordinate(self, depth: int, node: range, position: int) -> int:
        children = self.children(depth, node)
        coordinates = (self._slots[depth] or self._levels[depth]).coordinates
        if position not in children:
            raise BoundsError(
                f"position {position} is outside {children} on level {depth} of {self._name}"
            )
        return position - children.start if coordinates is None else int(coordinates[position])


class Sparse:
    """A dictionary of entries. Its tree is built from them when something asks about it."""

    def __init__(self, tensor: Tensor, shape: Shape, others: Buffers) -> None:
        assert tensor.format is not None
        self.tensor, self.shape, self._others = tensor, shape, others
        self.format: Format = tensor.format
        self.entries: dict[Point, Any] = {}
        self._tree: LevelTree | None = None
        self._zero = tensor.dtype.numpy.type(0)
        self._garbage = np.full(tensor.dtype.size, _GARBAGE, np.uint8).view(tensor.dtype.numpy)[0]

    @property
    def pattern(self) -> Sparse | None:
        """Looked up late, as a result may follow a temporary that doesn't exist at first."""
        owner = self._others[self.tensor.structure] if self.tensor.pattern else None
        assert not isinstance(owner, Dense)
        return owner

    @property
    def tree(self) -> LevelTree:
        if self.pattern:
            return self.pattern.tree
        if self._tree is None:
            self._tree = LevelTree(self.tensor.name, self.packed())
        return self._tree

    def _path(self, at: Point) -> Point:
        return self.format.path(at, self.shape)

    def points(self) -> list[Point]:
        """The index of each entry. A pattern's levels may hold other axes than ours do."""
        if (pattern := self.pattern) is None:
            return list(self.entries)
        paths = map(pattern._path, points_of(pattern.packed()))
        return [self.format.point(path, self.shape) for path in paths]

    def stores(self, at: Point) -> bool:
        return self.tree.has(self._path(at))

    def load(self, at: Point) -> Any:
        _check(self.tensor, self.shape, at)
        if at in self.entries:
            return self.entries[at]
        return self._garbage if self.pattern and self.stores(at) else self._zero

    def would_add(self, at: Point) -> bool:
        return self.pattern is None and at not in self.entries

    def store(self, at: Point, value: Any) -> None:
        _check(self.tensor, self.shape, at)
        if self.would_add(at):
            self._tree = None
        elif self.pattern and not self.stores(at):
            raise BoundsError(f"{self.tensor.name}{list(at)} is outside the tensor's pattern")
        self.entries[at] = value

    def packed(self) -> SparseView:
        points = self.points()
        coordinates = np.array(points, np.int64).reshape(len(points), len(self.shape)).T
        values = np.array([self.load(at) for at in points], self.tensor.dtype.numpy)
        return pack(Entries(self.shape, tuple(coordinates), values), self.format)


Buffers = Mapping[Tensor, Dense | Sparse]


def points_of(view: SparseView) -> list[Point]:
    """The index of each stored entry, in storage order."""
    coordinates = stored_entries(view).coordinates
    return list(zip(*[axis.tolist() for axis in coordinates], strict=True)) if view.shape else [()]
