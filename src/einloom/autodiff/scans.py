"""The backward rule of a scan, which is a scan the other way, and of any fold as a scan's end."""

from dataclasses import replace
from functools import cache

from einloom import ir
from einloom.autodiff.chain_rule import Contribution, NoRule, pull_back
from einloom.autodiff.cotangents import Cotangents, Points, value_of
from einloom.autodiff.steps import add_op
from einloom.ops.values import Value


@cache
def _recurrence(dtype: ir.DType) -> ir.Reducer:
    total, item, factor = (ir.Var(name, dtype) for name in ("total", "item", "factor"))
    step = ir.prim("add", item, ir.prim("mul", factor, total))
    return ir.Reducer(
        "recur", (total,), (item, factor), (step,), (ir.const(0, dtype),), False, True
    )


def pull_scan(cotangents: Cotangents, op: ir.Generic, given: Value) -> None:
    (out,), reducer = op.outs, op.reducer
    assert reducer is not None
    (axis,) = (each for each in op.axes if each.kind == "scan")
    if op.where is not ir.TRUE or out.tensor.is_sparse:
        raise NoRule(f"{op.name} of part of an array")
    step, dtype = axis.var, given.dtype
    backwards = ir.substituter({step: axis.extent - 1 - step})
    before = ir.substitute(out.tensor[out.at], {step: ir.maximum(step - 1, 0)})
    bound = ir.substituter(
        dict(zip((*reducer.accumulators, *reducer.items), (before, *op.values), strict=True))
    )

    def slopes(seed: Contribution) -> dict[ir.Expr, Contribution]:
        found = pull_back(reducer.combine[0], seed, {*reducer.accumulators, *reducer.items})
        return {
            name: Contribution(bound(t.value), bound(t.guard), t.is_lazy)
            for name, t in found.items()
        }

    # Each element's cotangent is its own, and what the next element hands back.
    handed = slopes(Contribution(ir.const(1, dtype))).get(reducer.accumulators[0])
    factor = handed.everywhere if handed else ir.const(0, dtype)
    items, folding = [given.at(out.at)], ir.reducer("add", dtype)
    if factor is not ir.const(1, dtype):
        items.append(ir.substitute(factor, {step: ir.minimum(step + 1, axis.extent - 1)}))
        folding = _recurrence(dtype)
    totals = ir.Output(ir.Tensor(f"d_{out.tensor.name}", dtype, out.tensor.shape), out.at)
    values = tuple(map(backwards, items))
    add_op(cotangents.builder, replace(op, values=values, outs=(totals,), reducer=folding))

    total, points = backwards(totals.tensor[out.at]), Points.of(op)
    terms, is_first = slopes(Contribution(total)), ir.equal(step, 0)
    for place, (item, value) in enumerate(zip(reducer.items, op.values, strict=True)):
        parts = [terms[item].under(ir.less(0, step))] if item in terms else []
        if place == 0:
            first = Contribution(total, is_first)
            is_alike = item in terms and terms[item] == Contribution(total)
            parts = (
                [Contribution(total)] if is_alike else [parts[0].plus(first) if parts else first]
            )
        for term in parts:
            cotangents.pull(points, value, term)


def pull_fold(cotangents: Cotangents, op: ir.Generic, given: Value) -> None:
    """A product's rule needs no division this way, so zeros are no special case."""
    (out,), reducer = op.outs, op.reducer
    assert reducer is not None
    kept = tuple(axis for axis in op.axes if axis.kind == "spatial")
    folded = [axis for axis in op.axes if axis.kind == "reduce"]
    places = Points(op.name, kept).placing(out.at, out.tensor.shape)
    if places is None or len(places) != len(kept):
        raise NoRule(f"{op.name} with {reducer.name} at places that may repeat")
    step, extents = ir.Var("step"), [axis.extent for axis in folded]
    count, is_item = ir.product(extents), ir.less(0, step)
    point = zip(folded, ir.unflattened(step - 1, extents), strict=True)
    at_step = ir.substituter({axis.var: index for axis, index in point})
    items = [
        ir.if_then_else(is_item, at_step(x), ir.const(0, x.dtype)) for x in (op.where, *op.values)
    ]
    start = value_of(out.init or reducer.identity[0]).at(out.at)
    first, counts = ir.Var("first", start.dtype), ir.Var("counts", ir.BOOL)
    combine = ir.select(counts, reducer.combine[0], reducer.accumulators[0])
    skipping = replace(
        reducer, items=(first, counts, *reducer.items), combine=(combine,), ordered=True
    )
    partials = ir.Tensor("partials", start.dtype, (*out.tensor.shape, count + 1))
    axes, outs = (*kept, ir.Axis(step, count + 1, "scan")), (ir.Output(partials, (*out.at, step)),)
    scan = ir.Generic(op.name, axes, (start, *items), outs, ir.TRUE, skipping, op.location)
    add_op(cotangents.builder, scan)
    zero = ir.const(0, given.dtype)
    at_end = Value(
        given.dtype,
        partials.shape,
        lambda at: ir.select(ir.equal(at[-1], count), given.at(at[:-1]), zero),
    )
    pull_scan(cotangents, scan, at_end)
