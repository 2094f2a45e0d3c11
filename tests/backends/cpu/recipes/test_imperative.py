import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from fuzz.programs.c_scratch import scratch_bytes
from helpers.gcc_oracle import assert_alike, call_c, compile_c, copies, typed
from helpers.numpy_oracle import ints
from helpers.scripts import script

import einloom as el
from einloom.backends.cpu.recipes import autoschedule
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


PAIRS = """void f(int n, int d, int x[n][d], int y[n], int *all) {
  for (int i = 0; i < n; i++) {
    int top = 0, row[n];
    for (int j = 0; j < n; j++) {
      int s = row[j] = 0;
      for (int k = 0; k < d; k++) TOTAL += x[i][k] * x[j][k];
      USE;
    }
    LAST;
  }
}"""


@pytest.mark.parametrize(
    ("total", "use", "last"),
    [
        ("s", "if (s > top) top = s", "y[i] = top"),
        ("s", "if (all) all[i * n + j] = s; if (s > top) top = s", "y[i] = top"),
        ("row[j]", "", "for (int j = 0; j < n; j++) y[i] = row[j] > y[i] ? row[j] : y[i]"),
    ],
)
def test_a_product_in_a_scalar_or_a_row_needs_no_square(total, use, last):
    text = PAIRS if total != "s" else PAIRS.replace(", row[n]", "").replace(" row[j] =", "")
    func = el.parse(text, "c", defines={"TOTAL": total, "USE": use, "LAST": last})["f"]
    assert scratch_bytes(func, n=20_000, d=8) < 8 << 20
    assert "pack" in {step.primitive for step in autoschedule(func).trace.insts}
    x, y = ints(1500, 3).astype("int32"), np.zeros(1500, "int32")
    el.build(func)(1500, 3, x, y, None)
    np.testing.assert_array_equal(y, (x @ x.T).max(1))


def test_a_scalar_under_many_loops_is_not_refused_for_their_guessed_sizes():
    text = """void f(int p, int q, int n, float a[p][q][n][n], float y[p][q][n][n]) {
      for (int g = 0; g < p; g++) for (int h = 0; h < q; h++)
        for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {
          float s = 0;
          for (int k = 0; k < n; k++) s += a[g][h][i][k] * a[g][h][k][j];
          y[g][h][i][j] = s;
        }
    }"""
    a, y = ints(2, 3, 5, 5).astype("float32"), np.zeros((2, 3, 5, 5), "float32")
    el.build(el.parse(text, "c"))(2, 3, 5, a, y)
    np.testing.assert_array_equal(y, a @ a)


@pytest.mark.parametrize(
    "loop",
    [
        "for (int i = 0; i < (n > 0); i++) { a[k] += x[i]; a[i + 1] = a[0]; }",
        "for (int i = 0; i < n; i++) if (i == k) { s += x[i]; a[i + 1] = s; } a[0] = s;",
    ],
)
def test_a_fold_that_runs_once_is_seen_by_the_next_statement(loop):
    text = f"void f(int n, int k, int *a, int *x) {{ int s = 0; {loop} }}"
    el.build(el.parse(text, "c"))(9, 0, a := np.zeros(12, "int32"), np.full(9, 4, "int32"))
    assert a[:3].tolist() == [4, 4, 0]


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


def test_no_work_leaves_a_loop_that_never_runs():
    """Peeling leaves an empty nest here, whose accumulator was drained outside the array."""
    text = """void f(int n, unsigned a[n + 4][n + 4], unsigned b[n + 4][n + 4]) {
      for (int i = n - 1; i >= 1; i--) {
        for (int j = i; j < n; j++) b[i + 2][j + 2] += 3 * b[i + 2][i + 2];
        for (int j = 0; j < n; j++) {
          unsigned s = a[j + 2][j + 2];
          for (int k = i; k < n; k++) {
            s += b[i + 2][k + 2] * b[k + 2][j + 2];
            a[j + 2][k + 2] += 4 * s;
            a[i + 2][j + 2] += a[i + 2][k + 2] * b[j + 2][k + 2];
          } } } }"""
    module, arrays = el.parse(text, "c"), np.arange(144, dtype="uint32").reshape(2, 2, 6, 6) % 36
    el.interpret(el.autoschedule(module, target="x86-64-v2").mod)["f"](2, *arrays[0])
    el.interpret(module)["f"](2, *arrays[1])
    np.testing.assert_array_equal(*arrays)
