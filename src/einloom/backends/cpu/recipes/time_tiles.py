"""A loop of sweeps over arrays larger than the cache takes several steps on each strip of rows.

for each group of steps
    parallel for each strip                  (each sweep covers fewer rows than the one before)
        for each step of the group: each sweep
    parallel for each seam between strips    (each covers more, and so fills the gap)
        for each step of the group: each sweep

Each element is computed once, from the same operands, so the bits are those of the plain loop.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from einloom import analysis, ir
from einloom.backends.cpu.target import CpuTarget
from einloom.ir.scopes import free_names, region_of
from einloom.plan import as_loops, sizes

_MOST_STEPS = 16
_MOST_SWEEPS = 64  # each pair of them is compared
_SHORTEST_ROW = 32  # for vectors, as no loops are fused here


class _Sweep(NamedTuple):
    """A map, which runs in the steps where `condition` holds."""

    loops: Sequence[ir.Axis]  # from the slowest in memory
    store: ir.Store
    condition: ir.Expr

    @property
    def row(self) -> ir.Expr:
        return _row_of(self.store.target)

    @property
    def reads(self) -> list[ir.Load]:
        return ir.loads(self.store.value)


def with_time_tiles(func: ir.Func, target: CpuTarget) -> ir.Func:
    """For a function whose control flow is lowered, and whose runs of ops aren't planned yet."""

    def visit(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.For) or not _may_gain(stmt, target):
            return (stmt,)
        whole = ir.Func("steps", tuple(free_names((stmt,))), (), (stmt,), func.strict_fp)
        (loop,) = analysis.without_blocks(as_loops(whole).loops)
        if not isinstance(loop, ir.For) or (body := _tiled(loop, target)) is None:
            return (stmt,)
        return (ir.Nested(ir.ScheduledFunc("steps", whole.params, (), body, func.strict_fp)),)

    if isinstance(func, ir.HostedFunc):
        return func
    return replace(func, body=ir.transform(func.loops, visit))


def _may_gain(loop: ir.For, target: CpuTarget) -> bool:
    """By what can be seen without planning it."""
    runs = ir.find_all(loop.body, ir.Nested)
    regions = list(map(region_of, runs))
    if not all(region and not any(op.reducer for op in region.ops) for region in regions):
        return False
    names = {name for run in runs for name in (*run.func.params, *run.func.results)}
    tensors = [name for name in names if isinstance(name, ir.Tensor)]
    return not any(t.is_sparse for t in tensors) and sum(map(_bytes, tensors)) > target.l3 / 2


