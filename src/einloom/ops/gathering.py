"""Reading and writing at indices that come from data: the same for every door."""

from collections.abc import Mapping

from einloom import ir
from einloom.ops.builder import Builder
from einloom.ops.values import IndexMap, Indices, Shape, Value, point_in, with_item


def positions(
    builder: Builder, integers: Value, shape: Shape, axis: int, *, wrap: bool = True
) -> Value:
    """Integers as indices along an axis of `shape`, checked wherever they are read.

    With `wrap`, negative ones count from the end.
    """
    extent, location = shape[axis], builder.location()
    if not integers.dtype.is_integer:
        raise ir.BoundsError(f"an index must be an integer, not {integers.dtype}", location)
    point, bounds = point_in(integers.shape), builder.bounds
    for var, length in zip(point, integers.shape, strict=True):
        bounds = bounds.bind(var, 0, length)
    element = integers.at(point)
    if integers.dtype is ir.INDEX and not ir.tensors_in(element) and bounds.within(element, extent):
        return integers
    size = f", of size {extent.value}" if isinstance(extent, ir.Const) else ""
    failure = builder.failure(ir.BoundsError, f"an index is out of bounds for axis {axis}{size}")

    def at(point: Indices) -> ir.Expr:
        index = ir.cast(integers.at(point), ir.INDEX)
        if wrap and integers.dtype.kind == "int":
            index = ir.select(ir.less(index, 0), ir.prim("add", index, extent), index)
        return ir.Checked(index, extent, failure)

    return Value(ir.INDEX, integers.shape, at)


def picking(
    builder: Builder, shape: Shape, indices: Mapping[int, Value], first: int
) -> tuple[Shape, IndexMap]:
    """NumPy's indexing by arrays of `positions`, one for each of some axes.

    They are broadcast together, and their axes go at `first` among those that are left. This gives
    the shape of what is picked and where each element lies: for `Value.view` to gather, or for
    `Builder.overwrite` to scatter.
    """
    try:
        common = builder.common_shape("indexing", [index.shape for index in indices.values()])
    except ir.ArgumentError as error:
        raise ir.BoundsError(error.message, error.location) from None
    spread = {axis: builder.broadcast(index, common) for axis, index in indices.items()}
    others = [size for axis, size in enumerate(shape) if axis not in indices]

    def source(point: Indices) -> Indices:
        own = point[first : first + len(common)]
        rest = iter(point[:first] + point[first + len(common) :])
        return tuple(spread[a].at(own) if a in spread else next(rest) for a in range(len(shape)))

    return (*others[:first], *common, *others[first:]), source


def taken(
    builder: Builder, value: Value, integers: Value, axis: int, *, wrap: bool = True
) -> Value:
    """A view, as `np.take`."""
    indices = {axis: positions(builder, integers, value.shape, axis, wrap=wrap)}
    return value.view(*picking(builder, value.shape, indices, axis))


def along(places: Value, axis: int) -> IndexMap:
    """Each point of an array of `positions`, moved along an axis to the place that it holds."""
    return lambda point: with_item(point, axis, places.at(point))


def scattered(
    builder: Builder,
    x: Value,
    target: IndexMap,
    part: Value,
    combiner: str | None,
    *,
    include_self: bool = True,
) -> Value:
    """`x`, with each element of `part` put at its target, or folded in, in the working type."""
    if combiner is None:
        return builder.overwrite(x, target, part.cast(x.dtype), "scatter")
    x, reducer = x.cast(x.dtype.working), ir.reducer(combiner, x.dtype.working)
    if not include_self:
        x = scattered(builder, x, target, Value.filled(reducer.identity[0], part.shape), None)
    return builder.overwrite(x, target, part.cast(x.dtype), "scatter", reducer)
