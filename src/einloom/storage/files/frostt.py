"""FROSTT files: on each line, an entry's indices from 1 and then its value."""

from itertools import islice

from einloom.ir import FLOAT64, ArgumentError, DType, dtype
from einloom.storage.entries import Entries, nonzero_entries, stored_entries
from einloom.storage.files.streams import Stream
from einloom.storage.files.text import Column, Line, Note, TextFile, write_rows
from einloom.storage.layout import Array, Shape, SparseView


def read(stream: Stream, path: str) -> Entries:
    file = TextFile(stream, path)
    start = file.mark()
    opening = list(islice(file.data_lines(), 3))
    file.rewind(start)
    note, shape, count = file.note, None, None
    if note:
        shape, count = note.shape, note.entries
    elif _is_header(opening):
        shape, count = _read_header(file)
    elif not opening:
        raise file.error("the file has no entries, so its shape is unknown")
    rank = len(shape) if shape else len(opening[0].tokens) - 1
    value_type = (note and note.dtype) or FLOAT64
    indices = [Column(f"mode-{axis + 1} index") for axis in range(max(rank, 1))]
    file.start_table()
    *found, values = file.table([*indices, Column("value", _written_as(value_type))])
    if count is not None:
        file.check_count(len(values), count)
    if note and note.entries:
        file.check_last_line_ends(note.entries)
    coordinates = tuple(
        file.zero_based(at, shape[axis] if shape else None, indices[axis].meaning)
        for axis, at in enumerate(found)
    )
    shape = shape or tuple(int(at.max()) + 1 for at in coordinates)
    return Entries(shape, coordinates, values.astype(value_type.numpy, copy=False))


def _written_as(type: DType) -> DType:
    return dtype("uint8") if type.kind == "bool" else type


def _is_header(lines: list[Line]) -> bool:
    """Whether these are the rank and perhaps a count, the shape, and then an entry, if any.

    The extended format starts so. In a plain file, every line is as long as the first.
    """
    widths = [len(line.tokens) for line in lines]
    if len(set(widths)) < 2 or widths[0] > 2 or widths[2:] not in ([], [widths[1] + 1]):
        return False
    return lines[0].tokens[0] == str(widths[1]) and all(map(str.isdigit, lines[0].tokens))


def _read_header(file: TextFile) -> tuple[Shape, int | None]:
    first, second = islice(file.data_lines(), 2)
    rank, *count = file.sizes(first, ["rank", "number of entries"][: len(first.tokens)])
    return file.sizes(second, ["size"] * rank), count[0] if count else None


def write(stream: Stream, content: SparseView | Array) -> None:
    if content.shape == ():
        raise ArgumentError("a .tns file can't hold a scalar; use .npy")
    shape, indices, values = (
        stored_entries(content) if isinstance(content, SparseView) else nonzero_entries(content)
    )
    stream.write(f"# {Note(shape, dtype(values.dtype), len(values))}\n".encode())
    write_rows(stream, indices, [values])
