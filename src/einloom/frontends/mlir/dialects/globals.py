"""Arrays that all the functions of a module share, and that keep what is written to them."""

from einloom import storage
from einloom.frontends.mlir.dialects.func import VISIBILITY
from einloom.frontends.mlir.dialects.memref import copy_into
from einloom.frontends.mlir.lexer import STRING
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import Operation, ShapedType, Type, Typed
from einloom.frontends.mlir.table import define, op
from einloom.storage.layout import Array
from einloom.storage.memory import zeros


def _parse_memref(parser: Parser, definition: Operation) -> None:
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


def _parse_tensor(parser: Parser, definition: Operation) -> None:
    attributes = definition.attributes
    attributes["sym_visibility"] = parser.match(VISIBILITY)
    attributes["is_mutable"], attributes["sym_name"] = parser.take("mutable"), parser.symbol()
    if parser.take("("):
        attributes["value"] = parser.attribute()
        if parser.take(":"):
            parser.type()
        parser.expect(")")
    parser.expect(":")
    attributes["type"] = parser.type()
    parser.attributes_of(definition)


define("memref.global", "", parse=_parse_memref)
define("ml_program.global", "", parse=_parse_tensor)


def _first_contents(step: OpReader, definition: Operation, type: ShapedType) -> Array:
    attributes, name = definition.attributes, definition.attributes["sym_name"]
    is_memref = definition.name == "memref.global"
    start = attributes.get("initial_value" if is_memref else "value")
    shape = tuple(size or 0 for size in type.shape or ())
    array = zeros(shape, type.element.dtype.numpy, f"@{name}")
    if isinstance(start, Typed):
        if getattr(start.type, "shape", None) != shape:
            raise step.error(f"@{name} starts with a value of another shape")
        array[...] = start.data.to_dense() if storage.is_sparse(start.data) else start.data
    elif start is not None and not is_memref:
        raise step.error(f"the file doesn't hold the value of @{name}")
    is_constant = attributes.get("constant") if is_memref else not attributes.get("is_mutable")
    array.flags.writeable = not is_constant
    return array


def _global(step: OpReader, key: str, type: Type | None) -> MemRef:
    translator, name = step.translator, step.attribute(key, str)
    definition = translator.symbols.get(name)
    if not (
        definition
        and definition.attributes.get("type") == type
        and isinstance(type, ShapedType)
        and type.shape is not None
        and None not in type.shape
        and type.format is None
    ):
        raise step.error(f"there is no global @{name} of the static, dense type {type}")
    if "array" not in definition.attributes:
        definition.attributes["array"] = _first_contents(step, definition, type)
    if name not in translator.globals:
        array = definition.attributes["array"]
        tensor = translator.tensor_of(translator.constant(array))
        translator.globals[name] = MemRef.existing(tensor)
        if array.flags.writeable:
            translator.variables.add(tensor)
    return translator.globals[name]


@op("memref.get_global", "#name : T*")
def _get(step: OpReader) -> Item:
    return _global(step, "name", step.result)


@op("ml_program.global_load ml_program.global_load_const", "#global : T*")
def _load(step: OpReader) -> Item:
    memref = _global(step, "global", step.result)
    may_change = memref.buffer.tensor in step.translator.variables
    return step.translator.snapshot(memref.read()) if may_change else memref.read()


@op("ml_program.global_store", "#global = %value : T(value)")
def _store(step: OpReader) -> None:
    memref = _global(step, "global", step.name("value").type)
    if memref.buffer.tensor not in step.translator.variables:
        raise step.error(f"@{step.attribute('global', str)} is not mutable")
    copy_into(step, step.tensor("value"), memref)
