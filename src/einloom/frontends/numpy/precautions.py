"""What a call does beforehand, so that a rare failure leaves its arguments as Python would.

An index out of range, or an integer that overflows, may come after writes to large arguments. There
are three ways to be ready for that:

- copy those arguments, so that the writes can be undone and Python can repeat the call
- rehearse: make the checks alone first, if they depend on nothing that the function writes
- run each loop that holds a check in its order, so that it stops where Python's does
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from einloom import ir
from einloom.analysis import operations
from einloom.ir import scopes
from einloom.ir.errors import Overflowed
from einloom.ir.regions import expressions

Sizes = Mapping[ir.Expr, ir.Expr]

_NEGLIGIBLE, _BEARABLE = 32, 1 / 8  # the steps of work for each element that is copied
_COPYING = 6  # an element takes as long as so many operations
_USUAL_TRIPS = 8  # of a loop whose length the data decides


def rehearses(rehearsal: ir.Func, func: ir.Func, copied: int, sizes: Sizes) -> bool:
    """Whether that is a better way than to copy so many elements."""
    body = rehearsal.body
    ops, exprs = (body.ops, []) if isinstance(body, ir.Region) else (_ops(body), ir.all_exprs(body))
    each = operations(*exprs, *[expr for op in ops for expr in expressions(op)])
    is_quicker = each * _steps(body, sizes, _USUAL_TRIPS) <= _COPYING * copied
    return is_quicker or _steps(func.body, sizes, 1) < _BEARABLE * copied


def rehearsal_of(func: ir.Func) -> ir.Func | None:
    """A function of the same parameters, which only fails where this one would."""
    from einloom.ops.checking import with_unread_checks

    if isinstance(func, ir.HostedFunc) or isinstance(func.body, ir.Region):
        return None

    def without_updates(stmt: ir.Stmt) -> ir.Body:
        run = scopes.region_of(stmt)
        return (stmt if run is None else scopes.run_of(run.ops, (), func.strict_fp),)

    body = scopes.pruned(with_unread_checks(ir.transform(func.body, without_updates), ()), ())
    stmts = [*ir.statements(body)]
    carried = (each.during for s in stmts if isinstance(s, ir.Loop) for each in s.carried)
    changes_arrays = any(isinstance(name, ir.Tensor) and name.rank for name in carried) or any(
        isinstance(out.init, ir.Tensor) for op in _ops(body) for out in op.outs
    )
    is_plain = all(scopes.region_of(s) for s in stmts if isinstance(s, ir.Nested | ir.Host))
    if changes_arrays or not is_plain:
        return None
    return replace(func, name=f"{func.name}_checks", results=(), body=scopes.simplest(body))


def in_order(func: ir.Func, copied: int, sizes: Sizes) -> ir.Func | None:
    """The function with that way taken, if it is open and the best."""
    from einloom.plan.control import lower_control
    from einloom.plan.scalar_nests import with_checks_in_order

    work = _steps(func.body, sizes, 1)
    if isinstance(func, ir.HostedFunc) or work >= _NEGLIGIBLE * copied:
        return None
    # Only Python can go on after an overflow, and a loop that scatters is serial anyway.
    may_overflow = any(each.error is Overflowed for each in failures_in(func.body))
    is_free = not may_overflow and _scatters(func)
    if not is_free and (work >= _BEARABLE * copied or rehearsal_of(func)):
        return None
    lowered = lower_control(func)
    return with_checks_in_order(lowered) if _writes_in_step(lowered) else None


def _scatters(func: ir.Func) -> bool:
    """Whether each write to an element goes to a vector, at a place that the data decides."""
    outs = [out for op in _ops(func.loops) for out in op.outs if isinstance(out.init, ir.Tensor)]
    return all(out.tensor.rank == 1 and ir.has_check(*out.at) for out in outs)


def _writes_in_step(func: ir.Func) -> bool:
    """Whether each check, and each write that follows one, is made at its own place.

    A run of ops may fuse them, or hold a write that was put off. An index that nothing reads is
    checked ahead of its run.
    """
    may_have_failed, used = False, ir.used_variables(func.loops)
    for root in func.loops:
        may_have_failed |= any(failures_in((root,)))
        for stmt in ir.statements((root,)):
            if isinstance(stmt, ir.Nested):
                writes = any(target.tensor in func.params for target in ir.targets(stmt))
                is_in_loop = stmt is not root
                if writes and may_have_failed and not (is_in_loop and _checks_then_writes(stmt)):
                    return False
            is_unread = isinstance(stmt, ir.Let) and stmt.var not in used
            if is_unread and any(each.error is ir.BoundsError for each in failures_in((stmt,))):
                return False
    return not any(isinstance(each, ir.Tensor) and each.is_sparse for each in func.params)


def _checks_then_writes(stmt: ir.Nested) -> bool:
    """Whether it is a run that ends in its only write, and each of whose checks is made once."""
    if (run := scopes.region_of(stmt)) is None or not run.ops or len(run.updates) != 1:
        return False
    *earlier, last = run.ops
    axes = {axis.var for op in run.ops for axis in op.axes}
    nodes = ir.subexprs(*[expr for op in run.ops for expr in expressions(op)])
    return (
        dict(run.updates) == {last.outs[0].init: last.outs[0].tensor}
        and not any(isinstance(out.init, ir.Tensor) for op in earlier for out in op.outs)
        and all(axes.isdisjoint(node.variables) for node in nodes if isinstance(node, ir.Checked))
    )


def failures_in(body: ir.Body | ir.Region) -> Iterator[ir.Failure]:
    if isinstance(body, ir.Region):
        exprs = [expr for op in body.ops for expr in expressions(op)]
    else:
        exprs = ir.all_exprs(body)
        for stmt in ir.statements(body):
            if isinstance(stmt, ir.Check):
                yield stmt.failure
            elif isinstance(stmt, ir.Nested):
                yield from failures_in(stmt.func.body)
    yield from (node.failure for node in ir.subexprs(*exprs) if isinstance(node, ir.Checked))


def _ops(body: ir.Body) -> list[ir.Generic]:
    return [op for run in map(scopes.region_of, ir.statements(body)) if run for op in run.ops]


def _count(extent: ir.Expr, sizes: Sizes, unknown: float) -> float:
    known = ir.constant(ir.substitute(extent, sizes))
    return unknown if known is None else max(known, 0)


def _steps(body: ir.Body | ir.Region, sizes: Sizes, unknown: float) -> float:
    """The trips of its loops, and the points of its ops."""
    if isinstance(body, ir.Region):
        shapes = [[_count(a.extent, sizes, unknown) for a in op.axes] for op in body.ops if op.axes]
        return max(map(math.prod, shapes), default=0)
    total = 0.0
    for stmt in body:
        trips, inside = unknown if isinstance(stmt, ir.Loop) else 1, sizes
        if isinstance(stmt, ir.Loop) and stmt.counter:
            var, domain = stmt.counter
            inside = {**sizes, var: ir.substitute((domain.start + domain.stop) // 2, sizes)}
            ends_early = any(isinstance(s, ir.Exit | ir.Return) for s in _own_statements(stmt.body))
            trips = (
                unknown if ends_early and unknown == 1 else _count(domain.extent, sizes, unknown)
            )
        parts = [stmt.func.body] if isinstance(stmt, ir.Nested) else ir.bodies(stmt)
        each = sum(_steps(part, inside, unknown) for part in parts)
        total += trips * max(each, isinstance(stmt, ir.Loop))
    return total


def _own_statements(body: ir.Body) -> Iterator[ir.Stmt]:
    """Not those of the loops in it."""
    for stmt in body:
        yield stmt
        if not isinstance(stmt, ir.Loop | ir.Call):
            for inner in ir.bodies(stmt):
                yield from _own_statements(inner)
