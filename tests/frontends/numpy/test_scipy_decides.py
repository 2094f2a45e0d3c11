"""Wherever SciPy defines a result, `jit` gives SciPy's: class, shape, dtype, pattern and values."""

import operator

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.scipy_oracle import assert_as_scipy, by_scipy, check_with_scipy

import einloom as el

# A and B cancel in a sum, a difference and a product, and A stores a zero.
A = sp.csr_array(
    ([0.1, 0.1, 0, -0.7, 1.9, 0.3, 1.9], [0, 1, 3, 0, 2, 1, 3], [0, 3, 5, 5, 7]), shape=(4, 4)
)
B = sp.csr_array([[0.3, -0.1, 0, 0], [-0.3, 0, 1.9, 0], [0, 0, 0, 0], [0.7, 0, 0, -1.9]])
X = np.array([0.3, np.inf, 0, -2])
WILD = sp.csr_array([[np.inf, 0, -1, 0], [0, np.nan, 2, 0], [1, 1, np.nan, 3], [0, 0, 0, 0]])


def line(function):
    return f"line{function.__code__.co_firstlineno}"


@pytest.mark.parametrize(
    "function",
    [
        lambda A, B, x: (A + B, A - B, A @ B, A.multiply(A @ B), (A - A).nnz, (A != A.T).nnz),
        lambda A, B, x: (A * 0, A.multiply(x), A + 0, A.imag, A.astype(int), (A + B) @ x),
        lambda A, B, x: (A > 1, A <= 0.2, A == B, A < B, A.maximum(0.2), A.minimum(B), x < A),
        lambda A, B, x: (A / B, A / 3, A / x, A.astype("f4") / 3, A.power(-1), (A - B).power(-1)),
        lambda A, B, x: (A.max(axis=1), np.min(A, axis=0), A.argmax(), A.argmin(axis=0), A.sum(1)),
        lambda A, B, x: (A * B, np.dot(A, B), A**2, A[1], A[:, 2], A[1, 2], A.todense(), A + x),
    ],
    ids=line,
)
@pytest.mark.parametrize("cls", [sp.csr_array, sp.csr_matrix])
def test_results(function, cls):
    check_with_scipy(function, cls(A), cls(B), X)


def test_results_along_other_formats():
    function = lambda A, B: (A + B, A * B, A @ B, A > 1, A.max(axis=0))  # noqa: E731
    check_with_scipy(function, A.tocoo(), B.tocsc())
    check_with_scipy(function, A.tobsr((2, 2)), B)


def test_a_dense_matrix_keeps_two_axes_and_multiplies_as_one():
    def function(M):
        sums = M.sum(axis=1)
        square = M.todense()
        rows = square[1], square[:, 1], square.ravel(), square.max(axis=0), square.sum()
        return *rows, sums * sums.T, square**2, 1 / (1 + sums), M / sums, sums.A1, np.asarray(sums)

    check_with_scipy(function, sp.csr_matrix(B), tolerance=4)
    with pytest.raises(el.TraceError, match="asarray"):
        el.jit(lambda M: np.roll(M.todense(), 1), strict=True)(sp.csr_matrix(B))


def test_each_result_has_its_own_operands_class():
    check_with_scipy(lambda A, M: (A + M, M + A, 2 * M), A, sp.csr_matrix(B))


def test_infinities_and_nans_meet_unstored_zeros_as_in_scipy():
    def function(S, T):
        return S * T, T * (S @ S), S.maximum(T), T.maximum(S), S <= 1, S.argmax(axis=1)

    jitted = el.jit(function)
    overflowing = A * 1e200
    for S in (A, WILD, overflowing, A):  # each call checks what the last could take for granted
        assert_as_scipy(jitted(S, B), by_scipy(function, S, B))


def test_a_comparison_with_a_computed_number():
    check_with_scipy(lambda S: (S.max() / 2 < S, S.min() < S, S * (S.mean() < S)), A)


def test_a_dense_array_is_rebound_by_a_sparse_operand():
    def function(D, S):
        before = D
        D += S
        S /= 3
        return before, D, S

    check_with_scipy(function, np.ones((4, 4)), A)


def test_a_module_assumes_nothing_of_the_values_in_a_masked_product():
    def function(L):
        return (L * (L @ L)).sum()

    path = sp.eye_array(3, k=1, format="csr")
    module = el.build(el.jit(function).trace(path))
    assert module(path) == 0
    path.data[0] = np.inf
    assert np.isnan(module(path)) and np.isnan(function(path))


