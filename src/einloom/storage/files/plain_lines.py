"""Proving, at gigabytes a second, that every line of a text is a plain row of numbers.

Each class of character becomes a string of bits, one for each byte. A marker is set at the start
of every line, and all the markers step through the grammar together, 64 bytes to an operation. One
that meets the wrong character is dropped, so the text is plain if each line's marker reaches its
end.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from einloom.ir import DType
from einloom.storage.layout import Array


def _advanced(markers: Array) -> Array:
    moved: Array = markers << 1
    moved[1:] |= markers[:-1] >> 63
    return moved


def _past_one(markers: Array, optional: Array) -> Array:
    taken = markers & optional
    return markers ^ taken | _advanced(taken) if np.count_nonzero(taken) else markers


def _past_any(markers: Array, run: Array) -> Array:
    """Adding a marker to a run of ones carries it to the end. Very long runs may lose it."""
    total: Array = markers + run
    total[1:] += total[:-1] < run[:-1]
    total &= ~run
    return total


def _past_some(markers: Array, run: Array) -> Array:
    return _past_any(markers & run, run)


class _Classes:
    """Bit strings that tell where a text has certain characters."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        self._codes = np.frombuffer(text, np.uint8)
        self._scratch = np.empty_like(self._codes)
        self._nowhere = np.zeros(len(text) // 64, "<u8")

    def _packed(self, mask: Array) -> Array:
        return np.packbits(mask, bitorder="little").view("<u8")

    def digits(self) -> Array:
        values = np.subtract(self._codes, ord("0"), out=self._scratch)
        return self._packed(np.less(values, 10, out=self._scratch.view(bool)))

    def any_of(self, characters: bytes) -> Array:
        found = [
            self._packed(np.equal(self._codes, code, out=self._scratch.view(bool)))
            for code in characters
            if code in self._text
        ]
        return reduce(np.bitwise_or, found) if found else self._nowhere


def whole_words(text: bytes, rest: bytes) -> bytes:
    """The two parts, and enough blank lines to end the last line and fill the last 64 bytes."""
    return b"".join([text, rest, b"\n" * (64 - (len(text) + len(rest)) % 64)])


def is_plain(text: bytes, columns: Sequence[DType]) -> bool:
    """Whether each line is blank, or one token for each column with nothing left over.

    An integer is `-?D+` and a real `-?D*.?D*([eE][+-]?D+)?`, whose digits its parser insists on.
    The text must come from `whole_words`.
    """
    classes = _Classes(text)
    digit, blank, newline = classes.digits(), classes.any_of(b" \t"), classes.any_of(b"\n")
    minus, point, exponent = classes.any_of(b"-"), classes.any_of(b"."), classes.any_of(b"eE")
    starts = _advanced(newline)
    starts[0] |= 1
    at = first = _past_any(starts, blank)
    for number, column in enumerate(columns):
        at = _past_one(_past_some(at, blank) if number else at, minus)
        if column.is_integer:
            at = _past_some(at, digit)
        else:
            at = _past_any(_past_one(_past_any(at, digit), point), digit)
            power = _past_one(_advanced(at & exponent), minus | classes.any_of(b"+"))
            at = at & ~exponent | _past_some(power, digit)
    ends = _past_one(_past_any(at, blank) | first, classes.any_of(b"\r"))
    return not np.count_nonzero(newline & ~ends)
