"""`x[mask]`, whose length the data decides. It starts as all of `x` with the mask beside it.

That serves for arithmetic on it, for reducing it, and for assigning it through the same mask.
Anything else packs the selected elements into an array.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, add_operators, as_weak
from einloom.frontends.numpy.constants import known_values
from einloom.frontends.numpy.journal import clock
from einloom.frontends.numpy.operands import (
    ArrayLike,
    as_array,
    as_axes,
    as_axis,
    as_dense,
    constant_array,
    converted,
    provided,
)
from einloom.frontends.numpy.ops.slices import ALL, along
from einloom.frontends.numpy.ops.ufuncs import ELEMENTWISE, elementwise, where
from einloom.frontends.numpy.ops.views import at_least, expand_dims, ravel
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import Traced, is_number
from einloom.ops import compacting
from einloom.ops.values import Value, point_in

_EXTREMES = ("max", "min", "amax", "amin")
_REDUCTIONS = ("sum", "prod", "mean", "var", "std", "any", "all", *_EXTREMES)


class Selection(Traced, ArrayLike, table.Intercepting):
    """`first` is the first axis of `whole` that the mask covers."""

    __array_priority__ = 100.0

    def __init__(self, whole: Array, mask: Array, first: int, is_nonzero: bool = False) -> None:
        self.whole, self.mask, self.first = whole, mask, first
        self.is_nonzero = is_nonzero  # it is what `np.nonzero` gave for the mask
        self._viewed: tuple[Selection, Any] | None = None  # what it is a view of, and by which key
        self._home, self._born = current().stmts, clock()
        self._packed: tuple[Array, Value, ir.Stmt | None] | None = None  # and how it began
        # What `whole` held when it was computed from one other selection, that one, and how.
        self._origin: tuple[Value, Selection, Callable[[Array], Any]] | None = None

    def _of(self, whole: Array) -> Selection:
        return Selection(whole, self.mask, self.first)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    def _array(self) -> Array | None:
        """The packed array, unless it was made in an attempt that has been taken back."""
        if self._viewed:
            base = self._viewed[0]._array()
            return None if base is None else base[self._viewed[1]]
        if self._packed is None:
            return None
        array, _, maker = self._packed
        return array if maker is None or any(stmt is maker for stmt in self._home) else None

    @property
    def is_whole(self) -> bool:
        """Whether `whole` will do. Inside a later loop, each step would pay for all of it."""
        if self._viewed:
            return self._viewed[0].is_whole
        array = self._array()
        is_unchanged = (
            not (array is not None and self._packed) or array.buffer.value is self._packed[1]
        )
        return is_unchanged and current().stmts is self._home

    def as_array(self) -> Array:
        """It is packed once, in the body that made the selection."""
        trace = current()
        if self._viewed:
            return as_array(self._viewed[0].as_array()[self._viewed[1]])
        if (array := self._array()) is not None:
            return array
        home = next((body for body in trace.around if body.stmts is self._home), None)
        if home is None and trace.stmts is not self._home:
            return self.whole.snapshot(self._selected(), "a selection that a branch made")
        with trace.drafting(home) if home else nullcontext():
            array = Array.of(self._selected())
            trace.end_run()
        array.buffer.born = self._born
        self._packed = array, array.buffer.value, self._home[-1] if self._home else None
        return array

    def _selected(self) -> Value:
        """Only a mask that is a constant selects a known shape."""
        trace, mask = current(), self.mask.value
        if self._origin and self._origin[0] is self.whole.buffer.value:
            _, operand, operation = self._origin  # which then runs only on what is selected
            return as_array(operation(Array.of(operand._selected()))).value
        if (known := known_values(mask, pin_numbers=False)) is not None:
            indices = _constant_indices(known)
        elif self.whole.ndim == mask.rank:
            return compacting.compressed(trace, compacting.chosen(trace, mask), self.whole.value)
        else:
            indices = packed_indices(self.mask)
        return as_array(self.whole[(*[ALL] * self.first, *indices)]).value

    def __setitem__(self, key: Any, value: Any) -> None:
        self.as_array()[key] = value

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

    def copy(self, order: str = "C") -> Selection | Array:
        if not self.is_whole or order != "C":
            return self.as_array().copy(order)  # type: ignore[no-any-return]
        return self._of(Array.of(self.whole.value))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'ndarray' object has no attribute {name!r}")
        if not table.has_member(name) or name not in table.METHODS:
            return getattr(self.as_array(), name)
        return lambda *args, **kwargs: table.run(table.METHODS[name], name, self, *args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(np.ndarray, name):
            raise table.unsupported(f"setting .{name} of a selection")
        vars(self)[name] = value

    def __getitem__(self, key: Any) -> Any:
        """Only the axes after the selected one can be indexed."""
        start, *rest = key if type(key) is tuple else (key,)
        picks = [part for part in rest if not (part is None or isinstance(part, slice))]
        stays = len(picks) < 2 or all(isinstance(part, int) for part in picks)
        if self.first or not (
            isinstance(start, slice) and start == ALL and stays and self.is_whole
        ):
            return self.as_array()[key]
        part = self._of(self.whole[(*[ALL] * self.mask.ndim, *rest)])
        part._viewed = (self, key) if part.whole.buffer is self.whole.buffer else None
        return part

    def intercept(
        self, row: table.Row, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        short, operands = name.rpartition(".")[2].rstrip("()"), (*args, *kwargs.values())
        is_key = row is table.FUNCTIONS[operator.getitem] and args[1] is self
        if row is table.FUNCTIONS[operator.setitem] or (is_key and self.is_nonzero):
            return row(*args)
        if is_key and self.is_whole and not self.first and self.dtype != bool and args[0].shape[0]:
            return self._of(args[0][table.call(np.where, self._where, self.whole, 0)])
        if self.is_whole and not kwargs.keys() & {"out", "where"}:
            is_elementwise = row in ELEMENTWISE and (short != "where" or len(args) == 3)
            if is_elementwise and all(map(self._fits, operands)):
                if row is table.FUNCTIONS[np.power] and type(args[1]) is Selection:
                    # A negative exponent is an error only where it is selected.
                    harmless = where(self._where, args[1].whole, False)
                    args = (args[0], self._of(harmless))
                keywords = {key: _whole(value) for key, value in kwargs.items()}
                result = self._of(table.run(row, name, *map(_whole, args), **keywords))
                if not kwargs and all(x is self or is_number(x) for x in args):
                    result._derive(self, partial(_applied, row, name, args))
                return result
            if short in (*_REDUCTIONS, "norm") and args[0] is self:
                return self._reduced(row, short, *args[1:], **kwargs)
        keywords = {key: self.as_array() if x is self else x for key, x in kwargs.items()}
        return table.run(
            row, name, *[self.as_array() if x is self else x for x in args], **keywords
        )

    def _derive(self, operand: Selection, operation: Callable[[Array], Any]) -> None:
        """Notes its origin as that is now, since either may yet be changed in place."""
        if type(self.whole) is Array and self.whole.window is None:
            held, kept = operand.whole.value, operand._origin
            source = operand._of(Array.of(held))
            if kept and kept[0] is operand.whole.buffer.value:
                source._origin = held, *kept[1:]
            self._origin = self.whole.buffer.value, source, operation

    def _fits(self, operand: Any) -> bool:
        """Whether the operand has a value for each element of `whole`, be it selected or not."""
        if type(operand) is Selection:
            is_alike = operand.is_whole and operand._trailing == self._trailing
            return is_alike and _same_values(operand.mask, self.mask)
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
            return self._of(table.run(row, name, self.whole, **options))
        if name == "norm" or self.first not in axes or (extra and options.get("keepdims")):
            return table.run(row, name, self.as_array(), **options | {"axis": axes})
        options["axis"] += tuple(range(self.first + 1, self.first + 1 + extra))
        if name not in _EXTREMES or "initial" in options:
            return table.run(row, name, self.whole, where=self._where, **options)
        nothing = ir.reducer(name[-3:], self.whole.value.dtype).identity[0].value
        found = table.run(row, name, self.whole, where=self._where, initial=nothing, **options)
        message = f"{name} of nothing: the mask selects no element"
        failure = current().failure(ir.ArgumentError, message)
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
        failure = current().failure(ir.ArgumentError, message)
        fits = (self.mask.sum() == count).value
        if count == 0:
            return Array.of(provided(fits, self.whole.value, failure))
        places = table.call(np.maximum, self.mask.cumsum() - 1, 0).reshape(self.mask.shape)
        return values.take(Array.of(provided(fits, places.value, failure)), axis)


def _constant_indices(mask: np.ndarray[Any, Any]) -> tuple[Array, ...]:
    return tuple(constant_array(np.ascontiguousarray(index)) for index in mask.nonzero())


def packed_indices(mask: Array) -> tuple[Array, ...]:
    """`np.nonzero` as arrays, all of one length."""
    if (known := known_values(mask.value, pin_numbers=False)) is not None:
        return _constant_indices(known)
    places = _places(mask)
    return tuple(
        Array.of(places.mapped(lambda at, axis=axis: ir.unflattened(at, mask.extents)[axis]))  # type: ignore[misc]
        for axis in range(mask.ndim)
    )


def _places(mask: Array) -> Value:
    """Found once for a mask, so that what it selects from several arrays has one size."""
    trace, held = current(), mask.value if mask.window else mask.buffer.value
    if trace.latest_packing and trace.latest_packing[0] is held:
        _, places, maker = trace.latest_packing
        if any(stmt is maker for stmt in trace.stmts):  # in this body, and not taken back
            return places
    places = compacting.places(trace, compacting.chosen(trace, mask.value))
    trace.latest_packing = (held, places, trace.stmts[-1]) if trace.stmts else None
    return places


@implements(np.nonzero, method="nonzero")
def _nonzero(a: Any) -> tuple[Any, ...]:
    """A vector's stays a selection, which as a key is its mask."""
    mask = as_dense(a, "nonzero").astype(bool)
    if not mask.ndim:
        raise current().error("nonzero takes an array of at least one dimension")
    if mask.ndim > 1 or known_values(mask.value, pin_numbers=False) is not None:
        return packed_indices(mask)
    return (Selection(table.call(np.arange, mask.shape[0]), mask, 0, is_nonzero=True),)


