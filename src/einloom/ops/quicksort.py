"""Quicksort of keys that are never NaN, which skips each part that holds no wanted rank.

So it also serves to partition, and to find medians and the least elements, in linear time.
"""

from collections.abc import Callable

from einloom import ir
from einloom.ir import prim
from einloom.ir.code import Code, at_most, bitwise, both
from einloom.ir.records import record

# For the part from one place up to another, the first and last rank in it that are wanted.
Wanted = Callable[[ir.Expr, ir.Expr], tuple[ir.Expr, ir.Expr]]
Item = tuple[ir.Expr, ...]

_SHORT = 12  # so many are sorted by insertion
_PER_SAMPLE, _MOST_SAMPLES = 64, 63
_DEPTH = 66  # the shorter part always goes first
_MULTIPLIER = 6364136223846793005  # of Knuth's linear congruential generator


def precedes(a: Item, b: Item, stable: bool) -> ir.Expr:
    is_less = prim("lt", a[0], b[0])
    if not stable:
        return is_less
    return ir.any_of([is_less, ir.all_of([prim("eq", a[0], b[0]), prim("lt", a[1], b[1])])])


def between(start: ir.Expr, stop: ir.Expr) -> Wanted:
    return lambda low, high: (ir.maximum(low, start), ir.minimum(high, stop) - 1)


def among(code: Code, count: ir.Expr, rank: Callable[[ir.Expr], ir.Expr]) -> Wanted:
    def wanted(low: ir.Expr, high: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        first, last = code.scalar("first", high), code.scalar("last", low - 1)
        with code.loop("number", 0, count) as number:
            place = code.let("rank", rank(number))
            with code.when(ir.all_of([at_most(low, place), ir.less(place, high)])):
                code.set(first, ir.minimum(first, place))
                code.set(last, ir.maximum(last, place))
        return first, last

    return wanted


@record
class Quicksort:
    """`cells` gives the key at a place, and then whatever moves with it.

    A `stable` sort tells equal keys apart by the second of those.
    """

    code: Code
    cells: Callable[[ir.Expr], tuple[ir.Load, ...]]
    stable: bool = False

    def run(self, length: ir.Expr, wanted: Wanted) -> None:
        code = self.code
        parts, depth = code.array("parts", ir.INDEX, _DEPTH, 2), code.scalar("depth", 0)
        seed = code.scalar("seed", ir.const(1, ir.dtype("uint64")))

        def push(low: ir.Expr | int, high: ir.Expr) -> None:
            code.set(parts[depth, 0], low)
            code.set(parts[depth, 1], high)
            code.step(depth)

        push(0, length)
        with code.repeat(ir.less(0, depth), "pass"):
            code.step(depth, -1)
            low, high = (code.let("end", parts[depth, side]) for side in (0, 1))
            first, last = (code.let("wanted", rank) for rank in wanted(low, high))
            with code.when(ir.all_of([at_most(first, last), ir.less(low + 1, high)])):
                place = self._pivot(low, high, first, last, seed)
                with code.when(ir.less(_SHORT, high - low)):
                    stop, start = self._split(low, high, place)
                    is_left_longer = code.let("is_left_longer", ir.less(high - start, stop - low))
                    for is_left in (is_left_longer, prim("not", is_left_longer)):
                        push(ir.select(is_left, low, start), ir.select(is_left, stop, high))

    def _pivot(
        self, low: ir.Expr, high: ir.Expr, first: ir.Expr, last: ir.Expr, seed: ir.Load
    ) -> ir.Expr:
        """Sorts a sample where it lies, which is all of a short part, and picks one of it.

        That is the one nearest the middle of those that are close to the wanted ranks.
        """
        code, size = self.code, high - low
        samples = ir.minimum(size // (2 * _PER_SAMPLE) * 2 + 3, _MOST_SAMPLES)
        count = code.let("samples", ir.select(ir.less(_SHORT, size), samples, size))
        gap = code.let("gap", size // count)
        # A sample that starts anywhere isn't misled by data that repeats.
        product = prim("mul", seed, ir.const(_MULTIPLIER, seed.dtype))
        code.set(seed, prim("add", product, ir.const(1, seed.dtype)))
        chance = ir.cast(prim("shr", seed, ir.const(48, seed.dtype)), ir.INDEX)
        start = code.let("start", low + bitwise("shr", chance * gap, 16))
        self._insertion_sort(start, gap, count)
        margin = count // 16 + 1
        near = (first - low) // gap - margin, (last - low) // gap + margin
        chosen = ir.minimum(ir.minimum(ir.maximum(count // 2, near[0]), near[1]), count - 1)
        return code.let("pivot_place", start + chosen * gap)

    def _insertion_sort(self, start: ir.Expr, gap: ir.Expr, count: ir.Expr) -> None:
        code = self.code
        with code.loop("number", 1, count) as number:
            hole, item = code.scalar("hole", start + number * gap), self._read(start + number * gap)
            is_early = both(
                ir.less(start, hole), precedes(item, self.cells(hole - gap), self.stable)
            )
            with code.repeat(is_early, "search"):
                self._write(hole, self._read(hole - gap))
                code.set(hole, hole - gap)
            self._write(hole, item)

    def _split(self, low: ir.Expr, high: ir.Expr, place: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """Where the part before the pivot stops, and where the part after it starts."""
        code, pivot = self.code, self._read(place)
        self._write(place, self._read(high - 1))
        edge = code.scalar("edge", low)

        def gather(goes_first: Callable[[Item], ir.Expr]) -> None:
            """It swaps at each step, so that there is no branch to mispredict."""
            with code.loop("at", low, high - 1) as at:
                item, to = self._read(at), code.let("to", edge)
                self._write(at, self._read(to))
                self._write(to, item)
                code.step(edge, goes_first(item))

        # No key of a part is below the one before it. So if the pivot equals that, all its equals
        # go first, and are then in their places.
        is_least: ir.Expr = ir.FALSE
        if not self.stable:
            repeats = both(ir.less(0, low), prim("eq", self.cells(low - 1)[0], pivot[0]))
            is_least = code.let("is_least", repeats)
        code.choose(
            is_least,
            lambda: gather(lambda item: prim("eq", item[0], pivot[0])),
            lambda: gather(lambda item: precedes(item, pivot, self.stable)),
        )
        middle = code.let("middle", edge)
        self._write(high - 1, self._read(middle))
        self._write(middle, pivot)
        return code.let("stop", ir.select(is_least, low, middle)), middle + 1

    def _read(self, place: ir.Expr) -> Item:
        return tuple(self.code.let("item", cell) for cell in self.cells(place))

    def _write(self, place: ir.Expr, item: Item) -> None:
        for cell, value in zip(self.cells(place), item, strict=True):
            self.code.set(cell, value)
