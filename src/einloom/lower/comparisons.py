"""Makes it safe to subtract the sides of a comparison, as masks and tightened loops do.

A loop's variable may be compared with any int64 at all, such as the greatest for "no limit".
"""

from einloom import analysis, ir

_FAR = 1 << 61  # beyond what a loop counts to, and with room for a sum


def with_limits_clamped(
    body: ir.Body, bounds: analysis.Bounds, loops: tuple[ir.For, ...] = ()
) -> ir.Body:
    counters = frozenset(loop.var for loop in loops)

    def is_arbitrary(limit: ir.Expr) -> bool:
        if not isinstance(limit, ir.Load | ir.Var | ir.Prim | ir.If | ir.Cast):
            return False
        if (
            limit in counters
            or analysis.Bounds().fits(limit, ir.INT32)
            or bounds.low(limit) is not None
        ):
            return False
        # A partial tile's guard shares its limit with a loop around it.
        return limit not in ir.subexprs(*[loop.domain.stop for loop in loops])

    def clamped(limit: ir.Expr, count: ir.Expr) -> ir.Expr:
        moves = not (count.variables & counters) <= limit.variables
        if not (moves and is_arbitrary(limit)):
            return limit
        low = bounds.low(count)
        is_near = low is not None and abs(low) < _FAR // 2
        return ir.minimum(ir.maximum(limit, -_FAR), _FAR) if is_near else limit

    def rule(node: ir.Expr) -> ir.Expr:
        if not isinstance(node, ir.Prim) or analysis.excess(node) is None:
            return node
        a, b = node.args
        return ir.prim(node.op, clamped(a, b), clamped(b, a))

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        if isinstance(stmt, ir.For):
            inside = bounds.enter(stmt), (*loops, stmt)
            return ir.map_bodies(stmt, lambda inner: with_limits_clamped(inner, *inside))
        return ir.map_bodies(ir.map_own_exprs(stmt, rewrite), lambda x: tuple(map(visit, x)))

    rewrite = ir.rewriter(rule)
    return tuple(map(visit, body))
