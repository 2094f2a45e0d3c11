"""A warp's work on tiles of 16 by 16, for the tensor cores of NVIDIA's GPUs.

Each lane holds eight cells of a tile, where `mma.sync` wants them. All these patterns give a cell
to the same lane, so a buffer that only they touch can stay in registers.
"""

from functools import partial

from einloom import tir as T
from einloom.schedule.builtin.bytes import strided
from einloom.schedule.patterns import Pattern

SIDE, _CELLS = 16, 8
_FEATURES = ("mma.sync",)


def _cell(lane, n):
    """Of the left operand and of the result. The right operand's is in its transpose."""
    return lane // 4 + n // 2 % 2 * 8, lane % 4 * 2 + n % 2 + n // 4 * 8


def product(dtype, name):
    Result, Left, Right = (strided(each, SIDE, SIDE) for each in ("float32", dtype, dtype))

    @T.prim_func
    def meaning(C: Result, A: Left, B: Right):
        for i, j, k in T.grid(SIDE, SIDE, SIDE):
            C[i, j] += T.float32(A[i, k]) * T.float32(B[k, j])

    @T.prim_func
    def call(C: Result, A: Left, B: Right):
        for lane in T.thread_binding(32, "threadIdx.x"):
            sums = T.alloc_buffer((_CELLS,), "float32")
            left = T.alloc_buffer((_CELLS,), dtype)
            right = T.alloc_buffer((_CELLS,), dtype)
            for n in T.unroll(_CELLS):
                sums[n] = C[_cell(lane, n)]
                left[n] = A[_cell(lane, n)]
                right[n] = B[_cell(lane, n)[::-1]]
            T.call_extern(
                "void",
                "gpu_mma",
                sums.access_ptr("rw"),
                left.access_ptr("r"),
                right.access_ptr("r"),
            )
            for n in T.unroll(_CELLS):
                C[_cell(lane, n)] = sums[n]

    return Pattern(meaning, call, name=name, features=_FEATURES)


def copy(dtype, order, name):
    Tile, Source = strided(dtype, SIDE, SIDE), strided(dtype, SIDE, SIDE)

    @T.prim_func
    def meaning(C: Tile, A: Source):
        for i, j in T.grid(SIDE, SIDE):
            C[i, j] = A[i, j]

    @T.prim_func
    def call(C: Tile, A: Source):
        for lane in T.thread_binding(32, "threadIdx.x"):
            for n in T.unroll(_CELLS):
                C[_cell(lane, n)[::order]] = A[_cell(lane, n)[::order]]

    return Pattern(meaning, call, name=name, features=_FEATURES)


def fill(name):
    Tile = strided("float32", SIDE, SIDE)

    @T.prim_func
    def meaning(C: Tile):
        for i, j in T.grid(SIDE, SIDE):
            C[i, j] = T.float32(0)

    @T.prim_func
    def call(C: Tile):
        for lane in T.thread_binding(32, "threadIdx.x"):
            for n in T.unroll(_CELLS):
                C[_cell(lane, n)] = T.float32(0)

    return Pattern(meaning, call, name=name, features=_FEATURES)


PATTERNS = {"mma_fill": fill, "mma_store": partial(copy, "float32", 1)}
for _dtype in ("float16", "bfloat16"):
    PATTERNS[f"mma_{_dtype}"] = partial(product, _dtype)
    PATTERNS[f"mma_load_{_dtype}"] = partial(copy, _dtype, 1)
    PATTERNS[f"mma_load_columns_{_dtype}"] = partial(copy, _dtype, -1)
