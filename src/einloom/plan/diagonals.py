"""Keeps a matrix by diagonals for a loop that multiplies by it, if a look shows it to be banded.

Diagonals need no indices and run in whole vectors. Their gaps hold zeros, which would make NaN of
an infinity that the matrix never meets, so a product with a NaN is made again from the matrix.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

from einloom import ir
from einloom.analysis import estimate
from einloom.ir.code import Code, at_most, widen
from einloom.ir.regions import inputs, live_ops, with_tensors
from einloom.ir.scopes import pruned, run_of
from einloom.ops.procedures import as_procedure

_MOST = 100  # diagonals
_FEWEST_TRIPS = 16  # looking and copying take about as long as four products
_FEWEST_ENTRIES = 2048
_SAMPLE = 256  # rows, which show most matrices not to be banded
_BAND = 1024  # results that stay in the first cache while each diagonal adds to them
_TOGETHER = 3  # diagonals in one pass over a band
_BYTE = ir.dtype("uint8")


@dataclass(frozen=True)
class _Diagonals:
    """Entry (r, r + offsets[d]), by the matrix's own levels, is in `values[d, r]`."""

    count: ir.Var  # 0 if the matrix isn't banded
    offsets: ir.Tensor
    values: ir.Tensor


def with_diagonals(func: ir.Func) -> ir.Func:
    """For a function whose control flow is plain statements."""
    written = ir.written_tensors(func.loops)
    matrices = [p for p in func.params if isinstance(p, ir.Tensor) and _may_be_banded(p)]
    if func.strict_fp or not (matrices := [each for each in matrices if each not in written]):
        return func
    kept: dict[ir.Tensor, _Diagonals] = {}
    ahead: list[ir.Stmt] = []

    def visit(stmt: ir.Stmt, trips: float) -> Iterator[ir.Stmt]:
        run = stmt.func.body if isinstance(stmt, ir.Nested) else None
        if not isinstance(run, ir.Region) or trips < _FEWEST_TRIPS:
            each = trips * _trips(stmt)
            yield ir.map_bodies(stmt, lambda body: (*chain(*[visit(s, each) for s in body]),))
            return
        pending = list(run.ops)
        for op in run.ops:
            if (entry := _entry_in_product(op)) and (matrix := entry.tensor) in matrices:
                if matrix not in kept:
                    kept[matrix] = _inspected(matrix, ahead)
                *operands, _ = live_ops(pending, [op.outs[0].tensor])
                pending = [each for each in pending if each is not op and each not in operands]
                yield run_of(operands, (), False)
                yield from _product(op, entry, kept[matrix])
        yield run_of(pending, run.updates, False)

    body: list[ir.Stmt] = []
    for root in func.loops:
        new = list(visit(root, 1))
        body += [*ahead, *new]
        ahead.clear()
    return replace(func, body=pruned(tuple(body), func.results)) if kept else func


def _trips(stmt: ir.Stmt) -> float:
    if isinstance(stmt, ir.For):
        return estimate(stmt.domain.stop - stmt.domain.start)
    return _FEWEST_TRIPS if isinstance(stmt, ir.While) else 1


def _may_be_banded(tensor: ir.Tensor) -> bool:
    format, sizes = tensor.format, tensor.level_sizes
    if not (format and sizes and format.levels == ("dense", "compressed") and not format.block):
        return False
    is_real = tensor.dtype in (ir.FLOAT32, ir.FLOAT64)
    return is_real and _FEWEST_ENTRIES <= sizes[1] <= 2 * _MOST * sizes[0]


