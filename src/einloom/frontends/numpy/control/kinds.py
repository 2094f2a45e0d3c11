"""How a value is passed on where paths meet: after a branch, or at the head of a loop.

A kind is what all the values that meet there have in common. It takes each of them apart into
operands, and builds the value that stands for them all from as many new names.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.trace import current, refusal, refuse
from einloom.frontends.numpy.traced_numbers import TracedNumber
from einloom.ir.records import record
from einloom.ops.values import Shape, Value

UNUSED = object()  # nothing reads it on this path

# A scalar, the contents of some memory, or an array that may have other names. None is unused.
Part = ir.Expr | Value | Array | None
Parts = Iterator[ir.Expr | Value | Array]
Columns = Iterator[np.ndarray[Any, Any]]  # what a call has made of each field, for several values

_PLAIN = (str, bytes, type(None), bool, int, float, complex, range, np.generic)


class Unjoinable(Exception):
    """Its message says how the values differ."""


@record(eq=False, repr=False)
class Maybe:
    """A value that only some paths have given."""

    value: Any
    is_present: ir.Expr
    otherwise: Any  # None, a string, or UNBOUND for a variable that hasn't been assigned

    def _refuse(self, *_: object) -> NoReturn:
        refuse("this use of a value that depends on a loop or a branch")

    __bool__ = __eq__ = __hash__ = __repr__ = __iter__ = _refuse


class KindField(NamedTuple):
    """One operand of a kind."""

    dtype: ir.DType
    shape: Shape | None = None  # None for a scalar
    strides: Shape | None = None
    is_named: bool = False  # it is an Array, which may share its memory with others


class Kind:
    def fields(self) -> list[KindField]:
        return []

    def parts(self, value: Any) -> list[Part]:
        return []

    def built(self, parts: Parts) -> Any:
        raise NotImplementedError

    def restored(self, columns: Columns, count: int) -> list[Any]:
        """The items of a list that a call returns."""
        raise NotImplementedError


def parts_of(kind: Kind, value: Any) -> list[Part]:
    return [None] * len(kind.fields()) if value is UNUSED else kind.parts(value)


def next_scalar(parts: Parts) -> ir.Expr:
    part = next(parts)
    assert isinstance(part, ir.Expr)
    return part


def next_array(parts: Parts) -> Array:
    part = next(parts)
    assert type(part) is Array
    return part


def is_plain(value: object) -> bool:
    return issubclass(type(value), _PLAIN)


def are_alike(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is Array and not a.is_scalar:
        return a.is_same_view(b) and (a.read_only, a.legacy) == (b.read_only, b.legacy)
    if type(a) is TracedNumber:
        return a.expr is b.expr and a.cases == b.cases
    return is_plain(a) and repr(a) == repr(b)


@record(eq=False)
class Same(Kind):
    value: Any

    def built(self, parts: Parts) -> Any:
        return self.value

    def restored(self, columns: Columns, count: int) -> list[Any]:
        return [self.value] * count

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and are_alike(self.value, other.value)


@record
class Lost(Kind):
    """Values that have no kind in common. It stands for them itself, and mustn't be read."""

    reason: str

    def built(self, parts: Parts) -> Any:
        return self

    def refusal(self, name: str) -> ir.TraceError:
        cause = f"{name} depends on a loop or a branch"
        return refusal(f"{cause}, and can't be compiled as {self.reason}")


@record
class Contents(Kind):
    """Of memory that is the same on each path."""

    field: KindField

    def fields(self) -> list[KindField]:
        return [self.field]

    def parts(self, value: Any) -> list[Part]:
        return [value]

    def built(self, parts: Parts) -> Any:
        return next(parts)


@record
class DenseKind(Kind):
    """An array. It is passed by value, and is good while none that it may be has changed."""

    field: KindField
    read_only: bool
    legacy: bool
    has_choice: bool = True  # it comes with the journal's number for the array that it is

    def fields(self) -> list[KindField]:
        return [self.field, *[KindField(ir.INDEX)] * self.has_choice]

    def parts(self, value: Any) -> list[Part]:
        if not self.has_choice:
            return [value]
        return [value, current().journal.choice(value.buffer, value.window is None)]

    def built(self, parts: Parts) -> Any:
        array = next_array(parts)
        array.buffer.choice = next_scalar(parts) if self.has_choice else None
        return Array(array.buffer, array.extents, read_only=self.read_only, legacy=self.legacy)

    def restored(self, columns: Columns, count: int) -> list[Any]:
        return [*next(columns)]


@record
class Items(Kind):
    cls: type
    keys: tuple[Any, ...]
    kinds: tuple[Kind, ...]

    def fields(self) -> list[KindField]:
        return [field for kind in self.kinds for field in kind.fields()]

    def parts(self, value: Any) -> list[Part]:
        pairs = zip(self.keys, self.kinds, strict=True)
        return [part for key, kind in pairs for part in parts_of(kind, value[key])]

    def built(self, parts: Parts) -> Any:
        return self._holding([kind.built(parts) for kind in self.kinds])

    def restored(self, columns: Columns, count: int) -> list[Any]:
        each = [kind.restored(columns, count) for kind in self.kinds]
        return [self._holding([items[place] for items in each]) for place in range(count)]

    def _holding(self, items: list[Any]) -> Any:
        if self.cls is dict:
            return dict(zip(self.keys, items, strict=True))
        return getattr(self.cls, "_make", self.cls)(items)


@record
class Copied(Kind):
    """A list or a dict that is another on each path. The copy is good only while none changes."""

    contents: Kind

    def fields(self) -> list[KindField]:
        return self.contents.fields()

    def parts(self, value: Any) -> list[Part]:
        current().journal.freeze(value)
        return self.contents.parts(value)

    def built(self, parts: Parts) -> Any:
        journal = current().journal
        journal.freeze(value := self.contents.built(parts))
        journal.created(value)
        return value


@record
class Partial(Kind):
    """Of a `Maybe`."""

    kind: Kind
    otherwise: object

    def fields(self) -> list[KindField]:
        return [*self.kind.fields(), KindField(ir.BOOL)]

    def parts(self, value: Any) -> list[Part]:
        if are_alike(value, self.otherwise):  # zeros, as a scalar may be some list's length
            zeros = [ir.const(0, f.dtype) if f.shape is None else None for f in self.kind.fields()]
            return [*zeros, ir.FALSE]
        if type(value) is Maybe and are_alike(value.otherwise, self.otherwise):
            return [*self.kind.parts(value.value), value.is_present]
        return [*self.kind.parts(value), ir.TRUE]

    def built(self, parts: Parts) -> Any:
        value, is_present = self.kind.built(parts), next_scalar(parts)
        return Maybe(value, current().named(is_present), self.otherwise)
