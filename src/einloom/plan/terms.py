"""An op read as a sum of products, through the contractions that feed it."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from einloom import ir
from einloom.ir.records import record
from einloom.plan.conditions import requirement, structural, tidy
from einloom.plan.patterns import stores_exactly
from einloom.plan.program import axes_of, is_plain, nth_axis, placed_at, start_value, variables

# Limits on one region, which keep the time to plan a long program linear.
_MAX_MERGED = 7
_MAX_NODES = 64
_MAX_TERMS = 8


@record
class Term:
    """The product of `factors`, added up over `summed` at the points that `where` admits."""

    factors: tuple[ir.Expr, ...] = ()
    where: ir.Expr = ir.TRUE
    summed: tuple[ir.Axis, ...] = ()
    # Entries of merged ops. The term stands in for them, so it needn't ask if they are stored.
    replaces: tuple[ir.Expr, ...] = ()
    skips_zeros: bool = False  # where a merged sum has no items, and the source reads a zero
    must_be_finite: tuple[ir.Expr, ...] = ()  # the factors that the source multiplies those by

    @property
    def is_scaled(self) -> bool:
        """Whether it has a divisor, or a factor that none of its sums varies."""
        summed = variables(self.summed)
        return any(
            (isinstance(factor, ir.Prim) and factor.op == "div")
            or (factor.variables.isdisjoint(summed) and factor is not ir.const(-1, factor.dtype))
            for factor in self.factors
        )

    def mapped(self, change: Callable[[ir.Expr], ir.Expr]) -> "Term":
        return replace(self, factors=tuple(map(change, self.factors)))

    def __mul__(self, other: "Term") -> "Term":
        meeting_zeros = other.factors * self.skips_zeros + self.factors * other.skips_zeros
        return Term(
            self.factors + other.factors,
            ir.all_of([self.where, other.where]),
            self.summed + other.summed,
            self.replaces + other.replaces,
            self.skips_zeros or other.skips_zeros,
            self.must_be_finite + other.must_be_finite + meeting_zeros,
        )


def is_sum(op: ir.Generic) -> bool:
    """Whether `op` adds up from zero, if at all, and only patterns limit where."""
    return (
        len(op.outs) == 1
        and (op.reducer is None or op.reducer.name == "add")
        and structural(op.where) is op.where
        and all(ir.constant(axis.extent) != 0 for axis in op.axes)
        and is_plain(op)
        and start_value(op) is ir.const(0, op.outs[0].tensor.dtype)
    )


@dataclass
class Expansion:
    """A cast of integers is never opened up, so they wrap around as they did."""

    producers: Mapping[ir.Tensor, ir.Generic]  # that may be merged
    distribute: bool
    exact: bool  # the result is sparse, so the set of points that are reached must not change
    merged: dict[ir.Tensor, ir.Generic] = field(default_factory=dict)
    # Whether the terms may cancel where the source takes an exact difference, or squares a sum.
    cancels: bool = False
    regroups: bool = False  # whether a term multiplies its factors in other pairs than the source
    _nodes: int = 0

    def terms(self, op: ir.Generic) -> list[Term]:
        whole = Term((), op.where, axes_of(op, "reduce"))
        if whole.summed:  # its own factors are free, as summing many at once would never end
            nodes = ir.subexprs(op.values[0])
            self._nodes -= 3 * sum(isinstance(x, ir.Prim) and x.op == "mul" for x in nodes)
        return _collected([_finished(whole * t) for t in self._expand(op.values[0], op.where)])

    def _expand(self, value: ir.Expr, given: ir.Expr) -> list[Term]:
        self._nodes += 1
        terms = self._open(value, given) if self._nodes <= _MAX_NODES else []
        return terms if 0 < len(terms) <= _MAX_TERMS else [Term((value,))]

    def _open(self, value: ir.Expr, given: ir.Expr) -> list[Term]:
        def times(factor: Term, operand: ir.Expr) -> list[Term]:
            return [term * factor for term in self._expand(operand, given)]

        def through(change: Callable[[ir.Expr], ir.Expr], operand: ir.Expr) -> list[Term]:
            """A function that keeps sums and products goes to the factors, to free a sum."""
            terms = self._expand(operand, given)
            return [term.mapped(change) for term in terms] if any(t.summed for t in terms) else []

        match value:
            case ir.Cast(a) if _adds_precision(a.dtype, value.dtype):
                return through(lambda factor: ir.cast(factor, value.dtype), a)
            case ir.Prim("conj", (a,)):
                return through(lambda factor: ir.prim("conj", factor), a)
            case ir.Prim("mul", (a, b)):
                left, right = self._expand(a, given), self._expand(b, given)
                self.cancels |= len(left) > 1 and len(right) > 1
                # Factors are multiplied from the left, so a lone one may as well come last.
                pairs = [sorted((x, y), key=lambda t: -len(t.factors)) for x in left for y in right]
                self.regroups |= any(len(second.factors) > 1 for _, second in pairs)
                return [first * second for first, second in pairs]
            case ir.Prim("div", (a, b)) if value.dtype.is_inexact:
                return times(Term((ir.prim("div", ir.const(1, value.dtype), b),)), a)
            case ir.Prim("neg", (a,)):
                return times(Term((ir.const(-1, value.dtype),)), a)
            case ir.Prim("add" | "sub" as name, (a, b)) if self.distribute:
                right_side = b if name == "add" else ir.prim("neg", b)
                both = self._expand(a, given) + self._expand(right_side, given)
                # A sum's own rounding is as large as any that multiplying it out can add.
                self.cancels |= sum(not term.summed for term in both) > 1
                return list(map(_on_entries, both))
            case ir.If(test, then, ir.Const(0)) if not self.exact and structural(test) is test:
                return times(Term(where=test), then)
            case ir.Load(tensor) if tensor in self.producers:
                return self._merge(value, given)
        return []

    def _merge(self, load: ir.Load, given: ir.Expr) -> list[Term]:
        op, entry = self.producers[load.tensor], requirement(load)
        if len(self.merged) >= _MAX_MERGED or not (op.reducer or self.distribute) or not is_sum(op):
            return []
        if self.exact and not (entry in ir.conjuncts(given) and stores_exactly(op)):
            return []
        before, self.merged = self.merged, {**self.merged, load.tensor: op}
        # Each use of a sum has variables of its own.
        fresh = {axis.var: replace(axis, var=replace(axis.var)) for axis in axes_of(op, "reduce")}
        point = placed_at(op, load.indices) | {old: axis.var for old, axis in fresh.items()}
        move = ir.substituter(point)
        outer = Term((), move(op.where), tuple(fresh.values()), (entry,))
        terms = [outer * term for term in self._expand(move(op.values[0]), outer.where)]
        if any(term.summed for term in terms):
            self.cancels |= load.tensor in before
            reads_zeros = op.where is not ir.TRUE and entry not in ir.conjuncts(given)
            return [replace(term, skips_zeros=True) for term in terms] if reads_zeros else terms
        self.merged = before  # a map was stored for a reason, unless there is a sum behind it
        return []


def _collected(terms: list[Term]) -> list[Term]:
    """Like terms, such as the two in the middle of a square, become one."""
    like: dict[Hashable, list[Term]] = {}
    for term in terms:
        anonymous = ir.substituter({axis.var: nth_axis(n) for n, axis in enumerate(term.summed)})
        factors = frozenset(Counter(map(anonymous, term.factors)).items())
        conditions = frozenset(ir.conjuncts(anonymous(term.where)))
        like.setdefault((factors, conditions, *[a.extent for a in term.summed]), []).append(term)
    return [
        first * Term((ir.const(1 + len(others), first.factors[0].dtype),)) if others else first
        for first, *others in like.values()
    ]


def _adds_precision(old: ir.DType, new: ir.DType) -> bool:
    return old.is_inexact and np.can_cast(old.numpy, new.numpy)


def _on_entries(term: Term) -> Term:
    """One side of a union only matters where its own sparse factors have entries."""
    return term * Term(where=ir.all_of(map(requirement, term.factors)))


def _finished(term: Term) -> Term:
    stood_in: dict[ir.Expr, ir.Expr] = {
        entry: ir.TRUE for entry in term.replaces if entry is not ir.TRUE
    }
    where = tidy(ir.substitute(term.where, stood_in))
    used = where.variables.union(*(factor.variables for factor in term.factors))
    # Adding up something that doesn't change is a multiplication.
    dtype = term.factors[0].dtype
    counts = tuple(ir.cast(axis.extent, dtype) for axis in term.summed if axis.var not in used)
    summed = tuple(axis for axis in term.summed if axis.var in used)
    doubtful = (x for x in term.must_be_finite if x.dtype.is_inexact and not _is_finite(x))
    return Term(term.factors + counts, where, summed, must_be_finite=(*dict.fromkeys(doubtful),))


def _is_finite(factor: ir.Expr) -> bool:
    return isinstance(factor, ir.Const) and bool(np.isfinite(factor.value))
