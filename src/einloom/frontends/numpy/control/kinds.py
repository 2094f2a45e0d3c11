"""How a value is passed on where paths meet: after a branch, or at the head of a loop.

A kind is what all the values that meet there have in common. It takes each of them apart into
operands, and builds the value that stands for them all from as many new names.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array, weak_class
from einloom.frontends.numpy.control.growing import GrowingList, as_growing, capacity
from einloom.frontends.numpy.integers import ROOMY, stays_below
from einloom.frontends.numpy.journal import UNBOUND, is_in_doubt
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import (
    PYTHON_TYPES,
    Alternative,
    Traced,
    TracedNumber,
    expression,
    scalar,
)
from einloom.ir.errors import Overflowed
from einloom.ops.values import ZERO, Shape, Value, point_in

UNUSED = object()  # nothing reads it on this path
# A scalar, the contents of some memory, or an array that may have other names. None is unused.
Part = ir.Expr | Value | Array | None
Parts = Iterator[ir.Expr | Value | Array]

_PLAIN = (str, bytes, type(None), bool, int, float, complex, range, np.generic)


class Unsure(NamedTuple):
    """What a variable holds if it has been assigned."""

    value: Any
    is_bound: ir.Expr


class Unjoinable(Exception):
    """Its message says how the values differ."""


class Field(NamedTuple):
    """One operand of a kind."""

    dtype: ir.DType
    shape: Shape | None = None  # None for a scalar
    strides: Shape | None = None
    is_named: bool = False  # it is an Array, which may share its memory with others


class Kind:
    def fields(self) -> list[Field]:
        return []

    def parts(self, value: Any) -> list[Part]:
        return []

    def built(self, parts: Parts) -> Any:
        raise NotImplementedError


def parts_of(kind: Kind, value: Any) -> list[Part]:
    return [None] * len(kind.fields()) if value is UNUSED else kind.parts(value)


@dataclass(frozen=True, eq=False)
class Same(Kind):
    value: Any

    def built(self, parts: Parts) -> Any:
        return self.value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and _are_alike(self.value, other.value)


@dataclass(frozen=True)
class Lost(Kind):
    """All is well if nothing reads it."""

    reason: str

    def built(self, parts: Parts) -> Any:
        return UNBOUND


@dataclass(frozen=True)
class Number(Kind):
    cls: type  # Python's or NumPy's
    other: type | None = None  # as in `Alternative`

    @property
    def dtype(self) -> ir.DType:
        return PYTHON_TYPES.get(self.cls) or ir.dtype(self.cls)

    def fields(self) -> list[Field]:
        exact = [Field(ir.FLOAT64)] * self._rounds
        return [Field(self.dtype), *[Field(ir.BOOL)] * bool(self.other), *exact]

    @property
    def _rounds(self) -> bool:
        return self.other is float and self.dtype.real is not ir.FLOAT64

    def parts(self, value: Any) -> list[Part]:
        element, is_pythons = _element(value), _class(value) is self.other
        number = _narrowed(element, self.dtype) if is_pythons else ir.cast(element, self.dtype)
        if not self.other:
            return [number]
        known = getattr(value, "alternative", None)
        applies = known.applies if known else ir.const(is_pythons, ir.BOOL)
        exact = (known and known.exact) or ir.cast(element, ir.FLOAT64)
        return [number, applies, *[exact] * self._rounds]

    def built(self, parts: Parts) -> Any:
        number, *others = (
            part for part in islice(parts, len(self.fields())) if isinstance(part, ir.Expr)
        )
        if self.cls in PYTHON_TYPES and not self.other:
            return scalar(current().named(number))
        is_weak = self.cls in PYTHON_TYPES
        value = TracedNumber(current().named(number)) if is_weak else Array.of(Value.filled(number))
        if self.other:
            vars(value)["alternative"] = Alternative(self.other, *others)
        return value


@dataclass(frozen=True)
class Contents(Kind):
    """Of memory that is the same on each path."""

    field: Field

    def fields(self) -> list[Field]:
        return [self.field]

    def parts(self, value: Any) -> list[Part]:
        return [value]

    def built(self, parts: Parts) -> Any:
        return next(parts)


@dataclass(frozen=True)
class Dense(Contents):
    """An array. It is passed by value, and is good while none that it may be has changed."""

    read_only: bool
    legacy: bool

    def fields(self) -> list[Field]:
        return [self.field, Field(ir.INDEX)]

    def parts(self, value: Any) -> list[Part]:
        return [value, current().journal.choice(value.buffer, value.window is None)]

    def built(self, parts: Parts) -> Any:
        array, choice = next(parts), next(parts)
        assert type(array) is Array and isinstance(choice, ir.Expr)
        array.buffer.choice = choice
        return Array(array.buffer, array.extents, read_only=self.read_only, legacy=self.legacy)


@dataclass(frozen=True)
class Items(Kind):
    cls: type
    keys: tuple[Any, ...]
    kinds: tuple[Kind, ...]

    def fields(self) -> list[Field]:
        return [field for kind in self.kinds for field in kind.fields()]

    def parts(self, value: Any) -> list[Part]:
        pairs = zip(self.keys, self.kinds, strict=True)
        return [part for key, kind in pairs for part in parts_of(kind, value[key])]

    def built(self, parts: Parts) -> Any:
        items = [kind.built(parts) for kind in self.kinds]
        if self.cls is dict:
            return dict(zip(self.keys, items, strict=True))
        return getattr(self.cls, "_make", self.cls)(items)


@dataclass(frozen=True)
class Copied(Items):
    """A list or a dict that is another on each path. The copy is good only while none changes."""

    def parts(self, value: Any) -> list[Part]:
        current().journal.freeze(value)
        return super().parts(value)

    def built(self, parts: Parts) -> Any:
        current().journal.freeze(value := super().built(parts))
        return value


@dataclass(frozen=True)
class Growing(Kind):
    item: Number | Dense

    def fields(self) -> list[Field]:
        field = self.item.fields()[0]
        return [Field(field.dtype, self._shape(), None, True), Field(ir.INDEX)]

    def _shape(self) -> Shape:
        field = self.item.fields()[0]
        return (capacity(field.dtype, field.shape or ()), *(field.shape or ()))

    def parts(self, value: Any) -> list[Part]:
        grown = as_growing(value, self.fields()[0].dtype, self._shape())
        return [None if (count := expression(grown.count, ir.INDEX)) is ZERO else grown.rows, count]

    def built(self, parts: Parts) -> Any:
        rows, count = next(parts), next(parts)
        assert type(rows) is Array and isinstance(count, ir.Expr)
        if isinstance(self.item, Dense):
            return GrowingList(rows, scalar(count), (np.ndarray, None))
        return GrowingList(rows, scalar(count), (self.item.cls, self.item.other))


@dataclass(frozen=True)
class MaybeBound(Kind):
    kind: Kind

    def fields(self) -> list[Field]:
        return [*self.kind.fields(), Field(ir.BOOL)]

    def parts(self, value: Any) -> list[Part]:
        if value is UNBOUND:
            return [*parts_of(self.kind, UNUSED), ir.FALSE]
        value, is_bound = value if type(value) is Unsure else (value, ir.TRUE)
        return [*self.kind.parts(value), is_bound]

    def built(self, parts: Parts) -> Any:
        return Unsure(self.kind.built(parts), next(parts))  # type: ignore[arg-type]


def kind_of(values: Sequence[Any], time: int) -> Kind:
    """What was made since `time` can't be named where the paths meet, so it has to be passed."""
    values = [value for value in values if value is not UNUSED]
    if not values:
        return Same(UNUSED)
    first, *others = values
    if others and all(value is first for value in others):
        return Same(first)
    if all(_are_alike(first, value) for value in others) and _is_older(first, time):
        return Same(first)
    if any(value is UNBOUND or type(value) is Unsure for value in values):
        bound = [v.value if type(v) is Unsure else v for v in values if v is not UNBOUND]
        return MaybeBound(kind_of(bound, time))
    return _passed(values, time)


