"""Formulas that take floating-point numbers apart, or step from one to the next."""

import math

import numpy as np

from einloom import ir
from einloom.ir import Expr, const, prim, select

_BIAS, _MANTISSA_BITS = 1023, 52  # of float64, in which the narrower types have no subnormals
_LIFT = 64  # times two to this power, float64 has none either


def _integer(number: int) -> Expr:
    return const(number, ir.INT64)


def _power_of_two(exponent: Expr) -> Expr:
    biased = prim("add", exponent, _integer(_BIAS))
    return ir.bitcast(prim("shl", biased, _integer(_MANTISSA_BITS)), ir.FLOAT64)


def _clamped(value: Expr, low: int, high: int) -> Expr:
    return prim("min", prim("max", value, _integer(low)), _integer(high))


def exponent(x: Expr) -> Expr:
    wide = prim("abs", ir.cast(x, ir.FLOAT64))
    is_small = prim("lt", wide, const(1, ir.FLOAT64))
    lifted = select(is_small, prim("mul", wide, _power_of_two(_integer(_LIFT))), wide)
    field = prim("shr", ir.bitcast(lifted, ir.INT64), _integer(_MANTISSA_BITS))
    found = prim("sub", field, select(is_small, _integer(_BIAS - 1 + _LIFT), _integer(_BIAS - 1)))
    ordinary = [
        prim("lt", const(0, ir.FLOAT64), wide),
        prim("lt", wide, const(math.inf, ir.FLOAT64)),
    ]
    return select(ir.all_of(ordinary), found, _integer(0))


def mantissa(x: Expr) -> Expr:
    return scaled_by_power(x, prim("neg", exponent(x)))


def scaled_by_power(x: Expr, power: Expr) -> Expr:
    """In three steps that each fit an exponent. The largest comes last, so only that one rounds."""
    left, steps = _clamped(ir.cast(power, ir.INT64), -3000, 3000), []
    for _ in range(3):
        steps.append(_clamped(left, -1000, 1000))
        left = prim("sub", left, steps[-1])
    result = ir.cast(x, ir.FLOAT64)
    for step in reversed(steps):
        result = prim("mul", result, _power_of_two(step))
    return ir.cast(result, x.dtype)


def _wide(x: Expr) -> Expr:
    return ir.cast(x, x.dtype.working)


def _stepped(x: Expr, outwards: Expr) -> Expr:
    """The neighbour of a number: away from zero, or towards it."""
    bits = ir.bitcast(x, x.dtype.signed)
    step = select(outwards, const(1, bits.dtype), const(-1, bits.dtype))
    return _wide(ir.bitcast(prim("add", bits, step), x.dtype))


def next_after(x: Expr, towards: Expr) -> Expr:
    a, b = _wide(x), _wide(towards)
    zero, tiny = const(0, a.dtype), const(np.finfo(x.dtype.numpy).smallest_subnormal, a.dtype)
    moved = _stepped(x, prim("eq", prim("lt", a, b), prim("lt", zero, a)))
    moved = select(prim("eq", a, zero), prim("copysign", tiny, b), moved)
    unmoved = select(prim("eq", a, b), b, prim("add", a, b))
    return select(ir.any_of([prim("lt", a, b), prim("lt", b, a)]), moved, unmoved)


def spacing(x: Expr) -> Expr:
    """NumPy measures away from zero, but in float16 upwards."""
    a = _wide(x)
    below = prim("lt", a, const(0, a.dtype))
    far = select(below, const(-math.inf, a.dtype), const(math.inf, a.dtype))
    if x.dtype is ir.FLOAT16:
        far = select(prim("eq", a, const(-math.inf, a.dtype)), a, const(math.inf, a.dtype))
    return prim("sub", next_after(x, ir.cast(far, x.dtype)), a)
