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
        return _scheduled_alone(stmt, func, origin)

    if isinstance(func, ir.HostedFunc):
        return replace(func, body=tuple(map(visit, func.body)))
    provided = [ir.Alloc(result) for result in func.results]  # by the caller
    body = tuple(stmt for stmt in func.body if stmt not in provided)
    if _is_scalar_work(body):
        return normalised(replace(func, body=body, origin=origin))
    return replace(func, body=tuple(map(visit, body if _has_no_runs(body) else func.body)))


def with_checks_in_order(func: ir.Func) -> ir.Func:
    """Schedules only the nests that can't fail, so a failure follows just the earlier writes."""

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        if _may_fail((stmt,)) or not (isinstance(stmt, ir.For) and _is_scalar_work((stmt,))):
            return ir.map_bodies(stmt, lambda body: tuple(map(visit, body)))
        return _scheduled_alone(stmt, func, "proved")

    body = tuple(map(visit, func.loops))
    if _has_no_runs(body):
        body = tuple(stmt for stmt in body if stmt not in [*map(ir.Alloc, func.results)])
    return func.at_stage(ir.ScheduledFunc, body=body, origin="proved")


def _scheduled_alone(loop: ir.Stmt, func: ir.Func, origin: Origin) -> ir.Nested:
    nest = ir.Func("loops", tuple(free_names((loop,))), (), (loop,), func.strict_fp)
    return ir.Nested(schedulable(nest, origin))


def _may_fail(body: ir.Body) -> bool:
    has_checks = any(isinstance(stmt, ir.Check) for stmt in ir.statements(body))
    return has_checks or any(map(ir.has_check, ir.all_exprs(body)))


def _has_no_runs(body: ir.Body) -> bool:
    return not ir.contains(body, ir.Nested)


def _is_scalar_work(body: ir.Body) -> bool:
    return (
        ir.loop_depth(body) > 0
        and _has_no_runs(body)
        and not any(tensor.is_sparse for tensor in ir.used_tensors(body))
    )
