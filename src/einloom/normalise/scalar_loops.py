"""Hands loops over single elements to the same scheduler as C's and a script's."""

from dataclasses import replace

from einloom import ir
from einloom.normalise.blocks import with_blocks
from einloom.ops.finishing import free_names, own_names

_MAX_DEPTH = 64  # of an expression, which later passes walk by recursion


def schedulable(func: ir.Func) -> ir.Func:
    """Among structured ops, each such nest becomes a function that is scheduled by itself."""
    if isinstance(func.body, ir.Region):
        return func

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.Nested):
            return replace(stmt, func=schedulable(stmt.func))
        if isinstance(func, ir.HostedFunc) or not _is_scalar_work((stmt,)):
            return ir.map_bodies(stmt, lambda body: tuple(map(visit, body)))
        nest = ir.Func("loops", tuple(free_names((stmt,))), (), (stmt,), func.strict_fp)
        return ir.Nested(schedulable(nest)) if isinstance(stmt, ir.For) else stmt

    if isinstance(func, ir.HostedFunc) or not _is_scalar_work(func.body):
        return replace(func, body=tuple(map(visit, func.body)))
    return with_blocks(replace(func, body=_forwarded(func.body), origin="unchecked"))


def _is_scalar_work(body: ir.Body) -> bool:
    return (
        ir.loop_depth(body) > 0
        and not any(isinstance(stmt, ir.Nested) for stmt in ir.statements(body))
        and not any(tensor.is_sparse for tensor in ir.used_tensors(body))
    )


def _forwarded(body: ir.Body) -> ir.Body:
    """Puts loads back into the Store right after them, if nothing else needs their values."""
    stmts = [ir.map_bodies(stmt, _forwarded) for stmt in body]
    last_use = {name: place for place, stmt in enumerate(stmts) for name in free_names((stmt,))}
    kept: list[ir.Stmt] = []
    for place, stmt in enumerate(stmts):
        while isinstance(stmt, ir.Store) and kept and isinstance(let := kept[-1], ir.Let):
            is_used_later = last_use.get(let.var, place) > place
            if is_used_later or let.var not in own_names(stmt) or stmt.value.depth > _MAX_DEPTH:
                break
            stmt = ir.map_own_exprs(stmt, ir.substituter({let.var: let.value}))
            kept.pop()
        kept.append(stmt)
    return tuple(kept)
