"""Vectors whose length the data decides: what a mask selects, and items repeated by counts."""

from einloom import ir
from einloom.ir import prim
from einloom.ir.records import record
from einloom.ops import arranging
from einloom.ops.procedures import points, procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.values import ONE, ZERO, Indices, Value

_BITS = 64
_WORD = ir.dtype("uint64")


@record
class Chosen:
    """A mask as the bits of words, and how many are set up to the end of each."""

    words: Value
    ends: Value
    count: ir.Expr


def _flattened(builder: RunBuilder, value: Value) -> Value:
    return (
        value if value.rank == 1 else arranging.reshaped(builder, value, (ir.product(value.shape),))
    )


def _running_totals(builder: RunBuilder, counts: Value) -> tuple[Value, ir.Expr]:
    """And the last of them, as an extent."""
    ends = builder.scan("ends", ir.reducer("add", ir.INDEX), counts, 0)
    (length,) = counts.shape
    return ends, builder.size(ir.if_then_else(ir.less(0, length), ends.at((length - 1,)), ZERO))


def chosen(builder: RunBuilder, mask: Value) -> Chosen:
    """In row-major order."""
    if mask.rank > 1:
        builder.end_run()  # fused into a flat loop, the mask's formula would have to divide indices
    flags = _flattened(builder, mask)
    (length,) = flags.shape

    def packed(start: ir.Expr, count: ir.Expr, width: ir.Expr) -> Value:
        def bit(point: Indices) -> ir.Expr:
            own = prim("shl", ir.const(1, _WORD), ir.cast(point[1], _WORD))
            flag = flags.at((start + point[0] * _BITS + point[1],))
            return ir.select(flag, own, ir.const(0, _WORD))

        return builder.reduce(
            "bits", ir.reducer("or", _WORD), Value(_WORD, (count, width), bit), [1]
        )

    whole, rest = length // _BITS, length % _BITS
    parts = [packed(ZERO, whole, ir.as_index(_BITS))] if whole is not ZERO else []
    if rest is not ZERO or not parts:
        parts.append(packed(whole * _BITS, ONE, rest))
    words = arranging.piecewise(parts, 0)
    counts = words.mapped(lambda word: ir.cast(prim("popcount", word), ir.INDEX))
    return Chosen(words, *_running_totals(builder, counts))


def compressed(builder: RunBuilder, by: Chosen, x: Value) -> Value:
    """The chosen elements of an array that has the mask's shape."""
    items, one = _flattened(builder, x), ir.const(1, _WORD)
    if builder.watched and x.dtype.is_inexact:  # a gather has a derivative
        return _gathered(items, places(builder, by))
    result = ir.Tensor("selected", x.dtype, (by.count,))
    with procedure(builder, "compress", result) as code, points(code, by.words.shape, _BITS) as at:
        left, stop = code.scalar("left", by.words.at(at)), code.let("stop", by.ends.at(at))
        start = code.let("start", stop - ir.cast(prim("popcount", left), ir.INDEX))
        with code.loop("place", start, stop) as place:
            less = code.let("less", prim("sub", left, one))
            zeros = prim("popcount", prim("and", prim("not", left), less))
            code.set(result[place], items.at((at[0] * _BITS + ir.cast(zeros, ir.INDEX),)))
            code.set(left, prim("and", left, less))
    return Value.of(result)


def places(builder: RunBuilder, by: Chosen) -> Value:
    """Those of the chosen elements, in row-major order."""
    return compressed(builder, by, Value(ir.INDEX, (by.words.shape[0] * _BITS,), lambda at: at[0]))


def repeated(builder: RunBuilder, x: Value, counts: Value, negative: ir.Failure) -> Value:
    """Each element of a vector, as often as its count says."""
    if builder.watched and x.dtype.is_inexact:
        numbers = Value(ir.INDEX, x.shape, lambda at: at[0])
        return _gathered(x, repeated(builder, numbers, counts, negative))
    most = ir.as_index(1 << 62) // ir.maximum(counts.shape[0], 1)  # so that no total wraps around
    checked = counts.cast(ir.INDEX).mapped(lambda count: ir.Checked(count, most, negative))
    ends, total = _running_totals(builder, checked)
    result = ir.Tensor("repeat", x.dtype, (total,))
    with procedure(builder, "repeat", result) as code, points(code, x.shape, 8) as (at,):
        start = code.let("start", ir.if_then_else(ir.less(0, at), ends.at((at - 1,)), ZERO))
        item = code.let("item", x.at((at,)))
        with code.loop("place", start, code.let("stop", ends.at((at,))), "vector") as place:
            code.set(result[place], item)
    return Value.of(result)


def _gathered(x: Value, places: Value) -> Value:
    return x.view(places.shape, lambda at: (places.at(at),))