def _entry_in_product(op: ir.Generic) -> ir.Load | None:
    """The matrix's, if the op is its product with a dense vector."""
    axes, (out, *_) = {axis.var for axis in op.axes}, op.outs
    is_sum = op.reducer is not None and op.reducer.name == "add" and out.init is None
    if not is_sum or len(axes) != 2 or out.tensor.rank != 1 or out.tensor.is_sparse:
        return None
    if sum(tensor.is_sparse for tensor in inputs(op)) != 1 or out.tensor.dtype.kind != "float":
        return None
    value = op.values[0]
    for factor in value.operands if isinstance(value, ir.Prim) and value.op == "mul" else ():
        entry = factor.value if isinstance(factor, ir.Cast) else factor
        if isinstance(entry, ir.Load) and entry.tensor.is_sparse and {*entry.indices} == axes:
            extents = {*zip(entry.indices, entry.tensor.shape, strict=True)}
            is_whole = extents == {(axis.var, axis.extent) for axis in op.axes}
            others = [each for each in value.operands if each is not factor]
            is_plain = all(len(x.variables & axes) == 1 and not ir.has_check(x) for x in others)
            is_alone = entry.tensor not in ir.tensors_in(*others) and bool(others)
            if (
                is_whole
                and is_plain
                and is_alone
                and op.where is ir.stored(entry.tensor, entry.indices)
            ):
                return entry if out.at[0] in axes else None
    return None


def _inspected(matrix: ir.Tensor, ahead: list[ir.Stmt]) -> _Diagonals:
    rows, columns = matrix.level_extents
    found, offsets = (
        ir.Tensor("count", ir.INDEX, ()),
        ir.Tensor("offsets", ir.INDEX, (ir.as_index(_MOST),)),
    )
    numbers = ir.Tensor("numbers", _BYTE, (rows + columns,))  # by offset, of each diagonal from 1
    code = Code()
    code.fill(numbers, 0, rows + columns, 0)
    code.set(found[()], 0)
    for stop in (ir.minimum(rows, _SAMPLE), rows):
        with code.when(at_most(found[()], _MOST)):
            with code.loop("row", 0, stop) as row, _entries(code, matrix, row) as column:
                code.set(numbers[column - row + rows], 1)
            code.set(found[()], 0)
            with code.loop("at", 0, rows + columns, "vector") as at:
                code.add(
                    ir.Reduce((found[()],), ir.reducer("add", ir.INDEX), (widen(numbers[at]),))
                )
    entries = ir.Position(matrix, (ir.maximum(rows - 1, 0),), True)
    is_banded = ir.all_of([at_most(found[()], _MOST), at_most(3 * found[()] * rows, 4 * entries)])
    is_banded = code.let("is_banded", is_banded)
    code.set(found[()], 0)
    with (
        code.when(is_banded),
        code.loop("at", 0, rows + columns) as at,
        code.when(ir.cast(numbers[at], ir.BOOL)),
    ):
        code.set(offsets[found[()]], at - rows)
        code.step(found[()])
        code.set(numbers[at], found[()])
    count = ir.Var("diagonals", low=0, high=_MOST, hint=_TOGETHER)
    ahead += [as_procedure(code, "inspect", (found, offsets, numbers)), ir.Let(count, found[()])]

    values, code = ir.Tensor(f"{matrix.name}_by_diagonals", matrix.dtype, (count, rows)), Code()
    with code.when(ir.less(0, count)), _bands(code, rows) as (start, stop):
        with (
            code.loop("diagonal", 0, count) as number,
            code.loop("row", start, stop, "vector") as row,
        ):
            code.set(values[number, row], 0)
        with code.loop("row", start, stop) as row, _entries(code, matrix, row) as column:
            entry = matrix[_by_axes(matrix, row, column)]
            target = values[widen(numbers[column - row + rows]) - 1, row]
            code.add(ir.Reduce((target,), ir.reducer("add", matrix.dtype), (entry,)))
    ahead.append(as_procedure(code, "diagonals", (values,)))
    return _Diagonals(count, offsets, values)


