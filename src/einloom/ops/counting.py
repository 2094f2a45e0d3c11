"""Integers that lie close together, such as labels, are sorted and looked up through a table.

Only the running kernel can tell whether they do, so each of these takes the other way as well.
"""

from collections.abc import Callable

from einloom import ir
from einloom.analysis import estimate
from einloom.ir import prim
from einloom.ir.code import Code
from einloom.ops.values import Value

_WORD = ir.dtype("uint64")
_FEWEST = 256  # elements that are worth a look


class NumberSpan:
    """The numbers from the least of a vector to its greatest."""

    def __init__(self, code: Code, x: Value) -> None:
        reducers = [ir.reducer(name, x.dtype) for name in ("min", "max")]
        ends = [code.scalar("end", each.identity[0]) for each in reducers]
        with code.loop("at", 0, x.shape[0], "vector") as at:
            for end, reducer in zip(ends, reducers, strict=True):
                code.add(ir.Reduce((end,), reducer, (x.at((at,)),)))
        self.least = code.let("least", ends[0])
        self.last = code.let("last", self._above_least(ends[1]))
        self.length = ir.cast(self.last, ir.INDEX) + 1

    def _above_least(self, number: ir.Expr) -> ir.Expr:
        return prim("sub", ir.cast(number, _WORD), ir.cast(self.least, _WORD))

    def is_within(self, length: ir.Expr) -> ir.Expr:
        return prim("lt", self.last, ir.cast(length, _WORD))

    def place(self, number: ir.Expr) -> ir.Expr:
        """Any number that is outside gets `length`."""
        return ir.cast(
            prim("min", self._above_least(number), ir.cast(self.length, _WORD)), ir.INDEX
        )


def sort(
    code: Code,
    x: Value,
    cell: Callable[[ir.Expr], ir.Load],
    otherwise: Callable[[], None],
    *,
    gives_places: bool,
) -> None:
    """Sets each rank's cell to its element, or to where that was. It is stable."""
    (length,) = x.shape
    if not x.dtype.is_integer or estimate(length) < _FEWEST:
        return otherwise()
    span = NumberSpan(code, x)

    def by_counting() -> None:
        starts = code.array("starts", ir.INDEX, span.length + 2)
        code.fill(starts, 0, span.length + 2, 0)
        with code.loop("at", 0, length) as at:
            code.step(starts[code.let("place", span.place(x.at((at,))))])
        code.exclusive_sum(starts, span.length + 2)
        if gives_places:
            with code.loop("at", 0, length) as at:
                counter = starts[code.let("place", span.place(x.at((at,))))]
                # The limit is for a row that another thread changes.
                code.set(cell(code.let("rank", ir.minimum(counter, length - 1))), at)
                code.step(counter)
        else:
            with code.loop("place", 0, span.length) as place:
                first, stop = (code.let("rank", starts[place + end]) for end in (0, 1))
                with code.loop("rank", first, stop, "vector") as rank:
                    code.set(cell(rank), prim("add", span.least, ir.cast(place, x.dtype)))

    is_close = ir.all_of([ir.less(0, length), span.is_within(length // (1 if gives_places else 4))])
    return code.choose(is_close, by_counting, otherwise)
