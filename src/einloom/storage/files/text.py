"""Text files of numbers: a few lines of header, then a table with one entry on each line."""

import codecs
import io
import json
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from einloom.ir import DTYPES, INT64, DType, ParseError
from einloom.storage.files.streams import Stream, shortfall
from einloom.storage.layout import Array, Shape
from einloom.storage.sources import NOT_UTF8, STRAY_BYTE, verbatim

_CHUNK = 1 << 16  # a fault is looked for line by line, so only in this much
_COMMENT = re.compile(rb"[%#][^\n]*")
# Spaces and minus signs from web pages, a spreadsheet's quotes, and DOS's ends of files and lines.
_LOOKALIKES = {
    "\N{NO-BREAK SPACE}".encode(): b" ",
    "\N{MINUS SIGN}".encode(): b"-",
    b'"': b" ",
    b"\x1a": b" ",
    b"\r": b" ",
}
_FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")

_ONLY_WARNS = np.lib.NumpyVersion(np.__version__) < "2.3.0"  # of an index such as 1.5
_filtering = threading.Lock()  # two threads that both set the warning filters would leave one set

_UNSIGNED_REAL = r"(?:(?:\d+\.?\d*|\.\d+)(?:[ed][+-]?\d+)?|nan|inf|infinity)"
SPELLINGS = {
    "i": re.compile(r"[+-]?\d+", re.ASCII),
    "f": re.compile(rf"[+-]?{_UNSIGNED_REAL}", re.ASCII | re.IGNORECASE),
    "c": re.compile(rf"[+-]?{_UNSIGNED_REAL}(j|[+-]{_UNSIGNED_REAL}j)?", re.ASCII | re.IGNORECASE),
}

# A comment of our own, for what a format can't say. Other readers skip it.
NOTE_VERSION = 2  # which added the count of entries
_NOTE = re.compile(r"[%#] ?einloom (\d{1,9})\b(.*)")
_NOTE_FIELDS = re.compile(
    r" shape=(\d{1,19}(?:,\d{1,19})*)(?: dtype=(\w+))?(?: entries=(\d{1,19}))?"
)


class TextLine(NamedTuple):
    number: int
    text: str

    @property
    def tokens(self) -> list[str]:
        return re.findall(r"[^ \t\f\v]+", re.split("[%#]", self.text, maxsplit=1)[0])


Row = tuple[TextLine, list[str]]  # a line, and the cells that a reader has cut it into


LineOf = Callable[[int], TextLine | None]  # from the number of an entry


class Column(NamedTuple):
    meaning: str  # such as "row index"
    type: DType = INT64


class Note(NamedTuple):
    shape: Shape
    dtype: DType | None = None
    entries: int | None = None

    def __str__(self) -> str:
        """In the oldest version that can say it."""
        version = 1 if self.entries is None else NOTE_VERSION
        fields = self._asdict() | {"shape": ",".join(map(str, self.shape))}
        stated = (f"{name}={value}" for name, value in fields.items() if value is not None)
        return " ".join([f"einloom {version}", *stated])


def _plain(data: bytes) -> bytes:
    for lookalike, meant in _LOOKALIKES.items():
        if lookalike[:1] in data:
            data = data.replace(lookalike, meant)
    return data


def _as_utf8_lines(stream: Stream, path: str) -> Stream:
    """The stream past any byte-order mark, recoded if need be, with a line feed after each line."""
    head = stream.read(1 << 12) + stream.readline(1 << 24)  # one row may be longer than a page
    stream.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    if "utf-8" in json.detect_encoding(head) and not re.search(rb"\r[^\r\n]", head):
        return stream  # the usual case needs no copy
    return io.BytesIO(verbatim(stream.read(), path).encode(errors="surrogateescape"))


