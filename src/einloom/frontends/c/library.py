"""What the standard headers declare, as far as a kernel needs it. None has to be installed."""

import math
import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from einloom import ir
from einloom.frontends.c.arithmetic import SIZE
from einloom.ir.extremes import skipping_nan
from einloom.ir.formula import Datum, Formula, call, formula
from einloom.ir.records import record
from einloom.ops.formulas.ufuncs import FORMULAS, round_away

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

# The limits that the compiler has too, between double underscores.
_PREDEFINED = re.compile(
    r"(FLT|DBL)_(?!TRUE)\w+|CHAR_BIT|WCHAR_MIN|(?!(U?CHAR|USHRT|UINT|U?LLONG|ULONG|SSIZE)_MAX)\w+_MAX"
)
_CLASSES = ("NAN", "INFINITE", "ZERO", "SUBNORMAL", "NORMAL")


def _limits() -> dict[str, ir.Expr]:
    named = {name.removesuffix("_t").upper(): t for name, t in TYPEDEFS.items() if t.is_integer}
    for name, bits in {"CHAR": 8, "SHRT": 16, "INT": 32, "LONG": 64, "LLONG": 64}.items():
        named |= {name: ir.dtype(f"int{bits}"), f"U{name}": ir.dtype(f"uint{bits}")}
    table: dict[str, ir.Expr] = {"CHAR_BIT": ir.const(8, ir.INT32)}
    for name, type in (named | {"SCHAR": ir.dtype("int8"), "WCHAR": ir.INT32}).items():
        low, high = (ir.const(end, type if type.bits >= 32 else ir.INT32) for end in type.limits)
        table[f"{name}_MAX"] = high
        if type.kind == "int" and name != "SSIZE":
            table[f"{name}_MIN"] = low
    table |= {"FLT_RADIX": ir.const(2, ir.INT32), "FLT_EVAL_METHOD": ir.const(0, ir.INT32)}
    for name, type in (("FLT", ir.FLOAT32), ("DBL", ir.FLOAT64)):
        info = np.finfo(type.numpy)
        reals = {"MIN": info.tiny, "MAX": info.max, "EPSILON": info.eps}
        counts = {
            **{"MANT_DIG": info.nmant + 1, "DIG": info.precision},
            **{"MIN_EXP": info.minexp + 1, "MIN_10_EXP": math.ceil(math.log10(info.tiny))},
            **{"MAX_EXP": info.maxexp, "MAX_10_EXP": math.floor(math.log10(info.max))},
        }
        table |= {f"{name}_{what}": ir.const(value, type) for what, value in reals.items()}
        table |= {f"{name}_{what}": ir.const(value, ir.INT32) for what, value in counts.items()}
        table[f"{name}_TRUE_MIN"] = ir.const(info.smallest_subnormal, type)
    own = {f"__{name}__": x for name, x in table.items() if _PREDEFINED.fullmatch(name)}
    return table | own | {"__LONG_LONG_MAX__": table["LLONG_MAX"]}


def _constants() -> dict[str, ir.Expr]:
    table = _limits()
    pi = math.pi
    doubles = {
        **{"M_PI": pi, "M_PI_2": pi / 2, "M_PI_4": pi / 4, "M_1_PI": 1 / pi, "M_2_PI": 2 / pi},
        **{"M_E": math.e, "M_LOG2E": math.log2(math.e), "M_LOG10E": math.log10(math.e)},
        **{"M_LN2": math.log(2), "M_LN10": math.log(10), "M_2_SQRTPI": 2 / math.sqrt(pi)},
        **{"M_SQRT2": math.sqrt(2), "M_SQRT1_2": math.sqrt(0.5), "HUGE_VAL": math.inf},
    }
    singles = {"INFINITY": math.inf, "HUGE_VALF": math.inf, "NAN": math.nan}
    whole = {"true": 1, "false": 0, "NULL": 0, "RAND_MAX": 2**31 - 1}
    whole |= {"EXIT_SUCCESS": 0, "EXIT_FAILURE": 1, "MATH_ERRNO": 1, "MATH_ERREXCEPT": 2}
    whole |= {f"FP_{name}": number for number, name in enumerate(_CLASSES)}
    whole |= dict.fromkeys(("FP_ILOGB0", "FP_ILOGBNAN"), -(2**31))
    for values, type in ((doubles, ir.FLOAT64), (singles, ir.FLOAT32), (whole, ir.INT32)):
        table |= {name: ir.const(value, type) for name, value in values.items()}
    return table


