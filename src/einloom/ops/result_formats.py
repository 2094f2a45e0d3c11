"""How a sparse value is stored when nobody says: like its first sparse operand, where that fits."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from einloom import ir
from einloom.ir.formats import WIDTH_TYPES

Exprs = tuple[ir.Expr, ...]
Holds = Callable[[ir.Expr], bool]


def viewed(
    format: ir.Format, shape: Exprs, indices: Exprs, new_shape: Exprs, point: Exprs
) -> ir.Format | None:
    """The format of a view that reads `indices` at `point`. A transposed CSR matrix is CSC."""
    moved = [point.index(index) for index in indices if index in point]
    is_permutation = sorted(moved) == list(range(len(point))) and len(moved) == len(shape)
    if not is_permutation or tuple(new_shape[axis] for axis in moved) != shape:
        return with_rank(replace(format.unstructured(), block=None), len(point))
    # A list of coordinates is sorted row by row, whichever way it is turned.
    order = format.order if format.has_repeats else [moved[a] for a in format.order]
    block = format.block and tuple(format.block[moved.index(axis)] for axis in range(len(point)))
    return replace(format, order=tuple(order), block=block)


def with_rank(format: ir.Format, rank: int) -> ir.Format | None:
    """The format itself, or its closest relative of another rank."""
    if rank == 0:
        return None
    if rank == len(format.levels):
        return format
    has_rows = rank == 2 and format.grid[0].is_full
    name = "coo" if format.has_repeats else "csr" if has_rows else "csf"
    return replace(ir.as_format(name, rank), pos_bits=format.pos_bits, crd_bits=format.crd_bits)


def inherited(operands: Sequence[ir.Format], shape: Exprs, holds: Holds) -> ir.Format:
    """The format of a sparse result, with the widest of its operands' widths."""
    format = with_rank(operands[0], len(shape))
    assert format is not None
    return replace(
        format,
        pos_bits=max(each.pos_type.bits for each in operands),
        crd_bits=coordinate_bits(shape, max(each.crd_bits or 32 for each in operands), holds),
    )


def without_padding(format: ir.Format) -> ir.Format:
    """A format that can hold any pattern exactly; blocks and a dense last level fill it out."""
    format = format.unstructured()
    last = "compressed" if format.grid[-1].is_full else format.levels[-1]
    return replace(format, levels=(*format.levels[:-1], last), block=None)


def holding(format: ir.Format, shape: Exprs, at: Exprs, where: ir.Expr) -> ir.Format:
    """A structured format stays only for entries that lie within patterns of that structure."""
    if not format.has_padding:
        return format

    def is_within(condition: ir.Expr) -> bool:
        match condition:
            case ir.Stored(ir.Tensor(format=ir.Format(levels=levels)), path):
                return levels == format.levels and path == format.path(at, shape)
            case ir.Prim("and", parts):
                return any(map(is_within, parts))
            case ir.Prim("or", parts):  # only a union of diagonals is no larger than its parts
                return format.is_skewed and all(map(is_within, parts))
        return False

    return format if is_within(where) else format.unstructured()


def same_layout(a: ir.Format, b: ir.Format) -> bool:
    return (a.levels, a.order, a.block) == (b.levels, b.order, b.block)


def coordinate_bits(shape: Exprs, least: int, holds: Holds) -> int:
    """The first width from `least` up that is sure to hold each coordinate."""
    for bits, type in WIDTH_TYPES.items():
        capacity = 1 << bits - (type.kind == "int")
        if least <= bits < 64 and all(holds(ir.less(size - 1, capacity)) for size in shape):
            return bits
    return 64
