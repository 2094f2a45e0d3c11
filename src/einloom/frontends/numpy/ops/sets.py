"""Distinct elements, and arrays as sets."""

from typing import Any

import numpy as np

from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import as_array, as_dense, promoted
from einloom.frontends.numpy.ops.arranging import concatenate
from einloom.frontends.numpy.ops.sorting import real_array
from einloom.frontends.numpy.ops.views import ravel
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.ops import sets


@implements(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    array = real_array(ar, "unique")
    if axis is not None and (array.ndim != 1 or axis not in (0, -1)):
        raise table.unsupported("unique along an axis")
    distinct = sets.Distinct(
        current(),
        ravel(array).value,
        with_order=return_index or return_inverse,
        stable=return_index,
        nans_tie=equal_nan,
    )
    results = [Array.of(distinct.values)]
    if return_index:
        results.append(Array.of(distinct.first_places))
    if return_inverse:
        results.append(Array.of(distinct.inverse).reshape(array.shape))
    if return_counts:
        results.append(Array.of(distinct.counts))
    return tuple(results) if len(results) > 1 else results[0]


@implements(np.isin)
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: None = None,
) -> Array:
    x, members = as_dense(element, "isin"), ravel(as_dense(test_elements, "isin"))
    common, kinds = promoted(x, members), x.dtype.kind + members.dtype.kind
    has_order = "c" not in kinds and common.is_inexact == ("f" in kinds)  # exact in one type
    if kind not in (None, "sort") or not (has_order or current().is_strict):
        raise table.unsupported(f"isin of {x.dtype} among {members.dtype}, of the kind {kind!r},")
    if has_order:
        found = Array.of(sets.contains(current(), members.value.cast(common), x.value.cast(common)))
    else:
        found = (x[..., None] == members).any(-1)
    return table.call(np.asarray, ~found if invert else found)  # type: ignore[no-any-return]


implements(np.union1d)(lambda ar1, ar2: _unique(concatenate([ar1, ar2], None)))


@implements(np.setdiff1d)
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    own = ravel(ar1) if assume_unique else _unique(ar1)
    return as_array(own[_isin(own, ar2, invert=True)])


@implements(np.intersect1d)
def _intersect1d(ar1: Any, ar2: Any) -> Any:
    own = _unique(ar1)
    return as_array(own[_isin(own, ar2)]).astype(promoted(own, as_array(ar2)).numpy)
