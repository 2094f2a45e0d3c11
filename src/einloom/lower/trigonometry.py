"""The circular functions and their inverses, in a form that vectorises.

Each polynomial interpolates its function at Chebyshev's points, from the constant term up.
"""

import math
from collections.abc import Callable

from einloom import ir
from einloom.ir.formula import Datum, call, fma, polynomial
from einloom.ir.records import record
from einloom.lower.maths import PRECISIONS


@record
class _Fits:
    quarter_turn: tuple[float, float, float]  # π / 2, as a sum
    reach: float  # of that sum: the C library takes any larger angle
    sin: tuple[float, ...]  # (sin(r) / r - 1) / r² in r², a little past π / 4
    cos: tuple[float, ...]  # (cos(r) - 1 + r² / 2) / r⁴, likewise
    atan: tuple[float, ...]  # (atan(r) / r - 1) / r² in r², up to 1
    asin: tuple[float, ...]  # (asin(r) / r - 1) / r² in r², up to 1 / 4


_FITS = {
    ir.FLOAT32: _Fits(
        quarter_turn=(1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
        reach=2.0**18,
        sin=(-0.16666664, 0.0083326865, -0.00019574909),
        cos=(0.041666664, -0.0013888241, 2.4534931e-05),
        atan=(
            -0.3333333, 0.1999974, -0.14278568, 0.110337645, -0.0865688, 0.06250169, -0.03587154,
            0.013507771, -0.0023869972,
        ),
        asin=(0.16666673, 0.07498855, 0.04500138, 0.026554542, 0.038085025),
    ),
    ir.FLOAT64: _Fits(
        quarter_turn=(1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
        reach=2.0**40,
        sin=(
            -0.16666666666666663, 0.008333333333330268, -0.0001984126983575521,
            2.755731559539393e-06, -2.505102882428947e-08, 1.5910893655131767e-10,
        ),
        cos=(
            0.041666666666666664, -0.001388888888888697, 2.4801587298137994e-05,
            -2.755731695445313e-07, 2.0876081818423096e-09, -1.1378105762102821e-11,
        ),
        atan=(
            -0.3333333333333333, 0.19999999999999554, -0.14285714285648404, 0.11111111107234799,
            -0.09090908969557403, 0.07692305354678655, -0.06666636435777692, 0.05882074956371294,
            -0.05261265735709454, 0.04752086773576656, -0.04308119655330471, 0.03872640214042632,
            -0.033750132001619734, 0.027567942297344678, -0.020238706986393514,
            0.012756172907694298, -0.006575683344151699, 0.002622977891906089,
            -0.0007518472526973822, 0.0001368724853148122, -1.1832505417555692e-05,
        ),
        asin=(
            0.16666666666666669, 0.07499999999998433, 0.04464285714635543, 0.030381944138531247,
            0.02237217294214989, 0.017352392720869973, 0.013971212973552933, 0.011479177415184906,
            0.01032281435018578, 0.005457506718640358, 0.01740087944269402, -0.014851887071247204,
            0.028757851367421566,
        ),
    ),
}  # fmt: skip


def sin(x: Datum) -> Datum:
    turns, sine, cosine = _reduce(x)
    return _within_reach("sin", x, _turned(turns, sine, cosine) ^ _sign(x))


def cos(x: Datum) -> Datum:
    turns, sine, cosine = _reduce(x)
    return _within_reach("cos", x, _turned(turns + 1, sine, cosine))


def tan(x: Datum) -> Datum:
    turns, sine, cosine = _reduce(x)
    odd = (turns & 1).ne(0)
    ratio = odd.where(-cosine, sine) / odd.where(sine, cosine)
    return _within_reach("tan", x, ratio.view(turns.dtype) ^ _sign(x))


def of_reduced(name: str, r: Datum, turns: Datum) -> Datum:
    """A wave of `turns` quarter turns and then r, which is within an eighth of a turn of 0."""
    sine, cosine = _near_zero(r)
    height, width = (_turned(turns + n, sine, cosine).view(r.dtype) for n in (0, 1))
    return {"sin": height, "cos": width, "tan": height / width}[name]


def _reduce(x: Datum) -> tuple[Datum, Datum, Datum]:
    """For |x| = n π / 2 + r: a word that ends in the bits of n, then sin r and cos r."""
    fits, precision = _FITS[x.dtype], PRECISIONS[x.dtype]
    rounded = fma(abs(x), 2 / math.pi, precision.rounder)
    r = abs(x)
    for part in fits.quarter_turn:
        r = fma(rounded - precision.rounder, -part, r)
    return rounded.view(precision.word), *_near_zero(r)


def _near_zero(r: Datum) -> tuple[Datum, Datum]:
    fits = _FITS[r.dtype]
    cosine = polynomial(r * r, (1, -0.5, *fits.cos))
    return _odd_series(r, r * r, fits.sin), cosine


def _turned(turns: Datum, sine: Datum, cosine: Datum) -> Datum:
    """The bits of the sine, so many quarter turns on."""
    flip = (turns & 2) << (turns.dtype.bits - 2)
    return (turns & 1).ne(0).where(cosine, sine).view(turns.dtype) ^ flip


def _sign(x: Datum) -> Datum:
    return x.view(PRECISIONS[x.dtype].word) & 1 << x.dtype.bits - 1


def _within_reach(name: str, x: Datum, bits: Datum) -> Datum:
    """The choice is lazy, so only a vector that holds a huge angle pays for the library."""
    is_huge = abs(x) > _FITS[x.dtype].reach
    return Datum(ir.if_then_else(is_huge.expr, call(name, x).expr, bits.view(x.dtype).expr))


def atan2(y: Datum, x: Datum) -> Datum:
    height, width = abs(y), abs(x)
    steep = height > width
    ratio = steep.where(width, height) / steep.where(height, width)
    ratio = height.eq(width).where(height.eq(0).where(0, x.like(1)), ratio)  # two infinities too
    angle = _odd_series(ratio, ratio * ratio, _FITS[x.dtype].atan)
    left = _sign(x).ne(0)
    upright = _quarters_minus(1, left.where(-angle, angle))
    return call("copysign", steep.where(upright, left.where(_quarters_minus(2, angle), angle)), y)


def asin(x: Datum) -> Datum:
    far, angle = _reduce_asin(x)
    return call("copysign", far.where(_quarters_minus(1, angle + angle), angle), x)


def acos(x: Datum) -> Datum:
    far, angle = _reduce_asin(x)
    twice = (x < 0).where(_quarters_minus(2, angle + angle), angle + angle)
    return far.where(twice, _quarters_minus(1, call("copysign", angle, x)))


def _reduce_asin(x: Datum) -> tuple[Datum, Datum]:
    """Whether |x| > ½, and then half of acos |x|; otherwise asin |x|."""
    far = abs(x) > 0.5
    square = far.where(fma(abs(x), -0.5, 0.5), x * x)
    return far, _odd_series(far.where(call("sqrt", square), abs(x)), square, _FITS[x.dtype].asin)


def _quarters_minus(count: int, angle: Datum) -> Datum:
    high, low, _ = _FITS[angle.dtype].quarter_turn
    return count * high - (angle - count * low)


def _odd_series(r: Datum, square: Datum, coefficients: tuple[float, ...]) -> Datum:
    return fma(r * square, polynomial(square, coefficients), r)


# Their reduction is exact only with a fused multiply-add.
WAVES: dict[str, Callable[..., Datum]] = {"sin": sin, "cos": cos, "tan": tan}
INVERSES: dict[str, Callable[..., Datum]] = {
    "asin": asin,
    "acos": acos,
    "atan": lambda x: atan2(x, x.like(1)),
    "atan2": atan2,
}
