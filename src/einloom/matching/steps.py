"""The schedule steps that bring a candidate into its description's shape, and put the call in."""

from contextlib import suppress

from einloom import ir
from einloom.matching.candidates import PossibleMatch, private_buffers
from einloom.schedule import BlockHandle, LoopHandle, Schedule
from einloom.schedule.tree import blocks_in, range_of


def prepare(sch: Schedule, block: BlockHandle) -> None:
    """Leaves the block as one assignment, which reads its operands and not copies of them."""
    if (place := sch._locate(block)).block.init and place.reducing:
        first = next(loop for loop in sch.get_loops(block) if loop.var in place.reducing)
        sch.decompose_reduction(block, first)
    tried: set[ir.Tensor] = set()
    while scalars := [
        t for t in ir.used_tensors(sch._locate(block).block.body) if not t.rank and t not in tried
    ]:
        tried.add(scalars[0])
        writers = _writers(block, sch.mod[block.function].loops, scalars[0])
        if len(writers) == 1 and writers[0].name != sch._locate(block).block.name:
            with suppress(ir.ScheduleError):
                sch.compute_inline(writers[0])


def carry_out(sch: Schedule, block: BlockHandle, candidate: PossibleMatch) -> None:
    around = [loop.var for loop in sch._locate(block).outer_loops]
    # Steps make copies of loops, so each is known by how many others stand around it.
    levels = [around.index(var) for var in candidate.loops]
    root = LoopHandle(block.function, candidate.loops[0])
    for tensor in private_buffers(sch._locate(block), root.var):
        for writer in _writers(block, sch._locate(root).loop.body, tensor)[:1]:
            sch.expand_scalar(writer, root)
    _set_apart(sch, block, levels[0], candidate.blocks)

    sizes = {n: candidate.tiles[around[n]] for n in levels if around[n] in candidate.tiles}
    for level, size in sizes.items():
        loop = sch.get_loops(block)[level]
        if ir.constant(range_of(sch._locate(loop).loop).extent % size) != 0:
            sch.peel(loop, f"{loop}.start + {loop}.extent // {size} * {size}")
            _set_apart(sch, block, levels[0], candidate.blocks)
    outer: list[LoopHandle] = []
    inner: list[LoopHandle] = []
    for level, loop in list(enumerate(sch.get_loops(block)))[levels[0] :]:
        if level in sizes:
            tiles, loop = sch.split(loop, [None, sizes[level]])
            outer.append(tiles)
        (inner if level in levels else outer).append(loop)
    order = outer + inner
    if [loop.var for loop in sch._locate(block).outer_loops[levels[0] :]] != [x.var for x in order]:
        sch.reorder(*order)
    sch.tensorize(inner[0], candidate.pattern)


def _set_apart(sch: Schedule, block: BlockHandle, level: int, kept: tuple[str, ...]) -> None:
    """Leaves only the kept blocks in the block's loop at this level."""
    loop = sch._locate(block).outer_loops[level]
    others = [
        BlockHandle(block.function, b.name) for b in blocks_in(loop.body) if b.name not in kept
    ]
    if others:
        sch.distribute(
            LoopHandle(block.function, loop.var), *([block] if len(kept) == 1 else others)
        )


def _writers(block: BlockHandle, body: ir.Body, tensor: ir.Tensor) -> list[BlockHandle]:
    found = [each for each in blocks_in(body) if tensor in ir.written_tensors((each,))]
    return [BlockHandle(block.function, each.name) for each in found]
