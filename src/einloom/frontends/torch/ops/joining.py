"""Joining, repeating and padding."""

from collections.abc import Sequence
from functools import partial

from einloom import ir
from einloom.frontends.torch.graph import Graph, Number, scalar
from einloom.frontends.torch.table import implements
from einloom.ops import arranging, layers
from einloom.ops.gathering import scattered
from einloom.ops.layers import Size
from einloom.ops.values import ONE, ZERO, IndexMap, Shape, Value, with_item


@implements("repeat")
def _repeat(graph: Graph, x: Value, counts: Sequence[Size]) -> Value:
    x = graph.reshape(x, (ONE,) * (len(counts) - x.rank) + x.shape)
    return arranging.tiled(x, tuple(map(ir.as_index, counts)))


@implements("cat")
def _cat(graph: Graph, parts: Sequence[Value], dim: int = 0) -> Value:
    values = [part.cast(graph.dtype) for part in parts if ZERO not in part.shape]
    if len(values) == 1:
        return values[0]
    return arranging.concatenated(graph, values, dim % len(graph.shape))


@implements("stack")
def _stack(graph: Graph, parts: Sequence[Value], dim: int = 0) -> Value:
    shape = with_item(graph.shape, dim % len(graph.shape), ONE)
    return _cat(graph, [graph.reshape(part, shape) for part in parts], dim)


def _edges(rank: int, widths: Sequence[Size]) -> list[tuple[ir.Expr, ir.Expr]]:
    """PyTorch lists them from the last axis backwards."""
    sizes = [*map(ir.as_index, widths), *[ZERO] * (2 * rank - len(widths))]
    return list(zip(sizes[::2], sizes[1::2], strict=True))[::-1]


def _padded(
    graph: Graph, x: Value, edges: Sequence[tuple[ir.Expr, ir.Expr]], fill: ir.Expr
) -> Value:
    """A negative width cuts elements off."""

    def positive(width: ir.Expr) -> ir.Expr:
        return graph.bounds.simplify(ir.maximum(width, 0))

    shape = tuple(size + a + b for size, (a, b) in zip(x.shape, edges, strict=True))
    whole = layers.padded(graph, x, [(positive(a), positive(b)) for a, b in edges], fill)
    if whole.shape == shape:
        return whole
    return whole.view(shape, arranging.shifting([positive(-before) for before, _ in edges]))


@implements("constant_pad_nd")
def _constant_pad(graph: Graph, x: Value, widths: Sequence[Size], value: Number = 0) -> Value:
    return _padded(graph, x, _edges(x.rank, widths), scalar(value, x.dtype))


def _from_border(mode: str, shape: Shape, widths: Sequence[Size]) -> IndexMap:
    """The element that each point of the padded tensor repeats."""

    def inside(index: ir.Expr, size: ir.Expr, edge: tuple[ir.Expr, ir.Expr]) -> ir.Expr:
        is_padded = edge != (ZERO, ZERO)
        return (
            arranging.brought_in(index - edge[0], size, mode, is_near=True) if is_padded else index
        )

    return lambda point: tuple(map(inside, point, shape, _edges(len(shape), widths)))


def _border_pad(mode: str, graph: Graph, x: Value, widths: Sequence[Size]) -> Value:
    return graph.store(x.view(graph.shape, _from_border(mode, x.shape, widths)), None, "pad")


def _border_gradient(
    mode: str, graph: Graph, gradient: Value, x: Value, widths: Sequence[Size]
) -> Value:
    zeros = Value.zeros(x.dtype, x.shape)
    return scattered(graph, zeros, _from_border(mode, x.shape, widths), gradient, "add")


for _rank in (1, 2, 3):
    for _name, _mode in (("reflection", "reflect"), ("replication", "edge")):
        implements(f"{_name}_pad{_rank}d")(partial(_border_pad, _mode))
        implements(f"{_name}_pad{_rank}d_backward")(partial(_border_gradient, _mode))
