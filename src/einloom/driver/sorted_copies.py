"""The sorted copy that a kernel gets of a SciPy matrix whose disorder it can't take."""

from collections.abc import Callable
from functools import cache
from typing import Any

from einloom import ir, storage
from einloom.driver import compile_function
from einloom.ir.code import Code, at_most, widen
from einloom.ops.runs import RunBuilder
from einloom.ops.sparse_building import Triplets, from_entries
from einloom.ops.sparse_sorting import EntryArrays, sort_lines
from einloom.ops.values import Value
from einloom.storage.scipy_arrays import scipy_kind

_FEW_ENTRIES = 512  # NumPy sorts these before a kernel could repay its compilation
_CORRUPT = ir.Failure(ir.ArgumentError, "corrupt")


def sorted_copy(matrix: Any) -> storage.SparseTensor:
    """As `storage.canonical`, which takes the rare formats, and words the errors."""
    seen = storage.view(matrix)
    kind, values = scipy_kind(seen.format), seen.arrays[-1]
    if len(seen.shape) != 2 or len(values) < _FEW_ENTRIES or max(seen.shape) >> 31:
        return storage.canonical(matrix)
    types, arrays = (seen.dtype, seen.format.crd_type), None
    try:
        if kind in ("csr", "csc") and seen.arrays[0].dtype == seen.arrays[1].dtype:
            arrays = _line_sorter(*types)(seen.shape[kind == "csr"], *seen.arrays)
            arrays = arrays[0], *(each[: arrays[0][-1]] for each in arrays[1:])
        elif kind == "coo" and seen.shape[0] <= 4 * len(values):
            return _list_sorter(seen.dtype, seen.format)(*seen.shape, *seen.arrays[1:])
    except ir.ArgumentError:
        pass
    if arrays is None:
        return storage.canonical(matrix)
    return storage.SparseTensor.from_arrays(seen.shape, seen.format, arrays)


def _extent(name: str) -> ir.Var:
    return ir.Var(name, low=0, high=(1 << 31) - 1, hint=1 << 16)


@cache
def _line_sorter(dtype: ir.DType, index: ir.DType) -> Callable[..., Any]:
    code, width = Code(), _extent("width")
    bounds, room = ir.Var("bounds", low=1, hint=1 << 16), ir.Var("room", low=0, hint=1 << 20)
    indptr, starts = (ir.Tensor(name, index, (bounds,)) for name in ("indptr", "starts"))
    given, copy = (
        EntryArrays(ir.Tensor("indices", index, (room,)), ir.Tensor("data", dtype, (room,)))
        for _ in range(2)
    )
    size = code.let("size", widen(indptr[bounds - 1]))
    code.check(ir.all_of([ir.equal(widen(indptr[0]), 0), at_most(size, room)]), _CORRUPT)
    with code.chunks(bounds - 1) as chunk:
        falls = code.how_often(*chunk, lambda at: ir.prim("lt", indptr[at + 1], indptr[at]))
        code.check(ir.equal(falls, 0), _CORRUPT)
    with code.each(bounds) as at:
        code.set(starts[at], indptr[at])

    def is_outside(at: ir.Expr) -> ir.Expr:
        key = given.coordinates[at]
        beyond = ir.prim("le", ir.cast(width, index), key)
        return ir.any_of([ir.prim("lt", key, ir.const(0, index)), beyond])

    with code.chunks(size) as chunk:
        code.check(ir.equal(code.how_often(*chunk, is_outside), 0), _CORRUPT)
        with code.loop("at", *chunk, "vector") as at:
            copy.put(code, at, given.coordinates[at], given.values[at])
    sort_lines(code, starts, copy, width, ir.reducer("add", dtype))
    params: tuple[ir.Tensor | ir.Var, ...] = (width, indptr, given.coordinates, given.values)
    results = (starts, copy.coordinates, copy.values)
    call: Callable[..., Any] = compile_function(
        ir.ScheduledFunc("sort_lines", params, results, tuple(code.stmts))
    ).call
    return call


@cache
def _list_sorter(dtype: ir.DType, format: ir.Format) -> Callable[..., storage.SparseTensor]:
    """By way of rows, which a counting sort fills."""
    builder, count = RunBuilder(), ir.Var("count", low=0, hint=1 << 20)
    shape = _extent("rows"), _extent("columns")
    indices = [ir.Tensor(name, format.crd_type, (count,)) for name in ("row", "col")]
    values = ir.Tensor("data", dtype, (count,))
    entries = Triplets.checked([*map(Value.of, indices)], Value.of(values), shape, [_CORRUPT] * 2)
    by_rows = ir.as_format("csr", 2).with_widths(format.pos_type.bits, 32)
    rows = from_entries(builder, entries, shape, by_rows)
    result = builder.tensor_of(builder.store(rows, format))
    func = ir.Func(
        "sort_list", (*shape, *indices, values), (result,), ir.Region(tuple(builder.ops))
    )
    call: Callable[..., storage.SparseTensor] = compile_function(func).call
    return call
