"""Primitives that make one block out of a loop, or out of several blocks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from einloom import ir
from einloom.ir import index
from einloom.schedule.blocks import root_of
from einloom.schedule.reductions import start_before
from einloom.schedule.tree import (
    Place,
    Refusal,
    blocks_under,
    copy_nest,
    in_doubt,
    located,
    own_variables,
    unused_block_name,
)


def blockize(loop: Place) -> tuple[ir.Func, str]:
    """The loop becomes one block, whose axes are the parts of its block's that outer loops set."""
    children = blocks_under(loop)
    if len(children) != 1:
        raise Refusal(f"needs exactly one block inside loop {loop.loop.var.name}")
    place, block = children[0], children[0].block
    inner = own_variables(place.loops_from(loop.depth))
    cuts = [_Cut(*pair, inner, place) for pair in zip(block.axes, block.bindings, strict=True)]
    outside = [
        guard
        for guard in ir.conjuncts(block.where)
        if inner.isdisjoint(guard.variables) and not ir.tensors_in(guard)
    ]
    init: ir.Body = ()
    if block.init:
        loops, start = start_before(place, loop.depth)
        start = replace(start, name=unused_block_name(loop.func, f"{block.name}_init"))
        init = copy_nest(loops, _inner_block(start, cuts, outside), "_init")
    in_range = [in_doubt(ir.less(cut.outer, cut.tile.extent), loop.bounds) for cut in cuts]
    whole = ir.Block(
        unused_block_name(loop.func, f"{block.name}_o"),
        tuple(cut.tile for cut in cuts),
        tuple(cut.outer for cut in cuts),
        place.rebuilt((_inner_block(block, cuts, outside),), loop.depth),
        init,
        ir.all_of(outside + in_range),
        location=block.location,
    )
    func = loop.replaced((whole,))
    if block.init and located(func, whole.name).reducing != place.reducing - inner:
        raise Refusal(f'would change when block "{block.name}" starts its reduction')
    if whole.where is not ir.TRUE and place.removed(loop.depth):
        raise Refusal(f'needs block "{block.name}" to have loop {loop.loop.var.name} to itself')
    return func, whole.name


class _Cut:
    """An axis as `tile * step + cell`, with the tile bound to `outer` and the cell to `rest`."""

    def __init__(self, axis: ir.Axis, binding: ir.Expr, inner: set[ir.Var], place: Place) -> None:
        self.axis, self.binding = axis, binding
        self.outer, step, self.rest = _parts(binding, inner, place)
        fixed, most = isinstance(self.outer, ir.Const), place.bounds.high(self.rest)
        tiles = self.outer + 1 if fixed else ir.ceildiv(axis.extent, step)
        cells = axis.extent if most is None else ir.minimum(axis.extent, most + 1)
        self.tile = ir.Axis(ir.Var(f"{axis.var.name}_o"), tiles, axis.kind)
        self.cell = ir.Axis(ir.Var(f"{axis.var.name}_i"), cells, axis.kind)
        self.corner = (self.outer if fixed else self.tile.var) * step


def _inner_block(block: ir.Block, cuts: Sequence[_Cut], tested: Sequence[ir.Expr]) -> ir.Block:
    """Over the cells of its axes, and without the guards that the outer block has `tested`."""
    cuts = [cut for cut in cuts if cut.axis in block.axes]
    moving = [cut for cut in cuts if cut.rest is not ir.as_index(0)]
    values: dict[ir.Expr, ir.Expr] = {cut.axis.var: cut.corner for cut in cuts}
    values |= {cut.axis.var: cut.corner + cut.cell.var for cut in moving}
    edges = ir.substituter({cut.binding: cut.corner + cut.rest for cut in moving})
    return replace(
        block,
        axes=tuple(cut.cell for cut in moving),
        bindings=tuple(cut.rest for cut in moving),
        where=ir.all_of(edges(g) for g in ir.conjuncts(block.where) if g not in tested),
        init=(),
        body=ir.map_exprs(block.body, ir.substituter(values)),
        complete=False,
    )


def _parts(binding: ir.Expr, inner: set[ir.Var], place: Place) -> tuple[ir.Expr, int, ir.Expr]:
    """(outer, step, rest) with `binding = outer * step + rest`, and the inner loops in `rest`."""
    bounds, fixed_there = place.bounds, own_variables(place.path[:-1]) - inner
    for candidate in (binding, bounds.simplify(binding)):
        terms, _ = index.split_terms(candidate)
        fixed = {atom: weight for atom, weight in terms if inner.isdisjoint(atom.variables)}
        if len(fixed) == len(terms):
            outer, step, rest = candidate, 1, ir.as_index(0)
        else:
            step = math.gcd(*fixed.values()) or 1
            outer = index.from_terms({atom: weight // step for atom, weight in fixed.items()})
            rest = candidate - outer * step
        separate = rest.variables.isdisjoint(fixed_there)
        if separate and bounds.at_most(0, outer) and bounds.at_most(0, rest):
            return outer, step, rest
    raise Refusal(f"can't divide {binding} into a part for the outer loops and one for the inner")


def enclose(places: Sequence[Place]) -> tuple[ir.Func, str]:
    """Blocks that follow each other become the body of one block, together with their loops."""
    if not places:
        raise Refusal("needs a loop, or a list of blocks")
    depth = min([a.shared_depth(b) for a, b in pairwise(places)], default=places[0].scope_depth)
    if any(
        depth > place.depth or place.body_at(depth) is not places[0].body_at(depth)
        for place in places
    ):
        raise Refusal("needs distinct blocks of one scope")
    body, positions = places[0].body_at(depth), [place.position(depth) for place in places]
    run = body[min(positions) : max(positions) + 1]
    names = [place.block.name for place in places]
    children = blocks_under(root_of(replace(places[0].func, body=run)))
    defines = any(isinstance(stmt, ir.Alloc | ir.Let) for stmt in run)
    if defines or sorted(names) != sorted(child.block.name for child in children):
        raise Refusal("needs blocks that follow each other, with nothing in between")
    if any(place.block.init and place.start_depth < depth for place in places):
        raise Refusal(
            "can't cut a block off from its reduction loops; use decompose_reduction first"
        )
    name = unused_block_name(places[0].func, f"outer_{'_'.join(names)}_")
    new = (*body[: min(positions)], ir.Block(name, (), (), run), *body[max(positions) + 1 :])
    return places[0].with_body_at(depth, new), name
