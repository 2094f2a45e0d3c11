"""The kernel's parameters: the function's own, and each member of a struct that it uses."""

from abc import ABC
from functools import partial
from typing import TypeVar

from pycparser import c_ast

from einloom import ir
from einloom.frontends.c.context import Findings, Meaning, Record
from einloom.frontends.c.layouts import numpy_type
from einloom.frontends.c.statements import Statements
from einloom.frontends.c.unit import TranslationUnit
from einloom.frontends.c.values import (
    BYTE,
    ArrayType,
    Cursor,
    Lvalue,
    Member,
    PointerType,
    PointerValue,
    StructType,
    StructValue,
    Type,
    Value,
    element_type,
    layout,
)
from einloom.ir.interfaces import Declared, Hop, MemberPath, Source

UNSET = -(1 << 56)  # the offset of a pointer that a call hasn't assigned to

_Item = TypeVar("_Item", ir.Tensor, ir.Var)


class Parameters(Statements, ABC):
    def __init__(self, unit: TranslationUnit, findings: Findings) -> None:
        super().__init__(unit, findings)
        self.declared: list[Declared] = []
        self.sources: dict[ir.Tensor | ir.Var, Source] = {}
        self.moved: list[Cursor] = []  # the pointers among the members that it may assign to

    def parameter_type(self, node: c_ast.Decl) -> Type:
        declared = node.type
        if isinstance(declared, c_ast.ArrayDecl):
            return PointerType(self.type(declared.type))
        if (type := self.type(declared)) is None:
            raise ir.ParseError(f"{node.name} needs a type other than void")
        return PointerType(type.element) if isinstance(type, ArrayType) else type

    def parameter(self, node: c_ast.Decl) -> Value:
        """An array's first extent is whatever the caller gives."""
        name, path = node.name, MemberPath(len(self.declared))
        with self.at(node):
            type = self.parameter_type(node)
            if isinstance(type, ir.DType):
                self.declared.append(Declared(name, type))
                self.frame.names[name] = var = self._add(ir.Var(name, type), Source("number", path))
                return var
            target = type.target if isinstance(type, PointerType) else type
            words = target.name if isinstance(target, StructType) else str(element_type(target))
            self.declared.append(Declared(name, None, "" if target is None else words))
            self.frame.names[name] = pointer = self._pointee(name, target, path)
        if isinstance(type, PointerType):
            return pointer
        self.frame.names[name] = pointer.place
        return StructValue(pointer.place)

    def _add(self, item: _Item, source: Source) -> _Item:
        self.parameters.append(item)
        self.sources[item] = source
        return item

    def _array(self, name: str, element: Type, source: Source) -> ir.Tensor:
        dtype, extents = layout(element)
        if not all(extent.variables <= set(self.parameters) for extent in extents):
            raise ir.ParseError(f"the size of {name} can't depend on an array")
        return self._add(ir.Tensor(name, dtype, (ir.Var(f"{name}_len", low=0), *extents)), source)

    def _pointee(self, name: str, target: Type, path: MemberPath) -> PointerValue:
        """The memory that a path leads to."""
        type = target or self.findings.pointees.get(path)
        is_indexed, struct = path in self.findings.in_memory, element_type(type)
        if not isinstance(struct, StructType):
            tensor = self._array(name, type or BYTE, Source("array", path))
            if type is None:
                self.untyped[tensor] = path
        elif struct.is_plain and (is_indexed or struct.is_union or struct is not type):
            types = (numpy_type(struct), BYTE.numpy)
            tensor = self._array(name, type, Source("array", path, types, struct.alignment))
        elif struct.is_union or struct is not type:
            raise ir.ParseError(f"{name} is a union or an array, so it can hold only numbers")
        else:
            tensor = self._array(name, type, Source("struct", path))
            spacings: dict[str, ir.Expr] = {}
            make = partial(self._member, struct, name, path)
            if is_indexed:
                make = partial(self._column, spacings, name, path)
            record = Record(struct, path, self.prologue, make, {}, spacings if is_indexed else None)
            self.records[tensor] = record
        if not path.steps or path.steps[-1].is_pointer:
            self.absent[tensor] = ir.Var(f"{name}_is_null", ir.BOOL)
        return PointerValue(Lvalue.of(tensor, target))

    def _member(
        self, struct: StructType, owner: str, path: MemberPath, key: str, member: Member
    ) -> Meaning:
        """One that no struct of its type has assigned to is just its value."""
        type, name, changes = member.type, f"{owner}_{key}", (struct, key) in self.findings.changed
        path = path.then(Hop(key, member.offset, isinstance(type, PointerType)))
        match type:
            case ir.DType() if changes:
                return Lvalue.of(self._array(name, type, Source("cell", path)), type)
            case ir.DType():
                return self._add(ir.Var(name, type), Source("number", path))
            case PointerType(target) if changes:
                return self._moving(key, name, target, path)
            case PointerType(target):
                return self._pointee(name, target, path)
        element = type.element if isinstance(type, ArrayType) else type
        return self._pointee(name, element, path).to(type).place

    def _moving(self, key: str, name: str, target: Type, path: MemberPath) -> Cursor:
        cursor = self.cursor(key, target, self.prologue)
        cursor.set_in, cursor.path, cursor.is_shared = [], path, True
        with self.body(self.prologue):
            self.emit(ir.Store(cursor.offset, ir.as_index(UNSET)))
            if path in self.findings.read_first:
                self.point(cursor, self._pointee(name, target, path))
        self.moved.append(cursor)
        return cursor

    def _column(
        self, spacings: dict[str, ir.Expr], owner: str, path: MemberPath, key: str, member: Member
    ) -> Meaning:
        """That member of each of an array of structs."""
        type, name = member.type, f"{owner}_{key}"
        path = path.then(Hop(key, member.offset, isinstance(type, PointerType)))
        if isinstance(type, ir.DType):
            spacings[key] = ir.as_index(1)
            return Lvalue.of(self._array(name, type, Source("column", path)), type)
        if not (isinstance(type, PointerType) and isinstance(type.target, ir.DType)):
            what = "an array of structs with pointers"
            raise ir.ParseError(f"in {what}, {key} must be a number or a pointer to numbers")
        rows = self._array(name, type.target, Source("rows", path))
        spacings[key] = self._add(ir.Var(f"{name}_spacing"), Source("spacing", path))
        return PointerValue(Lvalue.of(rows, type.target))
