"""The sign of a zero, in the places where NumPy, SciPy and Python each have a rule of their own."""

import math

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el

pytestmark = pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")


def assert_same_signs(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        is_number = ~np.isnan(theirs)
        np.testing.assert_array_equal(np.signbit(ours) & is_number, np.signbit(theirs) & is_number)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("kind", [float, np.float64, lambda p: np.full(1, p)])
def test_a_power_of_a_half(dtype, kind):
    def powers(x, p):
        full = np.full(len(x), 0.5, x.dtype)
        return x**p, np.power(x, p), x[0] ** p, x[1] ** p, x**full, np.power(x, 0.5)

    jitted, x = el.jit(powers, strict=True), np.array([-np.inf, -0.0, 0, 4, -1, np.inf], dtype)
    for p in (0.5, 2):
        assert_same_signs(jitted(x, kind(p)), powers(x, kind(p)))


def test_a_python_floats_power_of_a_half():
    def powers(x):
        return float(x[0]) ** 0.5, math.pow(x[0], 0.5)

    assert_same_signs(el.jit(powers, strict=True)(np.array([-0.0])), (0.0, 0.0))


def test_the_gradient_by_an_exponent_of_a_half():
    x = np.array([1.5, 4])
    got = el.grad(lambda p, x: (x**p).sum())(np.array(0.5), x)
    np.testing.assert_allclose(got, (np.sqrt(x) * np.log(x)).sum())


def test_a_sparse_divisor_that_stores_a_negative_zero():
    def row(values, columns):
        return sp.csr_array((np.array(values, float), columns, [0, len(values)]), (1, 3))

    divide = el.jit(lambda S, T: S / T, strict=True)
    for S in row([1, 2], [0, 2]), row([2, 1], [2, 0]):
        for T in row([-0.0, 4], [0, 2]), row([4, -0.0], [2, 0]), row([0, 4], [0, 2]):
            assert_same_signs([divide(S.copy(), T.copy())], [S.copy() / T.copy()])


def whole(x, out):
    best = -np.inf
    for row in x:
        for item in row:
            best = max(best, item)
    out[0] = best


def rows(x, out):
    for i in range(len(x)):
        best = -x[i, 0]
        for j in range(x.shape[1]):
            if -x[i, j] < best:
                best = -x[i, j]
        out[i] = best


def columns(x, out):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            out[j] = max(out[j], x[i, j])


def last_of_some(x, out):
    for i in range(len(x)):
        for j in range(x.shape[1]):
            if j % 3 and x[i, j] >= out[i]:
                out[i] = x[i, j]


def two_at_a_time(x, out):
    for j in range(x.shape[1]):
        out[0] = max(out[0], x[0, j])
        out[0] = max(out[0], x[1, j])


def sizes(x, out):
    for i in range(len(x)):
        best = x[i, 0] * 0
        for j in range(x.shape[1]):
            best = max(best, abs(x[i, j] * 0))
        out[i] = best


@pytest.mark.parametrize("function", [whole, rows, columns, last_of_some, two_at_a_time, sizes])
@pytest.mark.parametrize(("dtype", "shape"), [("float64", (40, 13)), ("float32", (45, 301))])
def test_a_running_best_keeps_the_zero_that_pythons_does(function, dtype, shape):
    jitted, rng = el.jit(function, strict=True), np.random.default_rng(0)
    for share in (0.3, 0.1, 0.03, 0.01):
        chances = [share, share, 0.01, 0.99 - 2 * share]
        x = rng.choice([0.0, -0.0, np.nan, -1], shape, p=chances).astype(dtype)
        got, want = np.full((2, max(shape)), -2, dtype)
        jitted(x, got), function(x, want)
        assert_same_signs([got], [want])


@pytest.mark.parametrize(("dtype", "width"), [("float32", 13), ("float64", 20_001)])
def test_a_total_that_nothing_is_added_to_keeps_its_sign(dtype, width):
    def totals(x, out):
        for j in range(x.shape[1]):
            if x[0, j] > 0:
                out[0] += x[0, j]
        for i in range(1, len(x)):
            for j in range(x.shape[1]):
                if x[i, j] > 0:
                    out[i] += x[i, j]

    out = np.full(20, -0.0, dtype)
    el.jit(totals, strict=True)(-np.ones((20, width), dtype), out)
    assert np.signbit(out).all()


def test_a_scatter_spares_the_sign_of_other_elements():
    out, at = np.full(3, -0.0), np.arange(400_000) % 2
    el.jit(lambda out, at: np.add.at(out, at, 1.0), strict=True)(out, at)
    assert_same_signs([out], [np.array([200_000, 200_000, -0.0])])
