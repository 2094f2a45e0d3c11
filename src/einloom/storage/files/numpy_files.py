"""`.npy` files, and `.npz` files of one array or in the layout of `scipy.sparse.save_npz`."""

import io
import math
import zipfile
import zlib
from tokenize import TokenError
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib import format as npy

from einloom.ir import ArgumentError, Format, ParseError, as_format, dtype
from einloom.storage.entries import Entries, densified, stored_entries
from einloom.storage.files.streams import Stream, buffered, bytes_left, check_unpacked, shortfall
from einloom.storage.layout import Array, Shape, SparseView
from einloom.storage.memory import zeros
from einloom.storage.packing import pack
from einloom.storage.scipy_arrays import diagonal_entries, scipy_kind, scipy_view

_COMPRESSED = ("indptr", "indices")
_INDEX_ARRAYS = {
    "csr": _COMPRESSED,
    "csc": _COMPRESSED,
    "bsr": _COMPRESSED,
    "coo": ("coords",),
    "dia": ("offsets",),
}
# zipfile has no one exception for a damaged, encrypted or exotic archive.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def read_npy(stream: Stream, path: str) -> Array:
    return _numeric(_read_array(stream, path), path)


def claimed_bytes(stream: Stream, name: str) -> int:
    shape, _, type = _read_header(stream, name)
    return stream.tell() + math.prod(shape) * type.itemsize


def _read_header(stream: Stream, name: str) -> tuple[Shape, bool, np.dtype[Any]]:
    try:
        version = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, type = read_header(stream)
    except (ValueError, TypeError, SyntaxError, TokenError, RecursionError) as error:
        raise ParseError(f"{name}: not a .npy file: {error}") from None
    if type.hasobject:
        raise ParseError(f"{name}: it holds pickled Python objects, which are never loaded")
    return shape, is_fortran, type


def _read_array(stream: Stream, name: str) -> Array:
    """Unlike `np.load`, this allocates only what the file is seen to hold."""
    shape, is_fortran, type = _read_header(stream, name)
    if type.subdtype:
        raise ParseError(f"{name}: its elements are arrays, {type}, and not numbers")
    promised, present = math.prod(shape) * type.itemsize, bytes_left(stream)
    if promised != present:
        sizes = f"takes {promised} bytes, and the file has {present}"
        raise shortfall(promised, f"{name}: shape {shape} of {type} {sizes}")
    content = zeros((present,), np.uint8, name)
    stream.readinto(content)  # type: ignore[attr-defined]
    try:
        return np.ndarray(shape, type, content, order="F" if is_fortran else "C")
    except (ValueError, TypeError, OverflowError) as error:
        raise ParseError(f"{name}: no array has the shape {shape}: {error}") from None


def _numeric(array: Array, path: str) -> Array:
    try:
        return array.astype(dtype(array.dtype).numpy, copy=False)
    except ArgumentError as error:
        raise ParseError(f"{path}: {error}") from None


def _members(stream: Stream, path: str) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(stream) as archive:
            check_unpacked(sum(member.file_size for member in archive.infolist()), path)
            for name in archive.namelist():
                with archive.open(name) as member:
                    content = buffered(member, f"{path} ({name})", claimed_bytes)
                arrays[name.removesuffix(".npy")] = _read_array(content, f"{path} ({name})")
    except _ZIP_FAULTS as error:
        raise ParseError(f"{path}: not a readable .npz archive: {error}") from None
    return arrays


def format_in_npz(stream: Stream, path: str) -> Format | None:
    """That of the sparse array that `read_npz` has read, unless it is DIA."""
    x = _scipy_lookalike(_members(stream, path))
    return None if x.format == "dia" else scipy_view(x).format


def read_npz(stream: Stream, path: str) -> Entries | Array:
    arrays = _members(stream, path)
    if len(arrays) == 1:
        return _numeric(arrays.popitem()[1], path)
    try:
        x = _scipy_lookalike(arrays)
        entries = diagonal_entries(x) if x.format == "dia" else stored_entries(scipy_view(x))
        return _filled(entries, arrays["fill_value"]) if "fill_value" in arrays else entries
    except ArgumentError as error:
        raise ParseError(f"{path}: {error}") from None


