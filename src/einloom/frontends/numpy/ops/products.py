"""Contractions. Each is one op over all its operands, and the planner picks the order."""

import operator
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array, Remake
from einloom.frontends.numpy.operands import (
    as_array,
    as_axes,
    as_dtype,
    common_dtype,
    promoted,
)
from einloom.frontends.numpy.ops.reductions import total
from einloom.frontends.numpy.ops.ufuncs import apply
from einloom.frontends.numpy.ops.views import diagonal, moveaxis, ravel
from einloom.frontends.numpy.subscripts import as_subscripts, check_diagonals, labels_of
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.widening import widened
from einloom.ops.builder import Labels


def _contract(
    name: str,
    operands: Sequence[tuple[Array, Labels]],
    output: Labels,
    *,
    exact: Labels = (),
    sparse: bool | None = None,
    dtype: Any = None,
    any_order: bool = False,
) -> Array:
    """Sizes broadcast, but for the `exact` labels. As in SciPy, a dense factor fills the result."""
    trace, sizes = current(), dict[Hashable, ir.Expr]()
    for array, labels in operands:
        for label, size in zip(labels, array.extents, strict=True):
            known = sizes.setdefault(label, size)
            common = trace.common_size(known, size)
            if common is None or (label in exact and not trace.same_size(known, size)):
                shapes = " and ".join(trace.shape_text(each.extents) for each, _ in operands)
                clash = f"{trace.example(known)} against {trace.example(size)}"
                where = f" for {label!r}" if isinstance(label, str) and name == "einsum" else ""
                raise trace.error(f"{name}: shapes {shapes} don't match: {clash}{where}")
            sizes[label] = common
    arrays = [array for array, _ in operands]
    values = [array.value for array in arrays]
    result_type = common_dtype(values) if dtype is None else as_dtype(dtype)
    factors = [
        (widened(value, result_type).cast(result_type.working), labels)
        for value, (_, labels) in zip(values, operands, strict=True)
    ]
    if sparse is None:
        sparse = all(array.is_sparse for array in arrays)
    sparse = sparse and bool(output)
    # With `optimize`, NumPy's own result is a transposed view. A module's caller lays out its own.
    any_layout = any_order and not trace.history.standalone
    result = trace.contract(name, factors, output, sizes, sparse=sparse, any_layout=any_layout)
    trace.ops[-1] = replace(trace.ops[-1], any_order=any_order)
    return Array.of(result.cast(result_type), *arrays)


@implements(np.matmul, np.linalg.matmul)
def _matmul(a: Any, b: Any, *, dtype: Any = None) -> Array:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        raise current().error("matmul needs arrays of at least one dimension; use * for a scalar")
    rows, columns = ["i"][: a.ndim - 1], ["j"][: b.ndim - 1]
    left, right = [*range(2 - a.ndim, 0), *rows, "k"], [*range(2 - b.ndim, 0), "k", *columns]
    output = [*range(2 - max(a.ndim, b.ndim), 0), *rows, *columns]
    if dtype is None and common_dtype([a.value, b.value]) is ir.BFLOAT16:
        dtype = np.float32  # NumPy has no narrower loop for it
    return _contract("matmul", [(a, left), (b, right)], output, exact=["k"], dtype=dtype)


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(x1: Any, x2: Any, *, axis: Any = -1) -> Array:
    rows, columns = moveaxis(x1, axis, -1).conj()[..., None, :], moveaxis(x2, axis, -1)[..., None]
    return Array.of(_matmul(rows, columns)[..., 0, 0].value)


if hasattr(np, "matvec"):
    implements(np.matvec)(lambda a, x: _matmul(a, as_array(x)[..., None])[..., 0])
    implements(np.vecmat)(lambda x, a: _matmul(as_array(x).conj()[..., None, :], a)[..., 0, :])


