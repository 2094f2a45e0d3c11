"""The one legality check: which loops can two accesses to the same element differ in?

Equal elements give one equation for each index. An atom whose coefficient exceeds all that the
other terms can make up must be equal on both sides, as the leading digit of a number is. What
can't be shown equal this way counts as a conflict.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from einloom import ir
from einloom.analysis.accesses import Access, accesses
from einloom.analysis.bounds import Bounds, atoms

_ANYWHERE = ir.Var("anywhere")


@dataclass(frozen=True)
class Conflict:
    """Two accesses that may meet at one element from different iterations of `loops`."""

    write: Access
    other: Access
    loops: tuple[ir.Var, ...]

    @property
    def reducer(self) -> ir.Reducer | None:
        """Set when both fold into the element in the same way, so that their order is free."""
        return self.write.reducer if self.write.reducer is self.other.reducer else None


def conflicts(outer: Sequence[ir.For], band: Sequence[ir.For]) -> Iterator[Conflict]:
    """Those among the iterations of the perfect nest `band`, within one iteration of `outer`."""
    bounds = Bounds()
    for loop in outer:
        bounds = bounds.enter(loop)
    body = band[-1].body
    stable = _stabiliser(body)
    found = [replace(a, element=stable(a.element), loops=(*band, *a.loops)) for a in accesses(body)]
    for position, write in enumerate(found):
        for other_position, other in enumerate(found):
            seen = other.writes and other_position < position
            if write.writes and other.element.tensor is write.element.tensor and not seen:
                differing = _Meeting(write, other, bounds).differing([loop.var for loop in band])
                if differing:
                    yield Conflict(write, other, differing)


def _stabiliser(body: ir.Body) -> Callable[[ir.Load], ir.Load]:
    """Replaces each index that the loops alone don't fix by `_ANYWHERE`."""
    changing = set(ir.written_tensors(body))
    named = {stmt.var for stmt in ir.statements(body) if isinstance(stmt, ir.Let)}

    def stable(index: ir.Expr) -> ir.Expr:
        fixed = named.isdisjoint(index.variables) and changing.isdisjoint(ir.tensors_in(index))
        return index if fixed else _ANYWHERE

    return lambda element: ir.Load(element.tensor, tuple(map(stable, element.indices)))


class _Meeting:
    """Two instances of accesses, supposed to touch one element. The second has primed loops."""

    def __init__(self, first: Access, second: Access, bounds: Bounds) -> None:
        self.first, self.second = first, second
        self.primed = {loop.var: ir.Var(f"{loop.var.name}'") for loop in second.loops}
        self.prime = ir.substituter(dict(self.primed.items()))
        for loop in first.loops:
            bounds = bounds.enter(loop)
        for loop in second.loops:
            header = ir.map_own_exprs(replace(loop, var=self.primed[loop.var]), self.prime)
            assert isinstance(header, ir.For)
            bounds = bounds.enter(header)
        self.bounds = bounds.assume(first.guard).assume(self.prime(second.guard))
        self.equal: set[ir.Expr] = set()
        self.zeros: list[ir.Expr] = []

    def differing(self, band: list[ir.Var]) -> tuple[ir.Var, ...]:
        pairs = zip(self.first.element.indices, self.second.element.indices, strict=True)
        self.zeros = [a - self.prime(b) for a, b in pairs if _ANYWHERE not in (a, b)]
        if any(self.bounds.at_most(1, z) or self.bounds.at_most(z, -1) for z in self.zeros):
            return ()
        while not self.equal.issuperset(band) and (atom := self._next_equal_atom()) is not None:
            self._learn(atom)
        single = {
            loop.var
            for loop in self.first.loops
            if isinstance(loop.domain, ir.Range) and self.bounds.at_most(loop.domain.extent, 1)
        }
        return tuple(var for var in band if var not in self.equal and var not in single)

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
        same = {self.prime(known): known for known in self.equal}
        merged = (_replace_atoms(zero, same) for zero in self.zeros + implied)
        self.zeros = [zero for zero in dict.fromkeys(merged) if not isinstance(zero, ir.Const)]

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
                checked = tensor.structure.trusted or self.first.element.tensor.is_sparse
                if checked and tensor.format.tree[len(path)].unique:
                    yield position
                    yield from (p.position for p in path if isinstance(p, ir.Coordinate))


def _replace_atoms(value: ir.Expr, same: dict[ir.Expr, ir.Expr]) -> ir.Expr:
    """Unlike substitution this doesn't look inside atoms, so the others still match their twins."""
    if isinstance(value, ir.Linear | ir.Product):
        return ir.map_operands(value, lambda operand: _replace_atoms(operand, same))
    return same.get(value, value)
