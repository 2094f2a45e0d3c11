"""Boxes of elements: those that accesses may touch, and those that a write is sure to fill."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import reduce

from einloom import ir
from einloom.analysis.accesses import ANYWHERE, Access
from einloom.analysis.bounds import Bounds
from einloom.analysis.cost import estimate
from einloom.analysis.sweep import Sweep
from einloom.ir.records import record

# A limit beyond this is only that of a size's type, and far from any real extent.
_MOST_SPARE = 1 << 16


@record
class Span:
    """From the greatest of `starts` up to the least of `stops`. With none, it has no end."""

    starts: tuple[ir.Expr, ...] = ()
    stops: tuple[ir.Expr, ...] = ()

    @staticmethod
    def below(stop: ir.Expr) -> Span:
        return Span((ir.as_index(0),), (stop,))

    def meet(self, other: Span, bounds: Bounds) -> Span:
        """The intersection, without the ends that others make needless."""
        starts = _least([-start for start in self.starts + other.starts], bounds)
        return Span(tuple(-start for start in starts), _least(self.stops + other.stops, bounds))

    def join(self, other: Span, bounds: Bounds) -> Span:
        """One that contains both."""

        def outer(ours: Sequence[ir.Expr], theirs: Sequence[ir.Expr], sign: int) -> list[ir.Expr]:
            pairs = [pair for a in ours for b in theirs for pair in ((a, b), (b, a))]
            return [b for a, b in pairs if bounds.at_most(a * sign, b * sign)]

        if self == other:
            return self
        starts, stops = outer(self.starts, other.starts, -1), outer(self.stops, other.stops, 1)
        return Span(tuple(starts), tuple(stops)).meet(Span(), bounds)

    def contains(self, other: Span, bounds: Bounds) -> bool:
        return all(any(bounds.at_most(a, b) for b in other.starts) for a in self.starts) and all(
            any(bounds.at_most(b, a) for b in other.stops) for a in self.stops
        )

    def frame(self, loops: Collection[ir.Var], bounds: Bounds | None = None) -> ir.Range:
        """A range around the span for a loop or a buffer: short, and alike in each iteration."""

        def steady(start: ir.Expr, stop: ir.Expr) -> ir.Range:
            varies = not (stop - start).variables.isdisjoint(loops)
            most = bounds.high(stop - start) if bounds and varies else None
            return ir.Range(start, stop if most is None or most > _MOST_SPARE else start + most)

        def merit(span: ir.Range) -> tuple[bool, bool, float]:
            varies = not span.extent.variables.isdisjoint(loops)
            return varies, not isinstance(span.extent, ir.Const), estimate(span.extent)

        plain = [ir.Range(start, stop) for start in self.starts for stop in self.stops]
        return min([*plain, *(steady(span.start, span.stop) for span in plain)], key=merit)

    def holds(self, value: ir.Expr) -> ir.Expr:
        above = [ir.prim("le", start, value) for start in self.starts]
        return ir.all_of([*above, *(ir.less(value, stop) for stop in self.stops)])


def _least(values: Iterable[ir.Expr], bounds: Bounds) -> tuple[ir.Expr, ...]:
    kept: list[ir.Expr] = []
    for value in dict.fromkeys(values):
        if not any(bounds.at_most(other, value) for other in kept):
            kept = [*(other for other in kept if not bounds.at_most(value, other)), value]
    return tuple(kept)


def hull(found: Sequence[Access], bounds: Bounds, depth: int = 0) -> list[Span]:
    """A box around all that these accesses to one tensor touch, as their loops from `depth` run.

    It never depends on the data, so it can be worked out anywhere, and may reach past the tensor.
    """
    boxes = [swept(a.element.indices, a.site.loops[depth:], a.guard, bounds) for a in found]
    return [reduce(lambda a, b: a.join(b, bounds), spans) for spans in zip(*boxes, strict=True)]


def swept(
    indices: Sequence[ir.Expr], loops: Sequence[ir.For], guard: ir.Expr, bounds: Bounds
) -> list[Span]:
    """A box around what the indices reach as the loops run."""
    sweep = Sweep(indices, loops, guard, bounds)
    return [_extremes(sweep, index) for index in sweep.indices]


def _extremes(sweep: Sweep, index: ir.Expr) -> Span:
    firsts, lasts = (filter(_is_plain, sweep.extremes(index, upper)) for upper in (False, True))
    return Span(tuple(firsts), tuple(last + 1 for last in lasts))


def _is_plain(index: ir.Expr) -> bool:
    return ANYWHERE not in index.variables and not ir.tensors_in(index)


def clipped(box: Sequence[Span], tensor: ir.Tensor, bounds: Bounds) -> list[Span]:
    return [s.meet(Span.below(size), bounds) for s, size in zip(box, tensor.shape, strict=True)]


@record
class Filled:
    """Exactly the points of `box` are reached if `condition` holds, and otherwise none."""

    box: list[Span]
    condition: ir.Expr
    once: bool  # no point is reached twice


def filled(
    indices: Sequence[ir.Expr], loops: Sequence[ir.For], guard: ir.Expr, bounds: Bounds
) -> Filled | None:
    """What the indices reach as the loops run, if that is a box."""
    sweep = Sweep(indices, loops, guard, bounds)
    solved = sweep.solutions()
    if solved is None or not sweep.exact or any(map(sweep.moves, sweep.conditions)):
        return None
    limits = [
        limit
        for var in sweep.variables
        for upper in (False, True)
        for limit in sweep.limits(var, upper)
        if not sweep.moves(limit[1])
    ]
    idle = [var for var in sweep.variables if var not in solved]
    if (
        {gap for gap, _ in limits} != set(sweep.gaps)
        or len(solved) != sum(map(sweep.moves, sweep.indices))
        or not all(map(_is_plain, [*sweep.indices, *sweep.gaps]))
        or not all(map(sweep.is_never_empty, idle))
    ):
        return None
    box = [_extremes(sweep, index).meet(Span(), bounds) for index in sweep.indices]
    single = all(any(bounds.at_most(last, 0) for _, last in sweep.limits(v, True)) for v in idle)
    return Filled(box, ir.all_of(sweep.conditions), single and not sweep.repeats)


def inverse(
    indices: Sequence[ir.Expr],
    loops: Sequence[ir.For],
    guard: ir.Expr,
    point: Sequence[ir.Expr],
    bounds: Bounds,
) -> tuple[dict[ir.Expr, ir.Expr], ir.Expr] | None:
    """The loops' values when the indices equal `point`, and whether they ever do.

    A loop that the indices don't fix is left out, and so is whatever bounds it.
    """
    sweep = Sweep(indices, loops, guard, bounds)
    solved = sweep.solutions()
    if solved is None or not sweep.exact or sweep.repeats:
        return None
    solve = ir.substituter(
        {v: v + (point[n] - sweep.indices[n]) * sign for v, (n, sign) in solved.items()}
    )
    tests = [ir.less(solve(gap), 1) for gap in sweep.gaps] + list(map(solve, sweep.conditions))
    for index, coordinate in zip(map(solve, sweep.indices), point, strict=True):
        tests += ir.conjuncts(Span((index,), (index + 1,)).holds(coordinate))
    values = {var: bounds.simplify(solve(value)) for var, value in sweep.origin.items()}
    return (
        {var: value for var, value in values.items() if not sweep.moves(value)},
        bounds.simplify(ir.all_of(test for test in tests if not sweep.moves(test))),
    )


def is_self_sufficient(found: Sequence[Access], bounds: Bounds) -> bool:
    """Whether these accesses, in program order, read only what they have themselves written."""
    return all(
        any(_provides(write, read, bounds) for write in found[:position] if not write.reads)
        for position, read in enumerate(found)
        if read.reads
    )


def _provides(write: Access, read: Access, bounds: Bounds) -> bool:
    if write.tensor is not read.tensor or not write.site.certain or write.site is read.site:
        return False
    depth = 0
    while write.site.time[2 * depth] == read.site.time[2 * depth]:
        bounds, depth = bounds.enter(write.site.loops[depth]), depth + 1
    found = filled(write.element.indices, write.site.loops[depth:], write.guard, bounds)
    if found is None:
        return False
    inner = {loop.var for loop in read.site.loops[depth:]}
    # An element that is read exists.
    sizes = zip(read.element.indices, read.tensor.shape, strict=True)
    known = ir.all_of([read.guard, *(Span.below(n).holds(i) for i, n in sizes if _is_plain(i))])
    facts = [fact for fact in ir.conjuncts(known) if inner.isdisjoint(fact.variables)]
    needed = clipped(hull([read], bounds, depth), read.tensor, bounds)
    facts = list(map(bounds.simplify, facts))
    bounds = bounds.assume(ir.all_of(facts))
    return all(
        part in facts or bounds.simplify(part) is ir.TRUE for part in ir.conjuncts(found.condition)
    ) and all(ours.contains(theirs, bounds) for ours, theirs in zip(found.box, needed, strict=True))
