"""What the instructions that multiply narrow numbers share: each 32-bit lane sums products."""

from functools import partial, reduce
from operator import or_

from einloom import ir
from einloom import tir as T
from einloom.schedule.builtin.blas_operands import size
from einloom.schedule.patterns import Pattern

ROWS_AT_ONCE = 8  # enough sums to hide the latency of the instruction


def strided(dtype, *shape):
    """Any layout will do, since the implementation gathers the bytes itself."""
    return T.Buffer(shape, dtype, strides=[size(f"step{axis}") for axis in range(len(shape))])


def word(part, bits=8):
    """The lane that holds `part(0)`, `part(1)` and so on."""
    parts = [T.int32(T.cast(part(n), f"uint{bits}")) << n * bits for n in range(32 // bits)]
    return reduce(or_, parts)


def matrix_product(rows, columns, depth, left, right, total="int32"):
    """The description, and the types of its parameters. With no `rows`, it is of a vector."""
    Result = strided(total, *rows, columns)
    Left, Right = strided(left, *rows, depth), strided(right, depth, columns)

    @T.prim_func
    def meaning(C: Result, A: Left, B: Right):
        for at in T.grid(*rows, columns, depth):
            i, j, p = at[:-2], at[-2], at[-1]
            C[(*i, j)] += T.cast(A[(*i, p)], total) * T.cast(B[p, j], total)

    return meaning, Result, Left, Right


def dot_product(intrinsic, lanes, left, right, feature, name):
    """A strip of columns, which it packs once, and then several rows at a time in registers."""
    m, k = (None if name.endswith("_vector") else size("m")), size("k")
    rows, count, height = ((), 1, 1) if m is None else ((m,), m, ROWS_AT_ONCE)
    meaning, Result, Left, Right = matrix_product(rows, lanes, k, left, right)
    bits = ir.dtype(left).bits
    terms = 32 // bits
    words, narrow = f"int32x{lanes}", f"int{bits}x{terms * lanes}"
    accumulates = "pmadd" not in intrinsic

    def products(sums, r, *factors):
        so_far = [T.vload(sums[r, 0], words)] if accumulates else []
        return T.call_llvm_intrin(words, intrinsic, *so_far, *factors)

    def row(group, within):
        """Past the end, the last row is read again."""
        return [T.min(group * height + within, extent - 1) for extent in rows]

    @T.prim_func
    def call(C: Result, A: Left, B: Right):
        T.requires(k >= terms)
        packed = T.alloc_buffer((k // terms, lanes), "int32")
        for q in range(k // terms):
            for j in T.vectorized(lanes):
                packed[q, j] = word(lambda n: B[terms * q + n, j], bits)
        for group in range((count + height - 1) // height):
            sums = T.alloc_buffer((height, lanes), "int32")
            for r in T.unroll(height):
                for j in T.vectorized(lanes):
                    sums[r, j] = C[(*row(group, r), j)]
            for q in range(k // terms):
                for r in T.unroll(height):
                    spread = T.alloc_buffer((lanes,), "int32")
                    for j in T.vectorized(lanes):
                        spread[j] = word(lambda n: A[(*row(group, r), terms * q + n)], bits)
                    factors = T.vload(spread[0], narrow), T.vload(packed[q, 0], narrow)
                    lane = T.alloc_buffer((lanes,), "int32")
                    T.vstore(lane[0], products(sums, r, *factors))
                    for j in T.vectorized(lanes):
                        sums[r, j] = lane[j] if accumulates else sums[r, j] + lane[j]
            for r in T.unroll(height):
                if group * height + r < count:
                    for j in T.vectorized(lanes):
                        C[(*row(group, r), j)] = sums[r, j]
        for i in range(count):
            for p in range(k // terms * terms, k):
                for j in T.vectorized(lanes):
                    C[(*row(0, i), j)] += T.int32(A[(*row(0, i), p)]) * T.int32(B[p, j])

    return Pattern(meaning, call, name=name, features=[feature])


def dot_patterns(name, *details):
    return dict.fromkeys([name, f"{name}_vector"], partial(dot_product, *details))
