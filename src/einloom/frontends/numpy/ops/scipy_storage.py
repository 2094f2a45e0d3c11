"""The arrays that one of SciPy's matrices is made of, and the methods that change it in place."""

import operator
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, plain
from einloom.frontends.numpy.entry_order import UNKNOWN_ORDER, ShuffledEntries
from einloom.frontends.numpy.lineage import (
    KINDS,
    Lineage,
    check_width,
    is_transposed,
    lineage_of,
    major_of,
    vouch,
    withdraw,
)
from einloom.frontends.numpy.magnitudes import argument_behind
from einloom.frontends.numpy.operands import as_dense, promoted
from einloom.frontends.numpy.ops.scipy_methods import rule
from einloom.frontends.numpy.ops.scipy_operators import without_zeros
from einloom.frontends.numpy.parameters import dense_parameter
from einloom.frontends.numpy.spare_entries import has_duplicates, has_spare_entries
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.traced_numbers import pinned
from einloom.ir.errors import Bailout
from einloom.ir.sparsity import support
from einloom.ops import result_formats, sparse_building, sparse_lines
from einloom.ops.sparse_building import Triplets
from einloom.ops.sparse_lines import Lines, oriented
from einloom.ops.values import Value

_COMPRESSED, _LISTED = ("indptr", "indices"), ("row", "col")
_MOST_LISTED_ROWS = 1 << 24  # beyond which a position for each row may dwarf a list of entries


def only_scipys(name: str, *_: Any, **__: Any) -> None:
    raise table.unsupported(f"this use of .{name}")


for _name in ("data", "format", "coords", *_COMPRESSED, *_LISTED):
    implements(attribute=_name)(partial(only_scipys, _name))
for _name in ("setdiag", "eliminate_zeros", "sum_duplicates", "sort_indices", "sorted_indices"):
    implements(method=_name)(partial(only_scipys, _name))
implements(setattr)(lambda array, name, value: only_scipys(name))


def lines_of(a: Array, major: int, *, whole: bool = False) -> Lines:
    trace, lineage = current(), lineage_of(a)
    value = lineage.compressed if lineage and lineage.compressed and not a.window else a.value
    if a.kind == "coo" and not trace.holds(ir.less(a.extents[major], _MOST_LISTED_ROWS)):
        raise refusal("this list of entries has too many rows or columns to be compressed")
    return sparse_lines.lines_of(trace, value, major, whole=whole)


def is_argument(a: Array) -> bool:
    """Whether it is one whose own arrays a kernel can be given, or the transpose of one."""
    trace, param = current(), a.buffer.param
    if param is None or param in trace.written or trace.history.standalone:
        return False
    is_own = trace.params[param] not in trace.lenders and a.kind in KINDS
    return is_own and is_transposed(a) is not None


def argument_array(a: Array, name: str) -> Array:
    """As it lies in the argument, sorted or not."""
    trace, param, lineage = current(), a.buffer.param, lineage_of(a)
    assert param is not None and lineage is not None
    if name in _LISTED and is_transposed(a):
        name = _LISTED[name == "row"]
    source = f"{trace.params[param]}.{name}"
    known = next((b for b in trace.buffers if b.param and trace.params[b.param] == source), None)
    if known is not None:
        return Array(known, known.value.shape)
    array = dense_parameter(trace, getattr(argument_behind(param), name), source, source)
    array.buffer.frozen = f"it is part of the argument {param.name}; change a .copy() of that"
    return array


def corruption(a: Array) -> ir.Failure:
    assert a.buffer.param is not None
    message = f"sparse argument {a.buffer.param.name} is corrupt: an index is out of range"
    return ir.Failure(ir.ArgumentError, message)


