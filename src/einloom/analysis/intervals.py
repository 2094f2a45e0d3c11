"""Interval arithmetic on integers, to show that a value can't wrap around or lose bits."""

from collections.abc import Mapping
from functools import reduce

from einloom import ir

Interval = tuple[int, int]

_DEEPEST = 64  # how far into an expression the recursion goes


class Intervals:
    """Each is the least and the greatest value, going by types and by what has been stated."""

    def __init__(self, stated: Mapping[ir.Expr, Interval] | None = None) -> None:
        self._stated = dict(stated or {})
        self._known: dict[ir.Expr, Interval] = {}
        self._depth = 0

    def state(self, term: ir.Expr, low: int, high: int) -> None:
        old = self(term)
        self._stated[term] = max(low, old[0]), min(high, old[1])
        self._known.clear()

    def __call__(self, value: ir.Expr) -> Interval:
        if value not in self._known:
            if self._depth == _DEEPEST:
                return value.dtype.limits
            self._depth += 1
            self._known[value] = self._stated.get(value) or self._of(value)
            self._depth -= 1
        return self._known[value]

    def fits(self, value: ir.Expr, dtype: ir.DType) -> bool:
        (low, high), (lowest, highest) = self(value), dtype.limits
        return lowest <= low and high <= highest

    def _of(self, value: ir.Expr) -> Interval:
        match value:
            case ir.Const(number):
                return int(number), int(number)
            case ir.Linear(terms, offset):
                ends = [sorted(end * weight for end in self(atom)) for atom, weight in terms]
                return offset + sum(low for low, _ in ends), offset + sum(high for _, high in ends)
            case ir.Product(parts):
                return reduce(_product, map(self, parts))
        (low, high), (lowest, highest) = self._of_atom(value), value.dtype.limits
        return (low, high) if lowest <= low and high <= highest else (lowest, highest)

    def _of_atom(self, value: ir.Expr) -> Interval:
        match value:
            case ir.Var(low=low, high=high) if value.dtype is ir.INDEX:
                lowest, highest = value.dtype.limits
                return lowest if low is None else low, highest if high is None else high
            case ir.Cast(inner, _, False) if not inner.dtype.is_inexact:
                return self(inner)
            case ir.Prim("add" | "sub" as op, (a, b)):
                least, most = self(b) if op == "add" else (-self(b)[1], -self(b)[0])
                return self(a)[0] + least, self(a)[1] + most
            case ir.Checked(limit=limit):
                return 0, self(limit)[1]
            case ir.Prim("min" | "max" as op, (a, b)):
                pick = min if op == "min" else max
                return pick(self(a)[0], self(b)[0]), pick(self(a)[1], self(b)[1])
            case ir.If(_, a, b) | ir.Prim("select", (_, a, b)):
                return min(self(a)[0], self(b)[0]), max(self(a)[1], self(b)[1])
            case ir.Prim("floordiv" | "div", (a, b)) if self(b)[0] >= 0:
                least = max(self(b)[0], 1)
                return min(self(a)[0] // least, 0), max(self(a)[1] // least, 0)
            case ir.Prim("mod" | "fmod" as op, (a, b)) if self(b)[0] >= 0:
                return 0 if op == "mod" or self(a)[0] >= 0 else -self(b)[1], self(b)[1]
        return value.dtype.limits


def _product(a: Interval, b: Interval) -> Interval:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)
