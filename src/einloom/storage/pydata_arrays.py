"""The COO and GCXS arrays of the package `sparse`, in and out."""

import math
from functools import partial
from typing import Any

import numpy as np

from einloom.ir import ArgumentError, as_format, dtype
from einloom.storage.entries import corrupt, stored_entries
from einloom.storage.layout import Array, SparseView
from einloom.storage.memory import check_fits
from einloom.storage.tensor import SparseTensor, adopt, canonical


def borrow(x: Any, name: str) -> SparseTensor | Array:
    """Read-only, over the same memory. An array that isn't zero elsewhere is written out."""
    if x.fill_value != 0 or not x.ndim:
        purpose = f"{name}, which is {x.fill_value} wherever it has no entry,"
        check_fits(math.prod(x.shape) * x.dtype.itemsize, purpose)
        return _written_out(x) if x.ndim else _read_only(x.todense())
    tensor = adopt(_view(x))
    tensor._family = partial(_in_family, x)
    return tensor


def _written_out(x: Any) -> Array:
    shape, point, values = stored_entries(canonical(adopt(_view(x)))._view)
    dense = np.full(shape, x.fill_value, values.dtype)
    dense[point] = values
    return _read_only(dense)


def _view(x: Any) -> SparseView:
    """Kernels check it as they do SciPy's, since its arrays are open to change."""
    if x.format == "gcxs" and x.ndim == 2:
        name, indices = ("csr", "csc")[x.compressed_axes[0]], [x.indptr, x.indices]
        if len(x.indptr) != x.shape[x.compressed_axes[0]] + 1:
            raise corrupt(f"indptr has {len(x.indptr)} items, for the shape {x.shape}")
    else:
        x = x if x.format == "coo" else x.asformat("coo")
        name, indices = "coo", [np.array([0, len(x.data)]), *x.coords]
    if len(indices[-1]) != len(x.data) or (name == "coo" and len(x.coords) != x.ndim):
        raise corrupt(f"it has {len(x.data)} values, and indices of another shape")
    if indices[-1].dtype.kind not in "iu":
        raise ArgumentError(
            f"the indices of a sparse array must be integers, not {indices[-1].dtype}"
        )
    bits = 32 if np.can_cast(indices[-1].dtype, np.int32) and len(x.data) < 1 << 31 else 64
    value_type, format = dtype(x.dtype), as_format(name, x.ndim).with_widths(bits, bits)
    arrays = [np.require(each, f"int{bits}", ("C", "A", "E")) for each in indices]
    values = _read_only(np.require(x.data, value_type.numpy, ("C", "A", "E")))
    return SparseView(tuple(map(int, x.shape)), value_type, format, (*arrays, values), False)


def _read_only(array: Array) -> Array:
    array = np.asarray(array).view()
    array.flags.writeable = False
    return array


def _in_family(like: Any, tensor: SparseTensor) -> Any:
    """A result as the class of the argument `like`, without zeros, as the package leaves them."""
    import sparse

    seen = tensor._view
    if seen.format.name not in ("csr", "csc", "coo", "csf") or seen.format.block:
        return tensor
    has_zeros = not seen.arrays[-1].all()
    if like.format == "gcxs" and seen.format.name in ("csr", "csc"):
        axes = seen.format.order[:1]
        return sparse.GCXS(seen.arrays[::-1], seen.shape, compressed_axes=axes, prune=has_zeros)
    shape, point, values = stored_entries(seen)
    is_sorted = seen.format.name != "csc"
    coordinates = np.array(point, np.intp)
    listed = sparse.COO(
        coordinates, values, shape, has_duplicates=False, sorted=is_sorted, prune=has_zeros
    )
    return listed.asformat(like.format)