def triplets_of(a: Array) -> Triplets | None:
    """Those of a COO matrix as SciPy holds them, which spares sorting it first."""
    lineage, turned = lineage_of(a), is_transposed(a)
    if a.kind != "coo" or lineage is None or turned is None:
        return None
    if lineage.triplets is not None:
        return lineage.triplets._replace(places=oriented(lineage.triplets.places, turned))
    if not is_argument(a) or current().watched:  # a gradient is taken by the matrix
        return None
    *indices, values = (argument_array(a, name).value for name in (*_LISTED, "data"))
    if not all(current().same_size(*each.shape, *values.shape) for each in indices):
        return None
    return Triplets.checked(indices, values, a.extents, [corruption(a)] * 2)


def _converted(kind: str, a: Array, copy: bool = False) -> Array:
    """Kernels get DIA and LIL as CSR already, but in SciPy the result is another array."""
    if a.kind == kind and not copy:
        return a
    if kind != "coo" and (entries := triplets_of(a)) is not None:
        format = sparse_lines.compressed_format(current(), a.extents, int(kind == "csc"))
        assert a.value.format is not None
        format = result_formats.inherited([format, a.value.format], a.extents, current().holds)
        value = sparse_building.from_entries(current(), entries, a.extents, format)
        return Array.of(value).in_class(kind, a.legacy)
    result: Array = plain(a).asformat(kind, copy=True)
    return result.in_class(kind, a.legacy)


for _kind in ("csr", "csc", "coo"):
    rule(f".to{_kind}()")(partial(_converted, _kind))


@rule(".asformat()")
def _asformat(a: Array, format: str, copy: bool = False) -> Any:
    return _converted(format, a, copy) if format in ("csr", "csc", "coo") else NotImplemented


@rule(".format")
def _format(a: Array) -> Any:
    return a.kind if a.buffer.param or current().history.knows_formats else NotImplemented


def _attribute(name: str, a: Array) -> Any:
    if a.kind not in KINDS or (lineage := lineage_of(a)) is None or is_transposed(a) is None:
        return NotImplemented
    if name in (_COMPRESSED if a.kind == "coo" else _LISTED):
        if any(each.error is Bailout for each in current().failures):
            return NotImplemented  # the format may be a guess, which the kernel checks
        raise AttributeError(f"{a.__class__.__name__!r} object has no attribute {name!r}")
    key = _LISTED[name == "row"] if name in _LISTED and is_transposed(a) else name
    if is_argument(a):
        if lineage.is_touched:
            vouch(lineage)
        return lineage.exposed.setdefault(key, argument_array(a, name))
    if key in lineage.exposed and not a.buffer.param:
        return lineage.exposed[key]
    is_snapshot = a.buffer.param or current().journal.is_shared(a.buffer)
    if lineage.major is not None:
        vouch(lineage)
    elif has_spare_entries(a) or (is_snapshot and name != "indptr"):
        raise refusal(UNKNOWN_ORDER)
    part = _part(a, name, lineage)
    if is_snapshot:
        return plain(a).snapshot(part, f".{name}")
    lineage.exposed[key] = array = Array.of(part)
    a.buffer.on_write = partial(withdraw, a)
    if name == "data":
        _follow(Array(a.buffer, a.buffer.value.shape, kind=a.kind), array)
    else:
        array.buffer.frozen = "it holds the pattern of a sparse matrix"
    return array


def _listing_axis(a: Array) -> int:
    """By which its entries are listed. Where SciPy's order is unknown, any will do."""
    if (major := major_of(a)) is not None:
        return major
    return int(a.kind == "csc") if a.kind != "coo" else int(bool(is_transposed(a)))


