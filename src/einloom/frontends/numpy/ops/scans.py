"""Running totals, differences, and counts by bin."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.measures import known_limit, measured_size
from einloom.frontends.numpy.operands import as_array, as_axes, as_axis, as_dense, as_shape
from einloom.frontends.numpy.ops.arranging import concatenate
from einloom.frontends.numpy.ops.reducers import folding
from einloom.frontends.numpy.ops.reductions import REDUCIBLE, folded_type, largest
from einloom.frontends.numpy.ops.slices import along
from einloom.frontends.numpy.ops.views import at_least, broadcast_to, expand_dims, ravel
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import scalar
from einloom.ops.values import Indices, Value, with_item

_Cut = Callable[[int | None, int | None], Any]


def _accumulate(ufunc: np.ufunc, name: str, array: Any, axis: Any = 0, dtype: Any = None) -> Array:
    trace, array = current(), as_dense(array, name)
    axis, total = as_axis(axis, array.ndim), folded_type(ufunc, name, array, dtype)
    value = array.value.cast(total)
    length = value.shape[axis]
    if trace.free_sizes.isdisjoint(length.variables) and trace.holds(ir.less(length, 2)):
        return Array.of(value)
    return Array.of(trace.scan(name, folding(ufunc, total, total, total), value, axis))


def cumulative(ufunc: np.ufunc, name: str, a: Any, axis: Any = None, dtype: Any = None) -> Array:
    return _accumulate(ufunc, name, ravel(a) if axis is None else at_least(1, a), axis or 0, dtype)


for _ufunc in REDUCIBLE:
    implements(_ufunc.accumulate)(partial(_accumulate, _ufunc, f"{_ufunc.__name__}.accumulate"))
implements(np.cumsum, method="cumsum")(partial(cumulative, np.add, "cumsum"))
implements(np.cumprod, method="cumprod")(partial(cumulative, np.multiply, "cumprod"))


def _running(
    ufunc: np.ufunc, x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    name, array = f"cumulative {ufunc.__name__}", at_least(1, x)
    if axis is None and array.ndim > 1:
        raise current().error(f"{name} needs an axis, as the array has several")
    totals, axis = _accumulate(ufunc, name, array, axis or 0, dtype), as_axis(axis or 0, array.ndim)
    if not include_initial:
        return totals
    first = table.call(np.full, with_item(array.shape, axis, 1), ufunc.identity, totals.dtype)
    return concatenate([first, totals], axis)


if hasattr(np, "cumulative_sum"):
    implements(np.cumulative_sum)(partial(_running, np.add))
    implements(np.cumulative_prod)(partial(_running, np.multiply))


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


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Array:
    trace, bins = current(), as_dense(x, "bincount")
    if bins.ndim != 1 or not np.can_cast(bins.dtype, np.intp):
        raise trace.error(f"bincount takes a vector of integers, not {bins.dtype} {bins.shape}")
    if weights is None:
        items = Value.filled(ir.const(1, ir.INT64), bins.extents)
    else:
        is_empty = trace.holds(ir.equal(bins.extents[0], 0))  # NumPy then ignores their type
        dtype, casting = (int, "unsafe") if is_empty else (float, "safe")
        items = as_dense(weights, "bincount").astype(dtype, casting=casting).value
        if items.rank != 1 or not trace.same_size(items.shape[0], bins.extents[0]):
            raise trace.error(f"bincount has {bins.shape[0]} items, and weights of another shape")
    ((length,), limit), indices = (as_shape(minlength), known_limit(bins.value)), bins.value
    if limit is None or not trace.holds(ir.less(limit - 1, length)):
        needed = largest(bins.astype(int), initial=scalar(length) - 1) + 1
        length = measured_size(needed.value)
    failure = trace.failure(ir.ArgumentError, "bincount can't count negative numbers")

    def target(point: Indices) -> Indices:
        return (ir.Checked(indices.cast(ir.INDEX).at(point), length, failure),)

    zeros = Value.zeros(items.dtype, (length,))
    return Array.of(
        trace.overwrite(zeros, target, items, "bincount", ir.reducer("add", items.dtype))
    )
