"""Primitives that cut, slant or square the space of a nest's iterations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from einloom import analysis, ir
from einloom.analysis.inequalities import Inequalities, as_condition, loop_gaps
from einloom.schedule import legality
from einloom.schedule.bounding import box_around, known_at, range_for, single, steady
from einloom.schedule.formulas import Formula, index_from
from einloom.schedule.pieces import BodyPiece, map_pieces, owners, pieces_of
from einloom.schedule.reshaping import Reshaped, guarded, rebound
from einloom.schedule.tree import Place, Refusal, counted, incomplete, range_of

_ONE = ir.as_index(1)


def tile(place: Place, size: int, by: Formula | Mapping[str, Formula] | None) -> Reshaped:
    loop, pieces = place.loop, pieces_of(place.loop)
    if not 0 < size < 1 << 40:
        raise Refusal("needs a positive size, below 2**40")
    _check_plain(place)
    indices = [_index_of(piece, by, place) for piece in pieces]
    if any(index is not loop.var for index in indices):
        owner, found = owners(loop), analysis.accesses((loop,), analysis.written((loop,)))
        legality.check_times(place, found, lambda s: (0, indices[owner(s)] // size, *s.time))
    taken = {each.var.name for each in place.outer_loops}
    name = f"{loop.var.name}_tile"
    while name in taken:
        name += "_"
    var = ir.Var(name, hint=max(round(analysis.estimate(loop.domain.stop) / size / 2), 1))
    gaps = {n: [var * size - x, x - var * size - size + 1] for n, x in enumerate(indices)}
    tiles = replace(counted(var, ir.as_index(0)), body=(loop,), location=loop.location)
    return place.replaced(_restricted(tiles, gaps, place)), [var]


def _restricted(root: ir.For, gaps: Mapping[int, Sequence[ir.Expr]], place: Place) -> ir.Body:
    """The nest with each piece, by its number, run only where its gaps hold.

    `root` gets its bounds from those alone. Every loop shrinks to what its pieces need, and a piece
    is guarded only for what its loops then can't say.
    """
    shadows: dict[ir.Var, list[Inequalities]] = {}
    for piece in pieces_of(root):
        shadow = analysis.bounds_in(piece.loops[1:]).inequalities.given(gaps[piece.number])
        for loop in piece.loops[::-1]:
            shadows.setdefault(loop.var, []).append(shadow)
            shadow = shadow.without(loop.var)
    ranges: dict[ir.Var, ir.Range] = {}
    kept = {root.var, place.loop.var}  # any other loop that is left with one value goes

    def fitted(piece: BodyPiece) -> ir.Body:
        known = known_at(place)
        for loop in piece.loops:
            if loop.var not in ranges:
                span = range_for(loop.var, shadows[loop.var], known)
                ranges[loop.var] = span if loop.var in kept else single(loop.var, span)
            known = known.inside(replace(loop, domain=ranges[loop.var]))
        needed = [*gaps[piece.number], *(gap for x in piece.loops[1:] for gap in loop_gaps(x))]
        return guarded(piece.body, ir.all_of(map(as_condition, known.essential(needed))))

    def shrunk(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.For) and stmt.var in ranges:
            if (span := ranges[stmt.var]).extent is _ONE and stmt.var not in kept:
                return rebound(stmt.body, {stmt.var: span.start})
            return (replace(stmt, domain=span),)
        return (stmt,)

    return ir.transform(map_pieces(root, fitted), shrunk)


def _index_of(
    piece: BodyPiece, by: Formula | Mapping[str, Formula] | None, place: Place
) -> ir.Expr:
    if by is None:
        return place.loop.var
    given = [by.get(name) for name in piece.names] if isinstance(by, Mapping) else [by]
    formulas = {formula for formula in map(str, given) if formula != "None"}
    if len(formulas) != 1:
        blocks = " and ".join(f'block "{name}"' for name in piece.names)
        raise Refusal(f"needs one index for {blocks or 'the statements outside blocks'}")
    return index_from(formulas.pop(), place.func, [*place.outer_loops, *piece.loops])


def _check_plain(place: Place) -> None:
    for stmt in ir.statements((place.loop,)):
        if isinstance(stmt, ir.Block) and stmt.init:
            raise Refusal(f'would move the init of block "{stmt.name}"; use decompose_reduction')
    if not place.loop.body:
        raise Refusal(f"needs something in loop {place.loop.var.name}")


def skew(place: Place, outer: Place, factor: int) -> Reshaped:
    loop, span = place.loop, range_of(place.loop)
    place.depth_inside(outer)
    if abs(factor) >= 1 << 20:
        raise Refusal("needs a factor below 2**20")
    _check_plain(place)
    shift, var = outer.loop.var * factor, replace(loop.var, name=f"{loop.var.name}_skewed")
    body = rebound(loop.body, {loop.var: var - shift})
    slanted = replace(loop, var=var, domain=ir.Range(span.start + shift, span.stop + shift))
    return place.replaced(incomplete((replace(slanted, body=body),))), [var]


def widen(place: Place) -> Reshaped:
    loops = ir.perfect_nest(place.loop)
    _check_plain(place)
    legality.check_fixed(loops, loops[-1].body)
    if any(loop.kind != "serial" or not isinstance(loop.domain, ir.Range) for loop in loops):
        raise Refusal("needs serial loops over ranges")
    spans = box_around(loops, place)
    tight = [replace(loop, domain=span) for loop, span in zip(loops, spans, strict=True)]
    box = [steady(loop.var, range_of(loop)) for loop in tight]
    known = known_at(place).inside(*(replace(x, domain=s) for x, s in zip(loops, box, strict=True)))
    # Each loop's own ends come first, so that they are still there when a copy drops the others.
    gaps = known.essential(analysis.bounds_in(tight).inequalities.gaps)
    gaps += known.given(gaps).essential(analysis.bounds_in(loops).inequalities.gaps)
    fresh = [replace(loop.var, hint=None) for loop in loops]
    values = {x.var: span.start + var for x, span, var in zip(loops, box, fresh, strict=True)}
    body = rebound(guarded(loops[-1].body, ir.all_of(map(as_condition, gaps))), values)
    headers = [
        replace(loop, var=var, domain=ir.Range.below(span.extent))
        for loop, var, span in zip(loops, fresh, box, strict=True)
    ]
    return place.replaced(analysis.nest(headers, incomplete(body))), fresh
