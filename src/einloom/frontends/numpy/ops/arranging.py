"""Arrays made of pieces of others: joined, split, padded, rolled and repeated."""

import operator
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, weak_class
from einloom.frontends.numpy.constants import known_values
from einloom.frontends.numpy.operands import (
    FEW_NUMBERS,
    as_array,
    as_axis,
    as_dense,
    as_dtype,
    as_sequence,
    as_shape,
    as_size,
    common_dtype,
    constant_array,
    converted,
    is_literal,
    promoted,
)
from einloom.frontends.numpy.ops.slices import along
from einloom.frontends.numpy.ops.views import (
    at_least,
    broadcast_to,
    expand_dims,
    moveaxis,
    ravel,
    reshape,
)
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import TracedNumber
from einloom.ops import arranging, compacting
from einloom.ops.values import ONE, ZERO, Value, with_item


@implements(np.concatenate)
def concatenate(
    arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    trace, items = current(), [*arrays]
    if axis is None and dtype is None and any(map(weak_class, items)):
        dtype = promoted(*items).numpy  # Python's numbers yield to the arrays' type here
        items = [Array.of(converted(x, ir.dtype(dtype))) if weak_class(x) else x for x in items]
    given = [as_dense(each, "concatenate") for each in items]
    if not given:
        raise trace.error("there must be at least one array to join")
    values = [(ravel(each) if axis is None else each).value for each in given]
    axis, first = as_axis(axis or 0, values[0].rank), values[0].shape
    common = common_dtype(values) if dtype is None else as_dtype(dtype)
    for value in values:
        others = with_item(value.shape, axis, first[axis])
        if value.rank != len(first) or not all(map(trace.same_size, others, first)):
            shapes = f"{trace.shape_text(first)} and {trace.shape_text(value.shape)}"
            raise trace.error(f"arrays of shapes {shapes} can't be joined along axis {axis}")
        if not np.can_cast(value.dtype.numpy, common.numpy, casting):
            raise trace.error(f"{value.dtype} can't be cast to {common} by the rule {casting!r}")
    return Array.of(arranging.concatenated(trace, [value.cast(common) for value in values], axis))


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, **options: Any) -> Any:
    return table.call(np.concatenate, [expand_dims(a, axis) for a in arrays], axis, **options)


@implements(np.hstack)
def _hstack(tup: Any, **options: Any) -> Any:
    arrays = [at_least(1, each) for each in tup]
    return table.call(np.concatenate, arrays, int(all(a.ndim > 1 for a in arrays)), **options)


def _joined_at_least(rank: int, axis: int, tup: Any, **options: Any) -> Any:
    return table.call(np.concatenate, [at_least(rank, each) for each in tup], axis, **options)


implements(np.vstack)(partial(_joined_at_least, 2, 0))
implements(np.dstack)(partial(_joined_at_least, 3, 2))
implements(np.append)(
    lambda arr, values, axis=None: concatenate([*map(as_array, (arr, values))], axis)
)


@implements(np.column_stack)
def column_stack(tup: Any) -> Array:
    return concatenate([a if a.ndim > 1 else at_least(2, a).T for a in map(as_array, tup)], 1)


@implements(np.block)
def _block(arrays: Any) -> Array:
    def levels(x: Any) -> int:
        return 1 + levels(x[0]) if type(x) is list else 0

    def rank(x: Any) -> int:
        return max(map(rank, x)) if type(x) is list else as_array(x).ndim

    def joined(x: Any) -> Array:
        if type(x) is list:
            return concatenate(map(joined, x), -levels(x))
        return expand_dims(x, range(max(levels(arrays), rank(arrays)) - rank(x)))

    return Array.of(joined(arrays).value)


