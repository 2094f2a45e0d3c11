"""Python's built-in functions and its `math`, for numbers whose values aren't known yet."""

import cmath
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.branches import chosen, truth
from einloom.frontends.numpy.control.growing import GrowingList
from einloom.frontends.numpy.integers import if_roomy
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import (
    PYTHON_TYPES,
    Traced,
    TracedNumber,
    expression,
    finite,
    is_number,
    python_number,
    scalar,
    truth_value,
)
from einloom.ops.formulas.ufuncs import FORMULAS

_Builtin = Callable[..., Any]

_REPLACED: dict[int, _Builtin] = {}  # by identity, as not all that is called can be hashed

# Each has a result for any finite number.
_TOTAL = "fabs atan atan2 asinh tanh copysign cbrt degrees radians isnan isinf isfinite"
_PARTIAL = "sqrt pow hypot fmod exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh"
_PARTIAL += " asin acos acosh atanh"


def replacement(function: object) -> _Builtin | None:
    """It gives NotImplemented for a call that Python can make itself."""
    return _REPLACED.get(id(function))


def _is_scalar(x: Any) -> bool:
    return is_number(x) or isinstance(x, np.generic) or (type(x) is Array and not x.ndim)


def _element(x: Any) -> ir.Expr:
    if type(x) is Array:
        return x.element()
    return x.expr if type(x) is TracedNumber else ir.const(x, ir.dtype(np.result_type(x)))


def _of_numbers(python: object, *counts: int) -> Callable[[_Builtin], _Builtin]:
    """Enters a function of so many scalars, for when some are traced."""

    def enter(function: _Builtin) -> _Builtin:
        def call(*args: Any, **kwargs: Any) -> Any:
            fits = len(args) in counts and not kwargs and all(map(_is_scalar, args))
            is_traced = any(isinstance(x, Traced) for x in args)
            return function(*args) if fits and is_traced else NotImplemented

        _REPLACED[id(python)] = call
        return function

    return enter


def _converted(cls: type, x: Any) -> Any:
    if type(x) is TracedNumber and x.__class__ is cls:
        return TracedNumber(x.expr)
    return python_number(_element(x), cls)


def _complex(real: Any, imag: Any = None) -> Any:
    if imag is None:
        return _converted(complex, real)
    parts = [expression(_converted(float, part), ir.FLOAT64) for part in (real, imag)]
    return scalar(ir.prim("complex", *parts))


def _applied(python: _Builtin, formula: Any, cls: type, is_total: bool, *args: Any) -> Any:
    numbers = [_converted(cls, x) for x in args]
    if TracedNumber not in map(type, numbers):
        return python(*numbers)
    operands = [expression(x, PYTHON_TYPES[cls]) for x in numbers]
    result, trace = formula(*operands), current()
    if result.dtype is ir.BOOL:
        return truth_value(result)
    if python is math.sqrt and trace.decided(ir.prim("le", ir.const(0, ir.FLOAT64), *operands)):
        is_total = True
    return scalar(result if is_total else finite(result, *operands))


def _rounded(python: _Builtin, op: str, x: Any) -> Any:
    element, trace = _element(x), current()
    if not element.dtype.is_inexact:
        return _converted(int, x)
    if trace.is_known(element) and not trace.depth:
        return python(trace.pin(element))
    whole = ir.prim(op, ir.cast(trace.named(element), ir.FLOAT64))
    return scalar(if_roomy(whole, ir.cast(whole, ir.INT64)))


def _extreme(largest: bool, *args: Any, **options: Any) -> Any:
    """`max` or `min`: the first that no later one beats."""
    if options or not args:
        return NotImplemented
    if len(args) == 1 and type(array := args[0]) is Array and array.ndim == 1:
        best = np.fmax.reduce(array) if largest else np.fmin.reduce(array)
        return chosen(truth(array[0] == array[0]), lambda: best, lambda: array[0])
    items = list(args[0] if len(args) == 1 else args)
    if not (items and all(map(_is_scalar, items))):
        return (max if largest else min)(items)
    return reduce(partial(_better, largest), items)


def _better(largest: bool, best: Any, item: Any) -> Any:
    beats = truth(item > best if largest else item < best)
    if isinstance(beats, ir.Expr) and best.__class__ is item.__class__ is int:
        ends = expression(best, ir.INDEX), expression(item, ir.INDEX)
        return scalar(ir.maximum(*ends) if largest else ir.minimum(*ends))
    if type(best) is type(item) is Array and best.dtype != item.dtype:
        dtype = np.result_type(best.dtype, item.dtype)
        best, item = best.astype(dtype), item.astype(dtype)
    return chosen(beats, lambda: item, lambda: best)


def _length(x: Any) -> Any:
    """`len`, which leaves a symbolic size symbolic."""
    if type(x) is GrowingList:
        return x.count
    return x.shape[0] if isinstance(x, Traced) and getattr(x, "ndim", 0) else NotImplemented


def _sum(items: Any, start: Any = 0) -> Any:
    if type(items) is not Array or not items.ndim or items.is_sparse or not items.shape[0]:
        return NotImplemented
    return start + items.sum(0, (start + items[0]).dtype)


def _quantified(method: str, items: Any) -> Any:
    is_vector = type(items) is Array and items.ndim == 1 and not items.is_sparse
    return _converted(bool, getattr(items, method)()) if is_vector else NotImplemented


def _enter_all() -> None:
    for cls in (int, float, bool):
        _of_numbers(cls, 1)(partial(_converted, cls))
    _of_numbers(complex, 1, 2)(_complex)
    for python, op in ((math.floor, "floor"), (math.ceil, "ceil"), (math.trunc, "trunc")):
        _of_numbers(python, 1)(partial(_rounded, python, op))
    _of_numbers(round, 1)(partial(_rounded, round, "rint"))
    for name in f"{_TOTAL} {_PARTIAL}".split():
        python, ufunc, is_total = getattr(math, name), getattr(np, name), name in _TOTAL.split()
        _of_numbers(python, ufunc.nin)(partial(_applied, python, FORMULAS[ufunc], float, is_total))
    _of_numbers(math.erf, 1)(partial(_applied, math.erf, partial(ir.prim, "erf"), float, True))
    for name in ("sqrt", "exp", "log", "sin", "cos"):
        python, formula = getattr(cmath, name), FORMULAS[getattr(np, name)]
        _of_numbers(python, 1)(partial(_applied, python, formula, complex, False))
    others: dict[Any, _Builtin] = {len: _length, sum: _sum}
    others |= {max: partial(_extreme, True), min: partial(_extreme, False)}
    others |= {any: partial(_quantified, "any"), all: partial(_quantified, "all")}
    _REPLACED.update({id(python): function for python, function in others.items()})


_enter_all()


def _or_itself(python: _Builtin, /, *args: Any, **kwargs: Any) -> Any:
    result = _REPLACED[id(python)](*args, **kwargs)
    return python(*args, **kwargs) if result is NotImplemented else result


# For code that can't be rewritten. Classes keep their names, as they also serve as types.
REPLACED: dict[str, _Builtin] = {f.__name__: partial(_or_itself, f) for f in (len, max, min)}
