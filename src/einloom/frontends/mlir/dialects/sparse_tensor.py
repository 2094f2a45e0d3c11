"""Making, reading and printing sparse tensors."""

from collections.abc import Sequence
from functools import partial

from einloom import ir
from einloom.frontends.mlir import printers, sparse_arrays
from einloom.frontends.mlir.dialects.scf import carried
from einloom.frontends.mlir.dialects.tensor import concatenated
from einloom.frontends.mlir.forms import read_form
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.parser import Parser
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import Encoding, Operation, ScalarType, ShapedType, Type
from einloom.frontends.mlir.table import define, op
from einloom.ops import control
from einloom.ops.arranging import regrouping
from einloom.ops.runs import unknown_size
from einloom.ops.values import Indices, Value


def _encoding(step: OpReader, type: Type | None = None) -> Encoding:
    """Of the operand, by default."""
    type = type or step.name("x").type
    if not isinstance(type, ShapedType) or type.encoding is None:
        raise step.error(f"it needs a sparse tensor, not {type}")
    return type.encoding


def _new_tensor(step: OpReader) -> ir.Tensor:
    shape = tuple(unknown_size("n") if n is None else ir.as_index(n) for n in step.result_sizes)
    return ir.Tensor("tensor", step.result.element.dtype, shape, step.result.format)


def _new_array(name: str, dtype: ir.DType, batches: int = 0) -> ir.Tensor:
    return ir.Tensor(name, dtype, tuple(unknown_size("count") for _ in range(batches + 1)))


@op("sparse_tensor.convert", "%x : T(x) to T*")
def _convert(step: OpReader) -> Item:
    value = step.tensor("x")
    if value.rank != len(step.result_sizes):
        raise step.error(f"it can't turn {step.name('x').type} into {step.result}")
    return value.cast(step.result.element.dtype)  # it is then stored as its type says


@op("sparse_tensor.new", "%x : T(x) to T*")
def _new(step: OpReader) -> Item:
    variable, tensor = step.item(step.name("x"), str, "a file's name"), _new_tensor(step)
    return step.translator.host(partial(sparse_arrays.read, variable, tensor), [], [tensor])[0]


@op("sparse_tensor.print", "%x : T(x)")
def _print(step: OpReader) -> None:
    step.translator.host(partial(printers.print_sparse, _encoding(step)), [step.tensor("x")])


define("sparse_tensor.load", "%x ?( hasInserts ?) : T(x) =same", lambda step: step.tensor("x"))
define("sparse_tensor.reorder_coo", "#algorithm %x : T(x) to T*", _convert)
define("sparse_tensor.release", "%x : T(x)", lambda step: None)
define("sparse_tensor.has_runtime_library", "=bool", lambda step: ir.FALSE)


@op("sparse_tensor.init", "[ %sizes* ] : T*")
def _init(step: OpReader) -> Item:
    shape = tuple(map(step.translator.size, step.indices("sizes")))
    return step.translator.uninitialised(step.result, shape)


@op("sparse_tensor.concatenate", "%parts* : T(parts) to T*")
def _concatenate(step: OpReader) -> Item:
    return concatenated(step, step.attribute("dimension", int))


@op("sparse_tensor.lvl", "%x , %level : T(x) =index", pure=True)
def _level_size(step: OpReader) -> Item:
    sizes = sparse_arrays.level_sizes(_encoding(step), step.tensor("x").shape)
    return step.pick("level", tuple(map(ir.as_index, sizes)))


def _values(step: OpReader, value: Value) -> ir.Tensor:
    values = _new_array("values", value.dtype, _encoding(step).batches)
    step.translator.host(partial(sparse_arrays.values_of, _encoding(step)), [value], [values])
    return values


@op("sparse_tensor.number_of_entries", "%x : T(x) =index")
def _count(step: OpReader) -> Item:
    return _values(step, step.tensor("x")).shape[-1]


def _parse_accessor(parser: Parser, accessor: Operation) -> None:
    """The level was once an operand, and the tensor's type is sometimes left out."""
    read_form(parser, accessor, "%x ?( , %level ?) :")
    start, type = parser.position, parser.type()
    if parser.take("to"):
        parser.check_types(accessor.operands["x"], [type])
        start, type = parser.position, parser.type()
    if not isinstance(type, ShapedType) or type.kind != "memref":
        raise parser.error(f"expected a memref, not {type}", start)
    accessor.types = [type]


@op("sparse_tensor.values", "%x", parse=_parse_accessor)
def _exposed_values(step: OpReader) -> Item:
    translator, value = step.translator, step.tensor("x")
    if translator.data_of(value) is not None:  # a write mustn't outlast the call
        translator.define(step.name("x"), value := translator.snapshot(value))
    translator.exposed.add(translator.tensor_of(value))
    return MemRef.existing(_values(step, value))


def _level_array(part: str, step: OpReader) -> Item:
    levels = len(sparse_arrays.level_sizes(_encoding(step), step.tensor("x").shape))
    if step.op.names("level"):
        level = ir.constant(step.scalar("level", ir.INDEX))
    else:
        level = step.attribute("level" if "level" in step.op.attributes else "dimension", int)
    if level is None or not 0 <= level < levels:
        raise step.error(f"its level must be a constant below {levels}")
    array = _new_array(part, step.result.element.dtype, _encoding(step).batches)
    action = partial(sparse_arrays.level_array, _encoding(step), part, level, array.dtype)
    step.translator.host(action, [step.tensor("x")], [array])
    return MemRef.existing(array)