def _paired(name: str, a: Array, b: Array, first: Sequence[int], second: Sequence[int]) -> Array:
    """Sums over the axes `first` of `a`, each paired with one of `second` of `b`."""
    partner = dict(zip(second, first, strict=True))
    left = list(range(a.ndim))
    right = [partner.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    output = [label for label in left + right if label not in first]
    return _contract(name, [(a, left), (b, right)], output, exact=first)


@implements(np.dot, method="dot")
def _dot(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return apply(np.multiply, a, b)
    return _paired("dot", a, b, [a.ndim - 1], [max(b.ndim - 2, 0)])


@implements(np.inner)
def _inner(a: Any, b: Any) -> Array:
    a, b = as_array(a), as_array(b)
    if not a.ndim or not b.ndim:
        return apply(np.multiply, a, b)
    return _paired("inner", a, b, [a.ndim - 1], [b.ndim - 1])


@implements(np.vdot)
def _vdot(a: Any, b: Any) -> Array:
    a = as_array(a)
    return _dot(ravel(apply(np.conjugate, a) if a.dtype.kind == "c" else a), ravel(b))


@implements(np.outer, np.linalg.outer)
def _outer(a: Any, b: Any) -> Array:
    return apply(np.multiply, ravel(a)[:, None], ravel(b))


@implements(np.tensordot, np.linalg.tensordot, method="tensordot")
def _tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    if not isinstance(axes, tuple | list):
        axes = range(-operator.index(axes), 0), range(axes)
    first, second = as_axes(axes[0], a.ndim), as_axes(axes[1], b.ndim)
    if len(first) != len(second):
        raise current().error(f"tensordot can't pair the axes {first} with {second}")
    result = _paired("tensordot", a, b, first, second)
    return result if result.ndim else as_array(result[...])


@implements(np.trace, method="trace")
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Array:
    return total(diagonal(a, offset, axis1, axis2), -1, dtype)


def _along_path(
    path: Sequence[Sequence[int]], labelled: list[tuple[Array, Labels]], output: Labels, dtype: Any
) -> list[tuple[Array, Labels]]:
    """The operands that are left after these steps. The planner checks any other order."""
    for step in path:
        taken = [labelled[place] for place in step]
        labelled = [each for place, each in enumerate(labelled) if place not in step]
        needed = {*output, *(label for _, labels in labelled for label in labels)}
        kept = [*dict.fromkeys(each for _, labels in taken for each in labels if each in needed)]
        labelled.append((_contract("einsum", taken, kept, dtype=dtype), kept))
    return labelled


@implements(np.einsum)
def einsum(
    *arguments: Any,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> Array:
    """The order is always planned. Without `optimize`, it is checked against the plain loop's."""
    spec, operands = as_subscripts(*arguments)
    arrays = list(map(as_array, operands))
    if dtype is not None and not all(np.can_cast(a.dtype, dtype, casting) for a in arrays):
        raise current().error(f"einsum can't cast to {np.dtype(dtype)} by the rule {casting!r}")
    inputs, output = labels_of(spec, arrays)
    labelled = list(zip(arrays, inputs, strict=True))
    for array, labels in labelled:
        check_diagonals(spec, array, labels)
    has_path = isinstance(optimize, list | tuple) and "einsum_path" in optimize[:1]
    if has_path and all(a.dtype.kind in "fc" and not a.is_sparse for a in arrays):
        common = dtype or promoted(*arrays).numpy
        labelled = _along_path(optimize[1:-1], labelled, output, common)
        arrays, inputs = map(list, zip(*labelled, strict=True))
    sums = any(label not in output for labels in inputs for label in labels)
    held = {label for array, labels in labelled if array.is_sparse for label in labels}
    # A vector is dense, and so is a matrix whose columns come from a dense factor.
    all_sparse = len(arrays) > 1 and all(array.is_sparse for array in arrays)
    sparse = all_sparse or len(held & set(output)) >= (2 if sums else 1)
    result = _contract(
        "einsum", labelled, output, sparse=sparse, dtype=dtype, any_order=bool(optimize)
    )
    if len(arrays) == 1 and not sums:
        remake = Remake(partial(np.einsum, spec), arrays[0])
        return arrays[0].snapshot(result.value, "einsum", None if dtype else remake)
    return result if order == "K" else result.copy(order)
