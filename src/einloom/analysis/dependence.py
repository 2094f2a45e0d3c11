"""The one legality check: does a new order keep every dependence of the old?

It works in tiers. Most pairs of accesses keep their order whichever instances meet. For the rest,
a linear test finds the loops that must be equal when they do. What is still open goes to isl, which
decides exactly and names two instances. What nothing can decide counts as a conflict.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from einloom import ir
from einloom.analysis.accesses import (
    ANYWHERE,
    Access,
    Site,
    Time,
    accesses,
    bounds_in,
    sites,
    written,
)
from einloom.analysis.bounds import Bounds
from einloom.analysis.digits import Meeting
from einloom.analysis.footprints import is_self_sufficient
from einloom.analysis.inequalities import condition_gaps, loop_gaps
from einloom.analysis.inits import nest
from einloom.ir.records import record

if TYPE_CHECKING:
    from einloom.analysis.polyhedral import Witness

Order = Callable[[Site], Time]

_exact = ContextVar("exact", default=True)
_exhausted: ContextVar[list[Access]] = ContextVar("exhausted")


@cache
def has_isl() -> bool:
    """islpy has no wheel for Windows. Without it, what only isl can decide is a conflict."""
    return find_spec("islpy") is not None


@contextmanager
def linear_tier_only() -> Iterator[None]:
    """Keeps isl out, for callers that try many steps and have another to fall back on."""
    token = _exact.set(False)
    try:
        yield
    finally:
        _exact.reset(token)


@contextmanager
def watching_budget() -> Iterator[list[Access]]:
    """Gives a list, which gains an access for each question that isl gives up on."""
    exhausted: list[Access] = []
    token = _exhausted.set(exhausted)
    try:
        yield exhausted
    finally:
        _exhausted.reset(token)


@record
class Conflict:
    """Two accesses to one element whose order may change. With a witness, `first` ran first."""

    first: Access
    second: Access
    witness: "Witness | None" = None
    out_of_budget: bool = False


def common_reducer(first: Access, second: Access) -> ir.Reducer | None:
    """Set when both fold into the element in the same way."""
    return first.reducer if first.reducer is second.reducer else None


def conflict(
    found: Sequence[Access],
    order: Order,
    outer: Sequence[ir.For],
    excused: Callable[[Access, Access], bool] = lambda first, second: False,
) -> Conflict | None:
    """A dependence that `order` may reverse, within one iteration of the `outer` loops."""
    bounds = bounds_in(outer)
    later: dict[ir.Tensor, deque[Access]] = {}
    for access in found:
        later.setdefault(access.tensor, deque()).append(access)
    for first in found:
        for second in [later[first.tensor].popleft(), *later[first.tensor]]:
            if not (first.writes or second.writes):
                continue
            old, new = (first.site.time, second.site.time), (order(first.site), order(second.site))
            if _deciders(*old, ()) == _deciders(*new, ()) or excused(first, second):
                continue
            meeting = Meeting(first, second, bounds)
            for equal in meeting.equal_loops():
                if _deciders(*old, equal) == _deciders(*new, equal):
                    break
            else:
                if hit := _closer_look(meeting, order, outer, equal):
                    return hit
    return None


def _deciders(first: Time, second: Time, equal: Collection[ir.Var]) -> list[object]:
    """What settles which of two instances runs first: loops that may differ, and then the text."""
    deciders: list[object] = []
    for a, b in zip(first, second, strict=False):
        if isinstance(a, int) and isinstance(b, int):
            if a != b:
                return [*deciders, a < b]
        elif a is not b or not all(var in equal for var in ir.as_index(a).variables):
            deciders.append((a, b))
    return deciders


def _closer_look(
    meeting: Meeting, order: Order, outer: Sequence[ir.For], equal: Collection[ir.Var]
) -> Conflict | None:
    a, b = meeting.first, meeting.second
    if meeting.is_impossible():
        return None
    if not _exact.get() or not has_isl():
        return Conflict(a, b)
    from einloom.analysis.polyhedral import OutOfBudget, PolyhedralModel, Undecided

    for first, second in dict.fromkeys([(a, b), (b, a)]):
        try:
            times = order(first.site), order(second.site)
            if witness := PolyhedralModel(outer).reversal(first, second, *times, equal):
                return Conflict(first, second, witness)
        except Undecided as doubt:
            out_of_budget = isinstance(doubt, OutOfBudget)
            _exhausted.get([]).extend([first] * out_of_budget)
            return Conflict(first, second, out_of_budget=out_of_budget)
    return None


def order_of(body: ir.Body) -> Order:
    """The order in which `body` runs the same statements, under the same loop variables."""
    times = {site.key: site.time for site in sites(body)}
    return lambda site: times[site.key]


def backwards(variables: Collection[ir.Var]) -> Order:
    """These loops run in reverse, which keeps the dependences only if they carry none."""
    return lambda site: tuple(-step if step in variables else step for step in site.time)


def conflict_between(
    body: ir.Body, variables: Sequence[ir.Var], outer: Sequence[ir.For] = ()
) -> Conflict | None:
    """A dependence between different iterations of these loops, wherever in `body` they stand."""

    def outermost(sign: int) -> Order:
        return lambda site: (*(step for var in variables for step in (0, var * sign)), *site.time)

    found = accesses(body, written(body))
    return conflict(found, outermost(-1), outer) or conflict(found, outermost(1), outer)


def stays_within(
    tensor: ir.Tensor, loops: Sequence[ir.For], body: ir.Body, outer: Sequence[ir.For]
) -> bool:
    """Whether each iteration of `loops` around `body`, which has all the tensor's uses, reads
    nothing that another one wrote."""
    found = accesses(nest(loops, body), [tensor])
    if conflict(found, backwards({loop.var for loop in loops}), outer) is None:
        return True
    return is_self_sufficient(accesses(body, [tensor]), bounds_in([*outer, *loops]))


def may_meet(first: Access, second: Access, outer: Bounds) -> bool:
    """Whether any instances of the two may touch one element."""
    if first.tensor is not second.tensor:
        return False
    known = outer.inequalities
    twins = ir.substituter({loop.var: replace(loop.var) for loop in second.site.loops})
    for access, rename in ((first, lambda gap: gap), (second, twins)):
        gaps = [gap for loop in access.site.loops for gap in loop_gaps(loop)]
        known = known.given(map(rename, gaps + condition_gaps(access.guard)))
    pairs = zip(first.element.indices, second.element.indices, strict=True)
    gaps = [a - twins(b) for a, b in pairs if ANYWHERE not in a.variables | b.variables]
    return not known.given([*gaps, *(-gap for gap in gaps)]).is_empty()
