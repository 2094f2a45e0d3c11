"""A matrix line by line: in its own order, or across that through a transposed copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.code import Code, widen
from einloom.ir.index import Index
from einloom.ir.stmts import ANY_ORDER


class Lines(Protocol):
    """A line's entries may be in any order, and those at one place add up."""

    @property
    def shape(self) -> tuple[ir.Expr, ...]: ...

    def span(self, line: ir.Expr) -> tuple[ir.Expr, ir.Expr]: ...

    def entry(self, line: ir.Expr, position: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """Its place in the line, and its value."""


@dataclass(frozen=True)
class OwnLines:
    matrix: ir.Tensor

    @property
    def shape(self) -> tuple[ir.Expr, ...]:
        return self.matrix.level_extents

    @property
    def count(self) -> ir.Expr:
        """Of entries."""
        lines = self.shape[0]
        return ir.if_then_else(ir.less(0, lines), self.span(lines - 1)[1], ir.as_index(0))

    def span(self, line: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return ir.Position(self.matrix, (line,), False), ir.Position(self.matrix, (line,), True)

    def entry(self, line: ir.Expr, position: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        place = ir.Coordinate(self.matrix, (line,), position)
        return place, self.matrix[self.matrix.path((line, place))]  # a swap is its own inverse


class TransposedLines:
    """Has room from the start, which stays untouched until `fill`."""

    def __init__(self, code: Code, source: OwnLines, count: ir.Expr) -> None:
        name, self._source, self.shape = source.matrix.name, source, source.shape[::-1]
        self._starts = code.array(f"{name}_transposed_starts", ir.INDEX, self.shape[0] + 2)
        self._places = code.array(f"{name}_transposed_places", index_type(self.shape[1]), count)
        self._values = code.array(f"{name}_transposed", source.matrix.dtype, count)

    def span(self, line: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return self._starts[line], self._starts[line + 1]

    def entry(self, line: ir.Expr, position: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return widen(self._places[position]), self._values[position]

    def fill(self, code: Code) -> None:
        """A counting sort. Each line's cursor ends where the next line starts."""
        starts, source, (lines, places) = self._starts, self._source, self.shape
        code.fill(starts, 0, lines + 2, 0)
        with code.loop("line", 0, places) as line, entries(code, source, line) as (place, _):
            code.step(starts[place + 2])
        total = code.scalar("total", 0)
        with code.loop("line", 2, lines + 2) as line:
            code.step(total, starts[line])
            code.set(starts[line], total)
        with code.loop("line", 0, places) as line, entries(code, source, line) as (place, value):
            cursor = starts[code.let("place", place) + 1]
            position = code.let("position", cursor)
            code.set(self._places[position], line)
            code.set(self._values[position], value)
            code.set(cursor, position + 1)


def index_type(extent: ir.Expr) -> ir.DType:
    """The narrowest that holds every index below `extent`."""
    narrow = (ir.dtype("uint16"), ir.INT32)
    return next((t for t in narrow if Bounds().at_most(extent, t.limits[1] + 1)), ir.INDEX)


@contextmanager
def entries(
    code: Code,
    lines: Lines,
    line: ir.Expr,
    span: tuple[ir.Expr, ir.Expr] | None = None,
    kind: ir.LoopKind = "serial",
) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    with in_any_order(code, "position", *(span or lines.span(line)), kind) as position:
        yield lines.entry(line, position)


@contextmanager
def in_any_order(
    code: Code, name: str, start: Index, stop: Index, kind: ir.LoopKind = "serial"
) -> Iterator[ir.Var]:
    """A loop over entries for whose sake no matrix has to be sorted."""
    with code.loop(name, start, stop, kind) as var:
        yield var
    annotate_last(code, ANY_ORDER, True)


def annotate_last(code: Code, key: str, value: object) -> None:
    loop = code.stmts.pop()
    assert isinstance(loop, ir.For)
    code.add(replace(loop, annotations=((key, value),)))
