"""The script's scalar types and functions, under TVM's names and under the IR's own."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.script import arithmetic
from einloom.frontends.script.arithmetic import Scalar, apply, primitive
from einloom.ir.records import record
from einloom.ops.formulas.ufuncs import FORMULAS, round_away
from einloom.writers.script.vocabulary import RENAMED

Function = Callable[..., Any]

_ALIASES = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div truncdiv",
    "floordiv": "FloorDiv",
    "mod": "FloorMod floormod",
    "fmod": "Mod truncmod",
    "pow": "power",
    "abs": "fabs",
    "rint": "nearbyint",
    "shl": "shift_left",
    "shr": "shift_right",
    "min": "Min",
    "max": "Max",
    "eq": "EQ",
    "ne": "NE",
    "lt": "LT",
    "le": "LE",
}

# TVM's name for each function that is one of NumPy's formulas.
_UFUNCS = {name: getattr(np, name) for name in ("hypot", "isnan", "isinf", "isfinite")}


@record
class TypeWord:
    """`T.int32`: an annotation, a constant or cast with a value, and without one a new size."""

    type: ir.DType

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.numpy

    def __call__(
        self,
        value: Any = None,
        *,
        low: int | None = 0,
        high: int | None = None,
        hint: int | None = None,
        is_size_var: bool = False,
    ) -> Scalar:
        type = self.type
        if value is None:
            low, high, hint = (None if each is None else int(each) for each in (low, high, hint))
            return Scalar(ir.Var("", type, low if type.is_integer else None, high, hint))
        if isinstance(value, str):  # such as "inf"
            value = complex(value)
        return Scalar(arithmetic.converted(value, type))


def _formula(ufunc: np.ufunc, *values: Any) -> Scalar:
    if len(values) != ufunc.nin:
        raise ir.ArgumentError(f"{ufunc.__name__} takes {ufunc.nin} operands, not {len(values)}")
    return arithmetic.computed(FORMULAS[ufunc], arithmetic.unified(*values, at_least=ir.FLOAT32))


def _round(x: Any) -> Scalar:
    value = arithmetic.expression(x)
    return arithmetic.computed(round_away, [value]) if value.dtype.is_inexact else Scalar(value)


def _limit(dtype: Any, largest: bool) -> Scalar:
    type = ir.dtype(dtype)
    limits: Any = np.finfo(type.numpy) if type.is_inexact else np.iinfo(type.numpy)
    return Scalar(ir.const(limits.max if largest else limits.min, type))


def _cast(value: Any, dtype: Any) -> Scalar:
    return Scalar(arithmetic.converted(value, ir.dtype(dtype)))


def _reinterpret(dtype: Any, value: Any) -> Scalar:
    type, expr = ir.dtype(dtype), arithmetic.expression(value)
    if not expr.dtype.can_view_as(type):
        raise ir.ArgumentError(f"the bits of a {expr.dtype} can't be read as a {type}")
    return Scalar(ir.bitcast(expr, type))


def _extreme(op: str, *values: Any) -> Any:
    return reduce(partial(primitive, op), values)


def _with_dtype(function: Function) -> Function:
    """Older scripts state the type of each call, which the operands decide anyway."""
    return lambda *values, dtype=None: function(*values)


_FUNCTIONS: dict[str, Function] = {
    **{RENAMED.get(op, op): partial(primitive, op) for op in ir.SCALAR_OPS},
    **{name: partial(apply, op) for op, names in _ALIASES.items() for name in names.split()},
    **{name: partial(_formula, ufunc) for name, ufunc in _UFUNCS.items()},
    **{name: partial(_extreme, name) for name in ("min", "max")},
    "GT": lambda a, b: apply("lt", b, a),
    "GE": lambda a, b: apply("le", b, a),
    **dict.fromkeys(("And", "all"), partial(arithmetic.connected, "and")),
    **dict.fromkeys(("Or", "any"), partial(arithmetic.connected, "or")),
    "Not": lambda x: ~_cast(x, "bool"),
    "Select": partial(arithmetic.choice, lazy=False),
    "if_then_else": partial(arithmetic.choice, lazy=True),
    "ceildiv": lambda a, b: apply("floordiv", a + b - 1, b),
    "exp10": lambda x: primitive("pow", 10.0, x),
    "rsqrt": lambda x: 1 / primitive("sqrt", x),
    "sigmoid": lambda x: 1 / (1 + primitive("exp", -x)),
    "round": _round,
    "likely": lambda x: x,
}

MATHS: dict[str, object] = {
    **{name: TypeWord(type) for name, type in ir.ALL_DTYPES.items()},
    **{name: _with_dtype(function) for name, function in _FUNCTIONS.items()},
    "cast": _cast,
    "const": _cast,
    **dict.fromkeys(("Cast", "IntImm", "FloatImm"), lambda dtype, value: _cast(value, dtype)),
    "reinterpret": _reinterpret,
    "min_value": lambda dtype: _limit(dtype, largest=False),
    "max_value": lambda dtype: _limit(dtype, largest=True),
    "infinity": lambda dtype: _cast(math.inf, dtype),
}
