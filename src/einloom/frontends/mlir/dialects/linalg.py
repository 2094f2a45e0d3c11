"""Structured ops on tensors and memrefs, built as `einloom.linalg` builds them."""

from collections.abc import Sequence
from functools import partial

from einloom import ir
from einloom.frontends.mlir.dialects import semiring
from einloom.frontends.mlir.forms import read_form
from einloom.frontends.mlir.lexer import WORD
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import (
    AffineMap,
    BasicBlock,
    Name,
    Operation,
    ShapedType,
    Use,
    yielding,
)
from einloom.frontends.mlir.table import define, op, terminator
from einloom.ops import layers
from einloom.ops.linalg import named
from einloom.ops.linalg.space import identity, picking, without
from einloom.ops.linalg.structured import Structured
from einloom.ops.values import IndexMap, Value, point_in

OPERANDS = "?( ins ( %ins* : T(ins) ) ?) ?( outs ( %outs* : T(outs) ) ?)"
_ITERATORS = ("parallel", "reduction", "window")
_ELEMENTWISE_KINDS = {"max_signed": "max", "min_signed": "min"}


def _parse_settings(parser: Parser, op: Operation) -> None:
    """`name = value`, which stands before or after the operands."""
    while name := next(
        filter(parser.take, ("kind", "indexing_maps", "dimensions", "permutation")), None
    ):
        parser.expect("=")
        op.attributes[name] = parser.attribute()


def _parse_results(parser: Parser, op: Operation) -> None:
    if parser.take("->"):
        read_form(parser, op, "T*")
    elif op.name in ("linalg.map", "linalg.reduce", "linalg.transpose", "linalg.broadcast"):
        op.types = [n.type for n in op.names("outs") if getattr(n.type, "kind", "") == "tensor"]


def _parse_named(parser: Parser, op: Operation) -> None:
    _parse_settings(parser, op)
    if op.name in ("linalg.fill", "linalg.copy") and parser.sees("("):  # as it once was written
        read_form(parser, op, "( %ins , %outs ) : T(ins) , T(outs)")
    else:
        read_form(parser, op, OPERANDS)
    _parse_settings(parser, op)
    parser.attributes_of(op)
    _parse_results(parser, op)


def _parse_generic(parser: Parser, op: Operation) -> None:
    start, traits = parser.position, parser.attribute()
    if not isinstance(traits, dict):
        raise parser.error("expected a dictionary of indexing_maps and iterator_types", start)
    op.attributes |= traits
    read_form(parser, op, f"{OPERANDS} ?( attrs = #attrs ?) region")
    _parse_results(parser, op)


def _parse_with_body(parser: Parser, op: Operation) -> None:
    """`map` and `reduce`, whose body may be just the name of an operation."""
    short = None
    if parser.take("{"):
        short = Operation(parser.operation_name(parser.need(WORD, "an operation")), op.location)
        parser.attributes_of(short)
        parser.expect("}")
    _parse_named(parser, op)
    if short is None:
        op.regions.append(parser.region(parser.enclosed("(", parser.argument)))
        return
    types = [getattr(name.type, "element", name.type) for name in op.names("ins", "outs")]
    arguments = [Name(f"%operand{number}", type) for number, type in enumerate(types)]
    count = len(op.names("ins"))
    taken = arguments[:count] if op.name == "linalg.map" else arguments[count:] + arguments[:count]
    short.types = types[count:][:1]
    short.results = [Name("%result", type) for type in short.types]
    parser.group_operands(short, [Use(name, parser.position) for name in taken], parser.position)
    op.regions.append(BasicBlock(arguments, [short, yielding(short.results, op.location)]))


def operands_of(step: OpReader) -> tuple[list[Value], list[Value]]:
    outs = step.op.names("outs")
    kinds = {name.type.kind if isinstance(name.type, ShapedType) else None for name in outs}
    if kinds not in ({"tensor"}, {"memref"}):
        raise step.error("its outputs must be tensors, or else memrefs")
    wanted = [name.type for name in outs] if kinds == {"tensor"} else []
    if step.op.types != wanted:
        raise step.error(f"its results must be ({', '.join(map(str, wanted))}), like its outputs")
    starts = [step.translator.start(step.array(name)) for name in outs]
    return [step.array(name) for name in step.op.names("ins")], starts


def results_of(step: OpReader, values: Sequence[Value]) -> list[Item]:
    for out, value in zip(step.items("outs"), values, strict=True):
        if isinstance(out, MemRef):
            out.write(step.translator, value)
    return list(values) if step.op.types else []


def _indexing(step: OpReader, count: int) -> tuple[list[IndexMap], int]:
    maps = step.list_of("indexing_maps", AffineMap)
    if len(maps) != count:
        raise step.error(f"its {count} operands need {count} indexing maps, not {len(maps)}")
    if len(loops := {len(each.inputs) for each in maps}) != 1:
        raise step.error(f"its indexing maps disagree on the number of loops: {sorted(loops)}")
    return list(maps), loops.pop()


def _with_body(step: OpReader, maps: Sequence[IndexMap], loops: int) -> list[Item]:
    translator, body, (ins, outs) = step.translator, step.region(), operands_of(step)
    outs = semiring.starts(step, body, outs)
    op = Structured(translator, step.op.name.removeprefix("linalg."), ins, outs, maps, loops)
    elements = op.elements
    if step.op.name == "linalg.map" and len(body.arguments) == len(ins):
        elements = elements[: len(ins)]
    where = semiring.track_entries(step, body, [*ins, *outs], maps, op.point)
    translator.point = op.point
    with translator.over(op.extents):
        values = step.evaluate(body, elements, *[out.dtype for out in outs])
    translator.point = None
    return results_of(step, op.finish(values, where(values)))


