"""Sorting and partitioning real numbers along the last axis. NaN is the greatest.

If the finished program reads only some ranks of a result, only those are found.
"""

from collections.abc import Callable, Sequence

from einloom import ir
from einloom.calling.externs import NUMPY
from einloom.ir import prim
from einloom.ir.code import Code, bitwise
from einloom.ir.errors import OutOfMemory
from einloom.ops import arranging, counting, gathering, networks, quicksort, selecting, sort_keys
from einloom.ops.narrowing import unless_narrowed
from einloom.ops.procedures import procedure
from einloom.ops.quicksort import Quicksort
from einloom.ops.runs import RunBuilder
from einloom.ops.selecting import fill, rows_of
from einloom.ops.values import ZERO, Indices, Value

_PLACE_BITS = 32


def sort(builder: RunBuilder, x: Value, *, stable: bool = False) -> Value:
    """Only the two zeros, and NaNs, can show whether it is stable."""
    stable &= x.dtype.kind == "float"
    if builder.watched:  # a gather has a derivative
        return selecting.taken(x, argsort(builder, x, stable=True))
    if networks.suits(x, "values") and not stable:
        whole = selecting.values_at(builder, x, selecting.band(ZERO, x.shape[-1]))
    elif builder.calls_libraries and x.dtype is not ir.BFLOAT16:
        whole = _sorted_by_numpy(builder, x, stable)
    elif stable:
        return selecting.taken(x, argsort(builder, x, stable=True))
    else:
        whole = _in_order(builder, x, lambda _: quicksort.between(ZERO, x.shape[-1]))
    return unless_narrowed(builder, whole, lambda *span: _ranked(builder, x, *span, stable=stable))


def argsort(
    builder: RunBuilder, x: Value, *, stable: bool = False, descending: bool = False
) -> Value:
    keys, length = x.mapped(sort_keys.descending_key if descending else sort_keys.key), x.shape[-1]

    def places(start: ir.Expr, count: ir.Expr) -> Value:
        return selecting.in_band(
            builder, x, start, count, stable=stable, descending=descending
        ).places

    if networks.suits(x, "places"):
        return places(ZERO, length)
    if not builder.calls_libraries:
        return unless_narrowed(builder, places(ZERO, length), places)
    result = ir.Tensor("argsort", ir.INDEX, x.shape)
    with procedure(builder, "argsort", result) as code, rows_of(code, x) as row:
        own, cell = selecting.row_of(keys, row), _cells(result, row)
        packs = keys.dtype.bits <= _PLACE_BITS and builder.bounds.at_most(length, 1 << _PLACE_BITS)

        def by_numpy() -> None:
            if packs:
                return _sort_with_places(code, own, cell)
            held = code.array("keys", keys.dtype, length)
            fill(code, length, lambda at: (held[at], own.at((at,))), lambda at: (cell(at), at))
            return _call_numpy(code, "argsort", stable, length, held[0], cell(ZERO))

        if x.dtype.kind == "float":
            by_numpy()
        else:
            counting.sort(code, own, cell, by_numpy, gives_places=True)
    return unless_narrowed(builder, Value.of(result), places)


def sorted_by(
    builder: RunBuilder, values: Sequence[Value], keys: Value, axis: int, descending: bool = False
) -> list[Value]:
    """Each in the stable order of the keys along an axis."""
    order = sorted(range(keys.rank), key=lambda each: each == axis)
    places = argsort(builder, arranging.transposed(keys, order), stable=True, descending=descending)
    source = gathering.along(arranging.transposed(places, [*map(order.index, sorted(order))]), axis)
    return [value.view(keys.shape, source) for value in values]


def partition(builder: RunBuilder, x: Value, ranks: Value) -> Value:
    """Each of these ranks gets its element, with none greater before it and none less after."""
    if networks.suits(x, "values") or builder.watched:
        return sort(builder, x)
    whole = _in_order(builder, x, lambda code: _among(code, ranks))
    return unless_narrowed(builder, whole, lambda *span: _ranked(builder, x, *span))


