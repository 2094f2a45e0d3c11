"""The rows that one thread works on at a time. They follow from the shape alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from einloom import ir
from einloom.analysis import TASK_WORK, estimate
from einloom.ir.code import Code

_UNIT = 240  # whole slices, and whole blocks of the usual sizes
_MOST_UNITS = 4  # a band's results then stay in the first cache
_FEWEST = 8


class Band(NamedTuple):
    number: ir.Expr
    start: ir.Expr
    size: ir.Expr


class Bands:
    def __init__(self, rows: ir.Expr) -> None:
        units = min(max(int(estimate(rows)) // (_UNIT * _FEWEST), 1), _MOST_UNITS)
        self.rows, self.height = rows, units * _UNIT
        self.count = ir.ceildiv(rows, self.height)

    def at(self, code: Code, number: ir.Expr) -> Band:
        size = ir.Var("rows", low=1, high=self.height, hint=self.height)
        code.add(ir.Let(size, ir.minimum(self.rows - number * self.height, self.height)))
        return Band(number, number * self.height, size)

    @contextmanager
    def each(self, code: Code, work: float) -> Iterator[Band]:
        """`work` is about the cycles for each row."""
        number, grain = ir.Var("band"), ir.as_index(max(round(TASK_WORK / (work * self.height)), 1))
        with code.aside() as body:
            yield self.at(code, number)
        code.add(ir.For(number, ir.Range.below(self.count), tuple(body), "parallel", grain))
