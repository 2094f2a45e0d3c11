"""SciPy hands on duplicates, and the zeros on a stored diagonal, which our kernels never make."""

from typing import Any

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.lineage import Lineage
from einloom.frontends.numpy.magnitudes import argument_behind
from einloom.frontends.numpy.trace import current
from einloom.ops.values import point_in


def has_spare_entries(array: Array) -> bool:
    """Whether SciPy's own array might store more than ours. The answer becomes a guard."""
    trace = current()
    if not array.kind or trace.history.standalone:
        return False
    if any(cls.__name__.startswith("dia") for cls in trace.history.sparse_classes):
        return True
    lineage = array.buffer.lineage or Lineage()
    if array.kind == "dia" or lineage.may_repeat:
        return True
    sources = dict.fromkeys(ir.tensors_in(array.value.at(point_in(array.value.shape))))
    sources |= dict.fromkeys(each for each in trace.params if each in lineage.copied)
    for op in reversed(trace.earlier_ops + trace.ops):
        # To sum terms or to look for zeros, SciPy adds up the duplicates first.
        only_copies = op.reducer is None and not ir.loads(op.where)
        if only_copies and op.outs[0].tensor in sources:
            sources |= dict.fromkeys(ir.tensors_in(op.where))
    for param in [each for each in sources if each.is_sparse and each in trace.params]:
        found = _has_duplicates(argument_behind(param))
        trace.guard(f"{trace.constant(_has_duplicates)}({trace.params[param]}) == {found}")
        if found:
            return True
    return False


def _has_duplicates(array: Any) -> bool:
    if getattr(array, "has_canonical_format", True):
        return False
    summed = array.copy()
    summed.sum_duplicates()
    return bool(summed.nnz != array.nnz)
