"""Nests over sparse levels: a team of threads for each row, along a dense loop or else the entries.

Where rows fold into the same results, as in a product with a transpose, the folds are atomic.
"""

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
from einloom.backends.nests import NestLoop, limit_of
from einloom.schedule import BlockHandle, LoopHandle

_PARTS = 2048  # that a reduction to a few results is made in
_FEW_RESULTS = 256
_LEAST_LANES = 4  # along a dense loop


def applies(nest: Nest) -> bool:
    return not nest.is_dense and not nest.loops[0].merges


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
    lanes = max(power_of_two(along.size, 32), 2)
    teams = cut_into_teams(sch, rows.handle, lanes)
    threads = (_along_terms if along.reduces else _along_results)(nest, along, lanes, teams[-1])
    bind_teams(sch, teams)
    sch.bind(threads, "threadIdx.x")
    return left


def _lane_loop(nest: Nest) -> NestLoop | None:
    free = [loop for loop in nest.loops[1:] if nest.is_free(loop) and loop.size >= _LEAST_LANES]
    if free:
        return min(free[::-1], key=lambda loop: gathers(nest, loop))
    entries = [loop for loop in nest.loops[1:] if not nest.is_free(loop)]
    return entries[-1] if entries and not entries[-1].merges else None


def _along_terms(nest: Nest, along: NestLoop, lanes: int, rows: LoopHandle) -> LoopHandle:
    """The threads meet once for each result."""
    threads = across_lanes(nest.sch, along.handle, lanes)
    if nest.node.init and not nest.loops[0].reduces:
        results = nest.loops[: nest.loops.index(nest.reducing[0])]
        nest.drain_at(results[-1].handle if results[1:] else rows)
    return threads


def _along_results(nest: Nest, along: NestLoop, lanes: int, rows: LoopHandle) -> LoopHandle:
    """Each thread keeps its result in a register while the row's entries go by."""
    if not (nest.is_free(along) and nest.reducing and nest.node.init) or nest.loops[0].reduces:
        return across_lanes(nest.sch, along.handle, lanes)
    turns, threads = nest.sch.split(along.handle, [None, lanes])
    terms = nest.loops[nest.loops.index(nest.reducing[0]) :]
    nest.reorder(threads, turns, *handles([loop for loop in terms if loop is not along]))
    nest.drain_at(turns)
    return threads
