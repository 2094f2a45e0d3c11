"""CBLAS, from OpenBLAS. Each routine adds to its result, so `beta` is always 1.

BLAS skips its operands when a factor is 0, applies `alpha` where it likes, fills out triangles with
zeros and multiplies by reciprocals. The loops run where the data could make any of that show, and
also when there is too little work to pay for a call.
"""

from functools import partial
from itertools import product

from einloom import tir as T
from einloom.schedule.builtin.blas_operands import (
    AS_STORED,
    agree,
    ints,
    matrix,
    order,
    passed,
    size,
    suitable,
    transposition,
    vector,
)
from einloom.schedule.builtin.data_checks import (
    check,
    is_finite,
    is_moderate,
    is_normal,
)
from einloom.schedule.patterns import Pattern

# The fewest points of a nest of one, two and three loops that are worth a call.
LEAST_1, LEAST_2, LEAST_3 = 16, 32, 100
UPPER, LOWER, NOT_UNIT, UNIT, LEFT = 121, 122, 131, 132, 141

m, n, k = size("m"), size("n"), size("k")


def _pattern(name, meaning, call):
    return Pattern(meaning, call, name=name, library="scipy-openblas32")


def _symbol(name):
    return f"cblas_{name.partition('_')[0]}"


def _all_passed(operands):
    return [part for operand in operands for part in passed(operand)]


@T.macro
def _add_product(safe, name, shape, alpha, factors, C):
    """Calls gemm, syrk or syr2k, and sets `safe`, if `alpha` may move out of the products' sum."""
    safe[()] = is_moderate(alpha)
    if T.abs(alpha) != 1:
        check(safe, factors[0], is_moderate)
        if len(factors) > 1:
            check(safe, factors[1], is_moderate)
    operands = alpha, *_all_passed(factors), T.const(1, C.dtype), *passed(C, "rw")
    if safe[()]:
        T.call_extern("void", _symbol(name), order(C), *shape, *operands)


def gemm(real, name):
    Result, Left, Right = matrix(real, m, n), matrix(real, m, k), matrix(real, k, n)
    Real = getattr(T, real)

    @T.prim_func
    def meaning(C: Result, A: Left, B: Right, alpha: Real):
        for i, j, p in T.grid(m, n, k):
            C[i, j] += alpha * A[i, p] * B[p, j]

    @T.prim_func
    def call(C: Result, A: Left, B: Right, alpha: Real):
        T.requires(suitable(C, A, B) and alpha != 0 and m * n * k >= LEAST_3)
        shape = transposition(A, C), transposition(B, C), *ints(m, n, k)
        safe = T.alloc_buffer((), "bool")
        _add_product(safe, name, shape, alpha, (A, B), C)
        return safe

    return _pattern(name, meaning, call)


def _triangle(upper, i):
    """The columns of a row's part of the triangle, with the diagonal."""
    return (i, n) if upper else (0, i + 1)


def syrk(real, upper, name):
    Result, Factor, Real = matrix(real, n, n), matrix(real, n, k), getattr(T, real)

    @T.prim_func
    def meaning(C: Result, A: Factor, alpha: Real):
        for i in range(n):
            for j in range(*_triangle(upper, i)):
                for p in range(k):
                    C[i, j] += alpha * A[i, p] * A[j, p]

    @T.prim_func
    def call(C: Result, A: Factor, alpha: Real):
        T.requires(suitable(C, A) and alpha != 0 and n * n * k >= LEAST_3)
        shape = ints(UPPER if upper else LOWER, transposition(A, C), n, k)
        safe = T.alloc_buffer((), "bool")
        _add_product(safe, name, shape, alpha, (A,), C)
        return safe

    return _pattern(name, meaning, call)


def syr2k(real, upper, name):
    Result, First, Second = matrix(real, n, n), matrix(real, n, k), matrix(real, n, k)
    Real = getattr(T, real)

    @T.prim_func
    def meaning(C: Result, A: First, B: Second, alpha: Real):
        for i in range(n):
            for j in range(*_triangle(upper, i)):
                for p in range(k):
                    C[i, j] += alpha * A[i, p] * B[j, p] + alpha * B[i, p] * A[j, p]

    @T.prim_func
    def call(C: Result, A: First, B: Second, alpha: Real):
        T.requires(suitable(C, A, B) and agree(A, B) and alpha != 0 and n * n * k >= LEAST_3)
        shape = ints(UPPER if upper else LOWER, transposition(A, C), n, k)
        safe = T.alloc_buffer((), "bool")
        _add_product(safe, name, shape, alpha, (A, B), C)
        return safe

    return _pattern(name, meaning, call)


