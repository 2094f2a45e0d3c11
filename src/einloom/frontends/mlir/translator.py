"""Runs a function's operations symbolically, which builds the program. Calls are inlined."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from einloom import ir, storage
from einloom.frontends.mlir import wrapping
from einloom.frontends.mlir.lexer import unsupported
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.step import Item, OpReader, yielded
from einloom.frontends.mlir.syntax import (
    BasicBlock,
    Name,
    Operation,
    ScalarType,
    ShapedType,
    Type,
    listed,
)
from einloom.frontends.mlir.table import OPS
from einloom.ir import limits, scopes
from einloom.ir.regions import with_tensors
from einloom.ops.programs import ProgramBuilder
from einloom.ops.values import Shape, Value, point_in
from einloom.plan.control import lower_control
from einloom.plan.host_steps import rebind, with_kernels
from einloom.plan.scalar_nests import schedulable

_MAX_DEPTH = 128  # of an expression, beyond which it gets a name where it can


class Translator(ProgramBuilder):
    def __init__(
        self,
        function: Operation,
        symbols: Mapping[str, Operation],
        params: Sequence[ir.Tensor | ir.Var],
        strict_fp: bool,
    ) -> None:
        super().__init__(params, strict_fp)
        self.calls_libraries = False  # a module may be exported, or printed
        self.symbols = symbols
        self.calls = [function]
        self.globals: dict[str, MemRef] = {}
        # What only the sparse dialect needs to know about some tensors.
        self.empty: set[ir.Tensor] = set()
        self.listed: dict[ir.Tensor, storage.SparseTensor] = {}  # by a `sparse<...>` constant
        self.exposed: set[ir.Tensor] = set()  # a memref of their values may be written to
        # Within the body of a structured op: its point, and where each value is not an unstored 0.
        self.point: tuple[ir.Var, ...] | None = None
        self.presence: dict[Name, ir.Expr | None] = {}
        # While a region is read as expressions: what it has asserted, and how each fails.
        self.assertions: list[tuple[ir.Expr, ir.Failure]] | None = None
        self.magnitudes = wrapping.Magnitudes(params)
        self._values: ChainMap[Name, Item] = ChainMap()
        self._current = function
        self._steps = 0
        self._snapshots: dict[ir.Tensor, ir.Tensor] = {}  # of whole parameters

    def location(self) -> ir.Location:
        return self._current.location

    def error(self, message: str) -> ir.Error:
        return ir.ParseError(message, self.location())

    def shape_text(self, shape: Shape) -> str:
        return "x".join(str(size) if isinstance(size, ir.Const) else "?" for size in shape) or "()"

    def require(self, condition: ir.Expr, fault: str) -> None:
        """Sizes that a call makes known were dynamic as written, so they fail as those do."""
        if condition is ir.FALSE and len(self.calls) > 1:
            self.check(condition, ir.ArgumentError, fault)
        else:
            super().require(condition, fault)

    @property
    def in_expression(self) -> bool:
        return self.assertions is not None

    def assert_that(self, condition: ir.Expr, message: str) -> None:
        """One on sizes and scalar arguments is checked with them, so the ops stay in one run."""
        if self.assertions is not None:
            failure = ir.Failure(ir.Error, message, self.location())
            if self.bounds.simplify(condition) is not ir.TRUE:
                self.assertions.append((condition, failure))
                self.checks_unread = True
        elif condition.variables and self._is_first_check(condition):
            self.require(condition, message)
        else:
            self.check(condition, ir.Error, message)

    def _is_first_check(self, condition: ir.Expr) -> bool:
        """Whether nobody could tell if it were checked before the function starts."""
        is_known = self._known_at_call.issuperset(scopes.named_by(condition))
        is_on_data = bool(ir.tensors_in(condition))
        return is_known and not (is_on_data or self.around or any(map(_shows, self.stmts)))

    def fits(self, index: ir.Expr) -> bool:
        """Whether an index of ours is sure to be one of MLIR's too, which wrap."""
        return self.magnitudes.fits(index, self.bounds)

    def arithmetic(self, op: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
        """Adds, subtracts or multiplies indices. The result is affine unless it may wrap."""
        wrapped = ir.prim(op, a, b)
        whole = wrapping.polynomial(wrapped)
        return whole if self.fits(whole) else wrapped

    def let(self, name: str, value: ir.Expr) -> ir.Expr:
        named = super().let(name, value)
        if named is not value and isinstance(named, ir.Var) and named.dtype is ir.INDEX:
            self.magnitudes.bind(named, value, value)
        return named

    def size(self, value: ir.Expr) -> ir.Expr:
        return super().size(value if ir.tensors_in(value) else self._unwrapped(value))

    def bound(self, value: ir.Expr) -> ir.Expr:
        """An index as the start, the end or the step of a loop."""
        if ir.tensors_in(value):
            return self.let("bound", value)
        if value.variables.issubset(self.magnitudes.sizes):
            return self._unwrapped(value)
        whole = wrapping.polynomial(value)
        return whole if self.fits(whole) else value

    def _unwrapped(self, value: ir.Expr) -> ir.Expr:
        """No array has a size that overflows, so such a call is refused."""
        whole = wrapping.polynomial(value)
        # What is learnt of a scalar argument here keeps the loops over the array affine.
        tells = self.stmts is self._outermost and not whole.variables.isdisjoint(self.params)
        if tells or not self.fits(whole):
            self.require(test := wrapping.is_roomy(whole), f"the size {whole} is too large")
            if test in self.requires:
                self.magnitudes.assume_roomy(whole)
        return whole

    def finish(self, name: str, returned: Sequence[Value]) -> ir.Func:
        for size in self.magnitudes.sizes if self.magnitudes.needs_usual_sizes else ():
            self.require(ir.less(size, wrapping.LONGEST_AXIS), f"the size {size} is too large")
        func = self._without_snapshots(super().finish(name, returned))
        # Cutting for the host, and finding nests of scalar work, both need plain statements.
        lowered = lower_control(func)
        final = schedulable(with_kernels(lowered))
        return func if final == lowered else final

    def _without_snapshots(self, func: ir.Func) -> ir.Func:
        """Structured ops alone write their parameters last, so can read them with no copy."""
        if not (self._snapshots and isinstance(body := func.body, ir.Region)):
            return func
        kept = {*func.results, *(value for _, value in body.updates)}
        idle = {copy: source for copy, source in self._snapshots.items() if copy not in kept}
        ops = (with_tensors(op, idle) for op in body.ops if op.outs[0].tensor not in idle)
        return replace(func, body=replace(body, ops=tuple(ops)))

    def lookup(self, name: Name) -> Item:
        if (item := self._values.get(name)) is None:
            raise self.error(f"{name.text} is defined outside this function")
        if self.exposed and isinstance(item, Value) and item.tensor in self.exposed:
            self.end_run()  # no kernel may both write the values and read the tensor
            self.host(rebind, [])
        return item

    def define(self, name: Name, item: Item) -> None:
        item = self.conformed(item, name.type)
        if isinstance(item, ir.Expr) and item.depth > _MAX_DEPTH:
            if self.in_expression:
                limits.EXPRESSION_DEPTH.check(item.depth, "this body", self.location())
            else:
                item = self.let(identifier(name), item)
        self._values[name] = item

    def conformed(self, item: Item, type: Type) -> Item:
        """The item, checked against its declared type, and stored as that says."""
        match item, type:
            case str() | MemRef(), str():  # a pointer, to a file's name or a generator's state
                return item
            case ir.Expr(), ScalarType() if item.dtype is type.dtype:
                return item
            case (MemRef(), ShapedType("memref")) | (Value(), ShapedType("tensor" | "vector")):
                assert isinstance(type, ShapedType) and isinstance(item, MemRef | Value)
                rank = len(item.shape if type.shape is None else type.shape)
                if item.dtype is type.element.dtype and rank == len(item.shape):
                    return self._shaped_as(item, type)
        raise self.error(f"{self._current.name}: {self._describe(item)} can't have type {type}")

    def _describe(self, item: Item) -> str:
        if isinstance(item, Value | MemRef):
            return f"an array of {item.dtype} and shape {self.shape_text(item.shape)}"
        return "a file name" if isinstance(item, str) else f"a scalar of {item.dtype}"

    def _shaped_as(self, item: Value | MemRef, type: ShapedType) -> Item:
        fault = f"{self._current.name}: {self._describe(item)} can't have type {type}"
        for size, declared in zip(item.shape, type.shape or (), strict=False):
            if declared is not None:
                self.require(ir.equal(size, declared), fault)
        if isinstance(item, MemRef):
            return item
        blocks = type.format.block if type.format else None
        for size, block in zip(item.shape, blocks or (), strict=False):
            self.require(
                ir.equal(size % block, 0), f"blocks of {block} don't divide a size of {type}"
            )
        if item.format == type.format and (type.format is None or item.tensor):
            return item
        return self.converted(item, type.format)

    def converted(self, value: Value, format: ir.Format | None) -> Value:
        """A constant is put into its format once, here. One that lists zeros keeps them."""
        data = self.listed.get(tensor) if (tensor := value.tensor) else None
        data = self.data_of(value) if data is None else data
        if format is None or data is None:
            return self.store(value, format, "convert")
        try:
            return self.constant(storage.convert(data, format))
        except ir.Error as error:
            raise type(error)(error.message, self.location()) from None

    def uninitialised(self, type: ShapedType, shape: Shape) -> Value:
        """Zeros, none of them stored if the type is sparse."""
        zero = ir.const(0, type.element.dtype)
        if type.format is None:
            return Value.filled(zero, shape)
        point, tensor = point_in(shape), ir.Tensor("empty", zero.dtype, shape, type.format)
        self.empty.add(tensor)
        axes = tuple(map(ir.Axis, point, shape))
        return self.emit("empty", axes, zero, ir.Output(tensor, point), ir.FALSE)

    def start(self, out: Value) -> Value:
        """An output as the builder of structured ops takes it."""
        if out.format and out.tensor in self.empty:
            return replace(Value.filled(ir.const(0, out.dtype), out.shape), format=out.format)
        return out

    @contextmanager
    def over(self, extents: Mapping[Any, ir.Expr]) -> Iterator[None]:
        """Lets indices be proved in range, for the points of an op."""
        outside = self.bounds
        for var, extent in extents.items():
            self.bounds = self.bounds.bind(var, 0, extent)
            self.magnitudes.bind(var, ir.as_index(0), extent - 1)
        yield
        self.bounds = outside

    def snapshot(self, value: Value) -> Value:
        """A copy, which later writes to a memref leave alone."""
        copy = self.store(value, value.format)
        if copy.tensor and value.tensor and value.tensor in self.params and not value.format:
            self._snapshots[copy.tensor] = value.tensor
        return copy

    @contextmanager
    def without_statements(self) -> Iterator[list[tuple[ir.Expr, ir.Failure]]]:
        outside, self.assertions = self.assertions, []
        yield self.assertions
        self.assertions = outside

    def run(self, block: BasicBlock, arguments: Sequence[Item]) -> list[Item]:
        """Translates a region, and gives what its terminator passes on."""
        owner = self._current
        limits.NESTING.check(len(self._values.maps), "this region or call", owner.location)
        if len(arguments) != len(block.arguments):
            counts = f"{len(arguments)} arguments, not {len(block.arguments)}"
            raise self.error(f"{owner.name}: its region needs {counts}")
        self._values = self._values.new_child()
        for name, item in zip(block.arguments, arguments, strict=True):
            self.define(name, item)
        for op in block.operations:
            self._current = op
            if not (op is block.operations[-1] and OPS[op.name].terminates):
                self._translate(op)
        results = list(map(self.lookup, yielded(block)))
        self._values, self._current = self._values.parents, owner
        return results

    def expect_yield(self, block: BasicBlock, types: Sequence[Type]) -> None:
        if (given := [name.type for name in yielded(block)]) != list(types):
            location = block.operations[-1].location if block.operations else self.location()
            raise ir.ParseError(
                f"this gives ({listed(given)}), where ({listed(types)}) is needed", location
            )

    def _translate(self, op: Operation) -> None:
        self._steps += 1
        if self._steps > limits.INLINED_OPERATIONS.most:
            raise limits.INLINED_OPERATIONS.error("this function", self.calls[0].location)
        row = OPS[op.name]
        if row.meaning is None:
            raise self.error(f"{op.name} can't stand here")
        if self.in_expression and not (
            row.pure and all(isinstance(t, ScalarType) for t in op.types)
        ):
            raise unsupported(f"{op.name} in the body of a structured op", op.location)
        made: Any = row.meaning(OpReader(self, op))
        items = made if isinstance(made, list) else [] if made is None else [made]
        if len(items) != len(op.results):
            raise self.error(f"{op.name} gives {len(items)} results here, not {len(op.results)}")
        for name, item in zip(op.results, items, strict=True):
            self.define(name, item)


def _shows(stmt: ir.Stmt) -> bool:
    """Whether a caller may be able to tell that it has run."""
    return not (isinstance(stmt, ir.Let) or scopes.is_procedure(stmt))


def identifier(name: Name) -> str:
    text = re.sub(r"\W", "_", name.text[1:])
    return text if text[:1].isalpha() else f"v{text}"
