"""Primitives that bring a block's operands closer: into a packed tile, or into the cache."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from einloom import analysis, ir
from einloom.analysis.inequalities import condition_gaps
from einloom.schedule import legality
from einloom.schedule.tree import (
    Place,
    Refusal,
    copy_nest,
    guard_without,
    header_variables,
    located,
    own_variables,
    range_of,
    unused_block_name,
)

_CACHE_LINE = 64
_MOST_LINES = 8  # that are asked for at once
_MODEST = 1 << 10


def fixed_ranges(loops: Sequence[ir.For], inner: Sequence[ir.For]) -> list[ir.Range]:
    for loop in loops:
        if header_variables(loop) & {other.var for other in inner}:
            raise Refusal(f"needs the bounds of loop {loop.var.name} to be fixed there")
    return [range_of(loop) for loop in loops]


def room_for(extent: ir.Expr, place: Place) -> ir.Expr:
    """A size for a buffer: if it has a modest limit, the same in each iteration around `place`."""
    if not extent.variables.isdisjoint(own_variables(place.path)):
        most = place.bounds.high(extent)
        if most is not None and most <= _MODEST:
            return ir.as_index(max(most, 0))
    return analysis.Bounds().simplify(ir.maximum(extent, 0))


def tile_for(
    name: str, dtype: ir.DType, dimensions: Sequence[ir.For], place: Place, depth: int
) -> ir.Load:
    """The block's cell in a new buffer at `depth`, with one for each iteration of `dimensions`."""
    ranges = fixed_ranges(dimensions, place.loops_from(depth))
    tile = ir.Tensor(name, dtype, tuple(room_for(span.extent, place) for span in ranges))
    return tile[tuple(d.var - span.start for d, span in zip(dimensions, ranges, strict=True))]


def always_exist(elements: Iterable[ir.Load], place: Place, dropped: Sequence[ir.For] = ()) -> bool:
    """Whether these are in range wherever the block's axes are, whatever guards them.

    With `dropped` loops, the guards that don't involve those can be counted on.
    """
    required, bind = ir.all_of(place.func.requires), analysis.binder(place.block)
    bounds = analysis.bounds_in(analysis.axis_loops(place.block.axes)).assume(required)
    return all(
        bounds.within(index, size) or (bool(dropped) and _within(bind(index), size, place, dropped))
        for element in elements
        for index, size in zip(element.indices, element.tensor.shape, strict=True)
    )


def _within(index: ir.Expr, size: ir.Expr, place: Place, dropped: Sequence[ir.For]) -> bool:
    kept = ir.all_of([guard_without(place.block.where, dropped), *place.func.requires])
    loops = [loop for loop in place.context if all(loop.var is not x.var for x in dropped)]
    bounds = analysis.bounds_in(loops).assume(kept)
    known = analysis.bounds_in(loops).inequalities.given(condition_gaps(kept))
    return all(bounds.at_most(gap, 0) or known.implies(gap) for gap in (-index, index - size + 1))


def check_safe_without(
    elements: Sequence[ir.Load], place: Place, dropped: Sequence[ir.For]
) -> ir.Expr:
    """Refuses if these elements may exist only when the `dropped` loops have something to do.

    Gives the guard that then keeps their axes in range, where only those loops did.
    """
    # Inside a loop that never runs anything can be proved, so guards may have been left out.
    if any(place.bounds.at_most(loop.domain.stop, loop.domain.start) for loop in dropped):
        raise Refusal("would move work out of a loop that never runs", place.block.location)
    guards = []
    block, bind, gone = place.block, analysis.binder(place.block), {loop.var for loop in dropped}
    limits = [header_variables(loop) for loop in dropped]
    limits += [guard.variables for guard in ir.conjuncts(block.where) if guard.variables & gone]
    limits += [bind(s.condition).variables for s in block.body if isinstance(s, ir.IfElse)]
    for element in elements:
        limited = any(limit & bind(element).variables for limit in limits)
        if limited and not always_exist([element], place, dropped):
            raise Refusal(f"would reach {element} where it may not exist", block.location)
        for axis, binding in zip(block.axes, block.bindings, strict=True):
            is_needed = limited and axis.var in element.variables
            if is_needed and not _within(binding, axis.extent, place, dropped):
                guards += [ir.less(-1, binding), ir.less(binding, axis.extent)]
    return place.bounds.simplify(ir.all_of(guards))


def _exists_alone(element: ir.Load, place: Place, dropped: Sequence[ir.For]) -> bool:
    """Whether it and its axes stay in range without the guards that the `dropped` loops have."""
    return always_exist([element], place, dropped) and all(
        _within(binding, axis.extent, place, dropped)
        for axis, binding in zip(place.block.axes, place.block.bindings, strict=True)
        if axis.var in element.variables
    )


