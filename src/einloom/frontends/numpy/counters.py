"""The variables of Python loops whose steps are traced once for all."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType

from einloom import ir

Site = tuple[CodeType, int]  # a `for` statement, by its place in the bytecode


class Retrace(BaseException):
    """A loop's steps differ, so the trace starts over, even if the traced code catches this."""

    def __init__(self, site: Site, may_settle: bool = False) -> None:
        self.site = site
        self.may_settle = may_settle  # they may be alike after a few more
        RETRACES.get([]).append(self)


RETRACES: ContextVar[list[Retrace]] = ContextVar("retraces")


@dataclass(frozen=True)
class Counter:
    """A number that changes from step to step. It is void once its steps have ended."""

    site: Site
    value: ir.Expr
    ends: tuple[ir.Expr, ...] = ()  # the least and the most that it stands for, if they are known


def holds_throughout(
    condition: ir.Expr, var: ir.Var, counter: Counter, holds: Callable[[ir.Expr], bool]
) -> bool:
    """The answer that every step would get. A line is below zero if both its ends are."""

    def is_negative(gap: ir.Expr) -> bool:
        slope = ir.coefficient(gap, var)
        if var in (gap - slope * var).variables | slope.variables:
            raise Retrace(counter.site)
        first, last = (holds(ir.less(ir.substitute(gap, {var: end}), 0)) for end in counter.ends)
        if first != last:
            raise Retrace(counter.site, may_settle=True)
        return first

    if not counter.ends:
        raise Retrace(counter.site)
    if counter.ends[0] is counter.ends[1]:
        return holds(ir.substitute(condition, {var: counter.value}))
    match condition:
        case ir.Prim("and" | "or" as op, parts):
            return (all if op == "and" else any)(map(holds, parts))
        case ir.Prim("not", (opposite,)):
            return not holds(opposite)
        case ir.Cast(value) if value.dtype is ir.INDEX:
            return is_negative(value) or is_negative(-value)
        case ir.Prim("lt" | "le" as op, (a, b)) if a.dtype is ir.INDEX:
            return is_negative(a - b - int(op == "le"))
        case ir.Prim("eq" | "ne" as op, (a, b)) if a.dtype is ir.INDEX:
            return (is_negative(a - b) or is_negative(b - a)) == (op == "ne")
    raise Retrace(counter.site)
