"""The run-time check of a rewritten sum, which has the source's own form behind it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from einloom import ir
from einloom.ir.formula import Datum, call
from einloom.ir.regions import inputs, with_tensors
from einloom.plan.conditions import requirement
from einloom.plan.program import axes_of, combined, presence, variables

# The bits that cancellation may take. A float32 is computed in float64, which has them to spare.
_SPARE_BITS = {64: 12, 32: 24}
# A signed element may be near zero by chance. It may lose this many, if the largest loses no more.
_BY_CHANCE = 22


def checked(
    quick: ir.Tensor,
    magnitude: ir.Tensor | None,
    steps: Sequence[ir.Generic],
    finite: Sequence[ir.Generic],
    direct: Sequence[ir.Generic],
) -> list[ir.Generic]:
    """Ops that give the last `direct` op's output: from `quick`, if that can be trusted.

    `magnitude` is the sum of the absolute terms, which bounds the error of those that may cancel.
    No product of `steps` may underflow on its way into another, and the values of the ops
    `finite` must be so.
    The direct ops are copies that nothing else reads, so they only run when they are needed.
    """
    source = direct[-1]
    (out,), axes = source.outs, axes_of(source, "spatial")
    dtype, where, ops = out.tensor.dtype, presence(quick, out.at), list[ir.Generic]()
    whole = replace(source, axes=axes, where=where)

    size = abs(Datum(quick[out.at]))
    is_sound = _is_finite(size, dtype)
    if magnitude is not None:
        terms = Datum(magnitude[out.at]).astype(size.dtype)
        spare = _SPARE_BITS[dtype.real.bits]
        if axes and spare < _BY_CHANCE and not _is_square(source):
            is_sound &= terms * 2.0**-spare <= Datum(_folded(ops, whole, "largest", "max", size))
            spare = _BY_CHANCE
        is_sound &= terms * 2.0**-spare <= size
    for is_intact in _underflow_checks(ops, steps, _pairs_in(direct)):
        is_sound &= is_intact
    for op in finite:
        is_sound &= Datum(_folded(ops, op, "finite", "and", abs(Datum(op.values[0])) < math.inf))
    trusted = _folded(ops, whole, "accurate", "and", is_sound)

    copies = {op.outs[0].tensor: replace(op.outs[0].tensor) for op in direct}
    # As a map, the last would be fused into the choice, and what it reads would be needed there.
    add, again = ir.reducer("add", dtype), copies[out.tensor]
    ops += [with_tensors(op, copies) for op in (*direct[:-1], replace(source, reducer=add))]

    def filling(tensor: ir.Tensor, value: ir.Expr, reducer: ir.Reducer | None) -> None:
        outs = (ir.Output(tensor, out.at),)
        ops.append(replace(whole, values=(value,), outs=outs, reducer=reducer))

    if again.is_sparse:  # a pattern can't outlive the branch that assembles it, but values can
        filling(values := replace(again), again[out.at], add)
        again = values
    filling(
        out.tensor, ir.if_then_else(trusted, ir.cast(quick[out.at], dtype), again[out.at]), None
    )
    return ops


def unless_infinite(
    ops: list[ir.Generic],
    source: ir.Generic,
    factor: ir.Expr,
    quick: ir.Expr,
    at: tuple[ir.Expr, ...],
) -> ir.Expr:
    """What `source` sums at `at`. `quick` multiplies the factor by zeros, so needs it finite."""
    own = replace(source, axes=tuple(axis for axis in source.axes if axis.var in factor.variables))
    is_finite = _folded(ops, own, "finite", "and", _is_finite(abs(Datum(factor)), factor.dtype))
    direct = ir.Output(replace(source.outs[0].tensor), source.outs[0].at)
    ops.append(replace(source, outs=(direct,)))
    return ir.if_then_else(is_finite, quick, direct.tensor[at])


def _is_finite(size: Datum, dtype: ir.DType) -> Datum:
    return size <= float(np.finfo(dtype.numpy).max)


def _folded(ops: list[ir.Generic], op: ir.Generic, name: str, reducer: str, item: Datum) -> ir.Load:
    """Adds an op that folds an item from each point of `op`."""
    result = ir.Tensor(name, item.dtype, ())
    axes = tuple(replace(axis, kind="reduce") for axis in op.axes)
    fold, outs = ir.reducer(reducer, item.dtype), (ir.Output(result, ()),)
    ops.append(ir.Generic(name, axes, (item.expr,), outs, op.where, fold, op.location))
    return result[()]


def _pairs_in(ops: Sequence[ir.Generic]) -> set[frozenset[object]]:
    nodes = ir.subexprs(*[value for op in ops for value in op.values])
    return {_pair(node.args) for node in nodes if isinstance(node, ir.Prim) and node.op == "mul"}


def _pair(factors: Sequence[ir.Expr]) -> frozenset[object]:
    """What tells two factors from others, whichever op's axes they are read by."""
    unindexed = ir.rewriter(
        lambda x: x.tensor[(ir.as_index(0),) * x.tensor.rank] if isinstance(x, ir.Load) else x
    )
    return frozenset(map(unindexed, factors))


