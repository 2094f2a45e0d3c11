"""Refusing an allocation that the machine can't hold, before making it."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from einloom import platforms
from einloom.ir.errors import OutOfMemory
from einloom.storage import cgroups

_CACHE_LINE = 64


@cache
def memory_limit() -> int:
    """The bytes of memory that this process may use."""
    return min([platforms.installed_memory(), *cgroups.memory_limits()])


def check_fits(size: int, purpose: str) -> None:
    if size > memory_limit():
        raise _too_large(size, purpose)


def zeros(shape: tuple[int, ...], dtype: DTypeLike, purpose: str) -> NDArray[Any]:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    check_fits(size, purpose)
    try:
        return np.zeros(shape, dtype)
    except (MemoryError, ValueError):
        raise _too_large(size, purpose) from None


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """From the start of a cache line, so that no vector straddles two."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    return memory[start : start + size].view(dtype)


def _too_large(size: int, purpose: str) -> OutOfMemory:
    return OutOfMemory(f"{purpose} needs {size // 2**20:,} MiB, which doesn't fit in memory")
