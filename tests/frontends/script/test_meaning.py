"""What scripts compute: interpreted, compiled as written, and scheduled automatically."""

import math
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same, ints, sparse_ints
from helpers.scripts import check, runners, script

import einloom as el
from einloom import ir
from einloom import tir as T

NAN = np.nan


def floats(*shape, seed=0):
    return ints(*shape, dtype="float32", seed=seed)


def blank(*shape):
    return np.full(shape, NAN, "float32")


def blocks(module):
    return [s for s in ir.statements(module["main"].loops) if isinstance(s, ir.Block)]


def test_a_decorated_class_with_constants_from_around_it():
    rows, dtype, gain = 5, "float32", np.float32(2)

    @T.macro
    def clip(buffer, i, j, top=6):
        buffer[i, j] = T.min(buffer[i, j], top)

    @T.ir_module
    class Layers:
        @T.prim_func
        def scale(A: T.Buffer[(rows, 3), dtype], B: "T.Buffer((rows, 3), dtype)"):
            T.func_attr({"global_symbol": "scaled"})
            for i, j in T.grid(*A.shape):
                if rows > 4:
                    B[i, j] = gain * A[i, j] + math.floor(1.5)
                else:
                    B[i, j] = A[i + 100, j]
                clip(B, i, j)

    check(Layers, [floats(5, 3), blank(5, 3)], [np.minimum(2 * floats(5, 3) + 1, 6)])
    assert el.build(Layers)["scaled"] is not None and Layers["scale"].trusted


def test_symbolic_sizes_strides_and_scalars():
    module = script(
        "alpha: T.float32, shift: T.int32, a: T.handle, b: T.handle",
        """
        n, m = T.int32(), T.int64()
        s = T.int64()
        A = T.match_buffer(a, (n, m), "float32", strides=[s, 1])
        B = T.match_buffer(b, [m, n])
        for i, j in T.grid(n, m):
            with T.block():
                vi, vj = T.axis.remap("SS", [i, j])
                B[vj, vi] = alpha * A[vi, vj] + shift
        """,
    )
    for A in (floats(7, 9)[:, :5], floats(3, 20)[::-1], floats(4, 3).T, floats(0, 2)):
        for run in runners(module):
            B = blank(*A.T.shape)
            run(0.5, -3, A, B)
            assert_same(B, 0.5 * A.T - 3)


