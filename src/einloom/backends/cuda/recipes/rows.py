"""Consecutive nests that work row by row, such as a softmax's, become one kernel.

A team of threads takes each row through all of them. What one nest leaves for the next shrinks to a
row, and so stays in shared memory.
"""

from collections.abc import Iterable
from typing import NamedTuple

from einloom import ir
from einloom.backends.cuda.recipes import contraction, sparse
from einloom.backends.cuda.recipes.threads import (
    BLOCK,
    ENOUGH_THREADS,
    Nest,
    across_lanes,
    bind_teams,
    cut_into_teams,
    gathers,
    handles,
    power_of_two,
)
from einloom.backends.nests import size_of
from einloom.schedule import Schedule

_LONGEST = 1 << 16  # a longer row is better shared among blocks, unless there are many
_MOST_NESTS = 12


class RowGroup(NamedTuple):
    nests: list[Nest]
    depth: int  # of the loops over rows
    lanes: int


def group(following: Iterable[Nest]) -> RowGroup | None:
    """The one that starts with the first of these nests."""
    nests: list[Nest] = []
    for nest in following:
        depth = len(nests[0].all_loops) - 1 if nests else len(nest.all_loops) - 1
        if not (depth > 0 and _has_rows(nest, depth) and _follows(nest, nests, depth)):
            break
        nests.append(nest)
        if len(nests) == _MOST_NESTS:
            break
    if not nests:
        return None
    depth = len(nests[0].all_loops) - 1
    lengths = [size_of(nest.all_loops[depth:]) for nest in nests]
    is_worth = sum(length > 1 for length in lengths) > 1 and any(nest.reducing for nest in nests)
    count, longest = size_of(nests[0].all_loops[:depth]), max(lengths)
    if not is_worth or (longest > _LONGEST and count * BLOCK < ENOUGH_THREADS):
        return None
    is_sparse = not all(nest.is_dense for nest in nests)
    lanes = max(power_of_two(longest, 32), 2)
    return RowGroup(
        nests, depth, lanes if is_sparse else max(power_of_two(longest / 8, BLOCK), lanes)
    )


def _has_rows(nest: Nest, depth: int) -> bool:
    rows, rest = nest.all_loops[:depth], nest.all_loops[depth:]
    if len(rows) < depth or len(rest) > 1 or not nest.node.complete or contraction.applies(nest):
        return False
    if any(loop.reduces or loop.is_sparse for loop in rows) or any(x.merges for x in rest):
        return False
    if sparse.long_rows(nest):
        return False
    is_along = all(x.is_sparse or gathers(nest, x) <= len(nest.reads) for x in rest if x.size > 1)
    return is_along and not any(nest.func.assembles(element.tensor) for element in nest.writes)


def _follows(nest: Nest, nests: list[Nest], depth: int) -> bool:
    """It has the same rows as those before it, and reads only its own row of what they made."""
    if not nests:
        return True
    pairs = zip(nest.all_loops[:depth], nests[0].all_loops, strict=False)
    made = {element.tensor for earlier in nests for element in earlier.writes}
    passed = [element for element in nest.reads if element.tensor in made]
    row = [loop.var for loop in nest.all_loops[:depth]]

    def is_own(element: ir.Load) -> bool:
        places = zip(element.indices, row, element.tensor.shape, strict=False)
        return all(index is var or ir.constant(size) == 1 for index, var, size in places)

    return all(a.extent is b.extent for a, b in pairs) and all(map(is_own, passed))


def schedule(sch: Schedule, group: RowGroup) -> None:
    nests, depth = [nest.on(sch) for nest in group.nests], group.depth
    sch.merge(*[sch.get_loops(nest.block)[depth - 1] for nest in nests])
    rows = nests[0].fuse(sch.get_loops(nests[0].block)[:depth])
    inner = [loop for nest in nests for loop in nest.all_loops[depth:] if loop in nest.loops]
    teams = cut_into_teams(sch, rows, group.lanes)
    threads = [across_lanes(sch, loop, group.lanes) for loop in handles(inner)]
    bind_teams(sch, teams)
    for loop in threads:
        sch.bind(loop, "threadIdx.x")
