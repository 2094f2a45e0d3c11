"""Functions that make arrays. Constants and ranges are formulas, and take no memory."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, Remake
from einloom.frontends.numpy.dtypes import traced_dtype
from einloom.frontends.numpy.operands import (
    as_array,
    as_dtype,
    as_shape,
    as_size,
    as_value,
    constant_array,
    converted,
    promoted,
)
from einloom.frontends.numpy.ops.arranging import column_stack, concatenate, stack
from einloom.frontends.numpy.ops.slices import ALL
from einloom.frontends.numpy.ops.ufuncs import apply, astype, where
from einloom.frontends.numpy.ops.views import (
    at_least,
    axes_in,
    broadcast_arrays,
    expand_dims,
    is_contiguous,
    moveaxis,
    ravel,
    transpose,
)
from einloom.frontends.numpy.table import creates, implements, unsupported
from einloom.frontends.numpy.trace import Allocation, current
from einloom.frontends.numpy.traced_numbers import is_number, pinned
from einloom.ops.values import ZERO, Unspecified, Value


def _fresh(value: Value, order: str = "C", like: Array | None = None) -> Array:
    """A new array, which is no scalar even at rank 0."""
    axes = axes_in(order, Array.of(value) if like is None else like, value.rank)
    strides, held = ir.packed_strides(value.shape, axes), value.tensor
    # The planner drops this copy unless the array is returned, where its order shows.
    if held.steps != strides if held else axes != sorted(axes):
        value = current().store(value, None, strides=strides)
    return Array(Allocation(value, strides=strides), value.shape)


@creates(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Array:
    element = as_value(fill_value) if dtype is None else converted(fill_value, as_dtype(dtype))
    return _fresh(current().broadcast(element, as_shape(shape)), order)


@creates(np.full_like)
def _full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Array:
    like = as_array(a)
    element = converted(fill_value, as_dtype(like.dtype if dtype is None else dtype))
    filled = current().broadcast(element, like.extents if shape is None else as_shape(shape))
    return _fresh(filled, order, like)


def _filled(number: int, shape: Any, dtype: Any = None, order: str = "C") -> Array:
    return _full(shape, number, float if dtype is None else dtype, order)


def _filled_like(
    number: int, a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None
) -> Array:
    return _full_like(a, number, dtype, order, shape=shape)


def _unwritten(make: Callable[..., Array], *args: Any, **kwargs: Any) -> Array:
    zeros = make(0, *args, **kwargs).buffer
    value = replace(zeros.value, at=Unspecified(zeros.value.dtype))
    is_plain = zeros.value.tensor is None  # otherwise that tensor has the order that was asked for
    return Array(replace(zeros, value=value) if is_plain else zeros, value.shape)


creates(np.empty)(partial(_unwritten, _filled))
creates(np.empty_like)(partial(_unwritten, _filled_like))
creates(np.zeros)(partial(_filled, 0))
creates(np.ones)(partial(_filled, 1))
creates(np.zeros_like)(partial(_filled_like, 0))
creates(np.ones_like)(partial(_filled_like, 1))


@creates(np.arange)
def _arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    if stop is None:
        start, stop = 0, start
    if not all(isinstance(each, int | np.int64) for each in (start, stop, step)) or not step:
        known = [
            each.item() if type(each) is Array else pinned(each) for each in (start, stop, step)
        ]
        wide = np.result_type(np.int64, promoted(start, stop, step).numpy)
        return constant_array(np.arange(*known, dtype=wide if dtype is None else dtype))
    first, stride = as_size(start), operator.index(step)
    distance = (as_size(stop) - first) * (1 if stride > 0 else -1)
    length = ZERO if current().holds(ir.less(distance, 0)) else ir.ceildiv(distance, abs(stride))
    steps = Value(ir.INDEX, (length,), lambda point: first + point[0] * stride)
    return _fresh(steps if dtype is None else steps.cast(as_dtype(dtype)))


@creates(np.linspace)
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    exact, _ = promoted(start, stop, 1.0), as_shape(num)
    first, last = (Array.of(converted(end, exact)) for end in (start, stop))
    span, parts = last - first, num - endpoint
    step = span / parts if parts > 0 else math.nan
    counts = expand_dims(_arange(num), range(1, span.ndim + 1))
    offsets = astype(counts, exact) * (step if parts > 0 else span)
    if parts > 0:  # a step that underflows would lose the span
        is_zero = apply(np.equal, step, 0)
        vanishes = is_zero.any() if span.ndim else is_zero
        offsets = where(vanishes, astype(counts, exact) / parts * span, offsets)
    points = offsets + first
    if endpoint and parts > 0:
        points = where(counts == parts, last, points)
    if dtype is not None:
        points = astype(apply(np.floor, points) if as_dtype(dtype).is_integer else points, dtype)
    points = moveaxis(points, 0, axis)
    return (points, step) if retstep else points


@creates(np.logspace)
def _logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Array:
    points = apply(np.power, base, _linspace(start, stop, num, endpoint))
    return astype(points, dtype or points.dtype)


def _compared(test: Any, N: Any, M: Any, k: Any, dtype: Any) -> Value:
    """Whether each column is at, or up to, the diagonal."""
    shape, shift = as_shape((N, N if M is None else M)), as_size(k)
    return Value(ir.BOOL, shape, lambda at: test(at[1], at[0] + shift)).cast(as_dtype(dtype))


@creates(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> Array:
    return _fresh(_compared(ir.equal, N, M, k, dtype), order)


@creates(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    return _fresh(_compared(ir.less, N, M, k + 1, dtype))


creates(np.identity)(lambda n, dtype=float: eye(n, dtype=dtype))


def _crossed(vectors: Sequence[Array], sparse: bool, copy: bool = True) -> tuple[Array, ...]:
    """Each vector along an axis of its own."""
    rank = len(vectors)
    open = [v[(*[None] * n, ALL, *[None] * (rank - n - 1))] for n, v in enumerate(vectors)]
    grids = open if sparse else broadcast_arrays(*open)
    return tuple(_fresh(each.value) if copy else each for each in grids)


@creates(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise current().error(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    places = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = _crossed([ravel(xi[place]) for place in places], sparse, copy)
    return tuple(grids[place] for place in places)


@creates(np.indices)
def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    grids = _crossed([_arange(size, dtype=dtype) for size in dimensions], sparse)
    return grids if sparse else stack(grids)


@creates(np.fromfunction)
def _fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return function(*_crossed([_arange(size, dtype=dtype) for size in shape], False), **kwargs)


def _range_of(part: slice) -> Any:
    """An imaginary step is the number of points."""
    if isinstance(part.step, complex):
        return _linspace(part.start or 0, part.stop, int(abs(part.step)))
    return _arange(part.start or 0, part.stop, part.step or 1)


def _grid(sparse: bool, *parts: slice) -> Any:
    vectors = list(map(_range_of, parts))
    if len(vectors) == 1:
        return vectors[0]
    grids = _crossed([astype(vector, promoted(*vectors)) for vector in vectors], sparse)
    return grids if sparse else stack(grids)


def _pieces(parts: Sequence[Any]) -> list[Array]:
    if any(isinstance(part, str) for part in parts):
        raise unsupported("a directive to np.r_ or np.c_")
    given = [_range_of(part) if isinstance(part, slice) else part for part in parts]
    return [at_least(1, Array.of(converted(part, promoted(*given)))) for part in given]


creates(np.mgrid)(partial(_grid, False))
creates(np.ogrid)(partial(_grid, True))
creates(np.r_)(lambda *parts: concatenate(_pieces(parts)))
creates(np.c_)(lambda *parts: column_stack(_pieces(parts)))
table.SUBSCRIPTED.update(map(type, (np.mgrid, np.ogrid, np.r_, np.c_)))


@implements(method="copy")
def _copy(array: Array, order: str = "C") -> Array:
    if array.is_sparse or array.is_scalar:
        return Array.of(array.value, array)
    return _fresh(array.value, order, array)


@creates(np.array)
def _array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0
) -> Array:
    if is_number(object) and dtype is not None:
        object = Array.of(converted(object, as_dtype(dtype)))
    array = as_array(object)
    if array.is_sparse:
        raise unsupported("making a NumPy array of a sparse one, other than by .toarray(),")
    if dtype is not None:
        array = astype(array, dtype, copy=False)
    if ndmin > array.ndim:
        array = expand_dims(array, range(ndmin - array.ndim))
    if copy or array.is_scalar:
        return _fresh(array.value, order or "K", array)
    if order in (None, "K", "A") or is_contiguous(transpose(array, axes_in(order, array))):
        return array
    copied = _fresh(array.value, order)
    if array.buffer.strides:
        return copied
    remake = Remake(partial(np.asarray, order=order), array)
    return array.snapshot(copied.value, f"order={order!r}", remake)


@creates(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Array:
    return _array(a, dtype, copy=copy, order=order)


implements(np.copy)(lambda a, order="K": _array(a, order=order))
implements(np.ascontiguousarray)(partial(_array, copy=None, order="C", ndmin=1))
implements(np.asfortranarray)(partial(_array, copy=None, order="F", ndmin=1))


def _on_dtypes(function: Any, *operands: Any) -> Any:
    """For questions about types, an empty array or a zero can stand for each traced operand."""
    answer = function(
        *[
            np.empty(0, x.dtype) if type(x) is Array else x.__class__() if is_number(x) else x
            for x in operands
        ]
    )
    return traced_dtype(answer) if isinstance(answer, np.dtype) else answer


for _question in (np.result_type, np.iscomplexobj, np.isrealobj):
    implements(_question)(partial(_on_dtypes, _question))
implements(np.isscalar)(lambda x: is_number(x) or (type(x) is Array and x.is_scalar))
creates(np.dtype)(lambda dtype: traced_dtype(np.dtype(dtype)))
