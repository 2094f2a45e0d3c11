"""A block and its loops as the recipes see them: extents, strides and what depends on what."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, permutations
from typing import TypeVar

from einloom import analysis, ir
from einloom.backends.cpu.recipes import choices
from einloom.backends.cpu.target import CpuTarget
from einloom.schedule import BlockHandle, LoopHandle, Schedule
from einloom.schedule.tree import header_variables

# A gathered vector costs about this many contiguous ones.
GATHER_COST = 12
# Up to this stride, a vector is shuffled out of contiguous ones.
_SHUFFLED = 4
# An operand this many times smaller than another is worth a copy in a better order.
_REUSE = 4
# A limit this large is only that of a C type.
_ANY_SIZE = 1 << 28

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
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


class Nest:
    """A snapshot: take another after a step that changes the block's loops.

    With `inside`, the nest is what that loop holds, and runs on one thread unless it has `threads`.
    """

    def __init__(
        self,
        sch: Schedule,
        block: BlockHandle,
        target: CpuTarget,
        inside: LoopHandle | None = None,
        threads: bool = False,
    ) -> None:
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

    def again(self, block: BlockHandle | None = None) -> Nest:
        nest = Nest(self.sch, block or self.block, self.target, self.inside, self.threads)
        nest.name = self.name
        return nest

    def choose(self, what: str, default: T, others: Iterable[T]) -> T:
        """`default`, unless a search is trying one of the others."""
        return choices.choose(f"{self.name}.{what}", default, others)

    def whether(self, what: str, default: bool) -> bool:
        return choices.whether(f"{self.name}.{what}", default)

    def about(self, what: str, default: int) -> int:
        return choices.about(f"{self.name}.{what}", default)

    def ordered(self, what: str, loops: Sequence[NestLoop]) -> list[NestLoop]:
        """The loops as they are, unless a search is trying another order of the innermost."""
        orders: dict[str, tuple[NestLoop, ...]] = {}
        for order in islice(permutations(loops), 6):
            orders.setdefault(" ".join(loop.var.name for loop in order), order)
        return list(orders[self.choose(what, next(iter(orders)), orders)])

    def on(self, sch: Schedule) -> Nest:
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

    @property
    def lanes(self) -> int:
        """How many of the results fit in a register."""
        lanes = min(self.target.lanes(element.dtype.real) for element in self.writes)
        return self.choose("lanes", lanes, [2 * lanes, max(lanes // 2, 1)])

    @property
    def accumulators(self) -> int:
        """The registers that one vector of results takes."""
        widths = [element.dtype.bits * self.lanes for element in self.writes]
        return sum(max(bits // self.target.vector_bits, 1) for bits in widths)

    @property
    def worth_threads(self) -> bool:
        """Whether the nest can be large enough; each call then decides by its own sizes."""
        points = limit_of(self.loops)
        cycles = points * (analysis.operations(*self.values) + 1) / 48
        worth = cycles >= 2 * analysis.TASK_WORK
        return self.threads and self.whether("threads", worth)

    @property
    def streamed(self) -> list[ir.Load]:
        """The reads that set the pace: those that are not small and read many times over."""
        sizes = {
            element: size_of(x for x in self.loops if x.var in element.variables)
            for element in self._offsets
        }
        small = min(max(sizes.values()) / _REUSE, self.target.l2 / 4)
        return [element for element in self.reads if sizes[element] > small]

    def step(self, element: ir.Load, loop: NestLoop) -> ir.Expr | None:
        """The element's stride along the loop, or None if it jumps about."""
        offset = self._offsets[element]
        step = ir.coefficient(offset, loop.var)
        return None if loop.var in (offset - step * loop.var).variables | step.variables else step

    def stride(self, element: ir.Load, loop: NestLoop) -> float:
        step = self.step(element, loop)
        return math.inf if step is None else abs(analysis.estimate(step))

    def load_cost(self, loop: NestLoop, elements: Sequence[ir.Load]) -> float:
        """Of reading these in vectors along the loop."""
        strides = [self.stride(element, loop) for element in elements]
        return sum(stride if stride <= _SHUFFLED else GATHER_COST for stride in strides)

    def contiguous_across(self, row: NestLoop) -> NestLoop | None:
        """A loop along which a read is contiguous, where along `row` it would be gathered."""
        gathered = [element for element in self.reads if 4 < self.stride(element, row) < math.inf]
        found = (x for x in self.loops[::-1] for e in gathered if self.stride(e, x) == 1)
        return next(found, None)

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
        tests = [s.condition for s in ir.statements(self.node.body) if isinstance(s, ir.IfElse)]
        tests += [node.condition for node in ir.subexprs(*self.values) if isinstance(node, ir.If)]
        return [*self.values, *tests]

    def reorder(self, *handles: LoopHandle) -> None:
        """Puts these innermost in this order, below whichever loops aren't named."""
        current = [loop.handle for loop in self.again().all_loops]
        top = min(current.index(handle) for handle in handles) if handles else len(current)
        order = [handle for handle in current[top:] if handle not in handles] + list(handles)
        if order != current[top:]:
            self.sch.reorder(*order)

    def arranged(self, order: Sequence[NestLoop]) -> Nest:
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

    def fuse(self, handles: Sequence[LoopHandle]) -> LoopHandle:
        return handles[0] if len(handles) == 1 else self.sch.fuse(*handles)

    def share_out(self, handles: Sequence[LoopHandle]) -> None:
        """Runs in parallel as few of these nested loops as give every core several tasks."""
        if not handles or not self.worth_threads:
            return
        count, tasks = 0, 1.0
        while count < len(handles) and tasks < 16 * self.target.cores:
            domain = self.sch._locate(handles[count]).loop.domain
            count, tasks = count + 1, tasks * max(analysis.estimate(domain.stop), 1)
        count = self.choose("parallel_loops", count, range(1, len(handles) + 1))
        self.sch.parallel(self.fuse(handles[:count]))


def _offset(element: ir.Load, bounds: analysis.Bounds) -> ir.Expr:
    """Where an element lies. For a sparse one, that is its position on the last level."""
    tensor = element.tensor
    if not tensor.is_sparse:
        return analysis.recombine(analysis.offset(element))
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


def vector_width(extent: float, most: int) -> int:
    """The least power of two that covers the extent, up to `most`."""
    return min(1 << (math.ceil(min(extent, most)) - 1).bit_length(), most)


def limit(extent: ir.Expr) -> float:
    """The greatest value that an extent can take."""
    bound = analysis.Bounds().high(extent)
    return math.inf if bound is None or bound >= _ANY_SIZE else bound


def is_one_statement(block: ir.Block) -> bool:
    match block.body:
        case (ir.Store() | ir.Reduce(),) | (ir.IfElse(_, (ir.Store() | ir.Reduce(),), ()),):
            return True
    return False
