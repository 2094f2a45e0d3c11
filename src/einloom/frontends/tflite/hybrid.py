"""Float inputs with int8 weights. LiteRT quantizes each row of the input as it runs."""

from collections.abc import Callable, Sequence
from functools import partial

from einloom import ir
from einloom.frontends.tflite.node import ModelBuilder, NodeOperand, require
from einloom.frontends.tflite.quantized import mapped
from einloom.ir import Expr, prim
from einloom.ops import layers
from einloom.ops.formulas.activations import clip
from einloom.ops.formulas.ufuncs import like, round_away
from einloom.ops.values import Value


def products(
    builder: ModelBuilder,
    x: Value,
    row: Sequence[int],
    weights: NodeOperand,
    sums: Callable[[Value, Value], Value],
    *,
    asymmetric: bool,
) -> Value:
    """`sums` in floats. A row spans those axes, which its result has too, in the same places."""
    known = weights.quantization
    assert known is not None
    require(not known.zero_points.any(), "with a float input, its weights' zero point must be 0")
    codes, scales = (_asymmetric if asymmetric else _symmetric)(builder, x, row)
    total = sums(Value.of(builder.tensor_of(codes)), weights.value.cast(ir.INT32))

    def formula(total: Expr, of_row: Expr, of_weights: Expr) -> Expr:
        return prim("mul", ir.cast(total, ir.FLOAT32), prim("mul", of_row, of_weights))

    operands = [total, scales, builder.along_last(known.scales, ir.FLOAT32)]
    return builder.elementwise("dequantize", formula, operands)


def _or_one(x: Expr) -> Expr:
    return ir.select(prim("eq", x, like(x, 0)), like(x, 1), x)


def _symmetric(builder: ModelBuilder, x: Value, row: Sequence[int]) -> tuple[Value, Value]:
    def code(x: Expr, inverse: Expr) -> Expr:
        return ir.cast(round_away(clip(prim("mul", x, inverse), -127, 127)), ir.dtype("int8"))

    peak = layers.folded(builder, "max", mapped(x, partial(prim, "abs")), row)
    inverse = builder.elementwise(
        "inverse", lambda a: prim("div", like(a, 127), _or_one(a)), [peak]
    )
    scales = builder.elementwise("scale", lambda a: prim("div", a, like(a, 127)), [peak])
    return builder.elementwise("quantize", code, [x, inverse]), scales


def _asymmetric(builder: ModelBuilder, x: Value, row: Sequence[int]) -> tuple[Value, Value]:
    """The codes are less their zero point, so they take 16 bits."""

    def step(low: Expr, high: Expr) -> Expr:
        return _or_one(prim("div", prim("sub", high, low), like(low, 255)))

    def zero_point(low: Expr, step: Expr) -> Expr:
        exact = prim("sub", like(low, -128), prim("div", low, step))
        return ir.cast(round_away(clip(exact, -128, 127)), ir.FLOAT32)

    def code(x: Expr, inverse: Expr, zero: Expr) -> Expr:
        whole = round_away(clip(prim("add", zero, prim("mul", x, inverse)), -128, 127))
        return ir.cast(prim("sub", whole, zero), ir.dtype("int16"))

    def extreme(op: str) -> Value:
        found = layers.folded(builder, op, x, row)
        return mapped(found, lambda a: ir.cast(prim(op, a, like(a, 0)), ir.FLOAT64))

    low = extreme("min")
    steps = builder.elementwise("scale", step, [low, extreme("max")])
    zeros, scales = builder.elementwise("zero", zero_point, [low, steps]), steps.cast(ir.FLOAT32)
    inverse = builder.elementwise("inverse", lambda a: prim("div", like(a, 1), a), [scales])
    return builder.elementwise("quantize", code, [x, inverse, zeros]), scales
