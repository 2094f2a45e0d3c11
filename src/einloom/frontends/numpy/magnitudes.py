"""Whether a sparse value is sure to be finite, so that a product with an unstored zero is zero.

The largest value of each sparse argument is looked at ahead of each call, and bounds are carried
from there through the ops. So a product needn't be formed to know that none of it overflows.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.frontends.numpy.trace import current
from einloom.ir import regions
from einloom.ops.builder import Builder
from einloom.ops.values import Value, point_in

_CLASSES = (2.0**16, 2.0**32, 2.0**64, 2.0**256)  # a variant serves arguments within one of these
_MARGIN = 2.0**16  # for rounding, for the parts of complex products, and for duplicate entries
_NO_LARGER = {"neg", "abs", "conj", "real", "imag", "max", "min", "tanh", "sin", "atan"}


def magnitude_class(array: Any) -> float:
    """A bound on the stored values: one of a few, or else infinity."""
    seen = storage.view(array)
    largest = float(_largest(seen.dtype)(seen.arrays[-1]))
    for bound in _CLASSES:
        if largest <= bound:
            return bound
    return math.inf


@cache
def _largest(dtype: ir.DType) -> Callable[..., Any]:
    """A kernel for a vector's largest absolute value. NumPy takes two passes, on one thread."""
    from einloom.driver import compile_function

    builder, values = Builder(), ir.Tensor("values", dtype, (ir.Var("count", low=0, hint=1 << 20),))
    sizes = builder.elementwise("abs", partial(ir.prim, "abs"), [Value.of(values)])
    zero = ir.const(0, sizes.dtype)
    result = builder.reduce("max", ir.reducer("max", sizes.dtype), sizes, [0], None, zero).tensor
    assert result is not None
    func = ir.Func("largest", (values,), (result,), ir.Region(tuple(builder.ops)))
    call: Callable[..., Any] = compile_function(func).call
    return call


def argument_behind(param: ir.Tensor) -> Any:
    trace = current()
    return eval(trace.params[param], {**trace.constants, **trace.arguments})


def are_finite(*values: Value) -> list[bool]:
    """For each value, whether every call that this trace serves has only finite elements in it."""
    trace = current()
    elements = [value.at(point_in(value.shape)) for value in values]
    ops = regions.live_ops(trace.earlier_ops + trace.ops, list(ir.tensors_in(*elements)))
    bounds = _Bounds(not trace.history.standalone)  # a module has no guards
    for op in ops:
        bounds.enter(op)
    found = [bounds.of(element) for element in elements]
    return [bound < math.inf for bound in found]


class _Bounds:
    """Upper bounds on absolute values. Infinity also stands for what may be NaN."""

    def __init__(self, looks_at_arguments: bool) -> None:
        self._trace, self._looks = current(), looks_at_arguments
        self._makers: dict[ir.Tensor, ir.Generic] = {}
        self._known: dict[ir.Expr | ir.Tensor, float] = {}

    def enter(self, op: ir.Generic) -> None:
        is_simple = op.reducer is None or op.reducer.name in ("add", "max", "min")
        if is_simple and len(op.outs) == 1 and op.outs[0].init is None:
            self._makers[op.outs[0].tensor] = op

    def of(self, item: ir.Expr | ir.Tensor) -> float:
        if item not in self._known:
            dtype = item.dtype
            if not dtype.is_inexact:
                return 1.0 if dtype is ir.BOOL else 2.0**dtype.bits
            if dtype.is_half:
                return math.inf
            bound = self._of_tensor(item) if isinstance(item, ir.Tensor) else self._of_expr(item)
            fits = bound * _MARGIN < float(np.finfo(dtype.numpy).max)
            self._known[item] = bound if fits else math.inf
        return self._known[item]

    def _of_tensor(self, tensor: ir.Tensor) -> float:
        trace = self._trace
        if tensor.is_sparse and tensor in trace.params and self._looks:
            bound = magnitude_class(argument_behind(tensor))
            measured = f"{trace.constant(magnitude_class)}({trace.params[tensor]})"
            trace.guard(f"{measured} == {trace.constant(bound)}")
            return bound
        if (op := self._makers.get(tensor)) is None:
            return math.inf
        terms = (self._most(axis.extent) for axis in op.axes if axis.kind != "spatial")
        return self.of(op.values[0]) * math.prod(terms)

    def _most(self, extent: ir.Expr) -> float:
        if not self._trace.is_known(extent) or extent.variables & self._trace.free_sizes:
            return 2.0**63
        fitting = (n for n in range(8, 64, 8) if self._trace.holds(ir.less(extent, 1 << n)))
        return 2.0 ** next(fitting, 63)

    def _of_expr(self, expr: ir.Expr) -> float:
        match expr:
            case ir.Const(value):
                return float(abs(value))
            case ir.Load(tensor):
                return self.of(tensor)
            case ir.Var() if expr in self._trace.params and self._looks:
                most = ir.const(_CLASSES[0], expr.dtype)
                sides = [ir.prim("le", ir.prim("neg", most), expr), ir.prim("le", expr, most)]
                return _CLASSES[0] if self._trace.holds(ir.all_of(sides)) else math.inf
            case ir.Cast(value, _, False):
                return self.of(value)
            case ir.Prim("mul", (a, b)):
                return self.of(a) * self.of(b)
            case ir.Prim("add" | "sub" | "complex", (a, b)):
                return self.of(a) + self.of(b)
            case ir.If() | ir.Prim("select"):
                return max(map(self.of, expr.operands[1:]))
            case ir.Prim(op, args) if op in _NO_LARGER:
                return max(map(self.of, args))
        return math.inf
