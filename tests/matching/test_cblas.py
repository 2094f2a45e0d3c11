"""Each routine fires on its own loops, and not on loops that differ in one detail."""

import re
import sys

import numpy as np
import pytest
from helpers.matched import (
    COLUMNS,
    DEPTH,
    LOWER,
    NESTS,
    ROWS,
    UP,
    assert_agree,
    kernel,
    names,
    operands,
)

import einloom as el
from einloom import ir
from einloom.calling import externs
from einloom.interp import evaluate
from einloom.schedule.builtin import cblas

# Each change is a list of replacements, of which the first that applies is made.
CHANGES = {
    "sign": [
        ("= x[j] * alpha", "= alpha - x[j]"),
        *[(f"= {name}[", f"= -{name}[") for name in "BCAyx"],
    ],
    "cast": [(text, f"(int){text}") for text in ("A[i][p]", "x[j] *", "x[j];", "y[j];")],
    "index": [
        ("B[p][j]", "B[i][j]"),
        ("A[j][p]", "A[j][p + 1]"),
        ("x[p]", "x[p + 1]"),
        ("A[i][j] * x[j]", "A[i][j] * x[i + j]"),
        ("x[i] * y[j]", "x[i] * y[i + j]"),
        ("= x[j] *", "= x[j + 1] *"),
        ("x[j]", "x[j / 2]"),
    ],
    "bound": [
        ("p < i;", "p <= i;"),
        ("p = i + 1", "p = i"),
        ("j <= i", "j < i"),
        ("j = i;", "j = i + 1;"),
        (f"{ROWS} {COLUMNS}", f"{ROWS} {LOWER}"),
        (COLUMNS, f"{COLUMNS} if (j != 3)"),
    ],
}
REALS = {"s": "float", "d": "double"}
EVERY_PATTERN = pytest.mark.parametrize("name", list(cblas.PATTERNS))


@pytest.fixture
def called(monkeypatch):
    """The routines that the interpreter has looked up."""
    seen, find = [], externs._find_function
    monkeypatch.setattr(externs, "_find_function", lambda c: seen.append(c.function) or find(c))
    return seen


def through_the_library(found):
    return el.interpret(ir.without_calls(found.schedule.mod["f"], implemented=True))


@EVERY_PATTERN
def test_each_routine_fires(name, called, exhaustive):
    real = REALS[name[0]]
    module = kernel(NESTS[name[1:]], real)
    found = el.match(module)
    assert names(found) == [name] and not found.misses
    assert_agree(through_the_library(found), module, operands(real))
    assert called == [f"cblas_{name.partition('_')[0]}"]
    if exhaustive or (real == "float") == ("_" not in name or name.endswith("unit")):
        assert_agree(el.build(found.schedule), module, operands(real))


@pytest.mark.in_turn
@EVERY_PATTERN
@pytest.mark.parametrize("detail", CHANGES)
def test_a_near_miss_does_not_match(name, detail):
    nest = NESTS[name[1:]]
    old, new = next(change for change in CHANGES[detail] if change[0] in nest)
    found = el.match(kernel(nest.replace(old, new, 1), REALS[name[0]]), name)
    assert not found.matches and found.misses


@pytest.mark.parametrize("routine", [name for name in NESTS if name.startswith("tr")])
def test_the_other_direction_is_another_computation(routine):
    nest = NESTS[routine]
    turned = nest.replace(UP, ROWS) if UP in nest else nest.replace(ROWS, UP)
    assert not el.match(kernel(turned), f"d{routine}").matches


@pytest.mark.parametrize(
    ("routine", "flipped"),
    [
        ("gemm", "A"),
        ("gemm", "B"),
        ("gemm", "C"),
        ("gemm", "ABC"),
        ("syrk_lower", "A"),
        ("syrk_upper", "C"),
        ("syr2k_lower", "AB"),
        ("trmm_upper", "A"),
        ("trmm_lower_unit", "B"),
        ("trsm_lower", "B"),
        ("trsm_upper", "AB"),
        ("trsv_upper", "A"),
        ("gemv", "A"),
        ("ger", "A"),
    ],
)
def test_transposed_operands(routine, flipped, called):
    nest = NESTS[routine]
    for array in flipped:
        nest = re.sub(rf"{array}(\[\w\])(\[\w\])", rf"{array}\2\1", nest)
    found = el.match(module := kernel(nest))
    assert names(found) == [f"d{routine}"]
    assert_agree(through_the_library(found), module, operands())
    assert len(called) == 1


@pytest.mark.parametrize(
    ("body", "routine"),
    [
        (f"{COLUMNS} y[0] -= x[n - j] * A[j][3];", "ddot"),
        (f"{COLUMNS} y[2 * j + 1] += x[n - 1 - j] * alpha * 3;", "daxpy"),
        ("for (int j = n; j > 0; j--) A[j][j] *= alpha;", "dscal"),
        (f"{ROWS} for (int j = 2; j < n; j++) y[m - i] -= x[2 * j] * A[i + 1][j - 1];", "dgemv"),
        (f"{DEPTH} {ROWS} {COLUMNS} C[i + 8][j] -= C[i][p] * B[p][j];", "dgemm"),
    ],
)
def test_offsets_and_increments(body, routine, called):
    found = el.match(module := kernel(body.replace("i < m", "i < 7")))
    assert names(found) == [routine]
    assert_agree(through_the_library(found), module, operands())
    assert len(called) == 1


