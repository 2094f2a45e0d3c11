"""The formats that a search offers for a sparse operand."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice, permutations, product
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.storage.entries import Entries
from einloom.storage.tensor import entries_of

Formats = Mapping[str, ir.Format]  # by operand

_BLOCK_SIDES = (1, 2, 4, 8, 16, 32)
# Blocks are worth a trial while they store at most this many values for each entry.
_MOST_FILL = 2.0
_BLOCK_SHAPES_TRIED = 4
_GROUPS = (4, 8, 16)  # the m of n:m
# A format may always take this many words, and otherwise this many times what the operand does.
_FEW_WORDS, _MOST_GROWTH = 1 << 24, 16
_MOST_ORDERS = 6


def label(format: ir.Format) -> str:
    """Such as "csr", "csr 4x4", or "SDc 64/32": sparse then dense, by columns, with its widths."""
    letters = "".join(level.traits.letter for level in format.grid)
    axes = "".join(map(str, format.order))
    order = {"01": "r", "10": "c"}.get(axes, f"-{axes}")
    widths = format.pos_bits or 32, format.crd_bits or 32
    parts = [format.name or letters + order, "x".join(map(str, format.block or ()))]
    return " ".join(filter(None, [*parts, "{}/{}".format(*widths) * (widths != (32, 32))]))


def layout(format: ir.Format) -> ir.Format:
    return replace(format, pos_bits=None, crd_bits=None)


def is_padded(format: ir.Format) -> bool:
    """Whether it fills out a pattern with stored zeros."""
    return format.grid[-1].is_full or math.prod(format.block or ()) > 1


def listed(spec: Any, operand: Any) -> list[ir.Format]:
    """What `formats=` asks for one operand, with the widths filled in."""
    seen = storage.view(operand)
    rank = len(seen.shape)
    if isinstance(spec, str | ir.Format):
        spec = [spec]
    if not isinstance(spec, Iterable) or not (spec := list(spec)):
        raise ir.ArgumentError(f'formats are "all", "auto" or a list of them, not {spec!r}')
    found: list[ir.Format] = []
    for each in spec:
        if each == "all":
            found += _every(rank)
        elif each == "auto":
            found += [seen.format, *_promising(entries_of(operand))]
        else:
            found.append(ir.as_format(each, rank))
    widths = (64 if size > 1 << 31 else 32 for size in (len(seen.arrays[-1]) + 1, max(seen.shape)))
    pos_bits, crd_bits = widths
    return list({label(f): f for f in (x.with_widths(pos_bits, crd_bits) for x in found)}.values())


def _every(rank: int) -> Iterator[ir.Format]:
    """Each level dense or compressed, in each order, with narrow and wide arrays."""
    kinds = list(product(("compressed", "dense"), repeat=rank))
    orders = list(islice(permutations(range(rank)), _MOST_ORDERS**2))
    for pos_bits, crd_bits, levels, order in product((32, 64), (32, 64), kinds, orders):
        yield ir.Format(levels, order, pos_bits=pos_bits, crd_bits=crd_bits)


def _promising(entries: Entries) -> Iterator[ir.Format]:
    """Those that the shape and the pattern suggest."""
    shape, count = entries.shape, len(entries.values)
    rank, rows = len(shape), ("dense",) + ("compressed",) * (len(shape) - 1)
    if rank == 2:
        yield from _structured(entries)
        for block in _block_shapes(entries):
            is_hypersparse = shape[0] > 4 * count
            yield ir.Format(("compressed",) * 2 if is_hypersparse else rows, block=block)
    for order in islice(permutations(range(rank)), _MOST_ORDERS):
        yield ir.Format(("compressed",) * rank, order)
        if rank > 1 and shape[order[0]] <= _MOST_GROWTH * count:
            yield ir.Format(rows, order)
    yield ir.as_format("coo", rank)
    if rank > 1 and max(shape[1:]) <= 1 << 16 and shape[0] <= _MOST_GROWTH * count:
        yield ir.Format(rows, crd_bits=16)
    if math.prod(shape) <= 2 * _MOST_FILL * count:
        yield ir.as_format("dense", rank)


def _structured(entries: Entries) -> Iterator[ir.Format]:
    """Those whose padding would be small."""
    (height, width), count = entries.shape, len(entries.values)
    if not count or height * width >> 63:
        return
    rows, columns = (axis.astype(np.int64) for axis in entries.coordinates)
    rooms = {"dia": _distinct(columns - rows) * width, "ell": _most_repeated(rows) * height}
    for m in _GROUPS if height * width <= _MOST_FILL * _GROUPS[-1] * count else ():
        if (n := _most_repeated(rows * width + columns // m)) < m:
            rooms[f"{n}:{m}"] = height * width * n // m
    grouped = sorted((name for name in rooms if ":" in name), key=rooms.__getitem__)
    for name in ("dia", "ell", *grouped[:1]):
        if rooms[name] < _MOST_FILL * count:
            yield ir.as_format(name, 2)


def _most_repeated(keys: np.ndarray[Any, Any]) -> int:
    return int(np.unique(keys, return_counts=True)[1].max(initial=0))


def _block_shapes(entries: Entries) -> list[tuple[int, int]]:
    """The largest blocks that are nearly full, and the largest that are full enough."""
    (height, width), count = entries.shape, len(entries.values)
    if not count or height * width >> 63:
        return []
    rows, columns = (axis.astype(np.int64) for axis in entries.coordinates)
    fills = {(1, 1): 1.0}
    for tall, wide in product(_BLOCK_SIDES, repeat=2):
        halves = [(tall // 2, wide)] * (tall > 1) + [(tall, wide // 2)] * (wide > 1)
        divides = not (height % tall or width % wide)
        if halves and divides and all(half in fills for half in halves) and tall <= 4 * wide:
            blocks = _distinct(rows // tall * width + columns // wide)
            if (fill := blocks * tall * wide / count) < _MOST_FILL:
                fills[tall, wide] = fill
    for side in (3, 5, 6):  # the unknowns at a node of a mesh
        if not (height % side or width % side):
            fills[side, side] = _distinct(rows // side * width + columns // side) * side**2 / count
    del fills[1, 1]

    def cost(block: tuple[int, int]) -> float:
        """Rows share the loads of the other operand, as long as they fit in registers."""
        return fills[block] * (1 + 2 / min(block[0], 8) + 0.5 / block[1] + 0.01 * max(block))

    full = [
        block for block, fill in fills.items() if fill < min(_MOST_FILL, 0.7 * math.prod(block))
    ]
    return sorted(full, key=cost)[:_BLOCK_SHAPES_TRIED]


def _distinct(keys: np.ndarray[Any, Any]) -> int:
    keys.sort()
    return 1 + int(np.count_nonzero(keys[1:] != keys[:-1]))


def check_affordable(operand: Any, format: ir.Format) -> None:
    """Refuses a format whose dense levels or padding would make the operand many times as large."""
    seen = storage.view(operand)
    room = max(_FEW_WORDS, _MOST_GROWTH * sum(map(len, seen.arrays)))
    nodes, count = 1, len(seen.arrays[-1])
    for level, extent in zip(format.grid, format.extents(seen.shape), strict=False):
        if level.traits.is_skewed:
            rows, columns = entries_of(operand).coordinates
            nodes = len(np.unique(columns.astype(np.int64) - rows))
        elif level.traits.ratio:
            nodes *= extent * level.traits.ratio[0] // level.traits.ratio[1]
        elif level.traits.has_padding and len(seen.shape) == 2:
            nodes *= _most_repeated(entries_of(operand).coordinates[format.order[0]])
        else:
            nodes = nodes * extent if level.is_full else min(nodes * extent, count)
        if nodes > room:
            raise ir.LimitError(f"{label(format)} would take {nodes:,} words for {count:,} entries")


def as_json(format: ir.Format) -> dict[str, Any]:
    fields = ("levels", "order", "pos_bits", "crd_bits", "block")
    return {name: value for name in fields if (value := getattr(format, name)) is not None}
