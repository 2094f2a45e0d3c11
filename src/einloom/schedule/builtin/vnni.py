"""AVX-512's product of unsigned and signed bytes."""

from einloom.schedule.builtin.bytes import dot_patterns

PATTERNS = dot_patterns(
    "vpdpbusd", "llvm.x86.avx512.vpdpbusd.512", 16, "uint8", "int8", "avx512vnni"
)
