"""A ufunc as a way to fold many numbers into one: for `.reduce`, `.accumulate` and `.at`."""

from functools import cache

import numpy as np

from einloom import ir
from einloom.frontends.numpy.ops.ufuncs import evaluated
from einloom.ir.extremes import skipping_nan_reducer

_COMBINERS: dict[np.ufunc, str] = {
    np.add: "add",
    np.multiply: "mul",
    np.maximum: "max",
    np.minimum: "min",
    np.fmax: "max",
    np.fmin: "min",
    np.logical_and: "and",
    np.logical_or: "or",
    np.logical_xor: "xor",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
}


@cache
def folding(ufunc: np.ufunc, total: ir.DType, *operands: ir.DType) -> ir.Reducer:
    """For totals of one type, where the ufunc takes `operands`. Most must keep their order."""
    accumulator, item = ir.Var("total", total), ir.Var("item", operands[-1])
    is_logical = ufunc.__name__.startswith("logical")
    alike = set(operands) == {total} == {total.working} and (total is ir.BOOL or not is_logical)
    if alike and ufunc in (np.fmax, np.fmin) and total.is_inexact:
        return skipping_nan_reducer(_COMBINERS[ufunc], total)
    if alike and ufunc in _COMBINERS:
        return ir.reducer(_COMBINERS[ufunc], total)
    combine = evaluated(ufunc, total, *(ir.cast(accumulator, operands[0]), item)[: ufunc.nin])
    start = (ir.const(0, total),)
    return ir.Reducer(ufunc.__name__, (accumulator,), (item,), (combine,), start, False, True)
