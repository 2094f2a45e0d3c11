"""Tables as spreadsheets, pandas and `np.savetxt` write them: CSV, TSV and their relatives.

The first lines settle the layout, and every row is then held to it. A line or a column is passed
over only if it can't be data.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from einloom.ir import DTYPES, FLOAT64, INT64, DType, ParseError
from einloom.storage.files.streams import Stream
from einloom.storage.files.text import SPELLINGS, Column, Row, TextFile, TextLine, plain_rows
from einloom.storage.layout import Array
from einloom.storage.sources import NOT_UTF8, STRAY_BYTE

_SEPARATORS = "\t;|, "  # of two that fit, the earlier: `1,5;2,5` has two cells
_SAMPLE = 100  # lines
_BATCH = 1 << 14  # cells
_EXACT = 2**53  # below this, float64 has every integer

_SHEET_ERROR = r"#(?:n/a|div/0!|value!|ref!|num!|name\?|null!|#+(?=[,;|]))"
_COMMENT = re.compile(rf"^\s*(?!{_SHEET_ERROR})[%#].*|\s#\s.*", re.I)
# Words that stand where a value would, so that a row of them is no header.
_VALUE_WORD = re.compile(
    rf"{_SHEET_ERROR}|\b(?:nan|inf|infinity|n/?a|null|none|true|false)\b", re.I
)
_LIKE_A_NUMBER = re.compile(r"\W*\d")
_LETTER, _WORD = re.compile(r"[^\W\d_]"), re.compile(r"[^\W\d_]{2}")
_NO_UNIT = ("-", "[-]", "(-)", "%", "[%]", "(%)")  # in a row of units below the header
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")


def read(stream: Stream, path: str) -> Array:
    return DelimitedTable(TextFile(stream, path), named_rows=True, is_dense=True).values


class DelimitedTable:
    """The numbers of a file, less its titles, its header and the labels of its rows.

    With `named_rows`, a first column of words under a header holds labels. `tidied` rewrites each
    line before it is cut. Where it `is_dense`, the numbers are values and not indices.
    """

    _decimal_comma = False

    def __init__(
        self,
        file: TextFile,
        named_rows: bool = False,
        tidied: Callable[[str], str] = str,
        is_dense: bool = False,
    ) -> None:
        self._file, self._tidied, self._start = file, tidied, file.mark()
        self._separator = _separator([line.text for line in islice(self._lines(), _SAMPLE)])
        sample = list(islice(self._rows(), _SAMPLE))
        self._headings, header = _headings([cells for _, cells in sample])
        if not (body := sample[self._headings :]):
            raise file.error("the file has no row of numbers", sample[-1][0] if sample else None)
        rows = [cells for _, cells in body]
        self._first, self._end = _filled_span([header, *rows])
        self._has_labels = _has_labels(header[self._first :], rows, self._first, named_rows)
        self.names = header[self._first + self._has_labels : self._end]
        self.width = self._end - self._first - self._has_labels
        self._refuse_unmarked_labels(sample, header, is_dense)
        is_pair = self._separator == "," and self.width == 2 and not header
        if is_pair and ".tsv" in file.path.lower() and "." not in "".join(map("".join, rows)):
            cause = "the comma may be decimal or a separator; write a point or a tab in its place"
            raise file.error(cause, body[0][0])
        self._decimal_comma = self._has_decimal_commas()
        self.values = self._read()

    def _lines(self) -> Iterator[TextLine]:
        self._file.rewind(self._start)
        for line in self._file.spaced_lines():
            text = self._tidied(line.text)
            if "#" in text or "%" in text:
                text = _COMMENT.sub("", text)
            if text.strip():
                yield TextLine(line.number, text)

    def _rows(self) -> Iterator[Row]:
        for line in self._lines():
            cells = _cells(line.text, self._separator)
            if any(cells) or len(cells) == 1:  # pandas writes a lone missing value as ""
                yield line, cells

    def _body(self) -> Iterator[Row]:
        """The cells that hold values."""
        first, end = self._first, self._end
        for line, cells in islice(self._rows(), self._headings, None):
            if len(cells) < end or any(cells[end:]) or any(cells[:first]):
                cause = f"the table is {end - first} wide, and this row has {sum(map(bool, cells))}"
                raise self._file.error(NOT_UTF8 if STRAY_BYTE.search(line.text) else cause, line)
            cells = cells[first + self._has_labels : end]
            if not all(cells):
                column = first + self._has_labels + cells.index("") + 1
                raise self._file.error(f"column {column} is empty; write 0 or nan there", line)
            if self._decimal_comma:
                cells = [cell.replace(",", ".") for cell in cells]
            yield line, cells

    def line_of(self, row: int) -> TextLine:
        return next(islice(self._body(), row, None))[0]

    def _refuse_unmarked_labels(self, sample: list[Row], header: list[str], is_dense: bool) -> None:
        """pandas numbers the columns and R the rows, in ways that look like data."""
        (line, top), *rest = body = sample[self._headings :]
        rows = [cells for _, cells in rest]
        if not header and self._separator != " " and len(top) > 1 and _counts(top, 0):
            columns = zip(*rows, strict=False)
            has_reals = any(all("." in cell for cell in column) for column in columns)
            if has_reals or (is_dense and rows and not _counts(rows[0], len(top))):
                raise self._file.error(
                    "this may be a row of values, or the column numbers that pandas writes. If it "
                    "is a header, start it with #; if not, write its first number as 00",
                    line,
                )
        above = sample[self._headings - 1][1] if self._headings else []
        is_short = len(above) == len(top) - 1 > 1 and line.text.startswith('"')
        if is_short and _counts([cells[0] for _, cells in body], 1):
            raise self._file.error(
                "the header is one name short, so the first column may be values or row numbers; "
                "name it, or leave its name empty to skip it",
                line,
            )

    def _has_decimal_commas(self) -> bool:
        """`1,5` shows that they are. `1,500` doesn't, and nothing does beside a point."""
        if not any("," in cell for _, cells in islice(self._body(), _SAMPLE) for cell in cells):
            return False
        is_shown = False
        for _, cells in self._body():
            if any("." in cell for cell in cells):
                return False
            is_shown = is_shown or any("," in c and not _THOUSANDS.fullmatch(c) for c in cells)
        return is_shown

    def _read(self) -> Array:
        _, top = next(self._body())
        if any(cell.endswith(("j", "j)")) for cell in top):
            return self._read_as(DTYPES["complex128"])
        values = self._read_as(FLOAT64)
        if (abs(values) >= _EXACT).any():
            for type in (INT64, DTYPES["uint64"]):
                with suppress(ParseError):  # failing both, they are reals, which are rounded
                    return self._read_as(type)
        return values

    def _read_as(self, type: DType) -> Array:
        column, body = Column("value", type), self._body()
        parts = [self._file.numbers([next(body)], column)]
        # With the headings behind, plain lines need no cutting. From any other, go cell by cell.
        mark = self._file.mark()
        is_bare = self._end == self.width and not self._decimal_comma
        for chunk in self._file.chunks() if is_bare else ():
            if (plain := plain_rows(chunk, self._separator, self.width, type)) is None:
                break
            parts.append(plain.reshape(-1))
            self._file.lines_read += chunk.count(b"\n")
            mark = self._file.mark()
        self._file.rewind(mark)
        while rows := list(islice(body, _BATCH // self.width + 1)):
            parts.append(self._file.numbers(rows, column))
        return np.concatenate(parts).reshape(-1, self.width)

    def indices(self, column: int, meaning: str) -> Array:
        """A column of whole numbers, which `np.savetxt` spells as reals."""
        found = self.values[:, column]
        if found.dtype.kind in "iu" and found.max() <= INT64.limits[1]:
            return found.astype(np.int64)
        digits = re.fullmatch(r"\(?\d\.(\d{1,15})e\+\d+.*", next(self._body())[1][column], re.I)
        exact = min(10 ** (len(digits[1]) + 1), _EXACT) if digits else _EXACT
        is_whole = found == np.floor(found.real)
        for row in np.flatnonzero(~(is_whole & (abs(found) < exact)))[:1]:
            line, cells = next(islice(self._body(), row, None))
            cause = "may have been rounded, as a real" if is_whole[row] else "is not a whole number"
            raise self._file.error(f"the {meaning} {cells[column][:40]!r} {cause}", line)
        return found.real.astype(np.int64)


def _cells(text: str, separator: str) -> list[str]:
    if '"' in text:
        spaced = text.strip() if separator == " " else text
        try:
            (cells,) = csv.reader([spaced], delimiter=separator, skipinitialspace=True, strict=True)
            return [cell.strip() for cell in cells]
        except csv.Error:  # a stray quote, which stays in its cell to be reported
            pass
    if separator != " ":
        return [cell.strip() for cell in text.split(separator)]
    # Among tabs, a no-break space groups digits.
    return re.findall(r"[^ \t]+", text) if "\t" in text else text.split()


def _is_number(cell: str) -> bool:
    return bool(SPELLINGS["c"].fullmatch(cell.strip("()").replace(",", ".")))


def _separator(lines: list[str]) -> str:
    """The one that cuts the most lines into numbers, after a first cell that may be a label."""

    def fit(separator: str) -> tuple[int, bool]:
        rows = ([cell for cell in _cells(line, separator)[1:20] if cell] for line in lines)
        fitting = sum(bool(row) and all(map(_is_number, row)) for row in rows)
        return fitting, any(separator in line.strip() for line in lines[-1:])

    return max(_SEPARATORS, key=fit)


def _is_name(cell: str) -> bool:
    return not _LIKE_A_NUMBER.match(cell) and bool(_LETTER.search(_VALUE_WORD.sub("", cell)))


def _counts(cells: list[str], start: int) -> bool:
    return cells == [str(start + n) for n in range(len(cells))]


def _headings(rows: list[list[str]]) -> tuple[int, list[str]]:
    """How many rows come before the numbers, and the one that names the columns, if any does."""
    widths = Counter(sum(map(bool, cells)) for cells in rows if any(map(_is_number, cells)))
    width = max(widths, key=lambda each: (widths[each], each), default=0)
    header: list[str] = []
    for count, cells in enumerate(rows):
        filled = [cell for cell in cells if cell] or [""]
        is_indexed = not cells[0] and len(filled) == width - 1  # as pandas and R write a header
        is_numbered = is_indexed and not header and _counts(filled, 0)
        # Above reals it is a row with a value missing, as labels are words or whole numbers.
        is_numbered = is_numbered and not any("." in below[0] for below in rows[count:])
        if header and len(filled) > 1 and all(_is_name(c) or c in _NO_UNIT for c in filled):
            continue
        if is_numbered or all(map(_is_name, filled)):
            names_gaps = len(filled) > width and len(cells) == len(rows[-1])  # an empty column
            header = cells if len(filled) == width or is_indexed or names_gaps else header
        elif header or len(filled) == width or not _WORD.search(_VALUE_WORD.sub("", filled[0])):
            return count, header
    return len(rows), header


def _filled_span(rows: list[list[str]]) -> tuple[int, int]:
    """The columns between a sheet's empty margins, by the header and the first row of values."""
    header, top = rows[:2]
    width = max(len(header), len(top))
    filled = [n for cells in rows for n, cell in enumerate(cells[:width]) if cell]
    return min(filled, default=0), max(filled, default=0) + 1


def _has_labels(header: list[str], rows: list[list[str]], first: int, named_rows: bool) -> bool:
    if len(header) < 2 or not any(header[1:]):
        return False
    if not header[0]:
        return True
    labels = [cell for cells in rows for cell in cells[first : first + 1]]
    return named_rows and all(map(_is_name, labels))
