"""Putting the values of names back where they are used."""

from einloom import ir


def with_lets_inlined(body: ir.Body) -> ir.Body:
    """Without the names whose values nothing changes before their last use."""
    result: ir.Body = ()
    for stmt in reversed(body):
        stmt = ir.map_bodies(stmt, with_lets_inlined)
        if isinstance(stmt, ir.Let) and _can_wait(stmt, result):
            result = ir.map_exprs(result, ir.substituter({stmt.var: stmt.value}))
        else:
            result = (stmt, *result)
    return result


def _can_wait(let: ir.Let, rest: ir.Body) -> bool:
    """A name that bounds a loop or a buffer stays, and so does one whose check may fail."""
    inner = list(ir.statements(rest))
    headers = [x for s in inner if isinstance(s, ir.For | ir.Alloc) for x in ir.own_exprs(s)]
    opaque = any(isinstance(s, ir.Nested | ir.Host | ir.View) for s in inner)
    checks = ir.has_check(let.value)
    if opaque or checks or any(let.var in expr.variables for expr in headers):
        return False
    lone = bool(rest) and isinstance(rest[-1], ir.Store | ir.Reduce)  # it reads, and then writes
    return set(ir.tensors_in(let.value)).isdisjoint(
        ir.written_tensors(rest[: -1 if lone else None])
    )
