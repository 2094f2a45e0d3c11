"""One dot-product instruction each, on packed operands. Recipes build register tiles of them."""

from dataclasses import replace
from functools import partial, reduce
from operator import or_

from einloom import tir as T
from einloom.schedule.builtin.dots import DOT_INSTRUCTIONS
from einloom.schedule.patterns import Pattern


def one_instruction(dot, name):
    lanes, terms, bits = dot.lanes, dot.terms, dot.left.bits
    Sums, Left = T.Buffer((lanes,), "int32"), T.Buffer((terms,), str(dot.left))
    Right = T.Buffer((lanes, terms), str(dot.right))
    words, narrow = f"int32x{lanes}", f"int{bits}x{lanes * terms}"
    halves = f"int16x{2 * lanes}"
    top_bits = -0x7F7F7F80 if dot.is_offset else 0

    def word(A):
        return reduce(or_, (T.int32(T.cast(A[n], f"uint{bits}")) << n * bits for n in range(terms)))

    def products(start, left, right):
        start = [T.vload(start[0], words)] if dot.accumulates else []
        factors = T.vload(left[0], narrow), T.vload(right[0], narrow)
        return T.call_llvm_intrin(
            halves if dot.widening else words, dot.intrinsic, *start, *factors
        )

    @T.prim_func
    def meaning(C: Sums, A: Left, B: Right):
        for j, p in T.grid(lanes, terms):
            C[j] += T.int32(A[p]) * T.int32(B[j, p])

    @T.prim_func
    def call(C: Sums, A: Left, B: Right):
        spread = T.alloc_buffer((lanes,), "int32")
        sums = T.alloc_buffer((lanes,), "int32")
        flat = T.alloc_buffer((lanes * terms,), B.dtype)
        for n in T.vectorized(lanes * terms):
            flat[n] = B[n // terms, n % terms]
        for j in T.vectorized(lanes):
            spread[j] = word(A) ^ top_bits
        if dot.widening:
            pairs = T.alloc_buffer((2 * lanes,), "int16")
            ones = T.alloc_buffer((2 * lanes,), "int16")
            for n in T.vectorized(2 * lanes):
                ones[n] = 1
            T.vstore(pairs[0], products(C, spread, flat))
            halved = T.vload(pairs[0], halves), T.vload(ones[0], halves)
            T.vstore(sums[0], T.call_llvm_intrin(words, dot.widening, *halved))
        else:
            T.vstore(sums[0], products(C, spread, flat))
        if dot.is_offset:  # what the offset adds is the same for all the rows of a tile
            excess = T.alloc_buffer((lanes,), "int32")
            for j in T.vectorized(lanes):
                spread[j] = top_bits
                excess[j] = 0
            T.vstore(excess[0], products(excess, spread, flat))
            for j in T.vectorized(lanes):
                sums[j] -= excess[j]
        for j in T.vectorized(lanes):
            C[j] = sums[j] if dot.accumulates else C[j] + sums[j]

    needs = dot.features if len(dot.features) == 1 else ()
    pattern = Pattern(meaning, call, name=name, features=needs)
    if dot.ceiling:
        pattern.routine = replace(pattern.routine, ceilings=((1, dot.ceiling),))
    return pattern


PATTERNS = {dot.name: partial(one_instruction, dot) for dot in DOT_INSTRUCTIONS}
