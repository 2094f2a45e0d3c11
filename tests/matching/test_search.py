"""The steps that bring loops into a pattern's shape, and what is reported."""

import ctypes
import subprocess

import numpy as np
import pytest
from helpers.matched import assert_agree, kernel, names, operands

import einloom as el
from einloom import ir
from einloom import tir as T
from einloom.ir.limits import Limit

MATMUL = """
void matmul(unsigned l, unsigned m, unsigned n,
            float z[restrict l][m], float x[restrict l][n], float y[restrict n][m]) {
  for (unsigned i = 0; i < l; i++)
    for (unsigned j = 0; j < m; j++) {
      z[i][j] = 0;
      for (unsigned k = 0; k < n; k++)
        z[i][j] += x[i][k] * y[k][j];
    }
}
"""
TILE = """
long calls;
void tile(float *c, const float *a, const float *b, long stride) {
  __atomic_add_fetch(&calls, 1, __ATOMIC_RELAXED);
  for (int j = 0; j < 6; j++)
    for (int k = 0; k < 4; k++) c[j] += a[k] * b[k * stride + j];
}
"""
GRID = "for (int i = 0; i < m; i++) for (int j = 0; j < n; j++)"
DEPTH = "for (int p = 0; p < k; p++)"


@T.prim_func
def meaning(C: T.Buffer((6,)), A: T.Buffer((4,)), B: T.Buffer((4, 6))):
    for j, k in T.grid(6, 4):
        C[j] += A[k] * B[k, j]


@T.prim_func
def call(C: T.Buffer((6,)), A: T.Buffer((4,)), b: T.handle):
    stride = T.int64()
    B = T.match_buffer(b, (4, 6), strides=[stride, 1])
    T.call_extern("void", "tile", C.data, A.data, B.data, stride)


def compiled(text, path):
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input=text, text=True, check=True)
    return path


def count_calls(library):
    return ctypes.c_long.in_dll(ctypes.CDLL(str(library)), "calls").value


def outline(body, depth=0):
    for stmt in body:
        if isinstance(stmt, ir.For):
            yield "  " * depth + f"{stmt.domain.start} to {stmt.domain.stop}"
            yield from outline(stmt.body, depth + 1)
        else:
            yield "  " * depth + type(stmt.body[0]).__name__


def multiply(source, rows, columns, depth):
    rng = np.random.default_rng(1)
    x, y = (rng.integers(-4, 5, s).astype("f4") for s in [(rows, depth), (depth, columns)])
    z = np.full((rows, columns), np.nan, "f4")
    el.build(source)(rows, columns, depth, z, x, y)
    np.testing.assert_array_equal(z, x @ y)


def test_fission_and_fixed_tiles_with_remainders(tmp_path):
    library = compiled(TILE, tmp_path / "tile.so")
    found = el.match(el.parse(MATMUL, "c"), el.Pattern(meaning, call, library=library))
    assert [(match.pattern, match.line) for match in found.matches] == [("meaning", 8)]
    assert list(outline(found.schedule.mod["matmul"].loops)) == [
        "0 to l",
        "  0 to m",
        "    Store",
        "  0 to m // 6",
        "    0 to n // 4",
        "      MatchedCall",
        "  0 to 6 * (m // 6)",
        "    4 * (n // 4) to n",
        "      Reduce",
        "  6 * (m // 6) to m",
        "    0 to n",
        "      Reduce",
    ]
    multiply(found.schedule, 3, 20, 11)
    assert count_calls(library) == 3 * 3 * 2
    for sizes in [(2, 5, 9), (2, 12, 8), (1, 7, 3), (2, 6, 0)]:
        multiply(found.schedule, *sizes)


def test_the_trace_replays_every_step():
    module = el.parse(MATMUL, "c")
    for patterns in (el.Pattern(meaning, call), "cblas"):
        found, sch = el.match(module, patterns), el.Schedule(module)
        assert "distribute" in str(found.schedule.trace)
        exec(str(found.schedule.trace), {"sch": sch})
        assert sch.mod.script() == found.schedule.mod.script()


def test_each_pattern_calls_its_own_library(tmp_path):
    libraries = [compiled(TILE, tmp_path / f"{name}.so") for name in "ab"]
    for library in libraries:
        found = el.match(el.parse(MATMUL, "c"), el.Pattern(meaning, call, library=library))
        multiply(found.schedule, 1, 6, 4)
    assert list(map(count_calls, libraries)) == [1, 1]


def test_a_missing_library_or_symbol(tmp_path):
    other = compiled("int other;", tmp_path / "other.so")
    for library, message in [(tmp_path / "no.so", "can't be loaded"), (other, "define tile")]:
        found = el.match(el.parse(MATMUL, "c"), el.Pattern(meaning, call, library=library))
        with pytest.raises(el.Error, match=message):
            el.build(found.schedule)


