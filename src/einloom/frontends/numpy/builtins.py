"""Python's built-in functions and its `math`, for numbers whose values aren't known yet."""

import cmath
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control import prelude
from einloom.frontends.numpy.control.branches import chosen, truth
from einloom.frontends.numpy.control.lists import ListView, is_unknown_index
from einloom.frontends.numpy.control.logic import negated
from einloom.frontends.numpy.control.objects import created
from einloom.frontends.numpy.control.operators import by_class, compare, is_integer
from einloom.frontends.numpy.control.sequences import Comprehension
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
    weak_integer,
)
from einloom.ops.formulas.special import SPECIAL_FORMULAS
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
        other = _REPLACED.get(id(python), lambda *_, **__: NotImplemented)

        def call(*args: Any, **kwargs: Any) -> Any:
            fits = len(args) in counts and not kwargs and all(map(_is_scalar, args))
            is_traced = any(isinstance(x, Traced) for x in args)
            return function(*args) if fits and is_traced else other(*args, **kwargs)

        _REPLACED[id(python)] = call
        return function

    return enter


def _converted(cls: type, x: Any) -> Any:
    if cls is int and any(case.value.dtype is not _element(x).dtype for case in cases_of(x)):
        return by_class(partial(_converted, cls), x)
    if type(x) is TracedNumber and x.__class__ is cls:
        return TracedNumber(x.expr)
    if cases_of(x) and _element(x).dtype.kind != "complex":
        return python_number(exact_cast(_element(x), x.cases, PYTHON_TYPES[cls]), cls)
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
    if cases_of(x):
        return by_class(partial(_rounded, python, op), x)
    element, trace = _element(x), current()
    if not element.dtype.is_inexact:
        return _converted(int, x)
    if trace.is_known(element) and not trace.depth:
        return python(trace.pin(element))
    whole = ir.prim(op, ir.cast(trace.named(element), ir.FLOAT64))
    return scalar(if_roomy(whole, ir.cast(whole, ir.INT64)))


def _may_vary(items: Any) -> bool:
    """Whether Python's own loop through them would have to be unrolled, or couldn't decide."""
    if type(items) in (list, tuple):
        return any(isinstance(x, Traced) or _may_vary(x) for x in items)
    return type(items) in (Comprehension, ListView) or _is_dense(items)


def _is_dense(items: Any) -> bool:
    return type(items) is Array and items.ndim > 0 and not items.is_sparse


def _is_vector(items: Any) -> bool:
    return _is_dense(items) and items.ndim == 1


def _extreme(largest: bool, *args: Any, key: Any = None, **options: Any) -> Any:
    """`max` or `min`: the first that no later one beats."""
    items = args[0] if len(args) == 1 else args
    if options.keys() - {"default"} or not (key or _may_vary(items)):
        return NotImplemented
    if _is_vector(items) and not (key or options):
        best = np.fmax.reduce(items) if largest else np.fmin.reduce(items)
        return chosen(truth(items[0] == items[0]), lambda: best, lambda: items[0])
    if type(items) in (list, tuple) and key is None:
        return reduce(partial(_better, largest), items)
    return prelude.call(prelude.extreme, items, largest, key, (*options.values(),))


def _better(largest: bool, best: Any, item: Any) -> Any:
    beats = truth(compare(item, "Gt" if largest else "Lt", best))
    ends = [end for end in map(weak_integer, (best, item)) if end is not None]
    if isinstance(beats, ir.Expr) and len(ends) == 2:
        return scalar(ir.maximum(*ends) if largest else ir.minimum(*ends))
    return chosen(beats, lambda: item, lambda: best)


def _length(x: Any) -> Any:
    """`len`, which leaves a symbolic size symbolic."""
    if type(x) is ListView:
        return x.length
    shape = getattr(x, "shape", ()) if isinstance(x, Traced) else ()
    return shape[0] if shape else NotImplemented


def _sum(items: Any, start: Any = 0) -> Any:
    if _is_dense(items) and not cases_of(start) and truth(items.shape[0]) is True:
        return start + items.sum(0, (start + items[0]).dtype)
    return prelude.call(prelude.total, items, start) if _may_vary(items) else NotImplemented


def _product(items: Any, *, start: Any = 1) -> Any:
    return prelude.call(prelude.product, items, start) if _may_vary(items) else NotImplemented


def _any(items: Any) -> Any:
    if _is_vector(items):
        return _converted(bool, items.any())
    return prelude.call(prelude.has, items, True) if _may_vary(items) else NotImplemented


def _all(items: Any) -> Any:
    if _is_vector(items):
        return _converted(bool, items.all())
    return negated(prelude.call(prelude.has, items, False)) if _may_vary(items) else NotImplemented


def _list(items: Any = ()) -> Any:
    if type(items) is ListView:
        return created(items.copy())
    is_loop = type(items) is Comprehension or _is_vector(items)
    return prelude.call(prelude.extended, created([]), items) if is_loop else NotImplemented


def _distance(p: Any, q: Any) -> Any:
    return prelude.call(prelude.distance, p, q) if _may_vary((p, q)) else NotImplemented


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    args = a, b, rel_tol, abs_tol
    return prelude.call(prelude.is_close, *args) if _may_vary(args) else NotImplemented


def _of_integers(function: _Builtin, *args: Any) -> Any:
    """Python's own is better for the numbers that a call brings, as its integers have no limit."""
    is_due = all(map(is_integer, args)) and any(map(is_unknown_index, args))
    return prelude.call(function, *args) if is_due else NotImplemented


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
    for name, scipys in (("lgamma", "gammaln"), ("gamma", "gamma"), ("erfc", "erfc")):
        python = getattr(math, name)
        _of_numbers(python, 1)(partial(_applied, python, SPECIAL_FORMULAS[scipys], float, False))
    for name in ("sqrt", "exp", "log", "sin", "cos"):
        python, formula = getattr(cmath, name), FORMULAS[getattr(np, name)]
        _of_numbers(python, 1)(partial(_applied, python, formula, complex, False))
    for name, count in (("gcd", 2), ("lcm", 2), ("isqrt", 1), ("factorial", 1), ("comb", 2)):
        _of_numbers(getattr(math, name), count)(partial(_of_integers, getattr(prelude, name)))
    _of_numbers(math.log, 2)(partial(prelude.call, prelude.logarithm))
    _of_numbers(cmath.phase, 1)(partial(prelude.call, prelude.phase))
    _of_numbers(math.hypot, 3)(partial(prelude.call, prelude.hypot))
    _of_numbers(pow, 3)(partial(_of_integers, prelude.modular_power))
    others: dict[Any, _Builtin] = {len: _length, sum: _sum, math.prod: _product, list: _list}
    others |= {max: partial(_extreme, True), min: partial(_extreme, False)}
    others |= {any: _any, all: _all, math.dist: _distance, math.isclose: _is_close}
    _REPLACED.update({id(python): function for python, function in others.items()})


_enter_all()


def _or_itself(python: _Builtin, /, *args: Any, **kwargs: Any) -> Any:
    result = _REPLACED[id(python)](*args, **kwargs)
    return python(*args, **kwargs) if result is NotImplemented else result


# For code that can't be rewritten. Classes keep their names, as they also serve as types.
REPLACED: dict[str, _Builtin] = {f.__name__: partial(_or_itself, f) for f in (len, max, min)}
_REPLACED |= {id(function): function for function in REPLACED.values()}
