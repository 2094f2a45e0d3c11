"""The state of reading one function: its scopes, and the statements written so far."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar, cast

import numpy as np
from pycparser import c_ast

from einloom import ir
from einloom.frontends.c.unit import STEPS, TranslationUnit, descendants
from einloom.frontends.c.values import (
    Cursor,
    Lvalue,
    Member,
    PointerValue,
    StructType,
    Type,
    Value,
    layout,
)
from einloom.ir.interfaces import MemberPath
from einloom.ir.records import record

_Held = TypeVar("_Held", bound=Value)


@record
class TypeName:
    type: Type


# A variable that never changes is just its value.
Meaning = ir.Expr | PointerValue | Lvalue | Cursor | TypeName


@dataclass(eq=False)
class Record:
    """A struct with no memory of its own: each member is a variable, made when it is first used.

    Pointers to it lead into a tensor that is never read or written.
    """

    type: StructType
    origin: Hashable  # the variable or the argument that it is part of
    home: list[ir.Stmt]
    make: Callable[[str, Member], Meaning]
    members: dict[str, Meaning] = field(default_factory=dict)
    # For an array of structs: how far each member moves from one struct to the next.
    spacings: dict[str, ir.Expr] | None = None


@dataclass
class Findings:
    """What a declaration doesn't tell, and a use does. The function is read again after each."""

    changed: set[tuple[StructType, str]] = field(default_factory=set)  # members of arguments
    in_memory: set[Hashable] = field(default_factory=set)  # origins of structs that are indexed
    pointees: dict[MemberPath, StructType] = field(default_factory=dict)  # of a `void *`
    read_first: set[MemberPath] = field(default_factory=set)  # pointers whose old value is needed


class Reread(Exception):
    """There is a new finding."""


class Label(NamedTuple):
    flag: ir.Load  # which a `goto` raises
    depth: int  # the number of loops around it


@dataclass
class Activation:
    """One call, or with no name the file's own scope."""

    name: str = ""
    changing: frozenset[str] = frozenset()  # the names that it assigns to, or takes the address of
    names: ChainMap[str, Meaning] = field(default_factory=ChainMap)
    result: Lvalue | Cursor | None = None
    labels: dict[str, Label] = field(default_factory=dict)  # those ahead, in the open blocks
    returned: ir.Load | None = None  # the flag that a `return` raises
    loops: list[ir.Load] = field(default_factory=list)  # for each, the flag that `continue` raises
    # For each loop None, and for each switch the flag that `break` raises.
    exits: list[ir.Load | None] = field(default_factory=list)


def assigns(node: c_ast.Node) -> bool:
    return any(
        isinstance(each, c_ast.Assignment) or (isinstance(each, c_ast.UnaryOp) and each.op in STEPS)
        for each in descendants(node)
    )


