"""The complementary error function, the normal distribution, and their inverses."""

import math

from einloom import ir
from einloom.ir.formula import Datum, call, fma, polynomial

# (1 + 2x) exp(x²) erfc(x) as a polynomial in (x - 4) / (x + 4): its Chebyshev series, cut short.
_ERFC = {
    ir.FLOAT32: (
        1.23299506, -0.139623755, 0.0153837839, 0.06814955, -0.101087784, 0.0934413051,
        -0.0661191798, 0.0378236597, -0.0166158446, 0.00439906857, -0.000366508269,
    ),
    ir.FLOAT64: (
        1.2329951186255526, -0.13962111684055722, 0.015379652102612853, 0.06809705425422305,
        -0.10103906603595, 0.09373283501064242, -0.06633036581904413, 0.03716751538810506,
        -0.01619773399160799, 0.005031970991278209, -0.0007577736588486097,
        -0.00019926091324504826, 0.00015062295380463553, -2.4387879344956787e-05,
        -1.1224827850725205e-05, 5.689659890435905e-06, 2.976774094349821e-07,
        -8.021217388431978e-07, 7.140909156078123e-08, 9.300055353378412e-08,
        -1.648156830924563e-08, -7.002050551818684e-09, 1.5941550373099744e-09,
    ),
}  # fmt: skip
_ERFC_LIMIT = 28  # from here on it underflows
# With w = -log(1 - x²): erfinv(x) / x in w - 2, up to w = 4.
_CENTRE = (
    1.3772152115148184, 0.24976806887075081, -0.00196814354178163, -0.0016921483697710808,
    0.0002159377892815121, 7.581550375003956e-06, -4.874470706487834e-06, 3.169428872991185e-07,
    6.906216086186515e-08, -1.2896049260982421e-08, -2.5633931543698625e-10,
    2.9392177323945675e-10, -2.1229189695701383e-11, -4.332123538100541e-12,
    8.436788873381044e-13, 1.7461371271730578e-14, -1.9359944914663573e-14,
    1.2405463427124664e-15, 2.588754081980848e-16, -3.507373860372127e-17,
)  # fmt: skip
# From there on, roughly: erfinv(x) / √w in 1 / √w.
_TAIL = (
    1.000120865464218, -0.01716785866083165, -1.4600163071397263, 7.892820152742978,
    -38.25061226113466, 158.19532046029576, -480.75627998379423, 1005.5203848135967,
    -1358.226855630651, 1059.1499696373464, -360.5776784205003,
)  # fmt: skip


def _size(x: Datum) -> Datum:
    """`abs`, with the slope of the side that `x < 0` takes at zero."""
    return (x < 0).where(-x, x)


def _scaled_tail(size: Datum) -> Datum:
    """exp(x²) erfc(x), for x that is not negative."""
    finite = call("min", size, 1e300)
    return polynomial((finite - 4) / (finite + 4), _ERFC[size.dtype]) * 0.5 / (size + 0.5)


def erfc(x: Datum, share: float = 1) -> Datum:
    """Of x √share, where the share is a power of two."""
    if x.dtype not in _ERFC:
        raise TypeError(f"erfc is not defined for {x.dtype}")
    given = call("min", _size(x), _ERFC_LIMIT / math.sqrt(share))
    size, part = (given, given) if share == 1 else (given * math.sqrt(share), given * share)
    total = polynomial((size - 4) / (size + 4), _ERFC[x.dtype])
    # The exponential magnifies the rounding of the square, so that is put back.
    square = given * part
    lost = fma(-given, part, square)
    tail = fma(total, lost, total) / fma(size, 2, 1) * call("exp", -square)
    return (x < 0).where(2 - tail, tail)


def ndtr(x: Datum) -> Datum:
    return erfc(-x, 0.5) * 0.5


# The rest are for float64 alone.


def erfcx(x: Datum) -> Datum:
    tail, size = _scaled_tail(_size(x)), call("min", _size(x), _ERFC_LIMIT)
    grown = call("exp", size * size) * (1 + fma(size, size, -(size * size)))
    return (x < 0).where(2 * grown - tail, tail)


def log_ndtr(x: Datum) -> Datum:
    left = call("log", _scaled_tail(abs(x) * math.sqrt(0.5)) / 2) - x * x / 2
    return (x < -1).where(left, call("log1p", -ndtr(-x)))


def _inverse(x: Datum, rest: Datum) -> Datum:
    """Of erf at x. `rest` is 1 - |x|, which the caller may know more exactly."""
    w = -call("log", rest * (2 - rest))
    root = call("sqrt", w)
    guess = polynomial(1 / root, _TAIL) * root
    # One step of Halley's method on the logarithm of erfc, which can't underflow.
    scaled = _scaled_tail(guess)
    miss = call("log", scaled) - fma(guess, guess, call("log", rest))
    slope = -2 / math.sqrt(math.pi) / scaled
    tail = guess - miss / (slope + miss * (guess + slope / 2))
    centre = rest.eq(0).where(math.inf, polynomial(w - 2, _CENTRE)) * x
    # Few vectors need the tail, and a lazy choice lets the others skip it.
    is_far = (w >= 4) & rest.ne(0)
    return Datum(ir.if_then_else(is_far.expr, call("copysign", tail, x).expr, centre.expr))


def erfinv(x: Datum) -> Datum:
    return _inverse(x + 0, 1 - _size(x))  # SciPy gives 0.0 for -0.0


def erfcinv(y: Datum) -> Datum:
    return _inverse(1 - y, (y < 1).where(y, 2 - y))


def ndtri(p: Datum) -> Datum:
    return _inverse(p + p - 1, (p < 0.5).where(p, 1 - p) * 2) * math.sqrt(2)
