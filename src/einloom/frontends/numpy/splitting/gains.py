"""Whether compiled code would beat Python, by a rule that gives the same answer on every run.

The times are in microseconds, and are those of CPython and NumPy on a recent CPU.
"""

import math
from collections.abc import Collection

from einloom import ir
from einloom.frontends.numpy.bailouts import backed_up
from einloom.frontends.numpy.program import TracedFunction
from einloom.frontends.numpy.returned_views import ViewRecipe
from einloom.ir import regions

_SCALAR_OPERATION, _DENSE_OPERATION, _SPARSE_OPERATION = 0.04, 0.6, 20.0
_ELEMENT = 0.0005  # to write one and to read it again
_CALL, _PARAMETER, _RESULT, _GUARD, _LOOKUP = 0.4, 0.1, 0.25, 0.04, 0.04
_VIEW = 1.0  # to return one, beyond what NumPy takes to make it
_USUAL_TRIPS, _MANY_TRIPS = 100, 1e9  # of a loop whose length the data decides
_LEAST_GAIN = 1.5  # for a region to be worth compiling
_TOLERATED_LOSS = 10.0  # for a whole function
_DETOUR = 50.0
_COMPILING = 100_000.0


def region_gains(program: TracedFunction, undoes_errors: bool) -> bool:
    return _saving(program) > 1.5 * _overhead(program, undoes_errors) + _LEAST_GAIN


def bears_overlap(program: TracedFunction) -> bool:
    """A call whose arguments overlap takes a detour, and what it writes is copied out and back."""
    return _saving(program) > 2 * _overhead(program, True) + _DETOUR


def function_loses(program: TracedFunction) -> bool:
    """A loop whose length the data decides may well be long."""
    most = _Clock(program, _MANY_TRIPS).time(program.func, ())
    return _overhead(program, False) > most + _TOLERATED_LOSS


def repays_compiling(program: TracedFunction) -> bool:
    """In a single call."""
    return _saving(program) > _COMPILING


def does_work(program: TracedFunction) -> bool:
    return _Clock(program, _USUAL_TRIPS).time(program.func, ()) >= _DENSE_OPERATION


def _overhead(program: TracedFunction, undoes_errors: bool) -> float:
    func, clock = program.func, _Clock(program, _USUAL_TRIPS)
    copied = sum(clock.size(func.params[number]) for number in backed_up(program, undoes_errors))
    counted = _PARAMETER * len(func.params) + _RESULT * len(func.results)
    counted += _LOOKUP * sum(text.count("[") for text in (*program.guards, *program.sources))
    counted += _VIEW * sum(type(each) is ViewRecipe for each in program.constants.values())
    return _CALL + counted + _GUARD * len(program.guards) + _ELEMENT * (copied + program.swapped)


def _saving(program: TracedFunction) -> float:
    """The interpreter's share, and the temporaries. What is returned must be written anyway."""
    return _Clock(program, _USUAL_TRIPS).time(program.func, program.func.results)


class _Clock:
    """Python's time for the call that was traced, with nothing for writing the tensors `free`."""

    def __init__(self, program: TracedFunction, unknown: float) -> None:
        self._values, self._unknown = dict(program.examples), unknown

    def time(self, func: ir.Func, free: Collection[ir.Tensor]) -> float:
        if isinstance(func.body, ir.Region):
            return sum(self._op(op, free) for op in func.body.ops)
        return sum(self._statement(each, free) for each in func.body)

    def size(self, value: ir.Tensor | ir.Var) -> float:
        if not isinstance(value, ir.Tensor) or value.is_sparse:
            return 0
        return math.prod(self._count(extent) for extent in value.shape)

    def _count(self, extent: ir.Expr) -> float:
        known = ir.constant(ir.substitute(extent, self._values))
        return self._unknown if known is None else max(known, 0)

    def _op(self, op: ir.Generic, free: Collection[ir.Tensor]) -> float:
        made = op.outs[0].tensor
        if any(tensor.is_sparse for tensor in (*regions.inputs(op), made)):
            return _SPARSE_OPERATION
        if not op.axes:
            return _scalar_time(*op.values)
        points = math.prod(self._count(axis.extent) for axis in op.axes)
        written = (min(points, self.size(made)) if free else points) * (made not in free)
        return _DENSE_OPERATION + _ELEMENT * written

    def _statement(self, stmt: ir.Stmt, free: Collection[ir.Tensor]) -> float:
        if isinstance(stmt, ir.Nested):
            return self.time(stmt.func, free)
        if isinstance(stmt, ir.Invoke) and isinstance(stmt.kernel, ir.Func):
            return self.time(stmt.kernel, free)
        trips = self._trips(stmt)
        inside = sum(self._statement(each, ()) for body in ir.bodies(stmt) for each in body)
        return _scalar_time(*ir.own_exprs(stmt)) + trips * inside

    def _trips(self, stmt: ir.Stmt) -> float:
        match stmt:
            case ir.Loop((var, domain)) | ir.For(var, ir.Range() as domain):
                middle = ir.substitute((domain.start + domain.stop) // 2, self._values)
                self._values[var] = middle  # for the loops inside it
                return self._count(domain.extent)
        return self._unknown if isinstance(stmt, ir.Loop | ir.For | ir.While) else 1


def _scalar_time(*exprs: ir.Expr) -> float:
    operations = (ir.Prim, ir.Load, ir.Linear)
    return _SCALAR_OPERATION * sum(isinstance(node, operations) for node in ir.subexprs(*exprs))
