"""Arithmetic, comparisons and activations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.torch.graph import Graph, Number, Operand, typed, widened
from einloom.frontends.torch.nodes import Unsupported
from einloom.frontends.torch.table import implements
from einloom.ir import Expr, prim, select
from einloom.ir.formula import Datum, Formula, call, formula
from einloom.ops.formulas import activations
from einloom.ops.formulas.special import SPECIAL_FORMULAS, expit
from einloom.ops.formulas.ufuncs import FORMULAS, PAIRED_FORMULAS, like, power, rsqrt
from einloom.ops.values import Value


def arithmetic(function: Formula, graph: Graph, *operands: Operand) -> Value:
    """The operands take the result's type, but for 16-bit floats a number keeps 32 bits."""
    dtype = graph.dtype
    values = [widened(typed(x, dtype.working if _is_number(x) else dtype)) for x in operands]
    return graph.map(lambda *elements: ir.cast(function(*elements), dtype), *values)


def _is_number(operand: Operand) -> bool:
    return not isinstance(operand, Value) or not operand.rank


def _narrowed(graph: Graph, *operands: Operand) -> list[Value]:
    """For the operators in which PyTorch rounds even a number to 16 bits."""
    return [typed(operand, graph.dtype) for operand in operands]


def _as_given(function: Formula, graph: Graph, *operands: Value) -> Value:
    return graph.map(function, *map(widened, operands))


def _comparison(function: Formula, graph: Graph, a: Value, b: Operand) -> Value:
    common = graph.promoted()
    return graph.map(function, widened(typed(a, common)), widened(typed(b, common)))


def _enter(row: Callable[..., Value], names: str) -> None:
    """`ours=theirs` is for an operator that NumPy has another name for."""
    for entry in names.split():
        name, _, ufunc = entry.partition("=")
        implements(name)(partial(row, FORMULAS[getattr(np, ufunc or name)]))


_enter(
    arithmetic,
    """mul=multiply true_divide=divide square neg=negative reciprocal sqrt exp exp2 expm1 log log2
    log10 log1p sin cos tan asin=arcsin acos=arccos atan=arctan atan2=arctan2 sinh cosh tanh
    asinh=arcsinh acosh=arccosh atanh=arctanh floor ceil trunc maximum minimum fmax fmin
    max.other=maximum min.other=minimum clamp_min=maximum clamp_max=minimum copysign hypot gcd lcm
    bitwise_and bitwise_or bitwise_xor bitwise_not=invert bitwise_left_shift=left_shift
    bitwise_right_shift=right_shift __lshift__=left_shift __rshift__=right_shift _conj=conjugate
    conj_physical=conjugate _conj_physical=conjugate _neg_view=negative""",
)
_enter(_as_given, "abs=absolute isnan isinf logical_and logical_or logical_xor logical_not")
_enter(_comparison, "eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal")


@formula
def _sign(x: Datum) -> Datum:
    """Of NaN it is zero."""
    return (x > 0).where(1, (x < 0).where(-1, x.like(0)))


@formula
def _elu(x: Datum, alpha: Datum, scale: Datum, input_scale: Datum) -> Datum:
    return (x > 0).where(x * scale, call("expm1", x * input_scale) * (alpha * scale))


_clamp = formula(Datum.clip)


def _with_defaults(
    function: Formula, defaults: tuple[float, ...], graph: Graph, *args: Any
) -> Value:
    return arithmetic(function, graph, *args, *defaults[len(args) - 1 :])


for _name, _formula in {
    "erf": SPECIAL_FORMULAS["erf"],
    "erfc": SPECIAL_FORMULAS["erfc"],
    "hardsigmoid": activations.hard_sigmoid,
    "hardswish": activations.hard_swish,
    "relu": activations.relu,
    "rsqrt": rsqrt,
    "sigmoid": expit,
    "sign": _sign,
    "silu": activations.silu,
}.items():
    implements(_name)(partial(arithmetic, _formula))
