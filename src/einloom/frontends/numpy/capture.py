"""Translates all that a function can reach into stand-ins, recording how to check it again.

NumPy's protocols never see `np.zeros` or a captured array, and patching NumPy would break other
threads. So a copy of the function runs, whose globals, closure and defaults are translated.
"""

from __future__ import annotations

import builtins
import enum
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.frontends.numpy import libraries, parameters, table
from einloom.frontends.numpy.builtins import REPLACED
from einloom.frontends.numpy.control import runtime
from einloom.frontends.numpy.control.rewriting import RUNTIME, rewritten
from einloom.frontends.numpy.operands import FEW_NUMBERS, is_literal
from einloom.frontends.numpy.proxies import UNSET, Numbers, Origin, Proxy, side_effect
from einloom.frontends.numpy.trace import Source, Tracer, refusal
from einloom.frontends.numpy.traced_numbers import Traced

_STATIC = (str, bytes, bool, range, slice, frozenset, np.dtype, enum.Enum, ir.Format)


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
            self._by_source[source] = self._translate(value, source, name, argument)
        return self._by_source[source]

    def fixed(self, value: Any, name: str = "function") -> Any:
        """The stand-in for an object that every call will meet."""
        return self.translate(value, self.trace.constant(value), name)

    def check_unchanged(self, location: ir.Location | None) -> None:
        for name, is_unchanged in self._unchanged:
            if not is_unchanged():
                raise ir.TraceError(side_effect(name), location)

    def _translate(self, value: Any, source: Source, name: str, argument: bool) -> Any:
        trace, cls = self.trace, type(value)
        if isinstance(value, Traced):
            raise refusal(f"{name} is a traced value that outlived its call; return it instead")
        if isinstance(value, np.ndarray):
            return parameters.dense_parameter(trace, value, source, name)
        if storage.is_sparse(value):
            return parameters.sparse_parameter(trace, value, source, name)
        if storage.is_foreign(value):
            self._same(cls, f"type({source})")
            return self._translate(
                *parameters.borrow(trace, value, source, name, argument), name, False
            )
        if _is_machine_number(value) and (argument or trace.history.varies(source, _Is(value))):
            return parameters.number_parameter(trace, value, source, name)
        if value is None or cls is object or _is_machine_number(value):
            return self._same(value, source)
        if isinstance(value, (*_STATIC, int, float, np.generic)):
            self._same(cls, f"type({source})")
            trace.guard(f"{source} == {trace.constant(value)}")
            return libraries.from_library(value) if isinstance(value, np.dtype) else value
        if cls is set:
            trace.guard(f"{source} == {trace.constant(frozenset(value))}")
            return frozenset(value)
        if isinstance(value, tuple):
            return self._sequence(value, source, name, argument)
        if id(value) in self._by_identity:
            _, first_source, stand_in = self._by_identity[id(value)]
            trace.guard(f"{source} is {first_source}")
            return stand_in
        stand_in = self._compound(value, source, name, argument)
        return self._remember(value, source, stand_in)

    def _compound(self, value: Any, source: Source, name: str, argument: bool) -> Any:
        if type(value) is list:
            return self._sequence(value, source, name, argument)
        if type(value) in (dict, OrderedDict, defaultdict):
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
        if hasattr(type(value), "cache_info"):
            return self.translate(value.__wrapped__, f"{source}.__wrapped__", name)
        usable = callable(value) or isinstance(value, (ModuleType, *table.SUBSCRIPTED))
        if usable and libraries.is_library(value):
            return libraries.from_library(self._same(value, source))
        if isinstance(value, FunctionType):
            return self._function(value, source, name)
        if isinstance(value, type) and issubclass(value, tuple | BaseException | enum.Enum):
            return self._same(value, source)
        if libraries.package_of(value) == "logging":  # like `print`, it runs while tracing
            return self._same(value, source)
        if hasattr(type(value), "__array__"):
            raise refusal(f"{name} is a {type(value).__name__}; pass np.asarray({name})")
        self._same(value if isinstance(value, type) else type(value), _class_source(value, source))
        return Proxy(Origin(self, value, source, name))

    def _same(self, value: Any, source: Source) -> Any:
        if source != (constant := self.trace.constant(value)):
            self.trace.guard(f"{source} is {constant}")
        return value

    def _remember(self, value: object, source: Source, stand_in: Any) -> Any:
        self._by_identity[id(value)] = (value, source, stand_in)
        return stand_in

    def _sequence(self, items: Sequence[Any], source: Source, name: str, argument: bool) -> Any:
        self._same(type(items), f"type({source})")
        if type(items) is list and len(items) > FEW_NUMBERS and is_literal(items):
            return Numbers(Origin(self, items, source, name), argument)
        self.trace.guard(f"len({source}) == {len(items)}")
        copy = [
            self.translate(item, f"{source}[{place}]", f"{name}[{place}]", argument)
            for place, item in enumerate(items)
        ]
        if isinstance(items, tuple):
            return tuple.__new__(type(items), copy) if hasattr(items, "_fields") else tuple(copy)
        self._watch(name, lambda: copy)
        self.trace.containers.append(copy)
        return copy

    def _mapping(self, items: dict[Any, Any], source: Source, name: str, argument: bool) -> Any:
        self._same(type(items), f"type({source})")
        self.trace.guard(f"[*{source}] == {self.trace.constant([*items])}")
        copy = items.copy()
        for key, item in items.items():
            text = repr(key) if type(key) in (str, int) else self.trace.constant(key)
            copy[key] = self.translate(item, f"{source}[{text}]", f"{name}[{key!r}]", argument)
        self._watch(name, lambda: [*copy, *copy.values()])
        self.trace.containers.append(copy)
        return copy

    def _watch(self, name: str, contents: Callable[[], Sequence[object]]) -> None:
        before = list(map(_Is, contents()))
        self._unchanged.append((name, lambda: before == list(map(_Is, contents()))))

    def _function(self, function: FunctionType, source: Source, name: str) -> FunctionType:
        """A copy. Any function with the same code will do later, such as a lambda made anew."""
        if isinstance(function.__globals__, Globals):
            return function  # the traced code defined it
        code, known = function.__code__, source == self.trace.constant(function)
        if not known:
            self._same(code, f"{source}.__code__")
            self._same(function.__globals__, f"{source}.__globals__")
        cells = tuple(CellType() for _ in code.co_freevars)
        new = rewritten(code) if self.trace.captures else code
        copy = FunctionType(new, self.globals_of(function), function.__name__, None, cells)
        self._remember(function, source, copy)
        for place, (variable, cell) in enumerate(zip(code.co_freevars, cells, strict=True)):
            original = (function.__closure__ or ())[place]
            holder = self.trace.constant(original) if known else f"{source}.__closure__[{place}]"
            self._fill(cell, original, f"{holder}.cell_contents", variable)
        for part in ("__defaults__", "__kwdefaults__"):
            if (defaults := getattr(function, part)) is not None:
                setattr(copy, part, self.translate(defaults, f"{source}.{part}", name))
        return copy

    def _fill(self, cell: CellType, original: CellType, source: Source, name: str) -> None:
        try:
            contents = original.cell_contents
        except ValueError:  # not bound yet, so the copy's isn't either
            return
        if (
            name == "__class__"
        ):  # `super()` needs the class itself, and then runs its bases as they are
            self.guard_methods(contents.__mro__[1:])
            cell.cell_contents = contents
        else:
            cell.cell_contents = self.translate(contents, source, name)
            self._watch(name, lambda: [cell.cell_contents])

    def globals_of(self, function: FunctionType) -> Globals:
        key = id(function.__globals__)
        if key not in self._globals:
            copy = self._globals[key] = Globals(self, function.__globals__)
            self._unchanged.append(("a global variable", copy.is_unchanged))
        return self._globals[key]

    def guard_methods(self, classes: Sequence[type]) -> None:
        """For methods that will run uncopied: checks the globals that they name."""
        members = [
            m for cls in classes if not libraries.is_library(cls) for m in vars(cls).values()
        ]
        for member in members:
            method = getattr(member, "fget", None) or getattr(member, "__func__", member)
            if isinstance(method, FunctionType):
                for name in method.__code__.co_names:
                    if name in method.__globals__:
                        source = f"{self.trace.constant(method.__globals__)}[{name!r}]"
                        self._same(method.__globals__[name], source)


