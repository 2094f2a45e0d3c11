"""Checks a looked-up row once, in place of each of its elements.

`a[checked(row * n + j)]` becomes `a[checked(row * n) + j]`, with room asked for the whole loop. The
check no longer changes with `j`, so the elements are seen to lie side by side.
"""

from dataclasses import replace

from einloom import ir

_STEEPEST = 1 << 10  # so that no span overflows


def with_rows_checked(func: ir.Func) -> ir.Func:
    aliased = ir.aliased_tensors(func.loops)

    def rule(loop: ir.Stmt) -> ir.Body:
        if not isinstance(loop, ir.For) or ir.leaves_loop(loop.body):
            return (loop,)
        hoist = _hoister(loop, {*ir.written_tensors(loop.body), *aliased})
        return (replace(loop, body=tuple(ir.map_own_exprs(stmt, hoist) for stmt in loop.body)),)

    return replace(func, body=ir.transform(func.loops, rule))


def _hoister(loop: ir.For, changing: set[ir.Tensor]) -> ir.ExprMap:
    """For what each iteration evaluates: the loop is sure to reach both ends of such a row."""
    var, start, stop = loop.var, loop.domain.start, loop.domain.stop
    local = ir.defined_variables(loop.body)
    memo: dict[ir.Expr, ir.Expr] = {}

    def visit(node: ir.Expr) -> ir.Expr:
        if node not in memo:
            memo[node] = node if isinstance(node, ir.If) else once(ir.map_operands(node, visit))
        return memo[node]

    def once(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, ir.Checked) or var in node.limit.variables:
            return node
        step = _step(node.value, var)
        is_steady = local.isdisjoint(node.variables) and changing.isdisjoint(ir.tensors_in(node))
        if not (step and abs(step) <= _STEEPEST and is_steady):
            return node
        lowest = start if step > 0 else stop - 1
        room = ir.maximum(node.limit - (stop - 1 - start) * abs(step), 0)
        first = ir.Checked(ir.substitute(node.value, {var: lowest}), room, node.failure)
        return first + (var - lowest) * step

    return visit


def _step(value: ir.Expr, var: ir.Var) -> int | None:
    """What each iteration adds. A signed integer that wrapped would leave the array anyway."""
    if var not in value.variables:
        return 0
    if value is var:
        return 1
    if value.dtype.kind != "int" or value.dtype.bits < 32:
        return None
    match value:
        case ir.Cast(inner, _, False):
            weighted = [(inner, 1)]
        case ir.Linear(terms):
            weighted = list(terms)
        case ir.Prim("add" | "sub" as op, (a, b)):
            weighted = [(a, 1), (b, 1 if op == "add" else -1)]
        case ir.Prim("mul", (a, ir.Const(times)) | (ir.Const(times), a)):
            weighted = [(a, int(times))]
        case _:
            return None
    steps = [(_step(part, var), weight) for part, weight in weighted]
    if any(step is None for step, _ in steps):
        return None
    return sum(step * weight for step, weight in steps if step)
