"""Calls that have a second, quicker way of being computed."""

import numpy as np
import pytest

import einloom as el


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "u4", "i8", "u8"])
def test_gcd_of_narrow_and_wide_values(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = rng.integers(limits.min, limits.max, (2, 1001), dtype, endpoint=True)
    a[:500] >>= 4 * a.itemsize
    b[:500] >>= 4 * b.itemsize
    a[::3], b[::3] = a[::3] // 12 * 12, b[::3] // 18 * 18
    edges = np.array([0, 1, limits.min, limits.max, limits.max - 1], dtype)
    a[-25:], b[-25:] = np.repeat(edges, 5), np.tile(edges, 5)
    np.testing.assert_array_equal(el.jit(lambda a, b: np.gcd(a, b))(a, b), np.gcd(a, b))


@pytest.mark.parametrize("order", "CF")
def test_a_flat_roll_by_any_distance(order):
    roll = el.jit(lambda x, shift: np.roll(x, shift), strict=True)
    x = np.arange(50 * 40 * 4.0).reshape(50, 40, 4).copy(order)
    for shift in (3, 0, -7, x.size, 3 * x.size + 1, np.int64(5), (1, 2)):
        np.testing.assert_array_equal(roll(x, shift), np.roll(x, shift))
    assert roll(x[:0], 3).shape == (0, 40, 4)


def test_argmin_of_a_formula_keeps_ties_and_nans():
    def nearest(x, centre):
        return abs(centre - 2 * x).argmin(1), (x * centre).argmax()

    rng = np.random.default_rng(0)
    x, centre = rng.integers(0, 9, (400, 100)).astype("f4"), rng.integers(1, 9, 100).astype("f4")
    jitted = el.jit(nearest, strict=True)
    for _ in range(2):
        for got, want in zip(jitted(x, centre), nearest(x, centre), strict=True):
            np.testing.assert_array_equal(got, want)
        x[300, [70, 20]] = np.nan


def test_a_function_that_only_makes_many_views_stays_in_python():
    x = np.zeros((3, 100))
    with pytest.warns(Warning, match="in Python"):
        columns = el.jit(lambda x: list(x.T))(x)
    assert len(columns) == 100 and all(column.base is x for column in columns)


def agree(function, *args):
    jitted = el.jit(function, strict=True)
    for got, want in zip(jitted(*map(np.copy, args)), function(*map(np.copy, args)), strict=True):
        np.testing.assert_allclose(got, want, strict=True)


def test_a_mask_of_long_slices_lists_its_places():
    def through(x, columns):
        x[:, columns] = 2 * x[:, columns]
        x[x[:, 0] > 0.9] = 0
        return x, x[:, columns].sum(1), x[x[:, 1] > 2].sum(0)

    rng = np.random.default_rng(0)
    agree(through, rng.random((300, 200)), rng.random(200) < 0.1)


def test_a_selection_is_packed_before_the_work_on_it():
    def picked(x, mask):
        roots = (own := x[mask]) ** 1.5 + 1
        own += 1
        doubled = own * 2
        doubled += own
        return roots, own, doubled

    rng = np.random.default_rng(0)
    agree(picked, rng.random(100), rng.random(100) < 0.3)


def test_long_counts_and_searches():
    def counts(x):
        return np.count_nonzero(x >= 0), np.count_nonzero(x[:, :600] > 0.5), (x > 0.999).argmax(1)

    agree(counts, np.random.default_rng(0).random((2, 70_001)))


def test_numpy_convolves_two_long_vectors():
    x = np.random.default_rng(0).random(400)
    spread = el.jit(lambda x: np.convolve(x * x + 1, x) * 2)
    assert "NumPy is faster" in spread.explain(x).in_python[0].reason
    assert not spread.explain(x[:100]).in_python
