"""Contractions, in the manner of BLIS: any reduction in which two operands are each reused.

parallel for each batch, panel of N, band of M
    for each block of K
        pack the wide operands, which vary along N      (they stay in an outer cache)
        for each row tile of the band                   (the narrow ones stay in the first)
            for each column tile of the panel
                fold the block of K into registers, and drain them
    finish the band with its epilogue
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from einloom import analysis, ir
from einloom.backends.cpu.recipes import operands, reduction, registers
from einloom.backends.cpu.recipes.nest import InStrip, Nest, vector_width
from einloom.backends.nests import NestLoop, limit_of, size_of
from einloom.schedule import BlockHandle, LoopHandle

# Each row of a tile takes an address register.
_MOST_ROWS = 8
# A band's rows: enough to repay the packing, few enough to bound an epilogue's scratch.
_BAND = 1024
# The terms of a partial result, when the depth is shared out.
_CHUNK = 8192
# The terms that repay draining a tile into memory.
_DEEP = 512
# The independent folds that keep two pipelines of four stages busy, with a little to spare.
_IN_FLIGHT = 9.5
# An estimate must be this much better to be believed.
_SURE_GAIN = 1.05
_DIVISION, _SCATTER = 8, 2  # in folds; the second is for each lane
# A loop this short, as across a window, would spend much of its time on its own branch.
_UNROLLED = 8
_LONG_ROW = 12  # in vectors
# With no more column tiles than this, much of a row tile's time goes on waiting for its operand.
_FEW_TILES = 6
# Where two cores' results meet in a row, they lose the time that packing so many elements takes.
_MEETING = 256
_FEWEST_ROWS = 96  # that repay a core's own copy of the wide operands
# Hardware follows about this many streams at once, each within a page.
_STREAMS, _PAGE = 8, 4096


@dataclass(frozen=True)
class Roles:
    """Each list is ordered so that its last loop takes the shortest steps."""

    batch: list[NestLoop]
    rows: list[NestLoop]  # M, along which the wide operands don't change
    columns: list[NestLoop]  # N; vectors run along the last
    depth: list[NestLoop]  # K
    wide: list[ir.Load]  # the reads that change along the columns

    @property
    def loops(self) -> list[NestLoop]:
        return [*self.batch, *self.rows, *self.columns, *self.depth]


def roles_in(nest: Nest, along: NestLoop | None = None) -> Roles | None:
    """With vectors `along` a loop, which is by default the one that walks the output."""
    if not nest.reducing or len(nest.spatial) < 2:
        return None
    others = nest.by_stride(nest.spatial, nest.writes)
    others.remove(last := along or others[-1])
    deep = {loop.var for loop in nest.reducing}
    folded = [element for element in nest.reads if deep & element.variables]
    wide = [element for element in folded if last.var in element.variables]
    narrow = [element for element in folded if element not in wide]
    rows = [loop for loop in others if all(loop.var not in e.variables for e in wide)]
    if not rows or not wide or not narrow:
        return None
    rest = [loop for loop in others if loop not in rows]
    columns = [loop for loop in rest if all(loop.var not in e.variables for e in narrow)]
    batch = [loop for loop in rest if loop not in columns]
    rows, depth = nest.by_stride(rows, narrow), nest.by_stride(nest.reducing, narrow)
    # A tile of taps would share its loads between terms, and spill its totals to keep them.
    sliding = ir.variables_in(
        *(i for e in narrow for i in e.indices if depth[-1].var in i.variables)
    )
    rows.sort(key=lambda loop: loop.var not in sliding or loop.size > depth[-1].size)
    return Roles(batch, rows, [*columns, last], depth, wide)


def applies(nest: Nest) -> bool:
    return nest.is_dense and nest.node.body == (nest.statement,) and roles_in(nest) is not None


def packed_bytes(nest: Nest) -> float:
    """The size of an operand that all the rows share."""
    roles = roles_in(nest)
    assert roles is not None
    return size_of(roles.columns) * size_of(roles.depth) * nest.writes[0].dtype.size


def schedule(nest: Nest) -> None:
    roles = roles_in(nest)
    assert roles is not None
    nest = nest.arranged(roles.loops)
    if (roles := roles_in(nest)) is None:  # with zero strides, the rows can fuse with the columns
        reduction.schedule(nest)
    elif _is_deep(nest, roles):
        schedule(reduction.in_chunks(nest, _CHUNK)[0])
        reduction.schedule(nest.again(), chunked=False)
    else:
        roles = _cheapest(nest, roles)
        rows, depth = nest.ordered("row_order", roles.rows), nest.ordered("order", roles.depth)
        columns = _in_longest_runs(nest, roles)
        _Contraction(nest, replace(roles, rows=rows, columns=columns, depth=depth)).schedule()


def _in_longest_runs(nest: Nest, roles: Roles) -> list[NestLoop]:
    """The columns in the output's order, or the wide operands' if fewer pieces are then moved."""
    *outer, last = roles.columns

    def pieces(element: ir.Load, columns: list[NestLoop], others: list[NestLoop]) -> float:
        """A panel covers all of the `others`, and ends somewhere along the columns."""
        run, left = 1.0, list(columns)
        while found := [x for x in (*others, *left[-1:]) if nest.stride(element, x) == run]:
            run *= max(found[0].size, 2)
            left = [loop for loop in left if loop is not found[0]]
        return size_of(others) / min(run * element.dtype.size, _PAGE)

    def cost(columns: list[NestLoop]) -> float:
        reads = (pieces(element, columns, [last, *roles.depth]) for element in roles.wide)
        return pieces(nest.writes[0], columns, [last, *roles.rows]) + sum(reads)

    orders = outer, nest.by_stride(outer, roles.wide)
    return [*min(orders, key=cost), last]


def _cheapest(nest: Nest, usual: Roles) -> Roles:
    """Where the output's rows would leave lanes idle, vectors may run across them instead.

    So a convolution of small images, and its gradient by the weights, take vectors of channels.
    """
    last = usual.columns[-1]
    if (
        ir.constant(last.extent) is None
        or _vectors(nest, last) * nest.lanes < _SURE_GAIN * last.size
    ):
        return usual

    def cost(roles: Roles) -> float:
        """In folds of a vector, for each point."""
        along, height = roles.columns[-1], size_of(roles.rows)
        packing = nest.load_cost(along, roles.wide) / height
        draining = (1 if roles is usual else _SCATTER * nest.lanes) / size_of(roles.depth)
        waiting = max(_IN_FLIGHT / (min(height, _MOST_ROWS) * _vectors(nest, along)), 1)
        each = (waiting + packing + draining) * (1 if roles is usual else _SURE_GAIN)
        return each * _vectors(nest, along) / along.size

    others = (x for x in nest.spatial if x is not last and ir.constant(x.extent) is not None)
    found = [usual, *filter(None, (roles_in(nest, loop) for loop in others))]
    named = {each.columns[-1].var.name: each for each in found}
    return named[nest.choose("vector_loop", min(found, key=cost).columns[-1].var.name, named)]


def _vectors(nest: Nest, loop: NestLoop) -> int:
    """Those that tiles of two or three take, with any that are idle in the last."""
    count = math.ceil(loop.size / nest.lanes)
    return min(count + -count % width for width in (2, 3)) if count > 1 else count


def _is_deep(nest: Nest, roles: Roles) -> bool:
    """Few results of very many terms, as in `X.T @ X`: the threads have to share out the terms."""
    terms = limit_of(roles.depth)
    few = limit_of(nest.spatial) <= _CHUNK * 2
    few &= nest.threads
    return few and terms > 4 * _CHUNK and not nest.func.strict_fp


def _even_part(count: float, most: int, cores: int) -> int:
    """A limit for `partition`, lowered where its parts would leave the cores unevenly loaded."""

    def busiest(limit: int) -> float:
        rounds = math.ceil(count / (limit * cores))
        return rounds * math.ceil(count / (rounds * cores))

    limits = range(most, most // 2, -1)
    best = min(map(busiest, limits))
    return next(limit for limit in limits if busiest(limit) < best * _SURE_GAIN)


class Tiling:
    """The cuts of a contraction's loops into register tiles and cache blocks."""

    def __init__(self, nest: Nest, roles: Roles) -> None:
        self.nest, self.sch, self.target, self.roles = nest, nest.sch, nest.target, roles
        self.m, self.n, self.k = size_of(roles.rows), size_of(roles.columns), size_of(roles.depth)
        self.bytes = max(element.dtype.size for element in nest.writes)

    def in_order(self) -> list[LoopHandle]:
        """Puts the loops in the order of their roles, and gives those of the batch."""
        self.nest.reorder(*[loop.handle for loop in self.roles.loops])
        return [loop.handle for loop in self.roles.batch]

    def band(self, rows: LoopHandle) -> int:
        """The most row tiles in a band."""
        return max(self.nest.about("band", _BAND) // int(self.extent(rows)), 1)

    def accumulate(
        self, tiles: LoopHandle, around_blocks: LoopHandle | None, depth: list[LoopHandle]
    ) -> None:
        """Folds each of the `tiles` in registers. With blocks of K, the epilogue follows them."""
        nest = self.nest
        is_across = nest.stride(nest.writes[0], self.roles.columns[-1]) > 1
        epilogue = nest.epilogue()
        fuses = epilogue is not None and nest.whether("epilogue", not self._is_apart(epilogue))
        finish = nest.drain_at if fuses else partial(self.sch.accumulate, nest.block)
        if around_blocks and (is_across or fuses):
            registers.fill_registers(nest, finish(around_blocks), 3)
        drain = self.sch.accumulate(nest.block, tiles) if around_blocks else None
        last = drain or finish(tiles)
        registers.fill_registers(nest, last, 3)
        registers.fill_registers(nest, nest.block, 3)
        if (
            len(depth) > 1
            and (ir.constant(self.sch._locate(depth[-1]).loop.domain.stop) or math.inf) <= _UNROLLED
        ):
            self.sch.unroll(depth[-1])
        far = self.m * self.n * self.bytes > self.target.l2 * self.target.cores
        if nest.whether("prefetch_output", self.m > 4 * _MOST_ROWS and (bool(drain) or far)):
            self._prefetch_results(last, tiles)

    def _is_apart(self, epilogue: BlockHandle) -> bool:
        """Whether it is better off in a loop of its own, with its input still in a cache.

        A tile would leave no registers to overlap the long chains of exp and its like.
        """
        nodes = ir.subexprs(*ir.all_exprs(self.sch._locate(epilogue).block.body))
        costs = (ir.SCALAR_OPS[node.op].cost for node in nodes if isinstance(node, ir.Prim))
        is_near = limit_of(self.nest.spatial) * self.bytes <= self.target.l3 / 8
        is_long = self.roles.columns[-1].size >= _LONG_ROW * self.nest.lanes
        return is_near and is_long and max(costs, default=0) >= ir.SCALAR_OPS["exp"].cost

    def _prefetch_results(self, drain: BlockHandle, tiles: LoopHandle) -> None:
        """While a tile is folded, fetches where it will go, and what its epilogue adds to it."""
        now = self.nest.again(drain)
        *_, rows, _, lanes = now.all_loops
        for index, element in [(-1, now.writes[-1]), *enumerate(now.reads)]:
            if {tiles.var, rows.var} <= element.variables and now.stride(element, lanes) == 1:
                self.sch.prefetch(drain, index, tiles, 0)

    def extent(self, loop: LoopHandle) -> float:
        return max(analysis.estimate(self.sch._locate(loop).loop.domain.stop), 1)

    def rows_to_fit(self) -> float | None:
        """How many rows the width of a tile is chosen for, if that is known."""
        return self.m if all(ir.constant(loop.extent) for loop in self.roles.rows) else None

    def split_into_registers(self) -> tuple[LoopHandle, ...]:
        """(row tiles, column tiles, a tile's rows, its registers in a row, their lanes)"""
        nest, (*outer, last) = self.nest, self.roles.columns
        usual = max(self.target.vector_registers // 8 // nest.accumulators, 1)
        count = math.ceil(last.size / vector_width(last.limit, nest.lanes))

        height = self.rows_to_fit()

        def cost(most: int) -> float:
            tiles = math.ceil(count / most)
            rows = self._best_height(height or 1, math.ceil(count / tiles))[0]
            return tiles * rows * (1 if most == usual else _SURE_GAIN)

        known = height and ir.constant(last.extent)
        most = min(range(max(usual - 2, min(usual, 2)), usual + 2), key=cost) if known else usual
        tiles, vectors, lanes = registers.split_into_registers(nest, last, most)
        column_tiles = nest.fuse([*(loop.handle for loop in outer), tiles])
        row_tiles, rows = self._split_rows(int(self.extent(vectors)))
        return row_tiles, column_tiles, rows, vectors, lanes

    def _tallest(self, vectors: int) -> int:
        """What the registers hold beside a row of the wide operand, and one of the narrow."""
        each = self.nest.accumulators
        value = self.nest.values[0]
        fuses = isinstance(value, ir.Prim) and value.op == "mul" and value.dtype.kind == "float"
        spare = self.target.vector_registers - (vectors + (1 if fuses else 2)) * each
        return max(min(spare // (vectors * each), _MOST_ROWS), 1)

    def _best_height(self, extent: float, vectors: int) -> tuple[float, int]:
        """The cost for each row, and the height. Small tiles wait on their loads and latencies."""

        def cost(height: int) -> float:
            steps = height * vectors * self.nest.accumulators
            busy = max(steps, _IN_FLIGHT, 1.2 * (height + vectors)) + 0.1 * (height + vectors)
            return math.ceil(extent / height) * busy / extent

        return min((cost(height), height) for height in range(1, self._tallest(vectors) + 1))

    def _split_rows(self, vectors: int) -> list[LoopHandle]:
        """As many rows as the registers hold, or a few less if that leaves fewer idle."""
        nest, (*outer, last) = self.nest, self.roles.rows
        handles, most = [loop.handle for loop in outer], self._tallest(vectors)
        if any(ir.constant(loop.extent) is None for loop in self.roles.rows):
            height, within_last = min(most, math.ceil(self.m)), last.size >= 8 * most
        else:
            # A tile that runs on into the next row divides to find each of its own.
            alone, fused = (self._best_height(size, vectors) for size in (last.size, self.m))
            within_last = alone[0] < fused[0] * (_SURE_GAIN + _DIVISION / (self.k * vectors))
            height = (alone if within_last else fused)[1]
        heights = [each for each in (2, 3, 4, 5, 6, 8, 12) if each <= self.m]
        height = nest.choose("tile_rows", height, heights)
        if not within_last:
            return self.sch.split(nest.fuse([*handles, last.handle]), [None, height])
        tiles, rows = self.sch.split(last.handle, [None, height])
        return [nest.fuse([*handles, tiles]), rows]

    def split_depth(self, most: int) -> tuple[list[LoopHandle], list[LoopHandle]]:
        """The loops over blocks of K, if it needs several, and those within a block."""
        nest, loops = self.nest, list(self.roles.depth)
        if nest.func.strict_fp:
            return [], [loop.handle for loop in loops]
        outside, within, room = [], [], float(most)
        for loop in loops[:-1]:
            # A block takes whole cache lines of the wide operands too.
            if loop.limit > nest.lanes and any(nest.stride(e, loop) == 1 for e in self.roles.wide):
                lines, line = self.sch.split(loop.handle, [None, nest.lanes])
                outside, within, room = [lines], [line], room / nest.lanes
                loops.remove(loop)
                break
        inner: list[LoopHandle] = []
        while loops and loops[-1].limit <= room:
            room /= max(loops[-1].limit, 1)
            inner.insert(0, loops.pop().handle)
        outside += [loop.handle for loop in loops]
        if loops and room >= 2:
            outside[-1], part = self.sch.partition(outside[-1], int(room))
            inner.insert(0, part)
        return outside, within + inner

    def core_grid(
        self, column_tiles: float, row_tiles: float, *, by_rows: bool = False
    ) -> tuple[int, int]:
        """Cores across the columns and down the rows. Sharing columns packs no wide one twice."""
        cores, batches = self.target.cores, size_of(self.roles.batch)
        if not self.nest.worth_threads or batches >= 16 * cores or batches % cores == 0:
            return 1, 1
        divisors = [count for count in range(1, cores + 1) if cores % count == 0]
        even = [c for c in divisors if column_tiles % c == 0 or column_tiles > 8 * c]
        if batches >= 4 * cores:  # only the last few would leave cores idle
            return (1 if by_rows else max(even)), 1
        across = max(even) if self.m < 4 * self.n and not by_rows else 1
        across = self.nest.choose("cores_across", across, divisors)
        return across, min(cores // across, int(row_tiles))


class _Contraction(Tiling):
    def schedule(self) -> None:
        nest, sch, target = self.nest, self.sch, self.target
        batch = self.in_order()
        row_tiles, column_tiles, rows, vectors, lanes = self.split_into_registers()
        reused = self.m > self.extent(rows) * (3 if self._streams_wide() else 2)
        copies = operands.narrow_needs_packing(nest, self.roles.depth[-1].handle, lanes)
        block = nest.about("depth", self._block_depth(reused, copies))
        blocks, depth = self.split_depth(block)

        if band := self._band():
            nest.reorder(*batch, column_tiles, *blocks, row_tiles, *depth, rows, vectors, lanes)
            assert band.inside is not None
            operands.pack_wide(band, band.inside, lanes, always=True)

        width = self.extent(vectors) * self.extent(lanes)
        panel = max(int(self._panel_bytes() / (min(self.k, block) * self.bytes) / width), 1)
        across, down = self.core_grid(
            self.extent(column_tiles), self.extent(row_tiles), by_rows=self._is_by_rows(copies)
        )
        panel = _even_part(self.extent(column_tiles), panel, across)
        panels, column_tiles = sch.partition(column_tiles, nest.about("panel", panel), across)
        bands, row_tiles = sch.partition(row_tiles, self.band(rows), down)
        tasks = [*batch, panels, bands]
        nest.reorder(*tasks, *blocks, row_tiles, column_tiles, *depth, rows, vectors, lanes)

        # Packing is a loss for an operand that is read only a few times, or is compact already.
        # Very many rows repay it even then, as the copy is aligned.
        scattered = self.k * max(self.n * self.bytes, self._wide_spacing()) > target.l1
        always = nest.whether("pack_wide", (scattered and reused) or self.m >= _BAND / 4)
        operands.pack_wide(nest, (tasks + blocks)[-1], lanes, always=always)
        spills = self.k * self.m * self.bytes > target.l1
        if nest.whether("pack_narrow", self.n > width or spills):
            few = self.n < 8 * width
            crowded = not few and operands.crowds_the_cache(nest, depth, lanes)
            count = self.extent(panels)
            operands.pack_narrow(
                nest, row_tiles, rows, depth, lanes, always=crowded, few_reads=few, panels=count
            )
        self.accumulate(column_tiles, bands if blocks else None, depth)
        if self.m * self.k * self.bytes > target.l2:
            self._prefetch_narrow(row_tiles, column_tiles, rows, depth)
        nest.share_out(tasks)

    def _is_by_rows(self, copies: bool) -> bool:
        """Cores that share out rows each pack the wide operands.

        Those that share out columns each pack the narrow ones, and meet in every row of results.
        """
        each = self.m / self.target.cores
        if copies and (each >= _BAND / 4 or self.m >= self.n):
            return True
        return each >= _FEWEST_ROWS and self.m * _MEETING > self.k * self.n

    def _band(self) -> Nest | None:
        """The nest over all of a band's strips, if they read the same wide operands."""
        nest = self.nest
        if not isinstance(nest, InStrip) or nest.inside is None:
            return None
        return None if nest.inside.var in ir.variables_in(*self.roles.wide) else nest.in_band()

    def _prefetch_narrow(
        self, tiles: LoopHandle, across: LoopHandle, rows: LoopHandle, depth: list[LoopHandle]
    ) -> None:
        """While a row tile is folded, fetches the next one of the operands that aren't copied."""
        now, sources = self.nest.again(), {element.tensor for element in self.nest.reads}
        count, row, terms = self.extent(across), now.loop(rows), now.loop(depth[0])
        if len(depth) > 1 or not now.whether("prefetch", count <= _FEW_TILES):
            return
        for index, element in enumerate(now.reads):
            is_narrow = element.tensor in sources and rows.var in element.variables
            is_plain = now.stride(element, terms) == 1
            if is_narrow and is_plain and (count > 1 or now.stride(element, row) == terms.size):
                with suppress(ir.ScheduleError):
                    self.sch.prefetch_next(now.block, index, tiles)

    def _panel_bytes(self) -> float:
        """Each panel reads the narrow operands again, so large ones call for few panels.

        An ample last cache can feed vectors of 256 bits, though not wider ones.
        """
        target = self.target
        is_ample = target.vector_bits == 256 and target.l3 / target.cores >= 8 * target.l2
        is_large = self.m >= 0.9 * _BAND and self.m * self.k * self.bytes >= 6 * target.l2
        return 4 * target.l2 if is_ample and is_large and not self.nest.inside else target.l2 / 2

    def _wide_spacing(self) -> int:
        """The bytes of cache that each term uses up, as a stride of 2^n leaves most sets idle."""
        strides = (self.nest.stride(e, self.roles.depth[-1]) for e in self.roles.wide)
        known = (int(stride) * self.bytes for stride in strides if 0 < stride < math.inf)
        return max((math.gcd(stride, _PAGE) for stride in known), default=0)

    def _block_depth(self, reused: bool, copies: bool) -> int:
        """It shows in the last bits, so the number of cores has no say in it."""
        if self._streams_wide():
            return _STREAMS * (4 if reused else 1)
        # A row tile's operands take a quarter of the first cache.
        block = 1 << int(math.log2(self.target.l1 / 4 / 6 / self.bytes))
        if self.bytes > 8:
            return block
        # A deeper block makes a narrower panel, and narrow operands are packed anew for each.
        if copies and self.n * _DEEP * self.bytes <= self.target.l2 / 2:
            return max(block, _DEEP)
        if copies and not operands.is_packed_once(self.nest, self.roles.rows[-1], self.roles.depth):
            return block
        # With a single block, the results are written only once.
        if self.k * self.bytes <= _PAGE and not (copies and self.m >= 0.9 * _BAND):
            return max(block, _DEEP, math.ceil(self.k))
        # With few columns, a panel has room to spare, and longer rows stream better.
        is_thin = not copies and 2 * _DEEP * self.n * self.bytes <= self.target.l2
        return max(block, 2 * _DEEP if is_thin else _DEEP)

    def _streams_wide(self) -> bool:
        """Whether the time goes on reading long rows of a large operand, once."""
        nest, roles = self.nest, self.roles
        along = all(nest.stride(element, roles.columns[-1]) == 1 for element in roles.wide)
        long = roles.columns[-1].size * self.bytes >= _PAGE / 2
        few = limit_of(roles.rows) <= 4 * _MOST_ROWS and not isinstance(nest, InStrip)
        return along and long and few and self.k * self.n * self.bytes > self.target.l2
