"""A mistake that einloom and NumPy both find is raised in NumPy's words, and in both classes."""

from collections.abc import Iterable
from functools import cache
from traceback import walk_tb
from typing import Any

from einloom import ir
from einloom.ir.errors import Refused, Strayed

Finding = tuple[type[Exception], ir.Location | None]  # what einloom would raise, and where


def finding(error: Exception) -> Finding:
    return type(error), getattr(error, "location", None)


def found_by(error: Exception, findings: Iterable[Finding]) -> type[ir.Error] | None:
    """Our class for an error of Python's, if it comes from a line where einloom has found one."""
    if type(error).__module__.partition(".")[0] not in ("builtins", "numpy", "scipy"):
        return None
    lines = {(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)}
    for cls, place in findings:
        if place is None or (place.file, place.line) not in lines:
            continue
        if issubclass(cls, ir.ArgumentError | Refused):
            return ir.ArgumentError
        if issubclass(cls, ir.BoundsError | Strayed) and isinstance(error, IndexError):
            return ir.BoundsError
    return None


def in_both_classes(
    ours: type[ir.Error], error: Exception, location: ir.Location | None = None
) -> Exception:
    state = _state(error) | {"message": str(error), "location": location}
    return _rebuilt(ours, type(error), state).with_traceback(error.__traceback__)


def _state(error: Exception) -> dict[str, Any]:
    slots = [name for cls in type(error).__mro__ for name in vars(cls).get("__slots__", ())]
    return vars(error) | {name: getattr(error, name, None) for name in ("args", *slots)}


def _rebuilt(ours: type, theirs: type, state: dict[str, Any]) -> Exception:
    cls = _both(ours, theirs)
    error = cls.__new__(cls)
    for name, value in state.items():
        setattr(error, name, value)
    return error


@cache
def _both(ours: type, theirs: type) -> type[Exception]:
    if issubclass(ours, theirs) and issubclass(ours, Exception):
        return ours

    def reduce(error: Exception) -> object:
        return _rebuilt, (ours, theirs, _state(error))

    return type(theirs.__name__, (ours, theirs), {"__module__": "einloom", "__reduce__": reduce})
