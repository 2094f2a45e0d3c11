"""What the CPU leaves to the C library: exact remainders, and the reduction of huge angles."""

import math
import struct
from functools import cache

from einloom.backends.llvm.builder import LlvmBuilder, LlvmValue

# Long division in base 2, in which each step is exact.
_REMAINDER = """define internal double @remainder.exact(double %a, double %b) {
entry:
  %size = call double @llvm.fabs.f64(double %a)
  %unit = call double @llvm.fabs.f64(double %b)
  %finite = fcmp one double %size, 0x7FF0000000000000
  %divides = fcmp ogt double %unit, 0.0
  %defined = and i1 %finite, %divides
  br i1 %defined, label %grow, label %undefined
grow:
  %first = phi double [%unit, %entry], [%twice, %grow]
  %twice = fadd double %first, %first
  %small = fcmp ole double %twice, %size
  br i1 %small, label %grow, label %shrink
shrink:
  %step = phi double [%first, %grow], [%half, %shrink]
  %rest = phi double [%size, %grow], [%left, %shrink]
  %fits = fcmp oge double %rest, %step
  %less = fsub double %rest, %step
  %left = select i1 %fits, double %less, double %rest
  %half = fmul double %step, 0.5
  %more = fcmp ogt double %step, %unit
  br i1 %more, label %shrink, label %done
done:
  %signed = call double @llvm.copysign.f64(double %left, double %a)
  ret double %signed
undefined:
  ret double 0x7FF8000000000000
}"""

# After Payne and Hanek. Of the bits of 2 / pi, only a window decides the product's last two whole
# bits and its fraction. It gives those two bits, and the angle that is left, within pi / 4 of 0.
_REDUCTION = """@turns.bits = internal addrspace(1) constant [{count} x i64] [{words}]
define internal {{double, i64}} @turns.of(double %x) {{
  %bits = bitcast double %x to i64
  %top = lshr i64 %bits, 52
  %exponent = and i64 %top, 2047
  %stored = and i64 %bits, 4503599627370495
  %mantissa = or i64 %stored, 4503599627370496
  %start = sub i64 %exponent, {bias}
  %word = lshr i64 %start, 6
  %skip = and i64 %start, 63
  %place = getelementptr i64, ptr addrspace(1) @turns.bits, i64 %word
  %window0 = zext i1 false to i192
{window}
  %factor = zext i64 %mantissa to i192
  %product = mul i192 %window3, %factor
  %nearest = add i192 %product, {half}
  %whole = lshr i192 %nearest, 190
  %turns = trunc i192 %whole to i64
  %upper = lshr i192 %product, 137
  %upper53 = trunc i192 %upper to i53
  %high = sitofp i53 %upper53 to double
  %lower = lshr i192 %product, 73
  %lower64 = trunc i192 %lower to i64
  %low = uitofp i64 %lower64 to double
  %fraction = call double @llvm.fma.f64(double %low, double {two_to_minus_64}, double %high)
  %slight = fmul double %fraction, {quarter_low}
  %angle = call double @llvm.fma.f64(double %fraction, double {quarter_high}, double %slight)
  %zero = fsub double %x, %x
  %unless_infinite = fadd double %angle, %zero
  %one = insertvalue {{double, i64}} poison, double %unless_infinite, 0
  %both = insertvalue {{double, i64}} %one, i64 %turns, 1
  ret {{double, i64}} %both
}}"""
_WINDOW = """  %at{n} = getelementptr i64, ptr addrspace(1) %place, i64 {n}
  %next{n} = getelementptr i64, ptr addrspace(1) %at{n}, i64 1
  %a{n} = load i64, ptr addrspace(1) %at{n}
  %b{n} = load i64, ptr addrspace(1) %next{n}
  %part{n} = call i64 @llvm.fshl.i64(i64 %a{n}, i64 %b{n}, i64 %skip)
  %wide{n} = zext i64 %part{n} to i192
  %room{n} = shl i192 %window{n}, 64
  %window{after} = or i192 %room{n}, %wide{n}"""
_WORDS = 21  # one of zeros, and then enough for the largest exponent


def remainder(builder: LlvmBuilder, a: LlvmValue, b: LlvmValue) -> LlvmValue:
    """C's `fmod`."""
    builder.declarations.add(_REMAINDER)
    x, y = (builder.convert("fpext", each, "double") for each in (a, b))
    rest = builder.pinned("double", 0, f"call double @remainder.exact({x}, {y})")
    return builder.convert("fptrunc", rest, a.element)


def reduced(builder: LlvmBuilder, x: LlvmValue) -> tuple[LlvmValue, LlvmValue]:
    """For |x| = n pi / 2 + r, and |x| at least 1: r as a double, and n modulo 4."""
    builder.declarations.add(_reduction())
    wide = builder.convert("fpext", x, "double")
    both = builder.pinned("{double, i64}", 0, f"call {{double, i64}} @turns.of({wide})")
    angle = builder.pure("double", 0, f"extractvalue {both}, 0", both)
    return angle, builder.pure("i64", 0, f"extractvalue {both}, 1", both)


@cache
def _reduction() -> str:
    bits, guard = 64 * (_WORDS - 1), 64
    one = 1 << bits + guard
    pi = 16 * _arccot(5, one) - 4 * _arccot(239, one)
    table = (2 * one << bits) // pi
    words = [table >> 64 * n & (1 << 64) - 1 for n in reversed(range(_WORDS))]
    return _REDUCTION.format(
        count=_WORDS,
        words=", ".join(f"i64 u0x{word:016X}" for word in words),
        bias=1075 + 2 - 64,
        window="\n".join(_WINDOW.format(n=n, after=n + 1) for n in range(3)),
        half=1 << 189,
        two_to_minus_64=_double(2.0**-64),
        quarter_high=_double(math.pi / 2 * 2.0**-53),
        quarter_low=_double(math.cos(math.pi / 2) * 2.0**-53),
    )


def _arccot(x: int, one: int) -> int:
    """In fixed point."""
    total, power, odd = 0, one // x, 1
    while power:
        total += power // odd * (1 if odd % 4 == 1 else -1)
        power, odd = power // (x * x), odd + 2
    return total


def _double(value: float) -> str:
    return "0x" + struct.pack(">d", value).hex().upper()
