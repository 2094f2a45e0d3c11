"""Matrix products."""

from einloom import ir
from einloom.frontends.torch.graph import Graph, Number, widened
from einloom.frontends.torch.table import implements
from einloom.frontends.values import ONE, Shape, Value


def matmul(graph: Graph, a: Value, b: Value) -> Value:
    """Of stacks of matrices. The leading axes of `b`, if it has any, broadcast to those of `a`."""
    stack = list(range(a.rank - 2))
    shared = [axis for axis in stack[: b.rank - 2] if b.shape[axis] is not ONE]
    b = graph.reshape(b, [*[b.shape[axis] for axis in shared], *b.shape[-2:]])
    sizes = dict(zip([*stack, "m", "k", "n"], (*a.shape, b.shape[-1]), strict=True))
    operands = [(widened(a), [*stack, "m", "k"]), (widened(b), [*shared, "k", "n"])]
    return graph.contract("matmul", operands, [*stack, "m", "n"], sizes, sparse=False)


def _unmerged(graph: Graph, operands: list[Value], kept: int) -> Shape:
    """The leading axes that PyTorch made into one, to fit an operator that takes only one."""
    for x in operands:
        for earlier in graph.earlier_shapes(x):
            leading = tuple(size for size in earlier.shape[:-kept] if size is not ONE)
            if earlier.shape[-kept:] == x.shape[-kept:] and len(leading) > 1:
                return leading
    return operands[0].shape[:1]


def _product(graph: Graph, a: Value, b: Value) -> Value:
    """Its first axis may come as several."""
    if a.rank == 2:
        return matmul(graph, graph.reshape(a, (*_unmerged(graph, [a], 1), a.shape[1])), b)
    stack = _unmerged(graph, [a, b], 2)
    return matmul(graph, *[graph.reshape(x, (*stack, *x.shape[1:])) for x in (a, b)])


implements("mm.default bmm.default")(_product)
implements("_int_mm")(lambda graph, a, b: _product(graph, a.cast(ir.INT32), b.cast(ir.INT32)))


@implements("addmm.default baddbmm.default")
def _addmm(
    graph: Graph, bias: Value, a: Value, b: Value, beta: Number = 1, alpha: Number = 1
) -> Value:
    product = _product(graph, a, b)
    if alpha != 1:
        product = graph.apply("mul", product, alpha)
    if beta == 0:  # then even a NaN in the bias is ignored
        return product
    bias = widened(bias) if beta == 1 else graph.apply("mul", widened(bias), beta)
    if bias.rank == a.rank:
        bias = graph.reshape(graph.broadcast(bias, graph.shape), product.shape)
    return graph.apply("add", product, bias)
