"""The layers that neural networks share, as structured ops in their plainest form.

An image is (batch, channels, *space), or with `channels_last` (batch, *space, channels). That is
only the order of its indices: `graph` chooses how it lies in memory.
"""

import math
from collections.abc import Hashable, Sequence
from functools import partial

from einloom import ir
from einloom.ir.formula import call, formula
from einloom.ir.records import record
from einloom.ops.arranging import reshaped, shifting
from einloom.ops.builder import Builder
from einloom.ops.formulas.ufuncs import like, widened
from einloom.ops.stated_derivatives import without_derivative
from einloom.ops.values import ONE, ZERO, Indices, Shape, Value, point_in, with_item

Size = ir.Expr | int


@record
class SlidingWindow:
    """How a window slides along one axis of an image."""

    size: Size
    stride: int = 1
    dilation: int = 1
    before: Size = 0  # elements of padding
    after: Size = 0

    @property
    def reach(self) -> ir.Expr:
        return (ir.as_index(self.size) - 1) * self.dilation + 1

    def places(self, extent: ir.Expr) -> ir.Expr:
        return (extent + self.before + self.after - self.reach) // self.stride + 1

    def covered(self, place: ir.Expr, extent: ir.Expr, margin: Size = 0) -> ir.Expr:
        """How many of an undilated window's elements lie in the image, or within `margin` of it."""
        start = place * self.stride - self.before
        return ir.minimum(start + self.size, extent + margin) - ir.maximum(start, -margin)


def padded(builder: Builder, x: Value, edges: Sequence[tuple[Size, Size]], fill: ir.Expr) -> Value:
    """With so many elements of the constant `fill` before and after each axis."""
    shape = tuple(size + a + b for size, (a, b) in zip(x.shape, edges, strict=True))
    if shape == x.shape:
        return x
    shifted = shifting([before for before, _ in edges])
    return builder.overwrite(Value.filled(fill, shape), shifted, x, "pad")


def windows_of(
    builder: Builder,
    x: Value,
    windows: Sequence[SlidingWindow],
    fill: ir.Expr,
    *,
    channels_last: bool,
) -> Value:
    """A view with a window's place on each axis of space, and then an axis for each of its own."""
    first = 1 if channels_last else x.rank - len(windows)
    edges: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    edges[first : first + len(windows)] = [(each.before, each.after) for each in windows]
    shape = x.shape
    for axis, each in enumerate(windows, first):
        shape = with_item(shape, axis, each.places(shape[axis]))

    def source(point: Indices) -> Indices:
        at = point[: x.rank]
        for axis, (each, offset) in enumerate(zip(windows, point[x.rank :], strict=True), first):
            at = with_item(at, axis, at[axis] * each.stride + offset * each.dilation)
        return at

    sizes = (ir.as_index(each.size) for each in windows)
    return padded(builder, x, edges, fill).view((*shape, *sizes), source)


def overlapped(
    builder: Builder, name: str, items: Value, windows: Sequence[SlidingWindow], shape: Shape
) -> Value:
    """The transpose of `windows_of`: each item is added to the element that it would be a view of.

    `items` has the axes of such a view, with its channels first, and then any others to sum over.
    """
    first, rank = len(shape) - len(windows), len(shape)
    extents = [
        ir.maximum((places - 1) * each.stride + each.reach, size + each.before)
        for each, places, size in zip(windows, items.shape[first:], shape[first:], strict=False)
    ]

    def target(point: Indices) -> Indices:
        axes = zip(windows, point[first:], point[rank:], strict=False)
        return *point[:first], *(place * w.stride + tap * w.dilation for w, place, tap in axes)

    zeros = Value.zeros(items.dtype, (*shape[:first], *map(builder.bounds.simplify, extents)))
    sums = builder.overwrite(zeros, target, items, name, ir.reducer("add", items.dtype))
    inside = shifting([*[0] * first, *(each.before for each in windows)])
    return builder.store(sums.view(shape, inside), None, name)


