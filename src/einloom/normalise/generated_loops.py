"""Undoes what another compiler's schedule leaves in the loops that it prints.

Fused loops get their axes back, unrolled ones are rolled up, a tile of totals belongs to the loop
that uses it afresh, and a padded read is one value. A nest then shows the contraction that it is.
"""

from dataclasses import replace

from einloom import analysis, ir
from einloom.analysis.conditions import choice

_NARROWEST = 3  # a loop over pairs is better left whole, for vectors


def unscheduled(func: ir.Func) -> ir.Func:
    """Its arrays have no rows yet, so those are found for the new loops."""
    return replace(func, body=ir.transform(func.loops, _restored))


def _restored(stmt: ir.Stmt) -> ir.Body:
    match stmt:
        case ir.IfElse(condition, (ir.Store(target, a) as store,), (ir.Store(other, b),)):
            is_padding = isinstance(a, ir.Load) and isinstance(b, ir.Const)
            if is_padding and target is other and not (target.indices or ir.loads(condition)):
                return (replace(store, value=choice(condition, a, b)),)
        case ir.For():
            return (_unfused(_rerolled(replace(stmt, body=_with_arrays_sunk(stmt.body)))),)
    return (stmt,)


def _rerolled(loop: ir.For) -> ir.For:
    """Assignments that differ only as `3 * i`, `3 * i + 1` and `3 * i + 2` do are one."""
    turns = _term_by_term(loop.body[0]) if len(loop.body) == 1 else loop.body
    count, var = len(turns), ir.Var(loop.var.name)
    if count < 2 or not all(isinstance(stmt, ir.Store) for stmt in turns):
        return loop

    def rule(node: ir.Expr) -> ir.Expr:
        step = ir.constant(ir.coefficient(node, loop.var)) if isinstance(node, ir.Linear) else 0
        return node + (var - loop.var * count) * (step // count) if step else node

    body = ir.map_exprs(turns[:1], ir.rewriter(rule))
    is_gathered = any(ir.loads(*each.indices) for each in ir.loads(*ir.all_exprs(body)))
    if is_gathered or loop.var in ir.used_variables(body):
        return loop
    for turn, stmt in enumerate(turns):
        again = map(ir.substituter({var: loop.var * count + turn}), ir.all_exprs(body))
        if any(a is not b for a, b in zip(again, ir.own_exprs(stmt), strict=True)):
            return loop
    domain = ir.Range(loop.domain.start * count, loop.domain.stop * count)
    return replace(loop, var=var, domain=domain, body=body)


def _term_by_term(stmt: ir.Stmt) -> ir.Body:
    """`s = s + x + y` is `s += x` and then `s += y`, with the same roundings."""
    match stmt:
        case ir.Store(total, ir.Prim("add", (earlier, term))) if not total.indices:
            if earlier is not total and not ir.has_check(term) and total not in ir.loads(term):
                last = replace(stmt, value=ir.prim("add", total, term))
                return (*_term_by_term(replace(stmt, value=earlier)), last)
    return (stmt,)


def _unfused(loop: ir.For) -> ir.For:
    """`i // 48` and `i % 48` are two loops, if 48 divides the number of iterations."""
    count = ir.constant(loop.domain.stop)
    if not count or not ir.is_zero(loop.domain.start) or ir.leaves_loop(loop.body):
        return loop
    indices = [index for load in ir.loads(*ir.all_exprs(loop.body)) for index in load.indices]
    divisors = [
        ir.constant(node.args[1]) or 0
        for node in ir.subexprs(*indices)
        if isinstance(node, ir.Prim) and node.op in ("floordiv", "mod") and node.args[0] is loop.var
    ]
    width = min((n for n in divisors if _NARROWEST <= n < count and not count % n), default=0)
    if not width:
        return loop
    rows, columns = (ir.Var(f"{loop.var.name}_{part}") for part in ("outer", "inner"))
    simplify = analysis.Bounds().bind(rows, 0, count // width).bind(columns, 0, width).simplify
    joined = ir.substituter({loop.var: rows * width + columns})
    body = ir.map_exprs(loop.body, lambda expr: simplify(joined(expr)))
    inner = replace(loop, var=columns, domain=ir.Range.below(ir.as_index(width)), body=body)
    domain = ir.Range.below(ir.as_index(count // width))
    return _unfused(replace(loop, var=rows, domain=domain, body=(inner,)))


def _with_arrays_sunk(body: ir.Body) -> ir.Body:
    """An array that only one loop uses goes into it, if no iteration reads another's values."""
    for alloc in [stmt for stmt in body if isinstance(stmt, ir.Alloc) and stmt.tensor.rank]:
        array = alloc.tensor
        users = [stmt for stmt in body if array in ir.used_tensors((stmt,))]
        if len(users) != 1 or not isinstance(loop := users[0], ir.For):
            continue
        found = analysis.accesses(loop.body, [array])
        is_tile = all(loop.var not in each.element.variables for each in found)
        if not is_tile or ir.variables_in(*array.shape) or array in analysis.exposed((loop,)):
            continue
        if analysis.is_self_sufficient(found, analysis.Bounds().enter(loop)):
            sunk = replace(loop, body=_with_arrays_sunk((alloc, *loop.body)))
            body = tuple(sunk if stmt is loop else stmt for stmt in body if stmt is not alloc)
    return body
