"""Functions that check a matrix's arrays, and copy them in order, with duplicates added up."""

from einloom import ir
from einloom.ir.code import Code, at_most, widen
from einloom.ops.runs import RunBuilder
from einloom.ops.sparse_building import Triplets, from_entries
from einloom.ops.sparse_sorting import EntryArrays, sort_lines
from einloom.ops.values import Value

_CORRUPT = ir.Failure(ir.ArgumentError, "corrupt")


def _extent(name: str) -> ir.Var:
    return ir.Var(name, low=0, high=(1 << 31) - 1, hint=1 << 16)


def line_sorter(dtype: ir.DType, index: ir.DType) -> ir.Func:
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
    return ir.ScheduledFunc("sort_lines", params, results, tuple(code.stmts))


def list_sorter(dtype: ir.DType, format: ir.Format) -> ir.Func:
    """By way of rows, which a counting sort fills."""
    builder, count = RunBuilder(), ir.Var("count", low=0, hint=1 << 20)
    shape = _extent("rows"), _extent("columns")
    indices = [ir.Tensor(name, format.crd_type, (count,)) for name in ("row", "col")]
    values = ir.Tensor("data", dtype, (count,))
    entries = Triplets.checked([*map(Value.of, indices)], Value.of(values), shape, [_CORRUPT] * 2)
    by_rows = ir.as_format("csr", 2).with_widths(format.pos_type.bits, 32)
    rows = from_entries(builder, entries, shape, by_rows)
    result = builder.tensor_of(builder.store(rows, format))
    return ir.Func(
        "sort_list", (*shape, *indices, values), (result,), ir.Region(tuple(builder.ops))
    )
