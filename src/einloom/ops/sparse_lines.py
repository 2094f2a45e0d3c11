"""A sparse matrix as lines of entries: its rows, or with a `major` axis of 1 its columns.

Procedures read and write matrices this way where no structured op can name an entry's position.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from einloom import ir
from einloom.analysis import estimate
from einloom.ir.code import Code, widen
from einloom.ir.records import record
from einloom.ops import result_formats
from einloom.ops.builder import Builder
from einloom.ops.procedures import points, procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.sparse_sorting import STRIP, EntryArrays, sort_lines
from einloom.ops.stated_derivatives import state_derivative
from einloom.ops.values import ZERO, Indices, Shape, Value, point_in

_TYPICAL_LENGTH = 8

T = TypeVar("T")
Entry = tuple[ir.Expr, ir.Expr]  # a coordinate along the line, and the value there


@record
class Line:
    start: ir.Expr
    stop: ir.Expr
    entry: Callable[[ir.Expr], Entry]  # at a position

    @property
    def length(self) -> ir.Expr:
        return self.stop - self.start


@record
class Lines:
    dtype: ir.DType
    shape: Shape
    major: int
    line: Callable[[Code, ir.Expr], Line]
    is_whole: bool  # the first line starts at position 0, and each other where the last stopped
    source: Value | None = None  # the same matrix, for structured ops

    def differentiable(self, builder: Builder) -> Value | None:
        """The source, if it may need a gradient. Structured ops have one, and procedures don't."""
        return self.source if builder.watched and self.dtype.is_inexact else None

    @property
    def count(self) -> ir.Expr:
        return self.shape[self.major]

    @property
    def width(self) -> ir.Expr:
        return self.shape[1 - self.major]


def oriented(pair: tuple[T, ...], major: int) -> tuple[T, ...]:
    """From (line, coordinate) to (row, column), or back."""
    return pair[::-1] if major else pair


def compressed_format(builder: RunBuilder, shape: Shape, major: int) -> ir.Format:
    bits = result_formats.coordinate_bits(shape, 32, builder.holds)
    return ir.as_format("csc" if major else "csr", 2).with_widths(32, bits)


def lines_of(builder: RunBuilder, value: Value, major: int, *, whole: bool = False) -> Lines:
    """Sorted, and without duplicates. A view that only picks lines is read where it lies."""
    found = _in_place(value, major)
    if found is None or (whole and not found.is_whole):
        stored = builder.store(value, compressed_format(builder, value.shape, major))
        found = _in_place(stored, major)
    assert found is not None
    return found


def compressed(builder: RunBuilder, value: Value, major: int) -> Value:
    """The same matrix, in which any line is found without a search."""
    if _in_place(value, major) is not None:
        return value
    return builder.store(value, compressed_format(builder, value.shape, major))


def _in_place(value: Value, major: int) -> Lines | None:
    number, along = pair = point_in(value.shape)
    load = value.at(oriented(pair, major))
    if not isinstance(load, ir.Load) or (format := load.tensor.format) is None:
        return None
    if format.levels != ("dense", "compressed") or format.block:
        return None
    tensor, (picked, last) = load.tensor, load.tensor.path(load.indices)
    extents = oriented(value.shape, major)
    if last is not along or along in picked.variables or tensor.level_extents[1] is not extents[1]:
        return None

    def line(code: Code, at: ir.Expr) -> Line:
        path = (code.let("line", ir.substitute(picked, {number: at})),)

        def entry(position: ir.Expr) -> Entry:
            coordinate = ir.Coordinate(tensor, path, position)
            return coordinate, tensor[oriented((*path, coordinate), format.order[0])]

        return Line(ir.Position(tensor, path, False), ir.Position(tensor, path, True), entry)

    is_whole = picked is number and tensor.level_extents[0] is extents[0]
    return Lines(value.dtype, value.shape, major, line, is_whole, value)


def lines_in(
    offsets: Value, coordinates: Value, values: Value, shape: Shape, major: int, bad: ir.Failure
) -> Lines:
    """Compressed arrays, in any order and perhaps with duplicates. Only what is read is checked."""
    room, width = ir.minimum(coordinates.shape[0], values.shape[0]), shape[1 - major]

    def entry(position: ir.Expr) -> Entry:
        return ir.Checked(widen(coordinates.at((position,))), width, bad), values.at((position,))

    def line(code: Code, at: ir.Expr) -> Line:
        stop = code.let("stop", ir.Checked(widen(offsets.at((at + 1,))), room + 1, bad))
        start = code.let("start", ir.Checked(widen(offsets.at((at,))), stop + 1, bad))
        return Line(start, stop, entry)

    return Lines(values.dtype, shape, major, line, False)


