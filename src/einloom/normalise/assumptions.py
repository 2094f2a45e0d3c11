"""What holds at one place in a function, and what its arguments must be for more to hold there.

A call whose arguments break an assumption runs the function as it was written. So an assumption is
always safe, and only has to be likely.
"""

from __future__ import annotations

from dataclasses import field, replace

from einloom import analysis, ir
from einloom.analysis.conditions import lazy_conjuncts, negation
from einloom.ir.records import record

LARGEST_SIZE = 1 << 48  # more elements than any machine holds
_LOWEST_SIZE = -(1 << 30)  # clear of where an int wraps around


class Assumptions:
    """Conditions on the arguments of one function."""

    def __init__(self, func: ir.Func) -> None:
        scalars = [param for param in func.params if isinstance(param, ir.Var)]
        # Each integer parameter has a twin that is an index.
        self.sizes = {var: _as_size(var) for var in scalars if var.dtype.is_integer}
        self.given = {*scalars, *self.sizes.values()}
        self.conditions: list[ir.Expr] = []

    def decide(self, expr: ir.Expr) -> bool:
        """Whether the arguments alone give its value."""
        return expr.variables <= self.given and not ir.loads(expr)


def _as_size(var: ir.Var) -> ir.Var:
    low, high = var.dtype.limits
    return ir.Var(var.name, low=max(low, _LOWEST_SIZE), high=min(high, LARGEST_SIZE))


@record
class Facts:
    assumptions: Assumptions
    bounds: analysis.Bounds = field(default_factory=analysis.Bounds)
    reached: ir.Expr = ir.TRUE  # what the arguments must be for this place to run at all

    def enter(self, var: ir.Var, domain: ir.Range) -> Facts:
        return replace(self, bounds=self.bounds.bind(var, domain.start, domain.stop))

    def given(self, condition: ir.Expr) -> Facts:
        """The facts where `condition` has been found to hold."""
        bounds = self.bounds.given(condition, self.assumptions.decide)
        decided = filter(self.assumptions.decide, lazy_conjuncts(condition))
        return Facts(self.assumptions, bounds, ir.all_of([self.reached, *decided]))

    def assume(self, condition: ir.Expr) -> bool:
        """Asks it of the arguments, unless it is sure to fail."""
        if condition is not ir.FALSE:
            unreached = negation(self.reached)
            self.assumptions.conditions += [
                ir.any_of([part, unreached]) for part in ir.conjuncts(condition)
            ]
        return condition is not ir.FALSE

    def ensure(self, *gaps: ir.Expr) -> bool:
        """Whether these indices are all at most 0 here, by assumption if need be."""
        return self.assume(self.condition_for(*gaps))

    def within(self, index: ir.Expr, extent: ir.Expr) -> ir.Expr:
        return self.condition_for(-index, index - extent + 1)

    def condition_for(self, *gaps: ir.Expr) -> ir.Expr:
        """A condition on the arguments under which these indices are all at most 0 here."""
        return self.bounds.precondition(gaps, self.assumptions.decide)
