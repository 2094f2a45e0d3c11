"""Checking a parameter that may be corrupt, unsorted or hold duplicates.

Each pass counts the faults in a whole chunk and tests the count, so it runs at the speed of memory.
"""

from einloom import ir
from einloom.ir.code import Code, at_most, widen
from einloom.lower.sparse.arrays import Arrays, levels, unique_level
from einloom.lower.sparse.search import lower_bound


def check_positions(code: Code, tree: Arrays, values: ir.Tensor) -> None:
    """Measures the levels. After this, every position that a loop can reach is in its array."""
    for level in range(len(levels(tree.tensor))):
        if level in tree.positions:
            _check_rising(code, tree, tree.positions[level], tree.sizes[level - 1])
        tree.measure(code, level)
        if level in tree.coordinates:
            enough = at_most(tree.sizes[level], tree.coordinates[level].shape[0])
            code.check(enough, tree.corrupt("it has fewer coordinates than its positions say"))
    enough = at_most(tree.entries, values.shape[0])
    code.check(enough, tree.corrupt("it has fewer values than entries"))


def _check_rising(code: Code, tree: Arrays, positions: ir.Tensor, parents: ir.Expr) -> None:
    code.check(ir.less(parents, positions.shape[0]), tree.corrupt("it has too few positions"))
    code.check(ir.equal(widen(positions[0]), 0), tree.corrupt("its positions don't start at 0"))
    with code.chunks(parents) as (start, stop):
        falls = code.how_often(
            start, stop, lambda at: ir.prim("lt", positions[at + 1], positions[at])
        )
        code.check(ir.equal(falls, 0), tree.corrupt("its positions decrease"))


def check_coordinates(code: Code, tree: Arrays, param: int) -> None:
    """After this the tree is canonical. `param` is the one to put right if it is not."""
    message = f"sparse argument {tree.tensor.name} is unsorted or has duplicates"
    disordered = ir.Failure(ir.ArgumentError, message, disordered=param)
    for top in tree.positions:
        chain = range(top, unique_level(tree.tensor, top) + 1)
        with code.chunks(tree.sizes[top]) as (start, stop):
            for level in chain:
                _check_range(code, tree, level, start, stop)
            first = code.let("first", ir.maximum(start, 1))
            code.check(_is_ordered(code, tree, chain, first, stop), disordered)


def _check_range(code: Code, tree: Arrays, level: int, start: ir.Expr, stop: ir.Expr) -> None:
    coordinates = tree.coordinates[level]
    most = min(coordinates.dtype.limits[1], (1 << 62) - 1)
    last = ir.cast(ir.minimum(tree.tensor.level_extents[level] - 1, most), coordinates.dtype)

    def outside(at: ir.Expr) -> ir.Expr:
        negative = ir.prim("lt", coordinates[at], ir.const(0, coordinates.dtype))
        return ir.any_of([negative, ir.prim("lt", last, coordinates[at])])

    code.check(ir.equal(code.how_often(start, stop, outside), 0), tree.out_of_range(level))


def _is_ordered(code: Code, tree: Arrays, chain: range, start: ir.Expr, stop: ir.Expr) -> ir.Expr:
    """Coordinates may fail to rise only where a segment starts: count both, and compare."""

    def descends(at: ir.Expr) -> ir.Expr:
        result: ir.Expr = ir.TRUE
        for level in reversed(chain):
            before, here = tree.coordinates[level][at - 1], tree.coordinates[level][at]
            tied = ir.all_of([ir.prim("eq", here, before), result])
            result = ir.any_of([ir.prim("lt", here, before), tied])
        return result

    positions, parents = tree.positions[chain[0]], tree.sizes[chain[0] - 1]
    first = lower_bound(code, positions, 0, parents, start)
    last = lower_bound(code, positions, first, parents, stop)
    descents = code.scalar("descents", code.how_often(start, stop, descends))
    with code.loop("parent", first, last) as parent:
        occupied = ir.prim("lt", positions[parent], positions[parent + 1])
        code.step(descents, -widen(ir.all_of([occupied, descends(widen(positions[parent]))])))
    return ir.equal(descents, 0)
