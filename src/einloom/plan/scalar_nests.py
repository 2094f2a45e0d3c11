"""Hands loops over single elements to the same scheduler as C's and a script's."""

from dataclasses import replace

from einloom import ir
from einloom.ir.module import Origin
from einloom.ir.scopes import free_names
from einloom.normalise.raw_loops import normalised


def schedulable(func: ir.Func, origin: Origin = "unchecked") -> ir.Func:
    """Among structured ops, each such nest becomes a function that is scheduled by itself.

    `origin` says whether the accesses of those loops are known to be in range.
    """
    if isinstance(func.body, ir.Region) or isinstance(func, ir.ScheduledFunc):
        return func

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.Nested):
            return replace(stmt, func=schedulable(stmt.func, origin))
        is_nest = isinstance(stmt, ir.For) and _is_scalar_work((stmt,))
        if isinstance(func, ir.HostedFunc) or not is_nest:
            return ir.map_bodies(stmt, lambda body: tuple(map(visit, body)))
        nest = ir.Func("loops", tuple(free_names((stmt,))), (), (stmt,), func.strict_fp)
        return ir.Nested(schedulable(nest, origin))

    if isinstance(func, ir.HostedFunc):
        return replace(func, body=tuple(map(visit, func.body)))
    provided = [ir.Alloc(result) for result in func.results]  # by the caller
    body = tuple(stmt for stmt in func.body if stmt not in provided)
    if _is_scalar_work(body):
        return normalised(replace(func, body=body, origin=origin))
    return replace(func, body=tuple(map(visit, body if _has_no_runs(body) else func.body)))


def _has_no_runs(body: ir.Body) -> bool:
    return not ir.contains(body, ir.Nested)


def _is_scalar_work(body: ir.Body) -> bool:
    return (
        ir.loop_depth(body) > 0
        and _has_no_runs(body)
        and not any(tensor.is_sparse for tensor in ir.used_tensors(body))
    )
