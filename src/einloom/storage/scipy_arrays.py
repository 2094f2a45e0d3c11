"""SciPy's sparse classes, in and out. The common paths run on every call, so they do little."""

import sys
from functools import cache, lru_cache
from itertools import chain
from typing import Any

import numpy as np

from einloom.ir import DTYPES, INT32, INT64, DType, Format, as_format, dtype
from einloom.storage.entries import Entries, check_coordinates, corrupt
from einloom.storage.layout import Array, Shape, SparseView
from einloom.storage.memory import check_fits
from einloom.storage.packing import pack

NATIVE_TYPES = {type.numpy: type for type in DTYPES.values()}
_INT32, _INT64 = INT32.numpy, INT64.numpy


@lru_cache(maxsize=256)
def is_scipy_class(cls: type) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # which another thread may be part of the way through
    return any(issubclass(cls, getattr(sparse, name, ())) for name in ("sparray", "spmatrix"))


@lru_cache(maxsize=256)
def compressed_axis(cls: type) -> int:
    """The axis that SciPy's CSR or CSC class has positions for, or -1 for any other class."""
    names = ("csr_array", "csc_array", "csr_matrix", "csc_matrix")
    own = [getattr(sys.modules.get("scipy.sparse"), name, None) for name in names]
    return own.index(cls) % 2 if cls in own else -1


def scipy_view(x: Any) -> SparseView:
    """`x`'s own arrays where they have a Format, checked only as far as takes constant time."""
    kind, shape = x.format, x.shape
    if kind in ("csr", "csc", "bsr"):
        return _compressed_view(x, kind)
    if kind == "dia":
        return _compressed_view(_from_diagonals(x), "csr")
    if kind != "coo":
        return pack(_listed_entries(x), as_format("coo" if kind == "dok" else "csr", len(shape)))
    values, value_type = own_values(x.data, 1)
    indices = _indices(*x.coords)
    if len(indices) != len(shape) or any(len(index) != len(values) for index in indices):
        raise corrupt(f"{len(values)} values have {[len(index) for index in indices]} coordinates")
    if len(values) >> 31:
        indices = tuple(index.astype(_INT64, copy=False) for index in indices)
    root = np.array((0, len(values)), indices[0].dtype)
    format = _format("coo", len(shape), root.itemsize)
    return SparseView(shape, value_type, format, (root, *indices, values), False)


def _compressed_view(x: Any, kind: str) -> SparseView:
    shape, data, block = x.shape, x.data, None
    values, value_type = own_values(data, 3 if kind == "bsr" else 1)
    indptr, indices = _indices(x.indptr, x.indices)
    lines = shape[kind == "csc"] if len(shape) == 2 else 1
    if kind == "bsr":
        block, values = data.shape[1:], values.reshape(-1)
        if 0 in block or shape[0] % block[0] or shape[1] % block[1]:
            raise corrupt(f"blocks of {block} don't divide the shape {shape}")
        lines //= block[0]
    if len(indptr) != lines + 1:
        raise corrupt(f"indptr has {len(indptr)} items, where shape {shape} needs {lines + 1}")
    if indptr.item(0):
        raise corrupt(f"indptr starts at {indptr[0]}, not at 0")
    if not indptr.item(-1) <= len(indices) == len(data):
        raise corrupt(
            f"indptr ends at {indptr[-1]}, with {len(indices)} indices and {len(data)} values"
        )
    format = _format(kind, len(shape), indptr.itemsize, block)
    return SparseView(shape, value_type, format, (indptr, indices, values), False)


@lru_cache(maxsize=256)
def _format(kind: str, rank: int, index_size: int, block: tuple[int, ...] | None = None) -> Format:
    named = as_format("coo" if rank == 1 else "csr" if kind == "bsr" else kind, rank)
    bits = 8 * index_size
    return Format(named.levels, named.order, pos_bits=bits, crd_bits=bits, block=block)


def own_values(data: Any, ndim: int) -> tuple[Array, DType]:
    if not isinstance(data, np.ndarray) or data.ndim != ndim:
        raise corrupt(f"its data is not an array of {ndim} dimension{'s' * (ndim > 1)}")
    value_type = NATIVE_TYPES.get(data.dtype)
    if value_type is None or type(data) is not np.ndarray or not data.flags.carray:
        value_type = dtype(data.dtype)
        data = np.require(data, value_type.numpy, ("C", "A", "E"))
    return data, value_type


def _indices(*arrays: Any) -> tuple[Array, ...]:
    """The arrays, all as int32 or all as int64."""
    width = getattr(arrays[0], "dtype", None) if arrays else None
    if width is _INT32 or width is _INT64:
        for array in arrays:
            plain = type(array) is np.ndarray and array.dtype is width and array.ndim == 1
            if not (plain and array.flags.carray):
                break
        else:
            return arrays
    arrays = tuple(map(np.asarray, arrays))
    if any(array.ndim != 1 or array.dtype.kind not in "iu" for array in arrays):
        raise corrupt("its indices are not one-dimensional arrays of integers")
    width = _INT32 if all(np.can_cast(array.dtype, _INT32) for array in arrays) else _INT64
    return tuple(np.require(array, width, ("C", "A", "E")) for array in arrays)


def crossing_diagonals(x: Any) -> tuple[Array, Array]:
    """The values and offsets of those of a DIA array's diagonals that cross it."""
    (data, _), (offsets,) = own_values(x.data, 2), _indices(x.offsets)
    if len(data) != len(offsets):
        raise corrupt(f"it has {len(data)} diagonals and {len(offsets)} offsets")
    if len(np.unique(offsets)) != len(offsets):
        raise corrupt("two of its diagonals have the same offset")
    inside = (-x.shape[0] < offsets) & (offsets < x.shape[1])
    kept = slice(None) if inside.all() else inside  # which spares a copy
    return data[kept, : x.shape[1]], offsets[kept]


