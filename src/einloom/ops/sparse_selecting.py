"""Parts of sparse matrices: chosen lines, coordinates and elements, and triangles."""

from collections.abc import Callable
from dataclasses import replace

from einloom import ir
from einloom.ir.code import Code, negation, widen
from einloom.ir.sparsity import support
from einloom.ops import result_formats
from einloom.ops.procedures import points, procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.sparse_building import Triplets
from einloom.ops.sparse_lines import (
    Line,
    Lines,
    compressed,
    compressed_format,
    laid_out,
    new_matrix,
    oriented,
    strips,
)
from einloom.ops.sparse_sorting import EntryArrays
from einloom.ops.values import Indices, Value, point_in, with_item

_SCAN = 32  # cycles to look through a line


def gathered(value: Value, places: Value, major: int) -> Value:
    """The lines at a vector of `positions`, as a view that fuses with what reads it."""
    shape = with_item(value.shape, major, places.shape[0])
    return value.view(shape, lambda point: with_item(point, major, places.at((point[major],))))


def chosen_lines(lines: Lines, places: Value) -> Lines:
    """`places` is a vector of `positions`."""

    def line(code: Code, at: ir.Expr) -> Line:
        return lines.line(code, code.let("chosen", places.at((at,))))

    shape = with_item(lines.shape, lines.major, places.shape[0])
    return replace(lines, shape=shape, line=line, is_whole=False, source=None)


