"""Opening files: compression in both directions, atomic writes, and errors that name the file."""

import errno
import io
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import IO, Any, NamedTuple

from einloom.ir import ArgumentError, ParseError
from einloom.ir.errors import Oversized
from einloom.storage.memory import memory_limit

Stream = IO[bytes]
Claim = Callable[[Stream, str], int]  # from a file's start and its name, the size that it states

_CHUNK = 1 << 20


class Compression(NamedTuple):
    name: str
    module: str  # imported on use, as Python can be built without it
    magic: bytes  # a pattern

    def open(self, file: Stream, mode: str) -> Any:
        library = import_module(self.module)
        if self.module == "gzip":  # with no name or time, equal tensors give equal files
            return library.GzipFile("", mode, 6, file, mtime=0)
        return library.open(file, mode)

    def unpacked(self, file: Stream, name: str, claim: Claim | None) -> Stream:
        own_fault = getattr(import_module(self.module), "LZMAError", zlib.error)
        try:
            return buffered(self.open(file, "rb"), name, claim)
        except (OSError, EOFError, own_fault) as error:
            raise ParseError(f"{name}: the {self.name} data is damaged: {error}") from None


COMPRESSIONS = {
    ".gz": Compression("gzip", "gzip", rb"\x1f\x8b"),
    ".bz2": Compression("bzip2", "bz2", rb"BZh[1-9]"),
    ".xz": Compression("xz", "lzma", rb"\xfd7zXZ"),
}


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
    with opened(path, "rb") as file:
        yield unpacked(file, path, claim)


def unpacked(file: io.BufferedReader, name: str, claim: Claim | None) -> Stream:
    """A seekable stream. Compression is recognised by content, as browsers unpack files unasked."""
    for compression in COMPRESSIONS.values():
        if re.match(compression.magic, file.peek(8)):
            return compression.unpacked(file, name, claim)
    return file if file.seekable() else buffered(file, name, claim)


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
                if compression := COMPRESSIONS.get(os.path.splitext(path.lower())[1]):
                    with compression.open(file, "wb") as packer:
                        yield packer
                else:
                    yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, target)
        finally:
            with suppress(OSError):
                os.unlink(draft)
