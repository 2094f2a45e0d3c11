"""A model as one function of structured ops, whose last parameters are its weights."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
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
from einloom.frontends.tflite.ops import OPERATORS
from einloom.ir.constant_folding import fold_ops
from einloom.ops.values import Value

_FOLDED = 64  # elements: integers up to this many may be a shape, and so are worked out at once


def read_model(data: bytes, file: str, strict_fp: bool = False, shapes: Any = None) -> ir.Module:
    """`shapes` has a shape for each input, in place of the file's own."""
    try:
        model = Model(data)
        lacking = dict.fromkeys(op.name for op in model.operators if op.name not in OPERATORS)
        if lacking:
            plural = "s" * (len(lacking) > 1)
            raise ir.ParseError(f"einloom lacks the operator{plural} {', '.join(lacking)}")
        return ir.as_module(_ModelReader(model, strict_fp, shapes).function(file))
    except ir.Error as error:
        raise type(error)(f"{file}: {error.message}") from None


class _ModelReader:
    def __init__(self, model: Model, strict_fp: bool, shapes: Any) -> None:
        self.model = model
        inputs = [model.tensor(index) for index in model.inputs]
        require(len(set(model.inputs)) == len(inputs), "a tensor is listed twice as an input")
        own = [each.shape for each in inputs]
        given = own if shapes is None else _given_shapes(shapes, own)
        self.is_resized = given != own
        params = [
            ir.Tensor(_identifier(each.name), each.dtype, as_shape(shape))
            for each, shape in zip(inputs, given, strict=True)
        ]
        self.builder = ModelBuilder(params, strict_fp)
        self.operands = {
            index: NodeOperand(Value.of(param), each.quantization)
            for index, each, param in zip(model.inputs, inputs, params, strict=True)
        }

    def function(self, file: str) -> ir.Func:
        for number, operator in enumerate(self.model.operators):
            self.builder.operator = ir.Location(file, number, text=operator.name)
            try:
                self._add(operator)
            except ir.Error as error:
                kind = ir.LimitError if isinstance(error, ir.LimitError) else ir.ParseError
                raise kind(f"operator {number}, {operator.name}: {error.message}") from None
        self.builder.operator = None
        require(self.model.outputs, "it has no outputs")
        return self.builder.finish("main", [self._operand(i).value for i in self.model.outputs])

    def _operand(self, index: int) -> NodeOperand:
        if index not in self.operands:
            info = self.model.tensor(index)
            if info.data is None:
                raise ir.ParseError(f"the tensor {info.name!r} is used before it has a value")
            self.operands[index] = self._known(info, info.data)
        return self.operands[index]

    def _known(self, info: TensorInfo, data: np.ndarray) -> NodeOperand:
        return NodeOperand(self.builder.array(data), info.quantization, data)

    def _add(self, operator: Operator) -> None:
        inputs = [None if index == -1 else self._operand(index) for index in operator.inputs]
        outputs = [self.model.tensor(index) for index in operator.outputs]
        require(outputs, "it has no output")
        node = Node(self.builder, operator.name, operator.options, inputs, outputs)
        with np.errstate(all="ignore"):
            built = OPERATORS[operator.name](node)
        results: Sequence[Value | np.ndarray] = built if isinstance(built, list) else [built]
        require(len(results) == len(outputs), f"it has {len(results)} outputs, not {len(outputs)}")
        if isinstance(built, Value | list) and _gives_sizes(node, results):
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
