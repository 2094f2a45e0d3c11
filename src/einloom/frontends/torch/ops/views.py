"""Other ways to index the same elements, and writing through them."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import Graph, axis_of
from einloom.frontends.torch.nodes import Unsupported, example, is_view
from einloom.frontends.torch.table import implements
from einloom.ops import arranging
from einloom.ops.layers import Size
from einloom.ops.values import ONE, ZERO, IndexMap, Indices, Shape, Value, address, with_item

implements("alias detach lift_fresh")(lambda graph, x: x)
implements("expand")(lambda graph, x, size, implicit=False: graph.broadcast(x, graph.shape))
implements("view.default reshape _unsafe_view _reshape_alias squeeze unsqueeze")(
    lambda graph, x, *_: graph.reshape(x, graph.shape)
)
implements("permute")(lambda graph, x, dims: arranging.transposed(x, [d % x.rank for d in dims]))


@implements("transpose t")
def swapped(graph: Graph, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    first, second = axis_of(dim0, x.rank), axis_of(dim1, x.rank)
    return arranging.transposed(
        x, [{first: second, second: first}.get(a, a) for a in range(x.rank)]
    )


def _from_start(graph: Graph, index: Size, extent: ir.Expr) -> ir.Expr:
    """A negative index counts from the end."""
    index = ir.as_index(index)
    return graph.bounds.simplify(ir.select(ir.less(index, 0), index + extent, index))


def _slicing(graph: Graph, shape: Shape, dim: int, start: Size | None, step: Size) -> IndexMap:
    axis = dim % len(shape)
    first = graph.bounds.simplify(ir.maximum(_from_start(graph, start or 0, shape[axis]), 0))
    return lambda point: with_item(point, axis, first + point[axis] * step)


def _selecting(graph: Graph, shape: Shape, dim: int, index: Size) -> IndexMap:
    axis = dim % len(shape)
    place = _from_start(graph, index, shape[axis])
    if not graph.bounds.within(place, shape[axis]):
        message = f"an index is out of bounds for axis {axis}"
        place = ir.Checked(
            place, shape[axis], ir.Failure(ir.BoundsError, message, graph.location())
        )
    return lambda point: (*point[:axis], place, *point[axis:])


@implements("slice")
def _slice(
    graph: Graph, x: Value, dim: int = 0, start: Size | None = None, end: Any = None, step: Size = 1
) -> Value:
    if graph.shape == x.shape:
        return x
    return x.view(graph.shape, _slicing(graph, x.shape, dim, start, step))


@implements("slice_scatter")
def _slice_scatter(
    graph: Graph,
    x: Value,
    part: Value,
    dim: int = 0,
    start: Size | None = None,
    end: Any = None,
    step: Size = 1,
) -> Value:
    return (
        part
        if part.shape == x.shape
        else _put(graph, x, _slicing(graph, x.shape, dim, start, step), part)
    )


def _put(graph: Graph, x: Value, target: IndexMap, part: Value) -> Value:
    return graph.overwrite(x, target, part.cast(x.dtype), graph.name)


@implements("select")
def _select(graph: Graph, x: Value, dim: int, index: Size) -> Value:
    return x.view(graph.shape, _selecting(graph, x.shape, dim, index))


@implements("select_scatter")
def _select_scatter(graph: Graph, x: Value, part: Value, dim: int, index: Size) -> Value:
    return _put(graph, x, _selecting(graph, x.shape, dim, index), part)


@implements("diagonal")
def _diagonal(graph: Graph, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return x.view(graph.shape, arranging.on_diagonal(x.rank, offset, dim1 % x.rank, dim2 % x.rank))


@implements("diagonal_scatter")
def _diagonal_scatter(
    graph: Graph, x: Value, part: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    return _put(graph, x, arranging.on_diagonal(x.rank, offset, dim1 % x.rank, dim2 % x.rank), part)


@implements("split split_with_sizes unsafe_split unsafe_split_with_sizes")
def _split(graph: Graph, x: Value, sizes: Any, dim: int = 0) -> list[Value]:
    axis = dim % x.rank
    lengths = [shape[axis] for shape in graph.shapes]
    starts = accumulate(lengths, initial=ZERO)
    return [arranging.strided(x, axis, a, 1, n) for a, n in zip(starts, lengths, strict=False)]


@implements("unbind")
def _unbind(graph: Graph, x: Value, dim: int = 0) -> list[Value]:
    return [x.view(s, _selecting(graph, x.shape, dim, n)) for n, s in enumerate(graph.shapes)]


@implements("unfold")
def _unfold(graph: Graph, x: Value, dim: int, size: Size, step: Size) -> Value:
    if not x.rank:
        return x
    axis = dim % x.rank
    return x.view(graph.shape, lambda p: with_item(p[:-1], axis, p[axis] * step + p[-1]))


@implements("flip")
def _flip(graph: Graph, x: Value, dims: Sequence[int]) -> Value:
    for axis in [dim % x.rank for dim in dims if x.rank]:
        x = arranging.flipped(x, axis)
    return x


def _in_memory(
    graph: Graph, base: Any, shape: Shape, strides: Sequence[Size], offset: Any
) -> IndexMap:
    """Where each point of a strided window on the memory of `base`, an example, lies in it."""
    whole, order = graph.sizes.shape(base), graph.sizes.order(base)
    start = ir.as_index(offset) - graph.sizes.number(base.storage_offset())
    steps = tuple(map(ir.as_index, strides))
    ends = start, start + address(tuple(size - 1 for size in shape), steps)
    if order is None or not all(graph.bounds.within(end, ir.product(whole)) for end in ends):
        raise Unsupported("with these strides")
    stored, logical = [whole[axis] for axis in order], arranging.permuting(order)
    return lambda point: logical(ir.unflattened(address(point, steps) + start, stored))


def _base_of(node: Any) -> Any:
    return _base_of(node.all_input_nodes[0]) if is_view(node) else node


@implements("as_strided")
def _as_strided(graph: Graph, x: Value, size: Any, strides: Any, offset: Any = None) -> Value:
    """Where an input starts in its memory may change from call to call, so PyTorch views those."""
    view, base, shape = example(graph.node), _base_of(graph.node), graph.shape
    if base.op != "call_function" or example(base).dtype != view.dtype or view.is_complex():
        raise Unsupported
    start = graph.sizes.number(view.storage_offset())
    source = _in_memory(graph, example(base), shape, strides, start)
    whole: Value = graph.value_of(base)
    return whole.view(shape, source)


@implements("as_strided_scatter")
def _as_strided_scatter(
    graph: Graph, x: Value, part: Value, size: Any, strides: Any, offset: Any = None
) -> Value:
    like = example(graph.node.args[0])
    start = graph.sizes.number(like.storage_offset()) if offset is None else offset
    return _put(graph, x, _in_memory(graph, like, part.shape, strides, start), part)


@implements("view.dtype")
def _reinterpreted(graph: Graph, x: Value, dtype: Any) -> Value:
    new = graph.dtype
    if not x.dtype.can_view_as(new):
        raise Unsupported
    return Value(new, x.shape, lambda point: ir.bitcast(x.at(point), new))


@implements("view_as_real")
def _view_as_real(graph: Graph, x: Value) -> Value:
    def at(point: Indices) -> ir.Expr:
        z = x.at(point[:-1])
        return ir.select(ir.equal(point[-1], 0), ir.prim("real", z), ir.prim("imag", z))

    return Value(graph.dtype, graph.shape, at)


@implements("view_as_complex")
def _view_as_complex(graph: Graph, x: Value) -> Value:
    return Value(
        graph.dtype, graph.shape, lambda p: ir.prim("complex", x.at((*p, ZERO)), x.at((*p, ONE)))
    )
