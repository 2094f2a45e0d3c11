import numpy as np
import pytest

import einloom as el

SYMMETRIC = {
    "gram": lambda x: x @ x.T,
    "of columns": lambda x: (y := np.ascontiguousarray(x.T)).T @ y,
    "covariance": np.cov,
    "distances": lambda x: ((x[:, None] - x) ** 2).sum(-1),
    "min-plus": lambda x: (x[:, None] + x).min(-1),
    "batched": lambda x: (y := np.stack([x, x[::-1]])) @ y.mT,
}
ASYMMETRIC = {
    "shifted": lambda x: x @ x[::-1].T,
    "differences": lambda x: (x[:, None] - x).max(-1),
    "cubes": lambda x: ((x[:, None] - x) ** 3).sum(-1),
    "weighted": lambda x: (x * x[0]) @ x.T,
}


@pytest.mark.parametrize("name", SYMMETRIC | ASYMMETRIC)
def test_only_a_symmetric_product_is_halved(name):
    function = (SYMMETRIC | ASYMMETRIC)[name]
    jitted, x = el.jit(function, strict=True), np.random.default_rng(0).normal(size=(203, 70))
    np.testing.assert_allclose(jitted(x), function(x), rtol=1e-10, atol=1e-10)
    assert ("mirrored" in str(jitted.explain(x))) == (name in SYMMETRIC)


def test_any_size_and_infinities():
    gram = el.jit(SYMMETRIC["gram"], strict=True)
    for rows in (200, 240, 289, 130):
        x = np.random.default_rng(rows).integers(1, 9, (rows, 64)).astype("f4")
        x[-1, 3] = np.inf
        np.testing.assert_array_equal(gram(x), np.einsum("ik,jk", x, x))


def test_a_tall_matrix_is_summed_in_chunks():
    gram = el.jit(lambda x: x.T @ x, strict=True)
    for rows in (5003, 4100, 7, 0):
        x = np.random.default_rng(rows).integers(1, 9, (rows, 130)).astype("f8")
        x[-1:, 3] = np.inf
        np.testing.assert_array_equal(gram(x), np.einsum("ki,kj", x, x))
        assert rows != 5003 or "chunk" in str(gram.explain(x))


def test_a_few_long_rows_are_halved_in_small_blocks():
    gram = el.jit(lambda x: x @ x.mT, strict=True)
    x = np.random.default_rng(0).integers(-3, 4, (2, 37, 700)).astype("f4")
    np.testing.assert_array_equal(gram(x), x @ x.mT)
    assert "mirrored" in str(gram.explain(x))
