"""Tests of a call's data, for routines that are only right while nothing overflows or vanishes."""

from typing import Any

import numpy as np

from einloom import tir as T

_MOST_TERMS = 1 << 32  # of a sum, as a size fits C's int


def _limits(x: Any) -> tuple[float, float]:
    floats = np.finfo(x.expr.dtype.numpy)
    return float(floats.smallest_normal), float(floats.max)


def is_finite(x: Any) -> Any:
    return T.abs(x) <= _limits(x)[1]


def is_normal(x: Any) -> Any:
    """So is its reciprocal."""
    least = _limits(x)[0]
    return (T.abs(x) >= least) & (T.abs(x) <= 1 / least)


def is_moderate(x: Any) -> Any:
    """Products of two such numbers lose nothing to the ends of the range, nor do their sums."""
    least, most = _limits(x)
    return (x == 0) | ((T.abs(x) >= least**0.5) & (T.abs(x) <= (most / _MOST_TERMS) ** 0.5))


@T.macro
def check(safe, operand, test):
    """Clears `safe` unless each element passes. A matrix is read in the order of memory."""
    if len(operand.shape) == 1:
        for i in T.vectorized(operand.shape[0]):
            safe[()] &= test(operand[i])
    elif operand.strides[1] == 1:
        for i in range(operand.shape[0]):
            for j in T.vectorized(operand.shape[1]):
                safe[()] &= test(operand[i, j])
    else:
        for j in range(operand.shape[1]):
            for i in T.vectorized(operand.shape[0]):
                safe[()] &= test(operand[i, j])
