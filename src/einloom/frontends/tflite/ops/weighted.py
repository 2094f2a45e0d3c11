"""Operators that sum products with weights: convolutions and matrix products."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.tflite import quantized
from einloom.frontends.tflite.model import Quantization
from einloom.frontends.tflite.node import Build, Node, NodeOperand, as_shape, require, same_type
from einloom.frontends.tflite.ops.windows import windows
from einloom.frontends.tflite.quantized import hybrid_products, is_quantized, scale_of, zero_of
from einloom.frontends.tflite.schema import TYPES
from einloom.ir import Expr, prim
from einloom.ops import arranging, layers, quantizing
from einloom.ops.values import ZERO, Value

# Of an input, weights whose first axis is the channels of the result, and what to pad with.
Products = Callable[[Value, Value, Expr], Value]


def _layer(
    node: Node, x: NodeOperand, weights: NodeOperand, bias: NodeOperand | None, sums: Products
) -> Value:
    channels = weights.shape[0]
    require(min(weights.shape) > 0, f"its weights, of shape {weights.shape}, are empty")
    if bias is not None:
        require(math.prod(bias.shape) == channels, f"its bias must have {channels} numbers")
        flat = arranging.reshaped(node.builder, bias.value, as_shape([channels]))
        bias = NodeOperand(flat, None, None if bias.data is None else bias.data.ravel())
    if is_quantized(x):
        return _integer_layer(node, x, weights, bias, sums)
    require(x.dtype is ir.FLOAT32, f"its input must be float32 or quantized, not {x.dtype}")
    same_type(x, bias or x, x if is_quantized(weights) else weights)
    total = _float_sums(node, x.value, weights, sums)
    low, high = quantized.real_range(node)

    def finish(total: Expr, *offset: Expr) -> Expr:
        return quantized.clipped(prim("add", total, *offset) if offset else total, low, high)

    return node.builder.elementwise("activation", finish, [total, *([bias.value] if bias else [])])


def _float_sums(node: Node, x: Value, weights: NodeOperand, sums: Products) -> Value:
    def from_zero(x: Value, weights: Value) -> Value:
        return sums(x, weights, ir.const(0, x.dtype))

    if (known := weights.quantization) is None:
        return from_zero(x, weights.value)
    if weights.dtype is not ir.dtype("int8"):
        return from_zero(x, quantized.dequantized(node.builder, weights))
    require(len(known.scales) == 1 or known.axis == 0, "its scales are not by output channel")
    if node.name == "FULLY_CONNECTED":
        row, asymmetric = [x.rank - 1], node.options.asymmetric
    else:
        row, asymmetric = [1, 2, 3], len(known.scales) > 1 or node.name != "CONV_2D"
    return hybrid_products(node.builder, x, row, weights, from_zero, asymmetric=asymmetric)


def _integer_layer(
    node: Node, x: NodeOperand, weights: NodeOperand, bias: NodeOperand | None, sums: Products
) -> Value:
    builder, known = node.builder, weights.quantization
    if known is None or not is_quantized(weights) or not is_quantized(node.output):
        raise ir.ParseError("its input is quantized, so its weights and its output must be")
    require(len(known.scales) == 1 or known.axis == 0, "its scales are not by output channel")
    require(bias is None or bias.dtype in (ir.INT32, ir.INT64), "its bias must be int32 or int64")
    is_narrow = x.dtype.bits == 8 or vars(node.options).get("bias_type") == TYPES.index("int32")
    wide = bias.dtype if bias else ir.INT32 if is_narrow else ir.INT64
    factor = np.float64(scale_of(x)) * known.scales / np.float64(scale_of(node.output))
    is_dense = node.name == "FULLY_CONNECTED"
    if (
        weights.dtype.kind == "uint" and not is_dense
    ):  # LiteRT multiplies these two in single precision
        factor = (scale_of(x) * known.scales).astype(np.float64) / np.float64(scale_of(node.output))
    fill = ir.const(zero_of(x), x.dtype)
    if weights.data is None or (bias and bias.data is None):
        total = sums(quantized.centred(x), quantized.centred(weights, wide), ir.const(0, ir.INT32))
        offset = bias.value if bias else Value.filled(ir.const(0, wide))
        limits = quantizing.within(2**31)
    else:
        # The input's zero point times the sum of the weights is a constant, so it joins the bias.
        signed = _signed(weights.data, known)
        rows = signed.reshape(len(signed), -1)
        start = bias.data.astype(np.int64) if bias and bias.data is not None else np.int64(0)
        total = sums(x.value, builder.array(signed).cast(wide), fill)
        offset = builder.along_last(start - zero_of(x) * rows.sum(1, np.int64), wide)
        reach = np.abs(rows, dtype=np.int32).sum(1, np.int64) << x.dtype.bits
        limits = start - reach, start + reach
    total = builder.elementwise("bias", partial(prim, "add"), [total, offset])
    if is_dense:
        return quantized.rounded_once(node, total, factor)
    return quantized.requantized(node, total, factor, limits)


def _signed(stored: np.ndarray, known: Quantization) -> np.ndarray:
    """Weights less their zero points, in the narrowest type that holds them."""
    if stored.dtype.kind == "i" and not known.zero_points.any():
        return stored
    signed = stored - known.zero_points.astype(np.int32).reshape(-1, *[1] * (stored.ndim - 1))
    return np.asarray(signed.astype(np.int16) if stored.itemsize == 1 else signed)


def _convolution(node: Node, sliding: list[layers.SlidingWindow]) -> Products:
    """With weights of (outputs, height, width, channels of a group)."""

    def sums(x: Value, weights: Value, fill: Expr) -> Value:
        turned = arranging.transposed(weights, (0, 3, 1, 2))
        return layers.convolution(node.builder, x, turned, sliding, channels_last=True, fill=fill)

    return sums


def _conv(node: Node) -> Value:
    x, weights = node.input(0, rank=4), node.input(1, rank=4)
    outputs, height, width, depth = weights.shape
    groups = x.shape[3] // max(depth, 1)
    fits = groups and groups * depth == x.shape[3] and outputs % groups == 0
    require(fits, f"weights of shape {weights.shape} don't fit an input of {x.shape}")
    sums = _convolution(node, windows(node, x.shape, (height, width)))
    return _layer(node, x, weights, node.optional(2), sums)


def _depthwise(node: Node) -> Value:
    x, weights = node.input(0, rank=4), node.input(1, rank=4)
    one, height, width, outputs = weights.shape
    fits = one == 1 and x.shape[3] and outputs % x.shape[3] == 0
    require(fits, f"weights of shape {weights.shape} don't fit an input of {x.shape}")
    convolve = _convolution(node, windows(node, x.shape, (height, width)))
    order, known = (3, 1, 2, 0), weights.quantization
    turned = NodeOperand(
        arranging.transposed(weights.value, order),
        known and replace(known, axis=order.index(known.axis)),
        None if weights.data is None else weights.data.transpose(order),
    )
    return _layer(node, x, turned, node.optional(2), convolve)


def _transpose_conv(node: Node) -> Value:
    """Each phase of the strides is a plain convolution, so no product is with an inserted zero."""
    builder, shape = node.builder, node.integers(0, 4)
    weights, x, bias = node.input(1, rank=4), node.input(2, rank=4), node.optional(3)
    if weights.data is None or (bias and bias.data is None):
        raise ir.ParseError("its weights and its bias must be constants")
    outputs, height, width, depth = weights.shape
    fits = (shape[0], shape[3], depth) == (x.shape[0], outputs, x.shape[3])
    require(fits and weights.data.size, f"weights of {weights.shape} can't give {tuple(shape)}")
    require(bias is None or bias.shape == (outputs,), f"its bias must have {outputs} numbers")
    down, across = windows(node, tuple(shape), (height, width))
    phases = down.stride * across.stride
    require(phases <= 64 * height * width, "its strides are far larger than its window")
    taps = [-(-height // down.stride), -(-width // across.stride)]
    edges = [(0, 0), (0, taps[0] * down.stride - height), (0, taps[1] * across.stride - width)]
    data = np.pad(weights.data, [*edges, (0, 0)], constant_values=zero_of(weights))
    data = data.reshape(outputs, taps[0], down.stride, taps[1], across.stride, depth)
    data = data[:, ::-1, :, ::-1].transpose(2, 4, 0, 1, 3, 5).reshape(-1, *taps, depth)
    known = weights.quantization
    if known is not None and len(known.scales) > 1:
        require(known.axis == 0, "its scales are not by output channel")
        known = Quantization(np.tile(known.scales, phases), np.tile(known.zero_points, phases))
    if bias is not None and bias.data is not None:
        bias = NodeOperand(builder.array(tiled := np.tile(bias.data, phases)), None, tiled)
    sliding = []
    for axis, (window, count) in enumerate(zip((down, across), taps, strict=True), 1):
        places = ir.ceildiv(ir.as_index(window.before) + shape[axis], window.stride)
        after = ir.maximum(places - x.shape[axis], 0)
        sliding.append(layers.SlidingWindow(count, before=count - 1, after=after))
    split = NodeOperand(builder.array(data), known, data)
    result = _layer(node, x, split, bias, _convolution(node, sliding))

    def source(point: tuple[Expr, ...]) -> tuple[Expr, ...]:
        row, column = point[1] + down.before, point[2] + across.before
        phase = row % down.stride * across.stride + column % across.stride
        return point[0], row // down.stride, column // across.stride, phase * outputs + point[3]

    return builder.store(result.view(as_shape(shape), source), None, "interleave")


def _fully_connected(node: Node) -> Value:
    builder, x, weights = node.builder, node.input(0), node.input(1, rank=2)
    outputs, depth = weights.shape
    rows, rest = divmod(math.prod(x.shape), max(depth, 1))
    fits = not rest and (not node.options.keep_dims or x.shape[-1:] == (depth,))
    require(fits and depth, f"weights of shape {weights.shape} don't fit an input of {x.shape}")
    require(not node.options.weights_format, "shuffled weights are not supported")
    batch = x.shape[:-1] if node.options.keep_dims else (rows,)
    flat = replace(x, value=arranging.reshaped(builder, x.value, as_shape((*batch, depth))))
    as_shape((*batch, outputs, depth))
    return _layer(
        node, flat, weights, node.optional(2), lambda a, b, _: layers.dense(builder, a, b)
    )


def _matrices(x: Value, is_adjoint: bool) -> Value:
    require(x.rank >= 2, "its inputs need at least 2 dimensions")
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return arranging.transposed(x, order) if is_adjoint else x


def _batch_matmul(node: Node) -> Value:
    def sums(left: Value, right: Value) -> Value:
        fits = left.shape[-1] is right.shape[-2] is not ZERO
        require(fits, f"shapes {a.shape} and {b.shape} don't multiply")
        return layers.matmul(builder, left, right)

    builder, options, a, b = node.builder, node.options, node.input(0), node.input(1)
    a = NodeOperand(_matrices(a.value, options.adjoint_x), a.quantization)
    b = NodeOperand(_matrices(b.value, options.adjoint_y), b.quantization)
    if is_quantized(a):
        require(is_quantized(b) and is_quantized(node.output), "only some tensors are quantized")
        wide = ir.INT32 if a.dtype.bits == 8 else ir.INT64
        total = sums(quantized.centred(a, wide), quantized.centred(b, wide))
        factor = np.float64(scale_of(a) * scale_of(b)) / np.float64(scale_of(node.output))
        return quantized.requantized(node, total, factor)
    require(a.dtype is ir.FLOAT32, f"its input must be float32 or quantized, not {a.dtype}")
    if quantized.is_byte(b) and scale_of(b):
        row = [a.value.rank - 1]
        return hybrid_products(builder, a.value, row, b, sums, asymmetric=options.asymmetric)
    same_type(a, b)
    return sums(a.value, b.value)


OPERATORS: dict[str, Build] = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transpose_conv,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
}
