"""Sorting networks for short rows. They have no branch, so many rows go through one in vectors."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir import prim
from einloom.ir.code import Code, bitwise
from einloom.ops.procedures import has_lanes, lanes
from einloom.ops.quicksort import precedes
from einloom.ops.values import Indices, Value

_LONGEST = 64
# Of a row. NumPy sorts longer ones as fast, and quicksort finds a few ranks of them as fast.
_MOST_BYTES = {"values": 96, "places": 128, "ranks": 384}
_WIDTH = 128  # bytes
_CYCLES = 16  # for each element
_UNROLLED = 9  # elements, which then stay in registers


def suits(x: Value, use: Literal["values", "places", "ranks"]) -> bool:
    most = ir.as_index(min(_MOST_BYTES[use] // x.dtype.size, _LONGEST))
    return Bounds().within(x.shape[-1] - 1, most) and has_lanes(x.shape[:-1])


def rows(code: Code, keys: Value) -> AbstractContextManager[Indices]:
    *shape, length = keys.shape
    width = 0 if _is_tiny(length) else _WIDTH // max(keys.dtype.size, 4)
    return lanes(code, tuple(shape), length * _CYCLES, width)


def _is_tiny(length: ir.Expr) -> bool:
    return (ir.constant(length) or _UNROLLED + 1) <= _UNROLLED


def steps(code: Code, length: ir.Expr, count: ir.Expr | int) -> AbstractContextManager[ir.Var]:
    """A loop of a network for rows of this length."""
    is_tiny = _is_tiny(length) and (ir.constant(ir.as_index(count)) or 0) <= _UNROLLED
    return code.loop("step", 0, count, "unroll" if is_tiny else "serial")


def sort(code: Code, length: ir.Expr, cells: Callable[[ir.Expr], tuple[ir.Load, ...]]) -> None:
    """Batcher's merge exchange, of keys or of keys and their places."""
    levels = ((Bounds().high(length) or 1) - 1).bit_length()
    with steps(code, length, levels) as level, steps(code, length, level + 1) as stage:
        power, is_first = bitwise("shl", 1, levels - 1 - level), ir.equal(stage, 0)
        start = ir.select(is_first, ir.as_index(0), power)
        distance = ir.select(is_first, power, bitwise("shl", 1, levels - stage) - power)
        # From `start` on, runs of `power` places take part and are skipped in turn.
        reach = ir.maximum(length - distance - start, 0)
        rest = bitwise("and", reach, 2 * power - 1)
        with steps(code, length, (reach - rest) // 2 + ir.minimum(rest, power)) as number:
            place = start + number + bitwise("and", number, -power)
            sides = cells(place), cells(place + distance)
            a, b = (tuple(code.let("item", cell) for cell in side) for side in sides)
            swaps = code.let("swaps", precedes(b, a, stable=len(a) > 1))
            for side, own, other in zip(sides, (a, b), (b, a), strict=True):
                for cell, *choices in zip(side, other, own, strict=True):
                    code.set(cell, prim("select", swaps, *choices))
