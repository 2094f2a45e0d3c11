"""Conversions to and from float16 and bfloat16, in terms of integers and float32."""

from einloom import ir
from einloom.ir.formula import Datum, call

_SHORT, _WORD = ir.dtype("uint16"), ir.dtype("uint32")
_EXTRA_BITS, _EXTRA_BIAS = 13, 112  # of float32's mantissa and exponent, over float16's
_INFINITY, _NAN = 0x7C00, 0x7E00  # in float16


def converted(cast: ir.Cast, has_float16: bool) -> ir.Expr:
    """With `has_float16`, the CPU converts between that type and float32."""
    value, result = Datum(cast.value), cast.type
    if cast.bitwise or not (value.dtype.is_half or result.is_half):
        return cast
    if value.dtype is ir.BFLOAT16:
        value = (value.view(_SHORT).astype(_WORD) << 16).view(ir.FLOAT32)
    elif value.dtype is ir.FLOAT16:
        value = value.astype(ir.FLOAT32) if has_float16 else _from_float16(value)
    if not result.is_half:
        return value.astype(result).expr
    single = _rounded_to_odd(value) if value.dtype is ir.FLOAT64 else value.astype(ir.FLOAT32)
    if result is ir.FLOAT16 and has_float16:
        return single.astype(result).expr
    bits = _to_float16(single) if result is ir.FLOAT16 else _to_bfloat16(single)
    return bits.astype(_SHORT).view(result).expr


def _rounded_to_odd(double: Datum) -> Datum:
    """A float32 that rounds to the same narrower number as `double` does."""
    single = double.astype(ir.FLOAT32)
    exact, rounded = abs(double), abs(single.astype(ir.FLOAT64))
    odd = (single.view(_WORD) - (rounded > exact).astype(_WORD)) | 1
    return ((rounded < exact) | (rounded > exact)).where(odd.view(ir.FLOAT32), single)


def _without_last(count: int, bits: Datum) -> Datum:
    """Rounds to the nearest, and a tie to the even one."""
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _to_bfloat16(x: Datum) -> Datum:
    bits = x.view(_WORD)
    return x.is_nan.where((bits >> 16) | 0x40, _without_last(16, bits))


def _to_float16(x: Datum) -> Datum:
    size = abs(x)
    normal = _without_last(_EXTRA_BITS, size.view(_WORD) - (_EXTRA_BIAS << 23))
    # The last place of one half is that of float16's denormals, so this sum rounds as they do.
    denormal = (size + 0.5).view(_WORD) & 0x7FF
    finite = (size < 2.0**-14).where(denormal, call("min", normal, _INFINITY))
    return x.is_nan.where(_NAN, finite) | (x.view(_WORD) >> 16) & 0x8000


def _from_float16(x: Datum) -> Datum:
    bits = x.view(_SHORT).astype(_WORD)
    size = bits & 0x7FFF
    shifted = (size << _EXTRA_BITS) | (bits & 0x8000) << 16
    special = (shifted | 0xFF << 23).view(ir.FLOAT32)
    return (size < _INFINITY).where(shifted.view(ir.FLOAT32) * 2.0**_EXTRA_BIAS, special)
