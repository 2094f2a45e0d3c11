"""Triangles, diagonals, and the products that are made of simpler ones."""

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import as_array, as_dense, promoted
from einloom.frontends.numpy.ops.arranging import concatenate, stack
from einloom.frontends.numpy.ops.creation import eye, tri
from einloom.frontends.numpy.ops.products import einsum
from einloom.frontends.numpy.ops.ufuncs import astype, where
from einloom.frontends.numpy.ops.views import (
    at_least,
    diagonal,
    expand_dims,
    moveaxis,
    ravel,
    windows,
)
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current, refusal
from einloom.ops.arranging import on_diagonal
from einloom.ops.values import Indices, Value

_LONG_KERNEL = 256


def _triangle(upper: bool, m: Any, k: Any = 0) -> Array:
    array = as_array(m)
    below = tri(array.shape[-2:][0], array.shape[-1], k - upper, bool)
    zero = np.zeros((), array.dtype)
    return where(below, zero, array) if upper else where(below, array, zero)


implements(np.triu)(partial(_triangle, True))
implements(np.tril)(partial(_triangle, False))


@implements(np.diag)
def _diag(v: Any, k: Any = 0) -> Array:
    array, shift = as_array(v), operator.index(k)
    if array.ndim == 2:
        return diagonal(array, shift)
    if array.ndim != 1:
        raise current().error(f"diag takes a vector or a matrix, not {array.ndim} dimensions")
    value, size = as_dense(array, "diag").value, array.extents[0] + abs(shift)
    zeros, target = Value.zeros(value.dtype, (size, size)), on_diagonal(2, shift, 0, 1)
    return Array.of(current().overwrite(zeros, target, value, "diag"))


implements(np.diagflat)(lambda v, k=0: _diag(ravel(v), k))


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    rank = max(as_array(a).ndim, as_array(b).ndim)
    a, b = (expand_dims(x, range(rank - x.ndim)) for x in (as_dense(x, "kron") for x in (a, b)))
    product = expand_dims(a, range(1, 2 * rank, 2)) * expand_dims(b, range(0, 2 * rank, 2))
    return Array.of(product.reshape(tuple(map(operator.mul, a.shape, b.shape))).value)


@implements(np.cross)
def _cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = promoted(as_array(a), as_array(b))
    u, v = (list(moveaxis(astype(x, dtype), at, 0)) for x, at in ((a, axisa), (b, axisb)))
    if not {len(u), len(v)} <= {2, 3}:
        raise current().error(f"cross takes vectors of 2 or 3 elements, not {len(u)} and {len(v)}")

    def minor(i: int, j: int) -> Any:
        """A missing third element is zero, so its term is left out."""
        if max(i, j) < min(len(u), len(v)):
            return u[i] * v[j] - u[j] * v[i]
        return u[i] * v[j] if i < len(u) and j < len(v) else -(u[j] * v[i])

    if len(u) == len(v) == 2:
        return minor(0, 1)
    return stack([minor(1, 2), minor(2, 0), minor(0, 1)], axisc)


implements(np.linalg.cross)(lambda x1, x2, *, axis=-1: _cross(x1, x2, axis=axis))


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any) -> Any:
    """The planner finds the order."""
    return reduce(operator.matmul, map(as_array, arrays))


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    array, exponent = as_array(a), operator.index(n)
    if array.ndim < 2 or array.shape[-1] != array.shape[-2]:
        raise current().error(f"matrix_power needs square matrices, not the shape {array.shape}")
    if exponent < 0:
        raise table.unsupported("a negative matrix_power, which needs an inverse,")
    if exponent == 0:
        identity = eye(array.shape[-1], dtype=array.dtype)
        return table.call(np.broadcast_to, identity, array.shape).copy()
    result: Any = array
    for bit in bin(exponent)[3:]:
        result = result @ result @ array if bit == "1" else result @ result
    return result


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Array:
    signal, kernel = _longer_first(a, v)[:2]
    return _sliding_products(signal, kernel[::-1], mode)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Array:
    signal, kernel, swapped = _longer_first(
        a, as_array(v).conj() if as_array(v).dtype.kind == "c" else v
    )
    products = _sliding_products(signal, kernel, mode)
    return Array.of(products[::-1].value) if swapped else products


def _longer_first(a: Any, v: Any) -> tuple[Array, Array, bool]:
    first, second = (as_dense(at_least(1, x), "convolve") for x in (a, v))
    if first.ndim != 1 or second.ndim != 1 or not (first.shape[0] and second.shape[0]):
        raise current().error(f"expected two vectors, not the shapes {first.shape}, {second.shape}")
    swapped = first.shape[0] < second.shape[0]
    return (second, first, True) if swapped else (first, second, False)


def _is_mostly_ends(length: ir.Expr, width: ir.Expr) -> bool:
    trace, limits = current(), [ir.less(_LONG_KERNEL, width), ir.less(length, 4 * width)]
    return all(trace.is_known(each) and trace.holds(each) for each in limits)


def _sliding_products(signal: Array, kernel: Array, mode: str) -> Array:
    """Where the kernel lies inside the signal this is a contraction. Only the ends need masks."""
    trace, (length,), (width,) = current(), signal.extents, kernel.extents
    overhangs: dict[str, tuple[ir.Expr | int, ir.Expr | int]] = {
        "valid": (0, 0),
        "same": (width // 2, width - 1 - width // 2),
        "full": (width - 1, width - 1),
    }
    if mode not in overhangs:
        raise trace.error(f"mode must be 'valid', 'same' or 'full', not {mode!r}")
    if mode != "valid" and not trace.is_strict and _is_mostly_ends(length, width):
        raise refusal("NumPy is faster at a convolution of two long vectors")
    inside = einsum("ik,k->i", windows(signal, kernel.shape), kernel)
    if mode == "valid":
        return inside
    dtype = ir.dtype(inside.dtype).working
    x, w = signal.value.cast(dtype), kernel.value.cast(dtype)

    def end(start: ir.Expr, count: ir.Expr) -> Array:
        def term(point: Indices) -> ir.Expr:
            place = start + point[0] + point[1]
            product = ir.prim("mul", x.at((place,)), w.at(point[1:]))
            within = ir.all_of([ir.less(-1, place), ir.less(place, length)])
            return ir.if_then_else(within, product, ir.const(0, dtype))

        terms = Value(dtype, (count, width), term)
        total = trace.reduce("convolve", ir.reducer("add", dtype), terms, [1])
        return Array.of(total.cast(ir.dtype(inside.dtype)))

    before, after = map(ir.as_index, overhangs[mode])
    return concatenate([end(-before, before), inside, end(length - width + 1, after)])
