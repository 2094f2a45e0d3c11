"""Operators that give the same elements another shape or order. Most are views."""

import math
from collections.abc import Sequence

import numpy as np

from einloom import ir
from einloom.frontends.tflite.node import Build, Node, as_shape, axis_in, require, sizes_of
from einloom.frontends.tflite.quantized import zero_of
from einloom.ops import arranging, layers
from einloom.ops.values import Value


def reshaped(node: Node, x: Value, shape: Sequence[int]) -> Value:
    old = sizes_of(x.shape)
    require(math.prod(shape) == math.prod(old), f"the shape {old} can't become {tuple(shape)}")
    return arranging.reshaped(node.builder, x, as_shape(shape))


def _reshape(node: Node) -> Value:
    x, given = node.input(0), node.optional(1)
    if given is not None and given.value.rank == 1 and given.dtype is ir.INT32:
        shape = node.integers(1)
    else:  # old converters wrote a scalar's shape as [0]
        shape = [] if node.options.new_shape == [0] else list(node.options.new_shape)
    if shape.count(-1) == 1 and (rest := -math.prod(shape)) > 0:
        shape[shape.index(-1)] = math.prod(x.shape) // rest
    return reshaped(node, x.value, shape)


def _squeeze(node: Node) -> Value:
    x = node.input(0)
    axes = [axis_in(axis, len(x.shape)) for axis in node.options.axes]
    kept = [n for axis, n in enumerate(x.shape) if (axis not in axes if axes else n != 1)]
    return reshaped(node, x.value, kept)


def _expand_dims(node: Node) -> Value:
    x = node.input(0)
    axis = axis_in(node.integers(1, 1)[0], len(x.shape) + 1)
    return reshaped(node, x.value, (*x.shape[:axis], 1, *x.shape[axis:]))


def _transpose(node: Node) -> Value:
    x = node.input(0).value
    order = [axis_in(axis, x.rank) for axis in node.integers(1, x.rank)]
    require(len(set(order)) == x.rank, f"{order} is not a permutation")
    return node.builder.store(arranging.transposed(x, order), None, "transpose")


def _reverse(node: Node) -> Value:
    x = node.input(0).value
    for axis in {axis_in(axis, x.rank) for axis in node.integers(1)}:
        x = arranging.flipped(x, axis)
    return x


def _shuffled(
    node: Node, x: Value, digits: Sequence[int], order: Sequence[int], shape: Sequence[int]
) -> Value:
    turned = arranging.transposed(reshaped(node, x, digits), order)
    return reshaped(node, node.builder.store(turned, None, node.name.lower()), shape)


def _block(node: Node) -> int:
    require(node.options.block > 0, "its block size must be positive")
    return int(node.options.block)


