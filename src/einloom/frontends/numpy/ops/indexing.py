"""Reading and writing by key: slices, arrays of indices, and masks."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import (
    ArrayLike,
    as_array,
    as_axis,
    as_dense,
    as_sequence,
    converted,
    fitting,
    promoted,
    provided,
)
from einloom.frontends.numpy.ops.reducers import folding
from einloom.frontends.numpy.ops.selections import Selection, packed_indices
from einloom.frontends.numpy.ops.slices import (
    ALL,
    along,
    axes_indexed,
    sliced,
    spelled_out,
)
from einloom.frontends.numpy.ops.ufuncs import loop_types
from einloom.frontends.numpy.ops.views import ravel
from einloom.frontends.numpy.overlaps import check_apart, check_read_first
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import cases_of, is_number
from einloom.ops.formulas.ufuncs import FORMULAS
from einloom.ops.gathering import picking, positions
from einloom.ops.values import ONE, ZERO, IndexMap, Indices, Shape, Value, point_in

_LARGE, _LONG_SLICE = 1 << 15, 32  # elements


def _parts(key: Any) -> tuple[Any, ...]:
    """The parts of a key, with each list as an array."""
    parts: list[Any] = []
    for part in key if type(key) is tuple else (key,):
        if isinstance(part, bool | np.bool_):
            raise table.unsupported("indexing with a single True or False")
        if not isinstance(part, list | tuple | range | ArrayLike):
            parts.append(part)
        elif not isinstance(part, ArrayLike) and not part:
            parts.append(as_array(part).astype(int))
        else:
            parts.append(as_array(part))
    return tuple(parts)


def _key(array: Array, key: Any) -> tuple[Any, ...]:
    """The parts of a key. At most one is a mask, and then no other is an array."""
    first, *rest = (key or (...,)) if type(key) is tuple else (key,)
    if type(first) is Selection and first.is_nonzero and first.is_whole:
        is_mask = first.mask.extents == array.extents[:1]
        key = (first.mask, *rest) if is_mask else key
    parts = _parts(key)
    masks = [part for part in parts if _is_mask(part)]
    is_alone = sum(map(_is_array, parts)) == 1 and _new_axes_place(parts) is not None
    if not masks or (is_alone and not _picks_long_slices(array, masks[0])):
        return parts
    spare, axis = array.ndim - sum(map(axes_indexed, parts)), 0
    spelled_out(array, parts)
    indices: list[Any] = []
    for part in parts:
        if _is_mask(part):
            check_mask(part, array, axis)
        indices += packed_indices(as_dense(part, "indexing")) if _is_mask(part) else [part]
        axis += spare if part is ... else axes_indexed(part)
    return tuple(indices)


def _picks_long_slices(array: Array, mask: Array) -> bool:
    """Listing the places then costs little, and all else takes time only for what is selected."""
    trace = current()
    if trace.history.standalone or trace.watched or array.is_sparse or mask.is_sparse:
        return False
    size, places = (estimate(ir.product(each.extents)) for each in (array, mask))
    return size >= _LARGE and size >= _LONG_SLICE * places


def _is_mask(part: Any) -> bool:
    if type(part) is not Array or part.dtype != bool:
        return False
    if not part.ndim:
        raise table.unsupported("indexing with a single True or False")
    return True


def check_mask(mask: Array, array: Array, first: int) -> None:
    trace = current()
    if not all(map(trace.same_size, mask.extents, array.extents[first:])):
        shapes = f"{trace.shape_text(mask.extents)} doesn't fit {trace.shape_text(array.extents)}"
        raise ir.BoundsError(f"a mask of shape {shapes}", trace.location())


def _is_array(part: Any) -> bool:
    return type(part) is Array and not part.is_scalar


def has_arrays(key: Any) -> bool:
    return any(map(_is_array, _parts(key)))


def _picks(part: Any) -> bool:
    return not (part is None or part is ... or isinstance(part, slice))


def _new_axes_place(parts: tuple[Any, ...]) -> int | None:
    """Where in the key the arrays and integers start, if nothing stands between them."""
    places = [place for place, part in enumerate(parts) if _picks(part)]
    return places[0] if places[-1] - places[0] < len(places) else None


def _picked(array: Array, parts: tuple[Any, ...]) -> tuple[Shape, IndexMap]:
    """The shape of what a key picks out, and where each element lies in the array."""
    trace, adjacent = current(), _new_axes_place(parts) is not None
    parts = spelled_out(array, parts)
    # With the picked axes left whole, each part of the key is one axis of this view.
    view = sliced(Array(array.buffer, array.extents), tuple(ALL if _picks(p) else p for p in parts))
    indices = {}
    for place, part in enumerate(parts):
        if _picks(part):
            axis = sum(map(axes_indexed, parts[:place]))
            indices[place] = positions(trace, as_dense(part, "indexing").value, array.extents, axis)
    shape, source = picking(trace, view.extents, indices, min(indices) if adjacent else 0)
    return shape, view.through(source)


def _selection(array: Array, parts: tuple[Any, ...]) -> Selection | None:
    """What a key with a mask in it selects."""
    masks = [part for part in parts if _is_mask(part)]
    if not masks:
        return None
    mask, parts = as_dense(masks[0], "indexing"), spelled_out(array, parts)
    place = next(place for place, part in enumerate(parts) if part is mask)
    view = sliced(array, (*parts[:place], *[ALL] * mask.ndim, *parts[place + 1 :]))
    first = sum(not _picks(part) for part in parts[:place])
    check_mask(mask, view, first)
    return Selection(view, Array.of(mask.value), first)


@implements(operator.getitem)
def getitem(array: Array, key: Any) -> Any:
    parts = _key(array, key)
    if any(map(_is_array, parts)):
        if array.is_sparse and not array.kind:
            from einloom.frontends.numpy.ops import scipy_indexing

            if (found := scipy_indexing.getitem(array, key)) is not NotImplemented:
                return found
        array = as_dense(array, "indexing with an array or a mask")
        if (selection := _selection(array, parts)) is not None:
            return selection.copy()
        shape, source = _picked(array, parts)
        if array.value.tensor is None:  # a formula may ignore its indices
            current().insist_on(shape, source)
        return Array.of(current().store(array.value.view(shape, source), None, "take"))
    view = sliced(array, parts)
    if current().failures and (view.extents or array.value.tensor is None):
        current().insist_on((), lambda _: _fixed_indices(view))
    if not view.extents and not any(part is ... for part in parts):
        element = view.value
        if ir.tensors_in(element.at(())) and not array.is_sparse:
            # It is read now, so that a later write needn't keep the whole of the old array.
            element = current().store(element, None, "element")
        return Array.of(element)
    # A slice of a sparse array is a copy, as in SciPy.
    return Array.of(view.value, array) if array.is_sparse else view


def _fixed_indices(view: Array) -> Indices:
    """Those into its buffer that are the same for all its elements."""
    point = point_in(view.extents)
    return tuple(index for index in view.place(point) if index.variables.isdisjoint(point))


def _fitted(value: Any, dtype: ir.DType, shape: Shape) -> Value:
    new = converted(value, dtype)
    while new.rank > len(shape) and new.shape[0] is ONE:
        new = new.view(new.shape[1:], lambda point: (ZERO, *point))
    return current().broadcast(new, shape)


def _may_not_fit(value: Any, dtype: np.dtype[Any]) -> bool:
    """NumPy checks one of its scalars on the way into a slice of signed integers."""
    if dtype.kind != "i" or not isinstance(value, np.integer | np.floating) or cases_of(value):
        return False
    return not np.can_cast(value.dtype, dtype)


@implements(operator.setitem)
def _setitem(array: Array, key: Any, value: Any) -> None:
    parts, dtype = _key(array, key), ir.dtype(array.dtype)
    if not any(map(_is_array, parts)):
        view = sliced(array, parts)
        if _may_not_fit(value, array.dtype):
            value = Array.of(fitting(value, dtype))
        # At the end of `x[key] += y`, the buffer has changed already.
        if not (type(value) is Array and value.is_same_view(view)):
            check_read_first(view, value)
            view.assign(_fitted(value, dtype, view.extents))
    elif (selection := _selection(as_dense(array, "assignment"), parts)) is not None:
        if array.ndim == 1:
            check_apart(array, value)
        selection.assign(value)
    else:
        shape, target = _picked(array, parts)
        if any(map(_is_mask, _parts(key))):
            current().end_run()  # fused with the write, a read of the array would have it copied
        array.scatter("put", target, _fitted(value, dtype, shape))


def _at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None) -> None:
    name, operands = f"{ufunc.__name__}.at", (a, b)[: ufunc.nin]
    if type(a) is not Array or (b is None) != (ufunc.nin == 1):
        raise current().error(f"{name} takes an array, indices{', and values' * (ufunc.nin - 1)}")
    array, parts = as_dense(a, name), _key(a, indices)
    if not any(_is_array(part) and part.dtype != bool for part in parts):
        array[parts] = table.call(ufunc, array[parts], *operands[1:])  # no element comes twice
        return
    # Here NumPy gives Python's numbers a type of their own.
    types = loop_types(ufunc, tuple(map(as_array, operands)))[: ufunc.nin]
    shape, target = _picked(array, parts)
    items = _fitted(0 if b is None else b, types[-1], shape)
    array.scatter(name, target, items, folding(ufunc, ir.dtype(array.dtype), *types))


for _ufunc in FORMULAS:
    implements(_ufunc.at)(partial(_at, _ufunc))


def _in_mode(indices: Any, size: Any, mode: str) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise current().error(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    (index,) = _parts((indices,))
    if type(index) is Array and index.dtype == bool:
        index = index.astype(int)
    if mode == "raise":
        return index
    wide = as_array(index).astype(int)
    if size == 0 and wide.size > 0:
        raise ir.BoundsError("an index is out of bounds for an empty axis", current().location())
    return wide % size if mode == "wrap" else wide.clip(0, size - 1)


@implements(np.take, method="take")
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Array:
    array = ravel(a) if axis is None else as_array(a)
    axis = as_axis(axis or 0, array.ndim)
    return Array.of(array[along(axis, _in_mode(indices, array.shape[axis], mode))].value)


def _flat_key(array: Array, indices: Any) -> tuple[Any, ...]:
    """The key for these places in row-major order."""
    flat = positions(current(), as_array(indices).value, ravel(Array.of(array.value)).extents, 0)
    return _digits(Array.of(flat), array.shape)


def _digits(flat: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    key = []
    for size in shape[:0:-1]:
        flat, index = divmod(flat, size)
        key.append(index)
    return (flat, *key[::-1])


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    flat, sizes = as_array(indices).astype(int, casting="same_kind"), as_sequence(shape)
    inside = (flat > -1) & (flat < math.prod(sizes))
    failure = current().failure(ir.ArgumentError, "an index is outside the shape")
    return _digits(Array.of(provided(inside.value, flat.value, failure)), sizes)


@implements(np.put, method="put")
def _put(a: Array, ind: Any, v: Any, mode: str = "raise") -> None:
    indices, values = ravel(_in_mode(ind, a.size, mode)), ravel(v)
    if values.size:
        a[_flat_key(a, indices)] = _take(values, table.call(np.arange, indices.size), mode="wrap")


def _key_along(array: Array, indices: Any, axis: Any) -> tuple[Any, ...]:
    index, axis = as_array(indices), as_axis(axis, array.ndim)
    if index.ndim != array.ndim:
        raise current().error(f"indices of {index.ndim} dimensions don't fit {array.ndim}")
    grid = table.call(np.indices, array.shape, sparse=True)
    return (*grid[:axis], index, *grid[axis + 1 :])


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array = ravel(arr) if axis is None else as_array(arr)
    return array[_key_along(array, indices, axis or 0)]


@implements(np.put_along_axis)
def _put_along_axis(arr: Array, indices: Any, values: Any, axis: Any) -> None:
    arr[_flat_key(arr, indices) if axis is None else _key_along(arr, indices, axis)] = values


@implements(np.ix_)
def _ix(*args: Any) -> tuple[Array, ...]:
    if any(array.ndim != 1 for array in _parts(args)):
        raise current().error("Cross index must be 1 dimensional")
    arrays = [packed_indices(a)[0] if _is_mask(a) else a for a in _parts(args)]
    return tuple(a[(*[None] * n, ALL, *[None] * (len(args) - n - 1))] for n, a in enumerate(arrays))


@implements(np.choose, method="choose")
def _choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    alike = [Array.of(converted(choice, promoted(*choices))) for choice in choices]
    index, *options = table.call(np.broadcast_arrays, a, *alike)
    index = as_array(_in_mode(index, len(options), mode))
    index = table.call(np.where, index < 0, len(options), index)  # out of bounds, not wrapped
    return _take_along_axis(table.call(np.stack, options), index[None], 0)[0]


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    given = Array.of(converted(src, promoted(dst, src))) if is_number(src) else as_array(src)
    if type(dst) is Array:
        check_read_first(dst, given)
    given.copy_into(dst, "copyto", casting, where)


implements(method="fill")(lambda array, value: _setitem(array, ..., value))


@implements(np.fill_diagonal)
def _fill_diagonal(a: Array, val: Any) -> None:
    if a.ndim != 2:
        raise table.unsupported(f"fill_diagonal in {a.ndim} dimensions")
    check_apart(a, val)
    places = table.call(np.arange, min(a.shape))
    a[places, places] = _take(val, places, mode="wrap") if as_array(val).ndim else val
