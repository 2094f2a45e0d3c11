"""Elementwise operations: the ufuncs, `where`, `clip` and casts."""

from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import (
    as_array,
    as_dtype,
    as_value,
    converted,
    promoted,
    working,
)
from einloom.frontends.numpy.ops.formulas import FORMULAS, Formula
from einloom.frontends.numpy.scalars import expression, is_number, pinned, within
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.values import Value

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def mapped(name: str, formula: Formula, *operands: Value) -> Value:
    return current().elementwise(name, formula, operands)


def apply(ufunc: np.ufunc, *operands: Any, dtype: Any = None, casting: Any = "same_kind") -> Array:
    if len(operands) == ufunc.nin + 1:
        result = apply(ufunc, *operands[:-1], dtype=dtype, casting=casting)
        return result.copy_into(operands[-1], ufunc.__name__)
    if len(operands) != ufunc.nin:
        raise current().error(f"{ufunc.__name__} takes {ufunc.nin} operands, not {len(operands)}")
    if ufunc in (np.power, np.float_power):
        operands = (operands[0], pinned(operands[1]))
    if ufunc in _COMPARISONS:
        operands = _comparable(*operands), _comparable(*operands[::-1])
    *types, result_type = _loop(ufunc, operands, dtype, casting)
    values = list(map(converted, operands, types))
    if ufunc is np.power and result_type.is_integer:
        _check_exponent(values[1])

    def formula(*elements: ir.Expr) -> ir.Expr:
        try:
            exact = FORMULAS[ufunc](*[ir.cast(each, working(each.dtype)) for each in elements])
        except TypeError:
            raise table.unsupported(f"{ufunc.__name__} of {types[0]}") from None
        return ir.cast(exact, result_type)

    return Array.of(mapped(ufunc.__name__, formula, *values), *operands)


def _loop(ufunc: np.ufunc, operands: tuple[Any, ...], dtype: Any, casting: Any) -> list[ir.DType]:
    """The types of the operands and of the result, as NumPy itself resolves them."""
    weak = [is_number(x) and x.__class__ is not bool for x in operands]
    given = [x.__class__ if w else as_array(x).dtype for x, w in zip(operands, weak, strict=True)]
    if all(weak):
        given = list(map(np.dtype, given))
    signature = (*[None] * ufunc.nin, None if dtype is None else as_dtype(dtype).numpy)
    try:
        loop = ufunc.resolve_dtypes((*given, None), signature=signature, casting=casting)
    except TypeError as error:
        raise current().error(f"{ufunc.__name__}: {error}") from None
    return list(map(as_dtype, loop))


def _comparable(x: Any, other: Any) -> Any:
    """An integer that the other operand's type can't hold is still compared exactly."""
    if x.__class__ is not int or is_number(other) or as_array(other).dtype.kind not in "iu":
        return x
    for dtype in (as_array(other).dtype, np.dtype(np.int64), np.dtype(np.uint64)):
        if within(x, np.iinfo(dtype).min, np.iinfo(dtype).max):
            return Array.of(Value.filled(expression(x, ir.dtype(dtype))))
    return np.float64(np.inf if x > 0 else -np.inf)


def _check_exponent(exponent: Value) -> None:
    element = None if exponent.shape else exponent.at(())
    if isinstance(element, ir.Const) and element.value < 0:
        raise current().error("integers to negative integer powers are not allowed")


def _outer(ufunc: np.ufunc, a: Any, b: Any, dtype: Any = None) -> Array:
    widened = as_array(a)[(..., *[None] * as_array(b).ndim)]
    return apply(ufunc, widened, as_array(b), dtype=dtype)


for _ufunc in FORMULAS:
    implements(_ufunc)(partial(apply, _ufunc))
    implements(_ufunc.outer)(partial(_outer, _ufunc))
implements(method="conj conjugate")(partial(apply, np.conjugate))


@implements(np.divmod)
def _divmod(a: Any, b: Any) -> tuple[Array, Array]:
    return apply(np.floor_divide, a, b), apply(np.remainder, a, b)


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Array:
    if x is None or y is None:
        raise refusal(
            "the shape of np.where(condition) depends on the values, so it can't be compiled\n"
            "  use np.where(condition, x, y), or do it outside the jitted function"
        )
    dtype = promoted(x, y)
    # Unlike a ufunc, np.where wraps a Python integer that is out of range.
    choices = [
        Value.filled(expression(each, dtype)) if is_number(each) else converted(each, dtype)
        for each in (x, y)
    ]

    def formula(chosen: ir.Expr, *elements: ir.Expr) -> ir.Expr:
        return ir.cast(ir.select(chosen, *[ir.cast(e, working(dtype)) for e in elements]), dtype)

    result = mapped("where", formula, as_value(condition).cast(ir.BOOL), *choices)
    return Array.of(result, condition, x, y)


@implements(np.clip, method="clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result = apply(np.positive, a) if as_array(a).dtype != bool else as_array(a)
    limits = np.iinfo(result.dtype) if result.dtype.kind in "iu" else None
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    if low is not None and not (limits and low.__class__ is int and low <= limits.min):
        result = apply(np.maximum, result, low)
    if high is not None and not (limits and high.__class__ is int and high >= limits.max):
        result = apply(np.minimum, result, high)
    return result


@implements(np.astype, method="astype")
def astype(x: Any, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> Array:
    array, target = as_array(x), as_dtype(dtype)
    if not np.can_cast(array.dtype, target.numpy, casting):
        raise current().error(f"{array.dtype} can't be cast to {target} by the rule {casting!r}")
    if array.dtype == target.numpy and not copy:
        return array
    return Array.of(mapped("astype", lambda element: ir.cast(element, target), array.value), array)


for _dtype in ir.DTYPES.values():
    implements(_dtype.numpy.type)(partial(astype, dtype=_dtype))


def _part(op: str, x: Any) -> Array:
    array = as_array(x)
    if array.dtype.kind == "c":
        return array.snapshot(mapped(op, partial(ir.prim, op), array.value), f".{op}")
    if op == "real":
        return array
    return Array.of(mapped(op, lambda element: ir.const(0, element.dtype), array.value))


implements(np.real, attribute="real")(partial(_part, "real"))
implements(np.imag, attribute="imag")(partial(_part, "imag"))


@implements(np.angle)
def _angle(z: Any) -> Array:
    return apply(np.arctan2, _part("imag", z), _part("real", z))


@implements(np.round, np.around, method="round")
def _round(a: Any, decimals: Any = 0) -> Array:
    array, places = as_array(a), pinned(decimals)
    if array.dtype.kind in "iu" and places >= 0:
        return astype(array, array.dtype)
    if places == 0:
        return apply(np.rint, array)
    scale = 10.0 ** abs(places)
    rounded = np.rint(array * scale) / scale if places > 0 else np.rint(array / scale) * scale
    return astype(rounded, array.dtype, copy=False)
