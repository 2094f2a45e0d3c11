"""Primitives that give a reduction private accumulators, or set its start apart."""

from collections.abc import Sequence
from dataclasses import replace

from einloom import analysis, ir
from einloom.schedule import legality
from einloom.schedule.packing import tile_for
from einloom.schedule.tree import (
    Place,
    Refusal,
    blocks_in,
    copy_nest,
    guard_without,
    header_variables,
    search,
    unused_block_name,
)


def accumulate(place: Place, at: Place | None) -> tuple[ir.Func, str]:
    name = unused_block_name(place.func, f"{place.block.name}_out")
    return _stage(place, at, place.block.name, name), name


def rfactor(loop: Place, factor_axis: int, at: Place | None) -> tuple[ir.Func, str]:
    reducing = [
        block
        for block in blocks_in(loop.loop.body)
        if loop.loop.var in analysis.reduction_variables(block)
    ]
    if len(reducing) != 1:
        raise Refusal(f"needs {loop.loop.var.name} to be a reduction loop of exactly one block")
    path = search(loop.loop.body, lambda stmt: stmt is reducing[0]) or ()
    loop.depth_inside(at)
    name = unused_block_name(loop.func, f"{reducing[0].name}_rf")
    place = Place(loop.func, loop.path + path)
    return _stage(place, at, name, reducing[0].name, (loop.loop, factor_axis)), name


def _stage(
    place: Place,
    at: Place | None,
    name: str,
    drain_name: str,
    factor: tuple[ir.For, int] | None = None,
) -> ir.Func:
    """The block folds into a tile that lives inside `at`, and a new block drains that tile."""
    block, depth = place.block, place.depth_inside(at)
    fold, inner = _fold_of(block), place.loops_from(depth)
    _check_sole_user(place, depth, fold)
    reducing = analysis.reduction_variables(block)
    # These reduction loops now tell partial results apart, and the drain folds over them.
    parts = [loop for loop in place.ancestor(depth).outer_loops if loop.var in reducing]
    dimensions = [loop for loop in inner if loop.var not in reducing]
    if factor:
        if not -len(dimensions) - 1 <= factor[1] <= len(dimensions):
            raise Refusal(f"needs a factor_axis from {-len(dimensions) - 1} to {len(dimensions)}")
        parts.append(factor[0])
        dimensions.insert(factor[1] % (len(dimensions) + 1), factor[0])
    kept = {loop.var for loop in dimensions}
    whole = bool(block.init) and not parts
    if not whole and not legality.reorderable(fold.reducer, place.func):
        raise Refusal("would change the order of a sum, which strict_fp forbids", block.location)
    cells = tuple(
        tile_for(f"{target.tensor.name}_part", target.dtype, dimensions, inner)
        for target in fold.targets
    )
    staged = replace(block, name=name, complete=False)
    staged = _redirected(staged, fold, cells, keep_start=whole)
    staged = _with_axes(staged, parts, "spatial")

    drain = _spatial_part(block, [loop for loop in inner if loop.var not in kept])
    if whole:
        drain = replace(drain, init=(), body=tuple(map(ir.Store, fold.targets, cells)))
    else:
        drain = _with_axes(replace(drain, body=(replace(fold, values=cells),)), parts, "reduce")
    drain_loops = [replace(loop, kind="serial") for loop in inner if loop.var in kept]
    return place.ancestor(depth).replaced(
        (
            *(ir.Alloc(cell.tensor) for cell in cells),
            *place.rebuilt((staged,), depth),
            *copy_nest(drain_loops, replace(drain, name=drain_name), "out"),
        )
    )


def _fold_of(block: ir.Block) -> ir.Reduce:
    match block.body:
        case (ir.Reduce() as fold,) | (ir.IfElse(_, (ir.Reduce() as fold,), ()),):
            return fold
    raise Refusal(f'needs block "{block.name}" to be one reduction', block.location)


