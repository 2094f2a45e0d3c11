"""The weights of the layers that keep a state, and SVDF."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.tflite import quantized
from einloom.frontends.tflite.model import Quantization
from einloom.frontends.tflite.node import Build, Node, NodeOperand, require
from einloom.frontends.tflite.ops.shapes import reshaped
from einloom.frontends.tflite.quantized import is_quantized, scale_of, zero_of
from einloom.ir import Expr, prim
from einloom.ops import layers, quantizing, recurrent
from einloom.ops.fixed_point import INT8, INT16, plus, saturated
from einloom.ops.values import Value

_TANH = 4


def activated(node: Node, x: Expr) -> Expr:
    if node.options.activation == _TANH:
        return prim("tanh", x)
    return quantized.clipped(x, *quantized.real_range(node))


def weights_at(node: Node, place: int, shape: Sequence[int], *types: ir.DType) -> NodeOperand:
    """A constant. If it is of integers, they have one scale, and LiteRT heeds no zero point."""
    operand = node.input(place)
    fits = operand.data is not None and operand.shape == tuple(shape) and operand.dtype in types
    wanted = f"{' or '.join(map(str, types))}{list(shape)}"
    require(fits and min(shape) > 0, f"input {place} must be a constant of {wanted}")
    return operand


def numbers(operand: NodeOperand) -> np.ndarray:
    assert operand.data is not None
    return operand.data


def as_floats(node: Node, operand: NodeOperand) -> Value:
    data = numbers(operand)
    return node.builder.array(data if data.dtype.kind == "f" else data * scale_of(operand))


def biased(node: Node, x: Value, bias: Value) -> Value:
    return node.builder.elementwise("bias", partial(prim, "add"), [x, bias])


def real_products(node: Node, x: Value, parts: Sequence[NodeOperand]) -> Value:
    """`layers.dense` of floats with matrices one above another, which may be of bytes."""
    require(len({each.dtype for each in parts}) == 1, "its weights must have one type")
    weights = node.builder.array(np.concatenate(list(map(numbers, parts))))
    if weights.dtype is ir.FLOAT32:
        return layers.dense(node.builder, x, weights)
    scales = np.repeat(list(map(scale_of, parts)), [each.shape[0] for each in parts])
    stacked = NodeOperand(weights, Quantization(scales, np.zeros(len(scales), np.int64)))
    sums, asymmetric = partial(layers.dense, node.builder), node.options.asymmetric
    return quantized.hybrid_products(
        node.builder, x, [x.rank - 1], stacked, sums, asymmetric=asymmetric
    )


def integer_products(
    node: Node, x: Value, zero: int, weights: np.ndarray, bias: np.ndarray | int, factor: object
) -> Value:
    """The int32s `((x - zero) @ weights.T + bias) * factor`, for bytes."""
    builder = node.builder
    total = layers.dense(node.builder, x, builder.array(weights).cast(ir.INT32))
    offset = builder.along_last(bias - zero * weights.sum(1, np.int64), ir.INT32)
    return quantizing.rescaled(builder, biased(node, total, offset), np.asarray(factor, np.float64))


def _svdf(node: Node) -> Value:
    """Filters in space, whose latest answers are kept, and then filters along those in time."""
    builder, x, rank = node.builder, node.input(0, rank=2), node.options.rank
    (batch, depth), (filters, memory) = x.shape, node.input(2, rank=2).shape
    require(rank > 0 and filters % rank == 0, f"its rank {rank} must divide its {filters} filters")
    is_real, units = not is_quantized(x), filters // rank
    require(x.dtype is (ir.FLOAT32 if is_real else INT8), f"it can't take {x.dtype}")
    in_space = weights_at(node, 1, (filters, depth), INT8, *[ir.FLOAT32] * is_real)
    in_time = weights_at(node, 2, (filters, memory), in_space.dtype, *[INT16] * (not is_real))
    wide = ir.FLOAT32 if is_real else ir.INT32
    bias = weights_at(node, 3, (units,), wide).value if node.optional(3) else None
    state = node.state(4, (batch, filters * memory), ir.FLOAT32 if is_real else in_time.dtype)
    zero = zero_of(state) if state.dtype is INT8 else 0

    if is_real:
        latest, taps = real_products(node, x.value, [in_space]), as_floats(node, in_time)
    else:
        factor = scale_of(x) * scale_of(in_space) / scale_of(state)
        exact = integer_products(node, x.value, zero_of(x), numbers(in_space), 0, factor)
        latest = builder.elementwise(
            "filter", lambda each: plus(saturated(each, state.dtype), zero), [exact]
        )
        latest, taps = latest.cast(state.dtype), in_time.value.cast(wide)
    old = reshaped(node, state.value, (batch, filters, memory))
    total, window = recurrent.svdf_step(builder, old, latest, taps, ir.as_index(units), zero)
    node.assign(4, reshaped(node, window, state.shape))
    total = biased(node, total, bias) if bias else total
    if is_real:
        return builder.elementwise("activation", partial(activated, node), [total])
    factor = scale_of(state) * scale_of(in_time) / scale_of(node.output)
    scaled = quantizing.rescaled(builder, total, np.float64(factor))
    finish = partial(quantized.narrowed, node.output, *INT8.limits)  # LiteRT applies no activation
    return builder.elementwise("requantize", finish, [scaled])


OPERATORS: dict[str, Build] = {"SVDF": _svdf}
