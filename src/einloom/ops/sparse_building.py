"""Sparse matrices out of parts: listed entries, diagonals, blocks and Kronecker products."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import NamedTuple

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.code import Code, widen
from einloom.ir.sparsity import support
from einloom.ops.runs import RunBuilder
from einloom.ops.sparse_lines import (
    Lines,
    assembled,
    compressed_format,
    entry_count,
    laid_out,
    listed,
    new_matrix,
    oriented,
    strips,
)
from einloom.ops.sparse_sorting import EntryArrays
from einloom.ops.values import ZERO, IndexMap, Shape, Value, point_in


class Triplets(NamedTuple):
    """Entries in any order, and perhaps repeated."""

    places: tuple[Value, ...]  # a vector of `positions` for each axis
    values: Value

    @staticmethod
    def checked(
        indices: Sequence[Value], values: Value, shape: Shape, bad: Sequence[ir.Failure]
    ) -> "Triplets":
        """`bad` is the failure for each axis."""

        def places(axis: int) -> Value:
            return indices[axis].mapped(lambda x: ir.Checked(widen(x), shape[axis], bad[axis]))

        return Triplets(tuple(map(places, range(len(shape)))), values)


def from_entries(builder: RunBuilder, entries: Triplets, shape: Shape, format: ir.Format) -> Value:
    """Duplicates are summed, and zeros kept."""
    places, values = entries
    point = point_in(values.shape)
    result = ir.Tensor("entries", values.dtype, shape, format)
    output = ir.Output(result, tuple(each.at(point) for each in places))
    loops, add = (ir.Axis(point[0], values.shape[0]),), ir.reducer("add", values.dtype)
    return builder.emit(result.name, loops, values.at(point), output, ir.TRUE, add)


def from_compressed(builder: RunBuilder, lines: Lines, values: Value, name: str) -> Value:
    """From `lines_in` of these values, whose first line starts at 0."""
    if not (builder.watched and values.dtype.is_inexact):
        return assembled(builder, lines, name)
    lines, shape = replace(lines, is_whole=True), lines.shape
    count = entry_count(builder, lines)
    indices = [listed(builder, lines, count, axis, ir.INDEX) for axis in (0, 1)]
    bad = ir.Failure(ir.ArgumentError, "indices or indptr is out of range")
    used = values.view((count,), lambda at: (ir.Checked(at[0], values.shape[0], bad),))
    entries = Triplets.checked(indices, used, shape, [bad, bad])
    return from_entries(builder, entries, shape, compressed_format(builder, shape, lines.major))


def _scattered(
    builder: RunBuilder, like: ir.Tensor, parts: Iterable[tuple[Value, IndexMap]]
) -> Value:
    """Each part's entries, moved to places of their own. Unlike a procedure, it has a gradient."""
    add, placed = ir.reducer("add", like.dtype), []
    for part, place in parts:
        point = point_in(part.shape)
        loops, element = tuple(map(ir.Axis, point, part.shape)), part.cast(like.dtype).at(point)
        output = ir.Output(replace(like), place(point))
        placed.append(builder.emit(like.name, loops, element, output, support(element), add))

    def union(*both: Value) -> Value:
        total = builder.elementwise(like.name, partial(ir.prim, "add"), both, both)
        return builder.store(total, like.format, like.name)

    return reduce(union, placed)


def _shifted(down: ir.Expr | int, across: ir.Expr | int) -> IndexMap:
    """Of a matrix, or of a vector that becomes a diagonal."""
    return lambda point: (point[0] + down, point[-1] + across)


def from_diagonals(
    builder: RunBuilder, diagonals: Mapping[int, Value], shape: Shape, dtype: ir.DType, major: int
) -> Value:
    """Vectors by their offsets above the main diagonal. Each must fit, and zeros are kept."""
    count, width = oriented(shape, major)
    result = new_matrix(builder, "diags", dtype, shape, major)
    is_constant = all(isinstance(x.at(point_in(x.shape)), ir.Const) for x in diagonals.values())
    if builder.watched and dtype.is_inexact and not is_constant:
        parts = []
        for offset, vector in diagonals.items():
            down, across = max(-offset, 0), max(offset, 0)
            room = ir.maximum(ir.minimum(shape[0] - down, shape[1] - across), 0)
            length = Bounds().simplify(ir.minimum(vector.shape[0], room))
            parts.append((replace(vector, shape=(length,)), _shifted(down, across)))
        return _scattered(builder, result, parts)
    steps = sorted((-offset if major else offset, offset) for offset in diagonals)

    def crossings(line: ir.Expr) -> Iterator[tuple[ir.Expr, ir.Expr, ir.Expr]]:
        for step, offset in steps:
            along, place = line + step, line + min(step, 0)
            is_inside = ir.all_of([ir.less(-1, along), ir.less(along, width)])
            is_inside = ir.all_of([is_inside, ir.less(place, diagonals[offset].shape[0])])
            yield is_inside, along, diagonals[offset].at((place,))

    def measure(code: Code, lengths: ir.Tensor) -> None:
        with code.each(count) as line:
            code.set(lengths[line], ir.total(widen(inside) for inside, _, _ in crossings(line)))

    def fill(code: Code, starts: ir.Tensor, entries: EntryArrays) -> None:
        with strips(code, count) as strip, code.loop("line", *strip) as line:
            position = code.scalar("position", starts[line])
            for is_inside, along, value in crossings(line):
                with code.when(is_inside):
                    entries.put(code, position, along, value)
                    code.step(position)

    return laid_out(builder, result, measure, fill)


