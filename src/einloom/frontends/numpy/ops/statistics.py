"""Statistics that are made of reductions, and the forms that skip NaN."""

from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import as_array, as_axes, promoted, provided
from einloom.frontends.numpy.ops.arranging import concatenate
from einloom.frontends.numpy.ops.reductions import largest, reduce, smallest, total
from einloom.frontends.numpy.ops.ufuncs import apply, astype, where
from einloom.frontends.numpy.ops.views import (
    at_least,
    broadcast_to,
    diagonal,
    expand_dims,
    transpose,
)
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current


def _present(a: Any) -> Array:
    return apply(np.logical_not, apply(np.isnan, a))


def _provided(condition: Array, result: Array, fault: str) -> Array:
    failure = current().failure(ir.ArgumentError, fault)
    return Array.of(provided(condition.value, result.value, failure))


def _nan_as(function: object, number: float, a: Any, *args: Any, **kwargs: Any) -> Any:
    array = as_array(a)
    if array.dtype.kind not in "biu":
        array = where(_present(array), array, number)
    return table.call(function, array, *args, **kwargs)


implements(np.nansum)(partial(_nan_as, np.sum, 0))
implements(np.nanprod)(partial(_nan_as, np.prod, 1))
implements(np.nancumsum)(partial(_nan_as, np.cumsum, 0))
implements(np.nancumprod)(partial(_nan_as, np.cumprod, 1))
implements(np.nanmax, method="nanmax")(partial(reduce, np.fmax, "nanmax"))
implements(np.nanmin, method="nanmin")(partial(reduce, np.fmin, "nanmin"))


