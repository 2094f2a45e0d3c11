"""Sparse products that a hub makes quadratic, where what is wanted of them is not.

In `A @ B @ C`, an entry `B[k, l]` costs the length of A's column `k` if it is multiplied to the
left first, and that of C's row `l` if to the right. Each can take its own cheaper way.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from einloom import ir
from einloom.ir.code import Code, negation, widen
from einloom.ir.sparsity import support
from einloom.ops.arranging import transposed
from einloom.ops.procedures import procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.sparse_lines import Line, compressed_format, lines_of
from einloom.ops.sparse_selecting import entries_where
from einloom.ops.values import Indices, Value

_GAIN = 8  # that is worth a search, or a second product
_SHORT = 16  # entries, which cost no more than starting on a line
_CLEARED_PER_ROW = 64


@dataclass
class Chain:
    """Three matrices of one dtype. The source starts with the first two, unless `is_turned`."""

    builder: RunBuilder
    factors: tuple[Value, Value, Value]
    is_turned: bool

    @cached_property
    def _costs(self) -> tuple[Value, Value]:
        """Of each entry of the middle: in the source's way, and in the other."""
        first, middle, last = self.factors
        left, right = (
            self._total(x.pattern().cast(ir.INDEX), n) for n, x in enumerate((first, last))
        )
        costs = (
            left.view(middle.shape, lambda at: at[:1]),
            right.view(middle.shape, lambda at: at[1:]),
        )
        return costs[::-1] if self.is_turned else costs

    def _total(self, value: Value, *axes: int, where: Value | None = None) -> Value:
        add = ir.reducer("add", value.dtype)
        return self.builder.reduce("cost", add, value, axes, where and where.pattern())

    def _should_move(self, at: Indices) -> ir.Expr:
        own, other = (each.at(at) for each in self._costs)
        return ir.less(other * _GAIN + _SHORT, own)

    @cached_property
    def _source_cost(self) -> ir.Expr:
        return self._total(self._costs[0], 0, 1, where=self.factors[1]).at(())

    def is_skewed(self) -> ir.Expr:
        """Whether the first products would take far less time."""
        (own, other), middle = self._costs, self.factors[1]

        def least(at: Indices) -> ir.Expr:
            return ir.select(self._should_move(at), other.at(at), own.at(at)) + _SHORT

        cost = self._total(Value(ir.INDEX, middle.shape, least), 0, 1, where=middle).at(())
        return ir.less(cost * _GAIN, self._source_cost)

    def stays_small(self) -> ir.Expr:
        """Whether the second product of the entries that move would be no worse than that."""
        moved = entries_where(self.builder, "moved", self.factors[1], self._should_move)
        early = self._early(moved, is_moved=True)
        return ir.less(
            self._total(self._own_costs(early), 0, 1, where=early).at(()), 2 * self._source_cost
        )

    def _own_costs(self, early: Value) -> Value:
        own, kept = self._costs[0], int(self.is_turned)
        return Value(ir.INDEX, early.shape, lambda at: own.at((at[kept], at[kept])))

    def _early(self, part: Value, *, is_moved: bool) -> Value:
        first, _, last = self.factors
        return self._product(*((part, last) if is_moved != self.is_turned else (first, part)))

    def _product(self, a: Value, b: Value) -> Value:
        sizes = dict[Hashable, ir.Expr](zip("ikj", (*a.shape, b.shape[1]), strict=True))
        return self.builder.contract("matmul", [(a, "ik"), (b, "kj")], "ij", sizes, sparse=True)

    def parts(self) -> tuple[Value, Value]:
        """Their sum is the product. Runs end between the steps, so that the planner keeps them."""
        builder, (first, middle, last) = self.builder, self.factors
        is_safe = ir.all_of(map(self._is_moderate, self.factors))
        _ = self._costs  # its ops come first

        def moves(at: Indices) -> ir.Expr:
            return ir.all_of([is_safe, self._should_move(at)])

        kept = entries_where(builder, "kept", middle, lambda at: negation(moves(at)))
        moved = entries_where(builder, "moved", middle, moves)
        builder.end_run()
        products = self._early(kept, is_moved=False), self._early(moved, is_moved=True)
        dropped = [builder.store(each, each.format, drops_zeros=True) for each in products]
        builder.end_run()
        left, right = dropped[::-1] if self.is_turned else dropped
        return self._product(left, last), self._product(first, right)

    def _is_moderate(self, factor: Value) -> ir.Expr:
        """Whether no product of three such can overflow or vanish, however it is grouped."""
        if not factor.dtype.is_inexact:
            return ir.TRUE
        most = float(np.finfo(factor.dtype.numpy).max) ** 0.25

        def is_outside(x: ir.Expr) -> ir.Expr:
            size = ir.prim("abs", x)
            low, high = (ir.const(bound, size.dtype) for bound in (1 / most, most))
            is_inside = ir.all_of([ir.prim("le", low, size), ir.prim("le", size, high)])
            return ir.all_of([ir.cast(x, ir.BOOL), negation(is_inside)])

        outside = self.builder.elementwise("extreme", is_outside, [factor], [factor])
        return negation(
            self.builder.reduce("any", ir.reducer("or", ir.BOOL), outside, (0, 1)).at(())
        )


