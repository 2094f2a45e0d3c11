"""Operations and regions, in custom or generic syntax, with their names resolved and typed."""

import re
from collections import ChainMap
from collections.abc import Sequence
from difflib import get_close_matches

from einloom.frontends.mlir import transforms
from einloom.frontends.mlir.attributes import ALIAS, AttributeParser
from einloom.frontends.mlir.forms import operand_groups, read_form
from einloom.frontends.mlir.lexer import STRING, WORD, unsupported
from einloom.frontends.mlir.syntax import (
    DYNAMIC,
    BasicBlock,
    FunctionType,
    Name,
    Operation,
    Type,
    Use,
    plain,
)
from einloom.frontends.mlir.table import OPS

_VALUE = re.compile(r"%[\w$.-]+", re.ASCII)
_USE = re.compile(rf"{_VALUE.pattern}(?:#[0-9]+)?", re.ASCII)
_LABEL = re.compile(r"\^[\w$.-]+", re.ASCII)
_DEFINITIONS = re.compile(rf"(?:{_VALUE.pattern}(?:\s*:\s*[0-9]+)?[\s,]*)+=", re.ASCII)
_DICTIONARY = re.compile(rf"\{{\s*(?:{WORD.pattern}|{STRING.pattern})\s*[=,]")
_LOCATION = re.compile(r"loc\s*(?=\()")

# Operations were once written without their dialect.
_IMPLIED_DIALECTS = ("", "func.", "builtin.", "arith.", "math.", "memref.", "cf.")


