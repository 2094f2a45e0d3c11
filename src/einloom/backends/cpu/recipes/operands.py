"""Packing a contraction's operands, so that its innermost loop reads them in order."""

from collections.abc import Callable

from einloom import ir
from einloom.backends.cpu.recipes import registers
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import NestLoop, limit_of
from einloom.schedule import BlockHandle, LoopHandle

# Packed one at a time, each row tile would fetch whole cache lines for its few rows.
_TILES_PACKED_ACROSS = 16
# So many terms of a tile are copied together, which fills whole cache lines of the copy.
_TERMS_AT_ONCE = 8
# Where terms are no more bytes apart than this, a few column tiles don't repay a copy.
_SHORT_ROW = 512
# The bytes of a copy that is made whole, which should stay in the last cache.
_MOST_SHARED = 8 << 20
# So many runs of memory, a multiple of so many bytes apart, fill the sets that they fall in.
_WAYS, _APART = 8, 2048
# Terms this far apart, as under a strided window, are broadcast from where they lie.
_NEAR = 2


def pack_wide(nest: Nest, at: LoopHandle, lanes: LoopHandle, *, always: bool) -> None:
    """Those that are read in vectors along `lanes`."""
    for block in pack(nest, at, lanes, lambda element: lanes.var in element.variables, always):
        handles, copy = nest.sch.get_loops(block), nest.again(block)
        *outer, vectors, lane = handles[handles.index(at) + 1 :]
        across = copy.contiguous_across(copy.loop(lane))
        if across and across.handle in outer and across.size >= copy.lanes / 2:
            copy.reorder(vectors, across.handle, lane)
            registers.transpose_in_registers(copy, across, lane)
        else:
            order = copy.by_stride([copy.loop(handle) for handle in outer], copy.reads)
            copy.reorder(*[loop.handle for loop in order], vectors, lane)
            registers.fill_registers(copy, block, 2)


def _narrow(depth: LoopHandle, lanes: LoopHandle) -> Callable[[ir.Load], bool]:
    return lambda element: depth.var in element.variables and lanes.var not in element.variables


def narrow_has_arithmetic(nest: Nest, depth: LoopHandle, lanes: LoopHandle) -> bool:
    now, narrow = nest.again(), _narrow(depth, lanes)
    return any(narrow(element) and _has_arithmetic(now, n) for n, element in enumerate(now.reads))


def narrow_needs_packing(
    nest: Nest, depth: LoopHandle, lanes: LoopHandle, near: int = _NEAR
) -> bool:
    now = nest.again()
    strides = (now.stride(e, now.loop(depth)) for e in filter(_narrow(depth, lanes), now.reads))
    return max(strides, default=0) > near or narrow_has_arithmetic(nest, depth, lanes)


def is_packed_once(nest: Nest, rows: NestLoop, depth: list[NestLoop]) -> bool:
    """Whether all panels can share a copy of the narrow operand, whose rows lie side by side."""
    narrow = [e for e in nest.reads if {rows.var, depth[-1].var} <= e.variables]
    is_across = len(narrow) == 1 and nest.stride(narrow[0], rows) == 1
    return is_across and len(depth) == 1 and nest.inside is None and _is_small(nest, narrow[0])


def _is_small(nest: Nest, element: ir.Load) -> bool:
    count = limit_of(loop for loop in nest.all_loops if loop.var in element.variables)
    return count * element.dtype.size <= _MOST_SHARED


def crowds_the_cache(nest: Nest, depth: list[LoopHandle], lanes: LoopHandle) -> bool:
    """Whether a narrow operand's runs of terms would compete for a few sets of the first cache."""
    now = nest.again()
    return any(
        now.loop(loop).size >= _WAYS and now.stride(e, now.loop(loop)) * e.dtype.size % _APART == 0
        for e in filter(_narrow(depth[-1], lanes), now.reads)
        for loop in depth[:-1]
        if loop.var in e.variables
    )


def pack_narrow(
    nest: Nest,
    tiles: LoopHandle,
    rows: LoopHandle,
    depth: list[LoopHandle],
    lanes: LoopHandle,
    *,
    always: bool = False,
    few_reads: bool = False,
    panels: float = 1,
) -> None:
    """Those that are broadcast, which are copied in vectors along whichever way they lie."""
    sch, now, narrow = nest.sch, nest.again(), _narrow(depth[-1], lanes)
    if any(narrow(element) and now.stride(element, now.loop(rows)) == 1 for element in now.reads):
        near = _SHORT_ROW // max(e.dtype.size for e in now.reads) if few_reads else _NEAR
        if narrow_needs_packing(nest, depth[-1], lanes, near):
            _pack_across(nest, tiles, depth, narrow, panels)
    else:
        sch.reorder(rows, *depth)  # for now, so that a packed row keeps its terms together
        for block in pack(nest, tiles, depth[-1], narrow, always, _NEAR):
            sch.vectorize(sch.get_loops(block)[-1])
        sch.reorder(*depth, rows)


def _pack_across(
    nest: Nest,
    tiles: LoopHandle,
    depth: list[LoopHandle],
    narrow: Callable[[ir.Load], bool],
    panels: float,
) -> None:
    """Rows lie side by side, as in `A.T @ B`. Such a copy is slow, so the panels may share one."""
    sch, now = nest.sch, nest.again()
    first, *others = filter(narrow, now.reads)
    can_share = len(depth) == 1 and not others and nest.inside is None
    shared = can_share and nest.whether("pack_once", panels > 1 and _is_small(now, first))
    groups, _ = sch.split(tiles, [None, _TILES_PACKED_ACROSS])
    for block in pack(nest, None if shared else groups, depth[-1], narrow, near=_NEAR):
        loops = sch.get_loops(block)
        tile, *terms = loops[-3 if shared else loops.index(groups) + 1 :]
        row = terms.pop() if terms else tile  # one loop, for a vector of weights
        if terms:
            sch.reorder(*terms, tile)
            if now.loop(depth[-1]).size >= 4 * _TERMS_AT_ONCE:
                _, few = sch.split(terms[-1], [None, _TERMS_AT_ONCE])
                sch.reorder(tile, few)
                sch.unroll(few)
        sch.vectorize(row)
        if shared:
            nest.share_out(loops[:-3])


def pack(
    nest: Nest,
    at: LoopHandle | None,
    along: LoopHandle,
    wanted: Callable[[ir.Load], bool],
    always: bool = False,
    near: int = 1,
) -> list[BlockHandle]:
    """One needs packing if its steps `along` aren't `near`, or it has arithmetic to repeat."""
    sources = {element.tensor for element in nest.reads}
    copies: list[BlockHandle] = []
    while True:
        now = nest.again()
        pending = [
            index
            for index, element in enumerate(now.reads)
            if wanted(element)
            and element.tensor in sources
            and (
                always or now.stride(element, now.loop(along)) > near or _has_arithmetic(now, index)
            )
        ]
        if not pending:
            return copies
        copies.append(nest.sch.pack(nest.block, pending[0], at))


def _has_arithmetic(nest: Nest, index: int) -> bool:
    element = ir.loads(*nest.values)[index]
    others = {axis.var for axis in nest.node.axes}
    others |= {loop.var for loop in nest.all_loops}  # as in an operand that is packed already
    others -= element.variables
    return any(
        element in node.operands and others.isdisjoint(node.variables)
        for node in ir.subexprs(*nest.values)
    )
