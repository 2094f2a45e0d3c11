"""Primitives that part the statements of a loop, or its iterations."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, permutations

from einloom import analysis, ir
from einloom.analysis.inequalities import condition_gaps
from einloom.schedule import legality
from einloom.schedule.bounding import known_at
from einloom.schedule.formulas import Formula, index_from
from einloom.schedule.pieces import map_pieces, owners, pieces_of
from einloom.schedule.reshaping import Reshaped
from einloom.schedule.tree import (
    Place,
    Refusal,
    block_names,
    blocks_in,
    blocks_under,
    incomplete,
    range_of,
)


def distribute(place: Place, apart: Sequence[Place]) -> Reshaped:
    loop, pieces = place.loop, pieces_of(place.loop)
    for block in apart:
        block.depth_inside(place)
    groups = _ordered_cycles(place)
    if apart:
        names = {block.block.name for block in apart}
        chosen = {piece.number for piece in pieces if names.intersection(piece.names)}
        runs = groupby(groups, key=lambda group: min(group & chosen, default=None))
        groups = [set[int]().union(*run) for _, run in runs]
        # Within a group the source's order holds again, which keeps every dependence too.
    if len(groups) < 2 <= len(blocks_under(place)):
        raise Refusal(_why_inseparable(loop, len(pieces)), loop.location)
    copies = [
        map_pieces(loop, lambda piece: piece.body if piece.number in group else ())  # noqa: B023
        for group in groups or [set()]
    ]
    body = copies[0] + tuple(stmt for copy in copies[1:] for stmt in ir.fresh_copy(copy))
    return place.replaced(body), [stmt.var for stmt in body if isinstance(stmt, ir.For)]


def _why_inseparable(loop: ir.For, pieces: int) -> str:
    private = [stmt.tensor.name for stmt in ir.find_all(loop.body, ir.Alloc)]
    if private:
        return f"can't part the statements that share {private[0]}; use expand_scalar first"
    why = "a cycle of dependences" if pieces > 1 else "a variable or a test of data"
    return f"can't part the statements of loop {loop.var.name}, which {why} holds together"


def _ordered_cycles(place: Place) -> list[set[int]]:
    """Sets of pieces that need each other, in an order that keeps the dependences between them."""
    body, owner = (place.loop,), owners(place.loop)
    numbers = [piece.number for piece in pieces_of(place.loop)]
    found = analysis.accesses(body, analysis.written(body))

    def precedes(first: int, second: int) -> bool:
        def swapped(site: analysis.Site) -> analysis.Time:
            return (int(owner(site) == first), ir.as_index(0), *site.time)

        both = [access for access in found if owner(access.site) in (first, second)]
        return legality.violation(place, both, swapped) is not None

    needs = {number: {number} for number in numbers}
    for first, second in permutations(numbers, 2):
        if first not in needs[second] and precedes(first, second):
            for needed in needs.values():
                needed |= needs[first] if second in needed else set()
    groups: list[set[int]] = []
    pending = set(numbers)
    while pending:
        ready = (n for n in sorted(pending) if all(n in needs[m] for m in needs[n] & pending))
        groups.append(needs[next(ready)] & pending)
        pending -= groups[-1]
    return groups


def peel(place: Place, at: Formula) -> Reshaped:
    loop, span = place.loop, range_of(place.loop)
    legality.check_fixed([loop], loop.body)
    _check_started_inside(place)
    point = index_from(at, place.func, place.outer_loops, loop)
    if not isinstance(at, str):
        point += span.stop if (ir.constant(point) or 0) < 0 else span.start
    simplify = place.bounds.simplify
    first = replace(loop, domain=ir.Range(span.start, simplify(ir.minimum(span.stop, point))))
    second = replace(loop, domain=ir.Range(simplify(ir.maximum(span.start, point)), span.stop))
    first, second = (_decided(part, place) for part in (first, second))
    body = incomplete((first, *_with_new_blocks(ir.fresh_copy((second,)), place, "rest")))
    return place.replaced(body), [stmt.var for stmt in body if isinstance(stmt, ir.For)]


def specialize_strides(place: Place) -> Reshaped:
    strides = _run_time_strides(place)
    if not strides:
        raise Refusal(f"finds no stride in loop {place.loop.var.name} that only a call decides")
    _check_started_inside(place)
    general = incomplete((place.loop,))
    copy = ir.fresh_copy(general, dict.fromkeys(strides, ir.as_index(1)))
    unit = _with_new_blocks(copy, place, "unit")
    choice = ir.IfElse(ir.all_of(ir.equal(stride, 1) for stride in strides), unit, general)
    loops = [stmt.var for stmt in (*unit, *general) if isinstance(stmt, ir.For)]
    return place.replaced((choice,)), loops


def _run_time_strides(place: Place) -> list[ir.Expr]:
    """Of last indices along innermost loops. One that is a loop's extent is the length of a row."""
    sizes, found = set(place.func.params), dict[ir.Expr, None]()
    loops = ir.find_all((place.loop,), ir.For)
    for loop in (each for each in loops if not ir.loop_depth(each.body)):
        for block in blocks_in(loop.body):
            bound = ir.substituter(
                {axis.var: x for axis, x in zip(block.axes, block.bindings, strict=True)}
            )
            for element in (x for x in ir.loads(*ir.all_exprs(block.body)) if x.indices):
                stride = ir.coefficient(bound(element.indices[-1]), loop.var)
                match ir.index.split_terms(stride):
                    case (((term, 1 | -1),), 0) if term.variables <= sizes and not ir.loads(term):
                        found |= dict.fromkeys(ir.index.factors(term))
    rows = {loop.domain.stop - loop.domain.start for loop in loops}
    return [stride for stride in found if stride not in rows]


def _check_started_inside(place: Place) -> None:
    for inner in blocks_under(place):
        if inner.block.init and inner.start_depth <= place.depth:
            raise Refusal(f'would start block "{inner.block.name}" twice; use decompose_reduction')


def _with_new_blocks(copy: ir.Body, place: Place, suffix: str) -> ir.Body:
    names = block_names(place.func)

    def renamed(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Block):
            return (stmt,)
        name = names.fresh(f"{stmt.name}_{suffix}")
        axes = tuple(replace(axis, var=replace(axis.var)) for axis in stmt.axes)
        rename = ir.substituter(
            {old.var: new.var for old, new in zip(stmt.axes, axes, strict=True)}
        )
        return ir.map_exprs((replace(stmt, name=name, axes=axes),), rename)

    return ir.transform(copy, renamed)


def _decided(loop: ir.For, place: Place) -> ir.For:
    """Without the guards that its range makes certain, and the blocks that those rule out."""
    known = known_at(place).inside(loop)

    def decide(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Block) or stmt.init:
            return (stmt,)
        if known.given(condition_gaps(stmt.where)).is_empty():
            return ()
        guards = [(guard, condition_gaps(guard)) for guard in ir.conjuncts(stmt.where)]
        needed = [guard for guard, gaps in guards if not (gaps and known.implies(gaps[0]))]
        return (replace(stmt, where=ir.all_of(needed)),)

    return loop if known.is_empty() else replace(loop, body=ir.transform(loop.body, decide))
