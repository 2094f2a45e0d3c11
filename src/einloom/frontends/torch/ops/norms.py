"""Softmax, and the layers that normalise."""

from collections.abc import Sequence
from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import (
    Graph,
    Number,
    axis_of,
    in_double,
    scalar,
    widened,
    with_axis,
)
from einloom.frontends.torch.table import implements
from einloom.ir import prim
from einloom.ir.formula import formula
from einloom.ops import layers
from einloom.ops.formulas.ufuncs import rsqrt
from einloom.ops.values import ONE, Value


@implements("_softmax")
def _softmax(graph: Graph, x: Value, dim: int, half_to_float: bool) -> Value:
    return layers.softmax(graph, with_axis(widened(x)), axis_of(dim, x.rank))


@implements("_log_softmax")
def _log_softmax(graph: Graph, x: Value, dim: int, half_to_float: bool) -> Value:
    return layers.log_softmax(graph, with_axis(widened(x)), axis_of(dim, x.rank))


@implements("_safe_softmax")
def _safe_softmax(graph: Graph, x: Value, dim: int, dtype: Any = None) -> Value:
    scores = with_axis(widened(x.cast(graph.dtype)))
    return layers.masked_softmax(graph, scores, axis_of(dim, x.rank))[0]


def _inverse_deviation(graph: Graph, variance: Value, eps: Number) -> Value:
    return graph.map(lambda a: rsqrt(prim("add", a, scalar(eps, a.dtype))), variance)


def _scaled(graph: Graph, x: Value, weight: Value | None, bias: Value | None) -> Value:
    if weight is not None and bias is not None:
        return graph.apply("muladd", x, weight, bias)
    x = x if weight is None else graph.apply("mul", x, weight)
    return x if bias is None else graph.apply("add", x, bias)


def _standardised(
    graph: Graph, x: Value, axes: Sequence[int], eps: Number
) -> tuple[Value, Value, Value]:
    """With the mean, and one over the standard deviation."""
    mean, variance = layers.moments(graph, x := widened(x), axes)
    # A variance that overflows becomes NaN, or it would silently scale the row to zeros.
    variance = graph.map(formula(lambda a: a + (a - a)), variance)
    factor = _inverse_deviation(graph, variance, eps)
    return graph.apply("mul", graph.apply("sub", x, mean), factor), mean, factor


@implements("native_layer_norm")
def layer_norm(
    graph: Graph, x: Value, shape: Sequence[Any], weight: Any, bias: Any, eps: Number
) -> tuple[Value, Value, Value]:
    result, mean, factor = _standardised(graph, x, range(x.rank - len(shape), x.rank), eps)
    return _scaled(graph, result, weight, bias), mean, factor


def by_channel(graph: Graph, vector: Value | None, rank: int) -> Any:
    """Shaped to broadcast along the second axis."""
    return vector and graph.reshape(widened(vector), (*vector.shape, *[ONE] * (rank - 2)))


@implements("native_group_norm")
def _group_norm(
    graph: Graph, x: Value, weight: Any, bias: Any, *sizes: Any
) -> tuple[Value, Value, Value]:
    *_, groups, eps = sizes
    channels = (ir.as_index(groups), x.shape[1] // groups)
    grouped = graph.reshape(x, (x.shape[0], *channels, *x.shape[2:]))
    result, mean, factor = _standardised(graph, grouped, range(2, grouped.rank), eps)
    spread = (*channels, *[ONE] * (x.rank - 2))
    weight, bias = (vector and graph.reshape(vector, spread) for vector in (weight, bias))
    return _scaled(graph, result, weight, bias), mean, factor


@implements("_native_batch_norm_legit_functional")
def _batch_norm(
    graph: Graph,
    x: Value,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_variance: Any,
    training: bool,
    momentum: float,
    eps: Number,
) -> tuple[Value, ...]:
    """The last two results are the running statistics, brought up to date."""
    x, axes = widened(x), [0, *range(2, x.rank)]
    running = [by_channel(graph, vector, x.rank) for vector in (running_mean, running_variance)]
    mean, variance = layers.moments(graph, in_double(x), axes) if training else running
    factor = _inverse_deviation(graph, variance, eps).cast(x.dtype)
    mean, variance = mean.cast(x.dtype), variance.cast(x.dtype)
    scale = _scaled(graph, factor, by_channel(graph, weight, x.rank), None)
    result = _scaled(graph, graph.apply("sub", x, mean), scale, by_channel(graph, bias, x.rank))
    if training and running_mean:
        count = ir.product(x.shape[axis] for axis in axes)
        unbiased = graph.apply("div", graph.apply("mul", variance, count), count - 1)
        running = [
            graph.apply(
                "add", graph.apply("mul", new, momentum), graph.apply("mul", old, 1 - momentum)
            )
            for old, new in zip(running, (mean, unbiased), strict=True)
        ]
    return result, mean, factor, *running


@implements("native_batch_norm")
def _stateless_batch_norm(*args: Any) -> tuple[Value, ...]:
    return _batch_norm(*args)[:3]


@implements("_native_batch_norm_legit.no_stats")
def _batch_norm_alone(graph: Graph, x: Value, weight: Any, bias: Any, *rest: Any) -> Any:
    return _batch_norm(graph, x, weight, bias, None, None, *rest)[:3]


@implements("_native_batch_norm_legit_no_training")
def _fixed_batch_norm(*args: Any) -> tuple[Value, ...]:
    return _stateless_batch_norm(*args[:-2], False, *args[-2:])
