"""Translates all that a function can reach into stand-ins, recording how to check it again.

NumPy's protocols never see `np.zeros` or a captured array, and patching NumPy would break other
threads. So a copy of the function runs, whose globals, closure and defaults are translated.
"""

from __future__ import annotations

import enum
import inspect
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.frontends.newer_pythons import FROZEN_DICTS
from einloom.frontends.numpy import class_tests, libraries, parameters, proxies, purity, table
from einloom.frontends.numpy.namespaces import Globals
from einloom.frontends.numpy.operands import FEW_NUMBERS, is_literal
from einloom.frontends.numpy.proxies import Numbers, Opaque, Origin, Proxy, StandIn
from einloom.frontends.numpy.refusals import NeedsPython, needs_python, side_effect, too_costly
from einloom.frontends.numpy.trace import Source, Tracer, refusal
from einloom.frontends.numpy.traced_numbers import Traced

_STATIC = (str, bytes, bool, range, slice, frozenset, np.dtype, enum.Enum, ir.Format)
_SAMPLED = 1000  # items of a list, which tell that it is one of numbers
_MOST_VALUES = 2000  # each takes a guard or a parameter, and Python would be faster than more
_CHANGING = {
    *("append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse", "setdefault"),
    *("sort", "update", "add", "discard"),
}


class Inlined:
    """A callable that, inside a trace, stands for another: a jitted function, for its source."""

    def inlined(self, translate: Callable[[Any], Any]) -> Any:
        raise NotImplementedError


