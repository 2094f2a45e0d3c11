"""Lists of first values: which part of an object each is for, and storing them there."""

import codecs
from abc import ABC
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pycparser import c_ast

from einloom import ir
from einloom.frontends.c.arithmetic import convert
from einloom.frontends.c.declarators import Declarators
from einloom.frontends.c.layouts import numpy_type
from einloom.frontends.c.members import tensor_for
from einloom.frontends.c.values import (
    ArrayType,
    Cursor,
    Lvalue,
    PointerValue,
    StructType,
    Type,
    address,
    element_type,
    layout,
)
from einloom.storage.memory import aligned_zeros, check_fits

Key = int | str  # a subscript, or a member
# An array has the numbers of a long list or a string.
Item: TypeAlias = c_ast.Node | ir.Expr | np.ndarray
_CHAR = ir.dtype("int8")


class FirstValue(NamedTuple):
    keys: tuple[Key, ...]
    item: Item


def within(entries: Sequence[FirstValue], key: Key) -> list[FirstValue]:
    return [FirstValue(keys[1:], item) for keys, item in entries if keys[:1] == (key,)]


class Initialisers(Declarators, ABC):
    def entries(self, type: Type, init: c_ast.Node | None) -> tuple[Type, list[FirstValue]]:
        """With the type, whose length they may decide."""
        if init is None:
            return type, []
        is_list = isinstance(init, c_ast.InitList) or _is_string(init)
        if isinstance(type, ArrayType) and not is_list:
            raise ir.ParseError("an array takes its first values as a list in braces")
        found = list(self._object(deque([init]), type, ()))
        if isinstance(type, ArrayType) and type.count is None:
            ends = [_end(entry, type.element) for entry in found]
            type = ArrayType(type.element, ir.as_index(max(ends, default=1)))
        if isinstance(type, ArrayType):
            _elements(type)
        return type, found

    def _object(self, items: deque[Any], type: Type, keys: tuple[Key, ...]) -> Iterator[FirstValue]:
        """Those of one object, from the front of `items`. Its braces may have been left out."""
        first = items[0]
        if isinstance(type, ArrayType) and (table := self._table(first, type)) is not None:
            items.popleft()
            yield FirstValue(keys, table)
        elif isinstance(first, c_ast.InitList):
            inner = self._items(items.popleft())
            if isinstance(type, ArrayType | StructType):
                yield from self._parts(inner, type, keys, braced=True)
            elif inner:
                yield from self._object(inner, type, keys)
            if inner:
                place = inner[0] if isinstance(inner[0], c_ast.Node) else first
                raise ir.ParseError("there are too many values", self.unit.location(place))
        elif isinstance(type, ArrayType | StructType) and not self._is_whole(first, type, keys):
            yield from self._parts(items, type, keys, braced=False)
        else:
            yield FirstValue(keys, items.popleft())

    def _is_whole(self, item: Any, type: Type, keys: tuple[Key, ...]) -> bool:
        is_struct = isinstance(type, StructType) and isinstance(item, c_ast.Node)
        return is_struct and (not keys or self.type_of(item) is type)

    def _parts(
        self, items: deque[Any], type: ArrayType | StructType, keys: tuple[Key, ...], braced: bool
    ) -> Iterator[FirstValue]:
        names, at, seen = _keys(type), 0, set[Key]()
        while items:
            if isinstance(first := items[0], c_ast.NamedInitializer):
                if not braced:
                    return
                at, items[0] = self._position(first, type), _undesignated(first, items)
                if (
                    names[at] in seen
                    and isinstance(first.expr, c_ast.InitList)
                    and not first.name[1:]
                ):
                    raise ir.ParseError("this is given twice", self.unit.location(first.expr))
            elif at >= len(names) or (seen and isinstance(type, StructType) and type.is_union):
                return
            seen.add(key := names[at])
            part = type.element if isinstance(type, ArrayType) else type.members[str(key)].type
            yield from self._object(items, part, (*keys, key))
            at += 1

    def _position(self, node: c_ast.NamedInitializer, type: ArrayType | StructType) -> int:
        designator = node.name[0]
        if designator.__class__.__name__ == "ArrayDesignator":  # which older versions don't have
            (designator,) = designator
        with self.at(designator):
            if isinstance(type, StructType):
                type.member(name := getattr(designator, "name", ""))
                return list(type.members).index(name)
            if (at := self.constant(designator).value) not in _keys(type):
                raise ir.ParseError(f"the array has no element {at}")
            return int(at)

    def _items(self, node: c_ast.InitList) -> deque[Any]:
        if (table := self._long_list(node)) is not None:
            return deque(ir.const(value, ir.FLOAT64) for value in table.tolist())
        return deque(node.exprs)

    def _long_list(self, node: Any) -> np.ndarray | None:
        match node:
            case c_ast.InitList(exprs=[c_ast.ID(name=word)]):
                return self.unit.tables.get(word)
        return None

    def _table(self, node: Any, type: ArrayType) -> np.ndarray | None:
        """The numbers of a whole array, where they needn't be taken one by one."""
        values = None
        if _is_string(node) and isinstance(type.element, ir.DType) and type.element.size == 1:
            values = _characters(node.value)
            values = (
                values[:-1] if ir.constant(type.count or ir.FALSE) == len(values) - 1 else values
            )
        elif isinstance(element_type(type), ir.DType):
            values = self._long_list(node)
        if values is not None and type.count is not None and len(values) > _elements(type):
            raise ir.ParseError("there are too many values")
        return values

    def initialise(self, variable: Lvalue | Cursor, entries: Sequence[FirstValue]) -> None:
        """What has no entry becomes zero."""
        if len(entries) == 1 and not entries[0].keys:
            self._store(variable, entries[0].item)
        elif isinstance(variable, Lvalue) and variable.start.tensor in self.records:
            for name, part in self.parts(variable):
                self.initialise(part, within(entries, name))
        else:
            is_array = isinstance(variable, Lvalue) and isinstance(variable.type, ArrayType)
            count = len({keys for keys, _ in entries})
            if not (
                is_array and isinstance(variable, Lvalue) and count == _elements(variable.type)
            ):
                self.clear(variable)
            for keys, item in entries:
                self._store(self._part(variable, keys), item)

    def _part(self, variable: Lvalue | Cursor, keys: tuple[Key, ...]) -> Lvalue | Cursor:
        for key in keys:
            assert isinstance(variable, Lvalue)
            if isinstance(key, int):
                variable = address(self.read(variable)).moved(ir.as_index(key)).place
            else:
                part = self.member(variable, key)
                assert isinstance(part, Lvalue)
                variable = part
        return variable

    def _store(self, variable: Lvalue | Cursor, item: Item) -> None:
        if isinstance(item, np.ndarray):
            assert isinstance(variable, Lvalue)
            table = self.table(variable.start.tensor.name, variable.type, [FirstValue((), item)])
            count = ir.as_index(_elements(variable.type))
            self.fill(PointerValue(variable), count, PointerValue(table))
        else:
            self.assign(variable, item if isinstance(item, ir.Expr) else self.value(item))

    def table(self, name: str, type: Type, entries: Sequence[FirstValue]) -> Lvalue:
        """An object that is there before the call."""
        self.tables[tensor := tensor_for(name, type)] = self.data(type, entries)
        return Lvalue.of(tensor, type)

    def data(self, type: Type, entries: Sequence[FirstValue]) -> np.ndarray:
        """The memory of an object whose entries are constants."""
        memory = aligned_zeros(_elements(type), layout(type)[0].numpy)
        whole = np.ndarray((1,), np.dtype([("", numpy_type(type))]), memory)["f0"]
        for keys, item in entries:
            cells = whole
            for key in keys:
                cells = cells[key] if isinstance(key, str) else cells[:, key]
            if isinstance(item, np.ndarray):
                with np.errstate(all="ignore"):
                    values = item.astype(np.int64) if cells.dtype.kind in "iu" else item
                    cells.flat[: len(item)] = values.astype(cells.dtype)
                continue
            value = item if isinstance(item, ir.Expr) else self.value(item)
            if cells.dtype.names or not isinstance(
                number := convert(value, ir.dtype(cells.dtype)), ir.Const
            ):
                raise ir.ParseError("expected a constant", self.unit.location(item))
            cells[0] = number.value
        return memory

    def string(self, text: str) -> Lvalue:
        values = _characters(text)
        return self.table(
            "text", ArrayType(_CHAR, ir.as_index(len(values))), [FirstValue((), values)]
        )

    def compound_literal(self, node: c_ast.CompoundLiteral) -> Lvalue | Cursor:
        type, entries = self.entries(self.type(node.type), node.init)
        self.initialise(variable := self.variable("literal", type), entries)
        return variable


