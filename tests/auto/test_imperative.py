import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from gcc_oracle import assert_alike, call_c, compile_c, copies, typed
from numpy_oracle import ints
from scripts import script

import einloom as el
from einloom.auto import autoschedule
from einloom.ir.verify import verify

SOURCE = Path(__file__).with_name("loops.c").read_text()
SIGNATURES = dict(re.findall(r"^void (\w+)\((.*?)\) {", SOURCE, re.MULTILINE | re.DOTALL))
TYPES = {"double": "float64", "float": "float32", "int": "int32"}


def arguments(name, **sizes):
    """Small numbers, so that no recurrence grows."""
    rng, args = np.random.default_rng(0), []
    for declaration in SIGNATURES[name].split(","):
        type, rest = declaration.split()
        shape = [int(sizes.get(size, size)) for size in re.findall(r"\[(\w+)\]", rest)]
        if not shape:
            args.append(sizes[rest])
        elif type == "int":
            args.append(rng.integers(0, 100, shape, "int32"))
        else:
            args.append((rng.uniform(-1, 1, shape) / 16 ** (len(shape) - 1)).astype(TYPES[type]))
    return args


@cache
def module():
    return el.parse(SOURCE, "c")


@cache
def reference():
    return compile_c(SOURCE, "-O1")


@cache
def schedule(name, target="native"):
    return autoschedule(module()[name], target=target)


def check(name, source, sizes):
    function = el.build(source)
    for n, m, steps in sizes:
        args = arguments(name, n=n, m=m, steps=steps)
        got, want = copies(args), copies(args)
        function(*got)
        call_c(getattr(reference(), name), *typed(module()[name], want))
        single = any(getattr(arg, "dtype", None) == np.float32 for arg in args)
        assert_alike(got, want, 1e-4 if single else 1e-11)


@pytest.mark.parametrize("name", SIGNATURES)
def test_agrees_with_gcc(name):
    verify(schedule(name).mod[name])
    check(name, schedule(name), [(0, 0, 0), (1, 1, 1), (3, 70, 2), (64, 5, 1), (201, 139, 37)])


def steps(name):
    return {step.primitive for step in schedule(name, "haswell").trace.insts}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("product_through_a_scalar", {"expand_scalar", "distribute", "pack", "parallel"}),
        ("pair_distances", {"widen", "pack"}),
        ("solve_many", {"tile", "peel", "pack"}),
        ("cheapest_splits", {"compute_inline", "tile", "peel", "pack"}),
        ("widest_paths", {"peel", "vectorize"}),
        ("wave", {"tile", "parallel", "vectorize"}),
        ("relax_in_place", {"skew"}),
        ("scratch_row", {"expand_scalar", "pack"}),
        ("column_major", {"reorder", "vectorize"}),
    ],
)
def test_takes_the_steps_that_make_it_fast(name, expected):
    assert expected <= steps(name)


@pytest.mark.parametrize("name", ["solve_many", "smooth_rows_then_columns"])
def test_the_trace_replays(name):
    sch = el.Schedule(module()[name])
    exec(str(schedule(name).trace), {"sch": sch})
    assert str(sch.mod[name]) == str(schedule(name).mod[name])


@pytest.mark.parametrize("name", ["solve_many", "both_ways", "moments"])
def test_strict_fp_keeps_every_bit(name):
    args = arguments(name, n=150, m=67)
    got, want = copies(args), copies(args)
    el.build(el.parse(SOURCE, "c", strict_fp=True)[name])(*got)
    call_c(getattr(reference(), name), *typed(module()[name], want))
    assert_alike(got, want)


def test_a_script_gets_the_same_recipes():
    product = script(
        "A: f32[70, 90], B: f32[90, 80], C: f32[70, 80]",
        """
        for i in range(70):
            for j in range(80):
                with T.block("start"):
                    vi, vj = T.axis.remap("SS", [i, j])
                    C[vi, vj] = T.float32(1)
            for k, j in T.grid(90, 80):
                with T.block("update"):
                    vi, vk, vj = T.axis.remap("SRS", [i, k, j])
                    C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
        """,
    )
    a, b, c = (ints(*shape).astype("float32") for shape in [(70, 90), (90, 80), (70, 80)])
    assert {"distribute", "accumulate"} <= {s.primitive for s in autoschedule(product).trace.insts}
    el.build(product)(a, b, c)
    np.testing.assert_array_equal(c, 1 + a @ b)


def test_a_tile_of_a_triangle_with_no_terms_touches_no_row_past_the_end():
    text = """void f(int n, float a[n][n], float b[n][n]) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = i; k < n; k++)
        a[i][j] += b[i][k] * b[k][j];
    }"""
    run = el.build(el.parse(text, "c"))
    for n in (9, 50):
        memory, b = np.full((100, n), -0.0, "float32"), np.ones((n, n), "float32")
        run(n, memory[:n], b)
        np.testing.assert_array_equal(memory[:n], np.triu(b) @ b)
        assert np.signbit(memory[n:]).all()  # even adding zero would clear the sign
