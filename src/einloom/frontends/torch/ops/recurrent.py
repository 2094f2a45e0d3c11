"""Recurrent layers, as loops over their steps.

PyTorch hands an LSTM's layers over whole. It would write out each step of an RNN or a GRU, so
`keep_layers_whole` gives those an operator of ours.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._decomp import decompositions

from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.ops.products import linear
from einloom.frontends.torch.table import implements
from einloom.ops import recurrent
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
            return [recurrent.gru_step(graph, driven, fed_back, hidden)]
        total = graph.apply("add", fed_back, driven)
        return [graph.apply("tanh", total) if kind == "rnn_tanh" else graph.apply("max", total, 0)]

    return _recurrence(graph, x, weights, [hidden], reverse, advance)


@implements("mkldnn_rnn_layer")
def _lstm(graph: Graph, x: Value, *args: Any) -> tuple[Value | None, ...]:
    if args[-1] or graph.uses(3):
        raise Unsupported("in training")

    def advance(driven: Value, fed_back: Value, hidden: Value, cell: Value) -> Sequence[Value]:
        return unit.step(driven, fed_back, cell)

    unit = recurrent.LstmCell(graph, dict.fromkeys(range(4), recurrent.Gate()))
    starts, reverse, has_biases = args[4:6], args[6], args[11]
    return *_recurrence(graph, x, args[: 4 if has_biases else 2], starts, reverse, advance), None


def _recurrence(
    graph: Graph,
    x: Value,
    weights: Sequence[Value],
    starts: Sequence[Value],
    reverse: bool,
    advance: Callable[..., Sequence[Value]],
) -> list[Value]:
    """Each step's hidden state, and then the last states. `x` is (steps, batch, features).

    `advance` takes the step's input and the hidden state, each through its weights, and then the
    states, of which the hidden one is first.
    """
    input_weight, own_weight, input_bias, own_bias = (*weights, None, None)[:4]
    assert input_weight and own_weight

    def step(driven: Value, *states: Value) -> Sequence[Value]:
        return advance(driven, linear(graph, states[0], own_weight, own_bias), *states)

    driven = linear(graph, x, input_weight, input_bias)
    states = [graph.reshape(widened(s), (ONE, x.shape[1], starts[0].shape[-1])) for s in starts]
    return recurrent.through_time(graph, driven, states, step, reverse=reverse)
