"""Differences between neighbours, and the slopes and areas that are made of them."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import as_array, as_axes, as_axis
from einloom.frontends.numpy.ops.arranging import concatenate
from einloom.frontends.numpy.ops.slices import along
from einloom.frontends.numpy.ops.views import broadcast_to, expand_dims
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.ops.values import with_item

_Cut = Callable[[int | None, int | None], Any]


def _cut(array: Array, axis: int, start: int | None, stop: int | None) -> Any:
    return array[along(axis, slice(start, stop))]


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Array:
    array, times = as_array(a), operator.index(n)
    axis = as_axis(axis, array.ndim)
    if times < 0:
        raise current().error(f"diff can't be taken {times} times")
    if times and (prepend is not None or append is not None):
        slab = with_item(array.shape, axis, 1)
        pieces = [as_array(each) for each in (prepend, array, append) if each is not None]
        array = concatenate([x if x.ndim else broadcast_to(x, slab) for x in pieces], axis)
    for _ in range(times):
        difference = np.not_equal if array.dtype == bool else np.subtract
        array = table.call(difference, _cut(array, axis, 1, None), _cut(array, axis, None, -1))
    return array


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    array = as_array(f)
    array = array if np.issubdtype(array.dtype, np.inexact) else array.astype(float)
    axes, spacings = as_axes(axis, array.ndim), varargs or (1.0,)
    if len(spacings) not in (1, len(axes)) or edge_order not in (1, 2):
        raise current().error("gradient takes one spacing or one for each axis, and order 1 or 2")
    spacings = spacings * len(axes) if len(spacings) == 1 else spacings
    slopes = tuple(map(partial(_slope, array, edge_order), axes, spacings))
    return slopes[0] if len(axes) == 1 else slopes


def _slope(array: Array, order: int, axis: int, spacing: Any) -> Array:
    """Of the parabola through each three neighbours; at the ends, of a line if `order` is 1."""
    if array.shape[axis] <= order:
        raise current().error(f"gradient needs at least {order + 1} elements along axis {axis}")
    part = partial(_cut, array, axis)
    if not as_array(spacing).ndim:
        slopes = _even_slopes(part, order, spacing)
    else:
        places = as_array(spacing)
        gaps = diff(places.astype(float) if places.dtype.kind in "iu" else places)
        is_even, gaps = (gaps == gaps[0]).all(), gaps[(..., *[None] * (array.ndim - axis - 1))]
        pairs = zip(_even_slopes(part, order, gaps[0]), _slopes(part, order, gaps), strict=True)
        slopes = [table.call(np.where, is_even, even, uneven) for even, uneven in pairs]
    return concatenate(slopes, axis, dtype=array.dtype)


# These two round as NumPy's own formulas do. Each gives the first slope, the inner and the last.


def _even_slopes(part: _Cut, order: int, gap: Any) -> list[Array]:
    inner = (part(2, None) - part(None, -2)) / (2.0 * gap)
    if order == 1:
        return [(part(1, 2) - part(0, 1)) / gap, inner, (part(-1, None) - part(-2, -1)) / gap]
    first = -1.5 / gap * part(0, 1) + 2.0 / gap * part(1, 2) + -0.5 / gap * part(2, 3)
    last = 0.5 / gap * part(-3, -2) + -2.0 / gap * part(-2, -1) + 1.5 / gap * part(-1, None)
    return [first, inner, last]


def _slopes(part: _Cut, order: int, gaps: Any) -> list[Array]:
    a, b = gaps[:-1], gaps[1:]
    inner = -b / (a * (a + b)) * part(None, -2) + (b - a) / (a * b) * part(1, -1)
    inner = inner + a / (b * (a + b)) * part(2, None)
    if order == 1:
        first, last = part(1, 2) - part(0, 1), part(-1, None) - part(-2, -1)
        return [first / gaps[0], inner, last / gaps[-1]]
    a, b = gaps[0], gaps[1]
    first = -(2.0 * a + b) / (a * (a + b)) * part(0, 1) + (a + b) / (a * b) * part(1, 2)
    first = first + -a / (b * (a + b)) * part(2, 3)
    a, b = gaps[-2], gaps[-1]
    last = b / (a * (a + b)) * part(-3, -2) + -(b + a) / (a * b) * part(-2, -1)
    return [first, inner, last + (2.0 * b + a) / (b * (a + b)) * part(-1, None)]


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    array = as_array(y)
    axis = as_axis(axis, array.ndim)
    if x is not None and as_array(x).ndim == 1:
        dx = expand_dims(diff(x), range(1, array.ndim - axis))
    elif x is not None:
        dx = diff(x, axis=axis)
    return (dx * (_cut(array, axis, 1, None) + _cut(array, axis, None, -1)) / 2.0).sum(axis)


implements(np.trapezoid)(_trapezoid)