implements(np.flatnonzero)(lambda a: _nonzero(as_array(a).ravel())[0])


@implements(np.argwhere)
def _argwhere(a: Any) -> Any:
    array = as_dense(a, "argwhere")
    found = table.call(np.stack, packed_indices(at_least(1, array).astype(bool)), 1)
    return found if array.ndim else found[:, :0]


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None) -> Any:
    array, mask = ravel(a) if axis is None else as_array(a), as_array(condition).astype(bool)
    axis = as_axis(axis or 0, array.ndim)
    if mask.ndim != 1:
        raise current().error("condition must be a 1-d array")
    is_known = current().is_known(mask.extents[0] - array.extents[axis])
    fits = is_known and mask.shape[0] == array.shape[axis]
    return array[along(axis, mask if fits else packed_indices(mask)[0])]


implements(method="compress")(lambda array, condition, axis=None: _compress(condition, array, axis))
implements(np.extract)(lambda condition, arr: _compress(ravel(condition), arr))


@elementwise(np.where)
def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return _nonzero(condition)
    chosen = where(condition, x, y)
    return Array(chosen.buffer, ()) if chosen.is_scalar else chosen


def _applied(row: table.Row, name: str, args: tuple[Any, ...], packed: Array) -> Any:
    return table.run(row, name, *[packed if type(x) is Selection else x for x in args])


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
    if selection._array() is not None or not (selection.is_whole and selection._fits(other)):
        table.call(ufunc, array := selection.as_array(), other, out=array)
        return selection
    selection.is_nonzero = False
    table.call(ufunc, selection.whole, _whole(other), out=selection.whole)
    return selection


add_operators(Selection, _in_place)
