"""Contractions of narrow integers into int32, by the instructions that sum products in each lane.

pack the wide operand, with each lane's terms side by side       (once, if it is a model's weight)
parallel for each batch, panel of N, row tile
    pack the rows' terms, in the type that the instruction takes
    for each column tile of the panel
        fold all the terms into registers, and finish the results with their epilogue
"""

import math
from dataclasses import dataclass

from einloom import analysis, ir
from einloom.backends.cpu.recipes import registers
from einloom.backends.cpu.recipes.contraction import Roles
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import NestLoop, size_of
from einloom.schedule import BlockHandle, LoopHandle
from einloom.schedule.builtin.dots import DotInstruction

# With fewer rows, packing the wide operand in each call costs more than the instructions save.
_FEWEST_ROWS = 24
_MOST_ROWS = 8


@dataclass(frozen=True)
class _DotRoles(Roles):
    dot: DotInstruction
    is_weighted: bool  # so those are packed once for all calls


def _product(nest: Nest) -> _DotRoles | None:
    match nest.node.body:
        case (ir.Reduce((_,), ir.Reducer(name="add"), (ir.Prim("mul", factors, ir.INT32),)),):
            left, right = map(nest.bind, factors)
        case _:
            return None
    if not nest.reducing or not nest.spatial or not nest.is_dense:
        return None
    *others, last = nest.by_stride(nest.spatial, nest.writes)
    if last.var in left.variables:
        left, right = right, left
    deep = {loop.var for loop in nest.reducing}
    if last.var in left.variables or not deep <= left.variables & right.variables:
        return None
    wide, narrow = ir.loads(right), ir.loads(left)
    rows = [loop for loop in others if loop.var not in right.variables]
    columns = [loop for loop in others if loop not in rows and loop.var not in left.variables]
    batch = [loop for loop in others if loop not in rows and loop not in columns]
    fixed = nest.func.fixed
    is_weighted = nest.inside is None and all(element.tensor in fixed for element in wide)
    usable = [dot for dot in nest.target.dot_instructions if _takes(dot, left, right)]
    if not (usable and wide and narrow and (is_weighted or size_of(rows) >= _FEWEST_ROWS)):
        return None
    dot = min(usable, key=lambda each: (math.ceil(last.size / each.lanes), each.lanes))
    rows, depth = nest.by_stride(rows, narrow), nest.by_stride(nest.reducing, narrow)
    return _DotRoles(batch, rows, [*columns, last], depth, wide, dot, is_weighted)


def _takes(dot: DotInstruction, left: ir.Expr, right: ir.Expr) -> bool:
    known = analysis.Bounds().intervals()
    is_low = dot.ceiling is None or known(left)[1] <= dot.ceiling
    return is_low and known.fits(left, dot.left) and known.fits(right, dot.right)


def applies(nest: Nest) -> bool:
    return nest.node.where is ir.TRUE and _product(nest) is not None


def schedule(nest: Nest) -> None:
    product = _product(nest)
    assert product is not None
    nest = nest.arranged(product.loops)
    if (product := _product(nest)) is None:
        raise ir.ScheduleError("the rows fuse with the columns")
    sch, dot = nest.sch, product.dot
    *outer_depth, inner_depth = (loop.handle for loop in product.depth)
    outer_depth += [x.handle for x in nest.all_loops if x.reduces and x not in nest.loops]
    steps, terms = sch.split(inner_depth, [None, dot.terms])
    depth = [*outer_depth, steps]
    column_tiles, vectors, lanes = _split_columns(nest, product)
    row_tiles, rows = _split_rows(nest, product, _extent(nest, vectors))
    panels, column_tiles = _panels(nest, product, column_tiles, _extent(nest, vectors))
    batch = [loop.handle for loop in product.batch]
    tasks = [*batch, panels, *row_tiles]

    # Each operand is packed in the order of the loops at the time.
    nest.reorder(*tasks, column_tiles, *rows, *depth, vectors, lanes, terms)
    narrow = _pack(nest, tasks[-1], dot.left, lanes, varies=False)
    nest.reorder(*depth, *rows, vectors, lanes, terms)
    wide = _pack(nest, nest.inside, dot.right, lanes, varies=True)

    tile = len(rows) + 2
    registers.fill_registers(nest, nest.drain_at(column_tiles), tile)
    sch.pad_products(nest.block)
    _copy_in_vectors(nest.again(narrow), product.depth[-1])
    if not product.is_weighted:
        nest.again(wide).share_out(sch.get_loops(wide)[: len(batch) + 2])
    elif size_of(product.rows) > _MOST_ROWS and _extent(nest, panels) > 1:
        reads = [read.tensor.name for read in nest.again().reads]
        sch.prefetch_next(nest.block, reads.index(wide.name), panels)
    nest.share_out(tasks)
    for loop in (*rows, vectors):
        sch.unroll(loop)
    start = sch.decompose_reduction(nest.block, depth[0])
    sch.vectorize(sch.get_loops(start)[-1])
    sch.tensorize(lanes, dot.name)


