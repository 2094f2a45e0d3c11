"""Looking numbers up in sorted arrays, and finding the first true element."""

from collections.abc import Callable, Sequence
from functools import partial

from einloom import ir
from einloom.analysis import estimate
from einloom.ir import Expr, prim
from einloom.ops import control, gathering
from einloom.ops.procedures import points, procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.values import ONE, ZERO, Indices, Value

_STRETCHES = (1024, 32, 1)  # the flags that are read between tests, as a hit is narrowed down
_RUN, _MANY_EDGES = 256, 16
_GRAIN = 100  # cycles for a row, which is likely to end early


def _ascending(a: Expr, b: Expr) -> Expr:
    """Whether `a` comes strictly first. NaN is the greatest."""
    return ir.all_of([prim("not", prim("le", b, a)), prim("eq", a, a)])


def _precedes(edge: Expr, key: Expr, right: bool) -> Expr:
    return prim("not", _ascending(key, edge)) if right else _ascending(edge, key)


def _bits_of(count: Expr) -> Expr:
    """How many it has, read off the exponent of a float."""
    return prim("shr", ir.bitcast(ir.cast(count * 2 + 1, ir.FLOAT64), ir.INDEX), ONE * 52) - 1023


def _advanced(count: Expr, stride: Expr, most: Expr, is_passed: Callable[[Expr], Expr]) -> Expr:
    """One step of a binary search. All keys take the same strides, so they go in vectors."""
    tried = ir.minimum(count + stride, most)
    return ir.select(is_passed(tried - 1), tried, count)


def search(
    builder: RunBuilder, edges: Value, keys: Value, *, right: bool, on_cpu: bool = False
) -> Value:
    """As `np.searchsorted`, along the last axis of `edges`. Its others are the keys' first."""
    if on_cpu and _suits_runs(edges, keys):
        return _by_runs(builder, edges, keys, right)
    axis, most = edges.rank - 1, edges.shape[-1]

    def is_passed(point: Indices, place: Expr) -> Expr:
        checked = gathering.positions(builder, Value.filled(place), edges.shape, axis, wrap=False)
        return _precedes(edges.at((*point[:axis], checked.at(()))), keys.at(point), right)

    def step(known: Value, stride: Expr) -> Value:
        def further(point: Indices) -> Expr:
            return _advanced(known.at(point), stride, most, partial(is_passed, point))

        return builder.store(Value(ir.INDEX, keys.shape, further), None, "search")

    count = Value.filled(ZERO, keys.shape)
    if isinstance(most, ir.Const):
        for bit in reversed(range(most.value.bit_length())):
            count = step(count, ir.as_index(1 << bit))
        return count
    var, steps = ir.Var("bit"), ir.Range.below(width := builder.let("bits", _bits_of(most)))
    stride = prim("shl", ONE, width - 1 - var)
    return control.repeat(builder, var, steps, [count], lambda now: [step(now[0], stride)])[0]


def _suits_runs(edges: Value, keys: Value) -> bool:
    if edges.rank != 1 or not keys.rank or keys.dtype.kind not in ("float", "int"):
        return False
    return estimate(keys.shape[-1]) >= 4 * _RUN and estimate(edges.shape[0]) >= _MANY_EDGES


def _by_runs(builder: RunBuilder, edges: Value, keys: Value, right: bool) -> Value:
    """Each run of keys is sought between its own ends, which are close if the keys are sorted."""
    (*rows, length), found = keys.shape, ir.Tensor("search", ir.INDEX, keys.shape)
    runs = (*rows, ir.ceildiv(length, _RUN))
    with procedure(builder, "search", found) as code, points(code, runs, 8 * _RUN) as (*row, run):
        span = run * _RUN, code.let("stop", ir.minimum(run * _RUN + _RUN, length))

        def is_passed(key: Expr, place: Expr) -> Expr:
            return _precedes(edges.at((place,)), key, right)

        def narrow(
            counts: Callable[[Expr], ir.Load], sought: Callable[[Expr], Expr], *ends: Expr
        ) -> None:
            start, stop, low, high = ends
            with code.loop("at", start, stop, "vector") as at:
                code.set(counts(at), low)
            bits = code.let("bits", _bits_of(high - low))
            with code.loop("bit", 0, bits) as bit:
                stride = code.let("stride", prim("shl", ONE, bits - 1 - bit))
                with code.loop("at", start, stop, "vector") as at:
                    test = partial(is_passed, sought(at))
                    code.set(counts(at), _advanced(counts(at), stride, high, test))

        def key(at: Expr) -> Expr:
            return keys.at((*row, at))

        ends, places = code.array("ends", keys.dtype, 2), code.array("places", ir.INDEX, 2)
        for end, name in enumerate(("min", "max")):
            extreme = code.scalar(name, key(span[0]))
            with code.loop("at", *span, "vector") as at:
                code.add(ir.Reduce((extreme,), ir.reducer(name, keys.dtype), (key(at),)))
            code.set(ends[end], extreme)
        narrow(places.__getitem__, ends.__getitem__, ZERO, ONE * 2, ZERO, edges.shape[0])
        high = code.let("high", places[1])
        # A NaN hides the least key, and edges that are out of order may swap the ends.
        low = ir.select(prim("eq", ends[0], ends[0]), ir.minimum(places[0], high), ZERO)
        narrow(lambda at: found[(*row, at)], key, *span, code.let("low", low), high)
    return Value.of(found)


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
