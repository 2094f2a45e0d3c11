"""Where an expression over sparse tensors can be anything but an unstored zero."""

from einloom.ir.exprs import Cast, Const, Expr, If, Load, Prim, Stored
from einloom.ir.rewrite import subexprs
from einloom.ir.scalar import FALSE, TRUE, all_of, any_of, const, is_zero, prim, stored
from einloom.ir.scalar_ops import SCALAR_OPS

Supports = dict[Expr, Expr]


def support(expr: Expr) -> Expr:
    """The and/or tree of Stored leaves outside which `expr` is an unstored zero, or else TRUE."""
    known: Supports = {}
    for node in subexprs(expr):
        known[node] = _support_of(node, known)
    return known[expr]


def _support_of(node: Expr, known: Supports) -> Expr:
    match node:
        case Load(tensor, indices):
            return stored(tensor, indices)
        case Stored():
            return node
        case Cast(value):
            return known[value]
        case If() | Prim("select"):
            condition, *branches = node.operands
            then, otherwise = (FALSE if is_zero(each) else known[each] for each in branches)
            return any_of([all_of([known[condition], then]), otherwise])
        case Prim():
            return _support_of_prim(node, known)
    return TRUE


def _support_of_prim(node: Prim, known: Supports) -> Expr:
    rule = SCALAR_OPS[node.op].zero
    if rule == "any":
        return all_of(known[arg] for arg in node.args)
    if rule == "first":
        return known[node.args[0]]
    union = any_of(known[arg] for arg in node.args if not isinstance(arg, Const))
    if union is TRUE:
        return TRUE
    # With constant operands only a trial can tell: `S > 1` keeps zeros, and `S > -1` does not.
    zeros = [arg if isinstance(arg, Const) else const(0, arg.dtype) for arg in node.args]
    return union if is_zero(prim(node.op, *zeros)) else TRUE
