"""Fuses a product with the addition that reads it, as C allows within one expression.

It is decided here, while each statement is still one expression of the source, so no later step
that copies or inlines a value can give it a second rounding.
"""

from collections import Counter
from dataclasses import replace

from einloom import ir


def with_fused_products(func: ir.Func) -> ir.Func:
    assert func.fallback is not None
    if not func.fallback.may_fuse:
        return func
    return replace(func, body=ir.transform(func.loops, _fused))


def _fused(stmt: ir.Stmt) -> ir.Body:
    if not isinstance(stmt, ir.Store | ir.Reduce | ir.IfElse | ir.While):
        return (stmt,)
    roots = ir.own_exprs(stmt)
    uses = Counter([*roots, *(each for node in ir.subexprs(*roots) for each in node.operands)])
    terms = stmt.values if isinstance(stmt, ir.Reduce) and stmt.reducer.name == "add" else ()
    done: dict[ir.Expr, ir.Expr] = {}

    def is_product(node: ir.Expr) -> bool:
        return isinstance(node, ir.Prim) and node.op == "mul" and uses[node] == 1

    # What reads no memory may be part of `requires` too, and has to round alike there.
    reading: set[ir.Expr] = set()
    for node in ir.subexprs(*roots):
        done[node] = ir.map_operands(node, done.__getitem__)
        if isinstance(node, ir.Load) or not reading.isdisjoint(node.operands):
            reading.add(node)
        match node:
            case ir.Prim("add" | "sub" as op, (a, b), ir.DType(kind="float")) if node in reading:
                # With only one of two products rounded, equal ones would not cancel.
                if all(map(ir.real_factors, (a, b))) and not (op == "add" and node in terms):
                    continue
                if is_product(a):
                    done[node] = ir.prim("muladd", *done[a].operands, _signed(op, done[b]))
                elif is_product(b):
                    x, y = done[b].operands
                    done[node] = ir.prim("muladd", _signed(op, x), y, done[a])
    return (ir.map_own_exprs(stmt, done.__getitem__),)


def _signed(op: str, term: ir.Expr) -> ir.Expr:
    return ir.prim("neg", term) if op == "sub" else term
