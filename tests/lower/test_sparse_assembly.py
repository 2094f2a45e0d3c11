"""Sparse results whose rows are collected in ways that the data and the threads choose."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el


@pytest.fixture
def each_thread_count():
    before = el.get_num_threads()
    yield lambda: map(el.set_num_threads, (1, 2, 3, 7))
    el.set_num_threads(before)


def assert_same(got, want):
    want = want.sorted_indices()
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(got, name), getattr(want, name))


def patchy(n, dtype, seed):
    """Bands of several widths, some rows that reach everywhere, and a stretch of empty ones."""
    rng = np.random.default_rng(seed)
    rows = rng.choice(np.r_[: n // 2, n // 2 + 90 : n], 14 * n)
    reach = np.array([4, 40, 300, n])[rows // 37 % 4]
    columns = np.clip(rows + rng.integers(-reach, reach + 1), 0, n - 1)
    values = rng.normal(0, 3, len(rows)).astype(dtype)
    return sp.csr_array((values, (rows.astype("int32"), columns.astype("int32"))), (n, n))


@pytest.mark.parametrize(("n", "dtype"), [(1024, "float32"), (5001, "int64")])
def test_a_product_has_scipys_bits_however_crowded_its_rows(n, dtype, each_thread_count):
    a, b = patchy(n, dtype, 0), patchy(n, dtype, 1)
    product, want = el.jit(lambda a, b: a @ b, strict=True), a @ b
    for _ in each_thread_count():
        assert_same(product(a, b), want)


def test_a_union_drops_its_zeros_in_every_part(each_thread_count):
    a, b = patchy(1500, "int64", 0), patchy(1500, "int64", 1)
    late = sp.csr_array(sp.triu(a, format="csr").multiply(np.arange(1500) > 1100))
    subtract = el.jit(lambda a, b: a - b, strict=True)
    for _ in each_thread_count():
        for left, right in [(a, b), (a, a.copy()), (a, late), (late, a), (a, a * 0)]:
            assert_same(subtract(left, right), left - right)


def test_an_unsorted_mask_does_not_form_the_dense_product():
    mask = patchy(600, "float64", 0) @ sp.eye_array(600, format="csr")
    factor = np.random.default_rng(0).random((600, 3))
    sampled = el.jit(lambda mask, u: mask * (u @ u.T))
    assert not sampled.explain(mask, factor).in_python
    want = mask.toarray() * (factor @ factor.T)
    np.testing.assert_allclose(sampled(mask, factor).toarray(), want)


def test_rows_that_indices_select_are_fetched_ahead_within_bounds():
    matrix, take = patchy(400, "float64", 0), el.jit(lambda S, rows: S[rows], strict=True)
    rows = np.random.default_rng(0).integers(-400, 400, 300)
    assert "prefetch" in el.build(take.trace(matrix, rows)).source()
    assert_same(take(matrix, rows), matrix[rows])
