"""Recurrent layers, as loops over their steps.

PyTorch hands an LSTM's layers over whole. It would write out each step of an RNN or a GRU, so
`keep_layers_whole` gives those an operator of ours.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decompositions

from einloom import ir
from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.ops.products import linear
from einloom.frontends.torch.table import implements
from einloom.ir import Expr, prim
from einloom.ops import arranging, control
from einloom.ops.formulas.special import expit
from einloom.ops.values import ONE, Value

_STEPS = {
    "gru": decompositions.gru_cell,
    "rnn_tanh": decompositions.rnn_cell(torch.tanh),
    "rnn_relu": decompositions.rnn_cell(torch.relu),
}


def keep_layers_whole(module: fx.GraphModule) -> None:
    """Changes the calls in one of Dynamo's graphs."""
    for kind in _STEPS:
        for node in module.graph.find_nodes(op="call_function", target=getattr(torch, kind)):
            node.target = _by_layers(kind)
            module.recompile()


def _by_layers(kind: str) -> Callable[..., Any]:
    def layer(
        x: Tensor, hidden: Tensor, weights: Sequence[Tensor], _: bool, reverse: bool = False
    ) -> Any:
        return torch.ops.einloom.recurrent_layer(x, hidden, weights, kind, reverse)

    def layers(x: Tensor, hidden: Tensor, weights: Any, *settings: Any) -> Any:
        is_packed = isinstance(weights, Tensor)  # the sizes of its batches come second
        if (
            is_packed
            or torch.is_autocast_enabled("cpu")
            or (torch.is_grad_enabled() and any(t.requires_grad for t in (x, hidden, *weights)))
        ):
            return getattr(torch, kind)(x, hidden, weights, *settings)
        grouped = decompositions.gather_params(weights, settings[0], False)
        outputs, last = decompositions._rnn_helper(x, hidden.unbind(0), grouped, *settings, layer)
        return outputs, torch.stack(last)

    return layers


def _eager_layer(
    x: Tensor, hidden: Tensor, weights: list[Tensor], kind: str, reverse: bool
) -> tuple[Tensor, Tensor]:
    has_biases = len(weights) > 2
    outputs, last = decompositions.one_layer_rnn(
        x, hidden, weights, has_biases, _STEPS[kind], reverse
    )
    return outputs, last


def _blank_layer(x: Tensor, hidden: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape[0], *hidden.shape), x.new_empty(hidden.shape)


torch.library.custom_op("einloom::recurrent_layer", _eager_layer, mutates_args=()).register_fake(
    _blank_layer
)


@implements("einloom::recurrent_layer")
def _rnn(
    graph: Graph, x: Value, hidden: Value, weights: Sequence[Value], kind: str, reverse: bool
) -> list[Value]:
    def advance(driven: Value, fed_back: Value, hidden: Value) -> list[Value]:
        if kind == "gru":
            gates = *_gates(driven, hidden, 3), *_gates(fed_back, hidden, 3)
            return [graph.map(_gated_update, hidden, *gates)]
        total = graph.apply("add", fed_back, driven)
        return [graph.apply("tanh", total) if kind == "rnn_tanh" else graph.apply("max", total, 0)]

    return _recurrence(graph, x, weights, [hidden], reverse, advance)


def _gated_update(hidden: Expr, *gates: Expr) -> Expr:
    """The gates are the input's three, and then the hidden state's."""
    reset, keep = (expit(prim("add", gates[n], gates[n + 3])) for n in range(2))
    new = prim("tanh", prim("add", gates[2], prim("mul", gates[5], reset)))
    return prim("add", prim("mul", prim("sub", hidden, new), keep), new)


@implements("mkldnn_rnn_layer")
def _lstm(graph: Graph, x: Value, *args: Any) -> tuple[Value | None, ...]:
    if args[-1] or graph.uses(3):
        raise Unsupported("in training")

    def advance(driven: Value, fed_back: Value, hidden: Value, cell: Value) -> list[Value]:
        *inner, show = _gates(graph.apply("add", fed_back, driven), hidden, 4)
        cell = graph.map(_next_cell, cell, *inner)
        return [graph.map(lambda a, b: prim("mul", expit(a), prim("tanh", b)), show, cell), cell]

    starts, reverse, has_biases = args[4:6], args[6], args[11]
    return *_recurrence(graph, x, args[: 4 if has_biases else 2], starts, reverse, advance), None


def _next_cell(cell: Expr, admit: Expr, keep: Expr, new: Expr) -> Expr:
    return prim("add", prim("mul", expit(keep), cell), prim("mul", expit(admit), prim("tanh", new)))


def _gates(joined: Value, hidden: Value, count: int) -> list[Value]:
    width = hidden.shape[-1]
    return [arranging.strided(joined, 2, width * n, 1, width) for n in range(count)]


def _recurrence(
    graph: Graph,
    x: Value,
    weights: Sequence[Value],
    starts: Sequence[Value],
    reverse: bool,
    advance: Callable[..., list[Value]],
) -> list[Value]:
    """Each step's hidden state, and then the last states. `x` is (steps, batch, features).

    `advance` takes the step's input and the hidden state, each through its weights, and then the
    states, of which the hidden one is first.
    """
    input_weight, own_weight, input_bias, own_bias = (*weights, None, None)[:4]
    assert input_weight and own_weight
    (steps, batch, _), width = x.shape, starts[0].shape[-1]
    driven = linear(graph, x, input_weight, input_bias)
    trip = ir.Var("trip", low=0)
    step = steps - 1 - trip if reverse else trip

    def one_step(carried: Sequence[Value]) -> list[Value]:
        outputs, *states = carried
        fed_back = linear(graph, states[0], own_weight, own_bias)
        states = advance(arranging.strided(driven, 0, step, 1, ONE), fed_back, *states)
        return [graph.overwrite(outputs, lambda at: (step, *at[1:]), states[0]), *states]

    states = [graph.reshape(widened(each), (ONE, batch, width)) for each in starts]
    outputs = Value.filled(ir.const(0, states[0].dtype), (steps, batch, width))
    return control.repeat(graph, trip, ir.Range.below(steps), [outputs, *states], one_step)
