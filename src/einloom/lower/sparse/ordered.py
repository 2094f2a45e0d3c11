"""Assembly from a nest whose outer loops follow the levels of its result, but perhaps the last.

The nest runs twice, in parallel: each task counts the nodes that it will add to each level, and
then fills its own part of the arrays. A node is added after its children, and only if it has any.

Nothing comes after the last task, so its count only sizes the arrays. Where the operands bound that
size, it takes a whole thread's work and isn't counted. A few threads count nothing exactly: each
fills from where that bound says, and the parts are then moved together.
"""

from dataclasses import replace

from einloom import ir
from einloom.ir.code import Code, at_most, has_many_threads, negation
from einloom.ir.formats import is_one_list
from einloom.ir.index import Index
from einloom.lower.sparse.arrays import (
    Arrays,
    GrowingArrays,
    Storage,
    last_sparse_level,
    levels,
    unique_level,
)
from einloom.lower.sparse.compaction import ends_in_merge, join_parts
from einloom.lower.sparse.merge import Support
from einloom.lower.sparse.nests import AssemblyNest
from einloom.lower.sparse.overlap import counting_loop
from einloom.lower.sparse.shares import Shares
from einloom.lower.sparse.workspace import LONGEST_DENSE, DenseWorkspace, ListWorkspace

# Spare tasks even out rows whose cost their lengths don't foretell.
_TASKS_PER_THREAD = 8
# How much of a task's workspace can be cleared in the time that an entry takes to assemble.
_CLEARED_PER_ENTRY = 64
_CLEARED_PER_ROW = 1 << 13
# One thread moves a union's entries in the time that this many take to count them.
_FEW_THREADS = 4


def is_ordered(nest: AssemblyNest) -> bool:
    return nest.ordered_levels >= last_sparse_level(nest.tensor)


def is_union(nest: AssemblyNest) -> bool:
    """Whether the last level has the entries of some operands' segments, and the rest are dense."""
    loops, format = nest.loops, nest.tensor.format
    if has_many_threads() or not format or not is_one_list(format) or not is_ordered(nest):
        return False
    is_plain = nest.spine[:-1] == loops and nest.is_permutation and ends_in_merge(nest)
    if not is_plain or not all(level.is_full for level in format.tree[:-1]):
        return False
    support = Support.of(loops[-1])
    if support.residue is not ir.TRUE or ir.disjuncts(support.tree) != support.leaves:
        return False
    return sum(path.coordinates == nest.path for path in support.paths) == len(support.leaves)


def assemble_union(code: Code, nest: AssemblyNest, storage: Storage, drops_zeros: bool) -> None:
    """The arrays may have room after the last entry, which a caller cuts off."""
    tensor, last = nest.tensor, len(nest.path) - 1
    paths, tree = Support.of(nest.loops[-1]).paths, Arrays(tensor)
    room = code.let("room", ir.total(storage.tree(p.structure).sizes[p.level] for p in paths))
    most = min(tree.format.pos_type.limits[1], ir.INDEX.limits[1])
    is_bounded = code.let("is_bounded", at_most(room, most))
    # The tasks of a vector share its segments, so their lengths bound no task's part.
    has_few = at_most(ir.THREADS, _FEW_THREADS) if last else ir.FALSE
    is_loose = code.let("is_loose", ir.all_of([is_bounded, has_few]))
    tasks = ir.select(is_loose, ir.THREADS, ir.THREADS * _TASKS_PER_THREAD)
    shares = Shares(code, nest, storage, tasks)
    shares.lengthen_last()
    starts, stops = shares.tally(), shares.tally()
    with shares.each() as (task, part):
        counting = _Walk(code, nest, storage, {last: ir.as_index(0)}, is_loose=is_loose)
        with code.when(ir.any_of([negation(is_bounded), ir.less(task, shares.count - 1)])):
            counting.run(part)
        counting.report({last: starts}, task)
    storage.trees[tensor] = tree
    tree.allocate(
        code, {last: code.let("room", ir.select(is_bounded, room, shares.offsets(starts)))}
    )
    output = storage.allocate_values(code, tensor)
    is_gappy = _skips_parents(nest, last)
    _prepare(code, output, [last] * is_gappy)
    with shares.each(last_first=True) as (task, part):
        filling = _Walk(code, nest, storage, {last: starts[task]}, output, drops_zeros=drops_zeros)
        filling.run(part)
        filling.report({last: stops}, task)
    if not last:
        code.set(tree.positions[0][1], stops[shares.count - 1])
    if is_gappy:
        _close_gaps(code, tree.positions[last])
    join_parts(code, output, starts, stops)


