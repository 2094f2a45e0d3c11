"""Lists of entries, through which every conversion passes, and how to read one from storage."""

from typing import NamedTuple

import numpy as np

from einloom.ir import ArgumentError
from einloom.storage.layout import Array, Shape, SparseView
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
