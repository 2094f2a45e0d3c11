"""A block with loops of its own, cut loose from its nest so that it can be narrowed and moved."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from einloom import analysis, ir
from einloom.analysis import Span
from einloom.ir.records import record
from einloom.schedule import legality
from einloom.schedule.reshaping import guarded
from einloom.schedule.tree import Place, Refusal, copy_nest, counted, in_doubt, own_variables


def folds_freely(block: ir.Block, func: ir.Func) -> bool:
    """Whether the points of the block's reduce axes can come in any order."""
    changed = analysis.written(block.body)
    found = analysis.accesses((replace(block, init=()),), changed)
    reducers = {access.reducer for access in found}
    return len(reducers) == 1 and legality.reorderable(reducers.pop(), func)


def coverage(
    block: ir.Block, loops: Sequence[ir.For], bounds: analysis.Bounds
) -> analysis.Filled | None:
    """The box of its axes that the block runs over. Each run of its reduction meets a term once."""
    reducing = analysis.reduction_variables(block, loops)
    frames, start = analysis.start_of(block, loops, reducing)
    outer = [frame for frame in frames if isinstance(frame, ir.For)]
    terms = [loop for loop in loops if loop.var not in own_variables(outer)]
    pairs = zip(block.axes, block.bindings, strict=True)
    folded = [binding for axis, binding in pairs if axis.kind == "reduce"]
    rest = ir.all_of(g for g in ir.conjuncts(block.where) if g not in ir.conjuncts(start.where))
    spatial = analysis.filled(start.bindings, outer, start.where, bounds)
    reduced = analysis.filled(folded, terms, rest, bounds)
    if not (spatial and reduced and reduced.once and reduced.condition is ir.TRUE):
        return None
    ends = [end for span in reduced.box for end in span.starts + span.stops]
    innermost = [loop.var for loop in loops] == [loop.var for loop in outer + terms]
    if any(own_variables(loops) & end.variables for end in ends) or not (spatial.once or innermost):
        return None
    spans = {"spatial": iter(spatial.box), "reduce": iter(reduced.box)}
    return replace(spatial, box=[next(spans[axis.kind]) for axis in block.axes])


