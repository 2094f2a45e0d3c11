import numpy as np
import pytest
from helpers.gcc_oracle import assert_alike, copies

import einloom as el
from einloom import ir
from einloom.analysis.description import model_text
from einloom.backends.cpu.recipes import autoschedule
from einloom.ir.limits import Limit
from einloom.ir.verify import verify

N = 9


def kernel(body):
    return el.parse(f"void f(int n, int a[n][n], int b[n][n], int v[n]) {{ {body} }}", "c")["f"]


def loops(sch):
    return [stmt for stmt in ir.statements(sch.mod["f"].loops) if isinstance(stmt, ir.For)]


def ranges(sch):
    return [f"{loop.var}: {loop.domain.start}, {loop.domain.stop}" for loop in loops(sch)]


def assert_same_results(sch, func):
    verify(sch.mod["f"])
    rng = np.random.default_rng(0)
    for n in (0, 1, N):
        got = [n, *(rng.integers(-9, 9, shape, "int32") for shape in [(n, n), (n, n), (n,)])]
        want = copies(got)
        el.interpret(sch.mod)(*got)
        el.interpret(func)(*want)
        assert_alike(got, want)


GRID = "for (int i = 1; i < n; i++) for (int j = 1; j < n - 1; j++)"
SOLVE = """for (int i = 0; i < n; i++) {
    int s = v[i];
    for (int j = 0; j < i; j++) s -= a[i][j] * v[j];
    v[i] = s;
}"""


def test_distribute_puts_the_copies_in_the_order_of_their_dependences():
    func = kernel("for (int i = 1; i < n; i++) { a[i][0] = v[i - 1]; v[i] = b[i][i]; }")
    sch = el.Schedule(func)
    parts = sch.distribute(*sch.get_loops("a"))
    assert [sch.get_child_blocks(part)[0].name for part in parts] == ["v", "a"]
    assert_same_results(sch, func)


def test_distribute_parts_only_the_given_blocks():
    func = kernel(GRID + "{ a[i][j] = 1; b[i][j] = a[i][j]; v[i] += b[i][j]; }")
    sch = el.Schedule(func)
    parts = sch.distribute(sch.get_loops("a")[0], "v")
    assert [len(sch.get_child_blocks(part)) for part in parts] == [2, 1]
    assert_same_results(sch, func)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("{ a[i][j] = b[i - 1][j]; b[i][j] = a[i][j]; }", "cycle"),
        ("{ int s = b[i][j]; a[i][j] = s; b[i][j] = s + 1; }", "expand_scalar"),
        ("if (a[i][j] > 0) { a[i][j] = -1; b[i][j] = 2; }", "test of data"),
    ],
)
def test_distribute_says_what_holds_a_loop_together(body, reason):
    sch = el.Schedule(kernel(GRID + body))
    with pytest.raises(el.ScheduleError, match=reason):
        sch.distribute(sch.get_loops("a")[0])


@pytest.mark.parametrize(
    ("at", "first"), [(2, "3"), (-1, "n - 2"), ("i", "i"), ("n // 4 * 4", "4 * (n // 4)")]
)
def test_peel(at, first):
    func = kernel(GRID + "a[i][j] += a[i][j - 1];")
    sch = el.Schedule(func)
    head, rest = sch.peel(sch.get_loops("a")[1], at)
    assert first in str(sch.get(head).domain.stop)
    assert [block.name for block in sch.get_child_blocks(rest)] == ["a_rest"]
    assert_same_results(sch, func)


@pytest.mark.parametrize("at", ["j", "i +", "n ** 2", "open(n)", 1.5, ""])
def test_a_bad_formula_is_refused(at):
    sch = el.Schedule(kernel(GRID + "a[i][j] = 0;"))
    with pytest.raises(el.ScheduleError, match=r"needs|knows no j"):
        sch.peel(sch.get_loops("a")[1], at)


