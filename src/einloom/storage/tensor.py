"""SparseTensor, and the functions that accept any kind of sparse array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from einloom.ir import ArgumentError, DType, Format, as_format, dtype
from einloom.storage.diagonals import as_dia, diagonal_view
from einloom.storage.entries import (
    Entries,
    densified,
    nonzero_entries,
    stored_entries,
    stored_places,
)
from einloom.storage.foreign import borrowed
from einloom.storage.layout import Array, LevelArrays, Shape, SparseView, format_text
from einloom.storage.packing import pack
from einloom.storage.scipy_arrays import (
    NATIVE_TYPES,
    as_scipy,
    format_name,
    is_scipy_class,
    scipy_holds,
    scipy_kind,
    scipy_view,
)


class SparseTensor:
    """A tensor in any Format, sorted and free of duplicates. Make one with `convert`.

    Its values may be changed in place. Its structure is read-only, so kernels never check it.
    """

    __slots__ = ("__weakref__", "_family", "_view")
    _view: SparseView
    # Set if it stands for another library's array, which may be unchecked: makes results its kind.
    _family: Callable[[SparseTensor], Any] | None

    def __init__(self, *_: object, **__: object) -> None:
        raise ArgumentError("make a SparseTensor with convert(x, format) or read_tensor(path)")

    @staticmethod
    def from_arrays(shape: Sequence[int], format: Format, arrays: Sequence[Array]) -> SparseTensor:
        """Adopts canonical arrays, such as a kernel makes, with no check and no copy."""
        value_type = NATIVE_TYPES.get(arrays[-1].dtype) or dtype(arrays[-1].dtype)
        return adopt(SparseView(tuple(shape), value_type, format, tuple(arrays), True))

    @property
    def shape(self) -> Shape:
        return self._view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._view.arrays[-1].dtype

    @property
    def format(self) -> Format:
        return self._view.format

    @property
    def nnz(self) -> int:
        """The number of stored entries, zeros included and padding left out."""
        values = self._view.arrays[-1]
        return len(values[stored_places(self._view)] if self.format.has_padding else values)

    @property
    def values(self) -> Array:
        """The values in storage order, with any padding. Writing to them changes the tensor."""
        return self._view.arrays[-1].view()

    @values.setter
    def values(self, values: ArrayLike) -> None:
        try:
            np.copyto(self._view.arrays[-1], values)
        except (TypeError, ValueError) as error:
            count = len(self._view.arrays[-1])
            raise ArgumentError(f"can't set {count} values of {self.dtype}: {error}") from None

    def positions(self, level: int) -> Array:
        """Where each parent's children start on a compressed level, and where the last ones end."""
        return self._read_only(self._level(level).positions, "positions", level)

    def coordinates(self, level: int) -> Array:
        """The coordinate of each node on a compressed or singleton level."""
        return self._read_only(self._level(level).coordinates, "coordinates", level)

    def _level(self, level: int) -> LevelArrays:
        rank = len(self.shape)
        if not isinstance(level, int | np.integer) or not -rank <= level < rank:
            raise ArgumentError(f"there is no level {level!r} in a tensor of {rank} levels")
        return list(self._view.levels())[level % rank]

    def _read_only(self, array: Array | None, what: str, level: int) -> Array:
        if array is None:
            raise ArgumentError(f"level {level} is {self.format.levels[level]}, and has no {what}")
        # A plain view could be made writeable again.
        return np.frombuffer(array.data.toreadonly(), array.dtype)

    def to_dense(self) -> Array:
        return densified(stored_entries(self._view))

    def to_scipy(self) -> Any:
        """A copy as a CSR, CSC, BSR or DIA array if it is one, or a `coo_array`."""
        if not scipy_holds(self._view):
            raise ArgumentError(f"SciPy has no sparse array of {self.dtype} and shape {self.shape}")
        if self.format.name == "dia":
            return as_dia(self._view).copy()
        kind = scipy_kind(self.format)
        return as_scipy(convert(self, self.format if kind else "coo")._view, kind or "coo")

    def __array__(self, *_: object, **__: object) -> Array:
        raise ArgumentError(
            "NumPy can't take a SparseTensor; compute with it in jit or einsum, "
            "or call its to_dense() or to_scipy()"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseTensor.from_arrays, (self.shape, self.format, self._view.arrays)

    def __repr__(self) -> str:
        format = format_text(self.format)
        return f"SparseTensor(shape={self.shape}, dtype={self.dtype}, {format=!s}, nnz={self.nnz})"


def adopt(canonical: SparseView) -> SparseTensor:
    tensor = object.__new__(SparseTensor)
    tensor._view, tensor._family = canonical, None
    return tensor


def is_sparse(x: object) -> bool:
    cls: type = type(x)
    return cls is SparseTensor or is_scipy_class(cls)


def view(x: Any) -> SparseView:
    """The flat arrays of a SparseTensor or a SciPy array, with no copy where the layout allows."""
    return x._view if type(x) is SparseTensor else scipy_view(x)


def by_diagonals(x: Any) -> SparseTensor | None:
    """A SciPy DIA array in the format "dia" and over the same memory, unless that is wasteful."""
    seen = diagonal_view(x) if format_name(x) == "dia" else None
    return adopt(seen) if seen else None


def convert(x: Any, format: Format | str) -> SparseTensor:
    """A copy of `x` in `format`: the nonzeros of a dense array, or all that a sparse one stores.

    Repeated entries are summed.
    """
    keeps_diagonals = format == "dia" or (isinstance(format, Format) and format.name == "dia")
    entries = entries_of((keeps_diagonals and by_diagonals(x)) or x)
    target = as_format(format, len(entries.shape))
    return adopt(pack(entries, target))


def entries_of(x: Any) -> Entries:
    x = borrowed(x)
    return stored_entries(view(x)) if is_sparse(x) else nonzero_entries(dense_array(x))


def dense_array(x: Any) -> Array:
    """`x` as a plain array of a supported dtype."""
    if isinstance(x, np.ndarray) and hasattr(x, "mask"):
        raise ArgumentError("masked arrays are not supported; use x.filled(0)")
    x = borrowed(x)
    try:
        array = np.asarray(x)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"can't read a {type(x).__name__} as an array: {error}") from None
    if array.dtype == object and not isinstance(x, np.ndarray):
        raise ArgumentError(f"expected a dense or sparse array, not a {type(x).__name__}")
    return array.astype(dtype(array.dtype).numpy, copy=False)


def as_declared(x: Any, type: DType) -> Array:
    """`dense_array`, where Python's numbers, which have no width of their own, take the type's."""
    array = dense_array(x)
    are_integers = array.dtype.kind in "iu" and type.is_integer
    is_akin = are_integers or not array.size or np.can_cast(array.dtype, type.numpy, "same_kind")
    if hasattr(x, "dtype") or not is_akin:
        return array
    converted = array.astype(type.numpy)
    return converted if type.is_inexact or np.array_equal(converted, array) else array


def canonical(x: Any) -> SparseTensor:
    """A checked copy of a sparse array in its own format, sorted and free of duplicates."""
    seen = view(x)
    return adopt(pack(stored_entries(seen), seen.format))