def test_an_argument_counts_its_own_entries():
    twice = sp.coo_array(([5.0, -2], ([0, 0], [0, 0])), shape=(1, 2))
    check_with_scipy(lambda S: (S.nnz, S.count_nonzero(), S.toarray()), twice)


@pytest.mark.parametrize(
    "derive",
    [lambda S: S * 2, abs, lambda S: S @ S, lambda S: S.tocsr(), lambda S: S.reshape(2, 8)],
)
@pytest.mark.parametrize(
    "make",
    [
        lambda at: sp.diags_array([[1.0, at, 3, 0], [0.0, 2, 0]], offsets=[0, 1]),
        lambda at: sp.coo_array(([5.0, -2, 1], ([0, 0, 1], [0, at, 2])), shape=(4, 4)),
        lambda at: sp.csr_array(([5.0, -2, 1], [0, at, 2], [0, 2, 3, 3, 3]), shape=(4, 4)),
    ],
)
@pytest.mark.filterwarnings("ignore:einloom runs all")
def test_a_derived_array_counts_what_scipy_stores(make, derive):
    def function(S):
        T = derive(S)
        return T.nnz

    jitted = el.jit(function)
    assert [jitted(make(at)) for at in (1, 0, 1)] == [function(make(at)) for at in (1, 0, 1)]


def test_the_zeros_on_a_diagonal_are_raised_to_a_power():
    def function(D, S):
        return D.power(-1) @ np.ones(4), D @ X, D.nnz, D @ S, D * 0

    jitted = el.jit(function)
    for degrees in ([1.0, 2, 4, 2], [1.0, 0, 4, 2]):
        D = sp.diags_array(degrees)
        assert_as_scipy(jitted(D, B), by_scipy(function, D, B))


def test_a_stored_negative_zero_becomes_a_plain_one():
    check_with_scipy(lambda S: 1 / (-S).toarray(), A)


def test_patterns_are_the_same_inside_and_outside():
    inside = el.jit(lambda A, B: (el.stored(A + B), el.softmax(A @ B)))(A, B)
    assert_as_scipy(inside, (el.stored(A + B), el.softmax(A @ B)), tolerance=4)


def test_without_an_answer_from_scipy_zeros_stay_stored():
    tensor = el.convert(A, "csr")
    assert el.jit(lambda T: T - T)(tensor).nnz == A.nnz
    assert el.einsum("ik,kj->ij", A, B).nnz == (abs(el.stored(A)) @ el.stored(B)).nnz > (A @ B).nnz
    np.testing.assert_array_equal(el.jit(lambda T: T**0)(tensor), np.ones((4, 4)))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (operator.truediv, ZeroDivisionError),
        (operator.itruediv, ZeroDivisionError),
        (operator.pow, NotImplementedError),
        (lambda S, n: S.power(n), NotImplementedError),
    ],
)
def test_a_zero_that_scipy_refuses(function, error):
    jitted = el.jit(lambda S, n: function(S, n), strict=True)
    assert_as_scipy(jitted(A.copy(), 2), function(A.copy(), 2))
    for each in (function, jitted, el.jit(lambda S, _: function(S, 0), strict=True)):
        with pytest.raises(error):
            each(A.copy(), 0)


def test_a_zero_on_a_stored_diagonal_meets_a_nan():
    D, x = sp.diags_array([1.0, 0, 2, 0]), np.array([1, np.nan, 1, 3])
    check_with_scipy(lambda D, x: (D * x, D * np.nan, D * 2, D / (x - 3), D @ x), D, x)


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_zeros_are_dropped_from_large_results(format):
    def signs(seed):
        S = sp.random_array((3000, 3000), density=0.005, format=format, rng=seed)
        S.data = np.where(S.data < 0.5, -0.1, 0.1)
        return S

    S, T = signs(0), signs(1)
    function = lambda S, T: (S @ T, S + T.T, S - S, S + S)  # noqa: E731
    results = el.jit(function)(S, T)
    assert_as_scipy(results, function(S, T))
    assert all(len(each.data) == each.nnz for each in results)


@pytest.mark.parametrize(
    "function",
    [
        lambda S, x: (S * (S @ S)).sum(),
        lambda S, x: S @ S @ x,
        lambda S, x: abs(S - S * 2).sum(axis=1),
        lambda S, x: (S == 0).sum(),
    ],
    ids=line,
)
def test_no_array_is_built_for_the_sake_of_its_zeros(function):
    S = sp.random_array((2000, 2000), density=0.005, format="csr", rng=0)
    plan = str(el.jit(function).explain(S, np.ones(2000)))
    assert "drop_zeros" not in plan and "appended" not in plan
