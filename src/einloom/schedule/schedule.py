"""The Schedule: each primitive's arguments and results, around the function that does its work."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from einloom import analysis, ir
from einloom.schedule import (
    blockizing,
    blocks,
    buffer_indices,
    caching,
    distribution,
    expansion,
    inlining,
    integer_tiles,
    layouts,
    merging,
    moving,
    packing,
    reductions,
    reshaping,
    sampling,
    tiling,
)
from einloom.schedule.formulas import Formula, as_formula, index_from
from einloom.schedule.index_map import IndexMap
from einloom.schedule.sparse import with_sparse_domains
from einloom.schedule.state import BlockHandle, LoopHandle, Recorder, ValueHandle, loops_of, step
from einloom.schedule.tree import Place, Refusal, blocks_in, blocks_under, integer, listed, located

if TYPE_CHECKING:
    from einloom.schedule.patterns import Pattern

Block = BlockHandle | str
Buffer = int | str | tuple[str, int] | ir.Tensor
Number = int | ValueHandle

# What `sample_compute_location` gives in place of a loop.
_NO_LOOP = {sampling.AT_ROOT: ir.Var("root"), sampling.INLINED: ir.Var("inline")}


class Schedule(Recorder):
    """Rearranges the loops of a module, one checked step at a time.

    No step changes a result, beyond reordering floating-point sums and products where
    `strict_fp` is off. A refused step raises ScheduleError and leaves the schedule as it was.
    A block can be given by its name. Loops of one iteration are always kept, so
    `preserve_unit_iters` changes nothing.
    """

    @step
    def work_on(self, func_name: str) -> None:
        """Chooses the function in which blocks are looked up by name."""
        self._working_on = self._function(func_name)

    @step
    def get_block(self, name: str, func_name: str | None = None) -> BlockHandle:
        function = self._function_with(name) if func_name is None else self._function(func_name)
        return BlockHandle(function, self._search(function, str(name)).block.name)

    @step
    def get_loops(self, block: Block) -> list[LoopHandle]:
        """The loops around the block, outermost first. For "root", those with no block inside."""
        place = self._block(block)
        return [LoopHandle(self._name_of(place), loop.var) for loop in loops_of(place)]

    @step
    def get_child_blocks(self, block_or_loop: Block | LoopHandle) -> list[BlockHandle]:
        place = self._place(block_or_loop)
        return self._handles(place, [inner.block for inner in blocks_under(place)])

    @step
    def get_producers(self, block: Block) -> list[BlockHandle]:
        place = self._block(block)
        return self._handles(place, blocks.related(place, producers=True))

    @step
    def get_consumers(self, block: Block) -> list[BlockHandle]:
        place = self._block(block)
        return self._handles(place, blocks.related(place, producers=False))

    @step
    def get_output_blocks(self, scope_block: Block) -> list[BlockHandle]:
        """The blocks inside this one that write something which outlives it."""
        place = self._block(scope_block)
        lasting = set(buffer_indices.buffers_of(place.block, "write"))
        inner = blocks_in(place.block.body)
        return self._handles(place, [b for b in inner if lasting & analysis.written((b,))])

    @step
    def split(
        self,
        loop: LoopHandle,
        factors: Sequence[Number | Formula | ir.Expr | None],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopHandle]:
        """Nested loops of these extents. One may be None; they need not divide the loop's.

        A factor may be a formula of the function's sizes. Where that is below 1, it counts as 1.
        """
        place, given = self._loop(loop), listed(factors, "[None, 8]")
        formulas = list(map(as_formula, given))
        if any(map(operator.is_not, formulas, given)):
            self._settled["factors"] = formulas

        def size(factor: Any) -> ir.Expr:
            is_text = isinstance(factor, str)
            return index_from(factor, place.func, []) if is_text else ir.as_index(integer(factor))

        sizes = [None if each is None else size(each) for each in formulas]
        return self._with_loops(reshaping.split(place, sizes, disable_predication), place)

    @step
    def partition(self, loop: LoopHandle, limit: Number, multiple: Number = 1) -> list[LoopHandle]:
        """Splits the loop into even parts of at most `limit` iterations, `multiple` at a time."""
        place = self._loop(loop)
        return self._with_loops(
            reshaping.partition(place, integer(limit), integer(multiple)), place
        )

    @step
    def fuse(self, *nested: LoopHandle, preserve_unit_iters: bool = True) -> LoopHandle:
        places = self._together(*map(self._loop, nested))
        return self._with_loops(reshaping.fuse(places), places[0])[0]

    @step
    def merge(self, *siblings: LoopHandle) -> LoopHandle:
        """One loop that runs the bodies of these, which have the same range, one after another."""
        places = self._together(*map(self._loop, siblings))
        return self._with_loops(merging.merge(places), places[0])[0]

    @step
    def reorder(self, *order: LoopHandle) -> None:
        places = self._together(*map(self._loop, order))
        self._commit(with_sparse_domains(reshaping.reorder(places)), places[0])

    @step
    def distribute(self, loop: LoopHandle, *apart: Block) -> list[LoopHandle]:
        """A copy of the loop for each set of statements that can run apart from the rest.

        Given blocks, it parts only those from the others. The first copy is the loop itself.
        """
        place, *inside = self._together(self._loop(loop), *map(self._inner, apart))
        return self._with_loops(distribution.distribute(place, inside), place)

    @step
    def peel(self, loop: LoopHandle, at: Formula) -> list[LoopHandle]:
        """Two loops, cut after `at` iterations (from the end, if negative) or at a formula's value.

        The first is the loop itself, and the second has copies of its blocks.
        """
        place = self._loop(loop)
        return self._with_loops(distribution.peel(place, at), place)

    @step
    def specialize_strides(self, loop: LoopHandle) -> list[LoopHandle]:
        """Two versions: a copy for calls whose innermost strides are all 1, and the loop itself."""
        place = self._loop(loop)
        return self._with_loops(distribution.specialize_strides(place), place)

    @step
    def expand_scalar(self, block: Block, loop: LoopHandle) -> None:
        """Gives each of the loop's iterations a cell of the scalar or array that a block sets."""
        place, around = self._together(self._inner(block), self._loop(loop))
        self._commit(expansion.expand_scalar(place, around), place)

    @step
    def skew(self, loop: LoopHandle, outer: LoopHandle, factor: Number = 1) -> LoopHandle:
        """A loop over `loop + factor * outer`. Nothing moves until it is reordered or tiled."""
        place, around = self._together(self._loop(loop), self._loop(outer))
        return self._with_loops(tiling.skew(place, around, integer(factor)), place)[0]

    @step
    def tile(
        self, loop: LoopHandle, size: Number, by: Formula | Mapping[str, Formula] | None = None
    ) -> LoopHandle:
        """A new loop around this one, whose turn `n` runs the instances with `by // size == n`.

        `by` is a formula of the loops, or one for each block's name; by default, the loop itself.
        The loops inside keep their handles, and get tight bounds.
        """
        place = self._loop(loop)
        return self._with_loops(tiling.tile(place, integer(size), by), place)[0]

    @step
    def widen(self, loop: LoopHandle) -> list[LoopHandle]:
        """Makes the perfect nest from here down a box that starts at 0, and guards its blocks."""
        place = self._loop(loop)
        return self._with_loops(tiling.widen(place), place)

    @step
    def add_unit_loop(self, block_or_loop: Block | LoopHandle) -> LoopHandle:
        given = block_or_loop
        place = self._loop(given) if isinstance(given, LoopHandle) else self._inner(given)
        return self._with_loops(reshaping.add_unit_loop(place), place)[0]

    @step
    def parallel(self, loop: LoopHandle) -> None:
        self._mark(loop, "parallel")

    @step
    def parallel_scatter(self, loop: LoopHandle) -> None:
        """Runs in parallel a loop whose iterations fold into the same elements.

        Each thread folds into a copy of its own, so the last bits depend on the thread count.
        """
        self._mark(loop, "scatter")

    @step
    def vectorize(self, loop: LoopHandle) -> None:
        self._mark(loop, "vector")

    @step
    def narrow_gathers(self, loop: LoopHandle) -> None:
        """A vector loop gathers and scatters by 32-bit offsets, in arrays that are small enough."""
        place = self._loop(loop)
        if place.loop.kind != "vector":
            raise Refusal(f"needs a vector loop, and {loop} is {place.loop.kind}")
        self._commit(blocks.annotated(place, *reshaping.NARROW_GATHERS), place)

    @step
    def unroll(self, loop: LoopHandle) -> None:
        self._mark(loop, "unroll")

    @step
    def bind(self, loop: LoopHandle, thread_axis: str) -> None:
        """Has an axis of a GPU run the loop. Such a function can't be built for a CPU."""
        if not str(thread_axis).startswith(("blockIdx.", "threadIdx.", "vthread", "cthread")):
            raise Refusal('needs an axis such as "blockIdx.x", "threadIdx.x" or "vthread.x"')
        self._mark(loop, "thread", thread_axis)

    @step
    def cache_read(
        self,
        block: Block,
        read_buffer_index: Buffer,
        storage_scope: str,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> BlockHandle:
        """Has the buffer's readers, or just `consumer_blocks`, read a new block's copy."""
        place, *consumers = self._with_consumers(block, consumer_blocks)
        tensor, _ = buffer_indices.buffer_of(place.block, read_buffer_index, "read")
        change = caching.cache_read(place, tensor, storage_scope, consumers)
        return self._with_block(change, place, recheck=True)

    @step
    def cache_write(
        self,
        block: Block,
        write_buffer_index: Buffer,
        storage_scope: str,
        consumer_blocks: Sequence[Block] | None = None,
    ) -> BlockHandle:
        """Has the block write a new buffer, which the block returned copies to the real one."""
        place, *consumers = self._with_consumers(block, consumer_blocks)
        tensor, _ = buffer_indices.buffer_of(place.block, write_buffer_index, "write")
        change = caching.cache_write(place, tensor, storage_scope, consumers)
        return self._with_block(change, place, recheck=True)

    @step
    def reindex(self, block: Block, buffer: Buffer) -> BlockHandle:
        """Goes through a copy of the buffer that the block's axes index directly."""
        place = self._inner(block)
        change = caching.reindex(place, *buffer_indices.buffer_of(place.block, buffer))
        return self._with_block(change, place, recheck=True)

    @step
    def pack(self, block: Block, read_index: int, at: LoopHandle | None) -> BlockHandle:
        """Copies an operand, in each iteration of `at`, in the order that the block reads it.

        Arithmetic on that operand alone moves into the copy, which is the block returned.
        """
        place = self._inner(block)
        return self._with_block(packing.pack(place, integer(read_index), self._at(at)), place)

    @step
    def narrow(self, block: Block, dtype: str) -> None:
        """Keeps the block's temporary in a narrower type, which its values must fit."""
        place = self._inner(block)
        self._commit(integer_tiles.narrow(place, dtype), place)

    @step
    def pad_products(self, block: Block) -> None:
        """Drops the guards of a sum of packed products, by padding the factors with zeros."""
        place = self._inner(block)
        self._commit(integer_tiles.pad_products(place), place)

    @step
    def prefetch(self, block: Block, read_index: int, at: LoopHandle, distance: Number) -> None:
        """Asks the cache for what a read will need `distance` iterations of `at` from now.

        An index of -1 stands for the element that the block writes.
        """
        place, position = self._inner(block), integer(read_index)
        self._commit(packing.prefetch(place, position, self._loop(at), integer(distance)), place)

    @step
    def prefetch_next(self, block: Block, read_index: int, at: LoopHandle) -> None:
        """In each iteration of `at`, prefetches as much of an operand as that iteration reads, from
        the memory that follows it, a little in each step of the serial loops inside. Of unrolled
        rows that have gaps between them, it prefetches the next iteration's."""
        place, position = self._inner(block), integer(read_index)
        self._commit(packing.prefetch_next(place, position, self._loop(at)), place)

    @step
    def prefetch_along(
        self, block: Block, read_index: int, buffer: str, at: LoopHandle, distance: Number
    ) -> None:
        """Beside each such read, prefetches the element of `buffer` that its indices will name
        `distance` iterations of `at` from now. The transfers then overlap the block's work."""
        place, position, ahead = self._inner(block), integer(read_index), integer(distance)
        self._commit(packing.prefetch_along(place, position, buffer, self._loop(at), ahead), place)

    @step
    def accumulate(self, block: Block, at: LoopHandle | None) -> BlockHandle:
        """Folds into a private tile in each iteration of `at`; returns the block that drains it."""
        place = self._inner(block)
        return self._with_block(reductions.accumulate(place, self._at(at)), place)

    @step
    def compute_at(
        self, block: Block, loop: LoopHandle, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Moves a producer into its consumers' loop, to make there just what an iteration reads."""
        place = self._inner(block)
        if isinstance(loop, LoopHandle) and loop.var in _NO_LOOP.values():
            inlined = loop.var is _NO_LOOP[sampling.INLINED]
            func = inlining.compute_inline(place) if inlined else place.func
        else:
            _, at = self._together(place, self._loop(loop))
            func = moving.compute_at(place, at, preserve_unit_loops, integer(index))
        self._commit(func, place, recheck=True)

    @step
    def reverse_compute_at(
        self, block: Block, loop: LoopHandle, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Moves a consumer into its producer's loop, to use there what an iteration completes."""
        place, at = self._together(self._inner(block), self._loop(loop))
        func = moving.reverse_compute_at(place, at, preserve_unit_loops, integer(index))
        self._commit(func, place, recheck=True)

    @step
    def compute_inline(self, block: Block) -> None:
        """Has each reader of a temporary compute the value that this block would store."""
        place = self._inner(block)
        self._commit(inlining.compute_inline(place), place, recheck=True)

    @step
    def reverse_compute_inline(self, block: Block) -> None:
        """Folds an elementwise block into the block that stores its input.

        One that only moves elements, as a transpose does, may also be folded into a reduction.
        """
        place = self._inner(block)
        self._commit(inlining.reverse_compute_inline(place), place)

    @step
    def decompose_reduction(self, block: Block, loop: LoopHandle) -> BlockHandle:
        """Moves the init into a new block before `loop`. The rest is renamed `<name>_update`."""
        place = self._inner(block)
        func, start, update = reductions.decompose_reduction(place, self._loop(loop))
        result = self._with_block((func, start), place)
        old = BlockHandle(result.function, place.block.name)
        renamed = {h: update if n == old.name else n for h, n in self._state.renamed.items()}
        self._state = replace(self._state, renamed={**renamed, old: update})
        return result

    @step
    def rfactor(
        self, loop: LoopHandle, factor_axis: int = 0, *, at: LoopHandle | None = None
    ) -> BlockHandle:
        """Keeps a partial result for each iteration of a reduction loop, which becomes spatial.

        It returns the block that computes them; the original block now combines them.
        """
        place = self._loop(loop)
        if not self._is_automatic and (freed := reductions.freed_for_rfactor(place)):
            self._commit(freed, place)
            place = self._loop(loop)
        return self._with_block(
            reductions.rfactor(place, integer(factor_axis), self._at(at)), place
        )

    @step
    def blockize(
        self, target: LoopHandle | Sequence[Block], preserve_unit_iters: bool = True
    ) -> BlockHandle:
        """Makes one block of a loop, or of several blocks that follow each other."""
        if isinstance(target, LoopHandle):
            place = self._loop(target)
            return self._with_block(blockizing.blockize(place), place, recheck=True)
        places = self._together(*map(self._inner, listed(target, '["B", "C"], or a loop')))
        return self._with_block(blockizing.enclose(places), places[0])

    @step
    def tensorize(
        self,
        block_or_loop: Block | LoopHandle,
        tensor_intrin: Pattern | str,
        preserve_unit_iters: bool = True,
    ) -> None:
        """Calls a pattern's implementation in place of a nest that equals its description."""
        from einloom.schedule import patterns, tensorizing

        place, routine = self._place(block_or_loop), patterns.routine_of(tensor_intrin)
        if routine is None:
            raise Refusal("needs a Pattern, or the name of a registered or built-in one")
        self._settled = {} if isinstance(tensor_intrin, str) else {"tensor_intrin": routine.name}
        self._commit(tensorizing.tensorize(place, routine), place)

    @step
    def transform_layout(
        self,
        block: Block,
        buffer: Buffer,
        index_map: IndexMap | Callable[..., Any],
        pad_value: float | None = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        """Moves each element of the buffer. For a parameter, callers must pass the new layout."""
        place = self._block(block)
        tensor, _ = buffer_indices.buffer_of(place.block, buffer)
        moves = self._settled["index_map"] = IndexMap.of(index_map, tensor.rank)
        self._commit(layouts.transform_layout(place, tensor, moves, pad_value), place)

    @step
    def transform_block_layout(
        self, block: Block, index_map: IndexMap | Callable[..., Any]
    ) -> None:
        """Gives the block new axes, which the map makes of its old ones, and a loop for each."""
        place = self._inner(block)
        moves = self._settled["index_map"] = IndexMap.of(index_map, len(place.block.axes))
        self._commit(layouts.transform_block_layout(place, moves), place)

    @step
    def set_axis_separator(
        self, block: Block, buffer: Buffer, axis_separators: Sequence[int] | None
    ) -> None:
        place, separators = self._block(block), listed(axis_separators or [], "[1]")
        tensor, _ = buffer_indices.buffer_of(place.block, buffer)
        func = layouts.set_axis_separator(place.func, tensor, list(map(integer, separators)))
        self._commit(func, place)

    @step
    def set_scope(self, block: Block, buffer_index: Buffer, storage_scope: str) -> None:
        place = self._inner(block)
        self._commit(layouts.set_scope(place, buffer_index, storage_scope), place)

    @step
    def storage_align(
        self, block: Block, buffer_index: Buffer, axis: int, factor: int, offset: int
    ) -> None:
        """Pads a temporary so that the stride of `axis` is `offset`, modulo `factor`."""
        place, numbers = self._inner(block), map(integer, (axis, factor, offset))
        self._commit(layouts.storage_align(place, buffer_index, *numbers), place)

    @step
    def annotate(self, block_or_loop: Block | LoopHandle, ann_key: str, ann_val: Any) -> None:
        place = self._place(block_or_loop)
        if ann_val is None:
            raise Refusal("needs a value")
        self._commit(blocks.annotated(place, ann_key, ann_val), place)

    @step
    def unannotate(self, block_or_loop: Block | LoopHandle, ann_key: str) -> None:
        place = self._place(block_or_loop)
        self._commit(blocks.annotated(place, ann_key, None), place)

    @step
    def enter_postproc(self) -> None:
        """Marks where a trace is cut by `remove_postproc`."""

    @step
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> ValueHandle:
        values, weights = (
            list(map(integer, listed(candidates, "[4, 8]"))),
            listed(probs, "[0.5, 0.5]"),
        )
        given = None if decision is None else integer(decision)
        chosen = sampling.categorical(self._random(), len(values), weights, given)
        self._settled["decision"] = chosen
        return ValueHandle(values[chosen])

    @step
    def sample_perfect_tile(
        self,
        loop: LoopHandle,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int] | None = None,
    ) -> list[ValueHandle | None]:
        """`n` factors for `split`, whose product is the extent. For a symbolic one, None leads."""
        given = None if decision is None else list(map(integer, listed(decision, "[4, 8]")))
        limits = integer(n), integer(max_innermost_factor)
        chosen = sampling.perfect_tile(self._random(), self._loop(loop).loop, *limits, given)
        self._settled["decision"] = chosen
        return [None if factor < 0 else ValueHandle(factor) for factor in chosen]

    @step
    def sample_compute_location(self, block: Block, decision: int | None = None) -> LoopHandle:
        """A place for `compute_at`: a loop of the first consumer, where it is now, or inlined."""
        place = self._inner(block)
        consumers = blocks.related(place, producers=False)
        around = located(place.func, consumers[0].name).outer_loops if consumers else []
        choices = [located(place.func, loop.var) for loop in around]

        def fits(choice: int) -> object:
            if choice < 0:
                return choice == sampling.AT_ROOT or inlining.compute_inline(place)
            return moving.compute_at(place, choices[choice], False, -1)

        given = None if decision is None else integer(decision)
        chosen = sampling.compute_location(self._random(), choices, fits, given)
        self._settled["decision"] = chosen
        return LoopHandle(self._name_of(place), _NO_LOOP.get(chosen) or around[chosen].var)

    def _function(self, name: str) -> str:
        functions = self._state.functions
        if name == "main" and len(functions) == 1:
            return next(iter(functions))
        if not isinstance(name, str) or name not in functions:
            raise Refusal(f"needs func_name to be one of: {', '.join(functions)}")
        return name

    def _at(self, handle: LoopHandle | None) -> Place | None:
        return None if handle is None else self._loop(handle)

    def _with_consumers(self, block: Block, consumers: Sequence[Block] | None) -> list[Place]:
        return self._together(*map(self._inner, [block, *listed(consumers or [], '["C"]')]))

    def _mark(self, loop: LoopHandle, kind: ir.LoopKind, thread: str | None = None) -> None:
        place = self._loop(loop)
        self._commit(reshaping.set_kind(place, kind, thread), place)

    def _handles(self, place: Place, found: Sequence[ir.Block]) -> list[BlockHandle]:
        return [BlockHandle(self._name_of(place), block.name) for block in found]

    def _with_loops(self, change: reshaping.Reshaped, place: Place) -> list[LoopHandle]:
        function = self._commit(change[0], place)
        return [LoopHandle(function, var) for var in change[1]]

    def _with_block(
        self, change: tuple[ir.Func, str], place: Place, recheck: bool = False
    ) -> BlockHandle:
        return BlockHandle(self._commit(change[0], place, recheck), change[1])
