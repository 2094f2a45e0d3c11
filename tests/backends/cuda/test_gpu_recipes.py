"""Automatic schedules for a GPU, in the simulator and through `ptxas`, against NumPy and SciPy."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from helpers.gpu import assert_close, both_ways, normal, sparse
from helpers.gpu.driver import assembled

import einloom as el

S = sparse(70, 70)


def skewed():
    """Rows that end on, just past and far past the end of a piece, and one that is empty."""
    dense = sparse(43, 3000, 0.003).toarray()
    dense[3], dense[4, :1025], dense[5, :1024], dense[7], dense[42, :2049] = (
        normal(3000),
        2,
        1,
        0,
        1,
    )
    return sp.csr_array(dense)


def attention(S, Q, K):
    return el.softmax(S * (Q @ K.T)) @ K


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def stencil(x):
    return x[1:-1, 1:-1] * 4 - x[2:, 1:-1] - x[:-2, 1:-1] - x[1:-1, 2:] - x[1:-1, :-2]


def softmax(x):
    return scipy.special.softmax(x, axis=-1)


# Each has its arguments, and the most kernels that it may launch.
CASES = {
    "map": (lambda x, y: np.tanh(x) * y + 1, [normal(20003), normal(20003)], 1),
    "stencil": (stencil, [normal(33, 47)], 1),
    "total": (lambda x: x.mean(), [normal(100001)], 4),
    "columns": (lambda x: x.mean(0), [normal(3000, 40)], 3),
    "argmax": (lambda x: x.argmax(1), [normal(50, 600).round(1)], 1),
    "softmax": (softmax, [normal(9, 300)], 1),
    "short rows": (softmax, [normal(101, 6)], 1),
    "layer norm": (layer_norm, [normal(3, 7, 1000)], 1),
    "product": (lambda a, b: np.maximum(a @ b, 0), [normal(70, 45), normal(45, 133)], 1),
    "min-plus": (lambda a, b: (a[:, :, None] + b).min(1), [normal(70, 40), normal(40, 50)], 1),
    "scan": (lambda x: np.cumsum(x, 1), [normal(50, 60)], 2),
    "spmv": (lambda S, x: S @ x, [S, normal(70)], 4),
    "spmm": (lambda S, X: S @ X, [S, normal(70, 33)], 4),
    "sddmm": (lambda S, A: S * (A @ A.T), [S, normal(70, 33)], 7),
    "scatter": (lambda S, x: S.T @ x, [S, normal(70)], 5),
    "skewed spmv": (lambda S, x: S @ x, [skewed(), normal(3000)], 5),
    "skewed spmm": (lambda S, X: S @ X, [skewed(), normal(3000, 40) / 9], 5),
    "skewed sddmm": (lambda S, A, B: S * (A @ B.T), [skewed(), normal(43, 9), normal(3000, 9)], 8),
    "skewed scatter": (lambda S, x: S.T @ x, [skewed(), normal(43)], 6),
    "skewed attention": (attention, [skewed(), normal(43, 8), normal(3000, 8)], 15),
}


def built(function, args, **options):
    return el.build(el.jit(function, **options).trace(*args), target="sm_90")


@pytest.mark.parametrize("name", CASES)
def test_a_recipe_is_right_and_spills_nothing(name, gpu, tmp_path):
    function, args, kernels = CASES[name]
    exe = built(function, args)
    for got in both_ways(gpu, exe, *args):
        assert_close(got, function(*args))
    assert len(gpu.launches) <= kernels
    assert max(np.prod(launch.block) for launch in gpu.launches) >= 32
    if report := assembled(exe.source("ptx").split("//llvm")[0], tmp_path):
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report)) == {"0"}


def test_only_scatters_are_atomic_and_none_under_strict_fp():
    def is_atomic(name, **options):
        return bool(re.search(r"\b(atom|red)\.", built(*CASES[name][:2], **options).source("ptx")))

    assert is_atomic("scatter")
    assert not any([is_atomic("scatter", strict_fp=True), is_atomic("total"), is_atomic("spmv")])
    assert not is_atomic("skewed spmv")


def test_a_long_row_is_shared_among_blocks(gpu):
    row, x = sp.csr_array(np.ones((2, 100_000), "float32")), np.ones(100_000, "float32")
    assert_close(built(lambda S, x: S @ x, [row, x])(row, x), row @ x)
    assert max(np.prod(each.grid) for each in gpu.launches) > 10


@pytest.mark.parametrize(
    ("function", "shapes", "dtype"),
    [
        (lambda a, b: np.maximum(a @ b, 0), [(64, 64), (64, 128)], "float16"),
        (lambda a, b: a.T @ b.T, [(45, 70), (33, 45)], "float16"),
        (lambda a, b: a @ b.transpose(0, 2, 1), [(2, 20, 50), (2, 40, 50)], "bfloat16"),
    ],
)
def test_16_bit_products_use_tensor_cores(function, shapes, dtype, gpu):
    dtype = pytest.importorskip("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype
    args = [(normal(*shape) * 2).round().astype(dtype) for shape in shapes]
    for got in both_ways(gpu, built(function, args), *args):
        np.testing.assert_array_equal(got, function(*args))
    assert "mma.sync.aligned.m16n8k16" in gpu.ptx[0] and len(gpu.launches) == 1
    assert "mma.sync" not in built(function, args, strict_fp=True).source("ptx")


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_large_product_leaves_room_for_two_blocks(dtype, tmp_path):
    ptx = built(lambda a, b: a @ b, [np.zeros((2048, 2048), dtype)] * 2).source("ptx")
    assert re.search(r"(ld|st)\.shared\.v4", ptx) and ".local" not in ptx
    if report := assembled(ptx, tmp_path):
        assert int(re.search(r"Used (\d+) registers", report)[1]) <= 128
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", report)) == {"0"}


def test_strict_fp_keeps_the_order_of_a_sum(gpu):
    x = normal(3, 700)
    got = built(lambda x: x.sum(1), [x], strict_fp=True)(x)
    np.testing.assert_array_equal(got, np.cumsum(x, 1)[:, -1])


def test_a_map_moves_16_bytes_at_a_time_from_any_view(gpu):
    x = normal(20010)
    exe = built(lambda x, y: x * y + x, [x[:20003]] * 2)
    ptx = exe.source("ptx").split("//llvm")[0]
    assert re.search(r"ld\.global\.nc\.v(4\.[bf]32|2\.b64)", ptx) and "fma" not in ptx
    for a, b in [(x[:20003], x[4:20007]), (x[1:20004], x[4:20007])]:
        np.testing.assert_array_equal(exe(a, b), a * b + a)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_huge_angles_and_remainders_need_no_library(dtype, gpu):
    def waves(x, y):
        return np.sin(x), np.cos(x), np.tan(x), np.fmod(x, y)

    reach = np.finfo(dtype).maxexp - 4
    x, y = (np.ldexp(normal(n, dtype=dtype), np.arange(n) % reach)[:1100] for n in (1100, 1101))
    x[:3], y = (np.inf, np.nan, -0.0), y[::-1].copy()
    with np.errstate(invalid="ignore"):
        *wanted, rest = waves(x, y)
    *got, remainder = built(waves, [x, y])(x, y)
    np.testing.assert_allclose(got, wanted, rtol=4 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(remainder, rest)


def test_the_trace_replays_by_hand():
    function, args, _ = CASES["product"]
    module = el.jit(function).lower(*args)
    automatic, again = el.autoschedule(module, target="sm_80"), el.Schedule(module)
    automatic.trace.apply_to_schedule(again)
    assert "threadIdx.y" in str(automatic.trace) and again.mod.script() == automatic.mod.script()
