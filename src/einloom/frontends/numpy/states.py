"""All that a loop's next step could depend on, in a form that shows whether it has recurred."""

import enum
from collections.abc import Collection, Iterable
from functools import partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.trace import Allocation
from einloom.frontends.numpy.traced_numbers import TracedNumber
from einloom.ops.values import point_in

_PLAIN = (int, float, complex, str, bytes, range, np.generic, np.dtype, enum.Enum, type(None))
_FIXED = (type, ModuleType, np.ufunc, frozenset, type(...))
_POINT = point_in((ir.as_index(0),) * ir.Tensor.MAX_RANK)


class HeapState:
    """`outline` spells out the objects that `roots` reach, but for what their arrays hold."""

    def __init__(self, roots: Iterable[object], counters: Collection[ir.Var]) -> None:
        self.outline: list[object] = []
        self.objects: list[Any] = []  # those whose identity matters, in order
        self.is_opaque = False  # something has a state that can't be seen, as an iterator does
        self._counters = counters
        self._held: list[object] = []  # so that no other object gets one's id
        self._numbers: dict[int, int] = {}
        self._renamed: dict[ir.Expr, ir.Expr] = {}
        pending = list(roots)
        while pending:
            parts = self._parts(item := pending.pop())
            self.outline += [type(item), len(parts)]
            pending += parts
        self.values = {each: each.value for each in self.objects if type(each) is Allocation}

    def repeats(self, earlier: "HeapState") -> bool:
        """Objects that trade places don't count, as a caller may tell them apart."""
        return self.outline == earlier.outline and all(
            new is old or id(new) not in earlier._numbers
            for new, old in zip(self.objects, earlier.objects, strict=True)
        )

    def _parts(self, item: Any) -> list[Any]:
        cls = type(item)
        if issubclass(cls, _PLAIN):
            self.outline.append(repr(item))
        elif issubclass(cls, ir.Expr):
            self.outline.append(self._canonical(item))
        elif cls is TracedNumber:
            return [item.expr]
        elif cls is slice:
            return [item.start, item.stop, item.step]
        elif issubclass(cls, tuple):
            return list(item)
        elif cls in (MethodType, BuiltinFunctionType):
            self.outline.append(item.__name__)
            return [item.__self__, getattr(item, "__func__", None)]
        elif cls not in (Array, Allocation) and (issubclass(cls, _FIXED) or _is_ours(item)):
            self.outline.append(id(item))
            self._held.append(item)
            if issubclass(cls, type) and "<locals>" in item.__qualname__:
                return [value for value in vars(item).values() if _is_data(value)]
        else:
            number = self._numbers.setdefault(id(item), len(self.objects))
            self.outline.append(number)
            if number == len(self.objects):
                self.objects.append(item)
                return self._contents(item)
        return []

    def _contents(self, item: Any) -> list[Any]:
        cls = type(item)
        if cls is Array:
            point = _POINT[: item.ndim]
            window = item.window(point) if item.window else None
            flags = item.read_only, item.is_scalar, item.legacy, item.is_weak
            return [item.buffer, item.extents, window, *flags]
        if cls is Allocation:
            self.outline += [item.param, item.value.dtype, item.value.format]
            origin = item.shadows[0] if item.shadows and not item.is_stale else None
            return [item.value.shape, item.strides or None, item.frozen, origin]
        if cls in (list, set, dict):
            return list(item.items() if cls is dict else item)
        if cls is FunctionType:
            self.outline.append(item.__code__)
            return [item.__closure__, item.__defaults__, item.__kwdefaults__, vars(item)]
        if cls is CellType:
            return [] if item == CellType() else [item.cell_contents]
        if cls is partial:
            return [item.func, item.args, item.keywords]
        # A class that was written in Python, and has no slots, keeps everything in its dict.
        if cls is SimpleNamespace or all(map(_adds_only_a_dict, cls.__mro__[:-1])):
            return [cls, getattr(item, "__dict__", None)]
        self.is_opaque = True
        return []

    def _canonical(self, expr: ir.Expr) -> ir.Expr:
        """Each step has a counter of its own. The first to be met is always spelled the same."""
        for var in sorted(expr.variables, key=lambda var: var.serial):
            if var in self._counters and var not in self._renamed:
                self._renamed[var] = _COUNTERS[len(self._renamed)]
        return ir.substitute(expr, self._renamed)


_COUNTERS = ir.Tensor("counters", ir.INDEX, (ir.Var("count"),))


def _is_data(attribute: object) -> bool:
    return not hasattr(type(attribute), "__get__") and not issubclass(type(attribute), type)


def _is_ours(item: object) -> bool:
    """A stand-in for a library, or for an object that traced code can't change."""
    module = item.__module__ if type(item) is FunctionType else type(item).__module__
    return str(module).startswith("einloom.")


def _adds_only_a_dict(cls: type) -> bool:
    return "__module__" in vars(cls) and not vars(cls).get("__slots__") and _is_mutable(cls)


def _is_mutable(cls: type) -> bool:
    """As no class that is written in C is."""
    return not cls.__flags__ & 1 << 8
