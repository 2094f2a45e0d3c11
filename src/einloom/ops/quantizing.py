"""Quantized arithmetic: rescaling integers, tables of bytes, and scales found at run time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from einloom import ir
from einloom.ir import Expr, prim
from einloom.ir.formula import Datum, Formula, Operand, call, formula
from einloom.ops import fixed_point, layers
from einloom.ops.builder import Builder
from einloom.ops.fixed_point import Multiplier
from einloom.ops.formulas.activations import clip
from einloom.ops.formulas.ufuncs import like, round_away
from einloom.ops.programs import ProgramBuilder
from einloom.ops.values import Indices, Value

Limits = tuple[ArrayLike, ArrayLike]  # the least and the greatest value, or those of each channel
ANY_INT32 = (-(2**31), 2**31)
_LEAST_SCALE = float(np.float32(6.1e-5))  # FBGEMM's


def looked_up(builder: ProgramBuilder, table: np.ndarray, codes: Value) -> Value:
    """`table` has an entry for each number of 8 or of 16 bits, in the order of those bits."""
    entries, unsigned = builder.constant(table), ir.dtype(np.min_scalar_type(len(table) - 1))

    def entry(x: Expr) -> Expr:
        return entries.at((ir.cast(ir.cast(x, unsigned), ir.INDEX),))

    return builder.elementwise("lookup", entry, [codes])


def every_byte(dtype: ir.DType) -> np.ndarray:
    return np.arange(256, dtype=np.uint8).view(dtype.numpy).astype(np.int64)


def rescaled(
    builder: ProgramBuilder,
    x: Value,
    factor: ArrayLike,
    limits: Limits = ANY_INT32,
    floor: int | None = None,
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
    scale: Formula
    if (is_large & ~is_steady).any():
        constants, scale = [fraction, left, right], fixed_point.scaled
    else:
        # With room to spare, both roundings are one addition to the product's upper half. A sum
        # this small shifts to zero by 30 bits as it does by more.
        right = np.where(is_large, 0, np.minimum(right, 30))
        addend = np.where(is_large, 2 * steady, np.where(right > 0, (1 << right) + 1, 1))
        constants = [np.where(is_large, 0, fraction), left + 2, addend, right + 1]
        constants += [2 * (right > 0)] if floor is None or floor < 0 else []
        scale = _scaled_in_one
    each = [builder.broadcast(_channels(builder, c, x), x.shape) for c in constants]
    return replace(x, at=lambda point: scale(x.at(point), *(c.at(point) for c in each)))


def within(magnitude: int) -> Limits:
    return -magnitude, magnitude


def _channels(builder: ProgramBuilder, data: np.ndarray, x: Value) -> Value:
    if np.min(data) == np.max(data):
        return Value.filled(ir.const(int(np.ravel(data)[0]), x.dtype))
    return builder.constant(np.ravel(data).astype(x.dtype.numpy))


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


def rescaled_wide(builder: ProgramBuilder, x: Value, factor: ArrayLike) -> Value:
    """Sums of 16-bit numbers take a 15-bit fraction, and round once."""
    constants = [_channels(builder, each, x) for each in _wide_constants(builder, factor)]
    return builder.elementwise("rescale", formula(_scaled_wide), [x, *constants])


def _wide_constants(builder: Builder, factor: ArrayLike) -> tuple[np.ndarray, ...]:
    fraction, exponent = Multiplier.of(factor)
    if (exponent >= 15).any():
        raise builder.error("the scales of its inputs and its output are too far apart")
    short, right = np.minimum((fraction + (1 << 15)) >> 16, 0x7FFF), 15 - exponent.astype(np.int64)
    return short, 1 << right - 1, right


def _scaled_wide(x: Datum, short: Operand, half: Operand, right: Operand) -> Datum:
    return (x * short + half) >> right


def product(builder: Builder, x: Value, axes: Sequence[int], factor: float) -> Value:
    """Of int32s, each times the factor. Every step rounds, so they keep their order."""
    constants = list(map(int, _wide_constants(builder, factor)))

    def scaled(a: Datum) -> Datum:
        return _scaled_wide(a, *constants).astype(ir.INT32)

    def step(total: Datum, item: Datum) -> Datum:
        is_first, item = (item & 1).eq(1), item >> 1
        return is_first.where(item, scaled(total.astype(ir.INT64) * item.astype(ir.INT64)))

    def marked(point: Indices) -> Expr:
        is_first = Datum(ir.all_of(ir.equal(point[axis], 0) for axis in axes))
        return (2 * Datum(x.at(point)) + is_first.astype(ir.INT32)).expr

    total, item, start = ir.Var("total", ir.INT32), ir.Var("item", ir.INT32), ir.const(0, ir.INT32)
    update = formula(step)(total, item)
    fold = ir.Reducer("fold", (total,), (item,), (update,), (start,), rounds=True, ordered=True)
    result = builder.reduce("product", fold, replace(x, at=marked), axes)
    return result.mapped(formula(lambda a: scaled(a.astype(ir.INT64))))


def inverse_roots(builder: Builder, x: Value) -> list[Value]:
    """The fractions and the shifts of `fixed_point.inverse_root`."""

    def part(number: int, each: Expr) -> Expr:
        return fixed_point.inverse_root(each)[number]

    return [builder.elementwise("root", partial(part, number), [x]) for number in range(2)]


def _or_one(x: Datum) -> Datum:
    return x.eq(0).where(1, x)


def symmetric(builder: Builder, x: Value, row: Sequence[int]) -> tuple[Value, Value]:
    """Floats as int8 codes, and the scale of each row, which spans the axes `row`."""

    def code(x: Expr, inverse: Expr) -> Expr:
        return ir.cast(round_away(clip(prim("mul", x, inverse), -127, 127)), fixed_point.INT8)

    peak = layers.folded(builder, "max", x.mapped(partial(prim, "abs")), row)
    inverse = builder.elementwise("inverse", formula(lambda a: 127 / _or_one(a)), [peak])
    scales = builder.elementwise("scale", formula(lambda a: a / 127), [peak])
    return builder.elementwise("quantize", code, [x, inverse]), scales


def asymmetric(builder: Builder, x: Value, row: Sequence[int]) -> tuple[Value, Value]:
    """As `symmetric`, with a zero point. The codes are less that, so they take 16 bits."""

    def zero_point(low: Datum, high: Datum, step: Datum) -> Datum:
        """From the nearer end, which settles the tie when a row is clipped on both sides."""
        below, above = -low / step, high / step
        exact = (128 + below < 127 + above).where(below - 128, 127 - above)
        return Datum(round_away(clip(exact.expr, -128, 127))).astype(ir.FLOAT32)

    def code(x: Expr, inverse: Expr, zero: Expr) -> Expr:
        whole = round_away(clip(prim("add", zero, prim("mul", x, inverse)), -128, 127))
        return ir.cast(prim("sub", whole, zero), fixed_point.INT16)

    ends = [_extreme(builder, op, x, row) for op in ("min", "max")]
    steps = builder.elementwise("scale", formula(lambda a, b: _or_one((b - a) / 255)), ends)
    zeros = builder.elementwise("zero", formula(zero_point), [*ends, steps])
    scales = steps.cast(ir.FLOAT32)
    inverse = builder.elementwise("inverse", formula(lambda a: 1 / a), [scales])
    return builder.elementwise("quantize", code, [x, inverse, zeros]), scales


def unsigned(builder: Builder, x: Value, levels: int) -> tuple[Value, Value, Value]:
    """Float32 as codes from 0 to `levels + 1`, with FBGEMM's one scale and zero point for all."""

    def step(low: Datum, high: Datum) -> Datum:
        exact = (high - low) / levels
        return (1 / exact.astype(ir.FLOAT32)).eq(np.inf).where(0.1, exact)

    def zero_point(low: Datum, high: Datum, step: Datum) -> Datum:
        """A range that is too narrow is stretched first."""
        stretch = (step < _LEAST_SCALE).where(_LEAST_SCALE / step.astype(ir.FLOAT32), 1)
        below, above = (
            (end.astype(ir.FLOAT32) * stretch).astype(ir.FLOAT64) / call("max", step, _LEAST_SCALE)
            for end in (-low, high)
        )
        exact = (-below < levels - above).where(below, levels - above)
        return call("rint", exact.clip(0, levels)).astype(ir.FLOAT32)

    def code(x: Datum, inverse: Datum, zero: Datum) -> Datum:
        whole = call("rint", call("fma", x, inverse, zero)).astype(ir.INT32)
        return whole.clip(0, 255).astype(ir.dtype("uint8"))

    ends = [_extreme(builder, op, x, range(x.rank)) for op in ("min", "max")]
    steps = builder.elementwise("step", formula(step), ends)
    zero = builder.elementwise("zero", formula(zero_point), [*ends, steps])
    scale = steps.mapped(formula(lambda a: call("max", a, _LEAST_SCALE))).cast(ir.FLOAT32)
    inverse = builder.elementwise("inverse", formula(lambda a: 1 / a), [scale])
    codes = builder.elementwise("quantize", formula(code), [x, inverse, zero])
    # This changes none, but shows a schedule that pairs of their products fit 16 bits.
    bounded = codes.mapped(formula(lambda a: call("min", a, min(levels + 1, 255))))
    return bounded.cast(ir.INT32), scale, zero


def _extreme(builder: Builder, op: str, x: Value, axes: Sequence[int]) -> Value:
    """The "min" or "max" of the elements and zero, in double precision."""
    found = layers.folded(builder, op, x, axes)
    return found.mapped(lambda a: ir.cast(prim(op, a, like(a, 0)), ir.FLOAT64))
