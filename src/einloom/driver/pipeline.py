"""The passes, in order, from structured ops to flat loops. The back end lists the last of them.

Each stage is imported when it first runs, so a kernel from the cache pays for none of them.
"""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from einloom import ir
from einloom.backends import backend_for
from einloom.backends.cpu.target import CpuTarget
from einloom.driver.tuned import Scheduler, scheduler_for
from einloom.ir.stack import roomy
from einloom.target import Target

if TYPE_CHECKING:
    from einloom.graph import Stages

F = TypeVar("F", bound=ir.Func)

_MANY_OPS = 64


@roomy
def planned(func: ir.Func, for_cpu: bool = False) -> ir.Func:
    """The function as loops and blocks, not yet scheduled."""
    from einloom.plan import as_loops, plan

    is_ops = isinstance(func.body, ir.Region)
    return _after("plan", plan(func, for_cpu=for_cpu).func if is_ops else as_loops(func))


@roomy
def scheduled(func: ir.Func, target: Target, auto: bool, by: Scheduler | None = None) -> ir.Func:
    from einloom.lower import safeguard
    from einloom.plan import has_nested, splice
    from einloom.plan.control import has_control, lower_control
    from einloom.plan.scalar_nests import schedulable
    from einloom.schedule import with_sparse_domains
    from einloom.schedule.outer_loops import with_outer_loops_shared

    is_untuned, by = by is None and func.traces is None, by or scheduler_for(func, target)
    if has_control(_after("source", func)):
        plain = lower_control(func)
        if auto and not target.is_device and any(t.is_sparse for t in _nested_tensors(plain)):
            from einloom.plan.loop_matrices import with_sliced_matrices

            plain = with_sliced_matrices(plain)
        if is_automatic(func, auto) and is_untuned and isinstance(target, CpuTarget):
            from einloom.backends.cpu.recipes.time_tiles import with_time_tiles

            plain = with_time_tiles(plain, target)
        func = _after("lower_control", schedulable(plain, "proved"))
    if has_nested(func):
        around = ir.defined_variables(func.loops)
        func = splice(func, lambda inner: scheduled(inner, target, auto, by))
        is_ours = is_automatic(func, auto) and not isinstance(func, ir.HostedFunc)
        return _after("splice", with_outer_loops_shared(func, around) if is_ours else func)
    func = planned(func, for_cpu=is_automatic(func, auto) and not target.is_device)
    func = _after("safeguard", safeguard(with_sparse_domains(func)))
    return _after("autoschedule", by(func)) if is_automatic(func, auto) else func


def _nested_tensors(func: ir.Func) -> list[ir.Tensor]:
    inner = [stmt.func for stmt in ir.statements(func.loops) if isinstance(stmt, ir.Nested)]
    return [param for each in inner for param in each.params if isinstance(param, ir.Tensor)]


def may_be_a_model(func: ir.Func) -> bool:
    """Whether it has weights, a layer that convolves, or so many ops that it probably repeats."""
    body = func.body
    match body:
        case [ir.Nested(inner), ir.Check() as first, *rest]:
            from einloom.ops.checking import only_keeps_checks

            body = inner.body if all(map(only_keeps_checks, (first, *rest))) else body
    if not isinstance(body, ir.Region):
        return bool(func.constants) and any(isinstance(stmt, ir.Loop) for stmt in body)
    convolves = ("is_model", True) in func.attributes and any(len(op.axes) > 6 for op in body.ops)
    return bool(func.constants) or len(body.ops) >= _MANY_OPS or convolves


def staged(func: ir.Func, target: Target, by: Scheduler | None = None) -> Stages | None:
    """A model as two functions, which call its scheduled layers. None if it is no model."""
    if target.is_device or not may_be_a_model(func):
        return None
    from einloom import graph

    by = by or scheduler_for(func, target)
    return graph.split(func.tuned_by(None), lambda layer: scheduled(layer, target, True, by))


def is_automatic(func: ir.Func, auto: bool) -> bool:
    """Whether the function gets an automatic schedule, and is not compiled as it stands."""
    return auto and not isinstance(func, ir.ScheduledFunc)


def needs_llvm_passes(func: ir.Func, auto: bool) -> bool:
    """Whether some loops may be left as a person wrote them, for LLVM's optimiser to work on."""
    loops = () if isinstance(func.body, ir.Region) else func.body
    inner = [stmt.func for stmt in ir.statements(loops) if isinstance(stmt, ir.Nested)]
    is_written = any(each.handwritten for each in (func, *inner)) or any(
        map(_is_scalar_loop, ir.statements(loops))
    )
    return is_written or not is_automatic(func, auto)


def _is_scalar_loop(stmt: ir.Stmt) -> bool:
    runs = [each.func.body for each in ir.statements((stmt,)) if isinstance(each, ir.Nested)]
    ops = (op for run in runs if isinstance(run, ir.Region) for op in run.ops)
    return isinstance(stmt, ir.Loop) and not any(op.axes for op in ops)


def flattened(func: ir.Func, target: Target, auto: bool) -> ir.FlatFunc:
    """The function as plain loops over dense, real arrays."""
    backend_for(target).try_out(func)
    flat = _lowered(scheduled(func, target, auto), target)
    kernels: dict[int, ir.Func] = {}

    def with_flat_kernel(stmt: ir.Stmt) -> ir.Stmt:
        if not isinstance(stmt, ir.Invoke) or stmt.kernel is None:
            return stmt
        if id(stmt.kernel) not in kernels:
            kernels[id(stmt.kernel)] = _lowered(stmt.kernel, target).at_stage(ir.FlatFunc)
        return replace(stmt, kernel=kernels[id(stmt.kernel)])

    body = tuple(map(with_flat_kernel, flat.loops))
    return _after("flatten", flat.at_stage(ir.FlatFunc, body=body))


def portable(func: ir.Func, target: Target) -> ir.Func:
    """The same for a C compiler: for one thread, with no automatic schedule, and with its maths."""
    from einloom import lower, plan

    if isinstance(func.body, ir.Region):
        func = plan.plan(func, plainly=True).func
    func = ir.without_calls(func)
    in_vectors = lower.skip_ahead, lower.order_flows, lower.stage_scatters
    left_out = lower.share_work, *in_vectors, lower.expand_ops, lower.outline_tasks
    func = _lowered(scheduled(func, target, False), target, *left_out)
    if func.fallback is None:
        return func
    return replace(func, fallback=replace(func.fallback, func=portable(func.fallback.func, target)))


def _lowered(func: ir.Func, target: Target, *left_out: object) -> ir.Func:
    for step in backend_for(target).passes():
        if step not in left_out:
            func = _after(step.__name__, step(func, target))
    return func


def show_code(text: str) -> None:
    if debugging():
        print(f"# codegen\n{text}", file=sys.stderr)


def debugging() -> bool:
    return os.environ.get("EINLOOM_DEBUG", "") not in ("", "0")


def _after(step: str, func: F) -> F:
    if debugging():
        from einloom.ir.verify import verify

        print(f"# {step}\n{func}\n", file=sys.stderr)
        verify(func)
    return func
