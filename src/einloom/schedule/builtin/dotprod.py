"""Arm's products of signed bytes, and of unsigned ones."""

from einloom.schedule.builtin.bytes import dot_patterns

_INTRINSIC = "llvm.aarch64.neon.{}.v4i32.v16i8"

PATTERNS = {
    **dot_patterns("neon_sdot", _INTRINSIC.format("sdot"), 4, "int8", "int8", "dotprod"),
    **dot_patterns("neon_udot", _INTRINSIC.format("udot"), 4, "uint8", "uint8", "dotprod"),
}
