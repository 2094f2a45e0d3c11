"""Shares parallel loops out: by stored entries where rows differ, and with private outputs."""

from dataclasses import replace

from einloom import analysis, ir
from einloom.ir.code import Code
from einloom.lower.sparse.merge import Support, part_of
from einloom.lower.sparse.search import bisect
from einloom.target import Target

_ZERO, _ONE = ir.as_index(0), ir.as_index(1)
_TASKS_PER_THREAD = 8
_COMBINED_AT_ONCE = 2048
_FEW_COPIES = 3
_MERGE_STEP = 16  # cycles for each entry


def share_work(func: ir.Func, target: Target) -> ir.Func:
    def share(loop: ir.Stmt) -> ir.Body:
        if not isinstance(loop, ir.For) or loop.kind not in ("parallel", "scatter"):
            return (loop,)
        if loop.kind == "scatter":
            return _privatised(loop, target)
        assembles = any(func.assembles(tensor) for tensor in ir.written_tensors(loop.body))
        if isinstance(loop.domain, ir.Merge):
            return (replace(loop, kind="serial"),) if assembles else _shared_merge(loop)
        if assembles or _first_entry(loop) is None:
            return (replace(loop, grain=analysis.grain(loop)),)
        shares = _TaskCutter(loop, lambda _: ir.THREADS * _TASKS_PER_THREAD, _ZERO)
        return shares.run(shares.portion(loop.body))

    return replace(func, body=ir.transform(func.loops, share))


