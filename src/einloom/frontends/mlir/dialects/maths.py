"""The `math` and `complex` dialects."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.mlir.dialects.elementwise import apply, check_alike, elementwise
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.table import define, op
from einloom.ir import prim
from einloom.ir.extremes import extreme
from einloom.ir.formula import Datum, call, formula
from einloom.ops.formulas import ieee
from einloom.ops.formulas.special import SPECIAL_FORMULAS
from einloom.ops.formulas.ufuncs import FORMULAS, round_away, rsqrt, widened


def _count_bits(x: ir.Expr) -> ir.Expr:
    return ir.cast(prim("popcount", ir.cast(x, x.dtype.unsigned)), x.dtype)


def _leading_zeros(x: ir.Expr) -> ir.Expr:
    """Once the highest one is smeared over all the bits below it, they are the zeros left."""
    bits = Datum(x).astype(x.dtype.unsigned)
    for step in range(x.dtype.bits.bit_length() - 1):
        bits |= bits >> (1 << step)
    return _count_bits(prim("not", bits.astype(x.dtype).expr))


def _trailing_zeros(x: ir.Expr) -> ir.Expr:
    bits = Datum(x).astype(x.dtype.unsigned)
    return _count_bits(((bits - 1) & call("not", bits)).astype(x.dtype).expr)


def _is_normal(step: OpReader) -> Item:
    check_alike(step, step.op.names(), "f")
    dtype = step.array(step.name("x")).dtype
    least = float(np.finfo((dtype.working if dtype is ir.BFLOAT16 else dtype).numpy).tiny)
    return apply(step, widened(formula(lambda x: (abs(x) >= least) & (abs(x) < math.inf))))


def _clamp(step: OpReader) -> Item:
    check_alike(step, step.op.names(), "f")
    return apply(step, widened(lambda x, low, high: extreme("max", extreme("min", x, high), low)))


def _sine_and_cosine(step: OpReader) -> list[Item]:
    check_alike(step, step.op.names(), "f")
    one = OpReader(step.translator, replace(step.op, types=step.op.types[:1]))
    return [apply(one, widened(FORMULAS[each])) for each in (np.sin, np.cos)]


def _integer_to_integer(x: ir.Expr, n: ir.Expr) -> ir.Expr:
    """NumPy, which folds and interprets powers, refuses a negative exponent. It truncates here."""
    zero, one = ir.const(0, x.dtype), ir.const(1, x.dtype)
    is_negative = prim("lt", n, zero)
    whole = prim("pow", x, ir.select(is_negative, prim("and", n, one), n))
    return ir.select(ir.all_of([is_negative, prim("ne", prim("abs", x), one)]), zero, whole)


_LIKE_NUMPY = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "sin", "cos", "tan", "tanh")},
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: name for name in ("sinh", "cosh", "cbrt")},
    **{"absf": "fabs", "abs": "fabs", "roundeven": "rint"},
}
for _name, _ufunc in _LIKE_NUMPY.items():
    elementwise(f"math.{_name}", 1, "f", FORMULAS[getattr(np, _ufunc)])
for _name in ("isnan", "isinf", "isfinite"):
    elementwise(f"math.{_name}", 1, "f", FORMULAS[getattr(np, _name)], result="=mask")
elementwise("math.rsqrt", 1, "f", rsqrt)
elementwise("math.round", 1, "f", round_away)
elementwise("math.erf", 1, "f", partial(prim, "erf"))
elementwise("math.erfc", 1, "f", SPECIAL_FORMULAS["erfc"])
elementwise("math.absi", 1, "i", partial(prim, "abs"))
elementwise("math.ctpop", 1, "iu", _count_bits)
elementwise("math.ctlz", 1, "iu", _leading_zeros)
elementwise("math.cttz", 1, "iu", _trailing_zeros)
define("math.isnormal", "%x : T(*) =mask", _is_normal, pure=True)
define("math.clampf", "%x to [ %low , %high ] : T(*) =same", _clamp, pure=True)
define("math.sincos", "%x : T(*) =same =same", _sine_and_cosine, pure=True)
elementwise("math.atan2", 2, "f", partial(prim, "atan2"))
elementwise("math.copysign", 2, "f", partial(prim, "copysign"), "first")
elementwise("math.powf", 2, "f", ieee.power)
elementwise("math.ipowi", 2, "i", _integer_to_integer)
elementwise("math.fma", 3, "f", partial(prim, "fma"))


@op("math.fpowi", "%x , %n : T(x) =same , T(n)", pure=True)
def _integer_power(step: OpReader) -> Item:
    check_alike(step, step.op.names("x"), "f")
    check_alike(step, step.op.names("n"), "i")
    wide = ir.FLOAT64 if step.result_element.dtype is ir.FLOAT64 else ir.FLOAT32
    return apply(step, lambda x, n: ir.cast(ieee.integer_power(ir.cast(x, wide), n), x.dtype))


for _name in ("add", "sub", "pow"):
    elementwise(f"complex.{_name}", 2, "c", partial(prim, _name))
for _name in ("neg", "conj", "exp", "log", "sqrt", "tanh"):
    elementwise(f"complex.{_name}", 1, "c", partial(prim, _name))
for _name, _part in {"re": "real", "im": "imag", "abs": "abs"}.items():
    elementwise(f"complex.{_name}", 1, "c", partial(prim, _part), result="=part")
for _name, _test in {"eq": "eq", "neq": "ne"}.items():
    elementwise(f"complex.{_name}", 2, "c", partial(prim, _test), result="=mask")
elementwise("complex.mul", 2, "c", partial(prim, "mul"), "all")
elementwise("complex.div", 2, "c", partial(prim, "div"), "first")
for _name in ("expm1", "log1p", "sign", "sin", "cos", "tan"):
    elementwise(f"complex.{_name}", 1, "c", FORMULAS[getattr(np, _name)])
elementwise(
    "complex.angle",
    1,
    "c",
    lambda z: prim("atan2", prim("imag", z), prim("real", z)),
    result="=part",
)


@op("complex.create", "%re , %im : T*", pure=True)
def _create(step: OpReader) -> Item:
    dtype = step.result_element.dtype
    if dtype.kind != "complex":
        raise step.error(f"it gives a complex number, not {step.op.types[0]}")
    for part in ("re", "im"):
        step.scalar(part, dtype.real)
    return apply(step, partial(prim, "complex"))


@op("complex.constant", "#value : T*", pure=True)
def _constant(step: OpReader) -> Item:
    parts = step.list_of("value", float)
    if len(parts) != 2 or step.result_element.dtype.kind != "complex":
        raise step.error("it needs two parts, and a complex type")
    return ir.const(complex(*parts), step.result_element.dtype)