def computed_values(block: ir.Block) -> tuple[ir.Expr, ...]:
    """What the block stores or folds."""
    match block.body:
        case (ir.Store(value=value),):
            return (value,)
        case (ir.Reduce(values=values),):
            return values
    raise Refusal(f'needs block "{block.name}" to be one unconditional statement', block.location)


def _read(block: ir.Block, position: int) -> ir.Load:
    found = ir.loads(*computed_values(block))
    if not 0 <= position < len(found):
        listing = ", ".join(f"{n} is {element}" for n, element in enumerate(found)) or "none"
        raise Refusal(f'names no read of block "{block.name}", whose reads are: {listing}')
    return found[position]


def pack(place: Place, position: int, at: Place | None) -> tuple[ir.Func, str]:
    block, depth = place.block, place.depth_inside(at)
    inner, element, bind = place.loops_from(depth), _read(block, position), analysis.binder(block)
    variables = frozenset(loop.var for loop in inner)
    used = bind(element).variables & variables
    guards = [guard.variables & variables for guard in ir.conjuncts(block.where)]
    while linked := [each for each in guards if each & used and not each <= used]:
        if _exists_alone(element, place, [loop for loop in inner if loop.var not in used]):
            break  # a triangle's guard, which the copy can do without
        used = used.union(*linked)

    scope = place.path[depth : depth + 1]
    changing = analysis.written(scope) | ir.allocated_tensors(scope)

    def operand_in(expr: ir.Expr) -> ir.Expr | None:
        """The largest expression around the read that changes no more often than it does."""
        if element not in ir.loads(expr):
            return None
        is_steady = expr is element or changing.isdisjoint(ir.tensors_in(expr))
        if is_steady and bind(expr).variables & variables <= used:
            return expr
        eager = expr.operands[:1] if isinstance(expr, ir.If) else expr.operands
        return next(filter(None, map(operand_in, eager)), None)

    operand = next(filter(None, map(operand_in, computed_values(block))), None)
    if operand is None:
        raise Refusal(f"can't read {element} early, as it is read only under a condition")
    legality.check_fixed(inner, scope)
    if changing & {each.tensor for each in ir.loads(bind(operand), block.where)}:
        raise Refusal(f"can't read {element} early, as it changes inside that loop", block.location)
    skipped = [loop for loop in inner if loop.var not in used]
    in_range = check_safe_without(ir.loads(operand), place, skipped)

    dimensions = [replace(loop, kind="serial", thread=None) for loop in inner if loop.var in used]
    name = unused_block_name(place.func, f"{element.tensor.name}_packed")
    cell = tile_for(name, operand.dtype, dimensions, place, depth)
    axes = [n for n, axis in enumerate(block.axes) if axis.var in operand.variables]
    copy = ir.Block(
        name,
        tuple(replace(block.axes[n], kind="spatial") for n in axes),
        tuple(block.bindings[n] for n in axes),
        (ir.Store(cell, operand),),
        where=ir.all_of([guard_without(block.where, skipped), in_range]),
        location=block.location,
    )
    reader = replace(block, body=ir.map_exprs(block.body, ir.substituter({operand: cell})))
    body = (
        ir.Alloc(cell.tensor),
        *copy_nest(dimensions, copy, "_in"),
        *place.rebuilt((reader,), depth),
    )
    return place.ancestor(depth).replaced(body), name


