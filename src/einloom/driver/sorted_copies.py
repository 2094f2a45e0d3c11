"""The sorted copy that a kernel gets of a SciPy matrix whose disorder it can't take."""

from collections.abc import Callable
from functools import cache
from typing import Any

from einloom import ir, storage
from einloom.driver import compile_function
from einloom.ops.canonical_copies import line_sorter, list_sorter
from einloom.storage.scipy_arrays import scipy_kind

_FEW_ENTRIES = 128  # NumPy sorts these before a kernel could repay its compilation


def sorted_copy(matrix: Any) -> storage.SparseTensor:
    """As `storage.canonical`, which takes the rare formats, and words the errors."""
    seen = storage.view(matrix)
    kind, values = scipy_kind(seen.format), seen.arrays[-1]
    if len(seen.shape) != 2 or len(values) < _FEW_ENTRIES or max(seen.shape) >> 31:
        return storage.canonical(matrix)
    types, arrays = (seen.dtype, seen.format.crd_type), None
    try:
        if kind in ("csr", "csc") and seen.arrays[0].dtype == seen.arrays[1].dtype:
            arrays = _compiled(line_sorter, *types)(seen.shape[kind == "csr"], *seen.arrays)
            arrays = arrays[0], *(each[: arrays[0][-1]] for each in arrays[1:])
        elif kind == "coo" and seen.shape[0] <= 4 * len(values):
            sort = _compiled(list_sorter, seen.dtype, seen.format)
            listed: storage.SparseTensor = sort(*seen.shape, *seen.arrays[1:])
            return listed
    except ir.ArgumentError:
        pass
    if arrays is None:
        return storage.canonical(matrix)
    return storage.SparseTensor.from_arrays(seen.shape, seen.format, arrays)


@cache
def _compiled(sorter: Callable[..., ir.Func], *types: ir.DType | ir.Format) -> Callable[..., Any]:
    return compile_function(sorter(*types)).call
