"""Compiled sparse expressions against dense NumPy: values, patterns and structure."""

import random

import numpy as np
import pytest
import scipy.sparse as sp
from fuzz.programs.einsums import stored_indices
from helpers.numpy_oracle import sparse_ints

import einloom as el

HUGE = 10**9


def assert_result(got, values, pattern):
    if isinstance(got, el.SparseTensor):
        assert sorted(stored_indices(got)) == list(map(tuple, np.argwhere(pattern).tolist()))
        got = got.to_dense()
    np.testing.assert_array_equal(got, values, strict=True)


SPOTS = np.array([0, 7, 123_456_789, HUGE - 1])
CORE_A = np.array([[1.0, 0, 2, 0], [0, 0, 0, -3], [4, 0, 0, 0], [0, 5, 0, 6]])
CORE_B = np.array([[0.0, 2, 1, 0], [3, 0, 0, 0], [0, 0, 0, 1], [0, -1, 0, 2]])


def spread(core, format):
    """A 10^9 x 10^9 matrix that is zero but for `core` at the rows and columns `SPOTS`."""
    rows, columns = np.nonzero(core)
    entries = (core[rows, columns], (SPOTS[rows], SPOTS[columns]))
    return el.convert(sp.coo_array(entries, shape=(HUGE, HUGE)), format)


HYPERSPARSE = {
    "product": lambda A, B: A @ B,
    "turned": lambda A, B: A.T @ B.T + A * B.T,
    "masked": lambda A, B: B * (A @ B),
    "chain": lambda A, B: A @ B @ A,
    "triangles": lambda A, B: (A * (B @ B)).sum(),
    "total": lambda A, B: (A @ B + A).sum(),
    "largest row": lambda A, B: A.sum(axis=1).max(),
    "least": lambda A, B: abs(A).min(),
    "scaled rows": lambda A, B: A * B.sum(axis=1, keepdims=True),
    "trace": lambda A, B: (A @ B).diagonal().sum(),
}


@pytest.mark.parametrize("name", HYPERSPARSE)
def test_hypersparse_work_follows_the_entries(name, exhaustive):
    formula = HYPERSPARSE[name]
    pairs = [(a, b) for a in ("dcsr", "dcsc", "coo") for b in ("dcsr", "dcsc", "coo")]
    for left, right in pairs if exhaustive else random.Random(name).sample(pairs, 1):
        got = el.jit(formula)(spread(CORE_A, left), spread(CORE_B, right))
        if isinstance(got, el.SparseTensor):
            core = np.zeros((4, 4))
            core[tuple(np.searchsorted(SPOTS, stored_indices(got)).T)] = got.values
            got = core
        np.testing.assert_array_equal(got, formula(CORE_A, CORE_B))


def test_hypersparse_zeros_are_counted():
    A = spread(CORE_A, "dcsr")
    assert el.jit(lambda A: (A + 1).sum())(A) == 1e18
    assert el.jit(lambda A: abs(A).argmin())(A) == 1
    assert el.jit(lambda A: A.argmax())(A) == HUGE * HUGE - 1


def test_hypersparse_softmax():
    got = el.jit(lambda A: el.softmax(A, axis=1))(spread(CORE_A, "dcsr"))
    weights = np.exp(CORE_A) * (CORE_A != 0)
    np.testing.assert_allclose(got.values, (weights / weights.sum(1, keepdims=True))[CORE_A != 0])


@pytest.mark.parametrize("format", ["csr", "dcsc", "coo"])
def test_slices_and_diagonals(format):
    array = abs(sparse_ints(6, 6))

    def formula(A):
        return A[1:5, ::2] @ A[::-2, 2:], A[:, 3] + A.diagonal()

    for got, want in zip(el.jit(formula)(el.convert(array, format)), formula(array), strict=True):
        assert_result(got, want, want != 0)


# Large enough for threads, and for the planner to reorder, transpose and pack.
AT_SCALE = {
    "chain": lambda A, B, X: A @ B.T @ X,
    "distributed": lambda A, B, X: (A @ B - A.T).sum(axis=0),
    "wide": lambda A, B, X: X.T.copy() @ (A + B),
    "masked": lambda A, B, X: (A + B.T) * (X @ X.T),
    "masked product": lambda A, B, X: A * (A @ B),
    "loss": lambda A, B, X: ((A - X @ X.T) ** 2).sum(),
    "argmax": lambda A, B, X: (A - B).argmax(axis=0),
}


@pytest.mark.parametrize("name", AT_SCALE)
def test_larger_operands(name, exhaustive):
    rng, formula = np.random.default_rng(0), AT_SCALE[name]
    a, b = (rng.integers(-3, 4, (600, 600)) * (rng.random((600, 600)) < 0.03) for _ in range(2))
    a, b, X = a.astype(float), b.astype(float), rng.integers(-2, 3, (600, 16)).astype(float)
    formats = ["csr", "csc", "coo", "dcsr", el.Format(("dense", "compressed"), block=(3, 2))]
    pairs = [(left, right) for left in formats for right in formats]
    for left, right in pairs if exhaustive else random.Random(name).sample(pairs, 1):
        got = el.jit(formula)(el.convert(a, left), el.convert(b, right), X)
        got = got.to_dense() if isinstance(got, el.SparseTensor) else got
        np.testing.assert_array_equal(got, formula(a, b, X), f"{left}, {right}")
