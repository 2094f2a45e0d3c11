"""Prefetching, which looks past the end of a row and at unchecked coordinates."""

from typing import NamedTuple

from einloom import ir
from einloom.ir.code import widen
from einloom.lower.sparse.arrays import Arrays
from einloom.lower.sparse.merge import Support, merges_in
from einloom.lower.sparse.paths import Path, needs_lookup, path_of, paths_in
from einloom.lower.sparse.scope import Scope

# How many entries ahead a segment is fetched. Its position is fetched twice as far ahead.
_DISTANCE = 6


def prefetch_segments(scope: Scope, loop: ir.For) -> None:
    """Where a list of coordinates or indices selects the rows of a matrix, fetches a later one.

    Such rows lie anywhere, and reaching one takes two misses, of which the second needs the first.
    """
    exprs = ir.all_exprs(loop.body)
    paths = [path for path in paths_in(exprs) if path.coordinates]
    for row in dict.fromkeys(path.ancestry()[0] for path in paths):
        tree = scope.storage.tree(row.structure)
        if tree.format.has_layouts or row.position or 1 not in tree.coordinates:
            continue
        is_indexed = row.kind.is_full or row.structure in scope.directories
        is_entered = row.kind.is_full and any(path.parent == row for path in paths)
        picks = _coordinates(scope, loop, row) or (is_entered and _indices(scope, loop, row))
        if is_indexed and picks:
            read = [load for load in ir.loads(*exprs) if load.tensor.is_sparse]
            tensors = dict.fromkeys(load.tensor for load in read if path_of(load).parent == row)
            if any(Support.of(merge).required for merge in merges_in(loop.body)):
                tensors = {}  # few entries are in an intersection, so few values are read
            _prefetch_row(scope, tree, picks, [tree.coordinates[1], *map(scope.values, tensors)])


class _Picks(NamedTuple):
    """An array of row numbers, and where a loop is in it."""

    array: ir.Tensor
    position: ir.Expr
    size: ir.Expr
    are_in_range: bool


def _coordinates(scope: Scope, loop: ir.For, row: Path) -> _Picks | None:
    (key,) = row.coordinates
    if not (isinstance(key, ir.Coordinate) and key.position is loop.var):
        return None
    source, level = scope.storage.tree(key.tensor), len(key.path)
    if source.format.has_layouts or level not in source.coordinates:
        return None
    fits = key.tensor.level_extents[level] is scope.storage.tree(row.structure).sizes[0]
    position, size = scope.flat(loop.var), source.sizes[level]
    return _Picks(source.coordinates[level], position, size, fits and not source.unchecked)


def _indices(scope: Scope, loop: ir.For, row: Path) -> _Picks | None:
    (key,) = row.coordinates
    if not isinstance(key, ir.Load) or key.tensor.is_sparse or key.indices != (loop.var,):
        return None
    assert isinstance(loop.domain, ir.Range)
    if key.tensor in ir.written_tensors(loop.body) or key.tensor in ir.allocated_tensors(loop.body):
        return None
    array = scope.tensors.get(key.tensor, key.tensor)
    return _Picks(array, scope.flat(loop.var), array.shape[0], False)


def _prefetch_row(scope: Scope, tree: Arrays, picks: _Picks, arrays: list[ir.Tensor]) -> None:
    code, position = scope.code, picks.position
    with code.when(_within(position + _DISTANCE, ir.maximum(picks.size - _DISTANCE, 0))):
        near, far = (widen(picks.array[position + n * _DISTANCE]) for n in (1, 2))
        safe: ir.Expr = ir.TRUE
        edges: list[ir.Expr]
        if directory := scope.directories.get(tree.tensor):
            code.add(ir.Prefetch(directory.entry(far)))
            edges = [directory.entry(near, side) for side in (0, 1)]
        else:
            code.add(ir.Prefetch(tree.positions[1][far]))
            edges = [near, near + 1]
            if not picks.are_in_range:
                safe = _within(near, tree.sizes[0])
        if 1 in tree.positions:
            edges = [widen(tree.positions[1][edge]) for edge in edges]
        with code.when(safe):
            first, stop = (code.let("edge", edge) for edge in edges)
            code.add(*[ir.Prefetch(array[at]) for array in arrays for at in (first, stop - 1)])


def read_ahead(scope: Scope, hint: ir.Prefetch, changing: frozenset[ir.Var] = frozenset()) -> bool:
    """Reads what the hint needs of the structure, if that takes no search and isn't `changing`."""
    paths = [node for path in paths_in([hint.target]) for node in path.ancestry()]
    if any(needs_lookup(path) and path not in scope.nodes for path in paths):
        return False
    for expr in ir.subexprs(hint.target):
        is_new = expr not in scope.known and changing.isdisjoint(expr.variables)
        if is_new and isinstance(expr, ir.Coordinate | ir.Position):
            scope.known[expr] = scope.code.let("ahead", _harmless(scope, expr))
    return True


def lower_prefetch(scope: Scope, stmt: ir.Prefetch) -> None:
    """A hint that would need a search isn't worth giving."""
    if not read_ahead(scope := scope.nested(), stmt):
        return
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
        value = scope.flat(expr) if tree.layout(level) else widen(tree.coordinates[level][at])
    else:
        at, size = scope.locate(path_of(expr)).start, tree.sizes[level - 1]
        value = scope.flat(expr)
    return ir.if_then_else(_within(at, size), value, ir.as_index(0))


def _within(at: ir.Expr, size: ir.Expr) -> ir.Expr:
    unsigned = ir.dtype("uint64")  # one comparison tests both ends
    return ir.prim("lt", ir.cast(at, unsigned), ir.cast(size, unsigned))
