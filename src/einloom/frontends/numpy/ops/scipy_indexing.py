"""Indexing sparse matrices by integers, arrays, masks and pairs of arrays, as SciPy does."""

import operator
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, is_single, plain
from einloom.frontends.numpy.lineage import descended
from einloom.frontends.numpy.magnitudes import argument_behind
from einloom.frontends.numpy.operands import ArrayLike, as_array, as_index
from einloom.frontends.numpy.ops.indexing import check_mask, has_arrays
from einloom.frontends.numpy.ops.numpy_matrix import as_matrix
from einloom.frontends.numpy.ops.scipy_methods import by_slices, rule
from einloom.frontends.numpy.ops.scipy_storage import (
    argument_array,
    corruption,
    is_argument,
    lines_of,
    triplets_of,
)
from einloom.frontends.numpy.ops.slices import ALL, sliced
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.traced_numbers import pinned
from einloom.ops import sparse_lines, sparse_selecting
from einloom.ops.gathering import positions
from einloom.ops.sparse_lines import Lines, oriented
from einloom.ops.values import ONE, Value

_FEW = 8  # lines are few if the matrix has so many times more


@rule(operator.getitem)
def getitem(a: Array, key: Any) -> Any:
    """Also of a SparseTensor, if the key has an array in it."""
    if a.kind == "dok" and _may_store_zeros(a):
        raise refusal("a part of a DOK array may or may not keep its zeros; use .tocsr()")
    parts = _parts(a, key)
    if parts is None and a.kind and has_arrays(key):  # other classes have results of their own
        raise table.unsupported(f"this way of indexing a sparse {a.kind.upper()} array")
    if parts is None:
        return by_slices(a, key)
    rows, columns = parts
    if all(isinstance(part, slice) for part in parts):
        is_few = _few_lines(a, parts[a.kind == "csc"]) is not None
        return _submatrix(a, rows, columns) if is_few else by_slices(a, key)
    if all(map(is_single, parts)):
        # A search of sorted entries has a derivative, which a scan of the row lacks.
        is_searched = current().watched or (_is_known(rows, columns) and not is_argument(a))
        return by_slices(a, key) if is_searched else _elements(a, rows, columns)
    if any(map(is_single, parts)):
        return _line(a, key, rows, columns)
    if not any(isinstance(part, slice) for part in parts):
        if rows.ndim == 1 and columns.ndim == 1:
            found = _elements(a, rows, columns)
            return as_matrix(found[None]) if a.legacy else found
        is_grid = rows.ndim == 2 and rows.extents[1] is ONE
        if not is_grid or columns.extents[:-1] not in ((), (ONE,)):
            return NotImplemented
        rows, columns = rows.ravel(), columns.ravel()
    if any(type(part) is Array and part.ndim != 1 for part in (rows, columns)):
        return NotImplemented
    return _submatrix(a, rows, columns)


def _may_store_zeros(a: Array) -> bool:
    trace, param = current(), a.buffer.param
    if trace.history.standalone or param is None:
        return not trace.history.standalone
    found = 0 in argument_behind(param).values()
    trace.guard(f"(0 in {trace.params[param]}.values()) == {found}")
    return found


@rule(".diagonal()")
def _diagonal(a: Array, k: Any = 0) -> Any:
    """A search of an argument would need it sorted, and checking that costs as much as a scan."""
    if a.kind == "dia":  # whose diagonals are views
        return a.snapshot(plain(a).diagonal(k).value, "diagonal")
    if not is_argument(a):
        return NotImplemented
    trace, offset = current(), operator.index(pinned(k))
    major = int(trace.holds(ir.less(*a.extents[::-1])) if a.kind == "coo" else a.kind == "csc")
    step = -offset if major else offset
    if trace.holds(ir.less(a.extents[1 - major], step)):
        return NotImplemented
    if (entries := triplets_of(a)) is not None:
        found = sparse_selecting.listed_crossings(trace, entries, offset, major, a.extents[major])
    else:
        found = sparse_selecting.crossings(trace, a.value, offset, major)
    return Array.of(Array.of(found)[max(-step, 0) : a.shape[1 - major] - step].value)


def _parts(a: Array, key: Any) -> tuple[Any, Any] | None:
    """A slice or an array of integers for each axis, if the key is that."""
    given = (*key, ALL)[: max(len(key), 2)] if type(key) is tuple else (key, ALL)
    if a.kind not in ("csr", "csc", "") or a.ndim != 2 or len(given) != 2:
        return None
    parts = []
    for axis, part in enumerate(given):
        if part is None or part is ... or isinstance(part, bool | np.bool_):
            return None
        if not isinstance(part, slice):
            is_listed = isinstance(part, list | tuple | range | ArrayLike | Array)
            part = as_array(part) if is_listed else Array.of(Value.filled(as_index(part)))
            if part.is_sparse or part.legacy or part.dtype.kind not in "biu":
                return None
            if part.dtype == bool:
                if part.ndim != 1:
                    return None
                check_mask(part, a, axis)
                part = as_array(table.call(np.flatnonzero, part))
        parts.append(part)
    return parts[0], parts[1]


