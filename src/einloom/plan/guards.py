"""The run-time check of a rewritten sum, which has the source's own form behind it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from einloom import ir
from einloom.ir.formula import Datum
from einloom.ir.regions import with_tensors
from einloom.plan.program import axes_of

# The bits that cancellation may take. A float32 is computed in float64, which has them to spare.
_SPARE_BITS = {64: 12, 32: 24}
# A signed element may be near zero by chance. It may lose this many, if the largest loses no more.
_BY_CHANCE = 22


def checked(
    quick: ir.Tensor, magnitude: ir.Tensor | None, direct: Sequence[ir.Generic]
) -> list[ir.Generic]:
    """Ops that give the last `direct` op's output: from `quick`, if that can be trusted.

    `magnitude` is the sum of the absolute terms, which bounds the error of those that may cancel.
    The direct ops are copies that nothing else reads, so they only run when they are needed.
    """
    source = direct[-1]
    (out,), axes = source.outs, axes_of(source, "spatial")
    dtype, ops = out.tensor.dtype, []

    def folded(name: str, reducer: str, value: Datum) -> ir.Load:
        result = ir.Tensor(name, value.dtype, ())
        terms = tuple(replace(axis, kind="reduce") for axis in axes)
        fold, outs = ir.reducer(reducer, value.dtype), (ir.Output(result, ()),)
        ops.append(ir.Generic(name, terms, (value.expr,), outs, ir.TRUE, fold, source.location))
        return result[()]

    size = abs(Datum(quick[out.at]))
    is_sound = size <= float(np.finfo(dtype.numpy).max)
    if magnitude is not None:
        terms = Datum(magnitude[out.at]).astype(size.dtype)
        spare = _SPARE_BITS[dtype.real.bits]
        if axes and spare < _BY_CHANCE and not _is_square(source):
            is_sound &= terms * 2.0**-spare <= Datum(folded("largest", "max", size))
            spare = _BY_CHANCE
        is_sound &= terms * 2.0**-spare <= size
    trusted = folded("accurate", "and", is_sound)

    copies = {op.outs[0].tensor: replace(op.outs[0].tensor) for op in direct}
    # As a map, the last would be fused into the choice, and what it reads would be needed there.
    last = replace(source, reducer=ir.reducer("add", dtype))
    ops += [with_tensors(op, copies) for op in (*direct[:-1], last)]
    choice = ir.if_then_else(trusted, ir.cast(quick[out.at], dtype), copies[out.tensor][out.at])
    chosen = ir.Output(out.tensor, out.at)
    return [*ops, ir.Generic(source.name, axes, (choice,), (chosen,), location=source.location)]


def _is_square(op: ir.Generic) -> bool:
    """Whether a factor of its terms is repeated, so that no result is small by chance."""
    factors, pending = [], list(op.values)
    while pending:
        match value := pending.pop():
            case ir.Prim("mul" | "conj" | "rounded", args):
                pending += args
            case _:
                factors.append(value)
    return len(set(factors)) < len(factors)