def test_a_stride_that_the_routine_cannot_take():
    module = el.parse(
        MATMUL.replace("[restrict n][m]", "[m][n]").replace("y[k][j]", "y[j][k]"), "c"
    )
    found = el.match(module, el.Pattern(meaning, call))
    assert not found.matches and "y has a stride of n where B needs 1" in found.misses[0].reason


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (f"{GRID} {{ double s = 0; {DEPTH} s += B[j][p] * A[i][p]; C[i][j] = s - 1; }}", "dgemm"),
        (
            f"{GRID} {DEPTH} {{ double a = A[i][p], b = B[p][j], t = b * a; C[i][j] += t; }}",
            "dgemm",
        ),
        (f"{GRID} {{ double t = alpha * A[i][j]; {DEPTH} C[i][p] -= B[j][p] * t; }}", "dgemm"),
        (f"{GRID} {DEPTH} C[i][j] = fma(A[i][p], B[p][j], C[i][j]);", "dgemm"),
        (f"{GRID} {DEPTH} C[i][j] += x[p] * A[i][j] * y[j];", "daxpy"),
        (f"{GRID} {DEPTH} C[i][j] += x[j] * A[i][p] * B[p][j];", "dgemv"),
        (f"{GRID} {{ x[i] += A[i][j] * B[0][j]; y[j] += A[i][j] * B[1][i]; }}", "dgemv dgemv"),
        (
            "for (int i = 0; i < m; i++) for (int b = 0; b < 2; b++) for (int j = 0; j < n; j++)"
            f"{{ double s = 0; {DEPTH} s += A[i][p] * B[p + b][j]; C[i][j + b] = s; }}",
            "dgemm",
        ),
        (f"if (alpha > 1) {GRID} if (k > 2) y[i] += A[i][j] * x[j];", "dgemv"),
    ],
)
def test_operands_are_found_through_other_spellings(body, wanted):
    found = el.match(module := kernel(body))
    assert names(found) == wanted.split()
    assert_agree(el.build(found.schedule), module, operands())


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("for (int j = 0; j < n; j++) x[j + 1] += alpha * x[j];", "may be the x"),
        ("for (int j = 0; j < n; j++) x[j] += alpha * x[j];", "may be the x"),
        ("for (int j = 0; j < n; j++) x[j] *= x[3];", "may be the x"),
        ("for (int j = 0; j < n; j++) x[4] += x[j] * y[j];", "may be the x"),
        ("for (int j = 0; j < n; j++) { x[j] *= alpha; x[j + 1] = fabs(x[j]); }", "cycle"),
        ("for (int j = 0; j < n; j++) if (x[j] > 0) y[j] += x[j];", "the data decides"),
        ("for (int j = 1; j < n; j *= 2) y[j] += x[j];", "counted loops"),
        ("for (int j = 0; j < n; j++) { if (x[j] > 2) break; y[j] += x[j]; }", ""),
        ("for (int j = 0; j < n; j++) y[j] += x[j] / alpha;", "no pattern computes"),
    ],
)
def test_misses_have_reasons(body, reason):
    found = el.match(module := kernel(body))
    assert not found.matches and {miss.line for miss in found.misses} == {2}
    assert reason in str(found)
    assert_agree(el.build(found.schedule), module, operands())


def test_strict_fp_keeps_its_sums():
    found = el.match(kernel(f"{GRID} y[i] += A[i][j] * x[j];", strict_fp=True))
    assert not found.matches and "strict_fp" in found.misses[0].reason


def test_when_isl_gives_up_the_report_says_so(monkeypatch):
    module = kernel("for (int j = 0; j < n; j++) x[2 * j] += alpha * x[2 * j + 1];")
    assert el.match(module).matches
    monkeypatch.setattr("einloom.ir.limits.ISL_STEPS", Limit(1, ""))
    found = el.match(module)
    assert not found.matches and "out of budget" in found.misses[0].reason


def test_the_rest_is_scheduled_automatically():
    found = el.match(kernel(f"{GRID} {{ y[i] += A[i][j] * x[j]; C[i][j] = B[i][j] + 1; }}"))
    assert " x double>" in el.build(found.schedule).source("llvm")
    assert " x double>" not in el.build(found.schedule, auto=False).source("llvm")
    assert "cblas" not in el.build(found.schedule).source("c")


def test_structured_ops():
    a, b = np.arange(99.0).reshape(9, 11) % 7, np.arange(143.0).reshape(13, 11) % 5
    found = el.match(el.jit(lambda a, b: np.maximum(a @ b.T, 50)).trace(a, b))
    assert names(found) == ["dgemm"]
    np.testing.assert_array_equal(el.build(found.schedule)(a, b), np.maximum(a @ b.T, 50))
    assert "scf.for" in found.schedule.mod.mlir()


def test_mlir_loops():
    text = """func.func @f(%A: memref<9x8xf32>, %x: memref<8xf32>, %y: memref<9xf32>) {
      affine.for %i = 0 to 9 { affine.for %j = 0 to 8 {
        %a = affine.load %A[%i, %j] : memref<9x8xf32>
        %b = affine.load %x[%j] : memref<8xf32>
        %c = affine.load %y[%i] : memref<9xf32>
        %p = arith.mulf %a, %b : f32
        %s = arith.addf %p, %c : f32
        affine.store %s, %y[%i] : memref<9xf32>
      } }
      return
    }"""
    found = el.match(module := el.parse(text, "mlir"))
    assert names(found) == ["sgemv"]
    args = [np.arange(72, dtype="f4").reshape(9, 8), np.arange(8, dtype="f4"), np.ones(9, "f4")]
    assert_agree(el.build(found.schedule), module, args)


def test_a_script_stays_in_bounds():
    @T.prim_func
    def shifted(X: T.Buffer((40,)), Y: T.Buffer((40,)), n: T.int32):
        for i in range(n):
            Y[i] += X[i + 1]

    found = el.match(shifted)
    assert names(found) == ["saxpy"]
    run, x = el.build(found.schedule), np.arange(40, dtype="f4")
    assert "cblas_saxpy" in run.source("llvm")
    assert_agree(run, shifted, [x, x * 2, 39])
    with pytest.raises(el.BoundsError):
        run(x, x * 2, 40)


@pytest.mark.parametrize("patterns", ["blas", 3, [None]])
def test_unknown_patterns(patterns):
    with pytest.raises(el.ArgumentError, match="'cblas'"):
        el.match(kernel(""), patterns)
