"""What the dependences allow, and how a refusal reads."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from einloom import analysis, ir
from einloom.schedule.tree import Place, Refusal, blocks_under, find, located, without_allocs

# The note that `bind` leaves on a loop whose iterations fold into the same elements.
FOLDS = ("folds", True)


def reorderable(reducer: ir.Reducer | None, func: ir.Func) -> bool:
    return reducer is not None and not reducer.keeps_order(func.strict_fp)


def _commute(func: ir.Func, first: analysis.Access, second: analysis.Access) -> bool:
    return reorderable(analysis.common_reducer(first, second), func)


def _folds_across_lanes(
    func: ir.Func, loop: ir.For, first: analysis.Access, second: analysis.Access
) -> bool:
    """Lanes keep the order of a running best, if each has one item for it."""
    is_lone = first.site is second.site and first.site.loops[-1].var is loop.var
    reducer = analysis.common_reducer(first, second)
    return reorderable(reducer, func) or bool(is_lone and reducer and reducer.is_running_best)


def check_order(
    place: Place, old: ir.Body, new: ir.Body, tensors: Collection[ir.Tensor] | None = None
) -> None:
    """Refuses unless `new`, the same statements in another order, can stand for `old` there."""
    found = analysis.accesses(old, analysis.written(old) if tensors is None else tensors)
    if found:
        check_times(place, found, analysis.order_of(new))


def check_times(place: Place, found: Sequence[analysis.Access], order: analysis.Order) -> None:
    if hit := violation(place, found, order):
        raise _refusal(hit, place.func, "the new order runs the {second} first")


def violation(
    place: Place, found: Sequence[analysis.Access], order: analysis.Order
) -> analysis.Conflict | None:
    """A dependence between these accesses that the order may not keep."""
    return analysis.conflict(found, order, place.context, partial(_commute, place.func))


def check_independent(place: Place, body: ir.Body, variables: Iterable[ir.Var]) -> None:
    """Refuses unless these loops of `body` can take their iterations in any order."""
    if hit := analysis.conflict_between(body, list(variables), place.context):
        raise _refusal(hit, place.func, "this step doesn't keep their order")


def may_meet_its_output(place: Place, depth: int) -> bool:
    """Whether anything else, under the ancestor at `depth`, touches what the block writes."""
    found = analysis.accesses(place.path[depth : depth + 1], analysis.written((place.block,)))
    ours = [x for x in found if x.writes and x.site.block and x.site.block.name == place.block.name]
    known = analysis.bounds_in(place.ancestor(depth).context)
    return any(analysis.may_meet(a, b, known) for a in ours for b in found if b not in ours)


def proved_block(loop: ir.For) -> ir.Block | None:
    """The block of a perfect nest, if only its reduction ties one iteration to another."""
    body = ir.perfect_nest(loop)[-1].body
    if len(body) != 1 or not (isinstance(stmt := body[0], ir.Block) and stmt.complete):
        return None
    leaves = list(ir.statements(stmt.init + stmt.body))
    operands = [expr for leaf in leaves for expr in ir.read_exprs(leaf)]
    in_place = set(ir.written_tensors(stmt.body)) & {e.tensor for e in ir.loads(*operands)}
    return None if in_place else stmt


def check_fixed(loops: Iterable[ir.For], around: ir.Body, *, inner_too: bool = True) -> None:
    """Refuses unless the iterations of these loops, in `around`, are known before it starts.

    Without `inner_too`, the loops inside `around` may end early.
    """
    for loop in loops:
        read = {element.tensor for element in ir.loads(*ir.own_exprs(loop))}
        if read and read & analysis.written(around):
            raise Refusal(f"can't apply to loop {loop.var.name}, whose bounds change as it runs")
    if ir.may_break(around) if inner_too else ir.leaves_loop(around):
        raise Refusal("can't apply to a loop that may end early")


def check_kind(place: Place, loop: ir.For) -> None:
    """Refuses unless the iterations of `loop`, standing at `place`, can run as its kind says."""
    if hit := _race(place, loop):
        raise _refusal(hit, place.func, "they could run at the same time")


def _race(place: Place, loop: ir.For) -> analysis.Conflict | None:
    if loop.kind in ("serial", "unroll"):
        return None
    check_fixed([loop], loop.body, inner_too=loop.kind == "vector")
    changed = analysis.written(loop.body)
    for tensor in changed:
        if loop.kind != "parallel" and place.func.assembles(tensor):
            raise Refusal(f"can't apply to a loop that adds entries to sparse {tensor.name}")
    block = proved_block(loop)
    kinds = zip(block.axes, block.bindings, strict=True) if block else ()
    if any(axis.kind == "spatial" and loop.var in binding.variables for axis, binding in kinds):
        return None
    found = analysis.accesses((loop,), changed)
    found = [access for access in found if loop.var in access.site.time]
    scatters = loop.kind == "scatter" or (loop.kind == "thread" and FOLDS in loop.annotations)
    if scatters:
        _check_one_way_of_folding(found, place.func)

    def excused(first: analysis.Access, second: analysis.Access) -> bool:
        if loop.kind == "vector":  # the lanes are folded together first
            unfixed = {loop.var, analysis.ANYWHERE}
            is_fixed = unfixed.isdisjoint(first.element.variables | second.element.variables)
            return is_fixed and _folds_across_lanes(place.func, loop, first, second)
        if not scatters or not _commute(place.func, first, second):
            return False
        others = (access for access in found if access.tensor is first.tensor)
        return not first.tensor.is_sparse and all(access.reducer for access in others)

    suspects = _suspects(found, loop)
    hit = analysis.conflict(suspects, analysis.backwards({loop.var}), place.context, excused)
    return hit or (_sees_partial_total(place, loop, found) if loop.kind == "vector" else None)


def _sees_partial_total(
    place: Place, loop: ir.For, found: Sequence[analysis.Access]
) -> analysis.Conflict | None:
    """Lanes keep their own totals until the loop ends, so nothing else in it may touch the element
    that they fold into. Where the fold runs in one iteration at most, no race would show that."""
    if isinstance(loop.domain, ir.Range) and ir.constant(loop.domain.extent) in (0, 1):
        return None  # it is written out, with no lanes
    totals = [x for x in found if x.reducer and loop.var not in x.element.variables]
    for total in totals:
        if not _folds_across_lanes(place.func, loop, total, total):
            return analysis.Conflict(total, total)

    def excused(first: analysis.Access, second: analysis.Access) -> bool:
        is_total = first in totals or second in totals
        return not is_total or _folds_across_lanes(place.func, loop, first, second)

    def reversed_whole(site: analysis.Site) -> analysis.Time:
        return tuple(-step for step in site.time)

    near = [x for x in found if any(x.tensor is total.tensor for total in totals)]
    return analysis.conflict(near, reversed_whole, place.context, excused)


def _suspects(found: Sequence[analysis.Access], loop: ir.For) -> list[analysis.Access]:
    """Pairs are many, so this leaves out repeats, and each tensor that gives an iteration a slice
    of its own."""
    moving = ir.defined_variables(loop.body) | {loop.var, analysis.ANYWHERE}

    def tells_apart(index: ir.Expr) -> bool:
        step = ir.constant(ir.coefficient(index, loop.var))
        return bool(step) and moving.isdisjoint((index - loop.var * (step or 0)).variables)

    slices: dict[ir.Tensor, set[tuple[int, ir.Expr]]] = {}
    distinct: dict[object, analysis.Access] = {}
    for access in found:
        if access.tensor not in slices:
            slices[access.tensor] = {
                x for x in enumerate(access.element.indices) if tells_apart(x[1])
            }
        slices[access.tensor] &= set(enumerate(access.element.indices))
        place = (*map(id, access.site.loops), access.site.certain, access.site.guard)
        traits = (access.element, access.guard, access.writes, id(access.reducer))
        distinct.setdefault((place, traits), access)
    return [access for access in distinct.values() if not slices[access.tensor]]


def _check_one_way_of_folding(found: Sequence[analysis.Access], func: ir.Func) -> None:
    """Each thread's copy of a tensor starts from one identity, and is folded in at the end."""
    ways: dict[ir.Tensor, object] = {}
    for access in (access for access in found if access.reducer):
        way = access.reducer, [target.tensor for target in ir.targets(access.site.stmt)]
        if ways.setdefault(access.tensor, way) != way or not reorderable(access.reducer, func):
            raise Refusal(f"can't give each thread a copy of {access.tensor.name} to fold into")


