"""Copies that put an operand where loops can follow it: sliced, unblocked or transposed."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from einloom import ir
from einloom.analysis import atoms
from einloom.plan import sizes
from einloom.plan.conditions import requirement, sparse_accesses
from einloom.plan.formats import temporary
from einloom.plan.program import axes_over, copy, expressions, node, presence, rewritten, variables


class Window(NamedTuple):
    """The indices `start + step * n`, for each `n` below `size`."""

    start: ir.Expr
    step: int
    size: ir.Expr


class Copies:
    """Rewrites ops to read copies. An equal copy is made once, however many ops ask for it."""

    def __init__(self) -> None:
        self.makers: dict[ir.Tensor, ir.Generic] = {}
        self._known: dict[Hashable, ir.Tensor] = {}

    def forget(self, written: ir.Tensor) -> None:
        """Stops sharing the copies of a tensor that has changed."""
        self._known = {
            key: tensor
            for key, tensor in self._known.items()
            if written not in ir.tensors_in(*self.makers[tensor].values)
        }

    def transposed(self, op: ir.Generic, leaf: ir.Stored, levels: Sequence[int]) -> ir.Generic:
        """`op`, reading a copy of the leaf's tensor that has these of its levels, in this order."""
        assert leaf.tensor.format is not None
        format = leaf.tensor.format
        order = tuple(format.order[level] for level in levels)

        def make(source: ir.Tensor) -> ir.Generic:
            name, count = f"{source.name}_transposed", sizes.entries(source)
            target = temporary(name, source.dtype, source.shape, order, count, format.block)
            return replace(copy(source, target, op.location), name="transpose")

        return self._redirect(op, leaf, order, make, tuple(leaf.path[level] for level in levels))

    def unblocked(self, op: ir.Generic, leaf: ir.Stored) -> ir.Generic:
        assert leaf.tensor.format is not None
        format = leaf.tensor.format
        levels = zip(leaf.path, format.tree, strict=False)
        path = tuple(_index_in_block(coordinate, level.block) for coordinate, level in levels)

        def make(source: ir.Tensor) -> ir.Generic:
            order, count = format.order[: len(path)], sizes.entries(source)
            target = temporary(f"{source.name}_unblocked", source.dtype, source.shape, order, count)
            return replace(copy(source, target, op.location), name="unblock")

        return self._redirect(op, leaf, "unblocked", make, path)

    def sliced(self, op: ir.Generic, leaf: ir.Stored) -> ir.Generic:
        """`op`, reading a copy of just the part of the tensor that the leaf's path runs over."""
        assert leaf.tensor.format is not None
        order = leaf.tensor.format.order[: len(leaf.path)]
        windows = [Window(ir.as_index(0), 1, extent) for extent in leaf.tensor.shape]
        path = list(leaf.path)
        for level, axis in enumerate(order):
            if found := window(leaf.path[level], op.axes):
                path[level], windows[axis] = found

        def make(source: ir.Tensor) -> ir.Generic:
            return _slice(source, windows, order, op.location)

        return self._redirect(op, leaf, tuple(windows), make, tuple(path))

    def _redirect(
        self,
        op: ir.Generic,
        leaf: ir.Stored,
        how: Hashable,
        make: Callable[[ir.Tensor], ir.Generic],
        path: tuple[ir.Expr, ...],
    ) -> ir.Generic:
        """Points `leaf`, and the loads on its path, at copies in which that path is `path`."""

        def copy_of(source: ir.Tensor) -> ir.Tensor:
            if (source, how) not in self._known:
                maker = make(source)
                self._known[source, how] = target = maker.outs[0].tensor
                self.makers[target] = maker
            return self._known[source, how]

        changes: dict[ir.Expr, ir.Expr] = {}
        structure = None
        for load in sparse_accesses(*expressions(op)):
            if isinstance(load, ir.Load) and requirement(load) is leaf:
                target = copy_of(load.tensor)
                assert target.format is not None
                # Loads from other tensors with this pattern stay behind, and are searched for.
                structure = structure or target
                if target is structure:
                    moved = {} if target.format.block else dict(zip(target.format.order, path))  # noqa: B905
                    changes[load] = target[
                        tuple(moved.get(*each) for each in enumerate(load.indices))
                    ]
        changes[leaf] = node(structure or copy_of(leaf.tensor), path)
        return rewritten(op, ir.substituter(changes))


def window(coordinate: ir.Expr, axes: Sequence[ir.Axis]) -> tuple[ir.Expr, Window] | None:
    """A coordinate as a position in a window, if it is constant or steps along one axis."""
    used = [axis for axis in axes if axis.var in coordinate.variables]
    if not used:
        return ir.as_index(0), Window(coordinate, 1, ir.as_index(1))
    var = used[0].var
    step = ir.constant(ir.coefficient(coordinate, var))
    if len(used) > 1 or not step or var in (start := coordinate - var * step).variables:
        return None
    return var, Window(start, step, used[0].extent)


def _slice(
    source: ir.Tensor, windows: list[Window], order: Sequence[int], location: ir.Location | None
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
        if not level.is_full and indices[level.axis] is not var and ir.constant(count) != 1:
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


def _index_in_block(coordinate: ir.Expr, block: int) -> ir.Expr:
    """An index whose block is at `coordinate`: the one that it was divided from, if that shows."""
    for atom in atoms(coordinate):
        match atom:
            case ir.Prim("floordiv", (index, ir.Const(divisor))) if divisor == block:
                candidate = (coordinate - atom) * block + index
                if candidate // block is coordinate:
                    return candidate
    return coordinate * block
