"""What is known about indices at one place in a program: the way in to every prover of bounds.

`Bounds` answers most questions quickly by itself, and hands its knowledge to a specialist for the
others: `precondition`, `inequalities` and `intervals`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from einloom import ir
from einloom.analysis.conditions import excess, gaps_of, lazy_conjuncts
from einloom.analysis.inequalities import Inequalities
from einloom.analysis.intervals import Interval, Intervals
from einloom.ir import index
from einloom.ir.index import is_index


class Bounds:
    """The ranges of the enclosing loops, and the guards that hold. It is immutable."""

    def __init__(
        self,
        ranges: Mapping[ir.Var, tuple[ir.Expr, ir.Expr]] | None = None,
        facts: tuple[ir.Expr, ...] = (),
    ) -> None:
        self._ranges = ranges or {}
        self._nesting: dict[ir.Var, int] = {}  # filled by the first proof, as most places have none
        self._facts = facts  # each is at most 0
        self._highs: dict[ir.Expr, int | None] = {}
        self._simplified: dict[ir.Expr, ir.Expr] = {}
        self._inner: dict[tuple[ir.Var, ir.Expr, ir.Expr], Bounds] = {}  # with what they've proved

    def bind(self, var: ir.Var, start: index.Index, stop: index.Index) -> Bounds:
        first, end = ir.as_index(start), ir.as_index(stop)
        if (key := (var, first, end)) not in self._inner:
            self._inner[key] = Bounds({**self._ranges, var: (first, end - 1)}, self._facts)
        return self._inner[key]

    def enter(self, *loops: ir.For) -> Bounds:
        inside = self
        for loop in loops:
            inside = inside.bind(loop.var, loop.domain.start, loop.domain.stop)
        return inside

    def over(self, axes: Iterable[ir.Axis]) -> Bounds:
        spans = {axis.var: (ir.as_index(0), axis.extent - 1) for axis in axes}
        return Bounds({**self._ranges, **spans}, self._facts)

    def assume(self, condition: ir.Expr) -> Bounds:
        gaps = (excess(part) for part in ir.conjuncts(condition))
        facts = tuple(gap for gap in gaps if gap is not None)
        return Bounds(self._ranges, self._facts + facts) if facts else self

    def given(self, condition: ir.Expr, can_test: Callable[[ir.Expr], bool]) -> Bounds:
        """Where the condition holds, apart from what it says of memory or of what `can_test`."""
        bounds = self
        for part in lazy_conjuncts(condition):
            if not (can_test(part) or ir.loads(part)):
                for gap in bounds._gaps_within(part):
                    bounds = bounds.assume(ir.less(gap, 1))
        return bounds

    def _gaps_within(self, condition: ir.Expr) -> list[ir.Expr]:
        match condition:
            case ir.Prim("ne", (a, b)) if a.dtype is ir.INDEX:  # it may rule out one end of a range
                return [gap + 1 for gap in (a - b, b - a) if self.at_most(gap, 0)]
        return gaps_of(condition)

    @property
    def variables(self) -> tuple[ir.Var, ...]:
        """Those that have ranges, outermost first."""
        return tuple(self._ranges)

    @property
    def gaps(self) -> list[ir.Expr]:
        """All that is known, as indices that are at most 0."""
        ends = [(first - var, var - last) for var, (first, last) in self._ranges.items()]
        return [*[gap for pair in ends for gap in pair], *self._facts]

    def high(self, value: ir.Expr) -> int | None:
        """A number that the index can't exceed."""
        candidates = [self._high(value)]
        if not self._facts or isinstance(value, ir.Const):
            return candidates[0]
        for fact in self._facts:
            atom, weight = max(index.split_terms(fact)[0], key=self._term_rank, default=(None, 1))
            times = dict(index.split_terms(value)[0]).get(atom, 0) // weight if atom else 0
            if times > 0:
                candidates.append(self._high(value - fact * times))
        return _least(candidates)

    def low(self, value: ir.Expr) -> int | None:
        bound = self.high(-value)
        return None if bound is None else -bound

    def at_most(self, a: index.Index, b: index.Index) -> bool:
        """Whether `a <= b` is certain."""
        gap = index.add(a, b, -1)
        attempts = (self._high, self.high) if self._facts else (self._high,)
        return any((bound := high(gap)) is not None and bound <= 0 for high in attempts)

    def within(self, value: ir.Expr, limit: index.Index) -> bool:
        return self.at_most(0, value) and self.at_most(value + 1, limit)

    def precondition(self, gaps: Iterable[ir.Expr], can_test: Callable[[ir.Expr], bool]) -> ir.Expr:
        """What the values that `can_test` must be for these indices all to be at most 0."""
        from einloom.analysis.preconditions import Preconditions

        return Preconditions(self, can_test).of(*gaps)

    @property
    def inequalities(self) -> Inequalities:
        """The same as a system, which can be projected, and which proves more in more time."""
        return Inequalities().given(self.gaps)

    def intervals(self, stated: Mapping[ir.Expr, Interval] | None = None) -> Intervals:
        """Numeric limits for integers of any type. They hold although arithmetic may wrap."""
        intervals = Intervals(stated)
        for var, (first, last) in self._ranges.items():
            intervals.state(var, intervals(first)[0], intervals(last)[1])
        return intervals

    def fits(self, value: ir.Expr, dtype: ir.DType) -> bool:
        """Whether a cast to that integer type is sure to lose nothing."""
        return value.dtype.is_integer and dtype.is_integer and self.intervals().fits(value, dtype)

    def _rank(self, atom: ir.Expr) -> tuple[int, int, int]:
        if not self._nesting:
            self._nesting = {var: level for level, var in enumerate(self._ranges, 1)}
        if isinstance(atom, ir.Var):
            return self._nesting.get(atom, 0), 1, atom.serial
        nesting = max([self._nesting.get(var, 0) for var in atom.variables], default=0)
        return nesting, atom.depth, atom.serial

    def _term_rank(self, term: tuple[ir.Expr, int]) -> tuple[int, int, int]:
        return self._rank(term[0])

    def _high(self, value: ir.Expr) -> int | None:
        if isinstance(value, ir.Const):
            return int(value.value)
        if value not in self._highs:
            self._highs[value] = self._eliminate_innermost(value)
        return self._highs[value]

    def _eliminate_innermost(self, value: ir.Expr) -> int | None:
        """Replaces one atom by its bound. Inner ones go first, as their bounds use outer ones."""
        found = atoms(value)
        atom = found[0] if len(found) == 1 else max(found, key=self._rank)
        weight = ir.coefficient(value, atom)
        if atom in atoms(weight):
            return None
        rising = (fall := self._high(-weight)) is not None and fall <= 0
        if not rising and ((rise := self._high(weight)) is None or rise > 0):
            return None
        rest = value - weight * atom
        match atom:
            case ir.Prim("min" | "max" as op, choices) if all(map(is_index, choices)):
                each = [self._high(rest + weight * choice) for choice in choices]
                if rising == (op == "min"):
                    return _least(each)
                return None if None in each else max(bound for bound in each if bound is not None)
            case ir.Prim("floordiv", (x, ir.Const(d))) if d > 0 and is_index(x):
                scaled = self._high(rest * d + weight * (x if rising else x - (d - 1)))
                edge = self.high(x if rising else -x)
                alone = None if edge is None else (edge if rising else -edge) // d
                return _least(
                    [
                        None if scaled is None else scaled // d,
                        None if alone is None else self._high(rest + weight * alone),
                    ]
                )
        bound = self._span(atom)[rising]
        return None if bound is None else self._high(rest + weight * bound)

    def _span(self, atom: ir.Expr) -> tuple[index.Index | None, index.Index | None]:
        """The least and greatest values of an atom."""
        match atom:
            case ir.Var():
                return self._ranges.get(atom) or (atom.low, atom.high)
            case ir.Prim("mod", (_, divisor)) if self.at_most(1, divisor):
                return 0, divisor - 1
            case ir.Prim("floordiv", (x, d)) if self.at_most(0, x) and self.at_most(0, d):
                top = self._high(x)
                return 0, None if top is None else top // max(self.low(d) or 1, 1)
            case ir.Checked(limit=limit):
                return 0, limit - 1
            case ir.Coordinate(tensor, path):
                return 0, tensor.level_extents[len(path)] - 1
        return None, None

    def simplify(self, expr: ir.Expr) -> ir.Expr:
        if expr not in self._simplified:
            simpler = ir.map_operands(expr, self.simplify)
            match expr, simpler:
                case ir.Prim("floordiv"), ir.Linear():  # the terms that divide have left a new one
                    simpler = ir.map_operands(simpler, self.simplify)
            self._simplified[expr] = self._decide(simpler)
        return self._simplified[expr]

    def _decide(self, expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Var() if expr in self._ranges:
                first, last = self._ranges[expr]
                return self.simplify(first) if first is last else expr
            case ir.Linear():
                return recombine(expr)
            case ir.Prim("lt" | "le") if (gap := excess(expr)) is not None:
                if self.at_most(gap, 0):
                    return ir.TRUE
                return ir.FALSE if self.at_most(1, gap) else expr
            case ir.Prim("min" | "max" as op, (a, b)) if is_index(a) and is_index(b):
                for smaller, larger in ((a, b), (b, a)):
                    if self.at_most(smaller, larger):
                        return smaller if op == "min" else larger
            case ir.Prim("floordiv" | "mod" as op, (x, d)) if is_index(x) and is_index(d):
                return self._divide(x, d)[op == "mod"]
        return expr

    def _divide(self, x: ir.Expr, d: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """Quotient and remainder, without the terms that are too small to carry."""
        terms, offset = index.split_terms(x)
        divisor = ir.constant(d)
        if divisor is None:
            quotient = exact_quotient(x, d)
            if self.within(x - quotient * d, d):
                return quotient, x - quotient * d
        elif divisor > 0:
            for unit in sorted({divisor, *(math.gcd(divisor, w) for _, w in terms)} - {1})[::-1]:
                small = index.from_terms({a: w for a, w in terms if w % unit}, offset % unit)
                if self.within(small, unit):
                    coarse, steps = (x - small) // unit, divisor // unit
                    return coarse // steps, coarse % steps * unit + small
        return x // d, x % d


def at_extreme(gap: ir.Expr, loops: Iterable[ir.For], *, greatest: bool) -> ir.Expr | None:
    """The least or greatest value of `gap` over `loops`, given outermost first, if it is linear."""
    for loop in reversed(list(loops)):
        if loop.var not in gap.variables:
            continue
        slope = ir.coefficient(gap, loop.var)
        linear = loop.var not in (gap - slope * loop.var).variables | slope.variables
        if not (linear and isinstance(loop.domain, ir.Range)):
            return None
        rises = Bounds().at_most(0, slope)
        if not rises and not Bounds().at_most(slope, 0):
            return None
        gap += slope * (
            (loop.domain.stop - 1 if greatest == rises else loop.domain.start) - loop.var
        )
    return gap


def atoms(value: ir.Expr) -> list[ir.Expr]:
    return [factor for term, _ in index.split_terms(value)[0] for factor in index.factors(term)]


def recombine(value: ir.Expr) -> ir.Expr:
    """Turns `x // d * d + x % d` back into `x`, so that fused loops walk memory in one step."""
    for atom in atoms(value):
        match atom:
            case ir.Prim("mod", (x, d)):
                quotient = x // d
                whole = value + ir.coefficient(value, atom) * (x - d * quotient - atom)
                if quotient in atoms(value) and quotient not in atoms(whole):
                    return recombine(whole)
    return value


def exact_quotient(x: ir.Expr, d: ir.Expr) -> ir.Expr:
    """The terms of `x` that are multiples of the symbolic `d`, divided by it."""
    terms, offset = index.split_terms(d)
    if offset or len(terms) != 1 or terms[0][1] != 1:
        return ir.as_index(0)
    for factor in atoms(d):
        x = ir.coefficient(x, factor)
    return x


def _least(bounds: list[int | None]) -> int | None:
    return min([bound for bound in bounds if bound is not None], default=None)
