"""Other ways to index the same elements, and joining and padding."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from einloom import ir
from einloom.frontends import arranging, layers
from einloom.frontends.layers import Size
from einloom.frontends.torch.graph import Graph, Number, axis_of, scalar
from einloom.frontends.torch.nodes import Unsupported, example, is_view
from einloom.frontends.torch.table import implements
from einloom.frontends.values import ONE, ZERO, IndexMap, Indices, Shape, Value, address, with_item

implements("alias detach lift_fresh")(lambda graph, x: x)
implements("expand")(lambda graph, x, size, implicit=False: graph.broadcast(x, graph.shape))
implements("view.default _unsafe_view _reshape_alias squeeze unsqueeze")(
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


def _on_diagonal(rank: int, offset: int, dim1: int, dim2: int) -> IndexMap:
    starts = {dim1 % rank: max(-offset, 0), dim2 % rank: max(offset, 0)}
    others = [axis for axis in range(rank) if axis not in starts]
    return lambda point: tuple(
        point[-1] + starts[axis] if axis in starts else point[others.index(axis)]
        for axis in range(rank)
    )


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
    return x.view(graph.shape, _on_diagonal(x.rank, offset, dim1, dim2))


@implements("diagonal_scatter")
def _diagonal_scatter(
    graph: Graph, x: Value, part: Value, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Value:
    return _put(graph, x, _on_diagonal(x.rank, offset, dim1, dim2), part)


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
def flipped(graph: Graph, x: Value, dims: Sequence[int]) -> Value:
    for axis in [dim % x.rank for dim in dims if x.rank]:
        x = arranging.strided(x, axis, x.shape[axis] - 1, -1, x.shape[axis])
    return x


@implements("as_strided")
def _as_strided(
    graph: Graph, x: Value, size: Any, stride: Sequence[Size], offset: Size | None = None
) -> Value:
    """It reads the memory under `x`, which is known only if the graph itself lays it out."""
    node, shape = graph.node, graph.shape
    start = graph.sizes.number(example(node).storage_offset())
    while is_view(node):
        node = node.all_input_nodes[0]
    base, order = example(node), graph.sizes.order(example(node))
    steps = tuple(map(ir.as_index, stride))
    last = address(tuple(n - 1 for n in shape), steps) + start
    inside = graph.holds(ir.less(last, ir.product(graph.sizes.shape(base))))
    if (
        node.op != "call_function"
        or order is None
        or not inside
        or base.dtype != example(graph.node).dtype
    ):
        raise Unsupported
    memory = arranging.transposed(graph.value_of(node), order)
    return memory.view(shape, lambda p: ir.unflattened(address(p, steps) + start, memory.shape))


@implements("view.dtype")
def _reinterpreted(graph: Graph, x: Value, dtype: Any) -> Value:
    new = graph.dtype
    if new.bits != x.dtype.bits or {new.kind, x.dtype.kind} & {"bool", "complex"}:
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


def padded(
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
    return padded(graph, x, _edges(x.rank, widths), scalar(value, x.dtype))


def _border_pad(mirrors: bool, graph: Graph, x: Value, widths: Sequence[Size]) -> Value:
    def source(point: Indices) -> Indices:
        return tuple(map(inside, point, x.shape, _edges(x.rank, widths)))

    def inside(index: ir.Expr, size: ir.Expr, edge: tuple[ir.Expr, ir.Expr]) -> ir.Expr:
        if edge == (ZERO, ZERO):
            return index
        index, last = index - edge[0], size - 1
        if mirrors:
            return ir.minimum(ir.maximum(index, -index), 2 * last - index)
        return ir.minimum(ir.maximum(index, 0), last)

    return graph.store(x.view(graph.shape, source), None, "pad")


for _rank in (1, 2, 3):
    implements(f"reflection_pad{_rank}d")(partial(_border_pad, True))
    implements(f"replication_pad{_rank}d")(partial(_border_pad, False))
