"""Vectors, as small tensors: the compiler chooses the machine's own."""

from functools import partial

from einloom import ir
from einloom.frontends.mlir import printers
from einloom.frontends.mlir.dialects.elementwise import elementwise
from einloom.frontends.mlir.dialects.shapes import reshaped
from einloom.frontends.mlir.dialects.tensor import tabulated
from einloom.frontends.mlir.forms import read_form
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import INDEX, AffineMap, Operation, ScalarType, ShapedType
from einloom.frontends.mlir.table import op
from einloom.ir.extremes import extreme_reducer
from einloom.ops.arranging import transposed
from einloom.ops.values import Indices, Shape, Value, point_in

_PUNCTUATION = {"newline": "\n", "comma": ", ", "open": "( ", "close": " )", "no_punctuation": ""}
_REDUCTIONS = {
    **{name: name for name in ("add", "mul", "and", "or", "xor")},
    **{f"{name}{kind}": name for name in ("min", "max") for kind in ("si", "imumf", "f")},
}


def _parse_print(parser: Parser, printing: Operation) -> None:
    if parser.sees("%"):
        read_form(parser, printing, "%x : T(x)")
    read_form(parser, printing, "?( str #stringLiteral ?) ?( punctuation < #punctuation > ?)")


@op("vector.print", "%x*", parse=_parse_print)
def _print(step: OpReader) -> None:
    host, text = step.translator.host, step.attribute("stringLiteral", str, "")
    end = _PUNCTUATION[step.choice("punctuation", _PUNCTUATION, "newline")]
    if not step.op.names():
        host(
            partial(printers.print_text, text if "stringLiteral" in step.op.attributes else end), []
        )
        return
    name = step.name("x")
    value = step.array(name)
    if getattr(name.type, "element", name.type) == INDEX:
        value = value.cast(ir.DTYPES["uint64"])
    host(
        partial(printers.print_value, end),
        [value.at(()) if isinstance(name.type, ScalarType) else value],
    )


def _axes(step: OpReader, count: int, rank: int) -> dict[int, int]:
    """For each of the array's `rank` axes that a vector runs along, which of its `count` does."""
    if "permutation_map" not in step.op.attributes:
        if count > rank:
            raise step.error(f"a vector of {count} dimensions doesn't fit in {rank}")
        return {rank - count + own: own for own in range(count)}
    order = step.attribute("permutation_map", AffineMap)
    if (len(order.inputs), len(order.results)) != (rank, count):
        raise step.error(f"its permutation_map must take {rank} axes to {count}")
    return {n: order.results.index(x) for n, x in enumerate(order.inputs) if x in order.results}


def _lanes(step: OpReader, point: Indices, shape: Shape) -> Indices:
    """Where a vector's point lies in the array that the operation reads or writes."""
    starts = step.indices("indices")
    if len(starts) != len(shape):
        raise step.error(f"it needs {len(shape)} indices, not {len(starts)}")
    moves = {axis: point[own] for axis, own in _axes(step, len(point), len(shape)).items()}
    return tuple(start + moves.get(axis, 0) for axis, start in enumerate(starts))


def _mask(step: OpReader, point: Indices, rank: int, lanes: Shape) -> ir.Expr:
    """A mask's axes are in the array's order. Old versions of MLIR had them in the vector's."""
    mask = step.tensor("mask")
    for order in (_axes(step, len(point), rank).values(), range(len(point))):
        if mask.dtype is ir.BOOL and mask.shape == tuple(lanes[own] for own in order):
            return mask.at(tuple(point[own] for own in order))
    raise step.error(f"{step.name('mask').type} can't be its mask")


def _active(step: OpReader, point: Indices, at: Indices, shape: Shape, lanes: Shape) -> ir.Expr:
    """Only a transfer leaves out the lanes that are past the array's end."""
    conditions = [_mask(step, point, len(shape), lanes)] if step.op.names("mask") else []
    if "transfer" in step.op.name:
        conditions += map(step.translator.bounds.simplify, map(ir.less, at, shape))
    return ir.all_of(conditions)


@op("vector.load", "%x [ %indices* ] : T(x) , T*")
@op("vector.maskedload", "%x [ %indices* ] , %mask , %idle : T(x) , T(mask) , T(idle) into T*")
@op("vector.transfer_read", "%x [ %indices* ] , %idle ?( , %mask ?) : T(x) , T*")
def _read(step: OpReader) -> Item:
    source, lanes = step.array(step.name("x")), step.result_shape()
    point = point_in(lanes)
    at = _lanes(step, point, source.shape)
    with step.translator.over(dict(zip(point, lanes, strict=True))):
        active = _active(step, point, at, source.shape, lanes)
        step.translator.bounds = step.translator.bounds.assume(active)
        element = source.at(step.inside(at, source.shape))
    if step.op.names("idle"):
        idle = step.array(step.name("idle"))
        if idle.dtype is not source.dtype or idle.shape not in ((), lanes):
            raise step.error(f"{step.name('idle').type} can't stand in for its elements")
        element = ir.if_then_else(active, element, idle.at(point if idle.rank else ()))
    return tabulated(step, lanes, point, element)


