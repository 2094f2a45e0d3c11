"""Reads FlatBuffers, trusting no offset. Vectors are views, so a false length allocates nothing."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from einloom import ir

_LONGEST_TEXT = 200


def span(data: bytes, start: int, length: int) -> memoryview:
    if start < 0 or start + length > len(data):
        raise ir.ParseError(
            f"it is cut short or damaged: it has {len(data)} bytes, "
            f"and refers to bytes {start} to {start + length}"
        )
    return memoryview(data)[start : start + length]


def _number(data: bytes, start: int, code: str) -> Any:
    return struct.unpack("<" + code, span(data, start, struct.calcsize("<" + code)))[0]


class Table:
    """Fields are found by their number in the schema, and typed by `struct`'s codes."""

    def __init__(self, data: bytes, reference: int = 0) -> None:
        self._data = data
        self._start = reference + _number(data, reference, "I")
        self._slots = self._start - _number(data, self._start, "i")
        self._slot_count = _number(data, self._slots, "H") // 2 - 2

    def _place(self, field: int) -> int | None:
        if field >= self._slot_count:
            return None
        offset = _number(self._data, self._slots + 4 + 2 * field, "H")
        return self._start + offset if offset else None

    def _items(self, field: int, width: int) -> range:
        """Where each item of a vector starts."""
        if (place := self._place(field)) is None:
            return range(0)
        start = place + _number(self._data, place, "I") + 4
        items = span(self._data, start, _number(self._data, start - 4, "I") * width)
        return range(start, start + len(items), width)

    def number(self, field: int, code: str, default: Any = 0) -> Any:
        place = self._place(field)
        return default if place is None else _number(self._data, place, code)

    def vector(self, field: int, code: str) -> np.ndarray:
        dtype = np.dtype("<" + code)
        items = self._items(field, dtype.itemsize)
        return np.frombuffer(self._data, dtype, len(items), items.start)

    def text(self, field: int) -> str:
        """The printable start of a string."""
        text = self.vector(field, "B")[:_LONGEST_TEXT].tobytes().decode(errors="backslashreplace")
        return "".join(each if each.isprintable() else "?" for each in text)

    def table(self, field: int) -> Table | None:
        place = self._place(field)
        return None if place is None else Table(self._data, place)

    def tables(self, field: int) -> list[Table]:
        return [Table(self._data, place) for place in self._items(field, 4)]
