"""Makes partial tiles cheap: guards become loop bounds, padding, or a test for whole tiles."""

import math
from dataclasses import replace
from itertools import permutations

from einloom import analysis, ir
from einloom.ir.index import split_terms
from einloom.lower.comparisons import with_limits_clamped
from einloom.lower.guards import is_register_loop, leaves, simplified
from einloom.lower.padding import pad_tiles
from einloom.target import Target


def trim_tiles(func: ir.Func, target: Target) -> ir.Func:
    body = with_limits_clamped(func.loops, analysis.Bounds())
    body = pad_tiles(ir.transform(body, lambda stmt: (_rolled(stmt, func),)), target)
    body = ir.transform(body, lambda stmt: (_tightened(stmt, target),))
    body = simplified(body, analysis.Bounds())
    if (hoisted := ir.transform(body, lambda stmt: (_unswitched(stmt, target),))) != body:
        body = simplified(hoisted, analysis.Bounds())
    body = _versioned(body, None, analysis.Bounds(), target)
    return replace(func, body=ir.transform(body, lambda stmt: (_tested_once(stmt, target),)))


def _rolled(loop: ir.Stmt, func: ir.Func) -> ir.Stmt:
    """One statement adds a sparse tensor's entries, so its loops can't get a second version."""
    if not isinstance(loop, ir.For) or loop.kind != "unroll":
        return loop
    assembles = any(func.assembles(tensor) for tensor in ir.written_tensors(loop.body))
    return replace(loop, kind="serial") if assembles else loop


def _tightened(loop: ir.Stmt, target: Target) -> ir.Stmt:
    """Cuts off each end of a loop where a guard rules out all that is in it."""
    if not isinstance(loop, ir.For) or not isinstance(loop.domain, ir.Range):
        return loop
    if is_register_loop(loop, target):
        return loop
    common: list[ir.Expr] | None = None
    for leaf in leaves(loop.body):
        if not isinstance(leaf.stmt, ir.Alloc | ir.Prefetch):
            gaps = (gap for guard in leaf.guards if (gap := analysis.excess(guard)) is not None)
            least = [analysis.at_extreme(gap, leaf.loops, greatest=False) for gap in gaps]
            common = [gap for gap in least if gap and (common is None or gap in common)]
            if not common:
                return loop
    changing = set(ir.written_tensors(loop.body))
    named = {stmt.var for stmt in ir.find_all(loop.body, ir.Let)}
    start, stop = loop.domain.start, loop.domain.stop
    for gap in common or ():
        slope = ir.constant(ir.coefficient(gap, loop.var)) or 0
        rest = gap - loop.var * slope
        fixed = rest.variables.isdisjoint({loop.var, *named})
        fixed &= changing.isdisjoint(ir.tensors_in(rest))
        if slope > 0 and fixed:
            stop = ir.minimum(stop, (-rest) // slope + 1)
        elif slope < 0 and fixed and not (ir.tensors_in(start) or ir.loads(rest)):
            start = ir.maximum(start, ir.ceildiv(rest, -slope))
    return replace(loop, domain=ir.Range(start, stop))


def _unswitched(loop: ir.Stmt, target: Target) -> ir.Stmt:
    """Tests once, before the loop, what guards all that is in it and that it doesn't change."""
    if not isinstance(loop, ir.For) or loop.kind != "serial":
        return loop
    work = [x for x in leaves(loop.body) if not isinstance(x.stmt, ir.Alloc | ir.Prefetch)]
    if not work or not any(is_register_loop(each, target) for each in work[0].loops):
        return loop
    inner = ir.defined_variables((loop,))
    steady = ir.all_of(
        guard
        for guard in work[0].guards
        if analysis.excess(guard) is not None and guard.variables.isdisjoint(inner)
        if not ir.tensors_in(guard) and all(guard in leaf.guards for leaf in work)
    )
    return loop if steady is ir.TRUE else ir.IfElse(steady, (loop,))


def _tested_once(loop: ir.Stmt, target: Target) -> ir.Stmt:
    """What a tile asks about one sparse entry is the same for all its registers."""
    match loop:
        case ir.For(var, _, (ir.IfElse(condition, then, ()),)) if is_register_loop(loop, target):
            read = ir.tensors_in(condition)
        case _:
            return loop
    is_steady = var not in condition.variables and not ir.loads(condition)
    if not (read and is_steady) or any(tensor.is_sparse for tensor in ir.written_tensors(then)):
        return loop
    return ir.IfElse(condition, (replace(loop, body=then),))


def _versioned(
    body: ir.Body, parent: ir.Var | None, bounds: analysis.Bounds, target: Target
) -> ir.Body:
    """Gives whole tiles a copy of their code that has no masks."""
    result: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, ir.IfElse | ir.While):
            stmt = ir.map_bodies(stmt, lambda nested: _versioned(nested, parent, bounds, target))
        elif isinstance(stmt, ir.For):
            whole = _whole_tile_test(stmt, parent, target)
            if whole is not ir.TRUE:
                unmasked = simplified(ir.fresh_copy((stmt,)), bounds.assume(whole))
                edge = _unless_outside(_edge_tiles(stmt, whole, bounds, target), target)
                stmt = ir.IfElse(whole, unmasked, edge)
            elif is_register_loop(stmt, target):
                (stmt,) = _unless_outside((stmt,), target)
            else:
                inner = _versioned(stmt.body, stmt.var, bounds.enter(stmt), target)
                result += _whole_tiles_first(replace(stmt, body=inner), stmt.body)
                continue
        result.append(stmt)
    return tuple(result)


