"""Attention, and the transformer layers that PyTorch hands over as one operator."""

import math
from typing import Any

from einloom import ir
from einloom.frontends import arranging, layers
from einloom.frontends.formulas import activations
from einloom.frontends.torch.graph import Graph, Number, scalar, widened
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.ops.norms import layer_norm, masked_softmax
from einloom.frontends.torch.ops.products import matmul
from einloom.frontends.torch.ops.views import swapped
from einloom.frontends.torch.table import implements
from einloom.frontends.values import ONE, Value

_PADDING_MASK = 1  # a `mask_type`: the mask is (batch, keys)


def _scores(graph: Graph, query: Value, key: Value, scale: Number | None) -> Value:
    if scale is None:
        depth = scalar(query.shape[-1], ir.FLOAT64)
        scale = ir.prim("div", scalar(1, ir.FLOAT64), ir.prim("sqrt", depth))
    return graph.apply("mul", matmul(graph, query, swapped(graph, key, -2, -1)), scale)


def _hiding(graph: Graph, scores: Value, hidden: Value) -> Value:
    nothing = scalar(-math.inf, scores.dtype)
    return graph.elementwise("mask", lambda a, b: ir.select(b, nothing, a), [scores, hidden])


@implements("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    graph: Graph,
    query: Value,
    key: Value,
    value: Value,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: Number | None = None,
) -> tuple[Value, Value]:
    """Each is (batch, heads, tokens, depth). A group of query heads may share a key and value."""
    if dropout:
        raise Unsupported("with dropout")
    batch, heads, tokens, _ = query.shape
    if attn_mask is not None:
        attn_mask = graph.broadcast(attn_mask, (batch, heads, tokens, key.shape[2]))
    if (groups := key.shape[1]) is not heads:
        split = (batch, groups, heads // groups)
        query = graph.reshape(query, (*split, *query.shape[2:]))
        attn_mask = attn_mask and graph.reshape(attn_mask, (*split, *attn_mask.shape[2:]))
        key, value = (graph.reshape(x, (*x.shape[:2], ONE, *x.shape[2:])) for x in (key, value))
    scores = _scores(graph, query, key, scale)
    if is_causal:
        scores = _hiding(graph, scores, Value(ir.BOOL, scores.shape[-2:], lambda p: ir.less(*p)))
    if attn_mask is not None:
        scores = graph.apply("add", scores, attn_mask)
    weights, logarithm = masked_softmax(graph, scores, scores.rank - 1)
    return matmul(graph, weights, value), logarithm


def _linear(graph: Graph, x: Value, weight: Value, bias: Value) -> Value:
    return graph.apply("add", matmul(graph, x, swapped(graph, weight)), bias)


@implements("_native_multi_head_attention")
def _multi_head(
    graph: Graph,
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    in_weight: Value,
    in_bias: Value,
    out_weight: Value,
    out_bias: Value,
    mask: Value | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Value, Value]:
    def projected(number: int, x: Value) -> Value:
        start, length = ir.as_index(number * width), ir.as_index(width)
        own = [arranging.strided(whole, 0, start, 1, length) for whole in (in_weight, in_bias)]
        shape = (*x.shape[:2], ir.as_index(heads), length // heads)
        return swapped(graph, graph.reshape(_linear(graph, x, *own), shape), 1, 2)

    queries, keys, values = map(projected, range(3), (query, key, value))
    scores = _scores(graph, queries, keys, None)
    if mask is not None:
        if mask_type == _PADDING_MASK and mask.rank == 2:
            mask = graph.reshape(mask, (mask.shape[0], ONE, ONE, mask.shape[1]))
        scores = _hiding(graph, scores, mask.cast(ir.BOOL))
    weights = layers.softmax(graph, scores, 3)
    mixed = graph.reshape(swapped(graph, matmul(graph, weights, values), 1, 2), query.shape)
    shown = layers.mean(graph, weights, [1]) if average_weights else weights
    return _linear(graph, mixed, out_weight, out_bias), shown


@implements("_transformer_encoder_layer_fwd")
def _encoder_layer(graph: Graph, x: Value, *args: Any) -> Value:
    heads, (use_gelu, norm_first, eps) = args[:6], args[6:9]
    first_norm, second_norm, widening, narrowing = (args[n : n + 2] for n in range(9, 17, 2))
    mask, mask_type = (*args[17:], None, None)[:2]

    def attend(y: Value) -> Value:
        return _multi_head(graph, y, y, y, *heads, mask, False, False, mask_type)[0]

    def feed_forward(y: Value) -> Value:
        activation = activations.gelu if use_gelu else activations.relu
        return _linear(graph, graph.map(activation, _linear(graph, y, *widening)), *narrowing)

    def normalised(y: Value, weight: Value, bias: Value) -> Value:
        return layer_norm(graph, y, y.shape[-1:], weight, bias, eps)[0]

    x = widened(x)
    for step, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = graph.apply("add", x, step(normalised(x, *norm)))
        else:
            x = normalised(graph.apply("add", x, step(x)), *norm)
    return x
