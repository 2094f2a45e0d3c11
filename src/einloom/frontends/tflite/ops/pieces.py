"""Operators that cut, join, pad and gather."""

from collections.abc import Sequence
from itertools import accumulate

from einloom import ir
from einloom.frontends.tflite import quantized
from einloom.frontends.tflite.node import (
    Build,
    Node,
    NodeOperand,
    as_shape,
    axis_in,
    require,
    same_type,
    sizes_of,
)
from einloom.frontends.tflite.ops.shapes import reshaped
from einloom.frontends.tflite.quantized import is_byte, is_quantized, scale_of, zero_of
from einloom.ops import arranging, gathering, layers
from einloom.ops.formulas.activations import clip
from einloom.ops.values import ONE, ZERO, Indices, Value, with_item


def _part(x: Value, axis: int, places: range) -> Value:
    return arranging.strided(
        x, axis, ir.as_index(places.start), places.step, ir.as_index(len(places))
    )


def _slice(node: Node) -> Value:
    x = node.input(0)
    if node.input(1).data is None:
        return _slice_from_data(node, x)
    value, starts, sizes = x.value, node.integers(1, len(x.shape)), node.integers(2, len(x.shape))
    for axis, (extent, start, size) in enumerate(zip(x.shape, starts, sizes, strict=True)):
        stop = extent if size == -1 else start + size
        require(0 <= start <= stop <= extent, f"{sizes} from {starts} is outside {x.shape}")
        value = _part(value, axis, range(start, stop))
    return value


def _starts(node: Node, place: int, count: int) -> list[ir.Expr]:
    """Indices from data, such as a loop's counter."""
    given = node.input(place, rank=1)
    require(
        given.dtype.kind == "int" and given.size == count, f"input {place} needs {count} integers"
    )
    return [ir.cast(given.value.at((ir.as_index(n),)), ir.INDEX) for n in range(count)]


def _checked(node: Node, start: ir.Expr, limit: int, axis: int) -> ir.Expr:
    failure = ir.Failure(ir.BoundsError, f"the slice leaves axis {axis}", node.builder.location())
    return ir.Checked(start, ir.as_index(limit), failure)


def _slice_from_data(node: Node, x: NodeOperand) -> Value:
    sizes, value = node.integers(2, len(x.shape)), x.value
    for axis, start in enumerate(_starts(node, 1, len(x.shape))):
        require(0 <= sizes[axis] <= x.shape[axis], f"{sizes} must be sizes within {x.shape}")
        first = _checked(node, start, x.shape[axis] - sizes[axis] + 1, axis)
        value = arranging.strided(value, axis, first, 1, ir.as_index(sizes[axis]))
    return node.builder.store(value, None, "slice")


def _indexed_by_data(node: Node) -> Value:
    """A strided slice in which each axis is whole, or has one index, as in `x[:, i]`."""
    x, masks, steps = node.input(0), node.options, node.integers(3)
    whole, every = masks.begin & masks.end & ~masks.shrink, (1 << len(steps)) - 1
    is_plain = not (masks.ellipsis or masks.new_axis) and (whole | masks.shrink) & every == every
    fits = is_plain and {*steps} <= {1} and len(steps) <= len(x.shape)
    require(fits, "its ends must be constants, as shapes can't depend on data")
    value, shape = x.value, list(x.shape)
    for axis, start in reversed(list(enumerate(_starts(node, 1, len(steps))))):
        if masks.shrink >> axis & 1:
            extent = shape.pop(axis)
            at = ir.select(ir.less(start, 0), ir.prim("add", start, ir.as_index(extent)), start)
            first = _checked(node, ZERO if masks.begin >> axis & 1 else at, extent, axis)
            value = arranging.strided(value, axis, first, 1, ONE)
    return node.builder.store(reshaped(node, value, shape), None, "slice")


