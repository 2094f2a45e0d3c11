"""Moving the elements of a `Value` about: the same for every door.

Axes are counted from 0 and sizes have been checked, as each door reports mistakes in its own words.
A function that takes no builder gives a view, which costs no op.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

from einloom import ir
from einloom.analysis import estimate
from einloom.ops.builder import Builder
from einloom.ops.values import ONE, ZERO, IndexMap, Indices, Shape, Value, with_item

# Runs of old axes, each with the run of new axes that has as many elements.
Groups = Sequence[tuple[Sequence[int], Sequence[int]]]

# A join of fewer elements than this is one formula. In a larger one each piece has its own loops.
_SMALL = 512


def permuting(order: Sequence[int]) -> IndexMap:
    """Where a point of `np.transpose(x, order)` lies in x."""
    places = [order.index(axis) for axis in range(len(order))]
    return lambda point: tuple(point[place] for place in places)


def transposed(value: Value, order: Sequence[int]) -> Value:
    return value.view(tuple(value.shape[axis] for axis in order), permuting(order))


def strided(value: Value, axis: int, start: ir.Expr, step: int, length: ir.Expr) -> Value:
    """The elements at `start`, `start + step` and so on along an axis."""
    shape = with_item(value.shape, axis, length)
    return value.view(shape, lambda point: with_item(point, axis, start + point[axis] * step))


def flipped(value: Value, axis: int) -> Value:
    return strided(value, axis, value.shape[axis] - 1, -1, value.shape[axis])


def on_diagonal(rank: int, offset: int, rows: int, columns: int) -> IndexMap:
    """Where a point of `np.diagonal(x, offset, rows, columns)` lies in x."""
    starts = {rows: max(-offset, 0), columns: max(offset, 0)}
    others = [axis for axis in range(rank) if axis not in starts]
    return lambda point: tuple(
        point[-1] + starts[axis] if axis in starts else point[others.index(axis)]
        for axis in range(rank)
    )


def span(
    builder: Builder, extent: ir.Expr, start: ir.Expr | None, stop: ir.Expr | None, step: int
) -> tuple[ir.Expr, ir.Expr]:
    """The first index and the length of Python's `[start:stop:step]`."""
    low, high = (ZERO, extent) if step > 0 else (ZERO - 1, extent - 1)

    def end(index: ir.Expr | None, default: ir.Expr) -> ir.Expr:
        if index is None:
            return default
        wrapped = either(builder, ir.less(index, 0), index + extent, index)
        return clamped(builder, wrapped, low, high)

    first, last = end(start, low if step > 0 else high), end(stop, high if step > 0 else low)
    distance = last - first if step > 0 else first - last
    return first, ir.ceildiv(_at_least(builder, distance, ZERO), abs(step))


