"""Contractions against a model's weights, which are packed outside all loops and so only once.

parallel for each band of M, panel of N
    for each block of K, if a tile's weights don't fit the second cache
        for each row tile of the band
            for each column tile of the panel
                fold into registers, while the next weights come in from memory
"""

from einloom import ir
from einloom.backends.cpu.recipes import contraction, operands
from einloom.backends.cpu.recipes.nest import Nest
from einloom.schedule import LoopHandle

# A panel leaves the second cache room for the next one, and for the activations.
_PANELS_IN_CACHE = 4
# With this many each, cores keep to their own rows from layer to layer, and all read all weights.
_FEWEST_ROWS = 48
_TYPICAL_ROWS = 32


def applies(nest: Nest) -> bool:
    fixed = nest.func.fixed
    if not fixed or nest.inside or not contraction.applies(nest):
        return False
    roles = contraction.roles_in(nest)
    assert roles is not None
    weights_only = all(element.tensor in fixed for element in roles.wide)
    return weights_only and all(ir.constant(loop.extent) for loop in (*roles.columns, *roles.depth))


def schedule(nest: Nest) -> None:
    roles = contraction.roles_in(nest)
    assert roles is not None
    nest = nest.arranged(roles.loops)
    if (roles := contraction.roles_in(nest)) is None:
        raise ir.ScheduleError("the rows have fused with the columns")
    _Prepacked(nest, roles).schedule()


class _Prepacked(contraction.Tiling):
    """How the weights are packed doesn't depend on the rows, so all sizes of input share a copy."""

    def rows_to_fit(self) -> float:
        return _TYPICAL_ROWS

    def schedule(self) -> None:
        nest, sch, target = self.nest, self.sch, self.target
        batch = self.in_order()
        row_tiles, column_tiles, rows, vectors, lanes = self.split_into_registers()
        room = nest.about("panel_bytes", target.l2 // _PANELS_IN_CACHE)
        line = self.extent(vectors) * self.extent(lanes) * self.bytes
        blocks, depth = self.split_depth(int(room / line))
        nest.reorder(*batch, column_tiles, *blocks, row_tiles, *depth, rows, vectors, lanes)
        packed = self._pack_weights(lanes)

        fits = self.k * self.n * self.bytes <= 2 * room and not blocks
        if fits:
            tasks, panels = [*batch, row_tiles], None
            streamed = batch[-1] if batch else None
            if batch and self.m > self.n:
                # Each core keeps to its own rows, as in the layers before and after.
                shares, row_tiles = sch.split(row_tiles, [target.cores, None])
                tasks = [shares, *batch, row_tiles]
            nest.reorder(*tasks, column_tiles, *depth, rows, vectors, lanes)
        else:
            by_rows = self.m >= _FEWEST_ROWS * target.cores
            across, down = self.core_grid(
                self.extent(column_tiles), self.extent(row_tiles), by_rows=by_rows
            )
            panel = int(room / min(self.k * line, room))
            panels, column_tiles = sch.partition(column_tiles, panel, across)
            bands, row_tiles = sch.partition(row_tiles, self.band(rows), down)
            tasks, streamed = [*batch, bands, panels], (panels, *blocks)[-1]
            nest.reorder(*tasks, *blocks, row_tiles, column_tiles, *depth, rows, vectors, lanes)

        if operands.narrow_has_arithmetic(nest, depth[-1], lanes):
            operands.pack_narrow(nest, row_tiles, rows, depth, lanes)
        self.accumulate(column_tiles, panels if blocks else None, depth)
        if streamed and nest.whether("prefetch", True):
            for index, element in enumerate(nest.again().reads):
                if element.tensor.name in packed:
                    sch.prefetch_next(nest.block, index, streamed)
        nest.share_out(tasks)

    def _pack_weights(self, lanes: LoopHandle) -> list[str]:
        """The copies are left as plain loops: they run once, and cost more to tune than to run."""
        copies = operands.pack(self.nest, None, lanes, lambda e: lanes.var in e.variables, True)
        return [copy.name for copy in copies]
