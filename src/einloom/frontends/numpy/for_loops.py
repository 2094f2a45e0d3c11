"""Python's `for` loops, traced for a few steps and compiled as loops.

After a step or so of warming up, the arrays that have changed get unknown contents, and the step's
number is a variable. If Python's state then recurs, the steps in between stand for all the later
ones. If anything says otherwise, the function is traced again, and in the end the loop is unrolled.
"""

import ctypes
import dis
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from einloom import ir
from einloom.frontends.numpy import rolled
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.counters import Counter, Retrace, Site
from einloom.frontends.numpy.states import HeapState
from einloom.frontends.numpy.trace import Allocation, Mark, Tracer, current
from einloom.frontends.numpy.traced_numbers import TracedNumber, expression, pinned, scalar, within
from einloom.ops.values import Indices, Value

LONGEST_WARM_UP = 3
_LONGEST_PERIOD = 6
_FEWEST_STEPS = LONGEST_WARM_UP + _LONGEST_PERIOD + 1  # shorter loops are unrolled, and so fused
_LARGEST_BOUND = 1 << 31
# These hand each step's values to something that isn't among the variables.
_COLLECTING = {"LIST_APPEND", "SET_ADD", "MAP_ADD", "YIELD_VALUE"}


def steps(frame: FrameType, count: Any, item: Callable[[Any], Any]) -> Iterator[Any] | None:
    """`item` of each number below `count`, if `frame` is about to loop over them and can roll."""
    trace, start = current(), _loop_after(frame.f_code, frame.f_lasti)
    is_traced = type(frame.f_globals) is not dict
    if start is None or not is_traced or trace.warm_ups is None:
        return None
    site = (frame.f_code, start)
    warm_up = trace.warm_ups.get(site, 1)
    if warm_up > LONGEST_WARM_UP or count < _FEWEST_STEPS:
        return None
    total = count.expr if type(count) is TracedNumber else ir.as_index(count)
    return map(item, _Roller(trace, frame, site, total).numbers(warm_up))


class _RangeType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, range)

    def __call__(cls, *args: Any) -> Any:
        args = tuple(arg if arg.__class__ is int else operator.index(arg) for arg in args)
        modest = all(within(arg, -_LARGEST_BOUND, _LARGEST_BOUND) for arg in args)
        if not (modest and 1 <= len(args) <= 3 and all(args[2:])):
            return range(*args)
        start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        step = pinned(step)
        count = (stop - start + step - (1 if step > 0 else -1)) // step
        return steps(sys._getframe(1), count, lambda n: start + n * step) or range(*args)


class TracedRange(metaclass=_RangeType):
    """What traced code gets for `range`."""


def backwards(items: Any) -> Any:
    """What traced code gets for `reversed`."""
    if type(items) is not range:
        return reversed(items)
    last = items.start + (len(items) - 1) * items.step
    return steps(sys._getframe(1), len(items), lambda n: last - n * items.step) or reversed(items)


def numbered(iterable: Any, start: Any = 0) -> Any:
    """What traced code gets for `enumerate`."""
    count = _common_length([iterable])
    rows = steps(sys._getframe(1), count, lambda n: (start + n, iterable[n]))
    return rows or enumerate(iterable, start)


def zipped(*iterables: Any, strict: bool = False) -> Any:
    """What traced code gets for `zip`."""
    count = _common_length(iterables)
    rows = steps(sys._getframe(1), count, lambda n: tuple(each[n] for each in iterables))
    return rows or zip(*iterables, strict=strict)


def _common_length(items: Sequence[Any]) -> Any:
    """0, unless all are dense arrays with the same number of rows."""
    are_arrays = all(type(each) is Array and each.ndim and not each.is_sparse for each in items)
    lengths = {each.extents[0] for each in items} if are_arrays else set()
    return scalar(*lengths) if len(lengths) == 1 else 0


@lru_cache(maxsize=1024)
def _loop_after(code: CodeType, offset: int) -> int | None:
    """Where the `for` statement is that takes what the instruction at `offset` gives."""
    listed = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    place = sum(each.offset <= offset for each in listed)
    names = [each.opname for each in listed]
    place += names[place] == "GET_ITER"
    if names[place - 1 : place + 1] != ["GET_ITER", "FOR_ITER"]:
        return None
    body = {each.opname for each in listed[place:] if each.offset < listed[place].argval}
    return None if body & _COLLECTING else listed[place].offset


def _rebind(frame: FrameType, name: str, value: object) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # until then, that was only a snapshot
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)


