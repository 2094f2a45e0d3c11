"""Sorting, the largest elements, and searching."""

from collections.abc import Callable, Sequence
from functools import partial

from einloom import ir
from einloom.frontends.torch.graph import Graph, Operand, axis_of, typed, widened, with_axis
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.table import implements
from einloom.ir import prim
from einloom.ops import arranging, gathering, searching, selecting, sorting
from einloom.ops.layers import Size
from einloom.ops.values import ONE, Value


def _require_fixed(x: Value, axis: int) -> None:
    if ir.constant(x.shape[axis]) is None:
        raise Unsupported("along an axis whose size changes")


def _along(x: Value, dim: int, operation: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """An operation of the last axis, along any."""
    x, axis = with_axis(widened(x)), axis_of(dim, x.rank)
    order = [*range(x.rank)]
    order[axis], order[-1] = order[-1], order[axis]
    return [arranging.transposed(y, order) for y in operation(arranging.transposed(x, order))]


@implements("sort")
def _sort(
    graph: Graph, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[Value]:
    def sort(rows: Value) -> list[Value]:
        places = sorting.argsort(graph, rows, stable=True, descending=descending)
        return [selecting.taken(rows, places), places]

    return _along(x, dim, sort)


def _ranked(
    graph: Graph, x: Value, dim: int, first: Size, count: Size, descending: bool
) -> list[Value]:
    start, length = ir.as_index(first), ir.as_index(count)
    select = partial(selecting.in_band, graph, stable=False, descending=descending)
    return _along(x, dim, lambda rows: select(rows, start, length))


@implements("topk")
def _topk(
    graph: Graph, x: Value, k: Size, dim: int = -1, largest: bool = True, *_: object
) -> list[Value]:
    return _ranked(graph, x, dim, 0, k, largest)


@implements("kthvalue")
def _kthvalue(graph: Graph, x: Value, k: Size, dim: int = -1, keepdim: bool = False) -> list[Value]:
    return _ranked(graph, x, dim, k - 1, ONE, False)


@implements("searchsorted")
def _searchsorted(
    graph: Graph,
    edges: Value,
    keys: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    axis, common = edges.rank - 1, graph.promoted()
    _require_fixed(edges, axis)
    if sorter is not None:
        places = gathering.positions(graph, sorter, edges.shape, axis, wrap=False)
        edges = edges.view(edges.shape, gathering.along(places, axis))
    edges, sought = widened(edges.cast(common)), widened(typed(keys, common))
    found = searching.search(graph, edges, sought, right=right or side == "right")
    # From either side, PyTorch puts a NaN after all other NaNs.
    return graph.map(
        lambda n, key: ir.select(prim("eq", key, key), n, edges.shape[axis]), found, sought
    )


implements("bucketize")(lambda graph, keys, edges, **how: _searchsorted(graph, edges, keys, **how))