def argpartition(builder: RunBuilder, x: Value, ranks: Value) -> Value:
    keys, length = x.mapped(sort_keys.key), x.shape[-1]
    if networks.suits(x, "places"):
        return argsort(builder, x)
    result = ir.Tensor("argpartition", ir.INDEX, x.shape)
    with procedure(builder, "argpartition", result) as code, rows_of(code, x) as row:
        held = code.array("keys", keys.dtype, length)
        fill(
            code,
            length,
            lambda at: (held[at], keys.at((*row, at))),
            lambda at: (result[(*row, at)], at),
        )
        Quicksort(code, lambda at: (held[at], result[(*row, at)])).run(length, _among(code, ranks))
    return unless_narrowed(
        builder,
        Value.of(result),
        lambda *span: selecting.in_band(builder, x, *span, stable=False).places,
    )


def _ranked(
    builder: RunBuilder, x: Value, start: ir.Expr, count: ir.Expr, *, stable: bool = False
) -> Value:
    if stable or selecting.is_near_an_end(x.shape[-1], start, count):
        return selecting.in_band(builder, x, start, count, stable=stable).values
    return selecting.values_at(builder, x, selecting.band(start, count))


def _among(code: Code, ranks: Value) -> quicksort.Wanted:
    return quicksort.among(code, ranks.shape[0], lambda at: ranks.at((at,)))


def _in_order(builder: RunBuilder, x: Value, wanted: Callable[[Code], quicksort.Wanted]) -> Value:
    keys = x.mapped(sort_keys.reversible_key)
    result = ir.Tensor("keys", keys.dtype, x.shape)
    with procedure(builder, "quicksort", result) as code, rows_of(code, x) as row:
        fill(code, x.shape[-1], lambda at: (result[(*row, at)], keys.at((*row, at))))
        Quicksort(code, lambda at: (result[(*row, at)],)).run(x.shape[-1], wanted(code))
    return Value.of(result).mapped(lambda key: sort_keys.from_key(key, x.dtype))


def _cells(result: ir.Tensor, row: Indices) -> Callable[[ir.Expr], ir.Load]:
    return lambda at: result[(*row, at)]


def _sort_with_places(code: Code, keys: Value, cell: Callable[[ir.Expr], ir.Load]) -> None:
    """A narrow key and its place make one number, which sorts faster than a pair does."""
    (length,), low_bits = keys.shape, (1 << _PLACE_BITS) - 1

    def packed(at: ir.Expr) -> ir.Expr:
        key = ir.cast(keys.at((at,)), ir.INT64) - (keys.dtype.kind == "uint") * (low_bits // 2 + 1)
        return bitwise("or", bitwise("shl", key, _PLACE_BITS), at)

    fill(code, length, lambda at: (cell(at), packed(at)))
    _call_numpy(code, "sort", False, length, cell(ZERO))
    fill(code, length, lambda at: (cell(at), bitwise("and", cell(at), low_bits)))


def _sorted_by_numpy(builder: RunBuilder, x: Value, stable: bool) -> Value:
    length, result = x.shape[-1], ir.Tensor("sort", x.dtype, x.shape)
    with procedure(builder, "sort", result) as code, rows_of(code, x) as row:
        own, cell = selecting.row_of(x, row), _cells(result, row)

        def by_numpy() -> None:
            fill(code, length, lambda at: (cell(at), own.at((at,))))
            _call_numpy(code, "sort", stable, length, cell(ZERO))

        numbers = own.mapped(sort_keys.key) if x.dtype is ir.BOOL else own
        counting.sort(code, numbers, cell, by_numpy, gives_places=False)
    return Value.of(result)


def _call_numpy(code: Code, name: str, stable: bool, length: ir.Expr, *starts: ir.Load) -> None:
    """Its sorts are written for each CPU's vectors."""
    dtype, status = starts[0].dtype, code.scalar("status", ir.const(0, ir.INT32))
    kind = "stable" if stable else "quick"
    arguments, accesses = (*starts, length, ZERO), (*["rw"] * len(starts), "", "")
    with code.when(ir.less(1, length)):
        code.add(ir.Invoke(f"{name}_{kind}_{dtype}", arguments, accesses, status, NUMPY))
    failure = ir.Failure(OutOfMemory, f"{name} needs more memory than there is")
    code.add(ir.Check(prim("le", ir.const(0, ir.INT32), status), failure))
