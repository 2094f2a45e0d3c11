"""Where paths meet: the operands that each passes, and the values that then stand for them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from types import CellType
from typing import Any

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.kinds import (
    UNUSED,
    Kind,
    KindField,
    Lost,
    Part,
    Unjoinable,
    parts_of,
)
from einloom.frontends.numpy.control.unifying import contents_kind, kind_of
from einloom.frontends.numpy.journal import Allocation, Slot, in_doubt
from einloom.frontends.numpy.trace import current, refusal
from einloom.ir.records import record
from einloom.ops.values import Unspecified, Value

# An array that is passed, by its place among the fields, and another that it may be.
Links = set[tuple[int, int | Allocation]]


def slot_kind(slot: Slot, states: Sequence[Any], time: int) -> Kind:
    states = [state for state in states if state is not UNUSED]
    is_whole = isinstance(slot, CellType | Allocation)
    try:
        if id(slot) in current().journal.iterated and any(map(_is_reshaped, pairwise(states))):
            raise Unjoinable("its length differs while a loop goes through it")
        return (kind_of if is_whole else contents_kind)(states, time)
    except Unjoinable as error:
        if is_whole:
            return Lost(str(error))
        name = type(slot).__name__
        raise refusal(f"a loop or a branch changes a {name} so that {error}") from None


def _is_reshaped(states: tuple[list[Any], list[Any]]) -> bool:
    return len(states[0]) != len(states[1])


@record
class Join:
    slots: Mapping[int, Slot]
    kinds: Mapping[int, Kind]

    @property
    def fields(self) -> list[KindField]:
        return [field for kind in self.kinds.values() for field in kind.fields()]

    def parts(self, states: Mapping[int, Any]) -> list[Part]:
        return [p for key, kind in self.kinds.items() for p in parts_of(kind, states[key])]

    def bind(self, names: Sequence[ir.Operand], links: Links) -> None:
        """Gives each slot the value that these names make up."""
        trace = current()
        parts = list(map(_named, self.fields, names))
        for place, other in links:
            array, second = parts[place], parts[other] if isinstance(other, int) else None
            assert type(array) is Array
            alias = second.buffer if type(second) is Array else other
            assert isinstance(alias, Allocation)
            trace.journal.may_alias(array.buffer, alias)
        remaining = iter(parts)
        for key, kind in self.kinds.items():
            slot = self.slots[key]
            if isinstance(kind, Lost) and isinstance(slot, Allocation):
                trace.journal.set(slot, in_doubt(slot.value))
            else:
                trace.journal.set(slot, kind.built(remaining))


def _named(field: KindField, name: ir.Operand) -> ir.Expr | Value | Array:
    if isinstance(name, ir.Expr):
        return name
    value = Value.of(name)
    return Array(Allocation(value, strides=name.steps), value.shape) if field.is_named else value


def new_name(field: KindField, name: str) -> ir.Binding:
    if field.shape is None:
        return ir.Var(name, field.dtype)
    return ir.Tensor(name, field.dtype, field.shape, strides=field.strides)


def operands(fields: Sequence[KindField], parts: Sequence[Part]) -> tuple[ir.Operand | None, ...]:
    trace, held = current(), dict[int, ir.Tensor]()

    def operand(field: KindField, part: Part) -> ir.Operand | None:
        if part is None or isinstance(part, ir.Expr):
            return part
        if id(part) not in held:
            value = part.value if type(part) is Array else part
            assert isinstance(value, Value) and field.shape is not None
            if isinstance(value.at, Unspecified):
                return None
            held[id(part)] = trace.tensor_of(Value(value.dtype, field.shape, value.at))
        return held[id(part)]

    return tuple(map(operand, fields, parts))


def links(parts: Sequence[Part], time: int) -> Links:
    """Which of the arrays that one path passes may be one another, or may be older ones."""
    journal = current().journal
    names = {n: {*_may_be(part.buffer)} for n, part in enumerate(parts) if type(part) is Array}
    found: Links = {(n, a) for n, each in names.items() for a in each if journal.birth(a) < time}
    buffers = {n: part.buffer for n, part in enumerate(parts) if type(part) is Array}
    pairs = combinations(names, 2)
    return found | {(a, b) for a, b in pairs if buffers[a] in names[b] or buffers[b] in names[a]}


def _may_be(buffer: Allocation) -> Iterator[Allocation]:
    yield from (buffer, *current().journal.aliases.get(buffer, ()))
    if buffer.shadows:
        yield from _may_be(buffer.shadows[0])
