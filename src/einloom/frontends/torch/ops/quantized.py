"""The linear layer of `quantize_dynamic`, in the form that `torch/quantized.py` gives it."""

from einloom import ir
from einloom.frontends.torch.graph import Graph
from einloom.frontends.torch.ops.products import linear
from einloom.frontends.torch.table import implements
from einloom.ir.formula import formula
from einloom.ops import layers, quantizing
from einloom.ops.values import Value


@implements("einloom::quantized_mm")
def _quantized_mm(
    graph: Graph,
    x: Value,
    weight: Value,
    scales: Value,
    sums: Value,
    zero_points: Value | None,
    bias: Value | None,
    reduce_range: bool,
    name: str,
) -> Value:
    """The bytes are multiplied as they are, and what the zero points add is then taken off."""
    codes, scale, zero = quantizing.unsigned(graph, x, 127 if reduce_range else 255)
    without = formula(lambda total, a, b: total - a * b)
    total = linear(graph, codes, weight.cast(ir.INT32), None)
    total = graph.map(without, total, zero.cast(ir.INT32), sums)
    if zero_points is not None:
        total = graph.map(
            without, total, zero_points, layers.folded(graph, "add", codes, [x.rank - 1])
        )
    result = graph.map(formula(lambda n, a, b: n.astype(a.dtype) * (a * b)), total, scale, scales)
    return result if bias is None else graph.apply("add", result, bias)
