"""Calls that take another form on large arrays."""

import numpy as np
import pytest

import einloom as el


@pytest.mark.parametrize("axis", [None, 1])
def test_a_search_of_booleans_finds_the_first(axis):
    def firsts(m, n):
        return m.argmax(axis), np.argmin(n, axis, keepdims=True)

    jitted, m = el.jit(firsts, strict=True), np.zeros((3, 5003), bool)
    for place in [(0, slice(0)), (2, -1), (2, 1024), (1, 1023), (1, 31), (0, 4999), (0, 0)]:
        m[place] = True
        for got, want in zip(jitted(m, ~m), firsts(m, ~m), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_an_optimised_einsum_leaves_its_result_untransposed():
    def contracted(a, b):
        c = np.einsum("afbc,df->cdba", a, b, optimize=True)
        return c, c.reshape(-1)[::7], c + 1

    rng = np.random.default_rng(0)
    a, b = rng.random((17, 5, 18, 19)), rng.random((20, 5))
    got = el.jit(contracted, strict=True)(a, b)
    assert got[0].transpose(1, 3, 2, 0).flags.c_contiguous
    for ours, theirs in zip(got, contracted(a, b), strict=True):
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_long_keys_are_found_in_order_or_not(dtype):
    def places(edges, keys):
        return np.searchsorted(edges, keys), np.searchsorted(edges, keys, "right")

    rng, jitted = np.random.default_rng(0), el.jit(places, strict=True)
    edges = np.sort(rng.integers(0, 90, 77)).astype(dtype)
    keys = rng.integers(-5, 95, (2, 1500)).astype(dtype)
    keys[0].sort()
    if dtype == "f4":
        keys[:, 300], keys[0, 900], edges[-2:] = np.nan, -np.inf, (np.inf, np.nan)
    np.testing.assert_array_equal(jitted(edges, keys), places(edges, keys))
