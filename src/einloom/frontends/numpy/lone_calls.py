"""A function that is a single call has nothing to fuse, and may be better left to its library.

The classes of call are those in which `make sweep` finds us level with the library, or behind it.
"""

from collections.abc import Iterator
from typing import Any

from einloom import ir
from einloom.frontends.numpy.arrays import Array, is_single
from einloom.frontends.numpy.lineage import KINDS
from einloom.frontends.numpy.magnitudes import argument_behind
from einloom.frontends.numpy.ops.slices import ALL
from einloom.frontends.numpy.splitting.kinds import LARGE, MANY_ENTRIES, MEDIUM, SMALL
from einloom.frontends.numpy.trace import LibraryCall, Tracer
from einloom.storage import SparseTensor

ARE_LEFT = True  # the tests compile them all, as a call in Python would agree with itself


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The library makes one pass at the speed of memory. We gain by threads, on plain, large arrays.
_PASSES = _names(
    """add subtract multiply divide negative positive absolute fabs square sqrt reciprocal conj
    conjugate signbit copysign maximum minimum fmax fmin equal not_equal less less_equal greater
    greater_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor
    invert floor ceil trunc rint fix round around isnan isinf isfinite clip vdot
    copy copyto ravel flatten reshape ascontiguousarray asfortranarray concatenate stack hstack
    vstack dstack column_stack block append delete insert roll tile repeat pad meshgrid
    full full_like ones ones_like"""
)
# Casts, memory that the system clears only when it is touched, and the library's own routines.
_ANY_LAYOUT = _names(
    """astype array asarray asanyarray bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
    float32 float64 complex64 complex128 frexp modf empty empty_like zeros zeros_like
    triu tril partition union1d setdiff1d intersect1d betaln"""
)
_ON_A_MATRIX = _names("inv solve det slogdet cholesky cho_factor cho_solve")  # by the same LAPACK
# NumPy has vector code for narrow types, or stops at the first truth.
_ON_NARROW_TYPES = _names("floor_divide argmax argmin count_nonzero")
_ON_LISTS_OF_ARRAYS = _names("select lexsort multi_dot")  # for any other, NumPy stacks them first
_ON_TRUTHS = _names("matmul dot inner")
# Each step waits for the last, and our formulas are made for vectors.
_SLOW_FOLDS = _names("gcd lcm fmod remainder floor_divide power hypot logaddexp logaddexp2")
# SciPy reads only the values, where a kernel also checks the indices.
_ON_VALUES = _names(
    """copy astype conj conjugate real negative absolute sqrt rint ceil floor trunc sign transpose T
    tocoo sin sinh tan tanh arcsin arcsinh arctan arctanh expm1 log1p deg2rad rad2deg"""
)
_OVER_VALUES = _names("count_nonzero sum mean max min nanmax nanmin trace")
_IDENTITIES = _names("eye eye_array identity")
_ON_LISTS = _names("tril triu hstack vstack block_array bmat block_diag")  # which SciPy won't sort


def is_librarys(trace: Tracer) -> bool:
    """Of the function that has just been traced. The sizes that decide it become requirements."""
    if not ARE_LEFT or trace.is_strict or not trace.calls_made:
        return False
    if trace.lenders or SparseTensor in trace.history.sparse_classes:  # Python may lack the call
        return False
    working = [call for call in trace.calls_made if not _only_views(call)]
    if len(trace.calls_made) > trace.MOST_CALLS or len(working) > 1:
        return False
    if trace.work != sum(call.work for call in working):
        return False
    call = (working or trace.calls_made)[-1]
    operands = [*_arrays_in(call.operands)]
    if any(each.buffer.param is None for each in operands):
        return False
    if any(_scipy_may_lack(each, each is call) for each in trace.calls_made):
        return False
    if [each.kind for each in operands] == ["dia", ""] and call.name == "matmul":
        return operands[1].ndim == 1 and _has_short_diagonals(trace, operands[0])
    if any(each.is_sparse for each in operands):
        return all(each.is_sparse for each in operands) and _is_scipys(call, operands)
    if not any(each.is_sparse for each in _arrays_in(call.result)):
        return _is_numpys(trace, call, operands, bool(working))
    is_identity = call.name.startswith("scipy") and _parts(call.name)[1] in _IDENTITIES
    return is_identity and not trace.holds(ir.less(call.result.extents[0], MEDIUM))


def _scipy_may_lack(call: LibraryCall, is_judged: bool) -> bool:
    """We have more types for sparse arrays than it has, and more views of them."""
    if not any(each.is_sparse for each in _arrays_in((call.operands, call.result))):
        return False
    if any(each.buffer.value.dtype.is_half for each in _arrays_in(call.result)):
        return True
    return not is_judged and call.name not in (".T", ".transpose()")


