"""The values of expressions, and of a few small ops, whose inputs are all known."""

import math
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any

import numpy as np

from einloom.ir.dtypes import INDEX
from einloom.ir.exprs import (
    Cast,
    Checked,
    Const,
    Expr,
    If,
    Linear,
    Load,
    Prim,
    Product,
    Tensor,
    Var,
)
from einloom.ir.ops import Generic
from einloom.ir.scalar_ops import SCALAR_OPS

Known = Mapping[Any, Any]  # a number for each Var, and an array for each dense Tensor


def evaluate(expr: Expr, known: Known) -> Any:
    """The value, as a NumPy scalar."""
    if isinstance(expr, Var | Const) and expr.type is INDEX:  # most sizes, of which a call has many
        return np.int64(known[expr] if isinstance(expr, Var) else _wrapped(expr.value))
    with np.errstate(all="ignore"):
        return _folder(known)(expr)


def _folder(known: Known) -> Callable[[Expr], Any]:
    memo: dict[Expr, Any] = {}

    def fold(expr: Expr) -> Any:
        if expr not in memo:
            memo[expr] = expr.dtype.numpy.type(_folded(expr, fold, known))
        return memo[expr]

    return fold


def _folded(expr: Expr, fold: Callable[[Expr], Any], known: Known) -> Any:
    match expr:
        case Var():
            return known[expr]
        case Const(value):
            return value
        case Prim(op, args):
            return SCALAR_OPS[op].evaluate(*map(fold, args))
        case Linear(terms, offset):
            return _wrapped(offset + sum([int(fold(atom)) * weight for atom, weight in terms]))
        case Product(factors):
            return _wrapped(math.prod([int(fold(factor)) for factor in factors]))
        case Cast(value, type, True):
            return fold(value).view(type.numpy)
        case Cast(value, type):
            whole = type.kind in ("bool", "complex")
            return (fold(value) if whole else fold(value).real).astype(type.numpy)
        case If(condition, then, otherwise):
            return fold(then if fold(condition) else otherwise)
        case Checked(value, limit, failure):
            if not 0 <= int(fold(value)) < int(fold(limit)):
                raise failure.exception()
            return fold(value)
        case Load(tensor, indices):
            return known[tensor][tuple(map(fold, indices))]
    raise TypeError(f"{expr} asks about a sparse tensor")


def _wrapped(index: int) -> int:
    return (index + 2**63) % 2**64 - 2**63


def fold_ops(ops: Iterable[Generic], inputs: Known) -> Known:
    """The inputs and the outputs of dense ops. It takes microseconds for each point."""
    known = dict(inputs)
    with np.errstate(all="ignore"):
        for op in ops:
            fold = _folder(known)
            for number, out in enumerate(op.outs):
                init = out.init or (op.reducer.identity[number] if op.reducer else None)
                start = known[init] if isinstance(init, Tensor) else fold(init) if init else 0
                shape = tuple(map(fold, out.tensor.shape))
                known[out.tensor] = np.full(shape, start, out.tensor.dtype.numpy)
            for point in product(*[range(fold(axis.extent)) for axis in op.axes]):
                known.update(zip([axis.var for axis in op.axes], point, strict=True))
                _visit(op, known)
    return known


def _visit(op: Generic, known: Known) -> None:
    fold = _folder(known)
    if not fold(op.where):
        return
    targets = [out.tensor[out.at] for out in op.outs]
    values = list(map(fold, op.values))
    back = {axis.var: known[axis.var] - 1 for axis in op.axes if axis.kind == "scan"}
    if op.reducer and -1 not in back.values():
        totals = map(_folder({**known, **back}) if back else fold, targets)
        operands = zip(op.reducer.accumulators + op.reducer.items, [*totals, *values], strict=True)
        values = list(map(_folder(dict(operands)), op.reducer.combine))
    for target, value in zip(targets, values, strict=False):  # a scan starts with its first
        known[target.tensor][tuple(map(fold, target.indices))] = value
