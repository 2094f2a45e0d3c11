"""New tensors, copies and casts. None costs an op until it is stored."""

from einloom import ir
from einloom.frontends.torch.graph import Graph, Number, Operand, scalar, typed
from einloom.frontends.torch.table import implements
from einloom.ops.values import Indices, Value


def _filled(graph: Graph, value: Operand) -> Value:
    return graph.broadcast(typed(value, graph.dtype), graph.shape)


@implements("zeros zeros_like new_zeros zero _efficientzerotensor")
@implements("empty empty_like new_empty empty_strided new_empty_strided empty_permuted")
def _zeros(graph: Graph, *_: object, dtype: object = None) -> Value:
    return _filled(graph, 0)


implements("ones ones_like new_ones")(lambda graph, *_, dtype=None: _filled(graph, 1))
implements("full full_like new_full fill scalar_tensor")(
    lambda graph, *args, dtype=None: _filled(graph, args[-1])
)
implements("copy")(lambda graph, x, source, non_blocking=False: _filled(graph, source))
implements("clone _to_copy lift_fresh_copy prims::convert_element_type")(
    lambda graph, x, dtype=None: x
)
implements("_assert_tensor_metadata")(lambda *args, **kwargs: None)


@implements("arange")
def _arange(graph: Graph, *bounds: Number, dtype: object = None) -> Value:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    wanted = graph.dtype

    def at(point: Indices) -> ir.Expr:
        if not wanted.is_inexact or all(isinstance(n, int) for n in (start, step)):
            return ir.cast(scalar(start, ir.INDEX) + point[0] * scalar(step, ir.INDEX), wanted)
        first, distance, count = (scalar(n, ir.FLOAT64) for n in (start, step, point[0]))
        return ir.cast(ir.prim("add", first, ir.prim("mul", count, distance)), wanted)

    return Value(wanted, graph.shape, at)


@implements("prims::iota")
def _iota(graph: Graph, length: Number, *, start: Number, step: Number, **_: object) -> Value:
    return _arange(graph, start, length, step)
