"""Any reduction with two reused operands, in any semiring.

A block computes a tile of results, and each of its threads keeps a small tile of them in registers.
The threads copy each slice of the operands to shared memory together.
"""

from einloom import ir
from einloom.backends.cuda.recipes.threads import Nest, fused_grid, handles
from einloom.backends.nests import NestLoop, size_of
from einloom.schedule import BlockHandle, LoopHandle
from einloom.schedule.buffer_indices import buffers_of

_SIDE = 16  # a block has so many threads each way
_SLICE_BYTES = 64  # of each row of an operand, at a time
_LEAST_SIDE, _LEAST_TERMS = 16, 4
_ENOUGH_BLOCKS = 256
_MOST_TERMS_ALONE = 1 << 12  # past this, a few tiles would leave most of the card idle


def sides_of(nest: Nest) -> tuple[NestLoop, NestLoop] | None:
    """The loops over a tile's rows and columns. Along each, an operand stays the same."""
    terms = {loop.var for loop in nest.reducing}
    operands = [element for element in nest.reads if terms & element.variables]
    loops = nest.by_stride([x for x in nest.spatial if x.size >= _LEAST_SIDE], nest.writes)

    def reuses(same: NestLoop, moving: NestLoop) -> bool:
        return any(same.var not in x.variables and moving.var in x.variables for x in operands)

    pairs = ((row, column) for column in loops[::-1] for row in loops[::-1])
    return next(((a, b) for a, b in pairs if reuses(a, b) and reuses(b, a)), None)


def applies(nest: Nest) -> bool:
    if not (nest.is_dense and nest.node.complete and all(map(nest.is_free, nest.loops))):
        return False
    terms, tiles = size_of(nest.reducing), size_of(nest.spatial) / (2 * _SIDE) ** 2
    is_deep = terms > _MOST_TERMS_ALONE and tiles < _ENOUGH_BLOCKS / 4
    return terms >= _LEAST_TERMS and not is_deep and sides_of(nest) is not None


def schedule(nest: Nest) -> list[BlockHandle]:
    sch, sides = nest.sch, sides_of(nest)
    assert sides is not None
    height, width = _tile(nest, *sides)
    batch = [loop for loop in nest.all_loops if not loop.reduces and loop not in sides]
    *outer_terms, terms = nest.reducing
    operands = _plain_operands(nest)
    depth = min(max(_SLICE_BYTES // max(x.dtype.size for x in nest.reads), 4), 16)
    i, y, rows = sch.split(sides[0].handle, [None, _SIDE, height])
    # Neighbouring threads take neighbouring runs of 16 bytes, which lie in different banks.
    j, runs, x, columns = sch.split(sides[1].handle, [None, -(-width // 4), _SIDE, min(width, 4)])
    slices, steps = sch.split(terms.handle, [None, depth])
    inner = [*handles(outer_terms), slices, steps, rows, runs, columns]
    blocks = fused_grid(nest, [*handles(batch), i, j], [y, x, *inner])
    drain = nest.drain_at(x)
    for loop, axis in ((blocks, "blockIdx.x"), (y, "threadIdx.y"), (x, "threadIdx.x")):
        sch.bind(loop, axis)
    for tensor in operands:
        _stage(nest, tensor, slices)
    *_, drain_rows, drain_runs, drain_columns = sch.get_loops(drain)
    for loop in (steps, rows, runs, columns, drain_rows, drain_runs):
        sch.unroll(loop)
    sch.vectorize(drain_columns)
    return []


def _tile(nest: Nest, rows: NestLoop, columns: NestLoop) -> tuple[int, int]:
    """A thread's: the largest that fits its registers, and leaves enough blocks."""
    size = sum(element.dtype.size for element in nest.writes)
    is_light = isinstance(nest.statement, ir.Reduce) and nest.statement.reducer.name == "add"
    for side in (8, 4) if size <= 4 and is_light else (4,) if size <= 8 else ():
        blocks = size_of(nest.spatial) / (side * _SIDE) ** 2
        if (
            blocks >= _ENOUGH_BLOCKS / (1 if side == 8 else 4)
            and min(rows.size, columns.size) >= side * _SIDE
        ):
            return side, side
    return 2 if rows.size > _SIDE else 1, 2 if columns.size > _SIDE else 1


def _plain_operands(nest: Nest) -> list[ir.Tensor]:
    """Those that are read at one place, whose indices are loops. A block's share is then a box."""
    terms, loops = nest.reducing[-1].var, {loop.var for loop in nest.all_loops}
    tensors = [element.tensor for element in nest.reads]
    return [
        element.tensor
        for element in nest.reads
        if tensors.count(element.tensor) == 1 and not element.tensor.is_sparse
        if terms in element.indices and len({*element.indices} & loops) == element.tensor.rank
    ]


def _stage(nest: Nest, tensor: ir.Tensor, at: LoopHandle) -> None:
    sch = nest.sch
    index = buffers_of(nest.again().node, "read").index(tensor)
    copy = sch.cache_read(nest.block, index, "shared", [nest.block])
    sch.compute_at(copy, at)
    loops = sch.get_loops(copy)
    turns, y, x = sch.split(nest.fuse(loops[loops.index(at) + 1 :]), [None, _SIDE, _SIDE])
    sch.reorder(y, x, turns)
    sch.bind(y, "threadIdx.y")
    sch.bind(x, "threadIdx.x")
    sch.unroll(turns)
