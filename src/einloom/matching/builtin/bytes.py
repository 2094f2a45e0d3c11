"""What the instructions that multiply bytes share: each 32-bit lane sums four products."""

from einloom import tir as T
from einloom.matching.builtin.operands import size
from einloom.schedule.patterns import Pattern


def strided(dtype, *shape):
    """Any layout will do, since the implementation gathers the bytes itself."""
    return T.Buffer(shape, dtype, strides=[size(f"step{axis}") for axis in range(len(shape))])


def word(*four):
    """Four bytes as the lane that holds them."""
    a, b, c, d = (T.int32(T.uint8(each)) for each in four)
    return a | b << 8 | c << 16 | d << 24


def matrix_product(rows, columns, depth, left, right):
    """The description, and the types of its parameters."""
    Result = strided("int32", rows, columns)
    Left, Right = strided(left, rows, depth), strided(right, depth, columns)

    @T.prim_func
    def meaning(C: Result, A: Left, B: Right):
        for i, j, p in T.grid(rows, columns, depth):
            C[i, j] += T.int32(A[i, p]) * T.int32(B[p, j])

    return meaning, Result, Left, Right


def dot_patterns(name, intrinsic, lanes, left, right, features):
    """For any number of rows, which share the gathered columns, and for one vector."""

    @T.macro
    def gather(B, columns):
        for j in T.vectorized(lanes):
            columns[j] = word(B[0, j], B[1, j], B[2, j], B[3, j])

    @T.macro
    def accumulate(sums, four, columns):
        spread = T.alloc_buffer((lanes,), "int32")
        for j in T.vectorized(lanes):
            spread[j] = four
        types = f"int32x{lanes}", f"int8x{4 * lanes}"
        operands = T.vload(spread[0], types[1]), T.vload(columns[0], types[1])
        result = T.call_llvm_intrin(types[0], intrinsic, T.vload(sums[0], types[0]), *operands)
        T.vstore(sums[0], result)

    def for_rows(name):
        m = size("m")
        meaning, Result, Left, Right = matrix_product(m, lanes, 4, left, right)

        @T.prim_func
        def call(C: Result, A: Left, B: Right):
            columns = T.alloc_buffer((lanes,), "int32")
            gather(B, columns)
            for i in range(m):
                sums = T.alloc_buffer((lanes,), "int32")
                for j in T.vectorized(lanes):
                    sums[j] = C[i, j]
                accumulate(sums, word(A[i, 0], A[i, 1], A[i, 2], A[i, 3]), columns)
                for j in T.vectorized(lanes):
                    C[i, j] = sums[j]

        return Pattern(meaning, call, name=name, features=features)

    def for_a_vector(name):
        Result, Left, Right = strided("int32", lanes), strided(left, 4), strided(right, 4, lanes)

        @T.prim_func
        def meaning(C: Result, A: Left, B: Right):
            for j, p in T.grid(lanes, 4):
                C[j] += T.int32(A[p]) * T.int32(B[p, j])

        @T.prim_func
        def call(C: Result, A: Left, B: Right):
            columns = T.alloc_buffer((lanes,), "int32")
            sums = T.alloc_buffer((lanes,), "int32")
            gather(B, columns)
            for j in T.vectorized(lanes):
                sums[j] = C[j]
            accumulate(sums, word(A[0], A[1], A[2], A[3]), columns)
            for j in T.vectorized(lanes):
                C[j] = sums[j]

        return Pattern(meaning, call, name=name, features=features)

    return {name: for_rows, f"{name}_vector": for_a_vector}
