"""Numbers whose class depends on the path taken, such as a total that starts as Python's 0.

The stand-in is of a class that can hold the others. Its `cases` have the truth.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array, weak_class
from einloom.frontends.numpy.control.kinds import (
    Columns,
    Kind,
    KindField,
    Part,
    Parts,
    Unjoinable,
    next_scalar,
)
from einloom.frontends.numpy.integers import ROOMY, stays_below
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import (
    PYTHON_TYPES,
    Case,
    TracedNumber,
    cases_of,
    exact_cast,
    scalar,
)
from einloom.ir.records import record
from einloom.ops.values import Value


def class_of(value: Any) -> type | None:
    """Of a number, and otherwise None."""
    if type(value) is Array:
        return (weak_class(value) or value.__class__) if value.is_scalar else None
    is_numpys = issubclass(type(value), np.number | np.bool_) and value.dtype.name in ir.ALL_DTYPES
    return type(value) if is_numpys else weak_class(value)


def dtype_of(cls: type) -> ir.DType:
    return PYTHON_TYPES.get(cls) or ir.dtype(cls)


def element_of(number: Any) -> ir.Expr:
    if type(number) is Array:
        return number.value.at(())
    if type(number) is TracedNumber:
        return number.expr
    return ir.const(number, dtype_of(type(number)))


def number_of(cls: type, value: ir.Expr) -> Any:
    if cls in PYTHON_TYPES:
        return scalar(current().named(value))
    return Array.of(Value.filled(value))


def _cases(number: Any) -> Sequence[Case]:
    cls = class_of(number)
    assert cls is not None
    return cases_of(number) or [Case(cls, ir.TRUE, element_of(number))]


@record
class Number(Kind):
    cls: type  # of the stand-in: Python's or NumPy's
    classes: tuple[type, ...] = ()  # all that it may have, if there are several

    @property
    def dtype(self) -> ir.DType:
        return dtype_of(self.cls)

    @property
    def _apart(self) -> list[type]:
        """Those whose values the stand-in's own may not tell."""
        return [cls for cls in self.classes if dtype_of(cls) is not self.dtype]

    def fields(self) -> list[KindField]:
        flags = [KindField(ir.BOOL) for _ in self.classes[:-1]]
        return [KindField(self.dtype), *flags, *[KindField(dtype_of(cls)) for cls in self._apart]]

    def parts(self, value: Any) -> list[Part]:
        cases = {case.cls: case for case in _cases(value)}
        flags = [cases[cls].applies if cls in cases else ir.FALSE for cls in self.classes[:-1]]
        exact = [cases[c].value if c in cases else ir.const(0, dtype_of(c)) for c in self._apart]
        return [exact_cast(element_of(value), cases_of(value), self.dtype), *flags, *exact]

    def built(self, parts: Parts) -> Any:
        number, *others = (next_scalar(parts) for _ in self.fields())
        if not self.classes:
            return number_of(self.cls, number)
        number, *others = map(current().named, (number, *others))
        flags = others[: len(self.classes) - 1]
        exact = dict(zip(self._apart, others[len(flags) :], strict=True))
        pairs = zip(self.classes, (*flags, ir.prim("not", ir.any_of(flags))), strict=True)
        value = TracedNumber(number) if self.cls in PYTHON_TYPES else number_of(self.cls, number)
        vars(value)["cases"] = tuple(Case(c, flag, exact.get(c, number)) for c, flag in pairs)
        return value

    def restored(self, columns: Columns, count: int) -> list[Any]:
        numbers, *others = (next(columns) for _ in self.fields())
        *earlier, last = self.classes or (self.cls,)
        exact = dict(zip(self._apart, others[len(earlier) :], strict=True))

        def each(cls: type) -> list[Any]:
            column = exact.get(cls, numbers)
            return list(column.tolist() if cls in PYTHON_TYPES else column)

        items = each(last)
        for cls, flags in zip(earlier, others, strict=False):
            items = [a if flag else b for flag, a, b in zip(flags, each(cls), items, strict=True)]
        return items


def number_kind(numbers: Sequence[Any]) -> Number:
    trace, cases = current(), [_checked(number) for number in numbers]
    found = {case.cls for each in cases for case in each}
    numpys = sorted(found - PYTHON_TYPES.keys(), key=lambda cls: cls.__name__)
    classes = (*[cls for cls in PYTHON_TYPES if cls in found], *numpys)
    integers = [each[0].value for each in cases if len(each) == 1 and each[0].cls is int]
    for integer in filter(trace.is_known, integers):
        trace.has_huge_integers |= not stays_below(integer, ROOMY)
    if len(classes) == 1 or not numpys:
        return Number(classes[-1], classes if len(classes) > 1 else ())
    usual: Any = {*map(class_of, numbers)}
    try:
        dtype = np.result_type(*[cls() if cls in PYTHON_TYPES else cls for cls in usual])
    except TypeError:
        raise Unjoinable("its dtype differs") from None
    is_wide = any(class_of(number) is int and cases_of(number) for number in numbers)
    if dtype.kind in "iu" and (is_wide or not all(_holds(dtype, each) for each in integers)):
        dtype = np.result_type(dtype, np.int64)
    return Number(dtype.type, classes)


def _checked(number: Any) -> Sequence[Case]:
    if type(number) is int and abs(number) >= 1 << 63:
        raise Unjoinable("it is an integer past 64 bits")
    return _cases(number)


def _holds(dtype: np.dtype[Any], integer: ir.Expr) -> bool:
    value = ir.constant(integer)
    return value is not None and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
