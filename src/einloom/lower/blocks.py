"""Blocks become plain statements: inits are hoisted, axes replaced, and guards made explicit."""

from dataclasses import replace

from einloom import analysis, ir
from einloom.target import Target


def dissolve_blocks(func: ir.Func, target: Target) -> ir.Func:
    body = analysis.hoist_inits(func.loops, ir.fresh_copy)
    return replace(func, body=ir.transform(body, _dissolve))


def _dissolve(stmt: ir.Stmt) -> ir.Body:
    if not isinstance(stmt, ir.Block):
        return (stmt,)
    body = ir.map_exprs(stmt.body, analysis.binder(stmt))
    for guard in reversed(ir.conjuncts(stmt.where)):
        body = (ir.IfElse(guard, body),)
    return body
