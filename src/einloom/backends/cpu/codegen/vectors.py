"""Which vector loops can run as vectors, at what width, and what their lanes keep apart."""

import math

from einloom import ir
from einloom.backends.cpu.target import CpuTarget

_MANY_TOTALS = 8
_FEW_TRIPS = 16  # for which writing the loop out may pay


def vectorisable(loop: ir.For) -> bool:
    """False when control flow or a scalar's value would differ between the lanes."""
    return _lanes_agree(with_own_cells(loop.body, loop.var, 1), {loop.var}, masked=False)


def with_own_cells(body: ir.Body, lane: ir.Expr, count: int) -> ir.Body:
    """Each buffer that the body declares gets a last axis, with a cell for each lane."""
    declared = [stmt.tensor for stmt in ir.find_all(body, ir.Alloc)]
    cells = {t: ir.Tensor(t.name, t.dtype, (*t.shape, ir.as_index(count))) for t in declared}
    if not cells:
        return body

    def redirect(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and node.tensor in cells:
            return cells[node.tensor][(*node.indices, lane)]
        return node

    def declare(stmt: ir.Stmt) -> ir.Body:
        return (ir.Alloc(cells[stmt.tensor]) if isinstance(stmt, ir.Alloc) else stmt,)

    return ir.map_exprs(ir.transform(body, declare), ir.rewriter(redirect))


def _lanes_agree(body: ir.Body, varying: set[ir.Var], masked: bool) -> bool:
    for stmt in body:
        varies = any(not varying.isdisjoint(expr.variables) for expr in ir.own_exprs(stmt))
        match stmt:
            case ir.Let(var) if varies:
                varying.add(var)
            case ir.Store(target) if varies and varying.isdisjoint(target.variables):
                return False
            case ir.For() | ir.While() | ir.Alloc() if varies:
                return False
            case ir.Invoke():
                return False
            case ir.Break() if masked:
                return False
        if not all(_lanes_agree(inner, varying, masked or varies) for inner in ir.bodies(stmt)):
            return False
    return True


def native_lanes(loop: ir.For, target: CpuTarget) -> int:
    """One register's worth of the narrowest type that the loop reads or writes."""
    elements = [e for e in ir.loads(*ir.all_exprs(loop.body)) if loop.var in e.variables]
    return max([target.lanes(e.dtype.real) for e in elements], default=target.lanes(ir.INDEX))


def holds_tile(loop: ir.For) -> bool:
    """Whether a long loop fills the registers with totals, which a second copy would spill."""
    totals = 0
    for nest in (ir.perfect_nest(each) for each in loop.body if isinstance(each, ir.For)):
        *outer, last = nest
        is_tile = last.kind == "vector" and all(each.kind == "unroll" for each in outer)
        if is_tile and any(isinstance(stmt, ir.Reduce) for stmt in last.body):
            totals += math.prod(_trips(each) or 1 for each in outer)
    return totals >= _MANY_TOTALS and (_trips(loop) or math.inf) > _FEW_TRIPS


def _trips(loop: ir.For) -> int | None:
    return ir.constant(loop.domain.stop - loop.domain.start)
