"""Each ufunc as a formula over scalar operations, whose operands have the types NumPy picks."""

import math
from functools import partial

import numpy as np

from einloom import ir
from einloom.ir import Expr, prim, select
from einloom.ir.extremes import is_nan, skipping_nan
from einloom.ir.formula import Datum, Formula, call, formula
from einloom.ops.formulas import floats
from einloom.ops.formulas.complexes import COMPLEX_FUNCTIONS

_LONGEST_MULTIPLIED_POWER = 16  # for inexact types, where each multiplication rounds


def like(x: Expr, number: complex) -> Expr:
    return ir.const(number, x.dtype)


def widened(function: Formula) -> Formula:
    """The formula for 16-bit floats too, which are computed as float32 and rounded."""

    def apply(*operands: Expr) -> Expr:
        if not operands[0].dtype.is_half:
            return function(*operands)
        result = function(*[ir.cast(operand, ir.FLOAT32) for operand in operands])
        return ir.cast(result, operands[0].dtype) if result.dtype is ir.FLOAT32 else result

    return apply


def _truth(x: Expr) -> Expr:
    return ir.cast(x, ir.BOOL)


def _scaled(by: float, over: float) -> Formula:
    """As in NumPy, the ratio is taken in the operand's type."""
    return formula(lambda x: x * (x.like(by) / over))


def _only(kinds: tuple[str, ...], op: str) -> Formula:
    """An operation that leaves the other kinds of number as they are."""
    return lambda x: prim(op, x) if x.dtype.kind in kinds else x


def _comparison(op: str, swapped: bool = False) -> Formula:
    def compare(a: Expr, b: Expr) -> Expr:
        if swapped:
            a, b = b, a
        if a.dtype is b.dtype:
            return prim(op, a, b)
        # One is int64 and one uint64. A negative number settles it, or else uint64 holds both.
        signed, unsigned = (a, b) if a.dtype.kind == "int" else (b, a)
        when_negative = op == "ne" or (op != "eq" and signed is a)
        both = prim(op, ir.cast(a, unsigned.dtype), ir.cast(b, unsigned.dtype))
        return select(prim("lt", signed, like(signed, 0)), ir.const(when_negative, ir.BOOL), both)

    return compare


def _parts(x: Expr) -> list[Expr]:
    if x.dtype.kind == "complex":
        return [prim("real", x), prim("imag", x)]
    return [x] if x.dtype.is_inexact else []


def _is_infinite(x: Expr) -> Expr:
    return ir.any_of(prim("eq", prim("abs", part), like(part, math.inf)) for part in _parts(x))


def _is_finite(x: Expr) -> Expr:
    return ir.all_of(prim("lt", prim("abs", part), like(part, math.inf)) for part in _parts(x))


def _rint(x: Expr) -> Expr:
    rounded = [prim("rint", part) for part in _parts(x)]
    return prim("complex", *rounded) if x.dtype.kind == "complex" else rounded[0]


def _sign(x: Expr) -> Expr:
    zero = like(x, 0)
    if x.dtype.kind == "complex":
        size = prim("abs", x)
        unit = prim("complex", *[prim("div", part, size) for part in _parts(x)])
        return select(prim("eq", x, zero), zero, unit)
    rest = select(prim("lt", x, zero), like(x, -1), select(is_nan(x), x, zero))
    return select(prim("lt", zero, x), like(x, 1), rest)


@formula
def round_away(x: Datum) -> Datum:
    """As in C, halves go away from zero."""
    whole = call("trunc", x)
    return (abs(x - whole) >= 0.5).where(whole + call("copysign", 1, x), whole)


rsqrt = formula(lambda x: 1 / call("sqrt", x))


_reciprocal = formula(lambda x: 1 / x)


def _real_or_complex(op: str) -> Formula:
    return formula(lambda x: COMPLEX_FUNCTIONS[op](x) if x.dtype.kind == "complex" else call(op, x))


def _larger_and_gap(a: Datum, b: Datum) -> tuple[Datum, Datum]:
    """Chosen together, so that a tie has no kink. Equal infinities have a gap of zero."""
    high, low = (a < b).where(b, a), (a < b).where(a, b)
    return high, (a.eq(b) & abs(a).eq(math.inf)).where(0, low - high)


@formula
def _logaddexp(a: Datum, b: Datum) -> Datum:
    high, gap = _larger_and_gap(a, b)
    return high + call("log1p", call("exp", gap))


@formula
def _logaddexp2(a: Datum, b: Datum) -> Datum:
    high, gap = _larger_and_gap(a, b)
    return high + call("log1p", call("exp2", gap)) * (1 / math.log(2))


@formula
def _fraction(x: Datum) -> Datum:
    return call("copysign", abs(x).eq(math.inf).where(0, x - call("trunc", x)), x)


