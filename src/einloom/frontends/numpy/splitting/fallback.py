"""The calls of one jitted function that no compiled variant serves."""

from __future__ import annotations

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from traceback import walk_tb
from typing import Any

from einloom import ir
from einloom.driver.explanation import Step
from einloom.frontends.numpy import mistakes
from einloom.frontends.numpy.control.effort import TooDeep
from einloom.frontends.numpy.program import TracedFunction, code_of
from einloom.frontends.numpy.refusals import LeftToLibrary
from einloom.frontends.numpy.splitting.culprits import is_ours, reason_for, trail_of
from einloom.frontends.numpy.splitting.search import InPython
from einloom.frontends.numpy.splitting.splitter import Function, Splitter

_MOST_KINDS = 32
_FREE_TRACES = 12  # for one kind of call
_FIRST_RETRY = 64


class SplitCalls:
    def __init__(self, owner: Function, function: Function, strict_fp: bool) -> None:
        self._owner, self._function, self._strict_fp = owner, function, strict_fp
        self.splitters: dict[Hashable, Splitter] = {}
        self._misses: Counter[Hashable] = Counter()
        self._has_warned = False
        self._verdicts: dict[object, type[ir.Error] | None] = {}

    def class_for(
        self, error: Exception, trace: Callable[[], TracedFunction]
    ) -> type[ir.Error] | None:
        """What compiling the whole function would have raised, in place of Python's error."""
        *_, (frame, line) = walk_tb(error.__traceback__)
        if (site := (frame.f_code, line, type(error))) not in self._verdicts:
            try:
                findings = [(each.error, each.location) for each in trace().failures]
            except Exception as cause:
                findings = [mistakes.finding(cause)]
            self._verdicts[site] = mistakes.found_by(error, findings)
        return self._verdicts[site]

    def may_trace(self, kind: Hashable) -> bool:
        """A kind of call that keeps needing new variants gets them ever more rarely."""
        self._misses[kind] += 1
        count = self._misses[kind]
        return count <= _FREE_TRACES or (count >= _FIRST_RETRY and count.bit_count() == 1)

    def forgive(self, kind: Hashable) -> None:
        self._misses[kind] -= 1

    def new_splitter(self, cause: Exception, has_python: bool) -> Splitter:
        code, place = code_of(self._function), getattr(cause, "location", None)
        if code is not None and (place is None or place.file != code.co_filename):
            place = ir.Location(code.co_filename, code.co_firstlineno)
        step = Step(place.line if place else 0, reason_for(cause), place.file if place else "")
        splitter = Splitter(self._owner, self._function, self._strict_fp, has_python, step)
        splitter.trail = trail_of(cause)
        splitter.findings.add(mistakes.finding(cause))
        if isinstance(cause, TooDeep):  # each region would trace as far, to the same end
            splitter.avoid(cause)
        if isinstance(cause, LeftToLibrary) and code is not None:
            splitter.plans[code] = None
        return splitter

    def keep(self, kind: Hashable, splitter: Splitter) -> Splitter:
        """Any splitter is right for any call, so beyond a number of kinds they share one."""
        if len(self.splitters) >= _MOST_KINDS and not splitter.is_plain:
            splitter = next(reversed(self.splitters.values()))
        if len(self.splitters) < _MOST_KINDS**2:
            self.splitters[kind] = splitter
        return splitter

    def first_run(
        self, kind: Hashable, cause: Exception, has_python: bool, run: Callable[[Splitter], Any]
    ) -> Any:
        """A call that raises may be the user's mistake, which says nothing about later calls."""
        splitter = self.keep(kind, self.new_splitter(cause, has_python))
        try:
            result = run(splitter)
        except BaseException:
            if not isinstance(cause, ir.TraceError):
                self.splitters.pop(kind, None)
            raise
        if not isinstance(cause, LeftToLibrary):
            self._warn(splitter, cause)
        return result

    def _warn(self, splitter: Splitter, cause: Exception) -> None:
        name = getattr(self._function, "__name__", "the function")
        faults = splitter.faults + [
            each.reason
            for each in splitter.decisions()
            if isinstance(each, InPython) and each.is_fault and not each.pieces[0].is_guarded
        ]
        if faults or is_ours(cause):
            reason = (*faults, reason_for(cause))[0]
            message = f"einloom could not compile all of {name}, through a fault of its own"
        elif splitter.long_loops:
            plan, loop = splitter.long_loops[0]
            reason = (plan.steps([loop]) or splitter.steps())[0].reason
            message = f"einloom runs the loop at line {loop.node.lineno} of {name} in Python"
        elif splitter.compiles_nothing() and not _is_lazy(self._function):
            reason, message = splitter.steps()[0].reason, f"einloom runs all of {name} in Python"
        else:
            return
        if not self._has_warned:
            self._has_warned = True
            step = splitter.cause
            warnings.warn_explicit(f"{message} ({reason})", RuntimeWarning, step.file, step.line)


def _is_lazy(function: Function) -> bool:
    """A generator has yet to run when the call returns."""
    return inspect.isgeneratorfunction(function)
