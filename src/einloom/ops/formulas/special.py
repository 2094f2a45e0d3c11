"""The ufuncs of `scipy.special` as formulas, by name."""

import math
from collections.abc import Callable
from functools import partial

from einloom import ir
from einloom.ir.formula import Datum, Formula, call, formula, polynomial
from einloom.ops.formulas import error_functions, gamma


def _in_double(function: Callable[..., Datum]) -> Formula:
    """As SciPy computes it, whatever the type."""

    def rounded(*args: Datum) -> Datum:
        if args[0].dtype.kind != "float":
            raise TypeError(f"{function.__name__} is not defined for {args[0].dtype}")
        return function(*[x.astype(ir.FLOAT64) for x in args]).astype(args[0].dtype)

    return formula(rounded)


def _logit(x: Datum) -> Datum:
    """Near one half the ratio is near 1, so its logarithm is taken from the distance."""
    return (x < 0.25).where(call("log", x / (1 - x)), call("log1p", (x + x - 1) / (1 - x)))


def _entr(x: Datum) -> Datum:
    return (x < 0).where(-math.inf, x.eq(0).where(0, -x * call("log", x)))


def _rel_entr(x: Datum, y: Datum) -> Datum:
    ratio = x / y
    is_near, is_normal = (ratio > 0.5) & (ratio < 2), (ratio > 1e-300) & (ratio < math.inf)
    apart = is_normal.where(call("log", ratio), call("log", x) - call("log", y))
    inside = x * is_near.where(call("log1p", (x - y) / y), apart)
    outside = (x.eq(0) & (y >= 0)).where(x.like(0), math.inf)
    return ((x > 0) & (y > 0) | x.is_nan | y.is_nan).where(inside, outside)


def _exprel(x: Datum) -> Datum:
    """The series is for the derivative, whose two terms would cancel near zero."""
    near_zero = polynomial(x, (1, 1 / 2, 1 / 6, 1 / 24, 1 / 120))
    return (abs(x) < 1e-3).where(near_zero, x.eq(math.inf).where(x, call("expm1", x) / x))


def _log_expit(x: Datum) -> Datum:
    """Chosen together, so that zero has no kink."""
    return (x < 0).where(x, 0) - call("log1p", call("exp", (x < 0).where(x, -x)))


def _times_logarithm(x: Datum, y: Datum, logarithm: Datum) -> Datum:
    """Zero times a finite logarithm stays a product, which has a slope."""
    at_zero = (abs(logarithm) < math.inf).where(x * logarithm + 0.0, 0)
    return (x.eq(0) & y.eq(y)).where(at_zero, x * logarithm)


def _expit(x: Datum) -> Datum:
    """No step overflows, so its derivative holds in both tails."""
    power = call("exp", (x < 0).where(x, -x))
    return (x < 0).where(power, 1) / (1 + power)


# For the doors that are never differentiated.
expit = formula(lambda x: 1 / (1 + call("exp", -x)))

SPECIAL_FORMULAS: dict[str, Formula] = {
    "erf": partial(ir.prim, "erf"),
    "erfc": formula(error_functions.erfc),
    "ndtr": formula(error_functions.ndtr),
    "erfcx": _in_double(error_functions.erfcx),
    "log_ndtr": _in_double(error_functions.log_ndtr),
    "erfinv": _in_double(error_functions.erfinv),
    "erfcinv": _in_double(error_functions.erfcinv),
    "ndtri": _in_double(error_functions.ndtri),
    "gamma": _in_double(gamma.gamma),
    "gammaln": _in_double(gamma.gammaln),
    "psi": _in_double(gamma.digamma),
    "betaln": _in_double(gamma.betaln),
    "expit": formula(_expit),
    "log_expit": formula(_log_expit),
    "logit": formula(_logit),
    "exprel": _in_double(_exprel),
    "entr": _in_double(_entr),
    "rel_entr": _in_double(_rel_entr),
    "xlogy": formula(lambda x, y: _times_logarithm(x, y, call("log", y))),
    "xlog1py": formula(lambda x, y: _times_logarithm(x, y, call("log1p", y))),
}
