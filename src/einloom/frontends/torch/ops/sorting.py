"""Sorting and searching, as passes in which each element finds its own place."""

from collections.abc import Callable
from typing import Any

from einloom import ir
from einloom.frontends.torch.graph import Graph, Operand, axis_of, typed, widened, with_axis
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.table import implements
from einloom.ir import Expr, prim
from einloom.ops import arranging, gathering
from einloom.ops.values import ONE, ZERO, Indices, Value, with_item

Order = Callable[[Expr, Expr], Expr]

_RUN = 128  # so many neighbours are all compared with each other; such runs are then merged


def _ascending(a: Expr, b: Expr) -> Expr:
    """Whether `a` comes strictly first. NaN is the greatest."""
    return ir.any_of([prim("lt", a, b), ir.all_of([prim("ne", b, b), prim("eq", a, a)])])


def _length(x: Value, axis: int) -> int:
    if (length := ir.constant(x.shape[axis])) is None:
        raise Unsupported("along an axis whose size changes")
    return length


def _passed(graph: Graph, x: Value, most: int, holds: Callable[[Indices, Expr], Expr]) -> Value:
    """For each element, how many of the numbers below `most` a condition holds for, from 0 up."""
    count = Value.filled(ZERO, x.shape)
    for bit in reversed(range(most.bit_length())):

        def further(point: Indices, known: Value = count, step: int = 1 << bit) -> Expr:
            tried = ir.minimum(known.at(point) + step, most)
            return ir.select(holds(point, tried - 1), tried, known.at(point))

        count = graph.store(Value(ir.INDEX, x.shape, further), None, "search")
    return count


def _read(graph: Graph, x: Value, point: Indices, axis: int, place: Expr) -> Expr:
    """Past the end, it gives the last element."""
    inside = Value.filled(ir.minimum(place, x.shape[axis] - 1))
    checked = gathering.positions(graph, inside, x.shape, axis, wrap=False)
    return x.at(with_item(point, axis, checked.at(())))


def _places_in_runs(graph: Graph, x: Value, axis: int, before: Order) -> Value:
    length = _length(x, axis)

    def start(index: Expr) -> Expr:
        return index // _RUN * _RUN if length > _RUN else ZERO

    def is_ahead(point: Indices) -> Expr:
        at, place = point[:-1], start(point[axis]) + point[-1]
        own, other = x.at(at), x.at(with_item(at, axis, ir.minimum(place, length - 1)))
        tied = ir.all_of([ir.less(place, at[axis]), prim("not", before(own, other))])
        ahead = ir.all_of([ir.less(place, length), ir.any_of([before(other, own), tied])])
        return ir.cast(ahead, ir.INDEX)

    pairs = Value(ir.INDEX, (*x.shape, ir.as_index(min(length, _RUN))), is_ahead)
    counts = graph.reduce("rank", ir.reducer("add", ir.INDEX), pairs, [x.rank])
    return Value(ir.INDEX, x.shape, lambda point: start(point[axis]) + counts.at(point))


def _places_when_merged(graph: Graph, x: Value, axis: int, before: Order, run: int) -> Value:
    """Each sorted run joins its neighbour. Of equal elements, those of the first run go first."""

    def is_ahead(point: Indices, offset: Expr) -> Expr:
        number, own = point[axis] // run, x.at(point)
        place = (number + 1 - number % 2 * 2) * run + offset
        other, is_first = _read(graph, x, point, axis, place), ir.equal(number % 2, 0)
        ahead = ir.select(is_first, before(other, own), prim("not", before(own, other)))
        return ir.all_of([ir.less(place, x.shape[axis]), ahead])

    counts = _passed(graph, x, run, is_ahead)
    return Value(
        ir.INDEX, x.shape, lambda p: p[axis] // (2 * run) * 2 * run + p[axis] % run + counts.at(p)
    )


@implements("sort")
def _sort(
    graph: Graph, x: Value, dim: int = -1, descending: bool = False, stable: Any = None
) -> list[Value]:
    """The elements in order, and where each was. It is always stable."""

    def moved(places: Value, arrays: list[Value]) -> list[Value]:
        target = gathering.along(
            gathering.positions(graph, places, x.shape, axis, wrap=False), axis
        )
        blanks = [Value.filled(ir.const(0, each.dtype), each.shape) for each in arrays]
        return [graph.overwrite(a, target, b, "sort") for a, b in zip(blanks, arrays, strict=True)]

    x, axis, run = with_axis(widened(x)), axis_of(dim, x.rank), _RUN
    before: Order = (lambda a, b: _ascending(b, a)) if descending else _ascending
    origins = Value(ir.INDEX, x.shape, lambda point: point[axis])
    both = moved(_places_in_runs(graph, x, axis, before), [x, origins])
    while run < _length(x, axis):
        both = moved(_places_when_merged(graph, both[0], axis, before, run), both)
        run *= 2
    return both


def _ranked(graph: Graph, x: Value, dim: int, first: Any, count: Any, descending: bool) -> Any:
    axis, start, length = axis_of(dim, x.rank), ir.as_index(first), ir.as_index(count)
    return [arranging.strided(y, axis, start, 1, length) for y in _sort(graph, x, dim, descending)]


@implements("topk")
def _topk(graph: Graph, x: Value, k: Any, dim: int = -1, largest: bool = True, *_: Any) -> Any:
    return _ranked(graph, x, dim, 0, k, largest)


@implements("kthvalue")
def _kthvalue(graph: Graph, x: Value, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    return _ranked(graph, x, dim, k - 1, ONE, False)


@implements("searchsorted")
def _searchsorted(
    graph: Graph,
    edges: Value,
    keys: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    axis, common = edges.rank - 1, graph.promoted()
    if sorter is not None:
        edges = edges.view(
            edges.shape,
            gathering.along(
                gathering.positions(graph, sorter, edges.shape, axis, wrap=False), axis
            ),
        )
    edges, sought = widened(edges.cast(common)), widened(typed(keys, common))

    def is_passed(point: Indices, place: Expr) -> Expr:
        edge, key = _read(graph, edges, point[:axis], axis, place), sought.at(point)
        stops = prim("lt" if right or side == "right" else "le", key, edge)
        return prim("not", ir.any_of([stops, _ascending(key, edge)]))  # NaNs are sorted last

    return _passed(graph, sought, _length(edges, axis), is_passed)


implements("bucketize")(lambda graph, keys, edges, **how: _searchsorted(graph, edges, keys, **how))
