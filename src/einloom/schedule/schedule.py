"""The Schedule: handles, the trace and undo, around primitives that are plain functions."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar, cast, overload

from einloom import ir, plan
from einloom.schedule import inlining, loops, packing, reductions
from einloom.schedule.trace import BlockHandle, Handle, LoopHandle, Step, Trace
from einloom.schedule.tree import Place, Refusal, blocks_in, search

P = ParamSpec("P")
R = TypeVar("R")


def _step(method: Callable[Concatenate[Schedule, P], R]) -> Callable[Concatenate[Schedule, P], R]:
    """Records the call in the trace, or turns its refusal into a ScheduleError."""

    @functools.wraps(method)
    def recorded(self: Schedule, /, *args: P.args, **options: P.kwargs) -> R:
        before, step = self._functions, Step(method.__name__, args, options)
        try:
            result = method(self, *args, **options)
        except Refusal as refusal:
            raise ir.ScheduleError(f"{step.call({})} {refusal.reason}", refusal.location) from None
        self._history.append((before, replace(step, result=cast(Any, result))))
        return result

    return recorded


class Schedule:
    """Rearranges the loops of a module, one checked step at a time.

    No step changes a result, beyond reordering floating-point sums and products where
    `strict_fp` is off. A refused step raises ScheduleError and leaves the schedule as it was.
    """

    def __init__(self, source: ir.Module | ir.Func) -> None:
        self._functions = {
            name: plan.plan(func).func if isinstance(func.body, ir.Region) else func
            for name, func in ir.as_module(source).items()
        }
        self._history: list[tuple[dict[str, ir.Func], Step]] = []
        self._recent_root = 0

    @property
    def mod(self) -> ir.Module:
        """The functions as they now stand, which is how `build` compiles them."""
        return ir.Module({name: replace(f, scheduled=True) for name, f in self._functions.items()})

    @property
    def trace(self) -> Trace:
        return Trace(tuple(step for _, step in self._history))

    def copy(self) -> Schedule:
        """An independent schedule with the same steps so far. Handles serve for both."""
        twin = copy.copy(self)
        twin._history = list(self._history)
        return twin

    def undo(self) -> None:
        """Takes back the last step that was not just a query."""
        if all(step.primitive.startswith("get_") for _, step in self._history):
            raise ir.ScheduleError("undo() has no step to take back")
        while True:
            self._functions, step = self._history.pop()
            if not step.primitive.startswith("get_"):
                return

    @overload
    def get(self, handle: LoopHandle) -> ir.For: ...
    @overload
    def get(self, handle: BlockHandle) -> ir.Block: ...
    def get(self, handle: Handle) -> ir.Stmt:
        """The loop or block itself, as it now stands."""
        try:
            return self._place(handle, type(handle)).path[-1]
        except Refusal as refusal:
            raise ir.ScheduleError(f"get({handle}) {refusal.reason}") from None

    def _loops_around(self, block: BlockHandle) -> list[ir.For]:
        """For recipes, which look far more often than their traces should show."""
        return self._block(block).outer_loops

    @_step
    def get_block(self, name: str, func_name: str | None = None) -> BlockHandle:
        functions = self._functions
        if func_name is None:
            func_name = next(iter(functions)) if len(functions) == 1 else "main"
        if func_name not in functions:
            raise Refusal(f"needs func_name to be one of: {', '.join(functions)}")
        self._block(BlockHandle(func_name, name))
        return BlockHandle(func_name, name)

    @_step
    def get_loops(self, block: BlockHandle) -> list[LoopHandle]:
        """The loops around the block, outermost first."""
        return [LoopHandle(block.function, loop.var) for loop in self._block(block).outer_loops]

    @_step
    def split(self, loop: LoopHandle, factors: Sequence[int | None]) -> list[LoopHandle]:
        """Nested loops of these extents. One may be None; they need not divide the loop's."""
        if not isinstance(factors, Sequence):
            raise Refusal("needs a list of factors, such as [None, 8]")
        sizes = [None if factor is None else _integer(factor) for factor in factors]
        return self._reshape(loops.split(self._loop(loop), sizes), loop)

    @_step
    def partition(self, loop: LoopHandle, limit: int, multiple: int = 1) -> list[LoopHandle]:
        """Splits the loop into even parts of at most `limit` iterations, `multiple` at a time."""
        place = self._loop(loop)
        return self._reshape(loops.partition(place, _integer(limit), _integer(multiple)), loop)

    @_step
    def fuse(self, *nested: LoopHandle) -> LoopHandle:
        return self._reshape(loops.fuse([self._loop(loop) for loop in nested]), nested[0])[0]

    @_step
    def reorder(self, *order: LoopHandle) -> None:
        self._commit(loops.reorder([self._loop(loop) for loop in order]), order[0])

    @_step
    def parallel(self, loop: LoopHandle) -> None:
        self._commit(loops.set_kind(self._loop(loop), "parallel"), loop)

    @_step
    def parallel_scatter(self, loop: LoopHandle) -> None:
        """Runs in parallel a loop whose iterations fold into the same elements.

        Each thread folds into a copy of its own, so the last bits depend on the thread count.
        """
        self._commit(loops.set_kind(self._loop(loop), "scatter"), loop)

    @_step
    def vectorize(self, loop: LoopHandle) -> None:
        self._commit(loops.set_kind(self._loop(loop), "vector"), loop)

    @_step
    def unroll(self, loop: LoopHandle) -> None:
        self._commit(loops.set_kind(self._loop(loop), "unroll"), loop)

    @_step
    def pack(self, block: BlockHandle, read_index: int, at: LoopHandle | None) -> BlockHandle:
        """Copies an operand, in each iteration of `at`, in the order that the block reads it.

        Arithmetic on that operand alone moves into the copy, which is the block returned.
        """
        place, index = self._block(block), _integer(read_index)
        return self._add(packing.pack(place, index, self._optional(at)), block)

    @_step
    def prefetch(self, block: BlockHandle, read_index: int, at: LoopHandle, distance: int) -> None:
        """Asks the cache for what a read will need `distance` iterations of `at` from now."""
        place, index = self._block(block), _integer(read_index)
        self._commit(packing.prefetch(place, index, self._loop(at), _integer(distance)), block)

    @_step
    def accumulate(self, block: BlockHandle, at: LoopHandle | None) -> BlockHandle:
        """Folds into a private tile in each iteration of `at`; returns the block that drains it."""
        return self._add(reductions.accumulate(self._block(block), self._optional(at)), block)

    @_step
    def rfactor(
        self, loop: LoopHandle, factor_axis: int = 0, *, at: LoopHandle | None = None
    ) -> BlockHandle:
        """Keeps a partial result for each iteration of a reduction loop, which becomes spatial.

        It returns the block that computes them; the original block now combines them.
        """
        place, axis = self._loop(loop), _integer(factor_axis)
        return self._add(reductions.rfactor(place, axis, self._optional(at)), loop)

    @_step
    def decompose_reduction(self, block: BlockHandle, loop: LoopHandle) -> BlockHandle:
        """Moves the block's init into a new block before `loop`."""
        return self._add(reductions.decompose_reduction(self._block(block), self._loop(loop)), loop)

    @_step
    def reverse_compute_inline(self, block: BlockHandle) -> None:
        """Folds an elementwise block into the block that stores its input."""
        self._commit(inlining.reverse_compute_inline(self._block(block)), block)

    def _commit(self, func: ir.Func, owner: Handle) -> None:
        self._functions = {**self._functions, owner.function: func}

    def _reshape(self, change: loops.Reshaped, owner: Handle) -> list[LoopHandle]:
        self._commit(change[0], owner)
        return [LoopHandle(owner.function, var) for var in change[1]]

    def _add(self, change: tuple[ir.Func, str], owner: Handle) -> BlockHandle:
        self._commit(change[0], owner)
        return BlockHandle(owner.function, change[1])

    def _loop(self, handle: LoopHandle) -> Place:
        return self._place(handle, LoopHandle)

    def _optional(self, handle: LoopHandle | None) -> Place | None:
        return None if handle is None else self._loop(handle)

    def _block(self, handle: BlockHandle) -> Place:
        return self._place(handle, BlockHandle)

    def _place(self, handle: Handle, kind: type) -> Place:
        if not isinstance(handle, Handle) or not isinstance(handle, kind):
            raise Refusal(f"needs a {'loop' if kind is LoopHandle else 'block'}, not {handle!r}")
        if handle.function not in self._functions:
            raise Refusal(f"got {handle} from another schedule")
        func = self._functions[handle.function]

        def wanted(stmt: ir.Stmt) -> bool:
            if isinstance(handle, LoopHandle):
                return isinstance(stmt, ir.For) and stmt.var is handle.var
            return isinstance(stmt, ir.Block) and stmt.name == handle.name

        # Steps come in runs on one nest, so starting there keeps long functions cheap.
        roots = func.loops
        for step in range(len(roots)):
            root = (self._recent_root + step) % len(roots)
            if path := search(roots[root : root + 1], wanted):
                self._recent_root = root
                return Place(func, path)
        if isinstance(handle, LoopHandle):
            raise Refusal(f"got loop {handle}, which no longer exists; call get_loops again")
        known = ", ".join(block.name for block in blocks_in(roots))
        raise Refusal(f'finds no block "{handle}"; the blocks are: {known}')


def _integer(value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise Refusal(f"needs a whole number, not {value!r}") from None
