"""Nests over sparse levels: rows go to threads, and vectors run along dense loops or entries."""

import math
from contextlib import suppress

from einloom import ir
from einloom.backends.cpu.codegen.near_gathers import MOST_NEIGHBOURS
from einloom.backends.cpu.recipes import registers
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import NestLoop, limit, limit_of
from einloom.schedule import BlockHandle, LoopHandle

# Entries ahead at which a gathered row is fetched: one memory latency, with some to spare.
_PREFETCH_DISTANCE = 16
# A reduction to a few results is made in this many parts, whatever the number of threads.
_PARTS = 256
# The shortest typical row for which gathering in vectors beats a scalar loop.
_GATHERED_ROW = 12
# Without AVX-512's gathers, a row of this length is summed in several scalars.
_UNROLLED_ROW, _TOTALS = 32, 4


def applies(nest: Nest) -> bool:
    return not nest.is_dense or nest.func.assembles(nest.writes[0].tensor)


def schedule(nest: Nest) -> None:
    sch = nest.sch
    if nest.func.assembles(nest.writes[0].tensor):
        return  # lowering counts and fills the rows, and shares them out as it does
    sch.get_loops(nest.block)
    nest = _free_loops_innermost(nest)
    rows = nest.loops[0]
    few_results = limit_of(nest.spatial) <= _PARTS
    has_rows = not rows.merges and len(nest.loops) > 1
    if rows.reduces and has_rows and few_results and nest.worth_threads:
        parts, _ = sch.split(rows.handle, [_PARTS, None])
        nest = nest.again(sch.rfactor(parts, 0))
        rows = nest.loops[0]
    _vectorise(nest)
    if rows.reduces and (now := nest.again().loops) and not now[0].reduces:
        rows = now[0]  # dense results have moved outside the entries, as with diagonals
    if nest.worth_threads:
        _share_out(nest, rows.handle)


def _free_loops_innermost(nest: Nest) -> Nest:
    """Each stored entry is then read once, for all the dense work that it takes part in."""
    free = [loop for loop in nest.loops if nest.is_free(loop)]
    bound = [loop for loop in nest.loops if loop not in free]
    # Where nothing sparse can be shared out, a dense loop stays outermost.
    if bound[0].merges and nest.loops[0] in free and len(free) > 1:
        bound.insert(0, free.pop(0))
    inner = nest.ordered("order", nest.by_stride(free, nest.reads))
    nest.reorder(*[loop.handle for loop in (*bound, *inner)])
    return nest.again()


def _share_out(nest: Nest, rows: LoopHandle) -> None:
    try:
        nest.sch.parallel(rows)
    except ir.ScheduleError:
        with suppress(ir.ScheduleError):
            nest.sch.parallel_scatter(rows)


def _vectorise(nest: Nest) -> None:
    free = [loop for loop in nest.loops[1:] if nest.is_free(loop)]
    if not free:
        _along_entries(nest)
        return
    along = registers.cheapest_vector_loop(nest, free[::-1])
    entries = [loop for loop in nest.loops if loop.is_sparse][-1]
    at, rows = _results_outside_terms(nest, [loop for loop in free if loop is not along], along)
    block = _along_terms(nest, along, at, rows) if along.reduces else _along_row(nest, along, rows)
    if block is not None and not entries.merges:
        _prefetch_rows(nest.again(block), entries, along)
        if along.reduces:
            _hold_own_rows(nest.again(block), entries, along)


def _results_outside_terms(
    nest: Nest, free: list[NestLoop], along: NestLoop
) -> tuple[LoopHandle | None, list[LoopHandle]]:
    """Orders the loops as results, then terms, then `along`. Gives the last loop over results,
    and a short one, such as the rows of a block, that is better unrolled among the terms."""
    bound = [loop for loop in nest.loops if loop not in free and loop is not along]
    results = max((n + 1 for n, loop in enumerate(bound) if not loop.reduces), default=0)
    spatial = [loop for loop in free if not loop.reduces]
    short = [loop for loop in spatial if (ir.constant(loop.extent) or 9) <= 8][-1:]
    short = short if short and nest.whether("unroll_rows", True) else []
    outer = [*bound[:results], *(loop for loop in spatial if loop not in short)]
    terms = [*bound[results:], *(loop for loop in free if loop.reduces)]
    nest.reorder(*[loop.handle for loop in (*outer, *terms, *short, along)])
    return (outer[-1].handle if outer else None), [loop.handle for loop in short]


def _along_terms(
    nest: Nest, terms: NestLoop, at: LoopHandle | None, rows: list[LoopHandle]
) -> BlockHandle:
    nest.drain_at(at)
    return registers.fold_in_lanes(nest, terms, at, 1 if rows else 2, rows)


