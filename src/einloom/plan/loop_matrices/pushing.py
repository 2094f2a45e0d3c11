"""A product that scatters the matrix's columns, and so can skip those that meet a zero."""

from einloom import ir
from einloom.ir.code import Code, at_most, negation
from einloom.plan.loop_matrices.lines import LineSource, OwnLines, entries
from einloom.plan.loop_matrices.products import MatrixProduct

_FEW = 4  # an operand with under one non-zero in so many is mostly zero
_PIECE = 1024  # one thread counts those, a piece at a time, until there are enough


class Pusher:
    def __init__(self, code: Code, own: OwnLines, columns: LineSource) -> None:
        self._own, self._columns = own, columns
        self._is_known = code.scalar("is_known", ir.FALSE)
        self._is_finite = code.scalar("is_finite", ir.TRUE)

    def may_skip(self, code: Code, product: MatrixProduct) -> ir.Expr:
        length, active = self._columns.shape[0], code.scalar("active", 0)
        with code.loop("piece", 0, ir.ceildiv(length, _PIECE)) as piece:
            start, stop = (
                piece * _PIECE,
                code.let("stop", ir.minimum(piece * _PIECE + _PIECE, length)),
            )
            count = code.how_often(start, stop, lambda at: ir.cast(product.operand(at), ir.BOOL))
            code.step(active, count)
            with code.when(at_most(length, active * _FEW)):
                code.add(ir.Break())
        is_mostly_zero = code.let("is_mostly_zero", ir.less(active * _FEW, length))
        if self._own.matrix.dtype.is_inexact:
            with code.when(ir.all_of([is_mostly_zero, negation(self._is_known)])):
                self._look_at_values(code)
        return code.let("skips", ir.all_of([is_mostly_zero, self._is_finite]))

    def _look_at_values(self, code: Code) -> None:
        """A zero annihilates only finite entries. One look serves the whole loop."""
        is_finite, every = code.scalar("is_finite", ir.TRUE), ir.reducer("and", ir.BOOL)
        with (
            code.loop("line", 0, self._own.shape[0]) as line,
            entries(code, self._own, line, kind="vector") as (_, value),
        ):
            gap = ir.prim("sub", value, value)
            code.add(ir.Reduce((is_finite,), every, (ir.prim("eq", gap, gap),)))
        code.set(self._is_finite, is_finite)
        code.set(self._is_known, ir.TRUE)

    def push(self, code: Code, product: MatrixProduct, sums: ir.Tensor, skips: ir.Expr) -> None:
        code.fill(sums, 0, sums.shape[0], 0)
        with code.loop("column", 0, self._columns.shape[0], "scatter") as column:
            factor = code.let("factor", product.operand(column))
            with (
                code.when(ir.any_of([negation(skips), ir.cast(factor, ir.BOOL)])),
                entries(code, self._columns, column) as (row, value),
            ):
                code.add(product.term(sums[row], value, factor))