def product_counts(builder: RunBuilder, a: Value, b: Value, axis: int) -> Value:
    """A boolean product's sums along an axis, without the product.

    A row of it is a union of rows of `b`. One that dwarfs the others is searched, and not read.
    """
    if axis == 0:
        a, b = transposed(b, (1, 0)), transposed(a, (1, 0))
    a, b = (
        builder.store(x, compressed_format(builder, x.shape, 0), drops_zeros=True) for x in (a, b)
    )
    left, right = lines_of(builder, a, 0), lines_of(builder, b, 0)
    result = ir.Tensor("counts", ir.INT64, (left.count,))

    def count(code: Code, row: ir.Expr, met_in: ir.Tensor) -> None:
        line, stamp = left.line(code, row), ir.cast(row, ir.INT32)
        hub, longest, total = (code.scalar(name, 0) for name in ("hub", "longest", "total"))

        def member(position: ir.Expr) -> tuple[ir.Expr, Line]:
            number = code.let("member", line.entry(position)[0])
            return number, right.line(code, number)

        with code.loop("position", line.start, line.stop) as position:
            number, other = member(position)
            length = code.let("length", other.length)
            code.set(hub, ir.select(ir.less(longest, length), number, hub))
            code.set(longest, ir.maximum(longest, length))
            code.step(total, length)

        def unite(skipped: ir.Expr | None) -> None:
            found = code.scalar("found", 0 if skipped is None else longest)
            with code.loop("position", line.start, line.stop) as position:
                number, other = member(position)
                is_read = ir.TRUE if skipped is None else ir.prim("ne", number, skipped)
                with code.when(is_read), code.loop("at", other.start, other.stop) as at:
                    key = code.let("key", other.entry(at)[0])
                    is_counted = ir.FALSE if skipped is None else support(b.at((skipped, key)))
                    code.step(
                        found, ir.all_of([ir.prim("ne", met_in[key], stamp), negation(is_counted)])
                    )
                    code.set(met_in[key], stamp)
            code.set(result[row], found)

        has_hub = ir.less((widen(total) - longest) * _GAIN + _SHORT, longest)
        code.choose(has_hub, lambda: unite(code.let("hub", hub)), lambda: unite(None))

    with procedure(builder, result.name, result) as code:
        affordable = left.count * _CLEARED_PER_ROW // (right.width + 1) + 1
        tasks = code.let("tasks", ir.minimum(ir.THREADS * 8, affordable))
        with code.tasks(tasks) as task:
            met_in = code.array("met_in", ir.INT32, right.width)
            code.fill(met_in, 0, right.width, -1)
            first, last = (left.count * (task + side) // tasks for side in (0, 1))
            with code.loop("row", first, last) as row:
                count(code, row, met_in)
    return Value.of(result)