def _along_row(nest: Nest, row: NestLoop, rows: list[LoopHandle]) -> BlockHandle | None:
    """Keeps a stretch of the dense output row in registers while the entries go by."""
    loops = [x for x in nest.again().loops if x.handle not in (row.handle, *rows)]
    results = max((n + 1 for n, loop in enumerate(loops) if not loop.reduces), default=0)
    terms = [loop.handle for loop in loops[results:]]
    if not terms:
        nest.sch.vectorize(row.handle)
        return nest.block
    height = math.prod(int(x.size) for x in nest.loops if x.handle in rows) * nest.accumulators
    budget = max(min(nest.target.vector_registers * 3 // 4 // height, 8), 1)
    tiles, *tile = registers.split_into_registers(nest, row, budget)
    nest.reorder(tiles, *terms, *rows, *tile)
    drain = nest.drain_at(tiles)
    registers.fill_registers(nest, nest.block, len(rows) + 2)
    registers.fill_registers(nest, drain, len(rows) + 2)
    return nest.block


def _along_entries(nest: Nest) -> None:
    entries = nest.loops[-1]
    gathers = nest.load_cost(entries, nest.reads) > len(nest.reads)
    searches = any(e.tensor.is_sparse and nest.stride(e, entries) > 1 for e in nest.reads)
    in_vectors = not entries.merges and not searches and nest.target.has_masks
    if not entries.reduces:
        if in_vectors and len(nest.loops) > 1 and nest.stride(nest.writes[0], entries) == 1:
            nest.sch.vectorize(entries.handle)
        return
    results = [loop for loop in nest.loops if not loop.reduces]
    at = results[-1].handle if results else None
    nest.drain_at(at)
    long = entries.size >= (_GATHERED_ROW if gathers else 2)
    pays = long and (nest.target.cheap_masks or not gathers or _picks_neighbours(nest))
    if in_vectors and _ignores_rows(nest):
        nest.sch.vectorize(entries.handle)  # lowering joins the rows into one long loop
    elif in_vectors and nest.whether("vector_entries", pays):
        registers.fold_in_lanes(nest, entries, at, 1)
    elif not (entries.merges or searches) and nest.whether("turns", entries.size >= _UNROLLED_ROW):
        _fold_in_turn(nest, entries, at)
    elif len(nest.reducing) > 1 and nest.loops[-2].reduces:
        nest.sch.accumulate(nest.block, nest.loops[-2].handle)


def _picks_neighbours(nest: Nest) -> bool:
    """Whether the entries come in groups so narrow that shuffles replace their gathers."""
    formats = (e.tensor.format for e in nest.reads)
    ratios = (format.tree[-1].traits.ratio for format in formats if format)
    return any(ratio and ratio[0] in (1, 2, 4) and ratio[1] <= MOST_NEIGHBOURS for ratio in ratios)


def _ignores_rows(nest: Nest) -> bool:
    """Whether one total takes the entries of many rows, and reads nothing but their values."""
    *outer, entries = nest.loops
    rows = [loop for loop in outer[-1:] if loop.reduces]
    only_values = all(e.tensor.is_sparse and nest.stride(e, entries) == 1 for e in nest.reads)
    return only_values and any(all(nest.stride(e, x) == 0 for e in nest.reads) for x in rows)


def _fold_in_turn(nest: Nest, entries: NestLoop, at: LoopHandle | None) -> None:
    """Several scalar totals take turns, so that no addition waits for the one before."""
    _, turns = nest.sch.split(entries.handle, [None, _TOTALS])
    partial = nest.sch.rfactor(turns, -1, at=at)
    for block in (partial, nest.block):
        nest.sch.unroll(nest.sch.get_loops(block)[-1])


def _hold_own_rows(nest: Nest, entries: NestLoop, along: NestLoop) -> None:
    """A dense row that every entry of a sparse row meets stays in registers while they go by."""
    loops = [loop.handle for loop in nest.all_loops]
    depth, room = loops.index(entries.handle), nest.lanes * nest.target.vector_registers // 2
    own = [
        index
        for index, element in enumerate(nest.reads)
        if not element.tensor.is_sparse and nest.stride(element, entries) == 0
        if nest.all_loops[-1].var in element.variables
    ]
    fits = along.limit <= room and len(loops) - depth == 3 and entries.size >= 2
    if depth and own and fits and nest.whether("hold_row", True):
        with suppress(ir.ScheduleError):
            registers.fill_registers(nest, nest.sch.pack(nest.block, own[0], loops[depth - 1]), 2)


def _prefetch_rows(nest: Nest, entries: NestLoop, along: NestLoop) -> None:
    """Asks early for the dense rows that coordinates pick out of an array too large to cache."""
    for index, element in [*enumerate(nest.reads), (-1, nest.writes[-1])]:
        tensor = element.tensor
        picked = not tensor.is_sparse and nest.stride(element, entries) == math.inf
        size = math.prod(map(limit, tensor.shape)) * tensor.dtype.size
        usual = _PREFETCH_DISTANCE if size > nest.target.l2 and along.size >= 4 else 0
        if picked and (distance := nest.choose("prefetch", usual, (0, 4, 8, 16, 32))):
            with suppress(ir.ScheduleError):
                nest.sch.prefetch(nest.block, index, entries.handle, distance)
