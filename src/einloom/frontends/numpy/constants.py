"""The values of arrays that traced code computes from constants, for where Python needs them."""

from typing import Any

import numpy as np

from einloom import ir
from einloom.analysis import estimate
from einloom.frontends.numpy.trace import current
from einloom.ir import regions
from einloom.ops.values import Value

_FEW_POINTS = 1000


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
    ops = regions.live_ops(trace.ops, [result])
    inputs = {tensor for op in ops for tensor in regions.inputs(op)}
    read = [param for param in trace.params if isinstance(param, ir.Tensor) and param in inputs]
    used = frozenset().union(*map(regions.variables_of, ops)) & trace.examples.keys()
    if not {*read} <= trace.literals.keys() or not (pin_numbers or used <= {*trace.sizes.values()}):
        return None
    if carried := [tensor for tensor in trace.carried if tensor is result or tensor in inputs]:
        trace.unroll_for(carried if pin_numbers else ())
        return None
    variables = sorted(used, key=lambda var: var.serial)
    arguments = [*(trace.literals[tensor] for tensor in read), *map(trace.pin, variables)]
    func = ir.Func("constant", (*read, *variables), (result,), ir.Region(ops), trace.strict_fp)
    trace.literals[result] = np.asarray(_runner(func)(*arguments))
    return trace.literals[result]


def _runner(func: ir.Func) -> Any:
    """A few points take less time to interpret than to compile."""
    from einloom.driver import compile_function
    from einloom.interp import interpret

    assert isinstance(func.body, ir.Region)
    points = sum(estimate(ir.product(axis.extent for axis in op.axes)) for op in func.body.ops)
    return interpret(ir.as_module(func)) if points < _FEW_POINTS else compile_function(func)
