"""Reads tokens on demand, as what `4x8xf32` or `d0-1` is made of depends on where it stands."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from einloom import ir
from einloom.ir import limits

T = TypeVar("T")


WORD = re.compile(r"[A-Za-z_][\w$.]*", re.ASCII)
INTEGER = re.compile(r"0x[0-9a-fA-F]{1,32}|[0-9]{1,40}(?![0-9])")
STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')  # possessive, as one may hold a model's weights
_SPACE = re.compile(r"(?:\s+|//[^\n]*)*+")
_SHOWN = re.compile(r"[%#!@^]?[\w$.]{1,40}|\S")
_SKIPPED = re.compile(rf'{STRING.pattern}|->|>=|[^-"<>(){{}}\[\]/]+|.', re.DOTALL)
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|.)")
_CLOSERS = {"<": ">", "(": ")", "[": "]", "{": "}"}


def unsupported(what: str, location: ir.Location | None) -> ir.ParseError:
    return ir.ParseError(f"{what} is not supported", location)


class Lexer:
    """`position` is always at the start of a token, or at the end of the text."""

    def __init__(self, text: str, file: str) -> None:
        self.text, self._file = text, file
        self._line_starts = [0, *[found.end() for found in re.finditer("\n", text)]]
        self._depth = 0
        self.advance(0)

    def advance(self, end: int) -> None:
        space = _SPACE.match(self.text, end)
        self.position = space.end() if space else end

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    def location(self, position: int | None = None) -> ir.Location:
        position = self.position if position is None else position
        line = bisect_right(self._line_starts, position)
        start = self._line_starts[line - 1]
        text = self.text[start : start + 400].partition("\n")[0]
        column = position - start + 1
        return ir.Location(self._file, line, column, text if column <= len(text) + 1 else None)

    def error(self, message: str, position: int | None = None) -> ir.ParseError:
        return ir.ParseError(message, self.location(position))

    def expected(self, what: str) -> ir.ParseError:
        found = _SHOWN.match(self.text, self.position)
        return self.error(f"expected {what}, not {repr(found[0]) if found else 'the end'}")

    def sees(self, token: str | re.Pattern[str]) -> bool:
        if not isinstance(token, str):
            return token.match(self.text, self.position) is not None
        word = WORD.match(self.text, self.position) if token[-1].isalnum() else None
        return word[0] == token if word else self.text.startswith(token, self.position)

    def take(self, token: str) -> bool:
        if found := self.sees(token):
            self.advance(self.position + len(token))
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.take(token):
                raise self.expected(repr(token))

    def match(self, pattern: re.Pattern[str]) -> str | None:
        if found := pattern.match(self.text, self.position):
            self.advance(found.end())
        return found[0] if found else None

    def need(self, pattern: re.Pattern[str], what: str) -> str:
        if (found := self.match(pattern)) is None:
            raise self.expected(what)
        return found

    def integer(self) -> int:
        start, sign = self.position, -1 if self.take("-") else 1
        digits = self.need(INTEGER, "an integer")
        value = sign * int(digits, 16 if digits.startswith("0x") else 10)
        if not -(2**63) <= value < 2**63:
            raise self.error(f"{value} doesn't fit in 64 bits", start)
        return value

    def string(self) -> str:
        def unescaped(found: re.Match[bytes]) -> bytes:
            if len(found[1]) == 2:
                return bytes.fromhex(found[1].decode())
            return {b"n": b"\n", b"t": b"\t"}.get(found[1], found[1])

        raw = self.need(STRING, "a string")[1:-1].encode()
        return _ESCAPE.sub(unescaped, raw).decode(errors="backslashreplace")

    def separated(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.take(","):
            items.append(item())
        return items

    def enclosed(self, opener: str, item: Callable[[], T]) -> list[T]:
        """A list between brackets, which may be empty."""
        with self.nested():
            self.expect(opener)
            items = [] if self.sees(_CLOSERS[opener]) else self.separated(item)
            self.expect(_CLOSERS[opener])
        return items

    def skip_brackets(self) -> str:
        """Passes over the bracket at hand and all up to its partner, and gives what is between."""
        start, depth = self.position, 0
        opener = self.text[start : start + 1]
        if opener not in _CLOSERS:
            raise self.expected("a bracket")
        while not self.at_end:
            end = self.position
            piece = self.need(_SKIPPED, "more")
            depth += (piece == opener) - (piece == _CLOSERS[opener])
            if depth == 0:
                return self.text[start + 1 : end].strip()
        raise self.error(f"this {opener!r} is never closed", start)

    @contextmanager
    def nested(self) -> Iterator[None]:
        if self._depth == limits.NESTING.most:
            raise limits.NESTING.error("this", self.location())
        self._depth += 1
        yield
        self._depth -= 1