class _Roller:
    def __init__(self, trace: Tracer, frame: FrameType, site: Site, count: ir.Expr) -> None:
        self._trace, self._frame, self._site, self._count = trace, frame, site, count
        self._older = set(trace.counter_sites)
        self._floats: dict[str, Allocation] = {}  # the variables that are carried as arrays are

    def numbers(self, warm_up: int) -> Iterator[Any]:
        trace = self._trace
        trace.running.append(self._site)
        before, mark, variables = self._state(), trace.mark(), dict(self._frame.f_locals)
        for number in range(warm_up):
            yield self._counter(ir.as_index(number))
        for name, now in self._frame.f_locals.items():
            if now.__class__ is float and variables.get(name, now) is not now:
                self._floats[name] = Allocation(Value.filled(ir.const(0, ir.FLOAT64)))
        first = self._state()
        changing = [b for b, value in first.values.items() if before.values.get(b) is not value]
        starts = self._held([b for b in changing if self._can_be_carried(b.value)], mark)
        homes = {buffer: buffer.home or buffer.param for buffer in starts}
        trace.end_counters(mark)

        mark, period = trace.mark(), 0
        during = self._make_unknown(first, changing, starts)
        first = self._state()
        trip, stride = ir.Var("trip", low=0), ir.Var("period")
        while True:
            least = ir.as_index(warm_up + period)
            yield self._counter(least + trip * stride, (least, self._count - 1))
            period += 1
            last = self._state()
            if last.repeats(first) and (period > 1 or not self._shifts(mark.ops, during)):
                break
            if period == _LONGEST_PERIOD:
                raise Retrace(self._site, may_settle=True)

        successors = dict(zip(first.values, last.values, strict=True))
        for buffer, successor in successors.items():
            if buffer not in changing and successor.value is not first.values[buffer]:
                raise Retrace(self._site, may_settle=True)
        nexts = self._held([successors[buffer] for buffer in starts], mark)
        trace.end_counters(mark, {stride: ir.as_index(period)})
        after = self._make_unknown(last, [successors[buffer] for buffer in changing], nexts)
        for buffer in first.values.keys() - last.values.keys():
            buffer.value = self._lost(buffer.value)
        carried = tuple(
            rolled.Recurrence(
                start, during[b], nexts[successors[b]], after[successors[b]], homes[b]
            )
            for b, start in starts.items()
        )
        left, span = self._count - warm_up, range(mark.ops, len(trace.ops))
        trace.loops.append(rolled.Repetition(trip, left // period, span, carried))

        spare = next(n for n in range(period) if trace.holds(ir.equal(left % period, n)))
        for number in range(-spare, 0):
            yield self._counter(self._count + number)
        self._check_is_innermost()
        trace.running.pop()

    def _counter(self, value: ir.Expr, ends: tuple[ir.Expr, ir.Expr] | None = None) -> Any:
        return scalar(self._trace.counter(Counter(self._site, value, ends or (value, value))))

    def _check_is_innermost(self) -> None:
        if self._trace.running[-1] != self._site:  # that one was left by a `break`
            raise Retrace(self._trace.running[-1])

    def _state(self) -> HeapState:
        self._check_is_innermost()
        trace = self._trace
        written = [buffer for buffer in trace.buffers if buffer.param in trace.written]
        variables = dict(self._frame.f_locals)
        for name, buffer in self._floats.items():
            if variables.get(name).__class__ is not float:
                raise Retrace(self._site)
            buffer.value = Value.filled(expression(variables[name], ir.FLOAT64))
        variables |= self._floats
        roots = [*[(name, variables[name]) for name in sorted(variables)], *written]
        roots += trace.containers
        state = HeapState(roots, trace.counter_sites.keys() - self._older)
        if state.is_opaque:
            raise Retrace(self._site)
        return state

    def _can_be_carried(self, value: Value) -> bool:
        sizes = [var for size in value.shape for var in size.variables]
        return value.format is None and self._trace.counter_sites.keys().isdisjoint(sizes)

    def _held(self, buffers: Sequence[Allocation], mark: Mark) -> dict[Allocation, ir.Tensor]:
        """The contents of each, in a tensor that was made since the mark."""
        trace = self._trace
        new = {out.tensor for op in trace.ops[mark.ops :] for out in op.outs}
        new |= {each.after for loop in trace.loops[mark.loops :] for each in loop.carried}
        return {
            each: held
            if (held := each.value.tensor) and held in new
            else trace.materialise(each.value)
            for each in buffers
        }

    def _make_unknown(
        self, state: HeapState, buffers: Sequence[Allocation], held: dict[Allocation, ir.Tensor]
    ) -> dict[Allocation, ir.Tensor]:
        views = [each for each in state.values if each.shadows and not each.is_stale]
        cells = {
            buffer: ir.Tensor(
                "carried", like.dtype, like.shape, strides=like.strides if like.is_gapless else None
            )
            for buffer, like in held.items()
        }
        for buffer in buffers:
            buffer.home = cells.get(buffer)
            buffer.value = Value.of(buffer.home) if buffer.home else self._lost(buffer.value)
        for view in views:
            view.shadows = view.shadows and (view.shadows[0], view.shadows[0].value)
        for name, buffer in self._floats.items():
            number = self._trace.counter(Counter(self._site, buffer.value.at(())))
            _rebind(self._frame, name, TracedNumber(number))
        self._trace.carried |= dict.fromkeys(cells.values(), self._site)
        return cells

    def _lost(self, value: Value) -> Value:
        """In place of a value that the loop doesn't keep. All is well if nothing reads it."""

        def at(_: Indices) -> ir.Expr:
            raise Retrace(self._site)

        return replace(value, at=at)

    def _shifts(self, first_op: int, cells: dict[Allocation, ir.Tensor]) -> bool:
        """Whether a step can't work in place. Two steps a trip then go there and back."""
        counters = self._trace.counter_sites.keys()
        return any(
            load.tensor in cells.values()
            and load.indices not in ((), op.outs[0].at[len(op.outs[0].at) - len(load.indices) :])
            and counters.isdisjoint(load.variables)
            for op in self._trace.ops[first_op:]
            for load in ir.loads(*op.values)
        )
