"""AMX's products of two tiles, each of 16 rows of 64 bytes: of unsigned bytes, and of bfloat16."""

from functools import partial

from einloom import ir
from einloom import tir as T
from einloom.schedule.builtin.bfloat16 import TINY, rank
from einloom.schedule.builtin.bytes import matrix_product, word
from einloom.schedule.patterns import Pattern

ROWS, BYTES = 16, 64  # of a tile
# Where a configuration holds the first tile's bytes in a row (16 bits each), and its rows.
WIDTHS, HEIGHTS = 16, 48


def tiles(factor, total, feature, name):
    bits = ir.dtype(factor).bits
    terms, depth, unsigned = 32 // bits, 8 * BYTES // bits, f"uint{bits}"
    meaning, Result, Left, Right = matrix_product([ROWS], 16, depth, factor, factor, total)

    @T.prim_func
    def call(C: Result, A: Left, B: Right):
        layout = T.alloc_buffer((64,), "uint8")
        for at in T.vectorized(64):
            layout[at] = 0
        layout[0] = 1  # the palette
        for tile in T.unroll(3):
            layout[WIDTHS + 2 * tile] = BYTES
            layout[HEIGHTS + tile] = ROWS

        sums = T.alloc_buffer((ROWS, 16), total)
        left = T.alloc_buffer((ROWS, depth), factor)
        right = T.alloc_buffer((ROWS, 16), "int32")
        least = T.alloc_buffer((), "uint16")
        least[()] = TINY
        for i in range(ROWS):
            for p in T.vectorized(depth):
                left[i, p] = A[i, p]
            for j in T.vectorized(16):
                sums[i, j] = 0
                right[i, j] = word(lambda n: T.reinterpret(unsigned, B[terms * i + n, j]), bits)
        if factor == "bfloat16":  # it loses subnormal numbers, as `vdpbf16ps` does
            for p in range(depth):
                for j in T.vectorized(16):
                    least[()] = T.min(least[()], T.min(rank(A[j, p]), rank(B[p, j])))

        if least[()] < TINY:
            for i, p in T.grid(ROWS, depth):
                for j in T.vectorized(16):
                    sums[i, j] += T.cast(A[i, p], total) * T.cast(B[p, j], total)
        else:
            step, load, store = T.int64(BYTES), "llvm.x86.tileloadd64", "llvm.x86.tilestored64"
            T.call_llvm_intrin("void", "llvm.x86.ldtilecfg", layout.access_ptr("r"))
            T.call_llvm_intrin("void", load, T.int8(0), sums.access_ptr("r"), step)
            T.call_llvm_intrin("void", load, T.int8(1), left.access_ptr("r"), step)
            T.call_llvm_intrin("void", load, T.int8(2), right.access_ptr("r"), step)
            T.call_llvm_intrin("void", f"llvm.x86.{name}", T.int8(0), T.int8(1), T.int8(2))
            T.call_llvm_intrin("void", store, T.int8(0), sums.access_ptr("w"), step)
            T.call_llvm_intrin("void", "llvm.x86.tilerelease")
        for i in range(ROWS):
            for j in T.vectorized(16):
                C[i, j] += sums[i, j]

    return Pattern(meaning, call, name=name, features=["amx-tile", feature])


PATTERNS = {
    "tdpbuud": partial(tiles, "uint8", "int32", "amx-int8"),
    "tdpbf16ps": partial(tiles, "bfloat16", "float32", "amx-bf16"),
}
