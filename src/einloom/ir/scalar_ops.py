"""The one table of scalar operations, read by folding, the interpreter and code generation.

Every operation is total and means what its NumPy function does. Operands share one dtype, apart
from the condition of `select`. 16-bit floats are only stored and cast, and computed in float32.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import field
from functools import partial
from typing import Any, Literal

import numpy as np

from einloom.ir.records import record

# When unstored zeros among the operands make the result an unstored zero: when "any" operand is
# one, when "all" are, or when the "first" is.
ZeroRule = Literal["any", "all", "first"]

_OVERFLOW = 2**1024 - 2**970  # the least number that rounds to infinity in float64


@record
class ScalarOp:
    name: str
    evaluate: Callable[..., Any]
    arity: int
    kinds: str  # of its operands, by initial: bool, int, uint, float, complex
    zero: ZeroRule | None = None
    result: Literal["same", "bool", "real", "complex"] = "same"
    # The instruction, or the `llvm.` intrinsic, for each group of kinds. `lower` expands the rest.
    llvm: Mapping[str, str] = field(default_factory=dict)
    symbol: str | None = None  # its infix spelling in Python
    commutative: bool = False
    cost: int = 1  # roughly, in vector instructions
    # Our polynomial and NumPy's function, which folds constants, may round differently.
    approximate: bool = False

    def instruction(self, kind: str) -> str | None:
        return next((text for kinds, text in self.llvm.items() if kind[0] in kinds), None)


def _divide(a: Any, b: Any) -> Any:
    """True division for inexact types; C's truncating division, with NumPy's x / 0, otherwise."""
    if np.asarray(a).dtype.kind in "fc":
        return np.divide(a, b)
    return np.floor_divide(a - np.fmod(a, b), b)


def _make_complex(real: Any, imag: Any) -> Any:
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result[()]


def _erf(a: Any) -> Any:
    return np.vectorize(math.erf, [np.asarray(a).dtype.char])(a)[()]


def _count_bits(a: Any) -> Any:
    return np.bitwise_count(a).astype(np.asarray(a).dtype)


def _fused_multiply_add(a: Any, b: Any, c: Any) -> Any:
    from fractions import Fraction  # slow to import, and seldom needed

    def exact(*operands: float) -> float:
        x, y, z = map(float, operands)
        if not (x and y and math.isfinite(x) and math.isfinite(y)):
            return x * y + z
        if not math.isfinite(z):
            return z
        total = Fraction(x) * Fraction(y) + Fraction(z)
        return float(total) if abs(total) < _OVERFLOW else math.inf if total > 0 else -math.inf

    return np.vectorize(exact, [np.float64])(a, b, c).astype(np.asarray(a).dtype)[()]


def _comparison(name: str, evaluate: Any, symbol: str, zero: ZeroRule | None) -> ScalarOp:
    equality = name in ("eq", "ne")
    llvm = {
        "bu": f"icmp {name}" if equality else f"icmp u{name}",
        "i": f"icmp {name}" if equality else f"icmp s{name}",
        "f": "fcmp une" if name == "ne" else f"fcmp o{name}",
    }
    return ScalarOp(name, evaluate, 2, "biufc", zero, "bool", llvm, symbol, equality)


def _binary(
    name: str,
    evaluate: Any,
    kinds: str,
    zero: ZeroRule | None,
    llvm: Mapping[str, str],
    symbol: str | None = None,
    cost: int = 1,
) -> ScalarOp:
    commutative = name in ("add", "mul", "max", "min", "and", "or", "xor")
    return ScalarOp(name, evaluate, 2, kinds, zero, "same", llvm, symbol, commutative, cost)


def _rounding(name: str, evaluate: Any, intrinsic: str) -> ScalarOp:
    return ScalarOp(name, evaluate, 1, "f", "all", llvm={"f": intrinsic})


_elementary = partial(ScalarOp, approximate=True)

_TABLE = (
    _binary("add", np.add, "biufc", "all", {"b": "or", "iu": "add", "f": "fadd"}, "+"),
    _binary("sub", np.subtract, "iufc", "all", {"iu": "sub", "f": "fsub"}, "-"),
    _binary("mul", np.multiply, "biufc", "any", {"b": "and", "iu": "mul", "f": "fmul"}, "*"),
    _binary("div", _divide, "iufc", "first", {"f": "fdiv"}, "/", cost=6),
    _binary("floordiv", np.floor_divide, "iuf", "first", {}, "//", cost=12),
    _binary("mod", np.remainder, "iuf", "first", {}, "%", cost=12),
    _binary("fmod", np.fmod, "iuf", "first", {"f": "frem"}, cost=12),
    _elementary("pow", np.power, 2, "iufc", llvm={"f": "llvm.pow"}, symbol="**", cost=60),
    _binary("max", np.maximum, "biufc", "all", {"b": "or", "i": "llvm.smax", "u": "llvm.umax"}),
    _binary("min", np.minimum, "biufc", "all", {"b": "and", "i": "llvm.smin", "u": "llvm.umin"}),
    _binary("copysign", np.copysign, "f", "first", {"f": "llvm.copysign"}),
    _elementary("atan2", np.arctan2, 2, "f", cost=36),
    _binary("and", np.bitwise_and, "biu", "any", {"biu": "and"}, "&"),
    _binary("or", np.bitwise_or, "biu", "all", {"biu": "or"}, "|"),
    _binary("xor", np.bitwise_xor, "biu", "all", {"biu": "xor"}, "^"),
    _binary("gcd", np.gcd, "u", "all", {}, cost=200),
    _binary("shl", np.left_shift, "iu", "first", {}, "<<"),
    _binary("shr", np.right_shift, "iu", "first", {}, ">>"),
    _comparison("eq", np.equal, "==", None),
    _comparison("ne", np.not_equal, "!=", "all"),
    _comparison("lt", np.less, "<", "all"),
    _comparison("le", np.less_equal, "<=", None),
    ScalarOp("select", np.where, 3, "biufc"),
    ScalarOp("fma", _fused_multiply_add, 3, "f", llvm={"f": "llvm.fma"}),
    # The same, but rounded twice on a machine where that is faster.
    ScalarOp("muladd", _fused_multiply_add, 3, "f", llvm={"f": "llvm.fmuladd"}),
    # The value itself, hidden from whatever would fuse or fold it with another rounding.
    ScalarOp("rounded", np.positive, 1, "fc", "all", cost=0),
    ScalarOp("not", np.invert, 1, "biu"),
    ScalarOp("popcount", _count_bits, 1, "u", "all", llvm={"u": "llvm.ctpop"}),
    ScalarOp("neg", np.negative, 1, "iufc", "all", llvm={"f": "fneg"}),
    ScalarOp("abs", np.abs, 1, "biufc", "all", "real", {"f": "llvm.fabs"}),
    ScalarOp("sqrt", np.sqrt, 1, "fc", "all", llvm={"f": "llvm.sqrt"}, cost=8),
    _elementary("exp", np.exp, 1, "fc", cost=16),
    _elementary("log", np.log, 1, "fc", cost=24),
    _elementary("tanh", np.tanh, 1, "fc", "all", cost=28),
    _elementary("erf", _erf, 1, "f", "all", cost=36),
    _elementary("sin", np.sin, 1, "f", "all", llvm={"f": "llvm.sin"}, cost=26),
    _elementary("cos", np.cos, 1, "f", llvm={"f": "llvm.cos"}, cost=26),
    _elementary("tan", np.tan, 1, "f", "all", llvm={"f": "llvm.tan"}, cost=32),
    _elementary("asin", np.arcsin, 1, "f", "all", cost=28),
    _elementary("acos", np.arccos, 1, "f", cost=30),
    _elementary("atan", np.arctan, 1, "f", "all", cost=32),
    _elementary("sinh", np.sinh, 1, "f", "all", cost=28),
    _elementary("cosh", np.cosh, 1, "f", cost=24),
    _elementary("asinh", np.arcsinh, 1, "f", "all", cost=56),
    _elementary("acosh", np.arccosh, 1, "f", cost=50),
    _elementary("atanh", np.arctanh, 1, "f", "all", cost=44),
    _elementary("exp2", np.exp2, 1, "f", cost=16),
    _elementary("expm1", np.expm1, 1, "f", "all", cost=20),
    _elementary("log2", np.log2, 1, "f", cost=24),
    _elementary("log10", np.log10, 1, "f", cost=40),
    _elementary("log1p", np.log1p, 1, "f", "all", cost=36),
    _elementary("cbrt", np.cbrt, 1, "f", "all", cost=32),
    _rounding("floor", np.floor, "llvm.floor"),
    _rounding("ceil", np.ceil, "llvm.ceil"),
    _rounding("trunc", np.trunc, "llvm.trunc"),
    _rounding("rint", np.rint, "llvm.roundeven"),
    ScalarOp("real", np.real, 1, "c", "all", "real"),
    ScalarOp("imag", np.imag, 1, "c", "all", "real"),
    ScalarOp("conj", np.conj, 1, "c", "all"),
    ScalarOp("complex", _make_complex, 2, "f", "all", "complex"),
)

SCALAR_OPS = {op.name: op for op in _TABLE}