class Context:
    def __init__(self, unit: TranslationUnit, findings: Findings) -> None:
        self.unit, self.findings = unit, findings
        self.frames = [Activation(changing=unit.changing)]
        self.prologue: list[ir.Stmt] = []  # makes the file's constant arrays
        self.tables: dict[ir.Tensor, np.ndarray] = {}  # arrays that nothing has to make
        self.state: set[ir.Tensor] = set()  # those of them that last between calls
        self.statics: dict[c_ast.Node, Meaning] = {}
        self.parameters: list[ir.Tensor | ir.Var] = []
        self.absent: dict[ir.Tensor, ir.Var] = {}  # whether each pointer parameter is null
        self.untyped: dict[ir.Tensor, MemberPath] = {}  # the parameters that are `void *`
        self.empty_arrays: dict[ir.DType, ir.Tensor] = {}  # what null pointers point into
        self.views: dict[
            ir.Tensor, ir.Tensor
        ] = {}  # each has the memory of an array of another type
        self.records: dict[ir.Tensor, Record] = {}
        self.cursors: list[Cursor] = []
        self.jumped: set[ir.Tensor] = set()  # arrays whose allocation a `goto` may have passed
        self.statement: ir.Location | None = None
        self.wants_type = False  # of the expression that is being read, and not its value
        self._bodies: list[list[ir.Stmt]] = [self.prologue]
        self._homes: list[list[ir.Stmt]] = [self.prologue]  # for each, where its variables go

    @property
    def frame(self) -> Activation:
        return self.frames[-1]

    @property
    def home(self) -> list[ir.Stmt]:
        return self._homes[-1]

    def emit(self, *stmts: ir.Stmt) -> None:
        for stmt in stmts:
            is_fixed = isinstance(stmt, ir.Alloc) and not ir.variables_in(*stmt.tensor.shape)
            body = self.home if is_fixed else self._bodies[-1]
            body.append(replace(stmt, location=stmt.location or self.statement))

    def is_open(self, body: list[ir.Stmt]) -> bool:
        return any(body is each for each in self._bodies)

    def root(self, tensor: ir.Tensor) -> ir.Tensor:
        return self.views.get(tensor, tensor)

    def is_visible(self, tensor: ir.Tensor) -> bool:
        if (tensor := self.root(tensor)) in self.records:
            return self.is_open(self.records[tensor].home)
        is_given = tensor in self.parameters or tensor in self.tables
        return is_given or any(ir.Alloc(tensor) in body for body in self._bodies)

    def scalar(self, name: str, type: ir.DType) -> ir.Load:
        tensor = ir.Tensor(name, type, ())
        self.emit(ir.Alloc(tensor))
        return tensor[()]

    def null(self, target: Type) -> PointerValue:
        """It points into an array of no elements, so nothing can be read through it."""
        dtype = layout(target)[0] if target else ir.BOOL
        empty = self.empty_arrays.setdefault(dtype, ir.Tensor("NULL", dtype, (ir.as_index(0),)))
        return PointerValue(Lvalue.of(empty, target), nulled=ir.TRUE)

    def held(self, value: _Held, name: str) -> _Held:
        """The value as it is now, whatever is assigned later."""
        if isinstance(value, PointerValue):
            indices = tuple(self.held(index, name) for index in value.place.start.indices)
            return cast(_Held, replace(value.at(indices), nulled=self.held(value.nulled, name)))
        # A copy of a product could go into a sum unrounded.
        if not isinstance(value, ir.Expr) or not (ir.loads(value) or ir.real_factors(value)):
            return value
        copy = self.scalar(name, value.dtype)
        self.emit(ir.Store(copy, value))
        return cast(_Held, copy)

    def rounded(self, value: _Held, name: str) -> _Held:
        """For a value that passes to another expression, which must not fuse its product."""
        is_product = isinstance(value, ir.Expr) and ir.real_factors(value)
        return self.held(value, name) if is_product else value

    def require(self, condition: ir.Expr, message: str) -> None:
        if condition is not ir.TRUE:
            self.emit(ir.Check(condition, ir.Failure(ir.ArgumentError, message, self.statement)))

    @contextmanager
    def body(
        self, stmts: list[ir.Stmt] | None = None, *, is_scope: bool = True
    ) -> Iterator[list[ir.Stmt]]:
        """Collects what is emitted meanwhile. Unless it is a scope, its variables outlive it."""
        self._bodies.append([] if stmts is None else stmts)
        self._homes.append(self._bodies[-1] if is_scope else self.home)
        try:
            yield self._bodies[-1]
        finally:
            del self._bodies[-1], self._homes[-1]

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.frame.names = self.frame.names.new_child()
        yield
        self.frame.names = self.frame.names.parents

    @contextmanager
    def inside(self, frame: Activation) -> Iterator[None]:
        self.frames.append(frame)
        try:
            yield
        finally:
            self.frames.pop()

    @contextmanager
    def at(self, node: c_ast.Node) -> Iterator[None]:
        """Gives this node's position to an error that has none yet."""
        try:
            yield
        except ir.ParseError as error:
            if error.location:
                raise
            raise type(error)(error.message, self.unit.location(node)) from None
