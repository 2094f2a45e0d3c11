"""Kernels that stop early, skip a step or choose a path by their data, on data that tries each."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el

SHAPES = [(100_003,), (700, 131), (3, 9001)]


def places(size):
    return [0, 1, 2047, 2048, 4096, size // 2, size - 4097, size - 2, size - 1]


@pytest.mark.parametrize("function", [np.any, lambda x: np.all(~x), lambda x: x.any(-1)])
def test_one_true_value_is_found(function):
    jitted = el.jit(lambda x: function(x))
    for shape in SHAPES:
        x = np.zeros(shape, bool)
        np.testing.assert_array_equal(jitted(x), function(x))
        for place in places(x.size):
            x.flat[:] = np.arange(x.size) == place
            np.testing.assert_array_equal(jitted(x), function(x))


@pytest.mark.parametrize("peak", [9.0, np.nan])
def test_the_first_of_several_peaks_wins(peak):
    jitted = el.jit(lambda x: x.argmax())
    for shape in [*SHAPES, (50_001,), (5,)]:  # the last two meet a kernel for any length
        x = np.random.default_rng(0).random(shape)
        for place in sorted({p % x.size for p in places(x.size)}, reverse=True):
            x.flat[place] = peak
            assert jitted(x) == place


@pytest.mark.parametrize("format", ["csr", "csc", "dcsr", "coo"])
def test_loops_over_entries_alone_run_across_empty_rows(format):
    rng = np.random.default_rng(1)
    x = rng.integers(-9, 9, (3000, 40)) * (rng.random((3000, 1)) < 0.4) * 1.0
    function = el.jit(lambda S: (S.sum(), S.sum(0), (S * S).sum(), S * 2))
    *sums, doubled = function(el.convert(sp.csr_array(x), format))
    for got, want in zip(sums, (x.sum(), x.sum(0), (x * x).sum()), strict=True):
        np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(doubled.to_dense(), x * 2)


def test_each_call_checks_its_matrix_again():
    product, x = el.jit(lambda S, x: abs(S) @ x, strict=True), np.arange(4.0)
    S = sp.csr_array(np.arange(16.0).reshape(4, 4) - 7)
    for same in (S, S, S.tocsc(), S):
        np.testing.assert_array_equal(product(same, x), abs(S) @ x)
    repeated = sp.csr_array((S.data, S.indices // 2, S.indptr), S.shape)
    np.testing.assert_array_equal(product(repeated, x), abs(repeated.toarray()) @ x)
    S.indptr = np.append(S.indptr, S.indptr[-1:])
    with pytest.raises(el.ArgumentError, match="indptr has 6 items"):
        product(S, x)


@pytest.mark.parametrize("formats", [("coo", "coo"), ("dcsr", "coo"), ("dcsr", "dcsr")])
def test_rows_that_are_merged_are_shared_among_threads(formats):
    rng = np.random.default_rng(2)
    x, y = rng.integers(-9, 9, (2, 20_001, 30)) * (rng.random((2, 20_001, 1)) < 0.6) * 1.0
    function = el.jit(lambda A, B: (abs(A - B).sum(1), (A * B) @ np.arange(30.0)))
    operands = list(map(el.convert, (x, y), formats))
    assert "(parallel)" in str(function.explain(*operands))
    distances, products = function(*operands)
    np.testing.assert_array_equal(distances, abs(x - y).sum(1))
    np.testing.assert_array_equal(products, (x * y) @ np.arange(30.0))


def test_a_union_of_rows_of_equal_length():
    rng = np.random.default_rng(3)
    x = rng.integers(1, 9, (200, 30)) * (rng.random((200, 30)) < 0.4)
    A, function = sp.csr_array(x), el.jit(lambda A, B: A - 2 * B)
    for y in (x, np.roll(x, 1, axis=1), rng.permuted(x, axis=1)):
        np.testing.assert_array_equal(function(A, sp.csr_array(y)).toarray(), x - 2 * y)
