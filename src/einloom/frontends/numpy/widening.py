"""Integer products of sparse arrays that are then summed in a wider type.

The product wraps around in its own type, so it has to be formed before `(A @ B).sum()` can add it
up, which may take quadratic time. Where the values prove that nothing wraps, it is stated in the
wider type instead, and the planner is free to order the sums.
"""

from dataclasses import replace

import numpy as np

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy.measures import is_measured_true
from einloom.frontends.numpy.trace import current
from einloom.ops.values import Value, point_in

_LARGE = 1 << 22  # elements: a smaller product is cheap enough to form
_EXACT_IN_FLOATS = 1 << 53


def widened(value: Value, dtype: ir.DType) -> Value:
    """`value.cast(dtype)`, for a value that is about to be summed."""
    unsummed = current().with_zeros(value)
    op = _product_behind(unsummed)
    is_wider = dtype is not value.dtype and np.can_cast(value.dtype.numpy, dtype.numpy)
    if op is None or not is_wider or current().history.standalone or not _never_wraps(op):
        return value.cast(dtype)
    (out,) = op.outs
    wide = replace(out.tensor, dtype=dtype)
    first, second = (ir.cast(factor, dtype) for factor in op.values[0].operands)
    term, reducer = ir.prim("mul", first, second), ir.reducer("add", dtype)
    current().emit(op.name, op.axes, term, ir.Output(wide, out.at), op.where, reducer)
    result = replace(value, dtype=dtype, at=lambda point: wide[unsummed.at(point).operands])
    return result if unsummed is value else current().store(result, value.format, drops_zeros=True)


def _product_behind(value: Value) -> ir.Generic | None:
    """The op that made the value, if it is a large sparse product of two integer arguments."""
    if value.format is None or not value.dtype.is_integer:
        return None
    trace, element = current(), value.at(point_in(value.shape))
    if not isinstance(element, ir.Load) or estimate(ir.product(value.shape)) < _LARGE:
        return None
    match next((op for op in trace.ops if op.outs[0].tensor is element.tensor), None):
        case (
            ir.Generic(
                values=(ir.Prim("mul", (ir.Load(a), ir.Load(b))),),
                outs=(ir.Output(init=None),),
                reducer=ir.Reducer(name="add"),
            ) as op
        ) if a in trace.params and b in trace.params:
            return op
    return None


def _never_wraps(op: ir.Generic) -> bool:
    """Each call checks the number of terms times the largest factors against the type's range."""
    trace, dtype = current(), op.outs[0].tensor.dtype
    terms = ir.product(axis.extent for axis in op.axes if axis.kind == "reduce")
    bound = ir.cast(terms, ir.FLOAT64)
    for factor in op.values[0].operands:
        (tensor,) = ir.tensors_in(factor)
        whole = Value.of(tensor).cast(ir.FLOAT64)
        sizes = trace.elementwise("abs", lambda x: ir.prim("abs", x), [whole])
        largest = trace.reduce("max", ir.reducer("max", ir.FLOAT64), sizes, range(tensor.rank))
        bound = ir.prim("mul", bound, largest.at(()))
    limit = ir.const(min(np.iinfo(dtype.numpy).max, _EXACT_IN_FLOATS), ir.FLOAT64)
    return is_measured_true(ir.prim("lt", bound, limit))
