"""Tight bounds for loops whose iterations are given by inequalities."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from einloom import analysis, ir
from einloom.analysis.inequalities import Inequalities, end_of, loop_gaps
from einloom.schedule.tree import Place, Refusal


def known_at(place: Place) -> Inequalities:
    return analysis.bounds_in(place.context).inequalities


def _end(gaps: Sequence[ir.Expr], var: ir.Var, *, upper: bool) -> ir.Expr:
    if not gaps:
        raise Refusal(f"finds no bounds for loop {var.name}, as they are not linear")
    return reduce(ir.minimum if upper else ir.maximum, [end_of(gap, var) for gap in gaps])


def range_for(var: ir.Var, shadows: Sequence[Inequalities], known: Inequalities) -> ir.Range:
    """One that holds the values that any of the systems allows the variable."""

    def end(upper: bool) -> ir.Expr:
        own = [shadow.limits(var, upper=upper) for shadow in shadows]
        candidates = list(dict.fromkeys(gap for gaps in own for gap in gaps))
        shared = [
            gap
            for gap in candidates
            if all(gap in gaps or known.given(gaps).implies(gap) for gaps in own)
        ]
        if shared:
            return _end(known.essential(shared), var, upper=upper)
        each = dict.fromkeys(_end(known.essential(gaps), var, upper=upper) for gaps in own)
        return reduce(ir.maximum if upper else ir.minimum, each)

    return ir.Range(end(upper=False), end(upper=True))


def box_around(loops: Sequence[ir.For], place: Place) -> list[ir.Range]:
    """For each of these nested loops, a range of all its values that the others don't change."""
    system, known = analysis.bounds_in(loops).inequalities, known_at(place)
    shadows = [
        system.without(*[other.var for other in loops[::-1] if other is not loop]) for loop in loops
    ]
    return [range_for(x.var, [shadow], known) for x, shadow in zip(loops, shadows, strict=True)]


def rebounded(order: Sequence[ir.For], place: Place) -> list[ir.For]:
    """The same loops, with bounds that let them nest in this order and visit the same points."""
    system, known, result = analysis.bounds_in(order).inequalities, known_at(place), []
    for level, loop in enumerate(order):
        shadow = system.without(*[inner.var for inner in order[:level:-1]])
        result.append(replace(loop, domain=range_for(loop.var, [shadow], known)))
        known = known.inside(result[-1])
    for loop in order:
        if not all(map(known.implies, loop_gaps(loop))):
            raise Refusal(f"would put loop {loop.var.name} outside a loop that bounds it")
    return result


def steady(var: ir.Var, span: ir.Range) -> ir.Range:
    """A range of constant length around this one, if it has a greatest length, as a tile's does."""
    lengths = [n for each in _choices(var, span) if (n := ir.constant(each.extent)) is not None]
    return ir.Range(span.start, span.start + min(lengths)) if lengths else span


def single(var: ir.Var, span: ir.Range) -> ir.Range:
    """A range of just the one value that this one can hold, if there is such a value."""
    return next((each for each in _choices(var, span) if ir.constant(each.extent) == 1), span)


def _choices(var: ir.Var, span: ir.Range) -> list[ir.Range]:
    """Each of the starts that the range takes the greatest of, with each of its stops."""
    system = analysis.Bounds().bind(var, span.start, span.stop).inequalities
    starts, stops = ([end_of(g, var) for g in system.limits(var, upper=u)] for u in (False, True))
    return [ir.Range(start, stop) for start in starts for stop in stops]
