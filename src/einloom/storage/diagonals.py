"""SciPy's DIA arrays as the format "dia", whose values lie just as theirs do."""

from functools import lru_cache
from typing import Any

import numpy as np

from einloom.ir import Format, as_format
from einloom.storage.layout import Array, Shape, SparseView
from einloom.storage.scipy_arrays import blank, crossing_diagonals, own_values

_FEW_VALUES = 1 << 12


def diagonal_view(x: Any) -> SparseView | None:
    """Its own values, if each diagonal crosses the matrix and has one for each column.

    None if filling them out would take much more memory than they do.
    """
    shape, (data, value_type), offsets = x.shape, own_values(x.data, 2), np.asarray(x.offsets)
    if sum(shape) >> 63:
        return None
    is_whole = offsets.dtype.kind == "i" and data.shape == (*offsets.shape, shape[1])
    structure = _structure(offsets.tobytes(), offsets.dtype, shape) if is_whole else None
    if structure is None:
        data, offsets = crossing_diagonals(x)
        if len(data) * shape[1] > 2 * data.size + _FEW_VALUES:
            return None
        data = np.pad(data, ((0, 0), (0, shape[1] - data.shape[1])))
        structure = _structure(offsets.tobytes(), offsets.dtype, shape)
        assert structure is not None
    format, *arrays = structure
    return SparseView(shape, value_type, format, (*arrays, data.reshape(-1)), False)


@lru_cache(maxsize=64)
def _structure(
    raw: bytes, dtype: np.dtype[Any], shape: Shape
) -> tuple[Format, Array, Array] | None:
    """None unless the offsets are distinct and all cross the matrix. They may be in any order."""
    offsets = np.frombuffer(raw, dtype).astype(np.int64)
    if (
        len(np.unique(offsets)) < len(offsets)
        or ((offsets <= -shape[0]) | (offsets >= shape[1])).any()
    ):
        return None
    format = as_format("dia", 2).with_widths(32, 64 if sum(shape) >> 31 else 32)
    positions = np.array([0, len(offsets)], format.pos_type.numpy)
    return format, positions, (offsets + shape[0]).astype(format.crd_type.numpy)


def as_dia(view: SparseView, legacy: bool = False) -> Any:
    """A SciPy object around the values of a canonical view in the format "dia"."""
    (rows, columns), (_, coordinates, values) = view.shape, view.arrays
    result = blank("dia", view.shape, legacy)
    result.data = values.reshape(len(coordinates), columns)
    result.offsets = coordinates.astype(np.int64 if max(view.shape) >> 31 else np.int32) - rows
    return result