def prefetch(place: Place, position: int, at: Place, distance: int) -> ir.Func:
    inner, block = place.loops_from(place.depth_inside(at)), place.block
    outputs = [target for stmt in ir.statements(block.body) for target in ir.targets(stmt)]
    element = analysis.binder(block)(
        outputs[-1] if position == -1 and outputs else _read(block, position)
    )
    assert isinstance(element, ir.Load)
    if element.tensor.is_sparse or ir.loads(*element.indices):
        raise Refusal(f"needs a dense element whose indices read no array, not {element}")
    later: dict[ir.Expr, ir.Expr] = {at.loop.var: at.loop.var + distance}
    loops = []
    moving = [loop for loop in inner if loop.var in element.variables]
    if element.tensor in ir.allocated_tensors(at.loop.body):
        raise Refusal(f"can't look ahead in {element.tensor.name}, which each iteration makes anew")
    for loop, span in zip(moving, fixed_ranges(moving, inner), strict=True):
        stride = ir.constant(ir.coefficient(analysis.offset(element), loop.var))
        step = max(_CACHE_LINE // abs(stride * element.dtype.size), 1) if stride else 1
        later[loop.var] = span.start + loop.var * step
        lines = ir.Range.below(ir.ceildiv(span.extent, step))
        loops.append(ir.For(loop.var, lines, (), "serial" if loop.kind == "serial" else "unroll"))
    hint = ir.map_own_exprs(ir.Prefetch(element), ir.substituter(later))
    return at.replaced((replace(at.loop, body=copy_nest(loops, hint, "_ahead") + at.loop.body),))


def prefetch_next(place: Place, position: int, at: Place) -> ir.Func:
    inner = place.loops_from(place.depth_inside(at))
    element = analysis.binder(place.block)(_read(place.block, position))
    assert isinstance(element, ir.Load)
    tensor, serial = element.tensor, list(takewhile(lambda loop: loop.kind == "serial", inner))
    unit = (
        [] if tensor.is_sparse else [n for n, s in enumerate(tensor.steps) if ir.constant(s) == 1]
    )
    if not unit or ir.loads(*element.indices):
        raise Refusal(f"needs a contiguous element whose indices read no array, not {element}")
    if not serial or tensor in ir.allocated_tensors(at.loop.body):
        raise Refusal(f"needs a serial loop inside {at.loop.var.name}, and {tensor.name} outside")
    spans = dict(zip((loop.var for loop in inner), fixed_ranges(inner, inner), strict=True))
    own = [loop for loop in inner if loop.var in element.variables]
    rows = [loop.var for loop in own if loop.kind != "serial"]
    if len(rows) == 1 and _has_gaps(element, {loop.var: spans[loop.var] for loop in own}):
        turn, turns = _steps([x.var for x in serial if x.var not in element.variables], spans)
        span, later = spans[rows[0]], ir.substitute(element, {at.loop.var: at.loop.var + 1})
        count = math.ceil(analysis.estimate(span.extent) / max(analysis.estimate(turns), 1))
        picks = ((turn * count + n) % ir.maximum(span.extent, 1) for n in range(count))
        wanted = [ir.substitute(later, {rows[0]: span.start + pick}) for pick in picks]
    else:
        size = ir.product(spans[loop.var].extent for loop in own)
        first = ir.substitute(analysis.offset(element), {v: x.start for v, x in spans.items()})
        step, steps = _steps([loop.var for loop in serial], spans)
        share, width = ir.ceildiv(size, ir.maximum(steps, 1)), _CACHE_LINE // tensor.dtype.size
        lines = range(0, min(math.ceil(analysis.estimate(share)), _MOST_LINES * width), width)
        wanted = [
            tensor[tuple(ahead * (n == unit[-1]) for n in range(tensor.rank))]
            for ahead in (first + size + step * share + line for line in lines)
        ]
    hints = [ir.Prefetch(each) for each in wanted[:_MOST_LINES] if isinstance(each, ir.Load)]
    host = located(place.func, serial[-1].var)
    return host.replaced((replace(host.loop, body=(*hints, *host.loop.body)),))


def _steps(loops: Sequence[ir.Var], spans: dict[ir.Var, ir.Range]) -> tuple[ir.Expr, ir.Expr]:
    """The number of an iteration of these nested loops, and how many they have."""
    extents = [spans[var].extent for var in loops]
    return ir.flattened([var - spans[var].start for var in loops], extents), ir.product(extents)


def _has_gaps(element: ir.Load, spans: dict[ir.Var, ir.Range]) -> bool:
    """Whether these loops reach anything but one run of memory."""
    offset, run = analysis.offset(element), ir.as_index(1)
    spans = {var: span for var, span in spans.items() if ir.constant(span.extent) != 1}
    steps = {ir.coefficient(offset, var): span.extent for var, span in spans.items()}
    for _ in spans:
        if run not in steps:
            return True
        run *= steps.pop(run)
    return False


def prefetch_along(place: Place, position: int, name: str, at: Place, distance: int) -> ir.Func:
    place.depth_inside(at)
    element = analysis.binder(place.block)(_read(place.block, position))
    assert isinstance(element, ir.Load)
    arguments = (*place.func.params, *place.func.results)
    alike = {
        tensor.name: tensor
        for tensor in arguments
        if isinstance(tensor, ir.Tensor)
        and not tensor.is_sparse
        and tensor.rank == element.tensor.rank
    }
    if name not in alike or ir.tensors_in(*element.indices):
        raise Refusal(
            f"needs plain indices, and a dense argument of their rank: {', '.join(alike)}"
        )
    hint = ir.Prefetch(alike[name][element.indices])
    later = ir.map_own_exprs(hint, ir.substituter({at.loop.var: at.loop.var + distance}))
    return place.replaced((later, place.block))
