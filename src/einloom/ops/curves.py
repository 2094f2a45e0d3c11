"""LiteRT's curves, as tables of every input. On int16, lines join a few hundred samples."""

import math
from collections.abc import Callable

import numpy as np

from einloom import ir
from einloom.ir import prim
from einloom.ir.constant_folding import evaluate
from einloom.ops import fixed_point
from einloom.ops.fixed_point import Multiplier, every_short, round_away
from einloom.ops.formulas.ufuncs import like

Curve = Callable[[np.ndarray], np.ndarray]


def sampled(
    curve: Curve, scale: float, zero: int, output_scale: float, real: type = np.float64
) -> np.ndarray:
    """From 513 samples, worked out in `real`. Each takes on half the error at the next midpoint."""
    low, high = (real(scale) * real(end - zero) for end in (-32768, 32767))
    span = real(output_scale) * real(32767) - real(output_scale) * real(-32768)
    step, gain = (high - low) / real(512), real(65536) / span
    places = low + np.arange(513).astype(real) * step
    exact, halfway, last = (
        curve(np.asarray(x, np.float64)).astype(real) * gain
        for x in (places, places + step / 2, high)
    )
    starts = round_away(exact[:-1])
    error = round_away((exact[1:] + starts.astype(real)) / 2) - round_away(halfway[:-1])
    samples = np.append(starts - round_away(error / 2), round_away(last))
    samples = np.nan_to_num(samples, nan=-32768).clip(-32768, 32767).astype(np.int64)
    place, rest = np.divmod(every_short() + 32768, 128)
    slopes = np.diff(samples).astype(np.int16)
    return np.asarray((samples[place] + (slopes[place] * rest + 64 >> 7)).astype(np.int16))


def logistic(scale: float) -> np.ndarray:
    x, upper = _upper_logistic(scale, 9, 0x7FFF << 10)
    return np.asarray(np.where(x < 0, (1 << 25) - upper - 1, upper) + (1 << 9) >> 10, np.int16)


def tanh(scale: float) -> np.ndarray:
    x, upper = _upper_logistic(scale, 8, 0xFFFF << 8)
    size = upper - (1 << 23)
    return np.asarray(np.where(x < 0, -size - 1, size) + (1 << 7) >> 8, np.int16)


def _upper_logistic(scale: float, bits: int, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Each input in units of 2**-12 / 3, and the curve at its size, with samples `bits` apart."""
    factor = scale * 3 * 4096
    right = min(max(math.floor(math.log2(32767 / factor)), 0), 31)
    x = every_short() * min(int(factor * 2**right), 1 << 31) + (1 << right >> 1) >> right
    curve = 65536 / (1 + np.exp(np.arange(513) / -48))
    starts, halfway, ends = curve[:-1:2], curve[1::2], curve[2::2]
    samples = np.rint(starts + (halfway - (starts + ends) / 2) / 2).astype(np.int64)
    samples[-1] = 0xFFFF
    place, rest = np.divmod(abs(x), 1 << bits)
    at = np.minimum(place, 254)
    return x, np.where(place > at, top, (samples[at] << bits) + rest * np.diff(samples)[at])


def hard_swish(x: np.ndarray, scale: np.float32, output_scale: np.float32) -> np.ndarray:
    """Of bytes less their zero point. LiteRT computes it in 16-bit fractions."""

    def short(factor: np.float32) -> tuple[int, int]:
        fraction, exponent = Multiplier.of(factor)
        return min((int(fraction) + (1 << 15)) >> 16, 0x7FFF), int(exponent)

    fine, x = scale / np.float32(128), x << 7
    fraction, exponent = short(fine / output_scale)
    if exponent > 0:
        raise ir.ParseError("the scales of its input and its output are too far apart")
    gate_fraction, gate_exponent = short(fine / np.float32(3 / 32768))
    gate = (x << max(gate_exponent - 1, 0)).clip(-32768, 32767)
    gate = fixed_point.multiply_arrays(gate, gate_fraction, 15) << (gate_exponent > 0)
    gate = fixed_point.shift_array(gate.clip(-32768, 32767), max(-gate_exponent, 0))
    product = ((gate + (1 << 15)) >> 1) * fixed_point.multiply_arrays(x, fraction, 15)
    return fixed_point.shift_array(np.sign(product) * (np.abs(product) >> 15), -exponent)


def inverse_root(x: np.ndarray, scale: np.float32, output_scale: np.float32) -> np.ndarray:
    """By way of each code's inverse root, with 20 bits after the point."""
    code = ir.Var("code", ir.INT32)
    fraction, right = fixed_point.inverse_root(code)
    root = fixed_point.scaled(
        like(code, 1), fraction, prim("sub", like(code, 20), right), like(code, 0)
    )
    roots = np.array([evaluate(root, {code: max(number, 1)}) for number in x.tolist()])
    factor = Multiplier.of(1 / (np.sqrt(scale) * output_scale))
    return np.where(x > 0, factor._replace(exponent=factor.exponent - 20).times(roots), 255)
