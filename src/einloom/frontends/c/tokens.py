"""The preprocessor, which gives tokens that remember where they were written."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pcpp
from pcpp.parser import default_lexer

from einloom import ir
from einloom.frontends.c.tables import without_tables
from einloom.frontends.sources import printable, read_source
from einloom.ir import limits
from einloom.ir.errors import Oversized

# Spellings that compilers accept and pycparser doesn't.
_EXTENSIONS = (
    "__STDC__ 1",
    "__STDC_VERSION__ 201112L",
    "__attribute__(...)",
    "__extension__",
    "_Pragma(text)",
    "__builtin_expect(value, likely) (value)",
    "__builtin_assume_aligned(pointer, ...) (pointer)",
    *(f"INT{bits}_C(value) value" for bits in (8, 16, 32)),
    *("UINT8_C(value) value", "UINT16_C(value) value", "UINT32_C(value) value ## U"),
    *("INT64_C(value) value ## L", "UINT64_C(value) value ## UL"),
    *(f"__{word}{end} {word}" for word in ("restrict", "inline", "const") for end in ("", "__")),
)

# One token each in C. pcpp's lexer cuts them up, and would expand a macro `f` inside `1.f`.
_UNDIVIDED = re.compile(r"\.?\d(?:[eEpP][+-]|[\w.])*|\.\.\.|\^=")
_DEEPEST_INCLUDE = 100


@contextmanager
def skippable() -> Iterator[None]:
    """A function that is past a limit leaves the file's others usable, as a malformed one does."""
    try:
        yield
    except ir.LimitError as error:
        raise Oversized(error.message, error.location) from None


@dataclass(frozen=True)
class Token:
    text: str
    location: ir.Location  # for a token that a macro gave, where the macro was used
    expanded: bool


@dataclass
class Preprocessed:
    tokens: list[Token] = field(default_factory=list)
    missing_headers: list[str] = field(default_factory=list)
    tables: dict[str, np.ndarray] = field(default_factory=dict)  # by the word that stands for each


def preprocess(
    text: str, file: str, defines: Mapping[str, object], include_dirs: Iterable[str]
) -> Preprocessed:
    preprocessor = _Preprocessor(file)
    preprocessor.path += include_dirs
    for definition in _EXTENSIONS:
        preprocessor.define(definition)
    for name, value in defines.items():
        spelled = 1 if value is None else int(value) if isinstance(value, bool) else value
        preprocessor.define(f"{name} {spelled}")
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
    return preprocessor.output


class _Lexer:
    """pcpp's lexer, with numbers left whole."""

    def __init__(self, lexer: Any) -> None:
        self._lexer = lexer

    def clone(self) -> "_Lexer":
        return _Lexer(self._lexer.clone())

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
        super().__init__(_Lexer(default_lexer()))
        self.output = Preprocessed()
        self.reached = ir.Location(file, 1, 1)
        self._file = file
        self._included = self._bytes_included = 0
        self._tokens_made: Counter[int] = Counter()  # by the line of the outermost macro

    def expand_macros(self, tokens: list[Any], expanding_from: Iterable[str] = ()) -> Any:
        if not self.linemacrodepth:
            self._tokens_made.clear()
        elif expanding_from:
            self._tokens_made[self.linemacro] += len(tokens)
            limits.MACRO_TOKENS.check(self._tokens_made[self.linemacro], self._file, self.reached)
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
        return io.StringIO(without_tables(printable(text), self.output.tables))

    def on_include_not_found(
        self, is_malformed: bool, is_system_include: bool, folder: str, name: str
    ) -> NoReturn:
        if is_malformed:
            raise ir.ParseError('#include takes "a file" or <a file>', self.reached)
        self.output.missing_headers.append(name)
        if not is_system_include and name not in STANDARD_HEADERS:
            message = f"there is no file {name}; add its folder to include_dirs"
            raise ir.ParseError(message, self.reached)
        raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)

    def on_directive_handle(self, directive: Any, tokens: Any, *context: Any) -> bool:
        if directive.value == "pragma" and [token.value for token in tokens] != ["once"]:
            raise pcpp.OutputDirective(pcpp.Action.IgnoreAndRemove)
        return True

    def on_directive_unknown(self, directive: Any, tokens: Any, *context: Any) -> bool:
        if directive.value in ("warning", "line", "pragma") or directive.value.isdigit():
            return True
        text = "".join(token.value for token in tokens)
        problem = text if directive.value == "error" else "is not a directive"
        raise ir.ParseError(f"#{directive.value} {problem}", self.reached)


STANDARD_HEADERS = frozenset(
    f"{name}.h"
    for group in (
        ("assert", "ctype", "errno", "float", "inttypes", "limits", "math", "omp", "stdbool"),
        ("stddef", "stdint", "stdio", "stdlib", "string", "sys/time", "time", "unistd"),
    )
    for name in group
)
