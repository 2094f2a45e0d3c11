"""`embedding_bag` and its gradients."""

from dataclasses import replace

from einloom import ir
from einloom.frontends.torch.graph import Graph, widened
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.table import implements
from einloom.ops import bags, gathering
from einloom.ops.gathering import scattered
from einloom.ops.values import ONE, ZERO, Indices, Value

_SUM, _MEAN, _MAX = range(3)


def _divided(graph: Graph, x: Value, sizes: Value) -> Value:
    column = graph.reshape(graph.apply("max", sizes, 1), (*sizes.shape, ONE))
    return graph.apply("div", widened(x), column)


@implements("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    graph: Graph,
    table: Value,
    index: Value,
    offsets: Value,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Value | None, ...]:
    """The other results are for the backward pass, which may be PyTorch's."""
    listed = bags.Bags(index, offsets, graph.shape[0], padding_idx)
    if mode == _MAX:
        result, sizes, found = bags.maxima(graph, table, listed)
    else:
        result, sizes = bags.sums(graph, table, listed, weights)
        result = _divided(graph, result, sizes) if mode == _MEAN else result
        sizes = found = sizes if mode == _MEAN else Value.zeros(ir.INDEX, sizes.shape)
    others = zip((bags.owners(graph, listed), sizes, found), graph.shapes[1:], strict=True)
    return result, *[_within(value, shape) for value, shape in others]


def _within(value: Value, shape: Indices) -> Value:
    """PyTorch may leave room for one more bag."""
    if value.shape == shape or ZERO in shape:
        return value

    def at(point: Indices) -> ir.Expr:
        return ir.if_then_else(ir.less(point[0], value.shape[0]), value.at(point), ZERO)

    return Value(ir.INDEX, shape, at)


def _spread(graph: Graph, gradient: Value, listed: bags.Bags) -> tuple[Value, Value]:
    """The gradient of the bag that each index is in, and whether the index counts."""
    owners = bags.owners(graph, listed)

    def counts(point: Indices) -> ir.Expr:
        return ir.all_of([ir.less(owners.at(point), listed.count), listed.is_counted(*point)])

    nearest = owners.mapped(lambda bag: ir.minimum(bag, listed.count - 1))
    rows = gathering.taken(graph, widened(gradient), nearest, 0, wrap=False)
    return rows, Value(ir.BOOL, owners.shape, counts)


def _where(counts: Value, x: Value) -> Value:
    zero = ir.const(0, x.dtype)
    return replace(x, at=lambda point: ir.select(counts.at(point[:1]), x.at(point), zero))


@implements("_embedding_bag_backward")
def _table_gradient(
    graph: Graph,
    gradient: Value,
    index: Value,
    offsets: Value,
    owners: Value,
    sizes: Value,
    found: Value,
    rows: ir.Expr,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    padding_idx: int = -1,
) -> Value:
    if sparse or scale_grad_by_freq:
        raise Unsupported("with sparse=True" if sparse else "with scale_grad_by_freq=True")
    count, zeros = gradient.shape[0], Value.zeros(gradient.dtype.working, graph.shape)
    if ZERO in (count, *index.shape):
        return zeros
    sizes = replace(sizes, shape=(count,))
    if mode == _MAX:
        places = gathering.positions(graph, found, graph.shape, 0, wrap=False)
        terms = _where(sizes.cast(ir.BOOL), gradient)
        return scattered(graph, zeros, gathering.along(places, 0), terms, "add")
    gradient = _divided(graph, gradient, sizes) if mode == _MEAN else gradient
    terms, counts = _spread(graph, gradient, bags.Bags(index, offsets, count, padding_idx))
    if weights is not None:
        terms = graph.apply("mul", terms, graph.reshape(weights, (*weights.shape, ONE)))
    places = gathering.positions(graph, index, graph.shape, 0, wrap=False)
    _, target = gathering.picking(graph, graph.shape, {0: places}, 0)
    return scattered(graph, zeros, target, _where(counts, terms), "add")


@implements("_embedding_bag_per_sample_weights_backward")
def _weights_gradient(
    graph: Graph,
    gradient: Value,
    table: Value,
    index: Value,
    offsets: Value,
    owners: Value,
    mode: int,
    padding_idx: int = -1,
) -> Value:
    if gradient.shape[0] is ZERO:
        return Value.zeros(graph.dtype, graph.shape)
    listed = bags.Bags(index, offsets, gradient.shape[0], padding_idx)
    spread, counts = _spread(graph, gradient, listed)
    terms = graph.apply("mul", spread, gathering.taken(graph, table, index, 0, wrap=False))
    return _where(counts, graph.reduce("dots", ir.reducer("add", terms.dtype), terms, [1]))
