"""Operators that fold or normalise along axes."""

import math
from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.tflite import quantized
from einloom.frontends.tflite.node import Build, Node, axis_in, require, same_type
from einloom.frontends.tflite.ops.shapes import reshaped
from einloom.frontends.tflite.quantized import is_byte, is_quantized, scale_of, zero_of
from einloom.ir import Expr, prim
from einloom.ir.formula import formula
from einloom.ops import arranging, fixed_point, integer_layers, layers, quantizing
from einloom.ops.fixed_point import INT16, Multiplier, plus
from einloom.ops.formulas.ufuncs import like, power
from einloom.ops.values import ZERO, Indices, Value


def _floats(node: Node) -> tuple[Value, int]:
    """The input, and its last axis."""
    x = node.input(0).value
    require(x.dtype is ir.FLOAT32, f"its input must be float32 or quantized, not {x.dtype}")
    return x, axis_in(-1, x.rank)


def _axes(node: Node) -> list[int]:
    return sorted({axis_in(axis, node.input(0).value.rank) for axis in node.integers(1)})


def _folded(node: Node, combiner: str, x: Value) -> Value:
    if not (axes := _axes(node)):
        return x
    if combiner in ("max", "min") and x.dtype.kind == "float":
        x = _without_nan(combiner, x)
    result = node.builder.reduce(combiner, ir.reducer(combiner, x.dtype), x, axes)
    return _with_kept_axes(node, result)


def _with_kept_axes(node: Node, result: Value) -> Value:
    if not node.options.keep_dims:
        return result
    axes, shape = _axes(node), node.input(0).shape
    return reshaped(node, result, [1 if n in axes else size for n, size in enumerate(shape)])


def _product(node: Node) -> Value:
    x, output, axes = node.input(0), node.output, _axes(node)
    if not (is_quantized(x) and is_quantized(output) and axes and x.size):
        return quantized.through_floats(partial(_reduce, "mul", "iuf"))(node)
    count = math.prod(x.shape[axis] for axis in axes)
    factor = float(scale_of(x)) / float(scale_of(output)) ** (1 / count)
    whole = quantizing.product(node.builder, quantized.centred(x), axes, factor)
    finish = partial(quantized.narrowed, output, *output.dtype.limits)
    return _with_kept_axes(node, node.builder.elementwise("product", finish, [whole]))


def _reduce(combiner: str, kinds: str, node: Node) -> Value:
    x = node.input(0).value
    require(x.dtype.kind[0] in kinds and x.dtype is not ir.FLOAT16, f"it can't fold {x.dtype}")
    return _folded(node, combiner, x)


def _total(node: Node) -> Value:
    """MEAN or SUM."""
    x = node.input(0)
    terms = math.prod(x.shape[axis] for axis in _axes(node))
    count = max(terms, 1) if node.name == "MEAN" else 1
    if not is_quantized(x):
        require(x.dtype.kind[0] in "iuf" and x.dtype is not ir.FLOAT16, f"it can't add {x.dtype}")
        wide = ir.INT64 if x.dtype.is_integer and x.dtype.bits < 64 else x.dtype

        def mean(total: Expr) -> Expr:
            return ir.cast(prim("div", total, like(total, count)), x.dtype)

        return node.builder.elementwise("mean", mean, [_folded(node, "add", x.value.cast(wide))])
    same_type(x, node.output)
    fraction, exponent = Multiplier.of(quantized.ratio(node.output, x))
    lost = min(count.bit_length() - 1, 32, 31 + int(exponent))
    fraction, exponent = (fraction << lost) // count, exponent - lost
    constants = [
        ir.const(int(c), ir.INT32) for c in (fraction, max(exponent, 0), max(-exponent, 0))
    ]
    limits = quantized.stored_range(node.output, -np.inf, np.inf)

    def rule(total: Expr) -> Expr:
        scaled = fixed_point.scaled(plus(total, -zero_of(x) * terms), *constants)
        return quantized.narrowed(node.output, *limits, scaled)

    return node.builder.elementwise("mean", rule, [_folded(node, "add", x.value.cast(ir.INT32))])


def _position(combiner: str, node: Node) -> Value:
    x = node.input(0)
    axis = axis_in(node.integers(1, 1)[0], x.value.rank)
    require(x.shape[axis] and x.dtype.kind != "complex", "it has nothing to compare")
    require(node.output.dtype in (ir.INT32, ir.INT64), "its output must be int32 or int64")
    if x.dtype is ir.FLOAT32:
        return _place_of_number(node, combiner.removeprefix("arg"), axis).cast(node.output.dtype)
    return node.builder.locate(combiner, x.value, [axis]).cast(node.output.dtype)


def _place_of_number(node: Node, extreme: str, axis: int) -> Value:
    """The first that has the extreme. NaNs are skipped, and a row of them gives 0."""
    builder, x, length = node.builder, node.input(0).value, node.input(0).shape[axis]
    best = builder.reduce(extreme, ir.reducer(extreme, x.dtype), _without_nan(extreme, x), [axis])

    def candidate(point: Indices) -> Expr:
        is_best = prim("eq", x.at(point), best.at((*point[:axis], *point[axis + 1 :])))
        return ir.select(is_best, ir.cast(point[axis], ir.INT32), ir.const(length, ir.INT32))

    places = Value(ir.INT32, x.shape, candidate)
    first = builder.reduce("first", ir.reducer("min", ir.INT32), places, [axis])
    return first.mapped(formula(lambda a: (a < length).where(a, 0)))


