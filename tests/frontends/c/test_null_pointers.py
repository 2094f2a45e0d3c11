"""A null pointer means what it does in C: from Python, interpreted, printed and exported."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest
from helpers.gcc_oracle import assert_alike, call_c, compile_c, compile_printed, copies, typed
from helpers.numpy_oracle import ints

import einloom as el
from einloom.backends.cpu.recipes import autoschedule
from einloom.calling import pointers

SOURCE = """
#include <stddef.h>
static const float weights[20] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2};
static float or_else(const float *p, int i, float otherwise) { return p ? p[i] : otherwise; }

void layer(int n, const float *x, const float *bias, float *y, float *total) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      float s = or_else(bias, i * n + j, 7) + or_else(NULL, j, weights[j]);
      for (int k = 0; k < n; k++) s += x[i * n + k] * x[k * n + j];
      y[i * n + j] = s;
    }
  if (total == NULL) return;
  if (!bias) bias = x;
  for (int i = 0; i < n; i++) *total += bias[i];
}"""


def exported(module, folder):
    el.build(module).export(path := folder / "layer.so")
    return ctypes.CDLL(str(path))


def assert_like_gcc(run, func, text):
    reference = compile_c(text)[func.name]
    x, y = (ints(18, 18).astype("float32") for _ in range(2))
    for bias in (x + 1, None):
        for total in (np.ones(1, "float32"), None):
            got, want = (typed(func, copies([18, x, bias, y, total])) for _ in range(2))
            run(*got)
            call_c(reference, *want)
            assert_alike(got, want)


@pytest.mark.parametrize("way", ["built", "interpreted", "printed", "exported"])
def test_optional_arrays(way, tmp_path, monkeypatch):
    monkeypatch.delattr(pointers, "_run_as_written")  # a null pointer keeps the schedule
    func = el.parse(SOURCE, "c")["layer"]
    if way in ("built", "interpreted"):
        run = (el.build if way == "built" else el.interpret)(func)
        assert_like_gcc(run, func, SOURCE)
    else:
        library = compile_printed(func) if way == "printed" else exported(func, tmp_path)
        assert_like_gcc(lambda *args: call_c(library.layer, *args), func, SOURCE)


def test_a_matched_file_still_tests_its_pointers(tmp_path):
    blas = pytest.importorskip("scipy_openblas32")
    text = """void layer(int n, const float *x, const float *bias, float *y, float *total) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) y[i * n + j] = bias ? bias[j] : 7;
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
        y[i * n + j] += x[i * n + k] * x[k * n + j];
      if (total) *total = 3;
    }"""
    (source := tmp_path / "layer.c").write_text(text)
    command = ["-c", "from einloom.cli import main; main()", "match", source, "-o", source]
    subprocess.run([sys.executable, *command], check=True)
    matched = source.read_text()
    assert "cblas_sgemm" in matched
    ctypes.CDLL(f"{blas.get_lib_dir()}/{blas.get_library(fullname=True)}", ctypes.RTLD_GLOBAL)
    layer = compile_c(matched, "-Dcblas_sgemm=scipy_cblas_sgemm").layer
    assert_like_gcc(lambda *args: call_c(layer, *args), el.parse(text, "c")["layer"], text)


def test_an_early_return_for_null_keeps_the_packed_product(tmp_path):
    text = """int layer(int n, const float *x, float *y) {
      if (!x) return 1;
      if (y == 0) return 2;
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
        y[i * n + j] += x[i * n + k] * x[j * n + k];
      return 0;
    }"""
    schedule = autoschedule(el.parse(text, "c"))
    assert "pack" in {step.primitive for step in schedule.trace.insts}
    layer, x, y = el.build(schedule), ints(5, 5).astype("float32"), np.zeros((5, 5), "float32")
    assert [layer(5, None, y), layer(5, x, None), layer(5, x, y)] == [1, 2, 0]
    np.testing.assert_array_equal(y, x @ x.T)
    call_c(exported(schedule, tmp_path).layer, np.int32(5), x, None, status := np.zeros(1, "int32"))
    assert status == 2


def test_an_empty_array_is_not_null():
    text = "int f(int *p, int *q) { return 2 * !p + (q == 0); }"
    f, empty = el.build(el.parse(text, "c")), np.empty(0, "int32")
    assert [f(empty, empty), f(None, empty), f(empty, None), f(None, None)] == [0, 2, 1, 3]


def test_the_function_as_written_sees_it_too():
    text = "void f(int *a, int *b, int *p) { for (int i = 0; i < 3; i++) a[i] = b[i] + !p; }"
    v = np.zeros(4, "int32")
    el.build(el.parse(text, "c"))(v[1:], v, None)
    assert v.tolist() == [0, 1, 2, 3]


def test_using_a_null_pointer_is_an_error():
    text = "void f(int k, int *a) { int *p = 0; if (k == 1) *a = 1; if (k == 2) *p = 1; }"
    f = el.build(el.parse(text, "c"))
    f(0, None)
    for k in (1, 2):
        with pytest.raises(el.Error, match=r"too few elements|NULL is out of range"):
            f(k, None)
