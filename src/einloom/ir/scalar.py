"""Constructors for scalar expressions, which check types and fold constants."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from einloom.ir import index
from einloom.ir.dtypes import BOOL, INDEX, DType, dtype
from einloom.ir.errors import Failure
from einloom.ir.exprs import Cast, Checked, Const, Expr, If, Prim, Stored, Tensor
from einloom.ir.scalar_ops import SCALAR_OPS

TRUE, FALSE = Const(True, BOOL), Const(False, BOOL)

_INDEX_RULES = {
    "floordiv": index.floordiv,
    "mod": index.mod,
    "min": index.minimum,
    "max": index.maximum,
    "lt": index.less,
    "eq": index.equal,
}


def const(value: Any, type: DType) -> Const:
    """`value`, converted as `astype` would."""
    if type.is_integer and isinstance(value, int):
        lowest = type.limits[0]
        return Const((value - lowest) % (1 << type.bits) + lowest, type)
    if type.kind not in ("complex", "bool"):
        value = value.real
    with np.errstate(all="ignore"):
        return Const(np.asarray(value).astype(type.numpy).item(), type)


def is_zero(value: Expr) -> bool:
    return isinstance(value, Const) and not value.value


def prim(name: str, *args: Expr) -> Expr:
    """The operation `name` of `SCALAR_OPS`."""
    op, type = SCALAR_OPS[name], args[-1].dtype
    if name == "select" and (isinstance(args[0], Const) or args[1] is args[2]):
        return args[2] if args[0] is FALSE else args[1]
    typed = args[1:] if name == "select" else args
    if len(args) != op.arity or type.kind[0] not in op.kinds or typed[0].dtype is not type:
        raise TypeError(f"{name} is not defined on {[arg.dtype for arg in args]}")
    match op.result:
        case "same":
            result = type
        case "bool":
            result = BOOL
        case "real":
            result = type.real
        case "complex":
            result = dtype(f"complex{2 * type.bits}")
    # Only a zero gets through `rounded`, as the rules for unstored entries need it to.
    if all(isinstance(arg, Const) for arg in args) and (name != "rounded" or is_zero(args[0])):
        with np.errstate(all="ignore"):
            return const(op.evaluate(*map(_as_numpy, args)), result)
    if type is BOOL and name in ("and", "or"):
        return all_of(args) if name == "and" else any_of(args)
    if name in _INDEX_RULES and all(map(index.is_index, args)):
        return _INDEX_RULES[name](*args)
    return Prim(name, args, result)


def _as_numpy(value: Expr) -> Any:
    """An index that has outgrown int64 wraps, as it would at run time."""
    assert isinstance(value, Const)
    number = const(value.value, value.type).value if value.type.is_integer else value.value
    return value.type.numpy.type(number)


def cast(value: Expr, type: DType) -> Expr:
    if value.dtype is type:
        return value
    if isinstance(value, Const):
        return const(_as_numpy(value), type)
    return Cast(value, type, False)


def bitcast(value: Expr, type: DType) -> Expr:
    return value if value.dtype is type else Cast(value, type, True)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return prim("select", condition, then, otherwise)


def if_then_else(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Const) or then is otherwise:
        return otherwise if condition is FALSE else then
    return If(condition, then, otherwise)


def provided(condition: Expr, value: Expr, failure: Failure) -> Expr:
    """`value`, but the call fails where it is evaluated and the condition doesn't hold."""
    if condition is TRUE:
        return value
    zero = Checked(cast(prim("not", condition), INDEX), index.as_index(1), failure)
    unused = const(int(value is const(0, value.dtype)), value.dtype)  # equal sides would fold
    return if_then_else(index.equal(zero, 0), value, unused)


def real_factors(value: Expr) -> tuple[Expr, Expr] | None:
    """The two floats whose product this is, which a sum's total may take in unrounded."""
    match value:
        case Prim("mul", (a, b), DType(kind="float")):
            return a, b
        case Prim("neg", (inner,)) if factors := real_factors(inner):
            return prim("neg", factors[0]), factors[1]
    return None


def stored(tensor: Tensor, indices: tuple[Expr, ...]) -> Expr:
    """Whether the element at `indices` is stored; a dense tensor stores them all."""
    return Stored(tensor, tensor.path(indices)) if tensor.is_sparse else TRUE


def _flatten(name: str, condition: Expr) -> list[Expr]:
    if isinstance(condition, Prim) and condition.op == name:
        return [leaf for arg in condition.args for leaf in _flatten(name, arg)]
    return [condition]


def conjuncts(condition: Expr) -> list[Expr]:
    return [] if condition is TRUE else _flatten("and", condition)


def disjuncts(condition: Expr) -> list[Expr]:
    return [] if condition is FALSE else _flatten("or", condition)


def _connect(name: str, conditions: Iterable[Expr], neutral: Expr, decisive: Expr) -> Expr:
    leaves = dict.fromkeys(leaf for each in conditions for leaf in _flatten(name, each))
    if decisive in leaves:
        return decisive
    result = neutral
    for leaf in leaves:
        if leaf is not neutral:
            result = leaf if result is neutral else Prim(name, (result, leaf), BOOL)
    return result


def all_of(conditions: Iterable[Expr]) -> Expr:
    return _connect("and", conditions, TRUE, FALSE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return _connect("or", conditions, FALSE, TRUE)
