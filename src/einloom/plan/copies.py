"""Copies that put an operand where loops can follow it: sliced, unblocked or transposed."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from einloom import ir
from einloom.ir.regions import expressions, rewritten
from einloom.plan import sizes
from einloom.plan.conditions import requirement
from einloom.plan.patterns import temporary
from einloom.plan.program import axes_over, copy, element_under, presence, variables


class StridedSpan(NamedTuple):
    """The indices `start + step * n`, for each `n` below `size`."""

    start: ir.Expr
    step: int
    size: ir.Expr


class Copies:
    """Rewrites ops to read copies. An equal copy is made once, however many ops ask for it."""

    def __init__(self) -> None:
        self.makers: dict[ir.Tensor, ir.Generic] = {}
        self._known: dict[ir.Tensor, dict[Hashable, ir.Tensor]] = {}

    def forget(self, written: ir.Tensor) -> None:
        """Stops sharing the copies of a tensor that has changed."""
        self._known.pop(written, None)

    def transposed(self, op: ir.Generic, leaf: ir.Stored, levels: Sequence[int]) -> ir.Generic:
        """`op`, reading a copy of the leaf's tensor that has these of its levels, in this order."""
        first, *_ = loads = _loads_at(op, leaf)
        source = first.tensor
        assert source.format is not None
        order = tuple(source.format.order[level] for level in levels)
        name, count = f"{source.name}_transposed", sizes.entries(source)
        target = temporary(name, source.dtype, source.shape, order, count, source.format.block)
        maker = replace(copy(source, target, op.location), name="transpose")
        return self._redirect(op, loads, order, maker, {})

    def unblocked(self, op: ir.Generic, leaf: ir.Stored) -> ir.Generic:
        first, *_ = loads = _loads_at(op, leaf)
        source = first.tensor
        assert source.format is not None
        order, count = source.format.order[: len(leaf.path)], sizes.entries(source)
        target = temporary(f"{source.name}_unblocked", source.dtype, source.shape, order, count)
        maker = replace(copy(source, target, op.location), name="unblock")
        return self._redirect(op, loads, "unblocked", maker, {})

    def sliced(self, op: ir.Generic, leaf: ir.Stored) -> ir.Generic:
        """`op`, reading a copy of just the part of the tensor that the leaf's path runs over."""
        first, *_ = loads = _loads_at(op, leaf)
        source = first.tensor
        assert source.format is not None
        order = source.format.order[: len(leaf.path)]
        windows = [StridedSpan(ir.as_index(0), 1, extent) for extent in source.shape]
        moved = {}
        for axis in order:
            if found := window(first.indices[axis], op.axes):
                moved[axis], windows[axis] = found
        maker = _slice(source, windows, order, op.location)
        return self._redirect(op, loads, tuple(windows), maker, moved)

    def _redirect(
        self,
        op: ir.Generic,
        loads: list[ir.Load],
        how: Hashable,
        maker: ir.Generic,
        moved: Mapping[int, ir.Expr],
    ) -> ir.Generic:
        """Points `loads`, and their leaf, at the copy. `moved` has the indices that change."""
        known = self._known.setdefault(loads[0].tensor, {})
        if how not in known:
            known[how] = maker.outs[0].tensor
            self.makers[known[how]] = maker
        changes: dict[ir.Expr, ir.Expr] = {
            load: known[how][tuple(moved.get(*each) for each in enumerate(load.indices))]
            for load in loads
        }
        changes[requirement(loads[0])] = requirement(changes[loads[0]])
        return rewritten(op, ir.substituter(changes))


def _loads_at(op: ir.Generic, leaf: ir.Stored) -> list[ir.Load]:
    """The loads that `leaf` guards, from one tensor; others with its pattern are searched."""
    loads = [load for load in ir.loads(*expressions(op)) if requirement(load) is leaf]
    return [load for load in loads if load.tensor is loads[0].tensor] or [element_under(leaf)]


def window(coordinate: ir.Expr, axes: Sequence[ir.Axis]) -> tuple[ir.Expr, StridedSpan] | None:
    """A coordinate as a position in a window, if it is constant or steps along one axis."""
    used = [axis for axis in axes if axis.var in coordinate.variables]
    if not used:
        return ir.as_index(0), StridedSpan(coordinate, 1, ir.as_index(1))
    var = used[0].var
    step = ir.constant(ir.coefficient(coordinate, var))
    if len(used) > 1 or not step or var in (start := coordinate - var * step).variables:
        return None
    return var, StridedSpan(start, step, used[0].extent)


def _slice(
    source: ir.Tensor,
    windows: list[StridedSpan],
    order: Sequence[int],
    location: ir.Location | None,
) -> ir.Generic:
    """Runs over the source's own coordinates on its sparse levels, and keeps those in view."""
    assert source.format is not None
    shape = tuple(count for _, _, count in windows)
    axes = list(axes_over(shape))
    at: list[ir.Expr] = list(variables(axes))
    indices = [start + var * step for var, (start, step, _) in zip(at, windows, strict=True)]
    tests = []
    for level in source.format.tree:
        var, (start, step, count) = axes[level.axis].var, windows[level.axis]
        if ir.constant(count) == 1:
            indices[level.axis] = start
        elif not level.is_full and indices[level.axis] is not var:
            distance = var - start if step > 0 else start - var
            axes[level.axis] = ir.Axis(var, source.shape[level.axis])
            indices[level.axis], at[level.axis] = var, distance // abs(step)
            tests += [
                ir.less(-1, distance),
                ir.less(distance, count * abs(step)),
                ir.equal(distance % abs(step), 0),
            ]
    share = sizes.volume(shape) / sizes.volume(source.shape)
    target = temporary(
        f"{source.name}_slice", source.dtype, shape, order, sizes.entries(source) * share
    )
    where = ir.all_of([presence(source, tuple(indices)), *tests])
    outs = (ir.Output(target, tuple(at)),)
    return ir.Generic("slice", tuple(axes), (source[tuple(indices)],), outs, where, None, location)
