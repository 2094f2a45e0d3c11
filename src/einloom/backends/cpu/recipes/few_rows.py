"""Products of a few rows with a matrix whose terms lie side by side, as in `x @ W.T`.

To pack the matrix would take longer than the product. So each result is a dot product, and a tile
of them shares its loads.

parallel for each batch, and each few of the matrix's rows
    for each few of the other rows
        fold all the terms into lanes, and then the lanes together
"""

import math

from einloom.backends.cpu.recipes import contraction, registers
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import limit_of, size_of

_MOST_ROWS = 12
_STREAMS = 4  # the matrix's rows in a tile
# For each lane: enough to repay folding the lanes together, and few enough to add up accurately.
_FEWEST_TERMS, _MOST_TERMS = 8, 2048


def applies(nest: Nest) -> bool:
    if not contraction.applies(nest) or nest.func.strict_fp or len(nest.reducing) != 1:
        return False
    (terms,), roles = nest.reducing, contraction.roles_in(nest)
    assert roles is not None
    few, many = sorted(map(size_of, (roles.rows, roles.columns)))
    return (
        nest.accumulators == 1
        and 2 <= few <= _MOST_ROWS
        and many >= max(few, 2 * _STREAMS)
        and terms.size >= nest.lanes * max(_FEWEST_TERMS, 4 * few)
        and limit_of([terms]) <= nest.lanes * _MOST_TERMS
        and all(nest.stride(element, terms) <= 1 for element in nest.reads)
    )


def schedule(nest: Nest) -> None:
    roles = contraction.roles_in(nest)
    assert roles is not None
    few, many = sorted((roles.rows, roles.columns), key=size_of)
    sch, (terms,) = nest.sch, roles.depth
    nest.reorder(*[loop.handle for loop in (*roles.batch, *many, *few, terms)])
    tallest = (nest.target.vector_registers - _STREAMS) // (_STREAMS + 1)
    height = math.ceil(size_of(few) / math.ceil(size_of(few) / tallest))
    # The prefetcher follows long streams best, so each is from another part of the matrix.
    streams, groups = sch.split(many[-1].handle, [_STREAMS, None])
    tiles, rows = sch.split(nest.fuse([loop.handle for loop in few]), [None, height])
    nest.reorder(groups, tiles, rows, streams, terms.handle)
    for loop in sch.get_loops(nest.drain_at(tiles))[-2:]:
        sch.unroll(loop)
    registers.fold_in_lanes(nest, terms, tiles, 1, [rows, streams])
    nest.share_out([*[loop.handle for loop in (*roles.batch, *many[:-1])], groups])
