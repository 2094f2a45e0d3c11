"""A choice that the kernel makes: both sides are traced, and what they change is joined."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from traceback import walk_tb
from types import CellType
from typing import Any, Generic, TypeVar

from einloom import ir
from einloom.analysis.conditions import negation
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.joins import Join, Links, links, new_name, operands, slot_kind
from einloom.frontends.numpy.control.kinds import UNUSED, Lost, Maybe
from einloom.frontends.numpy.control.objects import item, original
from einloom.frontends.numpy.control.rows import rows_in
from einloom.frontends.numpy.control.syntax import RUNTIME
from einloom.frontends.numpy.control.unifying import vetted
from einloom.frontends.numpy.journal import Changes, clock, state_of
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import TracedNumber, exact_cast, python_number
from einloom.ir.errors import Raised
from einloom.ir.regions import live_ops
from einloom.ops.runs import Draft
from einloom.ops.values import Value

T = TypeVar("T")
Condition = bool | ir.Expr


class Unreachable(ir.TraceError):
    """The path that is being traced has ended, in a check that always fails."""


def unreachable(message: str) -> Unreachable:
    """Ends the path here. Python repeats a call that takes it."""
    trace = current()
    trace.check(ir.FALSE, Raised, message)
    return Unreachable(message, trace.location())


def end_path(error: Exception) -> bool:
    """Leaves it to the calls that get this far, if the error is one that Python would raise too."""
    frame, _ = [*walk_tb(error.__traceback__)][-1]
    is_in_source = RUNTIME in frame.f_globals or frame.f_code is item.__code__
    is_users = is_in_source and isinstance(error, LookupError | NameError)
    is_error = is_users or isinstance(error, ArithmeticError | ir.ArgumentError | ir.BoundsError)
    if is_error and not current().history.standalone:
        unreachable("an exception was raised")
        return True
    return isinstance(error, Unreachable)


def truth(x: Any) -> Condition:
    if type(x) is Maybe:
        present, absent = lambda: as_bool(truth(x.value)), partial(bool, x.otherwise)
        return truth(chosen(settled(x.is_present), present, absent))
    if rows := rows_in(original(x)):
        return settled(ir.less(0, rows.count))
    if type(x) is Array and not x.is_sparse:
        number = exact_cast(x.element(), x.cases, ir.BOOL)
    elif type(x) is TracedNumber:
        number = x.expr
    else:
        return bool(x)
    return settled(ir.cast(number, ir.BOOL))


def as_bool(condition: Condition) -> Any:
    return python_number(condition, bool) if isinstance(condition, ir.Expr) else condition


def settled(condition: ir.Expr) -> Condition:
    answer = current().decided(condition)
    return condition if answer is None else answer


@dataclass
class _Side(Generic[T]):
    draft: Draft
    changes: Changes
    outcomes: list[T]  # none if its end is never reached


def branch(
    condition: Condition,
    then: Callable[[], T],
    otherwise: Callable[[], T],
    unread: Callable[[T], Collection[int]] = lambda _: (),
) -> list[T]:
    """What each side that may run gives. After one, nothing reads the slots that `unread` names."""
    if not isinstance(condition, ir.Expr):
        return [then() if condition else otherwise()]
    time = clock()
    sides = [_traced(condition, then), _traced(negation(condition), otherwise)]
    if not (outcomes := [each for side in sides for each in side.outcomes]):
        raise unreachable("this always raises an exception")
    slots = {key: slot for side in sides for key, (slot, _) in side.changes.items()}
    before = {key: state_of(slot) for key, slot in slots.items()}
    states = [
        before
        | {key: state for key, (_, state) in side.changes.items()}
        | dict.fromkeys(unread(*side.outcomes) if side.outcomes else slots, UNUSED)
        for side in sides
    ]
    meeting = {key: [each[key] for each in states if each[key] is not UNUSED] for key in slots}
    changed = [key for key in slots if any(state is not before[key] for state in meeting[key])]
    paths = [*zip(sides, states, strict=True)]
    vetted_states = {k: [vetted(own[k], side.changes) for side, own in paths] for k in changed}
    join = Join(slots, {key: slot_kind(slots[key], vetted_states[key], time) for key in changed})
    _join(condition, sides, join, states, time)
    return outcomes


def _traced(condition: ir.Expr, body: Callable[[], T]) -> _Side[T]:
    trace = current()
    draft = Draft(trace.bounds.assume(condition))
    with trace.tentatively() as changes, trace.drafting(draft):
        try:
            outcomes = [body()]
        except Exception as error:
            if not end_path(error):
                raise
            outcomes = []
    return _Side(draft, changes, outcomes)


def _join(
    condition: ir.Expr,
    sides: Sequence[_Side[Any]],
    join: Join,
    states: Sequence[dict[int, Any]],
    time: int,
) -> None:
    trace, fields = current(), join.fields
    passed, aliases = [], Links()
    for side, own in zip(sides, states, strict=True):
        with trace.tentatively(), trace.drafting(side.draft):
            for slot, state in side.changes.values():
                trace.journal.set(slot, state)
            parts = join.parts(own)
            passed.append(operands(fields, parts))
            aliases |= links(parts, time)
    is_scalar = all(field.shape is None for field in fields)
    if is_scalar and all(map(_is_formula, (side.draft for side in sides), passed)):
        first, second = map(_formulas, (side.draft for side in sides), passed)
        join.bind([_either(condition, *pair) for pair in zip(first, second, strict=True)], aliases)
        return
    for side, values in zip(sides, passed, strict=True):
        with trace.drafting(side.draft):
            trace.add(ir.Yield(values))
    results = tuple(new_name(field, "chosen") for field in fields)
    trace.add(ir.Cond(condition, (*sides[0].draft.stmts,), (*sides[1].draft.stmts,), results))
    join.bind(results, aliases)


def _is_formula(draft: Draft, values: Sequence[ir.Operand | None]) -> bool:
    """Whether the values, as formulas, say all that the side does and checks."""
    if draft.stmts or any(
        op.axes or op.reducer or op.outs[0].at or op.where is not ir.TRUE for op in draft.ops
    ):
        return False
    checking = [op for op in draft.ops if ir.has_check(op.values[0])]
    read = ir.tensors_in(*[each for each in values if isinstance(each, ir.Expr)])
    return not checking or {*map(id, checking)} <= {*map(id, live_ops(draft.ops, read))}


def _formulas(draft: Draft, values: Sequence[ir.Operand | None]) -> list[Any]:
    """The values, with the scalar ops that make them written out."""
    known: dict[ir.Expr, ir.Expr] = {}
    for op in draft.ops:
        known[op.outs[0].tensor[()]] = ir.substitute(op.values[0], known)
    return [ir.substitute(v, known) if isinstance(v, ir.Expr) else None for v in values]


def _either(condition: ir.Expr, then: ir.Expr | None, otherwise: ir.Expr | None) -> ir.Expr:
    dtype = (then or otherwise or ir.FALSE).dtype
    a, b = (side or ir.const(0, dtype) for side in (then, otherwise))
    if a is b and not ir.has_check(a):
        return a
    if any(load.indices for load in ir.loads(a, b)) or ir.has_check(a) or ir.has_check(b):
        lazy = ir.if_then_else(condition, a, b)
        return current().store(Value.filled(lazy), None, "chosen").at(())
    if dtype is not ir.BOOL:
        return ir.cast(ir.select(condition, *[ir.cast(x, dtype.working) for x in (a, b)]), dtype)
    if b in (ir.FALSE, condition):
        return ir.all_of([condition, a])
    return ir.any_of([condition, b]) if a in (ir.TRUE, condition) else ir.select(condition, a, b)


def chosen(condition: Condition, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`"""
    if not isinstance(condition, ir.Expr):
        return then() if condition else otherwise()
    trace, cell = current(), CellType(UNUSED)
    trace.journal.created(cell)
    store = partial(trace.journal.set, cell)
    branch(condition, lambda: store(then()), lambda: store(otherwise()))
    return joined_value(cell, "this value")


def joined_value(cell: CellType, name: str) -> Any:
    if type(value := state_of(cell)) is Lost:
        raise value.refusal(name)
    return value
