"""Functions that build a sparse argument from triplets, so that a C caller needn't."""

from einloom import ir
from einloom.ops.programs import ProgramBuilder
from einloom.ops.runs import unknown_size
from einloom.ops.sparse_building import Triplets, from_entries
from einloom.ops.values import Value

# The attribute of a function whose export comes with them.
WITH_CONVERTERS = "einloom.from_coo"

NOTE = (
    "It takes a shape, and count entries in any order. Coordinates count from 0, and the values of "
    "those that repeat are added up."
)


def converters_for(func: ir.Func) -> dict[str, ir.Func]:
    """Each by what its name adds to the function's."""
    sparse = [each for each in func.arguments if isinstance(each, ir.Tensor) and each.is_sparse]
    return {
        f"{each.name}_" * (len(sparse) > 1) + "from_coo": _converter(each)
        for each in sparse
        if dict(func.attributes).get(WITH_CONVERTERS)
    }


def _converter(operand: ir.Tensor) -> ir.Func:
    format, count = operand.format, unknown_size("count")
    assert format is not None
    names = ("row", "column") if operand.rank == 2 else [f"axis{n}" for n in range(operand.rank)]
    shape = tuple(unknown_size(f"{name}_extent") for name in names)
    indices = [ir.Tensor(name, ir.INT64, (count,)) for name in names]
    values = ir.Tensor("values", operand.dtype, (count,))
    builder = ProgramBuilder([*shape, count, *indices, values], strict_fp=False)
    for size, block in zip(shape, format.block or (), strict=False):
        builder.require(ir.equal(size % block, 0), f"blocks of {block} don't divide {size.name}")
    faults = [ir.Failure(ir.BoundsError, f"an entry's {name} is out of range") for name in names]
    entries = Triplets.checked(list(map(Value.of, indices)), Value.of(values), shape, faults)
    return builder.finish("triplets", [from_entries(builder, entries, shape, format)])
