"""What an exported function does with its arguments: sizes, statuses, overlap and ownership."""

import ctypes
import os
import subprocess
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.c_callers import Caller, Made
from helpers.gcc_oracle import call_c, compile_c
from helpers.numpy_oracle import assert_same, ints, sparse_ints

import einloom as el
from einloom.calling.externs import PACKAGES

SCRIPT = """
@T.prim_func
def reverse(a: T.handle, b: T.handle, c: T.float16, negate: T.bool):
    n = T.int64()
    A, B = T.match_buffer(a, (n,), "float32"), T.match_buffer(b, (n,), "float32")
    for i in range(n):
        B[i] = T.Select(negate, -A[n - 1 - i], A[n - 1 - i]) * T.cast(c, "float32")

@T.prim_func
def apart(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
    T.func_attr({"tir.noalias": True})
    for i in range(8):
        B[i] = A[i]

@T.prim_func
def spread(a: T.handle, b: T.handle):
    n, step = T.int64(), T.int64()
    A = T.match_buffer(a, (n,), "float32", strides=(step,))
    B = T.match_buffer(b, (2 * n - 4,), "float32")
    for i in range(n - 2):
        B[2 * i] = A[i]

@T.prim_func
def twice(s: T.handle):
    m, n = T.int64(), T.int64()
    S = T.match_buffer(s, (m, n), "float64", format="csr")
    for i, j in T.grid(m, n):
        S[i, j] = S[i, j] * 2.0
"""
MLIR = """
#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
func.func @spmv(%a: tensor<?x?xf64, #CSR>, %x: tensor<?xf64>, %y: tensor<?xf64>) -> tensor<?xf64> {
  %r = linalg.matvec ins(%a, %x : tensor<?x?xf64, #CSR>, tensor<?xf64>)
                     outs(%y : tensor<?xf64>) -> tensor<?xf64>
  return %r : tensor<?xf64>
}
func.func @weigh(%x: tensor<2x3xi32>, %z: complex<f32>) -> (tensor<2x3xi32>, complex<f32>) {
  %w = arith.constant dense<[[1, 92, 3], [34, -5, 64]]> : tensor<2x3xi32>
  %r = arith.muli %x, %w : tensor<2x3xi32>
  %square = complex.mul %z, %z : complex<f32>
  return %r, %square : tensor<2x3xi32>, complex<f32>
}
func.func @fixed(%x: tensor<3xf64>) -> tensor<2xf64> {
  %d = arith.constant sparse<[[0, 1], [1, 2]], [2.0, 3.0]> : tensor<2x3xf64>
  %a = sparse_tensor.convert %d : tensor<2x3xf64> to tensor<2x3xf64, #CSR>
  %y = arith.constant dense<0.0> : tensor<2xf64>
  %r = linalg.matvec ins(%a, %x : tensor<2x3xf64, #CSR>, tensor<3xf64>)
                     outs(%y : tensor<2xf64>) -> tensor<2xf64>
  return %r : tensor<2xf64>
}
func.func @copy(%a: memref<?xf64>, %b: memref<?xf64>) {
  linalg.copy ins(%a : memref<?xf64>) outs(%b : memref<?xf64>)
  return
}
"""
C = """
#include <assert.h>
void shift(int n, const double *from, double *to) { for (int i = 0; i < n; i++) to[i] = from[i]; }
void before(int n, const double *restrict x, const int *restrict at, double *restrict y) {
  for (int i = 0; i < n; i++) y[i] = x[at[i]] + x[-1];
}
void tally(int n, const int *restrict at, double *restrict y) {
  for (int i = 0; i < n; i++) y[at[i]] += 1;
}
void rows(int n, int m, int lead, double *a) {
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i * lead + j] += i;
}
void gemm(int n, const double a[n][n], const double b[n][n], double c[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
    c[i][j] += a[i][k] * b[k][j];
}
void scratch(int n, double x[n][n], double *row) {
  for (int i = 0; i < n; i++) {
    for (int j = 0; j < n; j++) row[j] = x[i][n - 1 - j] + 1;
    for (int j = 0; j < n; j++) x[i][j] = row[j];
  }
}
double last(unsigned char n, const double *x) { assert(n > 0); return x[n - 1]; }
"""


