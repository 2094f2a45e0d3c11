"""Scans and scatters: some loops pass a result on, or may meet at an element, and keep their order.

The others are vectorised and shared out.
"""

import math
from contextlib import suppress

from einloom import ir
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import NestLoop, limit, limit_of, size_of

# A task's columns: long enough for the prefetcher, and short enough to stay in the first cache.
_WIDEST, _NARROWEST = 2048, 128


def applies(nest: Nest) -> bool:
    return nest.is_dense and not nest.reducing and bool(_carrying(nest))


def _carrying(nest: Nest) -> list[NestLoop]:
    """The loops whose iterations don't each keep to a slice of the output."""
    target = nest.writes[0]
    reads = [element for element in nest.reads if _is_neighbour(element, target)]
    apart = [
        index.variables
        for axis, index in enumerate(target.indices)
        if not ir.tensors_in(index) and all(read.indices[axis] is index for read in reads)
    ]
    return [loop for loop in nest.loops if not any(loop.var in used for used in apart)]


def _is_neighbour(element: ir.Load, target: ir.Load) -> bool:
    if element.tensor is not target.tensor:
        return False
    pairs = zip(element.indices, target.indices, strict=True)
    return all(ir.constant(read - written) in (-1, 0, 1) for read, written in pairs)


def schedule(nest: Nest) -> None:
    sch, carrying = nest.sch, _carrying(nest)
    sch.get_loops(nest.block)
    free = nest.by_stride([loop for loop in nest.loops if loop not in carrying], nest.writes)
    outer, in_order = [loop.handle for loop in free], [loop.handle for loop in carrying]
    tasks, vector = size_of(free), []
    if free and nest.by_stride([*carrying, free[-1]], nest.writes)[-1] is free[-1]:
        columns = free[-1].size
        tasks /= columns
        width = min(max(columns * tasks / nest.target.cores, _NARROWEST), _WIDEST)
        vector = [outer.pop()]
        if columns > width:
            step = math.ceil(width / nest.lanes) * nest.lanes
            strips, vector[0] = sch.split(vector[0], [None, step])
            outer.append(strips)
            tasks *= math.ceil(columns / step)
    nest.reorder(*outer, *in_order, *vector)
    if vector:
        sch.vectorize(vector[0])
    if tasks > 1:
        nest.share_out(outer)
    elif isinstance(nest.statement, ir.Reduce) and _worth_copies(nest):
        with suppress(ir.ScheduleError):
            sch.parallel_scatter(in_order[0])


def _worth_copies(nest: Nest) -> bool:
    """Whether there can be enough terms to repay each thread's copy of the output."""
    outputs = math.prod(map(limit, nest.writes[0].tensor.shape))
    terms = limit_of(nest.loops)
    return nest.inside is None and terms >= max(outputs, 1 << 15)