implements("elu")(partial(_with_defaults, _elu, (1, 1, 1)))
implements("hardtanh")(partial(_with_defaults, _clamp, (-1, 1)))
implements("leaky_relu")(partial(_with_defaults, activations.leaky_relu, (0.01,)))


@implements("gelu")
def _gelu(graph: Graph, x: Value, approximate: str = "none") -> Value:
    return arithmetic(
        activations.gelu if approximate == "none" else activations.tanh_gelu, graph, x
    )


@implements("gelu_backward")
def _gelu_gradient(graph: Graph, gradient: Value, x: Value, approximate: str = "none") -> Value:
    slope = activations.gelu_slope if approximate == "none" else activations.tanh_gelu_slope
    return arithmetic(lambda g, a: prim("mul", g, slope(a)), graph, gradient, x)


def _sum(op: str, graph: Graph, a: Operand, b: Operand, alpha: Number = 1) -> Value:
    a, b = _narrowed(graph, a, b)
    if alpha == 1:
        return arithmetic(partial(prim, op), graph, a, b)

    def scaled(x: Expr, y: Expr, z: Expr) -> Expr:
        if x.dtype.kind == "float":  # PyTorch doesn't round the product, so it can't overflow
            return prim("fma", y, z if op == "add" else prim("neg", z), x)
        return prim(op, x, prim("mul", y, z))

    return arithmetic(scaled, graph, a, b, *_narrowed(graph, alpha))


implements("add")(partial(_sum, "add"))
implements("sub")(partial(_sum, "sub"))
implements("rsub")(lambda graph, a, b, alpha=1: _sum("sub", graph, b, a, alpha))


def _scaled_first(op: str, graph: Graph, x: Value, a: Value, b: Value, value: Number = 1) -> Value:
    def combined(x: Expr, a: Expr, b: Expr, scale: Expr) -> Expr:
        return prim("add", x, prim(op, prim("mul", scale, a), b))

    return arithmetic(combined, graph, x, a, b, value)


implements("addcmul")(partial(_scaled_first, "mul"))
implements("addcdiv")(partial(_scaled_first, "div"))


@implements("prims::fma")
def _multiply_add(graph: Graph, *operands: Operand) -> Value:
    """Dynamo spells an optimiser's `addcmul_` with it. In eager mode it rounds twice."""
    return arithmetic(lambda a, b, c: prim("add", prim("mul", a, b), c), graph, *operands)


def _dividing(function: Formula, graph: Graph, a: Operand, b: Operand) -> Value:
    if graph.dtype.is_inexact:
        return arithmetic(function, graph, a, b)
    failure = ir.Failure(ir.ArgumentError, "an integer is divided by zero", graph.location())
    return arithmetic(
        lambda x, y: ir.provided(prim("ne", y, like(y, 0)), function(x, y), failure), graph, a, b
    )


