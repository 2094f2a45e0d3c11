"""C's types and values. A number is an `ir.Expr`, and an arithmetic type is an `ir.DType`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from einloom import analysis, ir
from einloom.ir.interfaces import MemberPath
from einloom.ir.records import record

BYTE = ir.dtype("uint8")


@record
class ArrayType:
    element: Type
    count: ir.Expr | None


@record
class PointerType:
    target: Type


@record
class Member:
    type: Type
    offset: int | None  # in bytes, if those before it have known sizes
    fault: ir.ParseError | None = None  # why it can't be used


@dataclass(eq=False)
class StructType:
    """Or a union. To a pointer it is an array of `unit`s."""

    name: str
    is_union: bool
    members: dict[str, Member] = field(default_factory=dict)
    size: int | None = None
    alignment: int = 1
    is_plain: bool = False  # it holds only numbers, so it can lie in an array's memory
    unit: ir.DType = BYTE

    def member(self, name: str) -> Member:
        if name not in self.members:
            missing = f"has no member {name}" if self.members else "is not defined in this file"
            raise ir.ParseError(f"{self.name} {missing}")
        if fault := self.members[name].fault:
            raise ir.ParseError(fault.message)
        return self.members[name]


Type = ir.DType | ArrayType | PointerType | StructType | None  # None is void


@record
class Lvalue:
    """An object of some `type` that starts at one element of a tensor.

    The indices count only through the offset that they add up to: any may overrun its axis.
    """

    start: ir.Load
    type: Type

    @staticmethod
    def of(tensor: ir.Tensor, type: Type) -> Lvalue:
        return Lvalue(tensor[(0,) * tensor.rank], type)

    @property
    def element(self) -> ir.Load:
        tensor = self.start.tensor
        if self.type is not tensor.dtype:
            raise ir.ParseError(f"{tensor.name} holds {tensor.dtype}, and is used as another type")
        return self.start


@record
class PointerValue:
    """The value of a pointer. Which tensor it points into is always known."""

    place: Lvalue
    nulled: ir.Expr = ir.FALSE  # whether the function has put a null pointer in its place
    absent: ir.Expr = ir.FALSE  # whether the caller gave a null pointer for its tensor

    @property
    def is_null(self) -> ir.Expr:
        return ir.any_of([self.nulled, self.absent])

    @property
    def has_no_array(self) -> bool:
        """Whether nothing but a null pointer has been put in it."""
        return self.nulled is not ir.FALSE and self.tensor.shape == (ir.as_index(0),)

    @property
    def tensor(self) -> ir.Tensor:
        return self.place.start.tensor

    @property
    def offset(self) -> ir.Expr:
        return analysis.offset(self.place.start)

    @property
    def step(self) -> ir.Expr:
        """How many of the tensor's elements it moves by."""
        dtype, extents = layout(self.place.type)
        if dtype.size != self.tensor.dtype.size:
            raise ir.ParseError(f"{self.tensor.name} holds {self.tensor.dtype}, not {dtype}")
        return ir.product(extents)

    def moved(self, count: ir.Expr) -> PointerValue:
        tensor, step, indices = self.tensor, self.step, list(self.place.start.indices)
        if ir.constant(count) == 0:
            return self
        if not tensor.rank:
            raise ir.ParseError(f"{tensor.name} is not an array")
        axis = tensor.rank - 1 - len(layout(self.place.type)[1])
        if axis >= 0 and tensor.steps[axis] is step:
            indices[axis] += count
        else:
            indices[-1] += count * step
        return self.at(tuple(indices))

    def at(self, indices: tuple[ir.Expr, ...]) -> PointerValue:
        return replace(self, place=replace(self.place, start=self.tensor[indices]))

    def at_offset(self, offset: ir.Expr) -> PointerValue:
        rank = self.tensor.rank
        return self.at((*[ir.as_index(0)] * (rank - 1), offset)[:rank])

    def to(self, type: Type) -> PointerValue:
        return replace(self, place=replace(self.place, type=type))


@dataclass(eq=False)
class Cursor:
    """A pointer variable that changes, and what the statements read so far may have done to it."""

    name: str
    target: Type
    offset: ir.Load
    home: list[ir.Stmt]  # the body that declares it
    tensors: list[ir.Tensor] = field(default_factory=list)
    which: ir.Load | None = None  # its tensor's place among those, once there are several
    tensor: ir.Tensor | None = None  # its tensor, where that is known
    has_moved: bool = False  # from the start of a tensor
    nulled: ir.Load | None = None  # whether it is null, once it has been given a null pointer
    # For one that is older than the call, the bodies that set it. Elsewhere its value is unknown.
    set_in: list[list[ir.Stmt]] | None = None
    path: MemberPath | None = None  # for a member of an argument
    is_shared: bool = False  # a member or a global, which a callee can move too


@record
class StructValue:
    """A struct as a whole. It is copied as soon as it is assigned, passed or returned."""

    place: Lvalue


Value = ir.Expr | PointerValue | StructValue | None  # None is what a void function gives


def layout(type: Type) -> tuple[ir.DType, tuple[ir.Expr, ...]]:
    """The element type and the extents of an array; a number has no extents."""
    match type:
        case ir.DType():
            return type, ()
        case ArrayType(element, ir.Expr() as count):
            dtype, extents = layout(element)
            return dtype, (count, *extents)
        case StructType(size=size, unit=unit):
            return unit, (ir.as_index((size or 1) // unit.size),)
        case PointerType():
            raise ir.ParseError("pointers to pointers, and arrays of them, are not supported")
    raise ir.ParseError("the size of this type is not known")


def element_type(type: Type) -> Type:
    """What an array of any rank is made of."""
    return element_type(type.element) if isinstance(type, ArrayType) else type


def is_plain(type: Type) -> bool:
    element = element_type(type)
    return element.is_plain if isinstance(element, StructType) else isinstance(element, ir.DType)


def size_of(type: Type) -> ir.Expr:
    match type:
        case PointerType():
            return ir.as_index(8)
        case ArrayType(element, ir.Expr() as count):
            return count * size_of(element)
        case StructType(size=None):
            raise ir.ParseError(f"the size of {type.name} is not known")
    dtype, extents = layout(type)
    return ir.product(extents) * dtype.size


def number(value: Value) -> ir.Expr:
    if not isinstance(value, ir.Expr):
        what = "a struct" if isinstance(value, StructValue) else "a pointer" if value else "void"
        raise ir.ParseError(f"expected a number, not {what}")
    return value


def address(value: Value) -> PointerValue:
    if not isinstance(value, PointerValue):
        raise ir.ParseError("expected an array, or a pointer into one")
    return value


def is_null_constant(value: Value) -> bool:
    if isinstance(value, PointerValue):
        return value.nulled is ir.TRUE
    return isinstance(value, ir.Expr) and not value.dtype.is_inexact and ir.is_zero(value)


def integer(value: Value) -> ir.Expr:
    whole = number(value)
    if whole.dtype.is_inexact:
        raise ir.ParseError(f"expected an integer, not a {whole.dtype}")
    return whole


def as_index(value: Value) -> ir.Expr:
    return ir.cast(integer(value), ir.INDEX)