class Parser(AttributeParser):
    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, file)
        self._names: ChainMap[str, Name] = ChainMap()

    def file(self) -> list[Operation]:
        operations = []
        while not self.at_end:
            if self.sees("{-#"):
                self.skip_brackets()
            elif alias := self.match(ALIAS):
                self.expect("=")
                self.take("type")
                self.aliases[alias] = self.type() if alias[0] == "!" else self.attribute()
            else:
                operations.append(self.operation())
        return operations

    def operation(self) -> Operation:
        first = self.position
        defined = self.separated(self._definition) if self.sees("%") else []
        if defined:
            self.expect("=")
        start, is_generic = self.position, self.sees(STRING)
        written = self.string() if is_generic else self.need(WORD, "an operation")
        if written.startswith("transform.") and not defined:
            return self._transform(start, is_generic)
        op = Operation(self.operation_name(written, start), self.location(start))
        row = OPS[op.name]
        if is_generic:
            self._generic(op, start)
        elif row.parse:
            row.parse(self, op)
        else:
            read_form(self, op, row.form)
        self._skip_location()
        texts = [name if n == 0 else f"{name}#{n}" for name, count in defined for n in range(count)]
        if defined and len(texts) != len(op.types):
            raise self.error(f"{op.name} has {len(op.types)} results, not {len(texts)}", first)
        op.results = list(map(Name, texts or ["%"] * len(op.types), op.types))
        self._declare(op.results if defined else [], first)
        return op

    def _transform(self, start: int, is_generic: bool) -> Operation:
        """It stands for an empty module."""
        transforms.pass_over(self, start, is_generic)
        if is_generic:
            self.expect(":")
            self.type()
        self._skip_location()
        return Operation("builtin.module", self.location(start))

    def _definition(self) -> tuple[str, int]:
        name = self.need(_VALUE, "the name of a result")
        return name, min(self.integer(), len(self.text)) if self.take(":") else 1

    def operation_name(self, written: str, start: int | None = None) -> str:
        for dialect in _IMPLIED_DIALECTS:
            if (name := dialect + written.removeprefix("std.")) in OPS:
                return name
        error = unsupported(f"the operation {written!r}", self.location(start))
        if close := get_close_matches(written, OPS, 1, cutoff=0.9):
            error = self.error(f"{error.message}; did you mean {close[0]!r}?", start)
        raise error

    def _generic(self, op: Operation, start: int) -> None:
        uses = self.enclosed("(", self.use)
        if self.take("<"):
            op.attributes |= self.dictionary()
            self.expect(">")
        if self.sees("("):
            op.regions = self.enclosed("(", self.region)
        self.attributes_of(op)
        self.expect(":")
        op.types = self.function_type(uses)
        self.group_operands(op, uses, start)

    def group_operands(self, op: Operation, uses: list[Use], start: int) -> None:
        """Divides generic syntax's one list of operands among the row's names."""
        groups, is_list = operand_groups(OPS[op.name])
        given = op.attributes.get("operandSegmentSizes", op.attributes.get("operand_segment_sizes"))
        given = plain(given)
        sizes = [0 if each else 1 for each in is_list]
        if isinstance(given, list) and all(isinstance(size, int) for size in given):
            sizes = given
        elif True in is_list:
            sizes[is_list.index(True)] = len(uses) - sum(sizes)
        fits = all(
            size == 1 or (many and size >= 0) for size, many in zip(sizes, is_list, strict=False)
        )
        if len(sizes) != len(groups) or sum(sizes) != len(uses) or not fits:
            raise self.error(f"{op.name} can't take these {len(uses)} operands", start)
        for group, size in zip(groups, sizes, strict=True):
            op.operands[group], uses = uses[:size], uses[size:]

    def _skip_location(self) -> None:
        if self.match(_LOCATION):
            self.skip_brackets()

    def attributes_of(self, op: Operation, before_region: bool = False) -> None:
        if self.sees(_DICTIONARY if before_region else "{"):
            op.attributes |= self.dictionary()

    def use(self) -> Use:
        start, text = self.position, self.need(_USE, "a value")
        name = self._names.get(text.removesuffix("#0"))
        if name is None:
            raise self.error(f"{text} is not defined", start)
        return Use(name, start)

    def uses(self) -> list[Use]:
        """A list, which is empty if what comes next is another operation's result."""
        return self.separated(self.use) if self.sees("%") and not self.sees(_DEFINITIONS) else []

    def mixed(self, op: Operation, group: str, opener: str = "[") -> None:
        """A list of integers and operands, as generic syntax would give it."""
        items = self.enclosed(opener, lambda: self.use() if self.sees("%") else self.integer())
        op.operands[group] = [item for item in items if isinstance(item, Use)]
        op.attributes[f"static_{group}"] = [DYNAMIC if isinstance(n, Use) else n for n in items]

    def check_types(self, uses: Sequence[Use], types: Sequence[Type]) -> None:
        for (name, position), type in zip(uses, types, strict=True):
            if name.type != type:
                raise self.error(
                    f"{name.text} has type {name.type}, where {type} is needed", position
                )

    def types_of(self, uses: Sequence[Use]) -> list[Type]:
        types: list[Type] = []
        for _ in uses:
            self.expect(*[","] * bool(types))
            types.append(self.type())
        self.check_types(uses, types)
        return types

    def function_type(self, uses: Sequence[Use]) -> list[Type]:
        """Checks the operands against `(inputs) -> results`, and gives the results."""
        start, type = self.position, self.type()
        if not isinstance(type, FunctionType) or len(type.inputs) != len(uses):
            raise self.error(f"expected the type of a function of {len(uses)} operands", start)
        self.check_types(uses, type.inputs)
        return list(type.results)

    def value_name(self) -> str:
        return self.need(_VALUE, "the name of a value")

    def argument(self) -> Name:
        text = self.value_name()
        self.expect(":")
        name = Name(text, self.type())
        if self.sees("{"):
            self.skip_brackets()
        self._skip_location()
        return name

    def assignments(self) -> tuple[list[Name], list[Use]]:
        """Reads `(%a = %x, %b = %y)`: new names, and the values that they start from."""

        def assignment() -> tuple[str, Use]:
            text = self.value_name()
            self.expect("=")
            return text, self.use()

        pairs = self.enclosed("(", assignment)
        return [Name(text, use.name.type) for text, use in pairs], [use for _, use in pairs]

    def _declare(self, names: Sequence[Name], position: int) -> None:
        for name in names:
            if name.text in self._names.maps[0]:
                raise self.error(f"{name.text} is defined twice", position)
            self._names[name.text] = name

    def region(self, arguments: Sequence[Name] = ()) -> BasicBlock:
        start, block = self.position, BasicBlock(list(arguments), [])
        self._names = self._names.new_child()
        with self.nested():
            self.expect("{")
            if not arguments and self.match(_LABEL):
                block.arguments = self.enclosed("(", self.argument) if self.sees("(") else []
                self.expect(":")
            self._declare(block.arguments, start)
            while not self.take("}"):
                if self.sees(_LABEL):
                    raise unsupported("a region of several blocks", self.location())
                if self.at_end:
                    raise self.error("this '{' is never closed", start)
                block.operations.append(self.operation())
        self._names = self._names.parents
        return block
