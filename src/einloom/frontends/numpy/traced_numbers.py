"""Stand-ins for Python numbers whose values are known only at run time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.integers import FLOAT_LIMIT, INDEX_LIMIT, stays_below
from einloom.frontends.numpy.trace import current

Number = bool | int | float | complex
PYTHON_TYPES: dict[type, ir.DType] = {
    bool: ir.BOOL,
    int: ir.INT64,
    float: ir.FLOAT64,
    complex: ir.dtype("complex128"),
}
_CLASSES = {dtype: cls for cls, dtype in PYTHON_TYPES.items()}
_INT64_RANGE = (-(1 << 63), (1 << 63) - 1)


class Traced:
    """Catches the NumPy calls that don't come through the traced copy's own `numpy`."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return table.call(
            ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs
        )

    def __array_function__(self, function: object, _: object, args: Any, kwargs: Any) -> Any:
        return table.call(function, *args, **kwargs)


class TracedNumber(Traced):
    """A number argument or a symbolic size. Whatever needs its value pins it.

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
        return getattr(pinned(self), name)

    def __neg__(self) -> Any:
        return _arithmetic("mul", operator.mul, self, -1)

    def __pos__(self) -> TracedNumber:
        return self

    def __abs__(self) -> Any:
        if self.expr.dtype is ir.INT64:
            return -self if _arithmetic("lt", operator.lt, self, 0) else self
        return TracedNumber(ir.prim("abs", self.expr))


def scalar(expr: ir.Expr) -> Any:
    """The Python number itself if it is known, and otherwise its stand-in."""
    return expr.value if isinstance(expr, ir.Const) else TracedNumber(expr)


def is_number(value: object) -> bool:
    """Whether NumPy would give this a weak type."""
    return type(value) is TracedNumber or type(value) in PYTHON_TYPES


def pinned(value: Any) -> Any:
    return current().pin(value.expr) if type(value) is TracedNumber else value


def expression(value: TracedNumber | Number, dtype: ir.DType) -> ir.Expr:
    return ir.cast(value.expr, dtype) if isinstance(value, TracedNumber) else ir.const(value, dtype)


def within(value: Any, low: int, high: int) -> bool:
    """Whether an integer lies between two bounds, both included."""
    if type(value) is not TracedNumber:
        return bool(low <= value <= high)
    expr = expression(value, ir.INT64)
    above = ir.prim("le", ir.as_index(low), expr) if low > _INT64_RANGE[0] else ir.TRUE
    below = ir.prim("le", expr, ir.as_index(high)) if high < _INT64_RANGE[1] else ir.TRUE
    return current().holds(ir.all_of([above, below]))


def _arithmetic(op: str, python: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """At run time where machine arithmetic is sure to agree with Python's, and otherwise now."""
    if not (is_number(a) and is_number(b)):
        return NotImplemented
    expr = _at_run_time(op, a, b)
    if expr is None:
        return python(pinned(a), pinned(b))
    return current().holds(expr) if expr.dtype is ir.BOOL else scalar(expr)


def _at_run_time(op: str, a: Any, b: Any) -> ir.Expr | None:
    classes = {a.__class__, b.__class__}
    dtype = PYTHON_TYPES[complex if complex in classes else float if float in classes else int]
    if op == "div" and dtype is ir.INT64:
        dtype = ir.FLOAT64
    if not all(_is_exact(each, dtype, op) for each in (a, b)):
        return None
    if dtype.kind == "complex" and op not in ("add", "sub", "mul", "div", "eq", "ne"):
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
    for name in ("lt", "le", "eq", "ne"):
        methods[name] = forward(name, getattr(operator, name))
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        op, python = name.removeprefix("true"), getattr(operator, name)
        methods |= {name: forward(op, python), f"r{name}": backward(op, python)}
    for name in ("and", "or", "xor", "lshift", "rshift", "divmod"):
        python = getattr(operator, f"__{name}__", divmod)
        methods[name] = pinning(python)
        methods[f"r{name}"] = pinning(lambda a, b, python=python: python(b, a))
    for python in (int, float, complex, round, hash, str, repr, format):
        methods[python.__name__] = pinning(python)
    for python in (operator.index, operator.invert, math.floor, math.ceil, math.trunc):
        methods[python.__name__] = pinning(python)
    for name, method in methods.items():
        setattr(TracedNumber, f"__{name}__", method)


_add_operators()
