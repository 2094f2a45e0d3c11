"""The disk cache: one checksummed file for each piece of compiled code.

It only ever saves time. An entry that is damaged, or that someone else could have written, is a
miss, and a folder that can't be written is ignored.
"""

import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from einloom import platforms
from einloom.ir import limits

_MAGIC = b"einloom\x01"
_OUR_NAMES = re.compile(r"[0-9a-f]{40}\.einloom(\.[0-9a-f]{16})?")  # the suffix is of a draft
_BLOCK_BYTES = 4096


class Entry(NamedTuple):
    path: str
    size: int
    last_used: float


def folder() -> str:
    if chosen := os.environ.get("EINLOOM_CACHE_DIR"):
        return os.path.expanduser(chosen)
    import platformdirs

    return platformdirs.user_cache_dir("einloom")


def key(*ingredients: object) -> str:
    """Names what this very compiler makes of ingredients with these reprs."""
    text = repr((_compiler_stamp(), ingredients))
    return hashlib.sha256(text.encode()).hexdigest()[:40]


def load(key: str) -> bytes | None:
    try:
        with open(_path(key), "rb", opener=platforms.open_plainly) as file:
            is_regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            content = file.read() if is_regular and platforms.is_private(file.fileno()) else b""
    except OSError:
        return None
    payload = content[len(_header(key, b"")) :]
    if not content.startswith(_header(key, payload)):
        return None
    with suppress(OSError):
        os.utime(_path(key))  # eviction goes by this time
    return payload


def store(key: str, payload: bytes) -> None:
    if len(payload) > limits.CACHE.most // 2:
        return
    draft = f"{_path(key)}.{os.urandom(8).hex()}"
    try:
        _make_folder()
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(_header(key, payload) + payload)
        os.replace(draft, _path(key))  # so a reader finds all of it or none
    except OSError:
        pass
    finally:
        _remove(draft)
    # Keys are as good as random, so the folder is listed about once in each 64th of the limit.
    if int(key[:8], 16) % (limits.CACHE.most // 64) < max(len(payload), _BLOCK_BYTES):
        evict()


def _make_folder() -> None:
    """One that the user chose, and that was there already, may be shared on purpose."""
    os.makedirs(folder(), mode=0o700, exist_ok=True)
    if not os.environ.get("EINLOOM_CACHE_DIR") and os.stat(folder()).st_mode & 0o077:
        os.chmod(folder(), 0o700)


def entries() -> list[Entry]:
    """Our files in the folder, most recently used first."""
    found = []
    with suppress(OSError), os.scandir(folder()) as listing:
        for item in listing:
            with suppress(OSError):  # another process may have just removed it
                if _OUR_NAMES.fullmatch(item.name) and item.is_file(follow_symlinks=False):
                    found.append(Entry(item.path, item.stat().st_size, item.stat().st_mtime))
    return sorted(found, key=lambda entry: -entry.last_used)


def clear() -> list[Entry]:
    """Deletes our files and no others, and returns those that it could."""
    return [entry for entry in entries() if _remove(entry.path)]


def evict() -> None:
    """Deletes the entries that were used longest ago, until the rest fit in the limit."""
    total = 0
    for entry in entries():
        total += max(entry.size, _BLOCK_BYTES)
        if total > limits.CACHE.most:
            _remove(entry.path)


def _path(key: str) -> str:
    return os.path.join(folder(), f"{key}.einloom")


def _header(key: str, payload: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(key.encode() + payload).digest()


def _remove(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True


@cache
def _compiler_stamp() -> str:
    import llvmlite

    package = sys.modules["einloom"]  # importing it would make this stage depend on all the rest
    versions = (package.__version__, llvmlite.__version__, np.__version__, sys.version)
    sources = sorted(_source_stamps(package.__path__[0]))
    return hashlib.sha256(repr((versions, sources)).encode()).hexdigest()


def _source_stamps(directory: str) -> Iterator[tuple[str, int, int]]:
    """Enough to notice an edit to the compiler, without reading it."""
    with os.scandir(directory) as listing:
        for item in listing:
            if item.name.endswith((".py", ".ll")) and item.is_file():
                yield item.name, item.stat().st_size, item.stat().st_mtime_ns
            elif item.is_dir() and item.name != "__pycache__":
                yield from _source_stamps(item.path)