def pool(
    builder: Builder,
    x: Value,
    combiner: str,
    windows: Sequence[SlidingWindow],
    *,
    channels_last: bool = False,
) -> Value:
    """The "max", "min" or "add" of each window. Padding counts for nothing."""
    reducer = ir.reducer(combiner, x.dtype)
    view = windows_of(builder, x, windows, reducer.identity[0], channels_last=channels_last)
    return builder.reduce("pool", reducer, view, range(x.rank, view.rank))


def dense(builder: Builder, x: Value, weights: Value) -> Value:
    """The product of each row of `x` with each of `weights`, in their dtype."""
    sizes = dict[Hashable, ir.Expr](enumerate((*x.shape[:-1], *weights.shape)))
    *outer, column, term = sizes
    operands = [(x.cast(weights.dtype), [*outer, term]), (weights, [column, term])]
    return builder.contract("dense", operands, [*outer, column], sizes, sparse=False)


def matmul(builder: Builder, a: Value, b: Value) -> Value:
    """Of stacks of matrices that broadcast together, in the dtype of `b`."""
    batch = builder.common_shape("its batches", [a.shape[:-2], b.shape[:-2]])
    sizes = dict[Hashable, ir.Expr](enumerate((*batch, *a.shape[-2:], b.shape[-1])))
    *outer, row, term, column = sizes
    operands = [(a.cast(b.dtype), [*outer, row, term]), (b, [*outer, term, column])]
    return builder.contract("matmul", operands, [*outer, row, column], sizes, sparse=False)


def convolution(
    builder: Builder,
    x: Value,
    weights: Value,
    windows: Sequence[SlidingWindow],
    *,
    channels_last: bool = False,
    fill: ir.Expr | None = None,
) -> Value:
    """`weights` is (outputs, channels of a group, *window), and the sums have its dtype.

    `x` is padded with `fill`, or zero, and then cast.
    """
    channel = x.rank - 1 if channels_last else 1
    outputs, depth = weights.shape[:2]
    groups = ONE if x.shape[channel] is depth else x.shape[channel] // depth
    fill = fill or ir.const(0, x.dtype)
    view = windows_of(builder, x, windows, fill, channels_last=channels_last).cast(weights.dtype)
    shape: Shape = with_item(view.shape[: x.rank], channel, outputs)
    *point, term = point_in((*shape, *weights.shape[2:], depth))
    at, offsets = tuple(point[: x.rank]), point[x.rank :]
    group = ZERO if groups is ONE else at[channel] // (outputs // groups)
    pixel = view.at((*with_item(at, channel, group * depth + term), *offsets))
    product = ir.prim("mul", pixel, weights.at((at[channel], term, *offsets)))
    summed = [*zip(offsets, weights.shape[2:], strict=True), (term, depth)]
    loops = (
        *map(ir.Axis, point[: x.rank], shape),
        *(ir.Axis(var, extent, "reduce") for var, extent in summed),
    )
    output = ir.Output(ir.Tensor("convolution", weights.dtype, shape), at)
    return builder.emit(
        "convolution", loops, product, output, ir.TRUE, ir.reducer("add", weights.dtype)
    )


