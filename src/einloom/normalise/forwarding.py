"""Joins the steps of a program in SSA form into whole assignments, as a person would write them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from einloom import ir
from einloom.analysis.conditions import excess

_MAX_DEPTH = 64  # of an expression, which later passes walk by recursion


def forwarded(func: ir.Func) -> ir.Body:
    """Each Let goes into its uses where that costs nothing, and otherwise becomes a scalar.

    One that bounds a loop or an array stays.
    """
    headers = [s for s in ir.statements(func.loops) if isinstance(s, ir.For | ir.Alloc)]
    bounding = ir.variables_in(*[x for s in headers for x in ir.own_exprs(s)])
    return ir.transform(_forwarded(func.loops, bounding), lambda s: (_simplest(s, func.trusted),))


def _forwarded(body: ir.Body, bounding: frozenset[ir.Var]) -> ir.Body:
    stmts = [ir.map_bodies(stmt, lambda inner: _forwarded(inner, bounding)) for stmt in body]
    users: defaultdict[ir.Var, list[int]] = defaultdict(list)
    for place, stmt in enumerate(stmts):
        for var in ir.used_variables((stmt,)):
            users[var].append(place)
    kept: list[ir.Stmt] = []
    for place, stmt in enumerate(stmts):
        if not isinstance(stmt, ir.Let) or stmt.var in bounding:
            kept += [] if _changes_nothing(stmt) else [stmt]
            continue
        value, uses = stmt.value, users[stmt.var]
        if not (uses and _can_wait(stmt, stmts[place + 1 : uses[-1] + 1], len(uses))):
            value = ir.Tensor(stmt.var.name, value.dtype, ())[()]
            kept += [ir.Alloc(value.tensor), ir.Store(value, stmt.value, location=stmt.location)]
        for use in uses:
            (stmts[use],) = ir.map_exprs((stmts[use],), ir.substituter({stmt.var: value}))
    return tuple(kept)


def _changes_nothing(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Store) and stmt.value is stmt.target and not ir.has_check(stmt.value)


def _simplest(stmt: ir.Stmt, is_in_range: bool) -> ir.Stmt:
    match stmt:
        case ir.IfElse(condition, (), otherwise):
            return replace(stmt, condition=ir.prim("not", condition), then=otherwise, otherwise=())
        case ir.IfElse(condition, (ir.Store(target, a),), (ir.Store(other, b),)) if target is other:
            return ir.Store(target, _either(condition, a, b, is_in_range), location=stmt.location)
    return stmt


def _either(condition: ir.Expr, a: ir.Expr, b: ir.Expr, is_in_range: bool) -> ir.Expr:
    """Both are computed where that is safe, as a branch on data is often guessed wrongly."""
    checks = [node for node in ir.subexprs(a, b) if isinstance(node, ir.Checked)]
    elements = [load for load in ir.loads(a, b) if load.indices]
    guards = any(excess(test) is not None for test in ir.subexprs(condition))
    may_fault = elements and (checks or guards or not is_in_range)
    if a.dtype.is_half or may_fault or any(ir.constant(check.limit) != 1 for check in checks):
        return ir.if_then_else(condition, a, b)
    return ir.select(
        condition, _checked_if(condition, a), _checked_if(ir.prim("not", condition), b)
    )


def _checked_if(condition: ir.Expr, value: ir.Expr) -> ir.Expr:
    def rule(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, ir.Checked):
            return node
        fault = ir.select(condition, node.value, ir.const(0, node.value.dtype))
        return ir.Checked(fault, node.limit, node.failure)

    return ir.rewriter(rule)(value)


def _can_wait(let: ir.Let, later: Sequence[ir.Stmt], users: int) -> bool:
    var, value = let.var, let.value
    if value.depth > _MAX_DEPTH or not _reads_alike(var, {*ir.tensors_in(value)}, later):
        return False
    if ir.has_check(value):  # it has to fail here, unless something surely fails for it
        first = next(n for n, stmt in enumerate(later) if var in ir.used_variables((stmt,)))
        is_sure = var in ir.variables_in(*ir.own_exprs(later[first]))
        if not is_sure or not all(isinstance(stmt, ir.Let) for stmt in later[:first]):
            return False
    elif isinstance(value, ir.Load | ir.Var | ir.Const):
        return True
    inner = [s for s in ir.statements(tuple(later)) if var in ir.variables_in(*ir.own_exprs(s))]
    loops = [s for s in ir.statements(tuple(later)) if isinstance(s, ir.For | ir.While)]
    return users == len(inner) == 1 and var not in ir.used_variables(tuple(loops))


def _reads_alike(var: ir.Var, read: set[ir.Tensor], body: Sequence[ir.Stmt]) -> bool:
    """Whether each use of the name comes before any write to what its value reads."""
    for place, stmt in enumerate(body):
        if read.isdisjoint(ir.written_tensors((stmt,))):
            continue
        if var in ir.used_variables(tuple(body[place + 1 :])):
            return False
        if isinstance(stmt, ir.IfElse):
            return all(_reads_alike(var, read, side) for side in ir.bodies(stmt))
        return isinstance(stmt, ir.Store | ir.Reduce) or var not in ir.used_variables((stmt,))
    return True
