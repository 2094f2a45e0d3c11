"""A fork waits for other threads to finish compiling.

The child has none of them, so it would wait for ever for the locks that they held: LLVM's, ours,
and Python's for a module half imported. This is a lock that compilations share and a fork takes
alone. It is made of plain entries in collections, so that Ctrl-C can't leave it held.
"""

import os
import time
from _thread import get_ident
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Seconds. A traced function is the user's code, and may be waiting for the thread that forks.
_PATIENCE = 60.0
_PAUSE = 0.002
_CAN_FORK = hasattr(os, "fork")

_holders: dict[object, int] = {}  # the thread of each open `postponed`
_forking: set[int] = set()


@contextmanager
def postponed(*, helping: bool = False) -> Iterator[None]:
    """No other thread forks inside it. A fork that is already waiting goes first.

    That is unless this thread is `helping` another, which the fork is waiting for.
    """
    token, thread = object(), get_ident()
    gives_way = not helping and thread not in _holders.copy().values()
    try:
        _holders[token] = thread
        while gives_way and _forking and thread not in _forking:
            del _holders[token]
            time.sleep(_PAUSE)
            _holders[token] = thread
        yield
    finally:
        _holders.pop(token, None)


def _wait_for_others() -> None:
    """Nobody waits for a thread that is forking too, as one may from inside a traced function."""
    _forking.add(get_ident())
    deadline = time.monotonic() + _PATIENCE
    while not _forking.issuperset(_holders.copy().values()) and time.monotonic() < deadline:
        time.sleep(_PAUSE)


def _forget_others() -> None:
    _forking.clear()
    for token in [token for token, thread in _holders.items() if thread != get_ident()]:
        del _holders[token]


def in_child(callback: Callable[[], object]) -> None:
    """Has each forked child call this first."""
    if _CAN_FORK:
        os.register_at_fork(after_in_child=callback)


in_child(_forget_others)
if _CAN_FORK:
    os.register_at_fork(
        before=_wait_for_others, after_in_parent=lambda: _forking.discard(get_ident())
    )
