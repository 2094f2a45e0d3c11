"""Arithmetic on data, written with Python's operators. An Expr's own are index arithmetic."""

from __future__ import annotations

from collections.abc import Callable

from einloom.ir.dtypes import DType
from einloom.ir.exprs import Const, Expr
from einloom.ir.records import record
from einloom.ir.scalar import bitcast, cast, const, prim, select


def _operator(name: str, reflected: bool = False) -> Callable[[Datum, Operand], Datum]:
    def apply(value: Datum, other: Operand) -> Datum:
        return call(name, other, value) if reflected else call(name, value, other)

    return apply


@record
class Datum:
    """A scalar expression. A Python number beside it takes its type."""

    expr: Expr

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def constant(self) -> float | None:
        return self.expr.value if isinstance(self.expr, Const) else None

    @property
    def is_nan(self) -> Datum:
        return self.ne(self)

    def like(self, other: Operand) -> Datum:
        return other if isinstance(other, Datum) else Datum(const(other, self.dtype))

    def astype(self, type: DType) -> Datum:
        return Datum(cast(self.expr, type))

    def view(self, type: DType) -> Datum:
        return Datum(bitcast(self.expr, type))

    def where(self, then: Operand, otherwise: Operand) -> Datum:
        """`then` where this condition holds, and `otherwise` elsewhere."""
        return Datum(select(self.expr, *_typed(then, otherwise)))

    def clip(self, low: Operand, high: Operand) -> Datum:
        return call("min", call("max", self, low), high)

    def multiplied_out(self, exponent: int) -> Datum:
        """A power that is not negative, by repeated squaring."""
        if exponent < 2:
            return self if exponent else self.like(1)
        root = self.multiplied_out(exponent // 2)
        return root * root * self if exponent % 2 else root * root

    def __neg__(self) -> Datum:
        return call("neg", self)

    def __abs__(self) -> Datum:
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


Operand = Datum | float
Formula = Callable[..., Expr]


def formula(function: Callable[..., Datum]) -> Formula:
    """A function of data, as one of expressions."""
    return lambda *args: function(*[Datum(a) if isinstance(a, Expr) else a for a in args]).expr


def call(name: str, *operands: Operand) -> Datum:
    """The operation `name` of `SCALAR_OPS`."""
    return Datum(prim(name, *_typed(*operands)))


def fma(a: Operand, b: Operand, c: Operand) -> Datum:
    """Fused where the machine can."""
    return call("muladd", a, b, c)


def polynomial(x: Datum, coefficients: tuple[float, ...]) -> Datum:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _typed(*operands: Operand) -> list[Expr]:
    model = next(operand for operand in operands if isinstance(operand, Datum))
    return [model.like(operand).expr for operand in operands]
