"""The ops that torch-mlir writes beside linalg: scans, scatters, sorts and attention."""

from collections.abc import Sequence
from functools import partial

from einloom import ir
from einloom.frontends.mlir.dialects.linalg import OPERANDS, operands_of, results_of
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.table import op, terminator
from einloom.normalise import folds
from einloom.ops import arranging, layers, scans
from einloom.ops.values import ONE, ZERO, Indices, Shape, Value, point_in, with_item

_WITH_BODY = f"{OPERANDS} region ?( -> T* ?)"
_DIMENSION = "dimension ( #dimension )"
_operation = partial(op, order="%ins* %outs*")

terminator("tm_tensor.yield")


def _operands(
    step: OpReader, ins: Sequence[int], outs: Sequence[int]
) -> tuple[list[Value], list[Value]]:
    """`ins` and `outs` list how many of each it may have."""
    given = operands_of(step)
    for values, counts, what in zip(given, (ins, outs), ("inputs", "outputs"), strict=True):
        if len(values) not in counts:
            raise step.error(f"it needs {' or '.join(map(str, counts))} {what}, not {len(values)}")
        if any(value.format for value in values):
            raise step.unsupported("of a sparse tensor")
    return given


def _dimension(step: OpReader, x: Value) -> int:
    if not 0 <= (axis := step.attribute("dimension", int)) < x.rank:
        raise step.error(f"its operand has no dimension {axis}")
    return axis


def _expect(step: OpReader, value: Value, shape: Shape, dtype: ir.DType, what: str) -> None:
    builder = step.translator
    fault = f"{what} must have the shape {builder.shape_text(shape)}, and hold {dtype}"
    if value.rank != len(shape) or value.dtype is not dtype:
        raise step.error(fault)
    builder.require(ir.all_of(map(ir.equal, value.shape, shape)), f"{step.op.name}: {fault}")


def _without(items: Indices, axis: int) -> Indices:
    return items[:axis] + items[axis + 1 :]


@_operation("tm_tensor.scan", f"{_DIMENSION} inclusive ( #inclusive ) {_WITH_BODY}")
def _scan(step: OpReader) -> list[Item]:
    (x,), (out, start) = _operands(step, [1], [2])
    axis = _dimension(step, x)
    length = x.shape[axis]
    _expect(step, out, x.shape, x.dtype, "its output")
    _expect(step, start, _without(x.shape, axis), x.dtype, "its accumulator")
    if not step.attribute("inclusive", bool):
        first = start.view(with_item(x.shape, axis, ONE), partial(_without, axis=axis))
        x = arranging.strided(arranging.piecewise([first, x], axis), axis, ZERO, 1, length)

    def combined(total: ir.Expr, item: ir.Expr) -> ir.Expr:
        return step.evaluate(step.region(), [total, item], x.dtype)[0]

    totals = scans.running_totals(step.translator, combined, x, axis)

    def last(point: Indices) -> ir.Expr:
        at = (*point[:axis], length - 1, *point[axis:])
        return ir.if_then_else(ir.less(1, length), totals.at(at), start.at(point))

    return results_of(step, [totals, step.translator.snapshot(Value(x.dtype, start.shape, last))])


@_operation("tm_tensor.scatter", f"unique_indices ( #unique_indices ) {_WITH_BODY}")
def _scatter(step: OpReader) -> list[Item]:
    """Repeated indices take their turns in order, whatever `unique_indices` says."""
    builder, ((updates, indices), (whole,)) = step.translator, _operands(step, [2], [1])
    depth = ir.constant(indices.shape[1]) if indices.rank == 2 else None
    if depth is None or not indices.dtype.is_integer or not 0 < updates.rank <= whole.rank + 1:
        raise step.error("it needs a list of updates, and a row of integers for each")
    axes = step.list_of("dimension_map", int, range(min(depth, whole.rank)))
    skipped = whole.rank - updates.rank + 1  # the axes that only an index can place an update on
    if len(axes) != depth or not {*range(skipped)} <= {*axes} <= {*range(whole.rank)}:
        raise step.error(f"its dimension_map {axes} doesn't fit the operands")
    _expect(step, updates, (indices.shape[0], *updates.shape[1:]), whole.dtype, "its updates")

    point = point_in(updates.shape)
    at: Indices = (*[ZERO] * skipped, *point[1:])
    for column, axis in enumerate(axes):
        start = ir.cast(indices.at((point[0], ir.as_index(column))), ir.INDEX)
        at = with_item(at, axis, ir.prim("add", start, at[axis]) if axis >= skipped else start)
    for axis in sorted({*range(whole.rank)} - {*axes}):
        fits = ir.less(updates.shape[axis - skipped + 1] - 1, whole.shape[axis])
        builder.require(fits, f"{step.op.name}: its updates leave axis {axis} of its output")
    at = tuple(
        ir.Checked(index, size, step.out_of_range(f"the index of axis {axis}"))
        if axis in axes
        else index
        for axis, (index, size) in enumerate(zip(at, whole.shape, strict=True))
    )

    total = ir.Var("total", whole.dtype)
    (value,) = step.evaluate(step.region(), [updates.at(point), total], whole.dtype)
    items: folds.Exprs = (value,)
    reducer = None
    if total in value.variables:
        fold = folds.associative(total, value, builder.strict_fp)
        fold = fold or folds.in_order((total,), (value,), [ir.const(0, total.dtype)])
        items, reducer = fold.items, fold.reducer
    out = ir.Output(ir.Tensor("scatter", whole.dtype, whole.shape), at, builder.tensor_of(whole))
    loops = tuple(map(ir.Axis, point, updates.shape))
    builder.ops.append(
        ir.Generic("scatter", loops, items, (out,), ir.TRUE, reducer, step.op.location)
    )
    return results_of(step, [Value.of(out.tensor)])


