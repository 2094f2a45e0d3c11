"""One operator of a model, as the function that builds it sees it."""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Protocol

import numpy as np

from einloom import ir
from einloom.frontends.tflite.model import Quantization, TensorInfo, checked_shape
from einloom.ir.records import record
from einloom.ops.programs import MutableBuffer, ProgramBuilder
from einloom.ops.values import Shape, Value


class ModelBuilder(ProgramBuilder):
    operator: ir.Location | None = None  # its number stands for a line

    def location(self) -> ir.Location | None:
        return self.operator

    def error(self, message: str) -> ir.Error:
        return ir.ParseError(message)

    def shape_text(self, shape: Shape) -> str:
        return str(sizes_of(shape))

    def array(self, data: np.ndarray) -> Value:
        """A constant. One number is built into the code."""
        if data.size == 1:
            return Value.filled(ir.const(data.item(), ir.dtype(data.dtype)), as_shape(data.shape))
        return self.constant(np.ascontiguousarray(data))

    def along_last(self, data: np.ndarray, dtype: ir.DType) -> Value:
        """One constant for each channel, or one for all."""
        return self.array(np.asarray(data).astype(dtype.numpy).ravel())


@record(eq=False)
class NodeOperand:
    value: Value
    quantization: Quantization | None = None
    data: np.ndarray | None = None  # of a constant
    buffer: MutableBuffer | None = None  # of a variable

    @property
    def dtype(self) -> ir.DType:
        return self.value.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return sizes_of(self.value.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Subgraphs(Protocol):
    builder: ModelBuilder

    def call(self, number: int, operands: Sequence[NodeOperand]) -> list[NodeOperand]: ...

    def scratch(self) -> "Subgraphs":
        """The same, but building what is then thrown away."""


@record
class Node:
    builder: ModelBuilder
    name: str
    options: SimpleNamespace
    inputs: Sequence[NodeOperand | None]
    outputs: Sequence[TensorInfo]
    intermediates: Sequence[TensorInfo]
    subgraphs: Subgraphs

    @property
    def output(self) -> TensorInfo:
        return self.outputs[0]

    def optional(self, place: int) -> NodeOperand | None:
        return self.inputs[place] if place < len(self.inputs) else None

    def input(self, place: int, rank: int | None = None) -> NodeOperand:
        if (operand := self.optional(place)) is None:
            raise ir.ParseError(f"input {place} is missing")
        if rank is not None and operand.value.rank != rank:
            raise ir.ParseError(f"input {place} must have {rank} dimensions, not {operand.shape}")
        return operand

    def all_inputs(self) -> list[NodeOperand]:
        return [self.input(place) for place in range(max(len(self.inputs), 1))]

    def state(self, place: int, shape: Sequence[int], dtype: ir.DType) -> NodeOperand:
        operand = self.input(place)
        fits = operand.buffer and operand.size == math.prod(shape) and operand.dtype is dtype
        require(fits, f"input {place} must be a variable of {dtype}{list(shape)}")
        return operand

    def assign(self, place: int, value: Value) -> None:
        """What a `state` holds from now on."""
        buffer = self.input(place).buffer
        assert buffer is not None
        self.builder.write(buffer, value)

    def integers(self, place: int, count: int | None = None) -> list[int]:
        """An input that gives sizes or axes, flattened."""
        data = self.input(place).data
        if data is None:
            raise ir.ParseError(f"input {place} must be a constant, as shapes can't depend on data")
        require(data.dtype.kind == "i", f"input {place} must hold integers, not {data.dtype}")
        require(count in (None, data.size), f"input {place} needs {count} numbers, not {data.size}")
        return list(data.ravel().tolist())


# What an operator gives: a value for each output, or an array if that is known already.
Build = Callable[[Node], Value | np.ndarray | list[Value]]


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ir.ParseError(fault)


def axis_in(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} in {rank} dimensions")
    return axis % rank


def same_type(*tensors: NodeOperand | TensorInfo) -> None:
    types = dict.fromkeys(str(each.dtype) for each in tensors)
    require(len(types) == 1, f"its tensors must have one type, not {' and '.join(types)}")


def sizes_of(shape: Shape) -> tuple[int, ...]:
    sizes = tuple(size.value for size in shape if isinstance(size, ir.Const))
    assert len(sizes) == len(shape)
    return sizes


def as_shape(sizes: Sequence[int]) -> Shape:
    return tuple(map(ir.as_index, checked_shape(sizes)))
