"""Turns a nest with bound loops into the code of one thread.

At each place, the threads that differ only in axes that no loop around has bound are a *team*. A
team takes the same branches and shares its buffers. Its first thread runs the statements that have
no bound loop in them, and a barrier goes between two statements where one needs the other's work.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from einloom import analysis, ir
from einloom.backends.cuda.mapping import geometry, registers
from einloom.backends.cuda.mapping.memory import Memory, is_local
from einloom.backends.cuda.mapping.nodes import (
    BLOCK_AXES,
    MOST_BLOCKS,
    THREAD_AXES,
    Barrier,
    Kernel,
    Strided,
    axis_of,
)
from einloom.backends.cuda.mapping.uniformity import Uniformity
from einloom.backends.cuda.target import WARP, CudaTarget
from einloom.ir.records import record

# For a loop whose length the host doesn't know. They fill any card a few times over.
_SOME_BLOCKS = 1024

_Tensors = frozenset[ir.Tensor]


@record
class _Team:
    axes: frozenset[str]
    together: bool = True  # the whole block comes this way, as often as each other


class _MemoryUse(NamedTuple):
    """Tensors go by the memory that they view."""

    touched: _Tensors
    written: _Tensors
    alone: bool = False  # only the team's first thread is at work

    def clash(self, other: "_MemoryUse") -> _Tensors:
        return self.written & other.touched | self.touched & other.written

    def only(self, tensors: _Tensors) -> "_MemoryUse":
        return _MemoryUse(self.touched & tensors, self.written & tensors, self.alone)


def kernel_of(body: ir.Body, target: CudaTarget, bases: dict[ir.Tensor, ir.Tensor]) -> Kernel:
    """`bases` has the tensor that owns each view's memory."""
    body = registers.in_registers(body)
    mapper = _Mapper(body, target, bases, limited=False)
    if (kernel := mapper.kernel()).scratch:
        return _Mapper(body, target, bases, limited=True).kernel()
    return kernel


