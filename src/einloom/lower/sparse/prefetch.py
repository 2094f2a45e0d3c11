"""Prefetching, which looks past the end of a row and at unchecked coordinates."""

from einloom import ir
from einloom.lower.sparse.code import widen
from einloom.lower.sparse.paths import Path, needs_lookup, path_of, paths_in
from einloom.lower.sparse.scope import Scope

# How many entries ahead a segment is fetched. Its position is fetched twice as far ahead.
_DISTANCE = 6


def prefetch_segments(scope: Scope, loop: ir.For) -> None:
    """Where each coordinate of a position loop selects a row of a matrix, fetches a later one's.

    Such rows lie anywhere, and reaching one takes two misses, of which the second needs the first.
    """
    exprs = ir.all_exprs(loop.body)
    rows = [path.ancestry()[0] for path in paths_in(exprs) if path.coordinates]
    for row in dict.fromkeys(rows):
        (key,), tree = row.coordinates, scope.storage.tree(row.structure)
        is_chosen = isinstance(key, ir.Coordinate) and key.position is loop.var
        if is_chosen and row.kind.is_full and 1 in tree.positions and row.position is None:
            arrays = [tree.coordinates[1]]
            if len(tree.format.tree) == 2:
                read = (load for load in ir.loads(*exprs) if load.tensor.is_sparse)
                tensors = [each.tensor for each in read if path_of(each).parent == row]
                arrays += [scope.values(tensor) for tensor in dict.fromkeys(tensors)]
            _prefetch_row(scope, row, arrays)


def _prefetch_row(scope: Scope, row: Path, arrays: list[ir.Tensor]) -> None:
    (key,) = row.coordinates
    assert isinstance(key, ir.Coordinate)
    source, level, tree = (
        scope.storage.tree(key.tensor),
        len(key.path),
        scope.storage.tree(row.structure),
    )
    if level not in source.coordinates:
        return
    code, position, rows = scope.code, scope.flat(key.position), tree.sizes[0]
    with code.when(ir.less(position + 2 * _DISTANCE, source.sizes[level])):
        near, far = (widen(source.coordinates[level][position + n * _DISTANCE]) for n in (1, 2))
        near = code.let("ahead", near)
        code.add(ir.Prefetch(tree.positions[1][far]))
        is_safe = not source.unchecked and key.tensor.level_extents[level] is rows
        with code.when(ir.TRUE if is_safe else _within(near, rows)):
            first, stop = (code.let("edge", widen(tree.positions[1][near + n])) for n in (0, 1))
            code.add(*[ir.Prefetch(array[at]) for array in arrays for at in (first, stop - 1)])


def lower_prefetch(scope: Scope, stmt: ir.Prefetch) -> None:
    """A hint that would need a search isn't worth giving."""
    paths = [node for path in paths_in([stmt.target]) for node in path.ancestry()]
    if any(needs_lookup(path) and path not in scope.nodes for path in paths):
        return
    scope = scope.nested()
    for expr in ir.subexprs(stmt.target):
        if isinstance(expr, ir.Coordinate | ir.Position) and expr not in scope.known:
            scope.known[expr] = _harmless(scope, expr)
    target = stmt.target
    if target.tensor.is_sparse:
        flat: ir.Expr = scope.values(target.tensor)[scope.locate(path_of(target)).start]
    else:
        flat = scope.flat(target)
    assert isinstance(flat, ir.Load)
    scope.code.add(ir.Prefetch(flat))


def _harmless(scope: Scope, expr: ir.Coordinate | ir.Position) -> ir.Expr:
    """A read of the structure that gives 0 where it would be out of bounds, and checks nothing."""
    tree, level = scope.storage.tree(expr.tensor), len(expr.path)
    if isinstance(expr, ir.Coordinate) and level in tree.coordinates:
        at, size = scope.flat(expr.position), tree.sizes[level]
        value = widen(tree.coordinates[level][at])
    else:
        at, size = scope.locate(path_of(expr)).start, tree.sizes[level - 1]
        value = scope.flat(expr)
    return ir.if_then_else(_within(at, size), value, ir.as_index(0))


def _within(at: ir.Expr, size: ir.Expr) -> ir.Expr:
    unsigned = ir.dtype("uint64")  # one comparison tests both ends
    return ir.prim("lt", ir.cast(at, unsigned), ir.cast(size, unsigned))
