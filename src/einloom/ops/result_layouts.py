"""How a result lies in memory, given how its operands do."""

from collections.abc import Hashable, Sequence

from einloom import ir
from einloom.analysis import estimate
from einloom.ops import result_formats
from einloom.ops.values import Indices, Shape, Value, common_order, point_in

_Labelled = Sequence[tuple[Value, Sequence[Hashable]]]

_UNCACHED = 1 << 16  # elements: a result this large is slow to write across its rows


def elementwise_strides(operands: Sequence[Value], point: Indices, shape: Shape) -> Shape | None:
    """An elementwise result lies in memory as its operands do."""
    if len(shape) < 2:
        return None
    order = common_order([operand.strides(point) for operand in operands], len(shape))
    return None if order == sorted(order) else ir.packed_strides(shape, order)


def einsum_strides(operands: _Labelled, output: Sequence[Hashable], shape: Shape) -> Shape | None:
    """A result lies in memory as do the operands that have all its axes."""
    steps = [
        dict(zip(own, value.strides(point_in(value.shape)), strict=True))
        for value, own in operands
        if len(output) > 1 and set(output) <= set(own)
    ]
    order = common_order([[each[label] for label in output] for each in steps], len(shape))
    return None if order == sorted(order) else ir.packed_strides(shape, order)


def untransposed_strides(
    operands: _Labelled, output: Sequence[Hashable], shape: Shape
) -> Shape | None:
    """A large result that no operand runs along lies as the largest does, after its other axes."""
    kept = []
    for value, own in sorted(operands, key=lambda each: estimate(ir.product(each[0].shape))):
        steps = dict(zip(own, value.strides(point_in(value.shape)), strict=True))
        kept.append(sorted((a for a in steps if a in output), key=lambda a: -steps[a]))
    if len(shape) < 3 or estimate(ir.product(shape)) < _UNCACHED:
        return None
    if any(each[-1:] == [output[-1]] for each in kept):
        return None
    shared = [label for label in output if all(label in each for each in kept)]
    order = dict.fromkeys([*shared, *(a for a in output if a not in kept[-1]), *kept[-1]])
    return ir.packed_strides(shape, [output.index(label) for label in order])


def aligned_format(value: Value, indices: Indices, shape: Shape, at: Indices) -> ir.Format:
    """An operand's format, turned with it if the output merely permutes its axes."""
    assert value.format is not None
    if len(indices) != len(at) or set(indices) != set(at):
        return value.format
    return result_formats.viewed(value.format, value.shape, indices, shape, at) or value.format


def blocks_fit(format: ir.Format, inputs: Sequence[tuple[Value, Indices]], at: Indices) -> bool:
    """Whether the operands that share an axis cut it alike, and as `format` does."""
    cuts = dict(zip(at, format.block or (), strict=False))
    for value, indices in inputs:
        block = value.format and value.format.block
        if not block or any(
            cuts.setdefault(i, b) != b for i, b in zip(indices, block, strict=True)
        ):
            return False
    return set(at) <= {index for _, indices in inputs for index in indices}
