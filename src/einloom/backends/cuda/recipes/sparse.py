"""Nests over sparse levels: a team of threads for each row, along a dense loop or else the entries.

Where rows fold into the same results, as in a product with a transpose, the folds are atomic.
A long row is cut into pieces, each for a team of its own, so that no team has many entries.
"""

from contextlib import suppress

from einloom import ir
from einloom.backends.cuda.recipes.threads import (
    Nest,
    across_lanes,
    bind_teams,
    cut_into_teams,
    gathers,
    handles,
    over_threads,
    power_of_two,
)
from einloom.backends.nests import NestLoop, limit, limit_of
from einloom.schedule import BlockHandle, LoopHandle

_PARTS = 2048  # that a reduction to a few results is made in
_FEW_RESULTS = 256
_LEAST_LANES = 4  # along a dense loop
# The entries of a piece: if a team goes through them one by one, and if its threads share them.
PIECE, SHARED_PIECE = 256, 1024


def applies(nest: Nest) -> bool:
    return not nest.is_dense and not nest.loops[0].merges


def long_rows(nest: Nest) -> NestLoop | None:
    """The loop over each row's entries, if it can have more than a piece."""
    entries = next((loop for loop in nest.loops[1:] if loop.is_sparse), None)
    if entries is None or not isinstance(start := entries.node.domain.start, ir.Position):
        return None
    is_long = limit(start.tensor.level_extents[len(start.path)]) > PIECE
    return entries if is_long and nest.loops[0].var in start.variables else None


def schedule(nest: Nest) -> list[BlockHandle]:
    sch, left = nest.sch, []
    free = [loop for loop in nest.loops if nest.is_free(loop)]
    nest.reorder(
        *handles([*[x for x in nest.loops if x not in free], *nest.by_stride(free, nest.reads)])
    )
    nest = nest.again()
    if nest.loops[0].reduces and nest.node.init and limit_of(nest.spatial) <= _FEW_RESULTS:
        count = max(power_of_two(nest.loops[0].size / (1 if nest.loops[1:] else 256), _PARTS), 2)
        parts, _ = sch.split(nest.loops[0].handle, [count, None])
        nest, left = nest.again(sch.rfactor(parts, 0)), [nest.block]
    rows, along = nest.loops[0], _lane_loop(nest)
    if along is None:
        over_threads(sch, rows.handle, rows.size)
        return left
    lanes = _lanes(along)
    teams, entries = cut_into_teams(sch, rows.handle, lanes), long_rows(nest)
    spread, pieces = along.handle, None
    if entries is along:
        pieces, spread = sch.split(spread, [None, SHARED_PIECE])
    share = _along_terms if along.reduces else _along_results
    threads = share(nest, along, spread, lanes, teams[-1])
    if entries and not pieces:
        pieces, _ = sch.split(entries.handle, [None, PIECE])
    bind_teams(sch, teams)
    sch.bind(threads, "threadIdx.x")
    if pieces:
        with suppress(ir.ScheduleError):
            sch.bind(pieces, "blockIdx.y")
    return left


def _lanes(along: NestLoop) -> int:
    """Most rows are short, and a team must meet once for each total. Eight fill a sector."""
    most = 8 if along.is_sparse else max(power_of_two(along.size / 8, 32), 8)
    return max(power_of_two(along.size, most if along.reduces or along.is_sparse else 32), 2)


def _lane_loop(nest: Nest) -> NestLoop | None:
    free = [loop for loop in nest.loops[1:] if nest.is_free(loop) and loop.size >= _LEAST_LANES]
    if free:
        return min(free[::-1], key=lambda loop: gathers(nest, loop))
    entries = [loop for loop in nest.loops[1:] if not nest.is_free(loop)]
    return entries[-1] if entries and not entries[-1].merges else None


def _along_terms(
    nest: Nest, along: NestLoop, spread: LoopHandle, lanes: int, rows: LoopHandle
) -> LoopHandle:
    """The threads meet once for each result."""
    threads = across_lanes(nest.sch, spread, lanes)
    if not nest.loops[0].reduces:
        results = nest.loops[: nest.loops.index(nest.reducing[0])]
        nest.drain_at(results[-1].handle if results[1:] else rows)
    return threads


def _along_results(
    nest: Nest, along: NestLoop, spread: LoopHandle, lanes: int, rows: LoopHandle
) -> LoopHandle:
    """Each thread keeps its result in a register while the row's entries go by."""
    if not (nest.is_free(along) and nest.reducing) or nest.loops[0].reduces:
        return across_lanes(nest.sch, spread, lanes)
    turns, threads = nest.sch.split(along.handle, [None, lanes])
    terms = nest.loops[nest.loops.index(nest.reducing[0]) :]
    nest.reorder(threads, turns, *handles([loop for loop in terms if loop is not along]))
    nest.drain_at(turns)
    return threads
