"""Maps: walk the output in memory order, in vectors, and tile when an input lies across it."""

import math

from einloom import ir
from einloom.backends.cpu.recipes import registers
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import NestLoop

# Elements of a row that make one unit of parallel work.
_STRIP = 2048
# The side of a square whose rows and columns all stay in the cache while it is transposed.
_SQUARE = 64
_MOST_INTERLEAVED = 4


def applies(nest: Nest) -> bool:
    return not nest.reducing and nest.is_dense


def schedule(nest: Nest) -> None:
    if not nest.loops:
        return
    nest = aligned(nest, nest.ordered("order", nest.by_stride(nest.loops, nest.writes)))
    sch, (*outer, row) = nest.sch, nest.loops or nest.all_loops
    across = nest.contiguous_across(row)
    if across and nest.whether("transpose", min(row.size, across.size) >= nest.lanes / 2):
        _transposing(nest, row, across)
        return
    if outer and nest.whether("interleave", _is_interleaving(nest, outer[-1], row)):
        sch.unroll(row.handle)
        row = outer.pop()
    handles, vector = [loop.handle for loop in outer], row.handle
    if row.limit > 2 * _STRIP and nest.worth_threads:
        strips, vector = sch.split(row.handle, [None, nest.about("strip", _STRIP)])
        handles.append(strips)
    sch.vectorize(vector)
    nest.share_out(handles)


def _is_interleaving(nest: Nest, outer: NestLoop, row: NestLoop) -> bool:
    """Whether a few streams take turns in the output, so that vectors are best taken along them."""
    count, out = ir.constant(row.extent), nest.writes[0]
    if count is None or count > _MOST_INTERLEAVED or outer.size < nest.lanes:
        return False
    is_packed = (nest.stride(out, row), nest.stride(out, outer)) == (1, count)
    return is_packed and all(nest.stride(each, outer) in (0, 1, count) for each in nest.reads)


def aligned(nest: Nest, order: list[NestLoop], along: NestLoop | None = None) -> Nest:
    """With its loops in this order, and small operands copied so that they lie `along` one."""
    nest.sch.get_loops(nest.block)
    along = along or order[-1]
    small = [element for element in nest.reads if element not in nest.streamed]
    crosswise = {element for element in small if 1 < nest.stride(element, along) < math.inf}
    if crosswise and nest.inside is None and nest.node.body == (nest.statement,):
        nest.reorder(*[loop.handle for loop in order if loop is not along], along.handle)
        while pending := [n for n, e in enumerate(nest.again().reads) if e in crosswise]:
            schedule(nest.again(nest.sch.pack(nest.block, pending[0], None)))
        nest = nest.again()
    return nest.arranged([nest.loop(loop.handle) for loop in order])


def _transposing(nest: Nest, row: NestLoop, across: NestLoop) -> None:
    sch, side = nest.sch, min(nest.lanes, 16)
    square = nest.about("square", _SQUARE)

    def span(loop: NestLoop) -> int:
        """A short side is taken whole, so that no tile lies beyond its end."""
        extent = ir.constant(loop.extent) or 0
        return extent + -extent % side if square < extent <= 4 * square else square

    squares, tiles, lanes = sch.split(row.handle, [None, span(row) // side, side])
    bands, within = sch.split(across.handle, [None, span(across)])
    outer = [*(loop.handle for loop in nest.loops if loop not in (row, across)), bands, squares]
    nest.reorder(*outer, within, tiles, lanes)
    tiled = nest.again()
    registers.transpose_in_registers(tiled, tiled.loop(within), lanes)
    nest.share_out(outer)
