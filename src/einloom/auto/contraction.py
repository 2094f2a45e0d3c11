"""Contractions, in the manner of BLIS: any reduction in which two operands are each reused.

parallel for each batch, panel of N, band of M
    for each block of K
        pack the operands that vary along N             (stay in the second cache)
        for each row tile of the band                   (its operands stay in the first)
            for each column tile of the panel
                fold the block of K into registers, and drain them
    finish the band with its epilogue
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from einloom import analysis, ir
from einloom.auto import reduction, registers
from einloom.auto.nest import Loop, Nest
from einloom.schedule import BlockHandle, LoopHandle

# Each row of a tile takes an address register.
_MOST_ROWS = 8
# A band's rows: enough to repay the packing, few enough to bound an epilogue's scratch.
_BAND = 1024
_TILES_PACKED_ACROSS = 8


@dataclass(frozen=True)
class Roles:
    batch: list[Loop]
    rows: list[Loop]  # M: the operands that vary along `columns` are the same in each row
    columns: Loop  # N: the output is contiguous along it
    depth: list[Loop]  # K


def _roles(nest: Nest) -> Roles | None:
    if not nest.reducing or len(nest.spatial) < 2:
        return None
    *others, columns = nest.by_stride(nest.spatial, nest.writes)
    deep = {loop.var for loop in nest.reducing}
    streamed = [element for element in nest.reads if deep & element.variables]
    wide = [element for element in streamed if columns.var in element.variables]
    rows = [loop for loop in others if all(loop.var not in e.variables for e in wide)]
    if not rows or len(wide) in (0, len(streamed)):
        return None
    narrow = [element for element in streamed if element not in wide]
    batch = [loop for loop in others if loop not in rows]
    return Roles(batch, rows, columns, nest.by_stride(nest.reducing, narrow))


def applies(nest: Nest) -> bool:
    dense = not any(loop.is_sparse for loop in nest.loops)
    return dense and nest.node.body == (nest.statement,) and _roles(nest) is not None


def packed_bytes(nest: Nest) -> float:
    """The size of an operand that all the rows share."""
    roles = _roles(nest)
    assert roles is not None
    return (
        math.prod(loop.size for loop in (roles.columns, *roles.depth)) * nest.writes[0].dtype.size
    )


def schedule(nest: Nest) -> None:
    roles = _roles(nest)
    assert roles is not None
    nest = nest.arranged([*roles.rows, *roles.batch, roles.columns, *roles.depth])
    if roles := _roles(nest):
        _Contraction(nest, roles).schedule()
    else:  # with zero strides, the rows can fuse with the columns
        reduction.schedule(nest)


class _Contraction:
    def __init__(self, nest: Nest, roles: Roles) -> None:
        self.nest, self.sch, self.roles = nest, nest.sch, roles
        self.m = math.prod(loop.size for loop in roles.rows)
        self.n = roles.columns.size
        self.k = math.prod(loop.size for loop in roles.depth)
        self.sources = {element.tensor for element in nest.reads}
        self.bytes = max(element.dtype.size for element in nest.writes)
        # A row tile's operands take a quarter of the first cache.
        self.block_depth = 1 << int(math.log2(nest.target.l1 / 4 / 6 / self.bytes))

    def schedule(self) -> None:
        nest, sch, roles, target = self.nest, self.sch, self.roles, self.nest.target
        batch = [loop.handle for loop in roles.batch]
        nest.reorder(*batch, *(x.handle for x in (*roles.rows, roles.columns, *roles.depth)))

        column_tiles, *vectors = registers.split_into_registers(
            nest, roles.columns, max(target.vector_registers // 8 // nest.accumulators, 1)
        )
        vector_count, lanes = (int(self._size(loop)) for loop in vectors)
        height = self._tile_height(vector_count)
        row_tiles, rows = sch.split(nest.fuse([x.handle for x in roles.rows]), [None, height])
        blocks, depth = self._split_depth()

        width = vector_count * lanes
        panel = max(int(target.l2 / 2 / (min(self.k, self.block_depth) * self.bytes) / width), 1)
        across, down = self._core_grid(width, height)
        panels, column_tiles = sch.partition(column_tiles, panel, across)
        bands, row_tiles = sch.partition(row_tiles, _BAND // height, down)
        tasks = [*batch, panels, bands]
        nest.reorder(*tasks, *blocks, row_tiles, column_tiles, *depth, rows, *vectors)
        self._pack_wide((tasks + blocks)[-1], vectors[-1])
        if self.n > width or self.k * self.m * self.bytes > target.l1:
            self._pack_narrow(row_tiles, rows, depth, vectors[-1])

        if blocks and registers.epilogue_of(nest):
            registers.fill_registers(nest, registers.drain_at(nest, bands), 3)
        drain = sch.accumulate(nest.block, column_tiles) if blocks else None
        registers.fill_registers(nest, drain or registers.drain_at(nest, column_tiles), 3)
        registers.fill_registers(nest, nest.block, 3)
        nest.share_out(tasks)

    def _size(self, loop: LoopHandle) -> float:
        return analysis.estimate(self.sch.get(loop).domain.stop)

    def _tile_height(self, vectors: int) -> int:
        """As many rows as the registers hold, or a few less if that leaves fewer idle."""
        spare = self.nest.target.vector_registers - (vectors + 2) * self.nest.accumulators
        most = max(min(spare // (vectors * self.nest.accumulators), _MOST_ROWS), 1)
        if any(ir.constant(loop.extent) is None for loop in self.roles.rows):
            return min(most, math.ceil(self.m))
        return min(
            range(most, 0, -1), key=lambda h: math.ceil(self.m / h) * max(h + 0.1, most * 0.68)
        )

    def _split_depth(self) -> tuple[list[LoopHandle], list[LoopHandle]]:
        """The loops over blocks of K, if it needs several, and those within a block."""
        loops, inside = list(self.roles.depth), 1.0
        if self.sch.mod[self.nest.block.function].strict_fp:
            return [], [loop.handle for loop in loops]
        within: list[LoopHandle] = []
        while loops and inside * loops[-1].limit <= self.block_depth:
            inside *= max(loops[-1].limit, 1)
            within.insert(0, loops.pop().handle)
        if not loops:
            return [], within
        blocks, part = self.sch.partition(loops[-1].handle, int(self.block_depth // inside))
        return [*(loop.handle for loop in loops[:-1]), blocks], [part, *within]

    def _core_grid(self, width: int, height: int) -> tuple[int, int]:
        """Cores across the columns and down the rows. Sharing out columns packs nothing twice."""
        cores, batches = self.nest.target.cores, math.prod(x.size for x in self.roles.batch)
        if not self.nest.worth_threads or batches >= 4 * cores or batches % cores == 0:
            return 1, 1
        tiles = math.ceil(self.n / width)
        even = [
            c for c in range(1, cores + 1) if cores % c == 0 and (tiles % c == 0 or tiles > 8 * c)
        ]
        across = max(even) if self.m < 4 * self.n else 1
        return across, min(cores // across, math.ceil(self.m / height))

    def _pack_wide(self, at: LoopHandle, lanes: LoopHandle) -> None:
        """Packs what varies along the columns, unless it is read rarely or is compact already."""
        compact = self.k * self.n * self.bytes <= self.nest.target.l1
        always = not compact and self.m > 2 * _MOST_ROWS
        for copy in self._pack(at, lanes, always, lambda element: lanes.var in element.variables):
            handles, nest = self.sch.get_loops(copy), self.nest.again(copy)
            tiles, *depth, vectors, lane = handles[handles.index(at) + 1 :]
            across = nest.contiguous_across(nest.loop(lane))
            if across and across.handle in depth and across.size >= nest.lanes / 2:
                nest.reorder(vectors, *depth, lane)
                registers.transpose_in_registers(nest.again(), across, lane)
                continue
            nest.reorder(*depth, tiles, vectors, lane)  # to read each source row in one go
            registers.fill_registers(nest, copy, 2)

    def _pack_narrow(
        self, tiles: LoopHandle, rows: LoopHandle, depth: list[LoopHandle], lanes: LoopHandle
    ) -> None:
        """Packs what is broadcast, if it has arithmetic to repeat or lies across the depth."""

        def narrow(element: ir.Load) -> bool:
            return depth[-1].var in element.variables and lanes.var not in element.variables

        nest = self.nest.again()
        across = [e for e in nest.reads if narrow(e) and nest.stride(e, nest.loop(rows)) == 1]
        if across:
            # Several tiles at once, or each would fetch a whole cache line for its few rows.
            groups, tiles = self.sch.split(tiles, [None, _TILES_PACKED_ACROSS])
            for copy in self._pack(groups, depth[-1], False, narrow):
                handles = self.sch.get_loops(copy)
                tile, *_, row = handles[handles.index(groups) + 1 :]
                self.nest.again(copy).reorder(tile, row)
                self.sch.vectorize(row)
            return
        self.sch.reorder(rows, *depth)  # for now, so that a packed row keeps its terms together
        for copy in self._pack(tiles, depth[-1], False, narrow):
            self.sch.vectorize(self.sch.get_loops(copy)[-1])
        self.sch.reorder(*depth, rows)

    def _pack(
        self, at: LoopHandle, along: LoopHandle, always: bool, wanted: Callable[[ir.Load], bool]
    ) -> list[BlockHandle]:
        """An operand needs packing if it is not contiguous `along`, or has arithmetic to repeat."""
        copies: list[BlockHandle] = []
        while True:
            nest = self.nest.again()
            loop = nest.loop(along)
            pending = [
                index
                for index, element in enumerate(nest.reads)
                if wanted(element)
                and element.tensor in self.sources
                and (always or nest.stride(element, loop) > 1 or self._has_arithmetic(nest, index))
            ]
            if not pending:
                return copies
            copies.append(self.sch.pack(nest.block, pending[0], at))

    @staticmethod
    def _has_arithmetic(nest: Nest, index: int) -> bool:
        element = ir.loads(*nest.values)[index]
        return any(
            element in node.operands and node.variables <= element.variables
            for node in ir.subexprs(*nest.values)
        )
