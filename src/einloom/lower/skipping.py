"""Costly work whose result a condition may throw away is done under that condition.

Vectors then skip it where no lane needs it, so `y[rare] = np.sin(x[rare])` costs about what it
does in NumPy.
"""

from einloom import analysis, ir

# In instructions. A test of a mask takes two, and as many as this if it is mispredicted.
WORTH_SKIPPING = 20


def with_work_skipped(stmt: ir.Stmt) -> ir.Body:
    match stmt:
        case ir.Store(target, ir.Prim("select", (condition, then, otherwise))) if _own_cost(
            then, condition, otherwise
        ) >= WORTH_SKIPPING and not ir.has_check(then):
            chosen = ir.Tensor("chosen", target.dtype, ())[()]
            return (
                ir.Alloc(chosen.tensor),
                ir.Store(chosen, otherwise),
                ir.IfElse(condition, (ir.Store(chosen, then),)),
                stmt.with_fields(value=chosen),
            )
    return (stmt,)


def _own_cost(expr: ir.Expr, *others: ir.Expr) -> int:
    """Less what it would compute again, as statements share nothing."""
    needed = analysis.operations(*others)
    own = analysis.operations(expr, *others) - needed
    return own - (analysis.operations(expr) - own)
