"""Elementwise operators of several inputs, and conversions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from einloom import ir
from einloom.frontends.tflite import quantized
from einloom.frontends.tflite.node import Build, Node, NodeOperand, as_shape, require, same_type
from einloom.frontends.tflite.quantized import (
    centred,
    is_byte,
    is_quantized,
    ratio,
    requantized,
    scale_of,
    through_floats,
    zero_of,
)
from einloom.ir import Expr, prim
from einloom.ir.formula import Datum
from einloom.ops.fixed_point import Multiplier, inverse_fraction, quotient, shift
from einloom.ops.formulas import ieee
from einloom.ops.formulas.activations import leaky_relu
from einloom.ops.formulas.ufuncs import FORMULAS, like
from einloom.ops.layers import squared_gap
from einloom.ops.quantizing import Limits, rescaled, within
from einloom.ops.values import Value


def _plain(formula: Callable[[Expr, Expr], Expr], kinds: str, node: Node) -> Value:
    a, b = node.input(0), node.input(1)
    same_type(a, b)
    require(a.dtype.kind[0] in kinds and a.dtype is not ir.FLOAT16, f"it can't take {a.dtype}")
    low, high = quantized.real_range(node)
    return node.builder.elementwise(
        node.name.lower(),
        lambda x, y: quantized.clipped(formula(x, y), low, high),
        [a.value, b.value],
    )


def _on_reals(ufunc: np.ufunc, kinds: str = "iuf") -> Callable[[Node], Value]:
    return through_floats(partial(_plain, FORMULAS[ufunc], kinds))


def _comparison(ufunc: np.ufunc, kinds: str, node: Node) -> Value:
    """LiteRT compares quantized bytes after rounding each to 8 bits after the point."""
    inputs = [node.input(0), node.input(1)]
    if not all(is_byte(each) and scale_of(each) < 1 for each in inputs):
        return _on_reals(ufunc, kinds)(node)
    same_type(*inputs)
    raised = [centred(each).mapped(lambda x: prim("shl", x, like(x, 8))) for each in inputs]
    sides = [
        rescaled(node.builder, value, float(scale_of(each)), _span(node, 1 << 8))
        for value, each in zip(raised, inputs, strict=True)
    ]
    return node.builder.elementwise(node.name.lower(), FORMULAS[ufunc], sides)


def _is_integer(node: Node) -> bool:
    """Whether the node is one of LiteRT's kernels on quantized numbers."""
    if is_quantized(node.input(0)):
        same_type(node.input(0), node.input(1), node.output)
    return is_quantized(node.input(0))


def _aligned(node: Node, bits: int) -> tuple[list[Value], float]:
    """Both inputs in one scale, with so many more bits, and that scale."""
    inputs = [node.input(0), node.input(1)]
    common = 2 * float(max(map(scale_of, inputs)))
    raised = [centred(each).mapped(lambda x: prim("shl", x, like(x, bits))) for each in inputs]
    values = [
        rescaled(node.builder, value, float(scale_of(each)) / common, _span(node, 1 << bits))
        for value, each in zip(raised, inputs, strict=True)
    ]
    return values, common / 2**bits


def _span(node: Node, times: int = 1) -> Limits:
    """Of an input less its zero point, times a number."""
    return within(((1 << node.input(0).dtype.bits) - 1) * times)


def _shifts_to_output(node: Node) -> list[int] | None:
    """For int16s whose scales are powers of two, if at most one is finer than the output's."""
    if not node.options.pot_scale or is_byte(node.output):
        return None
    powers = np.log2([scale_of(each) for each in (node.input(0), node.input(1), node.output)])
    *own, last = whole = np.rint(powers).astype(int)
    shifts = [int(last - each) for each in own]
    return shifts if abs(powers - whole).max() < 1e-3 and min(shifts) == 0 else None


def _add_shifted(op: str, node: Node, shifts: list[int]) -> Value:
    """The finer input is rounded first."""
    limits = quantized.stored_range(node.output, *quantized.real_range(node))

    def formula(*pair: Expr) -> Expr:
        a, b = (shift(x, like(x, min(n, 30))) for x, n in zip(pair, shifts, strict=True))
        return quantized.narrowed(node.output, *limits, prim(op, a, b))

    return node.builder.elementwise(op, formula, [centred(node.input(0)), centred(node.input(1))])


