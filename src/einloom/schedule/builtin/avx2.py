"""AVX2's product of 16-bit integers."""

from einloom.schedule.builtin.bytes import dot_patterns

PATTERNS = dot_patterns("pmaddwd", "llvm.x86.avx2.pmadd.wd", 8, "int16", "int16", "avx2")
