"""Kernels of every kind, called from C: here, and on AArch64 under qemu."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from helpers import ROOT
from helpers.c_callers import ARM, HERE, Caller, Made
from helpers.gcc_oracle import assert_alike, call_c, compile_c, copies, typed
from helpers.numpy_oracle import assert_same, dense, ints, sparse_ints

import einloom as el

pytestmark = pytest.mark.parametrize("machine", [HERE, ARM], ids=["here", "aarch64"])

f32, f16, c64 = (partial(ints, dtype=name) for name in ("float32", "float16", "complex64"))
RAMP = np.linspace(0.1, 9, 203, dtype="float32")
PICKS = np.arange(90) * 7 % 41
THREE_THREADS = {**os.environ, "EINLOOM_NUM_THREADS": "3"}


def csr(*shape, **options):
    return sp.csr_array(sparse_ints(*shape, **options))


def stored(format, *shape, **options):
    return el.convert(sparse_ints(*shape, **options), format)


def relax(u):
    for _ in range(12):
        u[1:-1] = (u[:-2] + u[2:]) / 2
    return u.sum()


DENSE = {
    "layer": (lambda x, w, b: np.maximum(x @ w + b, 0), f32(131, 70), f32(70, 93), f32(93)),
    "by_columns": (lambda a, b: (a + b).T * 2, np.asfortranarray(ints(37, 21)), ints(37, 21)),
    "bytes": (lambda a, b: a.astype("i4") @ b, ints(9, 35, dtype="u1"), ints(35, 19, dtype="i1")),
    "maths": (lambda x: (np.exp(x), np.log(x), np.sin(x), np.tanh(x), x**1.5, np.rint(x)), RAMP),
    "softmax": (lambda x: scipy.special.softmax(x, axis=1), ints(19, 45)),
    "totals": (lambda x: (x.sum(), x.max(0), x.argmin(1), (x > 0).any(1)), f32(301, 403)),
    "scan": (lambda x, c: np.cumsum(x * c, axis=1) // 2 % 5, ints(5, 33, dtype="int16"), 3),
    "gather": (lambda x, at: x[at] + np.bincount(at, minlength=41)[at], ints(41), PICKS),
    "halves": (lambda a, b, c: (a * b + a).astype("f8") * c, f16(77), f16(77, seed=1), 0.5),
    "phases": (lambda a, b: a @ b.conj(), c64(13, 17), c64(17, 9)),
    "relax": (relax, ints(59)),
}
SPARSE = {
    "spmv": (lambda S, x: S @ x, csr(300, 400), ints(400)),
    "spmm": (lambda S, X: S @ X, csr(40, 30, dtype="f4"), f32(30, 21)),
    "scattered": (lambda S, x: S.T @ x, csr(300, 400), ints(300)),
    "sddmm": (lambda S, A: S * (A @ A.T), csr(33, 33), ints(33, 11)),
    "merged": (lambda A, B: A - B, csr(20, 31), csr(20, 31, seed=1)),
    "spgemm": (lambda A, B: A @ B, csr(20, 31), csr(31, 17)),
    "doubled": (lambda S: S * 2j, stored("coo", 9, 14, dtype="complex64")),
    "blocked": (
        lambda S, x: S @ x,
        stored(el.Format(("dense", "compressed"), block=(2, 4), crd_bits=8), 12, 20),
        ints(20),
    ),
    "ttv": (lambda T, v: np.einsum("ijk,k->ij", T, v), stored("csf", 6, 7, 8), ints(8)),
    "nothing": (lambda A, B: A * B, csr(5, 6), sp.csr_array((5, 6))),
}


def blank(result):
    if result.format:
        return Made(result.format, result.dtype.numpy)
    shape = [size.value for size in result.shape]
    memory = np.full(int(np.prod(shape)), 99, result.dtype.numpy)
    return np.ndarray(
        shape, memory.dtype, memory, 0, [s.value * memory.itemsize for s in result.steps]
    )


@pytest.mark.parametrize("cases", [DENSE, SPARSE], ids=["dense", "sparse"])
def test_jitted_functions_agree_with_numpy(machine, cases, tmp_path):
    caller, checks = Caller(tmp_path, machine), []
    traced = {name: el.jit(f).trace(*args)["main"] for name, (f, *args) in cases.items()}
    caller.export(el.Module(traced))
    for name, (function, *args) in cases.items():
        given = [x.copy("K") if isinstance(x, np.ndarray) else x for x in args]
        results = list(map(blank, traced[name].results))
        plain = [x if np.isscalar(x) else dense(x).copy() for x in args]
        wanted = function(*plain)
        wanted = [*(wanted if isinstance(wanted, tuple) else [wanted]), *plain]
        checks.append((name, caller.call(name, *given, *results), [*results, *given], wanted))
    caller.run(env=THREE_THREADS)
    for name, call, got, wanted in checks:
        assert call.status == 0, name
        assert_same([x.tensor if isinstance(x, Made) else x for x in got], wanted, 8)


def test_c_agrees_with_gcc(machine, tmp_path, exhaustive):
    source = ROOT / "tests/frontends/c/kernels.c"
    caller, module = Caller(tmp_path, machine), el.load(source)
    oracle = compile_c(source.read_text(), "-w")
    names = [name for name in module if len(module[name].params) == 6 and hasattr(oracle, name)]
    names = names if exhaustive else names[machine is ARM :: 11]
    caller.export(el.Module({f"my_{name}": module[name] for name in names}))
    checks = []
    for name in names:
        for n, m in [(7, 9), (1, 1)]:
            arrays = [ints(400, dtype=t, seed=i) for i, t in enumerate(["f8", "f8", "f4", "i4"])]
            call_c(getattr(oracle, name), *(want := copies(typed(module[name], [n, m, *arrays]))))
            checks.append((name, caller.call(f"my_{name}", n, m, *arrays), arrays, want[2:]))
    caller.run(env=THREE_THREADS)
    for name, call, got, want in checks:
        assert call.status == 0, name
        assert_alike(got, want, 1e-6)


def test_a_matched_instruction(machine, tmp_path):
    text = """void dots(int m, int n, int k, int8_t a[m][k], int8_t b[k][n], int c[restrict m][n]) {
      for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) for (int p = 0; p < k; p++)
        c[i][j] += a[i][p] * b[p][j];
    }"""
    module, caller = el.parse(text, "c"), Caller(tmp_path, machine)
    found = el.match(module, "dotprod")
    assert found.matches
    caller.export(found.schedule if machine is ARM else module)
    a, b, c = ints(9, 37, dtype="i1") * 40, ints(37, 18, dtype="i1"), np.zeros((9, 18), "i4")
    caller.call("dots", 9, 18, 37, a, b, c)
    caller.run()
    assert_same(c, a.astype("i4") @ b)


def test_a_model_takes_its_weights_with_it(machine, tmp_path):
    def network(x, first, scale, second):
        return np.maximum(x @ (first * scale), 0) @ second.T

    x, *weights = f32(24, 40), f32(40, 50), f32(50), f32(33, 50)
    caller, y = Caller(tmp_path, machine), np.zeros((24, 33), "f4")
    caller.export(replace(el.jit(network).trace(x, *weights)["main"], constants=tuple(weights)))
    caller.call("network", x, y)
    caller.run()
    assert_same(y, network(x, *weights))
