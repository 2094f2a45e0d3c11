"""Memrefs, which are written in place. Their memory lasts as long as it is used."""

from einloom import ir, storage
from einloom.frontends.mlir.dialects.func import VISIBILITY
from einloom.frontends.mlir.lexer import STRING
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import AffineMap, Operation, Typed
from einloom.frontends.mlir.table import define, op
from einloom.ops.arranging import permuting
from einloom.ops.values import Indices, Value
from einloom.storage.memory import zeros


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


def _parse_global(parser: Parser, definition: Operation) -> None:
    attributes = definition.attributes
    attributes["sym_visibility"] = (
        parser.string() if parser.sees(STRING) else parser.match(VISIBILITY)
    )
    attributes["constant"], attributes["sym_name"] = parser.take("constant"), parser.symbol()
    parser.expect(":")
    attributes["type"] = type = parser.type()
    if parser.take("=") and not parser.take("uninitialized"):
        attributes["initial_value"] = parser.elements(type)
    parser.attributes_of(definition)


define("memref.global", "", parse=_parse_global)


@op("memref.get_global", "#name : T*")
def _get_global(step: OpReader) -> Item:
    """All the functions of a module share one array, which keeps what they write to it."""
    translator, name = step.translator, step.attribute("name", str)
    definition = translator.symbols.get(name)
    if (
        definition is None
        or definition.attributes.get("type") != step.result
        or None in step.result_sizes
    ):
        raise step.error(f"there is no global @{name} of the static type {step.result}")
    attributes = definition.attributes
    if "array" not in attributes:
        shape = tuple(size or 0 for size in step.result_sizes)
        array = attributes["array"] = zeros(shape, step.result.element.dtype.numpy, f"@{name}")
        if isinstance(start := attributes.get("initial_value"), Typed):
            if getattr(start.type, "shape", None) != shape:
                raise step.error(f"@{name} starts with a value of another shape")
            array[...] = start.data.to_dense() if storage.is_sparse(start.data) else start.data
        array.flags.writeable = not attributes.get("constant")
    if name not in translator.globals:
        tensor = translator.tensor_of(translator.constant(attributes["array"]))
        translator.globals[name] = MemRef.existing(tensor)
        if not attributes.get("constant"):
            translator.variables.add(tensor)
    return translator.globals[name]
