"""The steps that the recipes have in common."""

import math
from collections.abc import Sequence

from einloom import ir
from einloom.backends.cuda.target import CudaTarget
from einloom.backends.nests import LoopNest, NestLoop
from einloom.schedule import LoopHandle, Schedule

Nest = LoopNest[CudaTarget]

BLOCK = 256  # threads
# So many threads keep any card's memory busy.
ENOUGH_THREADS = 1 << 17


def power_of_two(count: float, most: int) -> int:
    """The least that covers the count, up to `most`."""
    return min(1 << (math.ceil(min(max(count, 1), most)) - 1).bit_length(), most)


def over_threads(sch: Schedule, loop: LoopHandle, count: float) -> LoopHandle:
    """A thread for each of the loop's iterations. Gives the loop over a block's."""
    blocks, threads = sch.split(loop, [None, max(power_of_two(count, BLOCK), 32)])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    return threads


def fused_grid(nest: Nest, loops: Sequence[LoopHandle], inner: Sequence[LoopHandle]) -> LoopHandle:
    """One loop over these, around the others. Any of one iteration stay outside it, since the
    remainders that they would leave in the indices hide that blocks are independent."""
    single = [x for x in loops[:-1] if ir.constant(nest.again().loop(x).extent) == 1]
    rest = [loop for loop in loops if loop not in single]
    if len(rest) > 1 and ir.constant(nest.again().loop(rest[-1]).extent) == 1:
        single.append(rest.pop())
    nest.reorder(*single, *rest, *inner)
    return nest.fuse(rest)


def cut_into_teams(sch: Schedule, loop: LoopHandle, lanes: int) -> list[LoopHandle]:
    """For a team of so many threads to take each iteration. Small teams share a block."""
    return sch.split(loop, [None, BLOCK // 2 // lanes]) if lanes <= 32 else [loop]


def bind_teams(sch: Schedule, loops: Sequence[LoopHandle]) -> None:
    for loop, axis in zip(loops, ("blockIdx.x", "threadIdx.y"), strict=False):
        sch.bind(loop, axis)


def across_lanes(sch: Schedule, loop: LoopHandle, lanes: int) -> LoopHandle:
    """Neighbouring threads take neighbouring iterations. Gives the loop that is to be bound."""
    turns, threads = sch.split(loop, [None, lanes])
    sch.reorder(threads, turns)
    return threads


def handles(loops: Sequence[NestLoop]) -> list[LoopHandle]:
    return [loop.handle for loop in loops]


def gathers(nest: Nest, loop: NestLoop) -> float:
    """How many elements a warp fetches for each thread, if its threads lie along the loop."""
    return sum(min(nest.stride(element, loop), 8) for element in nest.reads)
