"""The LSTM layer that PyTorch hands over whole. Its other recurrent layers come written out."""

from collections.abc import Sequence
from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.ops.products import linear
from einloom.frontends.torch.table import implements
from einloom.ir import Expr, prim
from einloom.ops import arranging, control
from einloom.ops.formulas.special import expit
from einloom.ops.values import ONE, Value


def _next_cell(cell: Expr, admit: Expr, keep: Expr, new: Expr) -> Expr:
    return prim("add", prim("mul", expit(keep), cell), prim("mul", expit(admit), prim("tanh", new)))


@implements("mkldnn_rnn_layer")
def _lstm(graph: Graph, x: Value, *args: Any) -> tuple[Value | None, ...]:
    """`x` is (steps, batch, features)."""
    input_weight, own_weight, input_bias, own_bias, hidden, cell, reverse = args[:7]
    has_biases, (steps, batch, _), width = args[11], x.shape, hidden.shape[-1]
    if args[-1] or graph.uses(3):
        raise Unsupported("in training")
    driven = linear(graph, x, input_weight, input_bias if has_biases else None)
    trip = ir.Var("trip", low=0)
    step = steps - 1 - trip if reverse else trip

    def advance(state: Sequence[Value]) -> tuple[Value, Value, Value]:
        outputs, hidden, cell = state
        fed_back = linear(graph, hidden, own_weight, own_bias if has_biases else None)
        gates = graph.apply("add", fed_back, arranging.strided(driven, 0, step, 1, ONE))
        *inner, show = (arranging.strided(gates, 2, width * n, 1, width) for n in range(4))
        cell = graph.map(_next_cell, cell, *inner)
        hidden = graph.map(lambda a, b: prim("mul", expit(a), prim("tanh", b)), show, cell)
        return graph.overwrite(outputs, lambda at: (step, *at[1:]), hidden), hidden, cell

    hidden, cell = (graph.reshape(widened(s), (ONE, batch, width)) for s in (hidden, cell))
    outputs = Value.filled(ir.const(0, hidden.dtype), (steps, batch, width))
    final = control.repeat(graph, trip, ir.Range.below(steps), [outputs, hidden, cell], advance)
    return *final, None
