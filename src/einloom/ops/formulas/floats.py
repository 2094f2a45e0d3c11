"""Formulas that take floating-point numbers apart, or step from one to the next."""

import math

import numpy as np

from einloom import ir
from einloom.ir.formula import Datum, call

_BIAS, _MANTISSA_BITS = 1023, 52  # of float64, in which the narrower types have no subnormals
_LIFT = 64  # times two to this power, float64 has none either
_ENDLESS_EXPONENT = int(np.frexp(math.inf)[1])  # NaN's too. C leaves it open: Windows has -1, not 0


def exponent(x: Datum) -> Datum:
    wide = abs(x.astype(ir.FLOAT64))
    is_small = wide < 1
    field = is_small.where(wide * 2.0**_LIFT, wide).view(ir.INT64) >> _MANTISSA_BITS
    found = field - is_small.where(field.like(_BIAS - 1 + _LIFT), _BIAS - 1)
    return (wide < math.inf).where((wide > 0).where(found, 0), _ENDLESS_EXPONENT)


def mantissa(x: Datum) -> Datum:
    return scaled_by_power(x, -exponent(x))


def scaled_by_power(x: Datum, power: Datum) -> Datum:
    """In three steps that each fit an exponent. The largest comes last, so only that one rounds."""
    left, steps = power.astype(ir.INT64).clip(-3000, 3000), []
    for _ in range(3):
        steps.append(left.clip(-1000, 1000))
        left -= steps[-1]
    result = x.astype(ir.FLOAT64)
    for step in reversed(steps):
        result *= ((step + _BIAS) << _MANTISSA_BITS).view(ir.FLOAT64)
    return result.astype(x.dtype)


def _wide(x: Datum) -> Datum:
    return x.astype(x.dtype.working)


def _stepped(x: Datum, outwards: Datum) -> Datum:
    """The neighbour of a number: away from zero, or towards it."""
    bits = x.view(x.dtype.signed)
    return _wide((bits + outwards.where(bits.like(1), -1)).view(x.dtype))


def next_after(x: Datum, towards: Datum) -> Datum:
    a, b = _wide(x), _wide(towards)
    tiny = float(np.finfo(x.dtype.numpy).smallest_subnormal)
    moved = a.eq(0).where(call("copysign", tiny, b), _stepped(x, (a < b).eq(a > 0)))
    return ((a < b) | (b < a)).where(moved, a.eq(b).where(b, a + b))


def spacing(x: Datum) -> Datum:
    """NumPy measures away from zero, but in float16 upwards."""
    a = _wide(x)
    far = (a < 0).where(a.like(-math.inf), math.inf)
    if x.dtype is ir.FLOAT16:
        far = a.eq(-math.inf).where(a, math.inf)
    return next_after(x, far.astype(x.dtype)) - a
