"""Lets a door read a deeply nested program."""

import sys
from collections.abc import Callable
from typing import TypeVar

from einloom.ir import LimitError, Location
from einloom.ir.limits import FRAMES, make_room

_R = TypeVar("_R")


def with_room(
    read: Callable[[], _R], subject: str, location: Location | None = None, most: int = FRAMES
) -> _R:
    """Runs a recursive reader, and again for as long as it needs a higher recursion limit."""
    while True:
        before = sys.getrecursionlimit()
        try:
            return read()
        except RecursionError:
            if before >= most:
                message = f"{subject} is nested too deeply; name some of its parts"
                raise LimitError(message, location) from None
            make_room(min(4 * before, most))
