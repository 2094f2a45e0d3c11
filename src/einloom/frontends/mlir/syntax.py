"""A program as it was read: types, affine maps, values and operations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from einloom import ir
from einloom.ir.records import record


@record
class ScalarType:
    name: str
    dtype: ir.DType

    def __str__(self) -> str:
        return self.name


@record
class Encoding:
    format: ir.Format  # a width is None where the text gives none
    # The axes that are cut into blocks, in the order that a block's elements are listed in.
    interior: tuple[int, ...]
    apart: bool  # singleton levels show an array each, rather than one array of points

    @property
    def group(self) -> int | None:
        """The m of a last level that is n:m, which MLIR counts as two levels."""
        ratio = self.format.tree[-1].traits.ratio
        return ratio[1] if ratio else None

    @property
    def batches(self) -> int:
        """How many levels are batches, each of which is an axis of every array."""
        return sum(level.traits.is_leading for level in self.format.tree)

    def __str__(self) -> str:
        return self.format.name if self.format.name and not self.interior else repr(self.format)


@record
class ShapedType:
    kind: str  # tensor, memref or vector
    shape: tuple[int | None, ...] | None  # None when even the rank is unknown
    element: ScalarType
    encoding: Encoding | None = None

    @property
    def format(self) -> ir.Format | None:
        """Widths are 32 bits, as SciPy's are, unless the text or the shape asks for more."""
        is_huge = any(size and size > 2**31 for size in self.shape or ())
        return (
            self.encoding.format.with_widths(32, 64 if is_huge else 32) if self.encoding else None
        )

    def __str__(self) -> str:
        sizes = ["*"] if self.shape is None else ["?" if n is None else n for n in self.shape]
        encoding = f", {self.encoding}" if self.encoding else ""
        return f"{self.kind}<{''.join(f'{size}x' for size in sizes)}{self.element}{encoding}>"


@record
class FunctionType:
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({listed(self.inputs)}) -> ({listed(self.results)})"


# A string is a type of another dialect, such as `!llvm.ptr`.
Type = ScalarType | ShapedType | FunctionType | str

INDEX, I1 = ScalarType("index", ir.INDEX), ScalarType("i1", ir.BOOL)
DYNAMIC = -(2**63)  # in a list of integers, the place of an operand


def listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items))


class Typed(NamedTuple):
    """A constant: an array of the type's shape, one scalar for all of it, or a SparseTensor."""

    data: Any
    type: ScalarType | ShapedType


def plain(attribute: Any) -> Any:
    """With typed integers, and arrays of them, as Python's."""
    if isinstance(attribute, list):
        return list(map(plain, attribute))
    if not isinstance(attribute, Typed) or not hasattr(attribute.data, "tolist"):
        return attribute
    shape = attribute.type.shape if isinstance(attribute.type, ShapedType) else None
    if shape and len(shape) == 1 and attribute.data.ndim == 0:
        return [attribute.data.item()] * min(shape[0] or 0, 2 * ir.Tensor.MAX_RANK)
    return attribute.data.tolist()


@record
class AffineMap:
    """An integer set is one too, whose results are conditions."""

    inputs: tuple[ir.Var, ...]  # the dimensions, and then the symbols
    results: tuple[ir.Expr, ...]

    def __call__(self, point: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
        return tuple(map(ir.substituter(dict(zip(self.inputs, point, strict=True))), self.results))


@dataclass(eq=False)
class Name:
    """An SSA value."""

    text: str
    type: Type


class Use(NamedTuple):
    name: Name
    position: int


@dataclass(eq=False)
class BasicBlock:
    """A region. It has one block, which holds no operation if the region is empty."""

    arguments: list[Name]
    operations: list[Operation]


@dataclass(eq=False)
class Operation:
    name: str
    location: ir.Location
    operands: dict[str, list[Use]] = field(default_factory=dict)
    attributes: dict[str, Any] = field(default_factory=dict)
    regions: list[BasicBlock] = field(default_factory=list)
    types: list[Type] = field(default_factory=list)
    results: list[Name] = field(default_factory=list)

    def names(self, *groups: str) -> list[Name]:
        """The operands in these groups, or all of them."""
        return [use.name for g in groups or self.operands for use in self.operands.get(g, ())]


def yielding(names: Sequence[Name], location: ir.Location) -> Operation:
    """A terminator, for a region that the text only implies."""
    return Operation("scf.yield", location, {"values": [Use(name, 0) for name in names]})
