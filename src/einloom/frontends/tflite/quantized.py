"""Quantized tensors: to and from floats, and from sums of integers to an operator's output."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from einloom import ir
from einloom.frontends.tflite.model import TensorInfo
from einloom.frontends.tflite.node import ModelBuilder, Node, NodeOperand, require
from einloom.ir import Expr, prim
from einloom.ir.formula import Datum, formula
from einloom.ops import fixed_point, quantizing
from einloom.ops.fixed_point import plus
from einloom.ops.formulas.activations import clip, relu
from einloom.ops.formulas.ufuncs import round_away
from einloom.ops.quantizing import ANY_INT32, Limits
from einloom.ops.values import Value

# What each fused activation clips to: none, ReLU, ReLU from -1 to 1, and ReLU6.
_RANGES = {0: (-np.inf, np.inf), 1: (0.0, np.inf), 2: (-1.0, 1.0), 3: (0.0, 6.0)}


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
    return operand.value.cast(dtype).mapped(lambda x: plus(x, -zero_of(operand)))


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
    scale = float(scale_of(operand))
    return centred(operand).cast(ir.FLOAT32).mapped(formula(lambda x: x * scale))


def quantized(builder: ModelBuilder, real: Value, output: TensorInfo) -> Value:
    scale, zero = float(scale_of(output)), zero_of(output)
    low, high = stored_range(output, -np.inf, np.inf)

    def code(x: Expr) -> Expr:
        steps = Datum(x) / scale
        steps = (steps > low - zero).where(steps, low - zero)  # a NaN is the lowest code
        whole = round_away((steps < high - zero).where(steps, high - zero).expr)
        return ir.cast(plus(ir.cast(whole, ir.INT32), zero), output.dtype)

    return builder.elementwise("quantize", code, [real])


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


def requantized(node: Node, sums: Value, factor: ArrayLike, limits: Limits = ANY_INT32) -> Value:
    """The node's output, from integers that `factor` brings to its scale."""
    builder, zero = node.builder, zero_of(node.output)
    low, high = stored_range(node.output, *real_range(node))
    if sums.dtype is ir.INT64:
        scaled = quantizing.rescaled_wide(builder, sums, factor)
    else:
        scaled = quantizing.rescaled(builder, sums, factor, limits, low - zero)
    return builder.elementwise("requantize", partial(narrowed, node.output, low, high), [scaled])


def rounded_once(node: Node, sums: Value, factor: np.ndarray) -> Value:
    """As `requantized`, but in doubles, which is how LiteRT finishes a dense layer."""
    zero, (low, high) = zero_of(node.output), stored_range(node.output, *real_range(node))

    def code(total: Expr, factor: Expr) -> Expr:
        real = clip(prim("mul", ir.cast(total, ir.FLOAT64), factor), low - zero, high - zero)
        return ir.cast(plus(ir.cast(round_away(real), ir.INT32), zero), node.output.dtype)

    factors = node.builder.along_last(factor, ir.FLOAT64)
    return node.builder.elementwise("requantize", code, [sums, factors])


def narrowed(output: TensorInfo, low: int, high: int, x: Expr) -> Expr:
    return ir.cast(clip(plus(x, zero_of(output)), low, high), output.dtype)


def hybrid_products(
    builder: ModelBuilder,
    x: Value,
    row: Sequence[int],
    weights: NodeOperand,
    sums: Callable[[Value, Value], Value],
    *,
    asymmetric: bool,
) -> Value:
    """`sums` of floats with int8 weights. LiteRT quantizes each row, on those axes, as it runs."""
    known = weights.quantization
    assert known is not None
    require(not known.zero_points.any(), "with a float input, its weights' zero point must be 0")
    codes, scales = (quantizing.asymmetric if asymmetric else quantizing.symmetric)(builder, x, row)
    total = sums(Value.of(builder.tensor_of(codes)), weights.value.cast(ir.INT32))
    operands = [total.cast(ir.FLOAT32), scales, builder.along_last(known.scales, ir.FLOAT32)]
    return builder.elementwise("dequantize", formula(lambda n, a, b: n * (a * b)), operands)
