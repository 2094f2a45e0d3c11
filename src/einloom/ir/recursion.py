"""Lets a door read a deeply nested program."""

import sys
from collections.abc import Callable
from traceback import walk_tb
from typing import TypeVar

from einloom.ir import LimitError, Location
from einloom.ir.limits import FRAMES, USERS_FRAMES
from einloom.ir.stack import room

_R = TypeVar("_R")

_SPARE_FRAMES = 100  # for the deepest operation that a user's deepest frame may call


def with_room(read: Callable[[], _R], subject: str, location: Location | None = None) -> _R:
    """Runs a recursive reader, and again for as long as it needs a higher recursion limit."""
    frames = 0
    while True:
        with room(frames):
            frames = sys.getrecursionlimit()
            try:
                return read()
            except RecursionError:
                if frames >= FRAMES:
                    raise _too_deep(subject, location) from None
        frames *= 4


def with_users_room(trace: Callable[[], _R]) -> _R:
    """The same for a user's code, which gets the frames that it would have had without ours.

    With more, its runaway recursion through C would overflow the machine's stack.
    """
    frames = usual = sys.getrecursionlimit()
    while True:
        try:
            with room(frames):
                return trace()
        except RecursionError as error:
            names = [each.f_globals.get("__name__") for each, _ in walk_tb(error.__traceback__)]
            ours = sum(str(name).startswith("einloom.") for name in names)
            if ours > 0.9 * len(names):  # such as a long chain of views
                if frames >= USERS_FRAMES:
                    raise _too_deep("this function", None) from None
                frames = min(4 * frames, USERS_FRAMES)
            elif frames <= usual + ours and frames < USERS_FRAMES:
                frames = min(usual + ours + _SPARE_FRAMES, USERS_FRAMES)
            else:
                raise


def _too_deep(subject: str, location: Location | None) -> LimitError:
    return LimitError(f"{subject} is nested too deeply; name some of its parts", location)
