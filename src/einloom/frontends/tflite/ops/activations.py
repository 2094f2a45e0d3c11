"""Elementwise operators of one input. On bytes, each is a table of 256 entries."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.tflite import quantized
from einloom.frontends.tflite.node import Build, Node, require, same_type
from einloom.frontends.tflite.quantized import is_byte, is_quantized, ratio, scale_of, zero_of
from einloom.ir import Expr, prim
from einloom.ops import curves, quantizing
from einloom.ops.fixed_point import INT16, Multiplier
from einloom.ops.formulas import activations
from einloom.ops.formulas.special import expit
from einloom.ops.formulas.ufuncs import FORMULAS, like, rsqrt
from einloom.ops.values import Value

Formula = Callable[[Expr], Expr]
# From the inputs less their zero point, to the outputs less theirs.
Table = Callable[[Node, np.ndarray], np.ndarray]
ShortTable = Callable[[Node], np.ndarray | None]  # of every int16, if LiteRT has a kernel for it


def _plain(formula: Formula, kinds: str, node: Node) -> Value:
    x = node.input(0)
    require(x.dtype.kind[0] in kinds and x.dtype is not ir.FLOAT16, f"it can't take {x.dtype}")
    return node.builder.elementwise(node.name.lower(), formula, [x.value])


def _unary(
    formula: Formula, kinds: str = "f", table: Table | None = None
) -> Callable[[Node], Value]:
    def build(node: Node) -> Value:
        x, output = node.input(0), node.output
        if not (is_byte(x) and is_byte(output)):
            return quantized.through_floats(partial(_plain, formula, kinds))(node)
        codes = quantizing.every_byte(x.dtype)
        if table is None:
            real = quantized.dequantize_array(codes, x).tolist()
            found = [formula(ir.const(each, ir.FLOAT32)) for each in real]
            results = np.array([each.value for each in found if isinstance(each, ir.Const)], "f")
            entries = quantized.quantize_array(results, output)
        else:
            limits = quantized.stored_range(output, -np.inf, np.inf)
            entries = (table(node, codes - zero_of(x)) + zero_of(output)).clip(*limits)
        return quantizing.looked_up(node.builder, entries.astype(output.dtype.numpy), x.value)

    return build


def _clip(low: float, high: float, node: Node) -> Value:
    x = node.input(0)
    if not is_quantized(x):
        return _plain(lambda a: quantized.clipped(a, low, high), "if", node)
    same_type(x, node.output)
    limits = quantized.stored_range(node.output, low, high)
    span = quantizing.within(1 << x.dtype.bits)
    scaled = quantizing.rescaled(
        node.builder, quantized.centred(x), ratio(node.output, node.input(0)), span
    )
    finish = partial(quantized.narrowed, node.output, *limits)
    return node.builder.elementwise(node.name.lower(), finish, [scaled])


def _leaky_relu(node: Node) -> Value:
    x, alpha = node.input(0), node.options.alpha
    if not is_quantized(x):
        return _plain(lambda a: activations.leaky_relu(a, like(a, alpha)), "f", node)
    same_type(x, node.output)
    codes, span = quantized.centred(x), quantizing.within(1 << x.dtype.bits)
    slopes = alpha * ratio(node.output, x), ratio(node.output, x)
    sides = [quantized.requantized(node, codes, slope, span) for slope in slopes]
    is_negative = codes.mapped(lambda a: prim("lt", a, like(a, 0)))
    return node.builder.elementwise("leaky_relu", ir.select, [is_negative, *sides])


def _by_scales(curve: Callable[..., np.ndarray], node: Node, x: np.ndarray) -> np.ndarray:
    return curve(x, scale_of(node.input(0)), scale_of(node.output))


def _abs_table(node: Node, x: np.ndarray) -> np.ndarray:
    return Multiplier.of(ratio(node.output, node.input(0))).times(np.abs(x))


def _with_shorts(build: Callable[[Node], Value], table: ShortTable) -> Build:
    def chosen(node: Node) -> Value:
        x, output = node.input(0), node.output
        are_short = (is_quantized(t) and t.dtype is INT16 and not zero_of(t) for t in (x, output))
        if not all(are_short) or (entries := table(node)) is None:
            return build(node)
        return quantizing.looked_up(node.builder, entries, x.value)

    return chosen


def _squashing(curve: Callable[[float], np.ndarray], node: Node) -> np.ndarray | None:
    is_fraction = abs(math.log2(scale_of(node.output)) + 15) < 1e-3
    return curve(float(scale_of(node.input(0)))) if is_fraction else None


def _sampled(curve: curves.Curve, node: Node) -> np.ndarray:
    given, wanted = (float(scale_of(each)) for each in (node.input(0), node.output))
    return curves.sampled(curve, given, 0, wanted, np.float32)


def _sampled_above_zero(curve: curves.Curve, code: int, node: Node) -> np.ndarray:
    """Elsewhere its samples are that code."""
    return _sampled(lambda x: np.where(x > 0, curve(x), code * scale_of(node.output)), node)


def _sampled_gelu(node: Node) -> np.ndarray:
    def curve(x: np.ndarray) -> np.ndarray:
        if node.options.approximate:
            return np.asarray(x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))))
        return np.asarray(x / 2 * np.vectorize(math.erfc)(-x / 2**0.5))

    return _sampled(curve, node)


def _sqrt(node: Node) -> Value:
    def in_whole_steps(x: Expr) -> Expr:
        step = like(x, float(scale_of(node.output)))
        return prim("mul", prim("trunc", prim("div", prim("sqrt", x), step)), step)

    return _unary(in_whole_steps if is_quantized(node.output) else partial(prim, "sqrt"))(node)


def _neg(node: Node) -> Value:
    """LiteRT negates signed codes as they are stored, whatever their scales."""
    negative, x = partial(prim, "neg"), node.input(0)
    is_stored = x.dtype.kind == "int" and node.output.dtype is x.dtype
    return _plain(negative, "i", node) if is_stored else _unary(negative, "if")(node)


def _gelu(node: Node) -> Value:
    return _unary(activations.tanh_gelu if node.options.approximate else activations.gelu)(node)


OPERATORS: dict[str, Build] = {
    "RELU": partial(_clip, 0, math.inf),
    "RELU6": partial(_clip, 0, 6),
    "RELU_N1_TO_1": partial(_clip, -1, 1),
    "RELU_0_TO_1": partial(_clip, 0, 1),
    "LEAKY_RELU": _leaky_relu,
    "HARD_SWISH": _unary(activations.hard_swish, "f", partial(_by_scales, curves.hard_swish)),
    "GELU": _with_shorts(_gelu, _sampled_gelu),
    "ELU": _unary(activations.elu),
    "LOGISTIC": _with_shorts(_unary(expit), partial(_squashing, curves.logistic)),
    "TANH": _with_shorts(_unary(partial(prim, "tanh")), partial(_squashing, curves.tanh)),
    "EXP": _with_shorts(_unary(partial(prim, "exp")), partial(_sampled, np.exp)),
    "SQRT": _sqrt,
    "RSQRT": _with_shorts(
        _unary(rsqrt, "f", partial(_by_scales, curves.inverse_root)),
        partial(_sampled_above_zero, lambda x: x**-0.5, 32767),
    ),
    "LOG": _with_shorts(_unary(partial(prim, "log")), partial(_sampled_above_zero, np.log, -32768)),
    "ROUND": _unary(partial(prim, "rint")),
    "ABS": _unary(partial(prim, "abs"), "if", _abs_table),
    "NEG": _neg,
    "SIGN": _unary(FORMULAS[np.sign], "if"),
    "SQUARE": _unary(FORMULAS[np.square], "if"),
    "LOGICAL_NOT": partial(_plain, partial(prim, "not"), "b"),
    "REAL": partial(_plain, partial(prim, "real"), "c"),
    "IMAG": partial(_plain, partial(prim, "imag"), "c"),
    "COMPLEX_ABS": partial(_plain, partial(prim, "abs"), "c"),
    **{op.upper(): _unary(partial(prim, op)) for op in ("sin", "cos", "floor", "ceil")},
}
