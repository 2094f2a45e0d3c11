"""IEEE 754's two other kinds of maximum and minimum: one orders the zeros, and one skips NaN."""

import math
from functools import cache

from einloom.ir.dtypes import DTYPES, DType
from einloom.ir.exprs import Const, Expr, Prim, Var
from einloom.ir.reducers import Reducer, reducer
from einloom.ir.scalar import FALSE, bitcast, const, prim, select


def extreme(op: str, a: Expr, b: Expr) -> Expr:
    """The "max" or "min", for which -0.0 is less than 0.0."""
    if a.dtype.kind != "float" or any(isinstance(x, Const) and x.value for x in (a, b)):
        return prim(op, a, b)
    if isinstance(a, Const) != isinstance(b, Const):  # the second operand wins a tie
        zero, other = (a, b) if isinstance(a, Const) else (b, a)
        wins = (zero is const(0, zero.dtype)) == (op == "max")
        return prim(op, other, zero) if wins else prim(op, zero, other)
    if isinstance(a, Const):
        return a if (a is const(0, a.dtype)) == (op == "max") else b
    bits = (bitcast(x, DTYPES[f"int{x.dtype.bits}"]) for x in (a, b))
    sign = bitcast(prim("and" if op == "max" else "or", *bits), a.dtype)
    return prim("copysign", prim(op, a, b), sign)


@cache
def extreme_reducer(op: str, dtype: DType) -> Reducer:
    plain = reducer(op, dtype)
    if dtype.kind != "float":
        return plain
    combine = extreme(op, *plain.items, *plain.accumulators)
    return Reducer(
        f"{op}imum", plain.accumulators, plain.items, (combine,), plain.identity, rounds=False
    )


def bare_extreme(value: Expr) -> Expr:
    """For the value of an `extreme`, the plain operation. Any other stays as it is."""
    match value:
        case Prim("copysign", (Prim("max" | "min" as op, (a, b)) as bare, _)):
            return bare if value is extreme(op, a, b) else value
    return value


def is_nan(x: Expr) -> Expr:
    return prim("ne", x, x) if x.dtype.is_inexact else FALSE


def skipping_nan(op: str, a: Expr, b: Expr) -> Expr:
    """The "max" or "min" of two numbers, or the one that isn't NaN."""
    return select(is_nan(a), b, select(is_nan(b), a, prim(op, a, b)))


@cache
def skipping_nan_reducer(op: str, dtype: DType) -> Reducer:
    total, item = Var("total", dtype), Var("item", dtype)
    combine, identity = skipping_nan(op, total, item), const(math.nan, dtype)
    return Reducer(f"f{op}", (total,), (item,), (combine,), (identity,), rounds=False)
