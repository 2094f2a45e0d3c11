"""Primitives that change how a buffer, or a block's space of points, is laid out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from einloom import analysis, ir
from einloom.schedule import legality
from einloom.schedule.buffer_indices import (
    Indices,
    buffer_of,
    check_dense,
    checked_scope,
    redirected,
)
from einloom.schedule.index_map import IndexMap
from einloom.schedule.instances import OwnNest, box_loops, folds_freely
from einloom.schedule.tree import Place, Refusal, counted, unused_block_name


def _swapped(
    func: ir.Func, old: ir.Tensor, new: ir.Tensor, move: Callable[[Indices], Indices] = tuple
) -> ir.Func:
    if old.is_sparse:
        raise Refusal(f"needs a dense buffer, and {old.name} is sparse")
    return replace(
        func,
        params=tuple(new if param is old else param for param in func.params),
        results=tuple(new if result is old else result for result in func.results),
        body=ir.redeclared(redirected(func.loops, old, new, move), {old: new}),
    )


def _temporary(place: Place, key: Any) -> ir.Tensor:
    tensor, _ = buffer_of(place.block, key, "write")
    if not legality.is_temporary(tensor, place.func):
        raise Refusal(f"needs a buffer that the function allocates, unlike {tensor.name}")
    return tensor


def set_scope(place: Place, key: Any, scope: str) -> ir.Func:
    tensor = _temporary(place, key)
    return _swapped(place.func, tensor, replace(tensor, scope=checked_scope(scope)))


def storage_align(place: Place, key: Any, axis: int, factor: int, offset: int) -> ir.Func:
    tensor = _temporary(place, key)
    check_dense(tensor, place.func)
    if not -tensor.rank <= axis < tensor.rank or not 0 < factor < 1 << 31:
        raise Refusal(
            f"needs a positive factor, and one of the {tensor.rank} axes of {tensor.name}"
        )
    rules = {rule[0]: rule for rule in tensor.alignments}
    rules[axis % tensor.rank] = axis % tensor.rank, factor, offset % factor
    return _swapped(place.func, tensor, replace(tensor, alignments=tuple(sorted(rules.values()))))


def set_axis_separator(func: ir.Func, tensor: ir.Tensor, separators: Sequence[int]) -> ir.Func:
    if sorted(separators) != list(separators) or not all(0 <= n <= tensor.rank for n in separators):
        raise Refusal(f"needs rising positions among the {tensor.rank} axes of {tensor.name}")
    return _swapped(func, tensor, replace(tensor, axis_separators=tuple(separators)))


class _MappedBox:
    """Where an index map takes a box: the least box from 0 that holds it, and the way back."""

    def __init__(self, index_map: IndexMap, sizes: Sequence[ir.Expr], place: Place) -> None:
        self.loops = [counted(ir.Var(f"i{n}"), size) for n, size in enumerate(sizes)]
        self.indices = index_map(tuple(loop.var for loop in self.loops))
        probe = ir.Tensor("new", ir.INDEX, (ir.as_index(0),) * len(self.indices))
        body = analysis.nest(self.loops, (ir.Store(probe[self.indices], ir.as_index(0)),))
        try:
            legality.check_independent(place, body, [loop.var for loop in self.loops])
        except Refusal as refusal:
            detail = refusal.reason.partition("\n")[2].partition(";")[0]
            raise Refusal(f"needs a map that keeps all points apart\n{detail}") from None
        bounds = place.bounds
        # Unsimplified, so that `i % 4` takes four places even where there are only three.
        sweep = analysis.Sweep([], self.loops, ir.TRUE, bounds)
        ends = [
            [sweep.extremes(ir.substitute(i, sweep.origin), up) for up in (False, True)]
            for i in self.indices
        ]
        if not all(lasts and any(bounds.at_most(0, x) for x in firsts) for firsts, lasts in ends):
            raise Refusal("needs a map whose results are bounded, and never negative")
        self.shape = tuple(bounds.simplify(lasts[0] + 1) for _, lasts in ends)
        self.bounds = bounds

    def source(self, point: Sequence[ir.Var]) -> tuple[list[ir.Expr], ir.Expr]:
        """The point that maps to this one, and whether there is any."""
        bounds = self.bounds
        for var, size in zip(point, self.shape, strict=True):
            bounds = bounds.bind(var, 0, size)
        found = analysis.inverse(self.indices, self.loops, ir.TRUE, point, bounds)
        if not found or len(found[0]) != len(self.loops):
            raise Refusal("can't invert that map; use one that splits, fuses and permutes")
        return [found[0][loop.var] for loop in self.loops], found[1]


def transform_layout(place: Place, tensor: ir.Tensor, index_map: IndexMap, pad: Any) -> ir.Func:
    func = place.func
    check_dense(tensor, func)
    image = _MappedBox(index_map, tensor.shape, place)
    _check_sizes_known(tensor, image.shape, func)
    new = replace(
        tensor, shape=image.shape, strides=None, alignments=(), axis_separators=index_map.separators
    )
    func = _swapped(func, tensor, new, index_map)
    writers = [n for n, root in enumerate(func.loops) if new in analysis.written((root,))]
    padded = ir.product(new.shape) is not ir.product(tensor.shape)
    if pad is None or not padded or not writers:
        return func
    if not isinstance(pad, bool | int | float):
        raise Refusal(f"needs pad_value to be a number, not {pad!r}")
    if any(
        isinstance(s, ir.Alloc) and s.tensor is new
        for s in ir.statements(func.loops[writers[-1] :])
    ):
        return func  # a private tile, whose padding nothing can see
    axes = tuple(ir.Axis(ir.Var(f"v{n}"), size) for n, size in enumerate(new.shape))
    loops = [counted(ir.Var(f"ax{n}"), size) for n, size in enumerate(new.shape)]
    _, inside = image.source([loop.var for loop in loops])
    fill = ir.Block(
        unused_block_name(func, f"buffer_{new.name}_padding"),
        axes,
        tuple(loop.var for loop in loops),
        (ir.Store(new[tuple(axis.var for axis in axes)], ir.const(pad, new.dtype)),),
        where=ir.prim("not", inside),
    )
    end = writers[-1] + 1
    return replace(
        func, body=(*func.loops[:end], *analysis.nest(loops, (fill,)), *func.loops[end:])
    )


def _check_sizes_known(tensor: ir.Tensor, shape: Sequence[ir.Expr], func: ir.Func) -> None:
    """A call learns each size from a parameter in whose shape it stands alone."""
    others = [param for param in func.params if param is not tensor]
    known = {n for p in others for n in (p.shape if isinstance(p, ir.Tensor) else (p,))}
    lost = {*tensor.shape, *(tensor.strides or ())} - known - {*shape}
    for size in lost if tensor in func.params else ():
        if isinstance(size, ir.Var) and size in tensor.shape:
            raise Refusal(f"would leave a call no way to tell {size.name}")


def transform_block_layout(place: Place, index_map: IndexMap) -> ir.Func:
    """The block gets the map's results as its axes, with one loop for each."""
    depth = place.scope_depth
    if place.removed(depth):
        raise Refusal(f'needs block "{place.block.name}" to have its loops to itself')
    nest = OwnNest.of(place, depth, may_repeat=False)
    block, extents = nest.block, [axis.extent for axis in place.block.axes]
    whole = [ir.Range.below(extent) for extent in extents]
    direct = block.bindings == tuple(loop.var for loop in nest.loops) and block.where is ir.TRUE
    if not direct or [loop.domain for loop in nest.loops] != whole:
        raise Refusal(f'needs block "{block.name}" to run over the whole of its axes')
    image = _MappedBox(index_map, extents, nest.place)
    kinds = {loop.var: axis.kind for loop, axis in zip(image.loops, block.axes, strict=True)}
    axes = []
    for number, (index, extent) in enumerate(zip(image.indices, image.shape, strict=True)):
        mixed = {kinds[var] for var in index.variables if var in kinds} or {"spatial"}
        if len(mixed) > 1:
            raise Refusal("needs a map that keeps spatial and reduce axes apart")
        axes.append(ir.Axis(ir.Var(f"v{number}"), extent, mixed.pop()))
    old_terms = [loop.var for loop in image.loops if kinds[loop.var] == "reduce"]
    terms = [i for i, axis in zip(image.indices, axes, strict=True) if axis.kind == "reduce"]
    if terms != old_terms and not folds_freely(block, place.func):
        raise Refusal(f'would change the order of the reduction in block "{block.name}"')
    point, inside = image.source([axis.var for axis in axes])
    loops, bindings, _ = box_loops(list(map(analysis.Span.below, image.shape)), image.bounds, ())
    old = dict(zip([axis.var for axis in block.axes], point, strict=True))
    old |= dict(zip([loop.var for loop in nest.loops], point, strict=True))
    change = ir.substituter(old)
    init, body = (ir.map_exprs(part, change) for part in (block.init, block.body))
    new = replace(block, axes=tuple(axes), bindings=bindings, init=init, body=body, complete=False)
    new = replace(new, where=analysis.binder(new)(inside))
    return nest.place.replaced(analysis.nest(loops, (new,)))
