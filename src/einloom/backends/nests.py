"""A block and its loops as the recipes see them: extents, strides and what depends on what."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from typing import Generic, Self, TypeVar

from einloom import analysis, ir
from einloom.ir.records import record
from einloom.schedule import BlockHandle, LoopHandle, Schedule
from einloom.schedule.tree import blocks_in, header_variables
from einloom.target import Target

# A limit this large is only that of a C type.
_ANY_SIZE = 1 << 28

T = TypeVar("T", bound=Target)


@record(eq=False)
class NestLoop:
    handle: LoopHandle
    node: ir.For
    reduces: bool
    around: tuple[ir.For, ...] = ()

    @property
    def var(self) -> ir.Var:
        return self.node.var

    @property
    def merges(self) -> bool:
        return isinstance(self.node.domain, ir.Merge)

    @property
    def extent(self) -> ir.Expr:
        domain = self.node.domain
        return domain.extent if isinstance(domain, ir.Range) else domain.stop

    @property
    def is_sparse(self) -> bool:
        return self.merges or bool(ir.tensors_in(self.extent))

    @property
    def size(self) -> float:
        """A typical extent."""
        extent = self.extent
        for loop in () if self.is_sparse else self.around[::-1]:
            if loop.var in extent.variables and isinstance(loop.domain, ir.Range):
                extent = ir.substitute(
                    extent, {loop.var: (loop.domain.start + loop.domain.stop) // 2}
                )
        return 16 if self.merges else max(analysis.estimate(extent), 1)

    @property
    def limit(self) -> float:
        return limit(self.extent)


class LoopNest(Generic[T]):
    """A snapshot: take another after a step that changes the block's loops.

    With `inside`, the nest is what that loop holds, and runs on one thread unless it has `threads`.
    """

    def __init__(
        self,
        sch: Schedule,
        block: BlockHandle,
        target: T,
        inside: LoopHandle | None = None,
        threads: bool = False,
    ) -> None:
        sch._is_automatic = True
        self.sch, self.block, self.target, self.inside = sch, block, target, inside
        self.node, self.threads = sch._locate(block).block, threads or inside is None
        self.name = block.name  # of its choices, which the blocks that help it share
        around = tuple(sch._locate(block).outer_loops)
        reducing = analysis.reduction_variables(self.node)
        self.all_loops = [
            NestLoop(
                LoopHandle(block.function, loop.var), loop, loop.var in reducing, around[:depth]
            )
            for depth, loop in enumerate(around)
        ]
        if inside:
            del self.all_loops[: self.all_loops.index(self.loop(inside)) + 1]
        self.loops = [x for x in self.all_loops if x.is_sparse or ir.constant(x.extent) != 1]
        *_, self.statement = ir.statements(self.node.body)
        self.values = ir.own_exprs(self.statement)[len(ir.targets(self.statement)) :]

    @cached_property
    def bind(self) -> Callable[[ir.Expr], ir.Expr]:
        return analysis.binder(self.node)

    @cached_property
    def writes(self) -> list[ir.Load]:
        return self._bound(ir.targets(self.statement))

    @cached_property
    def reads(self) -> list[ir.Load]:
        return self._bound(ir.loads(*self.values))

    @cached_property
    def _offsets(self) -> dict[ir.Load, ir.Expr]:
        bounds = analysis.bounds_in([loop.node for loop in self.all_loops])
        return {element: _offset(element, bounds) for element in (*self.writes, *self.reads)}

    def _bound(self, elements: Sequence[ir.Load]) -> list[ir.Load]:
        return [ir.Load(e.tensor, tuple(map(self.bind, e.indices))) for e in elements]

    def again(self, block: BlockHandle | None = None) -> Self:
        nest = type(self)(self.sch, block or self.block, self.target, self.inside, self.threads)
        nest.name = self.name
        return nest

    def on(self, sch: Schedule) -> Self:
        """The same snapshot, for a copy of the schedule."""
        twin = copy.copy(self)
        twin.sch = sch
        return twin

    def loop(self, handle: LoopHandle) -> NestLoop:
        return next(loop for loop in self.all_loops if loop.handle == handle)

    @property
    def func(self) -> ir.Func:
        """As the schedule has it now."""
        return self.sch.mod[self.block.function]

    @property
    def is_dense(self) -> bool:
        return not any(loop.is_sparse for loop in self.loops)

    @property
    def spatial(self) -> list[NestLoop]:
        return [loop for loop in self.loops if not loop.reduces]

    @property
    def reducing(self) -> list[NestLoop]:
        return [loop for loop in self.loops if loop.reduces]

    def step(self, element: ir.Load, loop: NestLoop) -> ir.Expr | None:
        """The element's stride along the loop, or None if it jumps about."""
        offset = self._offsets[element]
        step = ir.coefficient(offset, loop.var)
        return None if loop.var in (offset - step * loop.var).variables | step.variables else step

    def stride(self, element: ir.Load, loop: NestLoop) -> float:
        step = self.step(element, loop)
        return math.inf if step is None else abs(analysis.estimate(step))

    def by_stride(self, loops: Sequence[NestLoop], elements: Sequence[ir.Load]) -> list[NestLoop]:
        """Ordered so that inner loops take the shortest steps through these elements."""
        return sorted(loops, key=lambda loop: -sum(self.stride(e, loop) for e in elements))

    def is_free(self, loop: NestLoop) -> bool:
        """A dense loop that can go anywhere, as no other loop's bounds depend on it."""
        bounding = any(loop.var in header_variables(other.node) for other in self.all_loops)
        return not loop.is_sparse and not bounding

    def continues(self, outer: NestLoop, inner: NestLoop) -> bool:
        """Whether every access walks on from one row of `inner` straight into the next."""
        plain = ir.substituter({e: ir.const(0, e.dtype) for e in ir.loads(*self._payload)})
        uses = [self.node.where, *(self.bind(plain(expr)) for expr in self._payload)]
        if any({outer.var, inner.var} & use.variables for use in uses):
            return False
        if not analysis.Bounds().at_most(1, inner.extent):
            return False  # the fused loop would divide by a guarded extent, which doesn't cancel
        for element in self._offsets:
            row, cell = self.step(element, outer), self.step(element, inner)
            if row is None or cell is None or row is not cell * inner.extent:
                return False
        return outer.reduces == inner.reduces

    @property
    def _payload(self) -> list[ir.Expr]:
        tests = [s.condition for s in ir.find_all(self.node.body, ir.IfElse)]
        tests += [node.condition for node in ir.subexprs(*self.values) if isinstance(node, ir.If)]
        return [*self.values, *tests]

    def reorder(self, *handles: LoopHandle) -> None:
        """Puts these innermost in this order, below whichever loops aren't named."""
        current = [loop.handle for loop in self.again().all_loops]
        top = min(current.index(handle) for handle in handles) if handles else len(current)
        order = [handle for handle in current[top:] if handle not in handles] + list(handles)
        if order != current[top:]:
            self.sch.reorder(*order)

    def arranged(self, order: Sequence[NestLoop]) -> Self:
        """With the loops in this order, and each run that walks memory in one step fused."""
        self.sch.get_loops(self.block)
        self.reorder(*[loop.handle for loop in order])
        runs = [[loop] for loop in order[:1]]
        for loop in order[1:]:
            if self.continues(runs[-1][-1], loop):
                runs[-1].append(loop)
            else:
                runs.append([loop])
        for run in runs:
            self.fuse([loop.handle for loop in run])
        return self.again()

    def drain_at(self, at: LoopHandle | None) -> BlockHandle:
        """Accumulates inside `at`, and finishes each result there if only a map reads it."""
        drain = self.sch.accumulate(self.block, at)
        if (epilogue := self.epilogue()) is not None:
            with suppress(ir.ScheduleError):
                self.sch.reverse_compute_inline(epilogue)
        return drain

    def epilogue(self) -> BlockHandle | None:
        """The one block that reads the result, if that is a temporary and the block a map."""
        func, outputs = self.func, {e.tensor for e in self.writes}
        if not self.node.complete or outputs & set(func.results):
            return None
        users = tuple(
            root for root in func.loops if not outputs.isdisjoint(ir.used_tensors((root,)))
        )
        readers = [
            block
            for block in blocks_in(users)
            if isinstance(stmt := block.body[0], ir.Store)
            and outputs & set(ir.tensors_in(stmt.value))
        ]
        if len(readers) != 1 or not readers[0].complete:
            return None
        return self.sch.get_block(readers[0].name, self.block.function)

    def fuse(self, handles: Sequence[LoopHandle]) -> LoopHandle:
        return handles[0] if len(handles) == 1 else self.sch.fuse(*handles)