def _update_slice(node: Node) -> Value:
    """A start that would leave the tensor is moved back into it."""
    whole, part = node.input(0), node.input(1, rank=len(node.input(0).shape))
    same_type(whole, part)
    room = [size - own for size, own in zip(whole.shape, part.shape, strict=True)]
    require(min(room, default=0) >= 0, f"an update of {part.shape} doesn't fit in {whole.shape}")
    starts = [
        _checked(node, clip(start, 0, most), most + 1, axis) if most else ZERO
        for axis, (start, most) in enumerate(zip(_starts(node, 2, len(room)), room, strict=True))
    ]
    return node.builder.overwrite(whole.value, arranging.shifting(starts), part.value)


def _strided_slice(node: Node) -> Value:
    if node.input(1).data is None:
        return _indexed_by_data(node)
    x, masks, starts = node.input(0), node.options, node.integers(1)
    stops, steps = node.integers(2, len(starts)), node.integers(3, len(starts))
    require(all(steps) and masks.ellipsis.bit_count() <= 1, "it has a zero step, or two ellipses")
    named = sum(not (masks.ellipsis | masks.new_axis) >> n & 1 for n in range(len(starts)))
    require(named <= len(x.shape), f"it has {named} indices for the shape {x.shape}")
    value, axis, shape = x.value, 0, list[int]()
    for n, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if masks.ellipsis >> n & 1:
            shape += x.shape[axis : axis + len(x.shape) - named]
            axis += len(x.shape) - named
            continue
        if masks.new_axis >> n & 1:
            shape.append(1)
            continue
        first = None if masks.begin >> n & 1 else start
        last = None if masks.end >> n & 1 else stop
        places = range(x.shape[axis])[first:last:step]
        if masks.offset:  # the end counts from where the slice really starts
            places = range(x.shape[axis])[first::step][: len(range(0, stop, step))]
        if masks.shrink >> n & 1:
            places = range(x.shape[axis])[first:][:1]
            require(places, f"the index {start} is outside the shape {x.shape}")
        else:
            shape.append(len(places))
        value, axis = _part(value, axis, places), axis + 1
    return reshaped(node, value, (*shape, *x.shape[axis:]))


def _cut(x: NodeOperand, axis: int, sizes: Sequence[int]) -> list[Value]:
    fits = min(sizes, default=-1) >= 0 and sum(sizes) == x.shape[axis]
    require(fits, f"axis {axis} of {x.shape} can't be cut into {list(sizes)}")
    ends = zip(accumulate(sizes), sizes, strict=True)
    return [_part(x.value, axis, range(end - size, end)) for end, size in ends]


