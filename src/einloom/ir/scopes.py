"""The names that statements use and define, and so what each run of ops takes and gives."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import TypeGuard

from einloom import ir
from einloom.ir.control import operands
from einloom.ir.regions import inputs, live_ops
from einloom.ir.rewrite import Access

Name = ir.Var | ir.Tensor
Names = dict[Name, None]  # in order of first use, so that equal programs get equal signatures


def named_by(*items: ir.Expr | ir.Tensor) -> Names:
    """The variables and tensors that must be in scope to use these."""
    names: Names = {}
    for item in items:
        if isinstance(item, ir.Tensor):
            layout = (*item.shape, *(item.strides or ()))
            names |= named_by(*[each for each in layout if type(each) is not ir.Const])
            names[item] = None
            continue
        for node in ir.subexprs(item):
            if isinstance(node, ir.Var):
                names[node] = None
            elif isinstance(node, Access) and node.tensor not in names:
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


def region_of(stmt: ir.Stmt) -> ir.Region | None:
    """Its ops and updates, if the statement is a run of ops."""
    body = stmt.func.body if isinstance(stmt, ir.Nested) else None
    return body if isinstance(body, ir.Region) else None


def pruned(body: ir.Body, wanted: Iterable[Name]) -> ir.Body:
    """Gives each run of ops its parameters, and keeps only the values that something uses."""
    needed = set(wanted)
    needed.update(named_by(*needed))

    def sweep(stmts: ir.Body, kept_at: _Kept) -> ir.Body:
        kept: list[ir.Stmt] = []
        for stmt in reversed(stmts):
            if (live := _pruned(stmt, needed, kept_at, sweep)) is not None:
                needed.update(own_names(live))
                kept.append(live)
        return tuple(reversed(kept))

    while True:  # what a loop carries may be needed only for the next trip
        carried = [
            c.during for s in ir.statements(body) if isinstance(s, ir.Loop) for c in s.carried
        ]
        before = needed.intersection(carried)
        result = sweep(body, {})
        if before == needed.intersection(carried):
            return result


_Kept = dict[type, list[bool]]  # for each kind of Yield, which of its values are needed


def _pruned(
    stmt: ir.Stmt, needed: set[Name], kept_at: _Kept, sweep: Callable[[ir.Body, _Kept], ir.Body]
) -> ir.Stmt | None:
    match stmt:
        case ir.Nested(func) if is_procedure(stmt):
            is_idle = needed.isdisjoint(func.results) and not (_may_fail(func) or ir.targets(stmt))
            return None if is_idle else stmt
        case ir.Nested(func):
            func = _closed(func, needed)
            return None if func.body == ir.Region(()) else replace(stmt, func=func)
        case ir.Let(var, value) if var not in needed and not ir.has_check(value):
            return None
        case ir.Yield(values):
            return replace(stmt, values=tuple(compress(values, kept_at[type(stmt)])))
        case ir.Loop(counter, carried, _, results, sizes):
            leaving = [bool(sizes) or each in needed for each in results]
            going = [bool(sizes) or each.during in needed for each in carried]
            if counter:
                going = leaving = list(map(max, going, leaving))
            kept_at = kept_at | {ir.Yield: going, ir.Exit: leaving}
            stmt = replace(
                stmt, carried=(*compress(carried, going),), results=(*compress(results, leaving),)
            )
        case ir.Cond(results=results, sizes=sizes) | ir.Call(results=results, sizes=sizes):
            leaving = [bool(sizes) or each in needed for each in results]
            kept_at = (
                kept_at
                | {ir.Yield: leaving}
                | ({ir.Return: leaving} if type(stmt) is ir.Call else {})
            )
            stmt = replace(stmt, results=tuple(compress(results, leaving)))
    stmt = ir.map_bodies(stmt, lambda inner: sweep(inner, kept_at))
    is_idle = all(inner == (ir.Yield(()),) for inner in ir.bodies(stmt))
    ends = isinstance(stmt, ir.Cond) or (isinstance(stmt, ir.Loop) and stmt.counter)
    return None if is_idle and ends else stmt


def is_procedure(stmt: ir.Stmt) -> TypeGuard[ir.Nested]:
    """Whether it is loops that come with their schedule."""
    return isinstance(stmt, ir.Nested) and isinstance(stmt.func, ir.ScheduledFunc)


def _may_fail(func: ir.Func) -> bool:
    """Other than for lack of memory, which nobody can count on."""
    checks = [stmt for stmt in ir.statements(func.loops) if isinstance(stmt, ir.Check)]
    return any(not issubclass(check.failure.error, MemoryError) for check in checks)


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
