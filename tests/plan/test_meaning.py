"""Cases in which a tempting plan would change the answer."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same

import einloom as el

A = np.array([[0.0, 2, 0, -1], [0, 0, 0, 0], [3, 1, 4, 2], [-5, 0, 0, -2]])


def run_planned(function, *args):
    return el.interpret(el.jit(function).lower(*args))(*args)


def shift(x, y):
    x[1:] += x[:-1]


def add_transposed(x, y):
    x += x.T


def exchange(x, y):
    old = x.copy()
    x[...] = y
    y[...] = old


def read_after_write(x, y):
    before = x * 1
    x *= 2
    y[::2] = (before @ x)[1::2]


def multiply_into(x, y):
    x[...] = x @ y


@pytest.mark.parametrize(
    "update", [shift, add_transposed, exchange, read_after_write, multiply_into]
)
def test_updates_read_the_old_values(update):
    got, want = ((A.copy(), A.T + 1) for _ in range(2))
    run_planned(update, *got)
    update(*want)
    np.testing.assert_array_equal(got, want)


def test_sparse_updates_read_the_old_values():
    def double(S, x):
        before = S * 3
        S *= 2
        x += S @ x + before.T @ x

    S, x, want = sp.csr_array(A), np.arange(4.0), (A.copy(), np.arange(4.0))
    run_planned(double, S, x)
    double(*want)
    np.testing.assert_array_equal(S.toarray(), want[0])
    np.testing.assert_array_equal(x, want[1])


def test_an_inlined_sparse_value_still_annihilates():
    S, poison = sp.csr_array(A), np.where(A == 0, np.nan, 2)
    np.testing.assert_array_equal(run_planned(lambda S, D: S * D + 1, S, poison), 2 * A + 1)
    total = run_planned(lambda S, D, T: (S * D + T).sum(axis=1), S, poison, sp.csr_array(A.T))
    np.testing.assert_array_equal(total, (2 * A + A.T).sum(axis=1))


@pytest.mark.parametrize("fold", [np.max, np.min, np.prod, np.sum, np.argmax, np.argmin, np.all])
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_unstored_zeros_are_counted(fold, axis, dtype):
    array = A.astype(dtype)
    for formula in (lambda x: fold(x, axis=axis), lambda x: fold(2 - abs(x), axis=axis)):
        got = run_planned(formula, sp.csr_array(array))
        assert_same(got, formula(array))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_scan_takes_its_edges_in_order(axis):
    def padded_sums(x):
        return np.cumsum(np.pad(x, 2, constant_values=1), axis)

    x = np.random.default_rng(0).integers(0, 9, (150, 160))
    np.testing.assert_array_equal(el.jit(padded_sums, strict=True)(x), padded_sums(x))


def test_a_scan_of_nothing_touches_nothing():
    def expanded(x, counts):
        return np.repeat(x[:0], counts[:0])

    assert run_planned(expanded, np.ones(5), np.full(5, 2)).size == 0
