"""Attention, and the transformer layers that PyTorch hands over as one operator."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import fx

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.torch.graph import Graph, Number, scalar, widened
from einloom.frontends.torch.nodes import Unsupported, example
from einloom.frontends.torch.ops.norms import layer_norm
from einloom.frontends.torch.ops.products import linear, matmul
from einloom.frontends.torch.ops.views import swapped
from einloom.frontends.torch.table import implements
from einloom.ops import arranging, layers
from einloom.ops.formulas import activations
from einloom.ops.formulas.ufuncs import rsqrt
from einloom.ops.values import ONE, ZERO, Indices, Value

_PADDING_MASK = 1  # a `mask_type`: the mask is (batch, keys)
_BANDS, _LONG = 4, 384  # four bands do 5/8 of the work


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


def unify_lengths(graph: fx.Graph) -> None:
    """PyTorch assumes as many values as keys. Asked, it guards that, and gives them one symbol."""
    flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
    for node in graph.find_nodes(op="call_function", target=flash):
        key, value = map(example, node.args[1:3])
        bool(key.shape[2] == value.shape[2])


class _Band(NamedTuple):
    """Some of the queries, and how many keys they can see."""

    start: ir.Expr
    height: ir.Expr
    keys: ir.Expr

    def rows(self, x: Value) -> Value:
        return (
            x if self.height is x.shape[2] else arranging.strided(x, 2, self.start, 1, self.height)
        )

    def seen(self, x: Value) -> Value:
        return x if self.keys is x.shape[2] else arranging.strided(x, 2, ZERO, 1, self.keys)


def _bands(
    query: Value, key: Value, dropout: float = 0, is_causal: bool = False, **named: Any
) -> list[_Band]:
    """Long causal attention goes in bands, each of which leaves out the keys after it."""
    if dropout:
        raise Unsupported("with dropout")
    length, keys = query.shape[2], key.shape[2]
    if not is_causal or estimate(length) < _LONG or named.get("attn_mask") is not None:
        return [_Band(ZERO, length, keys)]
    height = length // _BANDS
    starts = [height * n for n in range(_BANDS)]
    early = [_Band(start, height, ir.minimum(stop, keys)) for start, stop in pairwise(starts)]
    return [*early, _Band(starts[-1], length - starts[-1], keys)]


def _joined(graph: Graph, parts: Sequence[Value]) -> Value:
    """Along the tokens, which come before the last axis."""
    return arranging.concatenated(graph, parts, parts[0].rank - 2) if parts[1:] else parts[0]


def _masked_scores(
    graph: Graph,
    band: _Band,
    query: Value,
    key: Value,
    dropout: float = 0,
    is_causal: bool = False,
    attn_mask: Value | None = None,
    scale: Number | None = None,
) -> Value:
    shape = (*query.shape[:3], key.shape[2])
    key, query = _grouped(graph, band.seen(key), band.rows(query))
    scores = _scores(graph, query, key, scale)
    if is_causal:
        later = Value(ir.BOOL, scores.shape[-2:], lambda p: ir.less(band.start + p[0], p[1]))
        scores = _hiding(graph, scores, later)
    if attn_mask is not None:
        scores = graph.apply(
            "add", scores, graph.reshape(graph.broadcast(attn_mask, shape), scores.shape)
        )
    return scores


@implements("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    graph: Graph, query: Value, key: Value, value: Value, *args: Any, **kwargs: Any
) -> list[Value]:
    """Each is (batch, heads, tokens, depth)."""
    if key.shape[2] is not value.shape[2]:
        raise Unsupported("with more or fewer values than keys")

    def attend(band: _Band) -> tuple[Value, Value]:
        scores = _masked_scores(graph, band, query, key, *args, **kwargs)
        weights, logarithm = layers.masked_softmax(graph, scores, scores.rank - 1)
        return matmul(graph, weights, _grouped(graph, band.seen(value), query)[0]), logarithm

    results = map(attend, _bands(query, key, *args, **kwargs))
    return [_joined(graph, parts) for parts in zip(*results, strict=True)]


@implements("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_gradients(graph: Graph, *args: Any, **kwargs: Any) -> tuple[Value, Value, Value]:
    query, key, value = args[1:4]
    if key.shape[2] is not value.shape[2]:
        raise Unsupported("with more or fewer values than keys")
    bands = _bands(query, key, *args[6:], **kwargs)
    results = (_band_gradients(graph, band, *args, **kwargs) for band in bands)
    of_queries, *others = zip(*results, strict=True)

    def added(total: Value, part: Value) -> Value:
        """The part has fewer keys."""
        zero = scalar(0, part.dtype)

        def item(point: Indices) -> ir.Expr:
            return ir.if_then_else(ir.less(point[-2], part.shape[-2]), part.at(point), zero)

        return graph.apply("add", total, Value(part.dtype, total.shape, item))

    of_keys, of_values = (reduce(added, reversed(parts)) for parts in others)
    return _joined(graph, of_queries), of_keys, of_values


def _band_gradients(
    graph: Graph, band: _Band, *args: Any, **kwargs: Any
) -> tuple[Value, Value, Value]:
    def over_queries(left: Value, right: Value) -> Value:
        product = matmul(graph, swapped(graph, left, -2, -1), right)
        return product if product.rank == 4 else layers.folded(graph, "add", product, [2])

    gradient, query, key, value, output, logarithm, *rest = args
    scores = _masked_scores(graph, band, query, key, *rest, **kwargs)
    logarithm = graph.reshape(band.rows(logarithm), (*scores.shape[:-1], ONE))
    weights = graph.apply("exp", graph.apply("sub", scores, logarithm))
    key, value, query, gradient, output = _grouped(
        graph, *map(band.seen, (key, value)), *map(band.rows, (query, gradient, output))
    )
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
