"""AMX's product of two tiles of unsigned bytes: 16 by 64, times 64 by 16."""

from einloom import tir as T
from einloom.schedule.builtin.bytes import matrix_product, word
from einloom.schedule.patterns import Pattern

ROWS, BYTES = 16, 64  # of a tile
# Where a configuration holds the first tile's bytes in a row (16 bits each), and its rows.
WIDTHS, HEIGHTS = 16, 48


def tdpbuud(name):
    meaning, Result, Left, Right = matrix_product([ROWS], 16, BYTES, "uint8", "uint8")

    @T.prim_func
    def call(C: Result, A: Left, B: Right):
        layout = T.alloc_buffer((64,), "uint8")
        for at in T.vectorized(64):
            layout[at] = 0
        layout[0] = 1  # the palette
        for tile in T.unroll(3):
            layout[WIDTHS + 2 * tile] = BYTES
            layout[HEIGHTS + tile] = ROWS

        sums = T.alloc_buffer((ROWS, 16), "int32")
        left = T.alloc_buffer((ROWS, BYTES), "uint8")
        right = T.alloc_buffer((ROWS, 16), "int32")
        for i in range(ROWS):
            for p in T.vectorized(BYTES):
                left[i, p] = A[i, p]
            for j in T.vectorized(16):
                sums[i, j] = C[i, j]
                right[i, j] = word(lambda n: B[4 * i + n, j])

        step, load = T.int64(BYTES), "llvm.x86.tileloadd64"
        T.call_llvm_intrin("void", "llvm.x86.ldtilecfg", layout.access_ptr("r"))
        T.call_llvm_intrin("void", load, T.int8(0), sums.access_ptr("r"), step)
        T.call_llvm_intrin("void", load, T.int8(1), left.access_ptr("r"), step)
        T.call_llvm_intrin("void", load, T.int8(2), right.access_ptr("r"), step)
        T.call_llvm_intrin("void", "llvm.x86.tdpbuud", T.int8(0), T.int8(1), T.int8(2))
        T.call_llvm_intrin("void", "llvm.x86.tilestored64", T.int8(0), sums.access_ptr("w"), step)
        T.call_llvm_intrin("void", "llvm.x86.tilerelease")
        for i in range(ROWS):
            for j in T.vectorized(16):
                C[i, j] = sums[i, j]

    return Pattern(meaning, call, name=name, features=["amx-tile", "amx-int8"])


PATTERNS = {"tdpbuud": tdpbuud}
