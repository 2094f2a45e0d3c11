"""The steps that recipes share to keep a reduction in vector registers."""

import math
from collections.abc import Sequence

from einloom import ir
from einloom.backends.cpu.recipes.nest import GATHER_COST, Nest, vector_width
from einloom.backends.nests import NestLoop, size_of
from einloom.schedule import BlockHandle, LoopHandle

# Folding the lanes of a vector together costs about as much as this many loads.
_FOLD_COST = 6


def cheapest_vector_loop(nest: Nest, candidates: Sequence[NestLoop]) -> NestLoop:
    """The loop along which vectors cost least for each point of the nest."""
    depth = size_of(nest.reducing)

    def cost(loop: NestLoop) -> float:
        vectors = math.ceil(loop.size / nest.lanes) / loop.size
        each = 1 + nest.load_cost(loop, nest.reads)
        if loop.reduces:
            return vectors * each + _FOLD_COST / depth
        contiguous = nest.stride(nest.writes[0], loop) <= 1
        return vectors * (each + (1 if contiguous else GATHER_COST) / depth)

    named = {loop.var.name: loop for loop in sorted(candidates, key=cost)[::-1]}
    return named[nest.choose("vector_loop", min(candidates, key=cost).var.name, named)]


def split_into_registers(nest: Nest, loop: NestLoop, registers: int) -> list[LoopHandle]:
    """(tiles, registers of a tile, lanes), with at most that many registers and few idle."""
    lanes = vector_width(loop.limit, nest.lanes)
    extent = ir.constant(loop.extent)
    vectors = max(math.ceil((loop.size if extent is None else extent) / lanes), 1)
    if extent is not None:
        registers = math.ceil(vectors / math.ceil(vectors / registers))
    counts = [count for count in (1, 2, 3, 4, 6, 8, 12) if count <= vectors]
    registers = nest.choose("tile_vectors", min(registers, vectors), counts)
    return nest.sch.split(loop.handle, [None, registers, lanes])


def fill_registers(nest: Nest, block: BlockHandle, count: int) -> None:
    """Vectorises the block's innermost loop, and unrolls those around it: `count` in all."""
    *unrolled, lanes = nest.sch.get_loops(block)[-count:]
    for loop in unrolled:
        nest.sch.unroll(loop)
    nest.sch.vectorize(lanes)


def fold_in_lanes(
    nest: Nest,
    loop: NestLoop,
    at: LoopHandle | None,
    registers: int,
    rows: Sequence[LoopHandle] = (),
) -> BlockHandle:
    """Gives each lane its own total along a reduction loop; `rows` are unrolled beside them."""
    sch, registers = nest.sch, nest.choose("totals", registers, (1, 2, 4, 8))
    width = vector_width(max(loop.size / 2, min(loop.limit, nest.lanes)), nest.lanes * registers)
    steps, lanes = sch.split(loop.handle, [None, width])
    nest.reorder(steps, *rows, lanes)
    partial = sch.rfactor(lanes, -1, at=at)
    fill_registers(nest, partial, len(rows) + 1)
    if (ir.constant(sch._locate(steps).loop.domain.stop) or math.inf) <= 4:
        sch.unroll(steps)
    fill_registers(nest, nest.block, len(rows) + 1)
    return partial


def transpose_in_registers(nest: Nest, across: NestLoop, lanes: LoopHandle) -> LoopHandle:
    """Reads in square tiles the operands that are contiguous `across` the innermost loop.

    That loop, `lanes`, must be one register wide. Gives the loop over the tiles.
    """
    sch = nest.sch
    tiles, rows = sch.split(across.handle, [None, int(nest.loop(lanes).size)])
    nest.reorder(lanes, rows)
    tiled = nest.again()
    *_, at, side, row = tiled.all_loops
    crosswise = {e for e in tiled.reads if tiled.stride(e, row) == 1 < tiled.stride(e, side)}
    while pending := [n for n, e in enumerate(nest.again().reads) if e in crosswise]:
        fill_registers(nest, sch.pack(nest.block, pending[0], at.handle), 2)
    sch.reorder(rows, lanes)
    fill_registers(nest, nest.block, 2)
    return tiles