def _parse_write(parser: Parser, write: Operation) -> None:
    read_form(parser, write, "%value , %x [ %indices* ] ?( , %mask ?) : T(value) , T(x)")
    write.types = [n.type for n in write.names("x") if getattr(n.type, "kind", "") == "tensor"]


@op("vector.store", "%value , %x [ %indices* ] : T(x) , T(value)")
@op("vector.maskedstore", "%x [ %indices* ] , %mask , %value : T(x) , T(mask) , T(value)")
@op("vector.transfer_write", "%value %x %indices* %mask*", parse=_parse_write)
def _write(step: OpReader) -> Item | None:
    builder, value, target = step.translator, step.tensor("value"), step.items("x")[0]
    old = step.array(step.name("x"))
    if value.dtype is not old.dtype or old.format:
        raise step.error(f"it can't put {step.name('value').type} in {step.name('x').type}")
    point = point_in(value.shape)
    at = _lanes(step, point, old.shape)
    with builder.over(dict(zip(point, value.shape, strict=True))):
        active = _active(step, point, at, old.shape, value.shape)
        builder.bounds = builder.bounds.assume(active)
        at = step.inside(at, old.shape)
    if isinstance(target, MemRef):
        old, at = target.buffer.value, target.place(at)
    out = ir.Output(ir.Tensor("write", old.dtype, old.shape), at, builder.tensor_of(old))
    new = builder.emit(
        "write", tuple(map(ir.Axis, point, value.shape)), value.at(point), out, active
    )
    if not isinstance(target, MemRef):
        return new
    builder.write(target.buffer, new)
    return None


@op("vector.create_mask", "%limits* : T*")
def _create_mask(step: OpReader) -> Item:
    lanes, limits = step.result_shape(), step.indices("limits")
    if len(limits) != len(lanes):
        raise step.error(f"it needs {len(lanes)} operands")
    return Value(ir.BOOL, lanes, lambda point: ir.all_of(map(ir.less, point, limits)))


@op("vector.broadcast", "%x : T(x) to T*")
@op("vector.splat", "%x : T*")
def _broadcast(step: OpReader) -> Item:
    return step.translator.broadcast(step.array(step.name("x")), step.result_shape())


@op("vector.transpose", "%x , #permutation : T(x) to T*")
def _transpose(step: OpReader) -> Item:
    value, order = step.tensor("x"), step.list_of("permutation", int)
    if sorted(order) != list(range(value.rank)):
        raise step.error(f"{order} is not a permutation of {value.rank} axes")
    return transposed(value, order)


@op("vector.shape_cast", "%x : T(x) to T*")
def _shape_cast(step: OpReader) -> Item:
    value, lanes = step.tensor("x"), step.result_shape()
    return reshaped(step, value, lanes, [(range(value.rank), range(len(lanes)))])


def _parse_extract(parser: Parser, extract: Operation) -> None:
    read_form(parser, extract, "%x [position] : T*")
    if parser.take("from"):
        parser.types_of(extract.operands["x"])
    elif isinstance(whole := extract.types[0], ShapedType):  # once only the vector's type was given
        rest = (whole.shape or ())[len(extract.attributes["static_position"]) :]
        extract.types = [ShapedType("vector", rest, whole.element) if rest else whole.element]


@op("vector.extract", "%x [position]", parse=_parse_extract, pure=True)
def _extract(step: OpReader) -> Item:
    value, position = step.tensor("x"), step.mixed("position")
    at = step.inside(position, value.shape[: len(position)])
    part = value.view(value.shape[len(at) :], lambda point: (*at, *point))
    return part if part.rank or not isinstance(step.op.types[0], ScalarType) else part.at(())


@op("vector.insert", "%value , %x [position] : T(value) into T(x) =same")
def _insert(step: OpReader) -> Item:
    whole, part, position = step.tensor("x"), step.array(step.name("value")), step.mixed("position")
    at = step.inside(position, whole.shape[: len(position)])
    if (part.dtype, part.shape) != (whole.dtype, whole.shape[len(at) :]):
        raise step.error(f"{step.name('value').type} is not such a part of {step.name('x').type}")
    return step.translator.overwrite(whole, lambda point: (*at, *point), part)


@op("vector.reduction", "< #kind > , %x ?( , %start ?) : T(x) into T*")
def _reduction(step: OpReader) -> Item:
    value, name = step.tensor("x"), _REDUCTIONS[step.choice("kind", _REDUCTIONS)]
    if (
        value.dtype.kind[0] not in ir.SCALAR_OPS[name].kinds
        or value.dtype.is_half
        or value.dtype is ir.BOOL
    ):
        raise step.unsupported(f"by {name} of {step.name('x').type}")
    start = step.scalar("start", value.dtype) if step.op.names("start") else None
    reducer = (extreme_reducer if name in ("max", "min") else ir.reducer)(name, value.dtype)
    return step.translator.reduce(name, reducer, value, range(value.rank), initial=start).at(())


elementwise("vector.fma", 3, "f", partial(ir.prim, "fma"))
