"""Lists that grow in loops, or that are indexed by numbers which only the kernel knows.

Such a list stays the same object under all its names, but holds its items as `Rows`. Wherever the
traced code uses it, it gets a `ListView`.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.effort import unrolled
from einloom.frontends.numpy.control.kinds import DenseKind, Kind, Unjoinable
from einloom.frontends.numpy.control.mixed_numbers import Number, class_of, dtype_of, element_of
from einloom.frontends.numpy.control.rows import Rows, capacity, length_of, rows_in
from einloom.frontends.numpy.control.unifying import item_kind
from einloom.frontends.numpy.journal import clock
from einloom.frontends.numpy.operands import FEW_NUMBERS, ArrayLike, as_index, as_size
from einloom.frontends.numpy.trace import current, refusal, refuse
from einloom.frontends.numpy.traced_numbers import Traced, scalar
from einloom.ir.records import record
from einloom.ops.gathering import positions
from einloom.ops.values import ZERO, Value

READING = {"get", "items", "keys", "values", "index", "count", "copy"}  # methods of containers
_MANY_ITEMS = 64


def is_unknown_index(key: Any) -> bool:
    """Whether it is an integer that only the running kernel has."""
    cls = class_of(key) if isinstance(key, Traced) else None
    is_integer = cls is not None and (dtype_of(cls).is_integer or cls is bool)
    return is_integer and not current().is_known(element_of(key))


def _kind(items: Sequence[Any]) -> Kind:
    try:
        return item_kind(items, clock())
    except Unjoinable as error:
        raise refusal(f"this list can't be compiled, as {error}") from None


def _position(key: Any, count: ir.Expr) -> ir.Expr:
    trace, index = current(), as_index(key + 0 if key.__class__ is bool else key)
    is_negative = trace.decided(ir.less(index, 0))
    place = index + count if is_negative else index
    if trace.decided(ir.all_of([ir.less(-1, place), ir.less(place, count)])):
        return place
    checked = positions(trace, Value.filled(index), (count,), 0, wrap=is_negative is not False)
    return trace.let("place", checked.at(()))


def looked_up(items: list[Any] | tuple[Any, ...], key: Any) -> Any:
    """An item of a plain list or tuple, at an index that only the kernel knows."""
    trace, kind = current(), _kind(items)
    if any(field.shape for field in kind.fields()):
        refuse("choosing among arrays by a number that depends on data or on a loop's step")
    is_local = id(items) not in trace.origins and trace.journal.may_reshape(items)
    if type(items) is list and len(items) > FEW_NUMBERS and is_local:
        return ListView(items)[key]
    return Rows.of(items, kind).item(_position(key, ir.as_index(len(items))))


def repeated(items: list[Any], times: Any) -> list[Any] | None:
    """`[number] * times`, unless it is better written out."""
    if len(items) != 1 or not class_of(items[0]) or current().history.standalone:
        return None
    if not (isinstance(times, Traced) or (type(times) is int and times > _MANY_ITEMS)):
        return None
    trace, count = current(), as_size(times)
    if isinstance(count, ir.Const) and count.value <= _MANY_ITEMS:
        return items * int(count.value)
    count = trace.size(count if trace.decided(ir.less(-1, count)) else ir.maximum(count, 0))
    return [Rows.repeating(items[0], _kind(items), count)]


@record(eq=False)
class ListView(Traced, ArrayLike, table.Intercepting):
    """What it can't do on `Rows`, it does after making a plain list of them again."""

    home: list[Any]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    @property
    def length(self) -> Any:
        return scalar(length_of(self.home))

    @property
    def rows(self) -> Rows:
        if not rows_in(self.home):
            if not current().journal.may_reshape(self.home):
                refuse("this use of a list that a loop goes through, or may have chosen,")
            self._hold(Rows.of(self.home, _kind(self.home)))
        rows: Rows = self.home[0]
        return rows

    def _hold(self, rows: Rows) -> None:
        current().journal.set(self.home, [rows])

    def _taking(self, item: Any, grows: bool) -> Rows:
        rows = self.rows
        kind = _kind([rows.sample(), item])
        try:
            return rows.converted(kind, capacity(kind) if grows else rows.room)
        except Unjoinable:
            refuse("a list that grows")

    def plain(self) -> list[Any]:
        """The items, in a new list."""
        if not (rows := rows_in(self.home)):
            return [*self.home]
        return [rows.item(ZERO + n) for n in unrolled(range(current().pin(rows.count)))]

    def unpacked(self) -> list[Any]:
        """The list itself, made plain for a change that only Python can make."""
        current().journal.set(self.home, self.plain())
        return self.home

    def append(self, item: Any) -> None:
        self._hold(self._taking(item, grows=True).longer(item))

    def pop(self, place: Any = -1) -> Any:
        if type(place) is not int or place != -1:
            return self.unpacked().pop(place)
        item = self[-1]
        self._hold(replace(self.rows, count=self.rows.count - 1))
        return item

    def copy(self) -> list[Any]:
        return [*self.home]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        return getattr(self.plain() if name in READING else self.unpacked(), name)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not slice:
            return self.rows.item(_position(key, self.rows.count))
        rows = self.rows
        if not (columns := tuple(Array.of(column[key].value) for column in rows.filled())):
            return self.plain()[key]
        return [Rows(rows.kind, columns, columns[0].extents[0], columns[0].extents[0])]

    def __setitem__(self, key: Any, item: Any) -> None:
        if type(key) is slice:
            self.unpacked()[key] = item
        elif not (rows_in(self.home) or is_unknown_index(key)):
            current().journal.touch(self.home)
            self.home[key] = item
        else:
            rows = self._taking(item, grows=False)
            self._hold(rows.with_item(_position(key, rows.count), item))

    def __delitem__(self, key: Any) -> None:
        del self.unpacked()[key]

    def __len__(self) -> int:
        return operator.index(self.length)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.plain())

    def __repr__(self) -> str:
        refuse("printing a list that a loop has made")

    def as_array(self) -> Array:
        trace, rows = current(), self.rows
        columns = rows.filled()
        if not isinstance(kind := rows.kind, Number | DenseKind):
            return self._tuples_as_array(columns)
        array = columns[0]
        if isinstance(kind, Number) and {*map(dtype_of, kind.classes)} - {kind.dtype}:
            # The dtype is the usual one if an item of that class is there, and none is wider.
            narrow = [dtype_of(cls).numpy for cls in kind.classes[:-1]]
            is_last = dtype_of(kind.classes[-1]) is kind.dtype
            if not is_last or np.result_type(*narrow, array.dtype) != array.dtype:
                refuse("an array whose dtype depends on what a list has been given")
            flags = table.call(np.stack, columns[1 : len(kind.classes)])
            trace.speculate((~flags.any(0)).any().element())
        if array.ndim > 1 or array.dtype != np.float64:  # NumPy can't tell those of no items
            trace.speculate(ir.less(0, array.extents[0]))
        return Array.of(array.value)

    def _tuples_as_array(self, columns: list[Array]) -> Array:
        kinds = getattr(self.rows.kind, "kinds", ())
        if not kinds or not all(isinstance(kind, Number) and not kind.classes for kind in kinds):
            refuse("an array of this list's items")
        current().speculate(ir.less(0, columns[0].extents[0]))
        stacked: Array = table.call(np.stack, columns, 1)
        return stacked

    def intercept(
        self, row: table.Row, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Those that join arrays would otherwise take the items one by one."""
        array, joins = self.as_array(), name.removeprefix("numpy.") if args[0] is self else ""
        options = {"axis": 0, **dict(zip(["axis"], args[1:], strict=False)), **kwargs}
        if joins in ("stack", "vstack", "concatenate") and len(options) == 1 and len(args) < 3:
            current().speculate(ir.less(0, array.extents[0]))
            if joins == "stack":
                return table.call(np.moveaxis, array, 0, options["axis"])
            if joins == "vstack" and array.ndim == 2:
                return array
            if options["axis"] == 0 and array.ndim > 1:
                return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
        keywords = {key: array if x is self else x for key, x in kwargs.items()}
        return table.run(row, name, *[array if x is self else x for x in args], **keywords)
