"""Blocks become plain statements: inits are hoisted, axes replaced, and guards made explicit."""

from dataclasses import replace

from einloom import analysis, ir
from einloom.schedule.reductions import first_reduction_depth, start_nest
from einloom.schedule.tree import Place, search
from einloom.target import Target


def dissolve_blocks(func: ir.Func, target: Target) -> ir.Func:
    body = [stmt for root in func.loops for stmt in _hoist_inits(replace(func, body=(root,)))]
    return replace(func, body=ir.transform(tuple(body), _dissolve))


def _hoist_inits(func: ir.Func) -> ir.Body:
    while path := search(func.loops, lambda stmt: isinstance(stmt, ir.Block) and bool(stmt.init)):
        place = Place(func, path)
        depth = first_reduction_depth(place)
        update = place.rebuilt((replace(place.block, init=()),), depth)
        func = place.ancestor(depth).replaced(start_nest(place, depth, "init") + update)
    return func.loops


def _dissolve(stmt: ir.Stmt) -> ir.Body:
    if not isinstance(stmt, ir.Block):
        return (stmt,)
    body = ir.map_exprs(stmt.body, analysis.binder(stmt))
    for guard in reversed(ir.conjuncts(stmt.where)):
        body = (ir.IfElse(guard, body),)
    return body