class Capture:
    def __init__(self, trace: Tracer) -> None:
        self.trace = trace
        self._by_source: dict[Source, Any] = {}
        self._by_identity: dict[int, tuple[Any, Source, Any]] = {}
        self._globals: dict[int, Globals] = {}
        self._unchanged: list[tuple[str, Callable[[], bool]]] = []

    def translate(self, value: Any, source: Source, name: str, argument: bool = False) -> Any:
        """The stand-in for `value`, which later calls will find at `source`."""
        if source not in self._by_source:
            if len(self._by_source) > _MOST_VALUES and not self.trace.is_strict:
                raise needs_python(too_costly(name))
            stand_in = self._by_source[source] = self._translate(value, source, name, argument)
            if stand_in is not value and not _is_machine_number(value):
                self.trace.origins.setdefault(id(stand_in), (stand_in, source))
        return self._by_source[source]

    def fixed(self, value: Any, name: str = "function", as_root: bool = True) -> Any:
        """The stand-in for an object that every call will meet.

        A function is traced through even if it is a library's, unless it is in the table.
        """
        source = self.trace.constant(value)
        is_python = type(value) is FunctionType
        is_root = as_root and is_python and source not in self._by_source
        if is_root and not (purity.is_library(value) and table.has_row(value)):
            self._by_source[source] = self._function(value, source, name)
        return self.translate(value, source, name)

    def callee(self, function: Any) -> Any:
        """What traced code calls in place of `function`, which it may have found in any way."""
        cls = type(function)
        if issubclass(cls, StandIn) or not callable(function):
            return function
        if function is np.ndarray:
            from einloom.frontends.numpy.ops.layouts import new_array

            return new_array
        if cls is MethodType:
            return MethodType(self.callee(function.__func__), function.__self__)
        if cls is FunctionType and isinstance(function.__globals__, Globals):
            self._check_lines(function.__code__)
            return function
        owner = getattr(function, "__self__", None) if cls is type(len) else None
        if id(owner) in self.trace.containers and function.__name__ in _CHANGING:
            raise needs_python(side_effect(self.trace.containers[id(owner)]))
        if purity.module_of(function).startswith("einloom.") or purity.is_pure_python(function):
            return function
        if isinstance(owner, np.generic | np.dtype) or cls is partial:
            return function
        return self.fixed(function, table.name_of(function), as_root=False)

    def _check_lines(self, code: CodeType) -> None:
        """A helper in which calls have bailed out is left to be split."""
        for place, reason in self.trace.history.avoided.items():
            is_inside = place.file == code.co_filename and any(
                line == place.line for _, _, line in code.co_lines()
            )
            if is_inside:
                raise needs_python(f"in {code.co_name}, {reason}")

    @staticmethod
    def is_method(member: object) -> bool:
        return isinstance(member, FunctionType | Inlined)

    def check_unchanged(self, location: ir.Location | None) -> None:
        for name, is_unchanged in self._unchanged:
            if not is_unchanged():
                raise NeedsPython(side_effect(name), location)

    def _translate(self, value: Any, source: Source, name: str, argument: bool) -> Any:
        trace, cls = self.trace, type(value)
        if isinstance(value, Traced):
            raise refusal(f"{name} is a traced value that outlived its call; return it instead")
        if isinstance(value, np.ndarray):
            if reason := parameters.obstacle(value, name, self.trace.is_strict):
                self._same(value.dtype, f"{source}.dtype")
                return self._opaque(value, source, reason)
            return parameters.dense_parameter(trace, value, source, name)
        if storage.is_sparse(value):
            if cls is not storage.SparseTensor and value.dtype.name not in ir.ALL_DTYPES:
                self._same(value.dtype, f"{source}.dtype")
                return self._opaque(value, source, f"{name} is an array of {value.dtype}")
            return parameters.sparse_parameter(trace, value, source, name)
        if storage.is_foreign(value) and trace.history.is_part:
            return self._opaque(
                value, source, f"{name} is a {cls.__name__}, which Python also uses"
            )
        if storage.is_foreign(value):
            self._same(cls, f"type({source})")
            return self._translate(
                *parameters.borrow(trace, value, source, name, argument), name, False
            )
        if _is_machine_number(value) and (argument or trace.history.varies(source, _Is(value))):
            return parameters.number_parameter(trace, value, source, name)
        if value is None or value is ... or cls is object or _is_machine_number(value):
            return self._same(value, source)
        if isinstance(value, (*_STATIC, int, float, np.generic)):
            self._same(cls, f"type({source})")
            trace.guard(f"{source} == {trace.constant(value)}")
            return libraries.from_library(value) if isinstance(value, np.dtype) else value
        if isinstance(value, tuple) and _is_plain(cls):
            return self._sequence(value, source, name, argument)
        if id(value) in self._by_identity:
            _, first_source, stand_in = self._by_identity[id(value)]
            trace.guard(f"{source} is {first_source}")
            return stand_in
        stand_in = self._compound(value, source, name, argument)
        return self._remember(value, source, stand_in)

    def _compound(self, value: Any, source: Source, name: str, argument: bool) -> Any:
        if type(value) is set:
            self.trace.guard(f"{source} == {self.trace.constant(frozenset(value))}")
            copy = self._copied({*value}, name)
            self._unchanged.append((name, lambda: copy == value))
            return copy
        if type(value) is list:
            return self._sequence(value, source, name, argument)
        if type(value) in (dict, OrderedDict, defaultdict, *FROZEN_DICTS):
            return self._mapping(value, source, name, argument)
        if isinstance(value, Inlined):
            self._same(value, source)
            return value.inlined(self.fixed)
        if isinstance(value, MethodType):
            function = self.translate(value.__func__, f"{source}.__func__", name)
            return MethodType(function, self.translate(value.__self__, f"{source}.__self__", name))
        if isinstance(value, partial):
            function, args, keywords = (
                self.translate(getattr(value, part), f"{source}.{part}", name)
                for part in ("func", "args", "keywords")
            )
            return partial(function, *args, **keywords)
        if hasattr(type(value), "cache_info") and self.trace.is_strict:
            return self.translate(value.__wrapped__, f"{source}.__wrapped__", name)
        if self.trace.history.is_muted and purity.only_reports(value):
            return _Muted()
        is_module = self.trace.history.standalone and not self.trace.history.on_gpu
        if is_module and purity.only_reports(value):
            return self._same(value, source)
        if isinstance(value, (ModuleType, type, FunctionType, *table.SUBSCRIPTED)):
            return self._code(value, source, name)
        return self._object(value, source, name)

    def _code(self, value: Any, source: Source, name: str) -> Any:
        if purity.package_of(value) == "numba" and value.__name__ == "prange":
            self._same(value, source)
            return range  # as it is outside Numba
        if purity.is_library(value):
            stand_in = libraries.from_library(self._same(value, source))
            if type(stand_in) is not Opaque or not isinstance(value, ModuleType):
                return stand_in
        elif isinstance(value, FunctionType):
            return self._function(value, source, name)
        elif isinstance(value, type) and issubclass(value, tuple | BaseException | enum.Enum):
            if issubclass(value, tuple) and not _is_plain(value):
                return self._opaque(value, source, f"making a {name} can't be compiled")
            return self._same(value, source)
        return Proxy(Origin(self, self._same(value, source), source, name))

    def _object(self, value: Any, source: Source, name: str) -> Any:
        cls = type(value)
        if (cls.__module__, cls.__name__) == ("torch", "dtype"):  # it would equal no traced one
            raise needs_python(f"{name} is PyTorch's type, and not NumPy's")
        if hasattr(cls, "__array__"):
            reason = f"{name} is {purity.package_of(cls)}'s {cls.__name__}, and not a NumPy array"
            return self._opaque(value, source, reason)
        if cls is SimpleNamespace or cls.__name__ == "Namespace" or not purity.is_library(cls):
            self._same(cls, f"type({source})")
            return Proxy(Origin(self, value, source, name))
        is_bound = not isinstance(getattr(value, "__self__", None), ModuleType | np.ufunc | None)
        if callable(value) and not is_bound and not hasattr(cls, "cache_info"):
            return libraries.from_library(self._same(value, source))
        kind = "" if callable(value) else f", a {cls.__name__},"
        return self._opaque(value, source, f"{name}{kind} can't be compiled")

    def _opaque(self, value: object, source: Source, reason: str) -> Opaque:
        self._same(value if isinstance(value, type) else type(value), _class_source(value, source))
        return Opaque(value, reason)

    def _same(self, value: Any, source: Source) -> Any:
        if source != (constant := self.trace.constant(value)):
            self.trace.guard(f"{source} is {constant}")
        return value

    def _remember(self, value: object, source: Source, stand_in: Any) -> Any:
        self._by_identity[id(value)] = (value, source, stand_in)
        return stand_in

    def _sequence(self, items: Sequence[Any], source: Source, name: str, argument: bool) -> Any:
        self._same(type(items), f"type({source})")
        if type(items) is list and len(items) > FEW_NUMBERS and is_literal(items[:_SAMPLED]):
            return Numbers(Origin(self, items, source, name), argument)
        if len(items) > proxies.MOST_ITEMS and not self.trace.is_strict:
            return Opaque(items, too_costly(name))
        self.trace.guard(f"len({source}) == {len(items)}")
        copy = [
            self.translate(item, f"{source}[{place}]", f"{name}[{place}]", argument)
            for place, item in enumerate(items)
        ]
        if isinstance(items, tuple):
            return tuple.__new__(type(items), copy) if hasattr(items, "_fields") else tuple(copy)
        self._watch(name, lambda: copy)
        return self._copied(copy, name)

    def _mapping(self, items: dict[Any, Any], source: Source, name: str, argument: bool) -> Any:
        self._same(type(items), f"type({source})")
        if len(items) > proxies.MOST_ITEMS and not self.trace.is_strict:
            return Opaque(items, too_costly(name))
        self.trace.guard(f"[*{source}] == {self.trace.constant([*items])}")
        copy = items.copy() if isinstance(items, dict) else {**items}
        for key, item in items.items():
            text = repr(key) if type(key) in (str, int) else self.trace.constant(key)
            copy[key] = self.translate(item, f"{source}[{text}]", f"{name}[{key!r}]", argument)
        if type(items) in FROZEN_DICTS:
            return type(items)(copy)
        self._watch(name, lambda: [*copy, *copy.values()])
        return self._copied(copy, name)

    def _copied(self, copy: Any, name: str) -> Any:
        self.trace.containers[id(copy)] = name
        return copy

    def _watch(self, name: str, contents: Callable[[], Sequence[object]]) -> None:
        before = list(map(_Is, contents()))
        self._unchanged.append((name, lambda: before == list(map(_Is, contents()))))

    def _function(self, function: FunctionType, source: Source, name: str) -> Any:
        """A copy. Any function with the same code will do later, such as a lambda made anew."""
        if isinstance(function.__globals__, Globals):
            return function  # the traced code defined it
        code, known = function.__code__, source == self.trace.constant(function)
        if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            return self._opaque(function, source, f"{code.co_name} is an async function")
        if code.co_exceptiontable and not self.trace.is_strict and not _has_source(code):
            return self._opaque(function, source, f"{name} handles exceptions, and has no source")
        if class_tests.has_foreign_arrays() and class_tests.asks_directly(code):
            raise class_tests.foreign_class()
        if not known:
            self._same(code, f"{source}.__code__")
            self._same(function.__globals__, f"{source}.__globals__")
        cells = tuple(CellType() for _ in code.co_freevars)
        new = _rewritten(code) if self.trace.captures else code
        copy = FunctionType(new, self.globals_of(function), function.__name__, None, cells)
        self._remember(function, source, copy)
        for place, (variable, cell) in enumerate(zip(code.co_freevars, cells, strict=True)):
            original = (function.__closure__ or ())[place]
            holder = self.trace.constant(original) if known else f"{source}.__closure__[{place}]"
            self._fill(cell, original, f"{holder}.cell_contents", variable)
        for part in ("__defaults__", "__kwdefaults__"):
            if (defaults := getattr(function, part)) is not None:
                setattr(copy, part, self.translate(defaults, f"{source}.{part}", name))
        for key in [key for key in vars(function) if not key.startswith("__")]:
            vars(copy)[key] = self.translate(vars(function)[key], f"{source}.{key}", key)
        self._watch(f"an attribute of {name}", lambda: [*vars(copy).values()])
        return copy

    def _fill(self, cell: CellType, original: CellType, source: Source, name: str) -> None:
        try:
            contents = original.cell_contents
        except ValueError:  # not bound yet, so the copy's isn't either
            return
        cell.cell_contents = self.translate(contents, source, name)
        self._watch(name, lambda: [cell.cell_contents])

    def globals_of(self, function: FunctionType) -> Globals:
        key = id(function.__globals__)
        if key not in self._globals:
            copy = self._globals[key] = Globals(self, function.__globals__)
            self._unchanged.append(("a global variable", copy.is_unchanged))
        return self._globals[key]


