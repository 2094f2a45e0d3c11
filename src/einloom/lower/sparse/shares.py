"""Sharing an assembling nest among tasks, each of which fills its own part of the result."""

from collections.abc import Iterator
from contextlib import contextmanager

from einloom import ir
from einloom.ir.code import Code, widen
from einloom.ir.index import Index
from einloom.lower.sparse.arrays import Storage
from einloom.lower.sparse.merge import Support, part_of
from einloom.lower.sparse.nests import AssemblyNest
from einloom.lower.sparse.paths import paths_in
from einloom.lower.sparse.search import bisect

# The fewest entries that are worth a task.
_TASK_ENTRIES = 2048


class Shares:
    """A nest's outermost loop, cut into consecutive parts that read about as many entries each."""

    def __init__(self, code: Code, nest: AssemblyNest, storage: Storage, most: Index) -> None:
        self.code, self.root = code, nest.root
        self.count: ir.Expr = ir.as_index(1)
        if not isinstance(self.root, ir.For) or most == 1:
            return
        wanted = ir.minimum(nest.work(storage) // _TASK_ENTRIES, most)
        self.count = code.let("tasks", ir.maximum(wanted, 1))
        self.cuts = code.array("cuts", ir.INDEX, self.count + 1)
        if isinstance(self.root.domain, ir.Range):
            self._cut_by_weight(self.root, self.root.domain, storage)
        else:
            self._cut_by_quantile(self.root, self.root.domain.stop)

    def _cut_by_weight(self, loop: ir.For, domain: ir.Range, storage: Storage) -> None:
        code, paths = self.code, paths_in(ir.all_exprs(loop.body))
        trees = [
            storage.tree(row.structure)
            for row in dict.fromkeys(path.ancestry()[0] for path in paths if path.coordinates)
            if row.structure in storage.trees
            and not storage.tree(row.structure).format.has_layouts
            and (row.coordinates[0] if row.kind.is_full else row.position) is loop.var
        ]

        def weight(at: ir.Expr) -> ir.Expr:
            starts = (t.positions[1][ir.minimum(at, t.sizes[0])] for t in trees if 1 in t.positions)
            return at + ir.total(map(widen, starts))

        start = code.let("start", domain.start)
        stop = code.let("stop", ir.maximum(domain.stop, start))
        least = code.let("least", weight(start))
        share = code.let("share", (weight(stop) - least) // self.count)
        with code.loop("task", 0, self.count) as task:
            goal = least + task * share
            cut = bisect(code, start, stop, lambda at: ir.less(weight(at), goal))
            code.set(self.cuts[task], cut)
        code.set(self.cuts[self.count], stop)

    def _cut_by_quantile(self, loop: ir.For, stop: ir.Expr) -> None:
        """At the mean of the operands' quantiles, which rises as each of them does."""
        code, paths = self.code, Support.of(loop).paths
        with code.loop("task", 1, self.count) as task:
            quantiles = []
            for tensor, parent in (path.parent for path in paths):
                first, last = (ir.Position(tensor, parent, end) for end in (False, True))
                at = ir.Coordinate(tensor, parent, first + (last - first) * task // self.count)
                quantiles.append(ir.if_then_else(ir.less(first, last), at, ir.as_index(0)))
            mean = ir.total(quantile // len(paths) for quantile in quantiles)
            code.set(self.cuts[task], ir.minimum(mean, stop))
        code.set(self.cuts[0], 0)
        code.set(self.cuts[self.count], stop)

    def lengthen_last(self) -> None:
        """Gives the last task all of one thread's work."""
        if ir.constant(self.count) != 1:
            count = self.code.let("tasks", self.count - ir.maximum(self.count // ir.THREADS, 1) + 1)
            self.code.set(self.cuts[count], self.cuts[self.count])
            self.count = count

    @contextmanager
    def each(self, *, last_first: bool = False) -> Iterator[tuple[ir.Expr, ir.Stmt]]:
        """The number of a task, and its part of the nest."""
        if ir.constant(self.count) == 1:
            yield ir.as_index(0), self.root
            return
        assert isinstance(self.root, ir.For)
        with self.code.tasks(self.count) as turn:
            task = self.count - 1 - turn if last_first else turn
            start, stop = (self.code.let("cut", self.cuts[task + side]) for side in (0, 1))
            yield task, part_of(self.root, start, stop)

    def tally(self) -> ir.Tensor:
        """An array in which each task leaves a count, for `offsets`."""
        return self.code.array("tally", ir.INDEX, self.count)

    def offsets(self, tally: ir.Tensor) -> ir.Expr:
        """Replaces each task's count by where its part starts, and returns the total."""
        return self.code.exclusive_sum(tally, self.count)
