"""What the instructions that multiply bytes share: each 32-bit lane sums four products."""

from functools import partial

from einloom import tir as T
from einloom.schedule.builtin.blas_operands import size
from einloom.schedule.patterns import Pattern

ROWS_AT_ONCE = 8  # enough sums to hide the latency of the instruction


def strided(dtype, *shape):
    """Any layout will do, since the implementation gathers the bytes itself."""
    return T.Buffer(shape, dtype, strides=[size(f"step{axis}") for axis in range(len(shape))])


def word(byte):
    """The lane that holds `byte(0)` to `byte(3)`."""
    a, b, c, d = (T.int32(T.uint8(byte(n))) for n in range(4))
    return a | b << 8 | c << 16 | d << 24


def matrix_product(rows, columns, depth, left, right):
    """The description, and the types of its parameters. With no `rows`, it is of a vector."""
    Result = strided("int32", *rows, columns)
    Left, Right = strided(left, *rows, depth), strided(right, depth, columns)

    @T.prim_func
    def meaning(C: Result, A: Left, B: Right):
        for at in T.grid(*rows, columns, depth):
            i, j, p = at[:-2], at[-2], at[-1]
            C[(*i, j)] += T.int32(A[(*i, p)]) * T.int32(B[p, j])

    return meaning, Result, Left, Right


def dot_product(intrinsic, lanes, left, right, feature, name):
    """A strip of columns, which it packs once, and then several rows at a time in registers."""
    m, k = (None if name.endswith("_vector") else size("m")), size("k")
    rows, count, height = ((), 1, 1) if m is None else ((m,), m, ROWS_AT_ONCE)
    meaning, Result, Left, Right = matrix_product(rows, lanes, k, left, right)
    words, octets = f"int32x{lanes}", f"int8x{4 * lanes}"

    def row(group, within):
        """Past the end, the last row is read again."""
        return [T.min(group * height + within, extent - 1) for extent in rows]

    @T.prim_func
    def call(C: Result, A: Left, B: Right):
        T.requires(k >= 4)
        packed = T.alloc_buffer((k // 4, lanes), "int32")
        for q in range(k // 4):
            for j in T.vectorized(lanes):
                packed[q, j] = word(lambda n: B[4 * q + n, j])
        for group in range((count + height - 1) // height):
            sums = T.alloc_buffer((height, lanes), "int32")
            for r in T.unroll(height):
                for j in T.vectorized(lanes):
                    sums[r, j] = C[(*row(group, r), j)]
            for q in range(k // 4):
                for r in T.unroll(height):
                    spread = T.alloc_buffer((lanes,), "int32")
                    for j in T.vectorized(lanes):
                        spread[j] = word(lambda n: A[(*row(group, r), 4 * q + n)])
                    so_far = T.vload(sums[r, 0], words)
                    factors = T.vload(spread[0], octets), T.vload(packed[q, 0], octets)
                    T.vstore(sums[r, 0], T.call_llvm_intrin(words, intrinsic, so_far, *factors))
            for r in T.unroll(height):
                if group * height + r < count:
                    for j in T.vectorized(lanes):
                        C[(*row(group, r), j)] = sums[r, j]
        for i in range(count):
            for p in range(k // 4 * 4, k):
                for j in T.vectorized(lanes):
                    C[(*row(0, i), j)] += T.int32(A[(*row(0, i), p)]) * T.int32(B[p, j])

    return Pattern(meaning, call, name=name, features=[feature])


def dot_patterns(name, *details):
    return dict.fromkeys([name, f"{name}_vector"], partial(dot_product, *details))
