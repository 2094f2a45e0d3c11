"""What a loop keeps of one matrix, when it makes that, and the code of each product."""

from functools import partial

from einloom import ir
from einloom.analysis import estimate
from einloom.analysis.cost import children
from einloom.ir.code import LANES, Code, at_most, negation, widen
from einloom.ir.stmts import NOTE
from einloom.ops.procedures import as_procedure
from einloom.plan.loop_matrices import slicing
from einloom.plan.loop_matrices.bands import Band, Bands
from einloom.plan.loop_matrices.fusion import Elementwise
from einloom.plan.loop_matrices.lines import (
    Lines,
    OwnLines,
    TransposedLines,
    annotate_last,
    entries,
)
from einloom.plan.loop_matrices.products import Product
from einloom.plan.loop_matrices.slices import SPARE, Slices

_PATIENCE = 2  # products that come before a copy, unless more are certain
_SURE_TO_PAY = 6  # times the patience
_ELEMENT_WORK = 2  # cycles
_FEW = 4  # an operand with under one non-zero in so many is mostly zero


def typical_entries(matrix: ir.Tensor) -> float:
    return estimate(matrix.level_extents[0]) * children(matrix, 1)


class Copies:
    """For the products with one matrix that go one way, and give one type."""

    def __init__(self, code: Code, product: Product, certain: float) -> None:
        """`code` comes before the loop, which is `certain` to make so many products."""
        matrix, self._own = product.matrix, OwnLines(product.matrix)
        count = code.let("entries", self._own.count)
        self._across = TransposedLines(code, self._own, count) if product.is_transposed else None
        self._rows: Lines = self._across or self._own
        self.bands = Bands(self._rows.shape[0])
        dtype, columns = product.result.dtype, self._rows.shape[1]
        self._slices = Slices(code, matrix.name, dtype, self.bands, columns, count)
        patience = _PATIENCE * (1 + product.is_transposed)
        self._patience = 0 if certain >= _SURE_TO_PAY * patience else patience
        self._uses, self._is_sliced = code.scalar("uses", 0), code.scalar("is_sliced", ir.FALSE)
        self._may_skip = _Finiteness(code, self._own)

    def switch(self) -> ir.Stmt:
        """Makes the copies once the matrix has been used about as often as they cost."""
        code = Code()
        with code.when(ir.all_of([negation(self._is_sliced), at_most(self._patience, self._uses)])):
            if self._across:
                self._across.fill(code)
            slicing.fill(code, self._slices, self._rows)
            code.set(self._is_sliced, ir.TRUE)
        when = f"after {self._patience} products" if self._patience else "at once"
        how = "transposed and copied" if self._across else "copied"
        return _noted(
            code,
            f"{when}, {self._own.matrix.name} is {how} into slices: blocks, diagonals or "
            f"gathered rows, as suits each, with {self._slices.indices.dtype.bits}-bit indices",
            (),
        )

    def multiply(self, product: Product, followers: Elementwise) -> ir.Stmt:
        code, dtype = Code(), product.result.dtype
        pushed = self._push(code, product) if product.is_transposed else None
        if not pushed:
            code.step(self._uses)
        work = typical_entries(product.matrix) / max(estimate(self.bands.rows), 1)
        with self.bands.each(code, _ELEMENT_WORK + work) as band:
            results = code.array("products", dtype, self.bands.height + SPARE)
            pull = partial(self._pull, code, product, band, results)
            if pushed:
                code.choose(pushed[0], lambda: _copy(code, results, pushed[1], band), pull)
            else:
                pull()
            followers.write(code, band, {product.result: results})
        note = _in_bands(self.bands, [f"{product.op.name} with {product.matrix.name}"], followers)
        note += "; skips the rows that meet zeros, where those are most" if pushed else ""
        return _noted(code, note, followers.results)

    def _pull(self, code: Code, product: Product, band: Band, results: ir.Tensor) -> None:
        """A band from its slices. Without them, or if padding may have made a NaN, row by row."""
        is_due = code.scalar("is_due", ir.TRUE)
        with code.when(self._is_sliced):
            self._slices.multiply(code, product, band.number, results)
            code.set(is_due, _has_nan(code, results, self.bands.height))
        with code.when(is_due), code.loop("row", 0, band.size) as row:
            total = code.scalar("total", ir.const(0, results.dtype))
            with entries(code, self._rows, band.start + row) as (column, value):
                code.add(product.term(total, value, product.operand(column)))
            code.set(results[row], total)

    def _push(self, code: Code, product: Product) -> tuple[ir.Expr, ir.Tensor]:
        """Scatters the matrix's own lines, if that is better. Gives whether, and the sums."""
        (lines, length), zero = self._own.shape, ir.const(0, product.result.dtype)
        sums, active = code.array("sums", zero.dtype, length), code.scalar("active", 0)
        with code.loop("line", 0, lines, "vector") as line:
            is_active = widen(ir.prim("ne", product.operand(line), zero))
            code.add(ir.Reduce((active,), ir.reducer("add", ir.INDEX), (is_active,)))
        skips = code.scalar("skips", ir.less(active * _FEW, lines))
        with code.when(skips):
            code.set(skips, self._may_skip.check(code))
        code.step(self._uses, negation(skips))
        pushes = code.let("pushes", ir.any_of([skips, negation(self._is_sliced)]))
        with code.when(pushes):
            code.fill(sums, 0, length, zero)
            takes_all = code.let("takes_all", negation(skips))
            with code.loop("line", 0, lines, "scatter") as line:
                factor = code.let("factor", product.operand(line))
                with (
                    code.when(ir.any_of([takes_all, ir.prim("ne", factor, zero)])),
                    entries(code, self._own, line) as (place, value),
                ):
                    code.add(product.term(sums[place], value, factor))
        return pushes, sums


