"""What has been decided for each piece of one function, and the runs that find out more."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from einloom import ir
from einloom.driver.explanation import Step
from einloom.frontends.numpy import purity
from einloom.frontends.numpy.splitting import drivers
from einloom.frontends.numpy.splitting.callbacks import calling_back, is_solver
from einloom.frontends.numpy.splitting.culprits import reason_for
from einloom.frontends.numpy.splitting.hoisting import TEMPORARY
from einloom.frontends.numpy.splitting.pieces import Outline, Piece
from einloom.frontends.numpy.splitting.regions import CompiledRegion
from einloom.frontends.numpy.splitting.search import InPython, RegionSearch
from einloom.frontends.numpy.splitting.syntax import own_nodes

if TYPE_CHECKING:
    from einloom.frontends.numpy.splitting.splitter import Splitter

_MOST_EXPLORATIONS = 32  # a rare branch may never be reached while one is under way
_IN_A_ROW = 4  # until one finds something, as a helper's calls may take turns at its branches
_LONG = 1000  # steps of a loop, after which a statement with nothing compiled in it is left alone


class SplitPlan:
    def __init__(self, splitter: Splitter, outline: Outline) -> None:
        self.splitter, self.outline = splitter, outline
        self.decisions: dict[Piece, CompiledRegion | InPython] = {}
        self.compound_refusals: dict[Piece, str] = {}
        self.callees: defaultdict[Piece, set[SplitPlan]] = defaultdict(set)
        self.is_plain = [False] * len(outline.pieces)  # for the exploring driver, by statement
        self.own_name: str | None = None  # by which it calls itself through `jit`
        self._visits: Counter[Piece] = Counter()
        self._explorations, self.due = 0, 1  # how many calls have explored, and are yet to
        self._settled: tuple[int, drivers.Driver | None] = -1, None
        self._latest: tuple[object, ...] = ()

    def function_for(self, function: FunctionType) -> FunctionType:
        """What to call now, in place of a function that has this plan's code."""
        if self.due > 0 and self.splitter.may_compile():
            self.due -= 1
            self._explorations += 1
            return self._exploring.standing_for(function)
        if self.own_name and not self._is_own_name(self.own_name):
            self.own_name = None
            self.splitter.version += 1
        version, latest = self.splitter.version, self._latest
        if latest[:2] == (version, function):
            return latest[2]  # type: ignore[return-value]
        if self._settled[0] != version:
            is_needed = self.gains() or self.own_name or self._may_find_more()
            self._settled = version, drivers.settled_driver(self) if is_needed else None
        made = driver.standing_for(function) if (driver := self._settled[1]) else function
        self._latest = version, function, made
        return made

    def _is_own_name(self, name: str) -> bool:
        outline = self.outline
        return name in outline.variables or outline.globals.get(name) is self.splitter.owner

    def calls_itself(self) -> None:
        """Through `jit`, which would cost more than a small function's own work."""
        if self.own_name is None and self._is_own_name(name := self.outline.code.co_name):
            self.own_name = name
            self.splitter.version += 1

    @cached_property
    def _exploring(self) -> drivers.Driver:
        return drivers.exploring_driver(self)

    def begin(self, variables: FunctionType) -> Exploration:
        return Exploration(self, variables)

    def notify(self) -> None:
        """A run has reached pieces that aren't decided, so the next few explore."""
        if self._explorations < _MOST_EXPLORATIONS:
            self.due = _IN_A_ROW
        elif self._explorations < _MOST_EXPLORATIONS + _IN_A_ROW:
            self._explorations = _MOST_EXPLORATIONS + _IN_A_ROW
            self.splitter.version += 1

    def decision_at(self, piece: Piece, run: Exploration) -> CompiledRegion | InPython:
        if piece not in self.decisions:
            with self.splitter.lock:
                if piece not in self.decisions:
                    self._record(self._decided(piece, run))
                    self.due = 0
        return self.decisions[piece]

    def _decided(self, piece: Piece, run: Exploration) -> CompiledRegion | InPython:
        try:
            return RegionSearch(self, piece, run.values()).decision()
        except ir.Error:
            raise
        except Exception as error:  # the user's handlers must not see it
            return InPython([piece], reason_for(error), is_fault=type(error) is not RecursionError)

    def _record(self, decision: CompiledRegion | InPython) -> None:
        self.decisions.update(dict.fromkeys(decision.pieces, decision))
        self.splitter.version += 1

    def give_up(self, region: CompiledRegion) -> None:
        self._record(InPython(region.pieces, "this keeps needing to be compiled again"))

    def reconsider(self, region: CompiledRegion) -> None:
        for piece in region.pieces:
            self.decisions.pop(piece, None)
        self.due = 1
        self.splitter.version += 1

    def visit(self, last: Piece) -> None:
        """Counts the runs of a statement, so that a long loop in Python soon stops asking."""
        self._visits[last] += 1
        if self._visits[last] != _LONG:
            return
        first = last.place
        while first and not last.block[first - 1].ends_statement:
            first -= 1
        pieces = last.block[first : last.place + 1]
        if all(each in self.decisions for each in pieces) and not self._gain(pieces):
            self.is_plain[last.number] = self.own_name is None
            if not self._gain(last.loops[-1:]):
                self.splitter.long_loops.append((self, last.loops[-1]))

    def why_python(self, piece: Piece) -> str | None:
        """For a piece that no region may hold. The reason is empty if it has no work of its own."""
        node = piece.node
        for place, reason in self.splitter.avoided.items():
            is_here = node.lineno <= place.line <= (node.end_lineno or 0)
            if is_here and place.file == self.outline.code.co_filename:
                return reason if not piece.blocks or place.line == node.lineno else ""
        return self.outline.why_python(piece)

    def may_be_helper(self, function: ast.expr) -> bool:
        known = self.outline.known(function)
        is_users = known is None or not purity.is_library(known)
        return is_users or self.splitter.splits(known) or is_solver(known)

    def is_step(self, piece: Piece) -> bool:
        return isinstance(found := self.decisions.get(piece), InPython) and bool(found.reason)

    def region_of(self, piece: Piece) -> CompiledRegion | None:
        return found if isinstance(found := self.decisions.get(piece), CompiledRegion) else None

    def is_unexplored(self, block: Sequence[Piece]) -> bool:
        """Whether it has pieces that might gain, and that no run has reached while exploring."""
        if self._explorations >= _MOST_EXPLORATIONS or isinstance(block[-1].node, ast.Raise):
            return False
        if any(self.is_plain[each.number] for each in block[0].around):
            return False
        work = (ast.Call, ast.BinOp, ast.AugAssign)
        fresh = [each.node for each in block if each not in self.decisions]
        return any(isinstance(node, work) for each in fresh for node in own_nodes(each))

    def _may_find_more(self) -> bool:
        blocks = [block for each in self.driven(self.outline.body) for block in each.blocks]
        return any(map(self.is_unexplored, [self.outline.body, *blocks]))

    def driven(self, block: Sequence[Piece]) -> Iterator[Piece]:
        """Its pieces and those nested in them, leaving out what lies inside a region's."""
        for piece in block:
            yield piece
            for inner in () if self.region_of(piece) else piece.blocks:
                yield from self.driven(inner)

    def gains(self, seen: frozenset[SplitPlan] = frozenset()) -> bool:
        """Whether anything is compiled, in it or in the helpers that it calls."""
        return self not in seen and self._gain(self.outline.body, seen | {self})

    def _gain(self, pieces: Sequence[Piece], seen: frozenset[SplitPlan] = frozenset()) -> bool:
        return any(self.region_of(each) or self.enters(each, seen) for each in self.driven(pieces))

    def enters(self, piece: Piece, seen: frozenset[SplitPlan] = frozenset()) -> bool:
        return any(plan.gains(seen) for plan in [*self.callees.get(piece, ())])

    def steps(self, block: Sequence[Piece] | None = None) -> list[Step]:
        """One for each line. A compound statement is listed if nothing inside it explains it."""
        file, found = self.outline.code.co_filename, dict[int, Step]()
        for piece in self.outline.body if block is None else block:
            if isinstance(decision := self.decisions.get(piece), InPython):
                inner = [step for each in piece.blocks for step in self.steps(each)]
                is_first = piece is decision.pieces[0]
                reason = decision.reason * is_first or self.compound_refusals.get(piece, "") * (
                    not inner
                )
                own = (
                    [Step(piece.node.lineno, self.outline.spelled(reason), file)] if reason else []
                )
                for step in own + inner:
                    found.setdefault(step.line, step)
        return sorted(found.values())


