"""SciPy's solvers spend their time in a function that they are given, so that is split too."""

from collections.abc import Callable
from functools import wraps
from types import FunctionType, MethodType
from typing import Any

from einloom.frontends.numpy.purity import module_of

Function = Callable[..., Any]

# These only call their first argument. Other libraries may keep it, compare it or read its code.
_SOLVERS = ("scipy.optimize.", "scipy.integrate.")


def is_solver(function: object) -> bool:
    return type(function) is FunctionType and module_of(function).startswith(_SOLVERS)


def calling_back(solver: Function, enter: Callable[[Function], Function]) -> Function:
    """The solver, with `enter` applied to its callback at each of the callback's calls."""

    def solve(*args: Any, **kwargs: Any) -> Any:
        is_sent_away = "workers" in kwargs
        if not args or type(args[0]) not in (FunctionType, MethodType) or is_sent_away:
            return solver(*args, **kwargs)
        callback, *rest = args
        return solver(wraps(callback)(lambda *a, **k: enter(callback)(*a, **k)), *rest, **kwargs)

    return solve
