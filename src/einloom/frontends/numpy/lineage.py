"""What is known of the arrays that SciPy itself would hold for a traced sparse matrix.

Ours are always sorted and free of duplicates, and SciPy's needn't be. So code may see them only
where the operations so far are known to keep that order, from arguments that each call checks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.frontends.numpy.arrays import Array, is_single
from einloom.frontends.numpy.entry_order import UNKNOWN_ORDER, ShuffledEntries
from einloom.frontends.numpy.journal import Allocation, in_doubt
from einloom.frontends.numpy.magnitudes import argument_behind
from einloom.frontends.numpy.trace import current, refusal
from einloom.ir.errors import Bailout
from einloom.ops.builder import Builder
from einloom.ops.sparse_building import Triplets
from einloom.ops.values import Indices, Value, point_in
from einloom.storage.scipy_arrays import is_legacy_class

KINDS = ("csr", "csc", "coo")
_LENT_AS_IS = (*KINDS, "bsr")
_ARRAYS = {"data", "indices", "indptr", "row", "col", "coords", "nonzero"}
STORAGE = frozenset({*_ARRAYS, "find", "getnnz", "count_nonzero"})  # show their order or type

_CONVERTING = {"tocsr", "tocsc", "tocoo", "asformat"}
_ON_VALUES = {"copy", "astype", "absolute", "negative", "power", "sqrt", "log1p", "expm1", "sign"}
_MERGING = {"add", "subtract", "multiply", "maximum", "minimum"}
_SCALING = {"multiply", "divide"}
# SciPy does these to one matrix in a pass over its entries, in whatever order it has them.
_CARRYING = {*_CONVERTING, *_SCALING, "copy", "negative", "real", "imag", "conj", "conjugate"}
# These leave an operand's arrays as they are. Any other may sort them in place.
_READING = {"matmul", "dot", "T", "transpose", "copy", "nnz", "size", "toarray", "tocoo", "format"}
_READING |= _ARRAYS
# With another matrix, SciPy does these after summing the duplicates of a list.
_SUMMING = {*_MERGING, "matmul", "dot"}
_TRANSPOSING = {"T", "mT", "transpose"}
# The result of these may share its arrays with the operand.
_LENDING = {"asformat", "real", "reshape", "positive"}
_LENT = "it shares its values with another matrix; use .copy()"

_MANY_ENTRIES = 4096  # take longer to sort than SciPy takes to be called
_SAMPLE = 1024  # entries


@dataclass(eq=False)
class Lineage:
    major: int | None = None  # the axis of the buffer by which SciPy's entries are sorted, if any
    index: ir.DType | None = None  # of SciPy's index arrays
    sources: frozenset[ir.Tensor] = frozenset()  # the arguments that must be sorted for that
    copied: frozenset[ir.Tensor] = frozenset()  # those whose duplicates it may have been handed
    may_repeat: bool = False  # SciPy's may hold duplicates
    only_notes: bool = False  # SciPy only notes its parts, or has to make it anyway
    carried: frozenset[ir.Tensor] = frozenset()  # the arguments that SciPy has copied unsorted
    is_draft: bool = False  # an operator has noted its factors, and `after` is yet to run
    is_touched: bool = False
    is_lent: bool = False  # another matrix shares its values
    lenders: tuple[Allocation, ...] = ()  # those whose values it has
    is_viewed: bool = False
    exposed: dict[str, Array] = field(default_factory=dict)  # the attributes that were read
    shuffled: ShuffledEntries | None = None  # if those are in another order than SciPy's
    # These are good for as long as the buffer holds `basis`.
    basis: Value | None = None
    compressed: Value | None = None  # the same matrix, before it became a list
    triplets: Triplets | None = None  # from which a list was made
    factors: tuple[Value, Value] | None = None  # of a product
    with_zeros: Value | None = None  # of a DIA array, with those on its diagonals
    diagonal: Value | None = None  # of a square DIA array that has only the main one


def lineage_of(array: Array) -> Lineage | None:
    buffer = array.buffer
    if buffer.lineage is None and buffer.param is not None:
        buffer.lineage = _of_argument(buffer.param)
    lineage = buffer.lineage
    if lineage is not None and lineage.basis is not buffer.value:
        lineage.basis = lineage.compressed = lineage.with_zeros = lineage.diagonal = None
        lineage.triplets = lineage.factors = None
    return lineage


def _of_argument(param: ir.Tensor) -> Lineage:
    argument = argument_behind(param)
    if getattr(argument, "format", None) not in KINDS or param.rank != 2 or not param.format:
        return Lineage()
    index = param.format.crd_type
    # The matrix classes narrow their indices wherever the contents allow.
    is_kept = index is ir.INT32 or not is_legacy_class(argument.__class__)
    own = frozenset([param])
    return Lineage(int(argument.format == "csc"), index if is_kept else None, own, carried=own)


def is_transposed(array: Array) -> bool | None:
    """None if it is neither its buffer nor the transpose of that."""
    point: Indices = point_in(array.extents)
    return {point: False, point[::-1]: True}.get(array.place(point)) if array.ndim == 2 else None


def major_of(array: Array) -> int | None:
    lineage, turned = lineage_of(array), is_transposed(array)
    if lineage is None or lineage.major is None or turned is None:
        return None
    return lineage.major ^ turned


def descended(
    result: Array, major: int | None, *operands: Array, copies: bool = True, carries: bool = True
) -> Array:
    """Notes that a result is sorted in SciPy if the operands are, and has indices like theirs."""
    parents = [lineage_of(each) or Lineage() for each in operands]
    indices = {each.index for each in parents}
    is_unknown = None in indices or (result.legacy and ir.INT64 in indices)  # it may narrow them
    result.buffer.lineage = Lineage(
        major if all(each.major is not None for each in parents) else None,
        None if is_unknown else ir.INT64 if ir.INT64 in indices else ir.INT32,
        frozenset().union(*[each.sources for each in parents]),
        frozenset().union(*[each.sources if copies else each.copied for each in parents]),
        any(each.may_repeat for each in parents),
        carried=frozenset().union(*[each.carried for each in parents if copies and carries]),
        basis=result.buffer.value,
    )
    return result


def before(operation: str, operands: Sequence[Any]) -> None:
    """SciPy is about to work on these."""
    for array in filter(_is_scipys, operands):
        if (lineage := lineage_of(array)) is None:
            continue
        is_plain = operation in (*_CONVERTING, *_TRANSPOSING) or _sums(operation, operands, array)
        if lineage.may_repeat and not (is_plain or current().is_strict):
            raise refusal("this matrix may hold duplicate entries; convert it with .tocsr()")
        lineage.is_viewed |= operation in _TRANSPOSING
        if operation in _READING or (lineage.shuffled and operation == "setattr"):
            continue
        lineage.is_touched = True
        history, param = current().history, array.buffer.param
        if history.is_part and history.reads_storage and param and array.kind in KINDS:
            vouch(_of_argument(param))  # or SciPy may sort it, and a later step would see that
        if lineage.shuffled:
            withdraw(array)  # SciPy may sort them
        if lineage.exposed and (lineage.major is not None or [*lineage.exposed] != ["indptr"]):
            vouch(lineage)
        if array.kind == "coo" and major_of(array) != 0 and operation not in _CONVERTING:
            if lineage.exposed:
                raise refusal("SciPy may sort this matrix in place, and its arrays are in use")
            lineage.major = None


def before_scaling(array: Array) -> None:
    """In place. A kernel would give an untidy argument new arrays, where SciPy keeps its own."""
    trace, param = current(), array.buffer.param
    if param is None or array.kind not in KINDS or trace.is_strict:
        return
    if trace.params[param] not in trace.lenders:
        vouch(_of_argument(param))


def _sums(operation: str, operands: Sequence[Any], array: Array) -> bool:
    """Whether SciPy starts by summing the duplicates of this operand."""
    is_pair = operation in _SUMMING and sum(map(_is_scipys, operands)) == 2
    return array.kind == "coo" and (is_pair or operation == "sum_duplicates")


def withdraw(matrix: Array) -> None:
    """It changes in place, and so do the arrays that were read from it."""
    journal, lineage = current().journal, lineage_of(matrix)
    assert lineage is not None
    if journal.is_shared(matrix.buffer):
        raise refusal("a matrix whose arrays are in use can't change in a loop or a branch")
    for array in lineage.exposed.values():
        journal.set(array.buffer, in_doubt(array.buffer.value))
    lineage.exposed.clear()
    lineage.shuffled = matrix.buffer.shadows = matrix.buffer.on_write = None


def after(operation: str, operands: Sequence[Any], keywords: dict[str, Any], result: Any) -> Any:
    """Gives a new result its lineage."""
    if not _is_scipys(result) or result.buffer.param:
        return result
    if (noted := result.buffer.lineage) is not None and not noted.is_draft:
        return result
    factors = noted and noted.factors
    sparse = list(filter(_is_scipys, operands))
    if not sparse or any(each.buffer is result.buffer for each in sparse):
        return result
    major = _major_after(operation, operands, result)
    lineage = descended(result, major, *sparse, copies=False).buffer.lineage
    assert lineage is not None
    lineage.factors = factors
    compresses = operation in _CONVERTING and sparse[0].kind == "coo" != result.kind
    gathers = any(map(_is_dense_matrix, operands))  # which may be a product that we never form
    if len(sparse) == 1 and operation in _CARRYING and not (compresses or gathers):
        lineage.carried = (lineage_of(sparse[0]) or Lineage()).carried
    if operation in _CONVERTING and result.kind != "coo":
        lineage.may_repeat &= sparse[0].kind != "coo"  # which sums them
    elif all(
        _sums(operation, operands, x) for x in sparse if (lineage_of(x) or lineage).may_repeat
    ):
        lineage.may_repeat = False
    if operation in _CONVERTING and result.kind == "coo" and sparse[0].kind in KINDS:
        lineage.compressed = sparse[0].value
    if operation in _CONVERTING and sparse[0].buffer.param and sparse[0].kind not in _LENT_AS_IS:
        lineage.only_notes = True  # SciPy has converted it already, for the kernel
    lends = operation in _LENDING or (operation, sparse[0].kind) == ("tocoo", "csr")
    asked = [keywords["copy"]] if "copy" in keywords else _flags(operands)
    is_converted = operation in _CONVERTING and result.kind not in ("coo", sparse[0].kind)
    if (False in asked if asked else lends) and not is_converted:
        lend(sparse[0], result)
    return result


def _is_dense_matrix(x: object) -> bool:
    if type(x) is not Array or x.is_sparse:
        return False
    return sum(ir.constant(extent) != 1 for extent in x.extents) > 1


def _flags(operands: Sequence[Any]) -> list[bool]:
    return [each for each in operands if type(each) is bool]


def lend(lender: Array, borrower: Array) -> None:
    """They share their values in SciPy, so neither can be changed in place here."""
    for array in (lender, borrower):
        if lineage := lineage_of(array):
            lineage.is_lent, array.buffer.frozen = True, array.buffer.frozen or _LENT
    if lineage := lineage_of(borrower):
        lineage.lenders = lender.buffer, *(lineage_of(lender) or Lineage()).lenders


def _major_after(operation: str, operands: Sequence[Any], result: Array) -> int | None:
    sparse = list(filter(_is_scipys, operands))
    majors = list(map(major_of, sparse))
    if result.ndim != 2 or result.kind not in KINDS or None in majors:
        return None
    if operation in _CONVERTING:
        return majors[0] if result.kind == "coo" else int(result.kind == "csc")
    if any(each.kind != result.kind for each in sparse):
        return None
    if operation in _MERGING and len(sparse) == 2 and sparse[0].extents == sparse[1].extents:
        return majors[0]
    if operation == "power" and result.legacy:
        return None
    scales = operation in _SCALING and any(map(is_single, operands))
    return majors[0] if scales or operation in _ON_VALUES else None


def _is_scipys(x: object) -> bool:
    return type(x) is Array and bool(x.kind)


def vouch(lineage: Lineage) -> None:
    """Keeps from this trace the calls for which SciPy's entries would be in another order."""
    trace = current()
    if lineage.major is None:
        raise refusal(UNKNOWN_ORDER)
    for param in _in_order(lineage.sources):
        if trace.history.standalone:
            continue  # a module takes any argument in its canonical form
        if not is_canonical(argument_behind(param)):
            raise refusal(f"{param.name} is unsorted or has duplicates; call .sum_duplicates()")
        trace.guard(f"{trace.constant(is_canonical)}({trace.params[param]})")


