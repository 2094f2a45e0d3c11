"""Addresses for prefetching, which looks past the end of a row and at unchecked coordinates."""

from einloom import ir
from einloom.lower.sparse.code import widen
from einloom.lower.sparse.paths import needs_lookup, path_of, paths_in
from einloom.lower.sparse.scope import Scope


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
        flat: ir.Expr = scope.value(target.tensor, scope.locate(path_of(target)))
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
    unsigned = ir.dtype("uint64")  # one comparison tests both ends
    within = ir.prim("lt", ir.cast(at, unsigned), ir.cast(size, unsigned))
    return ir.if_then_else(within, value, ir.as_index(0))
