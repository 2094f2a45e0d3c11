"""How many threads kernels use, and whose."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from operator import index
from typing import NamedTuple, TypeVar

from einloom import forks
from einloom.backends.cpu.system import usable_cores
from einloom.ir import ArgumentError
from einloom.ir.limits import THREADS

T = TypeVar("T")


class Pool(NamedTuple):
    resize: Callable[[int], object]
    borrow: Callable[..., object]  # takes OpenMP's functions, or two nulls


_cores = cache(usable_cores)
_count: int | None = None
_is_chosen = False  # by the user, for einloom
_is_forked = False
_pool: Pool | None = None  # there is none until a kernel is loaded


def get_num_threads() -> int:
    """The most threads that a kernel runs on, the caller's included."""
    global _count, _is_chosen
    if _count is None:
        setting = os.environ.get("EINLOOM_NUM_THREADS", "").strip()
        number = int(setting) if setting.isdecimal() else setting
        _count = _checked(number, "EINLOOM_NUM_THREADS") if setting else _default()
        _is_chosen = bool(setting)
    return _count


def _default() -> int:
    """Pools of workers limit each one's threads through OpenMP's setting.

    It may be a list, of which the first counts. A bad one is for other libraries to complain of.
    """
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min((setting.isdecimal() and int(setting)) or usable_cores(), THREADS.most)


def set_num_threads(count: int) -> None:
    """Sets the most threads that a kernel runs on. Nothing needs compiling again."""
    global _count, _is_chosen
    _count, _is_chosen = _checked(count, "the number of threads"), True
    if _pool:
        _pool.resize(_count)


def following(count: int, function: Callable[..., T], *args: object) -> T:
    """Makes a call on PyTorch's `count` threads, unless another number has been set for ours."""
    own = get_num_threads()
    if not _pool:
        return function(*args)
    used = own if _is_chosen or count == own else min(count, _cores(), THREADS.most)
    team = _openmp() if used == count > 1 and not _is_forked else None
    try:
        if used != own:
            _pool.resize(used)
        if team:
            _pool.borrow(*team)
        return function(*args)
    finally:
        if team:
            _pool.borrow(None, None)
        if used != own:
            _pool.resize(get_num_threads())


@cache
def _openmp() -> tuple[object, ...] | None:
    """On Linux, PyTorch makes its OpenMP library's functions visible to the whole process.

    Threads that are told to sleep between jobs are in nobody's way, and are slow to wake.
    """
    if sys.platform != "linux" or os.environ.get("OMP_WAIT_POLICY", "").lower() == "passive":
        return None
    process = ctypes.CDLL(None)
    functions = [getattr(process, name, None) for name in ("GOMP_parallel", "omp_get_thread_num")]
    return tuple(functions) if all(functions) else None


def _note_fork() -> None:
    """In a child, GNU OpenMP would wait for ever for its parent's threads."""
    global _is_forked
    _is_forked = True


forks.in_child(_note_fork)


def govern(pool: Pool) -> None:
    """Tells a pool the count, now and whenever it is set."""
    global _pool
    pool.resize(get_num_threads())
    _pool = pool


def _checked(count: object, what: str) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise ArgumentError(f"{what} must be a whole number, not {count!r}")
    if not 1 <= index(count) <= THREADS.most:
        raise ArgumentError(f"{what} must be from 1 to {THREADS.most}, not {count}")
    return index(count)