def assemble_in_order(code: Code, nest: AssemblyNest, storage: Storage) -> None:
    tensor = nest.tensor
    sparse = [at for at, level in enumerate(levels(tensor)) if not level.is_full]
    shares = Shares(code, nest, storage, _most_tasks(nest, storage))
    tallies = {unique_level(tensor, level): shares.tally() for level in sparse}
    if tallies:
        with shares.each() as (task, part):
            counting = _Walk(code, nest, storage, dict.fromkeys(tallies, ir.as_index(0)))
            counting.run(part)
            counting.report(tallies, task)
    totals = {level: shares.offsets(tally) for level, tally in tallies.items()}
    tree = storage.trees[tensor] = Arrays(tensor)
    tree.allocate(code, {level: totals[unique_level(tensor, level)] for level in sparse})
    output = storage.allocate_values(code, tensor)
    gappy = [level for level in tree.positions if _skips_parents(nest, level)]
    _prepare(code, output, gappy)
    with shares.each() as (task, part):
        starts: dict[int, ir.Expr] = {level: tally[task] for level, tally in tallies.items()}
        _Walk(code, nest, storage, starts, output).run(part)
    if 0 in tree.positions:
        code.set(tree.positions[0][1], tree.sizes[0])
    for level in gappy:
        _close_gaps(code, tree.positions[level])


