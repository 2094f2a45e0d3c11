"""The operators of SciPy's sparse classes. Each gives NotImplemented where SciPy has no result.

SciPy drops the zeros that come of combining two sparse arrays, of a comparison and of a maximum. It
keeps those of a function of the stored values, and of a product with something dense.
"""

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import chains, table
from einloom.frontends.numpy.arrays import Array, binary, is_matrix, is_single, plain
from einloom.frontends.numpy.by_diagonals import whole_diagonals_of
from einloom.frontends.numpy.lineage import KINDS, Lineage, lineage_of
from einloom.frontends.numpy.magnitudes import are_finite, argument_behind
from einloom.frontends.numpy.operands import as_array, constant_array, promoted
from einloom.frontends.numpy.ops.numpy_matrix import as_matrix
from einloom.frontends.numpy.ops.ufuncs import apply, astype, evaluated, where
from einloom.frontends.numpy.parameters import sparse_parameter
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import pinned
from einloom.ir.errors import Raised
from einloom.ops import result_formats
from einloom.ops.sparse_lines import in_layout
from einloom.ops.values import Value
from einloom.storage.scipy_arrays import scipy_class, scipy_kind, whole_diagonals

# For each comparison: Python's, the one with its operands swapped, and its opposite.
COMPARISONS: dict[np.ufunc, tuple[Callable[..., object], np.ufunc, np.ufunc]] = {
    np.equal: (operator.eq, np.equal, np.not_equal),
    np.not_equal: (operator.ne, np.not_equal, np.equal),
    np.less: (operator.lt, np.greater, np.greater_equal),
    np.greater: (operator.gt, np.less, np.less_equal),
    np.less_equal: (operator.le, np.greater_equal, np.greater),
    np.greater_equal: (operator.ge, np.less_equal, np.less),
}


def is_sparse(x: object) -> bool:
    return type(x) is Array and x.is_sparse


def without_zeros(result: Array, like: Array, format: ir.Format | None = None) -> Array:
    """The non-zeros of `result`, in the class of `like`, and by default in its unblocked format."""
    trace, value = current(), plain(result).value
    format = format or _exact_format(like if value.format is None else result)
    widths = [format] if value.format is None else [format, value.format]
    format = result_formats.inherited(widths, value.shape, trace.holds)
    # Fused with the map before it, the op stands for that in `explain`.
    last = trace.ops[-1] if trace.ops and trace.ops[-1].outs[0].tensor is value.tensor else None
    name = last.name if last and last.reducer is None else "drop_zeros"
    kept = Array.of(trace.store(value, format, name, drops_zeros=True), like)
    return kept.in_class(scipy_kind(format) or "coo", kept.legacy)


def on_entries(result: Array, array: Array) -> Array:
    """`result` on the pattern of `array`, as a function of only the stored values."""
    operands = [result.value, array.value]
    return Array.of(current().elementwise("entries", lambda x, _: x, operands, operands[1:]))


def densified(array: Array) -> Array:
    """SciPy adds the entries to zeros, so none is a negative zero."""
    added = apply(np.add, plain(array), 0) if array.dtype.kind in "fc" else array
    return Array.of(current().store(added.value, None, "toarray"))


def _dense_result(result: Array, *operands: Any) -> Array:
    """An `np.matrix` if any of the operands is a matrix. SciPy computes nothing in 16 bits."""
    return as_matrix(result) if any(type(x) is Array and x.legacy for x in operands) else result


def _dense_operand(x: Any, other: Array) -> Array:
    """SciPy's kernels have no 16-bit floats."""
    array = as_array(plain(x))
    return astype(array, np.float32) if promoted(array, plain(other)).is_half else array


def _known(condition: Any) -> bool | None:
    """A condition on numbers, or None if it depends on an array's values."""
    if type(condition) is Array and ir.tensors_in(condition.value.at(())):
        return None
    return bool(condition)


def _same_shape(a: Array, b: Array) -> bool:
    return a.ndim == b.ndim and all(map(current().same_size, a.extents, b.extents))


def _block_format(array: Array) -> ir.Format | None:
    """Arithmetic on BSR keeps each block that has a non-zero."""
    return array.value.format if array.kind == "bsr" else None


def _exact_format(array: Array) -> ir.Format:
    assert array.value.format is not None
    return result_formats.without_padding(array.value.format)


