"""Tensors, which are values: each operation gives a new one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from einloom import ir
from einloom.frontends.mlir import sparse_arrays
from einloom.frontends.mlir.dialects.shapes import SLICE, window
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.table import op, terminator
from einloom.ir.sparsity import support
from einloom.ops import arranging, result_formats
from einloom.ops.values import ZERO, Indices, Shape, Value, point_in, with_item

_ADD = partial(ir.prim, "add")

terminator("tensor.yield")


@op("tensor.empty", "( %sizes* ) : T*")
def _empty(step: OpReader) -> Item:
    return step.translator.uninitialised(step.result, step.result_shape())


@op("tensor.splat", "%x ?( [ %sizes* ] ?) : T*")
def _splat(step: OpReader) -> Item:
    return Value.filled(step.scalar("x"), step.result_shape())


@op("tensor.extract", "%x [ %indices* ] : T(x) =element", pure=True)
def _extract(step: OpReader) -> Item:
    value = step.tensor("x")
    point, data = step.point("indices", value.shape), step.translator.data_of(value)
    if isinstance(data, np.ndarray) and all(isinstance(index, ir.Const) for index in point):
        return ir.const(data[tuple(map(ir.constant, point))], value.dtype)
    if value.format and step.translator.point is not None:
        step.translator.presence[step.op.results[0]] = support(value.at(point))
    return value.at(point)


@op("tensor.insert sparse_tensor.insert", "%value into %x [ %indices* ] : T(x) =same")
def _insert(step: OpReader) -> Item:
    builder, whole = step.translator, step.tensor("x")
    value, point = step.scalar("value", whole.dtype), step.point("indices", whole.shape)
    if whole.format is None:
        return builder.overwrite(whole, lambda _: point, Value.filled(value))
    grown = ir.Tensor("inserted", whole.dtype, whole.shape, whole.format)
    return builder.host(sparse_arrays.insert, [whole, value, *point], [grown])[0]


def _inserted_slice(step: OpReader) -> Value:
    builder, part, whole = step.translator, step.tensor("part"), step.tensor("x")
    if whole.format:
        raise step.unsupported("into a sparse tensor")
    shape, target = window(step, whole.shape, step.name("part").type)
    fault = f"{step.op.name}: {step.name('part').type} doesn't fit the slice"
    builder.require(ir.Const(part.dtype is whole.dtype, ir.BOOL), fault)
    builder.require(ir.all_of(map(ir.equal, part.shape, shape)), fault)
    return builder.overwrite(whole, target, part)


op("tensor.insert_slice", f"%part into %x {SLICE} : T(part) into T(x) =same")(_inserted_slice)


@op("tensor.parallel_insert_slice", f"%part into %x {SLICE} : T(part) into T(x)")
def _parallel_insert(step: OpReader) -> None:
    step.translator.define(step.name("x"), _inserted_slice(step))


def tabulated(step: OpReader, shape: Shape, point: Sequence[ir.Var], element: ir.Expr) -> Value:
    """A dense array, given its element at `point`."""
    name = step.op.name.partition(".")[2]
    out = ir.Output(ir.Tensor(name, element.dtype, shape), tuple(point))
    return step.translator.emit(name, tuple(map(ir.Axis, point, shape)), element, out, ir.TRUE)


@op("tensor.generate", "%sizes* region : T*")
def _generate(step: OpReader) -> Item:
    shape = step.result_shape()
    point = point_in(shape)
    with step.translator.over(dict(zip(point, shape, strict=True))):
        (element,) = step.evaluate(step.region(), point, step.result.element.dtype)
    return tabulated(step, shape, point, element)


@op("tensor.from_elements vector.from_elements", "%elements* : T*")
def _from_elements(step: OpReader) -> Item:
    dtype, sizes = step.result.element.dtype, [size or 0 for size in step.result_sizes]
    elements = [step.item(name, ir.Expr, "a scalar") for name in step.op.names()]
    if len(elements) != np.prod(sizes) or any(each.dtype is not dtype for each in elements):
        raise step.error(
            f"{step.result} needs {np.prod(sizes, dtype=int)} elements of {step.result.element}"
        )
    if len(known := [each.value for each in elements if isinstance(each, ir.Const)]) == len(
        elements
    ):
        return step.translator.constant(np.array(known, dtype.numpy).reshape(sizes))
    shape = tuple(map(ir.as_index, sizes))

    def at(point: Indices) -> ir.Expr:
        return step.chosen(ir.flattened(point, shape), elements)

    return Value(dtype, shape, at)


@op(
    "tensor.pad linalg.pad_tensor",
    "%x ?( nofold ?) low [low] high [high] region : T(x) to T*",
    order="%x [low] [high]",
)
def _pad(step: OpReader) -> Item:
    builder, value = step.translator, step.tensor("x")
    low, high = (tuple(map(builder.size, step.mixed(group))) for group in ("low", "high"))
    if not len(low) == len(high) == value.rank:
        raise step.error(f"it needs {value.rank} low and high paddings")
    shape = tuple(map(ir.total, zip(low, value.shape, high, strict=True)))
    point = point_in(shape)
    with builder.over(dict(zip(point, shape, strict=True))):
        (filler,) = step.evaluate(step.region(), point, value.dtype)
        inner = tuple(index - before for index, before in zip(point, low, strict=True))
        inside = ir.all_of(
            builder.bounds.simplify(test)
            for i, n in zip(inner, value.shape, strict=True)
            for test in (ir.less(-1, i), ir.less(i, n))
        )
    if value.format and filler is ir.const(0, value.dtype):
        return builder.rearrange("pad", value, shape, arranging.shifting(low))
    return tabulated(step, shape, point, ir.if_then_else(inside, value.at(inner), filler))


def concatenated(step: OpReader, axis: int) -> Value:
    builder, type = step.translator, step.result
    parts = [step.item(name, Value, "a tensor") for name in step.op.names()]
    rank, dtype = len(step.result_sizes), type.element.dtype
    if not parts or not 0 <= axis < rank or any((p.rank, p.dtype) != (rank, dtype) for p in parts):
        raise step.error(f"it needs operands like {type}, which have an axis {axis}")
    shape = with_item(parts[0].shape, axis, ir.total(part.shape[axis] for part in parts))
    for part in parts:
        agree = [ir.equal(part.shape[each], shape[each]) for each in range(rank) if each != axis]
        builder.require(
            ir.all_of(agree), f"{step.op.name}: its operands differ off the axis {axis}"
        )
    if type.format is None:
        return arranging.concatenated(builder, parts, axis)
    moved, start = [], ZERO
    for part in parts:
        nonzeros = builder.store(
            replace(part, format=None), result_formats.without_padding(type.format)
        )
        target = arranging.shifting(with_item((ZERO,) * rank, axis, start))
        moved.append(builder.rearrange("shift", nonzeros, shape, target))
        start += part.shape[axis]
    return reduce(lambda a, b: builder.elementwise("concatenate", _ADD, [a, b]), moved)


@op("tensor.concat", "dim ( #dim ) %parts* : function")
def _concat(step: OpReader) -> Item:
    return concatenated(step, step.attribute("dim", int))
