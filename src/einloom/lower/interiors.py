"""Cuts a vector loop that tests for padding into its two edges, and an interior with no masks."""

from dataclasses import replace
from functools import reduce

from einloom import analysis, ir
from einloom.analysis.conditions import lazy_conjuncts, negation
from einloom.lower.guards import is_register_loop, simplified, sizes_a_buffer
from einloom.target import Target


def split_interiors(func: ir.Func, target: Target) -> ir.Func:
    """For handwritten loops. The planner peels the borders of its own."""
    if not func.handwritten:
        return func
    return replace(func, body=ir.transform(func.loops, lambda stmt: _split(stmt, target)))


def _split(loop: ir.Stmt, target: Target) -> ir.Body:
    if not (isinstance(loop, ir.For) and loop.kind == "vector"):
        return (loop,)
    if is_register_loop(loop, target) or sizes_a_buffer(loop) or ir.leaves_loop(loop.body):
        return (loop,)
    start, stop = loop.domain.start, loop.domain.stop
    if ir.tensors_in(start, stop) or not (limits := _window(loop)):
        return (loop,)
    lows = [gap + loop.var for gap, slope in limits.items() if slope < 0]
    highs = [loop.var - gap + 1 for gap, slope in limits.items() if slope > 0]
    first, last = ir.Var("inside"), ir.Var("beyond")

    def decided(node: ir.Expr) -> ir.Expr:
        if (gap := analysis.excess(node)) is None:
            return node
        return ir.TRUE if gap in limits else ir.FALSE if 1 - gap in limits else node

    def edge(begin: ir.Expr, end: ir.Expr) -> ir.Body:
        return ir.fresh_copy((replace(loop, domain=ir.Range(begin, end), kind="serial"),))

    inside = simplified(ir.map_exprs(loop.body, ir.rewriter(decided)), analysis.Bounds())
    return (
        ir.Let(first, ir.minimum(reduce(ir.maximum, lows, start), stop)),
        ir.Let(last, ir.maximum(reduce(ir.minimum, highs, stop), first)),
        *edge(start, first),
        replace(loop, domain=ir.Range(first, last), body=inside),
        *edge(last, stop),
    )


def _window(loop: ir.For) -> dict[ir.Expr, int]:
    """The gaps of each test that limits the lanes at both ends, with their slopes."""
    local = ir.defined_variables(loop.body)
    tests = [stmt.condition for stmt in ir.statements(loop.body) if isinstance(stmt, ir.IfElse)]
    tests += [x.condition for x in ir.subexprs(*ir.all_exprs(loop.body)) if isinstance(x, ir.If)]
    limits: dict[ir.Expr, int] = {}
    for test in (*tests, *map(negation, tests)):
        found = {}
        for gap in filter(None, map(analysis.excess, lazy_conjuncts(test))):
            slope = ir.constant(ir.coefficient(gap, loop.var)) or 0
            is_fixed = (gap - loop.var * slope).variables.isdisjoint({loop.var, *local})
            if abs(slope) == 1 and is_fixed and not ir.tensors_in(gap):
                found[gap] = slope
        if len(set(found.values())) == 2:
            limits |= found
    return limits
