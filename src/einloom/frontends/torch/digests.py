"""Tells whether an array has changed, in one pass over its memory and without a copy of it.

Each block is hashed twice with NH, the universal hash of UMAC: a key is added to each word, and
the products of the words' halves are summed. The keys are random, and new in each process. So any
change at all, however it is chosen, goes unseen with a probability of at most 2**-64. What doesn't
fill a block is kept as it is.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from einloom import ir
from einloom.backends import backend_for
from einloom.driver import compile_function
from einloom.storage.layout import Array

Digest = tuple[bytes, bytes, bytes]

_WORD = ir.dtype("uint64")
_WORDS = 512  # in a block; the keys stay in the first cache
_HASHES = 2
# A core reads memory half as fast again from this many distant places at once.
_STREAMS = 4
_LINE = 64
_KEYS = np.random.default_rng().integers(1 << 64, size=(_HASHES, _WORDS), dtype=_WORD.numpy)


def digester(array: Array) -> Callable[[], Digest]:
    """A function that digests what the array holds then. No stride may be negative."""
    memory = _memory(array)
    start = min(-memory.ctypes.data % _LINE, len(memory))
    count = (len(memory) - start) // (_STREAMS * _WORDS * _WORD.size)
    stop = start + count * _STREAMS * _WORDS * _WORD.size
    head, tail = memory[:start].tobytes, memory[stop:].tobytes
    if not count:
        return lambda: (head(), b"", tail())
    blocks, hashed = (
        memory[start:stop].view(_WORD.numpy).reshape(_STREAMS, count, _WORDS),
        _compiled(),
    )
    return lambda: (head(), hashed(blocks, _KEYS).tobytes(), tail())


def _memory(array: Array) -> Array:
    """The bytes from its first element to its last, with any gaps."""
    last = sum((size - 1) * step for size, step in zip(array.shape, array.strides, strict=True))
    length = last // array.itemsize + 1 if array.size else 0
    return as_strided(array.view(f"V{array.itemsize}"), [length], [array.itemsize]).view(np.uint8)


@cache
def _compiled() -> Callable[..., Any]:
    count, block, strip, lane = ir.Var("count", low=0), *map(ir.Var, ("block", "strip", "lane"))
    # One register for each total, as they would not all fit with more.
    lanes = ir.as_index(backend_for("native").target.lanes(_WORD))
    place, add = strip * lanes + lane, ir.reducer("add", _WORD)
    streams, words, hashes = map(ir.as_index, (_STREAMS, _WORDS, _HASHES))
    blocks = ir.Tensor("blocks", _WORD, (streams, count, words))
    keys = ir.Tensor("keys", _WORD, (hashes, words))
    sums = ir.Tensor("sums", _WORD, (count, streams, hashes))
    totals = {at: ir.Tensor("total", _WORD, (lanes,))[lane] for at in np.ndindex(_STREAMS, _HASHES)}

    def fold(stream: int, number: int) -> ir.Stmt:
        word = ir.prim("add", blocks[stream, block, place], keys[number, place])
        low = ir.prim("and", word, ir.const((1 << 32) - 1, _WORD))
        product = ir.prim("mul", low, ir.prim("shr", word, ir.const(32, _WORD)))
        return ir.Reduce((totals[stream, number],), add, (product,))

    def in_lanes(stmts: Iterable[ir.Stmt]) -> ir.Body:
        return ir.fresh_copy((ir.For(lane, ir.Range.below(lanes), tuple(stmts), "vector"),))

    body = (
        *(ir.Alloc(total.tensor) for total in totals.values()),
        *in_lanes(ir.Store(total, ir.const(0, _WORD)) for total in totals.values()),
        ir.For(strip, ir.Range.below(words // lanes), in_lanes(fold(*pair) for pair in totals)),
        *(ir.Store(sums[(block, *pair)], ir.const(0, _WORD)) for pair in totals),
        *in_lanes(ir.Reduce((sums[(block, *at)],), add, (total,)) for at, total in totals.items()),
    )
    loop = ir.For(block, ir.Range.below(count), body, "parallel")
    return compile_function(ir.Func("digest", (blocks, keys), (sums,), (loop,)), auto=False).call
