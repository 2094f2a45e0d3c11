"""The last resort, as under `strict_fp`: every result keeps its terms in their order."""

from contextlib import suppress

from einloom import ir
from einloom.backends.cpu.recipes.nest import Nest


def applies(nest: Nest) -> bool:
    return bool(nest.loops)


def schedule(nest: Nest) -> None:
    sch = nest.sch
    sch.get_loops(nest.block)
    free = [loop for loop in nest.spatial if nest.is_free(loop)]
    outermost = nest.loops[0].handle
    if free and not nest.scatters_alone:
        results = nest.by_stride(free, nest.writes)[-1].handle
        with suppress(ir.ScheduleError):
            if results == outermost:
                outermost, results = sch.split(results, [None, 4 * nest.lanes])
            nest.reorder(results)
            sch.vectorize(results)
    elif not free and nest.reducing and nest.loops[-1].reduces:
        with suppress(ir.ScheduleError):  # a total in a register, not in memory
            sch.accumulate(nest.block, nest.spatial[-1].handle if nest.spatial else nest.inside)
    if nest.worth_threads:
        with suppress(ir.ScheduleError):
            sch.parallel(outermost)