@cache
def c_module():
    return el.parse(C, "c")


def test_open_sizes_come_last_and_overlap_is_survived(tmp_path):
    caller = Caller(tmp_path)
    caller.export(el.parse(SCRIPT, "script"))
    ramp = np.arange(40, dtype="f4")
    a, b, same, shifted, wide, back = (ramp.copy() for _ in range(6))
    caller.export(el.jit(lambda x: -x).trace(back[20:8:-2]), "flipped")
    S, half = sp.csr_array(sparse_ints(5, 7)), np.float16(0.5).view("u2")
    good = [
        caller.call("reverse", a, b, half, True, 40),
        caller.call("reverse", same, same, half, False, 40),
        caller.call("reverse", shifted, shifted[3:], half, False, 37),
        caller.call("reverse", a, a, half, False, 0),
        caller.call("apart", a[:8], a[8:]),
        caller.call("twice", S),
        caller.call("spread", wide, wide[4:], 8, 3),
        caller.call("flipped", back[20:], back[10:], -2),
    ]
    negative, clash = caller.call("reverse", a, b, half, 0, -1), caller.call("apart", b, b[7:])
    short = caller.call("spread", a, b, 1, 1)
    caller.run()
    assert [call.status for call in good] == [0] * len(good)
    assert_same([wide[4:16:2], back[10:16]], [ramp[:18:3], -ramp[20:8:-2]])
    assert "doesn't hold" in caller.meaning("spread", short)
    assert_same([b, same, shifted[3:]], [-ramp[::-1] / 2, ramp[::-1] / 2, ramp[36::-1] / 2])
    assert_same([a[8:16], S], [ramp[:8], 2 * sparse_ints(5, 7)])
    assert caller.meaning("reverse", negative) == "n is below 0"
    assert caller.meaning("apart", clash) == "A overlaps B"


def test_mlir_with_dynamic_sizes_and_constants(tmp_path):
    caller = Caller(tmp_path)
    caller.export(el.parse(MLIR, "mlir"))
    S, x, y, r = sp.csr_array(sparse_ints(6, 9)), ints(9), ints(6), np.zeros(6)
    k, weighed, z = ints(2, 3, dtype="i4"), np.zeros((2, 3), "i4"), np.array([2 + 1j], "c8")
    line, wanted = np.arange(12.0), S @ x + y
    good = [
        caller.call("spmv", S, x, y, r),
        caller.call("spmv", S, x, y, y),
        caller.call("weigh", k, z, weighed, z),
        caller.call("copy", line, line[2:], 6),
        caller.call("fixed", line[8:], line[:2]),
    ]
    caller.run()
    assert [call.status for call in good] == [0] * len(good)
    assert line[:2].tolist() == [18, 30]
    assert_same([r, y, z], [wanted, wanted, np.array([3 + 4j], "c8")])
    assert_same([weighed, line[2:8]], [k * np.int32([[1, 92, 3], [34, -5, 64]]), np.arange(6.0)])


