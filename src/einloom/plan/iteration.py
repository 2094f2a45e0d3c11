"""For one order of an op's axes: what each loop runs over, and what the nest costs."""

import math
from collections.abc import Sequence
from functools import partial

from einloom import ir
from einloom.ir.records import record
from einloom.plan import sizes
from einloom.plan.conditions import (
    assuming,
    implies,
    map_leaves,
    parts,
    requirement,
    sparse_accesses,
    stored_leaves,
)
from einloom.plan.program import is_assembled, node, presence, storage_order

# Costs are in steps of a simple scalar loop.
_VECTOR_STEP = 0.25
_MERGE_STEP = 2.0
_SEARCH_STEP = 2.0
_SCATTER = 1.5
_APPEND = 2.0
_WORKSPACE = 5.0
_COUNTING_SORT = 9.0  # just under a transposed copy, which is made in the same way
_SORT = 16.0
_CACHE_MISS = 12.0  # to reach the segment that a search looks in


@record
class PlannedLoop:
    axis: ir.Axis
    support: ir.Expr = ir.TRUE  # the coordinates that it visits, as in `ir.Merge`


@record
class PlannedNest:
    op: ir.Generic
    loops: tuple[PlannedLoop, ...]
    guard: ir.Expr  # the part of `where` that the loops leave to be tested
    cost: float


def nest_in_order(op: ir.Generic, order: Sequence[ir.Axis]) -> PlannedNest:
    loops = []
    known: ir.Expr = ir.TRUE
    unbound = {axis.var for axis in order}
    count, cost = 1.0, 0.0
    for axis in order:
        narrowed = map_leaves(op.where, partial(_narrowed, var=axis.var, unbound=unbound))
        unbound.remove(axis.var)
        options = [
            part for part in ir.conjuncts(assuming(known)(narrowed)) if axis.var in part.variables
        ]
        support, visits, steps = _cheapest_support(_followable(options, axis), axis)
        if support is ir.TRUE and not unbound:
            steps *= _VECTOR_STEP
        cost += count * (1 + steps)
        count = max(count * visits, 1.0)
        if not _has_holes(support):  # or the body has to test each position
            known = ir.all_of([known, support])
        loops.append(PlannedLoop(axis, support))
    guard = assuming(known)(op.where)
    searches = sum(_search_cost(leaf) for leaf in _searched(op, guard, loops))
    cost += count * searches + sizes.points(op.axes, op.where) * _writing_cost(op, loops)
    return PlannedNest(op, tuple(loops), guard, cost)


def _narrowed(leaf: ir.Expr, var: ir.Var, unbound: set[ir.Var]) -> ir.Expr:
    """What a leaf says about the loop over `var`, before anything is known of those inside it."""
    if not isinstance(leaf, ir.Stored):
        return ir.TRUE
    for depth, coordinate in enumerate(leaf.path):
        if not unbound.isdisjoint(coordinate.variables):
            return node(leaf.tensor, leaf.path[: depth + (coordinate is var)])
    return leaf


def _has_holes(support: ir.Expr) -> bool:
    formats = ((leaf.tensor.format, len(leaf.path)) for leaf in stored_leaves(support))
    return any(format and format.tree[depth - 1].traits.has_holes for format, depth in formats)


def _followable(options: list[ir.Expr], axis: ir.Axis) -> list[ir.Expr]:
    """A level with holes can only drive a loop alone. It is dense enough for lookups instead."""
    alone = [
        leaf
        for leaf in options
        if isinstance(leaf, ir.Stored)
        and leaf.tensor.level_extents[len(leaf.path) - 1] is axis.extent
    ]
    return [option for option in options if not _has_holes(option)] or [*alone[:1]]


