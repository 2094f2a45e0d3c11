"""Lists of entries, through which every conversion passes, and how to read one from storage."""

from typing import NamedTuple

import numpy as np

from einloom.ir import ArgumentError
from einloom.storage.layout import Array, LevelArrays, Shape, SparseView
from einloom.storage.levels import layout_of
from einloom.storage.memory import zeros


class Entries(NamedTuple):
    """In range, but in any order and perhaps repeated. The arrays may be someone else's."""

    shape: Shape
    coordinates: tuple[Array, ...]  # one array for each axis
    values: Array


def nonzero_entries(dense: Array) -> Entries:
    if dense.ndim == 0:
        return Entries((), (), dense.reshape(1))
    coordinates = np.nonzero(dense)
    return Entries(dense.shape, coordinates, dense[coordinates])


def stored_entries(view: SparseView) -> Entries:
    """Every stored entry, zeros too, in storage order. An untrusted view is checked first."""
    if view.format.has_layouts or view.format.is_skewed:
        point, places = _walked(view)
        return Entries(view.shape, point, view.arrays[-1][places])
    levels = list(view.levels())
    count = len(view.arrays[-1]) if view.trusted else _checked_count(view)
    by_axis: dict[int, Array] = {}
    # From the leaves up, so that empty parts of the tree cost nothing. A slice stands for the
    # positions for as long as they are simply 0, 1, 2...
    at: Array | slice = slice(count)
    for level, extent, positions, coordinates in reversed(levels):
        if coordinates is not None:
            found = coordinates[at]
        elif level is levels[0].level and not isinstance(at, slice):
            found = at
        else:
            at, found = np.divmod(np.arange(count) if isinstance(at, slice) else at, extent)
        if level.axis in by_axis:
            found = found.astype(np.int64) * level.block + by_axis[level.axis]
        by_axis[level.axis] = found
        if positions is not None and level is not levels[0].level:
            parents = np.flatnonzero(positions[1:] != positions[:-1])
            at = np.repeat(parents, positions[parents + 1] - positions[parents])[at]
    ordered = tuple(by_axis[axis] for axis in range(len(view.shape)))
    return Entries(view.shape, ordered, view.arrays[-1][:count])


def stored_places(view: SparseView) -> Array | slice:
    """Where the values of `stored_entries` are among the view's own."""
    if view.format.has_layouts or view.format.is_skewed:
        return _walked(view)[1]
    return slice(len(view.arrays[-1]) if view.trusted else _checked_count(view))


def _walked(view: SparseView) -> tuple[tuple[Array, ...], Array]:
    """The index and the position of each entry, from the root down, past any gaps and padding."""
    at, size = np.zeros(1, np.int64), 1
    path: list[Array] = []
    for arrays in view.levels():
        starts, stops, coordinates, filled = _slots(arrays, size)
        size = size * arrays.extent if coordinates is None else len(coordinates)
        starts, stops = starts[at].astype(np.int64), stops[at].astype(np.int64)
        if not view.trusted and ((starts < 0) | (stops < starts) | (size < stops)).any():
            raise corrupt(f"the positions of axis {arrays.level.axis} lead outside its arrays")
        parents = np.repeat(np.arange(len(at)), stops - starts)
        at = np.arange(len(parents)) + (stops - np.cumsum(stops - starts))[parents]
        if filled is not None:
            parents, at = parents[filled[at]], at[filled[at]]
        found = at - starts[parents] if coordinates is None else coordinates[at].astype(np.int64)
        if not view.trusted:
            check_coordinates(found, arrays.extent, arrays.level.axis)
        path = [*(above[parents] for above in path), found]
    if at.max(initial=-1) >= len(view.arrays[-1]):
        raise corrupt(f"it has {len(view.arrays[-1])} values for {at.max() + 1} positions")
    point = view.format.point(path, view.shape)
    if not view.format.is_skewed:
        return point, at
    row = view.format.order[0]
    inside = (point[row] >= 0) & (point[row] < view.shape[row])
    return tuple(index[inside] for index in point), at[inside]


def _slots(arrays: LevelArrays, parents: int) -> tuple[Array, Array, Array | None, Array | None]:
    level, extent, positions, coordinates = arrays
    if layout := layout_of(level):
        try:
            return layout.slots(arrays, parents)
        except ValueError:
            raise corrupt(f"the arrays of axis {level.axis} are too short") from None
    if positions is None:
        positions = np.arange(parents + 1) * (extent if level.is_full else 1)
    elif len(positions) <= parents:
        raise corrupt(f"axis {level.axis} has {len(positions)} positions for {parents} parents")
    return positions[:-1], positions[1:], coordinates, None


def _checked_count(view: SparseView) -> int:
    """The number of stored entries, once everything that leads to them is known to be in range."""
    nodes = 1
    for level, extent, positions, coordinates in view.levels():
        if coordinates is None:
            nodes *= extent
            continue
        if positions is not None:
            _check_positions(positions, nodes, level.axis)
            nodes = int(positions[-1])
        if nodes > len(coordinates):
            raise corrupt(
                f"it promises {nodes} coordinates on axis {level.axis}, and has {len(coordinates)}"
            )
        check_coordinates(coordinates[:nodes], extent, level.axis)
    if nodes > len(view.arrays[-1]):
        raise corrupt(f"it has {len(view.arrays[-1])} values for {nodes} entries")
    return nodes


def _check_positions(positions: Array, parents: int, axis: int) -> None:
    subject = f"the positions (indptr) of axis {axis}"
    if len(positions) != parents + 1:
        raise corrupt(f"{subject} number {len(positions)}, where {parents + 1} are needed")
    if positions[0] != 0:
        raise corrupt(f"{subject} start at {positions[0]}, not at 0")
    falls = np.flatnonzero(positions[1:] < positions[:-1])
    if len(falls):
        before, after = positions[falls[0] : falls[0] + 2]
        raise corrupt(f"{subject} decrease from {before} to {after} at index {falls[0] + 1}")


def check_coordinates(coordinates: Array, extent: int, axis: int) -> None:
    for extreme in (coordinates.min(), coordinates.max()) if len(coordinates) else ():
        if not 0 <= int(extreme) < extent:
            raise corrupt(f"index {extreme} is out of range for axis {axis} of size {extent}")


def corrupt(cause: str) -> ArgumentError:
    return ArgumentError(f"corrupt sparse array: {cause}")


def densified(entries: Entries) -> Array:
    """The dense array of entries that are all distinct."""
    dense = zeros(entries.shape, entries.values.dtype, f"a dense array of shape {entries.shape}")
    dense[entries.coordinates] = entries.values if entries.shape else entries.values[0]
    return dense