def _sort_key(step: OpReader, compared: Sequence[Value]) -> tuple[Value, bool]:
    """What the region orders these by, and whether the greatest comes first."""
    pairs = [(ir.Var("a", each.dtype), ir.Var("b", each.dtype)) for each in compared]
    (test,) = step.evaluate(step.region(), [var for pair in pairs for var in pair], ir.BOOL)
    is_negated = isinstance(test, ir.Prim) and test.op == "not"
    test = test.operands[0] if is_negated else test
    if isinstance(test, ir.Prim) and test.op in ("lt", "le"):
        firsts, seconds = zip(*pairs, strict=True)
        for descending, (key, other) in ((False, test.args), (True, test.args[::-1])):
            if key.variables.isdisjoint(seconds) and other is ir.substitute(key, dict(pairs)):

                def at(point: Indices, key: ir.Expr = key) -> ir.Expr:
                    elements = (each.at(point) for each in compared)
                    return ir.substitute(key, dict(zip(firsts, elements, strict=True)))

                return Value(key.dtype, compared[0].shape, at), descending != is_negated
    raise step.unsupported("whose region is not one comparison of like keys")


@_operation("tm_tensor.sort", f"{_DIMENSION} {_WITH_BODY}")
def _sort(step: OpReader) -> list[Item]:
    from einloom.ops.sorting import sorted_by

    _, outs = _operands(step, [0], [len(step.op.names("outs"))])
    for each in outs:
        _expect(step, each, outs[0].shape, each.dtype, "each operand")
    keys, descending = _sort_key(step, outs)
    ordered = sorted_by(step.translator, outs, keys, _dimension(step, outs[0]), descending)
    return results_of(step, list(map(step.translator.snapshot, ordered)))


@_operation("tm_tensor.topk", f"{_DIMENSION} {_WITH_BODY}")
def _top_k(step: OpReader) -> list[Item]:
    """What the outputs start with competes too. A tie goes to the lower index."""
    from einloom.ops.sorting import sorted_by

    builder, ((x, *given), (best, found)) = step.translator, _operands(step, [1, 2], [2])
    axis = _dimension(step, x)
    count = best.shape[_dimension(step, best)]
    places = given[0] if given else Value(ir.INDEX, x.shape, lambda at: at[axis]).cast(found.dtype)
    _expect(step, best, with_item(x.shape, axis, count), x.dtype, "its first output")
    _expect(step, found, best.shape, ir.INT32, "its second output")
    _expect(step, places, x.shape, ir.INT32, "its second input")
    both = [arranging.concatenated(builder, pair, axis) for pair in ((best, x), (found, places))]
    both = sorted_by(builder, both, both[1], axis)
    keys, descending = _sort_key(step, both[:1])
    ordered = sorted_by(builder, both, keys, axis, descending)
    kept = [arranging.strided(each, axis, ZERO, 1, count) for each in ordered]
    return results_of(step, list(map(builder.snapshot, kept)))


@_operation("tm_tensor.attention", f"{OPERANDS} ?( -> T* ?)")
def _attention(step: OpReader) -> list[Item]:
    builder, (ins, (out,)) = step.translator, _operands(step, [3, 4], [1])
    query, key, value, *masks = ins
    if query.dtype.kind != "float" or query.rank < 2 or {key.rank, value.rank} != {query.rank}:
        raise step.error("its query, key and value must be floats of one rank, at least 2")
    *batch, rows, depth = query.shape
    keys, width, dtype = key.shape[-2], value.shape[-1], query.dtype.working
    _expect(step, key, (*batch, keys, depth), query.dtype, "its key")
    _expect(step, value, (*batch, keys, width), query.dtype, "its value")
    _expect(step, out, (*batch, rows, width), query.dtype, "its output")

    scale = ir.prim("div", ir.const(1, dtype), ir.prim("sqrt", ir.cast(depth, dtype)))
    if "scale" in step.op.attributes:
        scale = ir.const(step.attribute("scale", float), dtype)

    def score(dot: ir.Expr, mask: ir.Expr = ir.TRUE) -> ir.Expr:
        scaled = ir.prim("mul", dot, scale)
        if mask.dtype is ir.BOOL:
            return ir.select(mask, scaled, ir.const(float("-inf"), dtype))
        return ir.prim("add", scaled, ir.cast(mask, dtype))

    for mask in masks:
        _expect(step, mask, (*batch, rows, keys), mask.dtype, "its mask")
    turned = arranging.transposed(key.cast(dtype), [*range(len(batch)), key.rank - 1, key.rank - 2])
    scores = builder.elementwise("scores", score, [layers.matmul(builder, query, turned), *masks])
    weights, _ = layers.masked_softmax(builder, scores, scores.rank - 1)
    return results_of(step, [layers.matmul(builder, weights, value.cast(dtype)).cast(out.dtype)])