def _offset(element: ir.Load, bounds: analysis.Bounds) -> ir.Expr:
    """Where an element lies. For a sparse one, that is its position on the last level."""
    tensor = element.tensor
    if not tensor.is_sparse:
        return analysis.offset(element)
    position = ir.as_index(0)
    path = tensor.path(element.indices)
    if len(path) > tensor.rank:  # blocks, whose coordinates are quotients and remainders
        path = tuple(map(bounds.simplify, path))
    for coordinate, extent in zip(path, tensor.level_extents, strict=True):
        own = (
            isinstance(coordinate, ir.Coordinate)
            and coordinate.tensor.structure is tensor.structure
        )
        position = coordinate.operands[-1] if own else position * extent + coordinate
    return position


def size_of(loops: Iterable[NestLoop]) -> float:
    """The typical number of points in these nested loops."""
    return math.prod(loop.size for loop in loops)


def limit_of(loops: Iterable[NestLoop]) -> float:
    return math.prod(loop.limit for loop in loops)


def limit(extent: ir.Expr) -> float:
    """The greatest value that an extent can take."""
    bound = analysis.Bounds().high(extent)
    return math.inf if bound is None or bound >= _ANY_SIZE else bound


def is_one_statement(block: ir.Block) -> bool:
    match block.body:
        case (ir.Store() | ir.Reduce(),) | (ir.IfElse(_, (ir.Store() | ir.Reduce(),), ()),):
            return True
    return False


def runs(roots: Sequence[ir.Stmt]) -> Iterator[Sequence[ir.Stmt]]:
    """The statements that follow one another, and those of each branch among them."""
    for is_branch, run in groupby(roots, key=lambda root: isinstance(root, ir.IfElse)):
        if not is_branch:
            yield list(run)
            continue
        for body in (body for branch in run for body in ir.bodies(branch)):
            yield from runs(body)


def sole_block(stmt: ir.Stmt) -> str | None:
    """The block of a perfect, unscheduled nest."""
    while isinstance(stmt, ir.For) and stmt.kind == "serial" and len(stmt.body) == 1:
        stmt = stmt.body[0]
    return stmt.name if isinstance(stmt, ir.Block) and is_one_statement(stmt) else None


def remains(sch: Schedule, block: BlockHandle) -> bool:
    """False once an earlier nest has taken this one as its epilogue."""
    try:
        return sch._locate(block).block.name == block.name
    except ir.ScheduleError:
        return False
