"""Chooses the values of a program with control flow that share memory.

Two values that a copy joins share it, unless one is made while the other is still needed.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from einloom import ir
from einloom.ir.regions import inputs
from einloom.ir.scopes import Name, free_names, named_by, own_names

_Live = frozenset[Name]
_Edge = tuple[Sequence[ir.Binding], _Live]  # what a Yield sets, and what else is needed after it


def made_by(stmt: ir.Stmt) -> tuple[Name, ...]:
    """The values that it defines, and that may be given another's memory."""
    if isinstance(stmt, ir.Nested) and isinstance(stmt.func.body, ir.Region):
        return stmt.func.results
    during = [each.during for each in stmt.carried] if isinstance(stmt, ir.Loop) else []
    return (*during, *stmt.results) if isinstance(stmt, ir.Control) else ()


def is_rebound(name: Name, sizes: Iterable[ir.Var]) -> bool:
    """Whether it has no fixed size, so that the host has to hold it."""
    return isinstance(name, ir.Tensor) and (name.is_sparse or not {*sizes}.isdisjoint(name.shape))


def coalesce(func: ir.Func, apart: Iterable[tuple[Name, Name]]) -> dict[Name, Name]:
    """For each value that is passed on or shares memory, the one that names that memory."""
    graph = _Graph(func, apart)
    graph.walk(func.loops, frozenset(named_by(*func.results)), {})
    return graph.classes()


def _layout(name: Name) -> object:
    if isinstance(name, ir.Var):
        return name.dtype
    return name if name.is_sparse else (name.dtype, name.shape)


class _Graph:
    def __init__(self, func: ir.Func, apart: Iterable[tuple[Name, Name]]) -> None:
        *earlier, last = func.loops
        written = {*ir.written_tensors(tuple(earlier))}
        updated = {target.tensor for target in ir.targets(last)} - written
        self._params = updated.intersection(func.params)
        self._results = set(func.results)
        self._values: dict[Name, None] = dict.fromkeys(p for p in func.params if p in self._params)
        self._passed: set[Name] = set()
        for stmt in ir.statements(func.loops):
            sizes = stmt.sizes if isinstance(stmt, ir.Control) else ()
            own = [name for name in made_by(stmt) if not is_rebound(name, sizes)]
            self._passed.update(own if isinstance(stmt, ir.Control) else ())
            self._values |= {name: None for name in own if name not in written | updated}
        self._clashes: defaultdict[Name, set[Name]] = defaultdict(set)
        for first, second in apart:
            self._clashes[first].add(second)
        self._copies: list[tuple[int, Name, Name]] = []  # each with how much it costs
        self._depth = 0

    def walk(self, body: ir.Body, live: _Live, edges: dict[type, _Edge]) -> _Live:
        """What is needed before the body, given what is after."""
        for stmt in reversed(body):
            if isinstance(stmt, ir.Yield):
                targets, live = edges[type(stmt)]
                self._copy(targets, stmt.values, self._depth if type(stmt) is ir.Yield else 0)
            elif isinstance(stmt, ir.Loop):
                live = self._loop(stmt, live, edges)
            elif isinstance(stmt, ir.Cond | ir.Call):
                edge = stmt.results, (live := self._define(stmt.results, live))
                inner = (
                    edges | {ir.Yield: edge} | ({ir.Return: edge} if type(stmt) is ir.Call else {})
                )
                live = live.union(*[self.walk(side, live, inner) for side in ir.bodies(stmt)])
            elif isinstance(stmt, ir.Nested) and isinstance(run := stmt.func.body, ir.Region):
                live = self._define((*stmt.func.results, *dict(run.updates)), live)
                self._run(stmt.func, run)
                read = {*dict(run.updates).values()}.union(*map(inputs, run.ops))
                live |= {name for name in stmt.func.params if name in read or type(name) is ir.Var}
                continue
            else:
                live |= free_names((stmt,)).keys()
            live |= own_names(stmt).keys()
        return live

    def _loop(self, loop: ir.Loop, after: _Live, edges: dict[type, _Edge]) -> _Live:
        during = [each.during for each in loop.carried]
        after = self._define(loop.results, after)
        around = self._define(during, after.union(free_names(loop.body)))
        for each, result in zip(loop.carried, loop.results if loop.counter else (), strict=False):
            self._copies.append((_FORCED, each.during, result))
        for each in loop.carried:
            self._copy([each.during], [each.start], self._depth)
            # A call that fails must not leave another array's values in an argument.
            self._clashes[each.during] |= self._params - {each.home}
        self._depth += 1
        self.walk(
            loop.body, around, edges | {ir.Yield: (during, around), ir.Exit: (loop.results, after)}
        )
        self._depth -= 1
        return around

    def _run(self, func: ir.Func, run: ir.Region) -> None:
        """Writing into part of an array costs a copy of the rest."""
        origins: dict[ir.Tensor, ir.Tensor] = {}
        for out in (out for op in run.ops for out in op.outs):
            if isinstance(out.init, ir.Tensor):
                origins[out.tensor] = origins.get(out.init, out.init)
        for result in func.results:
            self._copy([result], [origins.get(result)], self._depth)
        for param, value in run.updates:
            self._copy([param], [origins.get(value, value)], self._depth)

    def _define(self, names: Sequence[Name], live: _Live) -> _Live:
        for name in names:
            self._clashes[name].update(live, names)
        return live.difference(names)

    def _copy(
        self, targets: Sequence[Name], sources: Sequence[ir.Operand | None], depth: int
    ) -> None:
        for target, source in zip(targets, sources, strict=True):
            if isinstance(source, ir.Tensor | ir.Var):
                self._copies.append((depth, target, source))

    def classes(self) -> dict[Name, Name]:
        groups = {name: [name] for name in self._values}
        for cost, a, b in sorted(self._copies, key=lambda copy: -copy[0]):
            first, second = groups.get(a), groups.get(b)
            if not (first and second) or first is second:
                continue
            if cost == _FORCED or self._may_share(first, second):
                first += second
                groups |= dict.fromkeys(second, first)
        fixed, order = self._params | self._results, {name: n for n, name in enumerate(groups)}
        return {
            name: min(group, key=lambda each: (each not in fixed, order[each]))
            for name, group in groups.items()
            if len(group) > 1 or name in self._passed
        }

    def _may_share(self, first: Sequence[Name], second: Sequence[Name]) -> bool:
        a, b, fixed = first[0], second[0], self._params | self._results
        return (
            _layout(a) == _layout(b)
            and (fixed.isdisjoint(first) or fixed.isdisjoint(second))
            and all(self._clashes[name].isdisjoint(second) for name in first)
            and all(self._clashes[name].isdisjoint(first) for name in second)
        )


_FORCED = 1 << 30  # a counted loop's results are what it carries
