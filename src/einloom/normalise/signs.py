"""Finds the floats that are never negative, not even -0.0. They may be NaN."""

import math
from functools import cached_property

from einloom import ir

_NEVER_NEGATIVE = ("abs", "exp", "exp2", "cosh")
_KEEPING_SIGNS = ("add", "mul", "div", "sqrt", "min", "max", "rounded", "fma", "muladd")


class Signs:
    """A local is never negative if nothing that is put in it is, given that it wasn't before."""

    def __init__(self, func: ir.Func) -> None:
        self._func = func

    @cached_property
    def _unsigned_names(self) -> set[ir.Var | ir.Tensor]:
        body = self._func.loops
        stmts = list(ir.statements(body))
        lets = [(stmt.var, stmt.value) for stmt in stmts if isinstance(stmt, ir.Let)]
        stores = [(s.target.tensor, s.value) for s in stmts if isinstance(s, ir.Store)]
        others = {x.tensor for s in stmts if not isinstance(s, ir.Store) for x in ir.targets(s)}
        names: set[ir.Var | ir.Tensor] = {var for var, _ in lets}
        names |= ir.allocated_tensors(body) - ir.aliased_tensors(body) - others
        while True:
            known = _unsigned([value for _, value in (*lets, *stores)], names)
            signed = {name for name, value in (*lets, *stores) if value not in known}
            if names.isdisjoint(signed):
                return names
            names -= signed

    def is_unsigned(self, value: ir.Expr) -> bool:
        return value in _unsigned([value], self._unsigned_names)


def _unsigned(roots: list[ir.Expr], names: set[ir.Var | ir.Tensor]) -> set[ir.Expr]:
    found: set[ir.Expr] = set()
    for node in ir.subexprs(*roots):
        if node.dtype.kind == "float" and _follows(node, found, names):
            found.add(node)
    return found


def _follows(node: ir.Expr, found: set[ir.Expr], names: set[ir.Var | ir.Tensor]) -> bool:
    match node:
        case ir.Const(value):
            return math.copysign(1, value) > 0
        case ir.Load(tensor):
            return tensor in names
        case ir.Cast(value, _, False):
            return value in found
        case ir.If() | ir.Prim("select"):
            return found.issuperset(node.operands[1:])
        case ir.Prim("mul" | "fma" | "muladd", (a, b, *rest)) if a is b:
            return found.issuperset(rest)
        case ir.Prim(op, args):
            return op in _NEVER_NEGATIVE or (op in _KEEPING_SIGNS and found.issuperset(args))
    return node in names
