"""Maps and stencils: a thread for each few neighbouring results, in the order of their memory."""

from einloom import ir
from einloom.backends.cuda.recipes.threads import ENOUGH_THREADS, Nest, handles, over_threads
from einloom.backends.nests import size_of
from einloom.schedule import BlockHandle


def applies(nest: Nest) -> bool:
    return nest.is_dense and nest.node.complete and not nest.reducing


def schedule(nest: Nest) -> list[BlockHandle]:
    nest = nest.arranged(nest.by_stride(nest.all_loops, nest.writes))
    sch, loops, lanes = nest.sch, handles(nest.all_loops), _lanes(nest)
    if lanes > 1:
        loops[-1], vector = sch.split(loops[-1], [None, lanes])
        sch.vectorize(vector)
    over_threads(sch, nest.fuse(loops), size_of(nest.loops) / lanes)
    return []


def _lanes(nest: Nest) -> int:
    """As many as make 16 bytes of the widest element, if each row can start at such a place."""
    row = nest.all_loops[-1]
    lanes = min(nest.target.lanes(element.dtype) for element in (*nest.writes, *nest.reads))
    is_aligned = len(nest.loops) == 1 or (ir.constant(row.extent) or 0) % lanes == 0
    is_long = row.size >= lanes and size_of(nest.loops) >= ENOUGH_THREADS // 8
    is_contiguous = all(nest.stride(element, row) <= 1 for element in (*nest.writes, *nest.reads))
    return lanes if is_aligned and is_long and is_contiguous else 1
