"""Patterns in the TableGen spelling of MMTR. Each becomes a script, and is read as any other is."""

import re
from collections.abc import Iterator
from typing import NoReturn

from einloom import ir
from einloom.frontends.script.reading import parse_script
from einloom.ir import limits
from einloom.ir.records import record
from einloom.schedule.patterns import Pattern

_TOKEN = re.compile(r'(\s+|//[^\n]*|/\*.*?\*/)|[A-Za-z_]\w*|\d{1,9}|"[^"\n]*"|.', re.S | re.A)
_INDICES = "jklmnopq"  # of the loops, from the outermost in
_OPERATORS = {
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "FAdd": "+",
    "FSub": "-",
    "FMul": "*",
    "FDiv": "/",
}
_TYPES = {"i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64"}
_TYPES |= {"f32": "float32", "f64": "float64"}
_CLOSERS = {"<": ">", "[": "]"}


@record
class _Term:
    """A word, perhaps with arguments in angle brackets. A list is the word `[`."""

    word: str
    args: tuple["_Term", ...]
    location: ir.Location

    def fail(self, message: str) -> NoReturn:
        raise ir.ParseError(message, self.location)

    def parts(self, word: str, *counts: int) -> tuple["_Term", ...]:
        if self.word != word:
            self.fail(f"expected {'a list' if word == '[' else word}, not {self.word}")
        if counts and len(self.args) not in counts:
            self.fail(f"{word} takes {counts[0]} arguments, not {len(self.args)}")
        return self.args

    @property
    def number(self) -> int:
        if not (self.word.isdigit() and self.word.isascii() and int(self.word)):
            self.fail(f"expected a positive number, not {self.word}")
        return int(self.word)


def read_tablegen(text: str, file: str) -> list[Pattern]:
    definitions = _Parser(text, file).definitions()
    chosen = {name: term for name, term in definitions.items() if term.word == "MPattern"}
    return [_pattern(name, term) for name, term in chosen.items()]


class _Parser:
    def __init__(self, text: str, file: str) -> None:
        self._tokens = list(_tokens(text, file))[::-1]
        self._known: dict[str, _Term] = {}

    def definitions(self) -> dict[str, _Term]:
        while len(self._tokens) > 1:
            self._expect("def")
            name = self._next()
            if not name.word.isidentifier() or name.word in self._known:
                name.fail(f"expected a new name, not {name.word}")
            self._expect(":")
            self._known[name.word] = self._term(0)
            self._expect(";")
        return self._known

    def _next(self) -> _Term:
        return self._tokens.pop() if len(self._tokens) > 1 else self._tokens[0]

    def _expect(self, word: str) -> None:
        if (token := self._next()).word != word:
            token.fail(f"expected {word}, not {token.word}")

    def _term(self, depth: int) -> _Term:
        head = self._next()
        limits.NESTING.check(depth, "this pattern", head.location)
        if not (head.word == "[" or re.fullmatch(r'\w+|".*"', head.word)):
            head.fail(f"unexpected {head.word}")
        if head.word != "[" and self._tokens[-1].word != "<":
            return self._known.get(head.word, head)
        closer = _CLOSERS[head.word if head.word == "[" else self._next().word]
        args: list[_Term] = []
        while self._tokens[-1].word != closer:
            if args:
                self._expect(",")
            args.append(self._term(depth + 1))
        self._next()
        return _Term(head.word, tuple(args), head.location)


def _tokens(text: str, file: str) -> Iterator[_Term]:
    lines, line, start = text.split("\n"), 1, 0
    for found in _TOKEN.finditer(text):
        if not found[1]:
            place = ir.Location(file, line, found.start() - start + 1, lines[line - 1])
            yield _Term(found[0], (), place)
        elif "\n" in found[0]:
            line, start = line + found[0].count("\n"), found.start() + found[0].rindex("\n") + 1
    yield _Term("the end of the file", (), ir.Location(file, line, len(lines[-1]) + 1, lines[-1]))


