"""The complex functions that are made of others, by the names of their real scalar operations.

The inverses follow Kahan's "Branch cuts for complex elementary functions", so that nothing cancels
and the sign of a zero picks the side of a cut.
"""

import math
from collections.abc import Callable
from functools import partial

from einloom.ir.formula import Datum, call

Function = Callable[[Datum], Datum]

_complex = partial(call, "complex")

_LARGE_EXPONENT = 80  # from here on, exp(-x) is nothing beside exp(x)
_FAR = 1e17  # and from here on, 1 beside z


def _parts(z: Datum) -> tuple[Datum, Datum]:
    return call("real", z), call("imag", z)


def _times(a: Datum, b: Datum) -> Datum:
    """A zero stays one, even where the other factor has overflowed."""
    return b.eq(0).where(call("copysign", 1, a), a) * b


def _times_i(z: Datum) -> Datum:
    x, y = _parts(z)
    return _complex(-y, x)


def _over_i(z: Datum) -> Datum:
    x, y = _parts(z)
    return _complex(y, -x)


def _turned(function: Function) -> Function:
    """The circular function for a hyperbolic one, and the other way round."""
    return lambda z: _over_i(function(_times_i(z)))


def _hyperbolic(real: str, imag: str, z: Datum) -> Datum:
    x, y = _parts(z)
    # A part may be finite though cosh(x) is not, so that is applied in two factors.
    is_large, root = abs(x) > _LARGE_EXPONENT, call("exp", abs(x) * 0.5)

    def part(name: str, wave: str) -> Datum:
        half = call("copysign", root * 0.5, x) if name == "sinh" else root * 0.5
        first = _times(is_large.where(half, call(name, x)), call(wave, y))
        return _times(is_large.where(root, 1), first)

    # Where x or y is no number or y is infinite, a zero of the other still decides one part.
    first, second, is_lost = part(real, "cos"), part(imag, "sin"), (y - y).is_nan
    first = (is_lost & abs(x).eq(math.inf)).where(math.inf, first)
    if real == "sinh":
        first = (is_lost & x.eq(0)).where(x, first)
    else:
        second = (is_lost & x.eq(0)).where(0, second)
    return _complex(first, (x.is_nan & y.eq(0)).where(y, second))


_sinh, _cosh = partial(_hyperbolic, "sinh", "cosh"), partial(_hyperbolic, "cosh", "sinh")


def _shifted(shift: float, z: Datum) -> Datum:
    """Adding a complex number would lose the sign of an imaginary zero."""
    x, y = _parts(z)
    return _complex(x + shift, y)


def _root(shift: float, z: Datum) -> tuple[Datum, Datum]:
    return _parts(call("sqrt", _shifted(shift, z)))


def _is_far(z: Datum) -> Datum:
    x, y = _parts(z)
    return (abs(x) > _FAR) | (abs(y) > _FAR)


def _log_twice(z: Datum) -> Datum:
    """log |2z|, which the inverses tend to where their own formulas would overflow."""
    return call("real", call("log", z)) + math.log(2)


def _asin(z: Datum) -> Datum:
    (a, b), (c, d) = _root(1, -z), _root(1, z)
    x, y = _parts(z)
    angle = (x.eq(0) & y.is_nan).where(x, call("atan2", x, a * c - b * d))
    near = _complex(angle, call("asinh", a * d - b * c))
    far = _complex(call("atan2", x, abs(y)), call("copysign", _log_twice(z), y))
    return _is_far(z).where(far, near)


def _acos(z: Datum) -> Datum:
    (a, b), (c, d) = _root(1, -z), _root(1, z)
    x, y = _parts(z)
    half = (x.eq(0) & y.is_nan).where(math.pi / 4, call("atan2", a, c))
    far = _complex(call("atan2", abs(y), x), call("copysign", _log_twice(z), -y))
    return _is_far(z).where(far, _complex(half + half, call("asinh", c * b - d * a)))


def _acosh(z: Datum) -> Datum:
    (a, b), (c, d) = _root(-1, z), _root(1, z)
    x, y = _parts(z)
    half = (x.eq(0) & y.is_nan).where(math.pi / 4, call("atan2", b, c))
    far = _complex(_log_twice(z), call("imag", call("log", z)))
    return _is_far(z).where(far, _complex(call("asinh", a * c + b * d), half + half))


def _atanh(z: Datum) -> Datum:
    x, y = _parts(z)
    below, above = 1 - abs(x), 1 + abs(x)
    excess = abs(x) * 4 / (below * below + y * y)
    # Beside a pole the square of y vanishes, and far out it overflows.
    at_pole = below.eq(0) & (abs(y) < 1 / _FAR)
    real = at_pole.where((math.log(2) - call("log", abs(y))) * 0.5, call("log1p", excess) * 0.25)
    angle = call("atan2", y + y, below * above - y * y) * 0.5
    size = call("abs", _scaled(z, 0.5))
    real = _is_far(z).where(size.eq(math.inf).where(0, x * 0.25 / size / size), real)
    angle = (_is_far(z) & y.eq(y)).where(call("copysign", math.pi / 2, y), angle)
    return _complex((x.eq(0) & y.is_nan).where(x, call("copysign", real, x)), angle)


def _scaled(z: Datum, factor: float) -> Datum:
    x, y = _parts(z)
    return _complex(x * factor, y * factor)


def _expm1(z: Datum) -> Datum:
    """exp(x) cos(y) - 1 is expm1(x) cos(y) - 2 sin²(y / 2)."""
    x, y = _parts(z)
    half = call("sin", y * 0.5)
    real = call("expm1", x) * call("cos", y) - half * (half + half)
    return _complex(real, call("exp", x) * call("sin", y))


COMPLEX_FUNCTIONS: dict[str, Function] = {
    "sinh": _sinh,
    "cosh": _cosh,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": _turned(partial(call, "tanh")),
    "asin": _asin,
    "acos": _acos,
    "atan": _turned(_atanh),
    "asinh": _turned(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
    "exp2": lambda z: call("exp", _scaled(z, math.log(2))),
    "expm1": _expm1,
    "log2": lambda z: _scaled(call("log", z), 1 / math.log(2)),
    "log10": lambda z: _scaled(call("log", z), 1 / math.log(10)),
    "log1p": lambda z: call("log", _shifted(1, z)),
}
