"""FROSTT files: on each line, an entry's indices and then its value. Also Tensor Toolbox's."""

from itertools import islice
from math import prod

from einloom.ir import FLOAT64, ArgumentError, DType, dtype, limits
from einloom.storage.entries import Entries, nonzero_entries, stored_entries
from einloom.storage.files.columns import column_major, refuse_size_line
from einloom.storage.files.streams import Stream
from einloom.storage.files.text import (
    SPELLINGS,
    Column,
    LineOf,
    Note,
    TextFile,
    TextLine,
    out_of_range,
    write_rows,
)
from einloom.storage.layout import Array, Shape, SparseView

_TOOLBOX_KINDS = ("sptensor", "tensor", "ktensor", "ttensor", "matrix")


def read(stream: Stream, path: str) -> Entries | Array:
    file = TextFile(stream, path)
    start = file.mark()
    opening = list(islice(file.data_lines(), 3))
    file.rewind(start)
    if note := file.note:
        return _read_entries(file, note.shape, note.entries)
    if not opening:
        raise file.error("the file has no entries, so its shape is unknown")
    if " ".join(opening[0].tokens).lower() in _TOOLBOX_KINDS:
        return _read_toolbox(file)
    if _is_header(opening):
        return _read_entries(file, *_read_header(file))
    if all(map(_is_plain, opening)):
        *indices, values = _read_columns(file, len(opening[0].tokens) - 1, FLOAT64)
        line_of: LineOf = file.row_line
    else:
        from einloom.storage.files.delimited import DelimitedTable

        table = DelimitedTable(file)
        if table.width < 2:
            raise file.error("expected indices and then a value", table.line_of(0))
        indices = [table.indices(axis, _index(axis)) for axis in range(table.width - 1)]
        values, line_of = table.values[:, -1], table.line_of
    refuse_size_line(file, indices, values, line_of(0))
    return _entries(file, None, indices, values, line_of)


def _is_plain(line: TextLine) -> bool:
    """Unlike a title, or what `np.savetxt` and spreadsheets write."""
    *indices, value = line.tokens
    return all(map(SPELLINGS["i"].fullmatch, indices)) and bool(SPELLINGS["f"].fullmatch(value))


def _index(axis: int) -> str:
    return f"mode-{axis + 1} index"


def _read_columns(file: TextFile, rank: int, value_type: DType) -> list[Array]:
    indices = [Column(_index(axis)) for axis in range(max(rank, 1))]
    file.start_table()
    return file.table([*indices, Column("value", _written_as(value_type))])


def _read_entries(file: TextFile, shape: Shape, count: int | None) -> Entries:
    note = file.note
    value_type = (note and note.dtype) or FLOAT64
    *indices, values = _read_columns(file, len(shape), value_type)
    if count is not None:
        file.check_count(len(values), count)
    if note and note.entries:
        file.check_last_line_ends(note.entries)
    return _entries(
        file, shape, indices, values.astype(value_type.numpy, copy=False), file.row_line
    )


def _entries(
    file: TextFile, shape: Shape | None, indices: list[Array], values: Array, line_of: LineOf
) -> Entries:
    """Indices count from 1, unless there is a 0 among them and the file isn't ours."""
    base = 1 if file.note or all(at.all() for at in indices) else 0
    for axis, at in enumerate(indices):
        if fault := out_of_range(at, base, shape[axis] if shape else None, _index(axis)):
            raise file.error(fault[1], line_of(fault[0]))
    coordinates = tuple(at - base for at in indices)
    return Entries(shape or tuple(int(at.max()) + 1 for at in coordinates), coordinates, values)


def _read_toolbox(file: TextFile) -> Entries | Array:
    """A line each for the kind, the rank, the shape and, if it is sparse, the count."""

    def sizes(meaning: str, count: int = 1) -> Shape:
        if (line := next(file.data_lines(), None)) is None:
            raise file.error(f"the file ends before the line that gives the {meaning}")
        return file.sizes(line, [meaning] * count)

    kind = next(file.data_lines()).tokens[0].lower()
    if kind not in ("sptensor", "tensor"):
        raise file.error(f"this is a Tensor Toolbox {kind}; export it as a tensor or an sptensor")
    (rank,) = sizes("rank")
    limits.RANK.check(rank, file.path)
    shape = sizes("size", max(rank, 1))
    if kind == "sptensor":
        return _read_entries(file, shape, *sizes("number of entries"))
    file.start_table()
    (values,) = file.table([Column("value", FLOAT64)])
    file.check_count(len(values), prod(shape))
    return column_major(values, shape, file.path)


def _written_as(type: DType) -> DType:
    return dtype("uint8") if type.kind == "bool" else type


def _is_header(lines: list[TextLine]) -> bool:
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
