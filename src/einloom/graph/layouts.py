"""Chooses how each temporary lies in memory, across layers.

A weighted op writes its features side by side, as those are what it takes vectors of. Any other op
follows its largest operand. A network that was written channels-first so runs channels-last.
"""

from collections.abc import Sequence, Set
from dataclasses import replace

from einloom import analysis, ir
from einloom.graph.weights import Weighted, weighted
from einloom.ir.regions import rewritten
from einloom.plan import sizes
from einloom.plan.program import Program, Renaming, axes_of, copy

# Fewer channels than this, as in a colour image, aren't worth a transposition.
_FEWEST_CHANNELS = 8


def choose_layouts(program: Program, fixed: Set[ir.Tensor], given: Set[ir.Tensor]) -> Program:
    """The `given` tensors are the caller's, and keep their strides."""
    found = [(op, layer) for op in program.ops if (layer := weighted(op, fixed))]
    wishes = {w.activation.tensor: d for _, w in found if (d := _wish(w)) is not None}
    summed = {w.activation.tensor: ds for op, w in found if (ds := _summed(op, w.activation))}
    renamed, ops = Renaming(), list[ir.Generic]()
    turned: dict[ir.Tensor, ir.Tensor] = {}

    def with_channels_last(op: ir.Generic, source: ir.Tensor, dimension: int) -> ir.Generic:
        if source not in turned:
            turned[source] = with_last(source, dimension)
            ops.append(copy(source, turned[source], op.location))
        return rewritten(op, ir.tensor_replacer({source: turned[source]}))

    for op in program.ops:
        op = renamed.applied(op)
        if (layer := weighted(op, fixed)) and (dimension := _wish(layer)) is not None:
            source = layer.activation.tensor
            if fastest(source) != dimension:
                op = with_channels_last(op, source, dimension)
        after = []
        for out in op.outs:
            tensor = out.tensor
            if tensor in fixed or fastest(tensor) is None:
                continue
            order = _following(op, out, fixed)
            if layer:
                features = [out.at.index(axis.var) for axis in layer.features]
                order = _ending_with(features, order)
            elif tensor in wishes and op.reducer is None:
                order = _ending_with([wishes[tensor]], order)
            elif tensor in summed and summed[tensor][-1] == fastest(_laid_out(tensor, order)):
                order = _ending_with(summed[tensor], order)
            laid = _laid_out(tensor, order)
            if tensor not in given:
                renamed[tensor] = laid
            elif fastest(laid) != fastest(tensor) and op.reducer is not None:
                op = replace(op, outs=tuple(_into(laid, o) if o is out else o for o in op.outs))
                after.append(copy(laid, tensor, op.location))
        ops += [renamed.applied(op), *after]
    return program.having(ops, renamed)


def _into(tensor: ir.Tensor, out: ir.Output) -> ir.Output:
    return replace(out, tensor=tensor)


def _wish(layer: Weighted) -> int | None:
    """The dimension of its activation that a layer would have contiguous."""
    if (axis := layer.channel) is None or sizes.length(axis.extent) < _FEWEST_CHANNELS:
        return None
    return next(
        n for n, index in enumerate(layer.activation.indices) if axis.var in index.variables
    )


def _summed(op: ir.Generic, element: ir.Load) -> list[int]:
    """The dimensions that only the op's terms run along, such as attention's heads and depth."""
    terms = {axis.var for axis in axes_of(op, "reduce")}
    return [n for n, i in enumerate(element.indices) if i.variables and i.variables <= terms]


def memory_order(tensor: ir.Tensor) -> list[int]:
    """Its dimensions, from the slowest to the fastest."""
    return sorted(range(tensor.rank), key=lambda n: -abs(analysis.estimate(tensor.steps[n])))


def fastest(tensor: ir.Tensor) -> int | None:
    longer = [n for n in memory_order(tensor) if ir.constant(tensor.shape[n]) != 1]
    return longer[-1] if longer else None


def distance(element: ir.Load, var: ir.Var, op: ir.Generic) -> float:
    """How far in memory the element moves when one of the op's axes takes its first step."""
    offset, zero = analysis.offset(element), ir.as_index(0)
    origin: dict[ir.Expr, ir.Expr] = {axis.var: zero for axis in op.axes}
    first, second = (ir.substitute(offset, origin | {var: zero + step}) for step in (0, 1))
    return abs(analysis.estimate(second) - analysis.estimate(first))


def _following(op: ir.Generic, out: ir.Output, fixed: Set[ir.Tensor]) -> list[int]:
    """The order in which the op's largest operand has the output's dimensions."""
    if isinstance(out.init, ir.Tensor):
        return memory_order(out.init)
    order = memory_order(out.tensor)
    axes = {a.var: a for a in axes_of(op, "spatial") if ir.constant(a.extent) != 1}
    operands = [load for load in ir.loads(*op.values) if load.tensor not in fixed]
    if not operands or (op.reducer is not None and len(operands) > 1):
        return order

    def size(load: ir.Load) -> tuple[float, bool]:
        spanned = sizes.volume(axis.extent for var, axis in axes.items() if var in load.variables)
        return spanned, load.tensor.strides is not None

    guide = max(operands, key=size)
    steps = {
        n: step
        for n, position in enumerate(out.at)
        for var in axes.keys() & position.variables
        if (step := distance(guide, var, op))
    }
    guided = iter(sorted(steps, key=lambda n: -steps[n]))
    return [next(guided) if n in steps else n for n in order]


def with_last(tensor: ir.Tensor, dimension: int) -> ir.Tensor:
    """Another tensor like it, in which that dimension is the fastest."""
    return _laid_out(tensor, _ending_with([dimension], memory_order(tensor)))


def _ending_with(last: Sequence[int], order: Sequence[int]) -> list[int]:
    return [*(n for n in order if n not in last), *last]


def _laid_out(tensor: ir.Tensor, order: Sequence[int]) -> ir.Tensor:
    laid = replace(tensor, strides=ir.packed_strides(tensor.shape, order))
    usual = replace(tensor, strides=None)
    pairs = zip(laid.steps, usual.steps, tensor.shape, strict=True)
    return usual if all(a is b or ir.constant(size) == 1 for a, b, size in pairs) else laid