def _passed(values: Sequence[Any], time: int) -> Kind:
    first, classes = values[0], {type(value) for value in values}
    if all(map(_class, values)):
        return _number(values)
    if classes == {Array}:
        return _dense(values, time)
    if classes == {Value}:
        if any(map(is_in_doubt, values)) or first.format or not are_older(first.shape, time):
            raise Unjoinable("it is sparse, or may have been changed under another name")
        return Contents(Field(first.dtype, first.shape))
    if classes <= {list, GrowingList} and (GrowingList in classes or len({*map(len, values)}) > 1):
        return _growing(values, time)
    if len(classes) == 1 and type(first) in (list, dict):
        items = items_kind(values, time)
        return Copied(items.cls, items.keys, items.kinds)
    if len(classes) == 1 and isinstance(first, tuple):
        return items_kind(values, time)
    names = sorted({value.__class__.__name__ for value in values})
    raise Unjoinable(f"it is {' or '.join(names)}" if len(names) > 1 else f"it is a {names[0]}")


def items_kind(values: Sequence[Any], time: int) -> Items:
    keys = [tuple(value if isinstance(value, dict) else range(len(value))) for value in values]
    if any(each != keys[0] for each in keys):
        raise Unjoinable("its length differs")
    kinds = tuple(kind_of([value[key] for value in values], time) for key in keys[0])
    if any(isinstance(kind, MaybeBound) for kind in kinds):
        raise Unjoinable("an item may be missing")
    return Items(dict if isinstance(values[0], dict) else type(values[0]), keys[0], kinds)


def _growing(values: Sequence[Any], time: int) -> Growing:
    trace = current()
    if trace.history.standalone or not any(
        type(each) is GrowingList or id(each) in trace.journal.private for each in values
    ):
        raise Unjoinable("its length differs")
    items = [x for each in values for x in (each if type(each) is list else [each.sample()])]
    item = _passed(items, time)
    if not isinstance(item, Number | Dense) or (isinstance(item, Dense) and item.legacy):
        raise Unjoinable("its items are neither numbers nor arrays")
    return Growing(item)


