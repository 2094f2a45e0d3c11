"""Gathers and scatters, whose indices are checked as they are read."""

from collections.abc import Sequence
from dataclasses import replace

from einloom import ir
from einloom.frontends.torch.graph import Graph, Number, Operand, axis_of, typed, widened, with_axis
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.table import implements
from einloom.ops import gathering
from einloom.ops.gathering import scattered
from einloom.ops.values import ONE, IndexMap, Indices, Shape, Value, with_item

Key = Sequence[Value | None]

_COMBINERS = {"sum": "add", "mean": "add", "prod": "mul", "multiply": "mul"}
_COMBINERS |= {"add": "add", "amax": "max", "amin": "min"}


@implements("index_select")
def _index_select(graph: Graph, x: Value, dim: int, index: Value) -> Value:
    taken = gathering.taken(graph, with_axis(x), index, axis_of(dim, x.rank), wrap=False)
    return graph.store(taken, None, graph.name)


implements("embedding")(lambda graph, table, index, *_: _index_select(graph, table, 0, index))


def _along(graph: Graph, x: Value, dim: int, index: Value) -> IndexMap:
    axis = axis_of(dim, x.rank)
    places = gathering.positions(graph, index, x.shape, axis, wrap=False)
    return gathering.along(places, axis)


@implements("gather")
def _gather(graph: Graph, x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    x, index = with_axis(x), with_axis(index)
    return graph.store(x.view(index.shape, _along(graph, x, dim, index)), None, "gather")


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype.name in ("bool", "uint8")


def _picked(graph: Graph, x: Value, key: Key) -> tuple[Shape, IndexMap]:
    if any(map(_is_mask, key)):
        raise Unsupported("with a mask")
    places = {a: gathering.positions(graph, i, x.shape, a) for a, i in enumerate(key) if i}
    adjacent = max(places) - min(places) < len(places)
    return gathering.picking(graph, x.shape, places, min(places) if adjacent else 0)


@implements("index _unsafe_index")
def _index(graph: Graph, x: Value, key: Key) -> Value:
    return graph.store(x.view(*_picked(graph, x, key)), None, "index")


def _numbered(graph: Graph, mask: Value, count: ir.Expr) -> Value:
    """How many true elements come before each, which must be less than `count` where it is read."""
    flat = graph.reshape(mask.cast(ir.BOOL).cast(ir.INDEX), [ir.product(mask.shape)])
    totals = graph.reshape(graph.scan("count", ir.reducer("add", ir.INDEX), flat, 0), mask.shape)
    message = "a mask selects more elements than there are values"
    failure = ir.Failure(ir.ArgumentError, message, graph.location())
    return replace(totals, at=lambda point: ir.Checked(totals.at(point) - 1, count, failure))


@implements("masked_scatter")
def _masked_scatter(graph: Graph, x: Value, mask: Value, source: Value) -> Value:
    x, mask = (graph.broadcast(each, graph.shape) for each in (x, mask))
    flat = graph.reshape(source, [ir.product(source.shape)])
    numbers = _numbered(graph, mask, flat.shape[0])
    new = flat.view(x.shape, lambda point: (numbers.at(point),))
    return graph.map(ir.if_then_else, mask, new, x)


@implements("index_put _unsafe_index_put")
def _index_put(graph: Graph, x: Value, key: Key, values: Value, accumulate: bool = False) -> Value:
    *whole, mask = key
    if mask and _is_mask(mask) and not any(whole):
        return _put_where(graph, x, len(whole), mask.cast(ir.BOOL), values, accumulate)
    shape, target = _picked(graph, x, key)
    values = graph.broadcast(_with_rank(graph, values, len(shape)), shape)
    return scattered(graph, x, target, values, "add" if accumulate else None)


def _with_rank(graph: Graph, x: Value, rank: int) -> Value:
    """With leading axes of size 1 added or dropped."""
    return graph.reshape(x, ((ONE,) * rank + x.shape)[x.rank :])


def _put_where(
    graph: Graph, x: Value, first: int, mask: Value, values: Value, accumulate: bool
) -> Value:
    """The mask covers the axes from `first` on. The values are the same for all that it selects."""
    values = _with_rank(graph, values, x.rank - mask.rank + 1)
    if values.shape[first] is not ONE:
        raise Unsupported("with a mask and a value for each element that it selects")
    shape = (*values.shape[:first], *[ONE] * mask.rank, *values.shape[first + 1 :])
    new = graph.reshape(values, shape)
    new = graph.apply("add", widened(x), new) if accumulate else new
    chosen = graph.reshape(mask, (*mask.shape, *[ONE] * (x.rank - first - mask.rank)))
    return graph.map(ir.select, chosen, new.cast(x.dtype), x)


def _reduced(
    graph: Graph, x: Value, target: IndexMap, part: Value, reduce: str | None, include_self: bool
) -> Value:
    combiner = reduce and _COMBINERS[reduce]
    total = scattered(graph, x, target, part, combiner, include_self=include_self)
    if reduce != "mean":
        return total
    before = Value.filled(ir.as_index(int(include_self)), x.shape)
    counts = scattered(graph, before, target, Value.filled(ONE, part.shape), "add")
    return graph.apply(
        "div" if x.dtype.is_inexact else "floordiv", total, graph.apply("max", counts, 1)
    )


@implements("scatter scatter_reduce")
def _scatter(
    graph: Graph,
    x: Value,
    dim: int,
    index: Value,
    source: Operand,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if ir.constant(ir.product(index.shape)) == 0:
        return x
    x, index, part = with_axis(x), with_axis(index), typed(source, x.dtype)
    part = replace(part, shape=index.shape) if part.rank else graph.broadcast(part, index.shape)
    return _reduced(graph, x, _along(graph, x, dim, index), part, reduce, include_self)


implements("scatter_add")(lambda graph, x, dim, index, y: _scatter(graph, x, dim, index, y, "sum"))


@implements("index_reduce index_copy")
def _index_reduce(
    graph: Graph,
    x: Value,
    dim: int,
    index: Value,
    source: Value,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    x, axis = with_axis(x), axis_of(dim, x.rank)
    places = gathering.positions(graph, with_axis(index), x.shape, axis, wrap=False)

    def target(point: Indices) -> Indices:
        return with_item(point, axis, places.at((point[axis],)))

    return _reduced(graph, x, target, with_axis(source), reduce, include_self)


@implements("index_fill")
def _index_fill(graph: Graph, x: Value, dim: int, index: Value, value: Operand) -> Value:
    """Unlike its kin, it takes negative indices."""
    key = [*[None] * axis_of(dim, x.rank), index]
    return _index_put(graph, with_axis(x), key, typed(value, x.dtype))


@implements("index_add")
def _index_add(
    graph: Graph, x: Value, dim: int, index: Value, source: Value, alpha: Number = 1
) -> Value:
    source = source if alpha == 1 else graph.apply("mul", widened(source), alpha)
    return _index_reduce(graph, x, dim, index, source, "sum")
