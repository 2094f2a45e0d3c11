"""LU and Cholesky factors of stacks of square matrices.

Small ones are generated, with a matrix in each lane of a vector. Tiny ones are straight-line code.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import NamedTuple

from einloom import ir
from einloom.analysis import estimate
from einloom.ir import prim
from einloom.ir.code import Code
from einloom.ops import lapack
from einloom.ops.procedures import has_lanes, lanes, points, procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.values import Indices, Shape, Value

_UNROLLED = 4
_STRIP = 32
_WIDTH = 16
_MOST_IN_A_LANE = 1600  # elements; a vector of more is too much for the cache


class LU(NamedTuple):
    factors: Value  # the upper triangle, and below it a lower one whose diagonal is ones
    rows: Value  # for each row of their product, the matrix's row that it is
    sign: Value  # of that permutation, as a real number


class Steps:
    """Loops along the axes of a matrix of some order."""

    def __init__(self, code: Code, order: ir.Expr) -> None:
        self.code, self.order = code, order
        self.unrolled = (ir.constant(order) or _UNROLLED + 1) <= _UNROLLED

    def in_turn(self, start: ir.Expr | int = 0) -> AbstractContextManager[ir.Var]:
        return self.code.loop("k", start, self.order, "unroll" if self.unrolled else "serial")

    def at_once(
        self, start: ir.Expr | int = 0, stop: ir.Expr | None = None
    ) -> AbstractContextManager[ir.Var]:
        kind: ir.LoopKind = "unroll" if self.unrolled else "vector"
        return self.code.loop("i", start, self.order if stop is None else stop, kind)

    def subtract(self, target: ir.Load, a: ir.Expr, b: ir.Expr) -> None:
        self.code.add_to(target, prim("mul", a, prim("neg", b)))

    @contextmanager
    def problems(self, shape: Shape, held: ir.Expr) -> Iterator[Indices]:
        """Each of which passes over the `held` elements once for each step."""
        width = 0 if self.unrolled or estimate(held) * 8 > _MOST_IN_A_LANE else _WIDTH
        each = partial(lanes, width=width) if estimate(held) <= _MOST_IN_A_LANE else points
        with each(self.code, shape, held * self.order) as point:
            yield point


def conjugate(x: ir.Expr) -> ir.Expr:
    return prim("conj", x) if x.dtype.kind == "complex" else x


def _for_lanes(name: str, dtype: ir.DType, batch: Shape, own: Shape) -> ir.Tensor:
    """With the stack's axes fastest if they go in vectors, and otherwise by columns."""
    axes, inner = list(range(len(batch))), list(range(len(batch) + len(own)))[len(batch) :][::-1]
    strides = ir.packed_strides(batch + own, inner + axes if has_lanes(batch) else axes + inner)
    return ir.Tensor(name, dtype, batch + own, strides=strides)


def lu(builder: RunBuilder, a: Value, singular: ir.Failure | None) -> LU:
    """With partial pivoting. A pivot of zero ends the call, if there is a failure for it."""
    batch, order = a.shape[:-2], a.shape[-1]
    rows, signs = (
        _for_lanes("rows", ir.INDEX, batch, (order,)),
        ir.Tensor("sign", a.dtype.real, batch),
    )
    if is_large := lapack.suits(builder, order):
        factors = lapack.by_columns("lu", a.dtype, a.shape)
    else:
        factors = _for_lanes("lu", a.dtype, batch, a.shape[-2:])
    with procedure(builder, "lu", factors, rows, signs) as code:
        steps = Steps(code, order)
        if is_large:
            with points(code, batch, 1) as at:
                code.set(signs[at], 1)
            each = lapack.matrices(builder, code, a.shape)
        else:
            each = steps.problems(batch, order * order)
        with each as at:
            places = code.array("places", ir.INDEX, order)
            sign = code.scalar("sign", ir.const(1, signs.dtype))
            with steps.at_once() as i:
                code.set(places[i], i)
            (_lu_by_lapack if is_large else _lu)(steps, a, at, factors, places, sign)
            with steps.in_turn() as k:
                code.set(rows[(*at, k)], places[k])
                if singular:
                    code.check(prim("ne", factors[(*at, k, k)], ir.const(0, a.dtype)), singular)
            code.set(signs[at], sign)
    return LU(*map(Value.of, (factors, rows, signs)))


def _swap(code: Code, a: ir.Load, b: ir.Load, where: ir.Expr = ir.TRUE) -> None:
    first, second = code.let("first", a), code.let("second", b)
    code.set(a, ir.select(where, second, first))
    code.set(b, ir.select(where, first, second))


def copy_by_columns(code: Code, source: Value, at: Indices, target: ir.Tensor) -> None:
    """In strips of rows, so that a source that lies by rows stays in the cache."""
    rows, columns = source.shape[-2:]
    with (
        code.loop("strip", 0, ir.ceildiv(rows, _STRIP)) as strip,
        code.loop("j", 0, columns) as j,
        code.loop("i", strip * _STRIP, ir.minimum((strip + 1) * _STRIP, rows), "vector") as i,
    ):
        code.set(target[(*at, i, j)], source.at((*at, i, j)))