def _tiled(loop: ir.For, target: CpuTarget) -> ir.Body | None:
    if loop.kind != "serial" or not isinstance(loop.domain, ir.Range):
        return None
    start, stop = loop.domain.start, loop.domain.stop
    found = list(_sweeps(loop.body, analysis.Bounds().bind(loop.var, start, stop - 1), ir.TRUE))
    sweeps = [sweep for sweep in found if sweep]
    if not sweeps or len(found) > min(len(sweeps), _MOST_SWEEPS):
        return None
    lets = [stmt for stmt in loop.body if isinstance(stmt, ir.Let)]
    allocations = [stmt for stmt in loop.body if isinstance(stmt, ir.Alloc)]
    written = list(dict.fromkeys(sweep.store.target.tensor for sweep in sweeps))
    extents = [axis.extent for sweep in sweeps for axis in sweep.loops]
    layout = [*extents, *[x for t in written for x in (*t.shape, *t.steps)]]
    layout += [index for sweep in sweeps for index in sweep.store.target.indices]
    if (
        any(map(ir.has_check, ir.all_exprs((loop,))))
        or ir.tensors_in(*layout, start, stop, *[let.value for let in lets])
        or ir.variables_in(*layout) & {loop.var, *[let.var for let in lets]}
        or (lean := _lean(sweeps, set(written))) is None
    ):
        return None
    lags, slope = lean
    rows = ir.as_index(0)
    for tensor in written:
        rows = ir.maximum(rows, tensor.shape[_slowest(tensor)])
    size = sum(map(_bytes, ir.used_tensors((loop,))))
    room = max(target.l2, min(target.l3 / 4 / target.cores, 8 * target.l2))
    tallest = int(room * sizes.length(rows) / size)
    steps = min(tallest // max(4 * slope, 1), _MOST_STEPS)
    if size <= target.l3 or min(steps, sizes.length(stop - start)) < 2:
        return None

    # Seams must not meet, so a strip is twice as tall as any sweep lags.
    count = ir.ceildiv(rows, ir.THREADS * tallest) * ir.THREADS
    least = max(2 * ((steps - 1) * slope + max(lags)), 1)
    height, low, high = ir.Var("height", low=least, hint=tallest), ir.Var("low"), ir.Var("high")
    group, phase, strip = ir.Var("group"), ir.Var("phase"), ir.Var("strip")
    first, edge, is_seam = start + group * steps, strip * height, ir.equal(phase, 1)
    body: list[ir.Stmt] = [*lets]
    for sweep, lag in zip(sweeps, lags, strict=True):
        inset, low, high = (loop.var - first) * slope + lag, replace(low), replace(high)
        body.append(ir.Let(low, ir.select(is_seam, edge - inset, edge + inset)))
        body.append(ir.Let(high, ir.select(is_seam, edge + inset, edge + height - inset)))
        body.append(_within(sweep, low, high))
    inner = replace(loop, domain=ir.Range(first, ir.minimum(first + steps, stop)), body=(*body,))
    strips = ir.Range.below(ir.ceildiv(rows, height) + phase)
    tasks = ir.For(strip, strips, (inner,), "parallel", ir.as_index(1))
    phases = ir.For(phase, ir.Range.below(ir.as_index(2)), (tasks,))
    note = f"{len(sweeps)} sweeps, {steps} steps at a time on strips of rows, in parallel"
    groups = ir.Range.below(ir.ceildiv(stop - start, steps))
    return (
        *allocations,
        ir.Let(height, ir.maximum(ir.ceildiv(rows, ir.maximum(count, 1)), least)),
        ir.For(group, groups, (phases,), annotations=((ir.stmts.NOTE, note),)),
    )


def _sweeps(body: ir.Body, early: analysis.Bounds, condition: ir.Expr) -> Iterator[_Sweep | None]:
    """None for what is no sweep. `early` holds for all steps but the last."""
    for stmt in body:
        match stmt:
            case ir.For() | ir.Store():
                yield _sweep(stmt, condition)
            case ir.IfElse(test, (*last, ir.Break()), ()) if _never_holds(test, early):
                # Only the last step can leave, so to leave is just to skip the rest of it.
                if all(isinstance(each, ir.For) for each in last):
                    yield from _sweeps(tuple(last), early, ir.all_of([condition, test]))
                else:
                    yield None
                condition = ir.all_of([condition, ir.prim("not", test)])
            case _ if not isinstance(stmt, ir.Alloc | ir.Let):
                yield None


def _never_holds(test: ir.Expr, bounds: analysis.Bounds) -> bool:
    gap = analysis.excess(test)
    return gap is not None and not ir.tensors_in(gap) and bounds.at_most(1, gap)


def _sweep(stmt: ir.Stmt, condition: ir.Expr) -> _Sweep | None:
    """Each of its loops moves one index of the result, and its points don't depend on another."""
    loops, pinned = list[ir.Axis](), dict[ir.Expr, ir.Expr]()
    while isinstance(stmt, ir.For) and isinstance(stmt.domain, ir.Range) and len(stmt.body) == 1:
        pinned[stmt.var] = stmt.domain.start
        if ir.constant(stmt.domain.extent) != 1:
            loops.append(ir.Axis(stmt.var, stmt.domain.extent))
            pinned[stmt.var] += stmt.var
        (stmt,) = stmt.body
    if not isinstance(stmt, ir.Store) or not stmt.target.indices:
        return None
    (store,) = ir.map_exprs((stmt,), ir.substituter(pinned))
    assert isinstance(store, ir.Store)
    cell, own = store.target, {axis.var for axis in loops}
    moving = {min(index.variables & own, key=id, default=None): index for index in cell.indices}
    if own & ir.variables_in(*[axis.extent for axis in loops]) or any(
        var not in moving or own & (moving[var] - var).variables for var in own
    ):
        return None
    if sum(bool(own & index.variables) for index in cell.indices) != len(own):
        return None
    for read in ir.loads(store.value):
        pairs = zip(read.indices, cell.indices, strict=False)
        is_apart = any(ir.constant(a - b) and not own & b.variables for a, b in pairs)
        if read.tensor is cell.tensor and read is not cell and not is_apart:
            return None
    loops.sort(key=lambda axis: -_stride(cell, axis.var))
    if len(loops) > 1 and len(loops) == cell.tensor.rank:
        if sizes.length(loops[-1].extent) < _SHORTEST_ROW:
            return None
        if any(_stride(element, loops[-1].var) > 1 for element in (cell, *ir.loads(store.value))):
            return None
    return _Sweep(loops, store, condition)


def _lean(sweeps: list[_Sweep], written: set[ir.Tensor]) -> tuple[list[int], int] | None:
    """By how many rows each sweep must lag within a step, and each step behind the one before."""
    touched: list[list[tuple[ir.Tensor, int]]] = []  # the rows, from the one that is written
    for sweep in sweeps:
        touched.append([(sweep.store.target.tensor, 0)])
        for read in (read for read in sweep.reads if read.tensor in written):
            if (distance := ir.constant(_row_of(read) - sweep.row)) is None:
                return None
            touched[-1].append((read.tensor, abs(distance)))

    def reach(writer: int, other: int) -> list[int]:
        return [rows for tensor, rows in touched[other] if tensor is touched[writer][0][0]]

    pairs = product(range(len(sweeps)), repeat=2)
    gaps = {(a, b): max(both) for a, b in pairs if (both := reach(a, b) + reach(b, a))}
    lags: list[int] = []
    for b in range(len(sweeps)):
        lags.append(max([0, *[lags[a] + gaps[a, b] for a in range(b) if (a, b) in gaps]]))
    return lags, max([0, *[lags[a] + gap - lags[b] for (a, b), gap in gaps.items()]])


def _within(sweep: _Sweep, low: ir.Expr, high: ir.Expr) -> ir.Stmt:
    """The part of the sweep that writes these rows."""
    stmt: ir.Stmt = sweep.store
    tests = [sweep.condition, ir.less(low, sweep.row + 1), ir.less(sweep.row, high)]
    for axis in reversed(sweep.loops):
        domain = ir.Range.below(axis.extent)
        if axis.var in sweep.row.variables:
            origin, tests = sweep.row - axis.var, tests[:1]
            domain = ir.Range(ir.maximum(low - origin, 0), ir.minimum(high - origin, axis.extent))
        is_row = stmt is sweep.store and _stride(sweep.store.target, axis.var) == 1
        stmt = ir.For(axis.var, domain, (stmt,), "vector" if is_row else "serial")
    return stmt if (test := ir.all_of(tests)) is ir.TRUE else ir.IfElse(test, (stmt,))


def _slowest(tensor: ir.Tensor) -> int:
    longer = [n for n, size in enumerate(tensor.shape) if ir.constant(size) != 1]
    return max(longer, key=lambda n: sizes.stride(tensor, n), default=0)


def _row_of(element: ir.Load) -> ir.Expr:
    return element.indices[_slowest(element.tensor)]


def _stride(element: ir.Load, var: ir.Var) -> float:
    return abs(analysis.estimate(ir.coefficient(analysis.offset(element), var)))


def _bytes(tensor: ir.Tensor) -> float:
    return sizes.volume(tensor.shape) * tensor.dtype.size
