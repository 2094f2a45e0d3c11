"""The small functions that a file may need, for what C's own operators don't do."""

from einloom import ir
from einloom.writers.c.spelling import type_name

FIXED = {
    "allocate": """
static void *allocate(size_t size, int rank, const int64_t *shape) {
  for (int axis = 0; axis < rank; axis++) {
    if (shape[axis] > 0 && size > PTRDIFF_MAX / (uint64_t)shape[axis]) return NULL;
    if (shape[axis] > 0) size *= (size_t)shape[axis];
  }
  return malloc(size);
}""",
    "apart": """
static bool apart(const void *a, int64_t a_bytes, const void *b, int64_t b_bytes) {
  return (uintptr_t)a >= (uintptr_t)b + b_bytes || (uintptr_t)b >= (uintptr_t)a + a_bytes;
}""",
    "floor_mod": """
static inline int64_t floor_mod(int64_t a, int64_t positive) {
  return a % positive + (a % positive < 0 ? positive : 0);
}""",
    "floor_div": """
static inline int64_t floor_div(int64_t a, int64_t positive) {
  return a / positive - (a % positive < 0);
}""",
    "gcd_uint64": """
static uint64_t gcd_uint64(uint64_t a, uint64_t b) {
  return b ? gcd_uint64(b, a % b) : a;
}""",
    "popcount_uint64": """
static int popcount_uint64(uint64_t bits) {
  int count = 0;
  for (; bits; bits &= bits - 1) count++;
  return count;
}""",
}


def definition(name: str, result: ir.DType, operands: dict[str, ir.DType], body: list[str]) -> str:
    listed = ", ".join(f"{type_name(type)} {operand}" for operand, type in operands.items())
    lines = [f"\nstatic inline {type_name(result)} {name}({listed}) {{", *body]
    return "\n  ".join(lines) + "\n}"


def bit_copy(result: ir.DType) -> list[str]:
    return [f"{type_name(result)} bits;", "memcpy(&bits, &a, sizeof bits);", "return bits;"]