def _in_order(params: frozenset[ir.Tensor]) -> list[ir.Tensor]:
    return sorted(params, key=list(current().params).index)


def is_faster_in_scipy(result: Array) -> bool:
    """Of a matrix that is to be returned. The answer becomes a guard."""
    if current().is_strict or (lineage := result.buffer.lineage) is None:
        return False
    return lineage.only_notes or any(map(_is_slow_to_sort, _in_order(lineage.carried)))


def _is_slow_to_sort(param: ir.Tensor) -> bool:
    """Our results are sorted, which takes several times as long as SciPy's copy."""
    trace, argument = current(), argument_behind(param)
    if len(argument.data) < _MANY_ENTRIES:
        return False
    is_sorted = _starts_sorted(argument)
    trace.guard(f"{trace.constant(_starts_sorted)}({trace.params[param]}) == {is_sorted}")
    return not is_sorted


def _starts_sorted(matrix: Any) -> bool:
    """Of its first entries, which are too few to compile a kernel for."""
    *_, above, coordinates, _ = storage.view(matrix).arrays
    count = min(len(coordinates), _SAMPLE)
    falls = np.zeros(count + 1, bool)  # its ends take the offsets that are out of range
    np.less_equal(coordinates[1:count], coordinates[:count][:-1], out=falls[1:count])
    if matrix.format == "coo":
        rows, before = above[1:count], above[:count][:-1]
        return not ((rows < before) | ((rows == before) & falls[1:count])).any()
    falls.put(above[: above.searchsorted(above.dtype.type(count))], False, mode="clip")
    return not np.count_nonzero(falls)


