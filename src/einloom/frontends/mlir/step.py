"""One operation being translated: checked access to its operands, attributes and regions."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, TypeVar

from einloom import ir
from einloom.frontends.mlir.lexer import unsupported
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.syntax import (
    DYNAMIC,
    INDEX,
    BasicBlock,
    Name,
    Operation,
    ScalarType,
    ShapedType,
    plain,
)
from einloom.frontends.mlir.table import OPS
from einloom.frontends.mlir.wrapping import polynomial
from einloom.ir.scalar import provided
from einloom.ops.values import Indices, Shape, Value

if TYPE_CHECKING:
    from einloom.frontends.mlir.translator import Translator

T = TypeVar("T")

# What an SSA value stands for. A string is the environment variable that names a tensor's file.
Item = ir.Expr | Value | MemRef | str


class OpReader:
    def __init__(self, translator: Translator, op: Operation) -> None:
        self.translator, self.op = translator, op

    def error(self, message: str) -> ir.Error:
        return ir.ParseError(f"{self.op.name}: {message}", self.op.location)

    def unsupported(self, what: str) -> ir.Error:
        return unsupported(f"{self.op.name} {what}", self.op.location)

    def name(self, group: str) -> Name:
        if len(names := self.op.names(group)) != 1:
            raise self.error(f"it needs one operand as its {group}, not {len(names)}")
        return names[0]

    def items(self, *groups: str) -> list[Item]:
        return list(map(self.translator.lookup, self.op.names(*groups)))

    def item(self, name: Name, kind: type[T], what: str) -> T:
        if not isinstance(item := self.translator.lookup(name), kind):
            raise self.error(f"{name.text} must be {what}, not of type {name.type}")
        return item

    def scalar(self, group: str, dtype: ir.DType | None = None) -> ir.Expr:
        value = self.item(self.name(group), ir.Expr, "a scalar")
        if dtype not in (None, value.dtype):
            raise self.error(f"{self.name(group).text} is {value.dtype}, where {dtype} is needed")
        return value

    def indices(self, *groups: str) -> Indices:
        for name in self.op.names(*groups):
            if name.type != INDEX:
                raise self.error(f"{name.text} must be an index, not of type {name.type}")
        return tuple(self.item(name, ir.Expr, "an index") for name in self.op.names(*groups))

    def memref(self, group: str) -> MemRef:
        return self.item(self.name(group), MemRef, "a memref")

    def tensor(self, group: str) -> Value:
        return self.item(self.name(group), Value, "a tensor or a vector")

    def array(self, name: Name) -> Value:
        """A tensor, a vector, the present contents of a memref, or a scalar as an array."""
        match self.translator.lookup(name):
            case MemRef() as memref:
                return memref.read()
            case ir.Expr() as scalar:
                return Value.filled(scalar)
        return self.item(name, Value, "an array or a scalar")

    def point(self, group: str, shape: Shape) -> Indices:
        """Indices of an element, checked at run time unless they are sure to be inside."""
        return self.inside(self.indices(group), shape)

    def inside(self, point: Indices, shape: Shape) -> Indices:
        if len(point) != len(shape):
            raise self.error(f"it needs {len(shape)} indices, not {len(point)}")
        bounds = self.translator.bounds
        return tuple(
            whole
            if bounds.within(whole := polynomial(index), size)
            else ir.Checked(index, size, self.out_of_range(f"the index of axis {axis}"))
            for axis, (index, size) in enumerate(zip(point, shape, strict=True))
        )

    def pick(self, group: str, sizes: Shape) -> ir.Expr:
        """The size that an operand numbers."""
        (number,) = self.point(group, (ir.as_index(len(sizes)),))
        if not sizes or (isinstance(number, ir.Checked) and isinstance(number.value, ir.Const)):
            raise self.error(f"its {group} must be below {len(sizes)}")
        return self.chosen(number, sizes)

    def chosen(self, number: ir.Expr, choices: Sequence[ir.Expr]) -> ir.Expr:
        if (half := len(choices) // 2) == 0:
            return choices[0]
        low, high = self.chosen(number, choices[:half]), self.chosen(number - half, choices[half:])
        return ir.if_then_else(ir.less(number, half), low, high)

    def out_of_range(self, what: str) -> ir.Failure:
        return ir.Failure(
            ir.BoundsError, f"{self.op.name}: {what} is out of range", self.op.location
        )

    def attribute(self, name: str, kind: type[T], default: T | None = None) -> T:
        value = plain(self.op.attributes.get(name, default))
        if not isinstance(value, kind):
            raise self.error(
                f"its attribute {name!r} is {'missing' if value is None else 'malformed'}"
            )
        return value

    def choice(self, name: str, choices: Collection[str], default: str | None = None) -> str:
        """An enumeration, which generic syntax may give by number."""
        value = plain(self.op.attributes.get(name, default))
        value = str(value).lower() if isinstance(value, bool) else value
        if isinstance(value, int) and 0 <= value < len(choices):
            return list(choices)[value]
        if not isinstance(value, str) or value not in choices:
            raise self.error(f"its {name} must be one of {', '.join(choices)}, not {value}")
        return value

    def list_of(self, name: str, kind: type[T], default: Sequence[T] | None = None) -> list[T]:
        values = self.attribute(name, list, None if default is None else list(default))
        if not all(isinstance(value, kind) for value in values):
            raise self.error(f"its attribute {name!r} is malformed")
        return values

    def mixed(self, group: str) -> Indices:
        """A list of integers and operands."""
        static, given = self.list_of(f"static_{group}", int), list(self.indices(group))
        if static.count(DYNAMIC) != len(given):
            raise self.error(f"its {group} don't match the operands given for them")
        return tuple(given.pop(0) if each == DYNAMIC else ir.as_index(each) for each in static)

    @property
    def result(self) -> ShapedType:
        if len(self.op.types) != 1 or not isinstance(type := self.op.types[0], ShapedType):
            raise self.error("its result must be one tensor, memref or vector")
        return type

    @property
    def result_sizes(self) -> tuple[int | None, ...]:
        if self.result.shape is None:
            raise self.unsupported("with a result of unknown rank")
        return self.result.shape

    @property
    def result_element(self) -> ScalarType:
        return (
            self.op.types[0]
            if self.op.types and isinstance(self.op.types[0], ScalarType)
            else self.result.element
        )

    def result_shape(self) -> Shape:
        """The result's shape, whose dynamic sizes are operands."""
        given, wanted = list(self.indices("sizes")), self.result_sizes.count(None)
        if len(given) != wanted:
            raise self.error(f"{self.result} needs {wanted} sizes, not {len(given)}")
        size = self.translator.size
        return tuple(size(given.pop(0)) if n is None else ir.as_index(n) for n in self.result_sizes)

    def region(self, number: int = 0) -> BasicBlock:
        if number >= len(self.op.regions):
            raise self.error(f"it needs {number + 1} region{'s' * bool(number)}")
        return self.op.regions[number]

    def evaluate(
        self,
        block: BasicBlock,
        arguments: Sequence[ir.Expr],
        *dtypes: ir.DType,
        only_if: ir.Expr | None = None,
    ) -> list[ir.Expr]:
        """The scalars that a region yields, as expressions with no statement behind them.

        They carry its assertions. A branch, which runs `only_if`, hands them to the region around.
        """
        with self.translator.without_statements() as asserted:
            values = self.translator.run(block, arguments)
        scalars = [value for value in values if isinstance(value, ir.Expr)]
        if len(values) != len(dtypes) or [value.dtype for value in scalars] != list(dtypes):
            given = ", ".join(str(name.type) for name in yielded(block)) or "nothing"
            raise self.error(
                f"its region yields {given}, for results of {', '.join(map(str, dtypes))}"
            )
        if only_if is not None and self.translator.assertions is not None:
            for condition, failure in asserted:
                holds = ir.if_then_else(only_if, condition, ir.TRUE)
                self.translator.assertions.append((holds, failure))
            return scalars
        for condition, failure in reversed(asserted):
            scalars = [provided(condition, value, failure) for value in scalars]
        return scalars


def yielded(block: BasicBlock) -> list[Name]:
    last = block.operations[-1] if block.operations else None
    return last.names() if last and OPS[last.name].terminates else []
