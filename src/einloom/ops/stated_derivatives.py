"""An operation may state its derivative, where that of its steps is missing or would be worse."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from einloom import ir
from einloom.ops.values import Value

if TYPE_CHECKING:
    from einloom.ops.builder import Builder
    from einloom.ops.runs import RunBuilder

# From the result's cotangent, the result and the operands, to a cotangent for each operand.
PullBack = Callable[..., Sequence[Value]]


class Derivative(NamedTuple):
    operands: tuple[ir.Tensor, ...]
    pull_back: PullBack


def with_derivative(
    builder: "Builder", result: Value, operands: Sequence[Value], pull_back: PullBack
) -> Value:
    """The same value. It costs nothing unless a gradient is being taken."""
    if not builder.watched:
        return result
    tensors = tuple(map(builder.materialise, operands))
    builder.derivatives[made := builder.materialise(result)] = Derivative(tensors, pull_back)
    return Value.of(made)


def state_derivative(
    builder: "RunBuilder", result: ir.Tensor, operand: Value, pull_back: PullBack
) -> None:
    """Of the one result of a procedure that is about to be built."""
    if builder.watched and result.dtype.is_inexact:
        builder.derivatives[result] = Derivative((builder.materialise(operand),), pull_back)
        builder.end_run()  # or the procedure, which doesn't read that copy, could go ahead of it


def without_derivative(builder: "Builder", result: Value) -> Value:
    """For a value that is piecewise constant, or whose changes cancel."""
    return with_derivative(builder, result, (), lambda *_: ())
