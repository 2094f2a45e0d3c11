"""Answers to questions about sizes and scalars, which hold for all calls like the one at hand."""

from typing import Any

from einloom import ir
from einloom.analysis.conditions import excess
from einloom.ops.runs import RunBuilder
from einloom.ops.values import Shape

# The operations that a call's entry can test cheaply. Anything else pins its variables.
_TESTABLE = {"add", "sub", "mul", "and", "or", "not", "eq", "ne", "lt", "le", "select"}
_TYPICAL = 6  # what speculation takes a number to be when only the running kernel can tell


class Decider(RunBuilder):
    """An answer that only this call's values give becomes a requirement of later calls."""

    def __init__(self) -> None:
        super().__init__()
        self.examples: dict[ir.Expr, ir.Expr] = {}  # each Var's value in this call
        self.requires: dict[ir.Expr, None] = {}
        self.counters: dict[ir.Var, ir.Range] = {}  # of the loops around, that the kernel runs
        self.typical: dict[ir.Expr, ir.Expr] = {}  # for Vars that the kernel computes

    def variable(self, var: ir.Var, example: complex) -> ir.Var:
        self.examples[var] = ir.const(example, var.dtype)
        return var

    def is_known(self, expr: ir.Expr) -> bool:
        """Whether a call's sizes and scalars give its value, before the kernel runs."""
        return expr.variables <= self.examples.keys() and not ir.tensors_in(expr)

    def example(self, expr: ir.Expr) -> Any:
        """The value in this call of an expression over sizes and scalars, or a typical one."""
        if not self.is_known(expr):
            unknown = [*expr.variables - self.examples.keys(), *ir.loads(expr)]
            typical = {x: self.typical.get(x) or ir.const(_TYPICAL, x.dtype) for x in unknown}
            expr = ir.rewriter(_unchecked)(ir.substitute(expr, typical))
        known = ir.substitute(expr, self.examples)
        assert isinstance(known, ir.Const)
        return known.value

    def decided(self, condition: ir.Expr) -> bool | None:
        """The answer wherever this is reached, in each call that meets the requirements."""
        condition = self.bounds.simplify(condition)
        if isinstance(condition, ir.Const):
            return bool(condition.value)
        if self.is_known(condition):
            if not all(map(_is_testable, ir.subexprs(condition))):
                return None
            answer = bool(self.example(condition))
            self.requires[condition if answer else ir.prim("not", condition)] = None
            return answer
        match condition:
            case ir.Prim("and" | "or" as op, parts):
                answers, decisive = {*map(self.decided, parts)}, op == "or"
                return decisive if decisive in answers else None if None in answers else op == "and"
            case ir.Prim("not", (opposite,)):
                return None if (found := self.decided(opposite)) is None else not found
            case ir.Cast(value) if value.dtype is ir.INDEX:
                return self.decided(ir.prim("ne", value, ir.as_index(0)))
            case ir.Prim("eq" | "ne" as op, (a, b)) if all(map(ir.index.is_index, (a, b))):
                if self._never_positive(a - b + 1) or self._never_positive(b - a + 1):
                    return op == "ne"
        if (gap := excess(condition)) is None:
            return None
        return (
            True if self._never_positive(gap) else False if self._never_positive(1 - gap) else None
        )

    def _never_positive(self, gap: ir.Expr) -> bool:
        """A line is highest at one end of a loop, where the call's own sizes can decide."""
        if self.bounds.at_most(gap, 0):
            return True
        if self.is_known(gap):
            test = ir.less(gap, 1)
            is_cheap = all(map(_is_testable, ir.subexprs(test)))
            return is_cheap and bool(self.example(test)) and bool(self.decided(test))
        for atom, weight in ir.index.split_terms(gap)[0]:
            if isinstance(atom, ir.Prim) and atom.op in ("min", "max"):
                sides = (self._never_positive(gap + (x - atom) * weight) for x in atom.args)
                return any(sides) if (atom.op == "min") == (weight > 0) else all(sides)
            if isinstance(atom, ir.Prim) and atom.op == "mod" and not self.is_known(atom):
                worst = atom.args[1] - 1 if weight > 0 else ir.as_index(0)
                is_positive = self._never_positive(1 - atom.args[1])
                return is_positive and self._never_positive(gap + (worst - atom) * weight)
        for var, domain in reversed(self.counters.items()):
            if var in gap.variables:
                slope = ir.coefficient(gap, var)
                if var in (gap - slope * var).variables | slope.variables:
                    return False
                for sign, end in ((-1, domain.stop - 1), (1, domain.start)):
                    if self._never_positive(slope * sign):
                        return self._never_positive(gap + slope * (end - var))
        return False

    def shape_text(self, shape: Shape) -> str:
        return str(tuple(map(self.example, shape)))


def _unchecked(node: ir.Expr) -> ir.Expr:
    return ir.cast(node.value, ir.INDEX) if isinstance(node, ir.Checked) else node


def _is_testable(node: ir.Expr) -> bool:
    match node:
        case ir.Prim("floordiv" | "mod", (_, ir.Const(divisor)), ir.INDEX):
            return bool(divisor > 0)
        case ir.Prim(op) if op not in _TESTABLE:
            return False
    return node.dtype.kind != "complex" and not node.dtype.is_half
