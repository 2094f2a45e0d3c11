"""A model's tensors and operators, read from its file and checked one by one."""

import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from einloom import ir
from einloom.frontends.tflite import schema
from einloom.frontends.tflite.flatbuffer import Table, span
from einloom.frontends.tflite.sparsity import densified
from einloom.ir import limits
from einloom.ir.records import record

T = TypeVar("T")

_VERSION = 3
_MOST_ELEMENTS = 2**31 - 1  # LiteRT counts them in an int


@record(eq=False)
class Quantization:
    """A stored number q means `scale * (q - zero_point)`: one pair, or one along an axis."""

    scales: np.ndarray
    zero_points: np.ndarray
    axis: int = 0


@record(eq=False)
class TensorInfo:
    name: str
    dtype: ir.DType
    shape: tuple[int, ...]
    is_resizable: bool  # so its shape is only an example
    quantization: Quantization | None
    data: np.ndarray | None
    is_variable: bool = False  # it keeps what an operator leaves in it, until the next call


@record
class Operator:
    name: str
    inputs: list[int]  # -1 where one is left out
    outputs: list[int]
    options: SimpleNamespace
    intermediates: list[int]  # tensors that only state the scales of its inner values


class Model:
    """LiteRT runs its first subgraph, whose operators may run the others."""

    def __init__(self, data: bytes) -> None:
        if data[4:8] != b"TFL3":
            raise ir.ParseError("it is not a TFLite model, which has TFL3 in bytes 4 to 8")
        root = Table(data)
        if (version := root.number(0, "I")) != _VERSION:
            raise ir.ParseError(f"its schema has version {version}, and only {_VERSION} is read")
        self._buffers = [_contents(data, table) for table in root.tables(4)]
        _check_unused_parts(root)
        self._tables, self._names = root.tables(2), list(map(_operator_name, root.tables(1)))
        self._graphs: dict[int, Subgraph] = {}

    def graph(self, number: int) -> "Subgraph":
        if number not in self._graphs:
            table = _item(self._tables, number, "subgraph")
            self._graphs[number] = Subgraph(table, self._buffers, self._names)
        return self._graphs[number]

    def operators(self) -> Iterator[Operator]:
        """All that a call may reach."""
        reached = [0]
        for number in reached:
            for operator in self.graph(number).operators:
                yield operator
                named = (n for key, n in vars(operator.options).items() if key.endswith("_graph"))
                reached += [each for each in dict.fromkeys(named) if each not in reached]


