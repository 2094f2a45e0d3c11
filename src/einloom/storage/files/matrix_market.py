"""Matrix Market files, with every kind of header, and their extension to tensors, `.ttx`."""

from math import prod

import numpy as np

from einloom.ir import DTYPES, FLOAT64, INT64, ArgumentError
from einloom.ir.records import record
from einloom.storage.entries import Entries, densified, stored_entries
from einloom.storage.files.columns import column_major
from einloom.storage.files.fast_table import fast_table
from einloom.storage.files.streams import Stream
from einloom.storage.files.symmetry import MIRRORS, mirrored
from einloom.storage.files.text import Column, Note, TextFile, TextLine, write_rows
from einloom.storage.layout import Array, Shape, SparseView

_OBJECTS = {"matrix": ("row", "column"), "vector": ("row",), "tensor": ()}
_FIELDS = {
    "real": (Column("value", FLOAT64),),
    "double": (Column("value", FLOAT64),),
    "integer": (Column("value", INT64),),
    "unsigned-integer": (Column("value", DTYPES["uint64"]),),
    "complex": (Column("real part", FLOAT64), Column("imaginary part", FLOAT64)),
    "pattern": (),
}
_BANNER_WORDS = {
    "object": _OBJECTS,
    "format": ("coordinate", "array"),
    "field": _FIELDS,
    "symmetry": MIRRORS,
}
_EXAMPLE = "%%MatrixMarket matrix coordinate real general"


@record
class _MatrixHeader:
    axes: tuple[str, ...]
    is_dense: bool
    field: str
    symmetry: str
    shape: Shape
    count: int  # of the lines that follow


def read(stream: Stream, path: str) -> Entries | Array:
    file = TextFile(stream, path)
    header = _read_header(file)
    coordinates, values = _read_table(file, header)
    shape = header.shape
    if file.note and (*file.note.shape, 1) == shape:  # a vector that we wrote as a column
        shape = file.note.shape
    if header.is_dense:
        return _dense(file, header, values).reshape(shape)
    entries = Entries(header.shape, coordinates, values)
    entries = mirrored(file, header.symmetry, entries, file.row_line)
    return Entries(shape, entries.coordinates[: len(shape)], entries.values)


def has_banner(stream: Stream, path: str) -> bool:
    first = next(TextFile(stream, path).lines(), TextLine(0, ""))
    stream.seek(0)
    return first.text.lower().startswith(("%%matrixmarket", "%matrixmarket"))


def _read_header(file: TextFile) -> _MatrixHeader:
    banner = next(file.lines(), None)
    if banner is None:
        raise file.error("the file is empty")
    object, format, field, symmetry = _banner_words(file, banner)
    axes, is_dense = _OBJECTS[object], format == "array"
    if is_dense and field == "pattern":
        raise file.error("an array has a value everywhere, so it can't be a pattern", banner)
    if (field, symmetry) == ("unsigned-integer", "skew-symmetric"):
        raise file.error("unsigned integers can't be skew-symmetric", banner)
    line = next(file.data_lines(), None)
    if line is None:
        raise file.error("the file ends before the line that gives the size")
    meanings = [f"number of {axis}s" for axis in axes]
    if object == "tensor":
        axes = tuple(f"mode-{n + 1}" for n in range(max(len(line.tokens) - (not is_dense), 1)))
        meanings = [f"{axis} size" for axis in axes]
    sizes = file.sizes(line, meanings + ["number of entries"] * (not is_dense))
    shape = sizes[: len(axes)]
    count = prod(shape) if is_dense else sizes[-1]
    if symmetry != "general":
        if shape != (shape[0], shape[0]):
            raise file.error(f"a {symmetry} matrix must be square, not of shape {shape}", line)
        if is_dense:
            count = (count + (-1 if symmetry == "skew-symmetric" else 1) * shape[0]) // 2
    return _MatrixHeader(axes, is_dense, field, symmetry, shape, count)


def _banner_words(file: TextFile, banner: TextLine) -> list[str]:
    words = banner.text.lower().lstrip("%").split()
    if not banner.text.startswith("%") or words[:1] != ["matrixmarket"]:
        raise file.error(f"the file must start with a header such as {_EXAMPLE!r}", banner)
    if len(words) != 5:
        raise file.error(f"the header has {len(words)} words, not the 5 of {_EXAMPLE!r}", banner)
    for word, (role, choices) in zip(words[1:], _BANNER_WORDS.items(), strict=True):
        if word not in choices:
            raise file.error(f"unknown {role} {word!r}; use {', '.join(choices)}", banner)
    return words[1:]


def _read_table(file: TextFile, header: _MatrixHeader) -> tuple[tuple[Array, ...], Array]:
    indices = [] if header.is_dense else [Column(f"{axis} index") for axis in header.axes]
    columns = [*indices, *_FIELDS[header.field]]
    file.start_table()
    if len(header.shape) == 2:
        types, shape = [column.type for column in columns], header.shape if indices else None
        if table := fast_table(file.stream, header.field, types, header.count, shape):
            return table
    found = file.table(columns)
    file.check_count(len(found[0]), header.count)
    axes = zip(found, header.shape, indices, strict=False)
    coordinates = tuple(file.zero_based(at, size, index.meaning) for at, size, index in axes)
    return coordinates, _values(found[len(indices) :], header.count)


def _values(parts: list[Array], count: int) -> Array:
    if len(parts) == 2:
        return np.stack(parts, axis=1).view(np.complex128).reshape(count)
    return parts[0] if parts else np.ones(count)


def _dense(file: TextFile, header: _MatrixHeader, values: Array) -> Array:
    """Values come column by column, and with a symmetry only those of the lower triangle."""
    if header.symmetry == "general":
        return column_major(values, header.shape, file.path)
    columns, rows = np.triu_indices(header.shape[0], header.symmetry == "skew-symmetric")
    entries = Entries(header.shape, (rows, columns), values)
    return densified(mirrored(file, header.symmetry, entries, file.row_line))


def write(stream: Stream, content: SparseView | Array) -> None:
    if len(content.shape) not in (1, 2):
        others = ".npz or .tns" if content.shape else ".npy"
        raise ArgumentError(
            f"a .mtx file holds a matrix or a vector, not shape {content.shape}; use {others}"
        )
    sizes = (*content.shape, 1)[:2]
    indices: tuple[Array, ...] = ()
    if isinstance(content, SparseView):
        _, indices, values = stored_entries(content)
        indices = (*indices, np.zeros(len(values), np.uint8))[:2]
        sizes += (len(values),)
    else:
        values = content.reshape(-1, order="F")
    field = {"f": "real", "c": "complex"}.get(values.dtype.kind, "integer")
    if values.dtype == np.uint64 and (values >> 63).any():
        field = "unsigned-integer"
    lines = [f"%%MatrixMarket matrix {'coordinate' if indices else 'array'} {field} general"]
    lines += [f"% {Note(content.shape)}"] * (len(content.shape) == 1)
    stream.write("\n".join([*lines, " ".join(map(str, sizes)), ""]).encode())
    write_rows(stream, indices, [values.real, values.imag] if field == "complex" else [values])