def with_private_buffers(place: Place) -> ir.Func:
    """Checks the loop's kind, giving each iteration its own copy of any scratch that they share.

    A bound loop whose iterations only fold into the same elements gets the note `FOLDS`.
    """
    try:
        return _with_own_scratch(place)
    except Refusal:
        loop = place.loop
        if loop.kind == "thread" and FOLDS not in loop.annotations:
            notes = tuple(sorted({**dict(loop.annotations), **dict([FOLDS])}.items()))
            with suppress(Refusal):
                noted = place.replaced((replace(loop, annotations=notes),))
                return _with_own_scratch(located(noted, loop.var))
        raise


def _with_own_scratch(place: Place) -> ir.Func:
    while hit := _race(place, place.loop):
        tensor, loop = hit.first.tensor, place.loop
        if not _is_scratch(tensor, place):
            raise _refusal(hit, place.func, "they could run at the same time")
        body = without_allocs(place.func.loops, [tensor])
        place = located(replace(place.func, body=body), loop.var)
        private = replace(place.loop, body=(ir.Alloc(tensor), *place.loop.body))
        place = located(place.replaced((private,)), loop.var)
    return place.func


def _is_scratch(tensor: ir.Tensor, place: Place) -> bool:
    if not is_temporary(tensor, place.func) or not has_all_uses(place, tensor):
        return False
    bounds = place.bounds.enter(place.loop)
    return analysis.is_self_sufficient(analysis.accesses(place.loop.body, [tensor]), bounds)


