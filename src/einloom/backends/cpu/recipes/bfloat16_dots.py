"""Products of bfloat16 by a model's weights, on `vdpbf16ps`.

pack the weights, with pairs of terms side by side                (once)
parallel for each batch, strip of N, band of M
    pack the band's rows
    fold them by the pattern, which first tests the data, and finish them with their epilogue
"""

from einloom import ir
from einloom.backends.cpu.recipes import contraction, prepacked
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import remains
from einloom.schedule import BlockHandle
from einloom.schedule.builtin.dots import BFLOAT16_STRIPS

_BAND = 66  # rows, which stay in the second cache beside a strip


def applies(nest: Nest) -> bool:
    # With AMX, a CPU takes as long over the instruction as over two FMAs.
    if not nest.target.has("avx512bf16") or nest.target.has("amx-bf16"):
        return False
    match nest.node.body:
        case (ir.Reduce((_,), ir.Reducer(name="add"), (ir.Prim("mul", factors, ir.FLOAT32),)),):
            is_narrow = all(
                isinstance(x, ir.Cast) and x.value.dtype is ir.BFLOAT16 for x in factors
            )
            return is_narrow and nest.node.where is ir.TRUE and prepacked.applies(nest)
    return False


def schedule(nest: Nest) -> None:
    roles = contraction.roles_in(nest)
    assert roles is not None
    nest = nest.arranged(roles.loops)
    if (roles := contraction.roles_in(nest)) is None or len(roles.depth) > 1:
        raise ir.ScheduleError("it is no product of matrices")
    sch, (depth,), (*outer, last) = nest.sch, roles.depth, roles.columns
    width = next((each for each in BFLOAT16_STRIPS if last.size % each == 0), None)
    if width is None or depth.size % 2:
        raise ir.ScheduleError("it would have partial strips or pairs")
    nest.reorder(*[loop.handle for loop in roles.loops])
    steps, pair = sch.split(depth.handle, [None, 2])
    strips, columns = sch.split(last.handle, [None, width])
    bands, rows = sch.partition(nest.fuse([loop.handle for loop in roles.rows]), _BAND)
    tasks = [*(loop.handle for loop in (*roles.batch, *outer)), strips, bands]
    nest.reorder(*tasks, rows, steps, columns, pair)

    copies = []
    for at in (bands, None):
        reads = enumerate(nest.again().reads)
        position = next(n for n, read in reads if (columns.var in read.variables) == (at is None))
        copies.append(sch.pack(nest.block, position, at))
        sch.narrow(copies[-1], "bfloat16")
    sch.vectorize(sch.get_loops(nest.drain_at(bands))[-1])
    sch.pad_products(nest.block)
    for block in (copies[0], BlockHandle(nest.block.function, f"{copies[0].name}_zeros")):
        if remains(sch, block):
            sch.vectorize(sch.fuse(*sch.get_loops(block)[-2:]))
    nest.share_out(tasks)
    sch.vectorize(sch.get_loops(sch.decompose_reduction(nest.block, rows))[-1])
    sch.tensorize(rows, BFLOAT16_STRIPS[width])
