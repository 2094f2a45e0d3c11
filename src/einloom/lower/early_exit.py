"""Leaves a loop once nothing more can change what it computes, as in `any` and `all`."""

from dataclasses import replace

from einloom import ir
from einloom.target import Target

# Where a fold of booleans stays, once it is there.
_FINAL = {"or": ir.TRUE, "and": ir.FALSE}


def _final_value(stmt: ir.Stmt) -> ir.Expr | None:
    if isinstance(stmt, ir.Reduce) and stmt.targets[0].dtype is ir.BOOL:
        return _FINAL.get(stmt.reducer.name)
    return None


def exit_early(func: ir.Func, target: Target) -> ir.Func:
    if not any(_final_value(stmt) is not None for stmt in ir.statements(func.loops)):
        return func
    return replace(func, body=ir.transform(func.loops, lambda stmt: (_with_exit(stmt),)))


def _with_exit(loop: ir.Stmt) -> ir.Stmt:
    """An innermost loop is left alone: it may yet become vectors, and its test would cost most."""
    if not (isinstance(loop, ir.For) and loop.kind == "serial"):
        return loop
    inner, own = list(ir.statements(loop.body)), ir.allocated_tensors(loop.body)
    if any(isinstance(stmt, ir.Check | ir.Invoke | ir.View) for stmt in inner):
        return loop
    writes = [stmt for stmt in inner if any(each.tensor not in own for each in ir.targets(stmt))]
    effects = {(ir.targets(stmt)[0], _final_value(stmt)) for stmt in writes}
    if len(effects) != 1 or not any(isinstance(stmt, ir.For) for stmt in inner):
        return loop
    ((result, final),) = effects
    moves = result.variables & ir.defined_variables((loop,)) or ir.loads(*result.indices)
    if final is None or moves or any(map(ir.has_check, ir.all_exprs(loop.body))):
        return loop
    if not _reaches(loop.body, writes):
        return loop
    leave = ir.IfElse(ir.prim("eq", result, final), (ir.Break(),))
    return replace(loop, body=(*loop.body, leave))


def _reaches(body: ir.Body, writes: list[ir.Stmt]) -> bool:
    """Whether a write is sure to run, so that its element exists."""
    return any(
        _reaches(stmt.body, writes)
        if isinstance(stmt, ir.For)
        and isinstance(stmt.domain, ir.Range)
        and (ir.constant(stmt.domain.extent) or 0) > 0
        else any(stmt is write for write in writes)
        for stmt in body
    )
