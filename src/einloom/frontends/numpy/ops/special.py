"""The functions of `scipy.special`, and the normal distribution of `scipy.stats`."""

import math
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import as_array, as_axes, promoted
from einloom.frontends.numpy.ops.reductions import largest, total
from einloom.frontends.numpy.ops.sparse import softmax
from einloom.frontends.numpy.ops.ufuncs import apply, astype, enter_ufunc, where
from einloom.frontends.numpy.ops.views import at_least, broadcast_arrays
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.ops import layers
from einloom.ops.formulas.special import SPECIAL_FORMULAS
from einloom.ops.formulas.ufuncs import FORMULAS


def _softmax(x: Any, axis: Any = None) -> Array:
    if as_array(x).dtype.kind not in "iu":
        return softmax(x, axis)
    powers = apply(np.exp, _below_top(x, axis))
    return apply(np.divide, powers, total(powers, axis, keepdims=True))


def _below_top(integers: Any, axis: Any) -> Array:
    """SciPy subtracts in their own type, which may wrap."""
    return apply(np.subtract, integers, largest(as_array(integers), axis, keepdims=True))


def _shift(array: Array, axis: Any) -> Array:
    """What to take from the numbers so that their exponentials can't overflow."""
    top = largest(array, axis, keepdims=True, initial=-np.inf)
    return where(apply(np.isfinite, top), top, 0)


def _log_softmax(x: Any, axis: Any = None) -> Array:
    if as_array(x).dtype.kind in "iu":
        gaps = _below_top(x, axis)
        logarithm = apply(np.log, total(apply(np.exp, gaps), axis, keepdims=True))
        return apply(np.subtract, gaps, logarithm)
    array = astype(x, np.exp.resolve_dtypes((np.dtype(as_array(x).dtype), None))[-1])
    axes, shift = as_axes(axis, array.ndim), _shift(array, axis).value
    return Array.of(layers.log_softmax(current(), array.value, *axes, shift=shift))


def _logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    dtype = promoted(a, 1.0 if b is None else b, 1.0)
    if dtype.kind == "complex":
        raise table.unsupported("logsumexp of complex numbers")
    array = astype(at_least(1, a), dtype)
    if b is not None:
        array, b = broadcast_arrays(array, astype(b, dtype))
    shift = _shift(array if b is None else where(b == 0, -np.inf, array), axis)
    powers = apply(np.exp, array - shift)
    if b is not None:  # a weight of zero stays a factor where it can, so that it has a slope
        powers = where((b == 0) & ~apply(np.isfinite, powers), 0, powers * b)
    # The largest terms are summed apart, or the others would vanish beside them.
    is_top = array == shift
    top = total(where(is_top, powers, 0), axis, keepdims=keepdims)
    rest = total(where(is_top, 0, powers), axis, keepdims=keepdims)
    sums = top + rest
    result = apply(np.log, apply(np.absolute, sums) if return_sign else sums)
    result = where((top == 1) & (rest > -1), apply(np.log1p, rest + (top - 1)), result)[()]
    result += shift.reshape(sums.shape)
    return (result, apply(np.sign, sums)) if return_sign else result


def _enter_special(special: ModuleType) -> None:
    for name, formula in SPECIAL_FORMULAS.items():
        FORMULAS[getattr(special, name)] = formula
        enter_ufunc(getattr(special, name))
    implements(special.softmax)(_softmax)
    implements(special.log_softmax)(_log_softmax)
    implements(special.logsumexp)(_logsumexp)


def _enter_normal(stats: ModuleType) -> None:
    special = sys.modules["scipy.special"]

    def row(formula: Callable[[Array, Array], Any]) -> table.Row:
        def method(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
            spread = astype(scale, float)
            standard = (astype(x, float) - loc) / spread
            return where(spread > 0, formula(standard, spread), np.nan)

        return method

    root = math.sqrt(2 * math.pi)
    implements(stats.norm.cdf)(row(lambda z, _: table.call(special.ndtr, z)))
    implements(stats.norm.sf)(row(lambda z, _: table.call(special.ndtr, z * -1)))
    implements(stats.norm.pdf)(row(lambda z, spread: np.exp(z * z / -2) / (spread * root)))
    implements(stats.norm.logpdf)(row(lambda z, spread: z * z / -2 - np.log(spread * root)))


table.DEFERRED.update({"scipy.special": _enter_special, "scipy.stats": _enter_normal})
