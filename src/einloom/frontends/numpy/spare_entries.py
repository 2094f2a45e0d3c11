"""SciPy hands on duplicates, and the zeros on a stored diagonal, which our kernels never make."""

from collections.abc import Callable
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.lineage import Lineage, is_canonical
from einloom.frontends.numpy.magnitudes import argument_behind
from einloom.frontends.numpy.trace import current, refusal
from einloom.ops.values import point_in
from einloom.storage.scipy_arrays import format_name


def has_spare_entries(array: Array) -> bool:
    """Whether SciPy's own array might store more than ours. The answer becomes a guard."""
    trace = current()
    if not array.kind or trace.history.standalone:
        return False
    if any(cls.__name__.startswith("dia") for cls in trace.history.sparse_classes):
        return True
    return array.kind == "dia" or has_duplicates(array)


def has_duplicates(array: Array) -> bool:
    return not current().history.standalone and _repeats(array, _has_duplicates)


def check_conversion(array: Array, dtype: np.dtype[Any]) -> None:
    """SciPy converts each duplicate before it adds them, so two of `True` make 2."""
    may_wrap = array.dtype.kind in "biu" and array.dtype.itemsize <= 2
    is_cut = array.dtype.kind in "fc" and dtype.kind in "biu"
    if not (may_wrap or is_cut or dtype.kind == "b") or current().history.standalone:
        return
    # Short of strict mode, it isn't worth a sort to find out.
    if _repeats(array, _has_duplicates if current().is_strict else _may_have_duplicates):
        raise refusal(
            f"this matrix of {array.dtype} may hold duplicates, which SciPy would convert one by "
            "one; call .sum_duplicates()"
        )


def _repeats(array: Array, test: Callable[[Any], bool]) -> bool:
    """Whether it was made with duplicates, or from an argument that passes the test."""
    trace, lineage = current(), array.buffer.lineage or Lineage()
    if lineage.may_repeat:
        return True
    sources = dict.fromkeys(ir.tensors_in(array.value.at(point_in(array.value.shape))))
    sources |= dict.fromkeys(each for each in trace.params if each in lineage.copied)
    for op in reversed(trace.earlier_ops + trace.ops):
        # To sum terms or to look for zeros, SciPy adds up the duplicates first.
        only_copies = op.reducer is None and not ir.loads(op.where)
        if only_copies and op.outs[0].tensor in sources:
            sources |= dict.fromkeys(ir.tensors_in(op.where))
    for param in [each for each in sources if each.is_sparse and each in trace.params]:
        found = test(argument_behind(param))
        trace.guard(f"{trace.constant(test)}({trace.params[param]}) == {found}")
        if found:
            return True
    return False


def _may_have_duplicates(matrix: Any) -> bool:
    """SciPy's own test, behind its flag, would trust the arrays."""
    if format_name(matrix) not in ("csr", "csc", "coo", "bsr"):
        return False
    flags = vars(matrix)
    if flags.get("has_canonical_format") or flags.get("_has_canonical_format"):
        return False
    return matrix.ndim != 2 or not is_canonical(matrix)


def _has_duplicates(matrix: Any) -> bool:
    from einloom.driver.sorted_copies import sorted_copy

    return _may_have_duplicates(matrix) and sorted_copy(matrix).nnz != matrix.nnz
