"""Stand-ins for Python numbers whose values are known only at run time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.integers import (
    FLOAT_LIMIT,
    INDEX_LIMIT,
    ROOMY,
    checked,
    if_roomy,
    stays_below,
)
from einloom.frontends.numpy.trace import current, refusal
from einloom.ir.errors import Overflowed, Raised
from einloom.ops.formulas import ieee
from einloom.ops.formulas.ufuncs import FORMULAS

Number = bool | int | float | complex
PYTHON_TYPES: dict[type, ir.DType] = {
    bool: ir.BOOL,
    int: ir.INT64,
    float: ir.FLOAT64,
    complex: ir.dtype("complex128"),
}
_CLASSES = {dtype: cls for cls, dtype in PYTHON_TYPES.items()}
_BITWISE = {"and": "and", "or": "or", "xor": "xor", "shl": "lshift", "shr": "rshift"}
_COMPARISONS = ("lt", "le", "eq", "ne")
_INT64_RANGE = (-(1 << 63), (1 << 63) - 1)


class Case(NamedTuple):
    """One of the classes that a number may have, depending on the path taken."""

    cls: type
    applies: ir.Expr
    value: ir.Expr


class Traced:
    """Catches the NumPy calls that don't come through the traced copy's own `numpy`."""

    cases: tuple[Case, ...] = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return table.call(
            ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs
        )

    def __array_function__(self, function: object, _: object, args: Any, kwargs: Any) -> Any:
        return table.call(function, *args, **kwargs)


class TracedNumber(Traced):
    """A number argument, a symbolic size, or a number that the kernel computes.

    Whatever needs its value pins it, or is refused.

    It is no subclass of int or float, as `range` and `math.sqrt` would bypass its hooks.
    """

    def __init__(self, expr: ir.Expr) -> None:
        self.expr = expr

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _CLASSES[self.expr.dtype]

    def __bool__(self) -> bool:
        return current().holds(ir.cast(self.expr, ir.BOOL))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        if name in ("real", "imag", "conjugate") and self.__class__ is complex:
            part = TracedNumber(ir.prim(name[:4], self.expr))
            return (lambda: part) if name == "conjugate" else part
        return (
            self if name == "real" and self.__class__ is not bool else getattr(pinned(self), name)
        )

    def __neg__(self) -> Any:
        return _arithmetic("mul", operator.mul, self, -1)

    def __pos__(self) -> Any:
        return self + 0 if self.__class__ is bool else self

    def __invert__(self) -> Any:
        return -1 - self if self.__class__ in (bool, int) else ~pinned(self)

    def __abs__(self) -> Any:
        if self.expr.dtype is ir.INT64 and current().is_known(self.expr):
            return -self if _arithmetic("lt", operator.lt, self, 0) else self
        return TracedNumber(ir.prim("abs", (+self).expr))


def scalar(expr: ir.Expr) -> Any:
    """The Python number itself if it is known, and otherwise its stand-in."""
    return expr.value if isinstance(expr, ir.Const) else TracedNumber(expr)


def weak_integer(value: object) -> ir.Expr | None:
    """If it is one of Python's integers, and of no other class."""
    if type(value) is TracedNumber:
        return value.expr if value.__class__ is int and not value.cases else None
    return ir.as_index(value) if type(value) is int and abs(value) < ROOMY else None


def truth_value(condition: ir.Expr) -> Any:
    answer = current().decided(condition)
    return TracedNumber(condition) if answer is None else answer


def python_number(element: ir.Expr, cls: type) -> Any:
    """What Python's class makes of a number."""
    if isinstance(element, ir.Const):
        return cls(element.value)
    if element.dtype.kind == "complex" and cls in (int, float):
        raise refusal(f"{cls.__name__}() of a complex number can't be compiled")
    element = current().named(element)
    converted = ir.cast(element, PYTHON_TYPES[cls])
    is_known = current().is_known(element)
    if cls is int and (element.dtype.bits == 64 or element.dtype.is_inexact):
        if is_known and element.dtype is not ir.INT64:
            return int(current().pin(element))
        if not (element.dtype is ir.INT64 and (is_known or stays_below(element, ROOMY))):
            converted = if_roomy(element, converted)
    return truth_value(converted) if cls is bool else scalar(converted)


def cases_of(value: object) -> tuple[Case, ...]:
    """None for anything but a number that may have several classes."""
    return value.cases if issubclass(type(value), Traced) and isinstance(value, Traced) else ()


