"""An LSTM's weights and scales, as the products and the cell of `ops.recurrent`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.tflite.node import Node, NodeOperand, require
from einloom.frontends.tflite.ops.recurrent import (
    activated,
    as_floats,
    biased,
    integer_products,
    numbers,
    real_products,
)
from einloom.frontends.tflite.quantized import scale_of, zero_of
from einloom.ops.fixed_point import INT8, INT16, plus, saturated
from einloom.ops.integer_layers import IntegerLstmCell
from einloom.ops.recurrent import Gate, LstmCell, within
from einloom.ops.values import Value


@dataclass(frozen=True)
class GateWeights:
    from_input: NodeOperand
    from_hidden: NodeOperand
    bias: NodeOperand
    peephole: NodeOperand | None
    norm: NodeOperand | None

    @property
    def first_bias(self) -> np.ndarray:
        """A norm would take it out again, so there it comes afterwards."""
        return np.zeros_like(numbers(self.bias)) if self.norm else numbers(self.bias)

    @property
    def norm_and_bias(self) -> tuple[Value, Value] | None:
        return (self.norm.value, self.bias.value) if self.norm else None


@dataclass(frozen=True)
class RealWeights:
    node: Node
    gates: Mapping[int, GateWeights]
    projection: NodeOperand | None
    projection_bias: NodeOperand | None

    @property
    def _biases(self) -> np.ndarray:
        return np.concatenate([gate.first_bias for gate in self.gates.values()])

    def cell(self) -> LstmCell:
        node = self.node
        gates = {
            kind: Gate(
                as_floats(node, gate.peephole) if gate.peephole else None, gate.norm_and_bias
            )
            for kind, gate in self.gates.items()
        }
        return LstmCell(node.builder, gates, partial(activated, node), node.options.cell_clip)

    def driven(self, x: Value) -> Value:
        products = real_products(self.node, x, [gate.from_input for gate in self.gates.values()])
        return biased(self.node, products, self.node.builder.array(self._biases))

    def fed_back(self, hidden: Value) -> Value:
        return real_products(self.node, hidden, [gate.from_hidden for gate in self.gates.values()])

    def projected(self, x: Value) -> Value:
        if self.projection is None:
            return x
        x = real_products(self.node, x, [self.projection])
        x = biased(self.node, x, self.projection_bias.value) if self.projection_bias else x
        return within(self.node.builder, x, self.node.options.projection_clip)


@dataclass(frozen=True)
class IntegerWeights(RealWeights):
    input: NodeOperand
    hidden_state: NodeOperand
    cell_state: NodeOperand

    def _scale(self, kind: int) -> np.float32:
        is_normed = self.gates[kind].norm
        return scale_of(self.node.intermediates[kind]) if is_normed else np.float32(2**-12)

    def cell(self) -> LstmCell:
        node, exact = self.node, math.log2(scale_of(self.cell_state))
        is_power = abs(exact - round(exact)) < 1e-3 and -15 <= round(exact) <= -9
        require(is_power, "the scale of its cell must be a power of two, from 2**-15 to 2**-9")

        def gate(kind: int, weights: GateWeights) -> Gate:
            peephole, norm = (
                float(scale_of(x)) if x else 1 for x in (weights.peephole, weights.norm)
            )
            factor = 2.0 ** round(exact) * peephole / float(self._scale(kind))
            seen = weights.peephole.value if weights.peephole else None
            return Gate(seen, weights.norm_and_bias, factor, norm)

        return IntegerLstmCell(
            node.builder,
            {kind: gate(kind, weights) for kind, weights in self.gates.items()},
            limit=_steps(node.options.cell_clip, scale_of(self.cell_state), INT16),
            cell_exponent=round(exact),
            output_scale=float(scale_of(node.intermediates[4])),
        )

    def _products(
        self, x: Value, of: NodeOperand, parts: Sequence[NodeOperand], bias: np.ndarray | int
    ) -> Value:
        pairs = zip(parts, self.gates, strict=True)
        factors = [scale_of(part) * scale_of(of) / self._scale(kind) for part, kind in pairs]
        weights, each = np.concatenate(list(map(numbers, parts))), parts[0].shape[0]
        return integer_products(self.node, x, zero_of(of), weights, bias, np.repeat(factors, each))

    def driven(self, x: Value) -> Value:
        parts = [gate.from_input for gate in self.gates.values()]
        return self._saturated(self._products(x, self.input, parts, self._biases), 0, INT16)

    def fed_back(self, hidden: Value) -> Value:
        parts = [gate.from_hidden for gate in self.gates.values()]
        return self._products(hidden, self.hidden_state, parts, 0)

    def projected(self, x: Value) -> Value:
        node, between = self.node, self.node.intermediates[4]
        zero = -zero_of(between) if self.projection else zero_of(between)
        x = node.builder.elementwise(
            "lstm", lambda a: ir.cast(saturated(plus(a, zero), INT8), INT8), [x]
        )
        if self.projection is None:
            return x
        bias = numbers(self.projection_bias) if self.projection_bias else 0
        factor = scale_of(self.projection) * scale_of(between) / scale_of(self.hidden_state)
        x = integer_products(node, x, zero, numbers(self.projection), bias, factor)
        limit = _steps(node.options.projection_clip, scale_of(node.output), INT8)
        x = self._saturated(x, zero_of(self.hidden_state), INT8)
        return within(node.builder, x, limit).cast(INT8)

    def _saturated(self, x: Value, zero: int, dtype: ir.DType) -> Value:
        return self.node.builder.elementwise("lstm", lambda a: saturated(plus(a, zero), dtype), [x])


def _steps(limit: float, scale: np.float32, dtype: ir.DType) -> int:
    return int(min(float(np.float32(limit) / scale), dtype.limits[1])) if limit > 0 else 0