class Subgraph:
    def __init__(self, graph: Table, buffers: Sequence[np.ndarray], names: Sequence[str]) -> None:
        self._buffers, self._tensors = buffers, graph.tables(0)
        self.inputs, self.outputs = self._operands(graph, 1), self._operands(graph, 2)
        self.operators = [self._operator(table, names) for table in graph.tables(3)]

    def tensor(self, index: int) -> TensorInfo:
        table = _item(self._tensors, index, "tensor")
        name = table.text(3) or f"tensor {index}"
        try:
            return self._tensor(table, name)
        except ir.Error as error:
            raise type(error)(f"the tensor {name!r}: {error.message}") from None

    def _tensor(self, table: Table, name: str) -> TensorInfo:
        shape = checked_shape(table.vector(0, "i"))
        type = _item(schema.TYPES, table.number(1, "b"), "element type")
        dtype = element_type("int8" if type == "int4" else type)
        if table.number(10, "I"):
            raise ir.ParseError("weights in other files are not supported")
        buffer = table.number(2, "I")
        raw = _item(self._buffers, buffer, "buffer") if buffer else np.empty(0, np.uint8)
        if type == "int4" and len(raw) == (math.prod(shape) + 1) // 2 > 0:
            raw = (np.stack([raw << 4, raw], axis=1).view(np.int8) >> 4).ravel()[: math.prod(shape)]
        elif type == "int4":
            raise ir.ParseError("int4 is only for weights, with two in each byte")
        data = None
        if layout := table.table(6):
            data = densified(layout, _array(raw, dtype, (len(raw) // dtype.size,)), shape)
        elif len(raw) or not math.prod(shape):
            data = _array(raw, dtype, shape)
        is_resizable = bool((table.vector(7, "i")[: len(shape)] < 0).any())
        quantization = _quantization(table.table(4), dtype, shape)
        return TensorInfo(
            name, dtype, shape, is_resizable, quantization, data, table.number(5, "?")
        )

    def _operands(self, table: Table, field: int) -> list[int]:
        indices = table.vector(field, "i")
        limits.OPERANDS.check(len(indices), f"a list of {len(indices)}")
        return list(indices.tolist())

    def _operator(self, table: Table, names: Sequence[str]) -> Operator:
        name = _item(names, table.number(0, "I"), "operator code")
        options = _options(name, table.number(3, "B"), table.table(4))
        inputs, outputs, intermediates = (self._operands(table, field) for field in (1, 2, 8))
        return Operator(name, inputs, outputs, options, intermediates)


def element_type(name: str) -> ir.DType:
    if name in ("string", "resource", "variant", "int2", "uint4", "bfloat16"):
        raise ir.ParseError(f"the type {name} is not supported")
    return ir.dtype(name)


def checked_shape(sizes: Any) -> tuple[int, ...]:
    if len(sizes) > ir.Tensor.MAX_RANK:
        raise ir.LimitError(f"{len(sizes)} dimensions are more than {ir.Tensor.MAX_RANK}")
    shape = tuple(map(int, sizes))
    if min(shape, default=0) < 0:
        raise ir.ParseError(f"the shape {shape} has a negative size")
    if math.prod(filter(None, shape)) > _MOST_ELEMENTS:
        raise ir.LimitError(f"the shape {shape} has more than {_MOST_ELEMENTS} elements")
    return shape


def _item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise ir.ParseError(f"it refers to {what} {index}, and there are only {len(items)}")
    return items[index]


def _contents(data: bytes, buffer: Table) -> np.ndarray:
    """Large models keep their weights after the tables."""
    if (offset := buffer.number(1, "Q")) > 1:
        return np.frombuffer(span(data, offset, buffer.number(2, "Q")), np.uint8)
    return buffer.vector(0, "B")


def _check_unused_parts(root: Table) -> None:
    """A file that is cut anywhere is refused, whatever the writer happened to put last."""
    root.text(3)
    for metadata in root.tables(6):
        metadata.text(0)
    for signature in root.tables(7):
        signature.text(2)
    for graph in root.tables(2):
        graph.text(4)


def _array(raw: np.ndarray, dtype: ir.DType, shape: tuple[int, ...]) -> np.ndarray:
    if len(raw) != (needed := math.prod(shape) * dtype.numpy.itemsize):
        raise ir.ParseError(f"{dtype}{list(shape)} takes {needed} bytes, and it has {len(raw)}")
    array = raw != 0 if dtype is ir.BOOL else raw.view(dtype.numpy)
    return np.require(array.reshape(shape), requirements="A")


def _quantization(
    table: Table | None, dtype: ir.DType, shape: tuple[int, ...]
) -> Quantization | None:
    if table is None or not dtype.is_integer:
        return None
    if table.number(4, "B"):
        raise ir.ParseError("quantization by blocks, or of a custom kind, is not supported")
    scales, zero_points, axis = table.vector(2, "f"), table.vector(3, "q"), table.number(6, "i")
    if not len(scales):
        return None
    if len(zero_points) not in (1, len(scales)):
        raise ir.ParseError(f"it has {len(scales)} scales and {len(zero_points)} zero points")
    axis = 0 if len(shape) == 1 or len(scales) == 1 else axis  # old converters misstate a bias's
    if len(scales) > 1 and not (0 <= axis < len(shape) and shape[axis] == len(scales)):
        raise ir.ParseError(f"{len(scales)} scales don't fit axis {axis} of the shape {shape}")
    if not (np.isfinite(scales).all() and scales.min() >= 0):
        raise ir.ParseError("a scale is negative or not finite")
    limits = np.iinfo(dtype.numpy)
    if int(zero_points.min()) < limits.min or int(zero_points.max()) > limits.max:
        raise ir.ParseError(f"a zero point is outside the range of {dtype}")
    return Quantization(scales, np.broadcast_to(zero_points, scales.shape), axis)


def _operator_name(code: Table) -> str:
    number = max(code.number(0, "b"), code.number(3, "i"))
    if not 0 <= number < len(schema.OPERATORS):
        return f"number {number}"
    name = schema.OPERATORS[number]
    return f"{code.text(1)!r} (custom)" if name == "CUSTOM" else name


def _options(operator: str, tag: int, table: Table | None) -> SimpleNamespace:
    options = SimpleNamespace()
    if (layout := schema.OPTIONS.get(operator)) is None:
        return options
    table = table if tag == layout.tag else None
    for field, text in enumerate(layout.fields.split()):
        name, code = text.split(":")
        if code == "*":
            value = table.vector(field, "i")[: ir.Tensor.MAX_RANK + 1].tolist() if table else []
        else:
            default = schema.DEFAULTS.get(name, 0)
            # LiteRT clears the flags of a table that is absent, whatever the schema's defaults.
            value = table.number(field, code, default) if table else default * (code != "?")
        setattr(options, name, value)
    return options
