"""Weights that a converter has stored sparsely, made dense again."""

import math

import numpy as np

from einloom import ir
from einloom.frontends.tflite.flatbuffer import Table

_INDEX_TYPES = {1: "i", 2: "H", 3: "B"}
# Beyond a small size, dense weights may be this many times the stored ones.
_SMALL, _SPARSEST = 1 << 20, 1000


def densified(layout: Table, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Each level is dense or compressed, and the last ones may run within blocks."""
    order, blocked, levels = layout.vector(0, "i"), layout.vector(1, "i"), layout.tables(2)
    rank, most = len(shape) + len(blocked), max(_SMALL, _SPARSEST * len(values))
    if not len(order) == len(levels) == rank <= 2 * len(shape) or sorted(order) != [*range(rank)]:
        raise ir.ParseError("its sparse levels don't fit its shape")
    if math.prod(shape) > most:
        raise ir.LimitError(f"{len(values)} stored weights are too few for the shape {shape}")
    extents = [
        *shape,
        *(levels[order.tolist().index(n)].number(1, "i") for n in range(len(shape), rank)),
    ]
    steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for axis, size in zip(blocked.tolist(), extents[len(shape) :], strict=True):
        if not (0 <= axis < len(shape) and size > 0 and extents[axis] % size == 0):
            raise ir.ParseError("its blocks don't fit its shape")
        steps.append(steps[axis])
        extents[axis], steps[axis] = extents[axis] // size, steps[axis] * size

    offsets = np.zeros(1, np.int64)
    for level, axis in zip(levels, order.tolist(), strict=True):
        if level.number(0, "b"):
            counts, indices = _compressed(level, len(offsets), extents[axis])
            offsets = np.repeat(offsets, counts) + indices * steps[axis]
        elif len(offsets) * extents[axis] <= most:
            offsets = (offsets[:, None] + np.arange(extents[axis]) * steps[axis]).ravel()
        else:
            raise ir.ParseError("its sparse levels repeat entries")
    if len(offsets) != len(values):
        raise ir.ParseError(f"it has {len(values)} values for {len(offsets)} stored places")
    dense = np.zeros(math.prod(shape), values.dtype)
    dense[offsets] = values
    return dense.reshape(shape)


def _compressed(level: Table, parents: int, extent: int) -> tuple[np.ndarray, np.ndarray]:
    """How many children each parent has, and their indices."""
    ends, indices = _indices(level, 2), _indices(level, 4)
    counts = np.diff(ends)
    is_whole = len(ends) == parents + 1 and (ends[0], ends[-1]) == (0, len(indices))
    if not is_whole or (counts < 0).any() or ((indices < 0) | (indices >= extent)).any():
        raise ir.ParseError("a sparse level's segments or indices are out of range")
    return counts, indices


def _indices(level: Table, field: int) -> np.ndarray:
    code, table = _INDEX_TYPES.get(level.number(field, "B")), level.table(field + 1)
    if code is None or table is None:
        raise ir.ParseError("a sparse level lacks its segments or its indices")
    return table.vector(0, code).astype(np.int64)