@record
class OwnNest:
    place: Place  # the ancestor in whose stead it stands
    loops: list[ir.For]
    block: ir.Block

    @staticmethod
    def of(place: Place, depth: int, may_repeat: bool) -> OwnNest:
        """With one loop for each axis if the block covers a box, or else copies of its own.

        Its spatial loops can take their iterations in any order. A block that `may_repeat` gives
        the same when it runs again, so repeats in its present loops don't count.
        """
        loops, block, outside = place.loops_from(depth), place.block, place.ancestor(depth)
        legality.check_fixed(loops, outside.path[-1:])
        if block.init and place.start_depth < depth:
            raise Refusal(f'can\'t move block "{block.name}" within its own reduction')
        for tensor in analysis.written((block,)):
            if place.func.assembles(tensor):
                raise Refusal(f"can't move a block that adds entries to sparse {tensor.name}")
        found = coverage(block, loops, outside.bounds)
        tied = own_variables(loops) & ir.used_variables(block.init + block.body)
        tied |= own_variables(loops) & {var for axis in block.axes for var in axis.extent.variables}
        if found and (found.once or may_repeat) and not tied and _keeps_terms(place, loops):
            nest = OwnNest._over(outside, block, found)
        else:
            plain = [ir.For(loop.var, loop.domain, (), location=loop.location) for loop in loops]
            nest = OwnNest._from(outside, copy_nest(plain, block))
        if not (nest.loops and legality.proved_block(nest.outermost)):
            spatial = [loop.var for loop in nest.loops if loop.var not in nest.reducing]
            legality.check_independent(outside, nest.body, spatial)
        return nest

    @staticmethod
    def _over(place: Place, block: ir.Block, found: analysis.Filled) -> OwnNest:
        loops, bindings, where = box_loops(found.box, place.bounds, own_variables(place.path[:-1]))
        block = replace(block, bindings=bindings, where=ir.all_of([found.condition, where]))
        return OwnNest(place, loops, block)

    @staticmethod
    def _from(place: Place, body: ir.Body) -> OwnNest:
        loops = []
        while isinstance(stmt := body[0], ir.For):
            loops.append(stmt)
            body = stmt.body
        assert isinstance(stmt, ir.Block)
        return OwnNest(place, loops, stmt)

    @property
    def body(self) -> ir.Body:
        return analysis.nest(self.loops, (self.block,))

    @property
    def outermost(self) -> ir.For:
        (loop,) = self.body
        assert isinstance(loop, ir.For)
        return loop

    @property
    def reducing(self) -> frozenset[ir.Var]:
        return analysis.reduction_variables(self.block, self.loops)

    def loop_spans(self, axis_spans: Mapping[ir.Var, Span]) -> dict[ir.Var, Span]:
        """The same limits on the loops, for each axis that follows one loop step for step."""
        spans: dict[ir.Var, Span] = {}
        own = own_variables(self.loops)
        ranged = {loop.var for loop in self.loops if isinstance(loop.domain, ir.Range)}
        for axis, binding in zip(self.block.axes, self.block.bindings, strict=True):
            for var in binding.variables & ranged if axis.var in axis_spans else ():
                if own.isdisjoint((shift := binding - var).variables):
                    span = axis_spans[axis.var]
                    spans[var] = Span(
                        *(tuple(e - shift for e in x) for x in (span.starts, span.stops))
                    )
        return spans

    def narrowed(
        self, spans: Mapping[ir.Var, Span], at: Place, keep_units: bool, tiling: bool = False
    ) -> Narrowed:
        """With those loops cut to these spans, to stand inside `at`.

        For a `tiling` each loop runs over its span even where its old range is the shorter.
        """
        bounds, varying = at.bounds.enter(at.loop), own_variables(at.path)
        values: dict[ir.Expr, ir.Expr] = {}
        frames: list[tuple[ir.For | None, ir.Expr]] = []
        for loop in self.loops:
            header = ir.map_own_exprs(replace(loop, body=()), ir.substituter(values))
            assert isinstance(header, ir.For)
            domain = header.domain
            guard: ir.Expr = ir.TRUE
            var = ir.Var(f"ax{sum(made is not None for made, _ in frames)}")
            values[loop.var] = var
            if isinstance(domain, ir.Range) and not ir.tensors_in(domain.start, domain.stop):
                limit = spans.get(loop.var, Span())
                span = limit.meet(Span((domain.start,), (domain.stop,)), bounds)
                follows = tiling and limit.starts and limit.stops
                frame = (limit if follows else span).frame(varying, bounds)
                is_unit = ir.constant(frame.extent) == 1 and loop.var not in self.reducing
                values[loop.var] = frame.start if is_unit and not keep_units else frame.start + var
                domain, guard = ir.Range.below(frame.extent), span.holds(values[loop.var])
            elif isinstance(domain, ir.Merge):
                domain = replace(domain, support=ir.substitute(domain.support, {loop.var: var}))
            made = ir.For(var, domain, ()) if var in values[loop.var].variables else None
            bounds = bounds.enter(made) if made else bounds
            frames.append((made, in_doubt(guard, bounds)))
        (block,) = ir.map_exprs((self.block,), ir.substituter(values))
        assert isinstance(block, ir.Block)
        body: ir.Body = (replace(block, where=in_doubt(block.where, bounds)),)
        for made, guard in reversed(frames):
            body = analysis.nest([made] if made else [], guarded(body, guard))
        loops = [made for made, _ in frames if made]
        reducing = analysis.reduction_variables(block, loops)
        for old, (made, _) in zip(self.loops, frames, strict=True):
            if block.init and made and (made.var in reducing) != (old.var in self.reducing):
                raise Refusal(f'would change when block "{block.name}" starts its reduction')
        return Narrowed(body, loops, values, ir.all_of(guard for _, guard in frames))


@record
class Narrowed:
    body: ir.Body
    loops: list[ir.For]
    values: dict[ir.Expr, ir.Expr]  # of the old loops
    guard: ir.Expr  # that keeps those in range


def _keeps_terms(place: Place, loops: Sequence[ir.For]) -> bool:
    """Whether one loop for each axis would fold the terms in an order that will do."""
    block = place.block
    pairs = zip(block.axes, block.bindings, strict=True)
    folded = [binding for axis, binding in pairs if axis.kind == "reduce"]
    in_order = folded == [loop.var for loop in loops if loop.var in place.reducing]
    return in_order or folds_freely(block, place.func)


def box_loops(
    box: Sequence[Span], bounds: analysis.Bounds, varying: Collection[ir.Var]
) -> tuple[list[ir.For], tuple[ir.Expr, ...], ir.Expr]:
    """Loops from 0 over the box, the point that they are at, and whether that is in the box."""
    frames = [span.frame(varying, bounds) for span in box]
    loops = [counted(ir.Var(f"ax{n}"), frame.extent) for n, frame in enumerate(frames)]
    point = tuple(frame.start + loop.var for frame, loop in zip(frames, loops, strict=True))
    return loops, point, in_doubt(ir.all_of(map(Span.holds, box, point)), bounds.enter(*loops))
