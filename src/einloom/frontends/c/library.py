"""What the standard headers declare, as far as a kernel needs it. None has to be installed."""

import math
import re
from dataclasses import dataclass
from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.c.arithmetic import SIZE
from einloom.frontends.formulas.ufuncs import FORMULAS, round_away, skipping_nan
from einloom.ir.formula import Formula

_FIXED_WIDTHS = {name: type for name, type in ir.DTYPES.items() if type.is_integer}

TYPEDEFS = {
    "bool": ir.BOOL,
    **{f"{name}_t": type for name, type in _FIXED_WIDTHS.items()},
    **{name.replace("int", "int_least") + "_t": type for name, type in _FIXED_WIDTHS.items()},
    **{
        name.replace("int", "int_fast") + "_t": ir.dtype(re.sub("16|32", "64", name))
        for name in _FIXED_WIDTHS
    },
    **dict.fromkeys(("size_t", "uintptr_t", "uintmax_t"), SIZE),
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t", "intmax_t"), ir.INT64),
}


def _constants() -> dict[str, ir.Expr]:
    integers = {name.upper(): type for name, type in _FIXED_WIDTHS.items()} | {"SIZE": SIZE}
    for name, bits in {"CHAR": 8, "SHRT": 16, "INT": 32, "LONG": 64, "LLONG": 64}.items():
        integers |= {name: ir.dtype(f"int{bits}"), f"U{name}": ir.dtype(f"uint{bits}")}
    table: dict[str, ir.Expr] = {}
    for name, type in (integers | {"SCHAR": ir.dtype("int8")}).items():
        for end, value in zip(("MIN", "MAX"), type.limits, strict=True):
            table[f"{name}_{end}"] = ir.const(value, type if type.bits >= 32 else ir.INT32)
    for name, type in (("FLT", ir.FLOAT32), ("DBL", ir.FLOAT64)):
        info = np.finfo(type.numpy)
        for end, bound in (("MIN", info.tiny), ("MAX", info.max), ("EPSILON", info.eps)):
            table[f"{name}_{end}"] = ir.const(bound, type)
    pi = math.pi
    doubles = {
        **{"M_PI": pi, "M_PI_2": pi / 2, "M_PI_4": pi / 4, "M_1_PI": 1 / pi, "M_2_PI": 2 / pi},
        **{"M_E": math.e, "M_LOG2E": math.log2(math.e), "M_LOG10E": math.log10(math.e)},
        **{"M_LN2": math.log(2), "M_LN10": math.log(10), "M_2_SQRTPI": 2 / math.sqrt(pi)},
        **{"M_SQRT2": math.sqrt(2), "M_SQRT1_2": math.sqrt(0.5), "HUGE_VAL": math.inf},
    }
    singles = {"INFINITY": math.inf, "HUGE_VALF": math.inf, "NAN": math.nan}
    whole = {"true": 1, "false": 0, "NULL": 0, "CHAR_BIT": 8}
    for values, type in ((doubles, ir.FLOAT64), (singles, ir.FLOAT32), (whole, ir.INT32)):
        table |= {name: ir.const(value, type) for name, value in values.items()}
    return table


CONSTANTS = _constants()


@dataclass(frozen=True)
class Routine:
    arity: int
    type: ir.DType | None  # what its arguments are converted to; None takes any floating type
    formula: Formula | None  # None for one that is left to the C library


def _power(base: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    squares = exponent is ir.const(2, base.dtype)
    return ir.prim("mul", base, base) if squares else ir.prim("pow", base, exponent)


def _scaled(x: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    """In two steps, as the power of two may be out of range where the product is not."""
    half = ir.prim("trunc", ir.prim("mul", exponent, ir.const(0.5, x.dtype)))
    first, second = (ir.prim("exp2", part) for part in (half, ir.prim("sub", exponent, half)))
    is_zero = ir.prim("eq", x, ir.const(0, x.dtype))
    return ir.select(is_zero, x, ir.prim("mul", ir.prim("mul", x, first), second))


def _routines() -> dict[str, Routine]:
    same = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh
        cosh tanh asinh acosh atanh erf fmod copysign fma floor ceil trunc rint"""
    ops = {name: name for name in same.split()}
    ops |= {"fabs": "abs", "nearbyint": "rint"}
    maths: dict[str, tuple[int, Formula | None]] = {
        **{name: (ir.SCALAR_OPS[op].arity, partial(ir.prim, op)) for name, op in ops.items()},
        "pow": (2, _power),
        "fmax": (2, partial(skipping_nan, "max")),
        "fmin": (2, partial(skipping_nan, "min")),
        "round": (1, round_away),
        **dict.fromkeys(("lround", "llround"), (1, lambda x: ir.cast(round_away(x), ir.INT64))),
        **dict.fromkeys(("lrint", "llrint"), (1, lambda x: ir.cast(ir.prim("rint", x), ir.INT64))),
        **dict.fromkeys(("ldexp", "scalbn"), (2, _scaled)),
        **dict.fromkeys(("erfc", "tgamma", "lgamma", "logb"), (1, None)),
        **dict.fromkeys(("hypot", "fdim", "remainder", "nextafter"), (2, None)),
    }
    return {
        **{name: Routine(arity, ir.FLOAT64, how) for name, (arity, how) in maths.items()},
        **{f"{name}f": Routine(arity, ir.FLOAT32, how) for name, (arity, how) in maths.items()},
        "abs": Routine(1, ir.INT32, partial(ir.prim, "abs")),
        **dict.fromkeys(("labs", "llabs"), Routine(1, ir.INT64, partial(ir.prim, "abs"))),
        **{
            test.__name__: Routine(1, None, FORMULAS[test])
            for test in (np.isnan, np.isinf, np.isfinite)
        },
    }


ROUTINES = _routines()
