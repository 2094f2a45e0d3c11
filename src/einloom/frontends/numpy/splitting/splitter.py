"""Splits a function for one kind of call, and with it the helpers that its steps call."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from einloom import ir
from einloom.driver.explanation import Step
from einloom.frontends.numpy import float_errors, purity, table
from einloom.frontends.numpy.mistakes import Finding
from einloom.frontends.numpy.splitting.callbacks import calling_back, is_solver
from einloom.frontends.numpy.splitting.culprits import Trail, reason_for
from einloom.frontends.numpy.splitting.pieces import Outline, Piece
from einloom.frontends.numpy.splitting.plans import SplitPlan
from einloom.frontends.numpy.splitting.search import InPython

Function = Callable[..., Any]


class Splitter:
    def __init__(
        self, owner: Function, function: Function, strict_fp: bool, has_python: bool, cause: Step
    ) -> None:
        self.owner, self.function = owner, function  # with `jit`, and without
        self.code = getattr(function, "__code__", None)
        self.strict_fp = strict_fp
        self.has_python = has_python  # all of it could run there, as no SparseTensor takes part
        self.cause = cause  # why it isn't compiled whole
        self.trail: Trail = ()  # of the latest refusal, which needn't be traced up to again
        self.avoided: dict[ir.Location, str] = {}  # where calls have bailed out, and why
        self.plans: dict[CodeType, SplitPlan | None] = {}
        self.long_loops: list[tuple[SplitPlan, Piece]] = []  # that stay wholly in Python
        self.faults: list[str] = []
        self.findings: set[Finding] = set()  # the mistakes that tracing and kernels have met
        self.version = 0  # counts the decisions, each of which may change a driver
        self.lock = threading.RLock()
        self._home = purity.module_of(inspect.unwrap(function))

    def may_compile(self) -> bool:
        return float_errors.are_quiet() or not self.has_python

    def avoid(self, failure: Exception) -> None:
        if isinstance(failure, ir.Error) and failure.location is not None:
            self.avoided[failure.location] = reason_for(failure)

    def enter(self, callee: Function) -> Function:
        """What to call in place of `callee`."""
        if type(callee) is FunctionType:
            try:
                plan = self.plans.get(callee.__code__) or self.plan_for(callee)
                if plan is None and is_solver(callee):
                    return calling_back(callee, self.enter)
                is_its_own = plan is not None and plan.outline.globals is callee.__globals__
                return plan.function_for(callee) if plan and is_its_own else callee
            except Exception as error:
                return self._unsplit(callee, error)
        if type(callee) is MethodType:
            return MethodType(self.enter(callee.__func__), callee.__self__)
        if type(callee) is partial:
            return partial(self.enter(callee.func), *callee.args, **callee.keywords)
        call = _python_function(callee)
        return callee if call is None else MethodType(self.enter(call), callee)

    @property
    def is_plain(self) -> bool:
        """Whether calls have come to run the function as it was written, for good."""
        function = self.function
        if type(function) is not FunctionType or function.__code__ not in self.plans:
            return False
        plan = self.plans[function.__code__]
        if plan is None and is_solver(function):
            return False
        return plan is None or (plan.due <= 0 and plan.function_for(function) is function)

    def plan_for(self, callee: object) -> SplitPlan | None:
        if (function := _python_function(callee)) is None:
            return None
        if (code := function.__code__) not in self.plans:
            try:
                outline = Outline.of(function) if self.splits(function) else None
            except Exception as error:
                self._unsplit(function, error)
                return None
            self.plans.setdefault(code, SplitPlan(self, outline) if outline else None)
        return self.plans[code]

    def _unsplit(self, function: FunctionType, error: Exception) -> FunctionType:
        """A driver is longer and deeper than its source, and may be past one of Python's limits."""
        self.plans[function.__code__] = None
        self.faults += [] if isinstance(error, RecursionError) else [reason_for(error)]
        return function

    def splits(self, function: object) -> bool:
        """The user's own functions. Of an installed package, only the jitted one's module."""
        if type(function) is not FunctionType or table.has_row(function):
            return False
        if purity.package_of(function) == "einloom":
            return False
        if function is self.function or purity.module_of(function) == self._home:
            return True
        return not purity.is_library(function) and not _is_installed(function.__code__.co_filename)

    def steps(self) -> list[Step]:
        """Those in the function itself. Where none was needed, what kept it from being whole."""
        return (self.main and self.main.steps()) or [self.cause]

    @property
    def main(self) -> SplitPlan | None:
        """The plan of the function itself, under any decorators."""
        return self.plan_for(inspect.unwrap(self.function))

    def decisions(self) -> list[object]:
        return [
            each for plan in [*self.plans.values()] if plan for each in [*plan.decisions.values()]
        ]

    def compiles_nothing(self) -> bool:
        return all(isinstance(x, InPython) and not x.works_on_arrays for x in self.decisions())


def _python_function(callee: Any) -> FunctionType | None:
    """The one that runs when this is called."""
    if type(callee) in (MethodType, partial):
        return _python_function(callee.func if type(callee) is partial else callee.__func__)
    call = callee if type(callee) is FunctionType else _call_of(type(callee))  # type: ignore[arg-type]
    return call if type(call) is FunctionType else None


@lru_cache(maxsize=256)
def _call_of(cls: type) -> object:
    return inspect.getattr_static(cls, "__call__", None)


def _is_installed(file: str) -> bool:
    return "-packages" in file
