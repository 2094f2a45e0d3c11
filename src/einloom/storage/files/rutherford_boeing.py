"""Rutherford-Boeing and Harwell-Boeing files: compressed columns in Fortran's fixed fields.

`scipy.io.hb_read` takes only unsymmetric matrices whose fields don't touch, which leaves out most
of the published ones.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from einloom.ir import FLOAT64, INT64, DType, ParseError
from einloom.storage.entries import Entries
from einloom.storage.files.streams import Stream, shortfall
from einloom.storage.files.symmetry import mirrored
from einloom.storage.files.text import Column, Row, TextFile, TextLine, out_of_range, plain_rows
from einloom.storage.layout import Array

_SYMMETRIES = {"s": "symmetric", "h": "hermitian", "z": "skew-symmetric"}
_TYPE_LINE = re.compile(r"([rcipq])([suhzr])([ae])((?:\s+\d+){3,4})", re.ASCII | re.IGNORECASE)
_FORMAT = re.compile(
    r"\((?:([+-]?\d{1,3})P,?)?([1-9]\d{0,5})?(I|E[SN]?|[DFG])([1-9]\d{0,3})"
    r"(?:\.(\d{1,3})(?:E\d)?)?\)"
)
_BLANK_SIGN = re.compile(r"(?<=[\d.][eEdD]) (?=\d)")  # 1.0E 05
_TOUCHING_SIGN = re.compile(r"([eEdD][+-]\d+)(?=-)")  # as `hb_write` leaves them, out of column
_BARE_EXPONENT = re.compile(r"(\.\d*)(?=[+-]\d{3}$)")  # 1.0-100
_BATCH = 256  # lines


class _Fields(NamedTuple):
    """A Fortran format, such as (1P,4E20.12)."""

    per_line: int
    width: int
    is_integer: bool
    decimals: int
    scale: int


def read(stream: Stream, path: str) -> Entries:
    file = TextFile(stream, path)
    counts, type_line, found = _find_type_line(file)
    field, symmetry = found[1].lower(), _SYMMETRIES.get(found[2].lower(), "general")
    if found[3].lower() == "e":
        raise file.error("the matrix is a list of finite elements; assemble it first", type_line)
    sizes = TextLine(type_line.number, " ".join(found[4].split()[:3]))
    rows, columns, count = file.sizes(sizes, ["number of rows", "number of columns", "count"])
    if symmetry != "general" and rows != columns:
        cause = f"a {symmetry} matrix must be square, not of shape {(rows, columns)}"
        raise file.error(cause, type_line)
    is_pattern = field in "pq"
    formats = _read_formats(file, 2 if is_pattern else 3)
    has_right_sides = any(word.strip("0") for word in counts.tokens[4:5])
    if has_right_sides:
        next(file.lines(), None)

    pointers = _Section(file, formats[0], columns + 1, "column pointer")
    indices = _Section(file, formats[1], count, "row index")
    values = np.ones(count)
    if not is_pattern:
        values = _Section(file, formats[2], count * (2 if field == "c" else 1), "value").numbers
        values = values.astype(np.float64).view(np.complex128) if field == "c" else values
    if not has_right_sides and (extra := next(file.data_lines(), None)):
        raise file.error(f"the file goes on past the {count} entries that it promises", extra)

    if fault := out_of_range(indices.numbers, 1, rows, "row index"):
        raise file.error(fault[1], indices.line_of(fault[0]))
    coordinates = indices.numbers - 1, _column_of_each(file, pointers, count)
    return mirrored(file, symmetry, Entries((rows, columns), coordinates, values), indices.line_of)


def _find_type_line(file: TextFile) -> tuple[TextLine, TextLine, re.Match[str]]:
    """The line of counts and the one after it. The title above them may be blank, or longer."""
    previous = None
    for line in islice(file.data_lines(), 10):
        if previous and (found := _TYPE_LINE.fullmatch(line.text)):
            return previous, line, found
        previous = line
    raise ParseError(
        f"{file.path}:3: expected a Rutherford-Boeing type and sizes, such as 'rua 5 5 13 0'"
    )


def _read_formats(file: TextFile, count: int) -> list[_Fields]:
    line = next(file.data_lines(), None)
    written = re.findall(r"\([^)]*\)", "".join(line.text.upper().split())) if line else []
    found = [match for each in written[:count] if (match := _FORMAT.fullmatch(each))]
    if len(found) < count or any(match[3] != "I" for match in found[:2]):
        example = " ".join(["(10I8)", "(10I8)", "(4E20.12)"][:count])
        raise file.error(f"expected {count} Fortran formats, such as {example}", line)
    return [
        _Fields(int(repeat or 1), int(width), letter == "I", int(decimals or 0), int(scale or 0))
        for scale, repeat, letter, width, decimals in (match.groups() for match in found)
    ]


class _Section:
    """The next `count` numbers of a file."""

    def __init__(self, file: TextFile, fields: _Fields, count: int, meaning: str) -> None:
        self._file, self._fields, self._start = file, fields, file.mark()
        column = Column(meaning, INT64 if fields.is_integer else FLOAT64)
        parts = [np.empty(0, column.type.numpy), *self._plain_start(count, column.type)]
        rows = self._rows(sum(map(len, parts)), count, meaning)
        while batch := list(islice(rows, _BATCH)):
            parts.append(file.numbers(batch, column))
        self.numbers = np.concatenate(parts)

    def line_of(self, position: int) -> TextLine | None:
        self._file.rewind(self._start)
        return next(islice(self._file.data_lines(), position // self._fields.per_line, None), None)

    def _plain_start(self, count: int, type: DType) -> Iterator[Array]:
        """Whole batches of lines, for as long as no field touches another or needs rescaling."""
        file, fields = self._file, self._fields
        for _ in range(count // (_BATCH * fields.per_line)):
            mark, lines = file.mark(), b"".join(islice(file.stream, _BATCH))
            lines, size = lines.upper().replace(b"D", b"E"), _BATCH * fields.per_line
            rows = plain_rows(lines, " ", fields.per_line, type)
            marks = b"." * bool(fields.decimals) + b"E" * bool(fields.scale)
            if rows is None or rows.size != size or any(lines.count(m) != size for m in marks):
                file.rewind(mark)
                return
            file.lines_read += _BATCH
            yield rows.reshape(-1)

    def _rows(self, first: int, count: int, meaning: str) -> Iterator[Row]:
        lines = self._file.data_lines()
        for done in range(first, count, self._fields.per_line):
            if (line := next(lines, None)) is None:
                cause = f"the file ends at {meaning} {done} of the {count} that it promises"
                raise shortfall(8 * count, self._file.error(cause).message)
            wanted = min(self._fields.per_line, count - done)
            if (cells := self._cut(line.text, wanted)) is None:
                cause = f"expected {wanted} fields of width {self._fields.width}, each a {meaning}"
                raise self._file.error(cause, line)
            yield line, cells if self._fields.is_integer else [self._real(c, line) for c in cells]

    def _cut(self, text: str, count: int) -> list[str] | None:
        """At spaces, or where fields touch, by their width from the right."""
        if len(cells := text.split()) == count and not _BLANK_SIGN.search(text):
            return cells
        text, width = _BLANK_SIGN.sub("+", text), self._fields.width
        if len(cells := _TOUCHING_SIGN.sub(r"\1 ", text).split()) == count:
            return cells
        if not (count - 1) * width < len(text) <= count * width:
            return None
        text = text.rjust(count * width)
        cells = [text[at : at + width].lstrip() for at in range(0, len(text), width)]
        return cells if all(cell and " " not in cell for cell in cells) else None

    def _real(self, cell: str, line: TextLine) -> str:
        """Fortran rescales a number with no point or no exponent, and most other readers don't."""
        if cell[-4:-3] in ("+", "-"):
            cell = _BARE_EXPONENT.sub(r"\1e", cell)
        lacks_point = self._fields.decimals and "." not in cell
        lacks_exponent = self._fields.scale and not re.search("[eEdD]", cell)
        if (lacks_point or lacks_exponent) and re.match(r"[+-]?[0.]*[1-9][^,]*$", cell):
            missing = "a decimal point" if lacks_point else "an exponent"
            cause = f"the format would rescale {cell[:40]!r}, which may not be meant; add {missing}"
            raise self._file.error(cause, line)
        return cell


def _column_of_each(file: TextFile, pointers: _Section, count: int) -> Array:
    starts = pointers.numbers
    faults = np.append(starts[0] != 1, starts[1:] < starts[:-1])
    faults[-1] |= starts[-1] != count + 1
    for at in np.flatnonzero(faults)[:1]:
        cause = f"the column pointers must rise from 1 to {count + 1}, and one is {starts[at]}"
        raise file.error(cause, pointers.line_of(at))
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))