@op("linalg.generic", "%ins* %outs*", parse=_parse_generic)
def _generic(step: OpReader) -> list[Item]:
    maps, loops = _indexing(step, len(step.op.names()))
    labels = [label.strip() for label in step.list_of("iterator_types", str)]
    if len(labels) != loops:
        raise step.error(f"its maps have {loops} loops, and it has {len(labels)} iterator types")
    if unknown := [label for label in labels if label not in _ITERATORS]:
        raise step.error(f'the iterator type {unknown[0]!r} is not "parallel" or "reduction"')
    return _with_body(step, maps, loops)


@op("linalg.map", "%ins* %outs", parse=_parse_with_body)
def _map(step: OpReader) -> list[Item]:
    return _with_body(step, [identity] * len(step.op.names()), step.array(step.name("outs")).rank)


def _axes(step: OpReader, name: str, rank: int) -> list[int]:
    axes = step.list_of(name, int)
    if len(set(axes)) != len(axes) or not all(0 <= axis < rank for axis in axes):
        raise step.error(f"its {name} {axes} must be distinct axes of {rank}")
    return axes


@op("linalg.reduce", "%ins* %outs*", parse=_parse_with_body)
def _reduce(step: OpReader) -> list[Item]:
    if not step.op.names("outs"):  # generic syntax lists as many of each, with no count
        uses = step.op.operands.get("ins", [])
        step.op.operands = {"ins": uses[: len(uses) // 2], "outs": uses[len(uses) // 2 :]}
    if not (ins := step.op.names("ins")):
        raise step.error("it needs an input")
    rank = step.array(ins[0]).rank
    kept = without(_axes(step, "dimensions", rank))
    return _with_body(step, [identity] * len(ins) + [kept] * len(step.op.names("outs")), rank)


@op("linalg.transpose linalg.broadcast", "%ins %outs", parse=_parse_named)
def _rearrange(step: OpReader) -> list[Item]:
    rank = step.array(step.name("outs")).rank
    if step.op.name == "linalg.broadcast":
        maps = [without(_axes(step, "dimensions", rank)), identity]
    else:
        maps = [identity, picking(_axes(step, "permutation", rank))]
    ins, outs = operands_of(step)
    op = Structured(step.translator, step.op.name.removeprefix("linalg."), ins, outs, maps, rank)
    return results_of(step, op.finish(op.elements[:1]))


def _named(name: str, step: OpReader) -> list[Item]:
    step.name("outs")
    ins, (out,) = operands_of(step)
    attributes = step.op.attributes
    if name == "fill" and out.format and len(ins) == 1:
        filler = ins[0].at(point_in(ins[0].shape))
        if isinstance(filler, ir.Const) and not filler.value:
            return [step.translator.uninitialised(step.result, out.shape)]
    if name == "contract" and "indexing_maps" not in attributes:
        raise step.error("it needs indexing_maps")
    strides, dilations = (
        step.list_of(each, int) if each in attributes else None for each in ("strides", "dilations")
    )
    result = named.named(
        step.translator,
        name,
        ins,
        out,
        strides=strides,
        dilations=dilations,
        indexing=_indexing(step, len(ins) + 1) if "indexing_maps" in attributes else None,
        cast=named.unsigned_cast
        if attributes.get("cast") == "cast_unsigned"
        else named.signed_cast,
    )
    return results_of(step, [result])


for _name in named.NAMED:
    define(f"linalg.{_name}", "%ins* %outs*", partial(_named, _name), parse=_parse_named)


@op(
    "linalg.elementwise linalg.elemwise_unary linalg.elemwise_binary",
    "%ins* %outs*",
    parse=_parse_named,
)
def _elementwise(step: OpReader) -> list[Item]:
    default = {"linalg.elemwise_unary": "exp", "linalg.elemwise_binary": "add"}.get(step.op.name)
    kind = step.attribute("fun" if default else "kind", str, default)
    name = _ELEMENTWISE_KINDS.get(kind, kind)
    if name not in named.NAMED or named.NAMED[name].layout:
        raise step.unsupported(f"of the kind {kind!r}")
    return _named(name, step)


@op(
    "linalg.softmax",
    "dimension ( #dimension ) ins ( %ins : T(ins) ) outs ( %outs : T(outs) ) ?( -> T* ?)",
    order="%ins %outs",
)
def _softmax(step: OpReader) -> list[Item]:
    builder, axis = step.translator, step.attribute("dimension", int)
    (x,), (out,) = operands_of(step)
    if x.dtype.kind != "float" or x.format or not 0 <= axis < x.rank:
        raise step.error(f"it needs dense floats with an axis {axis}, not {step.name('ins').type}")
    result = layers.softmax(builder, x.cast(x.dtype.working), axis)
    return results_of(step, [named.named(builder, "copy", [result], out)])


@op("linalg.index", "+dim : T*", pure=True)
def _index(step: OpReader) -> Item:
    point, loop = step.translator.point, step.attribute("dim", int)
    if point is None or not 0 <= loop < len(point):
        raise step.error(f"there is no loop {loop} around it")
    return point[loop]


terminator("linalg.yield")


@op("linalg.init_tensor", "[sizes] : T*")
def _init_tensor(step: OpReader) -> Item:
    return step.translator.uninitialised(
        step.result, tuple(map(step.translator.size, step.mixed("sizes")))
    )
