"""Python's functions of scalars, such as `int` and those of `math`, on traced numbers."""

import cmath
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control import prelude
from einloom.frontends.numpy.control.lists import is_unknown_index
from einloom.frontends.numpy.control.operators import by_class, is_integer
from einloom.frontends.numpy.integers import if_roomy
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import (
    PYTHON_TYPES,
    Traced,
    TracedNumber,
    cases_of,
    exact_cast,
    expression,
    finite,
    is_number,
    python_number,
    scalar,
    truth_value,
)
from einloom.ops.formulas import ieee
from einloom.ops.formulas.special import SPECIAL_FORMULAS
from einloom.ops.formulas.ufuncs import FORMULAS

Builtin = Callable[..., Any]

# By the ids of Python's own. Each gives NotImplemented for a call that Python can make itself.
SCALAR_FUNCTIONS: dict[int, Builtin] = {}

# Each has a result for any finite number.
_TOTAL = "fabs atan atan2 asinh tanh copysign cbrt degrees radians isnan isinf isfinite"
_PARTIAL = "sqrt pow hypot fmod exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh"
_PARTIAL += " asin acos acosh atanh"


def _is_scalar(x: Any) -> bool:
    return is_number(x) or isinstance(x, np.generic) or (type(x) is Array and not x.ndim)


def _element(x: Any) -> ir.Expr:
    if type(x) is Array:
        return x.element()
    return x.expr if type(x) is TracedNumber else ir.const(x, ir.dtype(np.result_type(x)))


def _enter(python: object, count: int, function: Builtin) -> None:
    """Enters a function of so many scalars, for when some are traced."""
    other = SCALAR_FUNCTIONS.get(id(python), lambda *_, **__: NotImplemented)

    def call(*args: Any, **kwargs: Any) -> Any:
        fits = len(args) == count and not kwargs and all(map(_is_scalar, args))
        is_traced = any(isinstance(x, Traced) for x in args)
        return function(*args) if fits and is_traced else other(*args, **kwargs)

    SCALAR_FUNCTIONS[id(python)] = call


def _converted(cls: type, x: Any) -> Any:
    if cls is int and any(case.value.dtype is not _element(x).dtype for case in cases_of(x)):
        return by_class(partial(_converted, cls), x)
    if type(x) is TracedNumber and x.__class__ is cls:
        return TracedNumber(x.expr)
    if cases_of(x) and _element(x).dtype.kind != "complex":
        return python_number(exact_cast(_element(x), x.cases, PYTHON_TYPES[cls]), cls)
    return python_number(_element(x), cls)


def _complex(real: Any, imag: Any) -> Any:
    if any(_element(part).dtype.kind == "complex" for part in (real, imag)):
        return _converted(complex, real) + 1j * _converted(complex, imag)
    parts = [expression(_converted(float, part), ir.FLOAT64) for part in (real, imag)]
    return scalar(ir.prim("complex", *parts))


def _applied(python: Builtin, formula: Any, cls: type, is_total: bool, *args: Any) -> Any:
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


def _rounded(python: Builtin, op: str, x: Any) -> Any:
    if cases_of(x):
        return by_class(partial(_rounded, python, op), x)
    element, trace = _element(x), current()
    if not element.dtype.is_inexact:
        return _converted(int, x)
    if trace.is_known(element) and not trace.depth:
        return python(trace.pin(element))
    whole = ir.prim(op, ir.cast(trace.named(element), ir.FLOAT64))
    return scalar(if_roomy(whole, ir.cast(whole, ir.INT64)))


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    args = a, b, rel_tol, abs_tol
    is_traced = any(isinstance(x, Traced) for x in args)
    return prelude.call(prelude.is_close, *args) if is_traced else NotImplemented


def _of_integers(function: Builtin, *args: Any) -> Any:
    """Python's own is better for the numbers that a call brings, as its integers have no limit."""
    is_due = all(map(is_integer, args)) and any(map(is_unknown_index, args))
    return prelude.call(function, *args) if is_due else NotImplemented


def _enter_all() -> None:
    for cls in PYTHON_TYPES:
        _enter(cls, 1, partial(_converted, cls))
    _enter(complex, 2, _complex)
    for python, op in ((math.floor, "floor"), (math.ceil, "ceil"), (math.trunc, "trunc")):
        _enter(python, 1, partial(_rounded, python, op))
    _enter(round, 1, partial(_rounded, round, "rint"))
    for name in f"{_TOTAL} {_PARTIAL}".split():
        python, ufunc, is_total = getattr(math, name), getattr(np, name), name in _TOTAL.split()
        formula: Any = ieee.traced_power if name == "pow" else FORMULAS[ufunc]
        _enter(python, ufunc.nin, partial(_applied, python, formula, float, is_total))
    _enter(math.erf, 1, partial(_applied, math.erf, partial(ir.prim, "erf"), float, True))
    for name, scipys in (("lgamma", "gammaln"), ("gamma", "gamma"), ("erfc", "erfc")):
        python = getattr(math, name)
        _enter(python, 1, partial(_applied, python, SPECIAL_FORMULAS[scipys], float, False))
    for name in ("sqrt", "exp", "log", "sin", "cos"):
        python, formula = getattr(cmath, name), FORMULAS[getattr(np, name)]
        _enter(python, 1, partial(_applied, python, formula, complex, False))
    for name, count in (("gcd", 2), ("lcm", 2), ("isqrt", 1), ("factorial", 1), ("comb", 2)):
        _enter(getattr(math, name), count, partial(_of_integers, getattr(prelude, name)))
    _enter(math.log, 2, partial(prelude.call, prelude.logarithm))
    _enter(cmath.phase, 1, partial(prelude.call, prelude.phase))
    _enter(math.hypot, 3, partial(prelude.call, prelude.hypot))
    _enter(pow, 3, partial(_of_integers, prelude.modular_power))
    SCALAR_FUNCTIONS[id(math.isclose)] = _is_close


_enter_all()