def _check_sole_user(place: Place, depth: int, fold: ir.Reduce) -> None:
    """The outputs are written later than before, so nothing in between may look at them."""
    outputs = {target.tensor for target in fold.targets}
    scope = place.path[depth : depth + 1]
    reduce_axes = {axis.var for axis in place.block.axes if axis.kind == "reduce"}
    touching = [a for a in analysis.accesses(scope) if a.element.tensor in outputs]
    indices = [index for target in fold.targets for index in target.indices]
    if (
        len(touching) != len(fold.targets)
        or any(reduce_axes & index.variables for index in indices)
        or not set(ir.written_tensors(scope)).isdisjoint(ir.tensors_in(*indices))
        or any(legality.is_assembled(tensor, place.func) for tensor in outputs)
    ):
        raise Refusal(f'needs block "{place.block.name}" to have its output to itself there')


def _redirected(
    block: ir.Block, fold: ir.Reduce, cells: tuple[ir.Load, ...], keep_start: bool
) -> ir.Block:
    redirect = ir.substituter(dict(zip(fold.targets, cells, strict=True)))
    identities = tuple(map(ir.Store, cells, fold.reducer.identity))
    init = ir.map_exprs(block.init, redirect) if keep_start else identities
    return replace(block, init=init, body=ir.map_exprs(block.body, redirect))


def _with_axes(block: ir.Block, loops: Sequence[ir.For], kind: ir.AxisKind) -> ir.Block:
    axes = [ir.Axis(ir.Var(f"v{loop.var.name}"), loop.domain.stop, kind) for loop in loops]
    bindings = [loop.var for loop in loops]
    return replace(block, axes=(*block.axes, *axes), bindings=(*block.bindings, *bindings))


def _spatial_part(block: ir.Block, dropped: Sequence[ir.For]) -> ir.Block:
    spatial = [n for n, axis in enumerate(block.axes) if axis.kind == "spatial"]
    return replace(
        block,
        axes=tuple(block.axes[n] for n in spatial),
        bindings=tuple(block.bindings[n] for n in spatial),
        where=guard_without(block.where, dropped),
    )


def decompose_reduction(place: Place, loop: Place) -> tuple[ir.Func, str]:
    """Moves the block's init to a block of its own, just before `loop`."""
    block = place.block
    depth = place.depth_inside(loop) - 1
    reducing = analysis.reduction_variables(block)
    if not block.init:
        raise Refusal(f'needs block "{block.name}" to have an init', block.location)
    if any(outer.var in reducing for outer in loop.outer_loops):
        raise Refusal("needs a loop that no reduction loop encloses")
    start = start_nest(place, depth, unused_block_name(place.func, f"{block.name}_init"))
    if depth < first_reduction_depth(place):
        _check_sole_user(place, depth, _fold_of(block))
    update = replace(block, init=(), complete=False)
    func = loop.replaced((*start, *place.rebuilt((update,), depth)))
    return func, blocks_in(start)[0].name


def first_reduction_depth(place: Place) -> int:
    """Where the block's init runs: before its outermost reduction loop, or else before itself."""
    reducing = analysis.reduction_variables(place.block)
    depths = (n for n, s in enumerate(place.path) if isinstance(s, ir.For) and s.var in reducing)
    return next(depths, len(place.path) - 1)


def start_nest(place: Place, depth: int, name: str) -> ir.Body:
    """The block's init, in copies of its spatial loops from `depth` down."""
    block, inner = place.block, place.loops_from(depth)
    reducing = analysis.reduction_variables(block)
    dropped = [loop for loop in inner if loop.var in reducing]
    kept = [loop for loop in inner if loop.var not in reducing]
    for loop in kept:
        if header_variables(loop) & {gone.var for gone in dropped}:
            raise Refusal(f"can't start a reduction whose loops bound {loop.var.name}")
    start = replace(_spatial_part(block, dropped), name=name, init=(), body=block.init)
    return copy_nest(kept, replace(start, complete=False), "init")
