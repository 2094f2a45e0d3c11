"""Opening files: gzip in both directions, atomic writes, and errors that name the file."""

import errno
import gzip
import io
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

from einloom.ir import ArgumentError, ParseError
from einloom.ir.errors import Oversized
from einloom.storage.memory import memory_limit

Stream = IO[bytes]
Claim = Callable[[Stream, str], int]  # from a file's start and its name, the size that it states

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 1 << 20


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
def opened(path: str | os.PathLike[str], mode: str) -> Iterator[Any]:
    with _explained("read" if mode == "rb" else "write", str(path)), open(path, mode) as file:
        yield file


@contextmanager
def reading(path: str, claim: Claim | None = None) -> Iterator[Stream]:
    """A seekable stream. Gzip is recognised by content, as browsers unpack files unasked."""
    with opened(path, "rb") as file:
        if not file.peek(2).startswith(_GZIP_MAGIC):
            yield file if file.seekable() else buffered(file, path, claim)
            return
        try:
            content = buffered(cast(Stream, gzip.GzipFile(fileobj=file)), path, claim)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ParseError(f"{path}: the gzip data is damaged: {error}") from None
        yield content


def buffered(stream: Stream, name: str, claim: Claim | None = None) -> Stream:
    """All of a stream in memory. One that states its size is held to that."""
    content = io.BytesIO(first := stream.read(_CHUNK))
    claimed = claim(io.BytesIO(first), name) if claim else None
    check_unpacked(claimed or 0, name)
    content.seek(0, os.SEEK_END)
    while chunk := stream.read(_CHUNK):
        if claimed is not None and content.tell() > claimed:
            raise ParseError(f"{name}: it goes on past the {claimed} bytes that its header states")
        content.write(chunk)
        check_unpacked(content.tell(), name)
    content.seek(0)
    return content


def check_unpacked(size: int, name: str) -> None:
    """Half of the memory is for the file, and half for the arrays that are read from it."""
    if size > memory_limit() // 2:
        raise Oversized(f"{name} unpacks to more than fits in memory: {size:,} bytes or more")


def shortfall(claimed: int, message: str) -> ParseError:
    """The error for a file with less than the `claimed` bytes of arrays."""
    return (Oversized if claimed > memory_limit() else ParseError)(message)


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
        if os.path.exists(target) and not os.access(target, os.W_OK):  # renaming wouldn't ask
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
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
