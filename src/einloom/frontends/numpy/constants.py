"""The values of arrays that traced code computes from constants, for where Python needs them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy.trace import current
from einloom.ir import regions
from einloom.ir.constant_folding import fold_ops
from einloom.ops.values import Value

_FEW_POINTS = 1000  # which take less time to fold than to compile
_POINTS_PER_OPERATION = 8  # of compile time, so that an unrolled loop can't fold at every step


def known_values(value: Value, *, pin_numbers: bool = True) -> np.ndarray[Any, Any] | None:
    """What an array holds, if no array that a call brings has a part in it.

    The sizes and numbers that do have a part are pinned.
    """
    trace = current()
    if value.format is not None:
        return None
    result = value.tensor or trace.materialise(value)
    if result in trace.literals or result in trace.params:
        return trace.literals.get(result)
    if _reads_data(result):
        return None
    ops = regions.live_ops(trace.earlier_ops + trace.ops, [result])
    inputs = dict.fromkeys([*[tensor for op in ops for tensor in regions.inputs(op)], result])
    made = {out.tensor for op in ops for out in op.outs}
    read = [tensor for tensor in inputs if tensor not in made]
    axes = {axis.var for op in ops for axis in op.axes}
    used = frozenset().union(*map(regions.variables_of, ops)) - axes
    usable = trace.examples if pin_numbers else trace.sizes.values()
    if not trace.watched.isdisjoint(inputs):  # a constant would have no gradient
        return None
    if not used <= {*usable}:
        return None
    variables = sorted(used, key=lambda var: var.serial)
    known: dict[ir.Tensor | ir.Var, Any] = {tensor: trace.literals[tensor] for tensor in read}
    known |= {var: trace.pin(var) for var in variables}
    points = _points(ops)
    trace.work += int(min(points, _FEW_POINTS)) // _POINTS_PER_OPERATION
    if points < _FEW_POINTS:
        array = fold_ops(ops, known)[result]
    else:
        from einloom.driver import compile_function

        func = ir.Func("constant", tuple(known), (result,), ir.Region(ops), trace.strict_fp)
        array = compile_function(func)(*known.values())
    trace.literals[result] = np.asarray(array)
    return trace.literals[result]


def _reads_data(result: ir.Tensor) -> bool:
    """It stops at the first sign, as each test in an unrolled loop asks."""
    trace = current()
    makers = {out.tensor: op for op in trace.earlier_ops + trace.ops for out in op.outs}
    pending, seen = [result], {result}
    for tensor in pending:
        if tensor in makers:
            pending += (new := {*regions.inputs(makers[tensor])} - seen)
            seen |= new
        elif tensor not in trace.literals:
            return True
    return False


def _points(ops: Sequence[ir.Generic]) -> float:
    if any(t.is_sparse for op in ops for t in (*regions.inputs(op), *(o.tensor for o in op.outs))):
        return _FEW_POINTS  # only dense ones are folded
    return sum(estimate(ir.product(axis.extent for axis in op.axes)) for op in ops)
