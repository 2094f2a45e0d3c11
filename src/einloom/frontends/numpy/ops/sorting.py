"""Sorting and partitioning, medians and quantiles."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, weak_class
from einloom.frontends.numpy.operands import as_array, as_axes, as_axis, as_dense, promoted
from einloom.frontends.numpy.ops.views import expand_dims, moveaxis, ravel
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.ir.formula import formula
from einloom.ops import arranging, quantiles, selecting, sorting
from einloom.ops.values import Value, point_in


def real_array(a: Any, name: str) -> Array:
    array = as_dense(a, name)
    if array.dtype.kind == "c":
        raise table.unsupported(f"{name} of {array.dtype}")
    return array


def _along(name: str, operation: Callable[[Value], Value], a: Any, axis: Any) -> Array:
    """An operation of the last axis, along any."""
    array = real_array(a, name)
    if axis is None or (name.startswith("arg") and not array.ndim):
        array, axis = ravel(array), axis or 0
    axis = as_axis(axis, array.ndim)
    result = Array.of(operation(selecting.by_rows(current(), moveaxis(array, axis, -1).value)))
    return result if axis == array.ndim - 1 else Array.of(moveaxis(result, -1, axis).value)


def _is_stable(kind: Any, stable: Any) -> bool:
    try:
        np.sort([0], kind=kind, stable=stable)
    except (TypeError, ValueError) as error:
        raise current().error(str(error)) from None
    return bool(stable) or (kind or "q")[0].lower() in "sm"


def _no_fields(order: Any) -> None:
    if order is not None:
        raise current().error("Cannot specify order when the array has no fields.")


def _sort(
    operation: Any,
    a: Any,
    axis: Any = -1,
    kind: Any = None,
    order: Any = None,
    *,
    stable: Any = None,
) -> Array:
    _no_fields(order)
    sort = partial(operation, current(), stable=_is_stable(kind, stable))
    return _along(operation.__name__, sort, a, axis)


def _partition(
    operation: Any, a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Array:
    trace, given = current(), as_array(kth)
    _no_fields(order)
    if given.dtype.kind not in "iu" or given.ndim > 1 or kind != "introselect":
        raise trace.error("a partition is by 'introselect', at an integer or a vector of them")
    ranks = ravel(given).value.cast(ir.INDEX)

    def partitioned(x: Value) -> Value:
        length = x.shape[-1]
        is_empty = ir.equal(ir.product(x.shape), 0)
        inside = ranks.mapped(
            lambda k: ir.any_of(
                [ir.all_of([ir.less(-length - 1, k), ir.less(k, length)]), is_empty]
            )
        )
        _check_all(inside, f"kth is out of bounds ({trace.example(length)})")
        wrapped = ranks.mapped(lambda k: ir.select(ir.less(k, 0), k + length, k))
        return operation(trace, x, wrapped)  # type: ignore[no-any-return]

    return _along(operation.__name__, partitioned, a, axis)


def _check_all(conditions: Value, message: str) -> None:
    trace, element = current(), conditions.at(point_in(conditions.shape))
    if isinstance(element, ir.Const):
        condition: ir.Expr = element
    elif (count := ir.constant(conditions.shape[0])) is not None and count <= 8:
        condition = ir.all_of(conditions.at((ir.as_index(at),)) for at in range(count))
    else:
        condition = Array.of(conditions).all().value.at(())
    trace.check(condition, ir.ArgumentError, message)


def _in_place(row: table.Row, array: Array, *args: Any, **kwargs: Any) -> None:
    if kwargs.get("axis", 0) is None:
        raise current().error("an array is sorted in place along one axis")
    array.assign(row(array, *args, **kwargs).value)


for _row, _operation in ((_sort, sorting.sort), (_partition, sorting.partition)):
    _name = _operation.__name__
    implements(method=_name)(
        partial(_in_place, implements(getattr(np, _name))(partial(_row, _operation)))
    )
implements(np.argsort, method="argsort")(partial(_sort, sorting.argsort))
implements(np.argpartition, method="argpartition")(partial(_partition, sorting.argpartition))


@implements(np.lexsort)
def _lexsort(keys: Any, axis: Any = -1) -> Any:
    first, *others = map(as_array, keys)
    if any(key.shape != first.shape for key in others):
        raise current().error("all keys need to be the same shape")
    order = _sort(sorting.argsort, first, axis, stable=True)
    for key in others:
        moves = _sort(sorting.argsort, table.call(np.take_along_axis, key, order, axis), axis, "s")
        order = table.call(np.take_along_axis, order, moves, axis)
    return order


def _rows(array: Array, axes: tuple[int, ...]) -> Value:
    """With these axes last, as one."""
    moved = moveaxis(array, axes, range(-len(axes), 0)).value
    if len(axes) == 1:
        return moved
    kept = moved.shape[: moved.rank - len(axes)]
    return arranging.reshaped(current(), moved, (*kept, ir.product(moved.shape[len(kept) :])))


def _median(
    skips_nan: bool,
    a: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    array = real_array(a, "median")
    axes, dtype = as_axes(axis, array.ndim), promoted(array, 1.0)
    found = Array.of(quantiles.median(current(), _rows(array, axes), dtype, skips_nan=skips_nan))
    return expand_dims(found, axes) if keepdims else found


def _quantile(
    skips_nan: bool,
    whole: int,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    trace, array, given = current(), real_array(a, "quantile"), real_array(q, "quantile")
    if method not in quantiles.METHODS or given.ndim > 1:
        raise table.unsupported(f"a quantile by {method!r}, at {given.ndim} axes of shares,")
    shares = ravel(given).value.cast(ir.dtype(np.result_type(given.dtype, 1.0)))
    shares = shares.mapped(formula(lambda share: share / whole)) if whole != 1 else shares
    inside = shares.mapped(formula(lambda share: (share >= 0) & (share <= 1)))
    _check_all(
        inside, f"{'Quantiles' if whole == 1 else 'Percentiles'} must be in the range [0, {whole}]"
    )
    # NumPy's versions differ in the type that they give.
    sample = cls() if (cls := weak_class(q)) else np.zeros([1] * given.ndim, given.dtype)
    function = getattr(np, "nan" * skips_nan + ("quantile" if whole == 1 else "percentile"))
    try:
        dtype = ir.dtype(function(np.zeros(2, array.dtype), sample, method=method).dtype)
    except TypeError as error:
        raise trace.error(str(error)) from None
    if method == "linear" and whole == 1 and given.dtype.kind != "f":
        method = "lower"  # at 0 and 1, there is nothing to mix
    axes = as_axes(axis, array.ndim)
    rows = _rows(array, axes)
    if not skips_nan:
        trace.check(ir.less(0, rows.shape[-1]), ir.BoundsError, "there is no quantile of nothing")
    found = Array.of(quantiles.quantiles(trace, rows, shares, method, dtype, skips_nan))
    found = expand_dims(found, [axis + 1 for axis in axes]) if keepdims else found
    return found if given.ndim else Array.of(found[0].value)


implements(np.median)(partial(_median, False))
implements(np.nanmedian)(partial(_median, True))
implements(np.quantile)(partial(_quantile, False, 1))
implements(np.nanquantile)(partial(_quantile, True, 1))
implements(np.percentile)(partial(_quantile, False, 100))
implements(np.nanpercentile)(partial(_quantile, True, 100))