class TextFile:
    """Reads the header line by line, and then the table. Any fault is reported with its line."""

    def __init__(self, stream: Stream, path: str) -> None:
        self.stream = _as_utf8_lines(stream, path)
        self.path = path
        self.lines_read = 0
        self.note: Note | None = None
        self._table_start = self.mark()

    def mark(self) -> tuple[int, int]:
        return self.stream.tell(), self.lines_read

    def rewind(self, mark: tuple[int, int]) -> None:
        self.stream.seek(mark[0])
        self.lines_read = mark[1]

    def error(self, cause: str, line: TextLine | None = None) -> ParseError:
        """A fault on `line`, or by default on the last line that was read."""
        if line is None:
            return ParseError(f"{self.path}:{max(self.lines_read, 1)}: {cause}")
        shown = "".join(c if c.isprintable() else " " for c in line.text[:100])
        return ParseError(f"{self.path}:{line.number}: {cause}\n  {shown}")

    def lines(self) -> Iterator[TextLine]:
        """The lines from here on that aren't blank."""
        while raw := self.stream.readline():
            self.lines_read += 1
            if text := _plain(raw).decode(errors="surrogateescape").strip(" \t\n\f\v"):
                yield TextLine(self.lines_read, text)

    def spaced_lines(self) -> Iterator[TextLine]:
        """Every line from here on, with its quotes and its leading and trailing tabs."""
        for raw in self.stream:
            self.lines_read += 1
            text = raw.decode(errors="surrogateescape").replace("\N{MINUS SIGN}", "-")
            line = TextLine(self.lines_read, text.rstrip("\r\n\x1a"))
            if "\r" in line.text:
                raise self.error("the file mixes kinds of line end; save it with one kind", line)
            yield line

    def data_lines(self) -> Iterator[TextLine]:
        """The lines from here on that aren't blank or comments."""
        for line in self.lines():
            if line.text[0] not in "%#":
                yield line
            elif found := _NOTE.match(" ".join(line.text.lower().split())):
                self.note = self._note(line, int(found[1]), found[2])

    def _note(self, line: TextLine, version: int, rest: str) -> Note:
        if version > NOTE_VERSION:
            raise self.error(f"a newer einloom wrote this file, in version {version}", line)
        fields = _NOTE_FIELDS.fullmatch(rest)
        if not fields or (fields[2] and fields[2] not in DTYPES) or (version > 1 and not fields[3]):
            counted = ", then entries=N" * (version > 1)
            raise self.error(f"expected shape=N,N,... and perhaps dtype=NAME{counted}", line)
        sizes = TextLine(line.number, fields[1].replace(",", " "))
        shape = self.sizes(sizes, ["size"] * len(sizes.tokens))
        return Note(shape, DTYPES.get(fields[2]), int(fields[3]) if fields[3] else None)

    def sizes(self, line: TextLine, meanings: Sequence[str]) -> tuple[int, ...]:
        """The numbers of a header line."""
        self._check_line(line, [Column(meaning) for meaning in meanings])
        sizes = tuple(map(int, line.tokens))
        for meaning, size in zip(meanings, sizes, strict=True):
            if size < 0:
                raise self.error(f"the {meaning} can't be negative", line)
        return sizes

    def start_table(self) -> None:
        self._table_start = self.mark()

    def chunks(self) -> Iterator[bytes]:
        """The rest of the file, cut between lines."""
        while chunk := self.stream.read(_CHUNK) + self.stream.readline():
            yield chunk

    def table(self, columns: Sequence[Column]) -> list[Array]:
        """Each column of the table, in whatever way its numbers are spelled and spaced."""
        record = np.dtype([("", column.type.numpy) for column in columns])
        parts = [np.empty(0, record)]
        self.rewind(start := self._table_start)
        for chunk in self.chunks():
            try:
                parts.append(_parsed(chunk, record))
            except (ValueError, DeprecationWarning) as error:
                self.rewind(start)
                for line in self.data_lines():
                    self._check_line(line, columns)
                raise self.error(str(error)) from None
            self.lines_read += chunk.count(b"\n")
            start = self.mark()
        return [np.concatenate([part[name] for part in parts]) for name in record.names or ()]

    def numbers(self, rows: Sequence[Row], column: Column) -> Array:
        """The cells of these rows, one after another. Each must be wholly a number."""
        cells = [cell for _, row in rows for cell in row]
        text = "\n".join(cells).encode(errors="surrogateescape")
        with suppress(ValueError, DeprecationWarning):
            found = _parsed(text, np.dtype([("number", column.type.numpy)]))["number"]
            if len(found) == len(cells) and not _COMMENT.search(text):
                return found
        for line, row in rows:
            for cell in row:
                if fault := NOT_UTF8 if STRAY_BYTE.search(cell) else _fault(cell, column):
                    raise self.error(fault, line)
        raise self.error(f"a {column.meaning} up to here is not a number")

    def _check_line(self, line: TextLine, columns: Sequence[Column]) -> None:
        tokens = line.tokens
        if any(map(STRAY_BYTE.search, tokens)):
            raise self.error(NOT_UTF8, line)
        if len(tokens) == len(columns):
            faults = [_fault(token, column) for token, column in zip(tokens, columns, strict=True)]
        else:
            meanings = ", ".join(column.meaning for column in columns)
            wanted = f"{len(columns)} number{'s' * (len(columns) > 1)}"
            faults = [f"expected {wanted} ({meanings}), and found {len(tokens)}"]
            if any(mark in token for token in tokens for mark in ",;|"):
                faults = [f"{faults[0]}; separate them with spaces or tabs"]
        for fault in filter(None, faults):
            raise self.error(fault, line)

    def row_error(self, row: int, cause: str) -> ParseError:
        """A fault in a row of the table, counted from 0, or at its end if there is no such row."""
        return self.error(cause, self.row_line(row))

    def row_line(self, row: int) -> TextLine | None:
        self.rewind(self._table_start)
        return next(islice(self.data_lines(), row, None), None)

    def check_count(self, found: int, promised: int) -> None:
        if found != promised:
            cause = f"the header promises {promised} entries, and the file has {found}"
            raise shortfall(8 * promised, self.row_error(min(found, promised), cause).message)

    def check_last_line_ends(self, rows: int) -> None:
        """A file that was cut inside its last number still has the right count of entries."""
        self.stream.seek(max(self.stream.seek(0, io.SEEK_END) - _CHUNK, 0))
        last = _COMMENT.sub(b" ", _plain(self.stream.read().rpartition(b"\n")[2]))
        if last and not last[-1:].isspace():
            cause = "the file may have been cut short; if this value is whole, add a line break"
            raise self.row_error(rows - 1, cause)

    def zero_based(self, indices: Array, size: int | None, meaning: str) -> Array:
        """A column of indices that count from 1, checked against the size of their axis."""
        if fault := out_of_range(indices, 1, size, meaning):
            raise self.row_error(*fault)
        return indices - 1


