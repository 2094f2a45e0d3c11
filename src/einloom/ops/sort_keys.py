"""Integers that are ordered as a sort orders real numbers: NaN is the greatest."""

import math

import numpy as np

from einloom import ir
from einloom.ir.formula import Datum, formula


def key_type(dtype: ir.DType) -> ir.DType:
    return dtype if dtype.is_integer else ir.dtype("uint8") if dtype is ir.BOOL else dtype.signed


def _float_key(x: Datum, zeros_tie: bool) -> Datum:
    bits = x.view(x.dtype.signed)
    greatest = bits.dtype.limits[1]
    infinity = int(np.array(math.inf, x.dtype.numpy).view(bits.dtype.numpy))
    size = bits & greatest
    below_zero = -size if zeros_tie else size ^ -1
    return (size > infinity).where(greatest, (bits < 0).where(below_zero, size))


@formula
def key(x: Datum) -> Datum:
    """Equal numbers get equal keys."""
    return _float_key(x, True) if x.dtype.kind == "float" else x.astype(key_type(x.dtype))


def descending_key(x: ir.Expr) -> ir.Expr:
    return ir.prim("not", key(x))


@formula
def reversible_key(x: Datum) -> Datum:
    """It keeps the sign of a zero, for `from_key`."""
    return _float_key(x, False) if x.dtype.kind == "float" else x.astype(key_type(x.dtype))


@formula
def from_key(bits: Datum, dtype: ir.DType) -> Datum:
    if dtype.kind != "float":
        return bits.astype(dtype)
    return (bits < 0).where(bits ^ bits.dtype.limits[1], bits).view(dtype)
