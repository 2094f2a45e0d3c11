"""The items of a list in memory: an array for each field of their kind, and a count.

A list that grows has the room that each call gives it. A call that needs more is made again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.kinds import (
    Kind,
    KindField,
    Part,
    Parts,
    Unjoinable,
    next_array,
    next_scalar,
)
from einloom.frontends.numpy.journal import Allocation
from einloom.frontends.numpy.operands import FEW_NUMBERS, as_array, constant_array
from einloom.frontends.numpy.trace import current
from einloom.ir.errors import Outgrown
from einloom.ir.records import record
from einloom.ops.runs import unknown_size
from einloom.ops.values import Indices, Unspecified, Value

_FIRST_BYTES, _FIRST_ROWS = 1 << 15, 16
_GROWTH = 8


@dataclass
class _Capacity:
    rows: int

    def grow(self) -> None:
        self.rows *= _GROWTH


def capacity(kind: Kind) -> ir.Var:
    """The room for a list that grows. Lists whose items have the same shapes share it."""
    trace, shapes = current(), frozenset(field.shape for field in kind.fields() if field.shape)
    if trace.history.standalone:
        raise Unjoinable("its length differs")
    if shapes not in trace.capacities:
        elements = sum(math.prod(int(estimate(size)) for size in shape) for shape in shapes)
        held = _Capacity(max(_FIRST_ROWS, _FIRST_BYTES // (8 * max(elements, 1))))
        var = trace.variable(unknown_size(f"capacity{len(trace.capacities)}"), held.rows)
        trace.params[var] = f"{trace.constant(held)}.rows"
        trace.capacities[shapes] = var
        trace.remedies[_complaint(var)] = held.grow
    return trace.capacities[shapes]


def _complaint(room: ir.Expr) -> str:
    return f"a list has outgrown its {room}"


def _check_room(count: ir.Expr, room: ir.Expr) -> None:
    if count is not room:
        current().check(ir.less(count - 1, room), Outgrown, _complaint(room))


def _as_value(part: Part) -> Value:
    assert isinstance(part, ir.Expr | Array)
    return Value.filled(part) if isinstance(part, ir.Expr) else part.value


def _column(value: Value, *sources: Part) -> Array:
    """A list holds an array itself, and so sees later changes to it."""
    journal, column = current().journal, Array.of(value)
    for source in sources:
        if type(source) is Array:
            others = [*journal.aliases.get(source.buffer, ())]
            for other in (source.buffer, *others):
                journal.may_alias(column.buffer, other)
    return column


def _stacked(field: KindField, parts: Sequence[Part]) -> Array:
    shape = (ir.as_index(len(parts)), *(field.shape or ()))
    numbers = [part for part in parts if isinstance(part, ir.Expr)]
    if not parts:
        return Array.of(Value.zeros(field.dtype, shape))
    if not numbers:
        return _column(table.call(np.stack, parts).value, *parts)
    if len({*numbers}) == 1:
        return Array.of(Value.filled(numbers[0], shape))
    known = [number.value for number in numbers if isinstance(number, ir.Const)]
    if len(known) == len(numbers) > FEW_NUMBERS:
        return constant_array(np.array(known, field.dtype.numpy))
    return as_array([Array.of(Value.filled(number)) for number in numbers])


@record(eq=False)
class Rows:
    """A list in this form holds nothing but this object."""

    kind: Kind  # of each item
    columns: tuple[Array, ...]
    count: ir.Expr
    room: ir.Expr

    @staticmethod
    def of(items: Sequence[Any], kind: Kind) -> Rows:
        parts, count = [kind.parts(item) for item in items], ir.as_index(len(items))
        columns = [_stacked(f, [each[n] for each in parts]) for n, f in enumerate(kind.fields())]
        return Rows(kind, tuple(columns), count, count)

    @staticmethod
    def repeating(item: Any, kind: Kind, count: ir.Expr) -> Rows:
        values = [_as_value(part) for part in kind.parts(item)]
        columns = [Array.of(current().broadcast(v, (count, *v.shape))) for v in values]
        return Rows(kind, tuple(columns), count, count)

    def filled(self) -> list[Array]:
        """The part of each column that holds items."""
        count = self.count if self.count is self.room else _as_size(self.count)
        return [c.viewed((count, *c.extents[1:]), lambda point: point) for c in self.columns]

    def item(self, place: ir.Expr) -> Any:
        def part(column: Array) -> ir.Expr | Array:
            row = column.value.view(column.extents[1:], lambda point: (place, *point))
            if row.shape:
                item = column.snapshot(row, "a list that a loop has made")
                current().journal.list_items.add(item.buffer)
                return item
            return current().store(row, None, "item").at(())

        return self.kind.built(map(part, self.columns))

    def with_item(self, place: ir.Expr, item: Any) -> Rows:
        def column(old: Array, part: Part) -> Array:
            value = current().overwrite(old.value, lambda p: (place, *p), _as_value(part), "item")
            return _column(value, old, part) if old.ndim > 1 else Array.of(value)

        return replace(self, columns=tuple(map(column, self.columns, self.kind.parts(item))))

    def longer(self, item: Any) -> Rows:
        _check_room(self.count + 1, self.room)
        return replace(self.with_item(self.count, item), count=self.count + 1)

    def sample(self) -> Any:
        """Like any of its items."""
        return self.kind.built(iter(self._placeholders()))

    def _placeholders(self) -> list[ir.Expr | Array]:
        return [
            ir.Var("item", field.dtype)
            if field.shape is None
            else Array(Allocation(Value.zeros(field.dtype, field.shape)), field.shape)
            for field in self.kind.fields()
        ]

    def converted(self, kind: Kind, room: ir.Expr) -> Rows:
        """The same items, as a kind that allows for them."""
        if kind == self.kind and room is self.room:
            return self
        _check_room(self.count, room)
        pairs = [*zip(names := self._placeholders(), self.filled(), strict=True)]
        scalars = {name: old.value for name, old in pairs if isinstance(name, ir.Expr)}
        arrays = {name.buffer: old for name, old in pairs if type(name) is Array}

        def formula(part: ir.Expr, point: Indices) -> ir.Expr:
            return ir.substitute(part, {name: old.at(point) for name, old in scalars.items()})

        def column(part: Part) -> Array:
            if isinstance(part, ir.Expr):
                old, value = (
                    None,
                    Value(part.dtype, (_as_size(self.count),), partial(formula, part)),
                )
            else:
                assert type(part) is Array
                value = (old := arrays[part.buffer]).value
            whole = Value(value.dtype, (room, *value.shape[1:]), Unspecified(value.dtype))
            if ir.constant(self.count) != 0:
                whole = current().overwrite(whole, lambda point: point, value, "items")
            return _column(whole, old)

        parts = kind.parts(self.kind.built(iter(names)))
        return Rows(kind, tuple(map(column, parts)), self.count, room)


def _as_size(count: ir.Expr) -> ir.Expr:
    trace = current()
    return trace.size(count if trace.is_known(count) else ir.maximum(count, 0))


def rows_in(items: object) -> Rows | None:
    """Of a list that is held in that form."""
    if type(items) is list and len(items) == 1 and type(rows := items[0]) is Rows:
        return rows
    return None


def length_of(items: list[Any]) -> ir.Expr:
    return rows.count if (rows := rows_in(items)) else ir.as_index(len(items))


@record
class Listed(Kind):
    """The contents of a list, as `Rows`."""

    item: Kind
    room: ir.Expr
    is_full: bool  # on every path

    def fields(self) -> list[KindField]:
        each = [(field.dtype, (self.room, *(field.shape or ()))) for field in self.item.fields()]
        columns = [KindField(dtype, shape, None, True) for dtype, shape in each]
        return [*columns, *[KindField(ir.INDEX)] * (not self.is_full)]

    def parts(self, value: Any) -> list[Part]:
        rows = (rows_in(value) or Rows.of(value, self.item)).converted(self.item, self.room)
        return [*rows.columns, *[rows.count] * (not self.is_full)]

    def built(self, parts: Parts) -> Any:
        columns = tuple(next_array(parts) for _ in self.item.fields())
        count = self.room if self.is_full else current().named(next_scalar(parts))
        return [Rows(self.item, columns, count, self.room)]
