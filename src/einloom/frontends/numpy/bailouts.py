"""Lets a call that fails part-way be run again in Python, by undoing what it has written."""

import math
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from einloom import ir, storage
from einloom.analysis import estimate
from einloom.calling.overlap import arrays_of
from einloom.frontends.numpy.program import TracedFunction
from einloom.ir.errors import Bailout, Overflowed, Strayed

_SMALL = 1 << 12  # elements, which take less time to copy than a call does
_LONG_STREAK, _RETRY = 8, 16


def backed_up(program: TracedFunction, undoes_errors: bool) -> Collection[int]:
    """The parameters that each call copies first. Overflows and indices that are out of range are
    too rare to copy much for.
    """
    written = program.conflicts.keys()
    if undoes_errors or program.bailouts - {Overflowed}:
        return written
    shapes = [getattr(program.func.params[number], "shape", ()) for number in written]
    is_small = sum(math.prod(map(estimate, shape)) for shape in shapes) <= _SMALL
    return written if is_small and (program.bailouts or _may_stray_midway(program)) else ()


def _may_stray_midway(program: TracedFunction) -> bool:
    """Whether a loop or a branch that meets an index out of range may have written by then."""
    return program.has_control and any(each.error is ir.BoundsError for each in program.failures)


def undoing(
    call: Callable[..., Any], program: TracedFunction, undoes_errors: bool, has_python: bool
) -> Callable[..., Any]:
    """`call`, such that a `Bailout`, or with `undoes_errors` any error, finds nothing changed.

    So does an index out of range, where that is cheap. Python then makes the writes before it.
    """
    written = program.conflicts.keys()
    may_stray = has_python and (program.checks_first or _may_stray_midway(program))
    if not written or not (program.bailouts or undoes_errors or may_stray):
        return call
    undone = Exception if undoes_errors else (Bailout, ir.BoundsError)
    always, copied = backed_up(program, undoes_errors), written

    def call_or_undo(*params: Any) -> Any:
        nonlocal copied
        saved = [(values, values.copy("K")) for n in copied for values in _values(params[n])]
        try:
            result = call(*params)
        except undone as error:
            if isinstance(error, ir.BoundsError) and not undoes_errors:
                if not (may_stray and (saved or program.checks_first)):
                    raise
                error = Strayed(error.message, error.location)
            elif not saved and isinstance(error, ir.Error):
                raise ir.LimitError(error.message, error.location) from None
            for values, copy in saved:
                values[...] = copy
            raise error from None
        if result is not NotImplemented:
            copied = always  # type: ignore[assignment]
        return result

    return call_or_undo


class Streak(NamedTuple):
    """Calls of one kind that have all bailed out. Most of a long run of them skips the kernel."""

    kind: Hashable
    failure: Exception
    length: int

    @property
    def skips_next(self) -> bool:
        return self.length >= _LONG_STREAK and self.length % _RETRY != 0


def _values(param: object) -> list[np.ndarray[Any, Any]]:
    is_array = isinstance(param, np.ndarray) or storage.is_sparse(param)
    return [*arrays_of(param)[-1:]] if is_array else []
