"""LiteRT's fixed-point arithmetic, to the bit.

A real factor is a 31-bit fraction and a power of two. Scaling by one rounds twice: the product
with the fraction to nearest, ties upwards, and then the shift to nearest, ties away from zero.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from einloom import ir
from einloom.ir import Expr, prim
from einloom.ir.formula import Datum, call
from einloom.ops.formulas.activations import clip
from einloom.ops.formulas.ufuncs import like

INT8, INT16 = ir.dtype("int8"), ir.dtype("int16")


class Multiplier(NamedTuple):
    """`fraction * 2 ** (exponent - 31)`, of one factor or an array of them."""

    fraction: np.ndarray
    exponent: np.ndarray

    @staticmethod
    def of(factor: ArrayLike) -> "Multiplier":
        factor = np.asarray(factor, np.float64)
        if not (np.isfinite(factor) & (np.abs(factor) < 2.0**29)).all():
            raise ir.ParseError("the scales of its inputs and its output are too far apart")
        mantissa, exponent = np.frexp(factor)
        fraction = round_away(mantissa * 2**31).astype(np.int64)
        carry, is_tiny = fraction == 2**31, exponent + (fraction == 2**31) < -31
        return Multiplier(
            np.where(is_tiny, 0, fraction >> carry), np.where(is_tiny, 0, exponent + carry)
        )

    def times(self, x: np.ndarray) -> np.ndarray:
        raised = x.astype(np.int64) << np.maximum(self.exponent, 0)
        return shift_array(multiply_arrays(raised, self.fraction), np.maximum(-self.exponent, 0))


def round_away(x: ArrayLike) -> np.ndarray:
    wide = np.asarray(x, np.float64)
    return np.asarray(np.trunc(wide + np.copysign(0.5, wide)))


def multiply_arrays(a: np.ndarray | int, b: np.ndarray | int, bits: int = 31) -> np.ndarray:
    """The product of two fractions."""
    return np.asarray((np.asarray(a, np.int64) * b + (1 << bits - 1)) >> bits)


def shift_array(x: np.ndarray, count: np.ndarray | int) -> np.ndarray:
    return np.asarray(np.sign(x) * ((np.abs(x) + (np.int64(1) << count >> 1)) >> count))


def plus(x: Expr, number: int) -> Expr:
    return prim("add", x, like(x, number)) if number else x


def saturated(x: Expr, dtype: ir.DType) -> Expr:
    """Still in its own type."""
    return clip(x, *dtype.limits)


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


def exp_of_negatives(x: np.ndarray, whole_bits: int = 5, bits: int = 31) -> np.ndarray:
    """From numbers with `whole_bits` to fractions: a series, times a factor for each bit."""
    times, constant = partial(multiply_arrays, bits=bits), partial(_fraction, bits=bits)
    quarter, one = 1 << bits - whole_bits - 2, (1 << bits) - 1
    rest = (x & quarter - 1) - quarter
    t = (rest << whole_bits) + (1 << bits - 3)  # the distance from -1/8
    square = times(t, t)
    higher = shift_array(times(square, square), 2) + times(square, t)
    series = t + shift_array(times(higher, constant(1 / 3)) + square, 1)
    result = np.minimum(constant(np.exp(-1 / 8)) + times(constant(np.exp(-1 / 8)), series), one)
    for bit in range(min(whole_bits + 2, 7)):
        factor = constant(np.exp(-(2.0**bit) / 4))
        result = np.where((rest - x) & quarter << bit, times(result, factor), result)
    return np.where(x == 0, one, np.where(x < -128 * quarter, 0, result))


def _two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """Of 16-bit fractions, by Newton's steps. It has 2 bits before the point."""
    times, half = partial(multiply_arrays, bits=15), (x + (1 << 15)) >> 1
    guess = times(half, -_fraction(8 / 17, 15)) + _fraction(12 / 17, 15)
    for _ in range(3):
        guess = guess + (times(guess, (1 << 13) - times(half, guess)) << 2)
    return np.asarray(guess)


def every_short() -> np.ndarray:
    """In the order of their bits."""
    return np.arange(1 << 16, dtype=np.uint16).view(np.int16).astype(np.int64)


@cache
def logistic_table() -> np.ndarray:
    """From each int16 with 3 bits before the point, in the order of their bits, to a fraction."""
    x = every_short()
    upper = np.minimum(_two_over_one_plus(exp_of_negatives(-abs(x), 3, 15)) << 1, 32767)
    return np.asarray(np.select([x > 0, x < 0], [upper, 32767 - upper], 1 << 14), np.int16)


@cache
def tanh_table(whole_bits: int) -> np.ndarray:
    """As `logistic_table`."""
    x = every_short()
    size = _two_over_one_plus(exp_of_negatives(-abs(x), whole_bits + 1, 15)) - (1 << 13)
    return np.asarray(np.sign(x) * (size << 2).clip(-32768, 32767), np.int16)


