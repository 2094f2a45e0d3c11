"""Primitives that reshape loops, or say how they run. They change bindings, never bodies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from einloom import analysis, ir
from einloom.schedule import legality
from einloom.schedule.tree import Place, Refusal, blocks_in, header_variables, nest, range_of

_LONGEST_UNROLL = 1024
_ZERO = ir.as_index(0)

Reshaped = tuple[ir.Func, list[ir.Var]]


def split(place: Place, factors: Sequence[int | None]) -> Reshaped:
    extent = range_of(place.loop).extent
    given = [factor for factor in factors if factor is not None]
    if not factors or len(factors) - len(given) > 1 or any(factor < 1 for factor in given):
        raise Refusal("needs positive factors, and at most one None")
    covered = math.prod(given)
    if None not in factors and not analysis.Bounds().at_most(extent, covered):
        raise Refusal(f"covers {covered} iterations of {extent}; let one factor be None")
    inferred = ir.ceildiv(extent, covered)
    return _split(place, [inferred if f is None else ir.as_index(f) for f in factors])


def partition(place: Place, limit: int, multiple: int) -> Reshaped:
    if limit < 1 or multiple < 1:
        raise Refusal("needs a positive limit and multiple")
    extent = range_of(place.loop).extent
    count = ir.maximum(ir.ceildiv(extent, limit * multiple), 1) * multiple
    size = ir.maximum(ir.ceildiv(extent, count), 1)
    return _split(place, [ir.ceildiv(extent, size) if isinstance(size, ir.Const) else count, size])


def _split(place: Place, extents: list[ir.Expr]) -> Reshaped:
    loop, domain = _serial(place.loop), range_of(place.loop)
    variables = [ir.Var(f"{loop.var.name}_{level}") for level in range(len(extents))]
    step = _ZERO
    for var, extent in zip(variables, extents, strict=True):
        step = step * extent + var
    body = _rebind(loop.body, {loop.var: domain.start + step})
    if ir.product(extents) is not domain.extent:
        body = _guarded(body, ir.less(step, domain.extent))
    loops = [
        replace(loop, var=var, domain=ir.Range(_ZERO, extent))
        for var, extent in zip(variables, extents, strict=True)
    ]
    return place.replaced(nest(loops, body)), variables


def fuse(places: Sequence[Place]) -> Reshaped:
    loops = [_serial(place.loop) for place in places]
    variables = {loop.var for loop in loops}
    if not loops or any(len(a.body) != 1 or a.body[0] is not b for a, b in pairwise(loops)):
        raise Refusal("needs loops that are nested directly in each other, outermost first")
    if any(variables & header_variables(loop) for loop in loops):
        raise Refusal("needs loops whose bounds don't depend on each other")
    for block in blocks_in(loops[-1].body):
        reducing = variables & analysis.reduction_variables(block)
        if block.init and reducing and reducing != variables:
            raise Refusal(f'would mix spatial and reduction loops of block "{block.name}"')
    fused = ir.Var("_".join(loop.var.name for loop in loops))
    bounds = analysis.Bounds()
    for outer in places[0].outer_loops:
        bounds = bounds.enter(outer)
    extents = [bounds.simplify(ir.maximum(range_of(loop).extent, 0)) for loop in loops]
    values: dict[ir.Expr, ir.Expr] = {}
    rest: ir.Expr = fused
    for loop, extent in reversed(list(zip(loops, extents, strict=True))):
        values[loop.var] = range_of(loop).start + (rest if loop is loops[0] else rest % extent)
        rest = rest // extent
    body = _rebind(loops[-1].body, values)
    result = replace(loops[0], var=fused, domain=ir.Range(_ZERO, ir.product(extents)), body=body)
    return places[0].replaced((result,)), [fused]


def reorder(places: Sequence[Place]) -> ir.Func:
    """The loops take each other's positions; any between them stay where they are."""
    moved = [place.loop for place in places]
    if not moved or len({loop.var for loop in moved}) != len(moved):
        raise Refusal("needs distinct loops")
    innermost = max(places, key=lambda place: len(place.path))
    top = min(places, key=lambda place: len(place.path))
    band = [*innermost.loops_from(len(top.path) - 1), innermost.loop]
    variables = {loop.var for loop in moved}
    if not variables <= {loop.var for loop in band} or any(len(b.body) != 1 for b in band[:-1]):
        raise Refusal("needs loops of one nest, with no other statement between them")
    queue = iter(moved)
    order = [next(queue) if loop.var in variables else loop for loop in band]
    rank = {loop.var: level for level, loop in enumerate(order)}
    if all(rank[loop.var] == level for level, loop in enumerate(band)):
        return top.func
    for loop in order:
        for var in header_variables(loop):
            if rank.get(var, -1) > rank[loop.var]:
                raise Refusal(f"would put loop {loop.var.name} outside {var.name}, which bounds it")
    if any(isinstance(stmt, ir.Break) for stmt in ir.statements(band[-1].body)):
        raise Refusal("can't apply to a loop that may end early")

    def harmless(conflict: analysis.Conflict) -> bool:
        in_order = all(rank[a] < rank[b] for a, b in pairwise(conflict.loops))
        return in_order or legality.reorderable(conflict.reducer, top.func)

    legality.forbid(top.func, top.outer_loops, band, harmless)
    result = nest(order, band[-1].body)
    # A loop that was free to run in parallel may carry a dependence once it moves outwards.
    moving = Place(top.func, top.path[:-1] + result)
    for _ in order:
        legality.check_kind(moving, moving.loop)
        moving = Place(top.func, moving.path + moving.loop.body[:1])
    return top.replaced(result)


def set_kind(place: Place, kind: ir.LoopKind) -> ir.Func:
    loop = replace(place.loop, kind=kind)
    extent = ir.constant(range_of(loop).extent)
    if kind == "unroll" and (extent is None or extent > _LONGEST_UNROLL):
        raise Refusal(f"needs a constant extent of at most {_LONGEST_UNROLL}; split the loop first")
    legality.check_kind(place, loop)
    return place.replaced((loop,))


def _serial(loop: ir.For) -> ir.For:
    if loop.kind != "serial":
        raise Refusal(f"needs a serial loop, and {loop.var.name} is marked {loop.kind}")
    if any(isinstance(stmt, ir.Break) for stmt in ir.statements(loop.body)):
        raise Refusal(f"can't apply to loop {loop.var.name}, which may end early")
    return loop


def _rebind(body: ir.Body, values: dict[ir.Expr, ir.Expr]) -> ir.Body:
    for stmt in ir.statements(body):
        sizes = stmt.tensor.shape if isinstance(stmt, ir.Alloc) else ()
        if any(not size.variables.isdisjoint(values) for size in sizes):
            raise Refusal("can't apply to a loop that the size of a buffer depends on")
    return ir.map_exprs(body, ir.substituter(values))


def _guarded(body: ir.Body, guard: ir.Expr) -> ir.Body:
    """Puts the guard on each block, which leaves the nest perfect for later steps."""

    def guarded(stmt: ir.Stmt) -> ir.Stmt:
        match stmt:
            case ir.Block():
                return replace(stmt, where=ir.all_of([stmt.where, guard]))
            case ir.For():
                return replace(stmt, body=_guarded(stmt.body, guard))
            case ir.Alloc() | ir.Prefetch():
                return stmt
        return ir.IfElse(guard, (stmt,))

    if any(isinstance(stmt, ir.Let) for stmt in body):
        return (ir.IfElse(guard, body),)
    return tuple(map(guarded, body))
