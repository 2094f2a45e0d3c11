"""The types that declarations spell: numbers, pointers, arrays, enums and structs."""

from abc import ABC

from pycparser import c_ast

from einloom import ir
from einloom.frontends.c import arithmetic, layouts
from einloom.frontends.c.context import TypeName
from einloom.frontends.c.expressions import Expressions, unsupported
from einloom.frontends.c.unit import descendants, tag_of
from einloom.frontends.c.values import (
    ArrayType,
    PointerType,
    StructType,
    Type,
    Value,
    as_index,
    element_type,
    integer,
    is_plain,
)

_NAMED_TYPES = {"void": None, "_Bool": ir.BOOL, "float": ir.FLOAT32, "double": ir.FLOAT64}
_INTEGER_BITS = {"char": 8, "short": 16, "long": 64, "int": 32, "signed": 32, "unsigned": 32}


class Declarators(Expressions, ABC):
    def type(self, node: c_ast.Node) -> Type:
        match node:
            case c_ast.Typename() | c_ast.TypeDecl():
                with self.at(node):
                    return self.type(node.type)
            case c_ast.PtrDecl():
                return PointerType(self.type(node.type))
            case c_ast.ArrayDecl(dim=dim):
                return ArrayType(self.type(node.type), dim and self.size(self.value(dim)))
            case c_ast.IdentifierType(names=words):
                return self._named_type(words)
            case c_ast.Enum():
                return self._enumerate(node) if node.values else self._named_type([tag_of(node)])
            case c_ast.FuncDecl():
                raise ir.ParseError("pointers to functions are not supported")
            case c_ast.Struct() | c_ast.Union():
                return self._tagged(node) if node.decls is None else self._struct(node)
        raise unsupported(node)

    def size(self, value: Value) -> ir.Expr:
        size = as_index(value)
        if not ir.loads(size):
            return size
        name = ir.Var("size")
        self.emit(ir.Let(name, size))
        return name

    def constant(self, node: c_ast.Node) -> ir.Const:
        with self.at(node):
            if not isinstance(value := arithmetic.promoted(integer(self.value(node))), ir.Const):
                raise ir.ParseError("expected a constant")
            return value

    def _named_type(self, words: list[str]) -> Type:
        if len(words) == 1 and words[0] in _NAMED_TYPES:
            return _NAMED_TYPES[words[0]]
        if all(word in _INTEGER_BITS for word in words):
            bits = next(bits for word, bits in _INTEGER_BITS.items() if word in words)
            return ir.dtype(f"{'uint' if 'unsigned' in words else 'int'}{bits}")
        if len(words) == 1 and isinstance(meaning := self.lookup(words[0]), TypeName):
            return meaning.type
        raise ir.ParseError(f"the type {' '.join(words)} is not supported")

    def _enumerate(self, node: c_ast.Enum) -> ir.DType:
        """As with gcc, the type is unsigned unless a value is negative, and wide if one is."""
        values: dict[str, int] = {}
        following: ir.Expr = ir.const(0, ir.INT32)
        for each in node.values.enumerators:
            value = self.constant(each.value) if each.value else following
            assert isinstance(value, ir.Const)
            values[each.name] = value.value
            self.frame.names[each.name] = value = _enumerator(value.value, value.dtype)
            following = ir.prim("add", value, ir.const(1, value.dtype))
        kind = "int" if min(values.values()) < 0 else "uint"
        narrow = all(_fits(value, ir.dtype(f"{kind}32")) for value in values.values())
        type = ir.dtype(f"{kind}{32 if narrow else 64}")
        self.frame.names.update({name: _enumerator(n, type) for name, n in values.items()})
        self.frame.names[tag_of(node)] = TypeName(type)
        return type

    def _tagged(self, node: c_ast.Struct | c_ast.Union) -> Type:
        """One that the file doesn't define can still be pointed to, or be an unused member."""
        tag = tag_of(node)
        if tag not in self.frame.names and tag not in self.unit.declarations:
            unknown = StructType(tag, isinstance(node, c_ast.Union))
            self.frames[0].names.setdefault(tag, TypeName(unknown))
        return self._named_type([tag])

    def _struct(self, node: c_ast.Struct | c_ast.Union) -> StructType:
        is_new = node not in self.unit.structs
        if is_new:
            name = tag_of(node) if node.name else type(node).__name__.lower()
            self.unit.structs[node] = StructType(name, isinstance(node, c_ast.Union))
        struct = self.unit.structs[node]
        if node.name:
            self.frame.names[tag_of(node)] = TypeName(struct)
        if is_new:
            fields = [self._field(each) for each in node.decls if isinstance(each, c_ast.Decl)]
            attributes = None if self.unit.packs else self.unit.attributes_of_struct(node)
            layouts.define(struct, fields, attributes)
        return struct

    def _field(self, node: c_ast.Decl) -> layouts.Field:
        """A member that isn't supported is an error only where it is used."""
        try:
            if node.name is None or node.bitsize:
                raise ir.ParseError("bit-fields and members with no name are not supported")
            type = self.type(node.type)
            _check_member(node.name, type)
        except ir.ParseError as error:
            stand_in = PointerType(None) if isinstance(node.type, c_ast.PtrDecl) else None
            return layouts.Field(node.name or "", stand_in, "", error)
        own, others = self.unit.attributes_of_declaration(node)
        in_doubt = node.align or layouts.changes_layout(others) or self._is_realigned(node)
        return layouts.Field(node.name, type, None if in_doubt else own)

    def _is_realigned(self, node: c_ast.Decl | c_ast.Typedef) -> bool:
        """Whether its type comes from a typedef that has an attribute for the layout."""
        words = [x.names[0] for x in descendants(node) if isinstance(x, c_ast.IdentifierType)]
        named = self.unit.declarations.get(words[0]) if len(words) == 1 else None
        if not isinstance(named, c_ast.Typedef) or named is node:
            return False
        attributes = "".join(self.unit.attributes_of_declaration(named))
        is_struct = isinstance(named.type.type, c_ast.Struct | c_ast.Union)
        return layouts.changes_layout(attributes) or (not is_struct and self._is_realigned(named))


def _check_member(name: str, type: Type) -> None:
    pointee = element_type(type.target) if isinstance(type, PointerType) else None
    if isinstance(pointee, PointerType) or (isinstance(type, ArrayType) and not is_plain(type)):
        raise ir.ParseError(f"{name} leads to an array of pointers, which is not supported")
    if type is None:
        raise ir.ParseError(f"{name} can't be void")
    while isinstance(type, ArrayType):
        if type.count is not None and (ir.constant(type.count) or 0) < 1:
            raise ir.ParseError(f"{name} needs a constant, positive size")
        type = type.element


def _fits(value: int, type: ir.DType) -> bool:
    return type.limits[0] <= value <= type.limits[1]


def _enumerator(value: int, type: ir.DType) -> ir.Const:
    return ir.const(value, ir.INT32 if _fits(value, ir.INT32) else type)
