"""Shares out a loop around nests that are scheduled already, and too small to use threads."""

from contextlib import suppress
from dataclasses import replace

from einloom import analysis, ir
from einloom.schedule import legality
from einloom.schedule.tree import Refusal, located


@analysis.linear_tier_only()
def with_outer_loops_shared(func: ir.Func, loops: set[ir.Var]) -> ir.Func:
    """Of these loops, each outermost one whose iterations are independent."""
    pending = list(func.loops)
    while pending:
        stmt = pending.pop()
        if isinstance(stmt, ir.For) and stmt.var in loops and _may_gain(stmt):
            place, shared = located(func, stmt.var), replace(stmt, kind="parallel")
            with suppress(Refusal):
                legality.check_kind(located(trial := place.replaced((shared,)), stmt.var), shared)
                func = trial
                continue
        if not isinstance(stmt, ir.For) or stmt.var in loops:
            pending += [inner for body in ir.bodies(stmt) for inner in body]
    return func


def _may_gain(loop: ir.For) -> bool:
    inner = list(ir.statements(loop.body))
    return (
        isinstance(loop.domain, ir.Range)
        and analysis.estimate(loop.domain.extent * analysis.work(loop)) >= 4 * analysis.TASK_WORK
        and not any(isinstance(s, ir.For) and s.kind in ("parallel", "scatter") for s in inner)
        and not any(tensor.is_sparse for tensor in ir.used_tensors(loop.body))
    )
