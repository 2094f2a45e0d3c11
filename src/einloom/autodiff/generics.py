"""The backward rule of a structured op, by how it combines its points."""

from dataclasses import replace

from einloom import ir
from einloom.autodiff import scans
from einloom.autodiff.activity import varies
from einloom.autodiff.chain_rule import Contribution, NoRule
from einloom.autodiff.cotangents import Cotangent, Cotangents, Points, axes_over, value_of
from einloom.autodiff.steps import add_op
from einloom.ir.extremes import is_nan
from einloom.ir.sparsity import support
from einloom.ops.values import Indices, Value

_EXTREMES = ("max", "min", "maximum", "minimum", "fmax", "fmin")


def pull_generic(cotangents: Cotangents, op: ir.Generic, given: Cotangent) -> None:
    if len(op.outs) > 1:
        raise NoRule(f"{op.name} with several results")
    if any(axis.kind == "scan" for axis in op.axes):
        scans.pull_scan(cotangents, op, given.value)
    elif op.reducer is None:
        _pull_writes(cotangents, op, given)
    elif op.reducer.name == "add" and not op.reducer.ordered:
        _pull_sum(cotangents, op, given)
    elif op.reducer.name in _EXTREMES and not op.reducer.ordered:
        _pull_extreme(cotangents, op, given.value)
    else:
        scans.pull_fold(cotangents, op, given.value)


def _reached(op: ir.Generic, given: Value) -> tuple[Points, ir.Expr]:
    """The points whose element has a cotangent, and that cotangent."""
    element = given.at(op.outs[0].at)
    return Points.of(op).within(support(element)), element


def _start(op: ir.Generic) -> Value:
    (out,) = op.outs
    assert out.init is not None
    start = value_of(out.init)
    return start if start.shape else replace(start, shape=out.tensor.shape)


def _pull_sum(cotangents: Cotangents, op: ir.Generic, given: Cotangent) -> None:
    (out,), (item,) = op.outs, op.values
    if varies(out.init, cotangents.varying):
        cotangents.seed(_start(op), given, op.name)
    points, element = _reached(op, given.value)
    # A guard would keep a product of matrices from being seen as one.
    guard = given.is_used(out.at) if isinstance(item, ir.Load) else ir.TRUE
    cotangents.pull(points, item, Contribution(element, guard))


def _pull_writes(cotangents: Cotangents, op: ir.Generic, given: Cotangent) -> None:
    """Only the last write to an element counts, and its start only if there is none."""
    (out,), (item,) = op.outs, op.values
    points, element = _reached(op, given.value)
    term = Contribution(element, given.is_used(out.at), is_of_divisor=given.is_of_divisor)
    result = None
    if _writes_once(op):
        result = out.tensor[out.at]
    elif varies(item, cotangents.varying):
        turn = ir.flattened([a.var for a in op.axes], [a.extent for a in op.axes])
        last = ir.Tensor("last", ir.INDEX, out.tensor.shape, out.tensor.format)
        _add_like(cotangents, op, turn, ir.Output(last, out.at))
        term = term.under(ir.equal(last[out.at], turn))
    cotangents.pull(points, item, term, result)
    if varies(out.init, cotangents.varying):
        whole = cotangents.builder.tensor_of(replace(given.value, format=None))
        rest = ir.Output(replace(whole, name="unwritten", strides=None), out.at, whole)
        _add_like(cotangents, op, ir.const(0, whole.dtype), rest)
        cotangents.seed(_start(op), Cotangent(Value.of(rest.tensor), given.is_used), op.name)


def _add_like(cotangents: Cotangents, op: ir.Generic, item: ir.Expr, out: ir.Output) -> None:
    """Writes something else at the same places, in the same order."""
    add_op(cotangents.builder, replace(op, values=(item,), outs=(out,)))


def _writes_once(op: ir.Generic) -> bool:
    """Whether no two points meet. Entries that are moved without a look at data never do."""
    (out,) = op.outs
    if out.tensor.is_sparse and not ir.tensors_in(*out.at):
        return True
    moving = {axis.var for axis in op.axes if ir.constant(axis.extent) != 1}
    told = set()
    for index in out.at:
        for var in moving if len(index.variables & moving) == 1 else ():
            step = ir.coefficient(index, var)
            if ir.constant(step) and var not in (index - step * var).variables:
                told.add(var)
    return told == moving


def _pull_extreme(cotangents: Cotangents, op: ir.Generic, given: Value) -> None:
    """Those that tie share equally. Unstored zeros aren't among them."""
    (out,), (item,) = op.outs, op.values
    shape, dtype = out.tensor.shape, given.dtype

    def wins(value: ir.Expr, at: Indices) -> ir.Expr:
        own, best = (ir.cast(each, dtype) for each in (value, out.tensor[at]))
        return ir.any_of([ir.prim("eq", own, best), ir.all_of([is_nan(own), is_nan(best)])])

    points = _reached(op, given)[0].within(support(item))
    ties = ir.Output(ir.Tensor("ties", dtype, shape, out.tensor.format), out.at)
    count = cotangents.fold(points, ir.cast(wins(item, out.at), dtype), ties, "add")
    start = _start(op) if varies(out.init, cotangents.varying) else None

    def share(at: Indices) -> ir.Expr:
        more = ir.cast(wins(start.at(at), at), dtype) if start else None
        total = ir.prim("add", count.at(at), more) if more else count.at(at)
        return ir.prim("div", given.at(at), total)

    cotangents.pull(points, item, Contribution(share(out.at), wins(item, out.at)))
    if start:
        at, axes = axes_over(shape)
        whole = Points(op.name, axes, ir.TRUE, op.location)
        cotangents.pull(whole, start.at(at), Contribution(share(at), wins(start.at(at), at)))
