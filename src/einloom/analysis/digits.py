"""The linear test of dependences: which loops must be equal when two accesses meet?

Equal elements give one equation for each index. An atom whose coefficient exceeds all that the
other terms can make up must be equal on both sides, as the leading digit of a number is.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from einloom import ir
from einloom.analysis.accesses import ANYWHERE, Access
from einloom.analysis.bounds import Bounds, atoms


class Meeting:
    """Two instances of accesses, supposed to touch one element. The second has primed loops."""

    def __init__(self, first: Access, second: Access, outer: Bounds) -> None:
        self.first, self.second, self.outer = first, second, outer
        self.primed = {loop.var: ir.Var(f"{loop.var.name}'") for loop in second.site.loops}
        self.prime = ir.substituter(dict(self.primed.items()))
        pairs = zip(first.element.indices, second.element.indices, strict=True)
        self.pairs = [(a, b) for a, b in pairs if ANYWHERE not in (a, b)]
        self.equal: set[ir.Expr] = set()
        self.zeros: list[ir.Expr] = []

    @cached_property
    def bounds(self) -> Bounds:
        bounds = self.outer.enter(*self.first.site.loops)
        for loop in self.second.site.loops:
            header = ir.map_own_exprs(replace(loop, var=self.primed[loop.var]), self.prime)
            assert isinstance(header, ir.For)
            bounds = bounds.enter(header)
        return bounds.assume(self.first.guard).assume(self.prime(self.second.guard))

    def is_impossible(self) -> bool:
        gaps = (a - self.prime(b) for a, b in self.pairs)
        return any(self.bounds.at_most(1, gap) or self.bounds.at_most(gap, -1) for gap in gaps)

    def equal_loops(self) -> Iterator[set[ir.Var]]:
        """Ever larger sets of the loops that both stand in, so that a caller can stop early."""
        shared = [loop for loop in self.first.site.loops if loop.var in self.primed]
        plain = [a for a, b in self.pairs if a is b and a in self.primed]
        yield {loop.var for loop in shared if loop.var in plain}
        self.zeros = [a - self.prime(b) for a, b in self.pairs]
        while pending := [loop for loop in shared if loop.var not in self.equal]:
            single = filter(None, map(self._if_single, pending))
            if (atom := self._next_equal_atom() or next(single, None)) is None:
                return
            self._learn(atom)
            yield {loop.var for loop in shared if loop.var in self.equal}

    def _if_single(self, loop: ir.For) -> ir.Var | None:
        match loop.domain:
            case ir.Range(start, extent=extent) if all(map(self._known, start.variables)):
                return loop.var if self.bounds.at_most(extent, 1) else None
        return None

    def _next_equal_atom(self) -> ir.Expr | None:
        for zero in self.zeros:
            for atom in atoms(zero):
                twin = self.prime(atom)
                if twin is atom or atom in self.equal:
                    continue
                if all(map(self._known, atom.variables)):
                    return atom
                weight = ir.coefficient(zero, atom)
                rest = zero - weight * (atom - twin)
                size = weight if self.bounds.at_most(0, weight) else -weight
                if self.bounds.at_most(rest + 1, size) and self.bounds.at_most(1 - rest, size):
                    return atom
        return None

    def _learn(self, atom: ir.Expr) -> None:
        self.equal.add(atom)
        implied = [x - self.prime(x) for known in self.equal for x in self._implied(known)]
        implied += self._undivided(atom)
        same = {self.prime(known): known for known in self.equal}
        merged = (_replace_atoms(zero, same) for zero in self.zeros + implied)
        self.zeros = [zero for zero in dict.fromkeys(merged) if not isinstance(zero, ir.Const)]

    def _undivided(self, atom: ir.Expr) -> Iterator[ir.Expr]:
        """With `x % d` equal, an equation in `x // d` and other terms is also one in `x`."""
        match atom:
            case ir.Prim("mod", (x, ir.Const(d))) if d > 0:
                quotient = x // d
                nothing = x - self.prime(x) - (quotient - self.prime(quotient)) * d
                for zero in self.zeros:
                    if weight := ir.constant(ir.coefficient(zero, quotient)):
                        yield zero * d + nothing * weight

    def _known(self, expr: ir.Expr) -> bool:
        return all(a in self.equal or self.prime(a) is a for a in atoms(expr))

    def _implied(self, atom: ir.Expr) -> Iterator[ir.Expr]:
        """Other indices that are equal on both sides, given that `atom` is."""
        match atom:
            case ir.Prim("mod", (x, d)) if self._known(d) and self._known(x // d):
                yield x
            case ir.Coordinate(tensor, path, position) if all(map(self._known, path)):
                assert tensor.format is not None
                # Unchecked input may repeat an entry, but a sparse output's pattern is checked.
                checked = tensor.structure.trusted or self.first.tensor.is_sparse
                if checked and tensor.format.tree[len(path)].unique:
                    yield position
                    yield from (p.position for p in path if isinstance(p, ir.Coordinate))


def _replace_atoms(value: ir.Expr, same: dict[ir.Expr, ir.Expr]) -> ir.Expr:
    """Unlike substitution this doesn't look inside atoms, so the others still match their twins."""
    if isinstance(value, ir.Linear | ir.Product):
        return ir.map_operands(value, lambda operand: _replace_atoms(operand, same))
    return same.get(value, value)
