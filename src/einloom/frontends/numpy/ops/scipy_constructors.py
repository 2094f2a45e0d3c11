"""The classes and functions of `scipy.sparse` that make a matrix from its entries."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy import lineage, table
from einloom.frontends.numpy.arrays import Array, is_single, plain
from einloom.frontends.numpy.lineage import KINDS, Lineage, descended, lineage_of, major_of
from einloom.frontends.numpy.measures import measured_size
from einloom.frontends.numpy.operands import as_array, as_dense, as_dtype, as_shape, promoted
from einloom.frontends.numpy.ops.scipy_operators import is_sparse, without_zeros
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.traced_numbers import pinned
from einloom.ops import sparse_building, sparse_lines
from einloom.ops.values import ONE, ZERO, Shape, Value, point_in
from einloom.storage.scipy_arrays import blank

MOST_PARTS = 64  # blocks or diagonals; each has loops of its own
_UNSAID = object()


def left_to_scipy(what: str) -> Exception:
    return table.unsupported(f"this form of scipy.sparse.{what}")


def new_matrix(value: Value, kind: str, legacy: bool) -> Array:
    trace = current()
    if value.dtype.is_half or not all(trace.holds(ir.less(n, 1 << 31)) for n in value.shape):
        raise refusal("a sparse matrix of this type or size can't be made in compiled code")
    if trace.first_sparse is None:
        model = blank("csr", (1, 1), legacy)
        trace.first_sparse, trace.sparse_class = trace.constant(model), type(model)
    layout = sparse_lines.in_layout(value, kind if kind in KINDS else "csr")
    return Array.of(layout).in_class(kind, legacy)


def noted(array: Array, **facts: Any) -> Array:
    array.buffer.lineage = replace(array.buffer.lineage or Lineage(), **facts)
    array.buffer.lineage.basis = array.buffer.value
    return array


def chosen_kind(format: Any, default: str, name: str) -> str:
    if format is not None and format not in KINDS:
        raise left_to_scipy(name)
    return format or default


def operand(x: Any, name: str) -> Array:
    if not is_sparse(x) or x.kind not in (*KINDS, "dia") or x.ndim != 2:
        raise left_to_scipy(name)
    lineage.before(name, [x])
    array: Array = x
    return array


def _cast(value: Value, dtype: Any) -> Value:
    return value if dtype is None else value.cast(as_dtype(dtype))


def construct(
    kind: str, legacy: bool, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Array:
    extents = None if shape is None else as_shape(shape)
    if type(arg1) is tuple and (extents is None or len(extents) == 2):
        if len(arg1) == 2 and extents is None and all(map(is_single, arg1)):
            return _empty(kind, legacy, as_shape(arg1), as_dtype(dtype or float))
        if len(arg1) == 2 and not is_single(coords := arg1[1]) and len(coords) == 2:
            result = _from_triplets(kind, legacy, _cast(_vector(arg1[0]), dtype), coords, extents)
            if kind == "coo" and not copy:
                _borrowing(result, arg1[0], *([coords] if type(coords) is Array else coords))
            return result
        if len(arg1) == 3 and kind != "coo" and extents is not None:
            return _from_compressed(kind, legacy, arg1, extents, dtype, copy)
    if type(arg1) is not Array or arg1.ndim != 2 or extents is not None:
        raise left_to_scipy(kind)
    if arg1.is_sparse:
        return _from_sparse(kind, legacy, operand(arg1, "asformat"), dtype, copy)
    trace, major = current(), int(kind == "csc")
    format = sparse_lines.compressed_format(trace, arg1.extents, major)
    result = new_matrix(_cast(trace.store(arg1.value, format, kind), dtype), kind, legacy)
    return noted(result, major=major, index=ir.INT32)


def _empty(kind: str, legacy: bool, shape: Shape, dtype: ir.DType) -> Array:
    return noted(_from_diagonals({}, shape, dtype, kind, legacy), only_notes=True)


def _from_sparse(kind: str, legacy: bool, source: Array, dtype: Any, copy: bool) -> Array:
    same = getattr(source, f"to{kind}")(copy=True)
    known = lineage_of(same) or Lineage()
    if dtype is not None and as_dtype(dtype) is not same.value.dtype:
        lineage.vouch(known)  # SciPy converts each duplicate by itself
    result = descended(new_matrix(_cast(same.value, dtype), kind, legacy), major_of(same), same)
    if not copy and kind in (source.kind, "coo"):
        _borrowing(result, source)
        lineage.lend(source, result)
        noted(result, only_notes=kind == source.kind)
    return noted(result, index=known.index if known.index is ir.INT32 or not legacy else None)


def _borrowing(matrix: Array, *given: object) -> None:
    """SciPy keeps the arrays that it is given, so a change to them is one to the matrix."""
    if lenders := [(each.buffer, each.buffer.value) for each in given if type(each) is Array]:
        matrix.buffer.frozen = "it shares its values with another array; pass copy=True"
        matrix.buffer.shadows, matrix.buffer.borrows = lenders[0], tuple(lenders[1:])


def _vector(x: Any, kinds: str = "biufc") -> Value:
    array = as_dense(x, "a sparse constructor")
    if array.ndim != 1 or array.dtype.kind not in kinds:
        raise refusal("a sparse constructor takes vectors, and its indices are integers")
    return array.value


def _index_type(legacy: bool, *indices: Value) -> ir.DType:
    is_narrow = legacy or all(np.can_cast(each.dtype.numpy, np.int32) for each in indices)
    return ir.INT32 if is_narrow else ir.INT64


def _from_triplets(
    kind: str, legacy: bool, values: Value, coords: Sequence[Any], shape: Shape | None
) -> Array:
    trace, indices = current(), [_vector(each, "iu") for each in coords]
    if not all(trace.same_size(each.shape[0], values.shape[0]) for each in indices):
        raise trace.error("all index and data arrays must have the same length")
    if shape is None:
        largest = (Array.of(each).max().astype(int) for each in indices)
        shape = tuple(measured_size(table.call(np.maximum, n + 1, 0).value) for n in largest)
    message = "an axis {} index is negative, or exceeds the matrix dimension"
    bad = [trace.failure(ir.ArgumentError, message.format(axis)) for axis in (0, 1)]
    entries = sparse_building.Triplets.checked(indices, values, shape, bad)
    format = sparse_lines.compressed_format(trace, shape, int(kind == "csc"))
    if kind == "coo" and estimate(shape[0]) > 4 * estimate(values.shape[0]):
        format = ir.as_format("coo", 2).with_widths(32, format.crd_type.bits)
    value = sparse_building.from_entries(trace, entries, shape, format)
    result = noted(new_matrix(value, kind, legacy), index=_index_type(legacy, *indices))
    if kind != "coo":
        return noted(result, major=int(kind == "csc"))
    return noted(result, may_repeat=True, only_notes=True, is_lent=True, triplets=entries)


def _from_compressed(
    kind: str, legacy: bool, arrays: tuple[Any, ...], shape: Shape, dtype: Any, copy: bool
) -> Array:
    """SciPy only notes the arrays, where we must check and sort them."""
    trace, major = current(), int(kind == "csc")
    data, indices, indptr = map(as_array, arrays)
    values, coordinates, offsets = _vector(data), _vector(indices, "iu"), _vector(indptr, "iu")
    sizes = (offsets.shape[0], shape[major] + 1), (values.shape[0], coordinates.shape[0])
    if not all(trace.same_size(*pair) for pair in sizes):
        raise trace.error("the lengths of data, indices and indptr don't fit the shape")
    if not trace.is_strict:
        raise left_to_scipy(kind)
    bad = trace.failure(ir.ArgumentError, "indices or indptr is out of range")
    first = ir.cast(offsets.at((ZERO,)), ir.INDEX)
    trace.check(ir.equal(first, 0), ir.ArgumentError, "indptr must start with 0")
    values = _cast(values, dtype)
    lines = sparse_lines.lines_in(offsets, coordinates, values, shape, major, bad)
    result = new_matrix(sparse_building.from_compressed(trace, lines, values, kind), kind, legacy)
    if not copy:
        _borrowing(result, data, indices, indptr)
    return noted(result, may_repeat=True, is_lent=not copy)


def _from_diagonals(
    diagonals: dict[int, Value], shape: Shape, dtype: ir.DType, kind: str, legacy: bool
) -> Array:
    trace, major = current(), int(kind == "csc")
    whole = sparse_building.from_diagonals(trace, diagonals, shape, dtype, major)
    elements = (each.at(point_in(each.shape)) for each in diagonals.values())
    may_be_zero = not all(isinstance(each, ir.Const) and each.value for each in elements)
    padded = Array.of(whole)
    result = new_matrix(without_zeros(padded, padded).value if may_be_zero else whole, kind, legacy)
    if kind != "dia":
        return noted(result, major=None if kind == "coo" else major, index=ir.INT32)
    is_scaling = [*diagonals] == [0] and trace.same_size(*shape)
    diagonal = diagonals[0] if is_scaling else None
    return noted(result, index=ir.INT32, only_notes=True, with_zeros=whole, diagonal=diagonal)


def _diags(
    legacy: bool,
    diagonals: Any,
    offsets: Any = 0,
    shape: Any = None,
    format: Any = None,
    dtype: Any = _UNSAID,
) -> Array:
    trace = current()
    if is_single(offsets):
        diagonals, offsets = [diagonals], [offsets]
    steps = [operator.index(pinned(each)) for each in offsets]
    if not 0 < len(diagonals) == len({*steps}) == len(steps) <= MOST_PARTS:
        raise left_to_scipy("diags")
    vectors = [_vector(table.call(np.atleast_1d, each)) for each in diagonals]
    common = promoted(*map(Array.of, vectors))
    if dtype is _UNSAID and not common.is_inexact:
        raise left_to_scipy("diags")  # which warns that its type is going to change
    common = common if dtype is _UNSAID or dtype is None else as_dtype(dtype)
    extents = (vectors[0].shape[0] + abs(steps[0]),) * 2 if shape is None else as_shape(shape)
    fitted = {}
    for offset, vector in zip(steps, vectors, strict=True):
        length = ir.minimum(extents[0] + min(offset, 0), extents[1] - max(offset, 0))
        if vector.shape[0] is ONE and trace.holds(ir.less(-1, length)):
            vector = trace.broadcast(vector, (length,))
        if not trace.holds(ir.less(-1, length)) or trace.holds(ir.less(vector.shape[0], length)):
            raise trace.error(f"the diagonal at offset {offset} doesn't agree with the shape")
        fitted[offset] = replace(vector, shape=(length,)).cast(common)
    return _from_diagonals(fitted, extents, common, chosen_kind(format, "dia", "diags"), legacy)


def _dia(
    legacy: bool, arg1: Any, shape: Any = None, dtype: Any = None, copy: bool = False
) -> Array:
    if type(arg1) is not tuple or len(arg1) != 2 or shape is None:
        raise left_to_scipy("dia_array")
    return _by_columns(legacy, *arg1, as_shape(shape), dtype, None, copy)


def _spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Array:
    shape = (m, n) if n is not None else m if m is not None else (data[0].shape[0],) * 2
    return _by_columns(True, data, diags, as_shape(shape), None, format, False)


def _by_columns(
    legacy: bool, data: Any, offsets: Any, shape: Shape, dtype: Any, format: Any, copy: bool
) -> Array:
    """Each row of the data holds a diagonal, with each element in its own column."""
    trace, rows = current(), table.call(np.atleast_2d, plain(as_array(data)))
    steps = [
        operator.index(pinned(each)) for each in ([offsets] if is_single(offsets) else offsets)
    ]
    is_plain = rows.ndim == 2 and not rows.is_sparse and len(shape) == 2
    if not is_plain or not 0 < len(rows) == len({*steps}) == len(steps) <= MOST_PARTS:
        raise left_to_scipy("dia_array")
    common = rows.value.dtype if dtype is None else as_dtype(dtype)
    diagonals = {k: rows[n, max(k, 0) :].value.cast(common) for n, k in enumerate(steps)}
    if trace.holds(ir.less(rows.extents[1], shape[1])):
        raise left_to_scipy("dia_array")
    if 0 in diagonals:
        diagonals[0] = replace(diagonals[0], shape=(shape[1],))
    result = _from_diagonals(
        diagonals, shape, common, chosen_kind(format, "dia", "spdiags"), legacy
    )
    if result.kind == "dia" and not copy:
        _borrowing(result, data)
    return result


def eye(
    legacy: bool, m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None
) -> Array:
    shape, one = as_shape((m, m if n is None else n)), ir.const(1, as_dtype(dtype))
    ones = {operator.index(pinned(k)): Value.filled(one, shape[:1])}
    return _from_diagonals(ones, shape, one.dtype, chosen_kind(format, "dia", "eye"), legacy)


ROWS: dict[str, Callable[..., Array]] = {
    **{f"{kind}_array": partial(construct, kind, False) for kind in KINDS},
    **{f"{kind}_matrix": partial(construct, kind, True) for kind in KINDS},
    "dia_array": partial(_dia, False),
    "dia_matrix": partial(_dia, True),
    "spdiags": _spdiags,
    "diags_array": partial(_diags, False),
    "diags": partial(_diags, True),
    "eye_array": partial(eye, False),
    "eye": partial(eye, True),
    "identity": lambda n, dtype="d", format=None: eye(True, n, n, 0, dtype, format),
}
