"""MATLAB's `.mat` files, of versions 4 to 7.

Version 4 goes to `scipy.io.loadmat`. Its reader of later versions ends the process on an unknown
type tag and unpacks without limit, so their elements are read here.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from einloom.ir import ParseError, as_format, dtype
from einloom.storage.entries import Entries, stored_entries
from einloom.storage.files.columns import column_major
from einloom.storage.files.streams import Stream, check_unpacked
from einloom.storage.layout import Array, Shape, SparseView
from einloom.storage.memory import check_fits

Variable = TypeVar("Variable")

# An element's tag says how it is stored, and an array's class what its values are.
_STORED = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_MATRIX, _COMPRESSED = 14, 15
_STRUCT, _SPARSE = 2, 5
_CLASSES = dict(
    enumerate(["f8", "f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], _SPARSE)
)
_LOGICAL, _COMPLEX = 1 << 9, 1 << 11
_CHUNK = 1 << 12  # which unpacks to 4 MiB at most


class _Element(NamedTuple):
    tag: int
    data: memoryview
    order: str  # of bytes

    def numbers(self) -> Array:
        if self.tag not in _STORED:
            raise ValueError(f"an element of type {self.tag} stands where numbers belong")
        return np.frombuffer(self.data, self.order + _STORED[self.tag])

    def integers(self) -> Array:
        return self.numbers().astype(np.int64, casting="safe")

    def parts(self) -> Iterator["_Element"]:
        at = 0
        while at < len(self.data):
            tag, size = struct.unpack_from(f"{self.order}II", self.data, at)
            start, step = at + 8, 8 + size + (0 if tag == _COMPRESSED else -size % 8)
            if tag >> 16:  # a small element shares 8 bytes with its tag
                tag, size, start, step = tag & 0xFFFF, tag >> 16, at + 4, 8
            if start + size > min(len(self.data), at + step):
                raise ValueError("an element is cut short")
            yield _Element(tag, self.data[start : start + size], self.order)
            at += step


class _Array(NamedTuple):
    flags: int
    shape: Shape
    name: str
    parts: list[_Element]

    @property
    def kind(self) -> int:
        return self.flags & 0xFF


def read(stream: Stream, path: str) -> Entries | Array:
    content = stream.read()
    order = {b"IM": "<", b"MI": ">"}.get(content[126:128])
    if 0 in content[:4]:
        return _read_version_4(content, path)
    if order is None or content[124:126] != struct.pack(f"{order}H", 0x100):
        kind = "of version 7.3, which is HDF5" if order else "text, or not MATLAB's"
        raise ParseError(f"{path}: this file is {kind}; save it with -v7 in MATLAB or Octave")
    try:
        arrays = _variables(_Element(0, memoryview(content)[128:], order), path)
        array = _main({a.name: a for a in arrays if a.kind in _CLASSES}, path)
        return _sparse(array) if array.kind == _SPARSE else _dense(array, path)
    except (ValueError, TypeError, IndexError, RecursionError, struct.error, zlib.error) as error:
        raise ParseError(f"{path}: the file is damaged: {error}") from None


def _main(variables: dict[str, Variable], path: str) -> Variable:
    """The only numeric variable, or the matrix of a SuiteSparse problem."""
    names = ["Problem.A"] if "Problem.A" in variables else list(variables)
    if not names:
        raise ParseError(f"{path}: no variable is a numeric array")
    if len(names) > 1:
        raise ParseError(
            f"{path}: there are several arrays ({', '.join(names[:10])}); save one alone, "
            "or choose one from scipy.io.loadmat"
        )
    return variables[names[0]]


def _variables(file: _Element, path: str) -> Iterator[_Array]:
    """Each variable, and the fields of those that are structs."""
    held = len(file.data)
    for element in file.parts():
        if element.tag == _COMPRESSED:
            content = _inflated(element.data, held, path)
            held += len(content)
            (element,) = element._replace(data=content).parts()
        array = _array(element)
        if array and array.name:  # MATLAB keeps its own workspace under no name
            yield from _with_fields(array)


def _with_fields(array: _Array) -> Iterator[_Array]:
    yield array
    if array.kind == _STRUCT and set(array.shape) == {1}:
        length, names, *fields = array.parts
        step = int(length.integers()[0])
        for number, field in enumerate(map(_array, fields)):
            name = _text(names.data[number * step : (number + 1) * step])
            if field:
                yield from _with_fields(field._replace(name=f"{array.name}.{name}"))


def _inflated(data: memoryview, held: int, path: str) -> memoryview:
    content, inflater = bytearray(), zlib.decompressobj()
    for at in range(0, len(data), _CHUNK):
        content += inflater.decompress(data[at : at + _CHUNK])
        check_unpacked(held + len(content), path)
    if not inflater.eof:  # without its checksum, nothing vouches for the values
        raise ValueError("a compressed variable is cut short")
    return memoryview(content)


def _array(element: _Element) -> _Array | None:
    """None for text, cells and objects."""
    if element.tag != _MATRIX:
        raise ValueError(f"an element of type {element.tag} stands where a variable belongs")
    parts = element.parts()
    flags = int(first.integers()[0]) if (first := next(parts, None)) else 0
    if flags & 0xFF not in (_STRUCT, *_CLASSES):
        return None
    sizes, name, *rest = parts
    if (sizes.integers() < 0).any():
        raise ValueError("a size is negative")
    return _Array(flags, tuple(sizes.integers().tolist()), _text(name.data), rest)


def _text(data: memoryview) -> str:
    return bytes(data).partition(b"\0")[0].decode("ascii", "backslashreplace")


def _values(array: _Array, parts: list[_Element]) -> Array:
    """In the dtype of the array's class. MATLAB stores doubles in the narrowest exact type."""
    if len(parts) != 1 + bool(array.flags & _COMPLEX):
        raise ValueError(f"{array.name} has {len(parts)} lists of values")
    type = np.dtype(bool if array.flags & _LOGICAL else _CLASSES[array.kind])
    if array.kind == _SPARSE and type.kind == "f" and parts[0].tag in (12, 13):
        type = parts[0].numbers().dtype.newbyteorder("=")  # SciPy's, which doubles can't hold
    check_fits(16 * len(parts[0].numbers()), array.name)
    with np.errstate(all="ignore"):
        real, *imaginary = converted = [part.numbers().astype(type) for part in parts]
    for part, values in zip(parts, converted, strict=True):
        if type.kind != "b" and not np.array_equal(part.numbers(), values, equal_nan=True):
            raise ValueError(f"the values of {array.name} don't fit its class, {type}")
    if not imaginary:
        return real
    pairs = np.stack([real, *imaginary], axis=1)
    if type.kind != "f" and (abs(pairs.astype("f8")) >= 2**53).any():
        raise ValueError(f"{array.name} holds complex integers, which complex128 would round")
    pairs = pairs.astype(type if type == "f4" else "f8", copy=False)
    return pairs.view(np.result_type(pairs, 1j)).reshape(-1)


