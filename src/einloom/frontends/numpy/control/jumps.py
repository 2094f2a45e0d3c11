"""`break`, `continue` and `return`. Each sets a variable, which guards what follows."""

from collections.abc import Callable, Collection
from enum import IntEnum
from types import CellType

from einloom import ir
from einloom.frontends.numpy.control.branches import Condition, branch
from einloom.frontends.numpy.control.kinds import UNUSED
from einloom.frontends.numpy.operands import as_index
from einloom.frontends.numpy.trace import current


class Jump(IntEnum):
    NONE = 0
    CONTINUE = 1
    DONE = 2  # a loop's test has failed
    BREAK = 3
    RETURN = 4


Jumps = frozenset[Jump]  # those that may be under way
ONWARD: Jumps = frozenset({Jump.NONE})


class CallFrame:
    """One call of a rewritten function."""

    def __init__(self, variables: Collection[CellType]) -> None:
        self.result, self._jump = CellType(UNUSED), CellType(0)
        self._variables = {*map(id, variables)}
        for cell in (self.result, self._jump, *variables):
            current().journal.created(cell)

    def jump(self, jump: Jump) -> Jumps:
        current().journal.set(self._jump, int(jump))
        return frozenset({jump})

    def reaches(self, jumps: Jumps, least: Jump) -> Condition:
        """Whether the jump under way goes at least as far as this one."""
        if min(jumps) >= least or max(jumps) < least:
            return min(jumps) >= least
        return ir.less(least - 1, as_index(self._jump.cell_contents))

    def choose(
        self, condition: Condition, then: Callable[[], Jumps], otherwise: Callable[[], Jumps]
    ) -> Jumps:
        def unread(jumps: Jumps) -> Collection[int]:
            return self._variables if jumps == {Jump.RETURN} else ()

        return frozenset().union(*branch(condition, then, otherwise, unread))

    def landed(self, jumps: Jumps, last: Jump, rest: Callable[[], Jumps] = lambda: ONWARD) -> Jumps:
        """Goes on with `rest`, unless a jump that goes further than `last` is under way."""

        def onward() -> Jumps:
            if jumps != ONWARD:
                self.jump(Jump.NONE)
            return rest()

        further = frozenset(jump for jump in jumps if jump > last)
        is_further = bool(further) and self.reaches(jumps, min(further))
        return self.choose(is_further, lambda: further, onward)
