"""The functions and methods that SciPy makes of its other ones, as they are made here too."""

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, is_single, plain
from einloom.frontends.numpy.libraries import folded
from einloom.frontends.numpy.lineage import KINDS, check_width, lineage_of
from einloom.frontends.numpy.operands import as_axes
from einloom.frontends.numpy.ops.scipy_methods import rule
from einloom.frontends.numpy.ops.scipy_operators import is_sparse
from einloom.frontends.numpy.ops.scipy_storage import only_scipys
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import pinned
from einloom.ir.errors import Bailout


def _matrix_method(name: str) -> Callable[[Callable[..., Any]], None]:
    """Enters one that, of the classes that compile, only the `*_matrix` ones have."""

    def enter(row: Callable[..., Any]) -> None:
        def call(a: Array, *args: Any, **kwargs: Any) -> Any:
            if not hasattr(a.__class__, name):
                raise AttributeError(f"{a.__class__.__name__!r} object has no attribute {name!r}")
            if a.kind not in KINDS:
                only_scipys(name)
            return table.bound(row, f".{name}()", (a, *args), kwargs)

        table.CLASSED.add(implements(method=name)(call))

    return enter


_matrix_method("get_shape")(lambda a: a.shape)
_matrix_method("getformat")(lambda a: a.format)


def _line(axis: int, a: Array, index: Any) -> Any:
    if a.kind != "csr" and (a.kind, axis) != ("csc", 1):
        only_scipys(("getrow", "getcol")[axis])
    return a[:, index] if axis else a[index]


_matrix_method("getrow")(partial(_line, 0))
_matrix_method("getcol")(partial(_line, 1))


@_matrix_method("asfptype")
def _asfptype(a: Array) -> Any:
    return a if a.dtype.kind in "fc" else a.astype(np.result_type(a.dtype, np.float32))


def _has_offsets_along(a: Array, axis: Any) -> bool:
    return a.kind in ("csr", "csc") and as_axes(axis, a.ndim) == (int(a.kind == "csr"),)


@_matrix_method("getnnz")
def _getnnz(a: Array, axis: Any = None) -> Any:
    if axis is None:
        return a.nnz
    if _has_offsets_along(a, axis):
        return table.call(np.diff, a.indptr)
    (along,) = as_axes(axis, 2)
    indices = a.coords[1 - along] if a.kind == "coo" else a.indices
    return table.call(np.bincount, indices, minlength=a.shape[1 - along])


@rule(".count_nonzero()")
def _count_nonzero(a: Array, axis: Any = None) -> Any:
    """Along the lines, and if it stores no zeros, SciPy counts in the type of its indices."""
    if axis is None or a.ndim != 2 or not _has_offsets_along(a, axis):
        return NotImplemented
    counts, lineage = plain(a).count_nonzero(axis), lineage_of(a)
    if lineage is None or lineage.index is None:
        raise table.unsupported("this count of the entries in each line")
    if counts.value.dtype is not lineage.index:
        is_full = counts.sum() == plain(a).nnz
        current().check(
            is_full.element(), Bailout, "SciPy counts in another type if zeros are stored"
        )
    else:
        check_width(counts.sum().element())
    return counts.astype(lineage.index.numpy)


def _norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    if not is_sparse(x) or x.kind not in KINDS or x.ndim != 2 or x.dtype.kind not in "fc":
        raise table.unsupported("this form of scipy.sparse.linalg.norm")
    ord, sizes = pinned(ord), abs(plain(x))
    axes = (0, 1) if axis is None else as_axes(axis, 2)
    if ord in ((None, "fro", "f") if len(axes) == 2 else (None, 2)):
        return table.call(np.sqrt, (sizes * sizes).sum(axes))
    if len(axes) == 2 and ord in (1, -1, np.inf, -np.inf):
        totals = sizes.sum(axes[abs(ord) != 1])
        return totals.max() if ord > 0 else totals.min()
    if len(axes) == 1 and ord in (1, np.inf):
        return sizes.sum(axes) if ord == 1 else sizes.max(axes)
    raise table.unsupported("this order of scipy.sparse.linalg.norm")


def _matrix_power(A: Any, power: Any) -> Any:
    if not (is_sparse(A) and A.kind in KINDS and is_single(power)) or pinned(power) < 1:
        raise table.unsupported("this form of scipy.sparse.linalg.matrix_power")
    if (n := operator.index(pinned(power))) == 1:
        return A.copy()
    half = _matrix_power(A, n // 2)
    return A @ half @ half if n % 2 else half @ half


def _enter(sparse: ModuleType) -> None:
    from einloom.frontends.numpy.ops import scipy_combining, scipy_constructors

    for name, row in {**scipy_constructors.ROWS, **scipy_combining.ROWS}.items():
        if (function := getattr(sparse, name, None)) is not None:
            table.CLASSED.add(table.creates(function)(_or_folded(function, row)))


def _or_folded(function: Any, row: Callable[..., object]) -> Callable[..., Any]:
    """SciPy itself makes any other form, if it is made of constants."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if current().history.standalone:  # a module holds a constant as its parameter
            with suppress(ir.TraceError):
                return folded(function, args, kwargs)
        try:
            return table.bound(row, table.name_of(function), args, kwargs)
        except ir.TraceError:
            with suppress(ir.TraceError):
                return folded(function, args, kwargs)
            raise

    return call


def _enter_linalg(linalg: ModuleType) -> None:
    for function, row in ((linalg.norm, _norm), (linalg.matrix_power, _matrix_power)):
        table.CLASSED.add(implements(function)(row))


table.DEFERRED.update({"scipy.sparse": _enter, "scipy.sparse.linalg": _enter_linalg})
