"""The text of a user's file, which must be UTF-8."""

import errno
import os
import re

from einloom.ir import ParseError, limits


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


def decoded(content: bytes, path: str | os.PathLike[str], line: int = 1) -> str:
    """The text of a file, or of the part that starts at `line`, without a byte-order mark."""
    try:
        return content.decode("utf-8-sig" if line == 1 else "utf-8")
    except UnicodeDecodeError as error:
        line += len(error.object[: error.start + 1].splitlines()) - 1
        raise ParseError(
            f"{path}:{line}: the byte {error.object[error.start]:#x} isn't UTF-8, so the file is "
            "in another encoding, such as UTF-16 or Latin-1; save it as UTF-8"
        ) from None


def source_text(content: bytes, path: str | os.PathLike[str]) -> str:
    """A program whose lines all end in a line feed."""
    return re.sub(r"\r\n?", "\n", decoded(content, path))


def read_source(path: str | os.PathLike[str]) -> str:
    return source_text(read_bytes(path, limits.SOURCE), path)
