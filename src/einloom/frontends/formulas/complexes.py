"""The complex functions that are made of others, by the names of their real scalar operations.

The inverses follow Kahan's "Branch cuts for complex elementary functions", so that nothing cancels
and the sign of a zero picks the side of a cut.
"""

import math
from collections.abc import Callable

from einloom import ir
from einloom.ir import Expr, prim, select


def _parts(z: Expr) -> tuple[Expr, Expr]:
    return prim("real", z), prim("imag", z)


def _number(x: Expr, value: float) -> Expr:
    return ir.const(value, x.dtype)


def _times(a: Expr, b: Expr) -> Expr:
    """A zero stays one, even where the other factor has overflowed."""
    sign = prim("copysign", _number(a, 1), a)
    return prim("mul", select(prim("eq", b, _number(b, 0)), sign, a), b)


def _times_i(z: Expr) -> Expr:
    x, y = _parts(z)
    return prim("complex", prim("neg", y), x)


def _over_i(z: Expr) -> Expr:
    x, y = _parts(z)
    return prim("complex", y, prim("neg", x))


def _turned(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    """The circular function for a hyperbolic one, and the other way round."""
    return lambda z: _over_i(function(_times_i(z)))


def _hyperbolic(real: str, imag: str, z: Expr) -> Expr:
    x, y = _parts(z)
    return prim(
        "complex", _times(prim(real, x), prim("cos", y)), _times(prim(imag, x), prim("sin", y))
    )


def _sinh(z: Expr) -> Expr:
    return _hyperbolic("sinh", "cosh", z)


def _cosh(z: Expr) -> Expr:
    return _hyperbolic("cosh", "sinh", z)


def _shifted(shift: float, z: Expr) -> Expr:
    """Adding a complex number would lose the sign of an imaginary zero."""
    x, y = _parts(z)
    return prim("complex", prim("add", x, _number(x, shift)), y)


def _root(shift: float, z: Expr) -> tuple[Expr, Expr]:
    return _parts(prim("sqrt", _shifted(shift, z)))


def _cross(op: str, a: Expr, b: Expr, c: Expr, d: Expr) -> Expr:
    return prim(op, prim("mul", a, b), prim("mul", c, d))


def _asin(z: Expr) -> Expr:
    (a, b), (c, d) = _root(1, prim("neg", z)), _root(1, z)
    real = prim("atan2", prim("real", z), _cross("sub", a, c, b, d))
    return prim("complex", real, prim("asinh", _cross("sub", a, d, b, c)))


def _acos(z: Expr) -> Expr:
    (a, b), (c, d) = _root(1, prim("neg", z)), _root(1, z)
    half = prim("atan2", a, c)
    return prim("complex", prim("add", half, half), prim("asinh", _cross("sub", c, b, d, a)))


def _acosh(z: Expr) -> Expr:
    (a, b), (c, d) = _root(-1, z), _root(1, z)
    half = prim("atan2", b, c)
    return prim("complex", prim("asinh", _cross("add", a, c, b, d)), prim("add", half, half))


def _atanh(z: Expr) -> Expr:
    x, y = _parts(z)
    size, one = prim("abs", x), _number(x, 1)
    below, above = prim("sub", one, size), prim("add", one, size)
    excess = prim("div", prim("mul", size, _number(x, 4)), _cross("add", below, below, y, y))
    real = prim("copysign", prim("mul", prim("log1p", excess), _number(x, 0.25)), x)
    twice = prim("atan2", prim("add", y, y), _cross("sub", below, above, y, y))
    return prim("complex", real, prim("mul", twice, _number(x, 0.5)))


def _scaled(z: Expr, factor: float) -> Expr:
    return prim("complex", *[prim("mul", part, _number(part, factor)) for part in _parts(z)])


def _expm1(z: Expr) -> Expr:
    """exp(x) cos(y) - 1 is expm1(x) cos(y) - 2 sin²(y / 2)."""
    x, y = _parts(z)
    half = prim("sin", prim("mul", y, _number(y, 0.5)))
    real = _cross("sub", prim("expm1", x), prim("cos", y), half, prim("add", half, half))
    return prim("complex", real, prim("mul", prim("exp", x), prim("sin", y)))


COMPLEX_FORMULAS: dict[str, Callable[[Expr], Expr]] = {
    "sinh": _sinh,
    "cosh": _cosh,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": _turned(lambda z: prim("tanh", z)),
    "asin": _asin,
    "acos": _acos,
    "atan": _turned(_atanh),
    "asinh": _turned(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
    "exp2": lambda z: prim("exp", _scaled(z, math.log(2))),
    "expm1": _expm1,
    "log2": lambda z: _scaled(prim("log", z), 1 / math.log(2)),
    "log10": lambda z: _scaled(prim("log", z), 1 / math.log(10)),
    "log1p": lambda z: prim("log", _shifted(1, z)),
}