def _shared_merge(loop: ir.For) -> ir.Body:
    """Tasks take equal stretches of the coordinates, and spare ones even out the entries."""
    segments = (path.parent for path in Support.of(loop).paths)
    ends = ([ir.Position(*segment, end) for end in (False, True)] for segment in segments)
    work = ir.total(stop - start for start, stop in ends) * _MERGE_STEP
    most = ir.minimum(work // analysis.TASK_WORK, ir.THREADS * _TASKS_PER_THREAD)
    task, count, length = ir.Var("task"), ir.Var("tasks", low=1), ir.Var("length")
    part = part_of(loop, task * length, ir.minimum(task * length + length, loop.domain.stop))
    return (
        ir.Let(count, ir.maximum(most, 1)),
        ir.Let(length, loop.domain.stop // count + 1),
        ir.For(task, ir.Range(_ZERO, count), (replace(part, kind="serial"),), "parallel", _ONE),
    )


def _first_entry(loop: ir.For) -> ir.Position | None:
    """Where an iteration's stored entries start, if the loop runs over the rows that hold them."""
    inner = ir.defined_variables(loop.body)
    for node in ir.subexprs(*ir.all_exprs(loop.body)):
        if isinstance(node, ir.Position) and len(node.path) == 1 and not inner & node.variables:
            row = node.path[0]
            if loop.var is (row.position if isinstance(row, ir.Coordinate) else row):
                return ir.Position(node.tensor, node.path, False)
    return None


class _TaskCutter:
    """Cuts a loop into tasks of equal weight, each costing `overhead` to set up.

    `most` limits their number, given the loop's whole weight.
    """

    def __init__(self, loop: ir.For, most: ir.ExprMap, overhead: ir.Expr) -> None:
        self.loop, self.entry = loop, _first_entry(loop)
        self.start, self.stop, self.total = ir.Var("start"), ir.Var("stop"), ir.Var("weight")
        self.task, self.count = ir.Var("task"), ir.Var("tasks", low=1)
        weight, cost = self.stop - self.start, analysis.work(loop)
        if self.entry:
            # Each entry weighs as much as an empty row.
            last = self._at(ir.Position(self.entry.tensor, self.entry.path, True), self.stop - 1)
            entries = ir.maximum(last - self._at(self.entry, self.start), 0)
            weight = ir.if_then_else(ir.less(self.start, self.stop), weight + entries, _ZERO)
            cost = ir.ceildiv(cost, round(analysis.children(self.entry.tensor, 1)) + 1)
        worthwhile = self.total * cost // (overhead + analysis.TASK_WORK)
        self.setup = (
            ir.Let(self.start, loop.range.start),
            ir.Let(self.stop, loop.range.stop),
            ir.Let(self.total, weight),
            ir.Let(self.count, ir.maximum(ir.minimum(worthwhile, most(self.total)), 1)),
        )

    def run(self, task: ir.Body, allocations: ir.Body = ()) -> ir.Body:
        tasks = ir.For(self.task, ir.Range.below(self.count), task, "parallel", _ONE)
        return (*self.setup, *allocations, tasks)

    def portion(self, body: ir.Body) -> ir.Body:
        """The iterations of the current task."""
        code = Code()
        if self.entry is None:
            ends = [self.start + self._goal(self.task + side) for side in range(2)]
        else:
            found = code.array("ends", ir.INDEX, 2)
            with code.loop("side", 0, 2) as side:  # so that only one search is compiled
                code.set(found[side], self._first_row(code, self.entry, self.task + side))
            ends = [found[0], found[1]]
        own = ir.Range(*map(code.let, ("first", "last"), ends))
        return (*code.stmts, replace(self.loop, domain=own, body=body, kind="serial"))

    def _at(self, position: ir.Expr, row: ir.Expr) -> ir.Expr:
        return ir.substitute(position, {self.loop.var: row})

    def _goal(self, task: ir.Expr) -> ir.Expr:
        """The weight of the tasks before this one."""
        return self.total * task // self.count

    def _first_row(self, code: Code, entry: ir.Position, task: ir.Expr) -> ir.Expr:
        """A search's result rises with its goal even on corrupt data, so no row is missed."""

        def is_short(row: ir.Expr) -> ir.Expr:
            entries = self._at(entry, row) - self._at(entry, self.start)
            return ir.less(entries + row - self.start, self._goal(task))

        low = ir.select(ir.less(task, self.count), self.start, self.stop)
        high = ir.select(ir.less(0, task), self.stop, self.start)
        return bisect(code, low, high, is_short)


def _privatised(loop: ir.For, target: Target) -> ir.Body:
    """The first task folds into the outputs, and each other into a copy that is added after."""
    found = analysis.accesses((loop,))
    shared = {a.element.tensor for a in found} - {a.element.tensor for a in found if not a.reducer}
    folds = {
        tuple(target.tensor for target in stmt.targets): stmt.reducer
        for stmt in ir.statements(loop.body)
        if isinstance(stmt, ir.Reduce)
        and all(target.tensor in shared and not target.tensor.is_sparse for target in stmt.targets)
    }
    outputs = [tensor for tensors in folds for tensor in tensors]
    elements = ir.total(ir.product(t.shape) for t in outputs)
    cached = target.l2 // max([t.dtype.size for t in outputs], default=1)

    def most_tasks(weight: ir.Expr) -> ir.Expr:
        """The copies fit in the threads' caches, or are few, or hold no more than is read."""
        affordable = (ir.THREADS * cached + weight) // ir.maximum(elements, 1)
        return ir.minimum(ir.THREADS, 1 + ir.maximum(affordable, _FEW_COPIES))

    shares = _TaskCutter(loop, most_tasks, elements // 8)
    copies = {
        t: ir.Tensor(f"{t.name}_copies", t.dtype, (shares.count - 1, *t.shape)) for t in outputs
    }

    def private(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and node.tensor in copies:
            return copies[node.tensor][(shares.task - 1, *node.indices)]
        return node

    clear: list[ir.Stmt] = []
    combine: list[ir.Stmt] = []
    for tensors, reducer in folds.items():
        flat, strip, part = ir.Var("element"), ir.Var("strip"), ir.Var("part")
        size, at = ir.product(tensors[0].shape), ir.unflattened(flat, tensors[0].shape)
        for tensor, identity in zip(tensors, reducer.neutral, strict=True):
            reset = ir.Store(copies[tensor][(shares.task - 1, *at)], identity)
            clear += ir.fresh_copy((ir.For(flat, ir.Range.below(size), (reset,), "vector"),))
        parts = tuple(copies[tensor][(part, *at)] for tensor in tensors)
        body: ir.Body = (ir.Reduce(tuple(tensor[at] for tensor in tensors), reducer, parts),)
        first = strip * _COMBINED_AT_ONCE
        span = ir.Range(first, ir.minimum(first + _COMBINED_AT_ONCE, size))
        body = (ir.For(flat, span, body, "vector"),)
        body = (ir.For(part, ir.Range.below(shares.count - 1), body),)
        strips = ir.Range.below(ir.ceildiv(size, _COMBINED_AT_ONCE))
        grain = ir.as_index(analysis.TASK_WORK * 4 // _COMBINED_AT_ONCE)
        combine.append(ir.For(strip, strips, body, "parallel", grain))

    *bounds, direct = shares.portion(loop.body)
    into_copies = ir.map_exprs(ir.fresh_copy((direct,)), ir.rewriter(private))
    task = (*bounds, ir.IfElse(ir.equal(shares.task, 0), (direct,), (*clear, *into_copies)))
    several = ir.IfElse(ir.less(1, shares.count), tuple(combine))
    return (*shares.run(task, tuple(map(ir.Alloc, copies.values()))), several)
