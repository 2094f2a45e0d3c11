"""The loops of an op: their extents come from the operands, which must then agree with them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from einloom import ir
from einloom.ir.index import split_terms
from einloom.ops.builder import Builder
from einloom.ops.values import ZERO, IndexMap, Indices, Value

Extents = Mapping[ir.Expr, ir.Expr]


class MappedOperand(NamedTuple):
    label: str  # such as "input 0"
    value: Value
    at: Indices


def identity(point: Indices) -> Indices:
    return point


def picking(loops: Sequence[int]) -> IndexMap:
    """The map whose indices are these loops, in this order."""
    return lambda point: tuple(point[loop] for loop in loops)


def without(dropped: Sequence[int]) -> IndexMap:
    """The map of a reduction's output, or of a broadcast's input."""
    return lambda point: tuple(index for loop, index in enumerate(point) if loop not in dropped)


def infer_extents(
    builder: Builder, name: str, point: Sequence[ir.Var], operands: Sequence[MappedOperand]
) -> Extents:
    """A loop runs along each axis that it indexes alone. Any other index has to stay in range."""
    for label, value, at in operands:
        if len(at) != value.rank:
            raise builder.error(
                f"{name}: {label} has {value.rank} dimensions, and its map gives {len(at)} indices"
            )
    extents: Extents = {var: _extent(builder, name, var, operands) for var in point}
    is_empty = ir.any_of(ir.less(extent, 1) for extent in extents.values())
    for label, value, at in operands:
        for axis, (index, size) in enumerate(zip(at, value.shape, strict=True)):
            if index in extents:
                continue
            span = _span(index, extents)
            if span is None:
                raise builder.error(f"{name}: the index {index} of {label} is not affine")
            inside = ir.all_of([ir.less(-1, span[0]), ir.less(span[1], size)])
            builder.require(
                ir.any_of([is_empty, inside]),
                f"{name}: the index {index} leaves axis {axis} of {label}, "
                f"whose shape is {builder.shape_text(value.shape)}",
            )
    return extents


def _extent(builder: Builder, name: str, var: ir.Var, operands: Sequence[MappedOperand]) -> ir.Expr:
    bounding = [
        (size, operand, axis)
        for operand in operands
        for axis, (index, size) in enumerate(zip(operand.at, operand.value.shape, strict=True))
        if index is var
    ]
    if not bounding:
        raise builder.error(
            f"{name}: no operand bounds the loop {var}\n"
            "  some indexing map must have it alone as an index"
        )
    # A constant says the most. Next comes a sparse operand's own size, for loops to follow it.
    bounding.sort(key=lambda each: (bool(each[0].variables), each[1].value.format is None))

    def describe(operand: MappedOperand, axis: int) -> str:
        return f"axis {axis} of {operand.label}, shaped {builder.shape_text(operand.value.shape)}"

    extent, first, first_axis = bounding[0]
    for size, operand, axis in bounding[1:]:
        both = f"{describe(first, first_axis)}, and {describe(operand, axis)}"
        builder.require(ir.equal(size, extent), f"{name}: sizes disagree between {both}")
    return extent


def _span(index: ir.Expr, extents: Extents) -> tuple[ir.Expr, ir.Expr] | None:
    """Bounds on an affine index, both inclusive, for loops that aren't empty."""
    if index.variables.isdisjoint(extents):
        return index, index
    match index:
        case ir.Var():
            return ZERO, extents[index] - 1
        case ir.Linear():
            terms, offset = split_terms(index)
            low = high = ir.as_index(offset)
            for atom, weight in terms:
                if (span := _span(atom, extents)) is None:
                    return None
                least, most = span if weight > 0 else span[::-1]
                low, high = low + least * weight, high + most * weight
            return low, high
        case ir.Prim("floordiv" | "mod" as op, (inner, ir.Const(divisor))) if divisor > 0:
            if (span := _span(inner, extents)) is None:
                return None
            low, high = span
            if op == "floordiv":
                return low // divisor, high // divisor
            wraps = ir.less(low // divisor, high // divisor)
            top = ir.select(wraps, ir.as_index(divisor - 1), high % divisor)
            return ir.select(wraps, ZERO, low % divisor), top
    return None
