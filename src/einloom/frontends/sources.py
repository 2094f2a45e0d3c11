"""The text of a program's file, however its editor saved it."""

import codecs
import os
from pathlib import Path


def read_source(path: str | os.PathLike[str]) -> str:
    """Bytes that aren't UTF-8, as in a Latin-1 comment, become one lone surrogate each."""
    with open(path, "rb") as file:
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if is_wide:
        return Path(path).read_text("utf-16", errors="replace")
    return Path(path).read_text("utf-8-sig", errors="surrogateescape")


def printable(text: str) -> str:
    """With a question mark for each such byte, so that messages can quote it."""
    return text.encode("utf-8", errors="replace").decode()
