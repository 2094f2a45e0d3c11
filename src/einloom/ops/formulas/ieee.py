"""IEEE 754's `maximum`, `minimum`, `pow` and `pown`, where they are not NumPy's functions."""

import math
from functools import cache

from einloom import ir
from einloom.ir import Expr, prim, select
from einloom.ops.formulas.ufuncs import power as numpy_power


def extreme(op: str, a: Expr, b: Expr) -> Expr:
    """The "max" or "min", for which -0.0 is less than 0.0."""
    if a.dtype.kind != "float" or any(isinstance(x, ir.Const) and x.value for x in (a, b)):
        return prim(op, a, b)
    if isinstance(a, ir.Const) != isinstance(b, ir.Const):  # the second operand wins a tie
        zero, other = (a, b) if isinstance(a, ir.Const) else (b, a)
        wins = (zero is ir.const(0, zero.dtype)) == (op == "max")
        return prim(op, other, zero) if wins else prim(op, zero, other)
    if isinstance(a, ir.Const):
        return a if (a is ir.const(0, a.dtype)) == (op == "max") else b
    bits = (ir.bitcast(x, ir.DTYPES[f"int{x.dtype.bits}"]) for x in (a, b))
    sign = ir.bitcast(prim("and" if op == "max" else "or", *bits), a.dtype)
    return prim("copysign", prim(op, a, b), sign)


@cache
def extreme_reducer(op: str, dtype: ir.DType) -> ir.Reducer:
    plain = ir.reducer(op, dtype)
    if dtype.kind != "float":
        return plain
    combine = extreme(op, *plain.items, *plain.accumulators)
    return ir.Reducer(
        f"{op}imum", plain.accumulators, plain.items, (combine,), plain.identity, rounds=False
    )


def power(base: Expr, exponent: Expr) -> Expr:
    """NumPy takes `x ** 0.5` for a square root, which differs at -0.0 and at -inf."""
    result = numpy_power(base, exponent)
    half, lowest, highest = (ir.const(x, base.dtype) for x in (0.5, -math.inf, math.inf))
    root = select(prim("eq", base, lowest), highest, prim("abs", result))
    return select(prim("eq", exponent, half), root, result)


def integer_power(base: Expr, exponent: Expr) -> Expr:
    """As a float, a large exponent would forget whether it is odd."""
    one = ir.const(1, exponent.dtype)
    size = numpy_power(prim("abs", base), ir.cast(exponent, base.dtype))
    return select(prim("eq", prim("and", exponent, one), one), prim("copysign", size, base), size)


def plain(value: Expr) -> Expr:
    """For the value of an `extreme` or a `power`, the bare operation. Any other stays as it is."""
    match value:
        case ir.Prim("copysign", (ir.Prim("max" | "min" as op, (a, b)) as bare, _)):
            return bare if value is extreme(op, a, b) else value
        case ir.Prim("select", (_, _, ir.Prim("pow", (a, b)) as bare)) if a.dtype.kind == "float":
            return bare if value is power(a, b) else value
    return value


def extreme_step(total: ir.Var, value: Expr) -> tuple[ir.Reducer, Expr] | None:
    """The reducer and the item, if the value is the `extreme` of a total and something else."""
    match plain(value):
        case ir.Prim("max" | "min" as op, (a, b)) if total in (a, b):
            item = b if a is total else a
            if total not in item.variables:
                return extreme_reducer(op, total.dtype), item
    return None
