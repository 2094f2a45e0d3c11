"""IEEE 754's `pow` and `pown`, where they are not NumPy's functions."""

import math

from einloom import ir
from einloom.ir import Expr, prim, select
from einloom.ir.extremes import bare_extreme
from einloom.ops.formulas.ufuncs import power as numpy_power


def power(base: Expr, exponent: Expr) -> Expr:
    """NumPy takes `x ** 0.5` for a square root, which differs at -0.0 and at -inf."""
    result = numpy_power(base, exponent)
    half, lowest, highest = (ir.const(x, base.dtype) for x in (0.5, -math.inf, math.inf))
    root = select(prim("eq", base, lowest), highest, prim("abs", result))
    return select(prim("eq", exponent, half), root, result)


def traced_power(base: Expr, exponent: Expr) -> Expr:
    """The same, where no later step will make the exponent a constant."""
    return (power if isinstance(exponent, ir.Const) else numpy_power)(base, exponent)


def power_or_root(base: Expr, exponent: Expr) -> Expr:
    """With the square root's values at -0.0 and at -inf, if the exponent turns out to be 0.5."""
    result = numpy_power(base, exponent)
    if isinstance(exponent, ir.Const):
        return result
    half, zero, one, nan = (ir.const(x, base.dtype) for x in (0.5, 0, 1, math.nan))
    sign = select(prim("lt", base, zero), nan, prim("copysign", one, base))
    return prim("mul", result, select(prim("eq", exponent, half), sign, one))


def integer_power(base: Expr, exponent: Expr) -> Expr:
    """As a float, a large exponent would forget whether it is odd."""
    one = ir.const(1, exponent.dtype)
    size = numpy_power(prim("abs", base), ir.cast(exponent, base.dtype))
    return select(prim("eq", prim("and", exponent, one), one), prim("copysign", size, base), size)


def plain(value: Expr) -> Expr:
    """For the value of an `extreme` or a `power`, the bare operation. Any other stays as it is."""
    match value:
        case ir.Prim("select", (_, _, ir.Prim("pow", (a, b)) as bare)) if a.dtype.kind == "float":
            return bare if value is power(a, b) else value
    return bare_extreme(value)
