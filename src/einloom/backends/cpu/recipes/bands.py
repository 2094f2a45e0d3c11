"""Row-wise fusion: nests that each work row by row run together, on one band of rows at a time.

What passes between them then stays in the cache, and is never stored whole. That serves softmax
and the norms, attention without its score matrix, and a product followed by an argmin.
With products, a band is tall to repay their packing, and the nests take turns on strips of it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from einloom import analysis, ir
from einloom.backends.cpu.recipes import contraction
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.cpu.target import CpuTarget
from einloom.backends.nests import NestLoop, limit, size_of
from einloom.schedule import BlockHandle, LoopHandle, Schedule
from einloom.schedule.tree import blocks_in

# A band that a contraction works on is whole register tiles, and enough to repay its packing.
_TILE_ROWS = 24
_FEWEST_PRODUCT_ROWS = 96
_MOST_PRODUCT_ROWS = 1024
# A band of columns takes whole vectors and cache lines.
_FEWEST_COLUMNS = 128


@dataclass
class Group:
    """Consecutive nests that agree on their leading loops, the rows."""

    nests: list[Nest] = field(default_factory=list)
    rows: dict[Nest, list[NestLoop]] = field(default_factory=dict)
    # For each tensor that is walked row by row, its dimension for each of the row loops.
    dimensions: dict[ir.Tensor, list[int]] = field(default_factory=dict)
    depth: int = ir.Tensor.MAX_RANK  # how many of the rows' loops they all share
    height: int = 1  # the extent of a band, or of its strips, along the last of those
    strips: tuple[int, int] | None = None  # the most in a band, and a divisor of the bands' number
    total: Nest | None = None  # a last nest that reduces over the rows themselves

    def add(self, nest: Nest) -> bool:
        if self.total or not nest.node.complete or not nest.is_dense:
            return False
        rows = nest.by_stride(nest.spatial, nest.writes)[: self.depth]
        if self.nests:
            rows = rows[: self._agreement(nest, rows)]
            if not rows and (rows := self._folded_rows(nest)):
                self.total = nest
        if not rows:
            return False
        self.nests.append(nest)
        self.rows[nest], self.depth = rows, len(rows)
        for element in (*nest.writes, *nest.reads):
            if all(loop.var in element.indices for loop in rows):
                places = [element.indices.index(loop.var) for loop in rows]
                self.dimensions.setdefault(element.tensor, places)
        return True

    def _folded_rows(self, nest: Nest) -> list[NestLoop]:
        """The rows of a nest that sums up the group's work, if a part for each band is small."""
        made = [
            e for e in nest.reads if e.tensor in self._written() and e.tensor in self.dimensions
        ]
        if not made or (nest.spatial and not any(map(contraction.applies, self.nests))):
            return []
        rows = nest.by_stride(nest.reducing, made)[: self.depth]
        return [] if contraction.applies(nest) else rows[: self._agreement(nest, rows)]

    def _written(self) -> set[ir.Tensor]:
        return {element.tensor for member in self.nests for element in member.writes}

    def _agreement(self, nest: Nest, rows: list[NestLoop]) -> int:
        """For how many of these loops the nest stays within the rows that the group is at."""
        written = self._written()
        shared = [element for element in nest.reads if element.tensor in self.dimensions]
        binding = [element for element in shared if element.tensor in written] or shared[:1]
        extents = [loop.extent for loop in self.rows[self.nests[0]]]
        for level, loop in enumerate(rows):
            places = [e.indices[self.dimensions[e.tensor][level]] for e in binding]
            if loop.extent is not extents[level] or set(places) != {loop.var}:
                return level
        return len(rows)

    def choose_band(self, target: CpuTarget) -> bool:
        """False if fusing would gain nothing, or leave too few bands for the cores."""
        products = [nest for nest in self.nests if contraction.applies(nest)]
        rows = self.rows[self.nests[0]][: self.depth]
        sizes = [_bytes(t, limit) for t in self.dimensions]
        if self._kernels() < 2 or max(sizes) <= target.l2 / 4:
            return False
        budget = target.l2 / 2 if products else target.l1 / 2
        total = sum(_bytes(t, analysis.estimate) for t in self._live())
        while True:
            self.height = max(int(budget * size_of(rows) / total), 1)
            if len(rows) == 1 or self.height < 2 * rows[-1].size:
                break
            rows.pop()
        self.depth = len(rows)
        if self._cuts_rows_short() and self.height < _FEWEST_COLUMNS:
            if not products and self.height * target.l2 / 2 / budget < _FEWEST_COLUMNS:
                return False
            self.height = _FEWEST_COLUMNS
        # Whole products of a batch share no packing, so a band may be just one.
        products = [nest for nest in products if not self._takes_whole(nest)]
        cached = self.height
        if products:
            heavy = any(contraction.packed_bytes(nest) > target.l2 / 2 for nest in products)
            self.height = max(self.height, _FEWEST_PRODUCT_ROWS * (5 if heavy else 1))
        count = math.ceil(rows[-1].size / self.height)
        unit = _TILE_ROWS if products and count > 1 else 1
        self.height = math.ceil(rows[-1].size / count / unit) * unit
        enough = size_of(rows[:-1]) * count >= 2 * target.cores
        if fused := self.nests[0].whether("bands", enough):
            if products and count > 1 and not self.total and all(map(self._packs_once, products)):
                self._choose_strips(products, rows, cached, target)
            self.height = self.nests[0].about("band_rows", self.height)
        return fused

    def _packs_once(self, product: Nest) -> bool:
        """Whether all rows share its packed operands, which are no larger than their sources."""
        roles = contraction.roles_in(product)
        if roles is None or self.rows[product][self.depth - 1] not in roles.rows:
            return False
        if any(element.tensor in product.func.fixed for element in roles.wide):
            return False
        loops = {loop.var for loop in (*roles.columns, *roles.depth)}
        owned = ([loops & index.variables for index in element.indices] for element in roles.wide)
        return any(all({var} in axes for var in loops) for axes in owned)

    def _choose_strips(
        self, products: list[Nest], rows: list[NestLoop], cached: int, target: CpuTarget
    ) -> None:
        """A strip leaves room in the cache for the packed operands, or repays fetching them."""
        fits = sum(map(contraction.packed_bytes, products)) <= target.l2 / 2
        self.height = max(cached // 2 // _TILE_ROWS, 1 if fits else 2) * _TILE_ROWS
        batches = int(size_of(rows[:-1]))
        even = target.cores // math.gcd(batches, target.cores) if batches < 8 * target.cores else 1
        bands = min(even, math.ceil(rows[-1].size / _FEWEST_PRODUCT_ROWS))
        self.strips = math.ceil(_MOST_PRODUCT_ROWS / self.height), bands

    def _takes_whole(self, product: Nest) -> bool:
        roles = contraction.roles_in(product)
        return roles is not None and self.rows[product][self.depth - 1] in roles.batch

    def _cuts_rows_short(self) -> bool:
        """Whether the bands run across the direction in which some matrix is contiguous."""
        return any(
            ir.constant(tensor.steps[places[self.depth - 1]]) == 1
            and sum(ir.constant(extent) != 1 for extent in tensor.shape) > self.depth
            for tensor, places in self.dimensions.items()
        )

    def _epilogues(self) -> list[Nest]:
        """The maps that will be folded into the reduction that they follow."""
        readers: dict[ir.Tensor, list[Nest]] = {}
        for nest in self.nests:
            for tensor in {element.tensor for element in nest.reads}:
                readers.setdefault(tensor, []).append(nest)
        return [
            found[0]
            for nest in self.nests
            if nest.reducing
            and len(found := readers.get(nest.writes[-1].tensor, [])) == 1
            and len(found[0].loops) == len(found[0].spatial) == len(nest.spatial)
        ]

    def _kernels(self) -> int:
        return len(self.nests) - len(self._epilogues())

    def _live(self) -> list[ir.Tensor]:
        """The tensors whose rows a band holds, less those that an epilogue makes needless."""
        absorbed = {element.tensor for nest in self._epilogues() for element in nest.reads}
        written = {nest.writes[-1].tensor for nest in self.nests if nest.reducing}
        return [tensor for tensor in self.dimensions if tensor not in absorbed & written]

    def band_loops(self, member: Nest, sch: Schedule) -> list[LoopHandle]:
        """Reshapes one of the nests so that its outermost loops run over bands, and any strips."""
        nest = Nest(sch, sch.get_block(member.block.name, member.block.function), member.target)
        rows = [loop.handle for loop in self.rows[member][: self.depth]]
        nest.reorder(*rows, *[x for x in sch.get_loops(nest.block) if x not in rows])
        bands, _ = sch.split(rows[-1], [None, self.height])
        bands, *strips = sch.partition(bands, *self.strips) if self.strips else [bands]
        return [nest.fuse([*rows[:-1], bands]), *strips]

    def overlap_transfers(self, sch: Schedule, bands: LoopHandle) -> None:
        """Fetches the next input and this output during the busiest pass over a cached band.

        The passes would otherwise take turns to wait for memory and for arithmetic.
        """
        func, target = sch.mod[bands.function], self.nests[0].target
        streams = [
            tensor
            for tensor in self.dimensions
            if tensor in (*func.params, *func.results) and _bytes(tensor, limit) > 2 * target.l2
        ]
        if not streams or any(map(contraction.applies, self.nests)):
            return
        shape = max(streams, key=lambda tensor: _bytes(tensor, analysis.estimate)).shape
        blocks = [
            BlockHandle(bands.function, block.name)
            for block in blocks_in(sch._locate(bands).loop.body)
        ]
        passes = []
        for nest in (Nest(sch, block, target) for block in blocks):
            shapes = [element.tensor.shape for element in nest.reads]
            passes += [(nest, shapes.index(shape))] if shape in shapes else []
        for tensor in streams:
            # An output is needed by the last pass, and an input not until the next band.
            hosts = passes[1:] if tensor in func.params else passes[1:-1]
            if hosts and tensor.shape == shape:
                host, read = max(hosts, key=lambda each: analysis.operations(*each[0].values))
                block = sch.get_block(host.block.name, bands.function)
                sch.prefetch_along(block, read, tensor.name, bands, int(tensor in func.params))


def _bytes(tensor: ir.Tensor, size: Callable[[ir.Expr], float]) -> float:
    return math.prod(map(size, tensor.shape)) * tensor.dtype.size


def groups(nests: list[Nest], target: CpuTarget) -> list[Group]:
    runs = [Group()]
    for nest in nests:
        if not runs[-1].add(nest):
            runs.append(Group())
            runs[-1].add(nest)
    return [run for run in runs if run.nests and run.choose_band(target)]
