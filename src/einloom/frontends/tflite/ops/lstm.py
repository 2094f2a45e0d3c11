"""LSTMs: one product for the inputs of all the steps, and then a loop through time."""

from collections.abc import Sequence

from einloom import ir
from einloom.frontends.tflite.node import Build, Node, NodeOperand, require
from einloom.frontends.tflite.ops.lstm_weights import GateWeights, IntegerWeights, RealWeights
from einloom.frontends.tflite.ops.recurrent import weights_at
from einloom.frontends.tflite.ops.shapes import reshaped
from einloom.frontends.tflite.quantized import is_quantized
from einloom.ops.fixed_point import INT8, INT16
from einloom.ops.recurrent import FORGET, INPUT, OUTPUT, through_time
from einloom.ops.values import Value, with_item

# The places among the inputs. Those with one for each gate give the input gate's.
_FROM_INPUT, _FROM_HIDDEN, _BIASES, _NORMS = 1, 5, 12, 20
_PEEPHOLES = {INPUT: 9, FORGET: 10, OUTPUT: 11}
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = range(16, 20)


def _weights_of(node: Node, x: NodeOperand, batch: int) -> RealWeights:
    is_real, (cells, outputs) = not is_quantized(x), node.input(_FROM_HIDDEN + OUTPUT, rank=2).shape
    require(x.dtype is (ir.FLOAT32 if is_real else INT8), f"it can't take {x.dtype}")
    matrices = (INT8, ir.FLOAT32) if is_real else (INT8,)
    wide, short = (ir.FLOAT32, ir.FLOAT32) if is_real else (ir.INT32, INT16)

    def optional(place: int | None, shape: Sequence[int], *types: ir.DType) -> NodeOperand | None:
        return weights_at(node, place, shape, *types) if place and node.optional(place) else None

    gates = {
        kind: GateWeights(
            weights_at(node, _FROM_INPUT + kind, (cells, x.shape[-1]), *matrices),
            weights_at(node, _FROM_HIDDEN + kind, (cells, outputs), *matrices),
            weights_at(node, _BIASES + kind, (cells,), wide),
            optional(_PEEPHOLES.get(kind), (cells,), *(matrices if is_real else [short])),
            optional(_NORMS + kind, (cells,), short),
        )
        for kind in range(INPUT if node.optional(_FROM_INPUT) else FORGET, OUTPUT + 1)
    }
    projection = optional(_PROJECTION, (outputs, cells), *matrices)
    require(projection or outputs == cells, f"{cells} cells need a projection to give {outputs}")
    parts = node, gates, projection, optional(_PROJECTION_BIAS, (outputs,), wide)
    hidden = node.state(_HIDDEN, (batch, outputs), x.dtype)
    cell = node.state(_CELL, (batch, cells), short)
    if is_real:
        return RealWeights(*parts)
    require(
        len(node.intermediates) == 5, "in integers, only the kind with 16-bit gates is supported"
    )
    return IntegerWeights(*parts, x, hidden, cell)


def _lstm(node: Node) -> Value:
    builder, x, options = node.builder, node.input(0), vars(node.options)
    require(not options.get("kernel"), "its basic kernel is not supported")
    require(not options.get("diagonal"), "diagonal recurrent weights are not supported")
    require(len(x.shape) in (2, 3) and all(x.shape), f"its input can't have the shape {x.shape}")
    shape, axis = (1, *x.shape)[-3:], int(len(x.shape) == 3 and not options.get("time_major", True))
    batch = shape[1 - axis]
    weights = _weights_of(node, x, batch)
    unit, driven = weights.cell(), weights.driven(reshaped(node, x.value, shape))
    stored = [node.input(place) for place in (_HIDDEN, _CELL)]
    leading = with_item(shape[:2], axis, 1)
    starts = [reshaped(node, each.value, (*leading, each.size // batch)) for each in stored]

    def step(now: Value, hidden: Value, cell: Value) -> list[Value]:
        output, cell = unit.step(now, weights.fed_back(hidden), cell)
        return [weights.projected(output), cell]

    outputs, *states = through_time(builder, driven, starts, step, axis=axis)
    for place, old, new in zip((_HIDDEN, _CELL), stored, states, strict=True):
        node.assign(place, reshaped(node, new, old.shape))
    return reshaped(node, outputs, (*x.shape[:-1], stored[0].size // batch))


OPERATORS: dict[str, Build] = dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), _lstm)
