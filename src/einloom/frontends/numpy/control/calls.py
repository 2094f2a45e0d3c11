"""Calls in rewritten code: what is called in a function's place, and what it may change."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    GeneratorType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
)
from typing import Any

import numpy as np

from einloom.frontends.numpy import builtins, table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control import effort, prelude
from einloom.frontends.numpy.control.lists import READING, ListView
from einloom.frontends.numpy.control.mixed_numbers import dtype_of
from einloom.frontends.numpy.control.objects import CONTAINERS, changing, created, used
from einloom.frontends.numpy.control.operators import by_class
from einloom.frontends.numpy.control.rewriting import RUNTIME, is_rewritten
from einloom.frontends.numpy.control.rows import rows_in
from einloom.frontends.numpy.control.sequences import NUMBERING, Comprehension, Numbered
from einloom.frontends.numpy.libraries import LibraryFunction, original
from einloom.frontends.numpy.proxies import StandIn
from einloom.frontends.numpy.trace import current, refuse
from einloom.frontends.numpy.traced_numbers import cases_of
from einloom.ir.records import record

_CHANGING_MODULES = {"_heapq", "_bisect", "_operator"}
_PYTHONS = tuple(map(np.dtype, (bool, int, float, complex)))
_BY_CLASS = (abs, divmod, pow, round, isinstance, str, repr, format)


def unrolled(items: Iterable[Any]) -> Iterator[Any]:
    current().journal.iterating(items)
    return effort.unrolled(items)


def listed(items: Comprehension) -> Any:
    return prelude.call(prelude.extended, created([]), items)


@record
class _Private:
    """An iterator that nothing else can see, so it doesn't matter how far a loop takes it."""

    items: Iterable[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)


def sequence(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    numbering = NUMBERING.get(id(original(function)))
    if numbering and (items := numbering(*args, **kwargs)):
        return items
    items = call(function, *[[*x] if type(x) is Numbered else x for x in args], **kwargs)
    is_private = numbering and not any(hasattr(type(arg), "__next__") for arg in args)
    return _Private(items) if is_private and type(items) is not range else items


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace, replaced = current(), builtins.replacement(function)
    if replaced:
        result = replaced(*map(used, args), **kwargs)
        if result is not NotImplemented:
            return result
    args = tuple(created(iter(x)) if type(x) is Comprehension else x for x in args)
    callee = trace.callee(function)
    if _only_passes_on(callee):
        result = callee(*args, **kwargs)
        return created(result) if type(result) is GeneratorType else _if_new(function, result, args)
    if trace.journal.checkpoints and _is_users(callee):
        refuse(f"{callee.__name__}, which has no source, in a loop or a branch")
    _note_changes(function, args)
    args, kwargs = _opened(args), {key: _opened(value) for key, value in kwargs.items()}
    result = _called(callee, args, kwargs)
    if hasattr(type(result), "__next__") and not any(result is arg for arg in args):
        for arg in args:
            trace.journal.iterating(arg)
        return created(result)
    return _if_new(function, result, args)


def _function_of(callee: Any) -> FunctionType | None:
    function = callee.__func__ if type(callee) is MethodType else callee
    return function if type(function) is FunctionType else None


def _is_users(callee: Any) -> bool:
    return (function := _function_of(callee)) is not None and RUNTIME in function.__globals__


def _only_passes_on(callee: Any) -> bool:
    """Whether its arguments go to rewritten code, or only into a container."""
    if issubclass(type(callee), StandIn):
        return True
    if type(callee) is type:
        return issubclass(callee, tuple) and callee is not tuple
    function = _function_of(callee)
    return function is not None and is_rewritten(function.__code__)


def _if_new(function: Any, result: Any, args: Sequence[Any]) -> Any:
    is_copy = type(function) in (BuiltinFunctionType, MethodType) and function.__name__ == "copy"
    is_new = isinstance(function, type) or function is sorted or is_copy
    return created(result) if is_new and not any(result is arg for arg in args) else result


def _note_changes(function: Any, args: Sequence[Any]) -> None:
    kind = type(function)
    first: Any = args[0] if args else None
    if kind in (BuiltinFunctionType, MethodWrapperType):
        if issubclass(type(owner := used(function.__self__)), CONTAINERS):
            if function.__name__ not in READING:
                changing(owner)
            return
        if function is setattr:
            changing(first)
    elif kind is not MethodDescriptorType:
        return
    is_changing = kind is MethodDescriptorType or function.__module__ in _CHANGING_MODULES
    if is_changing and issubclass(type(first), CONTAINERS):
        changing(ListView(first).unpacked() if rows_in(first) else first)


def _leaves(value: Any, depth: int = 3) -> Iterator[Any]:
    """The value, or what nested lists and tuples of it hold."""
    if type(value) in (list, tuple) and depth and not rows_in(value):
        for item in value:
            yield from _leaves(item, depth - 1)
    else:
        yield value


def _with_leaves(value: Any, leaves: Iterator[Any], depth: int = 3) -> Any:
    """A container is replaced only if something in it is."""
    if type(value) not in (list, tuple) or not depth or rows_in(value):
        return next(leaves)
    items = [_with_leaves(item, leaves, depth - 1) for item in value]
    return value if all(a is b for a, b in zip(items, value, strict=True)) else type(value)(items)


def _opened(value: Any) -> Any:
    """For code that knows nothing of `Maybe` or of `Rows`."""
    return _with_leaves(value, map(used, _leaves(value)))


def _called(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = (*args, *kwargs.values())
    leaves = [*_leaves(given)]
    if not (any(map(cases_of, leaves)) and _class_matters(callee, leaves)):
        return callee(*args, **kwargs)

    def apply(*definite: Any) -> Any:
        values = _with_leaves(given, iter(definite))
        return callee(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

    return by_class(apply, *leaves)


def _class_matters(callee: Any, leaves: Sequence[Any]) -> bool:
    """To NumPy, Python's float and its own differ only beside an array of a narrower type."""
    function = callee.func if type(callee) is partial else callee
    if not (getattr(function, "__module__", None) or "").startswith("einloom."):
        return any(function is each for each in _BY_CLASS)
    if type(function) is not LibraryFunction and function is not table.run:
        return type(getattr(function, "__self__", None)) is not ListView
    is_narrow = any(type(x) is Array and np.dtype(x.dtype) not in _PYTHONS for x in leaves)
    return is_narrow or any(len({dtype_of(c.cls) for c in cases_of(x)}) > 1 for x in leaves)
