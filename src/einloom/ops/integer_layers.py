"""LiteRT's layers on quantized integers, to the bit. Each works along the last axis."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from einloom import ir
from einloom.ir import Expr, prim
from einloom.ir.formula import Datum, formula
from einloom.ops import curves, fixed_point, layers, quantizing
from einloom.ops.builder import Builder
from einloom.ops.fixed_point import INT16, Multiplier, plus, saturated
from einloom.ops.formulas.ufuncs import like
from einloom.ops.programs import ProgramBuilder
from einloom.ops.recurrent import CELL, LstmCell, within
from einloom.ops.values import Value

_MULTIPLY = partial(prim, "mul")
_NEGLIGIBLE = -(2**31)  # an exponent


def _gaps(builder: Builder, x: Value) -> Value:
    """How far each is below the largest of its row."""
    peak = layers.folded(builder, "max", x, [x.rank - 1])
    return builder.elementwise("gap", partial(prim, "sub"), [peak, x])


def _exponents(scale: float) -> np.ndarray:
    """For each gap between bytes, with 5 bits before the point."""
    multiplier, gaps = Multiplier.of(scale * 2**26), np.arange(256)
    matters = gaps <= (31 << 26) >> int(multiplier.exponent)
    return np.where(matters, multiplier.times(-gaps * matters), _NEGLIGIBLE)


def _powers(builder: ProgramBuilder, gaps: Value, exponents: np.ndarray) -> tuple[Value, Value]:
    """As fractions, and each row's sum with 12 bits before the point."""
    table = fixed_point.exp_of_negatives(exponents) * (exponents != _NEGLIGIBLE)
    powers = quantizing.looked_up(builder, table.astype(np.int32), gaps)
    terms = powers.mapped(lambda a: fixed_point.shift(a, like(a, 12)))
    return powers, layers.folded(builder, "add", terms, [gaps.rank - 1])


def byte_softmax(builder: ProgramBuilder, x: Value, scale: float, dtype: ir.DType) -> Value:
    powers, total = _powers(builder, _gaps(builder, x), _exponents(scale))
    spare = builder.elementwise("headroom", fixed_point.leading_zeros, [total])

    def reciprocal(total: Expr, spare: Expr) -> Expr:
        return fixed_point.reciprocal_of_one_plus(plus(prim("shl", total, spare), -(2**31)))

    def share(power: Expr, reciprocal: Expr, spare: Expr) -> Expr:
        count, (low, high) = prim("sub", like(spare, 43 - dtype.bits), spare), dtype.limits
        product = ir.cast(fixed_point.multiply(power, reciprocal), ir.INT64)
        whole = plus(fixed_point.shift(product, ir.cast(count, ir.INT64)), low)
        return ir.cast(prim("min", whole, like(whole, high)), dtype)

    inverse = builder.elementwise("reciprocal", reciprocal, [total, spare])
    return builder.elementwise("softmax", share, [powers, inverse, spare])


def byte_log_softmax(builder: ProgramBuilder, x: Value, scale: float, dtype: ir.DType) -> Value:
    """In 16ths below the top of `dtype`."""

    def code(exponent: Expr, log: Expr) -> Expr:
        steps = fixed_point.shift(prim("sub", exponent, log), like(log, 22))
        return ir.cast(saturated(plus(steps, dtype.limits[1]), dtype), dtype)

    gaps, exponents = _gaps(builder, x), _exponents(scale)
    _, total = _powers(builder, gaps, exponents)
    log = builder.elementwise("log", formula(fixed_point.logarithm), [total])
    least = np.maximum(exponents, -17 << 26)  # which gives the lowest code, and can't overflow
    own = quantizing.looked_up(builder, least.astype(np.int32), gaps)
    return builder.elementwise("log_softmax", code, [own, log])


def short_softmax(builder: ProgramBuilder, x: Value, scale: float) -> Value:
    """Powers come from one table, over -10 to 0, and the reciprocal of their sum from another."""
    unit = 1 / 65535
    places = Multiplier.of(scale / (10 * unit)).times(-np.arange(1 << 16)) + 32767
    table = curves.sampled(np.exp, 10 * unit, 32767, 2 * unit)[places.clip(-32768, 32767)]
    powers = quantizing.looked_up(builder, table, _gaps(builder, x)).cast(ir.INT32)
    total = layers.folded(builder, "add", powers, [x.rank - 1])
    spare = builder.elementwise("headroom", fixed_point.leading_zeros, [total])

    def place(total: Datum, spare: Datum) -> Datum:
        whole = ((total << spare - 1 >> 13) + 1 >> 1) - (3 << 15)
        return Datum(saturated(whole.expr, INT16)).astype(INT16)

    def share(power: Datum, reciprocal: Datum, spare: Datum) -> Datum:
        return ((power * reciprocal >> 30 - spare) + 1 >> 1).clip(0, 32767).astype(INT16)

    reciprocals = curves.sampled(lambda x: 1 / (1 + x), unit, -32768, 2 * unit)
    scaled = builder.elementwise("normalise", formula(place), [total, spare])
    inverse = quantizing.looked_up(builder, reciprocals, scaled).cast(ir.INT32)
    return builder.elementwise("softmax", formula(share), [powers, inverse, spare])


