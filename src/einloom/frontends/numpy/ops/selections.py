"""`x[mask]`, whose length isn't known. It is kept as all of `x` with the mask beside it.

That serves for arithmetic on it, for reducing it, and for assigning it through the same mask.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, add_operators, as_weak
from einloom.frontends.numpy.constants import known_values
from einloom.frontends.numpy.operands import (
    ArrayLike,
    as_array,
    as_axes,
    constant_array,
    converted,
    provided,
)
from einloom.frontends.numpy.ops.slices import ALL
from einloom.frontends.numpy.ops.ufuncs import ELEMENTWISE, elementwise, where
from einloom.frontends.numpy.ops.views import expand_dims
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import Traced
from einloom.ops.values import point_in

_EXTREMES = ("max", "min", "amax", "amin")
_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "any", "all", *_EXTREMES)


@dataclass(eq=False)
class Selection(Traced, ArrayLike, table.Intercepting):
    whole: Array
    mask: Array
    first: int  # the first axis of `whole` that the mask covers
    location: ir.Location | None

    __array_priority__ = 100.0

    def as_array(self) -> Array:
        """Only a mask that is a constant selects a known shape."""
        if (known := known_values(self.mask.value)) is not None:
            indices = [constant_array(np.ascontiguousarray(index)) for index in known.nonzero()]
            return as_array(self.whole[(*[ALL] * self.first, *indices)])
        raise ir.TraceError(
            "the shape that a boolean mask selects depends on its values, so it can't be compiled\n"
            "  reduce it, assign it through the same mask, use np.where, "
            "or index outside the jitted function",
            self.location,
        )

    def __len__(self) -> int:
        return len(self.as_array())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.as_array())

    def __bool__(self) -> bool:
        return bool(self.as_array())

    @property
    def ndim(self) -> int:
        return self.whole.ndim - self.mask.ndim + 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.whole.dtype

    @property
    def size(self) -> Any:
        return as_weak(table.call(np.broadcast_to, self._where, self.whole.shape).sum())

    @property
    def _trailing(self) -> int:
        return self.ndim - self.first - 1

    @property
    def _where(self) -> Any:
        return self.mask[(..., *[None] * self._trailing)]

    def copy(self) -> Selection:
        return replace(self, whole=Array.of(self.whole.value))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        if name in ("real", "imag"):
            return replace(self, whole=getattr(self.whole, name))
        if name not in table.METHODS:
            return getattr(self.as_array(), name)
        return lambda *args, **kwargs: table.run(table.METHODS[name], name, self, *args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        """Only the axes after the selected one can be indexed."""
        start, *rest = key if type(key) is tuple else (key,)
        picks = [part for part in rest if not (part is None or isinstance(part, slice))]
        stays = len(picks) < 2 or all(isinstance(part, int) for part in picks)
        if self.first or not (isinstance(start, slice) and start == ALL and stays):
            return self.as_array()[key]
        return replace(self, whole=self.whole[(*[ALL] * self.mask.ndim, *rest)])

    def intercept(
        self, row: table.Row, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        short, operands = name.rpartition(".")[2].rstrip("()"), (*args, *kwargs.values())
        if row is table.FUNCTIONS[operator.setitem]:
            return row(*args)
        if row is table.FUNCTIONS[operator.getitem] and args[1] is self and not self.first:
            return replace(self, whole=args[0][table.call(np.where, self._where, self.whole, 0)])
        if not kwargs.keys() & {"out", "where"}:
            is_elementwise = row in ELEMENTWISE and (short != "where" or len(args) == 3)
            if is_elementwise and all(map(self._fits, operands)):
                if row is table.FUNCTIONS[np.power] and type(args[1]) is Selection:
                    # A negative exponent is an error only where it is selected.
                    harmless = where(self._where, args[1].whole, False)
                    args = (args[0], replace(self, whole=harmless))
                keywords = {key: _whole(value) for key, value in kwargs.items()}
                return replace(self, whole=table.run(row, name, *map(_whole, args), **keywords))
            if short in (*_REDUCTIONS, "norm") and args[0] is self:
                return self._reduced(row, short, *args[1:], **kwargs)
        keywords = {key: self.as_array() if x is self else x for key, x in kwargs.items()}
        return table.run(
            row, name, *[self.as_array() if x is self else x for x in args], **keywords
        )

    def _fits(self, operand: Any) -> bool:
        """Whether the operand has a value for each element of `whole`, be it selected or not."""
        if type(operand) is Selection:
            return operand._trailing == self._trailing and _same_values(operand.mask, self.mask)
        return (
            not isinstance(operand, Array | list | tuple)
            or as_array(operand).ndim <= self._trailing
        )

    def _reduced(self, row: table.Row, name: str, *args: Any, **options: Any) -> Any:
        names = ("ord", "axis") if name == "norm" else ("axis", "dtype")
        options.update(zip(names, args, strict=False))
        axes, extra = as_axes(options.get("axis"), self.ndim), self.mask.ndim - 1
        options["axis"] = tuple(axis + extra * (axis > self.first) for axis in axes)
        if min(axes, default=0) > self.first:
            return replace(self, whole=table.run(row, name, self.whole, **options))
        if name == "norm" or self.first not in axes or (extra and options.get("keepdims")):
            return table.run(row, name, self.as_array(), **options | {"axis": axes})
        options["axis"] += tuple(range(self.first + 1, self.first + 1 + extra))
        if name not in _EXTREMES or "initial" in options:
            return table.run(row, name, self.whole, where=self._where, **options)
        nothing = ir.reducer(name[-3:], self.whole.value.dtype).identity[0].value
        found = table.run(row, name, self.whole, where=self._where, initial=nothing, **options)
        message = f"{name} of nothing: the mask selects no element"
        failure = ir.Failure(ir.ArgumentError, message, current().location())
        return Array.of(provided(self.mask.any().value, found.value, failure))

    def assign(self, value: Any) -> None:
        dtype = ir.dtype(self.dtype)
        if self._fits(value):
            new = Array.of(converted(_whole(value), dtype))
        else:
            new = self._dealt_out(Array.of(converted(value, dtype)))
        new.copy_into(self.whole, "assignment", where=self._where)

    def _dealt_out(self, values: Array) -> Any:
        """One of the values, in order, for each element that is selected."""
        axis = values.ndim - self._trailing - 1
        count = values.shape[axis]
        if count == 1:
            return expand_dims(values, tuple(range(axis, axis + self.mask.ndim - 1)))
        message = "the number of values that are assigned isn't the number that the mask selects"
        failure = ir.Failure(ir.ArgumentError, message, current().location())
        fits = (self.mask.sum() == count).value
        if count == 0:
            return Array.of(provided(fits, self.whole.value, failure))
        places = table.call(np.maximum, self.mask.cumsum() - 1, 0).reshape(self.mask.shape)
        return values.take(Array.of(provided(fits, places.value, failure)), axis)


class Nonzero(Traced, ArrayLike):
    """The indices that `np.nonzero` gives, or the one vector of them. As a key it is its mask."""

    def __init__(self, a: Any, is_tuple: bool = True) -> None:
        self.mask, self.is_tuple = as_array(a).astype(bool), is_tuple
        self._location = current().location()

    def as_array(self) -> NoReturn:
        raise ir.TraceError(
            "the shape of the indices that a condition picks depends on its values, so it can't "
            "be compiled\n  index with them, use np.where(condition, x, y), "
            "or do it outside the jitted function",
            self._location,
        )

    __len__ = __iter__ = as_array

    def __getitem__(self, axis: object) -> Nonzero:
        if not (self.is_tuple and self.mask.ndim == 1 and isinstance(axis, int) and axis == 0):
            self.as_array()
        return Nonzero(self.mask, is_tuple=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self.as_array()


@implements(np.nonzero, method="nonzero")
def _nonzero(a: Any) -> Any:
    if (known := known_values(as_array(a).value, pin_numbers=False)) is None:
        return Nonzero(a)
    return tuple(constant_array(np.ascontiguousarray(index)) for index in known.nonzero())


implements(np.flatnonzero)(lambda a: _nonzero(as_array(a).ravel())[0])


@elementwise(np.where)
def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return _nonzero(condition)
    chosen = where(condition, x, y)
    return Array(chosen.buffer, ()) if chosen.is_scalar else chosen


def _whole(operand: Any) -> Any:
    return operand.whole if type(operand) is Selection else operand


def _same_values(a: Array, b: Array) -> bool:
    """Whether two arrays were computed alike, as in `x[x > 0] = y[x > 0]`."""
    makers = {op.outs[0].tensor: op for op in current().ops if len(op.outs) == 1}

    def same(x: ir.Expr, y: ir.Expr) -> bool:
        if x is y or (not x.operands + y.operands and not isinstance(x, ir.Load)):
            return x is y
        if type(x) is not type(y) or len(x.operands) != len(y.operands):
            return False
        if isinstance(x, ir.Load) and isinstance(y, ir.Load):
            return x.indices == y.indices and same_tensor(x.tensor, y.tensor)
        pairs = list(zip(x.operands, y.operands, strict=True))
        return (
            all(same(*pair) for pair in pairs) and ir.map_operands(x, dict(pairs).__getitem__) is y
        )

    def same_tensor(s: ir.Tensor, t: ir.Tensor) -> bool:
        if s is t or s not in makers or t not in makers:
            return s is t
        p, q = makers[s], makers[t]
        if p.reducer is not q.reducer or p.outs[0].init is not q.outs[0].init:
            return False
        if [(axis.extent, axis.kind) for axis in p.axes] != [(a.extent, a.kind) for a in q.axes]:
            return False
        rename = ir.substituter({m.var: n.var for m, n in zip(p.axes, q.axes, strict=True)})
        mine, theirs = ((op.where, *op.values, *op.outs[0].at) for op in (p, q))
        return s.shape == t.shape and all(map(same, map(rename, mine), theirs))

    point = point_in(a.extents)
    return a.extents == b.extents and same(a.value.at(point), b.value.at(point))


def _in_place(ufunc: np.ufunc, selection: Selection, other: Any) -> Any:
    if not selection._fits(other):
        return table.call(ufunc, selection, other)
    table.call(ufunc, selection.whole, _whole(other), out=selection.whole)
    return selection


add_operators(Selection, _in_place)
add_operators(Nonzero, table.call)