def _beside_diagonal(upper, i):
    return (i + 1, m) if upper else (0, i)


def _on_the_left(real, upper, unit, name):
    """The call of trmm or trsm, which take the same arguments."""
    half, other = (UPPER, LOWER) if upper else (LOWER, UPPER)

    @T.macro
    def apply(B, A):
        triangle = T.Select(agree(A, B), half, other), transposition(A, B)
        shape = order(B), *ints(LEFT, *triangle, UNIT if unit else NOT_UNIT, m, n)
        T.call_extern("void", _symbol(name), *shape, T.const(1, real), *passed(A), *passed(B, "rw"))

    return apply


def trmm(real, upper, unit, name):
    Operand, Triangle = matrix(real, m, n), matrix(real, m, m)

    @T.prim_func
    def meaning(B: Operand, A: Triangle):
        for row, j in T.grid(m, n):
            i = row if upper else m - 1 - row
            if not unit:
                B[i, j] *= A[i, i]
            for p in range(*_beside_diagonal(upper, i)):
                B[i, j] += A[i, p] * B[p, j]

    multiply = _on_the_left(real, upper, unit, name)

    @T.prim_func
    def call(B: Operand, A: Triangle):
        T.requires(suitable(B, A) and m * m * n >= LEAST_3)
        safe = T.alloc_buffer((), "bool")
        safe[()] = True
        check(safe, B, is_finite)  # it meets the zeros across the diagonal
        if safe[()]:
            multiply(B, A)
        return safe

    return _pattern(name, meaning, call)


@T.macro
def _copy(target, source):
    for i in range(m):
        for j in T.vectorized(n):
            target[i, j] = source[i, j]


def trsm(real, upper, unit, name):
    Operand, Triangle = matrix(real, m, n), matrix(real, m, m)

    @T.prim_func
    def meaning(B: Operand, A: Triangle):
        for row, j in T.grid(m, n):
            i = m - 1 - row if upper else row
            for p in range(*_beside_diagonal(upper, i)):
                B[i, j] -= A[i, p] * B[p, j]
            if not unit:
                B[i, j] /= A[i, i]

    solve = _on_the_left(real, upper, unit, name)

    @T.prim_func
    def call(B: Operand, A: Triangle):
        T.requires(suitable(B, A) and m * m * n >= LEAST_3)
        safe = T.alloc_buffer((), "bool")
        safe[()] = True
        if not unit:
            for i in range(m):
                safe[()] &= is_normal(A[i, i])
        if safe[()]:
            before = T.alloc_buffer((m, n), real)
            _copy(before, B)
            solve(B, A)
            check(safe, B, is_finite)  # an infinity may have arisen, and met those zeros
            if not safe[()]:
                _copy(B, before)
        return safe

    return _pattern(name, meaning, call)


def trsv(real, upper, unit, name):
    Operand, Triangle = vector(real, m), matrix(real, m, m)

    @T.prim_func
    def meaning(x: Operand, A: Triangle):
        for row in range(m):
            i = m - 1 - row if upper else row
            for p in range(*_beside_diagonal(upper, i)):
                x[i] -= A[i, p] * x[p]
            if not unit:
                x[i] /= A[i, i]

    @T.prim_func
    def call(x: Operand, A: Triangle):
        T.requires(suitable(x, A) and m * m >= LEAST_2)
        shape = ints(UPPER if upper else LOWER, AS_STORED, UNIT if unit else NOT_UNIT, m)
        T.call_extern("void", _symbol(name), order(A), *shape, *passed(A), *passed(x, "rw"))

    return _pattern(name, meaning, call)


