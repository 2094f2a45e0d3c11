"""LiteRT's fixed-point arithmetic, to the bit.

A real factor is a 31-bit fraction and a power of two. Scaling by one rounds twice: the product
with the fraction to nearest, ties upwards, and then the shift to nearest, ties away from zero.
"""

from typing import Any, NamedTuple

import numpy as np

from einloom import ir
from einloom.ir import Expr, prim
from einloom.ops.formulas.ufuncs import like


class Multiplier(NamedTuple):
    """`fraction * 2 ** (exponent - 31)`, of one factor or an array of them."""

    fraction: np.ndarray
    exponent: np.ndarray

    @staticmethod
    def of(factor: Any) -> "Multiplier":
        if not (np.isfinite(factor) & (np.abs(factor) < 2.0**29)).all():
            raise ir.ParseError("the scales of its inputs and its output are too far apart")
        mantissa, exponent = np.frexp(np.asarray(factor, np.float64))
        fraction = round_away(mantissa * 2**31).astype(np.int64)
        carry, is_tiny = fraction == 2**31, exponent + (fraction == 2**31) < -31
        return Multiplier(
            np.where(is_tiny, 0, fraction >> carry), np.where(is_tiny, 0, exponent + carry)
        )

    def times(self, x: np.ndarray) -> np.ndarray:
        raised = x.astype(np.int64) << np.maximum(self.exponent, 0)
        return shift_array(multiply_arrays(raised, self.fraction), np.maximum(-self.exponent, 0))


def round_away(x: Any) -> np.ndarray:
    wide = np.asarray(x, np.float64)
    return np.asarray(np.trunc(wide + np.copysign(0.5, wide)))


def multiply_arrays(a: Any, b: Any, bits: int = 31) -> np.ndarray:
    """The product of two fractions."""
    return np.asarray((np.asarray(a, np.int64) * b + (1 << bits - 1)) >> bits)


def shift_array(x: np.ndarray, count: Any) -> np.ndarray:
    return np.asarray(np.sign(x) * ((np.abs(x) + (np.int64(1) << count >> 1)) >> count))


def plus(x: Expr, number: int) -> Expr:
    return prim("add", x, like(x, number)) if number else x


def multiply(a: Expr, b: Expr) -> Expr:
    """The product of two int32 fractions."""
    product = prim("mul", ir.cast(a, ir.INT64), ir.cast(b, ir.INT64))
    return ir.cast(prim("shr", plus(product, 1 << 30), like(product, 31)), ir.INT32)


def shift(x: Expr, count: Expr) -> Expr:
    """To the right, rounding."""
    one = like(x, 1)
    mask = prim("sub", prim("shl", one, count), one)
    threshold = prim("add", prim("shr", mask, one), ir.cast(prim("lt", x, like(x, 0)), x.dtype))
    rounds_up = prim("lt", threshold, prim("and", x, mask))
    return prim("add", prim("shr", x, count), ir.cast(rounds_up, x.dtype))


def scaled(x: Expr, fraction: Expr, left: Expr, right: Expr) -> Expr:
    return shift(multiply(prim("shl", x, left), fraction), right)


def high_product(a: Expr, b: Expr) -> Expr:
    """The upper half of the product of two int32s, for which CPUs have an instruction."""
    product = prim("mul", ir.cast(a, ir.INT64), ir.cast(b, ir.INT64))
    return ir.cast(prim("shr", product, like(product, 32)), ir.INT32)


def exp_of_negatives(x: np.ndarray) -> np.ndarray:
    """From numbers with 5 bits before the point to fractions: a series, times a factor a bit."""
    quarter = 1 << 24
    rest = (x & quarter - 1) - quarter
    t = (rest << 5) + (1 << 28)  # the distance from -1/8
    square = multiply_arrays(t, t)
    higher = shift_array(multiply_arrays(square, square), 2) + multiply_arrays(square, t)
    series = t + shift_array(multiply_arrays(higher, _fraction(1 / 3)) + square, 1)
    result = _fraction(np.exp(-1 / 8)) + multiply_arrays(_fraction(np.exp(-1 / 8)), series)
    for bit in range(7):
        factor = _fraction(np.exp(-(2.0**bit) / 4))
        result = np.where((rest - x) & quarter << bit, multiply_arrays(result, factor), result)
    return np.where(x == 0, 2**31 - 1, result)


def reciprocal_of_one_plus(x: Expr) -> Expr:
    """Of a fraction, by three of Newton's steps on numbers with 2 bits before the point."""
    half = plus(prim("shr", x, like(x, 1)), 1 << 30)
    guess = plus(multiply(half, like(x, -_fraction(8 / 17))), _fraction(12 / 17))
    for _ in range(3):
        error = prim("sub", like(x, 1 << 29), multiply(half, guess))
        guess = prim("add", guess, prim("shl", multiply(guess, error), like(x, 2)))
    overflows = prim("le", like(x, 1 << 30), guess)
    return ir.select(overflows, like(x, 2**31 - 1), prim("shl", guess, like(x, 1)))


def _fraction(real: float) -> int:
    return int(round_away(real * 2**31))
