"""Vectors of real numbers as sets: their distinct elements, and whether others are among them."""

from functools import cached_property, partial

from einloom import ir
from einloom.ir import prim
from einloom.ir.code import Code, bitwise
from einloom.ops import compacting, counting, sort_keys, sorting
from einloom.ops.procedures import points, procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.values import Indices, Value

_FEW = 15  # members, which are all compared with each element
_CACHED_TABLE = 1 << 21  # beyond so many bytes, flags are slower to look up than a small hash table
_SMALL_TABLE = 8192
_WORD = ir.dtype("uint64")
_GOLDEN = 0x9E3779B97F4A7C15  # 2⁶⁴ over the golden ratio, which spreads out keys that are close


class Distinct:
    """The distinct elements in order. Knowing where they come from takes an argsort."""

    def __init__(
        self, builder: RunBuilder, x: Value, *, with_order: bool, stable: bool, nans_tie: bool
    ) -> None:
        self._builder = builder
        if with_order:
            self._order = sorting.argsort(builder, x, stable=stable)
            taken = x.view(x.shape, lambda point: (self._order.at(point),))
            self._sorted = builder.store(taken, None, "sorted")
        else:
            self._sorted = sorting.sort(builder, x)
        keys = (
            self._sorted.mapped(sort_keys.key) if nans_tie else self._sorted.cast(x.dtype.working)
        )

        def is_new(point: Indices) -> ir.Expr:
            (at,) = point
            return ir.if_then_else(
                ir.less(0, at), prim("ne", keys.at(point), keys.at((at - 1,))), ir.TRUE
            )

        self._is_new = Value(ir.BOOL, x.shape, is_new)
        self._chosen = compacting.chosen(builder, self._is_new)

    @cached_property
    def values(self) -> Value:
        return compacting.compressed(self._builder, self._chosen, self._sorted)

    @cached_property
    def first_places(self) -> Value:
        return compacting.compressed(self._builder, self._chosen, self._order)

    @cached_property
    def inverse(self) -> Value:
        """For each element, its number among the distinct ones."""
        builder, adding = self._builder, ir.reducer("add", ir.INDEX)
        numbers = builder.scan("numbers", adding, self._is_new.cast(ir.INDEX), 0)
        result = ir.Tensor("inverse", ir.INDEX, numbers.shape)
        with procedure(builder, "inverse", result) as code, points(code, numbers.shape, 2) as at:
            code.set(result[self._order.at(at)], numbers.at(at) - 1)
        return Value.of(result)

    @cached_property
    def counts(self) -> Value:
        starts, count = compacting.places(self._builder, self._chosen), self._chosen.count

        def run_length(point: Indices) -> ir.Expr:
            later = point[0] + 1
            stop = ir.if_then_else(
                ir.less(later, count), starts.at((later,)), self._sorted.shape[0]
            )
            return stop - starts.at(point)

        return self._builder.store(Value(ir.INDEX, (count,), run_length), None, "counts")


def contains(builder: RunBuilder, members: Value, x: Value) -> Value:
    """For each element of `x`, whether it equals one of a vector of its type."""
    members, x = (each.cast(each.dtype.working) for each in (members, x))
    if builder.bounds.at_most(members.shape[0], _FEW):
        shape = members.shape + x.shape
        pairs = Value(ir.BOOL, shape, lambda p: prim("eq", x.at(p[1:]), members.at(p[:1])))
        return builder.reduce("isin", ir.reducer("or", ir.BOOL), pairs, [0])
    result = ir.Tensor("isin", ir.BOOL, x.shape)
    with procedure(builder, "isin", result) as code:
        by_hashing = partial(_by_hashing, code, members, x, result)
        if not x.dtype.is_integer:
            by_hashing()
        else:
            span = counting.NumberSpan(code, members)
            # A flag for each number takes no more memory than the hash table and `x` would.
            spare = ir.minimum(ir.product(x.shape) * x.dtype.size, _CACHED_TABLE)
            is_close = span.is_within(members.shape[0] * 32 + spare + _SMALL_TABLE)
            code.choose(is_close, partial(_by_flags, code, span, members, x, result), by_hashing)
    return Value.of(result)


def _by_flags(
    code: Code, span: counting.NumberSpan, members: Value, x: Value, result: ir.Tensor
) -> None:
    flags = code.array("flags", ir.BOOL, span.length + 1)
    code.fill(flags, 0, span.length + 1, ir.FALSE)
    with code.loop("member", 0, members.shape[0]) as number:
        code.set(flags[span.place(members.at((number,)))], ir.TRUE)
    with points(code, x.shape, 2) as at:
        code.set(result[at], flags[span.place(x.at(at))])


def _by_hashing(code: Code, members: Value, x: Value, result: ir.Tensor) -> None:
    """A table with linear probing, which is at most a quarter full.

    A member's key marks the empty slots, so finding one is a match only for that member.
    """
    (count,) = members.shape
    bits = code.scalar("bits", 10)
    with code.repeat(ir.less(bitwise("shl", 1, bits), count * 4), "search"):
        code.step(bits)
    size, shift = code.let("size", bitwise("shl", 1, bits)), code.let("shift", 64 - bits)
    first = sort_keys.key(members.at((ir.as_index(0),)))
    empty = code.let("empty", ir.if_then_else(ir.less(0, count), first, ir.const(0, first.dtype)))
    table = code.array("table", first.dtype, size)
    code.fill(table, 0, size, empty)

    def slot_of(key: ir.Expr) -> ir.Load:
        wide = ir.cast(key, _WORD)
        folded = prim("xor", wide, prim("shr", wide, ir.const(32, _WORD)))
        mixed = prim("shr", prim("mul", folded, ir.const(_GOLDEN, _WORD)), ir.cast(shift, _WORD))
        slot = code.scalar("slot", ir.cast(mixed, ir.INDEX))
        # As one comparison, this is one branch, which is seldom taken.
        gaps = [ir.cast(prim("xor", table[slot], other), _WORD) for other in (key, empty)]
        with code.repeat(prim("ne", prim("min", *gaps), ir.const(0, _WORD)), "search"):
            code.set(slot, bitwise("and", slot + 1, size - 1))
        return table[slot]

    with code.loop("member", 0, count) as number:
        key = code.let("key", sort_keys.key(members.at((number,))))
        code.set(slot_of(key), key)
    with points(code, x.shape, 6) as at:
        item = code.let("item", x.at(at))
        key = code.let("key", sort_keys.key(item))
        tests = prim("eq", slot_of(key), key), prim("eq", item, item), ir.less(0, count)
        code.set(result[at], ir.all_of(tests))
