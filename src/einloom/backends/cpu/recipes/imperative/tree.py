"""A loop and all that is in it, as the recipes for imperative code see them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial

from einloom import analysis, ir
from einloom.backends.cpu.recipes import choices
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.cpu.target import CpuTarget
from einloom.backends.nests import NestLoop, is_one_statement, limit_of
from einloom.ir.records import record
from einloom.schedule import BlockHandle, LoopHandle, Schedule
from einloom.schedule.tree import blocks_in

# What each lane of a gather or a scatter costs, in instructions.
_GATHER = 6
_MOST_UNROLLED = 32


@record
class Task:
    loop: LoopHandle
    threads: bool = True  # no loop around it has taken them
    tiled: bool = False  # its data fits the cache already


class LoopTree:
    """A snapshot: take another after a step that changes what is in the loop."""

    def __init__(self, sch: Schedule, task: Task, target: CpuTarget) -> None:
        self.sch, self.task, self.target, self.root = sch, task, target, task.loop
        place = sch._locate(task.loop)
        self.node, self.around = place.loop, place.outer_loops
        self.inside = self.handle(self.around[-1]) if self.around else None
        inner = ir.statements((self.node,))
        self.loops = [stmt for stmt in inner if isinstance(stmt, ir.For)]

    def on(self, sch: Schedule) -> LoopTree:
        """The same snapshot, for a copy of the schedule."""
        twin = copy.copy(self)
        twin.sch, twin.nests = sch, [nest.on(sch) for nest in self.nests]
        return twin

    def again(self, loop: LoopHandle | None = None) -> LoopTree:
        (task,) = self.tasks([loop or self.root])
        return LoopTree(self.sch, task, self.target)

    @property
    def name(self) -> str:
        """For its choices: its first block's and its own."""
        return "/".join([*(block.name for block in blocks_in(self.node.body)[:1]), str(self.root)])

    def about(self, what: str, default: int) -> int:
        return choices.about(f"{self.name}.{what}", default)

    def handle(self, loop: ir.For) -> LoopHandle:
        return LoopHandle(self.root.function, loop.var)

    def tasks(
        self, loops: Iterable[LoopHandle], *, threads: bool = True, tiled: bool = False
    ) -> list[Task]:
        return [Task(x, self.task.threads and threads, self.task.tiled or tiled) for x in loops]

    @property
    def is_untouched(self) -> bool:
        """Its author has marked no loop, and its blocks are single statements on dense arrays."""
        blocks = blocks_in(self.node.body)
        return (
            all(loop.kind == "serial" and isinstance(loop.domain, ir.Range) for loop in self.loops)
            and not any(tensor.is_sparse for tensor in ir.used_tensors((self.node,)))
            and all(map(is_one_statement, blocks))
            and bool(blocks)
        )

    @cached_property
    def nests(self) -> list[Nest]:
        """One for each block, with the loops from the root down."""
        return [self.nest(block.name) for block in blocks_in(self.node.body)]

    def nest(self, name: str) -> Nest:
        block = BlockHandle(self.root.function, name)
        return Nest(self.sch, block, self.target, self.inside, threads=self.task.threads)

    @property
    def children(self) -> list[LoopHandle]:
        return list(map(self.handle, outermost_loops(self.node.body)))

    @property
    def band(self) -> list[ir.For]:
        """The loops that are nested directly in each other, from the root down."""
        return ir.perfect_nest(self.node)

    @property
    def is_perfect(self) -> bool:
        return len(self.band) == len(self.loops)

    @property
    def lanes(self) -> int:
        return min(nest.lanes for nest in self.nests)

    def size(self, loop: ir.For) -> float:
        """A typical extent."""
        return next((x.size for n in self.nests for x in n.all_loops if x.var is loop.var), 1)

    def strides(self, loop: ir.For, nests: Iterable[Nest] | None = None) -> list[float]:
        """Along the loop, of each distinct element that is read and each that is written."""
        found: dict[tuple[ir.Load, bool], float] = {}
        for nest in self.nests if nests is None else nests:
            for each in (x for x in nest.all_loops if x.var is loop.var):
                found |= {(e, False): nest.stride(e, each) for e in nest.reads if e.indices}
                found |= {(e, True): nest.stride(e, each) for e in nest.writes if e.indices}
        return list(found.values())

    def vector_cost(self, loop: ir.For, nests: Iterable[Nest] | None = None) -> float:
        """Of running in vectors along the loop, where 1 is what scalars cost."""
        if _lanes_diverge(loop, [x.node for nest in nests or self.nests for x in nest.all_loops]):
            return math.inf
        nests = [n for n in nests or self.nests if any(x.var is loop.var for x in n.all_loops)]
        strides = self.strides(loop, nests)
        arithmetic = sum(analysis.operations(*n.values) - len(n.reads) + 1 for n in nests)
        vector = sum(max(stride, 1) if stride <= 4 else _GATHER * self.lanes for stride in strides)
        lanes = max(min(self.lanes, self.size(loop)), 1)
        return (vector + arithmetic) / lanes / max(len(strides) + arithmetic, 1)

    def attempt(self, step: Callable[[], object]) -> bool:
        """Whether one step was taken. A refused one changes nothing."""
        try:
            step()
        except ir.ScheduleError:
            return False
        return True

    def allows(self, step: Callable[[Schedule], object]) -> bool:
        return self.attempt(lambda: step(self.sch.copy()))

    def is_free(self, loop: LoopHandle) -> bool:
        """Whether its iterations are independent."""
        return self.allows(lambda sch: sch.parallel(loop))

    def share_out(self, loop: LoopHandle) -> bool:
        """Runs the loop in parallel if it may, and if the tree can have enough work."""
        points = sum(limit_of(nest.loops) for nest in self.nests)
        large = points >= 16 * analysis.TASK_WORK
        worth = self.task.threads and choices.whether(f"{self.name}.threads", large)
        ways = [self.sch.parallel, *[self.sch.parallel_scatter] * self._only_counts()]
        return worth and any(self.attempt(partial(way, loop)) for way in ways)

    def _only_counts(self) -> bool:
        """Whether it is one scatter, as for a histogram, whose result no order can change."""
        fold = self.nests[0].statement if len(self.nests) == 1 else None
        is_exact = isinstance(fold, ir.Reduce) and not fold.reducer.rounds
        return is_exact and bool(ir.loads(*self.nests[0].writes[0].indices))

    def share_diagonals(self, outer: LoopHandle, inner: LoopHandle) -> LoopHandle | None:
        """Of tiles that need those above and to their left, runs each diagonal in parallel.

        It gives the loop over the diagonals, which takes the place of `inner`.
        """
        if self.task.threads:
            with suppress(ir.ScheduleError):
                diagonals = self.sch.tile(outer, 1, f"{outer} + {inner}")
                self.share_out(outer)
                return diagonals
        return None

    def private_writers(self) -> list[Nest]:
        """A block that sets each scalar which is declared among the root's loops, but not below."""
        holders = [x for x in self.loops if x is self.node or any(outermost_loops(x.body))]
        declared = [s.tensor for loop in holders for s in loop.body if isinstance(s, ir.Alloc)]
        writers = {nest.writes[0].tensor: nest for nest in self.nests}
        return [writers[tensor] for tensor in declared if tensor in writers]


def _lanes_diverge(root: ir.For, loops: Iterable[ir.For]) -> bool:
    """Whether each iteration works out for itself how long one of these loops in it runs."""
    named = [stmt.var for stmt in ir.statements(root.body) if isinstance(stmt, ir.Let)]
    return any(depends_on(loop, named) for loop in loops)


def outermost_loops(body: ir.Body) -> Iterator[ir.For]:
    for stmt in body:
        if isinstance(stmt, ir.For):
            yield stmt
        elif not isinstance(stmt, ir.Block):
            yield from (loop for inner in ir.bodies(stmt) for loop in outermost_loops(inner))


def is_short(loops: Iterable[NestLoop]) -> bool:
    """Whether these nested loops make few enough iterations to write out."""
    extents = [ir.constant(loop.extent) for loop in loops]
    return None not in extents and math.prod(filter(None, extents)) <= _MOST_UNROLLED


def depends_on(loop: ir.For, variables: Iterable[ir.Var]) -> bool:
    """Whether the loop's bounds do."""
    return not ir.variables_in(*ir.own_exprs(loop)).isdisjoint(variables)