def _dense(array: _Array, path: str) -> Array:
    return column_major(_values(array, array.parts), array.shape, path)


def _sparse(array: _Array) -> Entries:
    rows, starts, *parts = array.parts
    if len(array.shape) != 2:
        raise ValueError(f"{array.name} is sparse, and has the shape {array.shape}")
    if array.flags & _LOGICAL and len(parts[0].data) <= len(rows.integers()):
        parts[0] = parts[0]._replace(tag=2)  # MATLAB tags these bytes as doubles
    values = _values(array, parts)
    arrays = starts.integers(), rows.integers(), values
    format = as_format("csc", 2).with_widths(64, 64)
    return stored_entries(
        SparseView(array.shape, dtype(values.dtype), format, arrays, trusted=False)
    )


def _read_version_4(content: bytes, path: str) -> Entries | Array:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    if not _has_whole_matrices(content):
        raise ParseError(f"{path}: the file is damaged, or not MATLAB's")
    try:
        with np.errstate(all="ignore"):
            found: dict[str, Any] = loadmat(io.BytesIO(content), spmatrix=False)
        x = _main({name: x for name, x in found.items() if x.dtype.kind in "iufc"}, path)
        if isinstance(x, np.ndarray):  # this version has only doubles, however it stores them
            return np.array(x, complex if x.dtype.kind == "c" else float, order="C")
        x = x.tocoo()
        return Entries(x.shape, x.coords, x.data.astype(dtype(x.dtype).numpy))
    except (MatReadError, ValueError, TypeError, LookupError, OverflowError) as error:
        raise ParseError(f"{path}: the file is damaged: {error}") from None


def _has_whole_matrices(content: bytes) -> bool:
    """A negative size would lead `loadmat` round in a circle, and of VAX floats it only warns."""
    at, order = 0, ">" if content[:2] == b"\0\0" and any(content[2:4]) else "<"
    while at + 20 <= len(content):
        type, rows, columns, is_complex, name = struct.unpack_from(f"{order}5I", content, at)
        if type >= 2000 or type % 1000 >= 60 or is_complex > 1:
            return False
        lists = 2 if is_complex and type % 10 != 2 else 1
        at += 20 + name + rows * columns * lists * (8, 4, 4, 2, 2, 1)[type % 100 // 10]
    return at == len(content)