def chosen_coordinates(builder: RunBuilder, lines: Lines, places: Value) -> Value:
    """Each entry of sorted lines goes to every one of the `positions` that names its coordinate."""
    if source := lines.differentiable(builder):
        picked = gathered(compressed(builder, source, 1 - lines.major), places, 1 - lines.major)
        return builder.store(picked, compressed_format(builder, picked.shape, lines.major), "take")
    groups, targets, is_rising = _inverse(builder, places, lines.width)

    def group(code: Code, coordinate: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        key = code.let("key", coordinate)
        return code.let("first", widen(groups[key])), code.let("last", widen(groups[key + 1]))

    def measure(code: Code, lengths: ir.Tensor) -> None:
        with strips(code, lines.count) as strip, code.loop("line", *strip) as at:
            line, length = lines.line(code, at), code.scalar("length", 0)
            with code.loop("position", line.start, line.stop) as position:
                first, last = group(code, line.entry(position)[0])
                code.step(length, last - first)
            code.set(lengths[at], length)

    def fill(code: Code, starts: ir.Tensor, entries: EntryArrays) -> None:
        with strips(code, lines.count) as strip, code.loop("line", *strip) as at:
            line, stop = lines.line(code, at), code.let("stop", starts[at + 1])
            place, position = code.scalar("place", starts[at]), code.scalar("position", line.start)
            with code.repeat(ir.less(place, stop), "pass"):
                coordinate, value = line.entry(code.let("position", position))
                first, last = group(code, coordinate)
                # An entry that isn't wanted is overwritten by the next, which saves a branch.
                entries.put(code, place, targets[first], value)
                with code.loop("copy", first + 1, last) as copy:
                    entries.put(code, place + copy - first, targets[copy], value)
                code.step(place, last - first)
                code.step(position)

    shape = oriented((lines.count, places.shape[0]), lines.major)
    result = new_matrix(builder, "take", lines.dtype, shape, lines.major)
    return laid_out(builder, result, measure, fill, negation(is_rising[()]))


def _inverse(
    builder: RunBuilder, places: Value, extent: ir.Expr
) -> tuple[ir.Tensor, ir.Tensor, ir.Tensor]:
    """Indices into `places` grouped by what they hold: the groups' starts, the indices with one to
    spare, and whether they come in order."""
    (count,) = places.shape
    dtype = ir.INT32 if builder.holds(ir.less(count, 1 << 31)) else ir.INDEX
    groups, targets = (
        ir.Tensor("groups", dtype, (extent + 1,)),
        ir.Tensor("targets", dtype, (count + 1,)),
    )
    is_rising = ir.Tensor("rising", ir.BOOL, ())
    with procedure(builder, "inverse", groups, targets, is_rising) as code:
        code.fill(groups, 0, extent + 1, 0)
        with code.loop("at", 0, count) as at:
            code.step(groups[code.let("key", places.at((at,))) + 1])
        # Each group's start is kept one further on, where filling it makes that the next one's.
        code.exclusive_sum(groups, extent + 1)
        moved = code.scalar("moved", 0)
        with code.loop("at", 0, count) as at:
            counter = groups[code.let("key", places.at((at,))) + 1]
            code.set(targets[place := code.let("place", widen(counter))], at)
            code.step(counter)
            code.step(moved, ir.prim("ne", place, at))
        code.set(targets[count], 0)
        code.set(is_rising[()], ir.equal(moved, 0))
    return groups, targets, is_rising


def sampled(builder: RunBuilder, lines: Lines, rows: Value, columns: Value) -> Value:
    """The elements at `positions` of one shape. Lines may be unsorted, and hold duplicates."""
    if source := lines.differentiable(builder):
        found = Value(lines.dtype, rows.shape, lambda at: source.at((rows.at(at), columns.at(at))))
        return builder.store(found, None, "elements")
    result, zero = ir.Tensor("elements", lines.dtype, rows.shape), ir.const(0, lines.dtype)
    with procedure(builder, result.name, result) as code, points(code, rows.shape, _SCAN) as at:
        pair = (code.let("row", rows.at(at)), code.let("column", columns.at(at)))
        number, wanted = oriented(pair, lines.major)
        line, total = lines.line(code, number), code.scalar("total", zero)
        with code.loop("position", line.start, line.stop, "vector") as position:
            coordinate, value = line.entry(position)
            code.add_to(total, ir.select(ir.equal(_unchecked(coordinate), wanted), value, zero))
        code.set(result[at], total)
    return Value.of(result)


def crossings(builder: RunBuilder, value: Value, offset: int, major: int) -> Value:
    """Each line's element on a diagonal, as a sum over its entries, which may be in any order."""
    zero = ir.const(0, value.dtype)

    def term(point: Indices) -> ir.Expr:
        return ir.select(ir.equal(point[1], point[0] + offset), value.at(point), zero)

    add = ir.reducer("add", value.dtype)
    return builder.reduce("diagonal", add, replace(value, at=term), [1 - major])


def listed_crossings(
    builder: RunBuilder, entries: Triplets, offset: int, major: int, count: ir.Expr
) -> Value:
    """The same for a list of entries, of which only those on the diagonal are checked."""
    point, places = point_in(entries.values.shape), entries.places
    row, column = (_unchecked(each.at(point)) for each in places)
    result = ir.Tensor("diagonal", entries.values.dtype, (count,))
    output, add = ir.Output(result, (places[major].at(point),)), ir.reducer("add", result.dtype)
    loops, value = (ir.Axis(point[0], entries.values.shape[0]),), entries.values.at(point)
    return builder.emit(result.name, loops, value, output, ir.equal(column, row + offset), add)


def _unchecked(coordinate: ir.Expr) -> ir.Expr:
    """One that is only compared can do no harm."""
    return coordinate.value if isinstance(coordinate, ir.Checked) else coordinate


def entries_where(
    builder: RunBuilder, name: str, value: Value, holds: Callable[[Indices], ir.Expr]
) -> Value:
    """The entries, zeros included, at the points where a condition holds."""
    assert value.format is not None
    point = point_in(value.shape)
    element, format = value.at(point), result_formats.without_padding(value.format)
    output = ir.Output(ir.Tensor(name, value.dtype, value.shape, format), point)
    loops = tuple(map(ir.Axis, point, value.shape))
    return builder.emit(name, loops, element, output, ir.all_of([support(element), holds(point)]))
