"""A view that a function returns is made again in Python, over the memory that it belongs to."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.ops.values import ONE, ZERO, address, point_in

NDArray = np.ndarray[Any, Any]


class ViewLayout(NamedTuple):
    # The view's shape. Then for each axis of the base: the first index, and its step along each
    # axis of the view.
    numbers: tuple[ir.Expr, ...]
    is_flat: bool  # the base's memory counts as one axis


def layout_of(view: Array, base: ir.Tensor | None) -> ViewLayout | None:
    """None if no strides describe the view. Without a `base`, its memory may lie in any way."""
    point = point_in(view.extents)
    place = view.place(
        tuple(ZERO if s is ONE else i for i, s in zip(point, view.extents, strict=True))
    )
    choices = [place]
    if base is not None and view.buffer.strides is not None:
        choices.append((address(place, base.steps),))
    for indices in choices:
        lines = [_line(view.owner.bounds.simplify(index), point) for index in indices]
        if all(lines):
            numbers = (number for line in lines for number in line)
            return ViewLayout((*view.extents, *numbers), indices is not place)
    return None


def _line(index: ir.Expr, point: Sequence[ir.Var]) -> list[ir.Expr]:
    steps = [ir.coefficient(index, axis) for axis in point]
    start = index - address(tuple(point), tuple(steps))
    return [start, *steps] if ir.variables_in(start, *steps).isdisjoint(point) else []


class ViewRecipe(NamedTuple):
    rank: int
    is_flat: bool
    read_only: bool

    def placed(
        self, unit: int, steps: Sequence[int], numbers: Sequence[int]
    ) -> tuple[int, list[int]]:
        """Its offset and strides, in a base with these steps and elements of this size."""
        rank, offset, strides = self.rank, 0, [0] * self.rank
        for axis, stride in enumerate((unit,) if self.is_flat else steps):
            at = rank + axis * (rank + 1)
            offset += numbers[at] * stride
            for own in range(rank):
                strides[own] += numbers[at + 1 + own] * stride
        return offset, strides

    def __call__(self, base: NDArray, *numbers: int) -> NDArray:
        shape = numbers[: self.rank]
        offset, strides = self.placed(base.itemsize, base.strides, numbers)
        if 0 in shape:
            view = np.empty(shape, base.dtype)
        elif base.flags.forc:
            view = np.ndarray(shape, base.dtype, base, offset, strides)
        else:
            view = as_strided(as_strided(base, (2,), (offset,))[1:], shape, strides)
        if self.read_only:
            view.flags.writeable = False
        return view
