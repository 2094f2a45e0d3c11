"""The names that statements use and define, and so what each run of ops takes and gives."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeGuard

from einloom import ir
from einloom.ir.control import operands
from einloom.ir.regions import inputs, live_ops

Name = ir.Var | ir.Tensor
Names = dict[Name, None]  # in order of first use, so that equal programs get equal signatures


def named_by(*items: ir.Expr | ir.Tensor) -> Names:
    """The variables and tensors that must be in scope to use these."""
    names: Names = {}
    for item in items:
        if isinstance(item, ir.Tensor):
            names |= named_by(*item.shape, *(item.strides or ())) | {item: None}
            continue
        for node in ir.subexprs(item):
            if isinstance(node, ir.Var):
                names[node] = None
            elif isinstance(node, ir.Load | ir.Stored):
                names |= named_by(node.tensor)
    return names


def named_in(ops: Sequence[ir.Generic]) -> Names:
    names: Names = {}
    for op in ops:
        names |= named_by(*[axis.extent for axis in op.axes], op.where, *op.values, *inputs(op))
        for out in op.outs:
            names |= named_by(out.tensor[out.at], *filter(None, [out.init]))
    return names


def own_names(stmt: ir.Stmt) -> Names:
    """What the statement uses, apart from the bodies in it."""
    match stmt:
        case ir.Nested(func):
            return dict.fromkeys(func.params)
        case ir.Host(_, arguments, results):
            checked = [n for each in results for n in each.shape if not isinstance(n, ir.Var)]
            return named_by(*arguments, *checked)
    return named_by(*ir.own_exprs(stmt), *operands(stmt))


def defined_by(stmt: ir.Stmt) -> tuple[Name, ...]:
    match stmt:
        case ir.Nested(func):
            return func.results
        case ir.Let(var) | ir.For(var):
            return (var,)
        case ir.Alloc(tensor):
            return (tensor,)
        case ir.Loop(counter, carried, _, results, sizes):
            return (*(counter or ())[:1], *[each.during for each in carried], *results, *sizes)
        case ir.Cond(results=results, sizes=sizes) | ir.Call(results=results, sizes=sizes):
            return (*results, *sizes)
    return ()


def returns(body: ir.Body) -> Iterator[ir.Return]:
    """Those that leave the Call that the body stands in, and not an inner one."""
    for stmt in body:
        if isinstance(stmt, ir.Return):
            yield stmt
        elif not isinstance(stmt, ir.Call):
            for inner in ir.bodies(stmt):
                yield from returns(inner)


def free_names(body: ir.Body) -> Names:
    stmts = list(ir.statements(body))
    inner = {name for stmt in stmts for name in defined_by(stmt)}
    return {name: None for stmt in stmts for name in own_names(stmt) if name not in inner}


def run_of(
    ops: Sequence[ir.Generic], updates: Iterable[tuple[ir.Tensor, ir.Tensor]], strict_fp: bool
) -> ir.Nested:
    """The ops as a statement, which `pruned` completes."""
    made = tuple(out.tensor for op in ops for out in op.outs)
    return ir.Nested(ir.Func("ops", (), made, ir.Region(tuple(ops), tuple(updates)), strict_fp))


def pruned(body: ir.Body, wanted: Iterable[Name]) -> ir.Body:
    """Gives each run of ops its parameters, and keeps only the results that something uses."""
    needed = set(wanted)

    def sweep(stmts: ir.Body) -> ir.Body:
        kept: list[ir.Stmt] = []
        for stmt in reversed(stmts):
            if is_procedure(stmt):
                if needed.isdisjoint(stmt.func.results) and not _may_fail(stmt.func):
                    continue
            elif isinstance(stmt, ir.Nested):
                stmt = replace(stmt, func=_closed(stmt.func, needed))
                if stmt.func.body == ir.Region(()):
                    continue
            elif (
                isinstance(stmt, ir.Let) and stmt.var not in needed and not ir.has_check(stmt.value)
            ):
                continue
            stmt = ir.map_bodies(stmt, sweep)
            needed.update(own_names(stmt))
            kept.append(stmt)
        return tuple(reversed(kept))

    needed.update(named_by(*needed))
    return sweep(body)


def is_procedure(stmt: ir.Stmt) -> TypeGuard[ir.Nested]:
    """Whether it is loops that come with their schedule, and write nothing but their results."""
    return isinstance(stmt, ir.Nested) and isinstance(stmt.func, ir.ScheduledFunc)


def _may_fail(func: ir.Func) -> bool:
    return any(isinstance(stmt, ir.Check) for stmt in ir.statements(func.loops))


def _closed(func: ir.Func, needed: set[Name]) -> ir.Func:
    assert isinstance(func.body, ir.Region)
    results, updates = tuple(each for each in func.results if each in needed), func.body.updates
    ops = live_ops(func.body.ops, [*results, *[value for _, value in updates]])
    names = named_by(*[tensor for update in updates for tensor in update])
    names |= named_in(ops)
    inner = {
        name for op in ops for name in (*[a.var for a in op.axes], *[o.tensor for o in op.outs])
    }
    params = tuple(name for name in names if name not in inner)
    return replace(func, params=params, results=results, body=ir.Region(ops, updates))


def simplest(body: ir.Body) -> ir.Region | ir.Body:
    """One run of ops stands by itself."""
    match body:
        case ():
            return ir.Region(())
        case (ir.Nested(ir.Func(body=ir.Region() as run)),):
            return run
    return body
