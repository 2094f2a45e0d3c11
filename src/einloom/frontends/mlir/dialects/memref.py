"""Memrefs, which are written in place. Their memory lasts as long as it is used."""

from einloom import ir
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import AffineMap
from einloom.frontends.mlir.table import define, op
from einloom.ops.arranging import permuting
from einloom.ops.values import Indices, Value


@op("memref.alloc memref.alloca", "( %sizes* ) ?( [ %symbols* ] ?) : T*")
def _alloc(step: OpReader) -> Item:
    builder = step.translator
    return MemRef.of(builder.buffer(builder.uninitialised(step.result, step.result_shape())))


define("memref.dealloc", "%x : T(x)", lambda step: None)
define("memref.assume_alignment", "%x , +alignment : T(x) =same", lambda step: step.memref("x"))


def load(step: OpReader, point: Indices) -> ir.Expr:
    builder, memref = step.translator, step.memref("x")
    point = step.inside(point, memref.shape)
    if builder.in_expression:
        return memref.read().at(point)
    return builder.let("element", builder.settled(memref.buffer)[memref.place(point)])


def store(step: OpReader, point: Indices) -> None:
    builder, memref = step.translator, step.memref("x")
    target = builder.settled(memref.buffer)[memref.place(step.inside(point, memref.shape))]
    builder.add(ir.Store(target, step.scalar("value", memref.dtype)))


define(
    "memref.load",
    "%x [ %indices* ] : T(x) =element",
    lambda step: load(step, step.indices("indices")),
    pure=True,
)
define(
    "memref.store",
    "%value , %x [ %indices* ] : T(x)",
    lambda step: store(step, step.indices("indices")),
)


def copy_into(step: OpReader, source: Value, target: MemRef) -> None:
    fault = f"{step.op.name}: its source and its target differ in shape or type"
    if source.dtype is not target.dtype or source.rank != len(target.shape):
        raise step.translator.error(fault)
    step.translator.require(ir.all_of(map(ir.equal, source.shape, target.shape)), fault)
    target.write(step.translator, source)


@op("memref.copy", "%x , %target : T(x) to T(target)")
def _copy(step: OpReader) -> None:
    copy_into(step, step.memref("x").read(), step.memref("target"))


@op("memref.transpose", "%x @permutation : T(x) to T*")
def _transpose(step: OpReader) -> Item:
    memref, order = step.memref("x"), step.attribute("permutation", AffineMap)
    if len(order.results) != len(memref.shape) or {*order.results} != {*order.inputs}:
        raise step.error(f"its map must permute {len(memref.shape)} axes")
    axes = [order.inputs.index(axis) for axis in order.results]
    return memref.view(order(memref.shape), permuting(axes))