def _known_places(name: str, obj: Any, size: Any, spare: int) -> list[int]:
    """The places along an axis that an integer, a slice or a list names."""
    count = operator.index(size)
    if isinstance(obj, slice):
        return list(range(count)[obj])
    if any(isinstance(each, bool | np.bool_) for each in as_sequence(obj)):
        raise table.unsupported(f"{name} by a mask")
    places = list(map(operator.index, as_sequence(obj)))
    if not all(-count <= place < count + spare for place in places):
        raise ir.BoundsError(
            f"{name} at {places} is out of bounds for size {count}", current().location()
        )
    return [place + count * (place < 0) for place in places]


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    array = ravel(arr) if axis is None else as_array(arr)
    axis = as_axis(axis or 0, array.ndim)
    is_listed = isinstance(obj, slice) or (is_literal(obj) and np.asarray(obj).dtype != bool)
    if not (is_listed and current().is_known(array.extents[axis])):
        kept = table.call(np.ones, array.shape[axis], bool)
        kept[obj] = False
        return as_array(array[along(axis, kept)])
    gaps: list[Any] = [-1, *sorted(set(_known_places("delete", obj, array.shape[axis], 0))), None]
    return concatenate([array[along(axis, slice(a + 1, b))] for a, b in pairwise(gaps)], axis)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    array = ravel(arr) if axis is None else as_array(arr)
    axis = as_axis(axis or 0, array.ndim)
    places = _known_places("insert", obj, array.shape[axis], 1)
    new = Array.of(converted(values, ir.dtype(array.dtype)))
    new = expand_dims(new, range(array.ndim - new.ndim))
    if isinstance(obj, int | np.integer):
        new = moveaxis(new, 0, axis)
    count = new.shape[axis] if len(places) == 1 else len(places)
    new = broadcast_to(new, with_item(array.shape, axis, count))
    pieces, start = [], 0
    for place, number in sorted(zip(places, range(len(places)), strict=True)):
        item = new if len(places) == 1 else new[along(axis, slice(number, number + 1))]
        pieces += [array[along(axis, slice(start, place))], item]
        start = place
    return concatenate([*pieces, array[along(axis, slice(start, None))]], axis)


