"""Sums, extremes and statistics along axes, and running totals."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import (
    Graph,
    Number,
    axes_of,
    axis_of,
    in_double,
    scalar,
    widened,
    with_axis,
)
from einloom.frontends.torch.table import implements
from einloom.ops import layers, scans
from einloom.ops.values import Value

Dims = int | Sequence[int] | None


def _fold(
    combiner: str,
    graph: Graph,
    x: Value,
    dim: Dims = None,
    keepdim: bool = False,
    dtype: object = None,
) -> Value:
    x = widened(x.cast(graph.dtype))
    return graph.reduce(graph.name, ir.reducer(combiner, x.dtype), x, axes_of(dim, x.rank))


implements("sum")(partial(_fold, "add"))
implements("prod")(partial(_fold, "mul"))
implements("amax max.default")(partial(_fold, "max"))
implements("amin min.default")(partial(_fold, "min"))


def _logical(
    combiner: str, graph: Graph, x: Value, dim: Dims = None, keepdim: bool = False
) -> Value:
    """Here alone, an empty list of axes means none."""
    axes = [] if dim == [] else axes_of(dim, x.rank)
    return graph.reduce(graph.name, ir.reducer(combiner, ir.BOOL), x.cast(ir.BOOL), axes)


implements("any")(partial(_logical, "or"))
implements("all")(partial(_logical, "and"))


@implements("mean")
def _mean(
    graph: Graph, x: Value, dim: Dims = None, keepdim: bool = False, dtype: object = None
) -> Value:
    return layers.mean(graph, x.cast(graph.dtype.working), axes_of(dim, x.rank))


def _place(combiner: str, graph: Graph, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    return graph.locate(f"arg{combiner}", widened(x), axes_of(dim, x.rank))


def _with_place(combiner: str, *args: Any) -> tuple[Value, Value]:
    return _fold(combiner, *args), _place(combiner, *args)


for _extreme in ("max", "min"):
    implements(f"arg{_extreme}")(partial(_place, _extreme))
    implements(f"{_extreme}.dim")(partial(_with_place, _extreme))


@implements("var_mean.correction")
def _var_mean(
    graph: Graph,
    x: Value,
    dim: Dims = None,
    correction: Number | None = None,
    keepdim: bool = False,
) -> tuple[Value, Value]:
    x, axes = in_double(x), axes_of(dim, x.rank)
    mean = layers.mean(graph, x, axes)
    total = layers.folded(graph, "add", graph.map(layers.squared_gap, x, mean), axes)
    count = scalar(ir.product(x.shape[axis] for axis in axes), total.dtype)
    spare = ir.prim("sub", count, scalar(1 if correction is None else correction, total.dtype))
    return graph.apply("div", total, ir.prim("max", spare, scalar(0, total.dtype))), mean


@implements("std_mean.correction")
def _std_mean(graph: Graph, *args: Any, **kwargs: Any) -> tuple[Value, Value]:
    variance, mean = _var_mean(graph, *args, **kwargs)
    return graph.apply("sqrt", variance), mean


implements("var.correction")(lambda *args, **kwargs: _var_mean(*args, **kwargs)[0])
implements("std.correction")(lambda *args, **kwargs: _std_mean(*args, **kwargs)[0])


def _running(combiner: str, graph: Graph, x: Value, dim: int, dtype: object = None) -> Value:
    x = with_axis(widened(x.cast(graph.dtype)))
    if combiner in ("add", "mul"):
        x = in_double(x) if graph.dtype.name in ("float32", "complex64") else x
    return graph.scan(graph.name, ir.reducer(combiner, x.dtype), x, axis_of(dim, x.rank))


implements("cumsum")(partial(_running, "add"))
implements("cumprod")(partial(_running, "mul"))


def _running_with_place(combiner: str, graph: Graph, x: Value, dim: int) -> tuple[Value, Value]:
    best = _running(combiner, graph, x, dim)
    return best, scans.running_places(graph, with_axis(widened(x)), best, axis_of(dim, x.rank))


implements("cummax")(partial(_running_with_place, "max"))
implements("cummin")(partial(_running_with_place, "min"))


@implements("logcumsumexp _logcumsumexp")
def _logcumsumexp(graph: Graph, x: Value, dim: int) -> Value:
    return scans.running_log_sums(graph, with_axis(widened(x)), axis_of(dim, x.rank))
