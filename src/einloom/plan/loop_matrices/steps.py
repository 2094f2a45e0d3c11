"""What a loop keeps of one matrix, when it makes that, and the code of each product."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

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
    LineSource,
    OwnLines,
    TransposedLines,
    annotate_last,
    entries,
)
from einloom.plan.loop_matrices.products import MatrixProduct
from einloom.plan.loop_matrices.pushing import Pusher
from einloom.plan.loop_matrices.slices import SPARE, Slices

# Products that come before a copy, unless enough are certain; and how many repay it.
_SLICING, _TRANSPOSING = (3, 12), (8, 24)
_ELEMENT_WORK = 2  # cycles


class Uses(NamedTuple):
    """How many products a loop makes, as far as that is known when it starts."""

    least: ir.Expr
    most: ir.Expr


def typical_entries(matrix: ir.Tensor) -> float:
    return estimate(matrix.level_extents[0]) * children(matrix, 1)


class ProductCopies:
    """For the products with one matrix that go one way, and give one type."""

    def __init__(self, code: Code, products: Sequence[MatrixProduct], uses: Uses) -> None:
        """`code` comes before the loop."""
        matrix, self._is_transposed = products[0].matrix, products[0].is_transposed
        own, self._name = OwnLines(matrix), matrix.name
        count = code.let("entries", own.count)
        # Flags are likely to be a frontier, for which the matrix's columns are worth a copy.
        pushes = self._is_transposed or any(each.takes_flags for each in products)
        self._across = across = TransposedLines(code, own, count) if pushes else None
        self._rows: LineSource = across if across and self._is_transposed else own
        self._pusher = across and Pusher(code, own, own if self._is_transposed else across)
        self.bands, columns = Bands(self._rows.shape[0]), self._rows.shape[1]
        self._slices = Slices(code, matrix.name, products[0].entry_type, self.bands, columns, count)
        self._slicing = _Countdown(code, uses, *_TRANSPOSING if pushes else _SLICING)
        self._transposing = self._slicing
        if pushes and not self._is_transposed:
            self._transposing = _Countdown(code, uses._replace(least=ir.as_index(0)), *_TRANSPOSING)

    def switch(self) -> ir.Stmt:
        """Makes the copies that are due."""
        code, bits = Code(), self._slices.indices.dtype.bits
        if self._across:
            with code.when(self._transposing.is_due):
                self._across.fill(code)
                if not self._is_transposed:
                    code.set(self._transposing.is_done, ir.TRUE)
        with code.when(self._slicing.is_due):
            slicing.fill(code, self._slices, self._rows)
            code.set(self._slicing.is_done, ir.TRUE)
        note = (
            f"once it pays, {self._name} is {'transposed and ' * self._is_transposed}copied into "
            f"slices: blocks, diagonals or gathered rows, as suits each, with {bits}-bit indices"
        )
        return _noted(code, note, ())

    def multiply(self, product: MatrixProduct, followers: Elementwise) -> ir.Stmt:
        code, dtype = Code(), product.result.dtype
        pushed = self._push(code, product)
        work = typical_entries(product.matrix) / max(estimate(self.bands.rows), 1)
        with self.bands.each(code, _ELEMENT_WORK + work) as band:
            results = code.array("products", dtype, self.bands.height + SPARE)
            pull = partial(self._pull, code, product, band, results)
            if pushed:
                code.choose(pushed[0], lambda: _copy(code, results, pushed[1], band), pull)
            else:
                pull()
            followers.write(code, band, {product.result: results})
        note = _in_bands(self.bands, [f"{product.op.name} with {self._name}"], followers)
        note += "; skips the entries that meet zeros, where those are most" if pushed else ""
        return _noted(code, note, followers.results)

    def _push(self, code: Code, product: MatrixProduct) -> tuple[ir.Expr, ir.Tensor] | None:
        """Scatters the columns, where that is better. Gives whether it has, and the sums."""
        if not self._pusher:
            self._slicing.tick(code, ir.TRUE)
            return None
        skips, has_copy = self._pusher.may_skip(code, product), self._transposing.is_done
        self._slicing.tick(code, negation(skips))
        if self._is_transposed:
            pushes = code.let("pushes", ir.any_of([skips, negation(has_copy)]))
        else:
            self._transposing.tick(code, skips)
            pushes = code.let("pushes", ir.all_of([skips, has_copy]))
        sums = code.array("sums", product.result.dtype, self.bands.rows)
        with code.when(pushes):
            self._pusher.push(code, product, sums, skips)
        return pushes, sums

    def _pull(self, code: Code, product: MatrixProduct, band: Band, results: ir.Tensor) -> None:
        """A band from its slices, or else row by row. Those serve only for finite results, as they
        have padding and have summed the duplicates."""
        is_due = code.scalar("is_due", ir.TRUE)
        with code.when(self._slicing.is_done):
            self._slices.multiply(code, product, band.number, results)
            code.set(is_due, _is_not_finite(code, results, self.bands.height))
        with code.when(is_due), code.loop("row", 0, band.size) as row:
            total = code.scalar("total", ir.const(0, results.dtype))
            with entries(code, self._rows, band.start + row) as (column, value):
                code.add(product.term(total, value, product.operand(column)))
            code.set(results[row], total)


class _Countdown:
    """To a copy. A loop that may end at any step waits until it has lost about what that costs."""

    def __init__(self, code: Code, uses: Uses, patience: int, enough: int) -> None:
        wait = ir.select(at_most(enough, uses.most), ir.as_index(patience), uses.most + 1)
        wait = ir.select(at_most(enough, uses.least), ir.as_index(0), wait)
        self._left, self.is_done = code.scalar("wait", wait), code.scalar("is_done", ir.FALSE)
        self.is_due = ir.all_of([at_most(self._left, 0), negation(self.is_done)])

    def tick(self, code: Code, condition: ir.Expr) -> None:
        code.step(self._left, -widen(condition))


def one_pass(bands: Bands, ops: Elementwise) -> ir.Stmt:
    with bands.each(code := Code(), _ELEMENT_WORK) as band:
        ops.write(code, band, {})
    return _noted(code, _in_bands(bands, [], ops), ops.results)


def _in_bands(bands: Bands, first: list[str], ops: Elementwise) -> str:
    return f"in bands of {bands.height} rows: {', '.join(first + [op.name for op in ops.ops])}"


def _copy(code: Code, rows: ir.Tensor, whole: ir.Tensor, band: Band) -> None:
    with code.loop("row", 0, band.size, "vector") as row:
        code.set(rows[row], whole[band.start + row])


def _is_not_finite(code: Code, values: ir.Tensor, count: int) -> ir.Expr:
    if not values.dtype.is_inexact:
        return ir.FALSE
    total = code.scalar("total", ir.const(0, values.dtype))
    code.fill(sums := code.array("sums", values.dtype, LANES), 0, LANES, 0)
    with (
        code.loop("strip", 0, count // LANES) as strip,
        code.loop("lane", 0, LANES, "vector") as at,
    ):
        code.add_to(sums[at], values[strip * LANES + at])
    with code.loop("lane", 0, LANES, "vector") as at:
        code.add_to(total, sums[at])
    gap = ir.prim("sub", total, total)
    return ir.prim("ne", gap, gap)


def _noted(code: Code, note: str, results: tuple[ir.Tensor, ...]) -> ir.Stmt:
    """A procedure that `explain` shows as one line."""
    with (outer := Code()).loop("once", 0, 1):
        outer.add(*code.stmts)
    annotate_last(outer, NOTE, note)
    return as_procedure(outer, "product", results)
