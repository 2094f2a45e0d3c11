"""The fast way through a large Matrix Market table.

SciPy's threaded parser converts numbers correctly, but it reads `2,5` as 2 and skips the rest of
a line. So it sees only text that is proved plain, under a header of our making, and the proof
runs while its threads work. Anything else is left to the general reader, which can name the line.
"""

from collections.abc import Iterator, Sequence

from einloom.ir import DType
from einloom.storage.files.plain_lines import is_plain, whole_words
from einloom.storage.files.streams import Stream, bytes_left
from einloom.storage.layout import Array, Shape

_CHUNK = 1 << 19  # stays in the cache while it is checked
_SMALLEST = 1 << 15  # below this, starting threads takes longer than the general reader


class _PlainText:
    """A readable file that ends early, at the first chunk that isn't plain."""

    def __init__(self, header: str, stream: Stream, columns: Sequence[DType]) -> None:
        self.is_complete = False
        self._chunks = self._checked_chunks(header, stream, columns)

    def _checked_chunks(
        self, header: str, stream: Stream, columns: Sequence[DType]
    ) -> Iterator[bytes]:
        yield header.encode()
        while chunk := stream.read(_CHUNK):
            chunk = whole_words(chunk, stream.readline())
            if not is_plain(chunk, columns):
                return
            yield chunk
        self.is_complete = True

    def read(self, _size: int = -1) -> bytes:
        return next(self._chunks, b"")


def fast_table(
    stream: Stream, field: str, columns: Sequence[DType], count: int, shape: Shape | None
) -> tuple[tuple[Array, ...], Array] | None:
    """The indices from 0, if there is a `shape` for them, and the values of `count` lines."""
    size = bytes_left(stream)
    if size < _SMALLEST or not 0 < count <= size // len(columns):
        return None
    from scipy.io import mmread

    format, sizes = ("coordinate", (*shape, count)) if shape else ("array", (count, 1))
    header = f"%%MatrixMarket matrix {format} {field} general\n{' '.join(map(str, sizes))}\n"
    text = _PlainText(header, stream, columns)
    try:
        table = mmread(text, spmatrix=False)
    except (ValueError, OverflowError):
        return None
    if not text.is_complete:
        return None
    return (table.coords, table.data) if shape else ((), table.reshape(count))
