"""Dense reductions: a thread for each result, or a team where the terms are neighbours in memory.

With few results and many terms, parts of the terms are folded first, and a second kernel folds
those. No step is atomic, so each call gives the same bits.
"""

from einloom.backends.cuda.recipes.threads import (
    BLOCK,
    ENOUGH_THREADS,
    Nest,
    across_lanes,
    bind_teams,
    cut_into_teams,
    gathers,
    handles,
    over_threads,
    power_of_two,
)
from einloom.backends.nests import size_of
from einloom.ir import Reduce
from einloom.schedule import BlockHandle
from einloom.schedule.legality import reorderable

_TERMS = 8  # that are worth a thread
_MOST_TERMS = 512  # in one thread's total, past which its rounding errors add up


def applies(nest: Nest) -> bool:
    return nest.is_dense and bool(nest.reducing) and all(map(nest.is_free, nest.loops))


def schedule(nest: Nest) -> list[BlockHandle]:
    fold = nest.statement
    is_free = isinstance(fold, Reduce) and reorderable(fold.reducer, nest.func)
    terms = nest.by_stride(nest.reducing, nest.reads) if is_free else nest.reducing
    nest = nest.arranged([*nest.by_stride(nest.spatial, nest.reads), *terms])
    lanes = _lanes(nest) if is_free else 1
    threads, each = size_of(nest.spatial) * lanes, size_of(nest.reducing) / lanes
    parts = min(max(ENOUGH_THREADS / threads, each / _MOST_TERMS), each / _TERMS / 2, BLOCK * 16)
    if not is_free or parts < 4:
        _share_out(nest, lanes)
        return []
    sch = nest.sch
    part, _ = sch.split(nest.fuse(handles(nest.reducing)), [power_of_two(parts, BLOCK * 16), None])
    partial = nest.again(sch.rfactor(part, 0))
    order = partial.spatial if lanes > 1 else [partial.spatial[-1], *partial.spatial[:-1]]
    partial.reorder(*handles([*order, *partial.reducing]))
    _share_out(partial.again(), lanes)
    return [nest.block]


def _lanes(nest: Nest) -> int:
    """The threads that share a result."""
    results, terms = size_of(nest.spatial), size_of(nest.reducing)
    if results >= 32 and gathers(nest, nest.spatial[-1]) <= gathers(nest, nest.reducing[-1]):
        return 1
    lanes = power_of_two(terms / 2, 32)
    is_starved = results * lanes < ENOUGH_THREADS or terms > lanes * _MOST_TERMS
    return max(power_of_two(terms / _TERMS, BLOCK), lanes) if is_starved else lanes


def _share_out(nest: Nest, lanes: int) -> None:
    sch = nest.sch
    others = [loop for loop in nest.all_loops if loop not in nest.reducing]
    nest.reorder(*handles([*[x for x in others if not x.reduces], *nest.reducing]))
    results = handles([loop for loop in others if not loop.reduces])
    if lanes == 1:
        if results:
            nest.drain_at(over_threads(sch, nest.fuse(results), size_of(nest.spatial)))
        return
    teams = cut_into_teams(sch, nest.fuse(results), lanes) if results else []
    threads = across_lanes(sch, nest.fuse(handles(nest.reducing)), lanes)
    if teams:
        nest.drain_at(teams[-1])
    bind_teams(sch, teams)
    sch.bind(threads, "threadIdx.x")
