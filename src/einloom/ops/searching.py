"""Looking numbers up in sorted arrays."""

from collections.abc import Callable

from einloom import ir
from einloom.ir import Expr, prim
from einloom.ops import control, gathering
from einloom.ops.builder import Builder
from einloom.ops.runs import RunBuilder
from einloom.ops.values import ONE, ZERO, Indices, Shape, Value, with_item


def _ascending(a: Expr, b: Expr) -> Expr:
    """Whether `a` comes strictly first. NaN is the greatest."""
    return ir.all_of([prim("not", prim("le", b, a)), prim("eq", a, a)])


def _passed(
    builder: Builder, shape: Shape, most: Expr, holds: Callable[[Indices, Expr], Expr]
) -> Value:
    """At each point, how many of the numbers below `most` a condition holds for, from 0 up.

    It is a binary search with the same steps everywhere, so that the points go in vectors.
    """

    def step(known: Value, stride: Expr) -> Value:
        def further(point: Indices) -> Expr:
            tried = ir.minimum(known.at(point) + stride, most)
            return ir.select(holds(point, tried - 1), tried, known.at(point))

        return builder.store(Value(ir.INDEX, shape, further), None, "search")

    count, bits = Value.filled(ZERO, shape), 0
    if isinstance(builder, RunBuilder) and not isinstance(most, ir.Const):
        # The exponent of this float is the number of bits that `most` has.
        width = (
            prim("shr", ir.bitcast(ir.cast(most * 2 + 1, ir.FLOAT64), ir.INDEX), ONE * 52) - 1023
        )
        var, steps = ir.Var("bit"), ir.Range.below(width := builder.let("bits", width))
        stride = prim("shl", ONE, width - 1 - var)
        return control.repeat(builder, var, steps, [count], lambda now: [step(now[0], stride)])[0]
    while builder.holds(ir.less((1 << bits) - 1, most)):
        bits += 1
    builder.require(ir.less(most, 1 << bits), "an axis of unknown length can't be searched")
    for bit in reversed(range(bits)):
        count = step(count, ir.as_index(1 << bit))
    return count


def _read(builder: Builder, x: Value, point: Indices, axis: int, place: Expr) -> Expr:
    checked = gathering.positions(builder, Value.filled(place), x.shape, axis, wrap=False)
    return x.at(with_item(point, axis, checked.at(())))


def search(builder: Builder, edges: Value, keys: Value, *, right: bool) -> Value:
    """As `np.searchsorted`, along the last axis of `edges`. Its others are the keys' first."""
    axis = edges.rank - 1

    def is_passed(point: Indices, place: Expr) -> Expr:
        edge, key = _read(builder, edges, point[:axis], axis, place), keys.at(point)
        return prim("not", _ascending(key, edge)) if right else _ascending(edge, key)

    return _passed(builder, keys.shape, edges.shape[axis], is_passed)
