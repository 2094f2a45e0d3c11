"""How much of an array a C function may use, which its caller doesn't say."""

from functools import reduce

from einloom import ir
from einloom.analysis.conditions import excess


def rows_needed(func: ir.Func, array: ir.Tensor) -> ir.Expr | None:
    """A first extent that meets the function's `requires`; None if it depends on the data."""
    length = array.shape[0]
    assert isinstance(length, ir.Var)
    checks = [
        node for node in ir.subexprs(*ir.all_exprs(func.loops)) if isinstance(node, ir.Checked)
    ]
    if any(length in check.limit.variables for check in checks):
        return None
    needs = [_needed(each, length) for each in func.requires if length in each.variables]
    return reduce(ir.maximum, dict.fromkeys(needs), ir.as_index(length.low or 0))


def elements_needed(func: ir.Func, array: ir.Tensor) -> ir.Expr | None:
    rows = rows_needed(func, array)
    return rows and ir.product((rows, *array.shape[1:]))


def _needed(condition: ir.Expr, length: ir.Var) -> ir.Expr:
    """The least length for which the condition holds, or the greatest there is if none will do."""
    if length not in condition.variables:
        return ir.select(condition, ir.as_index(0), ir.as_index(length.high or 0))
    if isinstance(condition, ir.Prim) and condition.op in ("and", "or"):
        parts = [_needed(part, length) for part in condition.args]
        return reduce(ir.maximum if condition.op == "and" else ir.minimum, parts)
    gap = excess(condition)
    assert gap is not None
    weight = -ir.coefficient(gap, length)
    return ir.ceildiv(gap + weight * length, weight)
