"""The primitive that makes one loop of several that stand side by side."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from einloom import analysis, ir
from einloom.schedule import legality
from einloom.schedule.reshaping import rebound
from einloom.schedule.tree import Place, Refusal, range_of


def merge(places: Sequence[Place]) -> tuple[ir.Func, list[ir.Var]]:
    """Loops over the same range become one, and so do those around them up to a common parent."""
    if len({place.loop.var for place in places}) != len(places) or len(places) < 2:
        raise Refusal("needs at least two distinct loops")
    depth = min(a.shared_depth(b) for a, b in pairwise(places))
    if any(depth > place.depth or place.depth != places[0].depth for place in places):
        raise Refusal("needs loops that stand side by side, under equally many others")
    body = places[0].body_at(depth)
    if any(place.body_at(depth) is not body for place in places):
        raise Refusal("needs loops in the same branch")
    places = sorted(places, key=lambda place: place.position(depth))
    chains = [[*place.loops_from(depth), place.loop] for place in places]
    fresh = [ir.Var(f"{loop.var.name}_m") for loop in chains[0]]
    renamed = [_under(chain, fresh) for chain in chains]
    loops, bounds = renamed[0], places[0].ancestor(depth).bounds
    for chain in renamed:
        for ours, theirs in zip(loops, chain, strict=True):
            ends = zip(ir.own_exprs(ours), ir.own_exprs(theirs), strict=True)
            if any(bounds.simplify(a) is not bounds.simplify(b) for a, b in ends):
                raise Refusal("needs loops over the same range")
    nests = {place.position(depth): chain[0] for place, chain in zip(places, renamed, strict=True)}
    if len(nests) != len(places):
        raise Refusal("needs loops that stand side by side, under equally many others")
    first, last = min(nests), max(nests)
    old = tuple(nests.get(n, body[n]) for n in range(first, last + 1))
    between = tuple(body[n] for n in range(first, last + 1) if n not in nests)
    legality.check_fixed(loops, old)
    if any(places[0].func.assembles(t) for t in analysis.written((*nests.values(),))):
        raise Refusal("can't apply to a loop that adds entries to a sparse tensor")
    new = (*between, *analysis.nest(loops, tuple(s for chain in renamed for s in chain[-1].body)))
    users = Counter(
        tensor for stmt in old for tensor in {*ir.used_tensors((stmt,)), *analysis.written((stmt,))}
    )
    shared = {tensor for tensor in analysis.written(old) if users[tensor] > 1}
    legality.check_order(places[0].ancestor(depth), old, new, shared)
    return places[0].with_body_at(depth, (*body[:first], *new, *body[last + 1 :])), fresh[-1:]


def _under(chain: Sequence[ir.For], variables: Sequence[ir.Var]) -> list[ir.For]:
    """A perfect nest of plain loops again, with these variables."""
    for loop in chain:
        range_of(loop)
        if (
            loop.kind != "serial"
            or loop.annotations
            or (loop is not chain[-1] and len(loop.body) > 1)
        ):
            raise Refusal(f"needs {loop.var.name} to be a plain, serial loop of a perfect nest")
    values = dict(zip([loop.var for loop in chain], variables, strict=True))
    headers = [replace(loop, var=values[loop.var]) for loop in chain]
    body = rebound(analysis.nest(headers, chain[-1].body), values)
    return ir.find_all(body, ir.For)[: len(chain)]