@implements("div")
def _divide(graph: Graph, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "trunc" and graph.dtype.is_inexact:
        if _is_number(b):  # then the quotient isn't rounded to 16 bits first
            return arithmetic(lambda x, y: prim("trunc", prim("div", x, y)), graph, a, b)
        quotient = arithmetic(partial(prim, "div"), graph, a, b)
        return arithmetic(partial(prim, "trunc"), graph, quotient)
    return _dividing(partial(prim, "floordiv" if rounding_mode == "floor" else "div"), graph, a, b)


def _remainder(op: str, graph: Graph, a: Operand, b: Operand) -> Value:
    return _dividing(partial(prim, op), graph, *_narrowed(graph, a, b))


implements("floor_divide")(partial(_dividing, partial(prim, "floordiv")))
implements("remainder")(partial(_remainder, "mod"))
implements("fmod")(partial(_remainder, "fmod"))


def _power(base: Expr, exponent: Expr) -> Expr:
    known = exponent.value if isinstance(exponent, ir.Const) else None
    if base.dtype.is_inexact:
        if known in (-0.5, -2):
            return prim("div", like(base, 1), power(base, prim("neg", exponent)))
        return power(base, exponent)
    if base.dtype.kind == "bool":
        return prim("or", base, prim("not", exponent))
    # A negative power of an integer is zero, but for those of 1 and -1.
    negative = prim("lt", exponent, like(base, 0))
    result = power(base, select(negative, prim("and", exponent, like(base, 1)), exponent))
    vanishes = ir.all_of([negative, prim("ne", prim("abs", base), like(base, 1))])
    return select(vanishes, like(base, 0), result)


@formula
def _tensor_power(base: Datum, exponent: Datum) -> Datum:
    """The IR takes a known half for a square root, which differs at -0 and at minus infinity."""
    is_special = exponent.eq(0.5) & (base.eq(0) | base.eq(-math.inf))
    return call("pow", is_special.where(abs(base), base), exponent)


@implements("pow")
def _pow(graph: Graph, base: Operand, exponent: Operand) -> Value:
    function = (
        _tensor_power if isinstance(exponent, Value) and graph.dtype.kind == "float" else _power
    )
    return arithmetic(function, graph, *_narrowed(graph, base, exponent))


@formula
def _rounded(x: Datum, decimals: int) -> Datum:
    unit = 10.0 ** abs(decimals)
    return call("rint", x * unit) / unit if decimals > 0 else call("rint", x / unit) * unit


@implements("round")
def _round(graph: Graph, x: Value, decimals: int = 0) -> Value:
    rounded = (lambda a: _rounded(a, decimals)) if decimals else FORMULAS[np.rint]
    return arithmetic(rounded, graph, x) if x.dtype.is_inexact else x


@implements("clamp")
def _clamped(
    graph: Graph, x: Value, min: Operand | None = None, max: Operand | None = None
) -> Value:
    if min is not None and max is not None:
        return arithmetic(_clamp, graph, x, min, max)
    limit = max if min is None else min
    assert limit is not None
    return arithmetic(partial(prim, "min" if min is None else "max"), graph, x, limit)


@implements("where.self")
def _where(graph: Graph, condition: Value, a: Operand, b: Operand) -> Value:
    return graph.map(select, condition.cast(ir.BOOL), typed(a, graph.dtype), typed(b, graph.dtype))


implements("masked_fill")(lambda graph, x, mask, value: _where(graph, mask, value, x))
implements("signbit")(lambda graph, x: graph.map(FORMULAS[np.signbit], x.cast(ir.FLOAT64)))
implements("complex")(partial(_as_given, partial(prim, "complex")))


@formula
def _angle(x: Datum) -> Datum:
    if x.dtype.kind == "complex":
        return call("atan2", call("imag", x), call("real", x))
    return (x < 0).where(math.pi, x.is_nan.where(x, 0))


@formula
def _polar(length: Datum, angle: Datum) -> Datum:
    return call("complex", length * call("cos", angle), length * call("sin", angle))


implements("angle")(
    lambda graph, x: _as_given(_angle, graph, x if x.dtype.is_inexact else x.cast(graph.dtype))
)
implements("polar")(partial(_as_given, _polar))


@implements("nextafter")
def _next_after(graph: Graph, x: Value, towards: Value) -> Value:
    if graph.dtype is ir.BFLOAT16:
        raise Unsupported("of bfloat16")
    return graph.map(FORMULAS[np.nextafter], x.cast(graph.dtype), towards.cast(graph.dtype))


@implements("ldexp")
def _ldexp(graph: Graph, x: Value, exponent: Value) -> Value:
    if x.dtype.kind == "float" and exponent.dtype.is_integer:  # the power alone may overflow
        return graph.map(FORMULAS[np.ldexp], widened(x), exponent.cast(ir.INT64))
    return arithmetic(lambda a, n: prim("mul", a, prim("exp2", n)), graph, x, exponent)


implements("frexp")(lambda graph, x: [_as_given(f, graph, x) for f in PAIRED_FORMULAS[np.frexp]])
