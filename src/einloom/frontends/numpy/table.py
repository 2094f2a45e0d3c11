"""The table of operations that compile. The modules of `ops` fill it."""

import inspect
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

import numpy as np

from einloom.frontends.numpy.trace import ACTIVE, refusal

Row = Callable[..., Any]
R = TypeVar("R", bound=Row)

FUNCTIONS: dict[object, Row] = {}  # by the NumPy function that each stands for
METHODS: dict[str, Row] = {}
ATTRIBUTES: dict[str, Row] = {}
CREATORS: set[object] = set()  # the functions that make an array out of none
SUBSCRIPTED: set[type] = set()  # the classes of the keys that are indexed, not called
WRITERS: set[Row] = set()  # the rows that see to `out=` themselves
CLASSED: set[Row] = set()  # those that take operands in their classes
# What enters the rows of a module that is too slow to import, once the user has imported it.
DEFERRED: dict[str, Callable[[ModuleType], None]] = {}


class Intercepting:
    """An operand that decides what each row does with it."""

    def intercept(self, row: Row, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class Classed:
    """An array whose class may give operations a meaning of its own, as SciPy's classes do."""

    @property
    def has_own_rules(self) -> bool:
        raise NotImplementedError


def has_own_rules(operand: object) -> bool:
    """Of an array, or of any in a sequence of them."""
    items = operand if type(operand) in (list, tuple) else (operand,)
    return any(isinstance(x, Classed) and x.has_own_rules for x in items)  # type: ignore[attr-defined]


def implements(*functions: object, method: str = "", attribute: str = "") -> Callable[[R], R]:
    """Enters a row for NumPy's `functions`, and for the array method or attribute named."""

    def enter(row: R) -> R:
        FUNCTIONS.update(dict.fromkeys(functions, row))
        METHODS.update(dict.fromkeys(method.split(), row))
        ATTRIBUTES.update(dict.fromkeys(attribute.split(), row))
        return row

    return enter


def creates(*functions: object) -> Callable[[R], R]:
    CREATORS.update(functions)
    return implements(*functions)


def fill() -> None:
    """Enters the rare rows too."""
    import_module("einloom.frontends.numpy.ops.rare")


def has_member(name: str) -> bool:
    if name not in METHODS and name not in ATTRIBUTES:
        fill()
    return name in METHODS or name in ATTRIBUTES


def has_row(function: object) -> bool:
    if function not in FUNCTIONS:
        fill()
        for name, enter in list(DEFERRED.items()):
            if sys.modules.get(name):
                enter(import_module(name))  # which waits, if another thread is still importing it
                DEFERRED.pop(name, None)
    return function in FUNCTIONS


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    prefix = getattr(owner, "__name__", None) or getattr(function, "__module__", None)
    name = getattr(function, "__name__", type(function).__name__)
    return f"{prefix.partition('._')[0]}.{name}" if prefix else name


def unsupported(what: str) -> Exception:
    return refusal(
        f"{what} can't be compiled\n  do it outside the jitted function, and pass the result in"
    )


def bound(row: Row, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The row's result. Arguments that it doesn't take are a refusal."""
    try:
        return row(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        reason = str(error).partition("() ")[2]
        raise refusal(f"this form of {name} can't be compiled: it {reason}") from None


def run(row: Row, name: str, *args: Any, **kwargs: Any) -> Any:
    """Runs a row. Every row takes `out=`, which is handled here."""
    if (trace := ACTIVE.get()) is None:
        return _run(row, name, args, kwargs)
    operands = (*args, *kwargs.values())
    return trace.library_call(name, operands, partial(_run, row, name, args, kwargs))


def _run(row: Row, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    for operand in (*args, *kwargs.values()):
        if isinstance(operand, Intercepting):
            return operand.intercept(row, name, args, kwargs)
    if row not in CLASSED and any(map(has_own_rules, (*args, *kwargs.values()))):
        from einloom.frontends.numpy.classes import run_by_class

        return run_by_class(row, name, args, kwargs)
    out = None if row in WRITERS else kwargs.pop("out", None)
    result = bound(row, name, args, kwargs)
    if out is None:
        return result
    return result.copy_into(out[0] if isinstance(out, tuple) else out, name)


@cache
def _from_out_on(function: Any, count: int) -> list[str]:
    """The names of `out` and of what follows it, among so many positional arguments."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    has_out = "out" in names[:count] and count <= len(names) and not isinstance(function, np.ufunc)
    return names[names.index("out") : count] if has_out else []


def call(function: object, /, *args: Any, **kwargs: Any) -> Any:
    if not has_row(function):
        raise unsupported(name_of(function))
    if len(args) > 2 and len(names := _from_out_on(function, len(args))) > 0:
        args, kwargs = (
            args[: -len(names)],
            kwargs | dict(zip(names, args[-len(names) :], strict=True)),
        )
    return run(FUNCTIONS[function], name_of(function), *args, **kwargs)
