"""AVX-512's products of bfloat16, on a strip of packed columns, behind a test of their data.

The instruction takes a subnormal factor or total for zero. A bfloat16 from 2**-56 up is a multiple
of 2**-63, so every sum of such products is a multiple of 2**-126, and none of those is subnormal.
"""

from functools import partial

from einloom import tir as T
from einloom.schedule.builtin.blas_operands import size
from einloom.schedule.builtin.bytes import word
from einloom.schedule.builtin.dots import BFLOAT16_STRIPS
from einloom.schedule.patterns import Pattern

LANES = 16
_INTRINSIC = "llvm.x86.avx512bf16.dpbf16ps.512"
TINY = ((127 - 56) << 8) - 1  # the ranks below this are those of the numbers to avoid


def rank(x):
    """It rises with the magnitude, except that zero is last."""
    return (T.reinterpret("uint16", x) << T.uint16(1)) - T.uint16(1)


def strip(width, name):
    m, k, vectors = size("m"), size("k"), width // LANES
    height = 6 if vectors > 2 else 8  # rows at once, in 32 registers
    Result = T.Buffer((m, width), "float32")
    Left, Right = T.Buffer((m, k, 2), "bfloat16"), T.Buffer((k, width, 2), "bfloat16")
    floats, pairs = f"float32x{LANES}", f"bfloat16x{2 * LANES}"

    @T.prim_func
    def meaning(C: Result, A: Left, B: Right):
        for i, q, j, p in T.grid(m, k, width, 2):
            C[i, j] += T.float32(A[i, q, p]) * T.float32(B[q, j, p])

    @T.macro
    def fold(sums, r, v, A, i, B, q):
        spread = T.alloc_buffer((LANES,), "int32")
        flat = T.alloc_buffer((2 * LANES,), "bfloat16")
        total = T.alloc_buffer((LANES,), "float32")
        for n in T.vectorized(2 * LANES):
            flat[n] = B[q, v * LANES + n // 2, n % 2]
        for j in T.vectorized(LANES):
            spread[j] = word(lambda n: T.reinterpret("uint16", A[i, q, n]), 16)
        factors = T.vload(spread[0], pairs), T.vload(flat[0], pairs)
        start = T.vload(sums[r, v, 0], floats)
        T.vstore(total[0], T.call_llvm_intrin(floats, _INTRINSIC, start, *factors))
        for j in T.vectorized(LANES):
            sums[r, v, j] = total[j]

    @T.prim_func
    def call(C: Result, A: Left, B: Right):
        ranks = T.alloc_buffer((2 * width,), "uint16")
        least = T.alloc_buffer((), "uint16")
        least[()] = TINY
        for n in T.vectorized(2 * width):
            ranks[n] = TINY
        for q in range(k):
            for n in T.vectorized(2 * width):
                ranks[n] = T.min(ranks[n], rank(B[q, n // 2, n % 2]))
        for n in T.vectorized(2 * width):
            least[()] = T.min(least[()], ranks[n])
        for i in range(m):
            for n in T.vectorized(2 * k):
                least[()] = T.min(least[()], rank(A[i, n // 2, n % 2]))

        if least[()] < TINY:
            for i, q, p in T.grid(m, k, 2):
                for j in T.vectorized(width):
                    C[i, j] += T.float32(A[i, q, p]) * T.float32(B[q, j, p])
        else:
            for group in range((m + height - 1) // height):
                sums = T.alloc_buffer((height, vectors, LANES), "float32")
                for r in T.unroll(height):
                    for v in T.unroll(vectors):
                        for j in T.vectorized(LANES):
                            sums[r, v, j] = 0
                for q in range(k):
                    for r in T.unroll(height):  # past the end, the last row is read again
                        for v in T.unroll(vectors):
                            fold(sums, r, v, A, T.min(group * height + r, m - 1), B, q)
                for r in T.unroll(height):
                    if group * height + r < m:
                        for v in T.unroll(vectors):
                            for j in T.vectorized(LANES):
                                C[group * height + r, v * LANES + j] += sums[r, v, j]

    return Pattern(meaning, call, name=name, features=["avx512bf16"])


PATTERNS = {name: partial(strip, width) for width, name in BFLOAT16_STRIPS.items()}
