"""The preprocessor, which gives tokens that remember where they were written."""

import copy
import io
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import pcpp
from pcpp.parser import default_lexer

from einloom import ir
from einloom.frontends.c import conditions
from einloom.frontends.c.headers import HEADERS, PREDEFINED
from einloom.frontends.c.tables import without_tables
from einloom.ir import limits
from einloom.ir.errors import Oversized
from einloom.ir.records import record
from einloom.storage.sources import read_source

# One token each in C. pcpp's lexer cuts them up, and would expand a macro `f` inside `1.f`.
_UNDIVIDED = re.compile(r"\.?\d(?:[eEpP][+-]|[\w.])*|\.\.\.|\^=")
_DEEPEST_INCLUDE = 100
# These attributes change a type or run code. Any other is a hint.
_MEANINGFUL = frozenset(("vector_size", "ext_vector_type", "mode", "cleanup"))
_QUESTIONS = re.compile(r"defined|__has_(include|builtin|(c_)?attribute|feature|extension)")


@contextmanager
def skippable() -> Iterator[None]:
    """A function that is past a limit leaves the file's others usable, as a malformed one does."""
    try:
        yield
    except ir.LimitError as error:
        raise Oversized(error.message, error.location) from None


@record
class Token:
    text: str
    location: ir.Location  # for a token that a macro gave, where the macro was used
    expanded: bool
    attributes: str = ""  # those that stood before it, without their spaces


@dataclass
class Preprocessed:
    tokens: list[Token] = field(default_factory=list)
    missing_headers: list[str] = field(default_factory=list)
    tables: dict[str, np.ndarray] = field(default_factory=dict)  # by the word that stands for each
    packs: bool = False  # whether a pragma changes how structs are laid out


def preprocess(
    text: str, file: str, defines: Mapping[str, object], include_dirs: Iterable[str]
) -> Preprocessed:
    preprocessor = _Preprocessor(file)
    preprocessor.path += include_dirs
    for definition in PREDEFINED:
        preprocessor.define(definition)
    for name, value in defines.items():
        spelled = 1 if value is None else int(value) if isinstance(value, bool) else value
        preprocessor.define(f"{name} {spelled}")
    if "NDEBUG" in defines:  # `assert` is known even without its header
        preprocessor.define_assert()
    preprocessor.parse(without_tables(text, preprocessor.output.tables), file)
    try:
        for token in iter(preprocessor.token, None):
            if token.value.strip() and token.type not in preprocessor.t_COMMENT:
                place = token.source or preprocessor.reached
                expanded = bool(getattr(token, "expanded_from", None))
                preprocessor.output.tokens.append(Token(token.value, place, expanded))
    except (IndexError, AttributeError, TypeError, AssertionError):
        # pcpp trips over the likes of a `#define` with no name.
        raise ir.ParseError("this can't be preprocessed", preprocessor.reached) from None
    preprocessor.output.tokens = _without_hints(preprocessor.output.tokens)
    return preprocessor.output


def _without_hints(tokens: list[Token]) -> list[Token]:
    """An attribute that has a meaning stays, so that its declaration is refused."""
    texts, kept, at, attributes = [token.text for token in tokens], [], 0, ""
    while at < len(texts):
        if texts[at] in ("__attribute__", "__attribute"):
            stop = _after_brackets(texts, at + 1)
            words = {word.strip("_") for word in texts[at:stop]}
            if not (words & _MEANINGFUL or ("packed" in words and _ends_enum(texts, at))):
                at, attributes = stop, attributes + "".join(texts[at:stop])
                continue
        kept.append(replace(tokens[at], attributes=attributes) if attributes else tokens[at])
        at, attributes = at + 1, ""
    return kept


def _ends_enum(texts: list[str], at: int) -> bool:
    """Whether `enum` comes before this place, in the same declaration."""
    earlier = (texts[n] for n in reversed(range(at)))
    return next((text for text in earlier if text in ("enum", ";")), None) == "enum"


def _after_brackets(texts: list[str], start: int) -> int:
    """Where the brackets that open at `start` have closed. With none, after the one word there."""
    depth = 0
    for at in range(start, len(texts)):
        depth += (texts[at] == "(") - (texts[at] == ")")
        if depth <= 0:
            return at + 1
    return len(texts)


class _NumberKeepingLexer:
    """pcpp's lexer, with numbers left whole."""

    def __init__(self, lexer: Any) -> None:
        self._lexer = lexer

    def clone(self) -> "_NumberKeepingLexer":
        return _NumberKeepingLexer(self._lexer.clone())

    def input(self, text: str) -> None:
        self._lexer.input(text)
        self._lexer.lineno = 1

    def token(self) -> Any:
        token = self._lexer.token()
        if token is not None:
            text = self._lexer.lexdata
            token.column = token.lexpos - text.rfind("\n", 0, token.lexpos)
            if whole := _UNDIVIDED.match(text, token.lexpos):
                token.value, self._lexer.lexpos = whole[0], whole.end()
        return token


