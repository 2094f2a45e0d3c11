"""Cuts a vector loop that tests for padding or clamps into two edges, and a plain interior."""

from collections.abc import Collection
from dataclasses import replace
from functools import reduce

from einloom import analysis, ir
from einloom.analysis.conditions import lazy_conjuncts, negation
from einloom.lower.guards import is_register_loop, simplified, sizes_a_buffer
from einloom.target import Target

# Marks the pieces of such a loop. They are often short, so unrolling or aligning would cost.
PIECE = ("einloom.piece", True)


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
    if ir.tensors_in(start, stop):
        return (loop,)
    clamps, unclamped = _unclamped(loop)
    if not (limits := _window(loop) | clamps):
        return _halves(loop)
    lows = [gap + loop.var for gap, slope in limits.items() if slope < 0]
    highs = [loop.var - gap + 1 for gap, slope in limits.items() if slope > 0]
    first, last = ir.Var("inside"), ir.Var("beyond")

    def edge(begin: ir.Expr, end: ir.Expr) -> ir.Body:
        span = ir.Range(begin, end)
        return ir.fresh_copy((replace(loop, domain=span, kind="serial", annotations=(PIECE,)),))

    # What the same tests ask of the row is asked once.
    steady = [gap for gap, slope in limits.items() if not slope]
    inside = replace(loop, domain=ir.Range(first, last), annotations=(*loop.annotations, PIECE))
    interior: ir.Stmt = replace(inside, body=_given(unclamped, limits))
    if steady:
        border = replace(inside, body=_given(unclamped, limits.keys() - steady))
        holds = ir.all_of(ir.less(gap, 1) for gap in steady)
        interior = ir.IfElse(holds, (interior,), ir.fresh_copy((border,)))
    return (
        ir.Let(first, ir.minimum(reduce(ir.maximum, lows, start), stop)),
        ir.Let(last, ir.maximum(reduce(ir.minimum, highs, stop), first)),
        *edge(start, first),
        interior,
        *edge(last, stop),
    )


def _given(body: ir.Body, gaps: Collection[ir.Expr]) -> ir.Body:
    def decided(node: ir.Expr) -> ir.Expr:
        if (gap := analysis.excess(node)) is None:
            return node
        return ir.TRUE if gap in gaps else ir.FALSE if 1 - gap in gaps else node

    return simplified(ir.map_exprs(body, ir.rewriter(decided)), analysis.Bounds())


def _halves(loop: ir.For) -> ir.Body:
    """A loop for each side of a branch that its variable alone decides."""
    for branch in (stmt for stmt in loop.body if isinstance(stmt, ir.IfElse) and stmt.otherwise):
        if (gap := analysis.excess(branch.condition)) is not None and (slope := _slope(gap, loop)):
            start, stop, cut = loop.domain.start, loop.domain.stop, ir.Var("cut")
            gap = gap if slope > 0 else 1 - gap
            first = replace(loop, domain=ir.Range(start, cut), body=_given(loop.body, [gap]))
            second = replace(loop, domain=ir.Range(cut, stop), body=_given(loop.body, [1 - gap]))
            place = ir.maximum(ir.minimum(loop.var - gap + 1, stop), start)
            return (ir.Let(cut, place), first, *ir.fresh_copy((second,)))
    return (loop,)


def _slope(gap: ir.Expr, loop: ir.For) -> int:
    """1 or -1 if the gap changes so with each iteration, and in no other way. Otherwise 0."""
    slope = ir.constant(ir.coefficient(gap, loop.var)) or 0
    is_fixed = (gap - loop.var * slope).variables.isdisjoint(ir.defined_variables((loop,)))
    return slope if abs(slope) == 1 and is_fixed and not ir.tensors_in(gap) else 0


def _unclamped(loop: ir.For) -> tuple[dict[ir.Expr, int], ir.Body]:
    """The gaps within which a subscript needs neither of its two clamps, and the body there."""
    inner = [stmt for stmt in ir.statements(loop.body) if isinstance(stmt, ir.For)]
    limits: dict[ir.Expr, int] = {}

    def unclamped(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Prim) and node.op in ("min", "max") and node.dtype is ir.INDEX:
            end, moving = sorted(node.args, key=lambda each: loop.var in each.variables)
            beyond = moving - end if node.op == "min" else end - moving
            gap = analysis.at_extreme(beyond, inner, greatest=True)
            if loop.var not in end.variables and gap is not None and (slope := _slope(gap, loop)):
                limits[gap] = slope
                return moving
        return node

    def element(node: ir.Expr) -> ir.Expr:
        return ir.rewriter(unclamped)(node) if isinstance(node, ir.Load) else node

    body = ir.map_exprs(loop.body, ir.rewriter(element))
    return (limits, body) if len(set(limits.values())) == 2 else ({}, loop.body)


def _window(loop: ir.For) -> dict[ir.Expr, int]:
    """The gaps of each test that limits the lanes at both ends, with their slopes."""
    local = ir.defined_variables((loop,))
    tests = [stmt.condition for stmt in ir.statements(loop.body) if isinstance(stmt, ir.IfElse)]
    tests += [x.condition for x in ir.subexprs(*ir.all_exprs(loop.body)) if isinstance(x, ir.If)]
    limits: dict[ir.Expr, int] = {}
    for test in (*tests, *map(negation, tests)):
        gaps = list(filter(None, map(analysis.excess, lazy_conjuncts(test))))
        found = {gap: slope for gap in gaps if (slope := _slope(gap, loop))}
        if len(set(found.values())) == 2:
            fixed = [x for x in gaps if local.isdisjoint(x.variables) and not ir.tensors_in(x)]
            limits |= found | dict.fromkeys(fixed, 0)
    return limits
