"""Transposes, slices and reshapes: other ways to index the same buffer."""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy.arrays import Array, Remake
from einloom.frontends.numpy.operands import (
    as_array,
    as_axes,
    as_axis,
    as_dense,
    as_sequence,
    as_shape,
    as_size,
)
from einloom.frontends.numpy.ops.slices import sliced
from einloom.frontends.numpy.parameters import check_countable
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import scalar
from einloom.ops.arranging import clamped, on_diagonal, permuting, reshaping
from einloom.ops.values import ONE, ZERO, Indices, Shape, address, common_order, point_in

implements(np.shape)(lambda a: as_array(a).shape)
implements(np.ndim)(lambda a: as_array(a).ndim)
implements(attribute="itemsize")(lambda a: a.dtype.itemsize)
implements(attribute="nbytes")(lambda a: a.size * a.itemsize)


@implements(np.size, attribute="size")
def _size(a: Any, axis: Any = None) -> Any:
    array = as_array(a)
    if array.is_sparse:
        return array.nnz
    return scalar(ir.product(array.extents[each] for each in as_axes(axis, array.ndim)))


@implements(np.transpose, attribute="T")
def transpose(a: Any, axes: Any = None) -> Array:
    array = as_array(a)
    order = as_axes(range(array.ndim)[::-1] if axes is None else axes, array.ndim)
    if len(order) != array.ndim:
        raise current().error(f"the axes {order} don't match an array of {array.ndim} dimensions")
    shape = tuple(array.extents[axis] for axis in order)
    return array.viewed(shape, permuting(order))


@implements(method="transpose")
def _transpose_method(array: Array, *order: Any, axes: Any = None, copy: bool = False) -> Array:
    turned = transpose(array, order[0] if len(order) == 1 else order or axes)
    return Array.of(turned.value, array) if copy else turned


@implements(np.swapaxes, method="swapaxes")
def _swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    rank = as_array(a).ndim
    first, second = as_axis(axis1, rank), as_axis(axis2, rank)
    return transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(rank)])


implements(np.matrix_transpose, attribute="mT")(lambda x: _swapaxes(x, -1, -2))


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    rank = as_array(a).ndim
    moved, places = as_axes(source, rank), as_axes(destination, rank)
    if len(moved) != len(places):
        raise current().error(f"moveaxis can't move the axes {moved} to {places}")
    staying = (axis for axis in range(rank) if axis not in moved)
    return transpose(
        a, [moved[places.index(p)] if p in places else next(staying) for p in range(rank)]
    )


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Array:
    array = as_array(a)
    rank = array.ndim + len(as_sequence(axis))
    added = as_axes(axis, rank)
    return sliced(array, tuple(None if each in added else slice(None) for each in range(rank)))


@implements(np.squeeze, method="squeeze")
def _squeeze(a: Any, axis: Any = None) -> Array:
    trace, array = current(), as_array(a)
    asked = as_axes(axis, array.ndim)
    dropped = [each for each in asked if trace.holds(ir.equal(array.extents[each], ONE))]
    if axis is not None and len(dropped) < len(asked):
        raise trace.error(f"can't squeeze the axes {asked} of {trace.shape_text(array.extents)}")
    return sliced(array, tuple(0 if each in dropped else slice(None) for each in range(array.ndim)))


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Array:
    array = as_array(m)
    axes = as_axes(axis, array.ndim)
    return sliced(
        array, tuple(slice(None, None, -1 if a in axes else 1) for a in range(array.ndim))
    )


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Array:
    array = as_array(m)
    first, second = as_axes(axes, array.ndim)
    for _ in range(k % 4):
        array = _swapaxes(flip(array, second), first, second)
    return array


def at_least(rank: int, a: Any) -> Array:
    """With axes of length 1 added where `np.atleast_3d` and its relatives put them."""
    array = as_array(a)
    if array.ndim >= rank:
        return array
    return at_least(2, array)[..., None] if rank == 3 else at_least(rank, array[None])


def _each_at_least(rank: int, *arrays: Any) -> Any:
    widened = tuple(at_least(rank, each) for each in arrays)
    return widened[0] if len(arrays) == 1 else widened


for _rank, _function in enumerate((np.atleast_1d, np.atleast_2d, np.atleast_3d), 1):
    implements(_function)(partial(_each_at_least, _rank))


@implements(sliding_window_view)
def windows(x: Any, window_shape: Any, axis: Any = None) -> Array:
    trace, array, sizes = current(), as_dense(x, "sliding_window_view"), as_shape(window_shape)
    axes = [
        as_axis(a, array.ndim) for a in as_sequence(range(array.ndim) if axis is None else axis)
    ]
    if len(axes) != len(sizes):
        raise trace.error(f"the window {trace.shape_text(sizes)} needs a size for the axes {axes}")
    shape = list(array.extents)
    for each, size in zip(axes, sizes, strict=True):
        shape[each] -= size - 1
        shapes = f"{trace.shape_text(sizes)} doesn't fit in {trace.shape_text(array.extents)}"
        trace.require(ir.less(0, shape[each]), f"a window of {shapes}")

    def source(point: Indices) -> Indices:
        indices = list(point[: array.ndim])
        for each, offset in zip(axes, point[array.ndim :], strict=True):
            indices[each] += offset
        return tuple(indices)

    return array.viewed((*shape, *sizes), source, read_only=True)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = list(map(as_array, args))
    shape = current().common_shape("broadcast_arrays", [array.extents for array in arrays])
    return tuple(
        a if a.extents == shape and not a.is_scalar else broadcast_to(a, [*map(scalar, shape)])
        for a in arrays
    )


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Array:
    source, extents = as_array(array), as_shape(shape)
    return source.viewed(extents, current().stretching(source.extents, extents), read_only=True)


