"""The sparse dialect's operations on plain memrefs: growing one, and sorting several together."""

from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.mlir import buffer_sorts
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import AffineMap
from einloom.frontends.mlir.table import op
from einloom.ops.runs import unknown_size
from einloom.ops.values import Value
from einloom.storage.layout import Array
from einloom.storage.memory import zeros


def _vector(step: OpReader, item: Item) -> MemRef:
    if not isinstance(item, MemRef) or len(item.shape) != 1:
        raise step.error("its buffers must be memrefs of one dimension")
    return item


@op(
    "sparse_tensor.push_back",
    "?( inbounds ?) %size , %x , %value ?( , %count ?) : T(size) , T(x) =same , T(value) "
    "?( , T(count) ?) =index",
)
def _push_back(step: OpReader) -> list[Item]:
    builder, memref = step.translator, _vector(step, step.memref("x"))
    size, value = step.scalar("size", ir.INDEX), step.scalar("value", memref.dtype)
    count = step.scalar("count", ir.INDEX) if step.op.names("count") else ir.as_index(1)
    kept = ir.Tensor("buffer", memref.dtype, memref.shape)
    grown = ir.Tensor("buffer", memref.dtype, (unknown_size("capacity"),))
    builder.host(_pushed, [memref.read(), size, count, value], [kept, grown])
    memref.write(builder, Value.of(kept))
    return [MemRef.existing(grown), builder.arithmetic("add", size, count)]


def _pushed(buffer: Array, size: int, count: int, value: complex) -> list[Array]:
    """What the old buffer holds now, and the new one. The capacity doubles until it is enough."""
    size, end, capacity = int(size), int(size) + int(count), len(buffer)
    if not 0 <= size <= min(end, capacity):
        raise ir.BoundsError(f"can't push {count} elements after {size}, in a buffer of {capacity}")
    while capacity < end:
        capacity = max(2 * capacity, 1)
    grown = zeros((capacity,), buffer.dtype, f"a buffer of {capacity} elements")
    grown[: len(buffer)] = buffer
    grown[size:end] = value
    return [np.copy(grown[: len(buffer)]), grown]


@op(
    "sparse_tensor.sort",
    "#algorithm %count , %x ?( jointly %others* ?) : T(x) ?( jointly T(others) ?)",
)
def _sort(step: OpReader) -> None:
    buffers = [_vector(step, item) for item in step.items("x", "others")]
    order, payload = step.attribute("perm_map", AffineMap), step.attribute("ny", int, 0)
    if len(order.results) != len(order.inputs) or {*order.results} != {*order.inputs}:
        raise step.error("its perm_map must be a permutation")
    if not (buffers[0].dtype.is_integer and order.inputs and payload >= 0):
        raise step.error("it sorts by one or more integers, with ny >= 0 values beside them")
    keys = [order.inputs.index(axis) for axis in order.results]
    algorithm = step.choice("algorithm", buffer_sorts.ALGORITHMS)
    action = partial(buffer_sorts.sort_jointly, algorithm, keys, len(keys) + payload)
    results = [ir.Tensor("sorted", each.dtype, each.shape) for each in buffers]
    arguments: list[ir.Expr | Value] = [
        step.scalar("count", ir.INDEX),
        *(each.read() for each in buffers),
    ]
    for memref, value in zip(
        buffers, step.translator.host(action, arguments, results), strict=True
    ):
        memref.write(step.translator, value)
