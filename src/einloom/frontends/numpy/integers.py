"""Python's integers never wrap, so a machine's stand for them only while they are small enough."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.trace import current
from einloom.ir import index
from einloom.ir.errors import Overflowed
from einloom.ops.values import Value

INDEX_LIMIT = 3 << 61  # leaves room for the rounding of a bound
FLOAT_LIMIT = 1 << 52  # float64 holds each of these exactly
_MODEST = 1 << 31
ROOMY = 1 << 62  # integers that the kernel computes stay below this, but for small steps
_SMALL_STEP = 1 << 10  # from there, a lifetime of these doesn't reach the end of int64
_TOO_LARGE = "this integer is past 62 bits"

_Bound = Callable[[ir.Var], ir.Expr]


def _real(number: int) -> ir.Expr:
    return ir.const(float(number), ir.FLOAT64)


def stays_below(integer: ir.Expr, limit: int) -> bool:
    """Whether an integer's magnitude does, and that of each term in it. Later calls are checked."""

    def fits(bound: _Bound) -> ir.Expr:
        return ir.prim("lt", _magnitude(integer, bound), _real(limit))

    trace = current()
    if fits(_by_class) is ir.TRUE:
        return True
    return (
        trace.holds(fits(_by_value))
        if trace.is_known(integer)
        else bool(trace.decided(fits(_by_value)))
    )


def checked(op: str, x: ir.Expr, y: ir.Expr) -> ir.Expr:
    """The sum, difference, product or power of integers that only the kernel knows."""
    trace = current()
    if op != "pow":
        exact: ir.Expr = getattr(operator, op)(x, y)
        steps = [a for a, b in ((x, y), (y, x)) if op != "mul" and not trace.is_known(b)]
        is_step = any(stays_below(step, _SMALL_STEP) for step in steps)
        if stays_below(exact, ROOMY) or (is_step and not trace.has_huge_integers):
            return exact
    wrapped, factors = ir.prim(op, x, y), {ir.constant(x): y, ir.constant(y): x}
    if op in ("add", "sub") and not trace.has_huge_integers:
        return _if_below(wrapped, ROOMY, wrapped)
    if op == "mul" and (factor := next(filter(None, factors), 0)):
        return _if_below(factors[factor], ROOMY // abs(factor), wrapped)
    return if_roomy(ir.prim(op, ir.cast(x, ir.FLOAT64), ir.cast(y, ir.FLOAT64)), wrapped)


def if_roomy(rough: ir.Expr, integer: ir.Expr) -> ir.Expr:
    if rough.dtype is ir.INT64:
        return _if_below(rough, ROOMY, integer)
    fits = ir.prim("lt", ir.prim("abs", ir.cast(rough, ir.FLOAT64)), _real(ROOMY))
    return current().provided(fits, integer, Overflowed, _TOO_LARGE)


def _if_below(tested: ir.Expr, limit: int, integer: ir.Expr) -> ir.Expr:
    """One unsigned comparison tests both ends."""
    unsigned = ir.dtype("uint64")
    shifted = ir.prim("add", ir.cast(tested, unsigned), ir.const(limit, unsigned))
    fits = ir.prim("lt", shifted, ir.const(2 * limit, unsigned))
    return current().provided(fits, integer, Overflowed, _TOO_LARGE)


def _magnitude(integer: ir.Expr, bound: _Bound) -> ir.Expr:
    """An upper bound, in floating point, which can't overflow."""
    of = partial(_magnitude, bound=bound)
    match integer:
        case ir.Const(value):
            return _real(abs(value))
        case ir.Linear(terms, offset):
            parts = [ir.prim("mul", of(atom), _real(abs(weight))) for atom, weight in terms]
            return reduce(partial(ir.prim, "add"), parts, _real(abs(offset)))
        case ir.Product(factors):
            return reduce(partial(ir.prim, "mul"), map(of, factors))
        case ir.Prim("floordiv", (most, _)) | ir.Prim("mod", (_, most)):
            return of(most)
        case ir.Var() if domain := current().counters.get(integer):
            return ir.prim("add", of(domain.start), of(domain.stop))
        case ir.Var() if current().is_known(integer):
            return bound(integer)
        case ir.Prim("and", (_, ir.Const(mask)) | (ir.Const(mask), _)) if mask >= 0:
            return _real(mask)
        case ir.Prim("shr" | "abs", (most, *_)):
            return of(most)
        case ir.Prim("select" | "min" | "max", (*_, a, b)):
            return ir.prim("add", of(a), of(b))
        case ir.Cast(narrow) if not narrow.dtype.is_inexact and narrow.dtype.bits < 64:
            return _real(1 << narrow.dtype.bits if narrow.dtype.is_integer else 1)
    return _by_value(integer) if current().is_known(integer) else _real(1 << 63)


def _by_class(var: ir.Var) -> ir.Expr:
    """This spares most calls a test of each sum and product."""
    if var.low is not None and var.high is not None:
        return _real(max(-var.low, var.high))
    is_modest = current().holds(ir.all_of([index.less(-_MODEST, var), index.less(var, _MODEST)]))
    return _real(_MODEST) if is_modest else _by_value(var)


def _by_value(integer: ir.Expr) -> ir.Expr:
    """At least 1, so that a zero hides no huge coefficient."""
    real = ir.cast(integer, ir.FLOAT64)
    sign = ir.select(ir.less(integer, 0), _real(-1), _real(1))
    return ir.prim("add", ir.prim("mul", real, sign), _real(1))


def unwrapped(ufunc: np.ufunc, a: Any, b: Any, result: Value) -> Value:
    """`result`, of Python's numbers that depend on data. The call fails where it would wrap."""
    if ufunc is np.left_shift:
        ufunc, b = np.multiply, table.call(np.power, 2.0, b)
    if result.dtype is not ir.INT64 or ufunc not in (np.add, np.subtract, np.multiply, np.power):
        return result
    rough = table.call(ufunc, table.call(np.multiply, a, 1.0), b)
    fits = table.call(np.less, abs(rough), 2.0**63)
    message = "this integer depends on an array's values and is past 64 bits"
    failure = current().failure(Overflowed, message)
    checked = partial(ir.provided, failure=failure)
    return current().elementwise("check", checked, [fits.value, result])
