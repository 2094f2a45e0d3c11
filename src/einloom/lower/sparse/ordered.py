"""Assembly from a nest whose outer loops follow the levels of its result, but perhaps the last.

The nest runs twice, in parallel: each task counts the nodes that it will add to each level, and
then fills its own part of the arrays. A node is added after its children, and only if it has any.
"""

from dataclasses import replace
from functools import partial

from einloom import ir
from einloom.lower.sparse.arrays import Arrays, Storage, last_sparse_level, levels, unique_level
from einloom.lower.sparse.code import Code, at_most
from einloom.lower.sparse.nests import Nest, Shares
from einloom.lower.sparse.workspace import LONGEST_BITMAP, Bitmap, SortedList

# Spare tasks even out rows whose cost their lengths don't foretell.
_TASKS_PER_THREAD = 8


def is_ordered(nest: Nest) -> bool:
    return nest.ordered_levels >= last_sparse_level(nest.tensor)


def assemble_in_order(code: Code, nest: Nest, storage: Storage) -> None:
    tensor = nest.tensor
    sparse = [at for at, level in enumerate(levels(tensor)) if not level.is_full]
    most = ir.THREADS * _TASKS_PER_THREAD if sparse and nest.ordered_levels else 1
    shares = Shares(code, nest, storage, most)
    tallies = {unique_level(tensor, level): shares.tally() for level in sparse}
    if tallies:
        with shares.each() as (task, part):
            counting = _Walk(code, nest, {level: ir.as_index(0) for level in tallies})
            counting.run(part)
            for level, tally in tallies.items():
                code.set(tally[task], counting.counters[level])
    totals = {level: shares.offsets(tally) for level, tally in tallies.items()}
    tree = storage.trees[tensor] = Arrays(tensor)
    tree.allocate(code, {level: totals[unique_level(tensor, level)] for level in sparse})
    values = storage.allocate_values(code, tensor)
    gappy = [level for level in tree.positions if _skips_parents(nest, level)]
    _prepare(code, tree, values, gappy)
    with shares.each() as (task, part):
        starts: dict[int, ir.Expr] = {level: tally[task] for level, tally in tallies.items()}
        _Walk(code, nest, starts, (tree, values)).run(part)
    for level in gappy:
        _close_gaps(code, tree.positions[level])


def _covers_parents(nest: Nest, level: int) -> bool:
    """Whether the levels above are dense, and the loops reach every one of their nodes."""
    above = zip(levels(nest.tensor)[:level], nest.tensor.level_extents, nest.spine, strict=False)
    return all(
        kind.is_full and isinstance(stmt, ir.For) and stmt.domain == ir.Range(ir.as_index(0), size)
        for kind, size, stmt in above
    )


def _skips_parents(nest: Nest, level: int) -> bool:
    """Whether a level has parents without children, which the loops may never reach."""
    return not _covers_parents(nest, level) and levels(nest.tensor)[level - 1].is_full


def _prepare(code: Code, tree: Arrays, values: ir.Tensor, gappy: list[int]) -> None:
    """Writes what the nest won't."""
    for level, positions in tree.positions.items():
        code.set(positions[0], 0)
        if level == 0:
            code.set(positions[1], tree.sizes[0])
    zeroed = [tree.positions[level] for level in gappy]
    if not tree.format.tree or tree.format.tree[-1].is_full:
        zeroed.append(values)
    for array in zeroed:
        with code.each(array.shape[0]) as at:
            code.set(array[at], 0)


def _close_gaps(code: Code, positions: ir.Tensor) -> None:
    latest = code.scalar("latest", positions[0])
    with code.loop("at", 1, positions.shape[0]) as at:
        code.set(latest, ir.prim("max", latest, positions[at]))
        code.set(positions[at], latest)


