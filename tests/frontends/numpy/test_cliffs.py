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