def _split(exact: bool, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    array, cuts = as_array(ary), indices_or_sections
    axis = as_axis(axis, array.ndim)
    if isinstance(cuts, int | np.integer):
        count, size = operator.index(cuts), array.shape[axis]
        if count < 1 or (exact and size % count):
            raise current().error(f"{size} elements can't be split into {count} equal parts")
        cuts = list(accumulate(size // count + (n < size % count) for n in range(count - 1)))
    return [array[along(axis, slice(*ends))] for ends in pairwise([0, *cuts, None])]


implements(np.split)(partial(_split, True))
implements(np.array_split)(partial(_split, False))
implements(np.vsplit)(partial(_split, True, axis=0))
implements(np.dsplit)(partial(_split, True, axis=2))
implements(np.hsplit)(lambda ary, cuts: _split(True, ary, cuts, int(as_array(ary).ndim > 1)))
if hasattr(np, "unstack"):
    implements(np.unstack)(lambda x, *, axis=0: tuple(moveaxis(x, axis, 0)))


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Array:
    array = as_dense(a, "roll")
    if axis is None:
        flat, (distance, *others) = ravel(array), as_sequence(shift) or [0]
        moved = _wrapped(distance, flat.value.shape[0]) if array.ndim > 1 and not others else None
        if moved is None or ir.tensors_in(moved):
            return reshape(_roll(flat, shift, 0), array.shape)
        # Two copies, as a choice by the flat position is very slow in the loops of the whole shape.
        joined = arranging.concatenated(current(), _traded_ends(flat.value, 0, moved), 0)
        return reshape(Array.of(joined), array.shape)
    trace, value, shifts, axes = current(), array.value, as_sequence(shift), as_sequence(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise trace.error(f"roll has {len(shifts)} shifts for {len(axes)} axes")
    for distance, each in zip(_cycled(shifts, len(axes)), _cycled(axes, len(shifts)), strict=True):
        each = as_axis(each, array.ndim)
        moved = _wrapped(distance, value.shape[each])
        value = arranging.piecewise(_traded_ends(value, each, moved), each)
    return Array.of(trace.store(value, None, "roll"))


def _traded_ends(value: Value, axis: int, moved: ir.Expr) -> list[Value]:
    rest = value.shape[axis] - moved
    spans = (rest, moved), (ZERO, rest)
    return [arranging.strided(value, axis, start, 1, count) for start, count in spans]


def _cycled(items: Sequence[Any], count: int) -> Sequence[Any]:
    return list(items) * count if len(items) == 1 else items


def _wrapped(distance: Any, size: ir.Expr) -> ir.Expr:
    """A shift as a number from 0 to `size`. One that is an argument stays a run-time value."""
    if type(distance) is TracedNumber or type(distance) is Array:
        return converted(distance, ir.INDEX).at(()) % size
    given = as_size(distance)
    for near in (given, given + size):
        if current().holds(ir.all_of([ir.less(-1, near), ir.less(near - 1, size)])):
            return near
    return given % size


def _pairs(given: Any, rank: int, what: str) -> list[Sequence[Any]]:
    """A (before, after) pair for each axis, from any of the forms that `np.pad` takes."""
    rows = [as_sequence(row) for row in as_sequence(given)]
    if len(rows) == 2 and not any(
        isinstance(x, list | tuple) or getattr(x, "ndim", 0) for x in given
    ):
        rows = [tuple(given)]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise current().error(f"pad: {what} must be a number, a pair, or a pair for each axis")
    return [_cycled(row, 2) for row in _cycled(rows, rank)]


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Array:
    trace, value = current(), as_dense(array, "pad").value
    if mode not in ("constant", "empty", "edge", "wrap", "reflect", "symmetric"):
        raise table.unsupported(f"pad in the mode {mode!r}")
    if isinstance(pad_width, dict):
        given = {as_axis(axis, value.rank): width for axis, width in pad_width.items()}
        pad_width = [as_sequence(given.get(axis, 0)) for axis in range(value.rank)]
    widths = _pairs(pad_width, value.rank, "pad_width")
    fills = _pairs(constant_values, value.rank, "constant_values")
    for axis in range(value.rank):
        (before, after), size = as_shape(widths[axis]), value.shape[axis]
        if mode in ("constant", "empty"):
            ends = [
                Value.filled(converted(fill, value.dtype).at(()), with_item(value.shape, axis, n))
                for fill, n in zip(fills[axis], (before, after), strict=True)
            ]
            value = arranging.piecewise([ends[0], value, ends[1]], axis)
        elif size is ZERO and before + after is not ZERO:
            raise trace.error(f"pad in the mode {mode!r} can't extend an empty axis")
        else:
            value = arranging.extended(trace, value, axis, mode, before, after)
    return Array.of(trace.store(value, None, "pad"))


@implements(np.tile)
def _tile(A: Any, reps: Any) -> Array:
    array, counts = as_dense(A, "tile"), as_shape(reps)
    value = expand_dims(array, range(len(counts) - array.ndim)).value
    counts = (ONE,) * (value.rank - len(counts)) + counts
    return Array.of(current().store(arranging.tiled(value, counts), None, "tile"))


@implements(np.repeat, method="repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    array = as_dense(ravel(a) if axis is None else a, "repeat")
    trace, axis, given = current(), as_axis(axis or 0, array.ndim), as_array(repeats)
    if given.ndim > 1 or (given.dtype.kind not in "biu" and type(repeats) is Array):
        raise trace.error(f"repeat takes integers, not {given.dtype} of shape {given.shape}")
    if not given.ndim or given.extents[0] is ONE:
        (count,) = as_shape(as_sequence(repeats))
        return Array.of(trace.store(arranging.repeated(array.value, axis, count), None, "repeat"))
    if not trace.same_size(given.extents[0], array.extents[axis]):
        raise trace.error(f"repeat has {given.shape[0]} counts for {array.shape[axis]} items")
    if (known := known_values(given.value, pin_numbers=False)) is not None and (known >= 0).all():
        places = np.repeat(range(len(known)), known.astype(int))
        is_few = len(places) <= FEW_NUMBERS
        return array.take(places.tolist() if is_few else constant_array(places), axis)
    negative = trace.failure(ir.ArgumentError, "a count is negative, or too large")
    items = array if array.ndim == 1 else table.call(np.arange, array.shape[axis])
    repeated = Array.of(compacting.repeated(trace, items.value, given.value, negative))
    return repeated if array.ndim == 1 else array.take(repeated, axis)
