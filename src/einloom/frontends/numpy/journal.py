"""Records what traced code changes, so that a branch or a step can be taken back.

A slot is a variable's cell, the memory of an array, a list or a dict.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import CellType
from typing import TYPE_CHECKING, Any, NoReturn

from einloom import ir
from einloom.ops.values import Shape, Value

if TYPE_CHECKING:
    from einloom.frontends.numpy.arrays import Remake
    from einloom.frontends.numpy.lineage import Lineage

UNBOUND = object()  # the state of an empty cell


def clock() -> int:
    """Later than every expression and object that exists."""
    return ir.Var("").serial


@dataclass(eq=False)
class Allocation:
    """The memory that an array and its views share. Writing to it replaces `value`."""

    value: Value
    param: ir.Tensor | None = None
    strides: Shape | None = None  # of NumPy's own array, where they are known
    frozen: str | None = None  # why it can't be written
    # The parameters that had been written when this one was last read.
    read_after: frozenset[ir.Tensor] = frozenset()
    # A buffer that this one may or may not be a view of, and what it held when this one was made.
    shadows: tuple[Allocation, Value] | None = None
    remake: Remake | None = None  # from that buffer
    borrows: tuple[tuple[Allocation, Value], ...] = ()  # more such, for a sparse matrix's arrays
    # If a branch or a loop has chosen it: the journal's number for the array that it is.
    choice: ir.Expr | None = None
    born: int = field(default_factory=clock)
    lineage: Lineage | None = None  # of one of SciPy's matrices
    on_write: Callable[[], None] | None = None  # keeps a matrix and its `.data` in step

    @property
    def _origins(self) -> tuple[tuple[Allocation, Value], ...]:
        return (self.shadows, *self.borrows) if self.shadows else self.borrows

    @property
    def is_stale(self) -> bool:
        if not (origins := self._origins):
            return False
        return any(origin.value is not value or origin.is_stale for origin, value in origins)

    def note_read(self, written: frozenset[ir.Tensor]) -> None:
        self.read_after = written
        for origin, _ in self._origins:
            origin.note_read(written)


def _refuse(message: str) -> NoReturn:
    from einloom.frontends.numpy.trace import refusal

    raise refusal(message)


def _doubtful(_: object) -> NoReturn:
    _refuse(
        "this array is used after a change in place to one that it may be, depending on a branch "
        "or a loop; use .copy()"
    )


def in_doubt(value: Value) -> Value:
    """For memory that may have been written under another name."""
    return replace(value, at=_doubtful)


def is_in_doubt(value: Value) -> bool:
    return value.at is _doubtful


Slot = CellType | Allocation | list[Any] | dict[Any, Any]


def state_of(slot: Slot) -> Any:
    if isinstance(slot, CellType):
        try:
            return slot.cell_contents
        except ValueError:
            return UNBOUND
    return slot.value if isinstance(slot, Allocation) else slot.copy()


def is_same(slot: Slot, a: Any, b: Any) -> bool:
    if isinstance(slot, dict):
        return [*a] == [*b] and is_same([], a.values(), b.values())
    if isinstance(slot, list):
        return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))
    return a is b


def _put(slot: Slot, state: Any) -> None:
    if isinstance(slot, Allocation):
        slot.value = state
    elif isinstance(slot, list):
        slot[:] = state
    elif isinstance(slot, dict):
        slot.clear()
        slot.update(state)
    elif state is UNBOUND:
        del slot.cell_contents
    else:
        slot.cell_contents = state


Changes = dict[int, tuple[Slot, Any]]  # by each slot's id, with one of its states


@dataclass(eq=False)
class Checkpoint:
    time: int = field(default_factory=clock)
    before: Changes = field(default_factory=dict)  # of the older slots that were touched since


class Journal:
    def __init__(self) -> None:
        self.checkpoints: list[Checkpoint] = []
        self._births: dict[int, tuple[object, int]] = {}
        self.iterated: dict[int, object] = {}  # lists whose items one of Python's iterators holds
        self.frozen: dict[int, object] = {}  # containers that a join has copied, and the copies
        # For an array that a branch or a loop has chosen, those that it may be, and the reverse.
        self.aliases: defaultdict[Allocation, set[Allocation]] = defaultdict(set)
        self.numbers: dict[Allocation, int] = {}  # from 1, for those that may have been chosen
        self.list_items: set[Allocation] = set()  # copies of arrays that `Rows` hold
        self.chosen_as_views: set[Allocation] = set()

    def created(self, item: object) -> None:
        self._births.setdefault(id(item), (item, clock()))

    def birth(self, item: object) -> int:
        """Whatever wasn't seen to be made counts as old."""
        if isinstance(item, Allocation):
            return 0 if item.param else item.born
        return self._births.get(id(item), (None, 0))[1]

    def is_shared(self, item: object) -> bool:
        """Whether a change to it may have to be taken back."""
        return bool(self.checkpoints) and self.birth(item) < self.checkpoints[-1].time

    def iterating(self, items: object) -> None:
        if type(items) is list:
            self.iterated[id(items)] = items

    @contextmanager
    def iteration(self) -> Iterator[None]:
        """The iterators that are made inside end with it."""
        outside = dict(self.iterated)
        try:
            yield
        finally:
            self.iterated = outside

    def may_reshape(self, items: object) -> bool:
        return not (self.is_frozen(items) or id(items) in self.iterated)

    def is_frozen(self, container: object) -> bool:
        return id(container) in self.frozen

    def freeze(self, container: object) -> None:
        self.frozen[id(container)] = container

    def touch(self, slot: Slot) -> None:
        """Comes before each change."""
        if self.is_frozen(slot):
            _refuse("this is changed, and which object it is depends on a branch or a loop")
        for checkpoint in reversed(self.checkpoints):
            if id(slot) in checkpoint.before or self.birth(slot) > checkpoint.time:
                break
            checkpoint.before[id(slot)] = slot, state_of(slot)

    def set(self, slot: Slot, state: Any) -> None:
        self.touch(slot)
        _put(slot, state)

    def undo(self, checkpoint: Checkpoint) -> Changes:
        """Takes back all that has changed since, and tells what each slot had become."""
        changes: Changes = {}
        for key, (slot, before) in checkpoint.before.items():
            if not is_same(slot, before, after := state_of(slot)):
                changes[key] = slot, after
                _put(slot, before)
        return changes

    def choice(self, buffer: Allocation, is_whole: bool) -> ir.Expr:
        """What tells, after paths have met, that this array was the one passed. For a view, 0."""
        if is_whole and not buffer.shadows:
            number = self.numbers.setdefault(buffer, len(self.numbers) + 1)
            return ir.as_index(number) if buffer.choice is None else buffer.choice
        self.chosen_as_views |= {buffer, *self.aliases.get(buffer, ())}
        return self.choice(buffer.shadows[0], False) if buffer.shadows else ir.as_index(0)

    def may_alias(self, a: Allocation, b: Allocation) -> None:
        self.aliases[a].add(b)
        self.aliases[b].add(a)
