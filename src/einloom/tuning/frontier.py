"""Which candidate comes next: one choice away from the best so far, by the most promising change.

Any candidate can be reached by changing one choice at a time, so the same walk is exhaustive when
it has the time.
"""

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from einloom.backends.cpu.recipes.choices import Choice

Decisions = Mapping[str, Any]
Change = tuple[str, Any]

# Costs are logarithms of times. These are what is expected of a change that is new, of one that
# changed no code, and of one that failed.
_NEW, _IDLE, _FAILED = -0.06, 0.03, 2.0
_NOISE = 0.02
_RIVALS = 3  # the best trials whose changes compete
_STRAY = 0.1  # how often a trial further down gets its turn


@dataclass(eq=False)
class _ChoicePoint:
    """A place in the tree of choices. It is unknown until some trial has passed through it."""

    known: bool = False
    taken: bool = False  # by a candidate that is running
    choice: Choice | None = None  # None at a leaf
    children: dict[Any, "_ChoicePoint"] = field(default_factory=lambda: defaultdict(_ChoicePoint))


@dataclass(eq=False)
class _Parent:
    cost: float
    decisions: Decisions
    changes: dict[Change, float]  # those not yet made, and what was first expected of each


@dataclass(eq=False)
class Proposal:
    decisions: Decisions
    node: _ChoicePoint
    origin: tuple[_Parent, Change] | None = None


class Frontier:
    def __init__(
        self, seed: int, leading: Sequence[Choice], bolder: Mapping[Change, float]
    ) -> None:
        """Every candidate starts with the `leading` choices, whose options can so be tried at
        once. `bolder` has the changes of which more or less is expected than of the usual one."""
        self._random, self._bolder = Random(seed), bolder
        self._root, self._leading = _ChoicePoint(), leading
        self._parents = [_Parent(0.0, {}, self._changes(leading))]
        self._effects: dict[Change, list[float]] = {}

    def add(
        self,
        choices: Sequence[Choice],
        speedup: float | None,
        *,
        proposal: Proposal | None = None,
        idle: bool = False,
    ) -> None:
        node = self._root
        for choice in choices:
            if node.choice is not None and node.choice[:2] != choice[:2]:
                node.children.clear()  # a log from another version of the space
            node.known, node.choice = True, choice
            node = node.children[choice.value]
        node.known = True
        cost = _FAILED if speedup is None else -math.log(speedup)
        if proposal is not None:
            proposal.node.known = True
            if proposal.origin is not None:
                parent, change = proposal.origin
                effect = _IDLE if idle else cost - parent.cost
                self._effects.setdefault(change, []).append(effect)
        decisions = {choice.name: choice.value for choice in choices}
        made = _Parent(cost + 3 * _IDLE * idle, decisions, self._changes(choices))
        if made.changes:
            insort(self._parents, made, key=lambda parent: parent.cost)

    def rule_out(self, decisions: Decisions) -> None:
        """For a candidate that failed before its choices were known."""
        self._reached(decisions).known = True

    def _changes(self, choices: Sequence[Choice]) -> dict[Change, float]:
        return {
            (name, option): self._bolder.get((name, option), _NEW / max(place, 1))
            for name, options, value in choices
            for place, option in enumerate(options)
            if option != value
        }

    def propose(self) -> Proposal | None:
        """None if nothing is left, but for what the running candidates may lead to."""
        if (first := self._claim({})) is not None:
            return first
        busy: set[tuple[_Parent, Change]] = set()
        while origin := self._most_promising(busy):
            parent, (name, value) = origin
            decisions = {**parent.decisions, name: value}
            if (node := self._reached(decisions)).taken and not node.known:
                busy.add(origin)
                continue
            del parent.changes[name, value]
            if not parent.changes:
                self._parents.remove(parent)
            if (proposal := self._claim(decisions)) is not None:
                proposal.origin = origin
                return proposal
        return None

    def _claim(self, decisions: Decisions) -> Proposal | None:
        node = self._reached(decisions)
        if node.known or node.taken:
            return None
        node.taken = True
        return Proposal(decisions, node)

    def _reached(self, decisions: Decisions) -> _ChoicePoint:
        """The leaf that these lead to, or the first place on the way that is unknown."""
        node = self._root
        for choice in self._leading:
            node.known, node.choice = True, choice
            node = node.children[decisions.get(choice.name, choice.options[0])]
        while node.choice is not None:
            name, options, _ = node.choice
            wanted = decisions.get(name, options[0])
            node = node.children[wanted if wanted in options else options[0]]
        return node

    def _most_promising(self, busy: set[tuple[_Parent, Change]]) -> tuple[_Parent, Change] | None:
        count, random = len(self._parents), self._random
        skipped = int(count * random.random() ** 2 / 2) if random.random() < _STRAY else 0
        origins: list[tuple[_Parent, Change]] = []
        for rank in range(count):
            parent = self._parents[(skipped + rank) % count]
            origins += [(parent, each) for each in parent.changes if (parent, each) not in busy]
            if origins and rank + 1 >= _RIVALS:
                break

        def expected(origin: tuple[_Parent, Change]) -> float:
            parent, change = origin
            seen = self._effects.get(change) or [parent.changes[change]]
            return parent.cost + sum(seen) / len(seen) + _NOISE * random.random()

        return min(origins, key=expected, default=None)
