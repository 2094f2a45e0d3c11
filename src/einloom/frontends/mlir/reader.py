"""The MLIR reader: text to operations (`parser`), and those to functions (`translator`)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from einloom import ir
from einloom.analysis.conditions import equal_sizes
from einloom.frontends.mlir import dialects  # noqa: F401  (they fill the table of operations)
from einloom.frontends.mlir.lexer import unsupported
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item
from einloom.frontends.mlir.syntax import (
    FunctionType,
    Name,
    Operation,
    ScalarType,
    ShapedType,
    Type,
)
from einloom.frontends.mlir.translator import Translator, identifier
from einloom.ops.runs import unknown_size
from einloom.ops.values import Value

Param = ir.Tensor | ir.Var


def parse_mlir(text: str, file: str = "<mlir>", *, strict_fp: bool = False) -> ir.Module:
    """The functions that Python can call: the public ones, or all if none is."""
    symbols = _symbols(Parser(text, file).file())
    functions = {
        name: _translated(op, symbols, strict_fp)
        for name, op in symbols.items()
        if _is_callable(op)
    }
    if not functions:
        raise ir.ParseError("there is no function to run here", ir.Location(file, 1))
    private = {n for n, op in symbols.items() if op.attributes.get("sym_visibility") == "private"}
    public = {name: f for name, f in functions.items() if name == "main" or name not in private}
    return ir.Module(public or functions)


def _definitions(operations: Sequence[Operation]) -> Iterator[Operation]:
    for op in operations:
        if op.name == "builtin.module":
            yield from _definitions([each for block in op.regions for each in block.operations])
        elif op.name not in ("func.func", "memref.global", "ml_program.global"):
            raise unsupported(f"{op.name} outside a function", op.location)
        else:
            yield op


def _symbols(operations: Sequence[Operation]) -> dict[str, Operation]:
    symbols: dict[str, Operation] = {}
    for op in _definitions(operations):
        name = op.attributes.get("sym_name")
        if not isinstance(name, str) or name in symbols:
            raise ir.ParseError(f"{op.name} needs a name of its own", op.location)
        symbols[name] = op
        if op.name == "func.func":
            signature = op.attributes.get("function_type", op.attributes.get("type"))
            op.attributes["function_type"] = signature
            op.regions = [block for block in op.regions if block.operations or block.arguments]
            inputs = [tuple(name.type for name in block.arguments) for block in op.regions]
            if not isinstance(signature, FunctionType) or inputs not in ([], [signature.inputs]):
                raise ir.ParseError(f"@{name} needs a function_type that fits it", op.location)
    return symbols


def _is_callable(op: Operation) -> bool:
    def has_rank(type: Type) -> bool:
        return isinstance(type, ScalarType) or (
            isinstance(type, ShapedType) and type.shape is not None
        )

    if op.name != "func.func" or not op.regions:
        return False
    signature = op.attributes["function_type"]
    return all(map(has_rank, signature.inputs + signature.results))


def _translated(op: Operation, symbols: Mapping[str, Operation], strict_fp: bool) -> ir.Func:
    params = list(map(_parameter, op.regions[0].arguments))
    func = _translated_with(op, symbols, params, strict_fp)
    # Fusion pairs axes whose sizes are one expression, so sizes that must agree get one name.
    sizes = [size for param in params if isinstance(param, ir.Tensor) for size in param.shape]
    same = equal_sizes(func.requires, sizes)
    if not same:
        return func
    params = [
        replace(p, shape=tuple(same.get(n, n) for n in p.shape)) if isinstance(p, ir.Tensor) else p
        for p in params
    ]
    return _translated_with(op, symbols, params, strict_fp)


def _parameter(name: Name) -> Param:
    text, type = identifier(name), name.type
    if isinstance(type, ScalarType):  # a kernel takes a complex number from memory
        return (
            ir.Tensor(text, type.dtype, ())
            if type.dtype.kind == "complex"
            else ir.Var(text, type.dtype)
        )
    assert isinstance(type, ShapedType) and type.shape is not None
    shape = tuple(
        unknown_size(f"{text}_{axis}") if size is None else ir.as_index(size)
        for axis, size in enumerate(type.shape)
    )
    return ir.Tensor(text, type.element.dtype, shape, type.format, trusted=type.format is None)


def _translated_with(
    op: Operation, symbols: Mapping[str, Operation], params: Sequence[Param], strict_fp: bool
) -> ir.Func:
    translator, body = Translator(op, symbols, params, strict_fp), op.regions[0]
    translator.expect_yield(body, op.attributes["function_type"].results)
    arguments = list(map(_as_item, params, body.arguments))
    returned = list(map(_as_value, translator.run(body, arguments)))
    signless = tuple(place for place, name in enumerate(body.arguments) if _is_signless(name.type))
    return replace(translator.finish(op.attributes["sym_name"], returned), signless=signless)


def _is_signless(type: Type) -> bool:
    element = type.element if isinstance(type, ShapedType) else type
    return str(element) in ("i8", "i16", "i32", "i64")


def _as_item(param: Param, name: Name) -> Item:
    if isinstance(param, ir.Var):
        return param
    if not isinstance(name.type, ShapedType):
        return param[()]
    return MemRef.existing(param) if name.type.kind == "memref" else Value.of(param)


def _as_value(item: Item) -> Value:
    assert not isinstance(item, str)
    if isinstance(item, MemRef):
        return item.read()
    return Value.filled(item) if isinstance(item, ir.Expr) else item
