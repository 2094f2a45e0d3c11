"""The builder that rows use, which knows what PyTorch expects of the node in hand."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx

from einloom import ir
from einloom.frontends.torch.nodes import DTYPES, dtype_of, example, location_of, tensors_of
from einloom.frontends.torch.sizes import Sizes
from einloom.ops import arranging
from einloom.ops.programs import ProgramBuilder
from einloom.ops.values import ONE, ZERO, IndexMap, Shape, Value

Number = ir.Expr | complex
Operand = Value | Number


class Graph(ProgramBuilder):
    node: fx.Node
    value_of: Callable[[fx.Node], Any]

    def __init__(self) -> None:
        super().__init__((), strict_fp=False)
        self.sizes = Sizes()
        self._reshaped_from: dict[Value, Value] = {}

    @property
    def dtype(self) -> ir.DType:
        """Of the node's first result."""
        return dtype_of(tensors_of(example(self.node))[0])

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    @property
    def shapes(self) -> list[Shape]:
        return list(map(self.sizes.shape, tensors_of(example(self.node))))

    @property
    def name(self) -> str:
        return str(getattr(self.node.target, "_opname", "copy")).strip("_")

    def promoted(self) -> ir.DType:
        """The type that the node's first two arguments are compared in."""
        stand_ins = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
        given = map(example, self.node.args[:2])
        return DTYPES[torch.result_type(*[stand_ins.get(type(each), each) for each in given])]

    def uses(self, *results: int) -> bool:
        """Whether anything reads one of these among the node's results."""
        return any(user.users and user.args[1] in results for user in self.node.users)

    def location(self) -> ir.Location | None:
        return location_of(self.node)

    def require(self, condition: ir.Expr, fault: str) -> None:
        """Dynamo guards the calls, so nothing can be left for a call to check."""
        if not self.holds(condition):
            raise self.error(fault)

    # Sizes that PyTorch has found equal need not be spelled alike.

    def common_size(self, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        return b if a is ONE or (isinstance(b, ir.Const) and b is not ONE) else a

    def stretching(self, old: Shape, new: Shape) -> IndexMap:
        extra = len(new) - len(old)
        return lambda p: tuple(ZERO if n is ONE else p[extra + a] for a, n in enumerate(old))

    def map(self, formula: Callable[..., ir.Expr], *operands: Value) -> Value:
        return self.elementwise(self.name, formula, operands)

    def apply(self, op: str, first: Value, *others: Operand) -> Value:
        """A scalar operation, in the type of its first operand."""
        return self.map(partial(ir.prim, op), first, *[typed(x, first.dtype) for x in others])

    def reshape(self, value: Value, shape: Sequence[ir.Expr]) -> Value:
        """A reshape of a reshape starts again from the first, so that no index is divided."""
        if value.shape == tuple(shape):
            return value
        first = (value, *self.earlier_shapes(value))[-1]
        view = arranging.reshaped(self, first, tuple(shape))
        self._reshaped_from[view] = value
        return view

    def earlier_shapes(self, value: Value) -> list[Value]:
        """The values that this one is a reshape of, latest first."""
        earlier = self._reshaped_from.get(value)
        return [] if earlier is None else [earlier, *self.earlier_shapes(earlier)]


def scalar(number: Number, dtype: ir.DType) -> ir.Expr:
    return ir.cast(number, dtype) if isinstance(number, ir.Expr) else ir.const(number, dtype)


def typed(operand: Operand, dtype: ir.DType) -> Value:
    if isinstance(operand, Value):
        return operand.cast(dtype)
    return Value.filled(scalar(operand, dtype))


def widened(value: Value) -> Value:
    """In the type that its arithmetic is done in."""
    return value.cast(value.dtype.working)


def in_double(value: Value) -> Value:
    """For the running totals and statistics that PyTorch keeps in double precision."""
    return value.cast(ir.dtype("complex128") if value.dtype.kind == "complex" else ir.FLOAT64)


def axis_of(dim: int, rank: int) -> int:
    return dim % max(rank, 1)


def axes_of(dims: int | Sequence[int] | None, rank: int) -> list[int]:
    """None, and an empty list, mean all."""
    listed = [dims] if isinstance(dims, int) else dims
    return sorted(dim % rank for dim in listed) if listed and rank else list(range(rank))


def with_axis(value: Value) -> Value:
    """Where PyTorch asks for an axis, a tensor with none acts as a vector."""
    return value if value.rank else value.view((ONE,), lambda _: ())
