"""A model as one function of structured ops, whose last parameters are its weights."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.tflite.model import Model, Operator, TensorInfo, checked_shape
from einloom.frontends.tflite.node import (
    ModelBuilder,
    Node,
    NodeOperand,
    as_shape,
    require,
    sizes_of,
)
from einloom.frontends.tflite.ops import OPERATORS, control
from einloom.frontends.tflite.quantized import zero_of
from einloom.ir import limits
from einloom.ir.constant_folding import fold_ops
from einloom.ops.programs import MutableBuffer
from einloom.ops.values import Value
from einloom.storage.memory import zeros

_FOLDED = 64  # elements: integers up to this many may be a shape, and so are worked out at once


def read_model(data: bytes, file: str, strict_fp: bool = False, shapes: Any = None) -> ir.Module:
    """`shapes` has a shape for each input, in place of the file's own."""
    try:
        model = Model(data)
        lacking = dict.fromkeys(op.name for op in model.operators() if op.name not in OPERATORS)
        if lacking:
            plural = "s" * (len(lacking) > 1)
            raise ir.ParseError(f"einloom lacks the operator{plural} {', '.join(lacking)}")
        return ir.as_module(_function(model, file, strict_fp, shapes))
    except ir.Error as error:
        raise type(error)(f"{file}: {error.message}") from None


def _function(model: Model, file: str, strict_fp: bool, shapes: Any) -> ir.Func:
    graph = model.graph(0)
    inputs = list(map(graph.tensor, graph.inputs))
    own = [each.shape for each in inputs]
    params = [
        ir.Tensor(_identifier(each.name), each.dtype, as_shape(shape))
        for each, shape in zip(
            inputs, own if shapes is None else _given_shapes(shapes, own), strict=True
        )
    ]
    reader = _ModelReader(model, file, ModelBuilder(params, strict_fp))
    results = reader.call(0, [NodeOperand(Value.of(param)) for param in params])
    require(results, "it has no outputs")
    reader.builder.checks_unread = True
    return reader.builder.finish("main", [each.value for each in results])


@dataclass
class _ModelReader:
    """Builds a subgraph anew wherever it is called."""

    model: Model
    file: str
    builder: ModelBuilder
    running: list[int] = field(default_factory=list)
    counter: Iterator[int] = field(default_factory=count)  # of the operators that have been built
    variables: dict[tuple[int, int], MutableBuffer] = field(default_factory=dict)

    def scratch(self) -> "_ModelReader":
        return replace(self, builder=ModelBuilder([], self.builder.strict_fp), variables={})

    def call(self, number: int, operands: Sequence[NodeOperand]) -> list[NodeOperand]:
        require(number not in self.running, f"subgraph {number} runs itself")
        limits.NESTING.check(len(self.running), f"subgraph {number}")
        caller = self.builder.operator
        self.running.append(number)
        try:
            return _GraphReader(self, number, operands).results()
        finally:
            self.running.pop()
            self.builder.operator = caller

    def variable(self, key: tuple[int, int], info: TensorInfo) -> MutableBuffer:
        if key not in self.variables:
            array = zeros(info.shape, info.dtype.numpy, info.name)
            if info.dtype is ir.dtype("int8") and zero_of(info):
                array[...] = zero_of(info)
            tensor = self.builder.tensor_of(self.builder.constant(array))
            self.builder.variables.add(tensor)
            self.variables[key] = MutableBuffer(Value.of(tensor), tensor)
        return self.variables[key]


