"""The extreme of each row of `f(S[i, j], x[j])`, in time that follows the entries of `S`.

Of the places where a row has no entry, only the one with the best `f(0, x[j])` matters. With those
values in order, a row finds it after at most as many steps as it has entries.
"""

from collections.abc import Sequence

from einloom import ir
from einloom.analysis import estimate
from einloom.ir.code import both, widen
from einloom.ops import sorting
from einloom.ops.procedures import points, procedure
from einloom.ops.runs import RunBuilder
from einloom.ops.values import Value, point_in

_LEAST_SIZE = 256  # of each axis, for the sort to pay
_DEEPEST = 32  # of a formula that is looked through
_SEARCH = 32  # cycles


def extreme_beside_entries(
    builder: RunBuilder, name: str, reducer: ir.Reducer, value: Value, axes: Sequence[int]
) -> Value | None:
    """None unless the value is such a formula, and mostly unstored."""
    is_extreme = reducer.name in ("max", "min") and value.dtype.kind in ("float", "int", "uint")
    if not is_extreme or value.rank != 2 or len(axes) != 1 or value.format or builder.watched:
        return None
    if min(map(estimate, value.shape)) < _LEAST_SIZE:
        return None
    point, (axis,) = point_in(value.shape), axes
    row, along, length = point[1 - axis], point[axis], value.shape[axis]
    element = _expanded(builder, value.at(point))
    reads = [n for n in ir.subexprs(element) if isinstance(n, ir.Load | ir.Stored)]
    match [each for each in reads if each.tensor.is_sparse]:
        case [ir.Load(matrix, indices) as entry] if indices in (point, point[::-1]):
            background = ir.substitute(element, {entry: ir.const(0, entry.dtype)})
        case _:
            return None
    is_whole = matrix.shape == (value.shape if indices == point else value.shape[::-1])
    entries = matrix.level_sizes[-1] if matrix.level_sizes else 0
    if not is_whole or entries * _SEARCH > estimate(ir.product(value.shape)):
        return None
    if row in background.variables or along not in background.variables or ir.has_check(element):
        return None
    is_stored = ir.stored(matrix, indices)
    loops = (ir.Axis(row, value.shape[1 - axis]), ir.Axis(along, length, "reduce"))
    output = ir.Output(ir.Tensor(name, value.dtype, (loops[0].extent,)), (row,))
    at_entries = builder.emit(name, loops, element, output, is_stored, reducer)
    others = Value(value.dtype, (length,), lambda at: ir.substitute(background, {along: at[0]}))
    others = builder.store(others, None, "unstored")
    order = _best_first(builder, others, reducer.name)
    result = ir.Tensor(name, value.dtype, at_entries.shape)
    with procedure(builder, name, result) as code, points(code, result.shape, _SEARCH) as at:
        rank = code.scalar("rank", 0)
        is_taken = ir.substitute(is_stored, {row: at[0], along: widen(order.at((rank,)))})
        with code.repeat(both(ir.less(rank, length), is_taken), "pass"):
            code.step(rank)
        code.set(result[at], at_entries.at(at))
        with code.when(ir.less(rank, length)):
            code.add(ir.Reduce((result[at],), reducer, (others.at((widen(order.at((rank,))),)),)))
    return Value.of(result)


def _best_first(builder: RunBuilder, x: Value, reducer: str) -> Value:
    """A NaN is the best for either, as it spreads."""
    if reducer == "min" and x.dtype.kind == "float":
        x, reducer = x.mapped(lambda each: ir.prim("neg", each)), "max"
    return builder.store(sorting.argsort(builder, x, descending=reducer == "max"), None, "order")


def _expanded(builder: RunBuilder, element: ir.Expr) -> ir.Expr:
    """With the formula of each dense matrix that a map of this run makes, in place of its loads."""
    for op in reversed(builder.ops):
        out, variables = op.outs[0], tuple(axis.var for axis in op.axes)
        is_map = op.reducer is None and op.where is ir.TRUE and out.at == variables
        is_whole = out.init is None and out.tensor.shape == tuple(axis.extent for axis in op.axes)
        if is_map and is_whole and out.tensor.rank == 2 and not out.tensor.is_sparse:
            loads = [each for each in ir.loads(element) if each.tensor is out.tensor]
            formulas: dict[ir.Expr, ir.Expr] = {
                load: ir.substitute(op.values[0], dict(zip(variables, load.indices, strict=True)))
                for load in loads
            }
            element = ir.substitute(element, formulas)
            if element.depth > _DEEPEST:
                break
    return element
