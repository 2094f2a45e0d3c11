"""Totals that build up: along an axis, or by bin."""

from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.measures import known_limit, measured_size
from einloom.frontends.numpy.operands import as_axis, as_dense, as_shape
from einloom.frontends.numpy.ops.arranging import concatenate
from einloom.frontends.numpy.ops.reducers import folding
from einloom.frontends.numpy.ops.reductions import REDUCIBLE, folded_type, largest
from einloom.frontends.numpy.ops.views import at_least, ravel
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import scalar
from einloom.ops.values import Indices, Value, with_item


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