def _without_nan(extreme: str, x: Value) -> Value:
    worst = ir.reducer(extreme, x.dtype).identity[0]
    return x.mapped(lambda a: ir.select(prim("eq", a, a), a, worst))


def _cumsum(node: Node) -> Value:
    x = node.input(0).value
    require(x.dtype in (ir.FLOAT32, ir.INT32, ir.INT64), f"it can't add {x.dtype}")
    axis = axis_in(node.integers(1, 1)[0], x.rank)
    length = x.shape[axis]

    def turned(value: Value) -> Value:
        return arranging.flipped(value, axis) if node.options.reverse else value

    x = turned(x)
    if node.options.exclusive:
        edges = [(int(each == axis), 0) for each in range(x.rank)]
        x = layers.padded(node.builder, x, edges, ir.const(0, x.dtype))
        x = arranging.strided(x, axis, ZERO, 1, length)
    return turned(node.builder.scan("cumsum", ir.reducer("add", x.dtype), x, axis))


def _float_softmax(node: Node) -> Value:
    (x, axis), beta = _floats(node), node.options.beta
    if beta != 1:
        x = x.mapped(lambda a: prim("mul", a, like(a, beta)))
    return layers.softmax(node.builder, x, axis)


def _softmax(node: Node) -> Value:
    builder, x, output, beta = node.builder, node.input(0), node.output, node.options.beta
    require(0 <= beta < math.inf, f"its beta is {beta}")
    are_short = all(is_quantized(each) and each.dtype is INT16 for each in (x, output))
    if are_short and 0 < math.prod(x.shape[-1:]) < 1 << 16 and _has_scale(node, 2**-15, 0):
        return integer_layers.short_softmax(builder, x.value, _steepness(node, beta))
    if not _is_on_bytes(node, beta):
        return quantized.through_floats(_float_softmax)(node)
    return integer_layers.byte_softmax(builder, x.value, _steepness(node, beta), output.dtype)


def _steepness(node: Node, beta: float) -> float:
    """What a softmax multiplies the stored numbers by, along their last axis."""
    axis_in(-1, node.input(0).value.rank)
    return beta * float(scale_of(node.input(0)))


def _is_on_bytes(node: Node, beta: float) -> bool:
    x = node.input(0)
    factor = _steepness(node, beta) * 2**26 if is_byte(x) else 0
    return 1 < factor < 2**28 and is_quantized(node.output) and 0 < math.prod(x.shape[-1:]) < 4096


def _has_scale(node: Node, scale: float, zero: int) -> bool:
    """Whether the output is the one that LiteRT's integer kernel takes for granted."""
    return abs(float(scale_of(node.output)) / scale - 1) < 1e-3 and zero_of(node.output) == zero


def _log_softmax(node: Node) -> Value:
    x, output = node.input(0).value, node.output
    is_usual = is_byte(output) and _has_scale(node, 1 / 16, int(output.dtype.limits[1]))
    if not (is_usual and _is_on_bytes(node, 1)):
        return quantized.through_floats(_float_log_softmax)(node)
    return integer_layers.byte_log_softmax(node.builder, x, _steepness(node, 1), output.dtype)


def _float_log_softmax(node: Node) -> Value:
    return layers.log_softmax(node.builder, *_floats(node))


def _l2_normalization(node: Node) -> Value:
    builder, x, output = node.builder, node.input(0), node.output
    is_integer = is_byte(x) and is_byte(output) and math.prod(x.shape[-1:]) < 1 << 15
    if not (is_integer and _has_scale(node, 1 / 128, 128 + output.dtype.limits[0])):
        return quantized.through_floats(_float_l2_normalization)(node)
    axis_in(-1, x.value.rank)
    codes, is_signed = quantized.centred(x), x.dtype.kind == "int"
    return integer_layers.l2_normalised(builder, codes, output.dtype, is_signed=is_signed)


def _float_l2_normalization(node: Node) -> Value:
    def rule(a: Expr, squares: Expr) -> Expr:
        return prim("div", a, prim("max", prim("sqrt", squares), like(a, 1e-6)))

    x, axis = _floats(node)
    squares = layers.folded(node.builder, "add", x.mapped(layers.square), [axis])
    return node.builder.elementwise("normalize", rule, [x, squares])


def _local_response(node: Node) -> Value:
    def rule(a: Expr, squares: Expr) -> Expr:
        base = prim("add", like(a, options.bias), prim("mul", like(a, options.alpha), squares))
        return prim("mul", a, power(base, like(a, -options.beta)))

    (x, axis), options = _floats(node), node.options
    require(options.radius >= 0 and node.input(0).shape[axis], "its window is empty")
    radius = min(options.radius, node.input(0).shape[axis])
    window = layers.SlidingWindow(2 * radius + 1, before=radius, after=radius)
    squares = layers.pool(node.builder, x.mapped(layers.square), "add", [window])
    return node.builder.elementwise("normalize", rule, [x, squares])


OPERATORS: dict[str, Build] = {
    "MEAN": _total,
    "SUM": _total,
    "REDUCE_PROD": _product,
    "REDUCE_MAX": partial(_reduce, "max", "iuf"),
    "REDUCE_MIN": partial(_reduce, "min", "iuf"),
    "REDUCE_ANY": partial(_reduce, "max", "b"),
    "REDUCE_ALL": partial(_reduce, "min", "b"),
    "ARG_MAX": partial(_position, "argmax"),
    "ARG_MIN": partial(_position, "argmin"),
    "CUMSUM": quantized.through_floats(_cumsum),
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": _log_softmax,
    "L2_NORMALIZATION": _l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": quantized.through_floats(_local_response),
}
