"""Quantized tensors: to and from floats, and from sums of integers to an operator's output."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.tflite import fixed_point
from einloom.frontends.tflite.fixed_point import Multiplier, plus
from einloom.frontends.tflite.model import TensorInfo
from einloom.frontends.tflite.node import ModelBuilder, Node, NodeOperand, require
from einloom.ir import Expr, prim
from einloom.ops.formulas.activations import clip, relu
from einloom.ops.formulas.ufuncs import like, round_away
from einloom.ops.values import Value, point_in

# What each fused activation clips to: none, ReLU, ReLU from -1 to 1, and ReLU6.
_RANGES = {0: (-np.inf, np.inf), 1: (0.0, np.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}

Limits = tuple[Any, Any]  # the least and the greatest value, or arrays of them by channel
_ANY = (-(2**31), 2**31)


def is_quantized(tensor: NodeOperand | TensorInfo) -> bool:
    return tensor.quantization is not None and tensor.dtype.bits <= 16


def is_byte(tensor: NodeOperand | TensorInfo) -> bool:
    return is_quantized(tensor) and tensor.dtype.bits == 8


def scale_of(tensor: NodeOperand | TensorInfo) -> np.float32:
    known = tensor.quantization
    if known is None or len(known.scales) != 1 or not known.scales[0]:
        raise ir.ParseError(f"a tensor of {tensor.dtype} needs one scale, above zero")
    return np.float32(known.scales[0])


def ratio(output: TensorInfo, *factors: NodeOperand) -> float:
    """What brings the product of these to the scale of the output."""
    return math.prod(float(scale_of(each)) for each in factors) / float(scale_of(output))


def zero_of(tensor: NodeOperand | TensorInfo) -> int:
    return int(tensor.quantization.zero_points[0]) if tensor.quantization else 0


def centred(operand: NodeOperand, dtype: ir.DType = ir.INT32) -> Value:
    """The stored numbers, less their zero point."""
    wide = operand.value.cast(dtype)
    return replace(wide, at=lambda point: plus(wide.at(point), -zero_of(operand)))


def real_range(node: Node) -> tuple[float, float]:
    code = getattr(node.options, "activation", 0)
    require(code in _RANGES, f"the fused activation {code} is not supported")
    return _RANGES[code]


def stored_range(output: TensorInfo, low: float, high: float) -> tuple[int, int]:
    low, high = quantize_array(np.array([low, high], np.float32), output).tolist()
    return int(low), int(high)


def clipped(x: Expr, low: float, high: float) -> Expr:
    if high == np.inf:
        return x if low == -np.inf else relu(x)
    return clip(x, low, high)


def quantize_array(real: np.ndarray, output: TensorInfo) -> np.ndarray:
    limits = np.iinfo(output.dtype.numpy)
    whole = fixed_point.round_away(np.nan_to_num(real / scale_of(output))) + zero_of(output)
    return np.asarray(whole.clip(limits.min, limits.max).astype(output.dtype.numpy))


def dequantize_array(stored: np.ndarray, operand: NodeOperand) -> np.ndarray:
    if (known := operand.quantization) is None:
        return stored.astype(np.float32)
    shape = (-1,) + (1,) * (stored.ndim - known.axis - 1)
    real = (stored - known.zero_points.reshape(shape)) * known.scales.reshape(shape)
    return np.asarray(real, np.float32).reshape(stored.shape)


def dequantized(builder: ModelBuilder, operand: NodeOperand) -> Value:
    if operand.data is not None:
        return builder.array(dequantize_array(operand.data, operand))
    real, scale = centred(operand).cast(ir.FLOAT32), float(scale_of(operand))
    return replace(real, at=lambda point: prim("mul", x := real.at(point), like(x, scale)))


def quantized(builder: ModelBuilder, real: Value, output: TensorInfo) -> Value:
    scale, zero = float(scale_of(output)), zero_of(output)
    low, high = stored_range(output, -np.inf, np.inf)

    def formula(x: Expr) -> Expr:
        whole = round_away(clip(prim("div", x, like(x, scale)), low - zero, high - zero))
        return ir.cast(plus(ir.cast(whole, ir.INT32), zero), output.dtype)

    return builder.elementwise("quantize", formula, [real])


def through_floats(build: Callable[[Node], Value]) -> Callable[[Node], Value]:
    """An operator on floats, made to take and give quantized tensors too."""

    def wrapped(node: Node) -> Value:
        inputs = [
            NodeOperand(dequantized(node.builder, each)) if each and is_quantized(each) else each
            for each in node.inputs
        ]
        if not is_quantized(node.output):
            return build(replace(node, inputs=inputs))
        output = replace(node.output, dtype=ir.FLOAT32, quantization=None)
        real = build(replace(node, inputs=inputs, outputs=[output]))
        require(real.dtype is ir.FLOAT32, "its output is quantized, and its inputs are not")
        return quantized(node.builder, real, node.output)

    return wrapped


def looked_up(builder: ModelBuilder, table: np.ndarray, codes: Value) -> Value:
    """`table` has an entry for each byte, in the order of `every_byte`."""
    entries, unsigned = builder.array(table), ir.dtype("uint8")

    def entry(x: Expr) -> Expr:
        return entries.at((ir.cast(ir.cast(x, unsigned), ir.INDEX),))

    return builder.elementwise("lookup", entry, [codes])


def every_byte(dtype: ir.DType) -> np.ndarray:
    return np.arange(256, dtype=np.uint8).view(dtype.numpy).astype(np.int64)


def rescaled(
    builder: ModelBuilder, x: Value, factor: Any, limits: Limits = _ANY, floor: int | None = None
) -> Value:
    """A view of int32s times a factor, or one for each channel.

    A caller that clips the result from below says where, as `floor`.
    """
    fraction, exponent = multiplier = Multiplier.of(factor)
    left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
    low, high = map(np.asarray, limits)
    largest = np.maximum(-low, high) * 2.0**left
    # Converters give a dead channel a huge bias and a tiny factor. Its result is one number.
    steady, is_large = multiplier.times(low), largest >= 2**28
    is_steady = (largest < 2**31) & (steady == multiplier.times(high)) & (abs(steady) < 2**28)
    formula: Callable[..., Expr]
    if (is_large & ~is_steady).any():
        constants, formula = [fraction, left, right], fixed_point.scaled
    else:
        # With room to spare, both roundings are one addition to the product's upper half. A sum
        # this small shifts to zero by 30 bits as it does by more.
        right = np.where(is_large, 0, np.minimum(right, 30))
        addend = np.where(is_large, 2 * steady, np.where(right > 0, (1 << right) + 1, 1))
        constants = [np.where(is_large, 0, fraction), left + 2, addend, right + 1]
        constants += [2 * (right > 0)] if floor is None or floor < 0 else []
        formula = _scaled_in_one
    each = [builder.broadcast(_channels(builder, c, x), x.shape) for c in constants]
    return replace(x, at=lambda point: formula(x.at(point), *(c.at(point) for c in each)))


def within(magnitude: int) -> Limits:
    return -magnitude, magnitude


def _channels(builder: ModelBuilder, data: np.ndarray, x: Value) -> Value:
    if np.min(data) == np.max(data):
        return Value.filled(ir.const(int(np.ravel(data)[0]), x.dtype))
    return builder.along_last(data, x.dtype)


def _scaled_in_one(
    x: Expr, fraction: Expr, left: Expr, addend: Expr, right: Expr, away: Expr | None = None
) -> Expr:
    high = fixed_point.high_product(prim("shl", x, _count(left)), fraction)
    total = prim("add", high, addend)
    if away is not None:  # negative ties go down
        total = prim("sub", total, prim("and", prim("shr", high, like(high, 31)), away))
    return prim("shr", total, _count(right))


def _count(bits: Expr) -> Expr:
    """Plainly less than 32, so that a shift by it needs no test."""
    return prim("and", bits, like(bits, 31))


def requantized(node: Node, sums: Value, factor: Any, limits: Limits = _ANY) -> Value:
    """The node's output, from integers that `factor` brings to its scale."""
    builder, zero = node.builder, zero_of(node.output)
    low, high = stored_range(node.output, *real_range(node))
    if sums.dtype is ir.INT64:
        scaled = _rescaled_wide(builder, sums, factor)
    else:
        scaled = rescaled(builder, sums, factor, limits, low - zero)
    return builder.elementwise("requantize", partial(narrowed, node.output, low, high), [scaled])