def _filled(entries: Entries, fill: Array) -> Entries | Array:
    """What our sparse arrays don't store is zero, so any other fill value makes a dense one."""
    if fill.size != 1 or fill.dtype.kind not in "biufc":
        raise ArgumentError(f"the fill value must be one number, not {fill!r:.60}")
    if not fill.any():
        return entries
    shape, coordinates, values = stored_entries(pack(entries, as_format("coo", len(entries.shape))))
    dense = zeros(shape, np.result_type(values, fill), f"an array filled with {fill.item()}")
    dense.fill(fill.item())
    dense[coordinates] = values
    return dense


def _scipy_lookalike(arrays: dict[str, Array]) -> SimpleNamespace:
    """An object with a SciPy array's attributes, which is checked as an argument would be."""
    if {"coords", "fill_value"} <= arrays.keys():  # as pydata's `sparse.save_npz` writes
        arrays = {"format": np.array("coo"), **arrays}
    if not {"format", "shape", "data"} <= arrays.keys() or arrays["format"].size != 1:
        raise ArgumentError(
            f"expected one array, or a sparse one from scipy.sparse.save_npz; found {list(arrays)}"
        )
    label = arrays["format"].item()
    kind = label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)
    if kind not in _INDEX_ARRAYS:
        raise ArgumentError(f"unknown sparse format {kind!r}")
    parts: dict[str, object] = dict(arrays)
    if "row" in arrays and "col" in arrays:
        parts["coords"] = arrays["row"], arrays["col"]
    elif "coords" in arrays:
        parts["coords"] = tuple(np.atleast_2d(arrays["coords"]))
    if missing := [name for name in _INDEX_ARRAYS[kind] if name not in parts]:
        raise ArgumentError(f"a {kind} array needs {' and '.join(missing)}")
    sizes = arrays["shape"]
    ranks = {"coo": range(1, 65), "csr": (1, 2)}.get(kind, (2,))
    is_shape = sizes.ndim == 1 and sizes.dtype.kind in "iu" and len(sizes) in ranks
    if not (is_shape and all(0 <= size < 2**63 for size in sizes.tolist())):
        raise ArgumentError(f"{sizes} is not the shape of a {kind} array")
    return SimpleNamespace(**{**parts, "format": kind, "shape": tuple(sizes.tolist())})


def write_npy(stream: Stream, content: SparseView | Array) -> None:
    dense = densified(stored_entries(content)) if isinstance(content, SparseView) else content
    npy.write_array(stream, dense, allow_pickle=False)


def write_npz(stream: Stream, content: SparseView | Array) -> None:
    arrays = _scipy_arrays(content) if isinstance(content, SparseView) else {"arr_0": content}
    # A zip file is written with seeks, which a compressed stream can't make.
    target = stream if isinstance(stream, io.BufferedWriter) else io.BytesIO()
    with zipfile.ZipFile(target, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
    if isinstance(target, io.BytesIO):
        stream.write(target.getbuffer())


def _scipy_arrays(view: SparseView) -> dict[str, Array]:
    """What `save_npz` would write, as COO where SciPy has no class for the format."""
    kind = scipy_kind(view.format) or "coo"
    if kind == "coo":
        _, coordinates, values = stored_entries(view)
        indices = {"coords": np.stack(coordinates)}
        if len(coordinates) == 2:
            indices = dict(zip(("row", "col"), coordinates, strict=True))
    else:
        indices = dict(zip(_COMPRESSED, view.arrays, strict=False))
        values = view.arrays[-1].reshape(-1, *view.format.block or ())
    labels = {"format": kind.encode(), "shape": view.shape, "_is_array": True}
    return {name: np.asarray(value) for name, value in labels.items()} | indices | {"data": values}
