"""Looking numbers up in sorted arrays, and finding the first true element."""

from collections.abc import Callable, Sequence

from einloom import ir
from einloom.ir import Expr, prim
from einloom.ops import control, gathering
from einloom.ops.builder import Builder
from einloom.ops.procedures import points, procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.values import ONE, ZERO, Indices, Shape, Value, with_item

_STRETCHES = (1024, 32, 1)  # the flags that are read between tests, as a hit is narrowed down
_GRAIN = 100  # cycles for a row, which is likely to end early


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


def first_true(builder: RunBuilder, flags: Value) -> Value:
    """The argmax along the last axis, which reads no further than the stretch that has it."""
    (*rows, length), found = flags.shape, ir.Tensor("first", ir.INDEX, flags.shape[:-1])
    with procedure(builder, "first_true", found) as code, points(code, (*rows,), _GRAIN) as row:

        def narrow(first: ir.Expr, count: ir.Expr, stretches: Sequence[int]) -> None:
            size, *shorter = stretches
            with code.loop("stretch", 0, ir.ceildiv(count, size)) as stretch:
                start, is_hit = first + stretch * size, code.scalar("is_hit", ir.FALSE)
                taken = code.let("count", ir.minimum(count - stretch * size, size))
                with code.loop("at", 0, taken, "vector" if shorter else "serial") as at:
                    flag = flags.at((*row, start + at))
                    code.add(ir.Reduce((is_hit,), ir.reducer("or", ir.BOOL), (flag,)))
                with code.when(is_hit):
                    if shorter:
                        narrow(start, taken, shorter)
                    else:
                        code.set(found[row], start)
                    code.add(ir.Break())

        code.set(found[row], 0)
        narrow(ZERO, length, _STRETCHES)
    return Value.of(found)
