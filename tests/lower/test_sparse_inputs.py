"""Whole jitted functions, on SciPy arrays as they arrive: shuffled, repeated or corrupt."""

from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom.backends.cpu.target import resolve
from einloom.driver import pipeline

N = 24
X = np.random.default_rng(0).integers(-3, 4, (N, N)).astype(float)


def scaled_in_place(S, X):
    S *= 3
    return S @ X


# These need neither sorted coordinates nor distinct ones.
LINEAR = {
    "spmv": lambda S, X: S @ X[0],
    "spmm": lambda S, X: np.maximum(S @ X, 0),
    "transposed": lambda S, X: S.T @ X[:, :5],
    "total": lambda S, X: (S * X).sum(),
    "sampled": lambda S, X: (S * (X @ X.T)).sum(axis=1),
}
OTHERS = {
    "square": lambda S, X: (S * S) @ X[0],
    "abs": lambda S, X: abs(S).sum(axis=0),
    "max": lambda S, X: np.max(S, axis=1),
    "shifted": lambda S, X: (S + 1) @ X[0],
    "product": lambda S, X: S @ S,
    "triangles": lambda S, X: (S * (S @ S)).sum(),
    "symmetric": lambda S, X: S + S.T,
    "pattern": lambda S, X: S * X,
    "twice": lambda S, X: S @ (S @ X[0]),
    "diagonal": lambda S, X: S.diagonal(),
    "in place": scaled_in_place,
}
FUNCTIONS = LINEAR | OTHERS


def untidy(name, seed=0):
    """Each row is out of order and repeats some entries, and some rows are empty."""
    rng = np.random.default_rng(seed)
    block = (2, 2) if name == "bsr" else ()
    side = N // 2 if block else N
    counts = rng.integers(0, 2, side) * rng.integers(1, 40, side)
    starts, total = np.r_[0, np.cumsum(counts)], counts.sum()
    columns = rng.integers(0, side, total)
    values = rng.integers(-4, 5, (total, *block)).astype(float)
    if name == "coo":
        return sp.coo_array((values, (rng.integers(0, N, total), columns)), shape=(N, N))
    return getattr(sp, f"{name}_array")((values, columns, starts), shape=(N, N))


def cases(exhaustive):
    """Each function on CSR, and on one other class in turn."""
    others = ["csc", "coo", "bsr"]
    for number, key in enumerate(FUNCTIONS):
        for name in ["csr", *(others if exhaustive else [others[number % 3]])]:
            yield key, name


def as_dense(x):
    return x.toarray() if sp.issparse(x) else x


def test_untidy_and_corrupt_arguments(exhaustive):
    for key, name in cases(exhaustive):
        f, S = el.jit(FUNCTIONS[key], strict=True), untidy(name)
        want = FUNCTIONS[key](S.toarray(), X)
        np.testing.assert_array_equal(as_dense(f(S, X)), want, f"{key} on {name}")
        for wrong in (-1, N, 2**31 - 1):
            S = untidy(name)
            (S.col if name == "coo" else S.indices)[7] = wrong
            with pytest.raises(el.ArgumentError):
                f(S, X)


def test_a_sorted_matrix_is_refused_for_any_coordinate_out_of_range():
    f, rng = el.jit(lambda S: (S * S).sum(), strict=True), np.random.default_rng(0)
    dense = (rng.random((400, 256)) < 0.5) & (rng.random((400, 1)) < 0.8)
    dense[:128] = True  # so a row starts where the second chunk does
    S = sp.csr_array(dense * 1.0)
    assert f(S) == S.nnz
    starts = np.unique(S.indptr[[1, 128, 129, 200, 300]])
    for at, wrong in product([0, S.nnz - 1, *starts, *starts - 1, *starts + 1], (-1, 256)):
        corrupt = S.copy()
        corrupt.indices[at] = wrong
        with pytest.raises(el.ArgumentError, match="out of range"):
            f(corrupt)


def test_duplicates_count_once():
    S = untidy("csr")
    distinct = sp.csr_array((np.ones(S.nnz), S.indices, S.indptr), S.shape).toarray() > 0
    for count in [lambda mask: mask.sum(axis=1), lambda mask: mask @ X[0]]:
        got = el.jit(lambda S, count=count: count(el.stored(S)))(S)
        np.testing.assert_array_equal(got, count(distinct))


@pytest.mark.parametrize("key,name", [*product(LINEAR, ["csr", "csc", "coo"]), ("spmm", "bsr")])
def test_a_linear_use_is_not_checked_for_order(key, name):
    (func,) = el.jit(LINEAR[key]).trace(untidy(name), X).values()
    assert "unsorted" not in str(pipeline.flattened(func, resolve(), auto=True))


def test_the_same_bits_at_any_thread_count():
    S = sp.random_array((4000, 4000), density=0.003, format="csr", rng=0)
    f, before = el.jit(lambda S: S @ S.T + S), el.get_num_threads()
    try:
        results = [(el.set_num_threads(count), f(S))[1] for count in (1, 2, 5)]
    finally:
        el.set_num_threads(before)
    assert abs(results[0] - (S @ S.T + S)).max() < 1e-12
    for other in results[1:]:
        for part in ("indptr", "indices", "data"):
            assert getattr(other, part).tobytes() == getattr(results[0], part).tobytes()
