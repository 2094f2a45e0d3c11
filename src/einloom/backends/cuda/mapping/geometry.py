"""The shape of a kernel's grid and of its blocks, from the loops that are bound to them."""

import math
from collections.abc import Iterator

from einloom import analysis, ir
from einloom.backends.cuda.mapping.nodes import (
    BLOCK_AXES,
    MMA,
    SHUFFLE,
    THREAD_AXES,
    axis_of,
    invokes,
    whole_lanes,
)
from einloom.backends.cuda.target import MOST_THREADS, WARP

_DEEPEST = 64  # threads along z
_USUAL = 256


def block_loops(body: ir.Body) -> dict[str, ir.For]:
    """Those that blocks can take. Blocks can't wait for each other, so a loop with other work
    beside it, or with a serial loop around it, runs within one block."""
    found: dict[str, ir.For] = {}
    written = set(ir.written_tensors(body))
    while body and all(isinstance(stmt, ir.Let) for stmt in body[:-1]):
        stmt, reads = body[-1], ir.tensors_in(*[x for each in body for x in ir.own_exprs(each)])
        if written.intersection(reads):
            break
        if isinstance(stmt, ir.For) and (axis := axis_of(stmt)):
            if axis in BLOCK_AXES:
                found.setdefault(axis, stmt)
            body = stmt.body
        elif isinstance(stmt, ir.IfElse) and not stmt.otherwise:
            body = stmt.then
        else:
            break
    return found


def block_shape(body: ir.Body) -> dict[str, int]:
    """Enough threads for the longest loop on each axis. One whose length only the data tells takes
    turns with those that there are."""
    loops = list(_thread_loops(body, frozenset()))
    sizes, open_ended = dict.fromkeys(THREAD_AXES, 1), set()
    for loop in loops:
        axis, extent = str(loop.thread), loop.range.extent
        longest = analysis.Bounds().high(extent)
        if longest is not None and (longest <= _USUAL or ir.constant(extent) is not None):
            sizes[axis] = max(sizes[axis], longest)
        else:
            open_ended.add(axis)
    for axis in sorted(open_ended):
        if sizes[axis] == 1:
            sizes[axis] = max(min(_USUAL // math.prod(sizes.values()), WARP * 2), 1)
    if invokes(body, SHUFFLE, MMA):
        sizes[THREAD_AXES[0]] = whole_lanes(sizes[THREAD_AXES[0]])
    if math.prod(sizes.values()) > MOST_THREADS or sizes[THREAD_AXES[2]] > _DEEPEST:
        raise ir.ScheduleError(
            f"a block would have {' x '.join(map(str, sizes.values()))} threads, where a GPU has "
            f"at most {MOST_THREADS} in all and {_DEEPEST} along z; split the loop first",
            loops[0].location,
        )
    return sizes


def _thread_loops(body: ir.Body, taken: frozenset[str | None]) -> Iterator[ir.For]:
    for stmt in body:
        axis = axis_of(stmt)
        if isinstance(stmt, ir.For) and axis in THREAD_AXES and axis not in taken:
            yield stmt
        for inner in ir.bodies(stmt):
            yield from _thread_loops(inner, taken | {axis})
