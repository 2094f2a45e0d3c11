"""A list that a loop appends to: rows of one buffer, and a count.

Each call gives the buffer a capacity. One that outgrows it is made again with more.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.journal import Allocation
from einloom.frontends.numpy.operands import ArrayLike, as_array, as_index, converted
from einloom.frontends.numpy.trace import Source, current, refusal
from einloom.frontends.numpy.traced_numbers import (
    PYTHON_TYPES,
    Alternative,
    Traced,
    TracedNumber,
    python_number,
    scalar,
)
from einloom.ir.errors import Outgrown
from einloom.ops.runs import unknown_size
from einloom.ops.values import Shape, Value

_FIRST_BYTES, _FIRST_ROWS = 1 << 20, 16  # pages that no row reaches cost nothing
_GROWTH = 8


@dataclass
class Capacity:
    rows: int

    def grow(self) -> None:
        self.rows *= _GROWTH


def capacity(dtype: ir.DType, item: Shape) -> ir.Var:
    trace = current()
    if (dtype, item) not in trace.capacities:
        size = dtype.size * math.prod(int(estimate(extent)) for extent in item)
        rows = Capacity(max(_FIRST_ROWS, _FIRST_BYTES // max(size, 1)))
        var = trace.variable(unknown_size(f"capacity{len(trace.capacities)}"), rows.rows)
        trace.params[var] = f"{trace.constant(rows)}.rows"
        trace.capacities[dtype, item] = var
        trace.remedies[_complaint(var)] = rows.grow
    return trace.capacities[dtype, item]


def _complaint(capacity: ir.Expr) -> str:
    return f"a list has outgrown its {capacity}"


@dataclass(frozen=True, eq=False)
class GrowingList(Traced, ArrayLike, table.Intercepting):
    rows: Array
    count: Any  # type: ignore[assignment]
    classes: tuple[type, type | None]  # of the items: the usual one, and maybe one of Python's too

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def sample(self) -> Any:
        """Like any of its items."""
        (cls, other), value = self.classes, self.rows.value
        if cls is np.ndarray:
            return Array(Allocation(Value.zeros(value.dtype, value.shape[1:])), value.shape[1:])
        number = ir.Var("item", value.dtype)
        item = TracedNumber(number) if cls in PYTHON_TYPES else Array.of(Value.filled(number))
        vars(item)["alternative"] = other and Alternative(other, ir.Var("is_pythons", ir.BOOL))
        return item

    def longer(self, item: Any, classes: tuple[type, type | None]) -> GrowingList:
        trace, whole, count = current(), self.rows.value, as_index(self.count)
        trace.check(ir.less(count, whole.shape[0]), Outgrown, _complaint(whole.shape[0]))
        part = converted(item, whole.dtype)
        rows = Array.of(trace.overwrite(whole, lambda point: (count, *point), part, "append"))
        for held in (self.rows, item):  # a list holds the array itself, which may yet change
            if type(held) is Array and not held.is_scalar:
                for each in (held.buffer, *trace.journal.aliases[held.buffer]):
                    trace.journal.may_alias(rows.buffer, each)
        return GrowingList(rows, scalar(count + 1), classes)

    def _filled(self) -> Array:
        rows, count = self.rows, current().size(ir.maximum(as_index(self.count), 0))
        return rows.viewed((count, *rows.extents[1:]), lambda point: point, read_only=True)

    def as_array(self) -> Array:
        filled, other = self._filled(), self.classes[1]
        if other and PYTHON_TYPES[other] is not filled.value.dtype:
            raise refusal("the dtype of this list depends on what was appended to it")
        if filled.ndim > 1 or filled.dtype != np.float64:  # NumPy can't tell those of no items
            current().speculate(ir.less(0, filled.extents[0]))
        return Array.of(filled.value)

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

    def __getitem__(self, key: Any) -> Any:
        cls, other = self.classes
        if isinstance(key, slice) or other:
            raise refusal("this use of a list that a loop has made can't be compiled")
        item = self._filled()[key]
        if cls in PYTHON_TYPES:
            return python_number(item.value.at(()), cls)
        return item

    def __len__(self) -> int:
        return int(current().pin(as_index(self.count)))

    def __iter__(self) -> Iterator[Any]:
        return (self[place] for place in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return list(self) == other

    def text(self, spelled: Callable[[Any], Source]) -> Source:
        """As a function's result."""
        cls, other = self.classes
        if other:
            raise refusal("the items of this list are of several classes")
        rows = spelled(Array.of(self._filled().value))
        return f"{rows}.tolist()" if cls in PYTHON_TYPES else f"[*{rows}]"


def as_growing(items: list[Any] | GrowingList, dtype: ir.DType, shape: Shape) -> GrowingList:
    if type(items) is GrowingList:
        return items
    grown = GrowingList(Array.of(Value.zeros(dtype, shape)), 0, (np.ndarray, None))
    for item in items:
        grown = grown.longer(as_array(item), grown.classes)
    return grown