def gemv(real, name):
    Result, Left, Right = vector(real, m), matrix(real, m, n), vector(real, n)
    Real = getattr(T, real)

    @T.prim_func
    def meaning(y: Result, A: Left, x: Right, alpha: Real):
        for i, j in T.grid(m, n):
            y[i] += alpha * A[i, j] * x[j]

    @T.macro
    def add_product(y, A, x, sign):
        operands = sign, *passed(A), *passed(x), Real(1), *passed(y, "rw")
        T.call_extern("void", _symbol(name), order(A), *ints(AS_STORED, m, n), *operands)

    @T.prim_func
    def call(y: Result, A: Left, x: Right, alpha: Real):
        T.requires(suitable(y, A, x) and alpha != 0 and m * n >= LEAST_2)
        safe = T.alloc_buffer((), "bool")
        safe[()] = is_moderate(alpha)
        if T.abs(alpha) == 1:
            add_product(y, A, x, alpha)
        else:  # reading all of A to check it would cost as much as the call
            check(safe, x, is_moderate)
            scaled = T.alloc_buffer((n,), real)
            for j in T.vectorized(n):
                scaled[j] = alpha * x[j]
            if safe[()]:
                add_product(y, A, scaled, Real(1))
        return safe

    return _pattern(name, meaning, call)


def ger(real, name):
    Result, Column, Row = matrix(real, m, n), vector(real, m), vector(real, n)
    Real = getattr(T, real)

    @T.prim_func
    def meaning(A: Result, x: Column, y: Row, alpha: Real):
        for i, j in T.grid(m, n):
            A[i, j] += alpha * x[i] * y[j]

    @T.prim_func
    def call(A: Result, x: Column, y: Row, alpha: Real):
        T.requires(suitable(A, x, y) and alpha != 0 and m * n >= LEAST_2)
        operands = alpha, *passed(x), *passed(y), *passed(A, "rw")
        safe = T.alloc_buffer((), "bool")
        safe[()] = is_moderate(alpha)
        check(safe, x, is_moderate)
        check(safe, y, is_moderate)
        if safe[()]:
            T.call_extern("void", _symbol(name), order(A), *ints(m, n), *operands)
        return safe

    return _pattern(name, meaning, call)


def dot(real, name):
    Total, First, Second = T.Buffer((), real), vector(real, n), vector(real, n)
    Real = getattr(T, real)

    @T.prim_func
    def meaning(total: Total, x: First, y: Second, alpha: Real):
        for i in range(n):
            total[()] += alpha * x[i] * y[i]

    @T.prim_func
    def call(total: Total, x: First, y: Second, alpha: Real):
        T.requires(suitable(x, y) and n >= LEAST_1)
        found = T.call_extern(real, _symbol(name), T.int32(n), *passed(x), *passed(y))
        safe = T.alloc_buffer((), "bool")
        safe[()] = (T.abs(alpha) == 1) | (is_moderate(alpha) & is_moderate(found) & (found != 0))
        if safe[()]:
            total[()] += alpha * found
        return safe

    return _pattern(name, meaning, call)


def axpy(real, name):
    Result, Operand, Real = vector(real, n), vector(real, n), getattr(T, real)

    @T.prim_func
    def meaning(y: Result, x: Operand, alpha: Real):
        for i in range(n):
            y[i] += alpha * x[i]

    @T.prim_func
    def call(y: Result, x: Operand, alpha: Real):
        T.requires(suitable(y, x) and is_normal(alpha) and n >= LEAST_1)
        T.call_extern("void", _symbol(name), T.int32(n), alpha, *passed(x), *passed(y, "rw"))

    return _pattern(name, meaning, call)


def scal(real, name):
    Operand, Real = vector(real, n), getattr(T, real)

    @T.prim_func
    def meaning(x: Operand, alpha: Real):
        for i in range(n):
            x[i] = alpha * x[i]

    @T.prim_func
    def call(x: Operand, alpha: Real):
        T.requires(x.strides[0] > 0 and is_normal(alpha) and n >= LEAST_1)
        T.call_extern("void", _symbol(name), T.int32(n), alpha, *passed(x, "rw"))

    return _pattern(name, meaning, call)


_HALVES = {"_lower": False, "_upper": True}
_DIAGONALS = {"": False, "_unit": True}
# Of two that cover the same loops, the earlier is preferred.
_VARIANTS = {
    gemm: [],
    syrk: [_HALVES],
    syr2k: [_HALVES],
    trmm: [_HALVES, _DIAGONALS],
    trsm: [_HALVES, _DIAGONALS],
    gemv: [],
    ger: [],
    trsv: [_HALVES, _DIAGONALS],
    dot: [],
    axpy: [],
    scal: [],
}

PATTERNS = {
    letter + routine.__name__ + "".join(words): partial(routine, real, *map(dict.get, ways, words))
    for routine, ways in _VARIANTS.items()
    for words in product(*ways)
    for letter, real in (("s", "float32"), ("d", "float64"))
}
