"""What holds at one place in a function, and what its arguments must be for more to hold there.

A call whose arguments break an assumption runs the function as it was written. So an assumption is
always safe, and only has to be likely.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from einloom import analysis, ir
from einloom.frontends.c.arithmetic import negation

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


@dataclass(frozen=True)
class Facts:
    assumptions: Assumptions
    bounds: analysis.Bounds = field(default_factory=analysis.Bounds)
    loops: tuple[ir.Var, ...] = ()
    gaps: tuple[ir.Expr, ...] = ()  # indices that are at most 0
    reached: ir.Expr = ir.TRUE  # what the arguments must be for this place to run at all

    def enter(self, var: ir.Var, domain: ir.Range) -> Facts:
        gaps = (*self.gaps, domain.start - var, var - domain.stop + 1)
        bounds = self.bounds.bind(var, domain.start, domain.stop)
        return replace(self, bounds=bounds, loops=(*self.loops, var), gaps=gaps)

    def given(self, condition: ir.Expr) -> Facts:
        """The facts where `condition` has been found to hold."""
        if isinstance(condition, ir.If) and condition.otherwise is ir.FALSE:
            return self.given(condition.condition).given(condition.then)
        facts = self
        for part in ir.conjuncts(condition):
            if self.assumptions.decide(part):
                facts = replace(facts, reached=ir.all_of([facts.reached, part]))
            elif not ir.loads(part):
                for gap in self._gaps_of(part):
                    bounds = facts.bounds.assume(ir.less(gap, 1))
                    facts = replace(facts, bounds=bounds, gaps=(*facts.gaps, gap))
        return facts

    def _gaps_of(self, condition: ir.Expr) -> list[ir.Expr]:
        match condition:
            case ir.Prim("ne", (a, b)) if a.dtype is ir.INDEX:  # it may rule out one end of a range
                return [gap + 1 for gap in (a - b, b - a) if self.bounds.at_most(gap, 0)]
        return analysis.gaps_of(condition)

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
        return ir.all_of(
            ir.TRUE if self.bounds.at_most(gap, 0) else self._eliminate(gap) for gap in gaps
        )

    def _innermost(self, gap: ir.Expr) -> ir.Expr | None:
        """Of the atoms that the arguments don't decide, the one whose bounds may use the others."""

        def rank(atom: ir.Expr) -> tuple[int, int, int]:
            levels = [level for level, var in enumerate(self.loops) if var in atom.variables]
            return max(levels, default=-1), atom.depth, atom.serial

        open_atoms = [
            x for x in analysis.atoms(gap) if _is_extreme(x) or not self.assumptions.decide(x)
        ]
        return max(open_atoms, key=rank, default=None)

    def _eliminate(self, gap: ir.Expr) -> ir.Expr:
        """Takes out the innermost atom with each of its bounds in turn. Any one of them will do."""
        atom = self._innermost(gap)
        if atom is None:
            return analysis.Bounds().simplify(ir.less(gap, 1))
        weight = ir.coefficient(gap, atom)
        if ir.loads(gap) or atom in analysis.atoms(weight):
            return ir.FALSE
        terms, offset = ir.index.split_terms(weight)
        falls = (
            all(times < 0 for _, times in terms) if terms else offset < 0
        )  # as sizes are positive
        sign = -1 if falls else 1
        if isinstance(atom, ir.Prim) and atom.op == "select":
            test, then, otherwise = atom.args
            return ir.all_of(
                self.given(holds).condition_for(gap + weight * (choice - atom))
                for holds, choice in ((test, then), (negation(test), otherwise))
            )
        if isinstance(atom, ir.Prim) and _is_extreme(atom):
            each = [self._eliminate(gap + weight * (choice - atom)) for choice in atom.operands]
            options = _any_of(each) if falls == (atom.op == "max") else ir.all_of(each)
        else:
            choices = []
            for known in (*self.gaps, *_definition(atom)):
                slope = ir.coefficient(known, atom)
                if self._innermost(known) is not atom:
                    continue
                if slope is weight:
                    choices.append(self._eliminate(gap - known))
                elif (times := (ir.constant(slope) or 0) * sign) > 0:
                    scaled = gap * times - known * weight * sign
                    choices.append(self._eliminate(scaled - (times - 1)))
            options = _any_of(choices)
        return ir.all_of([self.condition_for(-weight * sign), options])


def _is_extreme(atom: ir.Expr) -> bool:
    return isinstance(atom, ir.Prim) and atom.op in ("min", "max")


def _any_of(conditions: list[ir.Expr]) -> ir.Expr:
    options = [option for condition in conditions for option in ir.disjuncts(condition)]
    return ir.any_of(merged(options, min))


def merged(conditions: list[ir.Expr], pick: Callable[[int, int], int]) -> list[ir.Expr]:
    """With one for the comparisons that differ only by a constant. `max` picks the strictest."""
    offsets: dict[ir.Expr, int] = {}
    others = []
    for condition in dict.fromkeys(conditions):
        if (gap := analysis.excess(condition)) is None:
            others.append(condition)
        else:
            offset = ir.index.split_terms(gap)[1]
            offsets[gap - offset] = pick(offset, offsets.get(gap - offset, offset))
    return [*[_comparison(terms + offset) for terms, offset in offsets.items()], *others]


def _comparison(gap: ir.Expr) -> ir.Expr:
    """`gap <= 0`, with each term on the side where it is positive."""
    falling = {atom: -weight for atom, weight in ir.index.split_terms(gap)[0] if weight < 0}
    right = ir.index.from_terms(falling)
    return ir.prim("le", gap + right, right)


def _definition(atom: ir.Expr) -> tuple[ir.Expr, ...]:
    """The bounds of a quotient or a remainder. Its divisor has been made sure to be positive."""
    match atom:
        case ir.Prim("floordiv", (x, d)):
            return atom * d - x, x - atom * d - d + 1
        case ir.Prim("mod", (_, d)):
            return -atom, atom - d + 1
    return ()