def l2_normalised(builder: Builder, codes: Value, dtype: ir.DType, *, is_signed: bool) -> Value:
    """From bytes less their zero point, to 128ths about the middle of `dtype`."""
    squares = layers.folded(builder, "add", codes.mapped(layers.square), [codes.rank - 1])

    def rule(a: Expr, fraction: Expr, right: Expr) -> Expr:
        # For int8 LiteRT nets the two shifts, which rounds otherwise.
        both = prim("min", right, like(a, 7 * is_signed))
        left, right = prim("sub", like(a, 7), both), prim("sub", right, both)
        scaled = fixed_point.scaled(a, fraction, left, right)
        return ir.cast(saturated(plus(scaled, 128 + dtype.limits[0]), dtype), dtype)

    roots = quantizing.inverse_roots(builder, squares)
    return builder.elementwise("normalize", rule, [codes, *roots])


@dataclass(frozen=True, kw_only=True)
class IntegerLstmCell(LstmCell):
    """Gates are 16-bit numbers, and the output is an int32. All are held in int32s."""

    cell_exponent: int  # the cell's scale is this power of two
    output_scale: float

    def _sum(self, a: Expr, b: Expr) -> Expr:
        return saturated(prim("add", a, b), INT16)

    def _rescaled(self, x: Value, factor: float) -> Value:
        """LiteRT has its factors in single precision."""
        return quantizing.rescaled(self.builder, x, np.float64(np.float32(factor)))

    def _opened(self, kind: int, x: Value, cell: Value) -> Value:
        gate = self.gates[kind]
        if gate.peephole:
            seen = self._map(_MULTIPLY, cell.cast(ir.INT32), gate.peephole.cast(ir.INT32))
            x = self._map(self._sum, x, self._rescaled(seen, gate.peephole_factor))
        x = self._normalised(x, *gate.norm, np.float32(gate.norm_scale)) if gate.norm else x
        table = fixed_point.tanh_table(3) if kind == CELL else fixed_point.logistic_table()
        return quantizing.looked_up(self.builder, table, x.cast(INT16)).cast(ir.INT32)

    def _normalised(self, x: Value, weights: Value, bias: Value, scale: np.float32) -> Value:
        builder, count, wide = self.builder, ir.constant(x.shape[-1]), x.cast(ir.INT64)
        assert count
        total = layers.folded(builder, "add", wide, [x.rank - 1])
        squares = layers.folded(builder, "add", self._map(layers.square, wide), [x.rank - 1])
        mean = self._map(formula(lambda total: total * 1024 / count), total)

        def variance(squares: Datum, mean: Datum) -> Datum:
            found = ((squares * (2**20 // count) - mean * mean) / 2**20).astype(ir.INT32)
            return (found < 1).where(max(1, min(int(10000 * scale), 2**31 - 1)), found)

        spread = self._map(formula(variance), squares, mean)
        fraction, right = quantizing.inverse_roots(builder, spread)

        def weighted(x: Datum, mean: Datum, fraction: Datum, right: Datum) -> Datum:
            gap = (x * 1024 - mean.astype(ir.INT32)).expr
            return Datum(fixed_point.shift(fixed_point.multiply(gap, fraction.expr), right.expr))

        def rounded(x: Datum, weight: Datum, bias: Datum) -> Datum:
            total = (x * weight + bias).astype(ir.INT64)
            return ((total + (total > 0).where(total.like(512), -512)) / 1024).astype(ir.INT32)

        x = self._map(formula(weighted), x, mean, fraction, right)
        x = self._map(formula(rounded), x, weights.cast(ir.INT32), bias)
        return self._map(partial(saturated, dtype=INT16), self._rescaled(x, float(scale * 2**12)))

    def _updated(self, cell: Value, forget: Value, new: Value, entering: Value | None) -> Value:
        def product(a: Expr, b: Expr, bits: int) -> Expr:
            exact = fixed_point.shift(_MULTIPLY(a, b), like(a, bits))
            return ir.cast(ir.cast(exact, INT16), ir.INT32)

        def update(c: Expr, f: Expr, g: Expr, i: Expr) -> Expr:
            return self._sum(product(c, f, 15), product(g, i, 30 + self.cell_exponent))

        entering = entering or forget.mapped(formula(lambda f: 32767 - f))
        total = self._map(update, cell.cast(ir.INT32), forget, new, entering)
        return within(self.builder, total, self.limit).cast(INT16)

    def _output(self, cell: Value, leaving: Value) -> Value:
        table = fixed_point.tanh_table(15 + self.cell_exponent)
        squashed = quantizing.looked_up(self.builder, table, cell).cast(ir.INT32)
        return self._rescaled(self._map(_MULTIPLY, squashed, leaving), 2**-30 / self.output_scale)
