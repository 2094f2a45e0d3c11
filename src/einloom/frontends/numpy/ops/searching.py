"""Looking numbers up in a sorted vector."""

from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import as_array, as_dense, promoted, provided
from einloom.frontends.numpy.ops.ufuncs import apply, astype, where
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.ops import searching


@implements(np.searchsorted, method="searchsorted")
def _searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    ordered, keys = as_dense(a, "searchsorted"), as_dense(v, "searchsorted")
    if ordered.ndim != 1 or side not in ("left", "right"):
        raise current().error("searchsorted takes a vector, and the side 'left' or 'right'")
    if (common := promoted(ordered, keys)).kind == "complex":
        raise table.unsupported("searchsorted of complex numbers")
    edges, sought = (each.value.cast(common).cast(common.working) for each in (ordered, keys))
    on_cpu = not current().history.standalone
    return Array.of(
        searching.search(current(), edges, sought, right=side == "right", on_cpu=on_cpu)
    )


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = as_array(bins), "left" if right else "right"
    if edges.size < 2:
        return _searchsorted(edges, x, side)
    # As in NumPy, the first edge that differs decides, and a NaN counts as a fall.
    second = edges[1:][(edges[1:] != edges[0]).argmax()]
    falls = ~apply(np.less_equal, edges[0], second)
    rising = where(falls, edges[::-1], edges)
    fault = current().failure(ir.ArgumentError, "the bins must all rise or all fall")
    in_order = ~(rising[1:] < rising[:-1]).any()
    found = _searchsorted(Array.of(provided(in_order.value, rising.value, fault)), x, side)
    return where(falls, edges.size - found, found)[()]


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    keys, knots = (astype(each, float, casting="safe") for each in (x, xp))
    heights = astype(fp, promoted(as_array(fp), np.float64()))
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise current().error(f"interp has knots of shape {knots.shape} for {heights.shape} values")
    low = apply(np.maximum, _searchsorted(knots, keys, "right") - 1, 0)
    high = apply(np.minimum, low + 1, knots.size - 1)
    start, stop, base, top = knots[low], knots[high], heights[low], heights[high]
    slope = (top - base) / (stop - start)
    # An infinite value makes NaN from one end of its interval, and perhaps not from the other.
    result = slope * (keys - start) + base
    result = where(apply(np.isnan, result), slope * (keys - stop) + top, result)
    result = where(
        (keys == start) | (base == top) & apply(np.isinf, base) & (keys == keys), base, result
    )
    result = where(keys < knots[0], heights[0] if left is None else left, result)
    return where(keys > knots[-1], heights[-1] if right is None else right, result)[()]
