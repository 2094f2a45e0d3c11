"""The activation functions of neural networks, for float32 and float64."""

import math

from einloom.frontends.formulas.special import expit
from einloom.frontends.formulas.ufuncs import like
from einloom.ir import Expr, prim, select


def clip(x: Expr, low: float, high: float) -> Expr:
    """Of integers too."""
    return prim("min", prim("max", x, like(x, low)), like(x, high))


def relu(x: Expr) -> Expr:
    return prim("max", x, like(x, 0))


def leaky_relu(x: Expr, slope: Expr) -> Expr:
    return select(prim("lt", like(x, 0), x), x, prim("mul", x, slope))


def elu(x: Expr) -> Expr:
    return select(prim("lt", like(x, 0), x), x, prim("expm1", x))


def silu(x: Expr) -> Expr:
    return prim("div", x, prim("add", like(x, 1), prim("exp", prim("neg", x))))


def gelu(x: Expr) -> Expr:
    rise = prim("add", like(x, 1), prim("erf", prim("mul", x, like(x, math.sqrt(0.5)))))
    return prim("mul", prim("mul", x, like(x, 0.5)), rise)


def tanh_gelu(x: Expr) -> Expr:
    """The usual approximation, with (1 + tanh(u)) / 2 written as expit(2u), which is cheaper."""
    scale = 2 * math.sqrt(2 / math.pi)
    slope = prim("fma", prim("mul", x, x), like(x, 0.044715 * scale), like(x, scale))
    return prim("mul", x, expit(prim("mul", x, slope)))


def hard_sigmoid(x: Expr) -> Expr:
    return prim("mul", clip(prim("add", x, like(x, 3)), 0, 6), like(x, 1 / 6))


def hard_swish(x: Expr) -> Expr:
    return prim("mul", x, hard_sigmoid(x))
