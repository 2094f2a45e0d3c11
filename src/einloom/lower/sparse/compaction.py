"""Dropping computed zeros after assembly, which costs one look at the values if there are none.

Testing each value on the way in would make the counting pass of a merge compute them all, and would
copy a product that has just been assembled.
"""

from dataclasses import replace

from einloom import ir
from einloom.ir.code import CHUNK, LANES, Code, widen
from einloom.ir.formats import is_one_list
from einloom.lower.sparse.arrays import Arrays, GrowingArrays, Storage
from einloom.lower.sparse.nests import AssemblyNest
from einloom.lower.sparse.paths import coordinate_of, path_of
from einloom.lower.sparse.search import lower_bound


def keeping_zeros(nest: AssemblyNest) -> AssemblyNest | None:
    """The nest without its test that the value isn't zero, if it has one that can come later."""
    format, (*_, guard, write) = nest.tensor.format, [None, *nest.spine]
    if format is None or not is_one_list(format) or nest.tensor.dtype is ir.BOOL:
        return None
    if not (isinstance(write, ir.Store) and isinstance(guard, ir.IfElse)):
        return None
    tests, nonzero = ir.conjuncts(guard.condition), ir.cast(write.value, ir.BOOL)
    if nonzero not in tests or ir.bodies(guard) != ((write,), ()) or not nest.is_permutation:
        return None
    rest = ir.all_of(test for test in tests if test is not nonzero)
    stmt: ir.Stmt = write if rest is ir.TRUE else replace(guard, condition=rest)
    for outer in reversed(nest.spine[:-2]):
        if not isinstance(outer, ir.For) or len(outer.body) > 1:
            return None
        stmt = replace(outer, body=(stmt,))
    return replace(nest, root=stmt)


def ends_in_merge(nest: AssemblyNest) -> bool:
    return bool(nest.loops) and isinstance(nest.loops[-1].domain, ir.Merge)


def copied_whole(nest: AssemblyNest) -> ir.Tensor | None:
    """The tensor of which the nest makes an exact copy, if that is all that it does."""
    load, tensor = nest.value, nest.tensor
    if not isinstance(load, ir.Load) or len(nest.spine) != len(nest.path) + 1:
        return None
    source = load.tensor
    if (source.format, source.shape, source.pattern) != (tensor.format, tensor.shape, None):
        return None
    if path_of(load).coordinates != nest.path or tuple(map(coordinate_of, nest.loops)) != nest.path:
        return None
    whole = (_walks(loop, source, nest.path[: n + 1]) for n, loop in enumerate(nest.loops))
    return source if all(whole) else None


def _walks(loop: ir.For, tensor: ir.Tensor, path: tuple[ir.Expr, ...]) -> bool:
    """Whether a loop meets every child of a node, and nothing else."""
    assert tensor.format is not None
    extent = tensor.level_extents[len(path) - 1]
    if tensor.format.tree[len(path) - 1].is_full:
        return loop.domain == ir.Range.below(extent)
    by_position = ir.Range(*(ir.Position(tensor, path[:-1], end) for end in (False, True)))
    return loop.domain in (by_position, ir.Merge(extent, ir.Stored(tensor, path)))


def take_over(tensor: ir.Tensor, source: ir.Tensor, storage: Storage) -> None:
    """Gives `tensor` the arrays of a temporary that nothing reads again."""
    tree = storage.trees[source]
    storage.trees[tensor] = Arrays(tensor, tree.positions, tree.coordinates, dict(tree.sizes))
    storage.values[tensor] = storage.values[source]


def drop_zeros(code: Code, output: GrowingArrays) -> None:
    """Moves the other entries down, in place. The arrays keep their length."""
    tree, values = output
    found = code.array("zeros", ir.INDEX, ir.ceildiv(tree.entries, CHUNK))
    with code.chunks(tree.entries, CHUNK) as (start, stop):
        zeros = code.how_often(start, stop, lambda at: ir.prim("not", ir.cast(values[at], ir.BOOL)))
        code.set(found[start // CHUNK], zeros)
    total = code.exclusive_sum(found, found.shape[0])
    with code.when(ir.less(0, total)):
        _close_up(code, output)
    left = code.let("entries", tree.entries - total)
    tree.sizes.update(dict.fromkeys(tree.coordinates, left))


def _close_up(code: Code, output: GrowingArrays) -> None:
    tree, values = output
    ((level, positions),) = tree.positions.items()
    kept, first = code.scalar("kept", 0), code.scalar("first", 0)
    with code.loop("parent", 0, tree.sizes[level - 1]) as parent:
        start, stop = code.let("start", first), code.let("stop", widen(positions[parent + 1]))
        with code.loop("at", start, stop) as at:
            stays = code.let("stays", ir.cast(values[at], ir.BOOL))
            for array in (*tree.coordinates.values(), values):
                code.set(array[kept], array[at])
            code.step(kept, stays)
        code.set(first, stop)
        code.set(positions[parent + 1], kept)


def join_parts(code: Code, output: GrowingArrays, starts: ir.Tensor, stops: ir.Tensor) -> None:
    """Moves each task's entries down to the end of the last one's. The first starts at 0."""
    tree, values = output
    ((level, positions),) = tree.positions.items()
    parts, bounds = starts.shape[0], tree.sizes[level - 1] + 1
    kept, parent = code.scalar("kept", stops[0]), code.scalar("parent", 0)
    with code.loop("part", 1, parts) as part:
        start, stop = code.let("start", starts[part]), code.let("stop", stops[part])
        gap = code.let("gap", start - kept)
        with code.when(ir.less(0, gap)):
            for array in (tree.coordinates[level], values):
                _move_down(code, array, start, stop, gap)
            # A position is shifted once, by the first part that it can belong to.
            first = lower_bound(code, positions, parent, bounds, start)
            code.set(parent, lower_bound(code, positions, first, bounds, stop + 1))
            with code.loop("at", first, code.let("last", parent), "vector") as at:
                code.set(
                    positions[at], ir.prim("sub", positions[at], ir.cast(gap, positions.dtype))
                )
        code.set(kept, stop - gap)
    tree.sizes[level] = code.let("entries", kept)


def _move_down(code: Code, array: ir.Tensor, start: ir.Expr, stop: ir.Expr, gap: ir.Expr) -> None:
    strips = code.let("strips", (stop - start) // LANES)
    with code.loop("strip", 0, strips) as strip:
        held, first = code.array("held", array.dtype, LANES), start + strip * LANES
        with code.loop("lane", 0, LANES, "vector") as lane:
            code.set(held[lane], array[first + lane])
        with code.loop("lane", 0, LANES, "vector") as lane:
            code.set(array[first - gap + lane], held[lane])
    with code.loop("at", start + strips * LANES, stop) as at:
        code.set(array[at - gap], array[at])
