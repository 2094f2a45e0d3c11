"""The relatives of exp and log, which share their reductions and polynomials."""

import math
from collections.abc import Callable

from einloom import ir
from einloom.ir.formula import Datum, call, fma, polynomial
from einloom.lower import maths
from einloom.lower.maths import LN2, PRECISIONS

_LOG10_E = (0.4342944819032518, 1.098319650216765e-17)  # the nearest float64, and the rest
_CUBE_ROOT = (1.000007, 0.3332432, -0.1117297, 0.06534528, -0.03600019)  # of 1 + f, to 5 digits
_SATURATED = -40  # from here down, expm1 rounds to -1


def exp2(x: Datum) -> Datum:
    precision = PRECISIONS[x.dtype]
    limit = precision.exp_limit / LN2
    x = maths.clamped(x, -limit, limit)
    offset = precision.rounder + 2 * precision.bias
    first, second = maths.factors_of_power(x + offset)
    r = (x - (x + offset - offset)) * LN2
    return polynomial(r, (1, 1, *precision.exp)) * first * second


def expm1(x: Datum) -> Datum:
    return _unless_tiny(x, _quarter_of_expm1(x) * 4)


def sinh(x: Datum) -> Datum:
    quarter = _quarter_of_expm1(abs(x))
    return _unless_tiny(x, call("copysign", fma(quarter / (quarter + 0.25), 0.25, quarter) * 2, x))


def cosh(x: Datum) -> Datum:
    quarter = _quarter_of_expm1(abs(x)) + 0.25
    return (quarter + 0.0625 / quarter) * 2


def _quarter_of_expm1(x: Datum) -> Datum:
    """It stays finite until after sinh and cosh have overflowed."""
    precision = PRECISIONS[x.dtype]
    x = maths.clamped(x, _SATURATED, (precision.bias + 2.25) * LN2)
    offset = precision.rounder + precision.bias - 2
    rounded = fma(x, 1 / LN2, offset)
    n, scale = rounded - offset, maths.power_of_two(rounded.view(precision.word), x.dtype)
    r = fma(n, -precision.ln2_low, fma(n, -precision.ln2_high, x))
    return fma(fma(r * r, polynomial(r, precision.exp), r), scale, scale - 0.25)


def _unless_tiny(x: Datum, result: Datum) -> Datum:
    """For a function that starts out as x. This keeps denormals and the sign of a zero."""
    return (abs(x) < 2.0 ** -(PRECISIONS[x.dtype].mantissa + 2)).where(x, result)


def log2(x: Datum) -> Datum:
    n, f = maths.reduce_log(x)
    return maths.with_log_edges(x, fma(maths.log_near_one(f, f.like(0)), 1 / LN2, n))


def log10(x: Datum) -> Datum:
    """In two parts, so that it is exact for the powers of ten."""
    factor, rest = _LOG10_E
    rest += factor - ir.const(factor, x.dtype).value
    high, low = maths.precise_log(x)
    return (abs(high) < math.inf).where(fma(high, factor, fma(high, rest, low * factor)), high)


def log1p(x: Datum) -> Datum:
    """The logarithm of the rounded 1 + x, and its slope times what the rounding lost."""
    total = x + 1
    lost = (x - (total - 1)) / total
    return _unless_tiny(x, maths.log(total) + lost.is_nan.where(0, lost))


def asinh(x: Datum) -> Datum:
    size = abs(x)
    excess = size + size * size / (1 + call("sqrt", fma(size, size, 1)))
    return call("copysign", _log_of_nearly_twice(size, excess), x)


def acosh(x: Datum) -> Datum:
    above = (x < 1).where(math.nan, x - 1)
    return _log_of_nearly_twice(x, above + call("sqrt", fma(above, above, above + above)))


def _log_of_nearly_twice(x: Datum, excess: Datum) -> Datum:
    """log(1 + excess). Before that can overflow, it is log 2x to the last bit."""
    large = x > 2.0**30
    return log1p(large.where(x - 1, excess)) + large.where(LN2, x.like(0))


def atanh(x: Datum) -> Datum:
    size = abs(x)
    return call("copysign", log1p((size + size) / (1 - size)) * 0.5, x)


def cbrt(x: Datum) -> Datum:
    """Newton's method, from a guess for |x| = 2^(3q + k) (1 + f), where k is -1, 0 or 1."""
    precision, size = PRECISIONS[x.dtype], abs(x)
    n, f = maths.reduce_log(size)
    offset = precision.rounder + precision.bias
    rounded = fma(n, 1 / 3, offset)
    k, up, down = fma(rounded - offset, -3, n), math.cbrt(2), math.cbrt(0.5)
    root = polynomial(f, _CUBE_ROOT) * polynomial(k, (1, (up - down) / 2, (up + down) / 2 - 1))
    root *= maths.power_of_two(rounded.view(precision.word), x.dtype)
    for _ in range(x.dtype.bits // 32):
        root = fma(size / (root * root) - root, 1 / 3, root)
    return ((size > 0) & (size < math.inf)).where(call("copysign", root, x), x)


RULES: dict[str, Callable[..., Datum]] = {
    rule.__name__: rule
    for rule in (exp2, expm1, log2, log10, log1p, cbrt, sinh, cosh, asinh, acosh, atanh)
}
