"""Scalar expressions under Python's operators, with C's promotions. Scripts and `te` share them."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from einloom import ir
from einloom.ops.formulas.ufuncs import widened
from einloom.writers.script.vocabulary import INDEX_ARITHMETIC, can_fail, counts, is_modest

_RANKS = {"bool": 0, "int": 1, "uint": 1, "float": 2, "complex": 3}
_LITERAL_TYPES = {bool: ir.BOOL, int: ir.INDEX, float: ir.FLOAT32, complex: ir.dtype("complex64")}


def _operator(op: str, swapped: bool = False) -> Callable[..., Any]:
    return lambda *operands: apply(op, *(operands[::-1] if swapped else operands))


class Scalar:
    """An expression. Python's own numbers take the type of the Scalar that they meet."""

    __array_ufunc__ = None  # so that NumPy's scalars defer to the reflected operators

    def __init__(self, expr: ir.Expr) -> None:
        self.expr = expr

    @property
    def dtype(self) -> str:
        return self.expr.dtype.name

    def astype(self, dtype: Any) -> Scalar:
        return Scalar(converted(self, ir.dtype(dtype)))

    def __bool__(self) -> bool:
        if not isinstance(self.expr, ir.Const):
            raise ir.ArgumentError(f"{self} is not known until the call; use if_then_else")
        return bool(self.expr.value)

    def __index__(self) -> int:
        if not (isinstance(self.expr, ir.Const) and self.expr.dtype.is_integer):
            raise ir.ArgumentError(f"{self} is not a constant integer")
        return int(self.expr.value)

    def __repr__(self) -> str:
        return repr(self.expr)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __neg__, __invert__, __abs__ = _operator("neg"), _operator("not"), _operator("abs")
    __hash__ = object.__hash__


def expression(value: Any) -> ir.Expr:
    if isinstance(value, Scalar):
        return value.expr
    if isinstance(value, np.number | np.bool_):
        return ir.const(value.item(), ir.dtype(value.dtype))
    if type(value) not in _LITERAL_TYPES:
        raise ir.ArgumentError(f"expected a scalar, not {value!r}")
    return ir.const(value, _LITERAL_TYPES[type(value)])


def converted(value: Any, dtype: ir.DType) -> ir.Expr:
    if type(value) in _LITERAL_TYPES:
        return ir.const(value, dtype)
    return ir.cast(expression(value), dtype)


def condition(value: Any) -> ir.Expr:
    return converted(value, ir.BOOL)


def index(value: Any) -> ir.Expr:
    """An integer as a subscript, a size or a bound."""
    expr = expression(value)
    if expr.dtype.is_inexact:
        raise ir.ArgumentError(f"expected an integer, but {value} is a {expr.dtype}")
    if not is_modest(result := in_normal_form(ir.cast(expr, ir.INDEX))):
        raise ir.ArgumentError(f"{value} is too large for an index")
    return result


def in_normal_form(expr: ir.Expr) -> ir.Expr:
    """The outermost sums and products of an int64, as index arithmetic."""
    if isinstance(expr, ir.Prim) and expr.op in INDEX_ARITHMETIC and expr.dtype is ir.INDEX:
        result: ir.Expr = INDEX_ARITHMETIC[expr.op](*map(in_normal_form, expr.args))
        if is_modest(result):
            return result
    return expr


def unified(*values: Any, at_least: ir.DType = ir.BOOL) -> list[ir.Expr]:
    """The values in their common type, which is of the kind of `at_least` or a higher one."""
    typed = [expression(value).dtype for value in values if type(value) not in _LITERAL_TYPES]
    common = reduce(_wider, typed or [expression(value).dtype for value in values])
    for least in [at_least, *[_LITERAL_TYPES.get(type(value), ir.BOOL) for value in values]]:
        if _RANKS[least.kind] > _RANKS[common.kind]:
            common = _wider(common, least)
    for value in values:
        if type(value) is int and common.is_integer and ir.const(value, common).value != value:
            common = _wider(common, ir.INDEX)
    return [converted(value, common) for value in values]


def _wider(a: ir.DType, b: ir.DType) -> ir.DType:
    if "complex" in (a.kind, b.kind) and a.is_inexact and b.is_inexact:
        return ir.dtype(np.promote_types(a.numpy, b.numpy))
    return max(a, b, key=lambda type: (_RANKS[type.kind], type.bits, type.kind == "uint"))


def computed(formula: Callable[..., ir.Expr], operands: list[ir.Expr]) -> Scalar:
    return Scalar(widened(formula)(*operands))


def primitive(op: str, *values: Any) -> Scalar:
    """The operation `op` of the IR. Integers become floats if it takes nothing else."""
    kinds, arity = ir.SCALAR_OPS[op].kinds, ir.SCALAR_OPS[op].arity
    if len(values) != arity:
        raise ir.ArgumentError(f"{op} takes {arity} operands, not {len(values)}")
    least = ir.BOOL if "b" in kinds or "f" not in kinds else ir.INT32
    operands = unified(*values, at_least=ir.FLOAT32 if kinds[0] == "f" else least)
    if operands[0].dtype.kind[0] not in kinds:
        raise ir.ArgumentError(f"{op} is not defined on {operands[0].dtype}")
    return computed(lambda *args: ir.prim(op, *args), operands)


def apply(op: str, *values: Any) -> Scalar:
    """What an operator gives: index arithmetic for indices, and otherwise the IR's operation."""
    if op in INDEX_ARITHMETIC or op == "neg":
        operands = unified(*values)
        if all(map(counts, operands)):
            result = -operands[0] if op == "neg" else INDEX_ARITHMETIC[op](*operands)
            if is_modest(result):
                return Scalar(result)
    return primitive(op, *values)


def choice(test: Any, then: Any, otherwise: Any, *, lazy: bool) -> Scalar:
    choose = ir.if_then_else if lazy else ir.select
    return Scalar(choose(condition(test), *unified(then, otherwise)))


def connected(op: str, *values: Any) -> Scalar:
    """Python's `and` or `or`: an operand that reads memory is only evaluated if it is needed."""
    result = ir.TRUE if op == "and" else ir.FALSE
    joined: ir.Expr = result
    for each in map(condition, values):
        if joined is result or not can_fail(each):
            joined = ir.prim(op, joined, each)
        elif op == "and":
            joined = ir.if_then_else(joined, each, ir.FALSE)
        else:
            joined = ir.if_then_else(joined, ir.TRUE, each)
    return Scalar(joined)
