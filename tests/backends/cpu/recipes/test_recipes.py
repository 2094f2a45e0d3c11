"""Automatic schedules against NumPy and SciPy, on sizes at the edges of their tiles."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom import ir
from einloom.backends.cpu import recipes, target
from einloom.driver import pipeline

TARGETS = ["native"] + ["haswell"] * (not target.host().lacks(target.resolve("haswell")))
SIZES = [1, 2, 5, 7, 15, 16, 17, 31, 63, 65, 97, 130, 257, 521]


def whole_numbers(rng, shape, dtype):
    return rng.integers(-3, 4, shape).astype(dtype)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


# Each operand's axes are letters; a capital marks a CSR matrix.
DENSE = {
    "product": ("ik,kj", lambda a, b: a @ b),
    "epilogue": ("ik,kj,j", lambda a, b, c: np.maximum(a @ b + c, 0)),
    "producers": ("ik,kj", lambda a, b: abs(a) @ (b * 2 - 1)),
    "left transposed": ("ki,kj", lambda a, b: a.T @ b),
    "right transposed": ("ik,jk", lambda a, b: a @ b.T),
    "batched": ("bik,bkj", lambda a, b: a @ b),
    "two depths": ("ibk,kbj", lambda a, b: np.einsum("ibk,kbj->ij", a, b)),
    "min-plus": ("ik,kj", lambda a, b: (a[:, :, None] + b).min(1)),
    "matrix-vector": ("ik,k", lambda a, x: a @ x + 1),
    "vector-matrix": ("k,kj", lambda x, a: x @ a * 2),
    "total": ("ij", lambda a: a.sum()),
    "row maxima": ("ij", lambda a: a.max(1)),
    "column sums": ("ij", lambda a: a.sum(0) - 1),
    "outer axes": ("ibj", lambda a: a.sum((0, 2))),
    "first maximum": ("ij", lambda a: a.argmax(1) + a.argmin(0).sum()),
    "transposing map": ("ij,ji", lambda a, b: a - b.T),
    "symmetric part": ("ii", lambda a: a + a.T - a.diagonal()),
    "strided map": ("ij", lambda a: a[::-1, ::-1] + a[:, :1]),
    "nearest": ("ik,jk", lambda p, c: ((p[:, None] - c) ** 2).sum(-1).argmin(1)),
    "centred rows": ("bij", lambda x: x - x.max(-1, keepdims=True) + x.sum(-1, keepdims=True)),
    "two layers": ("ik,kj,jb", lambda x, v, w: np.maximum(x @ v, 0) @ w),
}
SPARSE = {
    "SpMV": ("IK,k", lambda S, x: S @ x - 1),
    "SpMM": ("IK,kj", lambda S, X: np.maximum(S @ X, 0)),
    "SDDMM": ("IJ,ik,jk", lambda S, A, B: S * (A @ B.T)),
    "scattered SpMV": ("KI,k", lambda S, x: S.T @ x),
    "scattered SpMM": ("KI,kj", lambda S, X: S.T @ X),
    "dense times sparse": ("ik,KJ", lambda X, S: X @ S),
    "sum of entries": ("IJ", lambda S: (S * S).sum()),
    "scaled": ("IJ,j", lambda S, x: S * x),
}
KERNELS = DENSE | SPARSE


def operands(spec, rng, dtype):
    sizes = {axis: int(rng.choice(SIZES)) for axis in "ijk"} | {"b": int(rng.integers(1, 5))}
    arrays = []
    for axes in spec.split(","):
        array = whole_numbers(rng, [sizes[axis] for axis in axes.lower()], dtype)
        if axes.isupper():
            array = sp.csr_array(array * (rng.random(array.shape) < rng.choice([0.02, 0.4])))
        arrays.append(array)
    return arrays


def dense(x):
    return x.toarray() if sp.issparse(x) else x


@pytest.fixture
def refusals(monkeypatch):
    """A refused recipe falls back to a slower one, which no result would reveal."""
    found = []

    def watched(schedule):
        def run(*args, **options):
            try:
                schedule(*args, **options)
            except el.ScheduleError as error:
                found.append(str(error))
                raise

        return run

    for recipe in recipes._RECIPES:
        monkeypatch.setattr(recipe, "schedule", watched(recipe.schedule))
    return found


@pytest.mark.in_turn
@pytest.mark.parametrize("cpu", TARGETS)
@pytest.mark.parametrize("name", KERNELS)
def test_static_then_symbolic_sizes(name, cpu, monkeypatch, refusals, exhaustive):
    monkeypatch.setenv("EINLOOM_TARGET", cpu)
    spec, function = KERNELS[name]
    for seed in range(6 if exhaustive else 1):
        rng = np.random.default_rng([seed, len(cpu), *name.encode()])
        dtype = rng.choice(["float32", "float32", "float64", "int32", "int16"])
        jitted = el.jit(function)
        for _ in range(3):
            args = operands(spec, rng, dtype)
            got, want = dense(jitted(*args)), dense(function(*args))
            assert got.dtype == want.dtype
            np.testing.assert_array_equal(got, want, err_msg=str([a.shape for a in args]))
    assert not refusals


@pytest.mark.parametrize("name", ["epilogue", "transposing map", "column sums", "SpMM"])
def test_partial_tiles_write_nothing_past_the_output(name):
    spec, function = KERNELS[name]
    args = operands(spec, np.random.default_rng(3), "float32")
    want = function(*args)
    memory = np.full(want.size + 256, np.nan, "float32")
    out = memory[128:-128].reshape(want.shape)
    el.jit(function)(*args, out=out)
    np.testing.assert_array_equal(out, want)
    assert np.isnan(memory[:128]).all() and np.isnan(memory[-128:]).all()


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x.sum(), [(3_000_001,)]),
        (lambda x: x.sum(0), [(5000, 300)]),
        (lambda a, b: a @ b, [(200, 1500), (1500, 130)]),
        (lambda x: x.T @ x, [(300_001, 9)]),
        (softmax, [(700, 900)]),
    ],
)
def test_the_thread_count_never_changes_a_bit(function, shapes):
    rng = np.random.default_rng(0)
    args = [rng.random(shape, "float32") for shape in shapes]
    jitted, before, results = el.jit(function), el.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            el.set_num_threads(threads)
            results.append(jitted(*args))
    finally:
        el.set_num_threads(before)
    assert all(np.array_equal(results[0], other) for other in results[1:])
    np.testing.assert_allclose(results[0], function(*[a.astype("float64") for a in args]), 2e-6)


@pytest.mark.parametrize(("shape", "axis"), [((1 << 24,), 0), ((1 << 21, 4), 0), ((3, 1 << 22), 1)])
def test_long_sums_are_blocked(shape, axis):
    tenths = np.full(shape, 0.1, "float32")
    want = tenths.sum(axis, dtype="float64")
    np.testing.assert_allclose(el.jit(lambda x: x.sum(axis))(tenths), want, rtol=2e-5)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x.sum(1), [(40, 3000)]),
        (lambda a, b: a @ b, [(9, 1100), (1100, 70)]),
        (lambda a, x: a @ x, [(70, 1100), (1100,)]),
    ],
)
def test_strict_fp_keeps_the_order_of_terms(function, shapes):
    rng = np.random.default_rng(1)
    args = [rng.random(shape, "float32") for shape in shapes]
    terms = args[0] if len(args) == 1 else np.einsum("ik,k...->ik...", *args)
    want = np.cumsum(terms, axis=1)[:, -1]
    np.testing.assert_array_equal(el.jit(function, strict_fp=True)(*args), want)


@pytest.mark.parametrize("name", ["epilogue", "column sums", "SDDMM", "scattered SpMV"])
def test_the_trace_replays_as_python(name):
    spec, function = KERNELS[name]
    module = el.jit(function).lower(*operands(spec, np.random.default_rng(5), "float32"))
    automatic, sch = el.autoschedule(module), el.Schedule(module)
    exec(str(automatic.trace), {"sch": sch})
    assert str(sch.mod) == str(automatic.mod) != str(module)


@pytest.mark.parametrize(
    ("cpu", "instruction", "accumulators"),
    [
        ("skylake-avx512", r"vfmadd231ps\s.*(%zmm\d+)", 24),
        ("haswell", r"vfmadd231ps\s.*(%ymm\d+)", 12),
        ("neoverse-n1", r"fmla\s+(v\d+)\.4s", 24),
    ],
)
def test_a_product_fills_the_targets_registers(cpu, instruction, accumulators):
    a = np.ones((384, 384), "float32")
    assembly = el.build(el.jit(lambda a: a @ a).trace(a), target=cpu).source("asm")
    assert len(set(re.findall(instruction, assembly))) >= accumulators


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (softmax, [(1201, 1000)]),
        (lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), [(2003, 700)]),
        (lambda q, k, v: softmax(q @ k.swapaxes(1, 2)) @ v, [(3, 700, 20)] * 3),
        (lambda p, c: ((p[:, None] - c) ** 2).sum(-1).min(1), [(9001, 10), (130, 10)]),
        (lambda x: np.tanh(x @ x.T).sum(), [(3001, 10)]),
        (lambda x, y: (x @ y.T).max(0) + 1, [(5001, 10), (300, 10)]),
    ],
)
def test_row_wise_work_keeps_only_a_band(function, shapes, refusals):
    rng = np.random.default_rng(2)
    args = [rng.random(shape, "float32") for shape in shapes]
    jitted, machine = el.jit(function), target.resolve()
    flat = pipeline.flattened(*jitted.trace(*args).values(), machine, auto=True)
    scratch = [s.tensor for s in ir.statements(flat.loops) if isinstance(s, ir.Alloc)]
    assert max(ir.constant(ir.product(t.shape)) * t.dtype.size for t in scratch) <= 3 << 20
    for inputs in (args, [array[1:] for array in args]):  # static sizes, then symbolic ones
        np.testing.assert_allclose(jitted(*inputs), function(*inputs), rtol=1e-4, atol=1e-5)
    assert not refusals
