"""MLIR's indices wrap at 64 bits and ours never do, so each becomes ours only where it can't."""

from collections.abc import Sequence
from functools import lru_cache, partial, reduce

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.formula import Formula
from einloom.ir.index import factors, split_terms

LONGEST_AXIS = 1 << 48  # of a dense argument; only an empty or a broadcast array can have more
_ROOMY = 1 << 61  # a few such numbers can be added up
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


class Magnitudes:
    """What one function knows of the sizes of its indices."""

    def __init__(self, params: Sequence[ir.Tensor | ir.Var]) -> None:
        dense = [p for p in params if isinstance(p, ir.Tensor) and not p.is_sparse]
        self.sizes = list(dict.fromkeys(n for p in dense for n in p.shape if n.variables))
        self._scalars = [p for p in params if isinstance(p, ir.Var) and p.dtype is ir.INDEX]
        self._sure, self._usual = (
            Bounds().intervals(dict.fromkeys(self.sizes, (0, most)))
            for most in (ir.INDEX.limits[1], LONGEST_AXIS)
        )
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
        if self._sure.fits(value, ir.INDEX):
            return True
        if any(bounds.within(value, top + 1) for top in (*self.sizes, *self._scalars)):
            return True
        self.needs_usual_sizes |= self._usual.fits(value, ir.INDEX)
        return self._usual.fits(value, ir.INDEX)
