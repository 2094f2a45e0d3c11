"""A loop whose step is traced once for all.

The step is traced again until what it changes has the same kinds at its end as at its head. If that
fails, its first steps are peeled off, as a type may settle. As a last resort it is unrolled.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from math import lcm
from types import CellType
from typing import Any

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.branches import settled
from einloom.frontends.numpy.control.effort import TooLong, TooManySteps, burn_fuel, unrolled
from einloom.frontends.numpy.control.joins import Join, Links, links, new_name, operands, slot_kind
from einloom.frontends.numpy.control.jumps import ONWARD, Frame, Jump, Jumps
from einloom.frontends.numpy.control.kinds import Dense, Kind, Lost, Partial
from einloom.frontends.numpy.control.mixed_numbers import Number
from einloom.frontends.numpy.control.rows import length_of, rows_in
from einloom.frontends.numpy.control.unifying import are_older, vetted
from einloom.frontends.numpy.journal import Allocation, Slot, clock, is_same, state_of
from einloom.frontends.numpy.operands import as_index
from einloom.frontends.numpy.refusals import NeedsPython
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.traced_numbers import scalar, weak_integer
from einloom.ops.runs import Draft

Step = Callable[[Any], Jumps]  # of the step's number

_FEWEST_STEPS = 10  # shorter loops are unrolled, and so fused
_MOST_FUSED = 128  # operations: with more, even a short loop stays a loop
_MOST_PEELED = 3
_MOST_PASSES = 8
_LONGEST_PERIOD = 6
_MOST_PLAIN_STEPS = 64
_FAILED_ATTEMPT = 400  # statements' worth of fuel, as attempts multiply with each level of a nest


def in_turn(frame: Frame, jumps: Jumps, items: Iterable[Any], step: Step) -> Jumps:
    """A step for each item."""
    for item in unrolled(items):
        jumps = frame.landed(jumps, Jump.NONE, partial(step, item))
        if Jump.NONE not in jumps:
            break
        if jumps != ONWARD and isinstance(items, Iterator):
            raise refusal("how far this loop takes its iterator depends on an array's values")
    return jumps


def counted(frame: Frame, domain: ir.Range, step: Step) -> Jumps:
    trace, steps, jumps = current(), ir.constant(domain.extent), None
    if steps is not None and steps <= _MOST_PLAIN_STEPS:
        numbers = [scalar(domain.start + n) for n in range(steps)]
        if steps * trace.copies < _FEWEST_STEPS:
            jumps = _fused(frame, numbers, step)
        elif not trace.counters:  # within a nest, the attempts would multiply
            jumps = _at_once(map(step, numbers), ONWARD)
    return _rolled(frame, domain, step) if jumps is None else jumps


def _fused(frame: Frame, numbers: Sequence[Any], step: Step) -> Jumps | None:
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


def _rolled(frame: Frame, domain: ir.Range, step: Step) -> Jumps:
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


def uncounted(frame: Frame, step: Step) -> Jumps:
    if (jumps := _at_once(map(step, range(_MOST_PLAIN_STEPS)), None)) is not None:
        return jumps
    jumps, failure = _settling(frame, step, lambda _: _Loop(frame, None, step).add())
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
    frame: Frame, peeled: Callable[[int], Jumps], rest: Callable[[int], Jumps]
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


class _Trading(Exception):
    """Variables trade what they change in place, and have their own again after a period."""

    def __init__(self, period: int) -> None:
        self.period = period


def _repeated(frame: Frame, domain: ir.Range, step: Step) -> Jumps:
    trace = current()
    if trace.decided(ir.less(domain.start, domain.stop)) is False:
        return ONWARD
    try:
        return _Loop(frame, domain, step, may_trade=trace.is_known(domain.extent)).add()
    except _Trading as trading:
        period = trading.period

    def several(first: ir.Expr, steps: int) -> Jumps:
        return in_turn(frame, ONWARD, [scalar(first + n) for n in range(steps)], step)

    def trip(number: Any) -> Jumps:
        return several(domain.start + as_index(number) * period, period)

    jumps = _Loop(frame, ir.Range.below(domain.extent // period), trip).add()
    spare = next(n for n in range(period) if trace.holds(ir.equal(domain.extent % period, n)))
    return frame.landed(jumps, Jump.NONE, lambda: several(domain.stop - spare, spare))


@dataclass(frozen=True)
class _Induction:
    """An integer or a list's length that each step adds the same to, so it needn't be carried."""

    start: Any
    stride: Any

    def after(self, steps: ir.Expr) -> Any:
        return self.start + scalar(steps) * self.stride


class _Loop:
    def __init__(
        self, frame: Frame, domain: ir.Range | None, step: Step, may_trade: bool = False
    ) -> None:
        self._trace, self._frame, self._domain, self._step = current(), frame, domain, step
        self._may_trade = may_trade
        self._time = clock()
        self._slots: dict[int, Slot] = {}
        self._states: dict[int, list[Any]] = {}  # before the loop, then after each pass
        self._head = Join({}, {})
        self._links = Links()
        self._inductions: dict[int, _Induction] = {}
        self._runs = not domain or bool(self._trace.decided(ir.less(domain.start, domain.stop)))

    def add(self) -> Jumps:
        for _ in range(_MOST_PASSES):
            requires, work = dict(self._trace.requires), self._trace.work
            if (jumps := self._attempt()) is not None:
                return jumps
            # What held of the first step needn't hold again.
            self._trace.requires, self._trace.work = requires, work
        raise refusal("the steps of this loop never come to work alike")

    def _attempt(self) -> Jumps | None:
        trace, head, domain = self._trace, self._head, self._domain
        parts = head.parts({key: states[0] for key, states in self._states.items()})
        starts, entering = operands(head.fields, parts), links(parts, self._time)
        during = [new_name(field, "carried") for field in head.fields]
        var, draft = ir.Var(f"step{len(trace.counters) or ''}"), Draft(trace.bounds)
        with trace.tentatively(), trace.drafting(draft), self._counting(var):
            head.bind(during, entering | self._links)
            self._induce(var)
            self._frame.jump(Jump.NONE)
            jumps = self._step(scalar(var))
            if not self._has_settled(var, jumps):
                return None
            ends = {key: vetted(state_of(slot), {}) for key, slot in self._slots.items()}
            final = self._final(ends) if self._runs else head
            fields, parts = head.fields + final.fields, head.parts(ends) + final.parts(ends)
            passed = operands(fields, parts)
            nexts, leaving = passed[: len(during)], links(parts[len(during) :], self._time)
            # A result that isn't carried anyway is, from no start.
            pairs = zip(final.fields, passed[len(during) :], strict=True)
            extra = {end: field for field, end in pairs if self._runs and end not in nexts}
            nexts += (*extra,)
            self._end_step(jumps, nexts)
        fields = [*head.fields, *extra.values()]
        during += [new_name(field, "carried") for field in extra.values()]
        carried = map(ir.Carried, during, (*starts, *[None] * len(extra)), self._homes(len(extra)))
        results = tuple(new_name(field, "after") for field in fields)
        trace.add(ir.Loop((var, domain) if domain else None, (*carried,), (*draft.stmts,), results))
        if self._runs:
            final.bind([results[nexts.index(end)] for end in passed[len(starts) :]], leaving)
        else:
            final.bind(results, entering | leaving)
        if domain:
            self._induce(domain.stop if self._runs else ir.maximum(domain.start, domain.stop))
        return jumps | ONWARD if domain else jumps - ONWARD

    @contextmanager
    def _counting(self, var: ir.Var) -> Iterator[None]:
        trace, domain = self._trace, self._domain
        if domain:
            trace.bounds = trace.bounds.bind(var, domain.start, domain.stop)
            trace.counters[var] = domain
            middle = trace.example((domain.start + domain.stop) // 2)
            trace.typical[var] = ir.as_index(middle)
        try:
            yield
        finally:
            trace.counters.pop(var, None)

    def _induce(self, step: ir.Expr) -> None:
        for key, induction in self._inductions.items():
            assert self._domain is not None
            slot, number = self._slots[key], induction.after(step - self._domain.start)
            if isinstance(slot, CellType):
                self._trace.journal.set(slot, number)
            elif rows := rows_in(slot):
                self._trace.journal.set(slot, [replace(rows, count=as_index(number))])

    def _has_settled(self, var: ir.Var, jumps: Jumps) -> bool:
        """Takes in what a pass has changed, and tells whether the head allowed for all of it."""
        is_first = not self._slots
        touched = self._trace.journal.checkpoints[-1].before
        for key, (slot, before) in touched.items():
            is_live = self._trace.journal.birth(slot) < self._time  # and no earlier pass's own
            if key in self._slots or (is_live and not is_same(slot, before, state_of(slot))):
                self._slots[key] = slot
                states = self._states.setdefault(key, [vetted(before, touched)])
                states.append(vetted(state_of(slot), {}))
        ends = {key: states[-1] for key, states in self._states.items()}
        if is_first and self._may_trade and jumps == ONWARD and (period := self._period()) > 1:
            raise _Trading(period)
        inductions = self._inductions
        self._inductions = self._induced(var, is_first) if self._domain and jumps == ONWARD else {}
        kinds = {
            key: slot_kind(self._slots[key], states, self._time)
            for key, states in self._states.items()
            if key not in self._inductions or type(self._slots[key]) is list
        }
        head, self._head = self._head, Join(self._slots, kinds)
        found, is_alike = links(self._head.parts(ends), self._time), kinds == head.kinds
        has_settled = is_alike and found <= self._links and inductions == self._inductions
        self._links = found | self._links if is_alike else found
        return has_settled

    def _induced(self, var: ir.Var, is_first: bool) -> dict[int, _Induction]:
        """The first pass suggests them, and each later one has to bear them out."""
        assert self._domain is not None
        found = {}
        for key, (start, *_, end) in self._states.items():
            is_list = type(self._slots[key]) is list
            first, last = map(length_of if is_list else weak_integer, (start, end))
            if first is None or last is None:
                continue
            if is_first and last is not first and are_older([last], self._time):
                found[key] = _Induction(scalar(first), scalar(last - first))
            elif (known := self._inductions.get(key)) and last is first + as_index(known.stride) * (
                var - self._domain.start + 1
            ):
                found[key] = known
        return found

    def _period(self) -> int:
        variables = (s for key, s in self._states.items() if type(self._slots[key]) is CellType)
        moves = {_memory(start): _memory(end) for start, end in variables}
        lengths = []
        for memory in moves.keys() & self._slots.keys():
            at: int | None = memory
            for length in range(1, _LONGEST_PERIOD + 1):
                if (at := moves.get(at) if at else None) == memory:
                    lengths.append(length)
                    break
        return period if (period := lcm(*lengths)) <= _LONGEST_PERIOD else 1

    def _final(self, ends: dict[int, Any]) -> Join:
        """After a loop that is sure to take a step, only what a step leaves is left."""
        keys = self._head.kinds
        return Join(
            self._slots,
            {
                k: slot_kind(self._slots[k], [ends[k]], self._time)
                if _is_loose(keys[k])
                else keys[k]
                for k in keys
            },
        )

    def _end_step(self, jumps: Jumps, nexts: tuple[ir.Operand | None, ...]) -> None:
        leaves = self._frame.reaches(jumps, Jump.DONE)
        if isinstance(leaves, ir.Expr):
            self._trace.add(ir.Cond(leaves, (ir.Exit(nexts),), (ir.Yield(()),), ()))
        self._trace.add(ir.Exit(nexts) if leaves is True else ir.Yield(nexts))

    def _homes(self, extra: int) -> list[ir.Tensor | None]:
        slots = [self._slots[k] for k, kind in self._head.kinds.items() for _ in kind.fields()]
        return [*[s.param if isinstance(s, Allocation) else None for s in slots], *[None] * extra]


def _memory(value: object) -> int:
    """The key of the slot that a change to it would touch."""
    return id(value.buffer if type(value) is Array else value)


def _is_loose(kind: Kind) -> bool:
    """Whether it allows for more than a step may leave."""
    return (
        bool(kind.classes) if isinstance(kind, Number) else isinstance(kind, Dense | Partial | Lost)
    )
