"""Products of 16-bit floats that are summed in float32, by `mma.sync`.

A block packs each slice of the operands in shared memory, and each of its warps keeps a few tiles
of results in registers. Tiles at an edge are computed whole.
"""

from einloom import ir
from einloom.backends.cuda.recipes import contraction
from einloom.backends.cuda.recipes.threads import Nest, fused_grid, handles
from einloom.backends.cuda.target import WARP
from einloom.backends.nests import NestLoop, size_of
from einloom.schedule import BlockHandle, LoopHandle, Schedule
from einloom.schedule.tree import blocks_in

_SIDE = 16  # of one instruction's tiles
_DEPTH = 2  # of a slice, in tiles
_LANES = 8  # in 16 bytes
_ENOUGH_BLOCKS = 128
_AXES = ("threadIdx.z", "threadIdx.y", "threadIdx.x")


def _factor_type(nest: Nest) -> ir.DType | None:
    match nest.statement:
        case ir.Reduce(_, ir.Reducer(name="add"), (ir.Prim("mul", (ir.Cast(a), ir.Cast(b))) as x,)):
            is_half = a.dtype.is_half and a.dtype is b.dtype and x.dtype is ir.FLOAT32
            return a.dtype if is_half and len(nest.reads) == 2 else None
    return None


def applies(nest: Nest) -> bool:
    return not nest.func.strict_fp and bool(_factor_type(nest)) and contraction.applies(nest)


def schedule(nest: Nest) -> list[BlockHandle]:
    sch, sides, dtype = nest.sch, contraction.sides_of(nest), str(_factor_type(nest))
    assert sides is not None
    is_large = size_of(nest.spatial) >= _ENOUGH_BLOCKS * 128**2 and min(x.size for x in sides) > 64
    warps, tiles = ((2, 4), (4, 2)) if is_large else ((2, 2), (2, 2))
    batch = [loop for loop in nest.all_loops if not loop.reduces and loop not in sides]
    *outer_terms, terms = sorted(nest.reducing, key=lambda loop: min(loop.size, _SIDE * _DEPTH))
    i, z, rows, row = sch.split(sides[0].handle, [None, warps[0], tiles[0], _SIDE])
    j, y, columns, column = sch.split(sides[1].handle, [None, warps[1], tiles[1], _SIDE])
    slices, steps, step = sch.split(terms.handle, [None, _DEPTH, _SIDE])
    grid, outer = [*handles(batch), i, j], [*handles(outer_terms), slices]
    blocks = fused_grid(nest, grid, [*outer, z, y, steps, rows, columns, row, column, step])
    drain = nest.drain_at(blocks)

    # Each operand keeps the axis that is contiguous in its source innermost.
    parts = {sides[0]: (z, rows, row), sides[1]: (y, columns, column), terms: (steps, step)}
    packs = []
    for position, element in enumerate(nest.reads):
        order = _by_stride(nest, element, [loop for loop in parts if loop.var in element.variables])
        inner = [loop for each in order for loop in parts[each]]
        nest.reorder(*inner)
        packs.append(copy := sch.pack(nest.block, position, slices))
        sch.narrow(copy, dtype)
        sch.set_scope(copy, 0, "shared")
    nest.reorder(z, y, steps, rows, columns, row, column, step)
    before = {block.name for block in blocks_in(nest.func.loops)}
    sch.pad_products(nest.block)
    added = [block.name for block in blocks_in(nest.func.loops) if block.name not in before]
    for copy, element in zip(packs, nest.reads, strict=True):
        is_deep_last = _by_stride(nest, element, list(parts))[-1] is terms
        last_row = 2 if is_deep_last else 1
        sch.storage_align(copy, 0, last_row, 2 * _LANES, _LANES)  # so that rows are in other banks
    for block in (*[sch.get_block(name, nest.block.function) for name in added], *packs):
        _share_out(nest, block, slices, (*warps, WARP))
    start = sch.decompose_reduction(nest.block, outer[0])
    sch.tensorize(row, f"mma_{dtype}")
    for loop in (steps, rows, columns):
        sch.unroll(loop)
    for loop, axis in ((blocks, "blockIdx.x"), *zip((z, y), _AXES, strict=False)):
        sch.bind(loop, axis)
    for block in (start, drain):
        _as_lanes_hold_them(sch, block)
    return []


def _by_stride(nest: Nest, element: ir.Load, loops: list[NestLoop]) -> list[NestLoop]:
    return nest.by_stride([loop for loop in loops if loop.var in element.variables], [element])


def _share_out(nest: Nest, copy: BlockHandle, at: LoopHandle, threads: tuple[int, ...]) -> None:
    sch, loops = nest.sch, nest.sch.get_loops(copy)
    *rows, row = loops[loops.index(at) + 1 :]
    runs, vector = sch.split(row, [None, _LANES])
    turns, *bound = sch.split(nest.fuse([*rows, runs]), [None, *threads])
    sch.reorder(*bound, turns)
    for loop, axis in zip(bound, _AXES, strict=True):
        sch.bind(loop, axis)
    sch.unroll(turns)
    sch.vectorize(vector)


def _as_lanes_hold_them(sch: Schedule, block: BlockHandle) -> None:
    """Each thread takes the cells that the instruction gives it, so they stay in its registers."""
    z, y, rows, columns, row, column = sch.get_loops(block)[-6:]
    half, group = sch.split(row, [2, 8])
    side, member, pair = sch.split(column, [2, 4, 2])
    sch.reorder(group, member, rows, columns, half, side, pair)
    for loop, axis in zip((z, y, sch.fuse(group, member)), _AXES, strict=True):
        sch.bind(loop, axis)
    for loop in (rows, columns, half, side):
        sch.unroll(loop)
    sch.vectorize(pair)
