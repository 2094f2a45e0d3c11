"""Reasoning about the and/or trees of `Stored` leaves that say where an op does anything."""

from collections.abc import Callable

from einloom import ir
from einloom.plan.program import presence


def parts(condition: ir.Expr, connective: str) -> tuple[ir.Expr, ...]:
    """The operands of a logical "and" or "or"; none if `condition` is something else."""
    match condition:
        case ir.Prim(op, args, ir.BOOL) if op == connective:
            return args
    return ()


def map_leaves(condition: ir.Expr, change: ir.ExprMap) -> ir.Expr:
    for connective, join in (("and", ir.all_of), ("or", ir.any_of)):
        if operands := parts(condition, connective):
            return join([map_leaves(operand, change) for operand in operands])
    return change(condition)


def stored_leaves(condition: ir.Expr) -> list[ir.Stored]:
    if operands := parts(condition, "and") or parts(condition, "or"):
        return list(dict.fromkeys(leaf for operand in operands for leaf in stored_leaves(operand)))
    return [condition] if isinstance(condition, ir.Stored) else []


def structural(condition: ir.Expr) -> ir.Expr:
    """The part of a condition that loops can follow. TRUE means that every point is visited."""
    return map_leaves(condition, lambda leaf: leaf if isinstance(leaf, ir.Stored) else ir.TRUE)


def implies(fact: ir.Expr, claim: ir.Expr) -> bool:
    if fact is claim or claim is ir.TRUE:
        return True
    if claims := parts(claim, "and"):
        return all(implies(fact, each) for each in claims)
    if cases := parts(fact, "or"):
        return all(implies(case, claim) for case in cases)
    if isinstance(fact, ir.Stored) and isinstance(claim, ir.Stored):
        return fact.tensor is claim.tensor and fact.path[: len(claim.path)] == claim.path
    return any(implies(each, claim) for each in parts(fact, "and")) or any(
        implies(fact, each) for each in parts(claim, "or")
    )


def assuming(fact: ir.Expr) -> ir.ExprMap:
    """A function that simplifies expressions for the points at which `fact` holds."""
    if fact is ir.TRUE:
        return lambda expr: expr
    return ir.rewriter(lambda e: ir.TRUE if e.dtype is ir.BOOL and implies(fact, e) else e)


def tidy(condition: ir.Expr) -> ir.Expr:
    """Drops the terms that others absorb: `a and (a or b)` is `a`, as is `a or (a and b)`."""
    if parts(condition, "and"):
        return ir.all_of(_without(ir.conjuncts(condition), lambda term, by: implies(by, term)))
    if parts(condition, "or"):
        return ir.any_of(_without(ir.disjuncts(condition), implies))
    match condition:
        case ir.If(test, then, ir.FALSE) if structural(test) is test:
            return tidy(ir.all_of([test, then]))
    return condition


def _without(terms: list[ir.Expr], absorbed: Callable[[ir.Expr, ir.Expr], bool]) -> list[ir.Expr]:
    kept: list[ir.Expr] = []
    for term in map(tidy, terms):
        if not any(absorbed(term, other) for other in kept):
            kept = [*(other for other in kept if not absorbed(other, term)), term]
    return kept


def requirement(access: ir.Expr) -> ir.Expr:
    """The leaf without which a Load is zero or a Stored is false; TRUE for anything else."""
    if isinstance(access, ir.Load):
        return presence(access.tensor, access.indices)
    return access if isinstance(access, ir.Stored) else ir.TRUE


def sparse_accesses(*exprs: ir.Expr) -> list[ir.Expr]:
    return [each for each in ir.subexprs(*exprs) if requirement(each) is not ir.TRUE]


def without_entries(expr: ir.Expr, missing: Callable[[ir.Expr], bool]) -> ir.Expr:
    """The value of `expr` where the leaves that are `missing` don't hold."""
    gone = [access for access in sparse_accesses(expr) if missing(requirement(access))]
    return ir.substitute(expr, {access: ir.const(0, access.dtype) for access in gone})


def guarded(condition: ir.Expr, value: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
    """`value` where `condition` holds, with no test if unstored zeros give `otherwise` anyway."""
    if condition is ir.TRUE:
        return value
    value = assuming(condition)(value)
    if without_entries(value, lambda leaf: implies(leaf, condition)) is otherwise:
        return value
    if value is ir.TRUE and otherwise is ir.FALSE:
        return condition
    return ir.if_then_else(condition, value, otherwise)