@pytest.mark.parametrize(
    "text,function",
    [
        ("T.exp(x) + T.log(T.abs(x) + 1)", lambda x: np.exp(x) + np.log1p(abs(x))),
        ("T.sigmoid(x) * T.rsqrt(x * x + 1)", lambda x: 1 / (1 + np.exp(-x)) / np.hypot(x, 1)),
        ("T.round(x)", lambda x: np.sign(x) * np.floor(abs(x) + 0.5)),
        ("T.nearbyint(x) + T.floor(x) * T.ceil(x)", lambda x: x.round() + x // 1 * np.ceil(x)),
        ("T.sinh(x) - T.atan(x) + x**2", lambda x: np.sinh(x) - np.arctan(x) + x**2),
        ("T.erf(x)", np.vectorize(math.erf)),
        (
            "x if -1 < x <= 2 and not x == 0 else 9",
            lambda x: np.where((x > -1) & (x <= 2) & (x != 0), x, 9),
        ),
        ("T.Select(x > 0, 1, 2) + max(x, 0, i)", lambda x: 2.0 - (x > 0) + np.arange(13)),
        ('T.Cast("int32", x * 2) / 4', lambda x: np.trunc(x / 2)),
        ("(i - 6) // 4 * 10 + (i - 6) % 4", lambda x: x * 2 // 4 * 10 + x * 2 % 4),
        (
            "T.truncmod(i - 6, 4) + (i << 2 | 1)",
            lambda x: np.fmod(x * 2, 4) + 4 * np.arange(13) + 1,
        ),
        ('T.Cast("float16", x) * T.float16(0.1)', lambda x: x.astype("f2") * np.float16(0.1)),
    ],
)
def test_scalar_functions(text, function):
    module = script(
        "A: f32[13], B: f32[13]", f"for i in range(13):\n    x = A[i]\n    B[i] = {text}"
    )
    x = np.arange(-6, 7, dtype="float32") / 2
    check(module, [x, blank(13)], [function(x).astype("float32")], tolerance=8)


def test_control_flow():
    module = script(
        "A: i32[6], Steps: i32[6], First: i32[]",
        """
        for i in T.parallel(6):
            x = T.alloc_buffer((), "int32")
            x[()], Steps[i] = A[i], 0
            while x[()] != 1:
                x[()] = T.if_then_else(x[()] % 2 == 0, x[()] // 2, 3 * x[()] + 1)
                Steps[i] += 1
        for i in range(6):
            if Steps[i] > 7:
                First[()] = i
                break
            elif i < 5 and A[i + 1] == 2:
                Steps[i], Steps[i + 1] = Steps[i + 1], Steps[i]
        """,
    )
    args = [np.arange(1, 7, dtype="i4"), np.zeros(6, "i4"), np.zeros((), "i4")]
    check(module, args, [np.array([1, 0, 7, 2, 5, 8], "i4"), np.array(5, "i4")])


def test_nested_blocks_and_windows():
    module = script(
        "A: f32[8, 12], B: f32[8]",
        """
        with T.block("root"):
            T.reads()
            for io, ko in T.grid(2, 3):
                with T.block("tile"):
                    vio, vko = T.axis.remap("SR", [io, ko])
                    T.reads(A[vio * 4 : vio * 4 + 4, vko * 4 : vko * 4 + 4])
                    tile = T.match_buffer(A[vio * 4 : vio * 4 + 4, vko * 4 : vko * 4 + 4], (4, 4))
                    with T.init():
                        for i in T.vectorized(4):
                            B[vio * 4 + i] = 1
                    for i in T.unroll(4):
                        for k in T.serial(0, 4, annotations={"note": [1, "a"]}):
                            with T.block("point"):
                                vi = T.axis.S((4, 8), i + 4)
                                vk = T.axis.opaque(4, k)
                                B[vio * 4 + vi - 4] -= tile[vi - 4, vk]
        """,
    )
    check(module, [floats(8, 12), blank(8)], [1 - floats(8, 12).sum(1)])


SUM = """
for {loops}:
    with T.block("sum"):
        {axes}
        with T.init():
            B[{at}] = 1
        B[{at}] = B[{at}] + A[vi, vk]
"""


def remap(kinds):
    return f'vi, vk = T.axis.remap("{kinds}", [i, k])'


@pytest.mark.parametrize(
    "loops,axes,at",
    [
        ("k, i in T.grid(6, 4)", remap("SR"), "vi"),
        ("k, i in T.grid(6, 4)", remap("SR"), "vi // 2"),
        ("i, k in T.grid(4, 6)", remap("SR"), "vi // 2"),
        ("i, k in T.grid(4, 6)", remap("SS"), "vi"),
        ("i, k in T.grid(4, 6)", remap("RR"), "vi"),
        ("i, k in T.grid(4, 6)", remap("RS"), "vi"),
        ("f in range(24)", "vi = T.axis.S(4, f // 6); vk = T.axis.R(6, f % 6)", "vi"),
        ("f, k in T.grid(8, 3)", "vi = T.axis.S(4, f // 2); vk = T.axis.R(6, f % 2 * 3 + k)", "vi"),
    ],
)
def test_an_init_runs_where_the_loops_say(loops, axes, at):
    """Python itself runs the same text, with the init under a test of the reduce axes."""
    text = SUM.format(loops=loops, axes=axes, at=at)
    A, B, reduced = floats(4, 6) + 4, np.full(4, 9, "float32"), []

    def axis(kind, value):
        reduced.extend([value] * (kind == "R"))
        return value

    words = SimpleNamespace(
        grid=lambda *extents: np.ndindex(extents),
        block=lambda name: nullcontext(reduced.clear()),
        axis=SimpleNamespace(
            S=lambda _, value: value,
            R=lambda _, value: axis("R", value),
            remap=lambda kinds, values: list(map(axis, kinds, values)),
        ),
    )
    names = {"T": words, "A": A, "B": B.copy(), "reduced": reduced}
    exec(text.replace("with T.init()", "if not any(reduced)"), names)
    check(script("A: f32[4, 6], B: f32[4]", text), [A, B], [names["B"]])


def test_an_init_runs_when_nothing_is_reduced():
    module = script(
        "A: f32[4, 4], B: f32[4]",
        """
        for i in range(4):
            for k in range(i):
                with T.block("sum"):
                    vi, vk = T.axis.remap("SR", [i, k])
                    with T.init():
                        B[vi] = 0
                    B[vi] += A[vi, vk]
        """,
    )
    check(module, [floats(4, 4), blank(4)], [np.tril(floats(4, 4), -1).sum(1)])


@pytest.mark.parametrize("kind", ["parallel", "vectorized", "parallel_scatter"])
def test_a_loop_of_the_wrong_kind_runs_in_order(kind):
    size = 200_000
    module = script(f"A: i64[{size}]", f"for i in T.{kind}({size - 1}):\n    A[i + 1] = A[i] + 1")
    A = np.zeros(size, "int64")
    el.build(module, auto=False)(A)
    assert_same(A, np.arange(size))


@pytest.mark.parametrize(
    "update,reducer,complete",
    [
        ("B[vi] + A[vi, vk]", "add", True),
        ("A[vi, vk] * B[vi]", "mul", True),
        ("T.max(B[vi], A[vi, vk])", "max", True),
        ("B[vi] - A[vi, vk]", "add", True),
        ("B[vi] + B[0]", "add", False),
        ("A[vi, vk] - B[vi]", None, False),
    ],
)
def test_reductions_are_recognised(update, reducer, complete):
    body = SUM.format(loops="i, k in T.grid(4, 6)", axes=remap("SR"), at="vi")
    (block,) = blocks(script("A: f32[4, 6], B: f32[4]", body.replace("B[vi] + A[vi, vk]", update)))
    (stmt,) = block.body
    assert (stmt.reducer.name if isinstance(stmt, ir.Reduce) else None) == reducer
    assert block.complete == complete


def test_a_partly_written_buffer_is_not_complete():
    body = (
        'for i in range(4):\n    with T.block("B"):\n        v = T.axis.S(4, i)\n        B[v] = 0'
    )
    assert [blocks(script(f"B: f32[{n}]", body))[0].complete for n in (4, 5)] == [True, False]


@pytest.mark.parametrize("comparison,order", [(">", 1), (">=", -1)])
def test_argmax_keeps_its_way_with_ties(comparison, order):
    module = script(
        "A: f32[5, 70], At: i32[5], Best: f32[5]",
        f"""
        for i, k in T.grid(5, 70):
            with T.block("argmax"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    At[vi] = -1
                    Best[vi] = T.min_value("float32")
                at: T.int32 = T.Select(A[vi, vk] {comparison} Best[vi], T.int32(vk), At[vi])
                best: T.float32 = T.Select(A[vi, vk] {comparison} Best[vi], A[vi, vk], Best[vi])
                At[vi] = at
                Best[vi] = best
        """,
    )
    assert not blocks(module)[0].body[0].reducer.ordered
    A = floats(5, 70)
    at = np.arange(70, dtype="i4")[::order][A[:, ::order].argmax(1)]
    check(module, [A, np.zeros(5, "i4"), blank(5)], [at, A.max(1)])


def test_c_functions():
    module = script(
        "A: f32[2, 6], B: f32[2, 6]",
        """
        T.evaluate(T.call_extern("handle", "memcpy", B.data, A.access_ptr("r", offset=6), 24))
        for i in T.vectorized(6):
            B[1, i] = T.call_extern("float32", "cbrtf", A[0, i])
            B[1, i] += T.call_extern("int32", "abs", T.int8(i - 3))
        """,
    )
    A = floats(2, 6) ** 3
    wanted = np.stack([A[1], floats(2, 6)[0] + abs(np.arange(6, dtype="f4") - 3)])
    check(module, [A, blank(2, 6)], [wanted], tolerance=4)


PRODUCT = """
for {loops} in T.grid({extents}):
    with T.block("Y"):
        vi, vj, vc = T.axis.remap("SRS", [i, j, c])
        with T.init():
            Y[vi, vc] = 0
        Y[vi, vc] += S[vi, vj] * X[vj, vc]
"""


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dcsr"])
@pytest.mark.parametrize("loops,extents", [("i, c, j", "7, 5, 9"), ("j, i, c", "9, 7, 5")])
def test_unstored_entries_annihilate(format, loops, extents):
    params = f'S: T.Buffer((7, 9), format="{format}"), X: f32[9, 5], Y: f32[7, 5]'
    module = script(params, PRODUCT.format(loops=loops, extents=extents))
    S, X = sparse_ints(7, 9, dtype="float32"), floats(9, 5)
    S[2], S[:, 4] = 0, 0
    wanted = S @ X
    X[4] = np.inf
    check(module, [sp.csr_array(S), X, blank(7, 5)], [wanted])


def test_a_sparse_parameter_keeps_its_pattern():
    module = script(
        'A: f32[6, 3], B: f32[8, 3], S: T.Buffer((6, 8), format="csr")',
        """
        for i, j, k in T.grid(6, 8, 3):
            with T.block("S"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    S[vi, vj] = 0
                S[vi, vj] += A[vi, vk] * B[vj, vk]
        """,
    )
    A, B, mask = floats(6, 3), floats(8, 3), sparse_ints(6, 8, dtype="float32")
    check(module, [A, B, sp.csr_array(mask)], [np.where(mask, A @ B.T, 0)])


def test_a_sparse_result_is_assembled():
    module = script(
        'A: T.Buffer((6, 8), format="csr"), B: T.Buffer((6, 8), format="csr")',
        """
        C = T.alloc_buffer((6, 8), format="csr")
        for i, j in T.grid(6, 8):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = A[vi, vj] + B[vi, vj]
        return C
        """,
    )
    A, B = (sparse_ints(6, 8, dtype="float32", seed=seed) for seed in (1, 2))
    for run in runners(module):
        C = run(sp.csr_array(A), sp.csr_array(B))
        assert_same(C, A + B)
        assert C.nnz == np.count_nonzero(abs(A) + abs(B))


def test_a_sparse_product_stores_only_what_is_reached():
    params = 'S: T.Buffer((7, 9), format="csr"), X: T.Buffer((9, 5), format="csr")'
    nest = PRODUCT.format(loops="i, j, c", extents="7, 9, 5")
    module = script(params, f'Y = T.alloc_buffer((7, 5), format="csr"){nest}return Y')
    S, X = sparse_ints(7, 9, dtype="float32"), sparse_ints(9, 5, dtype="float32")
    for run in runners(module):
        Y = run(sp.csr_array(S), sp.csr_array(X))
        assert_same(Y, S @ X)
        assert Y.nnz == np.count_nonzero(abs(S) @ abs(X))


def test_overlapping_arguments_are_read_as_they_were():
    module = script("A: f32[8], B: f32[8]", "for i in range(8):\n    B[i] = A[7 - i]")
    for run in runners(module):
        A = floats(8)
        run(A, A)
        assert_same(A, floats(8)[::-1])


@pytest.mark.parametrize("bounds", ["1, 9, 3", "8, -1, -1", "n, 0, -2", "4, 4, 2", "5, n, -3"])
def test_a_range_takes_a_step(bounds):
    loop = f"for i in range({bounds}): A[0] = A[0] * 2 + i"
    want, scope = np.ones(1, "float32"), {"n": 7}
    exec(loop, scope | {"A": want})
    for run in runners(script("A: f32[1], n: T.int32", loop)):
        run(got := np.ones(1, "float32"), 7)
        assert_same(got, want)


def test_and_and_or_of_constants_give_an_operand_as_in_python():
    none, three = 0, 3

    @T.prim_func
    def fill(A: T.Buffer((2,), "int32")):
        A[0] = none or 4
        A[1] = three and 5

    A = np.zeros(2, "int32")
    el.build(fill)(A)
    assert A.tolist() == [4, 5]