def _add(op: str, node: Node) -> Value:
    if not _is_integer(node):
        return _plain(partial(prim, op), "iuf", node)
    if (shifts := _shifts_to_output(node)) is not None:
        return _add_shifted(op, node, shifts)
    bits = 20 if is_byte(node.output) else 15
    values, scale = _aligned(node, bits)
    total = node.builder.elementwise(op, partial(prim, op), values)
    return requantized(node, total, scale / float(scale_of(node.output)), _span(node, 1 << bits))


def _mul(node: Node) -> Value:
    if not _is_integer(node):
        return _plain(partial(prim, "mul"), "iuf", node)
    a, b = node.input(0), node.input(1)
    product = node.builder.elementwise("mul", partial(prim, "mul"), [centred(a), centred(b)])
    factor = ratio(node.output, a, b)
    return requantized(node, product, factor, _span(node, 1 << a.dtype.bits))


def _given(node: Node, test: Callable[[Datum], Datum], fault: str) -> Node:
    """The node, but that a call fails unless each element of its second input passes the test."""
    a, b = node.input(0), node.input(1)
    failure = ir.Failure(ir.ArgumentError, fault, node.builder.location())

    def checked(x: Expr) -> Expr:
        return ir.provided(test(Datum(x)).expr, x, failure)

    value = node.builder.elementwise("check", checked, [b.value])
    return replace(node, inputs=[a, NodeOperand(value, quantization=b.quantization)])


def _dividing(build: Callable[[Node], Value], kinds: str, node: Node) -> Value:
    """LiteRT refuses a divisor of zero, in these kinds of types."""
    b = node.input(1)
    if b.dtype.kind[0] in kinds and (b.data is None or (b.data == zero_of(b)).any()):
        node = _given(node, lambda x: x.ne(zero_of(b)), "a number is divided by zero")
    return build(node)


def _flooring(ufunc: np.ufunc, kinds: str, node: Node) -> Value:
    """LiteRT divides signed codes as they are stored, whatever their scales."""
    if node.output.dtype.kind == "int" and node.input(0).dtype is node.output.dtype:
        inputs = [each and replace(each, quantization=None) for each in node.inputs]
        node = replace(node, inputs=inputs, outputs=[replace(node.output, quantization=None)])
    return _dividing(_on_reals(ufunc), kinds, node)


def _div(node: Node) -> Value:
    a, b, output = node.input(0), node.input(1), node.output
    if not (is_quantized(a) and is_quantized(b) and is_quantized(output)):
        return through_floats(partial(_plain, partial(prim, "div"), "iuf"))(node)
    factor = Multiplier.of(ratio(output, a) / float(scale_of(b)))
    limits = quantized.stored_range(output, *quantized.real_range(node))

    def code(*operands: Expr) -> Expr:
        return quantized.narrowed(output, *limits, quotient(factor, *map(Datum, operands)).expr)

    def reciprocal(x: Expr) -> Expr:
        return inverse_fraction(Datum(x)).expr

    inverse = node.builder.elementwise("reciprocal", reciprocal, [centred(b)])
    return node.builder.elementwise("div", code, [centred(a), centred(b), inverse])


def _pow(node: Node) -> Value:
    b = node.input(1)
    if b.dtype.kind == "int" and not is_quantized(b) and (b.data is None or (b.data < 0).any()):
        node = _given(node, lambda x: x >= 0, "an integer is raised to a negative power")
    return through_floats(partial(_plain, _power, "if"))(node)


def _squared_difference(node: Node) -> Value:
    if not (_is_integer(node) and is_byte(node.output)):
        return through_floats(partial(_plain, squared_gap, "if"))(node)
    values, scale = _aligned(node, 7)
    square = node.builder.elementwise("squared_difference", squared_gap, values)
    return requantized(node, square, scale**2 / float(scale_of(node.output)))


def _prelu(node: Node) -> Value:
    if not _is_integer(node):
        return _plain(leaky_relu, "f", node)
    builder, x, slope, output = node.builder, node.input(0), node.input(1), node.output
    product = builder.elementwise("mul", partial(prim, "mul"), [centred(x), centred(slope)])
    above = requantized(node, centred(x), ratio(output, x), _span(node))
    below = requantized(node, product, ratio(output, x, slope))
    is_negative = centred(x).mapped(lambda a: prim("lt", a, like(a, 0)))
    return builder.elementwise("prelu", ir.select, [is_negative, below, above])


def _add_n(node: Node) -> Value:
    inputs = node.all_inputs()
    same_type(*inputs)
    require(inputs[0].dtype in (ir.FLOAT32, ir.INT32), f"it can't add {inputs[0].dtype}")

    def add(a: Value, b: Value) -> Value:
        return node.builder.elementwise("add", partial(prim, "add"), [a, b])

    return reduce(add, [each.value for each in inputs])


