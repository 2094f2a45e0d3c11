"""Primitives that bring the loops of producers and consumers together."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from einloom import analysis, ir
from einloom.analysis import Span
from einloom.schedule import legality
from einloom.schedule.instances import Narrowed, OwnNest, box_loops, coverage, folds_freely
from einloom.schedule.reshaping import guarded
from einloom.schedule.tree import Place, Refusal, located, own_variables, range_of, without_allocs


def compute_at(place: Place, at: Place, keep_units: bool, index: int) -> ir.Func:
    """In each iteration of `at`, the block computes just what is read there."""
    depth, name = _parting_depth(place, at), place.block.name
    outputs = [*dict.fromkeys(a.tensor for a in analysis.accesses((place.block,)) if a.writes)]
    body, first, last = place.body_at(depth), place.position(depth), at.position(depth)
    if first > last:
        raise Refusal(f'needs loop {at.loop.var.name} to come after block "{name}"')
    rest = place.removed(depth)
    remaining = place.ancestor(depth).replaced(rest)
    target = located(remaining, at.loop.var)
    for tensor in outputs:
        if not legality.is_temporary(tensor, place.func):
            raise Refusal(f"can't move the block that writes {tensor.name}, which is needed whole")
        if tensor in analysis.written(remaining.loops):
            raise Refusal(f'needs block "{name}" to be the only one that writes {tensor.name}')
        if not legality.has_all_uses(target, tensor):
            raise Refusal(f"needs each block that reads {tensor.name} to be inside that loop")
        check_stays_within(tensor, place, depth)
    nest = OwnNest.of(place, depth, may_repeat=True)
    if not analysis.is_self_sufficient(analysis.accesses(nest.body, outputs), nest.place.bounds):
        raise Refusal(f'can\'t repeat block "{name}", which updates what is already there')
    check_inputs_last(nest.body, (*rest, *body[first + 1 : last + 1]), outputs)

    bounds = at.bounds.enter(at.loop)
    needs = [
        _needed_axes(nest.block, t, at, bounds) for t in outputs if t in analysis.used(at.loop.body)
    ]
    if not needs:
        raise Refusal(f'finds nothing in loop {at.loop.var.name} that reads block "{name}"')
    spans = needs[0]
    for other in needs[1:]:
        spans = {
            axis: span.join(other[axis], bounds) for axis, span in spans.items() if axis in other
        }
    moved = replace(nest, block=replace(nest.block, complete=False))
    new = moved.narrowed(nest.loop_spans(spans), at, keep_units).body
    readers = [n for n, stmt in enumerate(at.loop.body) if analysis.used((stmt,)) & {*outputs}]
    start = next(n for n, stmt in enumerate(at.loop.body) if not isinstance(stmt, ir.Alloc))
    return _inserted(target, new, index, start, readers[0])


def _parting_depth(place: Place, at: Place) -> int:
    depth = place.shared_depth(at)
    if depth > min(place.depth, at.depth):
        raise Refusal(f'needs a loop that is neither around nor inside "{place.block.name}"')
    if depth < max(place.scope_depth, at.scope_depth) or place.body_at(depth) is not at.body_at(
        depth
    ):
        raise Refusal("needs the block and the loop to be in the same enclosing block and branch")
    return depth


def check_stays_within(tensor: ir.Tensor, place: Place, depth: int) -> None:
    """Refuses unless each run of the statements at `depth` reads only what that run writes."""
    alloc = located(place.func, tensor)
    if alloc.depth >= depth:
        return
    holder, body = place.ancestor(depth - 1), place.body_at(depth)
    between = place.path[alloc.depth : depth]
    loops = [stmt for stmt in between if isinstance(stmt, ir.For)]
    if legality.has_all_uses(holder, tensor):
        if len(loops) == len(between):
            if analysis.stays_within(tensor, loops, body, place.ancestor(alloc.depth).context):
                return
        elif analysis.is_self_sufficient(
            analysis.accesses(body, [tensor]), place.ancestor(depth).bounds
        ):
            return
    raise Refusal(f"can't apply while {tensor.name} carries values between iterations around it")


def check_inputs_last(work: ir.Body, between: ir.Body, outputs: Collection[ir.Tensor]) -> None:
    """Refuses unless `work` reads the same anywhere in `between` as it does before it."""
    private = ir.allocated_tensors(between)
    for tensor in analysis.used(work) & (analysis.written(between) | private) - {*outputs}:
        raise Refusal(f"would read {tensor.name} later, by when it may have changed")


def _stride(span: Span, axes: Collection[ir.Var]) -> tuple[ir.Var, int, ir.Expr, ir.Expr] | None:
    """(axis, step, first, last), if the span is from `step * axis + first` to `... + last`."""
    for start, stop in ((start, stop) for start in span.starts for stop in span.stops):
        for axis in start.variables.intersection(axes):
            step = ir.constant(ir.coefficient(start, axis)) or 0
            first, last = start - axis * step, stop - 1 - axis * step
            if step > 0 and (first.variables | last.variables).isdisjoint(axes):
                return axis, step, first, last
    return None


def _footprint(block: ir.Block, tensor: ir.Tensor, writes: bool) -> list[Span]:
    """The box that the block writes or reads at one point of its axes."""
    found = analysis.accesses(block.init + block.body, [tensor])
    return analysis.hull([a for a in found if a.writes == writes], analysis.Bounds())


def _sources(
    block: ir.Block, tensor: ir.Tensor, box: Sequence[Span], bounds: analysis.Bounds
) -> dict[ir.Var, Span]:
    """Limits on the axes at which the block's one element of the tensor, say `T[i // 4, i % 4]`,
    lies in the box."""
    elements = [e for e in ir.loads(*ir.all_exprs(block.init + block.body)) if e.tensor is tensor]
    own = own_variables(ir.statements(block.init + block.body))
    if len(elements) != 1 or own & elements[0].variables or ir.tensors_in(*elements[0].indices):
        return {}
    loops, point, inside = box_loops(analysis.clipped(box, tensor, bounds), bounds, ())
    axes = analysis.axis_loops(block.axes)
    found = analysis.inverse(elements[0].indices, axes, ir.TRUE, point, analysis.Bounds())
    known = [axis.var for axis in block.axes if found and axis.var in found[0]]
    values = [found[0][var] for var in known] if found else []
    return dict(zip(known, analysis.swept(values, loops, inside, bounds), strict=True))


def _needed_axes(
    block: ir.Block, tensor: ir.Tensor, at: Place, bounds: analysis.Bounds
) -> dict[ir.Var, Span]:
    """Limits on the block's axes, outside which it writes nothing that the loop's body reads."""
    needed = analysis.hull(analysis.accesses(_readers(tensor, at), [tensor]), bounds)
    spatial = {axis.var for axis in block.axes if axis.kind == "spatial"}
    spans: dict[ir.Var, Span] = {}
    for need, made in zip(needed, _footprint(block, tensor, True), strict=False):
        stride = _stride(made, own_variables([block]))
        if stride and stride[0] in spatial:
            axis, step, first, last = stride
            starts = tuple(ir.ceildiv(start - last, step) for start in need.starts)
            stops = tuple(ir.ceildiv(stop - first, step) for stop in need.stops)
            spans[axis] = spans.get(axis, Span()).meet(Span(starts, stops), bounds)
    if not spatial <= spans.keys():
        spans = _sources(block, tensor, needed, bounds) | spans
    return {axis: span for axis, span in spans.items() if axis in spatial}


def _readers(tensor: ir.Tensor, at: Place) -> ir.Body:
    """A shared buffer holds what all the threads of a block read."""
    loops = [stmt for stmt in at.path if isinstance(stmt, ir.For)]
    threads = [loop for loop in loops if (loop.thread or "").startswith("threadIdx")]
    return analysis.nest(threads if tensor.scope.startswith("shared") else [], at.loop.body)


def _inserted(at: Place, new: ir.Body, index: int, earliest: int, latest: int) -> ir.Func:
    """-1 is the latest position that will do, and -2 the earliest."""
    position = {-1: latest, -2: earliest}.get(index, index)
    if not earliest <= position <= latest:
        raise Refusal(f"needs an index of -1, -2, or from {earliest} to {latest}")
    body = at.loop.body
    return at.replaced((replace(at.loop, body=body[:position] + new + body[position:]),))


def reverse_compute_at(place: Place, at: Place, keep_units: bool, index: int) -> ir.Func:
    """In each iteration of `at`, the block consumes just what has been completed there."""
    depth, name = _parting_depth(place, at), place.block.name
    body, first, last = place.body_at(depth), at.position(depth), place.position(depth)
    if last < first:
        raise Refusal(f'needs loop {at.loop.var.name} to come before block "{name}"')
    shared = [*at.loops_from(depth), at.loop]
    legality.check_fixed(shared, body[first : last + 1])
    nest, rest = OwnNest.of(place, depth, may_repeat=False), place.removed(depth)
    inputs = analysis.used((place.block,)) & analysis.written(at.loop.body)
    if not inputs - analysis.written((place.block,)):
        raise Refusal(f'finds nothing in loop {at.loop.var.name} that block "{name}" reads')
    if rest:
        alone = analysis.nest(place.loops_from(depth), (place.block,))
        _check_reachable(alone, rest, place.func)
        legality.check_order(nest.place, nest.place.path[-1:], alone + rest)

    spans, condition = _completed_axes(nest, at, inputs)
    loop_spans = nest.loop_spans(spans)
    new = nest.narrowed(loop_spans, at, keep_units, tiling=True)
    _check_runs_once(nest, new, loop_spans, shared, condition, at)
    moved = guarded(new.body, condition)
    between = body[first + 1 : last]
    allocs = [s for s in between if isinstance(s, ir.Alloc) and s.tensor in analysis.used(moved)]
    between = without_allocs(between, [alloc.tensor for alloc in allocs])
    _check_reachable((*allocs, *moved), (body[first], *between), place.func)
    writers = [n for n, stmt in enumerate(at.loop.body) if analysis.written((stmt,)) & inputs]
    fused = _inserted(at, moved, index, writers[-1] + 1, len(at.loop.body))
    joined = located(fused, at.loop.var).path[depth]
    old = (body[first], *between, *analysis.nest(shared, moved))
    legality.check_order(nest.place, old, (joined, *between), analysis.used(moved))
    new_body = (*body[:first], *allocs, joined, *between, *rest, *body[last + 1 :])
    return place.with_body_at(depth, new_body)


def _check_reachable(work: ir.Body, passed: ir.Body, func: ir.Func) -> None:
    """Refuses unless all that `work` needs is there before the statements that it would pass."""
    inner = list(ir.statements(passed))
    made = {stmt.tensor for stmt in inner if isinstance(stmt, ir.Alloc)}
    made |= {tensor for tensor in analysis.written(passed) if func.assembles(tensor)}
    named = {stmt.var for stmt in inner if isinstance(stmt, ir.Let)}
    for needed in (*made & analysis.used(work), *named & ir.used_variables(work)):
        raise Refusal(f"would use {needed} before it has been made")
    if any(isinstance(stmt, ir.Check) for stmt in passed):
        raise Refusal("can't move work ahead of a check that it may rely on")


def _completed_axes(
    nest: OwnNest, at: Place, inputs: Collection[ir.Tensor]
) -> tuple[dict[ir.Var, Span], ir.Expr]:
    """The block's points whose last input one iteration writes, and when it writes any at all."""
    block, bounds = nest.block, at.bounds.enter(at.loop)
    free = folds_freely(block, at.func)
    movable = {axis.var for axis in block.axes if axis.kind == "spatial" or free}
    found = [access for access in analysis.accesses(at.loop.body, inputs) if access.writes]
    spans: dict[ir.Var, Span] = {}

    def moves(span: Span) -> bool:
        return any(own_variables(at.path) & end.variables for end in span.starts + span.stops)

    for tensor in dict.fromkeys(access.tensor for access in found):
        made = analysis.hull([access for access in found if access.tensor is tensor], bounds)
        for span, read in zip(made, _footprint(block, tensor, False), strict=False):
            stride = _stride(read, own_variables([block]))
            if stride is None and moves(span):
                spans = _sources(block, tensor, made, bounds) | spans
            elif stride and moves(span):
                axis, step, _, last = stride
                ends = ([ir.ceildiv(e - last, step) for e in x] for x in (span.starts, span.stops))
                spans[axis] = spans.get(axis, Span()).meet(Span(*map(tuple, ends)), bounds)
    inner = own_variables(ir.statements(at.loop.body))
    guards = [g for access in found[:1] for g in ir.conjuncts(access.guard)]
    plain = (g for g in guards if inner.isdisjoint(g.variables) and not ir.tensors_in(g))
    return {a: span for a, span in spans.items() if a in movable and moves(span)}, ir.all_of(plain)


