"""LSTMs: one product for the inputs of all the steps, and then a loop through time."""

from collections.abc import Sequence

from einloom import ir
from einloom.frontends.tflite.node import Build, Node, NodeOperand, as_shape, require
from einloom.frontends.tflite.ops.lstm_cells import (
    CELL,
    FORGET,
    INPUT,
    OUTPUT,
    Gate,
    IntegerCell,
    RealCell,
)
from einloom.frontends.tflite.ops.recurrent import INT8, INT16, weights_at
from einloom.frontends.tflite.ops.shapes import reshaped
from einloom.frontends.tflite.quantized import is_quantized
from einloom.ops import arranging, control
from einloom.ops.values import ZERO, Value

# The places among the inputs. Those with one for each gate give the input gate's.
_FROM_INPUT, _FROM_HIDDEN, _BIASES, _NORMS = 1, 5, 12, 20
_PEEPHOLES = {INPUT: 9, FORGET: 10, OUTPUT: 11}
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = range(16, 20)


def _cell_of(node: Node, x: NodeOperand, batch: int) -> RealCell:
    is_real, (cells, outputs) = not is_quantized(x), node.input(_FROM_HIDDEN + OUTPUT, rank=2).shape
    require(x.dtype is (ir.FLOAT32 if is_real else INT8), f"it can't take {x.dtype}")
    matrices = (INT8, ir.FLOAT32) if is_real else (INT8,)
    wide, short = (ir.FLOAT32, ir.FLOAT32) if is_real else (ir.INT32, INT16)

    def optional(place: int | None, shape: Sequence[int], *types: ir.DType) -> NodeOperand | None:
        return weights_at(node, place, shape, *types) if place and node.optional(place) else None

    gates = [
        Gate(
            kind,
            weights_at(node, _FROM_INPUT + kind, (cells, x.shape[-1]), *matrices),
            weights_at(node, _FROM_HIDDEN + kind, (cells, outputs), *matrices),
            weights_at(node, _BIASES + kind, (cells,), wide),
            optional(_PEEPHOLES.get(kind), (cells,), *(matrices if is_real else [short])),
            optional(_NORMS + kind, (cells,), short),
        )
        for kind in range(INPUT if node.optional(_FROM_INPUT) else FORGET, OUTPUT + 1)
    ]
    projection = optional(_PROJECTION, (outputs, cells), *matrices)
    require(projection or outputs == cells, f"{cells} cells need a projection to give {outputs}")
    parts = node, gates, projection, optional(_PROJECTION_BIAS, (outputs,), wide)
    hidden = node.state(_HIDDEN, (batch, outputs), x.dtype)
    cell = node.state(_CELL, (batch, cells), short)
    if is_real:
        return RealCell(*parts)
    require(
        len(node.intermediates) == 5, "in integers, only the kind with 16-bit gates is supported"
    )
    return IntegerCell(*parts, x, hidden, cell)


def _step(unit: RealCell, given: Value, hidden: Value, cell: Value) -> tuple[Value, Value]:
    recalled, size = unit.from_hidden(hidden), cell.shape[1]
    places = {gate.kind: place for place, gate in enumerate(unit.gates)}

    def opening(kind: int, cell: Value) -> Value:
        own = (arranging.strided(x, 1, size * places[kind], 1, size) for x in (given, recalled))
        return unit.opening(unit.gates[places[kind]], next(own), next(own), cell)

    entering = opening(INPUT, cell) if INPUT in places else None
    cell = unit.updated(cell, opening(FORGET, cell), opening(CELL, cell), entering)
    return unit.hidden(cell, opening(OUTPUT, cell)), cell


def _lstm(node: Node) -> Value:
    builder, x, options = node.builder, node.input(0), vars(node.options)
    require(not options.get("kernel"), "its basic kernel is not supported")
    require(not options.get("diagonal"), "diagonal recurrent weights are not supported")
    require(len(x.shape) in (2, 3) and all(x.shape), f"its input can't have the shape {x.shape}")
    order = (0, 1, 2) if options.get("time_major", True) or len(x.shape) == 2 else (1, 0, 2)
    sequence = reshaped(node, x.value, (1, *x.shape)[-3:])
    steps, batch = ((1, *x.shape)[-3:][axis] for axis in order[:2])
    unit = _cell_of(node, x, batch)
    given = arranging.transposed(unit.from_input(sequence), order)
    stored = [node.input(place) for place in (_HIDDEN, _CELL)]
    states = [reshaped(node, each.value, (batch, each.size // batch)) for each in stored]
    time, width = ir.Var("time") if steps > 1 else ZERO, stored[0].size // batch

    def advance(carried: Sequence[Value]) -> list[Value]:
        now = given.view(given.shape[1:], lambda at: (time, *at))
        hidden, cell = _step(unit, now, carried[0], carried[1])
        outputs = builder.overwrite(
            carried[2], lambda at: arranging.permuting(order)((time, *at)), hidden
        )
        return [hidden, cell, outputs]

    starts = [*states, Value.zeros(x.dtype, (*sequence.shape[:2], *as_shape([width])))]
    if isinstance(time, ir.Var):
        *states, outputs = control.repeat(
            builder, time, ir.Range.below(given.shape[0]), starts, advance
        )
    else:
        *states, outputs = advance(starts)
    for place, old, new in zip((_HIDDEN, _CELL), stored, states, strict=True):
        node.assign(place, reshaped(node, new, old.shape))
    return reshaped(node, outputs, (*x.shape[:-1], width))


OPERATORS: dict[str, Build] = dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), _lstm)
