"""The `math` and `complex` dialects."""

from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.linalg.named import NAMED
from einloom.frontends.mlir.dialects.scalars import Formula, apply, check_alike, elementwise
from einloom.frontends.mlir.step import Item, Step
from einloom.frontends.mlir.table import op
from einloom.frontends.numpy.ops.formulas import FORMULAS, power
from einloom.ir import prim


def _named(name: str) -> Formula:
    return lambda x: NAMED[name].formula(x, x)


def _count_bits(x: ir.Expr) -> ir.Expr:
    return ir.cast(prim("popcount", ir.cast(x, ir.DTYPES[f"uint{x.dtype.bits}"])), x.dtype)


_LIKE_NUMPY = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "sin", "cos", "tan", "tanh")},
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan")},
    **{"absf": "fabs", "abs": "fabs", "roundeven": "rint"},
}
for _name, _ufunc in _LIKE_NUMPY.items():
    elementwise(f"math.{_name}", 1, "f", FORMULAS[getattr(np, _ufunc)])
for _name in ("isnan", "isinf", "isfinite"):
    elementwise(f"math.{_name}", 1, "f", FORMULAS[getattr(np, _name)], result="=mask")
for _name in ("rsqrt", "round"):
    elementwise(f"math.{_name}", 1, "f", _named(_name))
elementwise("math.erf", 1, "f", partial(prim, "erf"))
elementwise("math.absi", 1, "i", partial(prim, "abs"))
elementwise("math.ctpop", 1, "iu", _count_bits)
elementwise("math.atan2", 2, "f", partial(prim, "atan2"))
elementwise("math.copysign", 2, "f", partial(prim, "copysign"), "first")
elementwise("math.powf", 2, "f", power)
elementwise("math.ipowi", 2, "i", partial(prim, "pow"))
elementwise("math.fma", 3, "f", partial(prim, "fma"))


@op("math.fpowi", "%x , %n : T(x) =same , T(n)", pure=True)
def _integer_power(step: Step) -> Item:
    check_alike(step, step.op.names("x"), "f")
    check_alike(step, step.op.names("n"), "i")
    wide = ir.FLOAT64 if step.result_element.dtype is ir.FLOAT64 else ir.FLOAT32
    return apply(step, lambda x, n: ir.cast(power(ir.cast(x, wide), ir.cast(n, wide)), x.dtype))


def _sinh(x: ir.Expr) -> ir.Expr:
    """Two plain exponentials would cancel near zero."""
    gap = prim("sub", FORMULAS[np.expm1](x), FORMULAS[np.expm1](prim("neg", x)))
    return prim("mul", gap, ir.const(0.5, x.dtype))


def _cosh(x: ir.Expr) -> ir.Expr:
    total = prim("add", prim("exp", x), prim("exp", prim("neg", x)))
    return prim("mul", total, ir.const(0.5, x.dtype))


def _cube_root(x: ir.Expr) -> ir.Expr:
    root = prim("pow", ir.cast(prim("abs", x), ir.FLOAT64), ir.const(1 / 3, ir.FLOAT64))
    return prim("copysign", ir.cast(root, x.dtype), x)


def _sine(z: ir.Expr) -> ir.Expr:
    x, y = prim("real", z), prim("imag", z)
    return prim(
        "complex", prim("mul", prim("sin", x), _cosh(y)), prim("mul", prim("cos", x), _sinh(y))
    )


def _cosine(z: ir.Expr) -> ir.Expr:
    x, y = prim("real", z), prim("neg", prim("imag", z))
    return prim(
        "complex", prim("mul", prim("cos", x), _cosh(y)), prim("mul", prim("sin", x), _sinh(y))
    )


for _name, _formula in {"sinh": _sinh, "cosh": _cosh, "cbrt": _cube_root}.items():
    elementwise(f"math.{_name}", 1, "f", _formula)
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
elementwise("complex.expm1", 1, "c", FORMULAS[np.expm1])
elementwise("complex.log1p", 1, "c", FORMULAS[np.log1p])
elementwise("complex.sign", 1, "c", FORMULAS[np.sign])
elementwise("complex.sin", 1, "c", _sine)
elementwise("complex.cos", 1, "c", _cosine)
elementwise("complex.tan", 1, "c", lambda z: prim("div", _sine(z), _cosine(z)))
elementwise(
    "complex.angle",
    1,
    "c",
    lambda z: prim("atan2", prim("imag", z), prim("real", z)),
    result="=part",
)


@op("complex.create", "%re , %im : T*", pure=True)
def _create(step: Step) -> Item:
    dtype = step.result_element.dtype
    if dtype.kind != "complex":
        raise step.error(f"it gives a complex number, not {step.op.types[0]}")
    for part in ("re", "im"):
        step.scalar(part, dtype.real)
    return apply(step, partial(prim, "complex"))


@op("complex.constant", "#value : T*", pure=True)
def _constant(step: Step) -> Item:
    parts = step.list_of("value", float)
    if len(parts) != 2 or step.result_element.dtype.kind != "complex":
        raise step.error("it needs two parts, and a complex type")
    return ir.const(complex(*parts), step.result_element.dtype)
