"""AVX-512's products of unsigned and signed bytes, and of 16-bit integers."""

from einloom.schedule.builtin.bytes import dot_patterns

_INTRINSIC = "llvm.x86.avx512.{}.512"

PATTERNS = {
    **dot_patterns("vpdpbusd", _INTRINSIC.format("vpdpbusd"), 16, "uint8", "int8", "avx512vnni"),
    **dot_patterns("vpdpwssd", _INTRINSIC.format("vpdpwssd"), 16, "int16", "int16", "avx512vnni"),
}