class Exploration:
    """One call of an exploring driver."""

    def __init__(self, plan: SplitPlan, variables: FunctionType) -> None:
        self._plan, self._skipped = plan, 0
        self._cells = dict(
            zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True)
        )
        self.result: object = None  # from a region that ends in a `return`

    def values(self) -> dict[str, object]:
        bound = {}
        for name, cell in self._cells.items():
            with suppress(ValueError):
                bound[name] = cell.cell_contents
        return bound

    def reaches(self, number: int) -> bool:
        """Whether Python is to run this piece. If not, a region has done its work."""
        if self._skipped:
            self._skipped -= 1
            return False
        plan = self._plan
        piece = plan.outline.pieces[number]
        if piece not in plan.decisions and not plan.splitter.may_compile():
            return True
        decision = plan.decision_at(piece, self)
        if isinstance(decision, CompiledRegion):
            return piece is not decision.pieces[0] or not self._runs(decision)
        if piece.loops and piece.ends_statement:
            plan.visit(piece)
        return True

    def _runs(self, region: CompiledRegion) -> bool:
        cells = self._cells
        try:
            args = [cells[name].cell_contents for name in region.inputs]
        except ValueError:
            return False
        if (result := region(*args)) is NotImplemented:
            return False
        for name in region.inputs:
            if name.startswith(TEMPORARY):
                cells[name].cell_contents = None
        if region.is_tail:
            self.result = result
        else:
            for name, value in zip(region.outputs, result, strict=True):
                cells[name].cell_contents = value
        self._skipped = len(region.pieces) - 1
        return True

    def callee(self, number: int, function: Callable[..., Any]) -> Callable[..., Any]:
        """What Python calls in place of `function`: a helper is split in its turn."""
        plan, splitter = self._plan, self._plan.splitter
        piece = plan.outline.pieces[number]
        if function is splitter.owner and plan.outline.code is splitter.code:
            plan.calls_itself()
            function = splitter.function
        if not isinstance(decision := plan.decisions.get(piece), InPython) or decision.compiles:
            return function
        if is_solver(function) and not splitter.splits(function):
            return calling_back(function, partial(self._helper, piece))
        return self._helper(piece, function)

    def _helper(self, piece: Piece, function: Callable[..., Any]) -> Callable[..., Any]:
        plan, splitter = self._plan, self._plan.splitter
        if (helper := splitter.plan_for(function)) and helper not in plan.callees[piece]:
            plan.callees[piece].add(helper)
            splitter.version += 1
        return splitter.enter(function)
