"""Checking a parameter that may be corrupt, unsorted or hold duplicates.

Each pass counts the faults in a whole chunk and tests the count, so it runs at the speed of memory.
"""

from collections.abc import Sequence
from itertools import pairwise

from einloom import ir
from einloom.ir.code import Code, at_most, negation, widen
from einloom.lower.sparse.arrays import Arrays, levels, unique_level
from einloom.lower.sparse.search import lower_bound
from einloom.storage.levels.layout import Layout


def check_positions(code: Code, tree: Arrays, values: ir.Tensor) -> None:
    """Measures the levels. After this, every position that a loop can reach is in its array."""
    for level in range(len(levels(tree.tensor))):
        if level in tree.positions:
            enough = at_most(tree.position_count(level), tree.positions[level].shape[0])
            code.check(enough, tree.corrupt("it has too few positions"))
            if not tree.layout(level):
                _check_rising(code, tree, tree.positions[level], tree.sizes[level - 1])
        tree.measure(code, level)
        if level in tree.coordinates:
            enough = at_most(tree.sizes[level], tree.coordinates[level].shape[0])
            code.check(enough, tree.corrupt("it has fewer coordinates than its positions say"))
        if layout := tree.layout(level):
            _check_segments(code, tree, level, layout)
    enough = at_most(tree.entries, values.shape[0])
    code.check(enough, tree.corrupt("it has fewer values than entries"))


def _check_rising(code: Code, tree: Arrays, positions: ir.Tensor, parents: ir.Expr) -> None:
    code.check(ir.equal(widen(positions[0]), 0), tree.corrupt("its positions don't start at 0"))
    with code.chunks(parents) as (start, stop):
        falls = code.how_often(
            start, stop, lambda at: ir.prim("lt", positions[at + 1], positions[at])
        )
        code.check(ir.equal(falls, 0), tree.corrupt("its positions decrease"))


def _check_segments(code: Code, tree: Arrays, level: int, layout: Layout) -> None:
    with code.chunks(tree.sizes[level - 1]) as chunk, code.loop("parent", *chunk) as parent:
        ends = [ir.as_index(0), *layout.children(tree.level(level), parent), tree.sizes[level]]
        inside = ir.all_of(at_most(*pair) for pair in pairwise(ends))
        code.check(inside, tree.corrupt("its positions lead outside its coordinates"))


def check_coordinates(code: Code, tree: Arrays, param: int) -> None:
    """After this the tree is canonical. `param` is the one to put right if it is not."""
    message = f"sparse argument {tree.tensor.name} is unsorted or has duplicates"
    disordered = ir.Failure(ir.ArgumentError, message, disordered=param)
    for top in (at for at in tree.coordinates if not tree.format.tree[at].is_only_child):
        chain = range(top, unique_level(tree.tensor, top) + 1)
        if layout := tree.layout(top):
            _check_by_parents(code, tree, chain, layout, disordered)
            continue
        with code.chunks(tree.sizes[top]) as (start, stop):
            for level in chain[1:]:
                _check_range(code, tree, level, start, stop)
            _check_order(code, tree, chain, start, stop, disordered)


def _check_by_parents(
    code: Code, tree: Arrays, chain: range, layout: Layout, disordered: ir.Failure
) -> None:
    """Gaps and padding may hold anything, so only the children of each parent are looked at."""
    level = tree.level(chain[0])
    with code.chunks(level.parents) as chunk, code.loop("parent", *chunk) as parent:
        latest = [code.scalar("latest", -1) for _ in chain]
        with code.loop("at", *layout.children(level, parent)) as at:
            code.check(layout.is_sound(level, at), tree.out_of_range(chain[0]))
            below = (widen(tree.coordinates[each][at]) for each in chain[1:])
            keys = [code.let("key", key) for key in (layout.coordinate(level, parent, at), *below)]
            for each, key in zip(chain, keys, strict=True):
                inside = [at_most(0, key), ir.less(key, tree.tensor.level_extents[each])]
                code.check(ir.all_of(inside), tree.out_of_range(each))
            code.check(negation(_descends(latest, keys)), disordered)
            for variable, key in zip(latest, keys, strict=True):
                code.set(variable, key)


def _descends(before: Sequence[ir.Expr], here: Sequence[ir.Expr]) -> ir.Expr:
    """Whether a path fails to come after the one before it."""
    result = ir.prim("le", here[-1], before[-1])
    for old, new in zip(before[-2::-1], here[-2::-1], strict=True):
        result = ir.any_of([ir.prim("lt", new, old), ir.all_of([ir.prim("eq", new, old), result])])
    return result


def _is_outside(tree: Arrays, level: int, least: ir.Expr, greatest: ir.Expr) -> ir.Expr:
    """Whether the coordinate at one position is too small, or the one at another too large."""
    coordinates = tree.coordinates[level]
    most = min(coordinates.dtype.limits[1], (1 << 62) - 1)
    last = ir.cast(ir.minimum(tree.tensor.level_extents[level] - 1, most), coordinates.dtype)
    negative = ir.prim("lt", coordinates[least], ir.const(0, coordinates.dtype))
    return ir.any_of([negative, ir.prim("lt", last, coordinates[greatest])])


def _check_range(code: Code, tree: Arrays, level: int, start: ir.Expr, stop: ir.Expr) -> None:
    faults = code.how_often(start, stop, lambda at: _is_outside(tree, level, at, at))
    code.check(ir.equal(faults, 0), tree.out_of_range(level))


def _check_order(
    code: Code, tree: Arrays, chain: range, start: ir.Expr, stop: ir.Expr, disordered: ir.Failure
) -> None:
    """Coordinates may fail to rise only where a segment starts: count both, and compare.

    The first level's are then all in range if those at the ends of each segment are.
    """

    def descends(at: ir.Expr) -> ir.Expr:
        return _descends(*([tree.coordinates[level][p] for level in chain] for p in (at - 1, at)))

    def check_ends(least: ir.Expr, greatest: ir.Expr) -> None:
        code.check(negation(_is_outside(tree, top, least, greatest)), tree.out_of_range(top))

    top, first = chain[0], code.let("first", ir.maximum(start, 1))
    positions = tree.positions[top]
    check_ends(start, stop - 1)
    descents = code.scalar("descents", code.how_often(first, stop, descends))
    parent = code.scalar("parent", lower_bound(code, positions, 0, tree.sizes[top - 1], first))
    with code.repeat(ir.less(widen(positions[parent]), stop), "pass"):  # the last one ends it
        at = code.let("at", widen(positions[parent]))
        check_ends(at, at - 1)
        code.step(parent)
        occupied = ir.less(at, widen(positions[parent]))
        code.step(descents, -widen(ir.all_of([occupied, descends(at)])))
    is_ordered = ir.equal(descents, 0)
    with code.when(negation(is_ordered)), code.loop("at", start, stop) as at:
        check_ends(at, at)  # which is the worse fault
    code.check(is_ordered, disordered)
