"""Matrix products, and distances between rows."""

import math
from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import Graph, Number, widened
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.table import implements
from einloom.ops import arranging
from einloom.ops.formulas.ufuncs import like, power
from einloom.ops.values import ONE, Shape, Value


def matmul(graph: Graph, a: Value, b: Value) -> Value:
    """Of stacks of matrices. The leading axes of `b`, if it has any, broadcast to those of `a`."""
    stack = list(range(a.rank - 2))
    shared = [axis for axis in stack[: b.rank - 2] if b.shape[axis] is not ONE]
    b = graph.reshape(b, [*[b.shape[axis] for axis in shared], *b.shape[-2:]])
    sizes = dict(zip([*stack, "m", "k", "n"], (*a.shape, b.shape[-1]), strict=True))
    operands = [(widened(a), [*stack, "m", "k"]), (widened(b), [*shared, "k", "n"])]
    return graph.contract("matmul", operands, [*stack, "m", "n"], sizes, sparse=False)


def linear(graph: Graph, x: Value, weight: Value, bias: Value | None) -> Value:
    product = matmul(graph, x, arranging.transposed(weight, [1, 0]))
    return product if bias is None else graph.apply("add", product, bias)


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


def _plus(graph: Graph, product: Value, bias: Value, beta: Number = 1, alpha: Number = 1) -> Value:
    if alpha == 0:  # whether a NaN in the product then shows depends on the kernel that is chosen
        raise Unsupported("with alpha=0")
    if alpha != 1:
        product = graph.apply("mul", product, alpha)
    if beta == 0:  # then even a NaN in the bias is ignored
        return product
    bias = widened(bias) if beta == 1 else graph.apply("mul", widened(bias), beta)
    if bias.rank == len(graph.shape):
        bias = graph.reshape(graph.broadcast(bias, graph.shape), product.shape)
    return graph.apply("add", product, bias)


@implements("addmm.default baddbmm.default")
def _addmm(graph: Graph, bias: Value, a: Value, b: Value, **factors: Number) -> Value:
    return _plus(graph, _product(graph, a, b), bias, **factors)


@implements("addmv")
def _addmv(graph: Graph, bias: Value, a: Value, x: Value, **factors: Number) -> Value:
    sizes: dict[Any, ir.Expr] = dict(zip("mk", a.shape, strict=True))
    operands = [(widened(a), "mk"), (widened(x), "k")]
    return _plus(graph, graph.contract("mv", operands, "m", sizes, sparse=False), bias, **factors)


@implements("addbmm")
def _addbmm(graph: Graph, bias: Value, a: Value, b: Value, **factors: Number) -> Value:
    sizes: dict[Any, ir.Expr] = dict(zip("bmkn", (*a.shape, b.shape[2]), strict=True))
    operands = [(widened(a), "bmk"), (widened(b), "bkn")]
    return _plus(
        graph, graph.contract("matmul", operands, "mn", sizes, sparse=False), bias, **factors
    )


@implements("_trilinear")
def _trilinear(graph: Graph, *args: Any) -> Value:
    """Three tensors, the axes that each lacks, and those to sum over. `nn.Bilinear` is one."""
    tensors, lacking, summed = args[:3], args[3:6], args[6]
    axes = range(tensors[0].rank + len(lacking[0]))
    operands = [
        (widened(x), [axis for axis in axes if axis not in others])
        for x, others in zip(tensors, lacking, strict=True)
    ]
    sizes: dict[Any, ir.Expr] = dict.fromkeys(axes, ONE)
    for x, own in operands:
        sizes |= {axis: size for axis, size in zip(own, x.shape, strict=True) if size is not ONE}
    kept = [axis for axis in axes if axis not in summed]
    return graph.contract("bilinear", operands, kept, sizes, sparse=False)


@implements("_cdist_forward")
def _distances(graph: Graph, a: Value, b: Value, p: float, mode: int | None) -> Value:
    def term(x: ir.Expr, y: ir.Expr) -> ir.Expr:
        gap = ir.prim("abs", ir.prim("sub", x, y))
        if p == 0:
            return ir.prim("min", ir.prim("ceil", gap), like(gap, 1))
        if p == math.inf:  # PyTorch passes over a NaN
            return ir.select(ir.prim("eq", gap, gap), gap, like(gap, 0))
        return power(gap, like(gap, p))

    rows = graph.reshape(widened(a), (*a.shape[:-1], ONE, a.shape[-1]))
    columns = graph.reshape(widened(b), (*b.shape[:-2], ONE, *b.shape[-2:]))
    terms = graph.map(term, rows, columns)
    reducer = ir.reducer(
        "max" if p == math.inf and ir.constant(a.shape[-1]) != 0 else "add", terms.dtype
    )
    total = graph.reduce("distance", reducer, terms, [terms.rank - 1])
    return total if p in (0, math.inf) else graph.map(lambda x: power(x, like(x, 1 / p)), total)
