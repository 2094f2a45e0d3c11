"""The state of reading one function: its scopes, and the statements written so far."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

import numpy as np
from pycparser import c_ast

from einloom import ir
from einloom.frontends.c.unit import TranslationUnit, descendants
from einloom.frontends.c.values import Cursor, Lvalue, PointerValue, Type, Value, layout

_Held = TypeVar("_Held", bound=Value)

STEPS = {"++": "+", "--": "-", "p++": "+", "p--": "-"}


@dataclass(frozen=True)
class TypeName:
    type: Type


# A variable that never changes is just its value.
Meaning = ir.Expr | PointerValue | Lvalue | Cursor | TypeName


@dataclass
class Activation:
    """One call, or with no name the file's own scope."""

    name: str = ""
    changing: frozenset[str] = frozenset()  # the names that it assigns to, or takes the address of
    names: ChainMap[str, Meaning] = field(default_factory=ChainMap)
    result: ir.Load | None = None
    labels: dict[str, list[c_ast.Node]] = field(default_factory=dict)  # what a `goto` would run
    returned: ir.Load | None = None  # the flag that a `return` raises
    loops: list[ir.Load] = field(default_factory=list)  # for each, the flag that `continue` raises
    # For each loop None, and for each switch the flag that `break` raises.
    exits: list[ir.Load | None] = field(default_factory=list)


def assigns(node: c_ast.Node) -> bool:
    return any(
        isinstance(each, c_ast.Assignment) or (isinstance(each, c_ast.UnaryOp) and each.op in STEPS)
        for each in descendants(node)
    )


def changing_names(body: c_ast.Node) -> frozenset[str]:
    changed = [node.lvalue for node in descendants(body) if isinstance(node, c_ast.Assignment)]
    changed += [
        node.expr
        for node in descendants(body)
        if isinstance(node, c_ast.UnaryOp) and node.op in ("&", *STEPS)
    ]
    return frozenset(node.name for node in changed if isinstance(node, c_ast.ID))


class Context:
    def __init__(self, unit: TranslationUnit) -> None:
        self.unit = unit
        self.frames = [Activation()]
        self.prologue: list[ir.Stmt] = []  # makes the file's constant arrays
        self.tables: dict[ir.Tensor, np.ndarray] = {}  # constant arrays that nothing has to make
        self.parameters: list[ir.Tensor | ir.Var] = []
        self.absent: dict[ir.Tensor, ir.Var] = {}  # whether each pointer parameter is null
        self.empty_arrays: dict[ir.DType, ir.Tensor] = {}  # what null pointers point into
        self.statement: ir.Location | None = None
        self._bodies: list[list[ir.Stmt]] = [self.prologue]

    @property
    def frame(self) -> Activation:
        return self.frames[-1]

    def emit(self, *stmts: ir.Stmt) -> None:
        self._bodies[-1] += [replace(s, location=s.location or self.statement) for s in stmts]

    def is_visible(self, tensor: ir.Tensor) -> bool:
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
        if value is None or not (ir.loads(value) or ir.real_factors(value)):
            return value
        copy = self.scalar(name, value.dtype)
        self.emit(ir.Store(copy, value))
        return cast(_Held, copy)

    def rounded(self, value: _Held, name: str) -> _Held:
        """For a value that passes to another expression, which must not fuse its product."""
        is_product = isinstance(value, ir.Expr) and ir.real_factors(value)
        return self.held(value, name) if is_product else value

    @contextmanager
    def body(self, stmts: list[ir.Stmt] | None = None) -> Iterator[list[ir.Stmt]]:
        """Collects what is emitted meanwhile."""
        self._bodies.append([] if stmts is None else stmts)
        yield self._bodies[-1]
        self._bodies.pop()

    @contextmanager
    def scope(self) -> Iterator[None]:
        self.frame.names = self.frame.names.new_child()
        yield
        self.frame.names = self.frame.names.parents

    @contextmanager
    def inside(self, frame: Activation) -> Iterator[None]:
        self.frames.append(frame)
        yield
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
