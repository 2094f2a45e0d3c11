"""The chain rule within one scalar expression."""

import math
from collections.abc import Container, Iterator
from dataclasses import replace

from einloom import ir
from einloom.autodiff.derivatives import DERIVATIVES, of_cast
from einloom.ir.formula import Datum
from einloom.ir.records import record
from einloom.ir.scopes import Name

_EXPONENTIALS = ("exp", "exp2", "expm1")
_KEEPING_INFINITY = ("add", "sub", "neg", "mul")


class NoRule(Exception):
    """Its message names what can't be differentiated."""


@record
class Contribution:
    """A cotangent that is `value` where `guard` holds, and zero elsewhere.

    Keeping the guard apart means that a branch which isn't taken gives 0, and not 0 * inf.
    """

    value: ir.Expr
    guard: ir.Expr = ir.TRUE
    is_lazy: bool = False  # the value may read out of bounds where the guard fails
    # Whether it all comes through divisors. Where its node is infinite, it then vanishes faster.
    is_of_divisor: bool = False

    @property
    def everywhere(self) -> ir.Expr:
        choose = ir.if_then_else if self.is_lazy else ir.select
        return choose(self.guard, self.value, ir.const(0, self.value.dtype))

    def under(self, condition: ir.Expr, is_lazy: bool = False) -> "Contribution":
        if self.is_lazy:
            return replace(self, guard=ir.if_then_else(self.guard, condition, ir.FALSE))
        return Contribution(self.value, ir.all_of([self.guard, condition]), is_lazy)

    def plus(self, other: "Contribution") -> "Contribution":
        is_lazy = self.is_lazy or other.is_lazy
        if self.guard is other.guard:
            both = self.is_of_divisor and other.is_of_divisor
            return Contribution(ir.prim("add", self.value, other.value), self.guard, is_lazy, both)
        total = ir.prim("add", self.everywhere, other.everywhere)
        if other.guard is ir.prim("not", self.guard) or self.guard is ir.prim("not", other.guard):
            return Contribution(total)
        return Contribution(total, ir.any_of([self.guard, other.guard]), is_lazy)


def _carriers(node: ir.Expr) -> tuple[ir.Expr, ...]:
    """The operands whose small changes show in the node. Integers may hold a float's bits."""
    match node:
        case _ if node.dtype is ir.BOOL:
            return ()
        case ir.Cast(value, dtype, bitwise):
            return (value,) if bitwise or value.dtype.is_inexact == dtype.is_inexact else ()
        case ir.If() | ir.Prim("select"):
            return node.operands[1:]
        case ir.Prim(op, args) if node.dtype.is_inexact and op in DERIVATIVES:
            return tuple(arg for arg, rule in zip(args, DERIVATIVES[op], strict=True) if rule)
        case ir.Prim() | ir.Linear() | ir.Product():
            return node.operands
    return ()


def varying_nodes(root: ir.Expr, varying: Container[Name]) -> dict[ir.Expr, None]:
    """Those that vary with the names, operands first."""
    found: dict[ir.Expr, None] = {}
    for node in ir.subexprs(root):
        name = node.tensor if isinstance(node, ir.Load) else node
        if name in varying or any(each in found for each in _carriers(node)):
            found[node] = None
    return found


def pull_back(
    root: ir.Expr, seed: Contribution, varying: Container[Name], result: ir.Expr | None = None
) -> dict[ir.Load | ir.Var, Contribution]:
    """The cotangent of each varying load and scalar. `result` is a cheaper way to get the root."""
    nodes = varying_nodes(root, varying)
    terms, leaves = {root: seed}, dict[ir.Load | ir.Var, Contribution]()
    for node in reversed(nodes):
        if node not in terms:
            continue
        if isinstance(node, ir.Load | ir.Var):
            leaves[node] = terms[node]
            continue
        value = result if result and node is root else node
        for operand, term in _step(node, value, terms[node], nodes):
            if operand in nodes:
                terms[operand] = terms[operand].plus(term) if operand in terms else term
    return leaves


def _step(
    node: ir.Expr, value: ir.Expr, term: Contribution, wanted: Container[ir.Expr]
) -> Iterator[tuple[ir.Expr, Contribution]]:
    match node:
        case ir.If() | ir.Prim("select"):
            condition, then, otherwise = node.operands
            yield then, term.under(condition, isinstance(node, ir.If))
            yield otherwise, term.under(ir.prim("not", condition), isinstance(node, ir.If))
        case ir.Cast(source, _, False):
            yield source, replace(term, value=of_cast(Datum(term.value), source.dtype).expr)
        case ir.Prim(op, args) if op in DERIVATIVES:
            data = [Datum(ir.cast(x, x.dtype.working)) for x in (term.value, value, *args)]
            if op in _EXPONENTIALS and term.is_of_divisor and node.dtype.kind == "float":
                overflows = data[1].eq(math.inf)  # as in 1 / (1 + exp(-x)), whose slope is then 0
                data[1:] = [overflows.where(0, each) for each in data[1:]]
            stays = term.is_of_divisor and op in _KEEPING_INFINITY
            for place, (arg, rule) in enumerate(zip(args, DERIVATIVES[op], strict=True)):
                if rule and arg in wanted:
                    divides = stays or (op, place) == ("div", 1)
                    yield arg, replace(term, value=rule(*data).expr, is_of_divisor=divides)
        case _:
            raise NoRule(node.op if isinstance(node, ir.Prim) else "a number made from its bits")
