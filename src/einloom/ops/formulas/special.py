"""The ufuncs of `scipy.special` as formulas, by name."""

import math
from functools import partial

from einloom import ir
from einloom.ir.formula import Datum, Formula, call, fma, formula, polynomial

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


def _erfc(x: Datum) -> Datum:
    if x.dtype not in _ERFC:
        raise TypeError(f"erfc is not defined for {x.dtype}")
    size = call("min", abs(x), _ERFC_LIMIT)
    ratio = (size - 4) / (size + 4)
    total = polynomial(ratio, _ERFC[x.dtype])
    # The exponential magnifies the rounding of the square, so that is put back.
    square = size * size
    lost = fma(-size, size, square)
    tail = fma(total, lost, total) / fma(size, 2, 1) * call("exp", -square)
    return (x < 0).where(2 - tail, tail)


def _logit(x: Datum) -> Datum:
    """Near one half the ratio is near 1, so its logarithm is taken from the distance."""
    return (x < 0.25).where(call("log", x / (1 - x)), call("log1p", (x + x - 1) / (1 - x)))


expit = formula(lambda x: 1 / (1 + call("exp", -x)))

SPECIAL_FORMULAS: dict[str, Formula] = {
    "erf": partial(ir.prim, "erf"),
    "erfc": formula(_erfc),
    "ndtr": formula(lambda x: _erfc(x * -math.sqrt(0.5)) * 0.5),
    "expit": expit,
    "log_expit": formula(lambda x: call("min", x, 0) - call("log1p", call("exp", -abs(x)))),
    "logit": formula(_logit),
    "xlogy": formula(lambda x, y: (x.eq(0) & y.eq(y)).where(0, x * call("log", y))),
}