@pytest.mark.parametrize("routine", ["gemm", "syrk_lower", "gemv", "ger", "axpy", "scal"])
def test_zeros_keep_nans_and_empty_loops_do_nothing(routine):
    run = el.build(el.match(module := kernel(NESTS[routine])).schedule)
    args = operands(alpha=0)
    args[4][1, 1] = args[7][1] = np.nan
    assert_agree(run, module, args)
    for sizes in [(0, 18, 5), (7, 0, 5), (7, 18, 0), (1, 1, 1), (-2, -3, 4)]:
        assert_agree(run, module, operands(sizes=sizes))


def test_rows_that_overlap_are_not_given_to_blas(capfd):
    text = """void f(int m, int n, int ld, double *a, double *x, double *restrict y) {
      for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) y[i] += a[i * ld + j] * x[j];
    }"""
    found = el.match(module := el.parse(text, "c"))
    assert names(found) == ["dgemv"]
    for ld in (12, 9, 3, 0):
        args = [8, 9, ld, np.arange(100.0), np.arange(9.0), np.ones(8)]
        assert_agree(el.build(found.schedule), module, args)
    assert capfd.readouterr() == ("", "")  # OpenBLAS prints its complaints


def test_increments_that_are_arguments():
    text = """void f(int n, double *x, int incx, double *y, int incy) {
      for (int i = 0; i < n; i++) y[i * incy] += 3 * x[i * incx];
    }"""
    found = el.match(module := el.parse(text, "c"))
    assert names(found) == ["daxpy"]
    for incx, incy in [(1, 1), (3, 2), (0, 1), (2, 0)]:
        assert_agree(
            el.build(found.schedule), module, [20, np.arange(60.0), incx, np.ones(60), incy]
        )


def test_a_stride_too_long_for_an_int_runs_the_loops():
    text = """@T.prim_func
def f(a: T.handle):
    n, step = T.int64(), T.int64()
    X = T.match_buffer(a, (n,), "float64", strides=[step])
    for i in range(n):
        X[i] = X[i] * 2
"""
    func = el.match(el.parse(text, "script")).schedule.mod["f"]
    (call,) = [stmt for stmt in ir.statements(func.loops) if isinstance(stmt, ir.MatchedCall)]
    (n,), (step,) = func.params[0].shape, func.params[0].strides
    applies = ir.all_of(call.requirements.values())
    for size, stride, wanted in [(99, 5, True), (99, 1 << 31, False), (1 << 31, 1, False)]:
        assert evaluate(applies, {n: size, step: stride}) == wanted


def test_small_loops_are_left():
    found = el.match(kernel("for (int j = 0; j < 3; j++) y[j] += alpha * x[j];"))
    assert not found.matches and "n = 3" in found.misses[0].reason


def test_without_openblas_the_error_says_what_to_install(monkeypatch):
    found = el.match(kernel(NESTS["axpy"]))
    monkeypatch.setitem(sys.modules, "scipy_openblas32", None)
    with pytest.raises(el.Error, match="pip install scipy-openblas32"):
        el.build(found.schedule)
    assert_agree(el.interpret(found.schedule.mod), kernel(NESTS["axpy"]), operands())


def both_runs(nest):
    found = el.match(kernel(nest))
    assert len(found.matches) == 1
    return el.build(found.schedule), through_the_library(found)


def blank(alpha=1.0):
    return [16, 16, 16, alpha, *np.zeros((3, 20, 20)), *np.zeros((2, 40))]


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_trmm_does_not_spread_a_value_across_the_diagonal(special):
    for run in both_runs(NESTS["trmm_upper"]):
        *_, A, B, _, _, _ = args = blank()
        A[:], B[:], B[1, 2] = 1, 1, special
        wanted = np.cumsum(B[15::-1, :16], 0)[::-1]
        run(*args)
        np.testing.assert_array_equal(B[:16, :16], wanted)


@pytest.mark.parametrize("diagonal", [2.0**-1060, 1.5 * 2.0**1023])
def test_trsm_divides_by_a_diagonal_that_has_no_reciprocal(diagonal):
    for run in both_runs(NESTS["trsm_lower"]):
        *_, A, B, _, _, _ = args = blank()
        np.fill_diagonal(A, diagonal)
        B[:] = diagonal
        run(*args)
        assert (B[:16, :16] == 1).all()


@pytest.mark.parametrize(
    ("loops", "target", "a", "b"),
    [
        (f"{ROWS} {COLUMNS} {DEPTH}", "C[i][j]", "A[i][p]", "B[p][j]"),
        (f"{ROWS} {COLUMNS}", "y[i]", "A[i][j]", "x[j]"),
        (COLUMNS, "C[0][0]", "A[0][j]", "x[j]"),
    ],
)
@pytest.mark.parametrize("inside", [False, True])
def test_alpha_stays_where_it_keeps_a_product_in_range(loops, target, a, b, inside):
    big = 2.0**600
    product = f"alpha * {a} * {b}" if inside else f"alpha * ({a} * {b})"
    for run in both_runs(f"{loops} {target} += {product};"):
        *_, A, B, C, x, y = args = blank(1 / big if inside else big)
        A[:], B[:], x[:] = big, *[big if inside else 1 / big] * 2
        run(*args)
        assert C[0, 0] + y[0] == 16 * big


def test_two_factors_that_overflow_together():
    for run in both_runs(f"{COLUMNS} y[j] += x[j] * alpha * alpha;"):
        *_, x, y = args = blank(2.0**600)
        x[:] = 2.0**-1000
        run(*args)
        assert y[0] == 2.0**200
