"""MLIR's indices wrap at 64 bits and ours never do, so each becomes ours only where it can't."""

from collections.abc import Sequence
from functools import lru_cache, partial, reduce

from einloom import ir
from einloom.analysis import Bounds
from einloom.analysis.magnitudes import type_range
from einloom.ir.formula import Formula
from einloom.ir.index import factors, split_terms

Span = tuple[int, int]  # the least and the greatest value

LONGEST_AXIS = 1 << 48  # of a dense argument; only an empty or a broadcast array can have more
_ROOMY = 1 << 61  # a few such numbers can be added up
_WHOLE = type_range(ir.INDEX)
_MOST_FACTORS = 8  # of a polynomial that is worth multiplying out

RING: dict[str, Formula] = {
    "add": ir.index.add,
    "sub": lambda a, b: a - b,
    "mul": ir.index.multiply,
}


def is_short(value: ir.Expr) -> bool:
    return sum(len(factors(atom)) for atom, _ in split_terms(value)[0]) <= _MOST_FACTORS


@lru_cache(maxsize=256)
def polynomial(value: ir.Expr, depth: int = _MOST_FACTORS) -> ir.Expr:
    """What the value would be if it didn't wrap. They differ by a multiple of 2**64."""
    if not (isinstance(value, ir.Prim) and value.op in RING and depth):
        return value
    whole = RING[value.op](*[polynomial(arg, depth - 1) for arg in value.args])
    terms, offset = split_terms(whole)
    is_small = all(abs(n) < _ROOMY for n in (offset, *[weight for _, weight in terms]))
    return whole if is_small and is_short(whole) else value


def is_roomy(value: ir.Expr) -> ir.Expr:
    """The test at run time that the value is far from wrapping, whatever its terms cancel."""
    terms, offset = split_terms(value)
    total: ir.Expr = ir.const(abs(offset), ir.FLOAT64)
    for term, weight in terms:
        parts = [ir.cast(part, ir.FLOAT64) for part in (*factors(term), ir.as_index(weight))]
        total = ir.prim("add", total, ir.prim("abs", reduce(partial(ir.prim, "mul"), parts)))
    return ir.prim("lt", total, ir.const(_ROOMY, ir.FLOAT64))


class Spans:
    """Interval arithmetic on indices, given that the dense arguments' sizes are up to `longest`."""

    def __init__(self, sizes: Sequence[ir.Expr], longest: int) -> None:
        self._stated: dict[ir.Expr, Span] = dict.fromkeys(sizes, (0, longest))
        self._known: dict[ir.Expr, Span] = {}

    def state(self, term: ir.Expr, low: int, high: int) -> None:
        old = self(term)
        self._stated[term] = max(low, old[0]), min(high, old[1])
        self._known.clear()

    def __call__(self, value: ir.Expr) -> Span:
        if value not in self._known:
            self._known[value] = self._stated.get(value) or self._of(value)
        return self._known[value]

    def _of(self, value: ir.Expr) -> Span:
        match value:
            case ir.Const(number):
                return int(number), int(number)
            case ir.Linear(terms, offset):
                ends = [sorted(end * weight for end in self(atom)) for atom, weight in terms]
                return offset + sum(low for low, _ in ends), offset + sum(high for _, high in ends)
            case ir.Product(parts):
                return reduce(_product, map(self, parts))
        (low, high), (lowest, highest) = self._of_atom(value), type_range(value.dtype)
        return (low, high) if lowest <= low and high <= highest else (lowest, highest)

    def _of_atom(self, value: ir.Expr) -> Span:
        match value:
            case ir.Var(low=low, high=high):
                return _WHOLE[0] if low is None else low, _WHOLE[1] if high is None else high
            case ir.Cast(inner, _, False) if not inner.dtype.is_inexact:
                return self(inner)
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
        return type_range(value.dtype)


def _product(a: Span, b: Span) -> Span:
    corners = [x * y for x in a for y in b]
    return min(corners), max(corners)


class Magnitudes:
    """What one function knows of the sizes of its indices."""

    def __init__(self, params: Sequence[ir.Tensor | ir.Var]) -> None:
        dense = [p for p in params if isinstance(p, ir.Tensor) and not p.is_sparse]
        self.sizes = list(dict.fromkeys(n for p in dense for n in p.shape if n.variables))
        self._scalars = [p for p in params if isinstance(p, ir.Var) and p.dtype is ir.INDEX]
        self._sure, self._usual = Spans(self.sizes, _WHOLE[1]), Spans(self.sizes, LONGEST_AXIS)
        self.needs_usual_sizes = False  # so calls must be checked against LONGEST_AXIS

    def bind(self, var: ir.Var, first: ir.Expr, last: ir.Expr) -> None:
        for spans in (self._sure, self._usual):
            spans.state(var, spans(first)[0], spans(last)[1])

    def assume_roomy(self, value: ir.Expr) -> None:
        for spans in (self._sure, self._usual):
            for term, weight in split_terms(value)[0]:
                spans.state(term, -_ROOMY // abs(weight), _ROOMY // abs(weight))

    def fits(self, value: ir.Expr, bounds: Bounds) -> bool:
        """Whether the index is sure to lie in the range of an int64."""

        def is_inside(spans: Spans) -> bool:
            return _WHOLE[0] <= spans(value)[0] and spans(value)[1] <= _WHOLE[1]

        if is_inside(self._sure):
            return True
        if any(bounds.within(value, top + 1) for top in (*self.sizes, *self._scalars)):
            return True
        self.needs_usual_sizes |= is_inside(self._usual)
        return is_inside(self._usual)
