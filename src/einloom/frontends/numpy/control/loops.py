"""Chooses how a loop is traced.

One that leaves nothing to the kernel just runs, and a short one is unrolled. Any other is rolled.
If that fails, its first steps are peeled off, as a type may settle. Last of all it is unrolled.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from typing import Any

from einloom import ir
from einloom.frontends.numpy.control.branches import settled
from einloom.frontends.numpy.control.effort import TooLong, TooManySteps, burn_fuel, unrolled
from einloom.frontends.numpy.control.jumps import ONWARD, CallFrame, Jump, Jumps
from einloom.frontends.numpy.control.rolling import RolledLoop, Step, Trading
from einloom.frontends.numpy.operands import as_index
from einloom.frontends.numpy.refusals import NeedsPython
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.traced_numbers import scalar

_FEWEST_STEPS = 10  # shorter loops are unrolled, and so fused
_MOST_FUSED = 128  # operations: with more, even a short loop stays a loop
_MOST_PEELED = 3
_MOST_PLAIN_STEPS = 64
_FAILED_ATTEMPT = 400  # statements' worth of fuel, as attempts multiply with each level of a nest


def in_turn(frame: CallFrame, jumps: Jumps, items: Iterable[Any], step: Step) -> Jumps:
    """A step for each item."""
    for item in unrolled(items):
        jumps = frame.landed(jumps, Jump.NONE, partial(step, item))
        if Jump.NONE not in jumps:
            break
        if jumps != ONWARD and isinstance(items, Iterator):
            raise refusal("how far this loop takes its iterator depends on an array's values")
    return jumps


def counted(frame: CallFrame, domain: ir.Range, step: Step) -> Jumps:
    trace, steps, jumps = current(), ir.constant(domain.extent), None
    if steps is not None and steps <= _MOST_PLAIN_STEPS:
        numbers = [scalar(domain.start + n) for n in range(steps)]
        if steps * trace.copies < _FEWEST_STEPS:
            jumps = _fused(frame, numbers, step)
        elif not trace.counters:  # within a nest, the attempts would multiply
            jumps = _at_once(map(step, numbers), ONWARD)
    return _rolled(frame, domain, step) if jumps is None else jumps


def _fused(frame: CallFrame, numbers: Sequence[Any], step: Step) -> Jumps | None:
    """A short loop, unrolled, unless its step is long."""
    trace, jumps = current(), None
    with _copied(len(numbers)):
        if len(numbers) < 3:
            return in_turn(frame, ONWARD, numbers, step)
        with suppress(ir.TraceError), trace.checkpoint():
            work, first = trace.work, in_turn(frame, ONWARD, numbers[:1], step)
            if (trace.work - work) * len(numbers) > _MOST_FUSED:
                raise refusal("this step is too long to be unrolled")
            jumps = first
        return None if jumps is None else in_turn(frame, jumps, numbers[1:], step)


def _at_once(steps: Iterator[Jumps], end: Jumps | None) -> Jumps | None:
    """A loop that leaves nothing to the kernel is over when compiling, and its values are known."""
    trace = current()
    with suppress(Exception), trace.checkpoint():
        effort = trace.work, len(trace.requires), len(trace.stmts)
        for jumps in steps:
            if effort != (trace.work, len(trace.requires), len(trace.stmts)) or len(jumps) > 1:
                raise refusal("this loop has work for the kernel")
            if jumps != ONWARD:
                return jumps
        if end is None:
            raise refusal("this loop isn't over")
        return end
    return None


def _rolled(frame: CallFrame, domain: ir.Range, step: Step) -> Jumps:
    trace = current()

    def peeled(number: int) -> Jumps:
        index = domain.start + number
        is_due = settled(ir.less(index, domain.stop))
        return frame.choose(is_due, lambda: step(scalar(index)), lambda: ONWARD)

    def rest(number: int) -> Jumps:
        return _repeated(frame, ir.Range(domain.start + number, domain.stop), step)

    jumps, failure = _settling(frame, peeled, rest)
    if failure is None:
        return jumps
    if not trace.is_known(domain.extent):
        raise failure
    numbers = range(_MOST_PEELED, trace.pin(domain.extent))
    with _blaming(failure):
        return in_turn(frame, jumps, numbers, lambda number: step(scalar(domain.start + number)))


def uncounted(frame: CallFrame, step: Step) -> Jumps:
    if (jumps := _at_once(map(step, range(_MOST_PLAIN_STEPS)), None)) is not None:
        return jumps
    jumps, failure = _settling(frame, step, lambda _: RolledLoop(frame, None, step).add())
    if failure and jumps == ONWARD:
        with _blaming(failure):
            jumps = next(each for each in map(step, unrolled(count())) if each != ONWARD)
    if failure and Jump.NONE in jumps:
        raise failure
    return jumps


@contextmanager
def _blaming(failure: Exception) -> Iterator[None]:
    """A loop that is too long to unroll is refused for whatever kept it from being a loop."""
    try:
        yield
    except TooManySteps:
        raise failure from None


@contextmanager
def _copied(times: int) -> Iterator[None]:
    trace = current()
    outside, trace.copies = trace.copies, trace.copies * times
    try:
        yield
    finally:
        trace.copies = outside


def _settling(
    frame: CallFrame, peeled: Callable[[int], Jumps], rest: Callable[[int], Jumps]
) -> tuple[Jumps, Exception | None]:
    """The loop, after as few peeled steps as it takes; or else only those, and what went wrong."""
    jumps, failures = ONWARD, []
    for number in range(_MOST_PEELED):
        try:
            with current().checkpoint():
                return frame.landed(jumps, Jump.NONE, partial(rest, number)), None
        except (TooLong, NeedsPython):
            raise
        except Exception as failure:
            failures.append(failure)
            burn_fuel(_FAILED_ATTEMPT)
        jumps = frame.landed(jumps, Jump.NONE, partial(peeled, number))
    return jumps, failures[-1]


def _repeated(frame: CallFrame, domain: ir.Range, step: Step) -> Jumps:
    trace = current()
    if trace.decided(ir.less(domain.start, domain.stop)) is False:
        return ONWARD
    try:
        return RolledLoop(frame, domain, step, may_trade=trace.is_known(domain.extent)).add()
    except Trading as trading:
        period = trading.period

    def several(first: ir.Expr, steps: int) -> Jumps:
        return in_turn(frame, ONWARD, [scalar(first + n) for n in range(steps)], step)

    def trip(number: Any) -> Jumps:
        return several(domain.start + as_index(number) * period, period)

    jumps = RolledLoop(frame, ir.Range.below(domain.extent // period), trip).add()
    spare = next(n for n in range(period) if trace.holds(ir.equal(domain.extent % period, n)))
    return frame.landed(jumps, Jump.NONE, lambda: several(domain.stop - spare, spare))