def _most_tasks(nest: AssemblyNest, storage: Storage) -> Index:
    last, most = last_sparse_level(nest.tensor), ir.THREADS * _TASKS_PER_THREAD
    if last < 0 or nest.ordered_levels == 0:
        return 1
    if nest.ordered_levels > last:
        return most
    cleared = ir.select(_fits_densely(nest), nest.tensor.level_extents[last], ir.as_index(0))
    return ir.minimum(most, nest.work(storage) // (cleared // _CLEARED_PER_ENTRY + 1))


def _fits_densely(nest: AssemblyNest) -> ir.Expr:
    extent = nest.tensor.level_extents[last_sparse_level(nest.tensor)]
    most = ir.as_index(LONGEST_DENSE) // ir.maximum(nest.block_size, 1)
    if not any(
        each.is_sparse and each is not nest.tensor for each in ir.used_tensors((nest.root,))
    ):
        # Nothing else has a cost that follows the width, so a few rows mustn't pay for clearing it.
        rows = ir.product(nest.tensor.level_extents[: last_sparse_level(nest.tensor)])
        most = ir.minimum(most, (ir.minimum(rows, LONGEST_DENSE) + 4) * _CLEARED_PER_ROW)
    return at_most(extent, most)


def _covers_parents(nest: AssemblyNest, level: int) -> bool:
    """Whether the levels above are dense, and the loops reach every one of their nodes."""
    above = zip(levels(nest.tensor)[:level], nest.tensor.level_extents, nest.spine, strict=False)
    return all(
        kind.is_full and isinstance(stmt, ir.For) and stmt.domain == ir.Range.below(size)
        for kind, size, stmt in above
    )


def _skips_parents(nest: AssemblyNest, level: int) -> bool:
    """Whether a level has parents without children, which the loops may never reach."""
    return not _covers_parents(nest, level) and levels(nest.tensor)[level - 1].is_full


def _prepare(code: Code, output: GrowingArrays, gappy: list[int]) -> None:
    """Writes what the nest won't."""
    tree, values = output
    for positions in tree.positions.values():
        code.set(positions[0], 0)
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
    """One task's run of the nest. Without arrays to fill, it only counts.

    Where `is_loose` holds, it counts a union as the sum of its segments.
    """

    def __init__(
        self,
        code: Code,
        nest: AssemblyNest,
        storage: Storage,
        starts: dict[int, ir.Expr],
        output: GrowingArrays | None = None,
        *,
        is_loose: ir.Expr = ir.FALSE,
        drops_zeros: bool = False,
    ) -> None:
        self.is_loose, self.drops_zeros = is_loose, drops_zeros
        self.code, self.nest, self.output = code, nest, output
        self.levels, self.extents = levels(nest.tensor), nest.tensor.level_extents
        self.last = last_sparse_level(nest.tensor)
        # The next free position on each level. A chain of singletons shares that of its last.
        self.counters = {level: code.scalar("next", start) for level, start in starts.items()}
        self.scattered = nest.ordered_levels == self.last
        if self.scattered:
            self.fits = code.let("fits", _fits_densely(nest))
            extent = ir.select(self.fits, self.extents[self.last], ir.as_index(0))
            self.dense = DenseWorkspace(code, nest, storage, code.let("extent", extent), output)

    def run(self, root: ir.Stmt) -> None:
        if self.last < 0:
            self.nest.run(self.code, (root,), lambda: self._put(ir.as_index(0)))
        else:
            self._children((root,), 0, ir.as_index(0))

    def report(self, tallies: dict[int, ir.Tensor], task: ir.Expr) -> None:
        for level, tally in tallies.items():
            self.code.set(tally[task], self.counters[level])

    def _counter(self, level: int) -> ir.Load:
        return self.counters[unique_level(self.nest.tensor, level)]

    def _children(self, body: ir.Body, level: int, parent: ir.Expr) -> None:
        """`body` finds all the nodes on `level` under the one at position `parent`."""
        code = self.code
        before = code.let("before", self.counters[self.last])
        if level == self.last and self.scattered:
            self._row(body, before)
        else:
            self._descend(body, level, parent)
        if self.output and level and self.levels[level].has_positions:
            added = ir.less(before, self.counters[self.last])
            with code.when(ir.TRUE if _covers_parents(self.nest, level) else added):
                code.set(self.output.tree.positions[level][parent + 1], self._counter(level))

    def _descend(self, body: ir.Body, level: int, parent: ir.Expr) -> None:
        """Copies statements down to the loop of `level`, whose body stands for one node."""

        def through(inner: ir.Body, is_loop: bool) -> ir.Body:
            with self.code.aside() as stmts:
                (self._node if is_loop else self._descend)(inner, level, parent)
            return tuple(stmts)

        for stmt in body:
            if self.nest.tensor not in ir.written_tensors((stmt,)):
                self.code.add(stmt)
            elif isinstance(stmt, ir.For) and self._only_counts(stmt, level):
                self._count(stmt, self.counters[level])
            elif isinstance(stmt, ir.For):
                self.code.add(replace(stmt, body=through(stmt.body, True), kind="serial"))
            else:
                self.code.add(ir.map_bodies(stmt, lambda inner: through(inner, False)))

    def _count(self, loop: ir.For, counter: ir.Load) -> None:
        code = self.code
        if isinstance(loop.domain, ir.Range):
            code.step(counter, ir.maximum(loop.domain.extent, 0))
            return

        def bound() -> None:
            with code.when((support := Support.of(loop)).entry):
                for segment in (path.parent for path in support.paths):
                    code.step(counter, ir.Position(*segment, True) - ir.Position(*segment, False))

        code.choose(self.is_loose, bound, lambda: code.add(counting_loop(loop, counter)))

    def _only_counts(self, loop: ir.For, level: int) -> bool:
        """Whether all that matters of this loop is how many times it runs."""
        return self.output is None and level == self.last and loop.body == (self.nest.visit,)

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
        total = code.scalar("total", nest.identity)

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
                code.set(self.output.values[position], total)
            code.step(self.counters[self.last], ir.cast(total, ir.BOOL) if self.drops_zeros else 1)

    def _row(self, body: ir.Body, start: ir.Expr) -> None:
        """All the nodes of the last sparse level under one parent, met in any order."""

        def add(workspace: DenseWorkspace | ListWorkspace) -> None:
            self.code.step(self.counters[self.last], workspace.add_row(body, start))

        listed = ListWorkspace(self.code, self.nest, self.output)
        self.code.choose(self.fits, lambda: add(self.dense), lambda: add(listed))

    def _label(self, level: int, position: ir.Expr) -> None:
        if self.output:
            self.output.label(self.code, level, position, self.nest.path[level])

    def _put(self, position: ir.Expr) -> None:
        """Writes the value into the dense block of a node of the last sparse level."""
        assert self.output is not None
        nest = self.nest
        nest.put(self.code, self.output.values[position * nest.block_size + nest.block_offset])