def _magnitude(x: Expr) -> Expr:
    return ir.cast(prim("abs", x), x.dtype.unsigned)


def _lcm(a: Expr, b: Expr) -> Expr:
    a, b = _magnitude(a), _magnitude(b)
    return prim("mul", prim("div", a, prim("gcd", a, b)), b)


def _heaviside(x: Expr, at_zero: Expr) -> Expr:
    return select(prim("eq", x, like(x, 0)), at_zero, prim("max", _sign(x), like(x, 0)))


def power(base: Expr, exponent: Expr) -> Expr:
    """A known exponent becomes multiplications or a square root where it can."""
    if not isinstance(exponent, ir.Const) or exponent.value.imag:
        return prim("pow", base, exponent)
    n, inexact = exponent.value.real, base.dtype.is_inexact
    if n == 0.5:
        return prim("sqrt", base)
    if inexact and not (-1 <= n <= _LONGEST_MULTIPLIED_POWER and n == int(n)):
        return prim("pow", base, exponent)
    return _reciprocal(base) if n < 0 else Datum(base).multiplied_out(int(n)).expr


_DIRECT = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.divide: "div",
    np.floor_divide: "floordiv",
    np.remainder: "mod",
    np.fmod: "fmod",
    np.maximum: "max",
    np.minimum: "min",
    np.copysign: "copysign",
    np.arctan2: "atan2",
    np.bitwise_and: "and",
    np.bitwise_or: "or",
    np.bitwise_xor: "xor",
    np.left_shift: "shl",
    np.right_shift: "shr",
    np.invert: "not",
    np.negative: "neg",
    np.absolute: "abs",
    np.fabs: "abs",
    np.sqrt: "sqrt",
    np.exp: "exp",
    np.log: "log",
    np.tanh: "tanh",
    np.cbrt: "cbrt",
}

FORMULAS: dict[np.ufunc, Formula] = {
    **{ufunc: partial(prim, op) for ufunc, op in _DIRECT.items()},
    **{getattr(np, op): _real_or_complex(op) for op in COMPLEX_FUNCTIONS},
    np.equal: _comparison("eq"),
    np.not_equal: _comparison("ne"),
    np.less: _comparison("lt"),
    np.less_equal: _comparison("le"),
    np.greater: _comparison("lt", swapped=True),
    np.greater_equal: _comparison("le", swapped=True),
    np.logical_and: lambda a, b: prim("and", _truth(a), _truth(b)),
    np.logical_or: lambda a, b: prim("or", _truth(a), _truth(b)),
    np.logical_xor: lambda a, b: prim("xor", _truth(a), _truth(b)),
    np.logical_not: lambda x: prim("not", _truth(x)),
    np.floor: _only(("float",), "floor"),
    np.ceil: _only(("float",), "ceil"),
    np.trunc: _only(("float",), "trunc"),
    np.conjugate: _only(("complex",), "conj"),
    np.rint: _rint,
    np.gcd: lambda a, b: prim("gcd", _magnitude(a), _magnitude(b)),
    np.lcm: _lcm,
    np.bitwise_count: lambda x: prim("popcount", _magnitude(x)),
    np.ldexp: formula(floats.scaled_by_power),
    np.nextafter: formula(floats.next_after),
    np.spacing: formula(floats.spacing),
    np.logaddexp2: _logaddexp2,
    np.positive: lambda x: x,
    np.square: formula(lambda x: x * x),
    np.reciprocal: _reciprocal,
    np.power: power,
    np.float_power: power,
    np.sign: _sign,
    np.signbit: formula(lambda x: call("copysign", 1, x) < 0),
    np.heaviside: _heaviside,
    np.fmax: partial(skipping_nan, "max"),
    np.fmin: partial(skipping_nan, "min"),
    np.isnan: is_nan,
    np.isinf: _is_infinite,
    np.isfinite: _is_finite,
    np.hypot: lambda a, b: prim("abs", prim("complex", a, b)),
    np.logaddexp: _logaddexp,
    np.deg2rad: _scaled(math.pi, 180),
    np.radians: _scaled(math.pi, 180),
    np.rad2deg: _scaled(180, math.pi),
    np.degrees: _scaled(180, math.pi),
}

# The ufuncs with two results.
PAIRED_FORMULAS: dict[np.ufunc, tuple[Formula, Formula]] = {
    np.divmod: (FORMULAS[np.floor_divide], FORMULAS[np.remainder]),
    np.modf: (_fraction, FORMULAS[np.trunc]),
    np.frexp: (formula(floats.mantissa), formula(floats.exponent)),
}

# Their results depend on the format, so they get float16 as it is.
BITWISE = (np.nextafter, np.spacing)