def _select(node: Node) -> Value:
    condition, a, b = node.input(0).value, node.input(1), node.input(2)
    same_type(a, b)
    require(condition.dtype is ir.BOOL, f"its condition must be bool, not {condition.dtype}")
    if node.name == "SELECT" and condition.rank == 1 < a.value.rank:  # it chooses whole rows
        shape = (*condition.shape, *as_shape([1] * (a.value.rank - 1)))
        condition = condition.view(shape, lambda point: point[:1])
    return node.builder.elementwise("select", ir.select, [condition, a.value, b.value])


def _power(base: Expr, exponent: Expr) -> Expr:
    return (ieee.power if base.dtype.kind == "float" else FORMULAS[np.power])(base, exponent)


def _extreme(op: str, a: Expr, b: Expr) -> Expr:
    """If either is NaN, it is the second."""
    if a.dtype.kind != "float":
        return prim(op, a, b)
    return ir.select(prim("lt", b, a) if op == "max" else prim("lt", a, b), a, b)


def _cast(node: Node) -> Value:
    x, dtype = node.input(0).value, node.output.dtype
    if x.dtype.kind != "float" or not dtype.is_integer:
        return node.builder.store(x.cast(dtype), None)

    def saturated(real: Expr) -> Expr:
        """A NaN becomes the greatest integer."""
        low, high = dtype.limits
        whole = ir.cast(prim("max", real, like(real, low)), dtype)
        return ir.select(prim("lt", real, like(real, high)), whole, ir.const(high, dtype))

    return node.builder.elementwise("cast", saturated, [x.cast(x.dtype.working)])


def _quantize(node: Node) -> Value:
    x = node.input(0)
    require(node.output.quantization, "its output has no scale")
    if x.dtype is ir.FLOAT32:
        return quantized.quantized(node.builder, x.value, node.output)
    require(node.output.dtype.bits <= 32, f"it can't give {node.output.dtype}")
    return requantized(node, centred(x), ratio(node.output, x), _span(node))


def _dequantize(node: Node) -> Value | np.ndarray:
    x = node.input(0)
    require(x.dtype is ir.FLOAT16 or x.quantization, "its input must be float16 or quantized")
    if x.data is not None:
        return quantized.dequantize_array(x.data, x)
    if x.dtype is ir.FLOAT16:
        return x.value.cast(ir.FLOAT32)
    return node.builder.store(quantized.dequantized(node.builder, x), None, "dequantize")


def _densify(node: Node) -> np.ndarray:
    """Sparse weights have been made dense as they were read."""
    if (data := node.input(0).data) is None:
        raise ir.ParseError("its input must be a constant")
    return data


OPERATORS: dict[str, Build] = {
    "ADD": partial(_add, "add"),
    "SUB": partial(_add, "sub"),
    "MUL": _mul,
    "DIV": partial(_dividing, _div, "iu"),
    "FLOOR_DIV": partial(_flooring, np.floor_divide, "iuf"),
    "FLOOR_MOD": partial(_flooring, np.remainder, "iu"),
    "POW": _pow,
    "ATAN2": _on_reals(np.arctan2, "f"),
    "MAXIMUM": partial(_plain, partial(_extreme, "max"), "iuf"),
    "MINIMUM": partial(_plain, partial(_extreme, "min"), "iuf"),
    "SQUARED_DIFFERENCE": _squared_difference,
    "PRELU": _prelu,
    "ADD_N": through_floats(_add_n),
    "EQUAL": partial(_comparison, np.equal, "biuf"),
    "NOT_EQUAL": partial(_comparison, np.not_equal, "biuf"),
    "LESS": partial(_comparison, np.less, "iuf"),
    "LESS_EQUAL": partial(_comparison, np.less_equal, "iuf"),
    "GREATER": partial(_comparison, np.greater, "iuf"),
    "GREATER_EQUAL": partial(_comparison, np.greater_equal, "iuf"),
    "LOGICAL_AND": partial(_plain, partial(prim, "and"), "b"),
    "LOGICAL_OR": partial(_plain, partial(prim, "or"), "b"),
    "SELECT": _select,
    "SELECT_V2": _select,
    "CAST": _cast,
    "QUANTIZE": _quantize,
    "DEQUANTIZE": _dequantize,
    "DENSIFY": _densify,
}
