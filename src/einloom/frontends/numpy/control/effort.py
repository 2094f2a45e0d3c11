"""Keeps compile time from following a trip count."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from einloom import ir
from einloom.frontends.numpy.trace import current

T = TypeVar("T")

# With more of these, Python had better run the loop. Strict mode has no such way out.
_MOST_UNROLLED = {False: 600, True: 2400}  # operations
_MOST_STATEMENTS = {False: 20_000, True: 1_000_000}


class TooLong(ir.TraceError):
    """Tracing it in another way would only take longer."""


class TooDeep(TooLong):
    """The call at this place recurses too often."""


class TooManySteps(ir.TraceError):
    """A loop can't be unrolled any further."""


def unrolled(items: Iterable[T]) -> Iterator[T]:
    """The items, for as long as compile time allows."""
    trace = current()
    work = trace.work
    for item in items:
        if trace.work - work > _MOST_UNROLLED[trace.is_strict]:
            raise TooManySteps("this loop would have to be compiled step by step", trace.location())
        burn_fuel()
        yield item


def rows(count: int) -> Iterator[int]:
    """Of an array that is taken apart, as by `np.hstack`. Each is free, but makes an operand."""
    trace = current()
    for row in range(count):
        if row > _MOST_UNROLLED[False] and not trace.is_strict:
            raise TooManySteps("this array would have to be compiled row by row", trace.location())
        yield row


def burn_fuel(statements: int = 1) -> None:
    trace = current()
    trace.fuel += statements
    if trace.fuel > _MOST_STATEMENTS[trace.is_strict]:
        raise TooLong("this is a long computation on Python's own objects", trace.location())
