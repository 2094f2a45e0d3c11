"""Primitives that give a reduction private accumulators, or set its start apart."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from einloom import analysis, ir
from einloom.schedule import legality
from einloom.schedule.packing import check_safe_without, fixed_ranges, room_for, tile_for
from einloom.schedule.tree import Place, Refusal, blocks_under, copy_nest, unused_block_name

T = TypeVar("T")


def accumulate(place: Place, at: Place | None) -> tuple[ir.Func, str]:
    stage, name = (
        _StagedFold(place, place.depth_inside(at)),
        unused_block_name(place.func, f"{place.block.name}_out"),
    )
    staged = _with_axes(place.block, stage.parts, "spatial")
    return stage.finished(staged, stage.tiles(stage.spatial, "_part"), name, "_out"), name


def freed_for_rfactor(loop: Place) -> ir.Func | None:
    """TVM's usual argmax starts again after a NaN, and may be regrouped on any other numbers."""
    from einloom.normalise.custom_folds import refusing_nan

    for place in blocks_under(loop):
        match place.block.body:
            case (ir.Reduce() as fold,) if fold.reducer.is_running_best:
                pass  # its ties matter, which trials wouldn't show
            case (ir.Reduce() as fold,) if fold.reducer.ordered and loop.loop.var in place.reducing:
                counter = ir.as_index(0)
                for each in place.outer_loops:
                    if each.var in place.reducing and isinstance(each.domain, ir.Range):
                        counter = counter * each.domain.extent + each.var
                freed = refusing_nan(place.block, fold, counter)
                return place.replaced((replace(place.block, body=(freed,)),))
    return None


def rfactor(loop: Place, factor_axis: int, at: Place | None) -> tuple[ir.Func, str]:
    factor = loop.loop
    reductions = [place for place in blocks_under(loop) if factor.var in place.reducing]
    if len(reductions) != 1:
        raise Refusal(f"needs {factor.var.name} to be a reduction loop of exactly one block")
    place, depth = reductions[0], loop.depth_inside(at)
    # By default the partial results live as far out as no other block looks at the output.
    outputs = analysis.written(place.block.body)
    while (
        not at and depth < place.start_depth and outputs & analysis.used(place.rebuilt((), depth))
    ):
        depth += 1
    stage, block = _StagedFold(place, depth, factor), place.block
    staged, steps = _over_loops(block, stage.parts, stage.terms)
    if at is None and _is_plain_output(stage.fold, block):
        cells = _beside_outputs(stage, steps[factor.var], factor_axis)
    else:
        cells = stage.tiles(_inserted(stage.spatial, factor, factor_axis), "_rf")
    name = unused_block_name(loop.func, f"{block.name}_rf")
    return stage.finished(replace(staged, name=name), cells, block.name, ""), name


def _inserted(others: Sequence[T], item: T, axis: int) -> list[T]:
    if not -len(others) - 1 <= axis <= len(others):
        raise Refusal(f"needs a factor_axis from {-len(others) - 1} to {len(others)}")
    axis %= len(others) + 1
    return [*others[:axis], item, *others[axis:]]


def _is_plain_output(fold: ir.Reduce, block: ir.Block) -> bool:
    """Whether the block sets row-major arrays, in which each index is one of its axes."""
    axes = {axis.var for axis in block.axes}
    return bool(block.init) and all(
        not target.tensor.is_sparse and target.tensor.strides is None and axes >= {*target.indices}
        for target in fold.targets
    )


def _beside_outputs(stage: "_StagedFold", step: ir.Axis, axis: int) -> tuple[ir.Load, ...]:
    """Cells of buffers that are shaped like the outputs, with one more dimension."""
    fixed_ranges([*stage.spatial, *stage.parts], stage.inner)
    extent = room_for(step.extent, stage.place)
    cells = []
    for target in stage.fold.targets:
        shape = tuple(_inserted(target.tensor.shape, extent, axis))
        tensor = ir.Tensor(f"{target.tensor.name}_rf", target.dtype, shape)
        cells.append(tensor[tuple(_inserted(target.indices, step.var, axis))])
    return tuple(cells)


