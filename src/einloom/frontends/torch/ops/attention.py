"""Attention, and the transformer layers that PyTorch hands over as one operator."""

import math
from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import Graph, Number, scalar, widened
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.ops.norms import layer_norm
from einloom.frontends.torch.ops.products import linear, matmul
from einloom.frontends.torch.ops.views import swapped
from einloom.frontends.torch.table import implements
from einloom.ops import arranging, layers
from einloom.ops.formulas import activations
from einloom.ops.formulas.ufuncs import rsqrt
from einloom.ops.values import ONE, Value

_PADDING_MASK = 1  # a `mask_type`: the mask is (batch, keys)


def _scaled(graph: Graph, x: Value, depth: ir.Expr, scale: Number | None) -> Value:
    usual = rsqrt(scalar(depth, ir.FLOAT64))
    return graph.apply("mul", x, usual if scale is None else scale)


def _scores(graph: Graph, query: Value, key: Value, scale: Number | None) -> Value:
    return _scaled(graph, matmul(graph, query, swapped(graph, key, -2, -1)), key.shape[-1], scale)


def _hiding(graph: Graph, scores: Value, hidden: Value) -> Value:
    nothing = scalar(-math.inf, scores.dtype)
    return graph.elementwise("mask", lambda a, b: ir.select(b, nothing, a), [scores, hidden])


def _grouped(graph: Graph, key: Value, *arrays: Value) -> list[Value]:
    """If several query heads share each key, the axis of heads becomes two."""
    groups = key.shape[1]
    if all(x.shape[1] is groups for x in arrays):
        return [key, *arrays]
    return [
        graph.reshape(
            x,
            (
                x.shape[0],
                groups,
                ONE if x.shape[1] is groups else x.shape[1] // groups,
                *x.shape[2:],
            ),
        )
        for x in (key, *arrays)
    ]


def _masked_scores(
    graph: Graph,
    query: Value,
    key: Value,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: Number | None = None,
) -> Value:
    if dropout:
        raise Unsupported("with dropout")
    shape = (*query.shape[:3], key.shape[2])
    key, query = _grouped(graph, key, query)
    scores = _scores(graph, query, key, scale)
    if is_causal:
        scores = _hiding(graph, scores, Value(ir.BOOL, scores.shape[-2:], lambda p: ir.less(*p)))
    if attn_mask is not None:
        scores = graph.apply(
            "add", scores, graph.reshape(graph.broadcast(attn_mask, shape), scores.shape)
        )
    return scores


@implements("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    graph: Graph, query: Value, key: Value, value: Value, *args: Any, **kwargs: Any
) -> tuple[Value, Value]:
    """Each is (batch, heads, tokens, depth)."""
    scores = _masked_scores(graph, query, key, *args, **kwargs)
    weights, logarithm = layers.masked_softmax(graph, scores, scores.rank - 1)
    return matmul(graph, weights, _grouped(graph, value, query)[0]), logarithm


@implements("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_gradients(graph: Graph, *args: Any, **kwargs: Any) -> tuple[Value, Value, Value]:
    def over_queries(left: Value, right: Value) -> Value:
        product = matmul(graph, swapped(graph, left, -2, -1), right)
        return product if product.rank == 4 else layers.folded(graph, "add", product, [2])

    gradient, query, key, value, output, logarithm, *rest = args
    scores = _masked_scores(graph, query, key, *rest, **kwargs)
    below = graph.apply("sub", scores, graph.reshape(logarithm, (*scores.shape[:-1], ONE)))
    weights = graph.apply("exp", below)
    key, value, query, gradient, output = _grouped(graph, key, value, query, gradient, output)
    of_weights = matmul(graph, gradient, swapped(graph, value, -2, -1))
    usual = layers.folded(
        graph, "add", graph.apply("mul", widened(gradient), output), [key.rank - 1]
    )
    of_scores = graph.apply("mul", weights, graph.apply("sub", of_weights, usual))
    of_scores = _scaled(graph, of_scores, key.shape[-1], kwargs.get("scale"))
    return (
        matmul(graph, of_scores, key),
        over_queries(of_scores, query),
        over_queries(weights, gradient),
    )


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
        return swapped(graph, graph.reshape(linear(graph, x, *own), shape), 1, 2)

    queries, keys, values = map(projected, range(3), (query, key, value))
    scores = _scores(graph, queries, keys, None)
    if mask is not None:
        if mask_type == _PADDING_MASK and mask.rank == 2:
            mask = graph.reshape(mask, (mask.shape[0], ONE, ONE, mask.shape[1]))
        scores = _hiding(graph, scores, mask.cast(ir.BOOL))
    weights = layers.softmax(graph, scores, 3)
    mixed = graph.reshape(swapped(graph, matmul(graph, weights, values), 1, 2), query.shape)
    shown = layers.mean(graph, weights, [1]) if average_weights else weights
    return linear(graph, mixed, out_weight, out_bias), shown


@implements("_transformer_encoder_layer_fwd")
def _encoder_layer(graph: Graph, x: Value, *args: Any) -> Value:
    width, heads, in_weight, in_bias, out_weight, out_bias, use_gelu, norm_first, eps = args[:9]
    projections = in_weight, in_bias, out_weight, out_bias
    first_norm, second_norm, widening, narrowing = (args[n : n + 2] for n in range(9, 17, 2))
    mask, mask_type = (*args[17:], None, None)[:2]

    def attend(y: Value) -> Value:
        return _multi_head(
            graph, y, y, y, width, heads, *projections, mask, False, False, mask_type
        )[0]

    def feed_forward(y: Value) -> Value:
        activation = activations.gelu if use_gelu else activations.relu
        return linear(graph, graph.map(activation, linear(graph, y, *widening)), *narrowing)

    def normalised(y: Value, weight: Value, bias: Value) -> Value:
        return layer_norm(graph, y, y.shape[-1:], weight, bias, eps)[0]

    x = widened(x)
    for step, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = graph.apply("add", x, step(normalised(x, *norm)))
        else:
            x = normalised(graph.apply("add", x, step(x)), *norm)
    return x