class _Operands:
    """The arrays of one pattern. In the script they are numbered, so that any name will do."""

    def __init__(self, accesses: _Term, extents: dict[str, str]) -> None:
        self.extents = extents
        self.indices: dict[str, list[str]] = {}
        self.types: dict[str, str] = {}
        self._count = 0
        for access in accesses.parts("["):
            array, listed = access.parts(
                "WriteAccess" if "Write" in access.word else "ReadAccess", 2
            )
            indices = [each.word for each in listed.parts("[")]
            if not set(indices) <= extents.keys():
                listed.fail(f"the indices of this pattern are {', '.join(extents)}")
            if self.indices.setdefault(array.word, indices) != indices:
                access.fail(f"{array.word} has other indices in an earlier access")

    def name(self, array: str) -> str:
        return f"{re.sub('[^A-Z]', '', array.upper())[:8]}_{list(self.indices).index(array)}"

    def element(self, array: _Term, type: str) -> str:
        if array.word not in self.indices:
            array.fail(f"{array.word} has no access")
        if self.types.setdefault(array.word, type) != type:
            array.fail(f"{array.word} is used as {self.types[array.word]} and as {type}")
        return f"{self.name(array.word)}[{', '.join(self.indices[array.word]) or '()'}]"

    def value(self, term: _Term, type: str) -> str:
        self._count += 1
        limits.AFFINE_TERMS.check(self._count, "this pattern", term.location)
        if term.word in _OPERATORS:
            if term.word.startswith("F") != type.startswith("float"):
                term.fail(f"{term.word} doesn't give {type}")
            a, b = (self.value(each, type) for each in term.parts(term.word, 2))
            return f"({a} {_OPERATORS[term.word]} {b})"
        if term.word in ("SExt", "ZExt"):
            (load,) = term.parts(term.word, 1)
            array, narrow = load.parts("Load", 2)
            return f"T.{type}({self.element(array, 'u' * (term.word == 'ZExt') + _type(narrow))})"
        array, *stated = term.parts("Load", 1, 2)
        if stated and _type(stated[0]) != type:
            term.fail(f"expected {type}, not {_type(stated[0])}")
        return self.element(array, type)

    def argument(self, term: _Term) -> str | None:
        """`strideB` is the step of B's first axis, and `sizeJ` the extent of a loop."""
        array, loop = term.word.removeprefix("stride"), term.word.removeprefix("size").lower()
        if term.word in self.types:
            return f"{self.name(term.word)}.data"
        if array in self.types and self.indices[array]:
            return f"{self.name(array)}_stride"
        if term.word.startswith("size") and loop in self.extents:
            return f"T.int64({self.extents[loop]})"
        if term.word != "empty":
            term.fail(f"{term.word} is not an array, a stride of one, a size or `empty`")
        return None

    def signature(self, passed: list[str]) -> list[str]:
        """An array whose stride isn't passed must be contiguous."""
        names = [self.name(array) for array in self.types]
        lines = [f"def FUNCTION({', '.join(f'{name}_: T.handle' for name in names)}):"]
        lines += [f"    {size} = T.int64()" for size in self.extents.values() if not size.isdigit()]
        for array, name in zip(self.types, names, strict=True):
            shape = [self.extents[index] for index in self.indices[array]]
            steps = [" * ".join(["1", *shape[axis + 1 :]]) for axis in range(len(shape))]
            if (stride := f"{name}_stride") in passed:
                lines.append(f"    {stride} = T.int64()")
                steps[0] = stride
            details = f"[{', '.join(shape)}], {self.types[array]!r}, strides=[{', '.join(steps)}]"
            lines.append(f"    {name} = T.match_buffer({name}_, {details})")
        return lines


def _type(term: _Term) -> str:
    if term.word not in _TYPES:
        term.fail(f"expected one of {', '.join(_TYPES)}, not {term.word}")
    return _TYPES[term.word]


def _extents(term: _Term) -> dict[str, str]:
    if term.word == "Parametrized":
        count = term.parts(term.word, 1)[0].number
        sizes = [f"size_{index}" for index in _INDICES[:count]]
    else:
        sizes = [str(each.number) for each in term.parts("Fixed", 1)[0].parts("[")]
        count = len(sizes)
    if not 0 < count <= len(_INDICES):
        term.fail(f"a pattern has from 1 to {len(_INDICES)} loops")
    return dict(zip(_INDICES, sizes, strict=False))


def _pattern(name: str, term: _Term) -> Pattern:
    store, domain, accesses, emitter = term.parts("MPattern", 4)
    value, target, *stated = store.parts("Store", 2, 3)
    type = _type(stated[0]) if stated else "float32" if value.word[0] in "FL" else "int32"
    operands = _Operands(accesses, extents := _extents(domain))
    statement = f"{operands.element(target, type)} = {operands.value(value, type)}"
    function, listed = emitter.parts("Emitter", 2)
    if not re.fullmatch(r'"[A-Za-z_]\w*"', function.word, re.ASCII):
        function.fail("expected the name of a C function, in quotes")
    passed = list(filter(None, map(operands.argument, listed.parts("["))))
    loops = [f"{'    ' * n}for {i} in range({x}):" for n, (i, x) in enumerate(extents.items(), 1)]
    bodies = {
        "meaning": [*loops, "    " * (len(loops) + 1) + statement],
        "call": [f'    T.call_extern("void", {", ".join([function.word, *passed])})'],
    }
    head = "\n".join(["@T.prim_func", *operands.signature(passed)])
    texts = ["\n".join([head.replace("FUNCTION(", f"{x}("), *body]) for x, body in bodies.items()]
    try:
        module = parse_script("\n".join(texts))
        return Pattern(module["meaning"], module["call"], name=name)
    except ir.Error as error:
        term.fail(error.message)
