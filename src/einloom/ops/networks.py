"""Sorting networks for short rows. They have no branch, so many rows go through one in vectors."""

from collections.abc import Iterator, Sequence

from einloom import ir
from einloom.ir import prim
from einloom.ir.code import Code
from einloom.ops.procedures import has_lanes
from einloom.ops.quicksort import Item, precedes
from einloom.ops.values import Value

_LONGEST = 50
_LONGEST_WITH_PLACES = 24


def suits(x: Value, *, with_places: bool = False) -> bool:
    length, most = ir.constant(x.shape[-1]) or 0, _LONGEST_WITH_PLACES if with_places else _LONGEST
    return 0 < length <= most and has_lanes(x.shape[:-1])


def _exchanges(length: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange."""
    powers = [1 << bit for bit in reversed(range((length - 1).bit_length()))]
    for power in powers:
        merges = [(wider - power, power) for wider in powers if wider > power]
        for distance, bit in [(power, 0), *merges]:
            yield from ((a, a + distance) for a in range(length - distance) if a & power == bit)


def in_order(code: Code, given: Sequence[Item]) -> list[Item]:
    """Of keys, or of keys and their places. LLVM drops the steps whose results go unused."""
    items = [tuple(code.let("item", part) for part in item) for item in given]
    for a, b in _exchanges(len(items)):
        swaps = code.let("swaps", precedes(items[b], items[a], stable=len(items[a]) > 1))
        items[a], items[b] = (
            tuple(
                code.let("item", prim("select", swaps, *pair)) for pair in zip(*sides, strict=True)
            )
            for sides in ((items[b], items[a]), (items[a], items[b]))
        )
    return items
