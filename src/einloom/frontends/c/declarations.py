"""Types, variables and their initial values, in a function and in the file's own scope."""

from abc import ABC
from collections import deque
from collections.abc import Iterator

import numpy as np
from pycparser import c_ast

from einloom import ir
from einloom.frontends.c import arithmetic, library
from einloom.frontends.c.context import Meaning, TypeName, changing_names
from einloom.frontends.c.expressions import Expressions, unsupported
from einloom.frontends.c.unit import names_in
from einloom.frontends.c.values import (
    ArrayType,
    Cursor,
    Lvalue,
    PointerType,
    PointerValue,
    Type,
    Value,
    as_index,
    integer,
    layout,
    number,
    size_of,
)
from einloom.storage.memory import check_fits

_NAMED_TYPES = {"void": None, "_Bool": ir.BOOL, "float": ir.FLOAT32, "double": ir.FLOAT64}
_INTEGER_BITS = {"char": 8, "short": 16, "long": 64, "int": 32, "signed": 32, "unsigned": 32}
ALLOCATORS = {"malloc": 1, "alloca": 1, "calloc": 2, "aligned_alloc": 2}


class Declarations(Expressions, ABC):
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

    def type(self, node: c_ast.Node) -> Type:
        match node:
            case c_ast.Typename() | c_ast.TypeDecl():
                with self.at(node):
                    return self.type(node.type)
            case c_ast.PtrDecl():
                return PointerType(self.type(node.type))
            case c_ast.ArrayDecl(dim=dim):
                return ArrayType(self.type(node.type), dim and self._size(self.value(dim)))
            case c_ast.IdentifierType(names=words):
                return self._named_type(words)
            case c_ast.Enum():
                return self._enumerate(node) if node.values else self._named_type([_tag(node)])
            case c_ast.FuncDecl():
                raise ir.ParseError("pointers to functions are not supported")
            case c_ast.Struct() | c_ast.Union():
                raise ir.ParseError("structs and unions are not supported")
        raise unsupported(node)

    def declare(self, node: c_ast.Node) -> None:
        with self.at(node):
            if isinstance(node, c_ast.Enum):
                self._enumerate(node)
            elif isinstance(node, c_ast.Typedef):
                self.frame.names[node.name] = TypeName(self.type(node.type))
            elif not isinstance(node.type, c_ast.FuncDecl):
                self._declare_variable(node, self.type(node.type))

    def bind(self, name: str, type: Type, value: Value) -> None:
        """Declares a number or a pointer, perhaps with its first value."""
        if value is not None and name not in self.frame.changing:
            meaning = self.held(self.converted(value, type), name)
            assert meaning is not None
            self.frame.names[name] = meaning
            return
        variable: Lvalue | Cursor
        if isinstance(type, PointerType):
            variable = Cursor(name, type.target, self.scalar(name, ir.INDEX), self._bodies[-1])
        else:
            variable = Lvalue(self.scalar(name, layout(type)[0]), type)
        self.frame.names[name] = variable
        if value is not None:
            self.assign(variable, value)

    def fill(self, start: PointerValue, count: ir.Expr, source: ir.Expr | PointerValue) -> None:
        """Sets `count` elements to a number, or to the elements at another address."""
        count, at = self.held(count, "count"), self.scalar("element", ir.INDEX)
        if isinstance(source, PointerValue):
            source = source.to(start.tensor.dtype).moved(at).place.element
        with self.body() as step:
            self.assign(start.to(start.tensor.dtype).moved(at).place, source)
            self.emit(ir.Store(at, at + 1))
        self.emit(ir.Store(at, ir.as_index(0)), ir.While(ir.less(at, count), tuple(step)))

    def _named_type(self, words: list[str]) -> Type:
        if len(words) == 1 and words[0] in _NAMED_TYPES:
            return _NAMED_TYPES[words[0]]
        if all(word in _INTEGER_BITS for word in words):
            bits = next(bits for word, bits in _INTEGER_BITS.items() if word in words)
            return ir.dtype(f"{'uint' if 'unsigned' in words else 'int'}{bits}")
        if len(words) == 1 and isinstance(meaning := self.lookup(words[0]), TypeName):
            return meaning.type
        raise ir.ParseError(f"the type {' '.join(words)} is not supported")

    def _size(self, value: Value) -> ir.Expr:
        size = as_index(value)
        if not ir.loads(size):
            return size
        name = ir.Var("size")
        self.emit(ir.Let(name, size))
        return name

    def _enumerate(self, node: c_ast.Enum) -> ir.DType:
        """As with gcc, the type is unsigned unless a value is negative, and wide if one is."""
        values: dict[str, int] = {}
        following: ir.Expr = ir.const(0, ir.INT32)
        for each in node.values.enumerators:
            value = self._constant(each.value) if each.value else following
            assert isinstance(value, ir.Const)
            values[each.name] = value.value
            self.frame.names[each.name] = value = _enumerator(value.value, value.dtype)
            following = ir.prim("add", value, ir.const(1, value.dtype))
        kind = "int" if min(values.values()) < 0 else "uint"
        narrow = all(_fits(value, ir.dtype(f"{kind}32")) for value in values.values())
        type = ir.dtype(f"{kind}{32 if narrow else 64}")
        self.frame.names.update({name: _enumerator(n, type) for name, n in values.items()})
        self.frame.names[_tag(node)] = TypeName(type)
        return type

    def _constant(self, node: c_ast.Node) -> ir.Const:
        with self.at(node):
            if not isinstance(value := arithmetic.promoted(integer(self.value(node))), ir.Const):
                raise ir.ParseError("expected a constant")
            return value

    def _declare_variable(self, node: c_ast.Decl, type: Type) -> None:
        name, init = node.name, node.init
        if name is None:
            return
        lasts = self.frame is self.frames[0] or {"static", "extern"} & set(node.storage)
        moves = isinstance(type, PointerType) and name in self.frame.changing
        if lasts and (moves or not ("const" in node.quals and init)):
            raise ir.ParseError(
                f"{name} keeps its value between calls; make it const, or a parameter"
            )
        if isinstance(type, ArrayType) and (table := self._table(init)) is not None:
            self._declare_table(name, type, table, "const" in node.quals)
        elif isinstance(type, ArrayType):
            self._declare_array(name, type, init)
        elif isinstance(type, PointerType) and (memory := self._allocation(name, type, init)):
            self.bind(name, type, memory)
        elif type is None:
            raise ir.ParseError(f"{name} can't be void")
        elif init and not lasts and name in names_in(init):  # its scope has begun, as for `sizeof`
            self.bind(name, type, None)
            self.effect(c_ast.Assignment("=", c_ast.ID(name, node.coord), init, node.coord))
        else:
            self.bind(name, type, init and self.value(init))

    def _allocate(self, name: str, type: ArrayType, zeroed: bool) -> Lvalue:
        dtype, shape = layout(type)
        if any((ir.constant(extent) or 0) < 0 for extent in shape):
            raise ir.ParseError(f"{name} has a negative size")
        place = Lvalue.of(ir.Tensor(name, dtype, shape), type)
        self.emit(ir.Alloc(place.start.tensor))
        if zeroed:
            self.fill(PointerValue(place), ir.product(shape), ir.const(0, dtype))
        return place

    def _allocation(
        self, name: str, type: PointerType, init: c_ast.Node | None
    ) -> PointerValue | None:
        """`malloc` and its like, as a variable's first value, make a local array."""
        call = init.expr if isinstance(init, c_ast.Cast) else init
        if not (isinstance(call, c_ast.FuncCall) and isinstance(call.name, c_ast.ID) and call.args):
            return None
        if ALLOCATORS.get(function := call.name.name) != len(call.args.exprs):
            return None
        with self.scope():  # for `sizeof *name`
            dtype = layout(type.target)[0]
            self.frame.names[name] = PointerValue(
                Lvalue.of(ir.Tensor(name, dtype, ()), type.target)
            )
            sizes = [as_index(self.value(arg)) for arg in call.args.exprs]
        size = ir.product(sizes) if function == "calloc" else sizes[-1]
        array = ArrayType(dtype, self._size(size // size_of(dtype)))
        return PointerValue(self._allocate(name, array, zeroed=function == "calloc"))

    def _table(self, init: c_ast.Node | None) -> np.ndarray | None:
        match init:
            case c_ast.InitList(exprs=[c_ast.ID(name=word)]):
                return self.unit.tables.get(word)
        return None

    def _declare_table(
        self, name: str, type: ArrayType, values: np.ndarray, is_const: bool
    ) -> None:
        if type.count is None:
            type = ArrayType(type.element, ir.as_index(-(-len(values) // _elements(type.element))))
        if len(values) > (count := _elements(type)):
            raise ir.ParseError("there are too many values")
        dtype, shape = layout(type)
        data = np.zeros(count, dtype.numpy)
        with np.errstate(all="ignore"):
            data[: len(values)] = values.astype(np.int64) if dtype.is_integer else values
        self.tables[tensor := ir.Tensor(name, dtype, shape)] = data
        table = Lvalue.of(tensor, type)
        self.frame.names[name] = place = table if is_const else self._allocate(name, type, False)
        if not is_const:
            self.fill(PointerValue(place), ir.as_index(count), PointerValue(table))

    def _declare_array(self, name: str, type: ArrayType, init: c_ast.Node | None) -> None:
        if init is None:
            self.frame.names[name] = self._allocate(name, type, zeroed=False)
            return
        if not isinstance(init, c_ast.InitList):
            raise ir.ParseError(f"{name} takes its first values as a list in braces")
        values = dict(self._listed(deque(init.exprs), type, 0, braced=True))
        if type.count is None:
            count = max(values, default=0) // _elements(type.element) + 1
            type = ArrayType(type.element, ir.as_index(count))
        place = self.frame.names[name] = self._allocate(name, type, len(values) < _elements(type))
        tensor = place.start.tensor
        for offset, value in values.items():
            at = np.unravel_index(offset, [ir.constant(extent) or 0 for extent in tensor.shape])
            self.emit(
                ir.Store(tensor[tuple(map(int, at))], arithmetic.convert(value, tensor.dtype))
            )

    def _listed(
        self, items: deque[c_ast.Node], type: Type, start: int, braced: bool
    ) -> Iterator[tuple[int, ir.Expr]]:
        """The offset and value of each element of one object, taken from the front of `items`."""
        if isinstance(type, ArrayType):
            step = _elements(type.element)
            count = len(items) if type.count is None else _elements(type) // step
            for offset in range(start, start + count * step, step):
                if not items:
                    break
                nested = isinstance(items[0], c_ast.InitList)
                inner = deque(items.popleft().exprs) if nested else items
                yield from self._listed(inner, type.element, offset, nested)
        elif items:
            item = items.popleft()
            value = number(self.value(item))
            yield start, self.held(value, "item") if changing_names(item) else value
        if braced and items:
            raise ir.ParseError("there are too many values", self.unit.location(items[0]))


def _tag(node: c_ast.Enum) -> str:
    return f"enum {node.name}"


def _fits(value: int, type: ir.DType) -> bool:
    return type.limits[0] <= value <= type.limits[1]


def _enumerator(value: int, type: ir.DType) -> ir.Const:
    return ir.const(value, ir.INT32 if _fits(value, ir.INT32) else type)


def _elements(type: Type) -> int:
    count = ir.constant(ir.product(layout(type)[1]))
    if count is None or count < 1:
        raise ir.ParseError("only an array of a constant, positive size takes a list of values")
    check_fits(count * layout(type)[0].size, "an array with a list of values")
    return count