class _Preprocessor(pcpp.Preprocessor):  # type: ignore[misc]
    """The `source` of each token is its Location, which pcpp hands on as it expands macros."""

    def __init__(self, file: str) -> None:
        super().__init__(_NumberKeepingLexer(default_lexer()))
        self.output = Preprocessed()
        self.reached = ir.Location(file, 1, 1)
        self._file = file
        self._included = self._bytes_included = 0
        self._tokens_made: Counter[int] = Counter()  # by the line of the outermost macro
        self._in_condition = False

    def define_assert(self) -> None:
        """As each `#include <assert.h>` does anew."""
        self.define("assert(...) ((void)0)" if "NDEBUG" in self.macros else "assert assert")

    def evalexpr(self, tokens: list[Any]) -> tuple[bool, None]:
        """pcpp's own divides as Python does, and gives some operands the wrong sign."""
        self._in_condition = True
        words = [token.value for token in self.expand_macros(tokens) if token.value.strip()]
        self._in_condition = False
        try:
            return conditions.holds(words, self.macros), None
        except ir.ParseError as error:
            raise ir.ParseError(error.message, self.reached) from None

    def _answered(self, tokens: list[Any]) -> Iterator[Any]:
        """With a number in place of `defined X` and its like, whose operands aren't expanded."""
        tokens = [token for token in tokens if token.value.strip()]
        texts, at = [token.value for token in tokens], 0
        while at < len(tokens):
            token, at = tokens[at], at + 1
            if token.value not in self.macros and _QUESTIONS.fullmatch(token.value):
                start, at = at, _after_brackets(texts, at)
                answer = self._answer(token.value, "".join(texts[start:at]).strip("()"))
                token = copy.copy(token)
                token.type, token.value = self.t_INTEGER, str(int(answer))
            yield token

    def _answer(self, question: str, operand: str) -> bool:
        if question == "defined":
            if not operand.isidentifier():
                raise ir.ParseError("defined takes the name of a macro", self.reached)
            return operand in self.macros
        name, folders = operand[1:-1], self.temp_path * operand.startswith('"') + self.path
        is_found = any(os.path.isfile(os.path.join(folder, name)) for folder in folders)
        return question == "__has_include" and (name in HEADERS or is_found)

    def expand_macros(self, tokens: list[Any], expanding_from: Iterable[str] = ()) -> Any:
        if not self.linemacrodepth:
            self._tokens_made.clear()
        elif expanding_from:
            self._tokens_made[self.linemacro] += len(tokens)
            limits.MACRO_TOKENS.check(self._tokens_made[self.linemacro], self._file, self.reached)
        if self._in_condition:
            tokens[:] = self._answered(tokens)
        return super().expand_macros(tokens, list(expanding_from))

    def group_lines(self, text: str, file: str) -> Iterator[list[Any]]:
        text = text.replace("\f", " ")
        file, lines = file if self.include_depth > 1 else self._file, text.splitlines()
        for line in super().group_lines(text, file):
            for token in line:
                written = lines[token.lineno - 1] if token.lineno <= len(lines) else None
                token.source = ir.Location(file, token.lineno, token.column, written)
            self.reached = next((t.source for t in line if t.value.strip()), self.reached)
            yield line

    def on_error(self, place: Any, line: int, message: str) -> NoReturn:
        raise ir.ParseError(message[:1].lower() + message[1:], place or self.reached)

    def on_file_open(self, is_system_include: bool, path: str) -> io.StringIO:
        if self.include_depth > _DEEPEST_INCLUDE:
            raise ir.ParseError("these headers include each other without end", self.reached)
        text = read_source(path)
        self._included += 1
        self._bytes_included += len(text)
        limits.INCLUDES.check(self._included, self._file, self.reached)
        limits.SOURCE.check(self._bytes_included, f"what {self._file} includes", self.reached)
        return io.StringIO(without_tables(text, self.output.tables))

    def on_include_not_found(
        self, is_malformed: bool, is_system_include: bool, folder: str, name: str
    ) -> NoReturn:
        if is_malformed:
            raise ir.ParseError('#include takes "a file" or <a file>', self.reached)
        if name in HEADERS:
            for definition in HEADERS[name]:
                self.define(definition)
            if name == "assert.h":
                self.define_assert()
        elif is_system_include:
            self.output.missing_headers.append(name)
        else:
            message = f"there is no file {name}; add its folder to include_dirs"
            raise ir.ParseError(message, self.reached)
        raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)

    def on_directive_handle(self, directive: Any, tokens: Any, *context: Any) -> bool:
        words = [token.value for token in tokens]
        if directive.value in ("elifdef", "elifndef"):
            raise ir.ParseError(f"#{directive.value} is not supported; use #elif", self.reached)
        self.output.packs |= directive.value == "pragma" and words[:1] == ["pack"]
        if directive.value == "pragma" and words[:1] not in (["once"], ["pop_macro"]):
            raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)
        return True

    def on_directive_unknown(self, directive: Any, tokens: Any, *context: Any) -> bool:
        if directive.value == "pragma":
            raise ir.ParseError("#pragma pop_macro is not supported", self.reached)
        if directive.value in ("warning", "line") or directive.value.isdigit():
            return True
        text = "".join(token.value for token in tokens)
        problem = text if directive.value == "error" else "is not a directive"
        raise ir.ParseError(f"#{directive.value} {problem}", self.reached)