def _unless_outside(tile: ir.Body, target: Target) -> ir.Body:
    """A tile that a stored coordinate shifts, as along a diagonal, often has no lane left."""
    work, inner = list(leaves(tile)), ir.defined_variables(tile)
    if len(work) != 1 or not all(is_register_loop(each, target) for each in work[0].loops):
        return tile
    gaps = (gap for guard in work[0].guards if (gap := analysis.excess(guard)) is not None)
    least = {gap: analysis.at_extreme(gap, work[0].loops, greatest=False) for gap in gaps}
    touches = ir.all_of(
        ir.less(low, 1)
        for gap, low in least.items()
        if low is not None and low is not gap and low.variables.isdisjoint(inner)
        if not ir.loads(low) and any(isinstance(x, ir.Coordinate) for x in ir.subexprs(low))
    )
    return tile if touches is ir.TRUE else (ir.IfElse(touches, tile),)


def _edge_tiles(tile: ir.For, whole: ir.Expr, bounds: analysis.Bounds, target: Target) -> ir.Body:
    """Without masks for narrow lanes, each of a tile's two edges is worth a version."""
    is_narrow = all(each.dtype.bits < 32 for each in ir.used_tensors((tile,)))
    if len(tests := ir.conjuncts(whole)) != 2 or not is_narrow or target.cheap_masks:
        return _edge_tile(tile, whole, bounds)
    versions: ir.Body = (tile,)
    for holds, fails in permutations(tests):
        match simplified(ir.fresh_copy((tile,)), inside := bounds.assume(holds)):
            case (ir.For() as copy,) if (edge := _edge_tile(copy, fails, inside)) != (copy,):
                versions = (ir.IfElse(holds, edge, versions),)
    return versions


def _edge_tile(tile: ir.For, whole: ir.Expr, bounds: analysis.Bounds) -> ir.Body:
    """With constant masks, where only one place of the tile can fail to be whole."""
    overhang = analysis.excess(whole)
    if overhang is None or (most := bounds.high(overhang)) is None:
        return (tile,)
    terms, offset = split_terms(overhang)
    step = math.gcd(*(weight for _, weight in terms))
    if not step or most >= (least := (offset - 1) % step + 1) + step:
        return (tile,)

    def pinned(node: ir.Expr) -> ir.Expr:
        gap = analysis.excess(node) if isinstance(node, ir.Prim) else None
        if gap is None or overhang.variables & (gap - overhang).variables:
            return node
        return ir.less(gap - overhang + least, 1)

    return simplified(ir.map_exprs((tile,), ir.rewriter(pinned)), bounds)


def _whole_tiles_first(loop: ir.For, unversioned: ir.Body) -> ir.Body:
    """A loop over nothing but a tile's two versions becomes a loop for each, with no test."""
    match loop, unversioned:
        case ir.For(var, ir.Range(start, stop), (ir.IfElse(whole, a, b),), "serial"), (ir.For(),):
            gap = analysis.excess(whole)
        case _:
            return (loop,)
    if gap is None or (slope := ir.constant(ir.coefficient(gap, var)) or 0) <= 0:
        return (loop,)
    if var in (rest := gap - var * slope).variables or ir.loads(start, stop):
        return (loop,)
    cut = ir.maximum(ir.minimum(stop, (-rest) // slope + 1), start)
    edge = ir.fresh_copy((replace(loop, domain=ir.Range(cut, stop), body=b),))
    return (replace(loop, domain=ir.Range(start, cut), body=a), *edge)


def _whole_tile_test(loop: ir.For, parent: ir.Var | None, target: Target) -> ir.Expr:
    inner = list(ir.statements((loop,)))
    if any(isinstance(s, ir.Alloc) or getattr(s, "kind", "") == "parallel" for s in inner):
        return ir.TRUE
    defined = ir.defined_variables((loop,))
    tests = []
    for leaf in leaves((loop,)):
        registers = [each for each in leaf.loops if is_register_loop(each, target)]
        choices = [n for n in ir.subexprs(*ir.own_exprs(leaf.stmt)) if isinstance(n, ir.If)]
        for guard in [*leaf.guards, *(part for n in choices for part in ir.conjuncts(n.condition))]:
            gap = analysis.excess(guard)
            last = analysis.at_extreme(gap, registers, greatest=True) if gap else None
            if last is None or last is gap or isinstance(last, ir.Const) or ir.loads(last):
                continue
            if defined & last.variables:
                return ir.TRUE
            # A cheap mask needs no other version if it is hoisted, or if a test would mispredict.
            if not target.cheap_masks or (parent in last.variables and not ir.tensors_in(last)):
                tests.append(ir.less(last, 1))
    return ir.all_of(tests)