def _part(a: Array, name: str, lineage: Lineage) -> Value:
    trace, major = current(), _listing_axis(a)
    dtype = a.value.dtype if name == "data" else lineage.index
    if dtype is None:
        raise refusal("only SciPy knows how wide it makes the indices of this matrix")
    lines = lines_of(a, major, whole=True)
    if name != "data" and dtype is ir.INT64:
        check_width(sparse_lines.entry_count(trace, lines))
    if name == "indptr":
        return sparse_lines.offsets_of(trace, lines, dtype)
    # With one extent for all its arrays, they broadcast together with no check.
    count = next((x.extents[0] for key, x in lineage.exposed.items() if key != "indptr"), None)
    if count is None or a.buffer.param:
        count = sparse_lines.entry_count(trace, lines)
    axis = {"data": None, "indices": 1 - major, "row": 0, "col": 1}[name]
    if lineage.major is None and lineage.shuffled is None:
        lineage.shuffled = ShuffledEntries(count, trace.location())
        trace.revisions.append(lineage.shuffled.checked)
    return _in_step(lineage, sparse_lines.listed(trace, lines, count, axis, dtype))


def _in_step(lineage: Lineage, value: Value) -> Value:
    if lineage.shuffled is not None and value.tensor is not None:
        lineage.shuffled.in_step.add(value.tensor)
    return value


for _name in ("data", *_COMPRESSED, *_LISTED):
    rule(f".{_name}")(partial(_attribute, _name))


@rule(".coords")
def _coords(a: Array) -> Any:
    return (a.row, a.col) if a.kind == "coo" and a.ndim == 2 else NotImplemented


@rule(".nonzero()", np.nonzero)
def _nonzero(a: Array) -> Any:
    trace, lineage, major = current(), lineage_of(a), major_of(a)
    is_scipys_faster = a.buffer.param is not None and not trace.is_strict
    if lineage is None or major is None or lineage.index is None or is_scipys_faster:
        raise table.unsupported(".nonzero of this matrix")
    vouch(lineage)
    lines = lines_of(without_zeros(a, a), major if a.kind == "coo" else 0, whole=True)
    count = sparse_lines.entry_count(trace, lines)
    if lineage.index is ir.INT64:
        check_width(count)
    return tuple(
        Array.of(sparse_lines.listed(trace, lines, count, n, lineage.index)) for n in (0, 1)
    )


def _follow(a: Array, data: Array) -> None:
    """From now on, a write to the vector is one to the matrix."""
    lineage = lineage_of(a)
    assert lineage is not None

    def update() -> None:
        if lineage.is_lent or a.buffer.frozen:
            raise refusal("these values may be shared with another matrix; use .copy()")
        if current().journal.is_shared(a.buffer):
            raise refusal("the values of a sparse matrix can't change in a loop or a branch")
        a.buffer.shadows = None
        _set_values(a, data)

    data.buffer.on_write = update
    # However else it comes to change, the matrix is then refused rather than read.
    a.buffer.shadows = data.buffer, data.buffer.value


def _set_values(a: Array, data: Array) -> None:
    trace, lineage, old, values = current(), lineage_of(a), a.buffer.value.format, data.value
    assert lineage is not None and old is not None
    if lineage.shuffled is not None:
        if data.extents[0] is not lineage.shuffled.count:
            raise refusal(UNKNOWN_ORDER)
        values = Value.of(trace.tensor_of(values))  # by an op, which is checked
    lines = lines_of(a, _listing_axis(a), whole=True)
    value = _in_step(lineage, sparse_lines.with_values(trace, lines, values))
    trace.write(a.buffer, sparse_lines.in_layout(value, old.name or "coo"))
    a.buffer.shadows = data.buffer, data.buffer.value


def _owned(a: Array, change: str, *, takes_duplicates: bool = False) -> Lineage:
    """The lineage of a matrix that this function made, and that shares its arrays with no other."""
    journal, lineage = current().journal, lineage_of(a)
    if (
        a.kind not in KINDS
        or a.ndim != 2
        or lineage is None
        or lineage.may_repeat > takes_duplicates
    ):
        raise table.unsupported(f"{change} for this matrix")
    if a.kind == "coo" and lineage.is_lent and not a.buffer.param:  # which gets new arrays
        _ = a.value  # reading it is what finds that its lender has changed
        lineage.is_lent, lineage.lenders, a.buffer.frozen = False, (), None
        a.buffer.shadows, a.buffer.borrows = a.buffer.shadows if lineage.exposed else None, ()
    is_shared = a.buffer.param or a.buffer.frozen or lineage.is_lent or lineage.is_viewed
    if is_shared or a.window or journal.aliases.get(a.buffer) or journal.is_shared(a.buffer):
        raise refusal(f"{change} can be compiled only for a new matrix, such as a .copy()")
    return lineage


