"""Joins the steps of a program in SSA form into whole assignments."""

from einloom import ir

_MAX_DEPTH = 64  # of an expression, which later passes walk by recursion


def forwarded(body: ir.Body) -> ir.Body:
    """Puts loads back into the Store right after them, if nothing else needs their values."""
    stmts = [ir.map_bodies(stmt, forwarded) for stmt in body]
    last_use = {var: at for at, stmt in enumerate(stmts) for var in ir.used_variables((stmt,))}
    kept: list[ir.Stmt] = []
    for place, stmt in enumerate(stmts):
        while isinstance(stmt, ir.Store) and kept and isinstance(let := kept[-1], ir.Let):
            is_used = let.var in ir.variables_in(stmt.target, stmt.value)
            if not is_used or last_use.get(let.var, place) > place or stmt.value.depth > _MAX_DEPTH:
                break
            stmt = ir.map_own_exprs(stmt, ir.substituter({let.var: let.value}))
            kept.pop()
        kept.append(stmt)
    return tuple(kept)