class _Walk:
    """One task's run of the nest. Without arrays to fill, it only counts."""

    def __init__(
        self,
        code: Code,
        nest: Nest,
        starts: dict[int, ir.Expr],
        output: tuple[Arrays, ir.Tensor] | None = None,
    ) -> None:
        self.code, self.nest, self.output = code, nest, output
        self.levels, self.extents = levels(nest.tensor), nest.tensor.level_extents
        self.last = last_sparse_level(nest.tensor)
        # The next free position on each level. A chain of singletons shares that of its last.
        self.counters = {level: code.scalar("next", start) for level, start in starts.items()}
        self.scattered = nest.ordered_levels == self.last
        if self.scattered:
            extent = self.extents[self.last]
            self.fits = code.let("fits", at_most(extent, LONGEST_BITMAP))
            self.bitmap = Bitmap(code, ir.select(self.fits, extent, ir.as_index(0)))

    def run(self, root: ir.Stmt) -> None:
        if self.last < 0:
            self.nest.run(self.code, (root,), lambda: self._put(ir.as_index(0)))
        else:
            self._children((root,), 0, ir.as_index(0))

    def _counter(self, level: int) -> ir.Load:
        return self.counters[unique_level(self.nest.tensor, level)]

    def _children(self, body: ir.Body, level: int, parent: ir.Expr) -> None:
        """`body` finds all the nodes on `level` under the one at position `parent`."""
        code = self.code
        before = code.let("before", self.counters[self.last])
        if level == self.last and self.scattered:
            code.choose(
                self.fits,
                lambda: self._row(body, self.bitmap),
                lambda: self._row(body, SortedList(code, self.extents[level])),
            )
        else:
            self._descend(body, level, parent)
        if self.output and level and self.levels[level].has_positions:
            added = ir.less(before, self.counters[self.last])
            with code.when(ir.TRUE if _covers_parents(self.nest, level) else added):
                code.set(self.output[0].positions[level][parent + 1], self._counter(level))

    def _descend(self, body: ir.Body, level: int, parent: ir.Expr) -> None:
        """Copies statements down to the loop of `level`, whose body stands for one node."""

        def through(inner: ir.Body, is_loop: bool) -> ir.Body:
            with self.code.aside() as stmts:
                (self._node if is_loop else self._descend)(inner, level, parent)
            return tuple(stmts)

        for stmt in body:
            if self.nest.tensor not in ir.written_tensors((stmt,)):
                self.code.add(stmt)
            elif isinstance(stmt, ir.For):
                self.code.add(replace(stmt, body=through(stmt.body, True), kind="serial"))
            else:
                self.code.add(ir.map_bodies(stmt, lambda inner: through(inner, False)))

    def _node(self, body: ir.Body, level: int, parent: ir.Expr) -> None:
        code, kind = self.code, self.levels[level]
        if kind.is_full:
            self._children(body, level + 1, parent * self.extents[level] + self.nest.path[level])
            return
        counter = self._counter(level)
        position = code.let("position", counter)
        if level == self.last:
            self._entry(body, position)
            return
        before = code.let("before", self.counters[self.last])
        self._children(body, level + 1, position)
        if kind.unique:
            with code.when(ir.less(before, self.counters[self.last])):
                self._label(level, position)
                code.step(counter)
        elif self.output:
            with code.loop("at", position, code.let("stop", counter)) as at:
                self._label(level, at)

    def _entry(self, body: ir.Body, position: ir.Expr) -> None:
        """A node of the last sparse level, which exists if `body` reaches the write."""
        code, nest = self.code, self.nest
        reached = code.scalar("reached", ir.FALSE)
        # The position may be the next task's until the entry exists, so its value waits here.
        is_scalar = self.output is not None and self.last == len(self.levels) - 1
        total = code.scalar("total", nest.identity or ir.const(0, nest.tensor.dtype))

        def reach() -> None:
            code.set(reached, ir.TRUE)
            if is_scalar:
                nest.put(code, total)
            elif self.output:
                self._put(position)

        nest.run(code, body, reach)
        with code.when(reached):
            self._label(self.last, position)
            if self.output and is_scalar:
                code.set(self.output[1][position], total)
            code.step(self.counters[self.last])

    def _row(self, body: ir.Body, workspace: Bitmap | SortedList) -> None:
        """All the nodes of the last sparse level under one parent, met in any order."""
        code, nest, counter = self.code, self.nest, self.counters[self.last]
        traverse = partial(nest.run, code, body)
        if self.output is None:
            code.step(counter, workspace.count(traverse, nest.path[self.last]))
            return
        with workspace.ranked(traverse, nest.path[self.last]) as row:
            start = code.let("start", counter)
            if nest.identity is not None and self.last == len(self.levels) - 1:
                code.fill(self.output[1], start, start + row.size, nest.identity)

            def fold() -> None:
                position = code.let("position", start + row.rank(nest.path[self.last]))
                self._put(position)
                self._label(self.last, position)

            traverse(fold)
            code.step(counter, row.size)

    def _label(self, level: int, position: ir.Expr) -> None:
        if self.output:
            tree = self.output[0]
            coordinate = tree.narrowed(level, self.nest.path[level])
            self.code.set(tree.coordinates[level][position], coordinate)

    def _put(self, position: ir.Expr) -> None:
        """Writes the value into the dense block of a node of the last sparse level."""
        assert self.output is not None
        for level in range(self.last + 1, len(self.levels)):
            position = position * self.extents[level] + self.nest.path[level]
        self.nest.put(self.code, self.output[1][position])