for _part, _old in {"positions": "pointers", "coordinates": "indices"}.items():
    _names = f"sparse_tensor.{_part} sparse_tensor.{_old}"
    define(_names, "%x %level*", partial(_level_array, _part), parse=_parse_accessor)


def _storage_arrays(step: OpReader, type: Type, *, may_be_apart: bool = False) -> list[Value]:
    """With `may_be_apart`, each singleton level may have a vector of its own, as we write them."""
    format = _encoding(step, type).format
    ranks = [*sparse_arrays.array_ranks(format), 1]
    if may_be_apart and len(step.op.names("levels")) == len(format.structure) >= len(ranks):
        ranks = [1] * (len(format.structure) + 1)
    ranks = [rank + _encoding(step, type).batches for rank in ranks]
    *levels, values = arrays = [
        step.item(n, Value, "a tensor") for n in step.op.names("levels", "values")
    ]
    assert isinstance(type, ShapedType)
    if [each.rank for each in arrays] != ranks or any(each.format for each in arrays):
        raise step.error(f"{type} is made of dense arrays of the ranks {ranks}")
    if values.dtype is not type.element.dtype or not all(each.dtype.is_integer for each in levels):
        raise step.error(f"{type} is made of arrays of integers, and then one of {type.element}")
    return arrays


@op("sparse_tensor.assemble", "( %levels* ) , %values : ( T(levels) ) , T(values) to T*")
def _assemble(step: OpReader) -> Item:
    if None in step.result_sizes:
        raise step.error(f"its result needs a static shape, unlike {step.result}")
    arrays, tensor = _storage_arrays(step, step.result, may_be_apart=True), _new_tensor(step)
    action = partial(sparse_arrays.assemble, _encoding(step, step.result), tensor)
    return step.translator.host(action, arrays, [tensor])[0]


@op(
    "sparse_tensor.disassemble",
    "%x : T(x) out_lvls ( %levels* : T(levels) ) "
    "out_vals ( %values : T(values) ) -> T* , T =same , T* , T =same",
)
def _disassemble(step: OpReader) -> list[Item]:
    buffers = _storage_arrays(step, step.name("x").type)
    results = [ir.Tensor("array", each.dtype, each.shape) for each in buffers]
    results += [ir.Tensor("length", ir.INDEX, ()) for _ in buffers]
    action = partial(sparse_arrays.disassemble, _encoding(step))
    made: list[Item] = [*step.translator.host(action, [step.tensor("x"), *buffers], results)]
    for number, type in list(enumerate(step.op.types))[len(buffers) : len(results)]:
        element = type.element if isinstance(type, ShapedType) else type
        length = ir.cast(
            results[number][()], element.dtype if isinstance(element, ScalarType) else ir.INDEX
        )
        made[number] = Value.filled(length) if isinstance(type, ShapedType) else length
    return made


@op("sparse_tensor.reinterpret_map", "%x : T(x) to T*")
def _reinterpret(step: OpReader) -> Item:
    source, target = _encoding(step), _encoding(step, step.result)
    kinds = [(*each.format.levels, *["dense"] * len(each.interior)) for each in (source, target)]
    if kinds[0] != kinds[1] or step.tensor("x").dtype is not step.result.element.dtype:
        raise step.error(f"{step.name('x').type} and {step.result} have different levels")
    tensor = _new_tensor(step)
    action = partial(sparse_arrays.reinterpret, source, tensor, target)
    return step.translator.host(action, [step.tensor("x")], [tensor])[0]


@op(
    "sparse_tensor.foreach",
    "in %x ?( init ( %starts* ) ?) : T(x) ?( , T(starts) ?) ?( -> T* ?) do region",
)
def _foreach(step: OpReader) -> list[Item]:
    translator, body, entry = step.translator, step.region(), ir.Var("entry")
    if "order" in step.op.attributes:
        raise step.unsupported("with an order")
    point, values = _entries(step, entry)

    def visit(items: Sequence[control.Item]) -> list[control.Item]:
        return carried(step, translator.run(body, [*point, values.at((entry,)), *items]))

    translator.expect_yield(body, [name.type for name in step.op.names("starts")])
    starts = carried(step, step.items("starts"))
    return list(control.repeat(translator, entry, ir.Range.below(values.shape[0]), starts, visit))


def _entries(step: OpReader, entry: ir.Var) -> tuple[Indices, Value]:
    """The point of an entry, and the values of all. A dense tensor has an entry at every point."""
    translator, value = step.translator, step.tensor("x")
    listed = translator.listed.get(tensor) if (tensor := value.tensor) else None
    if listed is None and value.format is None:
        flat = (ir.product(value.shape),)
        place = regrouping(value.shape, flat, [(range(value.rank), [0])])
        return place((entry,)), value.view(flat, place)
    values = _new_array("values", value.dtype)
    points = ir.Tensor("points", ir.INDEX, (*values.shape, ir.as_index(value.rank)))
    action = partial(sparse_arrays.entries, _encoding(step) if listed is None else None)
    translator.host(
        action, [value if listed is None else translator.constant(listed)], [points, values]
    )
    return tuple(points[entry, axis] for axis in range(value.rank)), Value.of(values)
