"""The points that some indices sweep as loops run, with the splits and fusions of those undone.

Two loops that only appear as `a * n + b` become one again, and a loop that appears as `f // n` and
`f % n` becomes two. If a box was swept, each index is then one variable with bounds of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import permutations

from einloom import ir
from einloom.analysis.bounds import Bounds, atoms, exact_quotient
from einloom.analysis.conditions import gaps_of
from einloom.ir.index import is_index, split_terms

_ZERO = ir.as_index(0)


class Sweep:
    def __init__(
        self, indices: Sequence[ir.Expr], loops: Sequence[ir.For], guard: ir.Expr, outer: Bounds
    ) -> None:
        self.outer = outer
        self.variables = [loop.var for loop in loops]  # outermost first
        self.exact = all(isinstance(loop.domain, ir.Range) for loop in loops)
        self.repeats = False  # two loops were joined whose tiles overlap
        # The loops' own variables, in terms of the present ones.
        self.origin: dict[ir.Expr, ir.Expr] = {}
        self.gaps: list[ir.Expr] = []  # each is at most 0
        inside = outer
        for loop in loops:
            start, stop = loop.domain.start, loop.domain.stop
            start, stop = (ir.substitute(end, self.origin) for end in (start, stop))
            extent = inside.simplify(stop - start)
            if ir.constant(extent) == 1:
                self.origin[loop.var] = start
                self.variables.remove(loop.var)
            else:
                self.origin[loop.var] = start + loop.var
                self.gaps += [-loop.var, *(loop.var - end + 1 for end in _alternatives(extent))]
                inside = inside.bind(loop.var, 0, extent)
        shifted = ir.substituter(self.origin)
        self.indices = [inside.simplify(shifted(index)) for index in indices]
        self.conditions: list[ir.Expr] = []  # the rest of the guard
        for part in ir.conjuncts(inside.simplify(shifted(guard))):
            gaps = gaps_of(part) if self.moves(part) else []
            self.gaps += gaps
            self.conditions += [] if gaps else [part]
        while self._join() or self._divide():
            pass

    def moves(self, expr: ir.Expr) -> bool:
        return not expr.variables.isdisjoint(self.variables)

    def limits(self, var: ir.Var, upper: bool) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        """Each gap that bounds the variable on that side, and the inclusive bound that it gives."""
        for gap in self.gaps:
            slope = ir.constant(ir.coefficient(gap, var)) if var in gap.variables else None
            if slope and (slope > 0) == upper and var not in (rest := gap - var * slope).variables:
                yield gap, (-rest) // slope if upper else ir.ceildiv(rest, -slope)

    def _extent(self, var: ir.Var) -> tuple[ir.Expr, list[ir.Expr]] | None:
        """The least extent of a variable that starts at 0, and the gaps that say no more."""
        if -var not in self.gaps:
            return None
        lasts = {gap: last for gap, last in self.limits(var, True) if not self.moves(last)}
        for last in sorted(lasts.values(), key=lambda each: each.depth):
            if not any(self.outer.at_most(other + 1, last) for other in lasts.values()):
                weaker = [gap for gap in lasts if self.outer.at_most(last, lasts[gap])]
                tighter = [other for other in lasts.values() if self.outer.at_most(other, last)]
                if all(self.outer.at_most(last, other) for other in tighter):
                    return last + 1, [-var, *weaker]
        return None

    def _join(self) -> bool:
        uses = {var: [i for i in self.indices if var in i.variables] for var in self.variables}
        for tile, cell in permutations(self.variables, 2):
            if uses[tile] and uses[tile] == uses[cell] and (found := self._extent(cell)):
                extent, spent = found
                step = ir.coefficient(uses[tile][0], tile)
                if self._try_join(tile, cell, extent, extent, spent):
                    return True
                overlaps = self.outer.at_most(1, step) and self.outer.at_most(step + 1, extent)
                overlaps = overlaps and self.is_never_empty(tile)
                if overlaps and self._try_join(tile, cell, step, extent, spent):
                    self.repeats = True
                    return True
        return False

    def _try_join(
        self, tile: ir.Var, cell: ir.Var, step: ir.Expr, extent: ir.Expr, spent: list[ir.Expr]
    ) -> bool:
        whole = ir.Var(cell.name)
        rewrite = ir.substituter({cell: whole - tile * step})
        if any(tile in rewrite(expr).variables for expr in (*self.indices, *self.conditions)):
            return False
        gaps, spent = [], list(spent)
        for upper in (False, True):
            for gap, bound in self.limits(tile, upper):
                if cell not in gap.variables:
                    spent.append(gap)
                    gaps.append(
                        whole - bound * step - extent + 1 if upper else bound * step - whole
                    )
        gaps += [rewrite(gap) for gap in self.gaps if gap not in spent]
        if any(tile in gap.variables for gap in gaps) or not self.outer.at_most(0, step):
            return False
        origin = ir.substituter({tile: whole // step, cell: whole % step})
        first, last = sorted([tile, cell], key=self.variables.index)
        self.variables[self.variables.index(last)] = whole
        self.variables.remove(first)
        self._rewrite(rewrite, origin, gaps)
        return True

    def _divide(self) -> bool:
        for node in ir.subexprs(*self.indices):
            match node:
                case ir.Prim("floordiv" | "mod", (x, size)) if not self.moves(size):
                    shift = split_terms(x)[1]
                    var = x - shift
                    plain = isinstance(var, ir.Var) and self.moves(var) and shift >= 0
                    if plain and self.outer.at_most(0, size) and self._try_divide(x, size):
                        return True
        return False

    def _try_divide(self, whole: ir.Expr, size: ir.Expr) -> bool:
        (var,) = whole.variables
        if not (found := self._extent(var)):
            return False
        row, column, shift = ir.Var(var.name), ir.Var(var.name), whole - var
        extent, gaps = found[0] + shift, [gap for gap in self.gaps if gap not in found[1]]
        rows = extent // size if isinstance(size, ir.Const) else exact_quotient(extent, size)
        if rows * size is not extent:
            rows, gaps = ir.ceildiv(extent, size), [*gaps, whole - extent + 1]
        gaps += [] if shift is _ZERO else [-var]
        bounds = self.outer.bind(row, 0, rows).bind(column, 0, size)
        value = ir.substituter(
            {var: row * size + column - shift, whole // size: row, whole % size: column}
        )

        def rewrite(expr: ir.Expr) -> ir.Expr:
            return bounds.simplify(value(expr))

        place = self.variables.index(var)
        self.variables[place : place + 1] = row, column
        gaps = [*map(rewrite, gaps), -row, row - rows + 1, -column, column - size + 1]
        self._rewrite(rewrite, value, gaps)
        return True

    def _rewrite(
        self, rewrite: Callable[[ir.Expr], ir.Expr], origin: ir.ExprMap, gaps: list[ir.Expr]
    ) -> None:
        self.indices = list(map(rewrite, self.indices))
        self.conditions = list(map(rewrite, self.conditions))
        self.origin = {var: origin(value) for var, value in self.origin.items()}
        self.gaps = list(dict.fromkeys(gaps))

    def is_never_empty(self, var: ir.Var) -> bool:
        firsts, lasts = ([bound for _, bound in self.limits(var, up)] for up in (False, True))
        return all(self.outer.at_most(first, last) for first in firsts for last in lasts)

    def extremes(self, value: ir.Expr, upper: bool) -> list[ir.Expr]:
        """Inclusive bounds on that side of `value` that hold in every iteration."""
        moving = [atom for atom in atoms(value) if self.moves(atom)]
        if not moving:
            return [value]
        atom = max(moving, key=lambda each: (self._level(each), each.depth))
        weight = ir.coefficient(value, atom)
        rising = self.outer.at_most(0, weight)
        if self.moves(weight) or not (rising or self.outer.at_most(weight, 0)):
            return []
        bounds = self._atom_extremes(atom, upper == rising)
        ends = (value + weight * (bound - atom) for bound in bounds)
        return list(dict.fromkeys(each for end in ends for each in self.extremes(end, upper)))

    def _level(self, expr: ir.Expr) -> int:
        return max([n for n, var in enumerate(self.variables) if var in expr.variables], default=-1)

    def _atom_extremes(self, atom: ir.Expr, upper: bool) -> list[ir.Expr]:
        match atom:
            case ir.Var():
                return [
                    b for _, b in self.limits(atom, upper) if self._level(b) < self._level(atom)
                ]
            case ir.Prim("floordiv", (x, d)) if not self.moves(d) and self.outer.at_most(1, d):
                return [end // d for end in self.extremes(x, upper)]
            case ir.Prim("mod", (_, d)) if not self.moves(d) and self.outer.at_most(1, d):
                return [d - 1 if upper else _ZERO]
            case ir.Prim("min" | "max" as op, (a, b)) if is_index(a) and is_index(b):
                ours, theirs = self.extremes(a, upper), self.extremes(b, upper)
                if upper == (op == "min"):
                    return ours + theirs
                return [ir.prim(op, x, y) for x in ours[:1] for y in theirs[:1]]
        return []

    def solutions(self) -> dict[ir.Var, tuple[int, int]] | None:
        """For each variable that an index gives away, which index that is and the sign it has."""
        solved: dict[ir.Var, tuple[int, int]] = {}
        for position, index in enumerate(self.indices):
            for var in index.variables.intersection(self.variables):
                sign = ir.constant(ir.coefficient(index, var))
                if sign not in (1, -1) or self.moves(index - var * sign):
                    return None
                solved.setdefault(var, (position, sign))
        return solved


def _alternatives(stop: ir.Expr) -> list[ir.Expr]:
    """The values of which `stop` is the least."""
    for atom in atoms(stop):
        match atom:
            case ir.Prim("min", args) if ir.constant(ir.coefficient(stop, atom)) == 1:
                return [each for arg in args for each in _alternatives(stop - atom + arg)]
    return [stop]