def _cheapest_support(options: list[ir.Expr], axis: ir.Axis) -> tuple[ir.Expr, float, float]:
    """Which conditions the loop follows, how often its body runs, and its own number of steps.

    A level much longer than the shortest is searched later rather than merged now.
    """
    extent = sizes.length(axis.extent)
    if not options:
        return ir.TRUE, extent, extent
    lengths = {option: _fan_out(option, axis) for option in options}
    shortest = max(min(lengths.values()), 1.0)
    merged = [
        option
        for option, length in lengths.items()
        if length <= shortest * _SEARCH_STEP * math.log2(4 + length)
    ] or [min(lengths, key=lengths.__getitem__)]
    support = ir.all_of(merged)
    visits = extent * math.prod(min(lengths[option] / extent, 1.0) for option in merged)
    steps = sum(lengths[option] for option in merged)
    return support, visits, steps if isinstance(support, ir.Stored) else steps * _MERGE_STEP


def _fan_out(support: ir.Expr, axis: ir.Axis) -> float:
    if cases := parts(support, "or"):
        return sum(_fan_out(case, axis) for case in cases)
    if factors := parts(support, "and"):
        return min(_fan_out(factor, axis) for factor in factors)
    if isinstance(support, ir.Stored) and axis.var in support.variables:
        return _siblings(support)
    return sizes.length(axis.extent)


def _siblings(leaf: ir.Stored) -> float:
    depth = len(leaf.path)
    return sizes.nodes(leaf.tensor, depth) / sizes.nodes(leaf.tensor, depth - 1)


def _search_cost(leaf: ir.Stored) -> float:
    return _CACHE_MISS * (len(leaf.path) - 1) + _SEARCH_STEP * math.log2(2 + _siblings(leaf))


def _searched(op: ir.Generic, guard: ir.Expr, loops: list[PlannedLoop]) -> set[ir.Stored]:
    """The entries that the body needs and that no loop has a position for."""
    needed = [requirement(access) for access in sparse_accesses(guard, *op.values)]
    needed += [presence(out.tensor, out.at) for out in op.outs if out.tensor.pattern]
    followed = {leaf for loop in loops for leaf in stored_leaves(loop.support)}
    return {leaf for leaf in needed if isinstance(leaf, ir.Stored) and leaf not in followed}


def _writing_cost(op: ir.Generic, loops: list[PlannedLoop]) -> float:
    out = op.outs[0]
    if not is_assembled(op):
        return _SCATTER if scatters(loops) and loops[-1].support is not ir.TRUE else 0.0
    sort = _COUNTING_SORT if _only_transposes(op) else _SORT
    return {"append": _APPEND, "workspace": _WORKSPACE, "sort": sort}[assembly(out, loops)]


def _only_transposes(op: ir.Generic) -> bool:
    format = op.outs[0].tensor.format
    is_map = op.reducer is None and len(stored_leaves(op.where)) == 1
    return is_map and format is not None and format.levels == ("dense", "compressed")


def scatters(loops: Sequence[PlannedLoop]) -> bool:
    """Whether the elements that get written depend on a reduction loop."""
    reduced = {loop.axis.var for loop in loops if loop.axis.kind == "reduce"}
    return any(
        loop.axis.kind == "spatial" and not reduced.isdisjoint(loop.support.variables)
        for loop in loops
    )


def assembly(out: ir.Output, loops: Sequence[PlannedLoop]) -> str:
    """How entries get into a sparse output: "append", "workspace" or "sort"."""
    order = [loop.axis.var for loop in loops if ir.constant(loop.axis.extent) != 1]
    wanted: list[ir.Var] = []
    for index in storage_order(out):
        fresh = [var for var in order if var in index.variables and var not in wanted]
        wanted += sorted(fresh, key=partial(_weight, index), reverse=True)
    if order[: len(wanted)] == wanted:
        return "append"
    return "workspace" if order[: len(wanted) - 1] == wanted[:-1] else "sort"


def _weight(index: ir.Expr, var: ir.Var) -> float:
    return sizes.length(ir.coefficient(index, var))


def reaches_every_element(nest: PlannedNest) -> bool:
    """Whether the spatial loops visit just the elements that the outputs store."""
    out = nest.op.outs[0]
    if is_assembled(nest.op) or scatters(nest.loops):
        return False
    own = presence(out.tensor, out.at)
    supports = ir.all_of(loop.support for loop in nest.loops if loop.axis.kind == "spatial")
    return implies(own, supports) and implies(supports, own)