def _underflow_checks(
    ops: list[ir.Generic], steps: Sequence[ir.Generic], sources: set[frozenset[object]]
) -> Iterator[Datum]:
    """A normal total has lost no more than by rounding. Failing that, the factors must be large."""
    masks: dict[ir.Tensor, Sequence[ir.Expr]] = {}  # the conditions under which each is read
    scaled: set[ir.Tensor] = set()  # those that go into a product
    for step in reversed(steps):
        (out,), (value,) = step.outs, step.values
        seen = [each for each in masks.get(out.tensor, ()) if each.variables <= set(out.at)]
        step = replace(step, where=ir.all_of([step.where, *seen]))
        masks |= dict.fromkeys(inputs(step), ir.conjuncts(step.where))
        factors = [x for x in factors_of(value) if x is not ir.const(-1, x.dtype)]
        if out.tensor in scaled or len(factors) > 1:
            scaled.update(ir.tensors_in(value))
        # A later factor may make much of what an earlier product lost, whatever the total is.
        early = [x for x in factors[:-1] if not (isinstance(x, ir.Const) and abs(x.value) >= 1)]
        if len(early) > 2 or (len(early) == 2 and _pair(early) not in sources):
            yield _is_normal([_smallest(ops, step, factor) for factor in early])
        # The last product of all is the source's own term, which would underflow there too.
        factors = factors if out.tensor in scaled else factors[:-1]
        if len(factors) < 2 and not any(isinstance(x, ir.Prim) and x.op == "div" for x in factors):
            continue
        sizes = [_smallest(ops, step, factor) for factor in factors]
        if step.reducer is not None:
            read = ir.all_of([*seen, presence(out.tensor, out.at)])
            totals = replace(step, axes=axes_of(step, "spatial"), where=read)
            is_large = abs(Datum(out.tensor[out.at])) >= _least(value.dtype)
            normal = _folded(ops, totals, "normal", "and", is_large)
            sizes = [ir.if_then_else(normal, ir.const(1, size.dtype), size) for size in sizes]
        yield _is_normal(sizes)


def _least(dtype: ir.DType) -> float:
    return float(np.finfo(dtype.numpy).smallest_normal)


def _is_normal(sizes: Sequence[ir.Expr]) -> Datum:
    """Whether the product of any of these is."""
    product = Datum(combined("mul", [call("min", Datum(size), 1).expr for size in sizes]))
    return product >= _least(product.dtype)


def _smallest(ops: list[ir.Generic], step: ir.Generic, factor: ir.Expr) -> ir.Expr:
    """The least size that the factor has, other than zero."""
    size = abs(Datum(factor))
    return _folded(ops, over(step, factor), "smallest", "min", size.eq(0).where(1, size))


def over(op: ir.Generic, factor: ir.Expr) -> ir.Generic:
    """The op with one factor for its value, and only the axes and conditions which that has."""
    axes = tuple(axis for axis in op.axes if axis.var in factor.variables)
    others = set(variables(op.axes)) - factor.variables
    own = [each for each in ir.conjuncts(op.where) if others.isdisjoint(each.variables)]
    return replace(op, axes=axes, values=(factor,), where=ir.all_of([*own, requirement(factor)]))


def _is_square(op: ir.Generic) -> bool:
    """Whether a factor of its terms is repeated, so that no result is small by chance."""
    factors = factors_of(op.values[0], ("mul", "conj", "rounded"))
    return len(set(factors)) < len(factors)


def factors_of(value: ir.Expr, through: Sequence[str] = ("mul",)) -> list[ir.Expr]:
    if isinstance(value, ir.Prim) and value.op in through:
        return [factor for arg in value.args for factor in factors_of(arg, through)]
    return [value]
