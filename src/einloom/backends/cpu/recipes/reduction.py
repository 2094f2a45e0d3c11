"""Dense reductions: vectors run along whichever loop walks memory, and long ones go in chunks.

Chunks keep each running total short, which keeps sums accurate, and give the threads work when
there are few results. They depend only on the data's size, so any thread count gives equal bits.
"""

import math

from einloom import analysis, ir
from einloom.backends.cpu.recipes import elementwise, registers
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import NestLoop, limit_of, size_of
from einloom.schedule import LoopHandle

# The most terms that one lane adds up.
_LONGEST_TOTAL = 256
# Rows that are read side by side; the hardware prefetcher follows about this many streams.
# With a stride that is a power of two, more would also overflow a set of the first cache.
_STREAMS = 8
# The columns of a task's totals, which stay in the first cache.
_PANEL = 4096
# A fold of booleans is brought up to date after this many terms, and may then end early.
_STRETCH = 2048
# Partial results that no operand accounts for: the most in all, and the most for each result.
_PARTIALS, _PARTS = 1 << 18, 256


def applies(nest: Nest) -> bool:
    return bool(nest.reducing) and nest.is_dense


def schedule(nest: Nest, *, chunked: bool = True) -> None:
    pace = nest.streamed
    spatial = nest.ordered("order", nest.by_stride(nest.spatial, [*nest.writes, *pace]))
    order = [*spatial, *nest.by_stride(nest.reducing, pace)]
    nest = elementwise.aligned(nest, order, nest.by_stride(order, pace)[-1])
    if not nest.reducing:
        return
    along = registers.cheapest_vector_loop(nest, nest.loops[::-1])
    nest.reorder(*[loop.handle for loop in nest.loops if loop.reduces and loop is not along])
    if along.reduces:
        nest.reorder(along.handle)
    nest = nest.again()
    longest = _LONGEST_TOTAL * (4 * min(nest.lanes, math.ceil(along.size)) if along.reduces else 1)
    depth = limit_of(nest.reducing)
    if chunked and depth > (longest if along.reduces else 4 * _STREAMS):
        part, chunks = in_chunks(nest, longest)
        is_partial = part.block != nest.block
        _vectorise(part, along, chunks, combined_later=is_partial)
        if is_partial:
            schedule(nest.again(), chunked=chunks is None and longest**2 < depth < math.inf)
    else:
        _vectorise(nest, along, None, combined_later=False)


