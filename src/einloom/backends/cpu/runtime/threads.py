"""How many threads kernels use."""

import os
from collections.abc import Callable
from functools import cache
from operator import index
from typing import TypeVar

from einloom.backends.cpu.system import usable_cores
from einloom.ir import ArgumentError
from einloom.ir.limits import THREADS

T = TypeVar("T")

_cores = cache(usable_cores)
_count: int | None = None
_is_chosen = False  # by the user, for einloom
_resize_pool: Callable[[int], object] | None = None  # there is no pool until a kernel is loaded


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
    if _resize_pool:
        _resize_pool(_count)


def following(count: int, function: Callable[..., T], *args: object) -> T:
    """Makes a call with another library's number of threads, unless ours has been set."""
    if count == get_num_threads() or _is_chosen or not _resize_pool:
        return function(*args)
    _resize_pool(min(count, _cores(), THREADS.most))
    try:
        return function(*args)
    finally:
        _resize_pool(get_num_threads())


def govern(resize_pool: Callable[[int], object]) -> None:
    """Tells a pool the count, now and whenever it is set."""
    global _resize_pool
    resize_pool(get_num_threads())
    _resize_pool = resize_pool


def _checked(count: object, what: str) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise ArgumentError(f"{what} must be a whole number, not {count!r}")
    if not 1 <= index(count) <= THREADS.most:
        raise ArgumentError(f"{what} must be from 1 to {THREADS.most}, not {count}")
    return index(count)