def _by_axes(matrix: ir.Tensor, row: ir.Expr, column: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
    assert matrix.format is not None
    return (column, row) if matrix.format.tree[0].axis else (row, column)


@contextmanager
def _entries(code: Code, matrix: ir.Tensor, row: ir.Expr) -> Iterator[ir.Expr]:
    start, stop = (ir.Position(matrix, (row,), end) for end in (False, True))
    with code.loop("position", start, stop) as position:
        yield ir.Coordinate(matrix, (row,), position)


@contextmanager
def _bands(code: Code, length: ir.Expr) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    band = ir.Var("band")
    with code.aside() as body:
        yield band * _BAND, code.let("stop", ir.minimum(band * _BAND + _BAND, length))
    code.add(
        ir.For(
            band, ir.Range.below(ir.ceildiv(length, _BAND)), tuple(body), "parallel", ir.as_index(4)
        )
    )


def _product(op: ir.Generic, entry: ir.Load, kept: _Diagonals) -> Iterator[ir.Stmt]:
    (out,), matrix, code = op.outs, entry.tensor, Code()
    result, (row, column) = out.tensor, matrix.path(entry.indices)
    is_transposed, add = out.at[0] is column, ir.reducer("add", result.dtype)
    (length,), other = result.shape, matrix.level_extents[not is_transposed]
    doubts = ir.Tensor("doubts", ir.BOOL, (ir.ceildiv(length, _BAND),))

    def add_diagonals(first: ir.Expr, count: int, start: ir.Expr, stop: ir.Expr) -> None:
        """Each result meets the other axis at its own index and a shift."""
        offsets = [code.let("offset", kept.offsets[first + n]) for n in range(count)]
        shifts = [-offset if is_transposed else offset for offset in offsets]
        low, high = start, stop
        for shift in shifts:
            low, high = ir.maximum(low, -shift), ir.minimum(high, other - shift)
        low = code.let("low", ir.minimum(low, stop))
        high = code.let("high", ir.maximum(high, low))

        def terms(numbers: range, begin: ir.Expr, end: ir.Expr, kind: ir.LoopKind) -> None:
            with code.loop("at", begin, end, kind) as at:
                total = code.scalar("total", result[at])
                for n in numbers:
                    r, c = (at + shifts[n], at) if is_transposed else (at, at + shifts[n])
                    term = ir.substitute(
                        op.values[0], {entry: kept.values[first + n, r], row: r, column: c}
                    )
                    code.add(ir.Reduce((total,), add, (term,)))
                code.set(result[at], total)

        terms(range(count), low, high, "vector")
        for n, shift in enumerate(shifts if count > 1 else ()):  # where some leave the matrix
            for begin, end in ((start, low), (high, stop)):
                terms(
                    range(n, n + 1),
                    ir.maximum(begin, -shift),
                    ir.minimum(end, other - shift),
                    "serial",
                )

    with code.when(ir.less(0, kept.count)), _bands(code, length) as (start, stop):
        code.fill(result, start, stop, 0)
        with code.loop("group", 0, kept.count // _TOGETHER) as group:
            add_diagonals(group * _TOGETHER, _TOGETHER, start, stop)
        with code.loop("diagonal", kept.count // _TOGETHER * _TOGETHER, kept.count) as diagonal:
            add_diagonals(diagonal, 1, start, stop)
        total = code.scalar("total", ir.const(0, result.dtype))
        with code.loop("at", start, stop, "vector") as at:
            code.add(ir.Reduce((total,), add, (result[at],)))
        code.set(doubts[start // _BAND], ir.prim("ne", total, total))
    is_due = ir.Tensor("is_due", ir.BOOL, ())
    code.set(is_due[()], ir.equal(kept.count, 0))
    with code.when(ir.less(0, kept.count)), code.loop("band", 0, doubts.shape[0]) as band:
        code.set(is_due[()], ir.any_of([is_due[()], doubts[band]]))
    yield as_procedure(code, f"{op.name} by diagonals", (result, doubts, is_due))
    direct = replace(result)
    again = run_of([with_tensors(op, {result: direct})], [(result, direct)], False)
    yield ir.IfElse(is_due[()], (again,), location=op.location)