def _without_nan(function: object, a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Any:
    if as_array(a).dtype.kind in "biu":
        return table.call(function, a, *args, where=where, **kwargs)
    counted = apply(np.logical_and, _present(a), where)
    result = table.call(function, a, *args, where=counted, **kwargs)
    if not (ddof := kwargs.get("ddof") or kwargs.get("correction")):
        return result
    count = total(
        counted, kwargs.get("axis", (*args, None)[0]), keepdims=kwargs.get("keepdims", False)
    )
    return table.call(np.where, count > ddof, result, np.nan)[()]


implements(np.nanmean)(partial(_without_nan, np.mean))
implements(np.nanvar)(partial(_without_nan, np.var))
implements(np.nanstd)(partial(_without_nan, np.std))


def _nan_locate(
    function: Any, worst: float, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    found = _nan_as(function, worst, a, axis, keepdims=keepdims)
    if as_array(a).dtype.kind in "biu":
        return found
    message = f"nan{function.__name__} of numbers that are all NaN"
    return _provided(_present(a).any(axis, keepdims=keepdims), found, message)


implements(np.nanargmax)(partial(_nan_locate, np.argmax, -np.inf))
implements(np.nanargmin)(partial(_nan_locate, np.argmin, np.inf))


@implements(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    return largest(a, axis, keepdims=keepdims) - smallest(a, axis, keepdims=keepdims)


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    trace, array = current(), as_array(a)
    axes = as_axes(axis, array.ndim)
    if weights is None:
        mean = array.mean(axes, keepdims=keepdims)
        scale = total(broadcast_to(np.ones((), mean.dtype), array.shape), axes, keepdims=keepdims)
        return (mean, scale) if returned else mean
    given = as_array(weights)
    if given.shape != array.shape:
        if axis is None or given.shape != tuple(array.shape[each] for each in axes):
            raise trace.error(
                f"weights of shape {given.shape} don't fit {array.shape} along {axis}"
            )
        given = transpose(given, [axes.index(each) for each in sorted(axes)])
        given = expand_dims(given, [each for each in range(array.ndim) if each not in axes])
    dtype = promoted(array, given, *[np.float64()] * (array.dtype.kind in "biu")).numpy
    scale = total(given, axes, dtype, keepdims=keepdims)
    failure = current().failure(ZeroDivisionError, "the weights of an average sum to zero")
    scale = Array.of(provided(apply(np.not_equal, scale, 0).value, scale.value, failure))
    mean = total(apply(np.multiply, array, given, dtype=dtype), axes, keepdims=keepdims) / scale
    return (mean, Array.of(broadcast_to(scale, mean.shape).value)) if returned else mean


@implements(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    given = [as_array(each) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given):
        raise current().error("cov takes arrays of at most two dimensions")
    rows = [at_least(2, each) if rowvar or each.ndim < 2 else each.T for each in given]
    data = astype(rows[0] if y is None else concatenate(rows), promoted(*given, np.float64()))
    centred = data - data.mean(1, keepdims=True)
    freedom = max(data.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    return (centred @ centred.T.conj() / freedom).squeeze().copy()


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = _cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    spread = apply(np.sqrt, diagonal(covariance).real)
    scaled = covariance / spread[:, None] / spread
    return scaled if scaled.dtype.kind == "c" else scaled.clip(-1, 1)


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    x = as_array(a).ravel()
    if x.dtype.kind == "c" or isinstance(bins, str):
        raise table.unsupported(f"histogram of {x.dtype} with these bins")
    is_even = isinstance(bins, int | np.integer)
    edges, place = _even_bins(x, bins, range) if is_even else _given_bins(x, as_array(bins))
    if weights is not None and as_array(weights).shape != as_array(a).shape:
        raise current().error("weights should have the same shape as a.")
    items = 1 if weights is None else as_array(weights).ravel()
    own = promoted(items)
    # What falls outside goes to one more bin, so that nothing has to be skipped.
    counts = table.call(np.zeros, edges.size, (own.widest if own.is_inexact else own).numpy)
    table.call(np.add.at, counts, place, items)
    counts = astype(counts[:-1], own)
    if density:
        return counts / (edges[1:] - edges[:-1]).astype(float) / counts.sum(), edges
    return counts, edges


def _given_bins(x: Array, edges: Array) -> tuple[Array, Any]:
    if edges.ndim != 1 or not edges.size:
        raise current().error("`bins` must be an integer, or a vector of edges")
    rises = ~(edges[1:] < edges[:-1]).any()
    current().check(rises.value.at(()), ir.ArgumentError, "`bins` must increase monotonically")
    passed = table.call(np.searchsorted, edges, x, "right") - (x == edges[-1])
    return edges, where(passed > 0, passed, edges.size) - 1


def _even_bins(x: Array, bins: Any, range: Any) -> tuple[Array, Any]:
    if bins < 1:
        raise current().error("histogram takes at least one bin")
    low, high = (
        (x.min(), x.max()) if range is None and x.size else (0, 1) if range is None else range
    )
    dtype = np.result_type(promoted(low, high, x).numpy, 0.0)
    exact = promoted(low, high, 1.0)  # the edges are found in the range's own type
    low, high, x = astype(low, exact), astype(high, exact), astype(x, dtype)
    is_span = apply(np.isfinite, low) & apply(np.isfinite, high) & ~(high < low)
    low = _provided(is_span, low, "the range of a histogram must be finite, and not fall")
    margin = astype(apply(np.equal, low, high), exact) / 2
    low, high = low - margin, high + margin
    edges = table.call(np.linspace, low, high, bins + 1, dtype=dtype)
    fits = (edges[:-1] < edges[1:]).all().value.at(())
    current().check(fits, ir.ArgumentError, "too many bins for this range")
    step, first, last = (high - low) / bins, edges[0], edges[-1]
    root = apply(np.sqrt, astype(last, float) - first)  # unlike the span's, its inverse is finite
    nearest = apply(
        np.rint, (astype(x, float) - first) * apply(np.reciprocal, root) * (bins / root)
    )
    # That edge decides, as `linspace` rounds it. Working it out again is quicker than a look-up.
    place = where(x < astype(astype(nearest, exact) * step + low, dtype), nearest - 1, nearest)
    place = where((x >= first) & (x <= last), where(place < bins, place, bins - 1), bins)
    return edges, place.astype(np.int32).astype(np.uint32) if bins < 2**31 else place.astype(int)