def rounded_once(node: Node, sums: Value, factor: np.ndarray) -> Value:
    """As `requantized`, but in doubles, which is how LiteRT finishes a dense layer."""
    zero, (low, high) = zero_of(node.output), stored_range(node.output, *real_range(node))

    def formula(total: Expr, factor: Expr) -> Expr:
        real = clip(prim("mul", ir.cast(total, ir.FLOAT64), factor), low - zero, high - zero)
        return ir.cast(plus(ir.cast(round_away(real), ir.INT32), zero), node.output.dtype)

    factors = node.builder.along_last(factor, ir.FLOAT64)
    return node.builder.elementwise("requantize", formula, [sums, factors])


def narrowed(output: TensorInfo, low: int, high: int, x: Expr) -> Expr:
    return ir.cast(clip(plus(x, zero_of(output)), low, high), output.dtype)


def _rescaled_wide(builder: ModelBuilder, x: Value, factor: Any) -> Value:
    """Sums of 16-bit numbers take a 15-bit fraction, and round once."""
    fraction, exponent = Multiplier.of(factor)
    require((exponent < 15).all(), "the scales of its inputs and its output are too far apart")
    short, right = np.minimum((fraction + (1 << 15)) >> 16, 0x7FFF), 15 - exponent.astype(np.int64)
    constants = [_channels(builder, each, x) for each in (short, 1 << right - 1, right)]

    def formula(x: Expr, short: Expr, half: Expr, right: Expr) -> Expr:
        return prim("shr", prim("add", prim("mul", x, short), half), right)

    return builder.elementwise("rescale", formula, [x, *constants])


def mapped(value: Value, formula: Callable[[Expr], Expr]) -> Value:
    """A view, with a formula of each element."""
    dtype = formula(value.at(point_in(value.shape))).dtype
    return Value(dtype, value.shape, lambda point: formula(value.at(point)))
