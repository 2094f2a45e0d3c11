"""Arithmetic on data, written with Python's operators. An Expr's own are index arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from einloom import ir


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(value: Value, other: Operand) -> Value:
        return call(name, other, value) if reflected else call(name, value, other)

    return apply


@dataclass(frozen=True)
class Value:
    """A scalar expression. A Python number beside it takes its type."""

    expr: ir.Expr

    @property
    def dtype(self) -> ir.DType:
        return self.expr.dtype

    @property
    def constant(self) -> float | None:
        return self.expr.value if isinstance(self.expr, ir.Const) else None

    @property
    def is_nan(self) -> Value:
        return self.ne(self)

    def like(self, other: Operand) -> Value:
        return other if isinstance(other, Value) else Value(ir.const(other, self.dtype))

    def astype(self, type: ir.DType) -> Value:
        return Value(ir.cast(self.expr, type))

    def view(self, type: ir.DType) -> Value:
        return Value(ir.bitcast(self.expr, type))

    def where(self, then: Operand, otherwise: Operand) -> Value:
        """`then` where this condition holds, and `otherwise` elsewhere."""
        return Value(ir.select(self.expr, *_typed(then, otherwise)))

    def __neg__(self) -> Value:
        return call("neg", self)

    def __abs__(self) -> Value:
        return call("abs", self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("lt"), _operator("lt", reflected=True)
    __le__, __ge__ = _operator("le"), _operator("le", reflected=True)
    eq, ne = _operator("eq"), _operator("ne")


Operand = Value | float


def call(name: str, *operands: Operand) -> Value:
    """The operation `name` of `SCALAR_OPS`."""
    return Value(ir.prim(name, *_typed(*operands)))


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return call("fma", a, b, c)


def _typed(*operands: Operand) -> list[ir.Expr]:
    model = next(operand for operand in operands if isinstance(operand, Value))
    return [model.like(operand).expr for operand in operands]