def inverse_root(x: Expr) -> tuple[Expr, Expr]:
    """A fraction and a shift to the right that divide by the root of a positive int32."""

    def times(a: Datum, b: Datum, left: int = 0) -> Datum:
        wide = Datum(multiply(a.expr, b.expr)).astype(ir.INT64) << left
        return wide.clip(*ir.INT32.limits).astype(ir.INT32)

    given = Datum(x)
    is_large = given >= 1 << 29
    scaled, right = is_large.where(given >> 2, given), is_large.where(given.like(12), 11)
    for pairs in (8, 4, 2, 1):
        is_small = scaled < 1 << 29 - 2 * pairs
        scaled = is_small.where(scaled << 2 * pairs, scaled)
        right = is_small.where(right - pairs, right)
    half, guess = Datum(shift((scaled >> 1).expr, like(x, 1))), given.like(1 << 28)
    for _ in range(5):  # Newton's steps, on numbers with 3 bits before the point
        cube = times(times(guess, guess), guess, 6)
        guess = (times(given.like(3 << 27), guess) - times(half, cube)) << 3
    fraction = times(guess, given.like(_fraction(0.5**0.5))) << call("max", -right, 0)
    is_one = given <= 1
    return is_one.where(2**31 - 1, fraction).expr, is_one.where(0, call("max", right, 0)).expr


def reciprocal_of_one_plus(x: Expr) -> Expr:
    """Of a fraction, by three of Newton's steps on numbers with 2 bits before the point."""
    half = plus(prim("shr", x, like(x, 1)), 1 << 30)
    guess = plus(multiply(half, like(x, -_fraction(8 / 17))), _fraction(12 / 17))
    for _ in range(3):
        error = prim("sub", like(x, 1 << 29), multiply(half, guess))
        guess = prim("add", guess, prim("shl", multiply(guess, error), like(x, 2)))
    overflows = prim("le", like(x, 1 << 30), guess)
    return ir.select(overflows, like(x, 2**31 - 1), prim("shl", guess, like(x, 1)))


def leading_zeros(x: Expr) -> Expr:
    """Of a positive int32, from the exponent of a double."""
    bits = ir.bitcast(ir.cast(x, ir.FLOAT64), ir.INT64)
    return prim("sub", like(x, 1023 + 31), ir.cast(prim("shr", bits, like(bits, 52)), ir.INT32))


def _times(a: Datum, b: Datum | int) -> Datum:
    return Datum(multiply(a.expr, a.like(b).expr))


def inverse_fraction(x: Datum) -> Datum:
    """The reciprocal of an integer's size, shifted to lie between a half and 1."""
    raised = abs(x) << Datum(leading_zeros(abs(x).expr))
    return Datum(reciprocal_of_one_plus(plus(raised.expr, -(2**31))))


def quotient(factor: Multiplier, a: Datum, b: Datum, inverse: Datum) -> Datum:
    """`a / b` times a factor, given the `inverse_fraction` of `b`."""
    a, spare = (b < 0).where(-a, a), Datum(leading_zeros(abs(b).expr))
    room = Datum(leading_zeros((a < 0).where(-2 * a - 1, 2 * a + 1).expr))
    product = _times(_times(a << room, inverse), int(factor.fraction))
    right = 31 - spare + room - int(factor.exponent)
    return (right > 31).where(0, Datum(shift(product.expr, right.clip(0, 31).expr)))


def logarithm(x: Datum) -> Datum:
    """From 1 or more, with 12 bits before the point, to 5. It is a rational function."""
    root, fourth = _fraction(0.5**0.5), 2**0.25
    # It is brought near 1 by an odd power of the fourth root of 2, which one of two guesses gives.
    first, second = (Datum(leading_zeros(each.expr)) for each in (x, _times(x, root)))
    guess = _times(x << first - 1, root).astype(ir.INT64) << 1
    near = call("min", guess, x.astype(ir.INT64) << (second - 1).astype(ir.INT64))
    quarters = call("max", 49 - 4 * first, 51 - 4 * second)
    middle = _fraction(1 / fourth)
    mean, near = (near + (middle + 1) >> 1).astype(ir.INT32), near.astype(ir.INT32)
    gap = 2 * (near - middle)
    square = _times(gap, gap)
    above = _times(gap, near) + _times(_times(gap, square), _fraction(11 / 240 * fourth))
    below = gap + _fraction(2 / fourth - fourth) + _times(square, _fraction(fourth / 20))
    below = _times(mean, below) + _times(gap, _fraction(fourth / 4))
    ratio = multiply(shift(above.expr, like(x.expr, 6)), reciprocal_of_one_plus(below.expr))
    return _times(quarters << 23, _fraction(np.log(2))) + Datum(ratio) << 1


def _fraction(real: float, bits: int = 31) -> int:
    return int(round_away(real * 2**bits))
