"""Objects of any type: making one, reaching a struct's members, and copying or clearing one.

A struct is a `Record` where that is possible, so that its numbers can be sizes and its pointers
arrays. Unions, arrays of structs, and structs that are used as bytes lie in an array's memory.
"""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

from einloom import ir
from einloom.frontends.c.arithmetic import convert
from einloom.frontends.c.context import Meaning, Record, Reread, TypeName
from einloom.frontends.c.pointers import Pointers
from einloom.frontends.c.values import (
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
    is_plain,
    layout,
)


def tensor_for(name: str, type: Type) -> ir.Tensor:
    dtype, shape = layout(type)
    if not is_plain(type):
        raise ir.ParseError(f"{name} is a union or an array, so it can hold only numbers")
    if any((ir.constant(extent) or 0) < 0 for extent in shape):
        raise ir.ParseError(f"{name} has a negative size")
    return ir.Tensor(name, dtype, shape)


class Members(Pointers):
    def variable(self, name: str, type: Type) -> Lvalue | Cursor:
        """A new one, with no value yet."""
        if isinstance(type, PointerType):
            return self.cursor(name, type.target, self.home)
        if self.is_record(type, origin := (self.frame.name, name)):
            return self._local(self.home, origin, name, type)
        return self.allocate(name, type)

    def allocate(self, name: str, type: Type) -> Lvalue:
        self.emit(ir.Alloc(tensor := tensor_for(name, type)))
        return Lvalue.of(tensor, type)

    def is_record(self, type: Type, origin: Hashable) -> bool:
        if not isinstance(type, StructType) or type.is_union:
            return False
        return not (type.is_plain and origin in self.findings.in_memory)

    def recorded(self, name: str, record: Record) -> Lvalue:
        self.records[handle := ir.Tensor(name, *layout(record.type))] = record
        return Lvalue.of(handle, record.type)

    def _local(self, home: list[ir.Stmt], origin: Hashable, name: str, type: Type) -> Lvalue:
        assert isinstance(type, StructType)
        make = partial(self._local_member, home, origin)
        return self.recorded(name, Record(type, origin, home, make))

    def _local_member(
        self, home: list[ir.Stmt], origin: Hashable, name: str, member: Member
    ) -> Meaning:
        if isinstance(member.type, PointerType):
            cursor = self.cursor(name, member.type.target, home)
            cursor.is_shared = True
            return cursor
        if self.is_record(member.type, origin):
            return self._local(home, origin, name, member.type)
        home.insert(0, ir.Alloc(tensor := tensor_for(name, member.type), location=self.statement))
        return Lvalue.of(tensor, member.type)

    def member(self, place: Lvalue, name: str, *, to_change: bool = False) -> Meaning:
        if not isinstance(struct := place.type, StructType):
            raise ir.ParseError(f"expected a struct or a union with a member {name}")
        member, pointer = struct.member(name), PointerValue(place)
        if (record := self.records.get(pointer.tensor)) is None:
            if member.offset is None or not struct.is_plain:
                raise ir.ParseError(f"there is no {struct.name} here")
            return self.reinterpreted(pointer, member.type, member.offset).place
        if record.spacings is None and not ir.is_zero(pointer.offset):
            self.lay_out(record, "indexed")
        if name not in record.members:
            record.members[name] = record.make(name, member)
        meaning = record.members[name]
        if record.spacings is not None:
            if to_change:
                raise ir.ParseError(f"{name} can't be changed in an array of structs with pointers")
            return _in_row(meaning, pointer.offset // pointer.step * record.spacings[name])
        if to_change and isinstance(meaning, ir.Expr | PointerValue):
            self.findings.changed.add((struct, name))
            raise Reread
        return meaning

    def read(self, meaning: Meaning | Value) -> Value:
        match meaning:
            case Lvalue(start, ArrayType(element)):
                return PointerValue(Lvalue(start, element))
            case Lvalue(_, StructType()):
                return StructValue(meaning)
            case Lvalue():
                return meaning.element
            case Cursor():
                return self.value_of(meaning)
            case TypeName():
                raise ir.ParseError("expected a value, not a type")
        return meaning

    def converted(self, value: Value, type: Type) -> Value:
        match type:
            case ir.DType():
                return convert(value, type)
            case PointerType(target):
                return self.pointer(value, target)
            case StructType():
                if not (isinstance(value, StructValue) and value.place.type is type):
                    raise ir.ParseError(f"expected a {type.name}")
                return value
            case ArrayType():
                raise ir.ParseError("nothing can be converted to an array")
        return None

    def assign(self, variable: Lvalue | Cursor, value: Value) -> None:
        if isinstance(variable, Cursor):
            self.point(variable, value)
        elif isinstance(variable.type, StructType):
            source = self.converted(value, variable.type)
            assert isinstance(source, StructValue)
            self._copy(*(self.held(PointerValue(x), "at").place for x in (variable, source.place)))
        else:
            self.emit(ir.Store(variable.element, convert(value, variable.element.dtype)))

    def _copy(self, variable: Lvalue | Cursor, source: Meaning) -> None:
        if isinstance(variable, Cursor) and isinstance(source, Cursor):
            self.copy_pointer(variable, source)
        elif not (isinstance(variable, Lvalue) and isinstance(source, Lvalue)):
            self.assign(variable, self.read(source))
        elif any(place.start.tensor in self.records for place in (variable, source)):
            for name, part in self.parts(variable):
                self._copy(part, self.member(source, name))
        else:
            self.fill(PointerValue(variable), _count(variable.type), PointerValue(source))

    def parts(self, place: Lvalue) -> Iterator[tuple[str, Lvalue | Cursor]]:
        """Each member of a struct that the function could use, to be assigned to."""
        assert isinstance(place.type, StructType)
        for name, member in place.type.members.items():
            if not member.fault:
                part = self.member(place, name, to_change=True)
                assert isinstance(part, Lvalue | Cursor)
                yield name, part

    def clear(self, variable: Lvalue | Cursor) -> None:
        if isinstance(variable, Cursor):
            self.point(variable, self.null(variable.target))
        elif variable.start.tensor in self.records:
            for _, part in self.parts(variable):
                self.clear(part)
        else:
            zero = ir.const(0, variable.start.dtype)
            self.fill(PointerValue(variable), _count(variable.type), zero)

    def fill(self, start: PointerValue, count: ir.Expr, source: ir.Expr | PointerValue) -> None:
        """Sets `count` elements to a number, or to the elements at another address."""
        dtype = start.tensor.dtype

        def set_element(at: ir.Expr) -> None:
            value = source
            if isinstance(value, PointerValue):
                value = value.to(dtype).moved(at).place.element
            self.assign(start.to(dtype).moved(at).place, value)

        if ir.constant(count) == 1:
            set_element(ir.as_index(0))
            return
        count, at = self.held(count, "count"), self.scalar("element", ir.INDEX)
        with self.body() as step:
            set_element(at)
            self.emit(ir.Store(at, at + 1))
        self.emit(ir.Store(at, ir.as_index(0)), ir.While(ir.less(at, count), tuple(step)))


def _count(type: Type) -> ir.Expr:
    return ir.product(layout(type)[1])


def _in_row(meaning: Meaning, offset: ir.Expr) -> Meaning:
    if isinstance(meaning, PointerValue):
        return meaning.at_offset(offset)
    assert isinstance(meaning, Lvalue)
    return replace(meaning, start=meaning.start.tensor[offset])