CONSTANTS = _constants()


@record
class HeaderFunction:
    arity: int
    type: ir.DType | None  # what its arguments are converted to; None takes any floating type
    formula: Formula | None  # None for one that is left to the C library


def _power(base: Datum, exponent: Datum) -> Datum:
    """The IR's power of a half is a square root, which differs at -0 and at minus infinity."""
    if exponent.constant == 2:
        return base * base
    if exponent.constant in (None, 0.5):
        differs = exponent.eq(0.5) & (base.eq(0) | base.eq(-math.inf))
        base = differs.where(abs(base), base)
    return call("pow", base, exponent)


def _scaled(x: Datum, exponent: Datum) -> Datum:
    """In three steps that are each in range. Only the last can round."""
    info, rest = np.finfo(x.dtype.numpy), call("trunc", exponent)
    highest, lowest = info.maxexp - 1, info.minexp
    for _ in range(2):
        down = (rest < lowest).where(lowest + info.nmant + 1, x.like(0))
        step = (rest > highest).where(highest, down)
        x, rest = x * call("exp2", step), rest - step
    return x * call("exp2", rest.clip(lowest, highest))


def _infinite_sign(x: Datum) -> Datum:
    return x.eq(math.inf).astype(ir.INT32) - x.eq(-math.inf).astype(ir.INT32)


def _is_normal(x: Datum) -> Datum:
    return (abs(x) >= float(np.finfo(x.dtype.numpy).tiny)) & (abs(x) < math.inf)


def _class_of(x: Datum) -> Datum:
    tests = (x.is_nan, abs(x).eq(math.inf), x.eq(0), abs(x) < float(np.finfo(x.dtype.numpy).tiny))
    number = Datum(ir.const(len(tests), ir.INT32))
    for position, test in reversed(list(enumerate(tests))):
        number = test.where(position, number)
    return number


def _routines() -> dict[str, HeaderFunction]:
    same = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh
        cosh tanh asinh acosh atanh erf fmod copysign fma floor ceil trunc rint"""
    ops = {name: name for name in same.split()}
    ops |= {"fabs": "abs", "nearbyint": "rint"}
    maths: dict[str, tuple[int, Formula | None]] = {
        **{name: (ir.SCALAR_OPS[op].arity, partial(ir.prim, op)) for name, op in ops.items()},
        "pow": (2, formula(_power)),
        "fmax": (2, partial(skipping_nan, "max")),
        "fmin": (2, partial(skipping_nan, "min")),
        "round": (1, round_away),
        **dict.fromkeys(("lround", "llround"), (1, lambda x: ir.cast(round_away(x), ir.INT64))),
        **dict.fromkeys(("lrint", "llrint"), (1, lambda x: ir.cast(ir.prim("rint", x), ir.INT64))),
        **dict.fromkeys(("ldexp", "scalbn"), (2, formula(_scaled))),
        **dict.fromkeys(("erfc", "tgamma", "lgamma", "logb"), (1, None)),
        **dict.fromkeys(("hypot", "fdim", "remainder", "nextafter"), (2, None)),
    }
    return {
        **{name: HeaderFunction(arity, ir.FLOAT64, how) for name, (arity, how) in maths.items()},
        **{
            f"{name}f": HeaderFunction(arity, ir.FLOAT32, how)
            for name, (arity, how) in maths.items()
        },
        "abs": HeaderFunction(1, ir.INT32, partial(ir.prim, "abs")),
        **dict.fromkeys(("labs", "llabs"), HeaderFunction(1, ir.INT64, partial(ir.prim, "abs"))),
        **{
            test.__name__: HeaderFunction(1, None, FORMULAS[test])
            for test in (np.isnan, np.isfinite, np.signbit)
        },
        "isinf": HeaderFunction(1, None, formula(_infinite_sign)),
        "fpclassify": HeaderFunction(1, None, formula(_class_of)),
        "isnormal": HeaderFunction(1, None, formula(_is_normal)),
    }


ROUTINES = _routines()
GENERIC = "__generic_"  # what `tgmath.h` puts before a routine's name


def for_types(generic: str, types: Sequence[object]) -> str:
    """The routine that a generic one stands for, given the types of its arguments."""
    name = generic.removeprefix(GENERIC)
    reals = types[:1] if name in ("ldexp", "scalbn") else types
    return name + "f" * all(type is ir.FLOAT32 for type in reals)