def exact_cast(number: ir.Expr, cases: Sequence[Case], dtype: ir.DType) -> ir.Expr:
    """A stand-in's number in another dtype, without a rounding to its own on the way."""
    result = ir.cast(number, dtype)
    for case in cases if dtype is not number.dtype else ():
        if case.value is not number:
            result = ir.select(case.applies, ir.cast(case.value, dtype), result)
    return result


def is_number(value: object) -> bool:
    """Whether NumPy would give this a weak type."""
    return type(value) is TracedNumber or type(value) in PYTHON_TYPES


def pinned(value: Any) -> Any:
    return current().pin(value.expr) if type(value) is TracedNumber else value


def expression(value: TracedNumber | Number, dtype: ir.DType) -> ir.Expr:
    if isinstance(value, TracedNumber):
        return exact_cast(value.expr, value.cases, dtype)
    return ir.const(value, dtype)


def within(value: Any, low: int, high: int) -> bool:
    """Whether an integer lies between two bounds, both included."""
    if type(value) is not TracedNumber:
        return bool(low <= value <= high)
    expr = expression(value, ir.INT64)
    above = ir.prim("le", ir.as_index(low), expr) if low > _INT64_RANGE[0] else ir.TRUE
    below = ir.prim("le", expr, ir.as_index(high)) if high < _INT64_RANGE[1] else ir.TRUE
    trace, inside = current(), ir.all_of([above, below])
    if trace.is_known(expr):
        return trace.holds(inside)
    if not trace.decided(inside):
        trace.check(inside, Raised, "this integer doesn't fit the array's type")
    return True