@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    array, shift = as_array(a), operator.index(offset)
    rows, columns = as_axes((axis1, axis2), array.ndim)
    starts = {rows: max(-shift, 0), columns: max(shift, 0)}
    lengths = [array.extents[axis] - start for axis, start in starts.items()]
    widest = clamped(current(), lengths[1], ZERO, array.extents[columns])
    length = clamped(current(), lengths[0], ZERO, widest)
    others = [size for axis, size in enumerate(array.extents) if axis not in starts]
    source = on_diagonal(array.ndim, shift, rows, columns)
    view = array.viewed((*others, length), source, read_only=True)
    return Array.of(current().store(view.value, None, "diagonal")) if array.is_sparse else view


@implements(method="diagonal")
def _diagonal_method(array: Array, *args: Any, k: Any = None, **kwargs: Any) -> Array:
    return diagonal(array, *args, **kwargs) if k is None else diagonal(array, k)


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C") -> Array:
    array = as_array(a)
    if order == "K":
        raise current().error("a reshape can't be in the order 'K'")
    if axes_in(order, array) != list(range(array.ndim)) or (order == "F" and array.ndim < 2):
        return transpose(reshape(transpose(array), as_sequence(shape)[::-1]))
    if array.is_sparse:
        check_countable(current(), "reshape", array.extents)
    extents = _completed(tuple(map(as_size, as_sequence(shape))), array.extents)
    view = array.viewed(extents, reshaping(current(), array.extents, extents))
    keeps_axes = [s for s in extents if s is not ONE] == [s for s in array.extents if s is not ONE]
    if keeps_axes or _is_packed(array):
        return view
    if array.is_sparse:  # from each stored entry forwards, as most elements aren't there
        target = reshaping(current(), extents, array.extents)
        moved = current().rearrange("reshape", array.value, extents, target)
        return array.snapshot(moved, "reshape")
    remake = Remake(_reshaped, array, extents)
    return array.snapshot(view.value, "a reshape of data that isn't contiguous", remake)


def _reshaped(array: np.ndarray[Any, Any], *shape: int) -> np.ndarray[Any, Any]:
    return array.reshape(shape)


def _is_packed(array: Array) -> bool:
    return is_contiguous(array) and array.buffer.remake is None


implements(method="reshape")(
    lambda array, *sizes, order="C": reshape(array, sizes[0] if len(sizes) == 1 else sizes, order)
)


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: str = "C") -> Array:
    array = as_array(a)
    array = transpose(array, axes_in(order, array))
    flat = reshape(array, -1)
    if not array.ndim or _is_packed(array) or (array.is_sparse and array.ndim > 1):
        return flat
    # Where a reshape could still give a view, this copies.
    remake = Remake(np.ravel, array)
    return array.snapshot(flat.value, "a ravel of data that isn't contiguous", remake)


def axes_in(order: str | None, like: Array, rank: int | None = None) -> list[int]:
    """The axes from slowest to fastest. The orders "A" and "K" follow an array."""
    axes, letter = list(range(like.ndim if rank is None else rank)), (order or "C").upper()
    if letter not in ("C", "F", "A", "K"):
        raise current().error(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    if letter == "K" and len(axes) == like.ndim and like.buffer.strides is not None:
        point = point_in(like.extents)
        offset = address(like.place(point), like.buffer.strides)
        steps = [abs(estimate(ir.coefficient(offset, axis))) for axis in point]
        return common_order([steps], like.ndim)
    if letter == "A" and is_contiguous(transpose(like)) and not is_contiguous(like):
        letter = "F"
    return axes[::-1] if letter == "F" else axes


@implements(method="flatten")
def _flatten(array: Array, order: str = "C") -> Array:
    return Array.of(ravel(Array.of(transpose(array, axes_in(order, array)).value)).value)


def _completed(shape: Shape, old: Shape) -> Shape:
    """A new shape with its -1 worked out, checked against the old one."""
    trace, count = current(), ir.product(old)
    unknown = [axis for axis, size in enumerate(shape) if trace.holds(ir.less(size, 0))]
    rest = ir.product(size for axis, size in enumerate(shape) if axis not in unknown)
    new = shape
    if len(unknown) == 1 and not trace.holds(ir.equal(rest, 0)):
        quotient = trace.bounds.simplify(count // rest)
        new = (*shape[: unknown[0]], quotient, *shape[unknown[0] + 1 :])
    if (unknown and new is shape) or not trace.same_size(ir.product(new), count):
        shapes = f"{trace.shape_text(old)} can't be reshaped to {trace.shape_text(shape)}"
        raise trace.error(f"an array of shape {shapes}")
    return new


def is_contiguous(array: Array) -> bool:
    """Whether NumPy's array would be in C order, so that any reshape of it is a view."""
    if array.buffer.strides is None or array.is_sparse:
        return False
    point = tuple(
        ZERO if s is ONE else i for i, s in zip(point_in(array.extents), array.extents, strict=True)
    )
    offset = address(array.place(point), array.buffer.strides)
    packed = address(point, ir.packed_strides(array.extents, range(array.ndim)))
    return current().bounds.simplify(offset - packed).variables.isdisjoint(point)
