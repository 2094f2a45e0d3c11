"""Products through a hub. Formed as written, the large ones would hold 10¹⁰ entries."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.scipy_oracle import check_with_scipy

import einloom as el

SMALL, LARGE = 2048, 100_000


def star(n, dtype=float):
    """Node 0 meets every node, both ways, and there are as many other edges."""
    rng = np.random.default_rng(n)
    nodes, hub = np.arange(n), np.zeros(n, int)
    ends = (np.r_[nodes, hub, rng.integers(n, size=n)], np.r_[hub, nodes, rng.integers(n, size=n)])
    return sp.csr_array((rng.integers(-2, 3, 3 * n).astype(dtype), ends), shape=(n, n))


def column(n):
    return sp.csr_array((np.arange(n) % 3 + 1, (np.arange(n), np.zeros(n, int))), shape=(n, n))


def test_a_masked_cube():
    def cube(E, W):
        return E * (W @ W @ W)

    check_with_scipy(cube, star(SMALL).T.tocsr(), star(SMALL))
    W, rows = star(LARGE), [0, 1, 77]
    got = el.jit(cube, strict=True)(W, W)
    assert (got[rows] != W[rows] * (W[rows] @ W @ W)).nnz == 0


@pytest.mark.parametrize("is_turned", [False, True])
def test_a_chain_takes_its_cheap_way(is_turned):
    A = column(LARGE)
    want = A @ (A.T @ A)
    if is_turned:
        got = el.jit(lambda A, B: B @ (A @ B), strict=True)(A, A.T.tocsr()).T
    else:
        got = el.jit(lambda A, B: A @ B @ A, strict=True)(A, A.T.tocsr())
    assert (got != want).nnz == 0


def test_values_that_regrouping_would_lose_keep_their_order():
    A = column(SMALL).astype(float)
    check_with_scipy(lambda A, B, C: A @ B @ C, A * 2.0**600, A.T * 2.0**-600, A * 2.0**-600)


def test_the_true_elements_of_a_product_are_counted_without_it():
    def counts(A, B):
        return (A @ B).sum(), (A @ B).sum(0), (A @ B).nnz

    check_with_scipy(counts, star(SMALL, bool), star(SMALL, bool).T)
    A = column(LARGE) > 1
    assert el.jit(lambda A, B: (A @ B).sum(), strict=True)(A, A.T) == A.nnz**2