def _split(node: Node) -> list[Value]:
    x, count = node.input(1), len(node.outputs)
    axis = axis_in(node.integers(0, 1)[0], len(x.shape))
    return _cut(x, axis, [x.shape[axis] // count] * count)


def _split_v(node: Node) -> list[Value]:
    x, sizes = node.input(0), node.integers(1, len(node.outputs))
    axis = axis_in(node.integers(2, 1)[0], len(x.shape))
    return _cut(x, axis, [x.shape[axis] - sum(sizes) - 1 if n == -1 else n for n in sizes])


def _unpack(node: Node) -> list[Value]:
    x = node.input(0)
    axis = axis_in(node.options.axis, len(x.shape))
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    return [reshaped(node, each, shape) for each in _cut(x, axis, [1] * len(node.outputs))]


def _in_scale_of_output(node: Node, x: NodeOperand) -> Value:
    output = node.output
    same_type(x, output)
    if not (is_byte(x) and is_byte(output)):  # LiteRT joins wider codes as they are
        return x.value
    if (scale_of(x), zero_of(x)) == (scale_of(output), zero_of(output)):
        return x.value
    return quantized.quantized(node.builder, quantized.dequantized(node.builder, x), output)


def _joined(node: Node, values: Sequence[Value], axis: int) -> Value:
    shapes = [sizes_of(each.shape) for each in values]
    others = {(len(shape), *with_item(shape, axis, 0)) for shape in shapes}
    require(len(others) == 1, f"the shapes {shapes} can't be joined along axis {axis}")
    return arranging.concatenated(node.builder, values, axis)


def _concatenation(node: Node) -> Value:
    require(not node.options.activation, "a fused activation is not supported")
    values = [_in_scale_of_output(node, each) for each in node.all_inputs()]
    return _joined(node, values, axis_in(node.options.axis, values[0].rank))


def _pack(node: Node) -> Value:
    inputs = node.all_inputs()
    same_type(*inputs)
    axis = axis_in(node.options.axis, len(inputs[0].shape) + 1)
    values = [reshaped(node, x.value, (*x.shape[:axis], 1, *x.shape[axis:])) for x in inputs]
    return _joined(node, values, axis)


def _edges(node: Node) -> list[tuple[int, int]]:
    shape = node.input(0).shape
    flat = node.integers(1, 2 * len(shape))
    require(min(flat, default=0) >= 0, f"the padding {flat} is negative")
    edges = list(zip(flat[::2], flat[1::2], strict=True))
    as_shape([size + sum(edge) for size, edge in zip(shape, edges, strict=True)])
    return edges


def _pad(node: Node) -> Value:
    x, fill = node.input(0), node.optional(2)
    if fill is None:
        zero = ir.const(zero_of(node.output), x.dtype)
        return layers.padded(node.builder, x.value, _edges(node), zero)
    same_type(x, fill)
    return layers.padded(node.builder, x.value, _edges(node), reshaped(node, fill.value, ()).at(()))


def _mirror_pad(node: Node) -> Value:
    x, is_symmetric = node.input(0), node.options.symmetric
    value, mode = x.value, "symmetric" if is_symmetric else "reflect"
    for axis, edge in enumerate(_edges(node)):
        if any(edge):
            require(max(edge) < x.shape[axis] + is_symmetric, f"{x.shape} is too small to mirror")
            value = arranging.extended(node.builder, value, axis, mode, *map(ir.as_index, edge))
    return node.builder.store(value, None, "pad")


def _positions(node: Node, x: Value, indices: Value, axis: int) -> Value:
    return gathering.positions(node.builder, indices, x.shape, axis, wrap=False)


def _gather(node: Node) -> Value:
    x, indices, batches = node.input(0).value, node.input(1).value, node.options.batch_dims
    axis = axis_in(node.options.axis, x.rank)
    batches += indices.rank * (batches < 0)
    fits = 0 <= batches <= min(axis, indices.rank) and x.shape[:batches] == indices.shape[:batches]
    require(fits, f"its inputs don't share {batches} batch dimensions")
    places, end = _positions(node, x, indices, axis), axis + indices.rank - batches

    def source(point: Indices) -> Indices:
        return (*point[:axis], places.at(point[:batches] + point[axis:end]), *point[end:])

    shape = (*x.shape[:axis], *indices.shape[batches:], *x.shape[axis + 1 :])
    return node.builder.store(x.view(shape, source), None, "gather")


def _gather_nd(node: Node) -> Value:
    x, indices = node.input(0).value, node.input(1)
    *outer, count = indices.shape or (0,)
    require(0 < count <= x.rank, f"indices of shape {indices.shape} don't fit its input")
    columns = [reshaped(node, each, outer) for each in _cut(indices, len(outer), [1] * count)]
    places = {axis: _positions(node, x, each, axis) for axis, each in enumerate(columns)}
    picked = x.view(*gathering.picking(node.builder, x.shape, places, 0))
    return node.builder.store(picked, None, "gather")


def _embedding_lookup(node: Node) -> Value:
    table = node.input(1)
    rows, axis = table.value, axis_in(0, table.value.rank)
    if is_quantized(table) and node.output.dtype is ir.FLOAT32:
        rows = quantized.dequantized(node.builder, table)
    picked = gathering.taken(node.builder, rows, node.input(0, rank=1).value, axis, wrap=False)
    return node.builder.store(picked, None, "gather")


OPERATORS: dict[str, Build] = {
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "SPLIT": _split,
    "SPLIT_V": _split_v,
    "UNPACK": _unpack,
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "EMBEDDING_LOOKUP": _embedding_lookup,
}