def _check_runs_once(
    nest: OwnNest,
    new: Narrowed,
    narrowed: Collection[ir.Var],
    shared: Sequence[ir.For],
    condition: ir.Expr,
    at: Place,
) -> None:
    """Over all iterations, the narrowed loops must take each of their old values exactly once."""
    loops, bounds = [loop for loop in nest.loops if loop.var in narrowed], nest.place.bounds
    kinds: dict[bool, ir.AxisKind] = {False: "spatial", True: "reduce"}
    axes = tuple(ir.Axis(x.var, x.domain.stop, kinds[x.var in nest.reducing]) for x in loops)
    values = tuple(new.values[loop.var] for loop in loops)
    moving = ir.variables_in(*values)
    others = own_variables(new.loops) - moving
    guard = ir.all_of(g for g in ir.conjuncts(new.guard) if others.isdisjoint(g.variables))
    outline = ir.Block("", axes, values, (), where=ir.all_of([guard, condition]))
    found = coverage(outline, [*shared, *(x for x in new.loops if x.var in moving)], bounds)
    wanted = [Span((span.start,), (span.stop,)) for span in map(range_of, loops)]
    if not (
        found
        and found.once
        and found.condition is ir.TRUE
        and all(a.contains(b, bounds) for a, b in zip(found.box, wanted, strict=True))
    ):
        raise Refusal(
            f'can\'t show that each point of block "{nest.block.name}" falls to exactly one '
            f"iteration of loop {at.loop.var.name}"
        )