def _is_string(node: Any) -> bool:
    return isinstance(node, c_ast.Constant) and node.type == "string"


def _characters(text: str) -> np.ndarray:
    if not text.startswith('"'):
        raise ir.ParseError("wide strings are not supported")
    try:
        content = codecs.escape_decode(text[1:-1].replace(r"\?", "?").encode())[0]
    except ValueError:
        raise ir.ParseError("this string has a malformed escape") from None
    return np.frombuffer(bytes(content) + b"\0", np.int8)


def _keys(type: ArrayType | StructType) -> Sequence[Key]:
    if isinstance(type, StructType):
        return list(type.members)
    return range(1 << 31 if type.count is None else _elements(type) // _elements(type.element))


def _undesignated(node: c_ast.NamedInitializer, items: deque[Any]) -> c_ast.Node:
    """What the part that it names first is given."""
    if not node.name[1:]:
        return node.expr
    if len(items) > 1 and not isinstance(items[1], c_ast.NamedInitializer):
        raise ir.ParseError("a value after a nested designator needs one of its own")
    return c_ast.InitList([c_ast.NamedInitializer(node.name[1:], node.expr)], node.expr.coord)


def _end(entry: FirstValue, element: Type) -> int:
    """The length that an array needs for it."""
    if entry.keys:
        return int(entry.keys[0]) + 1
    assert isinstance(entry.item, np.ndarray)
    return -(-len(entry.item) // _elements(element))


def _elements(type: Type) -> int:
    count = ir.constant(ir.product(layout(type)[1]))
    if count is None or count < 1:
        raise ir.ParseError("only an array of a constant, positive size takes a list of values")
    check_fits(count * layout(type)[0].size, "an array with a list of values")
    return count
