"""What a function's arguments must be for an inequality to hold where `Bounds` can't prove it."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from einloom import ir
from einloom.analysis.bounds import Bounds, atoms, exact_quotient
from einloom.analysis.conditions import merged, negation
from einloom.ir.records import record


@record
class Preconditions:
    bounds: Bounds
    can_test: Callable[[ir.Expr], bool]  # whether an expression has its value before the loops run

    def of(self, *gaps: ir.Expr) -> ir.Expr:
        """A condition that can be tested, under which these indices are all at most 0 here."""
        return ir.all_of(
            ir.TRUE if self.bounds.at_most(gap, 0) else self._eliminate(gap) for gap in gaps
        )

    def _innermost(self, gap: ir.Expr) -> ir.Expr | None:
        """Of the atoms that a precondition can't hold, the one whose bounds may use the others."""

        def rank(atom: ir.Expr) -> tuple[int, int, int]:
            levels = [n for n, var in enumerate(self.bounds.variables) if var in atom.variables]
            return max(levels, default=-1), atom.depth, atom.serial

        open_atoms = [x for x in atoms(gap) if _is_extreme(x) or not self.can_test(x)]
        return max(open_atoms, key=rank, default=None)

    def _eliminate(self, gap: ir.Expr) -> ir.Expr:
        """Takes out the innermost atom with each of its bounds in turn. Any one of them will do."""
        atom = self._innermost(gap)
        if atom is None:
            return Bounds().simplify(ir.less(gap, 1))
        weight = ir.coefficient(gap, atom)
        if ir.loads(gap) or atom in atoms(weight):
            return ir.FALSE
        sign = _likely_sign(weight)
        falls = sign < 0
        if isinstance(atom, ir.Prim) and atom.op == "select":
            test, then, otherwise = atom.args
            return ir.all_of(
                self.bounds.given(holds, self.can_test).precondition(
                    [gap + weight * (choice - atom)], self.can_test
                )
                for holds, choice in ((test, then), (negation(test), otherwise))
            )
        if isinstance(atom, ir.Prim) and _is_extreme(atom):
            each = [self._eliminate(gap + weight * (choice - atom)) for choice in atom.operands]
            options = _any_of(each) if falls == (atom.op == "max") else ir.all_of(each)
        else:
            choices = []
            for known in (*self.bounds.gaps, *_definition(atom)):
                slope = ir.coefficient(known, atom)
                if self._innermost(known) is not atom:
                    continue
                times, room = (ir.constant(slope) or 0) * sign, slope * atom - known
                if times > 1 and isinstance(atom, ir.Var) and self.can_test(room):
                    choices.append(self._eliminate(gap + weight * (room // times * sign - atom)))
                elif slope is weight:
                    choices.append(self._eliminate(gap - known))
                elif times > 0:
                    scaled = gap * times - known * weight * sign
                    choices.append(self._eliminate(scaled - (times - 1)))
                elif isinstance(atom, ir.Var) and (ratio := _ratio(weight, slope)):
                    choices.append(ir.all_of([self.of(-ratio), self.of(gap - known * ratio)]))
            options = _any_of(choices)
            if options is ir.FALSE and _is_quotient(atom):
                options = _any_of(
                    [
                        ir.all_of([needs, self.of(gap + weight * (end - atom))])
                        for needs, end in self._ends(atom, sign)
                    ]
                )
        return ir.all_of([self.of(-weight * sign), options])

    def _ends(self, index: ir.Expr, sign: int) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        """Bounds without its innermost atom, upper ones for a `sign` of 1, and what each needs.

        A quotient rises and falls with its dividend, which is all that is linear about it when
        the divisor is an argument.
        """
        atom = self._innermost(index)
        if atom is None or atom in atoms(weight := ir.coefficient(index, atom)):
            return
        signed, way = self.of(-weight * _likely_sign(weight)), sign * _likely_sign(weight)
        if _is_quotient(atom) and self.can_test(divisor := atom.operands[1]):
            for needs, end in self._ends(atom.operands[0], way):
                yield ir.all_of([signed, needs]), index + weight * (end // divisor - atom)
            return
        for known in (*self.bounds.gaps, *_definition(atom)):
            if self._innermost(known) is atom and ir.constant(ir.coefficient(known, atom)) == way:
                yield signed, index - known * weight * way


def _likely_sign(weight: ir.Expr) -> int:
    """A guess, as sizes are positive, which the result then asks for."""
    terms, offset = ir.index.split_terms(weight)
    return -1 if (all(times < 0 for _, times in terms) if terms else offset < 0) else 1


def _ratio(weight: ir.Expr, slope: ir.Expr) -> ir.Expr | None:
    """Their exact quotient, if it is likely to be positive."""
    sign = _likely_sign(slope)
    ratio = exact_quotient(weight * sign, slope * sign)
    return ratio if ratio * slope is weight and _likely_sign(ratio) > 0 else None


def _is_quotient(atom: ir.Expr) -> bool:
    return isinstance(atom, ir.Prim) and atom.op == "floordiv"


def _is_extreme(atom: ir.Expr) -> bool:
    return isinstance(atom, ir.Prim) and atom.op in ("min", "max")


def _any_of(conditions: list[ir.Expr]) -> ir.Expr:
    options = [option for condition in conditions for option in ir.disjuncts(condition)]
    return ir.any_of(merged(options, min))


def _definition(atom: ir.Expr) -> tuple[ir.Expr, ...]:
    """The bounds of a quotient or a remainder. Its divisor has been made sure to be positive."""
    match atom:
        case ir.Prim("floordiv", (x, d)):
            return atom * d - x, x - atom * d - d + 1
        case ir.Prim("mod", (_, d)):
            return -atom, atom - d + 1
    return ()
