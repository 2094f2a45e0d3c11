"""Loops of the kind that real C has: they agree with gcc, and stay in their scheduled form."""

import ctypes
import re
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
from helpers.gcc_oracle import call_c, compile_c, compile_printed

import einloom as el
from einloom import ir
from einloom.calling import pointers

SOURCE = Path(__file__).with_name("everyday.c")
NAMES = re.findall(r"^CASE\((\w+)\)", SOURCE.read_text(), re.MULTILINE)


@cache
def module():
    return el.load(SOURCE)


@cache
def theirs():
    return compile_c(SOURCE.read_text())


@pytest.mark.parametrize("name", NAMES)
def test_it_agrees_with_gcc_and_runs_in_vectors(name, monkeypatch):
    monkeypatch.setattr(pointers, "_run_as_written", None)
    f, rng = el.build(module()[name]), np.random.default_rng(0)
    for n, s in ((3, 1), (150, 1), (77, 3), (5, 4)):
        at, (x, got) = rng.integers(0, 9, s, "int32"), rng.integers(-4, 5, (2, 1500)).astype("f4")
        x[1] = np.nan if name == "running_best" else x[1]
        call_c(theirs()[name], n, s, at, x, want := got.copy())
        f(n, s, at, x, got)
        np.testing.assert_array_equal(got, want)
    (func,) = el.autoschedule(module()[name], target="haswell").mod.values()
    assert any(isinstance(x, ir.For) and x.kind == "vector" for x in ir.statements(func.loops))


@pytest.mark.parametrize(("row", "fits"), [(2, True), (3, False), (-1, False)])
def test_a_looked_up_row_must_fit_whole(row, fits):
    f, x, y = el.build(module()["looked_up_rows"]), np.ones(159, "f4"), np.zeros(40, "f4")
    f(0, 1, np.array([1000], "int32"), x, y)  # an empty row is never looked at
    if fits:
        f(40, 1, np.array([row], "int32"), x[:120], y)
        return
    with pytest.raises(el.BoundsError, match="index into x"):
        f(40, 1, np.array([row], "int32"), x, y)


def test_a_quotient_of_a_counter_needs_no_check():
    assert not any(map(ir.has_check, ir.all_exprs(module()["padded_windows"].loops)))
    with pytest.raises(el.ArgumentError, match="x has too few"):
        el.build(module()["padded_windows"])(10, 3, None, np.ones(15, "f4"), np.ones(90, "f4"))


def test_a_long_product_limits_only_its_own_sizes():
    text = """void f(int a, int b, int c, int d, int n, float *x) {
      for (int i = 0; i < n; i++) x[a * b * c * d + i] = 1;
    }"""
    (func,) = el.parse(text, "c").values()
    assert func.params[4].high > 1 << 30


def test_flat_arrays_are_given_their_rows_directly(monkeypatch):
    text = """void f(int n, int m, const float *a, float *b) {
      for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) b[j * n + i] = a[i * m + j];
    }"""
    f = el.build(el.parse(text, "c"))
    monkeypatch.setattr(pointers, "check_overlap", None)
    for n, m in ((3, 4), (4, 3), (np.int32(2), 6)):
        f(n, m, a := np.arange(13, dtype="f4"), b := np.zeros((2, 2, 3), "f4"))
        np.testing.assert_array_equal(b.ravel(), a[:12].reshape(n, m).T.ravel())


def test_a_version_for_unit_strides_is_a_step_of_the_trace():
    sch = el.Schedule(module()["strided"])
    unit, general = sch.specialize_strides(sch.get_loops(sch.get_block("y"))[0])
    assert "specialize_strides" in str(sch.trace)
    assert sch.get_loops(sch.get_block("y_unit")) == [unit] != [general]
    with pytest.raises(el.ScheduleError, match="finds no stride"):
        sch.specialize_strides(unit)


GROUPS = """
static int size = 4;
void resize(int n, int *unused) { size = n; }
void dots(int n, const signed char *a, const unsigned char *b, int *out) {
  for (int j = 0; j <= n - size; j += size) {
    int dot = 0;
    for (int k = 0; k < size; k++) dot += a[j + k] * b[j + k];
    out[j / size] = dot;
  }
}"""


@pytest.mark.parametrize("way", ["built", "interpreted", "exported", "printed"])
def test_a_global_size_is_read_anew_by_each_call(way, tmp_path):
    source = el.parse(GROUPS, "c")
    assert not any(isinstance(x, ir.While) for x in ir.statements(source["dots"].loops))
    if way in ("built", "interpreted"):
        functions = el.build(source) if way == "built" else el.interpret(source)
    else:
        if way == "exported":
            el.build(source).export(path := tmp_path / "groups.so")
        library = ctypes.CDLL(str(path)) if way == "exported" else compile_printed(source)
        functions = {name: partial(call_c, library[name]) for name in source}
    a, b = np.random.default_rng(0).integers(0, 256, (2, 150), "u1")
    for size in (4, 32, 75, 1, 151):
        functions["resize"](size, None)
        functions["dots"](150, a.view("i1"), b, out := np.zeros(150, "i4"))
        terms = (a.view("i1") * b.astype("i4"))[: 150 // size * size]
        np.testing.assert_array_equal(out[: 150 // size], terms.reshape(-1, size).sum(1))


def test_a_global_size_is_read_in_mlir():
    assert "memref.get_global" in el.parse(GROUPS, "c")["dots"].mlir()


def test_a_branch_reads_ahead_only_what_is_sure_to_be_there():
    text = """float table[64];
    void f(const float *x, const float *rare, float *y) {
      for (int i = 0; i < 64; i++) y[i] = x[i];
      for (int i = 0; i < 64; i++) { if (x[i] > 0) y[i] = table[i]; else y[i] = OTHER; }
    }"""
    for other, is_masked in (("x[i]", False), ("rare[i]", True)):
        built = el.build(el.parse(text, "c", defines={"OTHER": other}), target="haswell")
        assert ("llvm.masked.load" in built.source()) == is_masked


def test_a_blend_with_the_old_element_is_stored_whole():
    text = """void f(const float *x, float *y) {
      for (int i = 0; i < 64; i++) y[i] = 2 * x[i] < y[i] ? x[i] : y[i];
    }"""
    assert "vmaskmov" not in el.build(el.parse(text, "c"), target="haswell").source("asm")