def _dense(arrays: Sequence[Array], time: int) -> Dense:
    first = arrays[0]
    if any(array.is_sparse or array.is_scalar for array in arrays):
        raise Unjoinable("it is a sparse array, or may be a number")
    if any(array.buffer.is_stale or is_in_doubt(array.buffer.value) for array in arrays):
        raise Unjoinable("it may have been changed under another name")
    if len({(a.buffer.value.dtype, a.ndim, a.legacy) for a in arrays}) > 1:
        raise Unjoinable("its dtype or its rank differs")
    trace = current()
    pairs = [pair for a in arrays for pair in zip(first.extents, a.extents, strict=True)]
    if not all(are_older(pair, time) and trace.decided(ir.equal(*pair)) for pair in pairs):
        raise Unjoinable("its shape differs")
    held = first.read().tensor
    strides = held.strides if held and held.is_gapless else None
    field = Field(first.buffer.value.dtype, first.extents, strides, True)
    return Dense(field, any(array.read_only for array in arrays), first.legacy)


def _number(values: Sequence[Any]) -> Number:
    trace, classes = current(), {_class(value) for value in values}
    classes |= {v.alternative.cls for v in values if isinstance(v, Traced) and v.alternative}
    python = [cls for cls in PYTHON_TYPES if cls in classes]
    *others, cls = [*python, *classes.difference(python)]
    names = " or ".join(sorted(each.__name__ for each in classes))
    if len(others) > 1 or others != python[: len(others)]:
        raise Unjoinable(f"it is {names}")
    kind = Number(cls, *others)
    for value in values:
        if type(value) is int and abs(value) >= 1 << 63:
            raise Unjoinable("it is an integer past 64 bits")
        element = _element(value)
        if _class(value) is not cls and not _fits(element, kind.dtype):
            raise Unjoinable(f"it is {names}")
        if cls is int and trace.is_known(element) and element.dtype is ir.INDEX:
            trace.has_huge_integers |= not stays_below(element, ROOMY)
    return kind


def _fits(number: ir.Expr, dtype: ir.DType) -> bool:
    """Whether this type can stand for one of Python's numbers."""
    if number.dtype.is_inexact:
        return dtype.is_inexact and (number.dtype.kind == "float" or dtype is number.dtype)
    if isinstance(number, ir.Const):
        return bool(ir.const(number.value, dtype).value == number.value)
    return number.dtype is ir.BOOL or dtype.is_integer or dtype.real is ir.FLOAT64


def _narrowed(number: ir.Expr, dtype: ir.DType) -> ir.Expr:
    narrow, trace = ir.cast(number, dtype), current()
    if number.dtype is not ir.INT64 or not dtype.is_integer or isinstance(number, ir.Const):
        return narrow
    kept = ir.prim("eq", ir.cast(narrow, ir.INT64), number)
    trace.failures.add(Overflowed)
    failure = ir.Failure(Overflowed, f"this integer doesn't fit {dtype}", trace.location())
    return ir.provided(kept, narrow, failure)


def _class(value: Any) -> Any:
    """Of a number, and otherwise None."""
    if type(value) is Array:
        return (weak_class(value) or value.__class__) if value.is_scalar else None
    is_numpys = issubclass(type(value), np.number | np.bool_) and value.dtype.name in ir.ALL_DTYPES
    return type(value) if is_numpys else weak_class(value)


def _element(value: Any) -> ir.Expr:
    if type(value) is Array:
        return value.value.at(())
    if type(value) is TracedNumber:
        return value.expr
    return ir.const(value, PYTHON_TYPES.get(type(value)) or ir.dtype(value.dtype))


def _are_alike(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is Array and not a.is_scalar:
        return a.is_same_view(b) and (a.read_only, a.legacy) == (b.read_only, b.legacy)
    if type(a) is TracedNumber:
        return a.expr is b.expr and a.alternative == b.alternative
    return issubclass(type(a), _PLAIN) and repr(a) == repr(b)


def are_older(exprs: Sequence[ir.Expr], time: int) -> bool:
    known = current().examples
    return all(var.serial < time or var in known for var in ir.variables_in(*exprs))


def _is_older(value: Any, time: int) -> bool:
    trace = current()
    if type(value) is Array:
        place = value.place(point := point_in(value.extents))
        names = [*ir.variables_in(*place, *value.extents) - {*point}]
        is_old = trace.journal.birth(value.buffer) < time
        return is_old and are_older(names, time) and not ir.tensors_in(*place)
    if type(value) is TracedNumber:
        applies = [value.alternative.applies] if value.alternative else []
        return are_older([value.expr, *applies], time)
    if type(value) is Unsure:
        return _is_older(value.value, time) and are_older([value.is_bound], time)
    if type(value) is GrowingList:
        return _is_older(value.rows, time)
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if issubclass(type(value), tuple):
        return all(_is_older(item, time) for item in value)
    return value is UNBOUND or issubclass(type(value), _PLAIN)
