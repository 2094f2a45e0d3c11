"""Between tensors and memrefs. Each way is a copy in meaning, so a tensor never changes."""

from einloom.frontends.mlir.dialects.memref import copy_into
from einloom.frontends.mlir.forms import read_form
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import Operation, ShapedType
from einloom.frontends.mlir.table import define, op

_FLAGS = "?( restrict ?) ?( writable ?) ?( read_only ?)"


@op("bufferization.alloc_tensor", "( %sizes* ) ?( copy ( %x ) ?) ?( size_hint = %hint ?) : T*")
def _alloc(step: OpReader) -> Item:
    if step.op.names("x"):
        return step.tensor("x")
    return step.translator.uninitialised(step.result, step.result_shape())


define("bufferization.dealloc_tensor", "%x : T(x)", lambda step: None)


def _parse_conversion(parser: Parser, conversion: Operation) -> None:
    """The tensor's type was once left out, as it follows from the memref's."""
    read_form(parser, conversion, f"%x {_FLAGS} :")
    start, type = parser.position, parser.type()
    if parser.take("to"):
        parser.check_types(conversion.operands["x"], [type])
        type = parser.type()
    elif isinstance(type, ShapedType) and conversion.name.endswith(("to_tensor", "tensor_load")):
        type = ShapedType("tensor", type.shape, type.element)
    if not isinstance(type, ShapedType):
        raise parser.error(f"expected a tensor or a memref, not {type}", start)
    conversion.types = [type]


@op("bufferization.to_tensor memref.tensor_load", "%x", parse=_parse_conversion)
def _to_tensor(step: OpReader) -> Item:
    return step.translator.snapshot(step.memref("x").read())


@op(
    "bufferization.to_buffer bufferization.to_memref memref.buffer_cast",
    "%x",
    parse=_parse_conversion,
)
def _to_memref(step: OpReader) -> Item:
    if (value := step.tensor("x")).format:
        raise step.unsupported("of a sparse tensor")
    return MemRef.of(step.translator.buffer(value))


@op("bufferization.clone", "%x : T(x) to T*")
def _clone(step: OpReader) -> Item:
    return MemRef.of(step.translator.buffer(step.memref("x").read()))


@op(
    "bufferization.materialize_in_destination",
    f"%x in {_FLAGS} %target : function",
    order="%x %target",
)
def _materialise(step: OpReader) -> Item | None:
    if step.op.types:
        return step.tensor("x")
    copy_into(step, step.tensor("x"), step.memref("target"))
    return None
