"""The derivatives of the scalar operations: a column of `ir.SCALAR_OPS`, which only gradients load.

Each operand has a rule, or None where the result is piecewise constant in it. A rule takes the
result's cotangent `g`, the result `y` and the operands. The cotangent of a complex number z is the
c for which the change in the function is the real part of c * dz.
"""

import math
from collections.abc import Callable

from einloom import ir
from einloom.ir.formula import Datum, call

Rule = Callable[..., Datum]


def _times(g: Datum, factor: Datum) -> Datum:
    """The seed is 1, which the planner would take for a scale that it has to guard."""
    return factor if g.constant == 1 else g * factor


def _same(g: Datum, *_: Datum) -> Datum:
    return g


def _negated(g: Datum, *_: Datum) -> Datum:
    return -g


def _share(g: Datum, loses: Datum, ties: Datum) -> Datum:
    return loses.where(0, ties.where(g * 0.5, g))


def _sign(a: Datum) -> Datum:
    return (a > 0).where(1, (a < 0).where(-1, a.is_nan.where(a, 0)))


def _of_abs(g: Datum, y: Datum, a: Datum) -> Datum:
    if a.dtype.kind != "complex":
        return g * _sign(a)
    parts = call("real", a), -call("imag", a)
    return call("complex", *[y.eq(0).where(0, g * (part / y)) for part in parts])


def _of_base(g: Datum, y: Datum, a: Datum, b: Datum) -> Datum:
    return (a.eq(0) & b.eq(0)).where(0, g * (b * call("pow", a, b - 1)))


def _of_exponent(g: Datum, y: Datum, a: Datum, b: Datum) -> Datum:
    return g * (y * call("log", a.eq(0).where(1, a)))


def _over_squares(top: Datum, a: Datum, b: Datum) -> Datum:
    length = abs(call("complex", a, b))
    return top / length / length


def _cosine_of(a: Datum) -> Datum:
    return call("sqrt", (1 - a) * (1 + a))


_PRODUCT: tuple[Rule, Rule] = (
    lambda g, y, a, b, *_: _times(g, b),
    lambda g, y, a, b, *_: _times(g, a),
)

DERIVATIVES: dict[str, tuple[Rule | None, ...]] = {
    "add": (_same, _same),
    "sub": (_same, _negated),
    "mul": _PRODUCT,
    "div": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g * (y / b))),
    "floordiv": (None, None),
    "mod": (_same, lambda g, y, a, b: -(g * call("floordiv", a, b))),
    "fmod": (_same, lambda g, y, a, b: g * call("rint", (y - a) / b)),
    "pow": (_of_base, _of_exponent),
    "max": (
        lambda g, y, a, b: _share(g, a < b, a.eq(b)),
        lambda g, y, a, b: _share(g, b < a, a.eq(b)),
    ),
    "min": (
        lambda g, y, a, b: _share(g, a > b, a.eq(b)),
        lambda g, y, a, b: _share(g, b > a, a.eq(b)),
    ),
    "copysign": (lambda g, y, a, b: g * call("copysign", 1, a) * call("copysign", 1, b), None),
    "atan2": (
        lambda g, y, a, b: g * _over_squares(b, a, b),
        lambda g, y, a, b: g * _over_squares(-a, a, b),
    ),
    "fma": (*_PRODUCT, _same),
    "muladd": (*_PRODUCT, _same),
    "rounded": (_same,),
    "neg": (_negated,),
    "abs": (_of_abs,),
    "sqrt": (lambda g, y, a: g / (y + y),),
    "exp": (lambda g, y, a: _times(g, y),),
    "log": (lambda g, y, a: g / a,),
    "tanh": (lambda g, y, a: g * ((1 - y) * (1 + y)),),
    "erf": (lambda g, y, a: g * (call("exp", -(a * a)) * (2 / math.sqrt(math.pi))),),
    "sin": (lambda g, y, a: g * call("cos", a),),
    "cos": (lambda g, y, a: -(g * call("sin", a)),),
    "tan": (lambda g, y, a: g * (1 + y * y),),
    "asin": (lambda g, y, a: g / _cosine_of(a),),
    "acos": (lambda g, y, a: -(g / _cosine_of(a)),),
    "atan": (lambda g, y, a: g / (1 + a * a),),
    "sinh": (lambda g, y, a: g * call("cosh", a),),
    "cosh": (lambda g, y, a: g * call("sinh", a),),
    "asinh": (lambda g, y, a: g / call("cosh", y),),
    "acosh": (lambda g, y, a: g / call("sinh", y),),
    "atanh": (lambda g, y, a: g / ((1 - a) * (1 + a)),),
    "exp2": (lambda g, y, a: g * (y * math.log(2)),),
    "expm1": (lambda g, y, a: g * call("exp", a),),
    "log2": (lambda g, y, a: g / (a * math.log(2)),),
    "log10": (lambda g, y, a: g / (a * math.log(10)),),
    "log1p": (lambda g, y, a: g / (1 + a),),
    "cbrt": (lambda g, y, a: g / (3 * (y * y)),),
    "floor": (None,),
    "ceil": (None,),
    "trunc": (None,),
    "rint": (None,),
    "real": (lambda g, y, a: g.astype(a.dtype),),
    "imag": (lambda g, y, a: call("complex", 0, -g),),
    "conj": (lambda g, y, a: call("conj", g),),
    "complex": (lambda g, *_: call("real", g), lambda g, *_: -call("imag", g)),
}


def of_cast(g: Datum, source: ir.DType) -> Datum:
    """Cotangents of 16-bit floats are kept in float32, as they are added up."""
    is_real_part = g.dtype.kind == "complex" and source.kind != "complex"
    return (call("real", g) if is_real_part else g).astype(source.working)
