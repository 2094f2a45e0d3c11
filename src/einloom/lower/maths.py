"""exp, log, tanh, erf and powers without branches or tables, so that they vectorise.

Each polynomial is a minimax fit, by Remez's algorithm, that minimises the relative error of the
function that uses it. Coefficients run from the constant term up.
"""

import math

from einloom import ir
from einloom.ir.formula import Datum, call, fma, polynomial
from einloom.ir.records import record

LN2 = math.log(2)


@record
class _Precision:
    word: ir.DType  # the unsigned type of the same width
    mantissa: int  # the bits that are stored
    bias: int
    ln2_high: float  # so short that its product with any exponent is exact
    ln2_low: float  # the rest of ln 2
    exp: tuple[float, ...]  # (exp(r) - 1 - r) / r², for |r| <= ln 2 / 2
    log: tuple[float, ...]  # (2 atanh(s) / s - 2) / s² in s², for |s| <= 3 - 2√2
    tanh: tuple[float, ...]  # (tanh(r) / r - 1) / r² in r², for |r| <= ln 2 / 4
    erf: tuple[float, ...]  # erf(x) / x - 1 in x², for |x| <= 1
    log_erfc: tuple[float, ...]  # log(1 - erf(1 + r)), weighted for its effect on erf
    erf_limit: int  # from here on, erf rounds to 1

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves that in the low bits."""
        return 1.5 * 2.0**self.mantissa

    @property
    def exp_limit(self) -> float:
        """Beyond this size, exp is 0 or infinity."""
        return (self.bias + self.mantissa + 2) * LN2


PRECISIONS = {
    ir.FLOAT32: _Precision(
        word=ir.dtype("uint32"),
        mantissa=23,
        bias=127,
        ln2_high=0.693115234375,
        ln2_low=3.1946184945309415e-05,
        exp=(0.49999994, 0.16666521, 0.04166839, 0.008368717, 0.0013814588),
        log=(0.66666776, 0.39977542, 0.29871723),
        tanh=(-0.33333322, 0.13331187, -0.05272776),
        erf=(
            0.12837917,
            -0.37612626,
            0.112836,
            -0.026854442,
            0.0051895324,
            -0.0008020817,
            7.8890385e-05,
        ),
        log_erfc=(
            -1.8496056,
            -2.6389668,
            -0.8431183,
            -0.041500736,
            0.009890984,
            -0.0018262364,
            0.00018559465,
        ),
        erf_limit=4,
    ),
    ir.FLOAT64: _Precision(
        word=ir.dtype("uint64"),
        mantissa=52,
        bias=1023,
        ln2_high=0.6931471806019545,
        ln2_low=-4.2009150726810846e-11,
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
        erf=(
            0.12837916709551256,
            -0.3761263890318355,
            0.11283791670945251,
            -0.026866170643275792,
            0.005223977607420334,
            -0.0008548325989561986,
            0.00012055295316864877,
            -1.4924744600322045e-05,
            1.6447516972683622e-06,
            -1.6209170996591047e-07,
            1.37229568537295e-08,
            -7.801155686968211e-10,
        ),
        log_erfc=(
            -1.849605509933249,
            -2.6389675142345674,
            -0.8431072563701489,
            -0.041561097812169524,
            0.0100338230213955,
            -0.0019778883319106102,
            0.00023726714675332072,
            2.6423748477596434e-05,
            -2.74294917739954e-05,
            9.969784189705126e-06,
            -2.4118369324375663e-06,
            3.9579504912175233e-07,
            -3.6328443057513714e-08,
            -1.7289850231858248e-10,
            4.331928734751334e-10,
            -3.360352961028367e-11,
        ),
        erf_limit=6,
    ),
}


def exp(x: Datum) -> Datum:
    precision = PRECISIONS[x.dtype]
    n, rest, (first, second) = _reduce_exp(x)
    r = fma(n, -precision.ln2_low, rest)
    return polynomial(r, (1, 1, *precision.exp)) * first * second


def _reduce_exp(x: Datum) -> tuple[Datum, Datum, tuple[Datum, Datum]]:
    """The integer n nearest to x / ln 2, the exact x - n ln2_high, and two factors of 2ⁿ."""
    precision = PRECISIONS[x.dtype]
    x = clamped(x, -precision.exp_limit, precision.exp_limit)
    offset = precision.rounder + 2 * precision.bias
    rounded = fma(x, 1 / LN2, offset)
    n = rounded - offset
    return n, fma(n, -precision.ln2_high, x), factors_of_power(rounded)


def factors_of_power(rounded: Datum) -> tuple[Datum, Datum]:
    """Of 2ⁿ, where the low bits hold n and twice the bias.

    Being two, they let the last product round to a denormal or overflow by itself.
    """
    exponents = rounded.view(PRECISIONS[rounded.dtype].word)
    half = exponents >> 1
    return power_of_two(half, rounded.dtype), power_of_two(exponents - half, rounded.dtype)


def log(x: Datum) -> Datum:
    precision = PRECISIONS[x.dtype]
    n, f = reduce_log(x)
    return with_log_edges(x, fma(n, precision.ln2_high, log_near_one(f, n * precision.ln2_low)))


def log_near_one(f: Datum, small: Datum) -> Datum:
    """log(1 + f) + small."""
    # log(1 + f) = 2 atanh(s), and 2s = f - sf keeps the rounding of s out of the leading term.
    s = f / (f + 2)
    return f + fma(s, fma(s * s, polynomial(s * s, PRECISIONS[f.dtype].log), -f), small)


def reduce_log(x: Datum) -> tuple[Datum, Datum]:
    """(n, f) with x = 2ⁿ (1 + f) and √½ <= 1 + f < √2, for a finite and positive x."""
    precision = PRECISIONS[x.dtype]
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
    return exponent - denormal.where(offset + mantissa, offset), f


def with_log_edges(x: Datum, finite: Datum) -> Datum:
    undefined = x.eq(0).where(-math.inf, x.like(math.nan))
    return (x > 0).where((x < math.inf).where(finite, x), undefined)


def tanh(x: Datum) -> Datum:
    """By the addition formula, where |x| = n ln 2 / 2 + r: the first part's is (2ⁿ-1) / (2ⁿ+1)."""
    precision = PRECISIONS[x.dtype]
    size = _at_most(abs(x), 20)  # beyond it, all rounds to 1
    offset = precision.rounder + precision.bias
    rounded = fma(size, 2 / LN2, offset)
    r = fma(rounded - offset, -LN2 / 2, size)
    square = r * r
    t = fma(r * square, polynomial(square, precision.tanh), r)
    power = power_of_two(rounded.view(precision.word), x.dtype)
    below, above = power - 1, power + 1
    return call("copysign", fma(t, above, below) / fma(t, below, above), x)


