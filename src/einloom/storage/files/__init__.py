"""Tensor files: Matrix Market, FROSTT and NumPy's, each perhaps gzipped."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from einloom.ir import BFLOAT16, FLOAT32, ArgumentError, Format, LimitError, as_format, dtype
from einloom.storage.entries import Entries, densified, nonzero_entries, stored_entries
from einloom.storage.files import frostt, matrix_market, numpy_files
from einloom.storage.files.streams import Claim, Stream, reading, writing
from einloom.storage.foreign import borrowed
from einloom.storage.layout import Array, SparseView
from einloom.storage.packing import pack
from einloom.storage.scipy_arrays import csr_array
from einloom.storage.tensor import adopt, canonical, dense_array, is_sparse, view

Path = str | os.PathLike[str]


class FileType(NamedTuple):
    read: Callable[[Stream, str], Entries | Array]
    write: Callable[[Stream, SparseView | Array], None]
    claim: Claim | None = None


_FILE_TYPES = {
    ".mtx": FileType(matrix_market.read, matrix_market.write),
    ".tns": FileType(frostt.read, frostt.write),
    ".npy": FileType(numpy_files.read_npy, numpy_files.write_npy, numpy_files.claimed_bytes),
    ".npz": FileType(numpy_files.read_npz, numpy_files.write_npz),
}


def file_type(path: Path) -> FileType:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentError(f"expected the path of a file, not a {type(path).__name__}")
    name = os.fsdecode(path)
    suffix = os.path.splitext(name.lower().removesuffix(".gz"))[1]
    if suffix not in _FILE_TYPES:
        choices = ", ".join(_FILE_TYPES)
        raise ArgumentError(f"{name}: the name must end in one of {choices}, and perhaps .gz")
    return _FILE_TYPES[suffix]


def read_tensor(path: Path, format: Format | str | None = None) -> Any:
    """Reads a `.mtx`, `.tns`, `.npy` or `.npz` file, which may be gzipped.

    By default a dense file gives an ndarray, a sparse matrix a `csr_array`, and any other sparse
    tensor a SparseTensor in CSF. A `format` gives a SparseTensor, and `"dense"` an ndarray.
    """
    content = read_content(path)
    try:
        return stored_as(content, format)
    except LimitError as error:
        raise type(error)(f"{path}: {error}; format='csf' stores only the entries") from None


def read_content(path: Path) -> Entries | Array:
    (read, _, claim), name = file_type(path), os.fsdecode(path)
    with reading(name, claim) as stream:
        return read(stream, name)


def stored_as(content: Entries | Array, format: Format | str | None) -> Any:
    if not isinstance(content, Entries):
        if format in (None, "dense"):
            return content
        content = nonzero_entries(content)
    rank = len(content.shape)
    if format == "dense":
        return densified(stored_entries(pack(content, as_format("coo", rank))))
    if format is None and rank == 2 and content.values.dtype != "float16":
        return csr_array(content)
    return adopt(pack(content, as_format("csf" if format is None else format, rank)))


def write_tensor(path: Path, x: Any) -> None:
    """Writes a dense or sparse array in the file type that the path's suffix names.

    The file is replaced all at once, so a failure leaves what was there before.
    """
    write = file_type(path).write
    content: SparseView | Array
    if is_sparse(x := borrowed(x)):
        content = view(x) if view(x).trusted else view(canonical(x))
        content = content if content.shape else x.to_dense()
    else:
        content = dense_array(x)
    with writing(os.fsdecode(path)) as stream:
        write(stream, _in_a_common_dtype(content))


def _in_a_common_dtype(content: SparseView | Array) -> SparseView | Array:
    """No type of file has bfloat16, and float32 holds each of its values."""
    if dtype(content.dtype) is not BFLOAT16:
        return content
    if not isinstance(content, SparseView):
        return content.astype(FLOAT32.numpy)
    *indices, values = content.arrays
    return replace(content, dtype=FLOAT32, arrays=(*indices, values.astype(FLOAT32.numpy)))