class Globals(dict[str, Any]):
    """A module's globals, each translated when it is first read."""

    def __init__(self, capture: Capture, original: dict[str, Any]) -> None:
        super().__init__({k: original[k] for k in ("__name__", "__package__") if k in original})
        self["__builtins__"] = {**vars(builtins), "__import__": self._import}
        self[RUNTIME] = runtime
        self._capture, self._original, self._given = capture, original, dict(self)

    def __missing__(self, name: str) -> Any:
        trace = self._capture.trace
        namespace = trace.constant(self._original)
        if name in self._original:
            value = self._capture.translate(self._original[name], f"{namespace}[{name!r}]", name)
        else:
            trace.guard(f"{name!r} not in {namespace}")
            value = {"type": self._type, **REPLACED}.get(name) or vars(builtins)[name]
        self[name] = self._given[name] = value
        return value

    def _type(self, *args: Any) -> Any:
        return self._capture.fixed(args[0].__class__, "type") if len(args) == 1 else type(*args)

    def _import(self, *args: Any) -> Any:
        return self._capture.fixed(__import__(*args), args[0])

    def is_unchanged(self) -> bool:
        written = [
            name for name, value in self.items() if self._given.get(name, UNSET) is not value
        ]
        return written in ([], ["__warningregistry__"])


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
