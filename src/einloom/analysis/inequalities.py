"""Systems of linear inequalities between indices, and their shadows by Fourier and Motzkin.

An inequality is a gap: an index that is at most 0. Whatever is not linear counts as one more
unknown, so what a system implies is certain, though it may miss something that is true.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping

from einloom import ir
from einloom.analysis.conditions import excess
from einloom.ir.index import is_index

Terms = tuple[tuple[ir.Expr, int], ...]
Rows = dict[Terms, int]

# Each elimination can square the number of rows. Past this many, the rest are forgotten.
_MOST_ROWS = 200


class Inequalities:
    """It is immutable."""

    def __init__(self, rows: Rows | None = None) -> None:
        self._rows = rows or {}

    @property
    def gaps(self) -> list[ir.Expr]:
        return [ir.index.from_terms(dict(terms), offset) for terms, offset in self._rows.items()]

    def given(self, gaps: Iterable[ir.Expr]) -> Inequalities:
        rows = dict(self._rows)
        for gap in gaps:
            for part in _linear_parts(gap):
                terms, offset = ir.index.split_terms(part)
                _insert(rows, dict(terms), offset)
        return Inequalities(rows)

    def inside(self, *loops: ir.For) -> Inequalities:
        return self.given(gap for loop in loops for gap in loop_gaps(loop))

    def without(self, *variables: ir.Var) -> Inequalities:
        """What holds of the rest, whichever values these have. It reads no memory."""
        rows = self._rows
        for var in variables:
            rows = {
                terms: offset
                for terms, offset in _eliminated(rows, var).items()
                if not any(var in atom.variables or ir.tensors_in(atom) for atom, _ in terms)
            }
        return Inequalities(rows)

    def limits(self, var: ir.Var, *, upper: bool) -> list[ir.Expr]:
        """The gaps that bound the variable on one side."""
        return [
            gap
            for gap in self.gaps
            if (weight := _weight(gap, var))
            and (weight > 0) == upper
            and var not in (gap - var * weight).variables
        ]

    def implies(self, gap: ir.Expr) -> bool:
        failures = (case for part in _linear_parts(gap) for case in _cases(1 - part))
        return all(self.given([case]).is_empty() for case in failures)

    def essential(self, gaps: Iterable[ir.Expr]) -> list[ir.Expr]:
        """Those of the gaps that neither this system nor the others imply."""
        kept = list(dict.fromkeys(gaps))
        for gap in kept[::-1]:
            others = [other for other in kept if other is not gap]
            if self.given(others).implies(gap):
                kept = others
        return kept

    def is_empty(self) -> bool:
        rows = dict(self._rows)
        for atom in _unknowns(rows):
            if isinstance(atom, ir.Var) and atom.low is not None:
                _insert(rows, {atom: -1}, atom.low)
            if isinstance(atom, ir.Var) and atom.high is not None:
                _insert(rows, {atom: 1}, -atom.high)
        while () not in rows and (counts := _unknowns(rows)):
            rows = _eliminated(rows, min(counts, key=lambda atom: math.prod(counts[atom])))
        return () in rows


def loop_gaps(loop: ir.For) -> list[ir.Expr]:
    return [loop.domain.start - loop.var, loop.var - loop.domain.stop + 1]


def condition_gaps(condition: ir.Expr) -> list[ir.Expr]:
    """Those that follow from the condition, and read no memory."""
    gaps = (excess(part) for part in ir.conjuncts(condition) if not ir.tensors_in(part))
    return [gap for gap in gaps if gap is not None]


def as_condition(gap: ir.Expr) -> ir.Expr:
    """With each term on the side where it is positive."""
    terms, offset = ir.index.split_terms(gap)
    right = ir.index.from_terms({a: -w for a, w in terms if w < 0}, max(1 - offset, 0))
    return ir.less(gap - 1 + right, right)


def end_of(gap: ir.Expr, var: ir.Var) -> ir.Expr:
    """The start, or the stop, of the range that one of the variable's `limits` leaves it."""
    weight = _weight(gap, var)
    rest = gap - var * weight
    return (-rest) // weight + 1 if weight > 0 else ir.ceildiv(rest, -weight)


def _weight(gap: ir.Expr, var: ir.Var) -> int:
    return dict(ir.index.split_terms(gap)[0]).get(var, 0)


def _linear_parts(gap: ir.Expr) -> Iterator[ir.Expr]:
    """Gaps that together say the same, with as few extremes and quotients as can be."""
    for atom, weight in ir.index.split_terms(gap)[0]:
        rest = gap - atom * weight
        match atom:
            case ir.Prim(op, choices) if op == ("max" if weight > 0 else "min"):
                if all(map(is_index, choices)):
                    for choice in choices:
                        yield from _linear_parts(rest + choice * weight)
                    return
            case ir.Prim("floordiv", (x, ir.Const(d))) if d > 0 and abs(weight) == 1:
                yield from _linear_parts(rest * d + (x - (d - 1) if weight > 0 else -x))
                return
    yield gap


def _cases(gap: ir.Expr) -> Iterator[ir.Expr]:
    """Gaps of which at least one holds whenever this does."""
    for atom, weight in ir.index.split_terms(gap)[0]:
        match atom:
            case ir.Prim(op, choices) if op == ("min" if weight > 0 else "max"):
                if all(map(is_index, choices)):
                    for choice in choices:
                        yield from _cases(gap + (choice - atom) * weight)
                    return
    yield gap


def _insert(rows: Rows, weights: Mapping[ir.Expr, int], offset: int) -> None:
    unit = math.gcd(*weights.values()) or 1
    ordered = sorted(weights.items(), key=lambda term: term[0].serial)
    terms = tuple([(atom, weight // unit) for atom, weight in ordered if weight])
    if terms or offset > 0:
        offset = -(-offset // unit)  # the unknowns are whole numbers
        rows[terms] = max(offset, rows.get(terms, offset))


def _unknowns(rows: Rows) -> dict[ir.Expr, list[int]]:
    """How many rows bound each from below, and from above."""
    counts: dict[ir.Expr, list[int]] = {}
    for terms in rows:
        for atom, weight in terms:
            counts.setdefault(atom, [0, 0])[weight > 0] += 1
    return counts


def _eliminated(rows: Rows, atom: ir.Expr) -> Rows:
    result: Rows = {}
    sides: tuple[list[tuple[dict[ir.Expr, int], int]], ...] = ([], [])
    for terms, offset in rows.items():
        if atom in (weights := dict(terms)):
            sides[weights[atom] > 0].append((weights, offset))
        else:
            result[terms] = offset
    for lower, low in sides[0]:
        for upper, high in sides[1] if len(result) < _MOST_ROWS else ():
            a, b = upper[atom], -lower[atom]
            both = {x: lower.get(x, 0) * a + upper.get(x, 0) * b for x in lower | upper}
            _insert(result, both, low * a + high * b)
    return result