def _space_to_depth(node: Node) -> Value:
    x, block = node.input(0, rank=4), _block(node)
    batch, height, width, depth = x.shape
    digits = (batch, height // block, block, width // block, block, depth)
    shape = (batch, height // block, width // block, block * block * depth)
    return _shuffled(node, x.value, digits, (0, 1, 3, 2, 4, 5), shape)


def _depth_to_space(node: Node) -> Value:
    x, block = node.input(0, rank=4), _block(node)
    batch, height, width, depth = x.shape
    digits = (batch, height, width, block, block, depth // block**2)
    shape = (batch, height * block, width * block, depth // block**2)
    return _shuffled(node, x.value, digits, (0, 1, 3, 2, 4, 5), shape)


def _blocks_and_edges(node: Node) -> tuple[list[int], list[tuple[int, int]]]:
    rank = node.input(0).value.rank
    require(rank in (3, 4), f"its input must have 3 or 4 dimensions, not {rank}")
    blocks, edges = node.integers(1, rank - 2), node.integers(2, 2 * rank - 4)
    require(min(blocks) > 0 <= min(edges), "a block is empty, or an edge is negative")
    return blocks, list(zip(edges[::2], edges[1::2], strict=True))


def _space_to_batch(node: Node) -> Value:
    x, (blocks, edges) = node.input(0), _blocks_and_edges(node)
    fill = ir.const(zero_of(node.output), x.dtype)
    whole = layers.padded(node.builder, x.value, [(0, 0), *edges, (0, 0)], fill)
    batch, *space, depth = sizes_of(whole.shape)
    counts = [size // block for size, block in zip(space, blocks, strict=True)]
    digits = (batch, *(n for pair in zip(counts, blocks, strict=True) for n in pair), depth)
    order = (2, 0, 1, 3) if len(blocks) == 1 else (2, 4, 0, 1, 3, 5)
    return _shuffled(node, whole, digits, order, (batch * math.prod(blocks), *counts, depth))


def _batch_to_space(node: Node) -> Value:
    x, (blocks, edges) = node.input(0), _blocks_and_edges(node)
    batch, (_, *space, depth) = x.shape[0] // math.prod(blocks), x.shape
    order = (1, 2, 0, 3) if len(blocks) == 1 else (2, 3, 0, 4, 1, 5)
    sizes = [size * block for size, block in zip(space, blocks, strict=True)]
    whole = _shuffled(node, x.value, (*blocks, batch, *space, depth), order, (batch, *sizes, depth))
    for axis, (before, after) in enumerate(edges, 1):
        (length,) = as_shape([sizes[axis - 1] - before - after])
        whole = arranging.strided(whole, axis, ir.as_index(before), 1, length)
    return whole


def _tile(node: Node) -> Value:
    x = node.input(0)
    counts = node.integers(1, len(x.shape))
    as_shape([size * count for size, count in zip(x.shape, counts, strict=True)])
    return arranging.tiled(x.value, tuple(map(ir.as_index, counts)))


def _range(node: Node) -> Value:
    start, stop, step = (node.input(place).data for place in range(3))
    if (
        start is None
        or stop is None
        or step is None
        or not start.size == stop.size == step.size == 1
    ):
        raise ir.ParseError("its inputs must be three constants")
    dtype = node.input(0).dtype
    require(dtype in (ir.FLOAT32, ir.INT32, ir.INT64), f"it can't count in {dtype}")
    require(start.dtype == stop.dtype == step.dtype, "its inputs must have one type")
    real = np.float32 if dtype is ir.FLOAT32 else np.float64
    count = np.ceil(real(stop.item() - start.item()) / real(step.item()))
    require(np.isfinite(count), "it never reaches its limit")
    first, each = ir.const(start.item(), dtype), ir.const(step.item(), dtype)

    def at(point: tuple[ir.Expr, ...]) -> ir.Expr:
        return ir.prim("add", first, ir.prim("mul", ir.cast(point[0], dtype), each))

    return Value(dtype, as_shape([int(count)]), at)


def _shape(node: Node) -> np.ndarray:
    require(node.output.dtype in (ir.INT32, ir.INT64), "its output must be int32 or int64")
    shape = node.input(0).shape
    return np.array(shape if node.name == "SHAPE" else len(shape), node.output.dtype.numpy)


def _zeros_like(node: Node) -> Value:
    return Value.zeros(node.input(0).dtype, node.input(0).value.shape)


def _one_hot(node: Node) -> Value:
    indices, on, off = node.input(0).value, node.input(2, rank=0), node.input(3, rank=0)
    require(indices.dtype.is_integer and on.dtype is off.dtype, "its inputs have the wrong types")
    axis = axis_in(node.options.axis, indices.rank + 1)
    shape = (*indices.shape[:axis], *as_shape(node.integers(1, 1)), *indices.shape[axis:])

    def at(point: tuple[ir.Expr, ...]) -> ir.Expr:
        index = indices.at(point[:axis] + point[axis + 1 :])
        is_hot = ir.prim("eq", index, ir.cast(point[axis], index.dtype))
        return ir.select(is_hot, on.value.at(()), off.value.at(()))

    return node.builder.store(Value(on.dtype, shape, at), None, "one_hot")


OPERATORS: dict[str, Build] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _expand_dims,
    "TRANSPOSE": _transpose,
    "REVERSE_V2": _reverse,
    "SPACE_TO_DEPTH": _space_to_depth,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "TILE": _tile,
    "BROADCAST_TO": lambda n: n.builder.broadcast(n.input(0).value, as_shape(n.integers(1))),
    "FILL": lambda n: n.builder.broadcast(n.input(1, rank=0).value, as_shape(n.integers(0))),
    "ZEROS_LIKE": _zeros_like,
    "RANGE": _range,
    "ONE_HOT": _one_hot,
    "SHAPE": _shape,
    "RANK": _shape,
}
