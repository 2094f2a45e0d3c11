"""The text of a program's file, however its editor saved it."""

import codecs
import errno
import io
import os

from einloom.ir import limits


def read_bytes(path: str | os.PathLike[str], limit: limits.Limit) -> bytes:
    pieces, size = [], 0
    if "\0" in os.fspath(path):
        raise FileNotFoundError(errno.ENOENT, "a path can't hold a null character")
    with open(path, "rb") as file:
        limit.check(os.fstat(file.fileno()).st_size, str(path))
        while piece := file.read(1 << 24):  # a pipe doesn't say how long it is
            pieces.append(piece)
            limit.check(size := size + len(piece), str(path))
    return b"".join(pieces)


def read_source(path: str | os.PathLike[str], limit: limits.Limit = limits.SOURCE) -> str:
    """Bytes that aren't UTF-8, as in a Latin-1 comment, become one lone surrogate each."""
    content = read_bytes(path, limit)
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding, errors = ("utf-16", "replace") if is_wide else ("utf-8-sig", "surrogateescape")
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors).read()


def printable(text: str) -> str:
    """With a question mark for each such byte, so that messages can quote it."""
    return text.encode("utf-8", errors="replace").decode()
