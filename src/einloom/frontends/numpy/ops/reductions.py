"""Reductions along axes. An unstored entry counts as a zero, and the result is dense."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import (
    as_array,
    as_axes,
    as_axis,
    as_dense,
    as_dtype,
    as_value,
    converted,
)
from einloom.frontends.numpy.ops.reducers import folding
from einloom.frontends.numpy.ops.slices import along
from einloom.frontends.numpy.ops.ufuncs import apply, astype, mapped
from einloom.frontends.numpy.ops.views import axes_in, expand_dims, moveaxis
from einloom.frontends.numpy.parameters import check_countable
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import pinned
from einloom.frontends.numpy.widening import widened
from einloom.ops.arranging import transposed
from einloom.ops.formulas.ufuncs import FORMULAS
from einloom.ops.values import ONE, ZERO, Indices, Value, point_in

_LONG_SEARCH = 512  # elements
_SHORT_COUNT = 1 << 14  # flags, whose count fits in 16 bits

REDUCIBLE = [ufunc for ufunc in FORMULAS if ufunc.nin == 2]


def reduce(
    ufunc: np.ufunc,
    name: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Array:
    trace, array = current(), as_array(a)
    axes, result_type = as_axes(axis, array.ndim), folded_type(ufunc, name, array, dtype)
    if initial is None and ufunc.identity is None:
        if where is not True:
            raise trace.error(f"{name} with where= needs initial=, for when nothing is selected")
        _check_filled(name, array.value, axes)
    total = result_type.working
    cast = widened if ufunc is np.add else Value.cast
    value, reducer = cast(array.value, result_type).cast(total), folding(ufunc, total, total, total)
    if reducer.ordered and initial is None:
        initial = ufunc.identity
    start: ir.Expr | ir.Tensor | None = None if initial is None else _start(initial, result_type)
    if reducer.ordered and start is None:
        if len(axes) != 1:
            raise trace.error(f"{name} depends on the order, so it takes just one axis")
        array = as_dense(Array.of(value), name)
        start = trace.materialise(array[along(axes[0], 0)].value)
        value = array[along(axes[0], slice(1, None))].value
    mask = _mask(where)
    if ufunc is np.multiply and total.is_inexact and len(axes) > 1 and not array.is_sparse:
        order = _in_memory_order(array, axes)
        mask = mask and transposed(trace.broadcast(mask, value.shape), order)
        value = transposed(value, order)
    is_plain = mask is None and start is None and trace.first_sparse is not None
    result = None
    if is_plain:
        from einloom.ops.sparse_extremes import extreme_beside_entries

        result = extreme_beside_entries(trace, name, reducer, value, axes)
    result = result or trace.reduce(name, reducer, value, axes, mask, start)
    if ufunc is np.multiply and array.is_sparse and total.is_inexact:
        result = _annihilated(result, array, axes, mask)
    return _finished(result.cast(result_type), axes, keepdims)


def _in_memory_order(array: Array, axes: tuple[int, ...]) -> list[int]:
    """The permutation that sorts `axes` among themselves as NumPy walks them, slowest first."""
    walked = (axis for axis in axes_in("K", array) if axis in axes)
    return [next(walked) if axis in axes else axis for axis in range(array.ndim)]


def _annihilated(
    product: Value, factors: Array, axes: tuple[int, ...], mask: Value | None
) -> Value:
    """An unstored factor makes a product zero, even if the others give infinity or NaN."""
    every = ir.reducer("and", ir.BOOL)
    is_full = current().reduce("all", every, factors.value.pattern(), axes, mask)
    zero = ir.const(0, product.dtype)
    return mapped("prod", lambda full, value: ir.select(full, value, zero), is_full, product)


def folded_type(ufunc: np.ufunc, name: str, array: Array, dtype: Any) -> ir.DType:
    """What NumPy totals the array in: small integers widen in sums, for example."""
    try:
        one = np.ones(1, array.dtype)
        return ir.dtype(ufunc.reduce(one, 0, dtype and as_dtype(dtype).numpy).dtype)
    except TypeError as error:
        raise current().error(f"{name}: {error}") from None


def _check_filled(name: str, value: Value, axes: tuple[int, ...]) -> None:
    trace = current()
    if any(trace.holds(ir.equal(value.shape[axis], ZERO)) for axis in axes):
        raise trace.error(f"{name} of nothing: the shape is {trace.shape_text(value.shape)}")


def _start(initial: Any, dtype: ir.DType) -> ir.Expr:
    if isinstance(initial, float) and dtype.is_integer and not abs(initial) < np.inf:
        raise current().error(f"initial={initial} doesn't fit the result's type, {dtype}")
    value = converted(initial, dtype)
    if value.shape:
        raise current().error("initial= must be a scalar")
    return value.cast(dtype.working).at(())


def _mask(where: Any) -> Value | None:
    if where is True:
        return None
    mask = as_value(where)
    if mask.dtype is not ir.BOOL:
        raise current().error(f"where= must be boolean, not {mask.dtype}")
    return mask


def _finished(result: Value, axes: tuple[int, ...], keepdims: bool) -> Array:
    array = Array.of(result)
    return Array.of(expand_dims(array, axes).value) if keepdims else array


def _ufunc_reduce(ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, **rest: Any) -> Array:
    return reduce(ufunc, f"{ufunc.__name__}.reduce", a, axis, dtype, **rest)


for _ufunc in REDUCIBLE:
    implements(_ufunc.reduce)(partial(_ufunc_reduce, _ufunc))

total = implements(np.sum, method="sum")(partial(reduce, np.add, "sum"))
largest = implements(np.max, np.amax, method="max")(partial(reduce, np.maximum, "max"))
smallest = implements(np.min, np.amin, method="min")(partial(reduce, np.minimum, "min"))
implements(np.prod, method="prod")(partial(reduce, np.multiply, "prod"))
implements(np.any, method="any")(partial(reduce, np.logical_or, "any"))
implements(np.all, method="all")(partial(reduce, np.logical_and, "all"))


def _locate(name: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    array = as_array(a)
    axes = as_axes(None if axis is None else as_axis(axis, array.ndim), array.ndim)
    value = array.value
    _check_filled(name, value, axes)
    if array.is_sparse:
        check_countable(current(), name, tuple(value.shape[each] for each in axes))
    if (flags := _flags_to_search(array, axes)) is not None:
        from einloom.ops.searching import first_true

        wanted = replace(flags, at=lambda point: ir.prim("not", flags.at(point)))
        found = first_true(current(), flags if name == "argmax" else wanted)
        return _finished(found, axes, keepdims)
    return _finished(current().locate(name, value.cast(value.dtype.working), axes), axes, keepdims)


def _flags_to_search(array: Array, axes: Sequence[int]) -> Value | None:
    """Long rows of booleans."""
    value, kept = array.value, array.ndim - len(axes)
    if value.dtype is not ir.BOOL or array.is_sparse or current().history.standalone:
        return None
    if list(axes) != [*range(kept, array.ndim)] or not axes:
        return None
    inner = value.shape[kept:]
    if estimate(length := ir.product(inner)) < _LONG_SEARCH:
        return None
    if value.strides(point_in(value.shape))[-1] != 1:
        return None
    shape = (*value.shape[:kept], length)
    return value.view(shape, lambda point: (*point[:-1], *ir.unflattened(point[-1], inner)))


implements(np.argmax, method="argmax")(partial(_locate, "argmax"))
implements(np.argmin, method="argmin")(partial(_locate, "argmin"))


@implements(np.count_nonzero, method="count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Array:
    flags, trace = astype(a, bool, copy=False), current()
    is_flat = axis is None and flags.ndim and not (keepdims or flags.is_sparse)
    if is_flat and not trace.history.standalone and estimate(flags.extents[-1]) >= _LONG_SEARCH:
        return _count_in_shorts(flags.value)
    return total(flags, axis, keepdims=keepdims)


def _count_in_shorts(flags: Value) -> Array:
    """A stretch of each row at a time, as vectors hold four times as many of those."""
    trace, short, (*rows, length) = current(), ir.dtype("int16"), flags.shape

    def counted(start: ir.Expr, stretches: ir.Expr, width: ir.Expr) -> Array:
        def flag(at: Indices) -> ir.Expr:
            return ir.cast(flags.at((*at[:-2], start + at[-2] * _SHORT_COUNT + at[-1])), short)

        terms = Value(short, (*rows, stretches, width), flag)
        return total(Array.of(trace.reduce("count", ir.reducer("add", short), terms, [flags.rank])))

    whole, rest = length // _SHORT_COUNT, length % _SHORT_COUNT
    parts = [(ZERO, whole, ir.as_index(_SHORT_COUNT)), (whole * _SHORT_COUNT, ONE, rest)]
    first, *others = [counted(*part) for part in parts if not any(x is ZERO for x in part[1:])]
    return sum(others, first)


def _count(array: Array, axis: Any, keepdims: bool, where: Any) -> Value:
    """How many elements each result is made of, in float64."""
    if where is not True:
        # Along an axis that is kept and that the mask doesn't have, all the counts are equal.
        mask, axes = as_value(where), as_axes(axis, array.ndim)
        own = (*[ONE] * (array.ndim - mask.rank), *mask.shape)
        shape = tuple((array.extents if n in axes else own)[n] for n in range(array.ndim))
        chosen = Array.of(current().broadcast(mask, shape))
        return total(chosen, axis, keepdims=keepdims).value.cast(ir.FLOAT64)
    count: ir.Expr = ir.const(1, ir.FLOAT64)
    for each in as_axes(axis, array.ndim):
        count = ir.prim("mul", count, ir.cast(array.extents[each], ir.FLOAT64))
    return Value.filled(count)


def _divided(name: str, sums: Array, count: Value, dtype: ir.DType) -> Array:
    exact = dtype.working if dtype.is_inexact else ir.FLOAT64

    def formula(part: ir.Expr, whole: ir.Expr) -> ir.Expr:
        return ir.cast(ir.prim("div", ir.cast(part, exact), ir.cast(whole, exact)), dtype)

    return Array.of(mapped(name, formula, sums.value, count))


def _mean_type(array: Array, dtype: Any) -> ir.DType:
    own = ir.dtype(array.dtype)
    return as_dtype(dtype) if dtype is not None else own if own.is_inexact else ir.FLOAT64


@implements(np.mean, method="mean")
def _mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Array:
    array = as_array(a)
    result_type = _mean_type(array, dtype)
    sums = total(array, axis, result_type.working, keepdims=keepdims, where=where)
    return _divided("mean", sums, _count(array, axis, keepdims, where), result_type)


def _squared_size(array: Array) -> Array:
    if array.dtype.kind == "c":
        return apply(np.add, _squared_size(array.real), _squared_size(array.imag))
    return apply(np.square, array)


@implements(np.var, method="var")
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    correction: Any = 0,
    keepdims: bool = False,
    where: Any = True,
) -> Array:
    array = as_array(a)
    result_type = _mean_type(array, dtype)
    centre = _mean(array, axis, result_type.working, keepdims=True, where=where)
    sums = total(_squared_size(array - centre), axis, keepdims=keepdims, where=where)
    freedom = apply(
        np.maximum, Array.of(_count(array, axis, keepdims, where)) - ddof - correction, 0
    )
    return _divided("var", sums, freedom.value, result_type.real)


@implements(np.std, method="std")
def _std(*args: Any, **kwargs: Any) -> Array:
    return apply(np.sqrt, table.run(_var, "std", *args, **kwargs))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    array, order = as_array(x), pinned(ord)
    array = array if np.issubdtype(array.dtype, np.inexact) else astype(array, np.float64)
    axes = as_axes(axis, array.ndim)
    if order is None or (order == 2 and len(axes) == 1) or (order == "fro" and len(axes) == 2):
        squares = total(_squared_size(array), axis, keepdims=keepdims)
        return _flat_at_zero(squares, apply(np.sqrt, squares))
    sizes = apply(np.absolute, array)
    if len(axes) == 2 and order in (1, -1, np.inf, -np.inf):
        sums = total(sizes, axes[abs(order) != 1], keepdims=True)
        return (largest if order > 0 else smallest)(sums, axes, keepdims=keepdims)
    if len(axes) != 1 or isinstance(order, str):
        raise table.unsupported(f"the norm of order {order!r} over {len(axes)} axes")
    if order == np.inf:
        return largest(sizes, axis, keepdims=keepdims, initial=0)
    if order == -np.inf:
        return smallest(sizes, axis, keepdims=keepdims)
    if order == 0:
        return total(astype(sizes, bool), axis, sizes.dtype, keepdims=keepdims)
    powers = total(apply(np.power, sizes, order), axis, keepdims=keepdims)
    root = apply(np.power, powers, 1 / order)
    return _flat_at_zero(powers, root) if order > 0 else root


def _flat_at_zero(powers: Array, root: Array) -> Array:
    """The same root. Its gradient at a vector of zeros is then zero, and not 0 * inf."""
    if not current().watched:
        return root
    return Array.of(table.call(np.where, powers == 0, 0, root).value)


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    array = as_array(x)
    axes = as_axes(axis, array.ndim)
    kept = [size for each, size in enumerate(array.shape) if each not in axes]
    vectors = moveaxis(array, axes, range(len(axes))).reshape(-1, *kept)
    return _finished(norm(vectors, ord, 0).value, axes, keepdims)


implements(np.linalg.matrix_norm)(
    lambda x, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims)
)