def is_temporary(tensor: ir.Tensor, func: ir.Func) -> bool:
    """Whether the function allocates it for its own use. Nothing else may be left incomplete."""
    return not tensor.is_sparse and tensor not in func.results and find(func, tensor) is not None


def has_all_uses(place: Place, tensor: ir.Tensor) -> bool:
    """Whether the tensor is used only inside this statement, even by inits."""
    hollow = ir.map_bodies(place.stmt, lambda _: ())
    return tensor not in analysis.used(place.replaced((hollow,)).loops) and not any(
        tensor in analysis.used(inner.block.init) and inner.start_depth <= place.depth
        for inner in blocks_under(place)
    )


def rechecked(func: ir.Func, before: ir.Func) -> ir.Func:
    """After work has moved, each loop that runs side by side has to be shown safe again."""
    untouched = set(map(id, before.loops))
    for stmt in ir.statements(tuple(root for root in func.loops if id(root) not in untouched)):
        if isinstance(stmt, ir.For) and stmt.kind not in ("serial", "unroll"):
            func = with_private_buffers(located(func, stmt.var))
    return func


def _refusal(conflict: analysis.Conflict, func: ir.Func, consequence: str) -> Refusal:
    first, second, witness = conflict.first, conflict.second, conflict.witness
    block = second.site.block or first.site.block
    subject = f'block "{block.name}"' if block else f"function {func.name}"
    location = second.site.stmt.location or (block.location if block else None)
    does = ["writes" if access.writes else "reads" for access in (first, second)]
    if reducer := analysis.common_reducer(first, second):
        does = ["folds into", "folds into"]
        consequence = "rfactor would give each a result of its own"
        if not reorderable(reducer, func):
            consequence = f"they keep their order, as {reducer.why_in_order}"
    if witness is None:
        detail = (
            f"one iteration {does[0]} {first.element}, and einloom can't rule out that another "
            f"{does[1]} the same element as {second.element}"
        )
        detail += f"; {consequence}" if reducer else ""
        detail += "; isl ran out of budget on that question" if conflict.out_of_budget else ""
        detail += "" if analysis.has_isl() else "; islpy might tell, but it is not installed"
        return Refusal(f"could change the result of {subject}\n  {detail}", location)
    values = {key: ir.as_index(n) for key, n in (witness.parameters | witness.first).items()}
    earlier, later = (
        _instance(point, access, subject)
        for point, access in ((witness.first, first), (witness.second, second))
    )
    given = f"with {_point(witness.parameters)}, " if witness.parameters else ""
    consequence = consequence.format(
        second="second write" if first.writes and second.writes else does[1].removesuffix("s")
    )
    detail = (
        f"{given}{earlier} {does[0]} {ir.substitute(first.element, values)} and {later} {does[1]} "
        f"it; {consequence}"
    )
    return Refusal(f"would change the result of {subject}\n  {detail}", location)


def _instance(point: dict[ir.Expr, int], access: analysis.Access, subject: str) -> str:
    name = f'block "{access.site.block.name}"' if access.site.block else subject
    if not point:
        return name
    return f"({_point(point)})" if name == subject else f"{name} at ({_point(point)})"


def _point(values: dict[ir.Expr, int]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())