def test_c_pointers_mean_what_they_do_to_gcc(tmp_path):
    caller, oracle, checks = Caller(tmp_path), compile_c(C), []
    caller.export(c_module())
    at = np.int32([0, -2, 3, -4, 1] * 4)
    for name, arguments in [
        ("shift", lambda x, y: (50, x, y)),
        ("shift", lambda x, y: (50, x, x[1:])),
        ("shift", lambda x, y: (-3, x, y)),
        ("before", lambda x, y: (20, x[9:], at, y)),
        ("tally", lambda x, y: (20, at, y[9:])),
        ("rows", lambda x, y: (5, 7, 8, x)),
        ("rows", lambda x, y: (5, 7, 3, x)),
        ("rows", lambda x, y: (5, 7, -8, x[40:])),
        ("scratch", lambda x, y: (7, x, y)),
        ("gemm", lambda x, y: (7, x, x, y)),
        ("gemm", lambda x, y: (3, x, y, x)),
    ]:
        got, want = ([ints(64), ints(64, seed=1)] for _ in "gw")
        call_c(getattr(oracle, name), *arguments(*want))
        checks.append((caller.call(name, *arguments(*got)), got, want))
    value = np.zeros(1)
    asserted, returned = (caller.call("last", n, np.arange(256.0), value) for n in (0, 200))
    caller.run()
    for call, got, want in checks:
        assert call.status == 0
        assert_same(got, want)
    assert (returned.status, value[0]) == (0, 199)
    assert "assert" in caller.meaning("last", asserted)


def test_faults_in_sparse_arguments_have_statuses_and_leak_nothing(tmp_path):
    caller, A = Caller(tmp_path), sp.csr_array(sparse_ints(9, 9))
    module = el.jit(lambda A, B: (A + B, A @ B)).trace(A, A)
    caller.export(module, "both")

    def call(change):
        change(spoilt := A.copy())
        return caller.call(
            "both", A, spoilt, *[Made(x.format, A.dtype) for x in module["main"].results]
        )

    faults = {
        "out of range": lambda S: S.indices.put(3, 9),
        "unsorted": lambda S: S.indices.put([0, 1], S.indices[[1, 0]]),
        "decrease": lambda S: S.indptr.put(2, 1000),
        "fit its nnz": lambda S: S.indptr.put(-1, S.nnz + 1),
        "positions": lambda S: S.indptr.put(-1, -5),
        "== 9": lambda S: S.resize((9, 10)),
    }
    sound, calls = call(lambda S: None), {words: call(fault) for words, fault in faults.items()}
    has_sanitiser = os.path.isabs(subprocess.getoutput("gcc -print-file-name=liblsan.so"))
    caller.run(*["-fsanitize=leak"] * has_sanitiser)
    assert_same([made.tensor for made in sound.made], [A + A, A @ A])
    for words, each in calls.items():
        assert words in caller.meaning("both", each)


def test_an_index_out_of_range_and_a_lack_of_memory(tmp_path):
    caller, x, result = Caller(tmp_path), ints(5), np.zeros(2)
    caller.export(el.jit(lambda x, at: x[at]).trace(x, np.array([1, 2])), "pick")
    greedy = """void greedy(long n, double *x) {
      double *y = malloc(n * 8);
      for (long i = 0; i < n; i++) y[i] = i;
      *x = y[(long)*x];
    }"""
    caller.export(el.parse(greedy, "c"))
    outside, starved = (
        caller.call("pick", x, np.array([1, 5]), result),
        caller.call("greedy", 2**57, x),
    )
    caller.run()
    assert "out of bounds" in caller.meaning("pick", outside) and starved.status == -1


def test_a_matched_call_goes_to_the_library(tmp_path):
    pytest.importorskip(PACKAGES["scipy-openblas32"][0])
    caller, found = Caller(tmp_path), el.match(c_module()["gemm"])
    caller.export(found.schedule)
    assert "a library that defines cblas_dgemm" in caller.header
    (stand_in := tmp_path / "blas.c").write_text(
        "void cblas_dgemm(int o, int s, int t, int m, int n, int k, double alpha, const void *a,"
        " int lda, const void *b, int ldb, double beta, double *c, int ldc) { *c = m; }"
    )
    a, c, marked = ints(30, 30), np.zeros((30, 30)), np.zeros((30, 30))
    caller.call("gemm", 30, a, a, marked)
    caller.run(stand_in, "-w")
    assert marked[0, 0] == 30
    el.build(found.schedule).export(tmp_path / "libmatched.so")
    assert call_c(ctypes.CDLL(tmp_path / "libmatched.so").gemm, 30, a, a, c) == 0
    assert_same(c, a @ a)