class _StagedFold:
    """The block folds into cells that live at `depth`, and a new block drains them."""

    def __init__(self, place: Place, depth: int, factor: ir.For | None = None) -> None:
        self.place, self.depth = place, depth
        self.fold, self.inner = fold_of(place.block), place.loops_from(self.depth)
        reducing = place.reducing
        self.spatial = [loop for loop in self.inner if loop.var not in reducing]
        self.terms = [loop for loop in self.inner if loop.var in reducing and loop is not factor]
        # These reduction loops now tell partial results apart, and the drain folds over them.
        self.parts = [loop for loop in place.outer_loops if loop.var in reducing]
        self.parts = [loop for loop in self.parts if all(loop is not term for term in self.terms)]
        self.in_range: ir.Expr = ir.TRUE
        self._check()

    def _check(self) -> None:
        block, func, scope = self.place.block, self.place.func, self.place.path[self.depth]
        legality.check_fixed(self.inner, (scope,))
        outputs = {target.tensor for target in self.fold.targets}
        indices = [
            analysis.binder(block)(i) for target in self.fold.targets for i in target.indices
        ]
        folded = {loop.var for loop in self.inner} - {loop.var for loop in self.spatial}
        # The outputs are written later than before, so nothing in between may look at them.
        stripped = replace(block, init=(), body=ir.transform(block.body, _without_targets))
        late = [*indices, block.where, *(s.value for s in block.init if isinstance(s, ir.Store))]
        late += [stmt.condition for stmt in block.body if isinstance(stmt, ir.IfElse)]
        looked_at = partial(legality.may_meet_its_output, self.place, self.depth)
        if (
            (outputs & analysis.used(self.place.rebuilt((stripped,), self.depth)) and looked_at())
            or outputs & ir.allocated_tensors((scope,))
            or any(folded & index.variables for index in indices)
            or (analysis.written((scope,)) - outputs) & {e.tensor for e in ir.loads(*late)}
            or any(func.assembles(tensor) for tensor in outputs)
        ):
            raise Refusal(f'needs block "{block.name}" to have its output to itself there')
        if not block.init:
            self.in_range = check_safe_without(self.fold.targets, self.place, self.terms)
        elif not block.complete:
            starts = tuple(
                stmt.target if isinstance(stmt, ir.Store) else None for stmt in block.init
            )
            if starts != self.fold.targets:
                raise Refusal(f'needs the init of block "{block.name}" to set just its results')
            alone = analysis.nest(self.inner, (block,))
            spatial = [loop.var for loop in self.spatial]
            legality.check_independent(self.place.ancestor(self.depth), alone, spatial)
        takes_runs = self.fold.reducer.is_running_best and self._has_adjacent_terms
        if not (self._is_whole or takes_runs or legality.reorderable(self.fold.reducer, func)):
            why = self.fold.reducer.why_in_order
            raise Refusal(
                f"would regroup a reduction that keeps its order, as {why}", block.location
            )

    @property
    def _has_adjacent_terms(self) -> bool:
        """No loop over the parts is inside one over the terms."""
        reducing = [x.var for x in self.place.outer_loops if x.var in self.place.reducing]
        return reducing == [loop.var for loop in (*self.parts, *self.terms)]

    @property
    def _is_whole(self) -> bool:
        """Each cell goes all the way from the start value to the result."""
        init, outputs = self.place.block.init, {target.tensor for target in self.fold.targets}
        starts = [stmt.value for stmt in init if isinstance(stmt, ir.Store)]
        return bool(init) and not self.parts and outputs.isdisjoint(ir.tensors_in(*starts))

    def tiles(self, dimensions: Sequence[ir.For], suffix: str) -> tuple[ir.Load, ...]:
        return tuple(
            tile_for(target.tensor.name + suffix, target.dtype, dimensions, self.place, self.depth)
            for target in self.fold.targets
        )

    def finished(
        self, staged: ir.Block, cells: tuple[ir.Load, ...], drain_name: str, suffix: str
    ) -> ir.Func:
        block, fold = self.place.block, self.fold
        redirect = ir.substituter(dict(zip(fold_of(staged).targets, cells, strict=True)))
        start = ir.map_exprs(block.init, redirect)
        _, drain = analysis.start_of(block, self.terms, frozenset(t.var for t in self.terms))
        where = ir.all_of([drain.where, self.in_range])
        drain = replace(drain, name=drain_name, where=where, complete=block.complete)
        if self._is_whole:
            drain = replace(drain, body=tuple(map(ir.Store, fold.targets, cells)))
        else:
            starts = tuple(stmt.value for stmt in block.init if isinstance(stmt, ir.Store))
            is_plain = starts == fold.reducer.identity or not self.place.func.handwritten
            start = tuple(
                map(ir.Store, cells, fold.reducer.identity if is_plain else fold.reducer.neutral)
            )
            parts = zip(staged.axes[: len(self.parts)], staged.bindings, strict=False)
            axes = [(replace(axis, kind="reduce"), binding) for axis, binding in parts]
            drain = replace(
                drain,
                axes=(*(axis for axis, _ in axes), *drain.axes),
                bindings=(*(binding for _, binding in axes), *drain.bindings),
                init=block.init,
                body=(replace(fold, values=cells),),
            )
        staged = replace(
            staged, init=start, body=ir.map_exprs(staged.body, redirect), complete=False
        )
        kept = [loop for loop in self.inner if all(loop is not term for term in self.terms)]
        kept = [ir.For(loop.var, loop.domain, (), location=loop.location) for loop in kept]
        if not ir.used_variables((drain,)).isdisjoint(_reduce_axes(block)):
            raise Refusal(f'needs the results of block "{block.name}" to have spatial indices')
        return self.place.ancestor(self.depth).replaced(
            (
                *(ir.Alloc(cell.tensor) for cell in cells),
                *self.place.rebuilt((staged,), self.depth),
                *copy_nest(kept, drain, suffix),
            )
        )


