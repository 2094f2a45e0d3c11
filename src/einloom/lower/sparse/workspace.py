"""Sets of coordinates, for a row whose entries come out of order and more than once.

Neither kind holds values. Each tells where a coordinate ranks in its row, so the values are folded
straight into the result and are never sorted.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from einloom import ir
from einloom.lower.sparse.code import Code, at_most, bitwise, both, widen
from einloom.lower.sparse.radix import Table, key_type
from einloom.lower.sparse.search import lower_bound

# A bitmap and its ranks take three bits for each coordinate: 6 MB a thread, at most.
LONGEST_BITMAP = 1 << 24
# Up to this many words, insertion sorts them faster than a walk down the summaries.
_FEW_WORDS = 12

_WORD = ir.dtype("uint64")

# Writes the loops of a row, with the given action for each coordinate that they meet.
Traversal = Callable[[Callable[[], None]], None]


class Row(NamedTuple):
    """The distinct coordinates of a row: how many, and how many are below a given one."""

    size: ir.Expr
    rank: Callable[[ir.Expr], ir.Expr]


class Bitmap:
    """One bit for each coordinate, and a list of the words in use. All is clear between rows."""

    def __init__(self, code: Code, extent: ir.Expr) -> None:
        self.code = code
        self.length = code.let("words", ir.ceildiv(extent, 64))
        self.bits = self._cleared("bits", self.length)
        self.used = code.array("used", ir.INT32, self.length + 1)
        self.ranks = code.array("ranks", ir.INT32, self.length)
        # A bit for each word of the one before.
        self.summary = self._cleared("summary", ir.ceildiv(self.length, 64))
        self.top = self._cleared("top", ir.ceildiv(self.length, 64 * 64))

    def _cleared(self, name: str, length: ir.Expr) -> ir.Tensor:
        words = self.code.array(name, _WORD, length)
        self.code.fill(words, 0, length, 0)
        return words

    def count(self, traverse: Traversal, coordinate: ir.Expr) -> ir.Expr:
        code, words = self.code, self._collect(traverse, coordinate)
        count = code.scalar("count", 0)
        with code.loop("at", 0, words) as at:
            word = self.bits[code.let("word", widen(self.used[at]))]
            code.step(count, _population(word))
            code.set(word, 0)
        return code.let("count", count)

    @contextmanager
    def ranked(self, traverse: Traversal, coordinate: ir.Expr) -> Iterator[Row]:
        code, words = self.code, self._collect(traverse, coordinate)
        code.choose(
            at_most(words, _FEW_WORDS),
            lambda: self._sort_by_insertion(words),
            lambda: self._sort_by_summaries(words),
        )
        count = code.scalar("count", 0)
        with code.loop("at", 0, words) as at:
            word = code.let("word", widen(self.used[at]))
            code.set(self.ranks[word], count)
            code.step(count, _population(self.bits[word]))
        yield Row(code.let("count", count), self._rank)
        with code.loop("at", 0, words) as at:
            code.set(self.bits[widen(self.used[at])], 0)

    def _collect(self, traverse: Traversal, coordinate: ir.Expr) -> ir.Expr:
        """Sets the bits, and returns how many words are in use. Nothing branches on the data."""
        code = self.code
        words = code.scalar("words", 0)

        def insert() -> None:
            key = code.let("key", coordinate)
            before = _set_bit(code, self.bits, key)
            code.set(self.used[words], _word_of(key))
            code.step(words, _is_clear(before))

        traverse(insert)
        return code.let("words", words)

    def _rank(self, coordinate: ir.Expr) -> ir.Expr:
        word = _word_of(coordinate)
        below = ir.prim("sub", _bit_of(coordinate), ir.const(1, _WORD))
        return widen(self.ranks[word]) + _population(ir.prim("and", self.bits[word], below))

    def _sort_by_insertion(self, words: ir.Expr) -> None:
        code, used = self.code, self.used
        with code.loop("at", 1, words) as at:
            word, place = code.let("word", used[at]), code.scalar("place", at)
            with code.repeat(both(ir.less(0, place), ir.prim("lt", word, used[place - 1]))):
                code.set(used[place], used[place - 1])
                code.step(place, -1)
            code.set(used[place], word)

    def _sort_by_summaries(self, words: ir.Expr) -> None:
        code = self.code
        with code.loop("at", 0, words) as at:
            word = code.let("word", widen(self.used[at]))
            _set_bit(code, self.summary, word)
            _set_bit(code, self.top, _word_of(word))
        place = code.scalar("place", 0)
        with (
            code.loop("at", 0, self.top.shape[0]) as at,
            _drain(code, self.top, at) as group,
            _drain(code, self.summary, group) as word,
        ):
            code.set(self.used[place], word)
            code.step(place)


def _word_of(key: ir.Expr) -> ir.Expr:
    return bitwise("shr", key, 6)


def _bit_of(key: ir.Expr) -> ir.Expr:
    return ir.prim("shl", ir.const(1, _WORD), ir.cast(bitwise("and", key, 63), _WORD))


def _population(word: ir.Expr) -> ir.Expr:
    return widen(ir.prim("popcount", word))


def _is_clear(word: ir.Expr) -> ir.Expr:
    return ir.prim("eq", word, ir.const(0, _WORD))


def _set_bit(code: Code, words: ir.Tensor, key: ir.Expr) -> ir.Expr:
    """Returns the word as it was."""
    before = code.let("before", words[_word_of(key)])
    code.set(words[_word_of(key)], ir.prim("or", before, _bit_of(key)))
    return before


@contextmanager
def _drain(code: Code, words: ir.Tensor, at: ir.Expr) -> Iterator[ir.Expr]:
    """Clears one word, and loops over the numbers of its bits in order."""
    rest = code.scalar("rest", words[at])
    code.set(words[at], 0)
    with code.repeat(ir.prim("ne", rest, ir.const(0, _WORD))):
        borrowed = code.let("borrowed", ir.prim("sub", rest, ir.const(1, _WORD)))
        trailing_zeros = ir.prim("and", ir.prim("not", rest), borrowed)
        yield code.let("number", at * 64 + _population(trailing_zeros))
        code.set(rest, ir.prim("and", rest, borrowed))


class SortedList:
    """For a dimension too long for a bitmap: each row lists its coordinates, and sorts them."""

    def __init__(self, code: Code, extent: ir.Expr) -> None:
        self.code, self.extent = code, extent

    def count(self, traverse: Traversal, coordinate: ir.Expr) -> ir.Expr:
        with self.ranked(traverse, coordinate) as row:
            return row.size

    @contextmanager
    def ranked(self, traverse: Traversal, coordinate: ir.Expr) -> Iterator[Row]:
        code = self.code
        size = code.scalar("size", 0)
        traverse(lambda: code.step(size))
        table = Table(code, [key_type(self.extent)], code.let("size", size))
        (keys,) = table.columns

        def append() -> None:
            code.step(size, -1)
            code.set(keys[size], coordinate)

        traverse(append)
        table.sort(keys, self.extent)
        start = code.let("start", table.start)
        stop = code.scalar("stop", start + ir.minimum(table.count, 1))
        with code.loop("at", start + 1, start + table.count) as at:
            key = code.let("key", keys[at])
            new = code.let("new", ir.prim("ne", key, keys[stop - 1]))
            code.set(keys[stop], key)
            code.step(stop, new)
        end = code.let("end", stop)
        yield Row(end - start, lambda key: lower_bound(code, keys, start, end, key) - start)