def from_blocks(
    builder: RunBuilder,
    blocks: Mapping[tuple[int, int], Lines],
    heights: Shape,
    widths: Shape,
    dtype: ir.DType,
) -> Value:
    """Blocks by their places in a grid, all with one major axis. Those left out are empty."""
    (major,) = {each.major for each in blocks.values()}
    counts, extents = (widths, heights) if major else (heights, widths)
    firsts, shifts = (list(accumulate(each, initial=ZERO)) for each in (counts, extents))
    result = new_matrix(builder, "blocks", dtype, oriented((firsts[-1], shifts[-1]), major), major)
    if any(each.differentiable(builder) for each in blocks.values()):
        tops, lefts = oriented((firsts, shifts), major)
        parts = [(_whole(x), _shifted(tops[i], lefts[j])) for (i, j), x in blocks.items()]
        return _scattered(builder, result, parts)
    bands = [
        [(shifts[at[1 - major]], blocks[at]) for at in sorted(blocks) if at[major] == band]
        for band in range(len(counts))
    ]

    def measure(code: Code, lengths: ir.Tensor) -> None:
        for first, count, band in zip(firsts, counts, bands, strict=False):
            with strips(code, count) as strip, code.loop("line", *strip) as at:
                code.set(lengths[first + at], ir.total(b.line(code, at).length for _, b in band))

    def fill(code: Code, starts: ir.Tensor, entries: EntryArrays) -> None:
        for first, count, band in zip(firsts, counts, bands, strict=False):
            # A block by itself moves all its entries alike, so they go through one loop.
            moves_whole = len(band) == 1 and band[0][1].is_whole
            base = code.let("base", starts[first])
            with strips(code, count) as strip, code.loop("line", *strip) as at:
                place: ir.Expr = starts[first + at]
                for shift, block in band:
                    line = block.line(code, at)
                    moved = base if moves_whole else code.let("moved", place - line.start)
                    with code.loop("position", line.start, line.stop) as position:
                        coordinate, value = line.entry(position)
                        entries.put(code, moved + position, shift + coordinate, value)
                    place = moved + line.stop

    return laid_out(builder, result, measure, fill)


def _whole(lines: Lines) -> Value:
    assert lines.source is not None
    return lines.source


def kronecker(
    builder: RunBuilder,
    a: Lines,
    b: Lines,
    dtype: ir.DType,
    times: Callable[[ir.Expr, ir.Expr], ir.Expr],
) -> Value:
    """An entry for each pair of entries."""
    count, period = a.count * b.count, ir.maximum(b.count, 1)
    shape = oriented((count, a.width * b.width), a.major)
    result = new_matrix(builder, "kron", dtype, shape, a.major)
    if a.differentiable(builder) or b.differentiable(builder):
        (height, width), x, y = b.shape, _whole(a), _whole(b)
        pairs = Value(dtype, (*a.shape, *b.shape), lambda p: times(x.at(p[:2]), y.at(p[2:])))
        parts = [(pairs, lambda p: (p[0] * height + p[2], p[1] * width + p[3]))]
        return _scattered(builder, result, parts)

    def measure(code: Code, lengths: ir.Tensor) -> None:
        with strips(code, a.count) as strip, code.loop("outer", *strip) as outer:
            length = code.let("length", a.line(code, outer).length)
            with code.loop("inner", 0, b.count) as inner:
                code.set(lengths[outer * b.count + inner], length * b.line(code, inner).length)

    def fill(code: Code, starts: ir.Tensor, entries: EntryArrays) -> None:
        with strips(code, count) as strip, code.loop("line", *strip) as at:
            outer, inner = a.line(code, at // period), b.line(code, at % period)
            place = code.scalar("place", starts[at])
            with code.loop("left", outer.start, outer.stop) as left:
                block, factor = (code.let("outer", part) for part in outer.entry(left))
                moved = code.let("moved", place - inner.start)
                with code.loop("right", inner.start, inner.stop) as right:
                    coordinate, value = inner.entry(right)
                    entries.put(
                        code, moved + right, block * b.width + coordinate, times(factor, value)
                    )
                code.set(place, moved + inner.stop)

    return laid_out(builder, result, measure, fill)