def out_of_range(
    indices: Array, base: int, size: int | None, meaning: str
) -> tuple[int, str] | None:
    """Where the first index is that its axis doesn't have, and the cause."""
    limit = (np.iinfo(np.int64).max if size is None else size) + base - 1
    if not len(indices) or base <= indices.min() <= indices.max() <= limit:
        return None
    row = int(np.argmax((indices < base) | (indices > limit)))
    rule = f"the size is {size}" if size is not None else "no axis is so long"
    rule += ", and the file counts from 0, as it has an index 0" * (base == 0 and size is not None)
    rule = f"indices start at {base}" if indices[row] < base else rule
    return row, f"the {meaning} {indices[row]} is out of range: {rule}"


def _parsed(lines: bytes, record: np.dtype[np.void]) -> Array:
    """NumPy's reader takes whole tokens only."""
    lines = _plain(lines).translate(_FORTRAN_EXPONENTS)
    if b"%" in lines or b"#" in lines:
        lines = _COMMENT.sub(b"", lines)
    if not lines.strip():
        return np.empty(0, record)
    return _loaded(lines, record, None, 1)


def plain_rows(lines: bytes, separator: str, width: int, type: DType) -> Array | None:
    """The fast way through lines that each hold `width` numbers, and nothing that needs thought."""
    if lines.translate(None, b"0123456789+-.eE \t\r\n" + separator.encode()) or not lines.strip():
        return None
    try:
        rows = _loaded(lines, type.numpy, None if separator == " " else separator, 2)
    except (ValueError, DeprecationWarning):
        return None
    return rows if rows.shape[1] == width else None


def _loaded(lines: bytes, type: np.dtype[Any], delimiter: str | None, rank: Literal[1, 2]) -> Array:
    stream = io.BytesIO(lines)
    load = partial(np.loadtxt, stream, type, None, delimiter, ndmin=rank, encoding="ascii")
    if not _ONLY_WARNS:
        return load()
    with _filtering, warnings.catch_warnings(action="error", category=DeprecationWarning):
        return load()


def _fault(token: str, column: Column) -> str | None:
    """Why `token` can't be read as a number of this column, if it can't."""
    subject = f"the {column.meaning} {token[:40]!r}"
    kind = "i" if column.type.is_integer else column.type.kind[0]
    if not SPELLINGS[kind].fullmatch(token):
        if re.fullmatch(r"[+-]?[\d.]*,\d[\d,.]*([eEdD][+-]?\d+)?", token):
            return f"{subject} has a comma; use a decimal point, and no thousands separator"
        return f"{subject} is not {'written as a whole number' if kind == 'i' else 'a number'}"
    if kind == "i":
        limits = np.iinfo(column.type.numpy)
        if len(token) > 100 or not limits.min <= int(token) <= limits.max:
            return f"{subject} doesn't fit in {column.type}"
    return None


def write_rows(stream: Stream, indices: Sequence[Array], values: Sequence[Array]) -> None:
    """One line for each entry: its indices from 1, then its numbers, in digits that read back."""
    step = 1 << 16
    for start in range(0, len(values[0]), step):
        part = slice(start, start + step)
        columns = [index[part].astype(np.int64) + 1 for index in indices]
        columns += [v[part].view(np.uint8) if v.dtype == bool else v[part] for v in values]
        rows = zip(*[map(repr, column.tolist()) for column in columns], strict=True)
        text = "\n".join(map(" ".join, rows)) + "\n"
        stream.write(text.encode().translate(None, b"()"))  # Python brackets complex numbers