def erf(x: Datum) -> Datum:
    precision = PRECISIONS[x.dtype]
    size = _at_most(abs(x), precision.erf_limit)
    near = fma(size, polynomial(size * size, precision.erf), size)
    far = x.like(1) - exp(polynomial(size - 1, precision.log_erfc))
    return call("copysign", (size > 1).where(far, near), x)


def power(x: Datum, y: Datum) -> Datum:
    """exp(y log |x|). As exp magnifies the error of its argument, that is a sum of two floats."""
    high, low = precise_log(abs(x))
    product = y * high
    size = abs(x).eq(1).where(1, _precise_exp(product, fma(y, low, fma(y, high, -product))))
    whole, half = y.eq(call("trunc", y)), y * 0.5
    signed = half.ne(call("trunc", half)).where(call("copysign", size, x), size)
    fractional = (x < 0).where(x.eq(-math.inf).where(size, math.nan), size)
    return y.eq(0).where(1, whole.where(signed, fractional))


def precise_log(x: Datum) -> tuple[Datum, Datum]:
    precision = PRECISIONS[x.dtype]
    n, f = reduce_log(x)
    s = f / (f + 2)
    residual = fma(-s, f, fma(s, -2, f))  # f - s (2 + f), of which 2 atanh(s) lacks 1 / (1 + s)
    tail = fma(s * s * s, polynomial(s * s, precision.log), fma(residual, -s, residual))
    leading, lost = _exact_sum(n * precision.ln2_high, s + s)
    high, low = _exact_sum(leading, fma(n, precision.ln2_low, lost) + tail)
    return with_log_edges(x, high), low


def _precise_exp(high: Datum, low: Datum) -> Datum:
    precision = PRECISIONS[high.dtype]
    n, rest, (first, second) = _reduce_exp(high)
    low = fma(n, -precision.ln2_low, (abs(high) < precision.exp_limit).where(low, 0))
    r = rest + low
    return (1 + (rest + fma(r * r, polynomial(r, precision.exp), low))) * first * second


def _exact_sum(larger: Datum, smaller: Datum) -> tuple[Datum, Datum]:
    """The rounded sum, and what the rounding lost."""
    total = larger + smaller
    return total, smaller - (total - larger)


def clamped(x: Datum, low: float, high: float) -> Datum:
    return _at_most((x < low).where(low, x), high)


def _at_most(x: Datum, limit: float) -> Datum:
    """NaN stays. On x86 this shape is one instruction."""
    return (x > limit).where(limit, x)


def power_of_two(biased: Datum, type: ir.DType) -> Datum:
    """The float whose exponent field is the low bits of `biased`."""
    return (biased << PRECISIONS[type].mantissa).view(type)