@contextmanager
def strips(code: Code, count: ir.Expr) -> Iterator[tuple[ir.Expr, ir.Expr]]:
    """Ranges of lines, shared among the threads."""
    with points(code, (ir.ceildiv(count, STRIP),), STRIP * _TYPICAL_LENGTH) as (strip,):
        yield strip * STRIP, code.let("last", ir.minimum((strip + 1) * STRIP, count))


def entry_count(builder: RunBuilder, lines: Lines) -> ir.Expr:
    """As an extent."""
    assert lines.is_whole
    total = ir.Tensor("entries", ir.INDEX, ())
    with procedure(builder, "entries", total) as code:
        code.set(total[()], 0)
        with code.when(ir.less(0, lines.count)):
            code.set(total[()], lines.line(code, lines.count - 1).stop)
    return _as_extent(builder, total[()], lines.count)


def _as_extent(builder: RunBuilder, entries: ir.Expr, lines: ir.Expr) -> ir.Expr:
    size = ir.Var("entries", low=0, hint=int(estimate(lines)) * _TYPICAL_LENGTH + 1)
    builder.add(ir.Let(size, entries))
    return size


def offsets_of(builder: RunBuilder, lines: Lines, dtype: ir.DType) -> Value:
    """Where each line starts, and then where the last one stops."""
    assert lines.is_whole
    result = ir.Tensor("indptr", dtype, (lines.count + 1,))
    with procedure(builder, "indptr", result) as code:
        code.set(result[0], 0)
        with strips(code, lines.count) as strip, code.loop("line", *strip) as at:
            code.set(result[at + 1], lines.line(code, at).stop)
    return Value.of(result)


def listed(
    builder: RunBuilder, lines: Lines, count: ir.Expr, axis: int | None, dtype: ir.DType
) -> Value:
    """Each entry's index along an axis, or with None its value."""
    assert lines.is_whole
    result = ir.Tensor("data" if axis is None else "indices", dtype, (count,))

    def pull_back(given: Value, _: Value, matrix: Value) -> list[Value]:
        return [with_values(builder, lines_of(builder, matrix, lines.major, whole=True), given)]

    if lines.source is not None:
        state_derivative(builder, result, lines.source, pull_back)
    with (
        procedure(builder, result.name, result) as code,
        strips(code, lines.count) as strip,
        code.loop("line", *strip) as at,
    ):
        line = lines.line(code, at)
        with code.loop("position", line.start, line.stop) as position:
            coordinate, value = line.entry(position)
            wanted = value if axis is None else oriented((at, coordinate), lines.major)[axis]
            code.set(result[position], wanted)
    return Value.of(result)


@contextmanager
def assembling(
    builder: RunBuilder, name: str, result: ir.Tensor, annotations: ir.stmts.Annotations = ()
) -> Iterator[tuple[Code, ir.Expr]]:
    """The loop over the lines of a sparse result. Its body has one statement that adds entries."""
    with procedure(builder, name, result) as code:
        with code.aside() as body:
            yield code, (at := ir.Var("line"))
        domain = ir.Range.below(result.level_extents[0])
        code.add(ir.For(at, domain, tuple(body), "parallel", annotations=annotations))


def new_matrix(
    builder: RunBuilder, name: str, dtype: ir.DType, shape: Shape, major: int
) -> ir.Tensor:
    format, lines = compressed_format(builder, shape, major), int(estimate(shape[major]))
    return ir.Tensor(name, dtype, shape, format, level_sizes=(lines, lines * _TYPICAL_LENGTH))


def assembled(builder: RunBuilder, lines: Lines, name: str) -> Value:
    """The matrix, with duplicates summed."""

    def measure(code: Code, lengths: ir.Tensor) -> None:
        with strips(code, lines.count) as strip, code.loop("line", *strip) as at:
            code.set(lengths[at], lines.line(code, at).length)

    def fill(code: Code, starts: ir.Tensor, entries: EntryArrays) -> None:
        with strips(code, lines.count) as strip, code.loop("line", *strip) as at:
            line = lines.line(code, at)
            moved = code.let("moved", starts[at] - line.start)
            with code.loop("position", line.start, line.stop) as position:
                entries.put(code, moved + position, *line.entry(position))

    result = new_matrix(builder, name, lines.dtype, lines.shape, lines.major)
    return laid_out(builder, result, measure, fill, is_disordered=ir.TRUE)