def either(builder: Builder, condition: ir.Expr, then: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
    answer = builder.decided(condition)
    return ir.select(condition, then, otherwise) if answer is None else [otherwise, then][answer]


def _at_least(builder: Builder, index: ir.Expr, low: ir.Expr) -> ir.Expr:
    is_below = builder.decided(ir.less(index, low))
    return ir.maximum(index, low) if is_below is None else low if is_below else index


def clamped(builder: Builder, index: ir.Expr, low: ir.Expr, high: ir.Expr) -> ir.Expr:
    """An index is left alone unless the builder knows that it is, or may be, out of range."""
    if (index := _at_least(builder, index, low)) is low:
        return low
    is_above = builder.decided(ir.less(high, index))
    return ir.minimum(index, high) if is_above is None else high if is_above else index


def regrouping(old: Shape, new: Shape, groups: Groups) -> IndexMap:
    """Where a point of `new` lies in `old`."""

    def source(point: Indices) -> Indices:
        indices: dict[int, ir.Expr] = {}
        for old_axes, new_axes in groups:
            offset = ir.flattened([point[a] for a in new_axes], [new[a] for a in new_axes])
            digits = ir.unflattened(offset, [old[axis] for axis in old_axes])
            indices.update(zip(old_axes, digits, strict=True))
        return tuple(indices.get(axis, ZERO) for axis in range(len(old)))

    return source


def reshaping(builder: Builder, old: Shape, new: Shape) -> IndexMap:
    """`regrouping` by the shortest runs with equal products, so most indices need no division."""
    if builder.holds(ir.equal(ir.product(old), 0)):
        return lambda _: (ZERO,) * len(old)
    return regrouping(old, new, list(_equal_runs(builder, old, new)))


def _equal_runs(builder: Builder, old: Shape, new: Shape) -> Iterator[tuple[list[int], list[int]]]:
    def match(lengths: tuple[int, int]) -> bool:
        have = ir.product(old[axis] for axis in left[: lengths[0]])
        return builder.same_size(ir.product(new[axis] for axis in right[: lengths[1]]), have)

    left, right = ([a for a, size in enumerate(shape) if size is not ONE] for shape in (old, new))
    while left:
        lengths = product(range(1, len(left) + 1), range(len(right) + 1))
        taken, given = next(filter(match, lengths), (len(left), len(right)))
        yield left[:taken], right[:given]
        left, right = left[taken:], right[given:]


def reshaped(builder: Builder, value: Value, shape: Shape) -> Value:
    """A view of a dense value, in row-major order."""
    return value.view(shape, reshaping(builder, value.shape, shape))


def shifting(offsets: Sequence[ir.Expr | int]) -> IndexMap:
    return lambda point: tuple(map(ir.index.add, point, offsets))


def piecewise(values: Sequence[Value], axis: int) -> Value:
    """Values of one dtype, end to end along an axis, as one formula."""
    values = [value for value in values if value.shape[axis] is not ZERO] or values[:1]
    if len(values) == 1:
        return values[0]
    middle = len(values) // 2
    head, tail = piecewise(values[:middle], axis), piecewise(values[middle:], axis)
    edge = head.shape[axis]

    def at(point: Indices) -> ir.Expr:
        later = tail.at(with_item(point, axis, point[axis] - edge))
        return ir.if_then_else(ir.less(point[axis], edge), head.at(point), later)

    return Value(head.dtype, with_item(head.shape, axis, edge + tail.shape[axis]), at)


def concatenated(builder: Builder, values: Sequence[Value], axis: int) -> Value:
    """Values of one dtype, end to end along an axis, in a new dense tensor."""
    joined = piecewise(values, axis)
    if estimate(ir.product(joined.shape)) < _SMALL and not any(each.format for each in values):
        return builder.store(joined, None, "concatenate")
    joined, start = Value.zeros(joined.dtype, joined.shape), ZERO
    for value in values:
        target = shifting(with_item((ZERO,) * value.rank, axis, start))
        joined = builder.overwrite(joined, target, value, "concatenate")
        start += value.shape[axis]
    return joined


def tiled(value: Value, counts: Shape) -> Value:
    """As `np.tile`, with a count for each axis."""

    def source(point: Indices) -> Indices:
        each = zip(point, value.shape, counts, strict=True)
        return tuple(index if count is ONE else index % size for index, size, count in each)

    return value.view(tuple(map(ir.index.multiply, value.shape, counts)), source)


def repeated(value: Value, axis: int, count: ir.Expr) -> Value:
    """Each element `count` times in a row."""
    shape = with_item(value.shape, axis, value.shape[axis] * count)
    return value.view(shape, lambda point: with_item(point, axis, point[axis] // count))


def extended(
    builder: Builder, value: Value, axis: int, mode: str, before: ir.Expr, after: ir.Expr
) -> Value:
    """A view, padded along an axis in `np.pad`'s mode "edge", "wrap", "reflect" or "symmetric"."""
    beyond = partial(_beyond, builder, value, axis, mode)
    return piecewise([beyond(-before, before), value, beyond(value.shape[axis], after)], axis)


def _beyond(
    builder: Builder, value: Value, axis: int, mode: str, start: ir.Expr, length: ir.Expr
) -> Value:
    """What lies outside an axis, from `start` on."""
    size = value.shape[axis]
    is_after = start is size
    if mode == "edge" or size is ONE:
        return strided(value, axis, size - 1 if is_after else ZERO, 0, length)
    twice = int(mode == "symmetric")  # whether the edge itself is mirrored
    if builder.holds(ir.less(length, size)):
        if mode == "wrap":
            return strided(value, axis, ZERO if is_after else size - length, 1, length)
        return strided(value, axis, size - 2 + twice if is_after else length - twice, -1, length)
    return value.view(
        with_item(value.shape, axis, length),
        lambda point: with_item(point, axis, brought_in(start + point[axis], size, mode)),
    )


def brought_in(index: ir.Expr, size: ir.Expr, mode: str, *, is_near: bool = False) -> ir.Expr:
    """The element that padding repeats at an index. A near one is mirrored just once."""
    if mode == "edge":
        return ir.minimum(ir.maximum(index, 0), size - 1)
    if mode == "wrap":
        return index % size
    twice = int(mode == "symmetric")
    period = 2 * (size - 1 + twice)
    phase = index if is_near else index % period
    return ir.minimum(
        ir.maximum(phase, -phase - twice) if is_near else phase, period - twice - phase
    )