def _has_source(code: CodeType) -> bool:
    from einloom.frontends.numpy.source import definition_of

    return definition_of(code) is not None


def _rewritten(code: CodeType) -> CodeType:
    from einloom.frontends.numpy.control.rewriting import rewritten

    return rewritten(code)


def _is_plain(cls: type) -> bool:
    """Of a tuple's class: nothing of the user's runs but through a call, which is translated."""
    members = [item for base in cls.__mro__[:-2] for item in vars(base).items()]
    return (cls is tuple or hasattr(cls, "_fields")) and not any(
        isinstance(member, property)
        or (name.startswith("__") and _is_users(getattr(member, "__func__", member)))
        for name, member in members
    )


def _is_users(member: object) -> bool:
    home = member.__globals__.get("__name__", "") if isinstance(member, FunctionType) else "typing"
    return not home.startswith(("collections", "namedtuple_", "typing"))


class _Muted:
    """Stands for `print`, a logger or their like, and does nothing."""

    def __getattr__(self, name: str) -> _Muted:
        return self

    def __call__(self, *args: object, **kwargs: object) -> _Muted:
        return self


class _Is:
    """Compares by identity."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Is) and self.value is other.value


def _is_machine_number(value: object) -> bool:
    if isinstance(value, np.generic) and not isinstance(value, np.bool_):
        return value.dtype.name in ir.ALL_DTYPES
    if type(value) is int:
        return abs(value) <= sys.maxsize
    return type(value) in (float, complex)


def _class_source(value: object, source: Source) -> Source:
    return source if isinstance(value, type) else f"type({source})"
