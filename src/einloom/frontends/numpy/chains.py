"""When a product of SciPy's matrices is taken in another way than it is written, as `sparse_chains`
can. Counts of entries don't show a hub, so a small kernel looks for one ahead of each call.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.lineage import lineage_of
from einloom.frontends.numpy.measures import measured_size
from einloom.frontends.numpy.trace import current
from einloom.ir import regions, scopes
from einloom.ir.sparsity import support
from einloom.ops.arranging import transposed
from einloom.ops.runs import Draft
from einloom.ops.sparse_chains import Chain, product_counts
from einloom.ops.values import ONE, Value, point_in

_LARGE = 1 << 22  # elements: a smaller product is cheap enough to form
_WIDEST = 1 << 24  # for a workspace


def _factors_of(product: Array) -> tuple[Value, Value] | None:
    """Those of a large product, if they have its dtype."""
    lineage = lineage_of(product)
    if lineage is None or lineage.factors is None or product.window is not None:
        return None
    is_alike = all(each.dtype is product.value.dtype for each in lineage.factors)
    return lineage.factors if is_alike and estimate(ir.product(product.extents)) >= _LARGE else None


def true_counts(product: Array, axis: int) -> Array | None:
    """Along an axis of a boolean product."""
    trace = current()
    if product.dtype != bool or (factors := _factors_of(product)) is None:
        return None
    if not all(trace.holds(ir.less(size, _WIDEST)) for each in factors for size in each.shape):
        return None
    return Array.of(product_counts(trace, *factors, axis))


def note_product(a: Array, b: Array, product: Value) -> None:
    """If it is the second of a chain, it is looked at again once its readers are known."""
    trace = current()
    if trace.history.standalone or (trace.strict_fp and product.dtype.is_inexact):
        return
    if product.tensor is None or not a.value.dtype is b.value.dtype is product.dtype:
        return
    if early := _factors_of(a):
        chain = Chain(trace, (*early, b.value), is_turned=False)
    elif early := _factors_of(b):
        chain = Chain(trace, (a.value, *early), is_turned=True)
    else:
        return
    trace.revisions.append(partial(_regrouped, chain, product.tensor))


def _regrouped(
    chain: Chain, product: ir.Tensor, body: ir.Body, results: Sequence[ir.Tensor]
) -> ir.Body:
    for place, stmt in enumerate(body):
        if isinstance(stmt, ir.Nested) and isinstance(run := stmt.func.body, ir.Region):
            made = [op.outs[0].tensor for op in run.ops]
            if product in made and _gains(chain, product, stmt.func, run):
                runs = _split(chain, run, made.index(product))
                return scopes.pruned((*body[:place], *runs, *body[place + 1 :]), results)
    return body


def _gains(chain: Chain, product: ir.Tensor, func: ir.Func, run: ir.Region) -> bool:
    trace, in_scope = current(), {*func.params, *[op.outs[0].tensor for op in run.ops]}
    if not all(in_scope.issuperset(ir.tensors_in(x.at(point_in(x.shape)))) for x in chain.factors):
        return False
    copies = {
        product,
        *[
            op.outs[0].tensor
            for op in run.ops
            if regions.inputs(op) == [product] and not op.reducer
        ],
    }
    readers = [
        op
        for op in run.ops
        if op.outs[0].tensor not in copies and not copies.isdisjoint(regions.inputs(op))
    ]
    is_kept = not copies.isdisjoint(func.results)
    if not is_kept and all(op.reducer and not op.outs[0].tensor.is_sparse for op in readers):
        return False  # the planner orders such sums
    first, middle, last = map(_pattern_behind, chain.factors)
    if first is None or middle is None or last is None:
        return False
    model = replace(chain, factors=(first, middle, last))
    is_masked = not is_kept and all(
        op.reducer is None and len(ir.conjuncts(op.where)) > 1 for op in readers
    )
    with trace.drafting(Draft(trace.bounds)):
        return _holds(model.is_skewed()) and (is_masked or _holds(model.stays_small()))


def _holds(condition: ir.Expr) -> bool:
    return measured_size(Value.filled(ir.cast(condition, ir.INDEX))) is ONE


def _pattern_behind(factor: Value) -> Value | None:
    """An argument's that is much like it. A wrong guess only costs time."""
    trace, point = current(), point_in(factor.shape)
    makers = {op.outs[0].tensor: op for op in trace.earlier_ops if op.reducer is None}
    waiting = [factor.at(point)]
    for load in (load for each in waiting for load in ir.loads(each) if load.tensor.is_sparse):
        if load.indices not in (point, point[::-1]):
            continue
        shape = factor.shape if load.indices == point else factor.shape[::-1]
        if load.tensor in trace.params and load.tensor.shape == shape:
            pattern = Value.of(load.tensor).pattern()
            return transposed(pattern, [load.indices.index(each) for each in point])
        if (op := makers.pop(load.tensor, None)) and all(
            isinstance(x, ir.Var) for x in op.outs[0].at
        ):
            waiting.append(
                ir.substitute(op.values[0], dict(zip(op.outs[0].at, load.indices, strict=True)))
            )
    return None


def _split(chain: Chain, run: ir.Region, place: int) -> ir.Body:
    trace, op = current(), run.ops[place]
    with trace.drafting(Draft(trace.bounds, ops=[*run.ops[:place]])):
        (out,) = op.outs
        total = ir.prim("add", *(each.at(out.at) for each in chain.parts()))
        trace.emit("add", op.axes[:2], total, out, support(total))
        trace.ops += run.ops[place + 1 :]
        trace.end_run(run.updates)
        return tuple(trace.stmts)