@rule(setattr)
def _setattr(a: Array, name: str, new: Any) -> Any:
    lineage = lineage_of(a)
    if name != "data" or type(new) is not Array or lineage is None:
        return NotImplemented
    old = _attribute("data", a)
    if type(old) is Array and new.is_same_view(old):  # as at the end of `S.data *= 2`
        return None
    _owned(a, "assigning to .data")
    fits = new.ndim == 1 and not (new.is_sparse or new.legacy or new.value.dtype.is_half)
    if old is NotImplemented or not fits or not current().same_size(*new.extents, *old.extents):
        return NotImplemented
    if new.window or new.buffer.param or new.buffer.on_write:
        raise refusal("this array would be shared with the matrix; assign a .copy() of it")
    _set_values(a, new)
    old.buffer.on_write, lineage.exposed["data"] = None, new
    _follow(a, new)
    return None


@rule(".eliminate_zeros()")
def _eliminate_zeros(a: Array) -> None:
    _owned(a, "eliminate_zeros")
    if has_duplicates(a):
        raise refusal("SciPy tests each duplicate by itself; call .sum_duplicates() first")
    a.replace_contents(without_zeros(a, a).value)


def _sort(name: str, a: Array) -> Any:
    """Ours is sorted already, so this only makes SciPy's order known."""
    lineage, sums = lineage_of(a), name == "sum_duplicates"
    if a.kind not in KINDS or lineage is None or a.window or not (sums or a.kind != "coo"):
        return NotImplemented
    major = int(a.kind == "csc")
    if lineage.major == major and (a.buffer.param or lineage.is_lent or lineage.is_viewed):
        return vouch(lineage)  # then it does nothing
    _owned(a, name, takes_duplicates=sums)
    if lineage.exposed:
        withdraw(a)
    lineage.major, lineage.carried, lineage.triplets = major, frozenset(), None
    if sums:
        lineage.sources = lineage.copied = frozenset()
        lineage.may_repeat = lineage.only_notes = False
    return None


for _name in ("sum_duplicates", "sort_indices"):
    rule(f".{_name}()")(partial(_sort, _name))


@rule(".sorted_indices()")
def _sorted_indices(a: Array) -> Any:
    (result := a.copy()).sort_indices()
    return result


@rule(".setdiag()")
def _setdiag(a: Array, values: Any, k: Any = 0) -> Any:
    trace, lineage, offset = current(), _owned(a, "setdiag"), operator.index(pinned(k))
    (rows, columns), dtype = a.extents, a.value.dtype
    if not trace.holds(ir.all_of([ir.less(-rows, offset), ir.less(offset, columns)])):
        return NotImplemented
    given = as_dense(values, "setdiag")
    # A vector of a wider type widens SciPy's matrix, but only if it adds enough entries.
    if given.ndim > 1 or (given.ndim and promoted(plain(a), given) is not dtype):
        return NotImplemented
    line = given.value.cast(dtype)
    line = line if line.rank else trace.broadcast(line, (rows + columns,))
    new = sparse_building.from_diagonals(trace, {offset: line}, a.extents, dtype, a.kind == "csc")
    both = [a.value, new]
    a.replace_contents(
        trace.elementwise("setdiag", lambda x, y: ir.select(support(y), y, x), both, both)
    )
    if a.kind == "coo":
        lineage.major = None
    return None
