"""Keeps the computed zeros that SciPy drops, as their derivatives need not be zero.

`A - B` has no entry where the two are equal, but still varies with both. So each tensor that drops
zeros gets a twin that keeps them, and whatever can't tell the two apart reads the twin.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from einloom import ir
from einloom.ir.regions import expressions, inputs, rewritten
from einloom.ir.scopes import Name
from einloom.ir.sparsity import support
from einloom.ops.values import Indices


class Twins:
    def __init__(self, varying: set[Name]) -> None:
        self._varying = varying
        self._twins: dict[ir.Tensor, ir.Tensor] = {}
        self._formulas: dict[ir.Tensor, Callable[[Indices], ir.Expr]] = {}  # of the maps so far

    def ops(self, ops: Iterable[ir.Generic]) -> Iterator[ir.Generic]:
        for op in ops:
            out = op.outs[0]
            is_real = len(op.outs) == 1 and out.tensor.dtype.is_inexact
            wider = self._widened(op) if is_real and out.tensor in self._varying else op
            if wider is not op and out.tensor.is_sparse:
                twin = self._twins[out.tensor] = replace(out.tensor)
                yield op
                wider = replace(wider, outs=(replace(out, tensor=twin),))
            yield wider
            if op.reducer is None and out.init is None and out.at == tuple(a.var for a in op.axes):
                self._formulas[out.tensor] = partial(_element, op)

    def _widened(self, op: ir.Generic) -> ir.Generic:
        is_nonzero, tests = ir.cast(op.values[0], ir.BOOL), ir.conjuncts(op.where)
        if op.outs[0].tensor.is_sparse and is_nonzero in tests:
            op = replace(op, where=ir.all_of(test for test in tests if test is not is_nonzero))
        twinned = [tensor for tensor in inputs(op) if tensor in self._twins]
        # SciPy's functions of entries are a map, and then a copy of it on the operand's pattern.
        others = (
            {t: self._formulas[t] for t in inputs(op) if t in self._formulas} if twinned else {}
        )
        items = op.values[0], ir.load_replacer(others)(op.values[0])
        twins = {t: self._twins[t] for t in twinned if any(_is_blind(op, x, t) for x in items)}
        return rewritten(op, ir.tensor_replacer(twins)) if twins else op


def _element(op: ir.Generic, at: Indices) -> ir.Expr:
    return ir.substitute(op.values[0], dict(zip(op.outs[0].at, at, strict=True)))


def _is_blind(op: ir.Generic, item: ir.Expr, tensor: ir.Tensor) -> bool:
    """Whether the op makes the same of a stored zero as of an unstored one."""

    def asks(*exprs: ir.Expr) -> bool:
        return any(isinstance(x, ir.Stored) and x.tensor is tensor for x in ir.subexprs(*exprs))

    def only_skips_zeros(test: ir.Expr) -> bool:
        tested = ir.tensors_in(test)
        zeros = {x: ir.const(0, x.dtype) for x in ir.loads(item) if x.tensor in tested}
        return test in ir.conjuncts(support(item)) or ir.is_zero(ir.substitute(item, zeros))

    tests = [test for test in ir.conjuncts(op.where) if asks(test)]
    adds = op.reducer.name == "add" if op.reducer else op.outs[0].init is None
    if asks(*[each for each in expressions(op) if each is not op.where]):
        return False
    return not tests or (adds and all(map(only_skips_zeros, tests)))
