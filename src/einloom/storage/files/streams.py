"""Opening files: gzip in both directions, atomic writes, and errors that name the file."""

import gzip
import io
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, cast

from einloom.ir import ArgumentError, LimitError, ParseError
from einloom.storage.memory import memory_limit

Stream = IO[bytes]

_GZIP_MAGIC = b"\x1f\x8b"


class FileError(ArgumentError, OSError):
    """The system refused to read or write a file."""


class MissingFile(FileError, FileNotFoundError):
    pass


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = MissingFile if isinstance(error, FileNotFoundError) else FileError
        raise kind(f"can't {verb} {path}: {error.strerror or error}") from None


@contextmanager
def reading(path: str) -> Iterator[Stream]:
    """A seekable stream. Gzip is recognised by content, as browsers unpack files unasked."""
    with _explained("read", path), open(path, "rb") as file:
        if not file.peek(2).startswith(_GZIP_MAGIC):
            yield file if file.seekable() else buffered(file, path)
            return
        try:
            content = buffered(cast(Stream, gzip.GzipFile(fileobj=file)), path)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ParseError(f"{path}: the gzip data is damaged: {error}") from None
        yield content


def buffered(stream: Stream, name: str) -> Stream:
    """All of a stream in memory, however much or little its header says there is."""
    content = io.BytesIO()
    while chunk := stream.read(1 << 20):
        content.write(chunk)
        if content.tell() > memory_limit() // 2:
            raise LimitError(f"{name} unpacks to more than fits in memory")
    content.seek(0)
    return content


def bytes_left(stream: Stream) -> int:
    here, end = stream.tell(), stream.seek(0, os.SEEK_END)
    stream.seek(here)
    return end - here


@contextmanager
def writing(path: str) -> Iterator[Stream]:
    """A stream whose content replaces the file all at once, and only if nothing goes wrong."""
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".einloom-{os.urandom(8).hex()}")
    with _explained("write", path):
        try:
            with open(draft, "xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                if path.lower().endswith(".gz"):
                    with gzip.GzipFile("", "wb", 6, file, mtime=0) as packer:
                        yield cast(Stream, packer)
                else:
                    yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            with suppress(OSError):
                os.unlink(draft)
