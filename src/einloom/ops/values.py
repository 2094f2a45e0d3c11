"""Arrays as front ends see them: a shape, and a way to spell any one element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from einloom import ir
from einloom.analysis import estimate
from einloom.ir.records import record
from einloom.ir.sparsity import support
from einloom.ops import result_formats

_T = TypeVar("_T")
Indices = tuple[ir.Expr, ...]
Shape = tuple[ir.Expr, ...]
IndexMap = Callable[[Indices], Indices]

ZERO, ONE = ir.as_index(0), ir.as_index(1)


@record
class Unspecified:
    """The elements of memory that nothing has written. Any value will do for them."""

    dtype: ir.DType

    def __call__(self, _: Indices) -> ir.Expr:
        return ir.const(0, self.dtype)


@record(eq=False)
class Value:
    """Views, constants and casts only change `at`, so they never cost an op."""

    dtype: ir.DType
    shape: Shape
    at: Callable[[Indices], ir.Expr]
    format: ir.Format | None = None  # how a sparse value is stored, should it become a result

    @staticmethod
    def of(tensor: ir.Tensor) -> Value:
        return Value(tensor.dtype, tensor.shape, tensor.__getitem__, tensor.format)

    @staticmethod
    def filled(element: ir.Expr, shape: Shape = ()) -> Value:
        return Value(element.dtype, shape, lambda _: element)

    @staticmethod
    def zeros(dtype: ir.DType, shape: Shape) -> Value:
        return Value.filled(ir.const(0, dtype), shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def tensor(self) -> ir.Tensor | None:
        """The tensor that this value is the whole of, if there is one."""
        point = point_in(self.shape)
        match self.at(point):
            case ir.Load(tensor, indices) if indices == point and tensor.shape == self.shape:
                return tensor
        return None

    def pattern(self) -> Value:
        """Whether each element is stored."""
        if self.format is None:
            return replace(self, dtype=ir.BOOL, at=lambda _: ir.TRUE)
        return replace(self, dtype=ir.BOOL, at=lambda point: support(self.at(point)))

    def cast(self, dtype: ir.DType) -> Value:
        if dtype is self.dtype:
            return self
        return replace(self, dtype=dtype, at=lambda point: ir.cast(self.at(point), dtype))

    def mapped(self, formula: Callable[[ir.Expr], ir.Expr]) -> Value:
        """A dense view, with a formula of each element."""
        dtype = formula(self.at(point_in(self.shape))).dtype
        return Value(dtype, self.shape, lambda point: formula(self.at(point)))

    def view(self, shape: Shape, source: IndexMap) -> Value:
        """The value whose element at a point is this one's at `source(point)`."""
        format = self.format
        if format is not None:
            point = point_in(shape)
            format = result_formats.viewed(format, self.shape, source(point), shape, point)
        return Value(self.dtype, shape, lambda point: self.at(source(point)), format)

    def strides(self, point: Indices) -> list[float]:
        """Typical distances in memory along each axis of `point`, or zeros if it isn't there."""
        for load in ir.loads(self.at(point[len(point) - self.rank :])):
            if not load.tensor.is_sparse:
                offset = address(load.indices, load.tensor.steps)
                return [abs(estimate(ir.coefficient(offset, axis))) for axis in point]
        return [0.0] * len(point)


def with_item(items: tuple[_T, ...], place: int, item: _T) -> tuple[_T, ...]:
    return (*items[:place], item, *items[place + 1 :])


def point_in(shape: Shape) -> tuple[ir.Var, ...]:
    """A fresh variable for each axis."""
    return tuple(ir.Var("ijklmn"[axis] if axis < 6 else f"i{axis}") for axis in range(len(shape)))


def address(indices: Indices, strides: Shape) -> ir.Expr:
    return ir.total(index * stride for index, stride in zip(indices, strides, strict=True))


def common_order(strides: Sequence[Sequence[float]], rank: int) -> list[int]:
    """The axes from slowest to fastest: row-major, but for what all operands agree to change."""
    order: list[int] = []
    for axis in range(rank):
        place = len(order)
        for earlier in reversed(range(len(order))):
            votes = [s[axis] > s[order[earlier]] for s in strides if s[axis] and s[order[earlier]]]
            if not all(votes):
                break
            if votes:
                place = earlier
        order.insert(place, axis)
    return order