def with_values(builder: RunBuilder, lines: Lines, values: Value) -> Value:
    """The same pattern, with the value for each position."""
    assert lines.is_whole
    result = new_matrix(builder, "with_data", values.dtype, lines.shape, lines.major)

    def pull_back(given: Value, _: Value, vector: Value) -> list[Value]:
        own = lines_of(builder, given, lines.major, whole=True)
        return [listed(builder, own, vector.shape[0], None, given.dtype)]

    state_derivative(builder, result, values, pull_back)
    with assembling(builder, result.name, result) as (code, at):
        line = lines.line(code, at)
        with code.loop("position", line.start, line.stop) as position:
            point = oriented((at, line.entry(position)[0]), lines.major)
            code.set(result[point], values.at((position,)))
    return Value.of(result)


def laid_out(
    builder: RunBuilder,
    result: ir.Tensor,
    measure: Callable[[Code, ir.Tensor], None],
    fill: Callable[[Code, ir.Tensor, EntryArrays], None],
    is_disordered: ir.Expr = ir.FALSE,
) -> Value:
    """A matrix whose lines can be measured, and then written.

    `measure` sets each line's length. `fill` is given where each line starts. Unless
    `is_disordered`, it must write each line in order and with no duplicates.
    """
    assert result.format is not None
    name, format, count = result.name, result.format, result.level_extents[0]
    starts = ir.Tensor("starts", ir.INDEX, (count + 1,))
    with procedure(builder, name, starts) as code:
        measure(code, starts)
        code.set(starts[count], code.exclusive_sum(starts, count))
    size = _as_extent(builder, starts[count], count)
    coordinates = ir.Tensor("coordinates", format.crd_type, (size,))
    values = ir.Tensor("values", result.dtype, (size,))
    entries = EntryArrays(coordinates, values)
    if is_disordered is ir.FALSE:
        with procedure(builder, name, coordinates, values) as code:
            fill(code, starts, entries)
    else:
        measured, starts = starts, replace(starts)
        with procedure(builder, name, starts, coordinates, values) as code:
            fill(code, measured, entries)
            with code.each(count + 1) as line:
                code.set(starts[line], measured[line])
            with code.when(is_disordered):
                add = ir.reducer("add", result.dtype)
                sort_lines(code, starts, entries, result.level_extents[1], add)
    with (
        assembling(builder, name, result, ((ir.stmts.LAID_OUT, True),)) as (code, at),
        code.loop("position", starts[at], starts[at + 1]) as position,
    ):
        point = oriented((at, widen(coordinates[position])), format.order[0])
        code.set(result[point], values[position])
    return Value.of(result)


def in_layout(value: Value, name: str) -> Value:
    """The same tensor, which is converted only if it becomes a result."""
    assert value.format is not None
    bits = value.format.pos_type.bits, value.format.crd_type.bits
    return replace(value, format=ir.as_format(name, value.rank).with_widths(*bits))


def are_sorted(builder: Builder, above: Value, coordinates: Value, *, is_list: bool) -> Value:
    """Whether entries rise strictly. `above` holds the lines' offsets, or in a list the rows."""
    (count,), add = coordinates.shape, ir.reducer("add", ir.INDEX)

    def falls(at: ir.Expr) -> ir.Expr:
        fall = ir.prim("le", coordinates.at((at,)), coordinates.at((at - 1,)))
        if not is_list:
            return fall
        before, row = above.at((at - 1,)), above.at((at,))
        return ir.any_of(
            [ir.prim("lt", row, before), ir.all_of([ir.prim("eq", row, before), fall])]
        )

    def starts_lower(point: Indices) -> ir.Expr:
        start, stop = widen(above.at(point)), widen(above.at((point[0] + 1,)))
        is_inner = ir.all_of([ir.less(0, start), ir.less(start, stop), ir.less(start, count)])
        return ir.if_then_else(is_inner, widen(falls(start)), ZERO)

    def total(length: ir.Expr, term: Callable[[Indices], ir.Expr]) -> ir.Expr:
        terms = Value(ir.INDEX, (ir.maximum(length - 1, 0),), term)
        return builder.reduce("falls", add, terms, [0]).at(())

    allowed = ZERO if is_list else total(above.shape[0], starts_lower)
    found = total(count, lambda point: widen(falls(point[0] + 1)))
    return builder.store(Value.filled(ir.equal(found, allowed)), None, "sorted")
