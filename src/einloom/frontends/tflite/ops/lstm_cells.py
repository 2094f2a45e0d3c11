"""The arithmetic of one step of an LSTM: in floats, and in LiteRT's integers to the bit."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.tflite.node import Node, NodeOperand, require
from einloom.frontends.tflite.ops.recurrent import (
    INT8,
    INT16,
    activated,
    as_floats,
    integer_products,
    numbers,
    real_products,
    saturated,
)
from einloom.frontends.tflite.quantized import scale_of, zero_of
from einloom.ir import Expr, prim
from einloom.ir.formula import Datum, Formula, call, formula
from einloom.ir.records import record
from einloom.ops import fixed_point, layers, quantizing
from einloom.ops.fixed_point import plus
from einloom.ops.formulas.activations import clip
from einloom.ops.formulas.special import expit
from einloom.ops.formulas.ufuncs import like
from einloom.ops.values import Value

INPUT, FORGET, CELL, OUTPUT = range(4)
_ADD, _MULTIPLY = partial(prim, "add"), partial(prim, "mul")


@record
class Gate:
    kind: int
    from_input: NodeOperand
    from_hidden: NodeOperand
    bias: NodeOperand
    peephole: NodeOperand | None
    norm: NodeOperand | None

    @property
    def first_bias(self) -> np.ndarray:
        """A norm would take it out again, so there it comes afterwards."""
        return np.zeros_like(numbers(self.bias)) if self.norm else numbers(self.bias)


@record
class RealCell:
    node: Node
    gates: Sequence[Gate]
    projection: NodeOperand | None
    projection_bias: NodeOperand | None

    def map(self, rule: Formula, *operands: Value) -> Value:
        return self.node.builder.elementwise("lstm", rule, operands)

    def from_input(self, x: Value) -> Value:
        """What all the gates, side by side, take from the input."""
        bias = self.node.builder.array(np.concatenate([gate.first_bias for gate in self.gates]))
        products = real_products(self.node, x, [gate.from_input for gate in self.gates])
        return self.map(_ADD, products, bias)

    def from_hidden(self, hidden: Value) -> Value:
        return real_products(self.node, hidden, [gate.from_hidden for gate in self.gates])

    def opening(self, gate: Gate, given: Value, recalled: Value, cell: Value) -> Value:
        node, x = self.node, self.map(_ADD, given, recalled)
        if gate.peephole:
            x = self.map(
                formula(lambda x, c, w: x + c * w), x, cell, as_floats(node, gate.peephole)
            )
        if gate.norm:
            mean, variance = layers.moments(node.builder, x, [1])
            normal = formula(lambda x, m, v, w, b: (x - m) * (1 / call("sqrt", v + 1e-8)) * w + b)
            x = self.map(normal, x, mean, variance, gate.norm.value, gate.bias.value)
        return self.map(partial(activated, node) if gate.kind == CELL else expit, x)

    def updated(self, cell: Value, forget: Value, new: Value, entering: Value | None) -> Value:
        entering = entering or forget.mapped(formula(lambda f: 1 - f))
        total = self.map(formula(lambda c, f, g, i: c * f + g * i), cell, forget, new, entering)
        return self._within(total, self.node.options.cell_clip)

    def hidden(self, cell: Value, leaving: Value) -> Value:
        x = self.map(lambda c, o: _MULTIPLY(o, activated(self.node, c)), cell, leaving)
        if self.projection is None:
            return x
        x = real_products(self.node, x, [self.projection])
        x = self.map(_ADD, x, self.projection_bias.value) if self.projection_bias else x
        return self._within(x, self.node.options.projection_clip)

    def _within(self, x: Value, limit: float) -> Value:
        return self.map(lambda each: clip(each, -limit, limit), x) if limit > 0 else x


@record
class IntegerCell(RealCell):
    """Gates are 16-bit numbers, held in int32s. Factors are in single precision, as in LiteRT."""

    input: NodeOperand
    hidden_state: NodeOperand
    cell_state: NodeOperand

    @property
    def _cell_exponent(self) -> int:
        exact = math.log2(scale_of(self.cell_state))
        is_power = abs(exact - round(exact)) < 1e-3 and -15 <= round(exact) <= -9
        require(is_power, "the scale of its cell must be a power of two, from 2**-15 to 2**-9")
        return round(exact)

    def _scale(self, gate: Gate) -> np.float32:
        return scale_of(self.node.intermediates[gate.kind]) if gate.norm else np.float32(2**-12)

    def _products(
        self, x: Value, of: NodeOperand, parts: Sequence[NodeOperand], bias: np.ndarray | int
    ) -> Value:
        pairs = zip(parts, self.gates, strict=True)
        factors = [scale_of(part) * scale_of(of) / self._scale(gate) for part, gate in pairs]
        weights, each = np.concatenate(list(map(numbers, parts))), parts[0].shape[0]
        return integer_products(self.node, x, zero_of(of), weights, bias, np.repeat(factors, each))

    def from_input(self, x: Value) -> Value:
        bias = np.concatenate([gate.first_bias for gate in self.gates])
        exact = self._products(x, self.input, [gate.from_input for gate in self.gates], bias)
        return self.map(_short, exact)

    def from_hidden(self, hidden: Value) -> Value:
        parts = [gate.from_hidden for gate in self.gates]
        return self._products(hidden, self.hidden_state, parts, 0)

    def _rescaled(self, x: Value, factor: float | np.float32) -> Value:
        return quantizing.rescaled(self.node.builder, x, np.float64(np.float32(factor)))

    def opening(self, gate: Gate, given: Value, recalled: Value, cell: Value) -> Value:
        x = self.map(_short_sum, given, recalled)
        if gate.peephole:
            seen = self.map(_MULTIPLY, cell.cast(ir.INT32), gate.peephole.value.cast(ir.INT32))
            factor = 2.0**self._cell_exponent * float(scale_of(gate.peephole))
            x = self.map(_short_sum, x, self._rescaled(seen, factor / float(self._scale(gate))))
        x = self._normalised(x, gate.norm, gate.bias.value) if gate.norm else x
        table = fixed_point.tanh_table(3) if gate.kind == CELL else fixed_point.logistic_table()
        return quantizing.looked_up(self.node.builder, table, x.cast(INT16)).cast(ir.INT32)

    def _normalised(self, x: Value, weights: NodeOperand, bias: Value) -> Value:
        builder, count, scale = self.node.builder, weights.shape[0], scale_of(weights)
        wide = x.cast(ir.INT64)
        total = layers.folded(builder, "add", wide, [1])
        squares = layers.folded(builder, "add", self.map(_MULTIPLY, wide, wide), [1])
        mean = self.map(formula(lambda total: total * 1024 / count), total)

        def variance(squares: Datum, mean: Datum) -> Datum:
            found = ((squares * (2**20 // count) - mean * mean) / 2**20).astype(ir.INT32)
            return (found < 1).where(max(1, min(int(10000 * scale), 2**31 - 1)), found)

        spread = self.map(formula(variance), squares, mean)
        fraction, right = quantizing.inverse_roots(builder, spread)

        def weighted(x: Datum, mean: Datum, fraction: Datum, right: Datum) -> Datum:
            gap = (x * 1024 - mean.astype(ir.INT32)).expr
            return Datum(fixed_point.shift(fixed_point.multiply(gap, fraction.expr), right.expr))

        def rounded(x: Datum, weight: Datum, bias: Datum) -> Datum:
            total = (x * weight + bias).astype(ir.INT64)
            return ((total + (total > 0).where(total.like(512), -512)) / 1024).astype(ir.INT32)

        x = self.map(formula(weighted), x, mean, fraction, right)
        x = self.map(formula(rounded), x, weights.value.cast(ir.INT32), bias)
        return self.map(_short, self._rescaled(x, scale * 2**12))

    def updated(self, cell: Value, forget: Value, new: Value, entering: Value | None) -> Value:
        def product(a: Expr, b: Expr, bits: int) -> Expr:
            exact = fixed_point.shift(_MULTIPLY(a, b), like(a, bits))
            return ir.cast(ir.cast(exact, INT16), ir.INT32)

        def update(c: Expr, f: Expr, g: Expr, i: Expr) -> Expr:
            return _short_sum(product(c, f, 15), product(g, i, 30 + self._cell_exponent))

        entering = entering or forget.mapped(formula(lambda f: 32767 - f))
        total = self.map(update, cell.cast(ir.INT32), forget, new, entering)
        limit = _steps(self.node.options.cell_clip, scale_of(self.cell_state), INT16)
        return self._within(total, limit).cast(INT16)

    def hidden(self, cell: Value, leaving: Value) -> Value:
        node, between = self.node, self.node.intermediates[4]
        table = fixed_point.tanh_table(15 + self._cell_exponent)
        squashed = quantizing.looked_up(node.builder, table, cell).cast(ir.INT32)
        x = self._rescaled(
            self.map(_MULTIPLY, squashed, leaving), 2**-30 / float(scale_of(between))
        )
        zero = -zero_of(between) if self.projection else zero_of(between)
        x = self.map(lambda each: ir.cast(saturated(plus(each, zero), INT8), INT8), x)
        if self.projection is None:
            return x
        bias = numbers(self.projection_bias) if self.projection_bias else 0
        factor = scale_of(self.projection) * scale_of(between) / scale_of(self.hidden_state)
        x = integer_products(node, x, zero, numbers(self.projection), bias, factor)
        x = self.map(lambda each: saturated(plus(each, zero_of(self.hidden_state)), INT8), x)
        limit = _steps(node.options.projection_clip, scale_of(node.output), INT8)
        return self._within(x, limit).cast(INT8)


def _short(x: Expr) -> Expr:
    return saturated(x, INT16)


def _short_sum(a: Expr, b: Expr) -> Expr:
    return _short(_ADD(a, b))


def _steps(limit: float, scale: np.float32, dtype: ir.DType) -> int:
    return int(min(float(np.float32(limit) / scale), dtype.limits[1])) if limit > 0 else 0
