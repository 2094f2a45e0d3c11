"""Maps: walk the output in memory order, in vectors, and tile when an input lies across it."""

from einloom.auto.nest import Nest

# Elements of a row that make one unit of parallel work.
_STRIP = 2048
# The side of a tile whose rows and columns both stay in the first cache.
_TILE = 32


def applies(nest: Nest) -> bool:
    return not nest.reducing and not any(loop.is_sparse for loop in nest.loops)


def schedule(nest: Nest) -> None:
    if not nest.loops:
        return
    nest = nest.arranged(nest.by_stride(nest.loops, nest.writes))
    sch, (*outer, row) = nest.sch, nest.loops or nest.all_loops
    handles, vector = [loop.handle for loop in outer], row.handle
    crossing = [
        loop
        for loop in outer
        for element in nest.reads
        if nest.stride(element, loop) == 1 < nest.stride(element, row)
    ]
    if crossing and min(row.size, crossing[-1].size) > _TILE:
        across, within = sch.split(crossing[-1].handle, [None, _TILE])
        strips, vector = sch.split(row.handle, [None, _TILE])
        handles = [*(h for h in handles if h != crossing[-1].handle), across, strips]
        nest.reorder(*handles, within, vector)
    elif row.limit > 2 * _STRIP and nest.worth_threads:
        strips, vector = sch.split(row.handle, [None, _STRIP])
        handles.append(strips)
    sch.vectorize(vector)
    nest.share_out(handles)