def _lu_by_lapack(
    steps: Steps, a: Value, at: Indices, factors: ir.Tensor, places: ir.Tensor, sign: ir.Load
) -> None:
    code, order = steps.code, steps.order
    copy_by_columns(code, a, at, factors)
    pivots, first = code.array("pivots", ir.INT32, order), factors[(*at, 0, 0)]
    lapack.call(code, "getrf", a.dtype, order, order, (first, "rw"), order, (pivots[0], "w"))
    with steps.in_turn() as k:
        other = code.let("other", ir.cast(pivots[k], ir.INDEX) - 1)
        _swap(code, places[k], places[other])
        code.set(sign, ir.select(ir.equal(other, k), sign, prim("neg", sign)))


def _size(x: ir.Expr) -> ir.Expr:
    """As LAPACK measures a pivot."""
    if x.dtype.kind != "complex":
        return prim("abs", x)
    return prim("add", prim("abs", prim("real", x)), prim("abs", prim("imag", x)))


def _lu(
    steps: Steps, a: Value, at: Indices, factors: ir.Tensor, places: ir.Tensor, sign: ir.Load
) -> None:
    code, order = steps.code, steps.order
    columns = code.array("columns", a.dtype, order, order)
    with steps.in_turn() as j, steps.at_once() as i:
        code.set(columns[j, i], a.at((*at, i, j)))
    with steps.in_turn() as k:
        best, found = code.scalar("best", _size(columns[k, k])), code.scalar("found", k)
        with steps.in_turn(k + 1) as i:
            size = code.let("size", _size(columns[k, i]))
            is_better = code.let("is_better", prim("lt", best, size))
            code.set(found, ir.select(is_better, i, found))
            code.set(best, ir.select(is_better, size, best))
        other = code.let("other", found)
        code.set(sign, ir.select(ir.equal(other, k), sign, prim("neg", sign)))
        _swap_rows(steps, columns, places, k, other)
        is_zero = prim("eq", columns[k, k], ir.const(0, a.dtype))
        pivot = code.let("pivot", ir.select(is_zero, ir.const(1, a.dtype), columns[k, k]))
        with steps.at_once(k + 1) as i:
            code.set(columns[k, i], prim("div", columns[k, i], pivot))
        with steps.in_turn(k + 1) as j:
            top = code.let("top", columns[j, k])
            with steps.at_once(k + 1) as i:
                steps.subtract(columns[j, i], columns[k, i], top)
    with steps.in_turn() as j, steps.at_once() as i:
        code.set(factors[(*at, i, j)], columns[j, i])


def _swap_rows(
    steps: Steps, columns: ir.Tensor, places: ir.Tensor, k: ir.Expr, other: ir.Expr
) -> None:
    def swap(i: ir.Expr, where: ir.Expr) -> None:
        _swap(steps.code, places[k], places[i], where)
        with steps.in_turn() as j:
            _swap(steps.code, columns[j, k], columns[j, i], where)

    if not steps.unrolled:
        return swap(other, ir.TRUE)
    with steps.in_turn(k + 1) as i:  # with constant indices, the matrix stays in registers
        return swap(i, ir.equal(i, other))


def cholesky(builder: RunBuilder, a: Value, indefinite: ir.Failure) -> Value:
    """The lower factor. It reads only the lower triangle."""
    batch, order, zero = a.shape[:-2], a.shape[-1], ir.const(0, a.dtype)
    factor = ir.Tensor("cholesky", a.dtype, a.shape)
    with procedure(builder, "cholesky", factor) as code:
        steps = Steps(code, order)
        if lapack.suits(builder, order):
            with lapack.matrices(builder, code, a.shape) as at:
                with steps.in_turn() as i, steps.at_once() as j:
                    element = ir.select(ir.less(i, j), zero, a.at((*at, i, j)))
                    code.set(factor[(*at, i, j)], element)
                # By columns, that is the transposed matrix's upper triangle.
                first = factor[(*at, 0, 0)]
                info = lapack.call(code, "potrf", a.dtype, "U", order, (first, "rw"), order)
                code.check(ir.equal(info, 0), indefinite)
        else:
            with steps.problems(batch, order * order) as at:
                columns = _cholesky(steps, a, at, indefinite)
                with steps.in_turn() as i, steps.at_once() as j:
                    code.set(factor[(*at, i, j)], ir.select(ir.less(i, j), zero, columns[j, i]))
    return Value.of(factor)


def _cholesky(steps: Steps, a: Value, at: Indices, indefinite: ir.Failure) -> ir.Tensor:
    code = steps.code
    columns = code.array("columns", a.dtype, steps.order, steps.order)
    with steps.in_turn() as j, steps.at_once() as i:
        code.set(columns[j, i], a.at((*at, i, j)))
    with steps.in_turn() as k:
        square = code.let("square", ir.cast(columns[k, k], a.dtype.real))
        code.check(prim("not", prim("le", square, ir.const(0, square.dtype))), indefinite)
        root = code.let("root", ir.cast(prim("sqrt", square), a.dtype))
        code.set(columns[k, k], root)
        with steps.at_once(k + 1) as i:
            code.set(columns[k, i], prim("div", columns[k, i], root))
        with steps.in_turn(k + 1) as j:
            top = code.let("top", conjugate(columns[k, j]))
            with steps.at_once(j) as i:
                steps.subtract(columns[j, i], columns[k, i], top)
    return columns
