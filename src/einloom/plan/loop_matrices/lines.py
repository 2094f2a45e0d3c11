"""A matrix line by line: in its own order, or across that through a transposed copy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.code import Code, widen
from einloom.ir.index import Index
from einloom.ir.records import record
from einloom.ir.stmts import ANY_ORDER


class LineSource(Protocol):
    """A line's entries may be in any order, and those at one place add up."""

    @property
    def shape(self) -> tuple[ir.Expr, ...]: ...

    def span(self, line: ir.Expr) -> tuple[ir.Expr, ir.Expr]: ...

    def entry(self, line: ir.Expr, position: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """Its place in the line, and its value."""


@record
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
        self._source, self._count, self.shape = source, count, source.shape[::-1]
        matrix = source.matrix
        assert matrix.format is not None
        name, position_type = f"{matrix.name}_transposed", matrix.format.pos_type
        self._starts = code.array(f"{name}_starts", position_type, self.shape[0] + 1)
        self._places = code.array(f"{name}_places", index_type(self.shape[1]), count)
        self._values = code.array(name, matrix.dtype, count)

    def span(self, line: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return widen(self._starts[line]), widen(self._starts[line + 1])

    def entry(self, line: ir.Expr, position: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        return widen(self._places[position]), self._values[position]

    def fill(self, code: Code) -> None:
        """A counting sort. Each task has its own cursors, so short lines get few tasks."""
        lines, total = self.shape[0], code.scalar("total", 0)
        tasks = code.let("tasks", ir.minimum(ir.THREADS, self._count // ir.maximum(lines, 1) + 1))
        cursors = code.array("cursors", self._starts.dtype, tasks, lines)
        with code.tasks(tasks) as task:
            with code.loop("line", 0, lines, "vector") as line:
                code.set(cursors[task, line], 0)
            with self._share(code, task, tasks) as (_, line, _):
                code.step(cursors[task, line])
        with code.loop("line", 0, lines) as line:
            code.set(self._starts[line], total)
            with code.loop("task", 0, tasks) as task:
                count = code.let("count", widen(cursors[task, line]))
                code.set(cursors[task, line], total)
                code.step(total, count)
        code.set(self._starts[lines], total)
        with code.tasks(tasks) as task, self._share(code, task, tasks) as (place, line, value):
            position = code.let("position", widen(cursors[task, line]))
            code.set(self._places[position], place)
            code.set(self._values[position], value)
            code.set(cursors[task, line], position + 1)

    @contextmanager
    def _share(
        self, code: Code, task: ir.Expr, tasks: ir.Expr
    ) -> Iterator[tuple[ir.Expr, ir.Expr, ir.Expr]]:
        """Each entry of a task's part of the source: its place and line here, and its value."""
        first, stop = (code.let("place", self.shape[1] * (task + n) // tasks) for n in (0, 1))
        with (
            code.loop("place", first, stop) as place,
            entries(code, self._source, place) as (line, value),
        ):
            yield place, code.let("line", line), value


def index_type(extent: ir.Expr) -> ir.DType:
    """The narrowest that holds every index below `extent`."""
    narrow = (ir.dtype("uint16"), ir.INT32)
    return next((t for t in narrow if Bounds().at_most(extent, t.limits[1] + 1)), ir.INDEX)


@contextmanager
def entries(
    code: Code,
    lines: LineSource,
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