def operate(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """`a` and `b`, of which one at least is sparse, under the operator for `ufunc`."""
    own = a if is_sparse(a) else b
    if ufunc in COMPARISONS:
        return compare(ufunc, a, b) if own is a else compare(COMPARISONS[ufunc][1], b, a)
    if ufunc in (np.add, np.subtract):
        return _add(ufunc, a, b)
    if ufunc is np.matmul or (ufunc is np.multiply and own.legacy):
        scales = is_single(a) or is_single(b)
        if not scales:
            return matmul(a, b)
    if ufunc is np.multiply:
        return multiply(own, b if own is a else a)
    if ufunc is np.divide and own is a:
        return _divide(a, b)
    if ufunc is np.power and own is a and is_single(b):
        return _matrix_power(a, b) if a.legacy else power(a, b)
    return NotImplemented


def _add(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    own, other = (a, b) if is_sparse(a) else (b, a)
    if is_single(other):
        if own.kind == "dok" and ufunc is np.add:
            return without_zeros(apply(np.add, plain(own), other), own).like(own)
        if not _known(other == 0):
            return NotImplemented
        return -plain(own) if ufunc is np.subtract and own is b else plain(own).copy()
    if not is_sparse(other):
        dense = _dense_operand(other, own) if ufunc is np.add else as_array(plain(other))
        pair = (plain(a), dense) if own is a else (dense, plain(b))
        return _dense_result(apply(ufunc, *pair), own, other if ufunc is np.subtract else None)
    if not _same_shape(a, b):
        return NotImplemented
    differs = ufunc is np.subtract and a.dtype == b.dtype == bool
    result = apply(np.not_equal if differs else ufunc, plain(a), plain(b))
    if a.ndim > 2 or (a.kind == "dok" and a.ndim == 2 and ufunc is np.add):
        return result  # SciPy joins the lists of entries
    leader = b if a.kind == "dia" and ufunc is np.add else a
    return without_zeros(result, leader, _block_format(leader))


def multiply(a: Array, b: Any) -> Any:
    if is_sparse(b):
        return _sparse_product(a, b) if _same_shape(a, b) else _broadcast_product(a, b)
    result = apply(np.multiply, plain(_with_diagonal_zeros(a)), plain(b))
    if is_single(b):
        return without_zeros(result, a) if a.kind == "lil" and _known(b == 0) else result
    other = as_array(plain(b))
    more = [extent for extent in other.extents if extent not in a.extents]
    is_scale = ir.all_of([_are_ones(a.extents), ir.prim("not", _are_ones(more))])
    if other.ndim > 2 >= a.ndim or current().holds(is_scale):
        return _dense_result(apply(np.multiply, densified(a), other), b)
    return result.in_class("coo", a.legacy) if a.kind == "bsr" else result


def _are_ones(extents: Iterable[ir.Expr]) -> ir.Expr:
    return ir.all_of([ir.equal(extent, 1) for extent in extents])


def _has_one_element(array: Array) -> bool:
    return current().holds(_are_ones(array.extents))


def _sparse_product(a: Array, b: Array) -> Array:
    """SciPy multiplies over the union of the patterns, so an infinity by itself leaves a NaN."""
    trace, dtype = current(), promoted(plain(a), plain(b))
    values = [trace.with_zeros(each.value).cast(dtype) for each in (a, b)]
    pairs = zip(values, are_finite(*values), strict=True)
    unsafe = [value for value, is_finite in pairs if not is_finite]
    product = trace.elementwise("multiply", partial(evaluated, np.multiply, dtype), values, unsafe)
    return without_zeros(Array.of(product), a, _block_format(a) or _exact_format(a))


def _broadcast_product(a: Array, b: Array) -> Any:
    """SciPy makes a row or a column the diagonal of a matrix product."""
    if a.ndim > 2 or b.ndim > 2:
        return NotImplemented
    if _has_one_element(a) or _has_one_element(b):
        kept, factor = (a, b) if _has_one_element(b) else (b, a)
        return apply(np.multiply, plain(kept), densified(factor)).like(kept)
    trace = current()
    shape = trace.common_shape("multiply", [a.extents, b.extents])
    whole = [
        x for x in (a, b) if all(map(trace.same_size, (ir.as_index(1), *x.extents)[-2:], shape))
    ]
    if not whole:  # a column and a row
        column = a if a.ndim == 2 and not trace.holds(ir.equal(a.extents[0], 1)) else b
        return without_zeros(apply(np.multiply, plain(a), plain(b)), column)
    factor = b if whole[0] is a else a
    is_row = factor.ndim == 1 or trace.holds(ir.equal(factor.extents[0], 1))
    product = apply(np.multiply, plain(whole[0]), densified(factor))
    return without_zeros(product, whole[0] if is_row else a)


def _divide(a: Array, b: Any) -> Any:
    """SciPy multiplies by the reciprocal. Sparse by sparse is dense, with 0 / 0 in it."""
    wide = (
        astype(plain(a), np.float64, copy=False) if np.can_cast(a.dtype, np.float64) else plain(a)
    )
    if is_single(b) and a.kind in ("lil", "dok"):  # these divide each entry, and keep their type
        return astype(apply(np.divide, plain(a), b), promoted(plain(a), b))
    if is_single(b):
        return apply(np.multiply, wide, 1 / b)
    if not is_sparse(b):
        return multiply(a, apply(np.divide, 1, as_array(plain(b))))
    if not _same_shape(a, b):
        return NotImplemented
    divisor = Array.of(current().store(_without_negative_zeros(b), None, "toarray"))
    quotient = apply(np.divide, densified(wide), divisor)
    return _dense_result(astype(where(quotient == 0, 0, quotient), wide.dtype), a)


def _without_negative_zeros(divisor: Array) -> Value:
    """SciPy loses such a sign unless both matrices are sorted, which only SciPy may know."""
    trace, value = current(), divisor.value
    if value.dtype.kind != "float" or trace.history.standalone:
        return value
    failure = trace.failure(Raised, "SciPy divides by -0.0 in a way of its own")

    def checked(x: ir.Expr) -> ir.Expr:
        is_signed = evaluated(np.signbit, ir.BOOL, x)
        return ir.provided(ir.any_of([ir.cast(x, ir.BOOL), ir.prim("not", is_signed)]), x, failure)

    return trace.elementwise("divisor", checked, [value], [value])


def power(a: Array, n: Any, dtype: Any = None) -> Any:
    if not is_single(n):
        return NotImplemented
    if _known(n == 0):
        raise NotImplementedError("zero power is not supported as it would densify the matrix")
    base = plain(_with_diagonal_zeros(a))
    base = base if dtype is None else astype(base, dtype, copy=False)
    return on_entries(binary(np.power, base, n), base)


def _with_diagonal_zeros(a: Array) -> Array:
    """Kernels get a DIA argument without its zeros, which in SciPy meet powers and NaNs too."""
    trace, param, known = current(), a.buffer.param, lineage_of(a)
    if known and known.with_zeros:
        whole = known.with_zeros
        return Array.of(whole.view(a.extents, a.window) if a.window else whole)
    if a.kind == "dia" and param is None and (earlier := trace.with_zeros(a.value)).format:
        return Array.of(earlier)
    if a.kind != "dia" or param is None or a.window is not None or trace.history.standalone:
        return a
    source, argument = trace.params[param], argument_behind(param)
    has_zeros = argument.nnz != argument.count_nonzero()
    trace.guard(f"({source}.nnz != {source}.count_nonzero()) == {has_zeros}")
    if not has_zeros:
        return a
    source = f"{trace.constant(whole_diagonals)}({source})"
    return sparse_parameter(trace, whole_diagonals(argument), source, f"{param.name}_diagonals")


def _matrix_power(a: Array, exponent: Any) -> Any:
    trace, n = current(), operator.index(pinned(exponent))
    if n < 0 or not trace.same_size(*a.extents):
        shape = trace.shape_text(a.extents)
        raise trace.error(f"a sparse matrix of shape {shape} can't be raised to the power {n}")
    if n == 0:
        size = trace.pin(a.extents[0])
        identity = scipy_class("dia", False)((np.ones((1, size), a.dtype), [0]), (size, size))
        return constant_array(identity)
    if n == 1:
        return plain(a).copy().like(a)
    half = _matrix_power(a, n // 2)
    return matmul(matmul(a, half), half) if n % 2 else matmul(half, half)


def _scaled_by_diagonal(own: Any, other: Any, axis: int) -> Array | None:
    """A product with a diagonal matrix is a map, which fuses with the next."""
    trace, known = current(), lineage_of(own) if is_sparse(own) else None
    if known is None or (diagonal := known.diagonal) is None or type(other) is not Array:
        return None
    if other.is_sparse:
        fits = other.kind in ("csr", "csc") and other.ndim == 2
    else:
        fits = other.ndim in (1, 2) and not other.legacy and not other.value.dtype.is_half
    along = axis * (other.ndim - 1)
    if not fits or not trace.same_size(other.extents[along], diagonal.shape[0]):
        return None
    factors = diagonal.view(other.extents, lambda point: (point[along],))
    if not other.is_sparse:
        return densified(apply(np.multiply, Array.of(factors), other))
    dtype, value = promoted(plain(own), plain(other)), other.value
    entries = earlier if (earlier := trace.with_zeros(value)).format else value

    def product(d: ir.Expr, x: ir.Expr) -> ir.Expr:
        """A zero that SciPy has dropped meets no infinity."""
        dropped = (d,) if entries is value else (d, x)
        scaled = evaluated(np.multiply, dtype, ir.cast(d, dtype), ir.cast(x, dtype))
        is_entry = ir.all_of(ir.cast(each, ir.BOOL) for each in dropped)
        return ir.select(is_entry, scaled, ir.const(0, dtype))

    scaled = trace.elementwise("matmul", product, [factors, entries], [entries])
    format = in_layout(scaled, other.kind if axis else "csr").format
    return without_zeros(Array.of(scaled), other if axis else own, format)


def matmul(a: Any, b: Any) -> Any:
    for operands in ((a, b, 0), (b, a, 1)):
        if (scaled := _scaled_by_diagonal(*operands)) is not None:
            return scaled
    if is_sparse(a) and is_sparse(b):
        return _product(a, b)
    own, other = (a, b) if is_sparse(a) else (b, a)
    dense = _dense_operand(other, own)
    sparse = whole_diagonals_of(own)
    sparse = _with_diagonal_zeros(own) if sparse is None else sparse
    result = apply_plainly(np.matmul, *((sparse, dense) if own is a else (dense, sparse)))
    return as_matrix(result) if is_matrix(other) and own.legacy else result


def _product(a: Array, b: Array) -> Array:
    whole = apply_plainly(np.matmul, a, b)
    result = sparse_contraction(whole, a, b)
    if a.ndim == b.ndim == 2 and {a.kind, b.kind} <= {*KINDS}:
        chains.note_product(a, b, whole.value)
        result.buffer.lineage = Lineage(
            is_draft=True, basis=result.value, factors=(a.value, b.value)
        )
    return result


def apply_plainly(function: Any, *operands: Any) -> Array:
    result: Array = table.call(function, *map(plain, operands))
    return result


def sparse_contraction(result: Array, a: Array, b: Array) -> Array:
    if not result.ndim:
        return as_array(result[...])
    left, right = a.value.format, b.value.format
    if a.kind != "bsr" or left is None or left.block is None or b.ndim != 2:
        return without_zeros(result, a)
    columns = right.block[1] if b.kind == "bsr" and right and right.block else 1
    if (*left.block, columns) == (1, 1, 1):
        return without_zeros(result, a, left)
    # A product of larger blocks is kept, whatever it holds.
    blocked = replace(left, block=(left.block[0], columns))
    if result.value.format != blocked:
        result = Array.of(current().store(result.value, blocked, "matmul"))
    return result.like(a)


def compare(ufunc: np.ufunc, a: Array, b: Any) -> Any:
    python, _, opposite = COMPARISONS[ufunc]
    if not (is_single(b) or is_sparse(b)):
        return _dense_result(apply(ufunc, densified(a), as_array(plain(b))), a, b)
    if is_sparse(b) and not _same_shape(a, b):
        return ufunc is np.not_equal if ufunc in (np.equal, np.not_equal) else NotImplemented
    operands = plain(a), plain(b)
    # Where zeros pass, SciPy takes away what passes the opposite test. That shows in NaN.
    zeros_pass = python(0, 0) if is_sparse(b) else binary(ufunc, 0, as_array(b))
    direct, by_opposite = apply(ufunc, *operands), ~apply(opposite, *operands)
    known = _known(zeros_pass)
    result = by_opposite if known else direct
    return without_zeros(where(zeros_pass, by_opposite, direct) if known is None else result, a)


def extreme(ufunc: np.ufunc, a: Array, b: Any) -> Any:
    """`maximum` or `minimum`. Between sparse arrays it is C++'s, which of a NaN gives the first."""
    if is_single(b):
        return without_zeros(apply(ufunc, plain(a), b), a)
    if not is_sparse(b):
        return _dense_result(apply(ufunc, densified(a), as_array(plain(b))), a, b)
    if not _same_shape(a, b):
        return NotImplemented
    first, second = plain(a), plain(b)
    replaces = first < second if ufunc is np.maximum else second < first
    result = where(replaces, second, first)
    return without_zeros(result, a)
