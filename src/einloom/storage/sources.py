"""The text of a user's file, however their editor saved it."""

import errno
import json
import os
import re

from einloom.ir import ParseError, limits

File = str | os.PathLike[str]

C_COMMENTS = r"//.*|/\*(?s:.*?)(?:\*/|\Z)"
# In triple quotes or single ones. One that isn't closed matches too, which keeps a search linear.
_STRING = r"Q{3}(?s:.*?)(?:Q{3}|\Z)|Q(?:\\(?s:.)|[^Q\\\n])*Q?"
_STRINGS = "|".join(_STRING.replace("Q", quote) for quote in "\"'")

STRAY_BYTE = re.compile("[\ud800-\udfff]")
NOT_UTF8 = "this line isn't UTF-8, so it may be in Latin-1 or the like; save the file as UTF-8"


def read_bytes(path: File, limit: limits.Limit) -> bytes:
    pieces, size = [], 0
    if "\0" in os.fspath(path):
        raise FileNotFoundError(errno.ENOENT, "a path can't hold a null character")
    with open(path, "rb") as file:
        limit.check(os.fstat(file.fileno()).st_size, str(path))
        while piece := file.read(1 << 24):  # a pipe doesn't say how long it is
            pieces.append(piece)
            limit.check(size := size + len(piece), str(path))
    return b"".join(pieces)


def verbatim(content: bytes, path: File) -> str:
    """The text, with line feeds. A byte that isn't UTF-8 is kept, as a lone surrogate."""
    encoding = json.detect_encoding(content)  # UTF-8, 16 or 32, by the byte-order mark
    try:
        text = content.decode(encoding, "surrogateescape" if "utf-8" in encoding else "strict")
    except UnicodeDecodeError as error:
        line = 1 + content[: error.start].decode(encoding).count("\n")
        raise ParseError(f"{path}:{line}: this isn't {encoding.upper()}: {error.reason}") from None
    return re.sub(r"\r\n?", "\n", text)


def decoded(content: bytes, path: File, line: int = 1, comments: str | None = None) -> str:
    """The text from `line` on. Only what matches `comments` may be in an 8-bit encoding."""

    def blanked(found: re.Match[str]) -> str:
        return STRAY_BYTE.sub("?", found[0]) if found[1] else found[0]

    text = verbatim(content, path)
    if text.isascii() or not STRAY_BYTE.search(text):
        return text
    text = re.sub(f"{_STRINGS}|({comments})", blanked, text) if comments else text
    if stray := STRAY_BYTE.search(text):
        line += text.count("\n", 0, stray.start())
        raise ParseError(f"{path}:{line}: {NOT_UTF8}")
    return text


def read_source(path: File) -> str:
    """A file of C."""
    return decoded(read_bytes(path, limits.SOURCE), path, comments=C_COMMENTS)
