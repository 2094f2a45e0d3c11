"""Dropping computed zeros after assembly, which costs one look at the values if there are none.

Testing each value on the way in would make the counting pass of a merge compute them all, and would
copy a product that has just been assembled.
"""

from dataclasses import replace

from einloom import ir
from einloom.ir.code import CHUNK, Code, widen
from einloom.ir.formats import is_one_list
from einloom.lower.sparse.arrays import Arrays, GrowingArrays, Storage
from einloom.lower.sparse.nests import AssemblyNest
from einloom.lower.sparse.paths import coordinate_of, path_of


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