def in_chunks(nest: Nest, longest: int) -> tuple[Nest, LoopHandle | None]:
    """The nest of a new block that makes a partial result from each `longest` terms.

    Where those would outgrow the operands, as in a convolution, there are only as many as a cache
    holds. Each then has a loop over its chunks, which is given too. With room for none, that loop
    is in the nest's own block.
    """
    loops, inside = nest.reducing, 1.0
    while len(loops) > 1 and inside * loops[-1].limit <= longest:
        inside *= max(loops.pop().limit, 1)
    chunks, _ = nest.sch.split(loops[-1].handle, [None, max(int(longest // inside), 1)])
    parts, within = nest.fuse([*(loop.handle for loop in loops[:-1]), chunks]), None
    if not _has_room(nest, longest):
        count = min(int(_PARTIALS / max(limit_of(nest.spatial), 1)), _PARTS)
        if count < 2:
            return nest.again(), parts
        parts, within = nest.sch.split(parts, [count, None])
    spatial = [loop.handle for loop in nest.spatial]
    if spatial:
        nest.sch.reorder(parts, *spatial)
    return nest.again(nest.sch.rfactor(parts, 0, at=nest.inside)), within


def _has_room(nest: Nest, longest: int) -> bool:
    """Whether a partial result for each `longest` terms is no more than a cache or an operand."""
    if limit_of(nest.loops) <= _PARTIALS * longest:
        return True
    # Loops that each have an operand's axis to themselves have no more points than it has elements.
    every = {loop.var for loop in nest.loops}
    for element in nest.reads:
        own = [every & index.variables for index in element.indices]
        if limit_of(loop for loop in nest.loops if {loop.var} not in own) <= 2 * longest:
            return True
    points, bounds = ir.product(loop.extent for loop in nest.loops), analysis.Bounds()
    sizes = (ir.product(element.tensor.shape) for element in nest.reads)
    return any(bounds.at_most(points, size * (2 * longest)) for size in sizes)


def _vectorise(
    nest: Nest, along: NestLoop, chunks: LoopHandle | None, *, combined_later: bool
) -> None:
    if along.reduces:
        _along_terms(nest, chunks, combined_later)
    else:
        columns = next(x for x in nest.loops if x.var is along.var)
        _along_results(nest, columns, chunks, combined_later)


def _rows_streamed(nest: Nest, rows: NestLoop, terms: NestLoop) -> int:
    """How many to read side by side, where one stream would leave the last cache idle."""
    dtype, target = nest.writes[0].dtype, nest.target
    is_light = nest.accumulators == 1 and analysis.operations(*nest.values) <= 4
    is_far = size_of(nest.loops) * dtype.size > target.l2 * target.cores and not nest.inside
    is_long = terms.size * dtype.size >= 2048 and rows.size >= 4 * _STREAMS
    in_order = nest.reads and all(nest.stride(element, terms) == 1 for element in nest.reads)
    suits = is_light and is_far and is_long and in_order and dtype.kind == "float"
    return _STREAMS // len(nest.reads) if suits else 1


def _along_terms(nest: Nest, chunks: LoopHandle | None, combined_later: bool) -> None:
    sch, outer = nest.sch, [loop.handle for loop in nest.spatial]
    terms = nest.all_loops[-1]
    rows: list[LoopHandle] = []
    apart = False
    in_order = isinstance(nest.statement, ir.Reduce) and nest.statement.reducer.is_running_best
    if nest.spatial and nest.spatial[-1].size >= 4 and not in_order:
        last = nest.spatial[-1]
        # Rows go four at a time when they share an operand.
        shared = any(last.var not in e.variables and terms.var in e.variables for e in nest.reads)
        usual = 4 if shared else _rows_streamed(nest, last, terms)
        if (height := nest.choose("tile_rows", usual, (1, 2, 4, 8))) > 1:
            # The prefetcher follows long streams best, so each row is from another part.
            is_far = size_of([last, terms]) * nest.writes[0].dtype.size > nest.target.l2
            if apart := shared and is_far and not combined_later:
                row, outer[-1] = sch.split(last.handle, [height, None])
                sch.reorder(outer[-1], row)
            else:
                outer[-1], row = sch.split(last.handle, [None, height])
            rows = [row]
    at = outer[-1] if outer else nest.inside
    nest.reorder(*[loop.handle for loop in nest.all_loops if loop.reduces])
    if not combined_later:
        drain = nest.drain_at(at)
        if rows:
            (sch.unroll if apart else sch.vectorize)(sch.get_loops(drain)[-1])
    at = chunks or at
    count = max((2 if rows else 4) >> (nest.accumulators - 1).bit_length(), 1)
    count = min(count, 8 * nest.target.lanes(ir.FLOAT32) // nest.lanes)  # or they go to memory
    if nest.writes[0].dtype is ir.BOOL and terms.size > 2 * _STRETCH and not rows:
        at, within = sch.split(terms.handle, [None, _STRETCH])
        terms = nest.again().loop(within)
    if in_order:  # only a vector loop itself can tell which lane's zero came first
        sch.vectorize(terms.handle)
    else:
        registers.fold_in_lanes(nest, terms, at, count, rows)
    nest.share_out(outer)


def _along_results(
    nest: Nest, columns: NestLoop, chunks: LoopHandle | None, combined_later: bool
) -> None:
    sch, budget = nest.sch, max(nest.target.vector_registers // 4 // nest.accumulators, 1)
    outer = [loop.handle for loop in nest.spatial if loop is not columns]
    terms = [loop.handle for loop in nest.reducing]
    tiles, *tile = registers.split_into_registers(nest, columns, budget)
    tile_width = budget * nest.lanes
    if combined_later and terms and not chunks and columns.size > tile_width:
        # A tile goes down a few rows only, so that each row is read from left to right.
        panels, tiles = sch.split(tiles, [None, math.ceil(min(_PANEL, columns.size) / tile_width)])
        bands, terms[-1] = sch.split(terms[-1], [None, nest.about("streams", _STREAMS)])
        outer.append(panels)
        nest.reorder(*outer, *terms[:-1], bands, tiles, terms[-1], *tile)
    else:
        outer.append(tiles)
        nest.reorder(*outer, *terms, *tile)
    drain = sch.accumulate(nest.block, tiles) if combined_later else nest.drain_at(tiles)
    if chunks:
        registers.fill_registers(nest, sch.accumulate(nest.block, chunks), 2)
    registers.fill_registers(nest, nest.block, 2)
    registers.fill_registers(nest, drain, 2)
    nest.share_out(outer)
