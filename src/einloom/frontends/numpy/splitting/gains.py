"""Whether compiled code would beat Python, by a rule that gives the same answer on every run.

The times are in microseconds, and are those of CPython and NumPy on a recent CPU.
"""

import math
from collections.abc import Collection

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy.bailouts import backed_up
from einloom.frontends.numpy.program import TracedFunction
from einloom.ir import regions

_SCALAR_OPERATION, _DENSE_OPERATION, _SPARSE_OPERATION = 0.04, 0.6, 20.0
_ELEMENT = 0.0005  # to write one and to read it again
_CALL, _PARAMETER, _RESULT, _GUARD = 0.4, 0.1, 0.25, 0.04
_UNKNOWN_TRIPS = 100
_LEAST_GAIN = 1.5  # for a region to be worth compiling
_TOLERATED_LOSS = 10.0  # for a whole function
_COMPILING = 100_000.0


def region_gains(program: TracedFunction, may_raise: bool) -> bool:
    return _saving(program.func) > 1.5 * _overhead(program, may_raise) + _LEAST_GAIN


def function_loses(program: TracedFunction) -> bool:
    return _overhead(program, False) > _python_time(program.func) + _TOLERATED_LOSS


def repays_compiling(program: TracedFunction) -> bool:
    """In a single call."""
    return _saving(program.func) > _COMPILING


def does_work(program: TracedFunction) -> bool:
    return _python_time(program.func) >= _DENSE_OPERATION


def _overhead(program: TracedFunction, may_raise: bool) -> float:
    func = program.func
    copied = sum(_size(func.params[number]) for number in backed_up(program, may_raise))
    counted = _PARAMETER * len(func.params) + _RESULT * len(func.results)
    return _CALL + counted + _GUARD * len(program.guards) + _ELEMENT * copied


def _saving(func: ir.Func) -> float:
    """The interpreter's share, and the temporaries. What is returned must be written anyway."""
    return _time(func, func.results)


def _python_time(func: ir.Func) -> float:
    return _time(func, ())


def _time(func: ir.Func, free: Collection[ir.Tensor]) -> float:
    if not isinstance(func.body, ir.Region):
        return sum(_statement_time(each, free) for each in func.body)
    return sum(_op_time(op, free, len(func.body.ops) == 1) for op in func.body.ops)


def _op_time(op: ir.Generic, free: Collection[ir.Tensor], is_alone: bool) -> float:
    if any(tensor.is_sparse for tensor in (*regions.inputs(op), op.outs[0].tensor)):
        return _SPARSE_OPERATION
    if not op.axes:
        return _scalar_time(*op.values)
    is_free = op.outs[0].tensor in free or (is_alone and bool(free))
    points = math.prod(estimate(axis.extent) for axis in op.axes)
    written = 0 if is_free else min(points, _size(op.outs[0].tensor))
    return _DENSE_OPERATION + _ELEMENT * written


def _statement_time(stmt: ir.Stmt, free: Collection[ir.Tensor]) -> float:
    if isinstance(stmt, ir.Nested):
        return _time(stmt.func, free)
    if isinstance(stmt, ir.Invoke) and isinstance(stmt.kernel, ir.Func):
        return _time(stmt.kernel, free)
    inside = sum(_statement_time(each, ()) for body in ir.bodies(stmt) for each in body)
    return _scalar_time(*ir.own_exprs(stmt)) + _trips(stmt) * inside


def _trips(stmt: ir.Stmt) -> float:
    domain = stmt.counter[1] if isinstance(stmt, ir.Loop) and stmt.counter else None
    domain = stmt.domain if isinstance(stmt, ir.For) else domain  # type: ignore[assignment]
    if domain is not None and (known := ir.constant(domain.stop - domain.start)) is not None:
        return known
    return _UNKNOWN_TRIPS if isinstance(stmt, ir.Loop | ir.For | ir.While) else 1


def _scalar_time(*exprs: ir.Expr) -> float:
    operations = (ir.Prim, ir.Load, ir.Linear)
    return _SCALAR_OPERATION * sum(isinstance(node, operations) for node in ir.subexprs(*exprs))


def _size(value: ir.Tensor | ir.Var) -> float:
    if not isinstance(value, ir.Tensor) or value.is_sparse:
        return 0
    return math.prod(map(estimate, value.shape))