def diagonal_entries(x: Any) -> Entries:
    """The non-zeros of a DIA array, at a cost that doesn't depend on its shape."""
    data, offsets = crossing_diagonals(x)
    which, columns = np.nonzero(data)
    rows = columns - offsets[which]
    inside = (rows >= 0) & (rows < x.shape[0])
    return Entries(x.shape, (rows[inside], columns[inside]), data[which, columns][inside])


def _from_diagonals(x: Any) -> Any:
    """A DIA array as CSR. SciPy's conversion trusts its input, so it gets a checked one."""
    import scipy.sparse

    check_fits(8 * x.shape[0], f"format 'csr' for shape {x.shape}")
    return scipy.sparse.dia_array(crossing_diagonals(x), x.shape).tocsr()  # which drops zeros


def whole_diagonals(x: Any) -> Any:
    """A DIA array as CSR, with the zeros that lie on its diagonals."""
    import scipy.sparse

    data, offsets = crossing_diagonals(x)
    places = np.arange(1, data.size + 1).reshape(data.shape)
    matrix = _from_diagonals(scipy.sparse.dia_array((places, offsets), x.shape))
    matrix.data = data.ravel()[matrix.data - 1]
    return matrix


def _listed_entries(x: Any) -> Entries:
    """The entries of a LIL or DOK array. SciPy's own conversions trust their input."""
    coordinates: tuple[Array, ...]
    if x.format == "lil":
        lengths = list(map(len, x.rows))
        if lengths != list(map(len, x.data)):
            raise corrupt("a row has more or fewer values than columns")
        columns = np.fromiter(chain.from_iterable(x.rows), _INT64)
        coordinates = (np.repeat(np.arange(len(lengths)), lengths), columns)
        values = np.fromiter(chain.from_iterable(x.data), x.dtype)
    else:
        coordinates = tuple(np.array(list(x.keys()), _INT64).reshape(-1, len(x.shape)).T)
        values = np.fromiter(x.values(), x.dtype)
    for axis, extent in enumerate(x.shape):
        check_coordinates(coordinates[axis], extent, axis)
    return Entries(x.shape, coordinates, values)


def scipy_kind(format: Format) -> str | None:
    """SciPy's name for this layout, if it has one."""
    if format.levels == ("dense", "compressed"):
        if format.order == (0, 1):
            return "csr" if format.block is None else "bsr"
        return "csc" if format.block is None else None
    return "coo" if format.block is None and _is_coo(format.levels, format.order) else None


@cache
def _is_coo(levels: tuple[str, ...], order: tuple[int, ...]) -> bool:
    return bool(levels) and Format(levels, order) == as_format("coo", len(levels))


def scipy_holds(view: SparseView) -> bool:
    return not view.dtype.is_half and view.shape != ()


def as_scipy(view: SparseView, kind: str, legacy: bool = False) -> Any:
    """A SciPy object around the arrays of a canonical view, whose layout is SciPy's `kind`."""
    indices, values = view.arrays[:-1], view.arrays[-1]
    wide = indices[0].itemsize == 8 or indices[1].itemsize == 8 or max(view.shape) >> 31
    width = _INT64 if wide else _INT32
    if indices[0].dtype is not width or indices[1].dtype is not width:
        indices = tuple(index.astype(width, copy=False) for index in indices)
    result = blank(kind, view.shape, legacy)
    result.data = values.reshape(-1, *view.format.block) if view.format.block else values
    if kind == "coo":
        result.coords = indices[1:]
    else:
        result.indptr, result.indices = indices
    return result


def blank(kind: str, shape: Shape, legacy: bool = False) -> Any:
    """An array that is yet to be given its own. SciPy's constructors spend tens of microseconds."""
    cls, attributes = _empty(kind, legacy)
    result = object.__new__(cls)
    result.__dict__ = attributes.copy()
    result._shape = shape
    return result


def csr_array(entries: Entries) -> Any:
    """A canonical matrix. SciPy's counting sort beats a general one, and suits only this format."""
    import scipy.sparse

    check_fits(8 * entries.shape[0], f"format 'csr' for shape {entries.shape}")
    width = _INT64 if max(entries.shape) >> 31 else _INT32
    coordinates = tuple(index.astype(width, copy=False) for index in entries.coordinates)
    listed = scipy.sparse.coo_array((entries.values, coordinates), entries.shape)
    if entries.shape[1] > listed.nnz or any((at[:-1] <= at[1:]).all() for at in coordinates):
        return listed.tocsr()
    # For shuffled entries, counting by columns and then by rows is faster than sorting each row.
    listed.has_canonical_format = True
    matrix = listed.tocsc().tocsr()
    matrix.has_canonical_format = False
    matrix.sum_duplicates()
    return matrix


def scipy_class(kind: str, legacy: bool) -> type[Any]:
    import scipy.sparse

    cls: type[Any] = getattr(scipy.sparse, f"{kind}_{'matrix' if legacy else 'array'}")
    return cls


@cache
def _empty(kind: str, legacy: bool) -> tuple[type[Any], dict[str, Any]]:
    """A SciPy class, and the attributes of an empty, canonical instance."""
    empty = scipy_class(kind, legacy)((1, 1))
    if kind != "dia":
        empty.has_canonical_format = True
    return type(empty), vars(empty)


@lru_cache(maxsize=256)
def is_legacy_class(cls: type) -> bool:
    return is_scipy_class(cls) and issubclass(cls, sys.modules["scipy.sparse"].spmatrix)


def format_name(x: Any) -> str:
    """SciPy's name for the format of one of its arrays, and "" for anything else."""
    return x.format if is_scipy_class(x.__class__) else ""
