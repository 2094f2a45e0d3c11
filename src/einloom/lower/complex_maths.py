"""NumPy's complex operations, as formulas on real and imaginary parts."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from einloom import ir
from einloom.ir.formula import Datum, call
from einloom.ir.records import record

INF = math.inf

# NumPy multiplies out whole exponents below this size, which keeps their results exact.
_MULTIPLIED_POWERS = 100


@record
class Pair:
    real: Datum
    imag: Datum

    @property
    def exprs(self) -> tuple[ir.Expr, ir.Expr]:
        return self.real.expr, self.imag.expr

    @property
    def is_nan(self) -> Datum:
        return self.real.is_nan | self.imag.is_nan

    @property
    def is_zero(self) -> Datum:
        return self.real.eq(0) & self.imag.eq(0)

    def like(self, number: complex) -> Pair:
        return Pair(self.real.like(number.real), self.real.like(number.imag))

    def __mul__(self, other: Pair) -> Pair:
        a, b, c, d = self.real, self.imag, other.real, other.imag
        return Pair(a * c - b * d, a * d + b * c)


def _select(condition: Datum, a: Pair, b: Pair) -> Pair:
    return Pair(condition.where(a.real, b.real), condition.where(a.imag, b.imag))


def _divide(a: Pair, b: Pair) -> Pair:
    """Smith's method: it scales by the divisor's larger part, so that no square overflows."""
    wide = abs(b.real) >= abs(b.imag)
    large, small = wide.where(b.real, b.imag), wide.where(b.imag, b.real)
    ratio = small / large
    scale = 1 / (large + small * ratio)
    real = wide.where(a.real + a.imag * ratio, a.real * ratio + a.imag)
    imag = wide.where(a.imag - a.real * ratio, a.imag * ratio - a.real)
    return _select(b.is_zero, Pair(a.real * INF, a.imag * INF), Pair(real * scale, imag * scale))


def _factor_size(z: Pair) -> tuple[Datum, Datum]:
    """(m, u) with |z| = m √(1 + u) and u <= 1. An infinite part outweighs a NaN."""
    x, y = abs(z.real), abs(z.imag)
    infinite = x.eq(INF) | y.eq(INF)
    large = infinite.where(INF, call("max", x, y))
    ratio = (infinite | large.eq(0)).where(0, call("min", x, y) / large)
    return large, ratio * ratio


def _abs(z: Pair) -> Datum:
    large, excess = _factor_size(z)
    return large * call("sqrt", 1 + excess)


def _ordered(comparison: str, a: Pair, b: Pair) -> Datum:
    """By real parts, then by imaginary parts. It is false if any part is NaN."""
    comparable = a.imag.eq(a.imag) & b.imag.eq(b.imag)
    return (a.real < b.real) & comparable | a.real.eq(b.real) & call(comparison, a.imag, b.imag)


def _sqrt(z: Pair) -> Pair:
    x, y = z.real, z.imag
    # An exact scaling towards 1 keeps the sum below clear of overflow and of denormals.
    step = x.like(2.0**x.dtype.bits)
    large = (abs(x) > 1) | (abs(y) > 1)
    scale = large.where(1 / step, step)
    scaled = Pair(x * scale, y * scale)
    unscale = large.where(call("sqrt", step), 1 / call("sqrt", step))
    major = call("sqrt", (abs(scaled.real) + _abs(scaled)) * 0.5) * unscale
    minor = z.is_zero.where(0, abs(y) / (2 * major))
    right = x >= 0
    root = Pair(right.where(major, minor), call("copysign", right.where(minor, major), y))
    return _select(abs(y).eq(INF), Pair(x.like(INF), y), root)


def _exp(z: Pair) -> Pair:
    x, y = z.real, z.imag
    # A part may be finite though exp(x) is not, so a large one is applied in up to three factors.
    limit = math.floor(math.log(np.finfo(x.dtype.numpy).max))
    first = call("min", x, limit)
    rest = call("exp", (x > limit).where((x - limit) * 0.5, 0))
    size = call("exp", first)
    real, imag = (call(wave, y) * size * rest * rest for wave in ("cos", "sin"))
    # With no angle, an infinite x still decides the size.
    aimless = abs(x).eq(INF) & (y - y).is_nan
    bare = _select(x > 0, z.like(complex(INF, math.nan)), z.like(0))
    return _select(aimless, bare, Pair(real, y.eq(0).where(y, imag)))


def _log(z: Pair) -> Pair:
    large, excess = _factor_size(z)
    rounded = 1 + excess
    log1p = call("log", rounded) + (excess - (rounded - 1)) / rounded
    return Pair(call("log", large) + 0.5 * log1p, call("atan2", z.imag, z.real))


def _tanh(z: Pair) -> Pair:
    """The addition formula for tanh(x) and i tan(y), in a form where nothing cancels."""
    x, y = z.real, z.imag
    angle = (abs(x).eq(INF) & (y - y).is_nan).where(0, y)
    tanh, sin, cos = call("tanh", x), call("sin", angle), call("cos", angle)
    decay = call("exp", -2 * abs(x))
    sech_squared = 4 * decay / ((1 + decay) * (1 + decay))
    norm = cos * cos + (tanh * sin) * (tanh * sin)
    return Pair(x.eq(0).where(x, tanh / norm), y.eq(0).where(y, sech_squared * sin * cos / norm))


def _power(base: Pair, exponent: Pair) -> Pair:
    n = exponent.real
    whole = exponent.imag.eq(0) & n.eq(call("trunc", n)) & (abs(n) < _MULTIPLIED_POWERS)
    general = _exp(_product_as_in_c(exponent, _log(base)))
    result = _select(whole, _whole_power(base, whole.where(n, 0)), general)
    of_zero = _select(n > 0, base.like(0), base.like(complex(math.nan, math.nan)))
    return _select(exponent.is_zero, base.like(1), _select(base.is_zero, of_zero, result))


def _product_as_in_c(x: Pair, y: Pair) -> Pair:
    """Where both parts would be NaN, an infinite factor counts by its direction alone."""

    def is_infinite(z: Pair) -> Datum:
        return abs(z.real).eq(INF) | abs(z.imag).eq(INF)

    def direction(z: Pair) -> Pair:
        parts = (z.real, z.imag)
        units = (call("copysign", abs(a).eq(INF).astype(a.dtype), a) for a in parts)
        return _select(is_infinite(z), Pair(*units), Pair(*(a.is_nan.where(0, a) for a in parts)))

    plain, turned = x * y, direction(x) * direction(y)
    is_lost = plain.real.is_nan & plain.imag.is_nan & (is_infinite(x) | is_infinite(y))
    return _select(is_lost, Pair(turned.real * INF, turned.imag * INF), plain)


def _whole_power(base: Pair, n: Datum) -> Pair:
    bits = abs(n).astype(ir.INT32)
    result, square = base.like(1), base
    for bit in range(_MULTIPLIED_POWERS.bit_length()):
        result = _select((bits & (1 << bit)).ne(0), result * square, result)
        square = square * square
    result = _select(n < 0, _divide(base.like(1), result), result)
    # The first few skip the product with 1 + 0j, which makes NaN of an infinite part.
    for small, power in enumerate((base, base * base, base * (base * base)), start=1):
        result = _select(n.eq(small), power, result)
    return result


FORMULAS: dict[str, Callable[..., Pair | Datum]] = {
    "complex": Pair,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "rounded": lambda z: Pair(call("rounded", z.real), call("rounded", z.imag)),
    "conj": lambda z: Pair(z.real, -z.imag),
    "neg": lambda z: Pair(-z.real, -z.imag),
    "add": lambda a, b: Pair(a.real + b.real, a.imag + b.imag),
    "sub": lambda a, b: Pair(a.real - b.real, a.imag - b.imag),
    "mul": lambda a, b: a * b,
    "div": _divide,
    "pow": _power,
    "eq": lambda a, b: a.real.eq(b.real) & a.imag.eq(b.imag),
    "ne": lambda a, b: a.real.ne(b.real) | a.imag.ne(b.imag),
    "lt": lambda a, b: _ordered("lt", a, b),
    "le": lambda a, b: _ordered("le", a, b),
    "max": lambda a, b: _select(a.is_nan | _ordered("le", b, a), a, b),
    "min": lambda a, b: _select(a.is_nan | _ordered("le", a, b), a, b),
    "select": _select,
    "abs": _abs,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
}