def _arithmetic(op: str, python: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """At run time where machine arithmetic is sure to agree with Python's, and otherwise now."""
    if not (is_number(a) and is_number(b)):
        return NotImplemented
    current().work += 1
    is_known = all(current().is_known(x.expr) for x in (a, b) if type(x) is TracedNumber)
    expr = (_when_called if is_known else _when_run)(op, a, b)
    if expr is None:
        return python(pinned(a), pinned(b))
    return truth_value(expr) if expr.dtype is ir.BOOL else scalar(expr)


def _common_type(op: str, a: Any, b: Any) -> ir.DType | None:
    """None where Python has no such operation."""
    classes = {a.__class__, b.__class__}
    dtype = PYTHON_TYPES[complex if complex in classes else float if float in classes else int]
    if op in _BITWISE:
        is_logical = classes == {bool} and op not in ("shl", "shr")
        return ir.BOOL if is_logical else dtype if dtype is ir.INT64 else None
    if dtype.kind == "complex" and op in ("floordiv", "mod", "lt", "le"):
        return None
    return ir.FLOAT64 if op == "div" and dtype is ir.INT64 else dtype


def _when_called(op: str, a: Any, b: Any) -> ir.Expr | None:
    """For numbers that each call's entry can test."""
    dtype = _common_type(op, a, b)
    if dtype is None or op in _BITWISE or not all(_is_exact(each, dtype, op) for each in (a, b)):
        return None
    if op in ("div", "floordiv", "mod") and not b:
        return None
    if op == "pow":
        return _power(a, b) if dtype is ir.FLOAT64 else None
    x, y = expression(a, dtype), expression(b, dtype)
    if dtype is ir.INDEX and op in ("add", "sub", "mul"):
        indexed: ir.Expr = getattr(operator, op)(x, y)
        return indexed if stays_below(indexed, INDEX_LIMIT) else None
    return ir.prim(op, x, y)


def _when_run(op: str, a: Any, b: Any) -> ir.Expr | None:
    """For numbers that only the kernel can test. Where Python would raise, it bails out."""
    trace, dtype = current(), _common_type(op, a, b)
    if dtype is None or any(type(x) is int and not within(x, *_INT64_RANGE) for x in (a, b)):
        return None
    if op == "pow" and dtype is ir.INT64 and (b < 0) is True:
        dtype = ir.FLOAT64
    x, y, zero = expression(a, dtype), expression(b, dtype), ir.const(0, dtype)
    if op in ("div", "floordiv", "mod"):
        y = trace.provided(ir.prim("ne", y, zero), y, Raised, "division by zero")
    if dtype is ir.FLOAT64 and op in _COMPARISONS and any(map(_may_be_rounded, (a, b))):
        is_small = [ir.prim("lt", ir.prim("abs", z), ir.const(FLOAT_LIMIT, dtype)) for z in (x, y)]
        is_told = ir.any_of([*is_small, ir.prim("ne", x, y)])
        x = trace.provided(is_told, x, Overflowed, "this integer is too large for a float")
    if dtype is not ir.INT64:
        return finite(_raised_to(x, y), x, y) if op == "pow" else ir.prim(op, x, y)
    if op in ("pow", "shl", "shr"):
        y = trace.provided(ir.less(-1, y), y, Raised, "an exponent or a shift is negative")
    if op == "shl":
        rough = ir.prim("mul", ir.cast(x, ir.FLOAT64), ir.prim("exp2", ir.cast(y, ir.FLOAT64)))
        if (count := ir.constant(y)) is not None and count < 62:
            return checked("mul", x, ir.as_index(1 << count))
        return if_roomy(rough, ir.prim(op, x, y))
    if op == "pow" and ir.constant(y) == 2:
        op, y = "mul", x
    return checked(op, x, y) if op in ("add", "sub", "mul", "pow") else ir.prim(op, x, y)


def _may_be_rounded(number: Any) -> bool:
    """Whether it may be an integer that no float equals. Python compares those exactly."""
    if type(number) is not TracedNumber:
        return type(number) is int and abs(number) >= FLOAT_LIMIT
    integers = [case.value for case in number.cases if case.cls is int]
    integers += [number.expr] * (number.__class__ is int)
    return not all(stays_below(integer, FLOAT_LIMIT) for integer in integers)


def _raised_to(x: ir.Expr, y: ir.Expr) -> ir.Expr:
    power = ieee.traced_power if x.dtype.kind == "float" else FORMULAS[np.power]
    return ir.prim("mul", x, x) if y is ir.const(2, y.dtype) else power(x, y)


def finite(result: ir.Expr, *operands: ir.Expr) -> ir.Expr:
    """Python raises where NumPy would make an infinity or a NaN."""
    nans = [ir.prim("ne", x, x) for x in operands]
    is_fine = ir.any_of([FORMULAS[np.isfinite](result), *nans])
    return current().provided(is_fine, result, Raised, "this number is out of range")


def _is_exact(number: Any, dtype: ir.DType, op: str) -> bool:
    """Whether an operand has the same effect in this type as it has in Python."""
    if not isinstance(number, int):
        return True
    if dtype is ir.INT64 and op not in ("floordiv", "mod"):
        return within(number, *_INT64_RANGE)
    limit = INDEX_LIMIT if dtype is ir.INT64 else FLOAT_LIMIT
    return (
        stays_below(number.expr, limit) if isinstance(number, TracedNumber) else abs(number) < limit
    )


def _power(base: Any, exponent: Any) -> ir.Expr | None:
    if not base > 0:
        return None
    x, y = expression(base, ir.FLOAT64), expression(exponent, ir.FLOAT64)
    return ir.prim("sqrt", x) if y is ir.const(0.5, ir.FLOAT64) else ir.prim("pow", x, y)


def _add_operators() -> None:
    def forward(op: str, python: Any) -> Callable[[TracedNumber, Any], Any]:
        return lambda self, other: _arithmetic(op, python, self, other)

    def backward(op: str, python: Any) -> Callable[[TracedNumber, Any], Any]:
        return lambda self, other: _arithmetic(op, python, other, self)

    def pinning(python: Any) -> Callable[..., Any]:
        return lambda *args: python(*map(pinned, args))

    methods = {"gt": backward("lt", operator.lt), "ge": backward("le", operator.le)}
    for name in _COMPARISONS:
        methods[name] = forward(name, getattr(operator, name))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        op, python = name.removeprefix("true"), getattr(operator, name)
        methods |= {name: forward(op, python), f"r{name}": backward(op, python)}
    for op, name in _BITWISE.items():
        python = getattr(operator, f"__{name}__")
        methods |= {name: forward(op, python), f"r{name}": backward(op, python)}
    methods |= {"divmod": lambda a, b: (a // b, a % b), "rdivmod": lambda b, a: (a // b, a % b)}
    for python in (int, float, complex, round, hash, str, repr, format):
        methods[python.__name__] = pinning(python)
    for python in (operator.index, math.floor, math.ceil, math.trunc):
        methods[python.__name__] = pinning(python)
    for name, method in methods.items():
        setattr(TracedNumber, f"__{name}__", method)


_add_operators()
