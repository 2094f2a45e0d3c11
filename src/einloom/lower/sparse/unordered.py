"""Assembly from a nest whose loops don't follow the levels of its result."""

from dataclasses import replace

from einloom import ir
from einloom.ir.code import Code, widen
from einloom.lower.sparse.arrays import Arrays, Storage, last_sparse_level, levels
from einloom.lower.sparse.nests import AssemblyNest
from einloom.lower.sparse.ordered import assemble_in_order
from einloom.lower.sparse.shares import Shares
from einloom.ops.radix import SortColumns, key_type
from einloom.ops.sparse_sorting import EntryArrays, sort_lines


def can_be_counted(nest: AssemblyNest) -> bool:
    """Whether the result has a segment for every parent, which a counting sort can fill."""
    *upper, last = levels(nest.tensor)
    has_segments = all(level.is_full for level in upper) and last.has_positions
    return has_segments and (nest.is_permutation or _sorts_segments(nest))


def _sorts_segments(nest: AssemblyNest) -> bool:
    """Whether writes can wait in the result's own arrays, to be sorted and summed there."""
    format, write = nest.tensor.format, nest.write
    assert format is not None
    adds = isinstance(write, ir.Reduce) and write.reducer.name == "add"
    return adds and len(nest.path) > 1 and format.pos_type.bits >= 32 and not nest.inner_loops


def assemble_by_counting(code: Code, nest: AssemblyNest, storage: Storage) -> None:
    """A counting sort by parent. Each task has its own counters, so none waits for another."""
    tensor, last = nest.tensor, len(nest.path) - 1
    tree = storage.trees[tensor] = Arrays(tensor)
    tree.allocate(code, {}, range(last))
    parents, parent = tree.sizes[last - 1], nest.dense_position(range(last))
    affordable = nest.work(storage) // ir.maximum(parents, 1)
    shares = Shares(code, nest, storage, ir.minimum(ir.THREADS, affordable))
    # Only where no entry comes twice is a count below the extent.
    is_narrow = tree.format.pos_type.bits <= 32 and nest.is_permutation
    counter_type = key_type(tensor.level_extents[last] + 1) if is_narrow else ir.INDEX
    places = code.array("places", counter_type, shares.count, parents)
    with shares.each() as (task, part):
        with code.loop("at", 0, parents, "vector") as at:
            code.set(places[task, at], 0)
        nest.run(code, (part,), lambda: code.step(places[task, parent]))
    total = code.scalar("total", 0)
    with code.loop("parent", 0, parents) as at, code.loop("task", 0, shares.count) as task:
        count = code.let("count", widen(places[task, at]))
        code.set(places[task, at], total)
        code.step(total, count)
    tree.allocate(code, {last: code.let("entries", total)}, range(last, last + 1))
    output = storage.allocate_values(code, tensor)
    with code.each(parents) as at:
        code.set(tree.positions[last][at], places[0, at])
    code.set(tree.positions[last][parents], tree.entries)
    with shares.each() as (task, part):

        def place() -> None:
            counter = places[task, code.let("parent", parent)]
            position = code.let("position", widen(counter))
            value = code.let("value", nest.value)
            output.label(code, last, position, nest.path[last])
            code.set(output.values[position], value)
            code.set(counter, position + 1)

        nest.run(code, (part,), place)
    if isinstance(nest.write, ir.Reduce) and not nest.is_permutation:
        starts, entries = tree.positions[last], EntryArrays(tree.coordinates[last], output.values)
        sort_lines(code, starts, entries, tensor.level_extents[last], nest.write.reducer)
        tree.sizes[last] = code.let("entries", widen(starts[parents]))


def assemble_by_sorting(code: Code, nest: AssemblyNest, storage: Storage) -> None:
    """Lists every write, sorts the list, and assembles the result in order from that."""
    table, sparse = _list_writes(code, nest, storage), last_sparse_level(nest.tensor) + 1
    # The sort is stable, so the levels that already come in order need no pass.
    unsorted = next(n for n in range(sparse + 1) if nest.path[n:sparse] == nest.keys[: sparse - n])
    for level in reversed(range(unsorted)):
        table.sort(table.columns[level], nest.tensor.level_extents[level])
    listing = _as_tensor(code, table, nest.tensor.level_extents[:sparse], storage)
    assemble_in_order(code, _copying_nest(nest, listing, table), storage)


def _list_writes(code: Code, nest: AssemblyNest, storage: Storage) -> SortColumns:
    """A table with a column for each level, and one for the values."""
    shares = Shares(code, nest, storage, ir.THREADS)
    tally = shares.tally()
    with shares.each() as (task, part):
        count = code.scalar("count", 0)
        nest.run_by_element(code, (part,), lambda: code.step(count))
        code.set(tally[task], count)
    dtypes = [*map(key_type, nest.tensor.level_extents), nest.tensor.dtype]
    table = SortColumns(code, dtypes, shares.offsets(tally))
    with shares.each() as (task, part):
        row = code.scalar("row", tally[task])

        def append() -> None:
            for column, value in zip(table.columns, (*nest.path, nest.value), strict=True):
                code.set(column[row], value)
            code.step(row)

        nest.run_by_element(code, (part,), append)
    return table


def _as_tensor(
    code: Code, table: SortColumns, extents: tuple[ir.Expr, ...], storage: Storage
) -> ir.Tensor:
    """The sorted table as a list of coordinates, whose extra last level tells duplicates apart."""
    format = ir.Format(("compressed",) + ("singleton",) * len(extents))
    listing = ir.Tensor("listing", table.columns[-1].dtype, (*extents, table.count), format)
    tree = storage.trees[listing] = Arrays(listing)
    root = tree.positions[0] = code.array("listed", ir.INDEX, 2)
    code.set(root[0], table.start)
    code.set(root[1], table.start + table.count)
    tree.coordinates.update(enumerate(table.columns[: len(extents)]))
    tree.sizes.update(dict.fromkeys(range(listing.rank), table.count))
    return listing


def _copying_nest(nest: AssemblyNest, listing: ir.Tensor, table: SortColumns) -> AssemblyNest:
    """Loops over the distinct coordinates of the listing, around a loop over the duplicates."""
    path = tuple(ir.Var(f"c{level}") for level in range(listing.rank - 1))
    row = ir.Var("row")
    within = tuple(widen(column[row]) for column in table.columns[len(path) : -1])
    write = nest.aimed_at(ir.targets(nest.write)[0], table.columns[-1][row])
    duplicates = ir.Range(ir.Position(listing, path, False), ir.Position(listing, path, True))
    root = ir.For(row, duplicates, (write,))
    for level in reversed(range(len(path))):
        distinct = ir.Merge(listing.shape[level], ir.Stored(listing, path[: level + 1]))
        root = ir.For(path[level], distinct, (root,))
    return replace(nest, root=root, path=path + within)