class _Finiteness:
    """A zero annihilates only finite entries. They are looked at once, when that first matters."""

    def __init__(self, code: Code, lines: OwnLines) -> None:
        self._lines, self._is_known = lines, code.scalar("is_known", ir.FALSE)
        self._is_finite = code.scalar("is_finite", ir.TRUE)

    def check(self, code: Code) -> ir.Expr:
        lines = self._lines
        if not lines.matrix.dtype.is_inexact:
            return ir.TRUE
        with code.when(negation(self._is_known)):
            total = code.scalar("total", ir.FALSE)
            with (
                code.loop("line", 0, lines.shape[0]) as line,
                entries(code, lines, line, kind="vector") as (_, value),
            ):
                gap = ir.prim("sub", value, value)
                code.add(ir.Reduce((total,), ir.reducer("or", ir.BOOL), (ir.prim("ne", gap, gap),)))
            code.set(self._is_finite, negation(total))
            code.set(self._is_known, ir.TRUE)
        return self._is_finite


def one_pass(bands: Bands, ops: Elementwise) -> ir.Stmt:
    with bands.each(code := Code(), _ELEMENT_WORK) as band:
        ops.write(code, band, {})
    return _noted(code, _in_bands(bands, [], ops), ops.results)


def _in_bands(bands: Bands, first: list[str], ops: Elementwise) -> str:
    return f"in bands of {bands.height} rows: {', '.join(first + [op.name for op in ops.ops])}"


def _copy(code: Code, rows: ir.Tensor, whole: ir.Tensor, band: Band) -> None:
    with code.loop("row", 0, band.size, "vector") as row:
        code.set(rows[row], whole[band.start + row])


def _has_nan(code: Code, values: ir.Tensor, count: int) -> ir.Expr:
    if not values.dtype.is_inexact:
        return ir.FALSE
    add, total = ir.reducer("add", values.dtype), code.scalar("total", ir.const(0, values.dtype))
    code.fill(sums := code.array("sums", values.dtype, LANES), 0, LANES, 0)
    with (
        code.loop("strip", 0, count // LANES) as strip,
        code.loop("lane", 0, LANES, "vector") as at,
    ):
        code.add(ir.Reduce((sums[at],), add, (values[strip * LANES + at],)))
    with code.loop("lane", 0, LANES, "vector") as at:
        code.add(ir.Reduce((total,), add, (sums[at],)))
    return ir.prim("ne", total, total)


def _noted(code: Code, note: str, results: tuple[ir.Tensor, ...]) -> ir.Stmt:
    """A procedure that `explain` shows as one line."""
    with (outer := Code()).loop("once", 0, 1):
        outer.add(*code.stmts)
    annotate_last(outer, NOTE, note)
    return as_procedure(outer, "product", results)