def _places(a: Array, indices: Array, axis: int) -> Value:
    """Stored, so that all are checked whichever are read."""
    trace = current()
    checked = positions(trace, indices.value, a.extents, axis)
    return trace.store(checked, None, "indices") if checked.rank else checked


def _own_lines(a: Array) -> Lines:
    """Those of an argument, which are checked only where they are read."""
    trace, major, corrupt = current(), int(a.kind == "csc"), corruption(a)
    offsets, indices, data = (argument_array(a, n).value for n in ("indptr", "indices", "data"))
    if offsets.rank != 1 or not trace.holds(ir.less(a.extents[major], offsets.shape[0])):
        raise ir.ArgumentError(corrupt.message, trace.location())
    return sparse_lines.lines_in(offsets, indices, data, a.extents, major, corrupt)


def _elements(a: Array, rows: Array, columns: Array) -> Array:
    trace = current()
    if not trace.same_size(ir.product(rows.extents), ir.product(columns.extents)) or trace.holds(
        ir.equal(ir.product(rows.extents), 0)
    ):
        raise refusal("these indices of a sparse matrix are empty, or differ in length")
    lines = _own_lines(a) if is_argument(a) else lines_of(a, int(a.kind == "csc"))
    places = (positions(trace, x.value, a.extents, n) for n, x in enumerate((rows, columns)))
    return Array.of(sparse_selecting.sampled(trace, lines, *places))


def _line(a: Array, key: Any, rows: Any, columns: Any) -> Any:
    """With an integer for one axis."""
    axis = int(is_single(columns))
    index, other = oriented((rows, columns), axis)
    if type(other) is Array and other.ndim != 1:
        return NotImplemented
    reads_one_line = is_argument(a) and axis == (a.kind == "csc")
    if isinstance(other, slice) and _is_known(index) and not reads_one_line:
        return by_slices(a, key)
    matrix = _submatrix(a, *oriented((index[None], other), axis))
    line = oriented((0, ALL), axis)
    return matrix if a.legacy else by_slices(matrix, line) if a.kind else matrix[line]


def _submatrix(a: Array, rows: Any, columns: Any) -> Array:
    trace, major = current(), int(a.kind == "csc")
    across, along = oriented((rows, columns), major)
    if (few := _few_lines(a, across)) is not None:
        lines = sparse_selecting.chosen_lines(_own_lines(a), few)
        value = sparse_lines.assembled(trace, lines, "take")
    elif isinstance(across, slice):
        value = sliced(plain(a), oriented((across, ALL), major)).value
    else:
        whole = sparse_lines.compressed(trace, a.value, major)
        value = sparse_selecting.gathered(whole, _places(a, across, major), major)
    if not isinstance(along, slice):
        lines = sparse_lines.lines_of(trace, value, major)
        value = sparse_selecting.chosen_coordinates(trace, lines, _places(a, along, 1 - major))
    elif along != ALL:
        value = sliced(Array.of(value), oriented((ALL, along), major)).value
    if not a.kind:
        return Array.of(sparse_lines.in_layout(value, "csr"))
    result = Array.of(sparse_lines.in_layout(value, a.kind)).in_class(a.kind, a.legacy)
    order = major if isinstance(along, slice) and along == ALL else None
    return descended(result, order, a, carries=few is None)


def _is_known(*indices: Array) -> bool:
    return all(isinstance(each.value.at(()), ir.Const) for each in indices)


def _few_lines(a: Array, chosen: Array | slice) -> Value | None:
    """Their numbers, if they are so few of an argument's that only they should be checked."""
    trace, major = current(), int(a.kind == "csc")
    extent = a.extents[major]
    if not is_argument(a):
        return None
    if not isinstance(chosen, slice):
        return _places(a, chosen, major) if _are_few(chosen.extents[0], extent) else None
    if trace.depth or trace.watched or chosen == ALL:  # one check serves all the steps of a loop
        return None
    numbers = Array.of(Value(ir.INDEX, (extent,), lambda point: point[0]))
    picked = sliced(numbers, (chosen,)).value
    return picked if _are_few(picked.shape[0], extent) else None


def _are_few(count: ir.Expr, among: ir.Expr) -> bool:
    trace = current()
    return count is ONE or (
        trace.is_known(count) and bool(trace.decided(ir.less(count * _FEW, among + 1)))
    )
