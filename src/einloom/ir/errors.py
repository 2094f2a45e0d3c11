"""The errors that users see, and the source positions that they point at."""

import linecache
from dataclasses import field

from einloom.ir.records import record


@record
class Location:
    file: str
    line: int
    column: int | None = None
    text: str | None = field(default=None, compare=False, repr=False)  # the line, if already known
    # For a whole statement or function: the line and column just past its last character.
    end: tuple[int, int] | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f":{self.column}" if self.column else "")

    def excerpt(self) -> str:
        """The position and its line of source, if that can be read, over a caret if it can."""
        text = self.text or linecache.getline(self.file, self.line)
        shown = f"{self}   {text.strip()}".rstrip()
        if not (self.column and text.strip()):
            return shown
        indent = len(text) - len(text.lstrip())
        return f"{shown}\n{' ' * (len(str(self)) + 4 + self.column - indent)}^"


class Error(Exception):
    """The base of every error that einloom raises."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message, location)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        if self.location is None:
            return self.message
        summary, newline, details = self.message.partition("\n")
        return f"{summary}\n  {self.location.excerpt()}{newline}{details}"


class ParseError(Error):
    """A file or a text is malformed."""


class TraceError(Error):
    """A traced function does something that can't be compiled."""


class ScheduleError(Error):
    """A schedule step doesn't apply, or might change the result."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument has the wrong type, shape or structure."""


class Unrepresentable(ArgumentError, OverflowError):
    """A number doesn't fit the type that it is stored as."""


class Misfit(ArgumentError):
    """A sparse result has entries where its structured format has no room."""


class BoundsError(Error, IndexError):
    """An index is out of range."""


class LimitError(Error):
    """A size is beyond what einloom or the machine can hold."""


class OutOfMemory(LimitError, MemoryError):
    """A result or a temporary can't be allocated."""


class Oversized(LimitError, ParseError):
    """Part of a file is, or claims to be, past a limit."""


class Bailout(Error):
    """A call has gone where its compiled code can't follow. `jit` then runs the source instead."""


class Raised(Bailout):
    """A call has reached a `raise`. The code is still good for other calls."""


class Refused(Raised):
    """A call has met values that NumPy refuses."""


class Strayed(Raised):
    """A call has met an index that is out of range, and has changed nothing."""


class Outgrown(Bailout):
    """A list has outgrown its memory. The call can be made again with more."""


class Overflowed(Bailout, LimitError):
    """One of Python's integers has outgrown the machine's."""


@record
class Failure:
    """What a failed run-time check means. A kernel returns its number as the status."""

    error: type[Exception]
    message: str
    location: Location | None = None
    # Set when the only fault is that this sparse parameter is unsorted or has duplicates: the
    # caller then tries again with a canonical copy.
    disordered: int | None = None

    def exception(self) -> Exception:
        if issubclass(self.error, Error):
            return self.error(self.message, self.location)
        return self.error(self.message)
