"""Tensor files: which reader or writer a name calls for, and what a reader's result becomes."""

import os
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from einloom.ir import BFLOAT16, FLOAT32, ArgumentError, Format, LimitError, as_format, dtype
from einloom.storage.entries import Entries, densified, nonzero_entries, stored_entries
from einloom.storage.files import frostt, matrix_market, numpy_files
from einloom.storage.files.streams import COMPRESSIONS, Claim, Stream, reading, unpacked, writing
from einloom.storage.foreign import borrowed
from einloom.storage.layout import Array, SparseView
from einloom.storage.packing import pack
from einloom.storage.scipy_arrays import csr_array
from einloom.storage.tensor import adopt, canonical, dense_array, is_sparse, view

Path = str | os.PathLike[str]
Choice = TypeVar("Choice")
Reader = Callable[[Stream, str], Entries | Array]
Writer = Callable[[Stream, SparseView | Array], None]


class FileType(NamedTuple):
    read: Reader
    write: Writer | None = None
    claim: Claim | None = None


def _imported_on_use(module: str, function: str = "read") -> Reader:
    """Compiling MLIR, tuning and exporting import this package, and need none of these."""

    def read(stream: Stream, name: str) -> Entries | Array:
        reader: Reader = getattr(import_module(f"{__name__}.{module}"), function)
        return reader(stream, name)

    return read


def _or_matrix_market(read: Reader) -> Reader:
    """Collections publish Matrix Market under other names, where its banner is a comment."""

    def read_either(stream: Stream, name: str) -> Entries | Array:
        return (matrix_market.read if matrix_market.has_banner(stream, name) else read)(
            stream, name
        )

    return read_either


def _read_archive(stream: Stream, name: str) -> Entries | Array:
    from einloom.storage.files.archives import main_file

    file, member = main_file(stream, name, lambda each: _suffix(each) in _TENSOR_FILES)
    (read, _, claim), name = _TENSOR_FILES[_suffix(member)], f"{name} ({member})"
    return read(unpacked(file, name, claim), name)


# Older collections use the matrix's type as the suffix.
_BOEING_SUFFIXES = (".rb", ".hb", ".rua", ".rsa", ".rra", ".rza", ".cua", ".csa", ".pua", ".psa")
_TENSOR_FILES = {
    ".mtx": FileType(matrix_market.read, matrix_market.write),
    ".tns": FileType(_or_matrix_market(frostt.read), frostt.write),
    ".npy": FileType(numpy_files.read_npy, numpy_files.write_npy, numpy_files.claimed_bytes),
    ".npz": FileType(numpy_files.read_npz, numpy_files.write_npz),
    ".ttx": FileType(matrix_market.read),
    ".mat": FileType(_imported_on_use("matlab")),
    **dict.fromkeys((".csv", ".tsv"), FileType(_or_matrix_market(_imported_on_use("delimited")))),
    **dict.fromkeys(
        (".edges", ".edgelist", ".el"), FileType(_or_matrix_market(_imported_on_use("edge_lists")))
    ),
    **dict.fromkeys(_BOEING_SUFFIXES, FileType(_imported_on_use("rutherford_boeing"))),
}
_FILE_TYPES = {
    **_TENSOR_FILES,
    # In an archive, this is a README.
    ".txt": FileType(_or_matrix_market(_imported_on_use("edge_lists", "read_text"))),
    **dict.fromkeys((".tar", ".tgz"), FileType(_read_archive)),
}


def _suffix(name: str) -> str:
    stem, suffix = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if suffix in COMPRESSIONS else suffix


def _chosen(path: Path, choices: dict[str, Choice], verb: str) -> Choice:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentError(f"expected the path of a file, not a {type(path).__name__}")
    name = os.fsdecode(path)
    if _suffix(name) not in choices:
        raise ArgumentError(
            f"{name}: to be {verb}, the name must end in one of {', '.join(choices)}, "
            f"and perhaps then {' or '.join(COMPRESSIONS)}"
        )
    return choices[_suffix(name)]


def states_width(path: str) -> bool:
    """Whether a dense file says how wide its numbers are, as text doesn't."""
    return _suffix(path) in (".npy", ".npz", ".mat")


def stated_format(path: str) -> Format | None:
    """The one that a sparse file was saved in, if its type keeps that."""
    if _suffix(path) != ".npz":
        return None
    with reading(path, _TENSOR_FILES[".npz"][2]) as stream:
        return numpy_files.format_in_npz(stream, path)


def writer_for(path: Path) -> Writer:
    writers = {suffix: kind.write for suffix, kind in _FILE_TYPES.items() if kind.write}
    return _chosen(path, writers, "written")


def read_tensor(path: Path, format: Format | str | None = None) -> Any:
    """Reads a tensor from the type of file that the suffix names, which may be compressed.

    By default a dense file gives an ndarray, a sparse matrix a `csr_array`, and any other sparse
    tensor a SparseTensor in CSF. A `format` gives a SparseTensor, and `"dense"` an ndarray.
    """
    content = read_content(path)
    try:
        return stored_as(content, format)
    except LimitError as error:
        raise type(error)(f"{path}: {error}; format='csf' stores only the entries") from None


def read_content(path: Path) -> Entries | Array:
    (read, _, claim), name = _chosen(path, _FILE_TYPES, "read"), os.fsdecode(path)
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
    write = writer_for(path)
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
