"""Loops whose iterations depend on each other, or on memory, are reshaped and agree with gcc."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from helpers.gcc_oracle import call_c, compile_c

import einloom as el
from einloom import analysis, ir
from einloom.calling import pointers
from einloom.ir.constant_folding import evaluate

SOURCE = Path(__file__).with_name("carried.c")
NAMES = re.findall(r"^CASE\((\w+)\)", SOURCE.read_text(), re.MULTILINE)


@cache
def module():
    return el.load(SOURCE)


@cache
def theirs():
    return compile_c(SOURCE.read_text())


@cache
def built(name):
    return el.build(module()[name])


@pytest.mark.parametrize("name", NAMES)
def test_it_agrees_with_gcc(name):
    rng = np.random.default_rng(0)
    for n, stride in ((6, 1), (32, 2), (33, 1), (95, 0), (300, 1), (399, 3)):
        at, (x, *got) = rng.integers(0, 50, 400, "i4"), rng.integers(-9, 10, (3, 2500)).astype("f4")
        at[0], x[[40, 250]] = stride, (30, -30)
        call_c(theirs()[name], n, at, x, *(want := [each.copy() for each in got]))
        built(name)(n, at, x, *got)
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", ["best_and_place", "first_match", "reads_ahead", "reads_behind"])
def test_it_runs_in_vectors(name):
    assembly = el.build(module()[name], target="haswell").source("asm")
    assert re.search(r"v(cmp\w+|add)ps.*ymm", assembly)


@pytest.mark.parametrize("name", ["stride_from_memory", "counts_across_loops", "crossing"])
def test_it_is_scheduled_in_vectors(name):
    (func,) = el.autoschedule(module()[name], target="haswell").mod.values()
    assert any(isinstance(x, ir.For) and x.kind == "vector" for x in ir.statements(func.loops))


@pytest.mark.parametrize("name", ["looks_up", "scatters_with_repeats"])
@pytest.mark.parametrize(("place", "index"), [(0, 500), (45, -2), (299, 500), (70, -(2**31))])
def test_each_lane_is_checked(name, place, index):
    at, (x, y, z) = np.zeros(300, "i4"), np.ones((3, 500), "f4")
    at[place] = index
    with pytest.raises(el.BoundsError):
        built(name)(300, at, x, y, z)


def test_a_clamped_subscript_asks_for_no_spare_element(monkeypatch):
    monkeypatch.setattr(pointers, "_run_as_written", None)
    built("clamped_edges")(50, None, np.ones(50, "f4"), y := np.zeros(50, "f4"), None)
    assert (y == -2).all()


def test_a_search_reads_no_further_than_c_would():
    """An exported function knows no lengths, so its caller may count on the early end."""
    text = "int f(int n, int *a) { for (int i = 0; i < n; i++) if (!a[i]) return i; return -1; }"
    assert "ymm" not in el.build(el.parse(text, "c"), target="haswell").source("asm")


def test_an_array_is_needed_only_as_far_as_the_branch_that_runs_uses_it():
    """An exported function would otherwise see an overlap, and run as written."""
    text = """void f(int wide, int n, const float *x, float *y) {
      if (wide) for (int i = 0; i < n; i++) y[i] = x[i + 100];
      else for (int i = 0; i < n; i++) y[i] = x[i];
    }"""
    (func,) = el.parse(text, "c").values()
    wide, n, x, _ = func.params
    needed = analysis.elements_needed(func, x)
    assert [evaluate(needed, {wide: flag, n: 7}) for flag in (0, 1)] == [7, 107]


@pytest.mark.parametrize("hop", [3, 40, -7])
def test_rows_that_overlap_need_no_checks(hop, monkeypatch):
    text = """void frames(int n, int m, int hop, const float *x, float *y) {
        for (int i = 0; i < n; i++)
            for (int j = 0; j < m; j++) y[i * hop + j + 70] += x[i * hop + j + 70] * i;
    }"""
    monkeypatch.setattr(pointers, "_run_as_written", None)
    x, frames = np.arange(470, dtype="f4"), el.build(el.parse(text, "c"))["frames"]
    call_c(compile_c(text)["frames"], 10, 33, hop, x, want := np.ones(470, "f4"))
    for _ in range(2):
        frames(10, 33, hop, x, got := np.ones(470, "f4"))
        np.testing.assert_array_equal(got, want)
