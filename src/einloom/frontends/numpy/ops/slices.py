"""Basic indexing, which gives views, and the checks that every index goes through."""

from typing import Any

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import as_index, as_size
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import scalar
from einloom.ops.arranging import span
from einloom.ops.gathering import positions
from einloom.ops.values import ONE, Indices, Value

ALL = slice(None)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The key that applies `part` to one axis."""
    return (*[ALL] * axis, part)


def axes_indexed(part: Any) -> int:
    if type(part) is Array and part.dtype == bool:
        return part.ndim
    return int(part is not None and part is not ...)


def spelled_out(array: Array, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """The key with a slice for each axis that `...`, or its end, stands for."""
    spare = array.ndim - sum(map(axes_indexed, parts))
    dots = [place for place, part in enumerate(parts) if part is ...] or [len(parts)]
    if spare < 0 or len(dots) > 1:
        message = f"too many indices for an array of shape {current().shape_text(array.extents)}"
        raise ir.BoundsError(message, current().location())
    return (*parts[: dots[0]], *[ALL] * spare, *parts[dots[0] + 1 :])


def sliced(array: Array, parts: tuple[Any, ...]) -> Array:
    """The view that slices, integers, `None` and `...` select."""
    shape: list[ir.Expr] = []
    walks: list[tuple[ir.Expr, ir.Expr | None, int]] = []  # each old axis: start, step, new axis
    for part in spelled_out(array, parts):
        if part is None:
            shape.append(ONE)
        elif isinstance(part, slice):
            start, step, length = _span(part, array.extents[len(walks)])
            walks.append((start, step, len(shape)))
            shape.append(length)
        else:
            walks.append((_position(array, len(walks), part), None, 0))

    def source(point: Indices) -> Indices:
        return tuple(start + point[axis] * step if step else start for start, step, axis in walks)

    return array.viewed(tuple(shape), source)


def _position(array: Array, axis: int, index: Any) -> ir.Expr:
    trace, extent = current(), array.extents[axis]
    if not hasattr(index.__class__, "__index__") and type(index) is not Array:
        message = f"an index must be an integer, not a {index.__class__.__name__}"
        raise ir.BoundsError(message, trace.location())
    if type(index) is Array and not array.is_sparse:
        return positions(trace, index.value, array.extents, axis).at(())
    given = as_index(index)
    if array.is_sparse:
        given = ir.as_index(trace.pin(given))
    is_negative = trace.decided(ir.less(given, 0))
    position = given + extent if is_negative else given
    is_inside = trace.decided(ir.all_of([ir.less(-1, position), ir.less(position, extent)]))
    if is_inside:
        return position
    if is_inside is None and is_negative is None and trace.decided(_wraps_once(given, extent)):
        return ir.select(ir.less(given, 0), given + extent, given)  # as `x[i - 1]` in a ring
    if is_inside is None or trace.depth:
        wraps = is_negative is not False
        return positions(trace, Value.filled(given), array.extents, axis, wrap=wraps).at(())
    message = f"index {trace.example(given)} is out of bounds for size {trace.example(extent)}"
    raise ir.BoundsError(message, trace.location())


def _wraps_once(index: ir.Expr, extent: ir.Expr) -> ir.Expr:
    return ir.all_of([ir.less(-1, index + extent), ir.less(index, extent)])


def _span(part: slice, extent: ir.Expr) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
    """The start, step and length of a slice."""
    trace, step = current(), ONE if part.step is None else as_index(part.step)
    step = ir.as_index(trace.pin(step)) if trace.is_known(step) else step
    if trace.holds(ir.equal(step, 0)):
        raise trace.error("a slice's step can't be zero")
    sign = 1 if trace.holds(ir.less(0, step)) else -1
    start, stop = (None if end is None else as_index(end) for end in (part.start, part.stop))
    first, distance = span(trace, extent, start, stop, sign)
    length = ir.ceildiv(distance, step * sign)
    if not (trace.is_known(first) or isinstance(first, ir.Linear)):
        first = trace.let("first", first)
    return first, step, as_size(scalar(length if trace.is_known(length) else trace.size(length)))