def _extent(nest: Nest, loop: LoopHandle) -> int:
    return max(round(analysis.estimate(nest.sch._locate(loop).loop.domain.stop)), 1)


def _split_columns(nest: Nest, product: _DotRoles) -> tuple[LoopHandle, LoopHandle, LoopHandle]:
    *outer, last = product.columns
    needed = math.ceil(last.size / product.dot.lanes)
    usual = nest.target.vector_registers // (8 if size_of(product.rows) > 3 else 4)

    def cost(count: int) -> float:
        """A partial tile costs more than a whole one, as its results are stored under masks."""
        tiles = math.ceil(needed / count) + 0.5 * bool(needed % count)
        return tiles * (count + 0.4 * abs(count - usual))

    count = nest.choose("tile_vectors", min(range(1, usual + 2), key=cost), (1, 2, 3, 4))
    tiles, vectors, lanes = nest.sch.split(last.handle, [None, count, product.dot.lanes])
    return nest.fuse([*(loop.handle for loop in outer), tiles]), vectors, lanes


def _split_rows(
    nest: Nest, product: _DotRoles, vectors: int
) -> tuple[list[LoopHandle], list[LoopHandle]]:
    """The loops over tiles, and the one within a tile if there are rows."""
    if not product.rows:
        return [], []
    *outer, last = product.rows
    spare = nest.target.vector_registers - 2 - vectors * (1 + product.dot.is_offset)
    spare -= bool(product.dot.widening)  # for its ones
    most = max(min(spare // vectors, _MOST_ROWS), 1)

    def cost(extent: float, height: int) -> float:
        """For each row. A low tile waits on its loads."""
        return math.ceil(extent / height) * (height + 1) / extent

    def best(extent: float) -> int:
        return min(range(1, most + 1), key=lambda height: cost(extent, height))

    whole = size_of(product.rows)
    if ir.constant(last.extent) is None:
        height, within_last = min(most, math.ceil(last.size)), True
    else:
        within_last = cost(last.size, best(last.size)) < 1.15 * cost(whole, best(whole))
        height = best(last.size if within_last else whole)
    height = nest.choose("tile_rows", height, (2, 3, 4, 5, 6, 8))
    handles = [loop.handle for loop in product.rows]
    cut = last.handle if within_last else nest.fuse(handles)
    tiles, rows = nest.sch.split(cut, [None, height])
    return [*(loop.handle for loop in outer if within_last), tiles], [rows]


def _panels(nest: Nest, product: _DotRoles, tiles: LoopHandle, vectors: int) -> list[LoopHandle]:
    """A panel stays in the second cache. With few rows, the cores share out the columns."""
    tile_bytes = size_of(product.depth) * vectors * product.dot.lanes * product.dot.right.size
    count = nest.about("panel", max(int(nest.target.l2 / 2 / tile_bytes), 1))
    if size_of(product.batch) * size_of(product.rows) < 4 * _MOST_ROWS and nest.worth_threads:
        count = min(count, math.ceil(_extent(nest, tiles) / nest.target.cores))
    needed = _extent(nest, tiles)
    return nest.sch.split(tiles, [None, math.ceil(needed / math.ceil(needed / count))])


def _pack(
    nest: Nest, at: LoopHandle | None, dtype: ir.DType, lanes: LoopHandle, *, varies: bool
) -> BlockHandle:
    reads = nest.again().reads
    position = next(n for n, read in enumerate(reads) if (lanes.var in read.variables) == varies)
    copy = nest.sch.pack(nest.block, position, at)
    nest.sch.narrow(copy, str(dtype))
    return copy


def _copy_in_vectors(copy: Nest, terms: NestLoop) -> None:
    """A short run is cut into whole registers, as few CPUs can mask bytes."""
    sch = copy.sch
    run = sch.fuse(*sch.get_loops(copy.block)[-2:])
    length, lanes = ir.constant(terms.extent), copy.lanes
    if length and length < 4 * lanes and not copy.target.cheap_masks:
        pieces, run = sch.split(run, [None, min(1 << length.bit_length() - 1, lanes)])
        sch.unroll(pieces)
    sch.vectorize(run)
