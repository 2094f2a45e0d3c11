"""Transposes, slices and reshapes: other ways to index the same buffer."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import (
    as_array,
    as_axes,
    as_axis,
    as_sequence,
    as_shape,
    as_size,
    converted,
)
from einloom.frontends.numpy.scalars import scalar
from einloom.frontends.numpy.table import implements, unsupported
from einloom.frontends.numpy.trace import current
from einloom.frontends.values import (
    ONE,
    ZERO,
    IndexMap,
    Indices,
    Shape,
    address,
    packed_strides,
    point_in,
)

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
    places = [order.index(axis) for axis in range(array.ndim)]
    shape = tuple(array.extents[axis] for axis in order)
    return array.viewed(shape, lambda point: tuple(point[place] for place in places))


@implements(method="transpose")
def _transpose_method(array: Array, *order: Any, axes: Any = None) -> Array:
    return transpose(array, order[0] if len(order) == 1 else order or axes)


@implements(np.swapaxes, method="swapaxes")
def _swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    rank = as_array(a).ndim
    first, second = as_axis(axis1, rank), as_axis(axis2, rank)
    return transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(rank)])


implements(np.matrix_transpose, attribute="mT")(lambda x: _swapaxes(x, -1, -2))


@implements(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Array:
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
    return _sliced(array, tuple(None if each in added else slice(None) for each in range(rank)))


@implements(np.squeeze, method="squeeze")
def _squeeze(a: Any, axis: Any = None) -> Array:
    trace, array = current(), as_array(a)
    asked = as_axes(axis, array.ndim)
    dropped = [each for each in asked if trace.holds(ir.equal(array.extents[each], ONE))]
    if axis is not None and len(dropped) < len(asked):
        raise trace.error(f"can't squeeze the axes {asked} of {trace.shape_text(array.extents)}")
    return _sliced(
        array, tuple(0 if each in dropped else slice(None) for each in range(array.ndim))
    )


@implements(np.flip)
def _flip(m: Any, axis: Any = None) -> Array:
    array = as_array(m)
    axes = as_axes(axis, array.ndim)
    return _sliced(
        array, tuple(slice(None, None, -1 if a in axes else 1) for a in range(array.ndim))
    )


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Array:
    source, extents = as_array(array), as_shape(shape)
    return source.viewed(extents, current().stretching(source.extents, extents), read_only=True)


@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    array, shift = as_array(a), operator.index(offset)
    rows, columns = as_axes((axis1, axis2), array.ndim)
    starts = {rows: max(-shift, 0), columns: max(shift, 0)}
    lengths = [array.extents[axis] - start for axis, start in starts.items()]
    length = _clamped(lengths[0], ZERO, _clamped(lengths[1], ZERO, array.extents[columns]))
    others = [axis for axis in range(array.ndim) if axis not in starts]

    def source(point: Indices) -> Indices:
        return tuple(
            point[-1] + starts[axis] if axis in starts else point[others.index(axis)]
            for axis in range(array.ndim)
        )

    view = array.viewed((*[array.extents[axis] for axis in others], length), source, read_only=True)
    return Array.of(current().store(view.value, None, "diagonal")) if array.is_sparse else view


@implements(method="diagonal")
def _diagonal_method(array: Array, *args: Any, k: Any = None, **kwargs: Any) -> Array:
    return diagonal(array, *args, **kwargs) if k is None else diagonal(array, k)


@implements(operator.getitem)
def _getitem(array: Array, key: Any) -> Array:
    parts = key if type(key) is tuple else (key,)
    view = _sliced(array, parts)
    if not view.extents and not any(part is ... for part in parts):
        return Array.of(view.value)
    # A slice of a sparse array is a copy, as in SciPy.
    return Array.of(view.value, array) if array.is_sparse else view


@implements(operator.setitem)
def _setitem(array: Array, key: Any, value: Any) -> None:
    view = _sliced(array, key if type(key) is tuple else (key,))
    if type(value) is Array and value.is_same_view(view):
        return  # the end of `x[key] += y`, which has changed the buffer already
    new = converted(value, ir.dtype(array.dtype))
    while new.rank > view.ndim and new.shape[0] is ONE:
        new = new.view(new.shape[1:], lambda point: (ZERO, *point))
    view.assign(new)


def _sliced(array: Array, parts: tuple[Any, ...]) -> Array:
    trace = current()
    for part in parts:
        if isinstance(part, list | tuple | bool) or (type(part) is Array and not part.is_scalar):
            raise unsupported("indexing with an array or a mask")
    spare = array.ndim - sum(part is not None and part is not ... for part in parts)
    dots = [place for place, part in enumerate(parts) if part is ...] or [len(parts)]
    if spare < 0 or len(dots) > 1:
        message = f"too many indices for an array of shape {trace.shape_text(array.extents)}"
        raise ir.BoundsError(message, trace.location())
    shape: list[ir.Expr] = []
    walks: list[tuple[ir.Expr, int, int]] = []  # each old axis: its start, its step and new axis
    for part in (*parts[: dots[0]], *[slice(None)] * spare, *parts[dots[0] + 1 :]):
        if part is None:
            shape.append(ONE)
        elif isinstance(part, slice):
            start, step, length = _span(part, array.extents[len(walks)])
            walks.append((start, step, len(shape)))
            shape.append(length)
        else:
            walks.append((_position(part, array.extents[len(walks)]), 0, 0))

    def source(point: Indices) -> Indices:
        return tuple(start + point[axis] * step if step else start for start, step, axis in walks)

    return array.viewed(tuple(shape), source)


def _position(index: Any, extent: ir.Expr) -> ir.Expr:
    trace, given = current(), as_size(index)
    position = given + extent if trace.holds(ir.less(given, 0)) else given
    if not trace.holds(ir.all_of([ir.less(-1, position), ir.less(position, extent)])):
        message = f"index {trace.example(given)} is out of bounds for size {trace.example(extent)}"
        raise ir.BoundsError(message, trace.location())
    return position


def _span(part: slice, extent: ir.Expr) -> tuple[ir.Expr, int, ir.Expr]:
    """The start, step and length of a slice."""
    trace, step = current(), 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise trace.error("a slice's step can't be zero")
    low, high = (ZERO, extent) if step > 0 else (ZERO - 1, extent - 1)

    def end(given: Any, default: ir.Expr) -> ir.Expr:
        if given is None:
            return default
        index = as_size(given)
        return _clamped(index + extent if trace.holds(ir.less(index, 0)) else index, low, high)

    start, stop = (
        end(part.start, low if step > 0 else high),
        end(part.stop, high if step > 0 else low),
    )
    distance = stop - start if step > 0 else start - stop
    length = ZERO if trace.holds(ir.less(distance, 0)) else ir.ceildiv(distance, abs(step))
    return start, step, length


def _clamped(index: ir.Expr, low: ir.Expr, high: ir.Expr) -> ir.Expr:
    holds = current().holds
    return low if holds(ir.less(index, low)) else high if holds(ir.less(high, index)) else index


@implements(np.reshape)
def _reshape(a: Any, shape: Any, order: str = "C") -> Array:
    array = as_array(a)
    if order == "F":
        return transpose(_reshape(transpose(array), as_sequence(shape)[::-1]))
    if order != "C":
        raise unsupported(f"reshaping in the order {order!r}")
    extents = _completed(tuple(map(as_size, as_sequence(shape))), array.extents)
    view = array.viewed(extents, _regrouping(array.extents, extents))
    keeps_axes = [s for s in extents if s is not ONE] == [s for s in array.extents if s is not ONE]
    if keeps_axes or is_contiguous(array):
        return view
    if array.is_sparse:  # from each stored entry forwards, as most elements aren't there
        target = _regrouping(extents, array.extents)
        moved = current().rearrange("reshape", array.value, extents, target)
        return array.snapshot(moved, "reshape")
    return array.snapshot(view.value, "a reshape of data that isn't contiguous")


implements(method="reshape")(
    lambda array, *sizes, order="C": _reshape(array, sizes[0] if len(sizes) == 1 else sizes, order)
)


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: str = "C") -> Array:
    array = as_array(a)
    if array.ndim == 1 and not is_contiguous(array):
        return array.snapshot(array.value, "a ravel of data that isn't contiguous")
    return _reshape(array, -1, order)


@implements(method="flatten")
def _flatten(array: Array, order: str = "C") -> Array:
    return Array.of(ravel(Array.of(array.value), order).value)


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


def _regrouping(old: Shape, new: Shape) -> IndexMap:
    """Runs of axes with equal products map to each other, so most indices need no division."""
    if current().holds(ir.equal(ir.product(old), 0)):
        return lambda _: (ZERO,) * len(old)
    groups = list(_equal_runs(old, new))

    def source(point: Indices) -> Indices:
        indices = [ZERO] * len(old)
        for old_axes, new_axes in groups:
            offset = ZERO
            for axis in new_axes:
                offset = offset * new[axis] + point[axis]
            for axis in old_axes[:0:-1]:
                offset, indices[axis] = offset // old[axis], offset % old[axis]
            indices[old_axes[0]] = offset
        return tuple(indices)

    return source


def _equal_runs(old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    trace = current()
    left, right = ([a for a, size in enumerate(shape) if size is not ONE] for shape in (old, new))
    while left:
        old_axes, new_axes = [left.pop(0)], list[int]()
        while True:
            have, want = ir.product(new[a] for a in new_axes), ir.product(old[a] for a in old_axes)
            if trace.same_size(have, want):
                break
            if trace.example(have) < trace.example(want):
                new_axes.append(right.pop(0))
            else:
                old_axes.append(left.pop(0))
        yield old_axes, new_axes


def is_contiguous(array: Array) -> bool:
    """Whether NumPy's array would be in C order, so that any reshape of it is a view."""
    if array.buffer.strides is None or array.is_sparse:
        return False
    point = tuple(
        ZERO if s is ONE else i for i, s in zip(point_in(array.extents), array.extents, strict=True)
    )
    offset = address(array.window(point) if array.window else point, array.buffer.strides)
    packed = address(point, packed_strides(array.extents, range(array.ndim)))
    return current().bounds.simplify(offset - packed).variables.isdisjoint(point)