def _is_numpys(trace: Tracer, call: LibraryCall, operands: list[Array], works: bool) -> bool:
    counts = [ir.product(each.extents) for each in (*operands, *_arrays_in(call.result))]
    count = max(filter(trace.is_known, counts), key=trace.example, default=ir.as_index(0))

    def reaches(size: int) -> bool:
        return not trace.holds(ir.less(count, size))

    owner, name = _parts(call.name)
    if not works:
        return not all(map(_is_contiguous, operands)) or reaches(MEDIUM)
    is_plain = all(each.window is None and _is_contiguous(each) for each in operands)
    is_narrow = all(each.dtype.itemsize < 4 for each in operands)
    if owner.startswith("logical") or name in ("any", "all"):
        return is_narrow and not is_plain and reaches(MEDIUM)
    if name in ("reduce", "accumulate", "at"):
        return owner in _SLOW_FOLDS and reaches(SMALL)
    is_in_place = any(each is call.result for each in operands)
    if name in _PASSES and is_plain and not is_in_place:
        return reaches(MEDIUM) and not reaches(LARGE)
    are_whole = all(each.dtype.kind in "biu" for each in operands)
    is_level = (
        name in _PASSES | _ANY_LAYOUT
        or (name in _ON_A_MATRIX and all(each.ndim <= 2 for each in operands))
        or (name in _ON_NARROW_TYPES and is_narrow)
        or (name in _ON_TRUTHS and all(each.dtype == bool for each in operands))
        or (name not in _ON_LISTS_OF_ARRAYS and type(next(iter(call.operands), None)) is list)
        or (name == "nan_to_num" and are_whole)
        or (name == "power" and are_whole and len(operands) == 2)
    )
    return is_level and reaches(MEDIUM)


def _is_scipys(call: LibraryCall, matrices: list[Array]) -> bool:
    (owner, name), first = _parts(call.name), matrices[0]
    others = [each for each in call.operands if each is not first]
    is_own = not owner and hasattr(first.__class__, name)  # and no addition of ours
    if owner.startswith("scipy"):
        is_level = name in _ON_LISTS and all(each.kind == "coo" for each in matrices)
    elif name in ("multiply", "divide"):
        is_level = not owner and bool(others) and all(map(is_single, others))
        is_level &= name == "multiply" or call.operands[0] is first
    elif name in ("add", "subtract"):  # SciPy would convert the diagonals for us anyway
        return not owner and len(matrices) == 2 and any(each.kind == "dia" for each in matrices)
    elif name in ("tocsr", "tocsc"):  # until threads share it
        return first.kind in ("csr", "csc") and MEDIUM <= _entries(first) < MANY_ENTRIES
    elif name in ("greater", "less", "not_equal"):
        is_level = not owner and all(each.kind in ("csr", "csc") for each in matrices)
    elif name == "getitem":
        is_level = first.kind in ("csr", "csc") and _searches_each_line(first, others[0])
    elif name in _OVER_VALUES:
        is_level = is_own and not others
    else:
        is_operator = name in ("negative", "absolute") and not others
        is_level = name in _ON_VALUES and (is_own or is_operator)
    if not is_level or first.kind not in KINDS:
        return is_level and first.kind == "dia"  # which we would first copy to rows
    return _entries(first) >= MEDIUM


def _searches_each_line(matrix: Array, key: Any) -> bool:
    """Whether a key is slices, and more than a run of whole rows of CSR or columns of CSC."""
    parts = (*(key if type(key) is tuple else [key]), ALL, ALL)
    if not all(type(part) is slice for part in parts) or matrix.ndim != 2:
        return False
    lines, along = parts[:2] if matrix.kind == "csr" else parts[1::-1]
    return any(each is not None for each in (lines.step, along.start, along.stop, along.step))


def _has_short_diagonals(trace: Tracer, matrix: Array) -> bool:
    """Finding and checking them then takes as long as SciPy's product."""
    param = matrix.buffer.param
    assert param is not None
    is_short = argument_behind(param).data.size < MANY_ENTRIES
    trace.guard(f"({trace.params[param]}.data.size < {MANY_ENTRIES}) == {is_short}")
    return bool(is_short)


def _entries(matrix: Array) -> int:
    """Each call checks that it lies between the same powers of 4."""
    assert matrix.buffer.param is not None
    return len(argument_behind(matrix.buffer.param).data)


def _parts(name: str) -> tuple[str, str]:
    """The module or the ufunc that it belongs to, which a method or an operator lacks."""
    owner, _, own = name.removesuffix("()").rpartition(".")
    return owner, own


def _is_contiguous(array: Array) -> bool:
    """Of the argument that it is a view of."""
    param = array.buffer.param
    assert param is not None
    return param.strides is None


def _only_views(call: LibraryCall) -> bool:
    if call.work or call.result is None:
        return False
    given = [each.buffer for each in _arrays_in(call.operands)]
    return all(each.buffer in given for each in _arrays_in(call.result))


def _arrays_in(value: Any) -> Iterator[Array]:
    if type(value) is Array:
        yield from [value] * bool(value.extents)
    elif type(value) in (list, tuple):
        for item in value:
            yield from _arrays_in(item)
