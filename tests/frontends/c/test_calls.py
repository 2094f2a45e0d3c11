"""Arrays as pointers: their shapes, their sizes, and overlap."""

import numpy as np
import pytest
from helpers.numpy_oracle import ints

import einloom as el
from einloom.calling import pointers

SHIFT = (
    "void f(int n, float *{0} y, float *{0} x) {{ for (int i = 0; i < n; i++) y[i] += 2 * x[i]; }}"
)
COPY = """void f(int n, int m, int lead, const double *a, double *b) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < m; j++) b[i * lead + j] = a[i * m + j];
}"""


@pytest.fixture(params=[el.build, el.interpret])
def run(request):
    return lambda text: request.param(el.parse(text, "c"))


def test_any_array_with_enough_elements_will_do(run, monkeypatch):
    monkeypatch.delattr(pointers, "_run_as_written")
    copy, a = run(COPY), ints(3, 4)
    given = [a, a.ravel(), a.reshape(2, 2, 3), np.append(a, 9), np.asfortranarray(a), a.tolist()]
    for source in [*given, a.astype(">f8")]:
        for b in [np.zeros((3, 4)), np.zeros(12), np.zeros((4, 6))[:, ::2], np.zeros(12)[::-1]]:
            copy(3, 4, 4, source, b)
            np.testing.assert_array_equal(b.reshape(3, 4), a)
    whole = np.zeros((4, 6))
    copy(3, 4, 6, a, whole.ravel()[8:])  # its last row is cut short
    np.testing.assert_array_equal(whole, np.pad(a, ((1, 0), (2, 0))))


def test_sizes_that_break_an_assumption_still_mean_what_c_says(run):
    copy, a, b = run(COPY), np.arange(6.0), np.zeros(4)
    copy(2, 3, 1, a, b)
    assert list(b) == [0, 3, 4, 5]
    for sizes in [(0, 3, 3), (2, 0, 0), (-1, -5, 2)]:
        copy(*sizes, np.empty(0), b)
    assert list(b) == [0, 3, 4, 5]


@pytest.mark.parametrize("sizes", [(4, 4, 4), (3, 4, 5), (2**31 - 1,) * 3])
def test_arrays_that_are_too_small_are_left_as_they_were(run, sizes):
    b = np.zeros(13)
    with pytest.raises(el.ArgumentError, match=r"too few elements[\s\S]*:3:\d+[\s\S]*b has 13"):
        run(COPY)(*sizes, np.ones(12), b)
    assert not b.any()


def test_sizes_that_would_overflow_an_index_are_caught(run):
    spread = run("void f(long n, char *a) { for (long i = 0; i < n; i++) a[4 * i] = 1; }")
    for n in (2**62 + 1, 2**63 - 1):
        with pytest.raises(el.ArgumentError, match="too few"):
            spread(n, np.zeros(8, "int8"))


def test_an_unsigned_bound_that_wraps_around_is_not_empty(run):
    text = "void f(unsigned n, int *a) { for (unsigned i = 0; i < n - 1; i++) a[i] = 1; }"
    with pytest.raises(el.ArgumentError, match="too few"):
        run(text)(0, np.zeros(4, "int32"))


@pytest.mark.parametrize("index", [-1, 4, 2**31 - 1])
@pytest.mark.parametrize("array", ["a", "local"])
def test_an_index_from_data_is_checked(run, array, index):
    text = f"void f(int *x, double *a) {{ double local[4]; {array}[x[0]] = 1; a[0] = local[1]; }}"
    with pytest.raises(el.BoundsError, match=f"index into {array} is out of range"):
        run(text)(np.array([index], "int32"), np.zeros(4))


def test_what_c_leaves_undefined_does_not_crash(run):
    text = """void f(int *x, double v) {
      x[2] = x[0] / x[1] + x[0] % x[1] + (x[0] << x[0]) + (1 >> x[1]) + (int)v + -x[0];
      x[3] = 1; }"""
    for divisor in (0, -1):
        run(text)(x := np.array([-(2**31), divisor, 0, 0], "int32"), np.nan)
        assert x[3] == 1


def test_bytes_that_end_inside_an_element_are_refused(run):
    clear, a = run("void f(int n, int *a) { memset(a, 0, n); }"), np.full(3, -1, "int32")
    with pytest.raises(el.ArgumentError, match="whole elements of a"):
        clear(6, a)
    clear(8, a)
    assert a.tolist() == [0, 0, -1]


def test_overlap_keeps_the_order_of_the_source(run):
    v = np.ones(21, "float32")
    run(SHIFT.format(""))(20, v[1:], v)
    np.testing.assert_array_equal(v, 2 ** np.arange(1, 22) - 1)


def test_overlap_may_change_a_bound(run):
    text = "void f(const int *n, int *a) { for (int i = 0; i < n[0]; i++) a[i] = 2; }"
    run(text)(v := np.full(5, 5, "int32"), v)
    assert list(v) == [2, 2, 5, 5, 5]


def test_a_schedule_keeps_the_original_for_overlap():
    sch = el.Schedule(el.parse(SHIFT.format(""), "c"))
    sch.vectorize(*sch.get_loops(sch.get_block("y")))
    v = np.ones(21, "float32")
    el.build(sch)(20, v[1:], v)
    np.testing.assert_array_equal(v, 2 ** np.arange(1, 22) - 1)


def test_restrict_makes_overlap_an_error(run):
    shift, v = run(SHIFT.format("restrict")), np.ones(8, "float32")
    with pytest.raises(el.ArgumentError, match="y is written and overlaps x, which restrict"):
        shift(4, v[1:], v)
    shift(4, v[:4], v[4:])
    assert list(v) == [3] * 4 + [1] * 4


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((2, np.zeros(2), np.zeros(2, "f4")), "y must have dtype float32, not float64"),
        ((2, [0.0, 0.0], np.zeros(2, "f4")), "y is written"),
        ((2, np.broadcast_to(np.float32(0), 2), np.zeros(2, "f4")), "y is written"),
        ((2, np.zeros(2, "f4"), 1.5), "x must be a dense array"),
        ((2, np.zeros(2, "f4"), None), "x has too few elements"),
        ((2.5, np.zeros(2, "f4"), np.zeros(2, "f4")), "n must be a scalar"),
        ((2**31, np.zeros(2, "f4"), np.zeros(2, "f4")), "int32"),
        ((2, np.zeros(2, "f4")), "takes 3 arguments"),
    ],
)
def test_wrong_arguments(run, args, message):
    with pytest.raises(el.ArgumentError, match=message):
        run(SHIFT.format(""))(*args)
