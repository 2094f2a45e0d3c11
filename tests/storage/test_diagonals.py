"""SciPy's DIA arrays, which products read where they lie."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el

PRODUCTS = el.jit(lambda S, x, y: (S @ x, y @ S, S.T @ y), strict=True)


def banded(shape, offsets, width, seed=0):
    data = np.random.default_rng(seed).integers(0, 4, (len(offsets), width))
    return sp.dia_array((data.astype(float), offsets), shape)


@pytest.mark.parametrize(
    ("offsets", "width"),
    [([-2, 0, 3], 9), ([3, -2, 0], 9), ([-2, 0], 5), ([0, 1], 12), ([-7, 0, 40], 9), ([], 9)],
)
def test_products_are_scipys_whatever_it_stores(offsets, width):
    S, x, y = banded((7, 9), offsets, width), np.arange(9.0), np.arange(7.0)
    x[3] = np.inf  # which a zero on a diagonal turns into NaN
    for got, want in zip(PRODUCTS(S, x, y), (S @ x, *[y @ S.toarray()] * 2), strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_product_copies_nothing_and_sees_each_change():
    S, x = banded((50_000, 50_000), [1, -1, 0, 7], 50_000), np.ones(50_000)
    product = el.jit(lambda S, x: S @ x, strict=True)
    product(S, x)
    S.data[2] = 5
    S.offsets[3] = -9
    tracemalloc.start()
    got, (_, peak) = product(S, x), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.2 * x.nbytes
    np.testing.assert_array_equal(got, S @ x)
    S.offsets[3] = 0
    with pytest.raises(el.ArgumentError, match="same offset"):
        product(S, x)


def test_other_uses_beside_a_product_and_a_strict_order():
    S, x = banded((7, 9), [3, -2, 0], 9), np.arange(9.0)
    product, rows = el.jit(lambda S, x: (S @ x, S.tocsr()), strict=True, strict_fp=True)(S, x)
    np.testing.assert_array_equal(product, S @ x)
    assert rows.nnz == S.tocsr().nnz


def test_conversions_keep_the_diagonals():
    S = banded((7, 9), [3, -2, 0], 9)
    for result in el.convert(S, "dia").to_scipy(), el.jit(abs, format="dia")(S.tocsr()):
        assert (type(result), result.offsets.tolist()) == (sp.dia_array, [-2, 0, 3])
        np.testing.assert_array_equal(result.toarray(), S.toarray())


def test_a_built_function_takes_them_too():
    S, x = banded((7, 9), [3, -2, 0], 9), np.arange(9.0)
    module = el.jit(lambda S, x: S @ x).lower(el.convert(S, "dia"), x)
    for function in el.build(module), el.build(el.parse(module.script(), "script")):
        np.testing.assert_array_equal(function(S, x), S @ x)


def test_a_tuned_function_copies_nothing_either(monkeypatch):
    S, x = banded((7, 9), [3, -2, 0], 9), np.arange(9.0)
    best = el.tune(lambda S, x: S @ x, S, x, formats={}, budget=0.1).best
    best(S, x)
    monkeypatch.setattr("einloom.storage.scipy_arrays._from_diagonals", None)
    np.testing.assert_array_equal(best(S, x), S @ x)
