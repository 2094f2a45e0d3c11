"""Searches in sorted arrays."""

from collections.abc import Callable

from einloom import ir
from einloom.ir.code import Code, bitwise, both, widen
from einloom.ir.index import Index


def bisect(code: Code, start: Index, stop: Index, before: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    """The first position where `before` is false, or else `stop`."""
    low, high = code.scalar("low", start), code.scalar("high", stop)
    with code.repeat(ir.less(low, high), "search"):
        middle = code.let("middle", bitwise("shr", low + high, 1))
        right = code.let("right", before(middle))
        code.set(low, ir.select(right, middle + 1, low))
        code.set(high, ir.select(right, high, middle))
    return code.let("found", low)


def lower_bound(code: Code, array: ir.Tensor, start: Index, stop: Index, key: Index) -> ir.Expr:
    """The first position that holds at least `key`, or else `stop`."""
    return bisect(code, start, stop, lambda at: ir.less(widen(array[at]), key))


def gallop(code: Code, array: ir.Tensor, cursor: ir.Load, stop: ir.Expr, key: ir.Expr) -> None:
    """Moves `cursor` up to the lower bound of `key`, in the logarithm of the distance."""

    def behind(at: ir.Expr) -> ir.Expr:
        return both(ir.less(at, stop), ir.less(widen(array[at]), key))

    with code.when(behind(cursor)):
        stride = code.scalar("stride", 1)
        with code.repeat(behind(cursor + stride), "search"):
            code.step(cursor, stride)
            code.set(stride, stride * 2)
        limit = ir.minimum(cursor + stride, stop)
        code.set(cursor, lower_bound(code, array, cursor + 1, limit, key))


def run_end(code: Code, array: ir.Tensor, start: ir.Expr, stop: ir.Expr, key: ir.Expr) -> ir.Expr:
    """Where the copies of `key` end that begin at `start`."""
    end = code.scalar("end", start)
    gallop(code, array, end, stop, key + 1)
    return code.let("run_end", end)


class Directory:
    """Where each stretch of coordinates starts in a sorted segment that is searched many times.

    There are about as many stretches as positions, so a search has a step or two left to take.
    """

    def __init__(
        self, code: Code, array: ir.Tensor, start: ir.Expr, stop: ir.Expr, extent: ir.Expr
    ) -> None:
        self.code, self.array, self.stop, self.extent = code, array, stop, extent
        shift = code.scalar("shift", 0)
        with code.repeat(ir.less((stop - start) * 2, bitwise("shr", extent, shift)), "search"):
            code.step(shift)
        self.shift = code.let("shift", shift)
        length = code.let("stretches", bitwise("shr", extent, self.shift) + 2)
        self.starts = code.array("directory", ir.INDEX, length)
        code.fill(self.starts, 0, length, stop)
        with code.loop("back", 1, stop - start + 1) as back:
            code.set(self.entry(widen(array[stop - back])), stop - back)
        with code.loop("back", 2, length + 1) as back:
            here, after = self.starts[length - back], self.starts[length - back + 1]
            code.set(here, ir.minimum(here, after))

    def entry(self, key: ir.Expr, offset: int = 0) -> ir.Load:
        """The first position in the key's stretch. Any key is safe."""
        clamped = ir.maximum(ir.minimum(key, self.extent), 0)
        return self.starts[bitwise("shr", clamped, self.shift) + offset]

    def lower_bound(self, key: ir.Expr) -> ir.Expr:
        first = self.code.let("first", self.entry(key))
        stop = ir.if_then_else(ir.equal(self.shift, 0), first, self.entry(key, 1))
        return lower_bound(self.code, self.array, first, stop, key)
