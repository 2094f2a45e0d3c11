"""The search for an op's cheapest loop order, and for the operands that are worth transposing."""

import itertools
from collections.abc import Iterator, Sequence
from operator import attrgetter

from einloom import ir
from einloom.plan import sizes
from einloom.plan.conditions import sparse_accesses, stored_leaves, structural
from einloom.plan.copies import Copies
from einloom.plan.iteration import PlannedLoop, PlannedNest, nest_in_order
from einloom.plan.layout import fastest_index
from einloom.plan.program import axes_of, is_assembled, storage_order
from einloom.plan.skewing import is_skewed

_TRANSPOSE = 10.0  # steps for each entry
_MAX_PERMUTED = 4  # with more axes, only the orders that some operand suggests are tried
_MAX_CHOICES = 2  # with more operands out of order, all of them are transposed or none


def cheapest_nest(op: ir.Generic, copies: Copies | None, strict: bool) -> PlannedNest:
    """Without `copies`, every operand is read as it is stored."""
    if structural(op.where) is ir.TRUE:
        return _dense_nest(op)
    keep_order = op.reducer is not None and op.reducer.keeps_order(strict)
    outer, searched, inner = _placed_axes(op, keep_order)
    reduced = axes_of(op, "reduce")
    orders = [
        (*outer, *order, *inner)
        for order in _orders(op, searched)
        if not keep_order or tuple(axis for axis in order if axis.kind == "reduce") == reduced
    ] or [(*outer, *searched, *inner)]
    # A lone pattern is always followed, whatever the estimates say of searching it.
    lone = len(stored_leaves(op.where)) == 1
    followed = [order for order in orders if lone and not any(_transpositions(op, order))]
    best = min((nest_in_order(op, order) for order in followed or orders), key=attrgetter("cost"))
    if copies is None:
        return best
    lowest = best.cost
    for order in orders:
        for choice in _transpositions(op, order):
            moved = {(leaf.tensor, tuple(levels)) for leaf, levels in choice}
            price = sum(
                _TRANSPOSE * sizes.entries(each) + sizes.nodes(each, 1) for each, _ in moved
            )
            if price >= lowest:
                continue
            changed = op
            for leaf, levels in choice:
                changed = copies.transposed(changed, leaf, levels)
            if (nest := nest_in_order(changed, order)).cost + price < lowest:
                best, lowest = nest, nest.cost + price
    return best


def _dense_nest(op: ir.Generic) -> PlannedNest:
    """Loops in the output's order, which is all that a dense nest needs before scheduling."""
    out = op.outs[0]
    order = list(op.axes)
    if all(isinstance(position, ir.Var | ir.Const) for position in out.at):
        steps = storage_order(out)
        order.sort(
            key=lambda axis: _first_use(axis, steps) if axis.kind == "spatial" else len(steps)
        )
    return PlannedNest(op, tuple(map(PlannedLoop, order)), op.where, sizes.points(op.axes, ir.TRUE))


def _first_use(axis: ir.Axis, indices: Sequence[ir.Expr]) -> int:
    return next((n for n, index in enumerate(indices) if axis.var in index.variables), len(indices))


def _placed_axes(
    op: ir.Generic, keep_order: bool
) -> tuple[list[ir.Axis], list[ir.Axis], list[ir.Axis]]:
    """The outermost axes, those whose order is searched, and the innermost.

    An axis that no pattern mentions is a dense loop. It goes inside, to be vectorised, unless it
    steps across the rows of every operand.
    """
    out = op.outs[0]
    elements = [*ir.loads(*op.values), out.tensor[out.at]]
    involved = set(structural(op.where).variables)
    if is_assembled(op):
        involved |= elements[-1].variables
    adjacent = {var for each in sparse_accesses(*elements) for var in each.variables}
    adjacent |= {var for each in elements for var in fastest_index(each).variables}
    outer, searched, inner = [], [], []
    for axis in sorted(op.axes, key=lambda axis: axis.kind == "reduce"):
        if axis.var in involved or (keep_order and axis.kind == "reduce"):
            searched.append(axis)
        elif axis.kind == "spatial" and axis.var not in adjacent:
            outer.append(axis)
        else:
            inner.append(axis)
    return outer, searched, inner


def _orders(op: ir.Generic, axes: list[ir.Axis]) -> Iterator[tuple[ir.Axis, ...]]:
    if len(axes) <= _MAX_PERMUTED:
        yield from itertools.permutations(axes)
        return
    leaves = sorted(stored_leaves(op.where), key=sizes.density)
    paths = [*(leaf.path for leaf in leaves), storage_order(op.outs[0])]
    yield from dict.fromkeys(_connected_order(axes, first, paths) for first in paths)


def _connected_order(
    axes: list[ir.Axis], first: tuple[ir.Expr, ...], paths: list[tuple[ir.Expr, ...]]
) -> tuple[ir.Axis, ...]:
    """Follows one path to its end, and then always the one with the most known coordinates."""
    order: list[ir.Axis] = []
    path, waiting = first, list(paths)
    while True:
        fresh = [axis for axis in axes if axis not in order and _first_use(axis, path) < len(path)]
        order += sorted(fresh, key=lambda axis: _first_use(axis, path))
        waiting.remove(path)
        if not waiting:
            return (*order, *(axis for axis in axes if axis not in order))
        path = max(waiting, key=lambda each: sum(_first_use(a, each) < len(each) for a in order))


def _transpositions(
    op: ir.Generic, order: Sequence[ir.Axis]
) -> Iterator[Sequence[tuple[ir.Stored, list[int]]]]:
    """Sets of leaves that run against `order`, each with the order of levels that would not."""
    places = {axis.var: place for place, axis in enumerate(order)}
    against = []
    for leaf in stored_leaves(op.where):
        known = [max([places.get(var, -1) for var in c.variables], default=-1) for c in leaf.path]
        if known != sorted(known) and not is_skewed(leaf):
            against.append((leaf, sorted(range(len(known)), key=known.__getitem__)))
    if against:
        yield against
    if 1 < len(against) <= _MAX_CHOICES:
        yield from ([each] for each in against)
