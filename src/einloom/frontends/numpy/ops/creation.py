"""Functions that make arrays. Constants and ranges are formulas, and take no memory."""

import operator
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import (
    as_array,
    as_axis,
    as_dtype,
    as_shape,
    as_size,
    as_value,
    constant_array,
    converted,
    promoted,
    stacked,
)
from einloom.frontends.numpy.ops.ufuncs import astype
from einloom.frontends.numpy.ops.views import is_contiguous
from einloom.frontends.numpy.scalars import is_number, pinned
from einloom.frontends.numpy.table import creates, implements, unsupported
from einloom.frontends.numpy.trace import Buffer, current
from einloom.frontends.values import ZERO, Value, packed_strides


def _fresh(value: Value) -> Array:
    """A new array in C order, which is no scalar even at rank 0."""
    return Array(Buffer(value, strides=packed_strides(value.shape, range(value.rank))), value.shape)


@creates(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    element = as_value(fill_value) if dtype is None else converted(fill_value, as_dtype(dtype))
    return _fresh(current().broadcast(element, as_shape(shape)))


@creates(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    like = as_array(a)
    shape, dtype = like.shape if shape is None else shape, like.dtype if dtype is None else dtype
    return _full(shape, fill_value, dtype)


def _filled(number: int, shape: Any, dtype: Any = None) -> Array:
    return _full(shape, number, float if dtype is None else dtype)


def _filled_like(number: int, a: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    return _full_like(a, number, dtype, shape=shape)


creates(np.zeros, np.empty)(partial(_filled, 0))
creates(np.ones)(partial(_filled, 1))
creates(np.zeros_like, np.empty_like)(partial(_filled_like, 0))
creates(np.ones_like)(partial(_filled_like, 1))


@creates(np.arange)
def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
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


@creates(np.eye)
def _eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    shape, shift = as_shape((N, N if M is None else M)), as_size(k)
    diagonal = Value(ir.BOOL, shape, lambda point: ir.equal(point[0] + shift, point[1]))
    return _fresh(diagonal.cast(as_dtype(dtype)))


creates(np.identity)(lambda n, dtype=float: _eye(n, dtype=dtype))


@implements(np.copy, method="copy")
def _copy(a: Any) -> Array:
    array = as_array(a)
    if array.is_sparse or array.is_scalar:
        return Array.of(array.value, array)
    return _fresh(array.value if is_contiguous(array) else current().store(array.value, None))


@creates(np.array)
def _array(object: Any, dtype: Any = None, *, copy: bool | None = True) -> Array:
    if is_number(object) and dtype is not None:
        return _fresh(converted(object, as_dtype(dtype)))
    array = as_array(object)
    if array.is_sparse:
        raise unsupported("making a NumPy array of a sparse one, other than by .toarray(),")
    if dtype is not None:
        array = astype(array, dtype, copy=False)
    if copy or array.is_scalar:
        return Array(Array.of(array.value).buffer, array.extents)
    return array


creates(np.asarray, np.asanyarray)(partial(_array, copy=None))


@implements(np.ascontiguousarray)
def _ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    array = _array(a, dtype, copy=None)
    array = array if array.ndim else array[None]
    return (
        array if is_contiguous(array) else array.snapshot(_copy(array).value, "ascontiguousarray")
    )


@implements(np.stack)
def _stack(arrays: Any, axis: Any = 0) -> Array:
    values = list(map(as_value, arrays))
    if not values:
        raise current().error("np.stack needs at least one array")
    return Array.of(stacked(values, as_axis(axis, values[0].rank + 1)))


def _on_dtypes(function: Any, *operands: Any) -> Any:
    """For questions about types, an empty array or a zero can stand for each traced operand."""
    return function(
        *[
            np.empty(0, x.dtype) if type(x) is Array else x.__class__() if is_number(x) else x
            for x in operands
        ]
    )


for _question in (np.result_type, np.iscomplexobj, np.isrealobj):
    implements(_question)(partial(_on_dtypes, _question))
implements(np.isscalar)(lambda x: is_number(x) or (type(x) is Array and x.is_scalar))