def transposed_convolution(
    builder: Builder, x: Value, weights: Value, windows: Sequence[SlidingWindow], shape: Shape
) -> Value:
    """`weights` is (channels, outputs of a group, *window). The result has the given shape."""
    width, groups = weights.shape[1], builder.bounds.simplify(shape[1] // weights.shape[1])
    depth = x.shape[1] // groups

    def term(point: Indices) -> ir.Expr:
        sample, group, output, *rest, summed = point
        places, taps, channel = rest[: len(windows)], rest[len(windows) :], group * depth + summed
        return ir.prim(
            "mul", x.at((sample, channel, *places)), weights.at((channel, output, *taps))
        )

    leading = (shape[0], groups, width)
    terms = Value(weights.dtype, (*leading, *x.shape[2:], *weights.shape[2:], depth), term)
    sums = overlapped(builder, "convolution", terms, windows, (*leading, *shape[2:]))
    return reshaped(builder, sums, shape)


def folded(
    builder: Builder, combiner: str, x: Value, axes: Sequence[int], mask: Value | None = None
) -> Value:
    """A reduction that keeps its axes, with a size of 1."""
    result = builder.reduce(combiner, ir.reducer(combiner, x.dtype), x, axes, mask)
    shape = tuple(ONE if axis in axes else size for axis, size in enumerate(x.shape))
    return result.view(shape, lambda p: tuple(i for axis, i in enumerate(p) if axis not in axes))


def _applied(builder: Builder, name: str, op: str, *operands: Value) -> Value:
    return builder.elementwise(name, widened(partial(ir.prim, op)), operands)


def _powers(builder: Builder, x: Value, peak: Value) -> Value:
    def power(score: ir.Expr, peak: ir.Expr, is_stored: ir.Expr) -> ir.Expr:
        return ir.select(is_stored, ir.prim("exp", ir.prim("sub", score, peak)), like(score, 0))

    return builder.elementwise("exp", power, [x, peak, x.pattern()])


def softmax(builder: Builder, x: Value, *axes: int) -> Value:
    """Over the stored entries, which in a dense value are all."""
    peak = without_derivative(builder, folded(builder, "max", x, axes, x.pattern()))
    powers = _powers(builder, x, peak)
    return _applied(builder, "softmax", "div", powers, folded(builder, "add", powers, axes))


def masked_softmax(builder: Builder, x: Value, *axes: int) -> tuple[Value, Value]:
    """The softmax, which is zero in a row that is all -inf, and the logarithm of its divisor."""

    def fold(combiner: str, items: Value, of_none: float, instead: float) -> Value:
        usual = formula(lambda a: a.eq(of_none).where(instead, a))
        return builder.elementwise(combiner, usual, [folded(builder, combiner, items, axes)])

    peak = fold("max", x, -math.inf, 0)
    total = fold("add", powers := _powers(builder, x, peak), 0, 1)
    logarithm = builder.elementwise("log", formula(lambda a, b: a + call("log", b)), [peak, total])
    return _applied(builder, "softmax", "div", powers, total), logarithm


def log_softmax(builder: Builder, x: Value, *axes: int, shift: Value | None = None) -> Value:
    """`shift`, which is by default the maximum, keeps the exponentials from overflowing."""
    below = _applied(builder, "gap", "sub", x, shift or folded(builder, "max", x, axes))
    powers = _applied(builder, "exp", "exp", below).cast(x.dtype.working)
    log = _applied(builder, "log", "log", folded(builder, "add", powers, axes).cast(x.dtype))
    return _applied(builder, "log_softmax", "sub", below, log)


def mean(builder: Builder, x: Value, axes: Sequence[int]) -> Value:
    """Of floats, keeping the axes."""
    count = ir.cast(ir.product(x.shape[axis] for axis in axes), x.dtype)
    total = folded(builder, "add", x, axes)
    return builder.elementwise("mean", lambda a: ir.prim("div", a, count), [total])


def square(x: ir.Expr) -> ir.Expr:
    return ir.prim("mul", x, x)


def squared_gap(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    gap = ir.prim("sub", a, b)
    return square(ir.prim("abs", gap) if gap.dtype.kind == "complex" else gap)


def moments(builder: Builder, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The mean and the biased variance, keeping the axes.

    The mean is taken from the first element on, so that equal ones give it exactly, however large.
    """
    if any(ir.constant(x.shape[axis]) == 0 for axis in axes):
        centre = mean(builder, x, axes)
    else:
        first = x.view(
            tuple(ONE if axis in axes else size for axis, size in enumerate(x.shape)),
            lambda point: tuple(ZERO if axis in axes else at for axis, at in enumerate(point)),
        )
        count = ir.cast(ir.product(x.shape[axis] for axis in axes), x.dtype)
        share = Value.filled(ir.prim("div", ir.const(1, x.dtype), count))  # so no total overflows
        terms = _applied(builder, "term", "mul", _applied(builder, "gap", "sub", x, first), share)
        centre = _applied(builder, "mean", "add", first, folded(builder, "add", terms, axes))
    return centre, mean(builder, builder.elementwise("square", squared_gap, [x, centre]), axes)
