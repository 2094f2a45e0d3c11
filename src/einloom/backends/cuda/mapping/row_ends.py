"""A serial loop that was split from a sparse row's stops at the row's end, in place of a guard."""

from collections.abc import Iterator
from dataclasses import replace

from einloom import ir
from einloom.target import Target


def end_with_rows(func: ir.Func, _: Target) -> ir.Func:
    return replace(func, body=tuple(_limited(stmt, frozenset()) for stmt in func.loops))


def _limited(stmt: ir.Stmt, known: frozenset[ir.Expr]) -> ir.Stmt:
    """The loops around have read the positions that are `known`, so those exist."""
    if isinstance(stmt, ir.For) and isinstance(stmt.domain, ir.Range):
        known |= _positions(stmt.domain.stop)
        if known and stmt.kind == "serial":
            for guard in _common_guards(stmt):
                stmt = _without(stmt, guard, known)
    return ir.map_bodies(stmt, lambda body: tuple(_limited(each, known) for each in body))


def _positions(expr: ir.Expr) -> frozenset[ir.Expr]:
    return frozenset(node for node in ir.subexprs(expr) if isinstance(node, ir.Position))


def _leaves(body: ir.Body) -> Iterator[ir.Stmt]:
    for stmt in body:
        if isinstance(stmt, ir.For):
            yield from _leaves(stmt.body)
        elif not isinstance(stmt, ir.Alloc):
            yield stmt


def _common_guards(loop: ir.For) -> list[ir.Expr]:
    guards = [
        ir.conjuncts(leaf.where) if isinstance(leaf, ir.Block) else ()
        for leaf in _leaves(loop.body)
    ]
    return [x for first in guards[:1] for x in first if all(x in each for each in guards)]


def _without(loop: ir.For, guard: ir.Expr, known: frozenset[ir.Expr]) -> ir.For:
    match guard:
        case ir.Prim("lt", (a, b)) if a.dtype is ir.INDEX:
            step = ir.constant(ir.coefficient(a - b, loop.var)) or 0
            gap = b - a + step * loop.var
        case _:
            return loop
    is_fixed = gap.variables.isdisjoint(ir.defined_variables((loop,))) and not ir.loads(gap)
    if step <= 0 or not is_fixed or not frozenset() < _positions(gap) <= known:
        return loop
    blocks = {leaf.name for leaf in _leaves(loop.body) if isinstance(leaf, ir.Block)}

    def unguarded(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Block) and stmt.name in blocks:
            others = (each for each in ir.conjuncts(stmt.where) if each is not guard)
            return (replace(stmt, where=ir.all_of(others)),)
        return (stmt,)

    domain = ir.Range(loop.domain.start, ir.minimum(loop.domain.stop, ir.ceildiv(gap, step)))
    return replace(loop, domain=domain, body=ir.transform(loop.body, unguarded))