def is_stored_alike(array: Array) -> bool:
    """Whether the arrays of this result, once it is returned, are those that SciPy would make."""
    lineage, format = lineage_of(array), array.value.format
    if not (lineage and format) or major_of(array) != (array.kind == "csc"):
        return False
    try:
        vouch(lineage)
    except ir.TraceError:
        return False
    if lineage.index is format.crd_type is ir.INT64:
        check_width(Array.of(array.value.pattern()).sum().element())
    return lineage.index is format.crd_type


def check_width(entries: ir.Expr) -> None:
    """Of a matrix whose indices are taken to have 64 bits."""
    message = "SciPy may narrow the indices of a matrix without entries"
    current().check(ir.less(0, entries), Bailout, message)


def is_canonical(matrix: Any) -> bool:
    """SciPy's flag may be stale, and its test trusts the arrays."""
    *_, above, coordinates, _ = storage.view(matrix).arrays
    is_list = matrix.format == "coo"
    return bool(_order_test(ir.dtype(above.dtype), is_list)(above, coordinates))


@cache
def _order_test(dtype: ir.DType, is_list: bool) -> Callable[..., Any]:
    from einloom.driver import compile_function

    builder, count = Builder(), ir.Var("count", low=0, hint=1 << 20)
    above = ir.Tensor("above", dtype, (count if is_list else ir.Var("lines", low=0, hint=1 << 16),))
    coordinates = ir.Tensor("coordinates", dtype, (count,))
    from einloom.ops import sparse_lines

    answer = sparse_lines.are_sorted(
        builder, Value.of(above), Value.of(coordinates), is_list=is_list
    )
    assert answer.tensor is not None
    func = ir.Func("sorted", (above, coordinates), (answer.tensor,), ir.Region(tuple(builder.ops)))
    call: Callable[..., Any] = compile_function(func).call
    return call
