"""A file as its top-level declarations. Each is parsed by itself, so a fault spoils only one."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from pycparser import c_ast, c_parser

from einloom import ir
from einloom.frontends.c.library import TYPEDEFS
from einloom.frontends.c.tokens import Preprocessed, skippable
from einloom.frontends.c.values import StructType
from einloom.ir.recursion import with_room

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
STEPS = {"++": "+", "--": "-", "p++": "+", "p--": "-"}


def descendants(node: c_ast.Node) -> Iterator[c_ast.Node]:
    pending = [node]
    while pending:
        yield pending[-1]
        pending += pending.pop()


def names_in(node: c_ast.Node) -> list[str]:
    return [each.name for each in descendants(node) if isinstance(each, c_ast.ID)]


def holds(node: c_ast.Node, *kinds: type) -> bool:
    return any(isinstance(inner, kinds) for inner in descendants(node))


def changing_names(body: c_ast.Node) -> frozenset[str]:
    """Those that it assigns to, or takes the address of."""
    changed = [node.lvalue for node in descendants(body) if isinstance(node, c_ast.Assignment)]
    changed += [
        node.expr
        for node in descendants(body)
        if isinstance(node, c_ast.UnaryOp) and node.op in ("&", *STEPS)
    ]
    return frozenset(node.name for node in changed if isinstance(node, c_ast.ID))


def tag_of(node: c_ast.Struct | c_ast.Union | c_ast.Enum) -> str:
    return f"{type(node).__name__.lower()} {node.name}"


class TranslationUnit:
    """pycparser is given one token on each line, so the line of a node is its token's number."""

    def __init__(self, source: Preprocessed) -> None:
        self.functions: dict[str, c_ast.FuncDef | ir.ParseError] = {}
        self.declarations: dict[str, c_ast.Node] = {}  # a Decl, a Typedef, or a type that has it
        # What all the file's functions share, by the node that defines it.
        self.structs: dict[c_ast.Node, StructType] = {}
        self.variables: dict[tuple[c_ast.Node, tuple[str, ...]], np.ndarray] = {}
        self.packs = source.packs
        self.faults: dict[str, ir.ParseError] = {}  # for each word of a declaration that failed
        self.tables, self._tokens = source.tables, source.tokens
        self._texts = [token.text for token in source.tokens]
        self._missing = source.missing_headers
        self._typedefs = set(TYPEDEFS)
        self._closers = self._match_brackets()
        self._statements: dict[int, range] = {}  # the innermost one that each token is in
        start = 0
        while start < len(self._texts):
            start = self._read_declaration(start)

    @cached_property
    def changing(self) -> frozenset[str]:
        """The names that anything in the file may change."""
        nodes = [*self.functions.values(), *self.declarations.values()]
        return frozenset().union(*[changing_names(x) for x in nodes if isinstance(x, c_ast.Node)])

    def attributes_of_declaration(self, node: c_ast.Node) -> tuple[str, str]:
        """Those of a declared name: all that stand beside it, and all beside others in its list."""
        texts, at = self._texts, node.coord.line - 1
        first = last = at
        while first and texts[first - 1] not in ("{", ";", "}"):
            first -= 1
        while last < len(texts) - 1 and texts[last] != ";":
            last = self._closers.get(last, last) + 1
        # What follows a closing brace belongs to the type that it ends.
        found = "".join(
            x.attributes for x in self._tokens[first : last + 1][texts[first - 1] == "}" :]
        )
        return ("", found) if "," in texts[first:last] else (found, "")

    def attributes_of_struct(self, node: c_ast.Struct | c_ast.Union) -> str:
        """Those after its keyword, and after its closing brace."""
        opening = self._texts.index("{", node.coord.line - 1)
        places = [*range(opening - bool(node.name), opening + 1), self._closers[opening] + 1]
        return "".join(self._tokens[at].attributes for at in places)

    def location(self, node: c_ast.Node) -> ir.Location | None:
        return self._tokens[node.coord.line - 1].location if node.coord else None

    def is_from_macro(self, node: c_ast.Node) -> bool:
        return bool(self._tokens[node.coord.line - 1].expanded)

    def span(self, node: c_ast.Node) -> ir.Location | None:
        """The whole of the statement or function. One that ends inside a macro has no `end`."""
        tokens = node.coord and self._statements.get(node.coord.line - 1)
        if not tokens:
            return self.location(node)
        first, last = self._tokens[tokens[0]].location, self._tokens[tokens[-1]]
        if last.expanded or last.location.file != first.file or not last.location.column:
            return first
        return replace(first, end=(last.location.line, last.location.column + len(last.text)))

    def _match_brackets(self) -> dict[int, int]:
        closers, opened = {}, []
        for number, text in enumerate(self._texts):
            if text in _CLOSERS:
                opened.append(number)
            elif text in _CLOSERS.values():
                if not opened:
                    raise self._error(f"this {text} closes nothing", number)
                if (due := _CLOSERS[self._texts[opened[-1]]]) != text:
                    raise self._error(f"expected {due} before this {text}", number)
                closers[opened.pop()] = number
        if opened:
            raise self._error(f"this {self._texts[opened[-1]]} is never closed", opened[-1])
        return closers

    def _error(self, message: str, token: int) -> ir.ParseError:
        if self._missing:
            message += f"\nnot found, and so left out: {', '.join(self._missing)}"
        return ir.ParseError(message, self._tokens[min(token, len(self._tokens) - 1)].location)

    def _read_declaration(self, start: int) -> int:
        """Reads the one that starts at this token, and tells where the next starts."""
        texts, last, name = self._texts, start, None
        while last < len(texts) - 1 and texts[last] != ";":
            if texts[last] == "(":
                name = texts[last - 1]
            if texts[last] == "{" and texts[last - 1] == ")":
                break
            last = min(self._closers.get(last, last) + 1, len(texts) - 1)
        body, stop = last, self._closers.get(last, last) + 1
        try:
            for node in self._parse(start, stop):
                self._declare(node)
        except ir.ParseError as error:
            if name and texts[body] == "{":
                self.functions[name] = error
            else:
                self.faults.update(dict.fromkeys(texts[start:stop], error))
        else:
            if texts[body] == "{":
                self._statements.update(dict.fromkeys(range(start, stop), range(start, stop)))
                self._find_statement(body)
        return stop

    def _parse(self, start: int, stop: int) -> list[c_ast.Node]:
        texts = self._texts[start:stop]
        known = self._typedefs.intersection(texts)
        prelude = " ".join(f"typedef int {name};" for name in known)
        text, place = (
            "\n".join([prelude, f"#line {start + 1}", *texts]),
            self._tokens[start].location,
        )
        try:
            with skippable():
                tree = with_room(lambda: c_parser.CParser().parse(text), "this", place)
        except c_parser.ParseError as error:
            line, message = re.findall(r"(?s)^[^:]*(?::(\d+))?(?::\d+)?: (.*)", str(error))[0]
            token = int(line) - 1 if line else stop - 1
            raise self._error(_reworded(message), max(token, start)) from None
        except (AssertionError, AttributeError, ValueError):
            raise self._error("this declaration can't be parsed", start) from None
        return list(tree.ext[len(known) :])

    def _declare(self, node: c_ast.Node) -> None:
        if isinstance(node, c_ast.FuncDef):
            name = node.decl.name
            twice = ir.ParseError(f"{name} is defined twice", self.location(node.decl))
            self.functions[name] = twice if name in self.functions else node
            return
        if isinstance(node, c_ast.Typedef):
            self._typedefs.add(node.name)
        if isinstance(node, c_ast.Typedef | c_ast.Decl) and node.name:
            known = self.declarations.get(node.name, node)
            self.declarations[node.name] = max(node, known, key=_finality)
        for inner in descendants(node):
            if isinstance(inner, c_ast.Enum) and inner.values:
                self.declarations.update((each.name, inner) for each in inner.values.enumerators)
                self.declarations[tag_of(inner)] = inner
            if isinstance(inner, c_ast.Struct | c_ast.Union) and inner.decls is not None:
                self.declarations[tag_of(inner)] = inner

    def _find_statement(self, start: int) -> int:
        """Notes the statement that starts at this token, and those in it. Tells where it stops."""
        texts, stop = self._texts, start + 1
        match texts[start]:
            case "{":
                while stop < self._closers[start]:
                    stop = self._find_statement(stop)
                stop = self._closers[start] + 1
            case "for" | "while" | "switch" | "if":
                stop = self._find_statement(self._closers[stop] + 1)
                if texts[start] == "if" and texts[stop] == "else":
                    stop = self._find_statement(stop + 1)
            case "do":
                stop = self._closers[self._find_statement(stop) + 1] + 2
            case _:
                stop = start
                while texts[stop] not in (";", "}"):
                    stop = self._closers.get(stop, stop) + 1
                stop += texts[stop] == ";"
        for token in range(start, stop):
            if self._statements[token].start < start:
                self._statements[token] = range(start, stop)
        return stop


def _finality(node: c_ast.Node) -> tuple[bool, bool]:
    """A variable may be declared often, and is defined by the one with its value."""
    return bool(getattr(node, "init", None)), "extern" not in getattr(node, "storage", ())


def _reworded(message: str) -> str:
    if message.startswith("before: "):
        return f"unexpected {message.removeprefix('before: ')}"
    return message[:1].lower() + message[1:]
