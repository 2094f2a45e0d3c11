"""The activation functions of neural networks, for float32 and float64."""

import math

from einloom.ir import FLOAT32
from einloom.ir.formula import Datum, call, formula, polynomial

# The logarithm of the normal distribution's tail beyond x, to 2e-8 in the tail itself. It keeps
# falling as x grows.
_LOG_TAIL = (
    -0.693147123,
    -0.79788655,
    -0.318288386,
    -0.0364224054,
    0.00495098718,
    -0.000140340126,
    -0.000109020017,
    2.28521712e-05,
    -1.57754903e-06,
)
# That tail over the density, as a polynomial in 1 / (1 + 0.2316419 x), to 7.5e-8 in the tail:
# Abramowitz and Stegun's 26.2.17.
_MILLS_RATIO = (0, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429)

clip = formula(Datum.clip)


@formula
def relu(x: Datum) -> Datum:
    return call("max", x, 0)


@formula
def leaky_relu(x: Datum, slope: Datum) -> Datum:
    return (x > 0).where(x, x * slope)


@formula
def elu(x: Datum) -> Datum:
    return (x > 0).where(x, call("expm1", x))


@formula
def silu(x: Datum) -> Datum:
    return x / (1 + call("exp", -x))


@formula
def gelu(x: Datum) -> Datum:
    if x.dtype is not FLOAT32:
        return x * 0.5 * (1 + call("erf", x * math.sqrt(0.5)))
    # Only the absolute error of 1 + erf counts, so one branch of erf's two will do.
    tail = call("exp", polynomial(abs(x), _LOG_TAIL))
    return x * (x < 0).where(tail, 1 - tail)


@formula
def gelu_slope(x: Datum) -> Datum:
    density = call("exp", x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    if x.dtype is not FLOAT32:
        return 0.5 * (1 + call("erf", x * math.sqrt(0.5))) + x * density
    ratio = polynomial(1 / call("muladd", abs(x), 0.2316419, 1), _MILLS_RATIO)
    below = density * (ratio - abs(x))
    return (x < 0).where(below, 1 - below)


@formula
def tanh_gelu_slope(x: Datum) -> Datum:
    scale, square = 2 * math.sqrt(2 / math.pi), x * x
    gate = 1 / (1 + call("exp", -(x * call("muladd", square, 0.044715 * scale, scale))))
    return gate + x * gate * (1 - gate) * call("muladd", square, 3 * 0.044715 * scale, scale)


@formula
def tanh_gelu(x: Datum) -> Datum:
    """The usual approximation, with (1 + tanh(u)) / 2 written as expit(2u), which is cheaper."""
    scale = 2 * math.sqrt(2 / math.pi)
    slope = call("muladd", x * x, 0.044715 * scale, scale)
    return x * (1 / (1 + call("exp", -(x * slope))))


def _ramp(x: Datum) -> Datum:
    return (x + 3).clip(0, 6) * (1 / 6)


hard_sigmoid = formula(_ramp)
hard_swish = formula(lambda x: x * _ramp(x))
