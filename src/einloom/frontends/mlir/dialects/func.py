"""Modules, functions and calls, with the runner libraries' functions that tests declare."""

import re
from collections.abc import Callable
from functools import partial

from einloom import ir
from einloom.frontends.mlir import printers, random_numbers
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import FunctionType, Name, Operation, listed
from einloom.frontends.mlir.table import define, op, terminator
from einloom.ops.values import ZERO, Shape, Value, address, point_in
from einloom.storage.layout import Array

VISIBILITY = re.compile(r"(?:private|public|nested)\b")

_PRINTS_MEMREF = re.compile(
    r"print_?memref_?(?P<shape>shape)?(?P<ranked>\dd)?_?([ifc]\d+|ind)", re.I
)
_PRINTS_SCALAR = re.compile(r"print_?[iuf]\d+", re.I)
_PRINTS_TEXT = {"printNewline": "\n", "printComma": ", ", "printOpen": "( ", "printClose": " )"}


def _parse_module(parser: Parser, module: Operation) -> None:
    if parser.sees("@"):
        parser.symbol()
    if parser.take("attributes"):
        module.attributes = parser.dictionary()
    module.regions.append(parser.region())


def _parse_function(parser: Parser, function: Operation) -> None:
    visibility, name = parser.match(VISIBILITY), parser.symbol()

    def argument() -> Name:
        return parser.argument() if parser.sees("%") else Name("%", parser.annotated_type())

    arguments = parser.enclosed("(", argument)
    results = parser.result_types() if parser.take("->") else []
    if parser.take("attributes"):
        parser.dictionary()
    signature = FunctionType(tuple(each.type for each in arguments), tuple(results))
    function.attributes = {
        "sym_name": name,
        "sym_visibility": visibility,
        "function_type": signature,
    }
    if parser.sees("{") and not parser.sees("{-#"):
        function.regions.append(parser.region(arguments))


define("builtin.module", "", parse=_parse_module)
define("func.func", "", parse=_parse_function)
terminator("func.return")


@op("func.call", "#callee ( %arguments* ) : function", pure=True)
def _call(step: OpReader) -> list[Item]:
    translator, name = step.translator, step.attribute("callee", str)
    callee = translator.symbols.get(name)
    if callee is None or callee.name != "func.func":
        raise step.error(f"there is no function @{name}")
    signature: FunctionType = callee.attributes["function_type"]
    called = FunctionType(tuple(each.type for each in step.op.names()), tuple(step.op.types))
    if called != signature:
        raise step.error(f"@{name} has the type {signature}, not {called}")
    if not callee.regions:
        return _call_library(step, name)
    if callee in translator.calls:
        raise step.unsupported(f"of @{name} from within itself")
    arguments = step.items()
    translator.calls.append(callee)
    translator.expect_yield(callee.regions[0], signature.results)
    results = translator.run(callee.regions[0], arguments)
    translator.calls.pop()
    return results


def _call_library(step: OpReader, name: str) -> list[Item]:
    host, memref = step.translator.host, _PRINTS_MEMREF.fullmatch(name)
    match [] if step.translator.in_expression else [name, *step.items()]:
        case ["getTensorFilename", ir.Const(number)]:
            return [f"TENSOR{number}"]
        case ["rtsrand", ir.Expr() as seed]:
            host(random_numbers.seeded, [seed], [state := _generator_state()])
            return [MemRef.existing(state)]
        case ["rtrand", MemRef() as generator, ir.Expr() as most]:
            return [_draw(step, generator, random_numbers.up_to, most, ()).at(())]
        case ["shuffle", MemRef(shape=(count,), dtype=ir.INDEX) as array, MemRef() as generator]:
            drawn = _draw(step, generator, random_numbers.permutation, count, (count,))
            array.write(step.translator, drawn)
        case ["rtdrand", MemRef()]:
            pass
        case [_] if name in _PRINTS_TEXT:
            host(partial(printers.print_text, _PRINTS_TEXT[name]), [])
        case [_, ir.Expr() as value] if _PRINTS_SCALAR.fullmatch(name):
            host(partial(printers.print_value, ""), [value])
        case [_, Value(format=None) | MemRef() as array] if memref:
            title = "Memref" if memref["ranked"] else "Unranked Memref"
            action = partial(printers.print_memref, title, not memref["shape"])
            host(action, [step.array(step.op.names()[0]), *_layout(array)])
        case _:
            types = listed([each.type for each in step.op.names()])
            raise step.unsupported(f"of the external function @{name}({types})")
    return []


def _generator_state() -> ir.Tensor:
    return ir.Tensor("generator", ir.dtype("uint32"), (ir.as_index(random_numbers.STATE_WORDS),))


def _draw(
    step: OpReader,
    generator: MemRef,
    action: Callable[[Array, int], list[Array]],
    number: ir.Expr,
    shape: Shape,
) -> Value:
    results = [_generator_state(), ir.Tensor("drawn", ir.INDEX, shape)]
    if (generator.dtype, generator.shape) != (results[0].dtype, results[0].shape):
        raise step.error("it needs a generator that @rtsrand has made")
    state, drawn = step.translator.host(action, [generator.read(), number], results)
    generator.write(step.translator, state)
    return drawn


def _layout(array: Value | MemRef) -> list[ir.Expr]:
    """The offset and the strides that the array would have in MLIR."""
    memref = array if isinstance(array, MemRef) else None
    whole, point = memref.buffer.value.shape if memref else array.shape, point_in(array.shape)
    place = address(
        memref.place(point) if memref else point, ir.packed_strides(whole, range(len(whole)))
    )

    def at(unit: ir.Var | None) -> ir.Expr:
        return ir.substitute(place, {var: ir.as_index(1) if var is unit else ZERO for var in point})

    return [at(None), *[at(var) - at(None) for var in point]]


@op("cf.assert", "%condition , #msg", pure=True)
def _assert(step: OpReader) -> None:
    step.translator.assert_that(step.scalar("condition", ir.BOOL), step.attribute("msg", str))
