"""The LSTM layer that PyTorch hands over whole. Its other recurrent layers come written out."""

from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.ops.products import linear
from einloom.frontends.torch.table import implements
from einloom.ir import Expr, prim
from einloom.ops import arranging
from einloom.ops.formulas.special import expit
from einloom.ops.values import ONE, Value


def _next_cell(cell: Expr, admit: Expr, keep: Expr, new: Expr) -> Expr:
    return prim("add", prim("mul", expit(keep), cell), prim("mul", expit(admit), prim("tanh", new)))


@implements("mkldnn_rnn_layer")
def _lstm(graph: Graph, x: Value, *args: Any) -> tuple[Value, Value, Value, None]:
    """`x` is (steps, batch, features)."""
    input_weight, own_weight, input_bias, own_bias, hidden, cell, reverse = args[:7]
    has_biases, steps, width = args[11], ir.constant(x.shape[0]), hidden.shape[-1]
    if steps is None or args[-1] or graph.uses(3):
        raise Unsupported("in training" if steps else "for a number of steps that changes")
    driven = linear(graph, x, input_weight, input_bias if has_biases else None)
    hidden, cell = (graph.reshape(widened(s), (ONE, x.shape[1], width)) for s in (hidden, cell))
    outputs = {}
    for step in range(steps)[:: -1 if reverse else 1]:
        fed_back = linear(graph, hidden, own_weight, own_bias if has_biases else None)
        gates = graph.apply(
            "add", fed_back, arranging.strided(driven, 0, ir.as_index(step), 1, ONE)
        )
        *inner, show = (arranging.strided(gates, 2, width * n, 1, width) for n in range(4))
        cell = graph.map(_next_cell, cell, *inner)
        hidden = graph.map(lambda a, b: prim("mul", expit(a), prim("tanh", b)), show, cell)
        outputs[step] = hidden
    return arranging.concatenated(graph, [outputs[n] for n in range(steps)], 0), hidden, cell, None
