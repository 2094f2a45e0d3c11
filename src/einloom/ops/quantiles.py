"""Medians and quantiles along the last axis, with NumPy's formulas.

A NaN makes the result NaN, or else is left out. So does having no element.
"""

import math
from collections.abc import Callable

from einloom import ir
from einloom.ir import prim
from einloom.ir.formula import Datum, call, formula
from einloom.ops import selecting
from einloom.ops.runs import RunBuilder
from einloom.ops.values import Indices, Value

# How each method rounds a place that falls between two ranks. The others mix both.
ROUNDINGS = {"lower": "floor", "higher": "ceil", "nearest": "rint"}
METHODS = ("linear", "midpoint", *ROUNDINGS)


def _census(builder: RunBuilder, x: Value, skips_nan: bool) -> tuple[Value, Value]:
    """For each row, how many elements count, and whether it has a result."""
    rows, length, axes = x.shape[:-1], x.shape[-1], [x.rank - 1]
    everything = Value.filled(length, rows)
    if x.dtype.kind != "float":
        return everything, Value.filled(ir.less(0, length), rows)
    is_number = x.cast(x.dtype.working).mapped(lambda element: prim("eq", element, element))
    count = builder.reduce("count", ir.reducer("add", ir.INDEX), is_number.cast(ir.INDEX), axes)
    least = ir.as_index(0) if skips_nan else ir.maximum(length - 1, 0)
    return count if skips_nan else everything, count.mapped(lambda n: ir.less(least, n))


def _or_nan(has_result: ir.Expr, result: ir.Expr, dtype: ir.DType) -> ir.Expr:
    if dtype.kind == "float":
        result = ir.cast(result, dtype.working)
        result = ir.select(has_result, result, ir.const(math.nan, result.dtype))
    return ir.cast(result, dtype)


def median(builder: RunBuilder, x: Value, dtype: ir.DType, *, skips_nan: bool) -> Value:
    count, has_result = _census(builder, x, skips_nan)

    def rank(point: Indices) -> ir.Expr:
        return ir.maximum(count.at(point[:-1]) - 1 + point[-1], 0) // 2

    is_odd = ir.constant(x.shape[-1] % 2) == 1 and not skips_nan
    ranks = Value(ir.INDEX, (*x.shape[:-1], ir.as_index(1 if is_odd else 2)), rank)
    middle = selecting.values_at(builder, selecting.by_rows(builder, x), ranks).cast(dtype.working)

    def mean(row: Indices) -> ir.Expr:
        low, high = (Datum(middle.at((*row, at))) for at in (ir.as_index(0), ranks.shape[-1] - 1))
        found = Datum(ir.equal(count.at(row) % 2, 1)).where(low, (low + high) / 2)
        return _or_nan(has_result.at(row), found.expr, dtype)

    return builder.store(Value(dtype, x.shape[:-1], mean), None, "median")


def quantiles(
    builder: RunBuilder, x: Value, shares: Value, method: str, dtype: ir.DType, skips_nan: bool
) -> Value:
    """For a vector of shares from 0 to 1, which gives the result's first axis."""
    count, has_result = _census(builder, x, skips_nan)
    ends = 1 if method in ROUNDINGS else 2

    def place(row: Indices, number: ir.Expr) -> Datum:
        return Datum(ir.cast(count.at(row) - 1, shares.dtype)) * Datum(shares.at((number,)))

    def rank(point: Indices) -> ir.Expr:
        exact = place(point[:-1], point[-1] // ends)
        whole = call(ROUNDINGS.get(method, "floor"), exact).astype(ir.INDEX).expr
        return ir.maximum(ir.minimum(whole + point[-1] % ends, count.at(point[:-1]) - 1), 0)

    ranks = Value(ir.INDEX, (*x.shape[:-1], shares.shape[0] * ends), rank)
    found = selecting.values_at(builder, selecting.by_rows(builder, x), ranks)

    def quantile(point: Indices) -> ir.Expr:
        number, row = point[0], point[1:]
        near = [found.at((*row, number * ends + end)) for end in range(ends)]
        if ends == 2:
            weight = (exact := place(row, number)) - call("floor", exact)
            weight = weight if method == "linear" else weight.eq(0).where(weight, 0.5)
            near = [_mixing(dtype)(*near, weight.expr)]
        return _or_nan(has_result.at(row), near[0], dtype)

    return builder.store(Value(dtype, (*shares.shape, *x.shape[:-1]), quantile), None, "quantile")


def _mixing(dtype: ir.DType) -> Callable[..., ir.Expr]:
    def rounded(x: Datum, type: ir.DType = dtype) -> Datum:
        return x.astype(type).astype(dtype.working)

    @formula
    def mixed(low: Datum, high: Datum, weight: Datum) -> Datum:
        """From the nearer end, so that it is exact at both."""
        gap = rounded(high.astype(low.dtype.working) - low.astype(low.dtype.working), low.dtype)
        from_high = rounded(high) - rounded(gap * rounded(1 - weight))
        return (weight < 0.5).where(rounded(low) + rounded(gap * rounded(weight)), from_high)

    return mixed
