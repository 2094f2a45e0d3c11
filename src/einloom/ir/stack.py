"""Room on Python's stack for the passes, which recurse over a program.

The recursion limit is the whole process's. It is raised only for work on a deep program, and put
back when the last thread's work ends.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

from einloom import forks
from einloom.ir.limits import FRAMES

_P = ParamSpec("_P")
_R = TypeVar("_R")

_lock = threading.RLock()
_working: dict[object, int] = {}  # the thread of each open `room`
_raised: tuple[int, int] | None = None  # the user's limit, and ours
_deepest = 0  # the frames for the deepest program so far


@contextmanager
def room(frames: int | None = None) -> Iterator[None]:
    """Inside it the limit is at least `frames`, or else what the deepest program so far needs."""
    token = object()
    try:
        with _lock:
            _working[token] = threading.get_ident()
            _raise_limit(_deepest if frames is None else frames)
        yield
    finally:
        with _lock:
            _working.pop(token, None)
            _restore_limit()


def roomy(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For each way into the passes. A fork waits for it, so work without end takes `room` alone."""

    @wraps(function)
    def with_room(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        with forks.postponed(), room():
            return function(*args, **kwargs)

    return with_room


def expect(frames: int) -> None:
    """Notes a program whose passes may need this many."""
    global _deepest
    with _lock:
        _deepest = max(_deepest, frames)
        if _working:
            _raise_limit(frames)


def _raise_limit(frames: int) -> None:
    global _raised
    if (limit := sys.getrecursionlimit()) < (frames := min(frames, FRAMES)):
        _raised = (_raised[0] if _raised and _raised[1] == limit else limit), frames
        sys.setrecursionlimit(frames)


def _restore_limit() -> None:
    global _raised
    if _raised and not _working:
        if sys.getrecursionlimit() == _raised[1]:  # or else the user has set another meanwhile
            sys.setrecursionlimit(_raised[0])
        _raised = None


def _forget_other_threads() -> None:
    global _lock, _working
    _lock = threading.RLock()
    _working = {token: own for token, own in _working.items() if own == threading.get_ident()}
    _restore_limit()


forks.in_child(_forget_other_threads)
