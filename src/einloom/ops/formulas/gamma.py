"""The gamma function and its relatives, in float64, with no branch.

An argument is brought near 2 by the recurrence, or is large enough for Stirling's series. A
negative one is reflected.
"""

import math

from einloom.ir.formula import Datum, call, fma, polynomial

_LARGE = 10
# log Γ(2 + t) / t for |t| <= 1/2: its Chebyshev series, cut short.
_LOG_GAMMA = (
    0.42278433509846713, 0.3224670334241132, -0.06735230105319563, 0.02058080842778338,
    -0.007385551028935545, 0.002890510330865901, -0.0011927539009983087, 0.0005096695196526673,
    -0.00022315497746292723, 9.945761692157133e-05, -4.4923727564247656e-05,
    2.050601970174762e-05, -9.45628851510172e-06, 4.3828545383846665e-06, -1.9743106888421067e-06,
    9.242852225162277e-07, -5.811277768921246e-07, 2.7475390051909663e-07,
)  # fmt: skip
# Likewise x ψ(x) / (x - root), in x - 3/2.
_DIGAMMA = (
    1.4265838140477494, 0.315614744109642, -0.06281369492028008, 0.017935099659936202,
    -0.005921836374555441, 0.002105524543932196, -0.0007808823636548008, 0.0002971387135965835,
    -0.00011492419795785276, 4.4924967963555466e-05, -1.7687223169837115e-05,
    7.00085274570018e-06, -2.778815077217573e-06, 1.0900440594791301e-06, -4.343344704424389e-07,
    2.086174950945902e-07, -8.330017764155427e-08,
)  # fmt: skip
_ROOT = (1.4616321449683622, 9.549995429965697e-17)  # of ψ, as a sum
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # the even ones, from 2
_OVERFLOW = 200  # Γ is infinite before this


def _is_whole(x: Datum) -> Datum:
    return call("floor", x).eq(x)


def _is_pole(x: Datum) -> Datum:
    return (x <= 0) & _is_whole(x)


def _angle(x: Datum) -> Datum:
    """π x, less the nearest multiple of π."""
    return (x - call("rint", x)) * math.pi


def _stirling_rest(x: Datum) -> Datum:
    terms = tuple(b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1))
    return polynomial((inverse := 1 / x) * inverse, terms) * inverse


def _reduced(x: Datum) -> tuple[Datum, Datum, Datum]:
    """For a small x: log Γ near 2, and a factor that is to divide that Γ or else multiply it."""
    whole = call("rint", x)
    t, factor = x - whole, (whole < 1).where(fma(x, x, x), (whole < 2).where(x, 1))
    for step in range(2, _LARGE):
        factor = (whole > step).where(factor * (t + step), factor)
    return polynomial(t, _LOG_GAMMA) * t, factor, whole < 2


def _log_gamma(x: Datum) -> Datum:
    near_two, factor, divides = _reduced(x)
    logarithm = call("log", (x < _LARGE).where(factor, x))
    large = fma(x - 0.5, logarithm - 1, _stirling_rest(x) + (math.log(2 * math.pi) - 1) / 2)
    return (x < _LARGE).where(near_two + divides.where(-logarithm, logarithm), large)


def gammaln(x: Datum) -> Datum:
    direct = _log_gamma((x < 0).where(1 - x, x))
    reflected = math.log(math.pi) - call("log", abs(call("sin", _angle(x)))) - direct
    reflected = _is_whole(x).where(math.inf, reflected)  # where `direct` may overflow too
    return abs(x).eq(math.inf).where(x, (x < 0).where(reflected, direct))


def _is_negative_at(x: Datum) -> Datum:
    return (x < 0) & call("floor", x / 2).ne(call("floor", x) / 2)


def gamma(x: Datum) -> Datum:
    size = call("min", abs(x), _OVERFLOW)
    near_two, factor, divides = _reduced(size)
    is_small, half_power = size < _LARGE, call("pow", size, size / 2 - 0.25)
    base = call("exp", is_small.where(near_two, _stirling_rest(size)))
    # It is a product of two, of which neither overflows.
    first = is_small.where(base, base * math.sqrt(2 * math.pi) * (half_power * call("exp", -size)))
    second = is_small.where(divides.where(1 / factor, factor), half_power)
    reflected = math.pi / (size * second) / (abs(call("sin", _angle(x))) * first)
    result = (x < 0).where(_is_negative_at(x).where(-reflected, reflected), first * second)
    return (abs(x) < 2.0**-60).where(1 / x, _is_pole(x).where(math.nan, result))


def digamma(x: Datum) -> Datum:
    y = (x < 0).where(1 - x, x)
    whole = call("floor", y)
    base = y - whole + 1
    # The sum of the reciprocals from `base` up to y, as one fraction.
    above, below = (whole < 1).where(y.like(-1), 0), (whole < 1).where(y, 1)
    for step in range(_LARGE - 2):
        is_passed = whole > step + 1
        above = is_passed.where(fma(above, base + step, below), above)
        below = is_passed.where(below * (base + step), below)
    small = polynomial(base - 1.5, _DIGAMMA) * (base - _ROOT[0] - _ROOT[1]) / base + above / below
    terms, inverse = tuple(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)), 1 / y
    large = call("log", y) - fma(polynomial(inverse * inverse, terms), inverse, 0.5) * inverse
    direct = (y < _LARGE).where(small, large)
    cotangent = call("cos", _angle(x)) / call("sin", _angle(x))
    reflected = _is_whole(x).where(math.nan, direct - math.pi * cotangent)
    return (x < 0).where(reflected, direct)


def _in_order(a: Datum, b: Datum) -> tuple[Datum, Datum]:
    """Chosen together, so that a tie has no kink."""
    return (a < b).where(a, b), (a < b).where(b, a)


def betaln(a: Datum, b: Datum) -> Datum:
    low, high = _in_order(a, b)
    # Where the poles of Γ(low) and Γ(low + high) cancel, the ratio has a limit.
    cancels = _is_pole(low) & _is_whole(high) & (high > 0) & (low + high < 1)
    is_infinite = _is_pole(low) & cancels.eq(False) | _is_pole(high)
    other = cancels.where(1 - low - high, low)
    low, high = _in_order(other, high)
    total = low + high
    # For large numbers, log Γ(high) - log Γ(total) is taken term by term, or it would cancel.
    ratio = low - (high - 0.5) * call("log1p", low / high) - low * call("log", total)
    ratio += _stirling_rest(high) - _stirling_rest(total)
    is_large = (high >= _LARGE) & (total >= _LARGE)
    result = gammaln(low) + is_large.where(ratio, gammaln(high) - gammaln(total))
    return (is_infinite & a.eq(a) & b.eq(b)).where(math.inf, result)