def _reduce_axes(block: ir.Block) -> list[ir.Var]:
    return [axis.var for axis in block.axes if axis.kind == "reduce"]


def _without_targets(stmt: ir.Stmt) -> ir.Body:
    """What a fold reads, apart from its running totals."""
    if not isinstance(stmt, ir.Reduce):
        return (stmt,)
    indices = tuple(index for target in stmt.targets for index in target.indices)
    return (replace(stmt, targets=(), values=stmt.values + indices),)


def fold_of(block: ir.Block) -> ir.Reduce:
    match block.body:
        case (ir.Reduce() as fold,) | (ir.IfElse(_, (ir.Reduce() as fold,), ()),):
            return fold
    raise Refusal(f'needs block "{block.name}" to be one reduction', block.location)


def _with_axes(block: ir.Block, loops: Sequence[ir.For], kind: ir.AxisKind) -> ir.Block:
    """With an axis in front that counts the iterations of each loop."""
    axes = [ir.Axis(ir.Var(f"v{x.var.name}"), x.domain.stop - x.domain.start, kind) for x in loops]
    bindings = [loop.var - loop.domain.start for loop in loops]
    return replace(block, axes=(*axes, *block.axes), bindings=(*bindings, *block.bindings))


def _over_loops(
    block: ir.Block, parts: Sequence[ir.For], terms: Sequence[ir.For]
) -> tuple[ir.Block, dict[ir.Var, ir.Axis]]:
    """The block with an axis for each reduction loop, in place of its reduce axes."""
    _, spatial = analysis.start_of(block, (), frozenset())
    head = _with_axes(spatial, parts, "spatial")
    tail = _with_axes(replace(block, axes=(), bindings=()), terms, "reduce")
    loops = [*parts, *terms]
    axes = dict(zip([x.var for x in loops], head.axes[: len(parts)] + tail.axes, strict=True))
    counters = ir.substituter({loop.var: axes[loop.var].var + loop.domain.start for loop in loops})
    pairs = zip(block.axes, block.bindings, strict=True)
    values = {axis.var: counters(binding) for axis, binding in pairs if axis.kind == "reduce"}
    body = ir.map_exprs(block.body, ir.substituter(values))
    bindings = head.bindings + tail.bindings
    return replace(block, axes=head.axes + tail.axes, bindings=bindings, body=body), axes


def decompose_reduction(place: Place, loop: Place) -> tuple[ir.Func, str, str]:
    """Also gives the new names: that of the init, and that of the rest."""
    block = place.block
    place.depth_inside(loop)
    if not block.init:
        raise Refusal(f'needs block "{block.name}" to have an init', block.location)
    if place.start_depth < loop.depth:
        raise Refusal("needs a loop that no reduction loop encloses")
    update = unused_block_name(place.func, f"{block.name}_update")
    return *with_start_apart(place, loop, update), update


def with_start_apart(place: Place, loop: Place, update_name: str) -> tuple[ir.Func, str]:
    """Moves the block's init to a block of its own, just before `loop`."""
    name = unused_block_name(place.func, f"{place.block.name}_init")
    loops, start = start_before(place, loop.depth)
    update = replace(place.block, name=update_name, init=(), complete=False)
    first = copy_nest(loops, replace(start, name=name), "_init")
    return loop.replaced((*first, *place.rebuilt((update,), loop.depth))), name


def start_before(place: Place, depth: int) -> tuple[list[ir.For], ir.Block]:
    """The init and its loops, if it can run before the ancestor at `depth` instead of inside."""
    inner, old = place.loops_from(depth), place.path[depth : depth + 1]
    legality.check_fixed(inner, old)
    frames, start = analysis.start_of(place.block, inner, place.reducing)
    private = ir.allocated_tensors(old)
    own = ir.allocated_tensors(start.body)
    for tensor in private & analysis.used((start,)) - own:
        raise Refusal(f"would use {tensor.name} before the loop that allocates it")
    loops = [frame for frame in frames if isinstance(frame, ir.For)]
    if place.start_depth >= depth:
        update = place.rebuilt((replace(place.block, init=()),), depth)
        legality.check_order(place.ancestor(depth), old, analysis.nest(loops, (start,)) + update)
    return loops, start
