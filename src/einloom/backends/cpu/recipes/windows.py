"""Small windows that slide over each channel alone: depthwise convolution and pooling.

Vectors run along the channels. A row of results stays in registers while the window's row is
unrolled, so neighbouring results share the loads of the pixels that they have in common.
"""

from einloom import ir
from einloom.backends.cpu.recipes import registers
from einloom.backends.cpu.recipes.nest import Nest, vector_width
from einloom.backends.nests import NestLoop, limit_of, size_of

_LARGEST_WINDOW = 128
# Beyond this many folds in straight-line code, the window's rows stay a loop.
_MOST_UNROLLED = 24


def _roles(nest: Nest) -> tuple[NestLoop, NestLoop] | None:
    """The channels, and the direction in which the window takes its shortest steps."""
    is_small = 1 < limit_of(nest.reducing) <= _LARGEST_WINDOW
    if not is_small or len(nest.spatial) < 2 or not nest.is_dense:
        return None
    *places, channels = nest.by_stride(nest.spatial, nest.writes)
    offsets = {loop.var for loop in nest.reducing}
    moving = [i.variables for read in nest.reads for i in read.indices if offsets & i.variables]
    sliding = [loop for loop in places if any(loop.var in each for each in moving)]
    if not sliding or any(channels.var in each for each in moving) or channels.size < 4:
        return None
    is_static = all(ir.constant(loop.extent) for loop in nest.reducing)
    is_contiguous = nest.stride(nest.writes[0], channels) == 1
    is_contiguous &= all(nest.stride(read, channels) <= 1 for read in nest.streamed)
    return (channels, sliding[-1]) if is_static and is_contiguous else None


def applies(nest: Nest) -> bool:
    return nest.node.body == (nest.statement,) and _roles(nest) is not None


def schedule(nest: Nest) -> None:
    roles = _roles(nest)
    assert roles is not None
    sch, (channels, across) = nest.sch, roles
    outer = [x.handle for x in nest.by_stride(nest.spatial, nest.writes) if x not in roles]
    window = nest.by_stride(nest.reducing, nest.reads)
    length = _row_length(nest, across)
    tiles, row = sch.split(across.handle, [None, length])
    vectors, lanes = sch.split(channels.handle, [None, vector_width(channels.limit, nest.lanes)])
    nest.reorder(*outer, tiles, vectors, *(loop.handle for loop in window), row, lanes)
    _pack_weights(nest, channels)
    registers.fill_registers(nest, nest.drain_at(vectors), 2)
    folds = length * size_of(window)
    unrolled = len(window) if nest.whether("unroll_window", folds <= _MOST_UNROLLED) else 1
    registers.fill_registers(nest, nest.block, 2 + unrolled)
    nest.share_out([*outer, tiles])


def _row_length(nest: Nest, across: NestLoop) -> int:
    most = max(min(nest.target.vector_registers // 2 // nest.accumulators, 8), 1)

    def cost(length: int) -> float:
        """A partial tile costs as much as a whole one, and keeps every tile from sharing loads."""
        whole, rest = divmod(across.size, length)
        return (whole + bool(rest)) * (length + 2) * (1.3 if rest else 1)

    return nest.choose("tile_rows", min(range(most, 0, -1), key=cost), range(1, most + 1))


def _pack_weights(nest: Nest, channels: NestLoop) -> None:
    """A model's weights are packed once, so they may as well be widened and in order."""
    fixed = nest.func.fixed
    for position, read in enumerate(nest.reads):
        is_ready = read.dtype is nest.writes[0].dtype and nest.stride(read, channels) <= 1
        pays = read.tensor in fixed or nest.stride(read, channels) > 1
        if pays and not is_ready and read not in nest.streamed and nest.inside is None:
            nest.sch.pack(nest.block, position, None)
