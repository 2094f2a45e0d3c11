"""Pointers: casting one to another type, and the variables that hold one."""

from dataclasses import replace
from typing import NoReturn

from einloom import ir
from einloom.frontends.c.context import Context, Record, Reread
from einloom.frontends.c.values import (
    Cursor,
    Lvalue,
    PointerValue,
    StructType,
    Type,
    Value,
    address,
    element_type,
    is_null_constant,
    is_plain,
    layout,
)
from einloom.ir.interfaces import MemberPath


def declared_first(home: list[ir.Stmt], name: str, start: ir.Expr) -> ir.Load:
    """A scalar that turns out to be needed, some way after the start of its body."""
    scalar = ir.Tensor(name, start.dtype, ())[()]
    home[:0] = ir.Alloc(scalar.tensor), ir.Store(scalar, start)
    return scalar


class Pointers(Context):
    def pointer(self, value: Value, target: Type) -> PointerValue:
        """The value, converted to a pointer to `target`."""
        if is_null_constant(value):
            return self.null(target)
        pointer, pointee = address(value), element_type(target)
        if pointer.has_no_array:
            return replace(self.null(target), nulled=pointer.nulled)
        record = self.records.get(pointer.tensor)
        if target is None or (record and record.type is pointee):
            return pointer.to(target)
        if record:
            self.lay_out(record, "used as another type")
        if isinstance(pointee, StructType):
            self._allow_structs(pointer, pointee)
        return self.reinterpreted(pointer, target)

    def _allow_structs(self, pointer: PointerValue, struct: StructType) -> None:
        path = self.untyped.get(pointer.tensor)
        if path and pointer.tensor not in self.views.values() and ir.is_zero(pointer.offset):
            self.findings.pointees[path] = struct
            raise Reread
        if not struct.is_plain:
            raise ir.ParseError(
                f"{struct.name} holds more than numbers, so it can't lie in an array"
            )

    def lay_out(self, record: Record, how: str) -> NoReturn:
        """Reads the function again, with real memory for the variable that this struct is in."""
        can = is_plain(record.type) or isinstance(record.origin, MemberPath)
        if not can or record.origin in self.findings.in_memory:
            raise ir.ParseError(
                f"{record.type.name} can't be {how}, as it is in a variable with more than numbers"
            )
        self.findings.in_memory.add(record.origin)
        raise Reread

    def reinterpreted(self, pointer: PointerValue, target: Type, further: int = 0) -> PointerValue:
        """A pointer to what lies so many bytes further on."""
        tensor, dtype = pointer.tensor, layout(target)[0]
        if dtype is tensor.dtype and not further % dtype.size:
            return pointer.to(dtype).moved(ir.as_index(further // dtype.size)).to(target)
        root, at = self.root(tensor), pointer.offset * tensor.dtype.size + further
        if not root.rank and dtype.size > root.dtype.size:
            raise ir.ParseError(f"{root.name} is too small to be used as {dtype}")
        is_aligned = ir.any_of([pointer.nulled, ir.equal(at % dtype.size, 0)])
        message = f"this address in {root.name} is not aligned for {dtype}"
        if is_aligned is ir.FALSE:
            raise ir.ParseError(message)
        self.require(is_aligned, message)
        place = Lvalue.of(self._view(root, dtype), target)
        return replace(pointer, place=place).at_offset(at // dtype.size)

    def _view(self, root: ir.Tensor, dtype: ir.DType) -> ir.Tensor:
        known = (x for x in (root, *self.views) if x.dtype is dtype and self.root(x) is root)
        if (view := next(known, None)) is None:
            self.views[view := ir.Tensor(root.name, dtype, (ir.as_index(1),))] = root
        return view

    def cursor(self, name: str, target: Type, home: list[ir.Stmt]) -> Cursor:
        cursor = Cursor(name, target, declared_first(home, name, ir.as_index(0)), home)
        self.cursors = [*(each for each in self.cursors if self.is_open(each.home)), cursor]
        return cursor

    def point(self, variable: Cursor, value: Value) -> None:
        pointer = self.pointer(value, variable.target)
        if variable.set_in is not None:
            variable.set_in.append(self._bodies[-1])
        if pointer.nulled is not ir.FALSE and variable.nulled is None:
            variable.nulled = declared_first(variable.home, f"{variable.name}_null", ir.FALSE)
        if variable.nulled and pointer.nulled is not variable.nulled:
            pointer = self.held(pointer, "at")
            self.emit(ir.Store(variable.nulled, pointer.nulled))
        if not pointer.has_no_array:
            self._redirect(variable, pointer)

    def _redirect(self, variable: Cursor, pointer: PointerValue) -> None:
        tensors = variable.tensors
        if pointer.tensor not in tensors:
            tensors.append(pointer.tensor)
        if len(tensors) > 1 and variable.which is None:
            first = ir.const(0, ir.INT32)
            variable.which = declared_first(variable.home, f"{variable.name}_array", first)
        if variable.which is None:
            variable.tensor = pointer.tensor
        elif variable.tensor is not pointer.tensor:
            variable.tensor = None
            self.emit(ir.Store(variable.which, ir.const(tensors.index(pointer.tensor), ir.INT32)))
        variable.has_moved |= ir.constant(pointer.offset) != 0
        self.emit(ir.Store(variable.offset, pointer.offset))

    def value_of(self, cursor: Cursor) -> PointerValue:
        if self.wants_type and cursor.tensor is None and is_plain(cursor.target):
            return self.null(cursor.target)  # `sizeof *p` needs no value of p
        self._check_is_set(cursor)
        if cursor.which and cursor.tensor is None:
            message = f"{cursor.name} changes arrays in this statement, which also reads it"
            raise ir.ParseError(message)
        if cursor.nulled and not cursor.tensors:
            return replace(self.null(cursor.target), nulled=cursor.nulled)
        return self._pointing_into(cursor, cursor.tensor)

    def _pointing_into(self, cursor: Cursor, tensor: ir.Tensor | None) -> PointerValue:
        if tensor is None or not self.is_visible(tensor):
            raise ir.ParseError(f"{cursor.name} points to nothing here")
        first = PointerValue(Lvalue.of(tensor, cursor.target), cursor.nulled or ir.FALSE)
        return first.at_offset(cursor.offset) if cursor.has_moved else first

    def _check_is_set(self, cursor: Cursor) -> None:
        if cursor.set_in is None or any(map(self.is_open, cursor.set_in)):
            return
        if cursor.path is None:
            raise ir.ParseError(
                f"{cursor.name} keeps an address between calls, which is not supported; "
                "set it first, or make it a parameter"
            )
        self.findings.read_first.add(cursor.path)
        raise Reread

    def copy_pointer(self, variable: Cursor, source: Cursor) -> None:
        """As part of a struct, where it may be unset, or in any of several arrays."""
        self._check_is_set(source)
        if source.which is None or source.tensor:
            if source.tensors or source.nulled:
                self.point(variable, self.value_of(source))
            return
        which = self.held(source.which, "which")
        for number, tensor in enumerate(list(source.tensors)):
            with self.body() as then:
                self.point(variable, self._pointing_into(source, tensor))
            self.emit(ir.IfElse(ir.prim("eq", which, ir.const(number, ir.INT32)), tuple(then)))