def test_skewing_makes_a_wavefront_parallel():
    func = kernel(GRID + "a[i][j] = a[i - 1][j + 1] + a[i][j - 1];")
    sch = el.Schedule(func)
    i, j = sch.get_loops("a")
    with pytest.raises(el.ScheduleError, match="would change"):
        sch.reorder(j, i)
    sch.reorder(sch.skew(j, i, 2), i)
    sch.parallel(i)
    assert sch.get(sch.get_block("a")).where is ir.TRUE
    assert_same_results(sch, func)


def test_a_triangle_is_turned_and_tiled_with_tight_bounds():
    func = kernel("for (int i = 0; i < n; i++) for (int j = 0; j < i; j++) v[j] += a[i][j];")
    sch = el.Schedule(func)
    i, j = sch.get_loops("v")
    sch.reorder(j, i)
    assert ranges(sch) == ["j: 0, n - 1", "i: j + 1, n"]
    sch.tile(j, 4)
    sch.tile(j, 2, "i")
    assert sch.get(sch.get_block("v")).where is ir.TRUE
    assert_same_results(sch, func)
    sch.widen(j)
    assert [ir.constant(loop.domain.stop) for loop in loops(sch)[2:]] == [4, 2]
    assert_same_results(sch, func)


def test_time_tiles_must_lean_far_enough():
    sweep = "for (int i = 1; i < n - 1; i++) {0}[0][i] = {1}[0][i - 1] - {1}[0][i + 1];"
    func = kernel(f"for (int t = 0; t < 5; t++) {{ {sweep.format(*'ab')} {sweep.format(*'ba')} }}")
    sch = el.Schedule(func)
    t, _ = sch.get_loops("a")
    with pytest.raises(el.ScheduleError, match="would change"):
        sch.tile(t, 3, {"a": "i + t", "b": "i + t + 1"})
    with pytest.raises(el.ScheduleError, match='one index for block "b"'):
        sch.tile(t, 3, {"a": "i + 2 * t"})
    sch.tile(t, 3, {"a": "i + 2 * t", "b": "i + 2 * t + 1"})
    assert_same_results(sch, func)


def test_an_expanded_scalar_lets_a_solve_run_by_columns():
    func = kernel(SOLVE)
    sch = el.Schedule(func)
    i, _ = sch.get_loops("s_1")
    sch.expand_scalar("s", i)
    _, rest = sch.distribute(i)
    sch.tile(rest, 1, {"s_1": "j", "v": "i"})
    assert [loop.var.name for loop in loops(sch)] == ["i", "i_tile", "i"]
    assert_same_results(sch, func)


def test_an_expanded_argument_ends_with_the_last_values():
    rows = "for (int j = 0; j < n; j++)"
    func = kernel(
        f"for (int i = 2; i < n; i++) {{ {rows} v[j] = a[j][i]; {rows} b[i][j] = v[j]; }}"
    )
    sch = el.Schedule(func)
    i, _ = sch.get_loops("v")
    sch.expand_scalar("v", i)
    assert len(sch.distribute(i)) == 2
    assert_same_results(sch, func)


def test_a_value_that_passes_between_iterations_is_not_expanded():
    sch = el.Schedule(kernel("int s = 0; for (int i = 0; i < n; i++) v[i] = s += v[i];"))
    with pytest.raises(el.ScheduleError, match="may pass between iterations"):
        sch.expand_scalar("s_1", *sch.get_loops("s_1"))


def test_the_model_is_printed_with_the_programs_names():
    text = model_text(kernel(SOLVE))
    assert "[n] -> { S_s_1[i, j] : 0 <= i < n and 0 <= j < i }" in text
    assert "{ S_s_1[i, j] -> a[i, j] }" in text
    assert "flow on v: [n] -> { S_v[i] -> S_s_1[i', j = i]" in text
    assert "{ S_s_1[i, j] -> [0, i, 2, j, 3] }" in text


def test_a_loop_is_left_alone_when_isl_runs_out_of_budget(monkeypatch):
    monkeypatch.setattr("einloom.ir.limits.ISL_STEPS", Limit(10, ""))
    func = kernel("for (int i = 0; i < n / 2; i++) v[i] = v[n - 1 - i] + v[2 * i];")
    assert [loop.kind for loop in loops(autoschedule(func))] == ["serial"]
    assert "isl ran out of budget" in model_text(func)