class _GraphReader:
    def __init__(self, reader: _ModelReader, number: int, given: Sequence[NodeOperand]) -> None:
        self.reader, self.number, self.builder = reader, number, reader.builder
        self.graph = graph = reader.model.graph(number)
        inputs = list(map(graph.tensor, graph.inputs))
        require(len(set(graph.inputs)) == len(inputs), "a tensor is listed twice as an input")
        wanted, types = ([str(x.dtype) for x in each] for each in (inputs, given))
        require(wanted == types, f"subgraph {number} takes {wanted}, and is given {types}")
        self.is_resized = [x.shape for x in given] != [x.shape for x in inputs]
        self.operands = {
            index: NodeOperand(operand.value, info.quantization, operand.data)
            for index, info, operand in zip(graph.inputs, inputs, given, strict=True)
        }

    def results(self) -> list[NodeOperand]:
        where = f"subgraph {self.number}, " * bool(self.number)
        for number, operator in enumerate(self.graph.operators):
            limits.INLINED_OPERATIONS.check(next(self.reader.counter), "this model")
            self.builder.operator = ir.Location(
                self.reader.file, number, text=where + operator.name
            )
            try:
                self._add(operator)
            except ir.Error as error:
                kind = ir.LimitError if isinstance(error, ir.LimitError) else ir.ParseError
                raise kind(f"{where}operator {number}, {operator.name}: {error.message}") from None
        return list(map(self._operand, self.graph.outputs))

    def _operand(self, index: int) -> NodeOperand:
        if index not in self.operands:
            info = self.graph.tensor(index)
            if info.is_variable:  # as it is now, whatever is written to it later
                buffer = self.reader.variable((self.number, index), info)
                now = self.builder.store(buffer.value, None, "state")
                return NodeOperand(now, info.quantization, buffer=buffer)
            if info.data is None:
                raise ir.ParseError(f"the tensor {info.name!r} is used before it has a value")
            self.operands[index] = self._known(info, info.data)
        return self.operands[index]

    def _known(self, info: TensorInfo, data: np.ndarray) -> NodeOperand:
        return NodeOperand(self.builder.array(data), info.quantization, data)

    def _add(self, operator: Operator) -> None:
        name, tensor = operator.name, self.graph.tensor
        inputs = [None if index == -1 else self._operand(index) for index in operator.inputs]
        outputs, between = list(map(tensor, operator.outputs)), map(tensor, operator.intermediates)
        require(outputs, "it has no output")
        node = Node(self.builder, name, operator.options, inputs, outputs, [*between], self.reader)
        with np.errstate(all="ignore"):
            built = OPERATORS[name](node)
        results: Sequence[Value | np.ndarray] = built if isinstance(built, list) else [built]
        require(len(results) == len(outputs), f"it has {len(results)} outputs, not {len(outputs)}")
        is_plain = isinstance(built, Value | list) and name not in control.OPERATORS
        if is_plain and _gives_sizes(node, results):
            results = _evaluated(node)
        for index, info, result in zip(operator.outputs, outputs, results, strict=True):
            is_new = index not in self.operands and (info.data is None or not info.data.size)
            require(is_new, f"its output {info.name!r} already has a value")
            if isinstance(result, Value):
                self.operands[index] = NodeOperand(result, info.quantization)
            else:
                self.operands[index] = self._known(info, result)
            self._check(info, self.operands[index])

    def _check(self, info: TensorInfo, result: NodeOperand) -> None:
        """Converters leave the shape empty, or give an example, where they don't know it."""
        shape = checked_shape(result.shape)
        is_open = self.is_resized or not info.shape or info.is_resizable
        if result.dtype is not info.dtype or not (is_open or shape == info.shape):
            raise ir.ParseError(
                f"it gives {result.dtype}{list(shape)}, "
                f"but its output {info.name!r} is {info.dtype}{list(info.shape)}"
            )


def _gives_sizes(node: Node, results: Sequence[Any]) -> bool:
    small = [each.data is not None and each.data.size <= _FOLDED for each in node.inputs if each]
    return all(small) and all(math.prod(sizes_of(each.shape)) <= _FOLDED for each in results)


def _evaluated(node: Node) -> list[np.ndarray]:
    builder = ModelBuilder([], strict_fp=True)
    inputs = [
        replace(each, value=builder.array(each.data)) if each and each.data is not None else None
        for each in node.inputs
    ]
    built = OPERATORS[node.name](replace(node, builder=builder, inputs=inputs))
    assert not isinstance(built, np.ndarray)
    func = builder.finish("sizes", built if isinstance(built, list) else [built])
    assert isinstance(func.body, ir.Region)
    known = fold_ops(func.body.ops, dict(zip(func.params, func.constants, strict=True)))
    return [known[result] for result in func.results]


def _given_shapes(shapes: Any, own: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    try:
        given = [tuple(size.__index__() for size in shape) for shape in shapes]
    except (TypeError, AttributeError):
        given = []
    if list(map(len, given)) != list(map(len, own)) or any(min((1, *each)) < 1 for each in given):
        raise ir.ArgumentError(f"shapes must list a shape for each input, as {own} does")
    return given


def _identifier(name: str) -> str:
    word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    return word if word[:1].isalpha() else f"input_{word}"
