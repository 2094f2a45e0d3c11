"""Builds one Loop, whose step is traced again until what it changes ends as it starts, in kind."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import lcm
from types import CellType
from typing import Any

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.joins import Join, Links, links, new_name, operands, slot_kind
from einloom.frontends.numpy.control.jumps import ONWARD, CallFrame, Jump, Jumps
from einloom.frontends.numpy.control.kinds import DenseKind, Kind, Lost, Partial
from einloom.frontends.numpy.control.mixed_numbers import Number
from einloom.frontends.numpy.control.rows import length_of, rows_in
from einloom.frontends.numpy.control.unifying import are_older, vetted
from einloom.frontends.numpy.journal import Allocation, Slot, clock, is_same, state_of
from einloom.frontends.numpy.operands import as_index
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.traced_numbers import scalar, weak_integer
from einloom.ir.records import record
from einloom.ops.runs import Draft

Step = Callable[[Any], Jumps]  # of the step's number

_MOST_PASSES = 8
_LONGEST_PERIOD = 6


class Trading(Exception):
    """Variables trade what they change in place, and have their own again after a period."""

    def __init__(self, period: int) -> None:
        self.period = period


@record
class _Induction:
    """An integer or a list's length that each step adds the same to, so it needn't be carried."""

    start: Any
    stride: Any

    def after(self, steps: ir.Expr) -> Any:
        return self.start + scalar(steps) * self.stride


class RolledLoop:
    def __init__(
        self, frame: CallFrame, domain: ir.Range | None, step: Step, may_trade: bool = False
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
            raise Trading(period)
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
        bool(kind.classes)
        if isinstance(kind, Number)
        else isinstance(kind, DenseKind | Partial | Lost)
    )
