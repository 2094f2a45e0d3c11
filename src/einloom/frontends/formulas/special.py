"""The ufuncs of `scipy.special` as formulas, by name."""

import math
from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.formulas.ufuncs import FORMULAS, Formula, like
from einloom.ir import Expr, prim, select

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


def _erfc(x: Expr) -> Expr:
    size = prim("min", prim("abs", x), like(x, _ERFC_LIMIT))
    ratio = prim("div", prim("sub", size, like(x, 4)), prim("add", size, like(x, 4)))
    *rest, total = (like(x, coefficient) for coefficient in _ERFC[x.dtype])
    for coefficient in reversed(rest):
        total = prim("fma", total, ratio, coefficient)
    # The exponential magnifies the rounding of the square, so that is put back.
    square = prim("mul", size, size)
    lost = prim("fma", prim("neg", size), size, square)
    scaled = prim("div", prim("fma", total, lost, total), prim("fma", size, like(x, 2), like(x, 1)))
    tail = prim("mul", scaled, prim("exp", prim("neg", square)))
    return select(prim("lt", x, like(x, 0)), prim("sub", like(x, 2), tail), tail)


def _ndtr(x: Expr) -> Expr:
    return prim("mul", _erfc(prim("mul", x, like(x, -math.sqrt(0.5)))), like(x, 0.5))


def expit(x: Expr) -> Expr:
    return FORMULAS[np.reciprocal](prim("add", like(x, 1), prim("exp", prim("neg", x))))


def _log_expit(x: Expr) -> Expr:
    rest = FORMULAS[np.log1p](prim("exp", prim("neg", prim("abs", x))))
    return prim("sub", prim("min", x, like(x, 0)), rest)


def _logit(x: Expr) -> Expr:
    """Near one half the ratio is near 1, so its logarithm is taken from the distance."""
    rest = prim("sub", like(x, 1), x)
    near = FORMULAS[np.log1p](prim("div", prim("sub", prim("add", x, x), like(x, 1)), rest))
    return select(prim("lt", x, like(x, 0.25)), prim("log", prim("div", x, rest)), near)


def _xlogy(x: Expr, y: Expr) -> Expr:
    vanishes = ir.all_of([prim("eq", x, like(x, 0)), prim("eq", y, y)])
    return select(vanishes, like(x, 0), prim("mul", x, prim("log", y)))


SPECIAL_FORMULAS: dict[str, Formula] = {
    "erf": partial(prim, "erf"),
    "erfc": _erfc,
    "ndtr": _ndtr,
    "expit": expit,
    "log_expit": _log_expit,
    "logit": _logit,
    "xlogy": _xlogy,
}