class _Mapper:
    """If it is `limited`, there may be fewer blocks than iterations."""

    def __init__(
        self, body: ir.Body, target: CudaTarget, bases: dict[ir.Tensor, ir.Tensor], limited: bool
    ) -> None:
        self._root, self._bases, self._limited = body, bases, limited
        self._inner = ir.defined_variables(body)
        self._sizes, self._block_loops = geometry.block_shape(body), geometry.block_loops(body)
        self._uniformity = Uniformity(body, self._sizes)
        self._collective = frozenset(self._uniformity.collective)
        self._all = frozenset(axis for axis, size in self._sizes.items() if size > 1)
        self._index = {a: ir.Var(a, low=0, high=self._sizes[a] - 1) for a in THREAD_AXES}
        self._index |= {a: ir.Var(a, low=0, high=self._most_blocks(a) - 1) for a in BLOCK_AXES}
        self._grid = {a: ir.Var(a, low=1, high=MOST_BLOCKS[a]) for a in BLOCK_AXES}
        axes = sorted(self._block_loops)
        number = ir.flattened([self._index[a] for a in axes], [self._grid[a] for a in axes])
        self._memory = Memory(target, self._inner, number)
        self._private: set[ir.Tensor] = set()

    def kernel(self) -> Kernel:
        body = self._body(self._root, _Team(self._all))
        grid, room = [], self._memory.most_blocks
        for axis in BLOCK_AXES:
            grid.append(ir.minimum(self._wanted_blocks(axis), MOST_BLOCKS[axis]))
            if self._limited:
                grid[-1] = ir.minimum(grid[-1], room)
                room = ir.maximum(room // ir.maximum(grid[-1], 1), 1)
        special = {var: _register(axis) for axis, var in self._index.items()}
        special |= {var: "n" + _register(axis) for axis, var in self._grid.items()}
        memory, block = self._memory, tuple(self._sizes.values())
        return Kernel(
            body, special, tuple(grid), block, memory.shared_bytes, memory.scratch, memory.blocks
        )

    def _known_blocks(self, axis: str) -> ir.Expr | None:
        if axis not in self._block_loops:
            return ir.as_index(1)
        extent = self._block_loops[axis].range.extent
        return None if ir.loads(extent) or extent.variables & self._inner else extent

    def _wanted_blocks(self, axis: str) -> ir.Expr:
        few = _SOME_BLOCKS if len(self._block_loops) == 1 else WARP
        return self._known_blocks(axis) or ir.as_index(few)

    def _most_blocks(self, axis: str) -> int:
        most = analysis.Bounds().high(self._wanted_blocks(axis))
        return MOST_BLOCKS[axis] if most is None else max(min(most, MOST_BLOCKS[axis]), 1)

    def _body(self, body: ir.Body, team: _Team, pending: tuple[_MemoryUse, ...] = ()) -> ir.Body:
        mapped: list[ir.Stmt] = []
        for stmt in body:
            use = self._use((stmt,), alone=self._is_for_one(stmt, team))
            if barrier := self._barrier(pending, use, team, stmt):
                mapped.append(barrier)
                pending = tuple(x.only(self._collective) for x in pending if barrier.lanes)
            if use.alone:
                mapped += self._by_first(team, self._statement(stmt, _Team(frozenset(), False)))
            else:
                mapped += self._statement(stmt, team)
            pending += (use,) if team.axes or self._collective else ()
        return tuple(mapped)

    def _is_for_one(self, stmt: ir.Stmt, team: _Team) -> bool:
        is_for_all = isinstance(stmt, ir.Let | ir.Alloc | ir.View | ir.Check)
        if not team.axes or is_for_all or ir.leaves_loop((stmt,)):
            return False
        return not self._needs_team((stmt,), team)

    def _needs_team(self, body: ir.Body, team: _Team) -> bool:
        inner = ir.statements(body)
        return any(axis_of(s) in team.axes or id(s) in self._uniformity.fills for s in inner)

    def _by_first(self, team: _Team, body: ir.Body) -> ir.Body:
        first = ir.all_of(ir.equal(self._index[axis], 0) for axis in sorted(team.axes))
        return (ir.IfElse(first, body),) if team.axes else body

    def _statement(self, stmt: ir.Stmt, team: _Team) -> ir.Body:
        if id(stmt) in self._uniformity.fills:
            self._uniformity.fills.remove(id(stmt))
            mapped = self._body((stmt,), _Team(self._all))
            self._uniformity.fills.add(id(stmt))
            return mapped
        if isinstance(stmt, ir.Alloc):
            return (self._placed(stmt, team),)
        if not ir.bodies(stmt):
            return (stmt,)
        inside = replace(team, together=team.together and self._uniformity.keeps_all(stmt))
        if isinstance(stmt, ir.For) and (axis := axis_of(stmt)):
            if axis in team.axes:
                return self._on_threads(stmt, axis, replace(inside, axes=team.axes - {axis}))
            if self._block_loops.get(axis) is stmt:
                return self._on_blocks(stmt, axis, inside)
        header = _MemoryUse(self._owners(ir.tensors_in(*ir.own_exprs(stmt))), frozenset())
        new = ir.map_bodies(stmt, lambda body: self._body(body, inside, (header,)))
        if isinstance(new, ir.For | ir.While):
            again = self._use((stmt,))
            again = again.only(again.touched - self._private)
            new = replace(new, body=new.body + self._between_turns(again, inside, stmt))
        if isinstance(new, ir.For) and new.kind not in ("unroll", "vector"):
            new = replace(new, kind="serial", thread=None)
        return (new,)

    def _on_threads(self, loop: ir.For, axis: str, team: _Team) -> ir.Body:
        if self._needs_team(loop.body, team):
            body = self._body(loop.body, team)
        else:
            body = self._by_first(team, self._body(loop.body, _Team(frozenset(), False)))
        domain, index, size = loop.range, self._index[axis], self._sizes[axis]
        if not analysis.Bounds().at_most(domain.extent, size):
            return self._in_turns(loop, body, index, ir.as_index(size), team)
        body = (ir.Let(loop.var, domain.start + index), *body)
        is_whole = ir.constant(domain.extent) == size
        return body if is_whole else (ir.IfElse(ir.less(index, domain.extent), body),)

    def _on_blocks(self, loop: ir.For, axis: str, team: _Team) -> ir.Body:
        body, known, index = (
            self._body(loop.body, team),
            self._known_blocks(axis),
            self._index[axis],
        )
        if self._limited or not (known and analysis.Bounds().at_most(known, MOST_BLOCKS[axis])):
            return self._in_turns(loop, body, index, self._grid[axis], team)
        return (ir.Let(loop.var, loop.range.start + index), *body)

    def _in_turns(
        self, loop: ir.For, body: ir.Body, index: ir.Var, stride: ir.Expr, team: _Team
    ) -> ir.Body:
        """The iterations are independent, but for the buffers that each makes in the same place."""
        reused = frozenset(ir.allocated_tensors(loop.body) - self._private)
        body += self._between_turns(self._use(loop.body).only(reused), team, loop)
        domain = ir.Range(loop.range.start + index, loop.range.stop)
        return (Strided(loop.var, domain, body, stride=stride),)

    def _between_turns(self, use: _MemoryUse, team: _Team, loop: ir.Stmt) -> ir.Body:
        barrier = self._barrier((use,), use, team, loop)
        return (barrier,) if barrier else ()

    def _placed(self, alloc: ir.Alloc, team: _Team) -> ir.Stmt:
        if alloc.tensor.scope == registers.SCOPE:
            return alloc
        axes = self._all if alloc.tensor in self._collective else team.axes
        others = sorted(self._all - axes, reverse=True)
        sizes = [self._sizes[axis] for axis in others]
        copy = ir.flattened([self._index[axis] for axis in others], list(map(ir.as_index, sizes)))
        if not axes:
            self._private.add(alloc.tensor)
            if is_local(alloc.tensor):
                return alloc
        elif shared := self._memory.in_shared(alloc, copy, math.prod(sizes)):
            return shared
        return self._memory.in_scratch(alloc, copy, math.prod(sizes))

    def _owners(self, tensors: list[ir.Tensor]) -> _Tensors:
        return frozenset(self._bases.get(x, x) for x in tensors if x.scope != registers.SCOPE)

    def _use(self, body: ir.Body, alone: bool = False) -> _MemoryUse:
        touched, written = ir.used_tensors(body), ir.written_tensors(body)
        return _MemoryUse(self._owners(touched), self._owners(written), alone)

    def _barrier(
        self, pending: tuple[_MemoryUse, ...], use: _MemoryUse, team: _Team, stmt: ir.Stmt
    ) -> Barrier | None:
        clashes = [x.clash(use) for x in pending if not (x.alone and use.alone)]
        if team.together and self._all and any(clash & self._collective for clash in clashes):
            return Barrier()
        if not team.axes or not any(clashes):
            return None
        if team.axes == self._all:
            return Barrier()
        lanes = self._sizes[THREAD_AXES[0]]
        if team.axes == {THREAD_AXES[0]} and WARP % lanes == 0:
            return Barrier(lanes)
        if not team.together:
            raise ir.ScheduleError(
                f"the threads along {', '.join(sorted(team.axes))} must wait for each other in a "
                "place that not all of their block comes to; give them a block of their own, or "
                f"bind a power of two up to {WARP} to threadIdx.x",
                stmt.location,
            )
        return Barrier()


def _register(axis: str) -> str:
    return axis.replace("threadIdx", "tid").replace("blockIdx", "ctaid")
