"""exp, log and tanh without branches or tables, so that they vectorise.

Each polynomial is a minimax fit, by Remez's algorithm, that minimises the relative error of the
function that uses it. Coefficients run from the constant term up.
"""

import math
from dataclasses import dataclass

from einloom import ir
from einloom.lower.formula import Value, call, fma

LN2 = math.log(2)


@dataclass(frozen=True)
class _Precision:
    word: ir.DType  # the unsigned type of the same width
    mantissa: int  # the bits that are stored
    bias: int
    ln2: tuple[float, float]  # a part whose product with any exponent is exact, and the rest
    exp: tuple[float, ...]  # (exp(r) - 1 - r) / r², for |r| <= ln 2 / 2
    log: tuple[float, ...]  # (2 atanh(s) / s - 2) / s² in s², for |s| <= 3 - 2√2
    tanh: tuple[float, ...]  # (tanh(r) / r - 1) / r² in r², for |r| <= ln 2 / 4

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the low bits."""
        return 1.5 * 2.0**self.mantissa


_PRECISIONS = {
    ir.FLOAT32: _Precision(
        word=ir.dtype("uint32"),
        mantissa=23,
        bias=127,
        ln2=(0.693115234375, 3.1946184945309415e-05),
        exp=(0.49999994, 0.16666521, 0.04166839, 0.008368717, 0.0013814588),
        log=(0.66666776, 0.39977542, 0.29871723),
        tanh=(-0.33333322, 0.13331187, -0.05272776),
    ),
    ir.FLOAT64: _Precision(
        word=ir.dtype("uint64"),
        mantissa=52,
        bias=1023,
        ln2=(0.6931471806019545, -4.2009150726810846e-11),
        exp=(
            0.5000000000000011,
            0.16666666666666413,
            0.04166666666653016,
            0.00833333333349446,
            0.001388888894362949,
            0.00019841269506559118,
            2.480149309964579e-05,
            2.7557586410974077e-06,
            2.763024807681274e-07,
            2.5000044100799855e-08,
        ),
        log=(
            0.6666666666666734,
            0.3999999999941469,
            0.28571428742383986,
            0.22222198573577776,
            0.18183564304397146,
            0.15314051141557877,
            0.14795943476603404,
        ),
        tanh=(
            -0.3333333333333249,
            0.13333333332785208,
            -0.05396825278424524,
            0.021869370863726832,
            -0.008857313292494791,
            0.0034448888642375857,
        ),
    ),
}


def exp(x: Value) -> Value:
    """2ⁿ exp(r), where x = n ln 2 + r."""
    precision = _PRECISIONS[x.dtype]
    limit = (precision.bias + precision.mantissa + 2) * LN2  # beyond it, all is 0 or infinity
    x = _at_most((x < -limit).where(-limit, x), limit)
    offset = precision.rounder + 2 * precision.bias
    rounded = fma(x, 1 / LN2, offset)
    n = rounded - offset
    high, low = precision.ln2
    r = fma(n, -low, fma(n, -high, x))
    # 2ⁿ comes as two factors, so that the last product rounds to a denormal or overflows by itself.
    exponents = rounded.view(precision.word)
    half = exponents >> 1
    first, second = (_power_of_two(biased, x.dtype) for biased in (half, exponents - half))
    return _polynomial(r, (1, 1, *precision.exp)) * first * second


def log(x: Value) -> Value:
    """n ln 2 + log(1 + f), where x = 2ⁿ (1 + f) and √½ <= 1 + f < √2."""
    precision = _PRECISIONS[x.dtype]
    mantissa, bias = precision.mantissa, precision.bias
    denormal = x < 2.0 ** (1 - bias)
    normal = denormal.where(x * 2.0**mantissa, x)
    # Adding the distance from √½ to 1 carries into the exponent exactly when 1 + f must halve.
    distance = round((2 - math.sqrt(2)) * 2**mantissa)
    bits = normal.view(precision.word) + distance
    f = ((bits & (2**mantissa - 1)) + ((bias << mantissa) - distance)).view(x.dtype) - 1
    # Under the exponent of 2**mantissa, an integer reads as that float plus itself.
    exponent = ((bits >> mantissa) | ((bias + mantissa) << mantissa)).view(x.dtype)
    offset = x.like(2.0**mantissa + bias)
    n = exponent - denormal.where(offset + mantissa, offset)
    # log(1 + f) = 2 atanh(s), and 2s = f - sf keeps the rounding of s out of the leading term.
    s = f / (f + 2)
    square = s * s
    tail = fma(square, _polynomial(square, precision.log), -f)
    high, low = precision.ln2
    finite = fma(n, high, f + fma(s, tail, n * low))
    special = (x < 0).where(math.nan, x.eq(0).where(-math.inf, x))
    return ((x > 0) & (x < math.inf)).where(finite, special)


def tanh(x: Value) -> Value:
    """By the addition formula, where |x| = n ln 2 / 2 + r: the first part's is (2ⁿ-1) / (2ⁿ+1)."""
    precision = _PRECISIONS[x.dtype]
    size = _at_most(abs(x), 20)  # beyond it, all rounds to 1
    offset = precision.rounder + precision.bias
    rounded = fma(size, 2 / LN2, offset)
    r = fma(rounded - offset, -LN2 / 2, size)
    square = r * r
    t = fma(r * square, _polynomial(square, precision.tanh), r)
    power = _power_of_two(rounded.view(precision.word), x.dtype)
    below, above = power - 1, power + 1
    return call("copysign", fma(t, above, below) / fma(t, below, above), x)


def _at_most(x: Value, limit: float) -> Value:
    """NaN stays. On x86 this shape is one instruction."""
    return (x > limit).where(limit, x)


def _power_of_two(biased: Value, type: ir.DType) -> Value:
    """The float whose exponent field is the low bits of `biased`."""
    return (biased << _PRECISIONS[type].mantissa).view(type)


def _polynomial(x: Value, coefficients: tuple[float, ...]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result
