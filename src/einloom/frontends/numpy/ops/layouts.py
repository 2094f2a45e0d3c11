"""The calls that see how an array lies in memory, or that change the array object itself."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, Remake
from einloom.frontends.numpy.operands import as_dense, as_sequence, as_shape, as_size
from einloom.frontends.numpy.ops.views import axes_in, is_contiguous, reshape, transpose
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import scalar
from einloom.ops.values import Indices, Shape, address, point_in


@implements(np.broadcast_shapes)
def _broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return tuple(
        map(scalar, current().common_shape("broadcast_shapes", [(), *map(as_shape, args)]))
    )


def _layout(array: Array) -> tuple[ir.Expr, Shape]:
    """Where the first element lies in the array's buffer, and the strides, in elements."""
    point = point_in(array.extents)
    if array.buffer.strides is not None and array.buffer.shadows is None:
        offset = current().bounds.simplify(address(array.place(point), array.buffer.strides))
        steps = tuple(ir.coefficient(offset, axis) for axis in point)
        first = offset - address(point, steps)
        if ir.variables_in(first, *steps).isdisjoint(point):
            return first, steps
    raise table.unsupported("what depends on the strides of this array")


@implements(attribute="strides")
def _strides(a: Any) -> tuple[Any, ...]:
    array = as_dense(a, "strides")
    if any(current().holds(ir.less(size, 2)) for size in array.extents):
        raise table.unsupported("the stride of an axis that has no two elements")
    return tuple(scalar(step * array.itemsize) for step in _layout(array)[1])


@implements(as_strided)
def _as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Array:
    trace, array = current(), as_dense(x, "as_strided")
    extents = array.extents if shape is None else as_shape(shape)
    whole = Array(array.buffer, array.buffer.value.shape)
    order = axes_in("K", whole)
    whole, (first, steps) = transpose(whole, order), _layout(array)
    if strides is not None:
        given = [as_size(stride) for stride in as_sequence(strides)]
        if not all(trace.holds(ir.equal(stride % array.itemsize, 0)) for stride in given):
            raise table.unsupported("as_strided by part of an element")
        steps = tuple(stride // array.itemsize for stride in given)
    elif is_contiguous(array):
        steps = ir.packed_strides(extents, range(len(extents)))
    if len(steps) != len(extents):
        raise trace.error("mismatch in length of strides and shape")
    low = high = first
    for size, step in zip(extents, steps, strict=True):
        reach = (size - 1) * step
        low, high = (low + reach, high) if trace.holds(ir.less(step, 0)) else (low, high + reach)
    is_inside = ir.all_of([ir.less(-1, low), ir.less(high, ir.product(whole.extents))])
    if not (is_contiguous(whole) and trace.holds(is_inside)):
        raise table.unsupported("as_strided beyond the elements of an array")

    def source(point: Indices) -> Indices:
        return ir.unflattened(first + address(point, steps), whole.extents)

    view = whole.viewed(extents, source, read_only=not writeable or array.read_only)
    return array.snapshot(view.value, "as_strided", Remake(np.asarray, view)) if writeable else view


def set_attribute(array: Array, name: str, value: Any) -> None:
    """Every name of the array sees its new shape, as they all stand for this one object."""
    if array.kind:
        table.call(setattr, array, name, value)
        return
    trace = current()
    is_callers = array.buffer.param is not None and array.window is None
    if name != "shape" or array.is_sparse or array.is_scalar or array.has_own_rules:
        raise table.unsupported(f"setting .{name} of an array")
    if (
        is_callers
        or trace.journal.is_shared(array.buffer)
        or trace.journal.aliases.get(array.buffer)
    ):
        raise table.unsupported("setting the shape of an argument, or in a loop or a branch")
    view = reshape(array, value)
    if view.buffer is not array.buffer:
        raise table.unsupported("setting the shape of an array that may not be contiguous")
    vars(array).update(extents=view.extents, window=view.window)


def new_array(shape: Any, dtype: Any = float, *args: Any, order: Any = None, **options: Any) -> Any:
    """A call of the class `np.ndarray`, which traced code otherwise sees as it is."""
    if args or options:
        raise table.unsupported("np.ndarray over a buffer, or with strides")
    return table.call(np.empty, shape, dtype, order or "C")


Array.__setattr__ = set_attribute  # type: ignore[method-assign,assignment]
