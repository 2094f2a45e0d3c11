"""What depends only on a model's weights, and the ops that multiply by them."""

from collections.abc import Iterable, Set

from einloom import ir
from einloom.ir.records import record
from einloom.ir.regions import expressions, inputs
from einloom.plan.program import axes_of, is_plain, variables
from einloom.plan.sizes import volume

# Up to here, to read a weight as it lies is quicker than to check it and read a packed copy.
# Narrow weights are packed sooner, for the sake of their own instructions.
_FEW_ROWS, _FEW_NARROW_ROWS = 12, 4


def free_variables(op: ir.Generic) -> list[ir.Var]:
    """The sizes and scalars that the op needs, in order of first use."""
    tensors = [*inputs(op), *(out.tensor for out in op.outs)]
    layouts = [entry for tensor in tensors for entry in (*tensor.shape, *tensor.steps)]
    used = ir.subexprs(*layouts, *(axis.extent for axis in op.axes), *expressions(op))
    own = set(variables(op.axes))
    return [node for node in used if isinstance(node, ir.Var) and node not in own]


def fixed_by(
    weights: Iterable[ir.Tensor], ops: Iterable[ir.Generic], results: Set[ir.Tensor]
) -> set[ir.Tensor]:
    """The weights, and all that the ops make from them alone, but the results of each call."""
    fixed = set(weights)
    for op in ops if fixed else ():  # without weights it is no model, and keeps its arithmetic
        made = {out.tensor for out in op.outs}
        if fixed.issuperset(inputs(op)) and made.isdisjoint(results) and not free_variables(op):
            fixed |= made
    return fixed


@record
class Weighted:
    """A sum of an activation against a weight: a linear layer, or any kind of convolution."""

    activation: ir.Load
    features: tuple[ir.Axis, ...]  # the output's axes along which the weight changes
    channel: ir.Axis | None  # along which the activation is best contiguous


def weighted(op: ir.Generic, fixed: Set[ir.Tensor]) -> Weighted | None:
    if op.reducer is None or len(op.outs) > 1 or op.outs[0].tensor in fixed or not is_plain(op):
        return None
    spatial, summed = (
        [axis for axis in axes_of(op, kind) if ir.constant(axis.extent) != 1]
        for kind in ("spatial", "reduce")
    )
    loads = ir.loads(*op.values)
    activations = [load for load in loads if load.tensor not in fixed]
    varying = ir.variables_in(*(load for load in loads if load.tensor in fixed))
    features = tuple(axis for axis in spatial if axis.var in varying)
    if not activations or not features or varying.isdisjoint(variables(summed)):
        return None
    activation = activations[0]
    # A depthwise convolution takes vectors of channels. Others walk along the channels in turn.
    along = [a for a in (*features, *summed) if ir.constant(a.extent) and _step_one(activation, a)]
    alone = [a for a in along if a in features or not _slides(activation, a, spatial, features)]
    return Weighted(
        activation, features, alone[0 if alone[0] in features else -1] if alone else None
    )


def is_product_with(op: ir.Generic, tensors: Set[ir.Tensor | ir.Var]) -> bool:
    """Whether it is a contraction in which one of these is a matrix that is read many times."""
    loads = ir.loads(*op.values)
    if op.reducer is None or len(op.outs) > 1 or len(loads) < 2 or not is_plain(op):
        return False
    spatial, summed = (set(variables(axes_of(op, kind))) for kind in ("spatial", "reduce"))
    spans = (load.variables for load in loads if load.tensor in tensors)
    return any(span & spatial and span & summed and not spatial <= span for span in spans)


def seldom_read(ops: Iterable[ir.Generic], fixed: Set[ir.Tensor]) -> set[ir.Tensor]:
    """The weights that these ops sum against only a few rows."""
    return {
        tensor
        for op in ops
        if weighted(op, fixed)
        for tensor in fixed & set(inputs(op))
        if volume(axis.extent for axis in op.axes)
        <= (_FEW_ROWS if tensor.dtype.bits >= 32 else _FEW_NARROW_ROWS) * volume(tensor.shape)
    }


def _step_one(element: ir.Load, axis: ir.Axis) -> bool:
    return any(ir.constant(ir.coefficient(index, axis.var)) == 1 for index in element.indices)


def _slides(
    element: ir.Load, axis: ir.Axis, spatial: list[ir.Axis], features: tuple[ir.Axis, ...]
) -> bool:
    """Whether the axis runs within a window."""
    places = {each.var for each in spatial if each not in features}
    return any(axis.var in i.variables and places & i.variables for i in element.indices)
