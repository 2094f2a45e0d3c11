"""Variables: a function's own, and those that last between calls."""

from abc import ABC
from collections.abc import Sequence
from functools import partial

import numpy as np
from pycparser import c_ast

from einloom import ir
from einloom.frontends.c import library
from einloom.frontends.c.context import Meaning, Record, TypeName
from einloom.frontends.c.initialisers import FirstValue, Initialisers, within
from einloom.frontends.c.members import tensor_for
from einloom.frontends.c.unit import names_in
from einloom.frontends.c.values import (
    BYTE,
    ArrayType,
    Lvalue,
    Member,
    PointerType,
    PointerValue,
    StructType,
    StructValue,
    Type,
    Value,
    as_index,
    is_plain,
    layout,
    size_of,
)

ALLOCATORS = {"malloc": 1, "alloca": 1, "calloc": 2, "aligned_alloc": 2}


class Declarations(Initialisers, ABC):
    def lookup(self, name: str) -> Meaning:
        file = self.frames[0]
        for names in (self.frame.names, file.names):
            if name in names:
                return names[name]
        if name in self.unit.declarations:
            node = self.unit.declarations[name]
            if sum(frame is file for frame in self.frames) > len(self.unit.declarations):
                raise ir.ParseError(f"{name} is defined in terms of itself")
            with self.inside(file), self.body(self.prologue):
                self.declare(node)
            if name in file.names:
                return file.names[name]
        if name in library.TYPEDEFS:
            return TypeName(library.TYPEDEFS[name])
        if name in library.CONSTANTS:
            return library.CONSTANTS[name]
        if name in self.unit.functions:
            raise ir.ParseError("pointers to functions are not supported")
        raise self.unit.faults.get(name) or ir.ParseError(f"{name} is not declared")

    def declare(self, node: c_ast.Node) -> None:
        with self.at(node):
            if isinstance(node, c_ast.Typedef):
                self.frame.names[node.name] = TypeName(type := self.type(node.type))
                if isinstance(type, StructType) and " " not in type.name:
                    type.name = node.name
            elif not isinstance(node, c_ast.Decl):
                self.type(node)
            elif node.name is None:
                self.type(node.type)
            elif not isinstance(node.type, c_ast.FuncDecl):
                self._declare_variable(node, self.type(node.type))

    def bind(self, name: str, type: Type, value: Value) -> None:
        """Declares a number, a pointer or a struct, perhaps with its first value."""
        value = value and self.converted(value, type)
        if not (value is None or isinstance(value, StructValue) or name in self.frame.changing):
            self.frame.names[name] = self.held(value, name)
            return
        self.frame.names[name] = variable = self.variable(name, type)
        if value is not None:
            self.assign(variable, value)

    def _declare_variable(self, node: c_ast.Decl, type: Type) -> None:
        name, init = node.name, node.init
        uses_itself = init and name in names_in(init)  # its scope has begun, as for `sizeof`
        if type is None:
            raise ir.ParseError(f"{name} can't be void")
        if "extern" in node.storage and not init:
            self.frame.names[name] = self._external(node)
        elif self.frame is self.frames[0] or "static" in node.storage:
            self._declare_lasting(node, type)
        elif isinstance(type, PointerType) and (memory := self._allocation(name, type, init)):
            self.bind(name, type, memory)
        elif isinstance(type, ArrayType) or isinstance(init, c_ast.InitList) or uses_itself:
            self._declare_listed(node, type)
        else:
            self.bind(name, type, init and self.value(init))

    def _external(self, node: c_ast.Decl) -> Meaning:
        if self.unit.declarations.get(node.name, node) is node:
            raise ir.ParseError(f"{node.name} is not defined in this file")
        with self.inside(self.frames[0]):
            return self.lookup(node.name)

    def _declare_listed(self, node: c_ast.Decl, declared: Type) -> None:
        name, (type, entries) = node.name, self.entries(declared, node.init)
        items = [item for _, item in entries]
        is_long = any(isinstance(item, np.ndarray) for item in items)
        is_fixed = len(items) == 1 or self.frame is self.frames[0] or "static" in node.storage
        if "const" in node.quals and is_long and is_fixed and is_plain(type):
            self.frame.names[name] = self.table(name, type, entries)
            return
        self.frame.names[name] = variable = self.variable(name, type)
        if node.init:
            self.initialise(variable, entries)

    def _declare_lasting(self, node: c_ast.Decl, type: Type) -> None:
        """One that nothing changes is declared as a local variable is."""
        name, init = node.name, node.init
        is_aggregate = isinstance(type, ArrayType | StructType)
        if is_aggregate and "const" in node.quals and init:
            self._declare_listed(node, type)
        elif is_aggregate or name in self.frame.changing or isinstance(init, c_ast.InitList):
            if node not in self.statics:
                self.statics[node] = self._lasting(node, (name,), *self.entries(type, init))
            self.frame.names[name] = self.statics[node]
        else:
            self.bind(name, type, self.value(init) if init else ir.const(0, ir.INT32))

    def _lasting(
        self, node: c_ast.Decl, names: tuple[str, ...], type: Type, entries: Sequence[FirstValue]
    ) -> Meaning:
        """A variable or a member of one, in memory that the file's functions share."""
        name = "_".join(names)
        if isinstance(type, PointerType):
            cursor = self.cursor(names[-1], type.target, self.prologue)
            cursor.set_in, cursor.is_shared = [], True
            return cursor
        if isinstance(type, StructType) and not (type.is_plain or type.is_union):
            make = partial(self._lasting_member, node, names, entries)
            return self.recorded(name, Record(type, node, self.prologue, make))
        tensor = tensor_for(name, type if layout(type)[1] else ArrayType(type, ir.as_index(1)))
        if (node, names) not in self.unit.variables:
            self.unit.variables[node, names] = self.data(type, entries)
        self.tables[tensor] = self.unit.variables[node, names]
        self.state.add(tensor)
        return Lvalue.of(tensor, type)

    def _lasting_member(
        self,
        node: c_ast.Decl,
        names: tuple[str, ...],
        entries: Sequence[FirstValue],
        name: str,
        member: Member,
    ) -> Meaning:
        with self.inside(self.frames[0]):
            return self._lasting(node, (*names, name), member.type, within(entries, name))

    def _allocation(
        self, name: str, type: PointerType, init: c_ast.Node | None
    ) -> PointerValue | None:
        """`malloc` and its like, as a variable's first value, make a local array."""
        call = init.expr if isinstance(init, c_ast.Cast) else init
        if not (isinstance(call, c_ast.FuncCall) and isinstance(call.name, c_ast.ID) and call.args):
            return None
        if ALLOCATORS.get(function := call.name.name) != len(call.args.exprs):
            return None
        if type.target is not None and not is_plain(type.target):
            raise ir.ParseError(f"{function} is only supported for memory that holds numbers")
        dtype = layout(type.target or BYTE)[0]
        with self.scope():  # for `sizeof *name`
            pointee = Lvalue.of(ir.Tensor(name, dtype, (ir.as_index(1),)), type.target)
            self.frame.names[name] = PointerValue(pointee)
            sizes = [as_index(self.value(arg)) for arg in call.args.exprs]
        size = ir.product(sizes) if function == "calloc" else sizes[-1]
        array = self.allocate(name, ArrayType(dtype, self.size(size // size_of(dtype))))
        if function == "calloc":
            self.clear(array)
        return PointerValue(array)
