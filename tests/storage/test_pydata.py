"""The COO and GCXS arrays of the package `sparse`."""

import numpy as np
import pytest
from helpers.numpy_oracle import sparse_ints

import einloom as el

sparse = pytest.importorskip("sparse")

A, CUBE = sparse_ints(5, 6, dtype="float64"), sparse_ints(3, 4, 6, dtype="float64")
X = np.arange(6.0)


def by_columns(a):
    """Built by hand, as the package's own conversions would wait for Numba."""
    columns = el.convert(a, "csc")
    arrays = columns.values, columns.coordinates(1).copy(), columns.positions(1).copy()
    return sparse.GCXS(arrays, a.shape, compressed_axes=(1,))


@pytest.mark.parametrize(("make", "a"), [(sparse.COO, A), (sparse.COO, CUBE), (by_columns, A)])
def test_arguments_and_results(make, a):
    S = make(a)
    product, doubled, same = el.jit(lambda S, x: (S @ x, S + S, S), strict=True)(S, X)
    np.testing.assert_array_equal(product, a @ X)
    assert type(doubled) is type(S) and same is S
    np.testing.assert_array_equal(el.convert(doubled, "coo").to_dense(), 2 * a)
    np.testing.assert_array_equal(el.einsum("...i,i->...", S, X, format="dense"), a @ X)


def test_what_only_the_package_can_do_runs_in_python():
    def function(S):
        return S.coords.sum() + S.fill_value

    assert el.jit(function, strict=False)(sparse.COO(A)) == function(sparse.COO(A))


def test_a_fill_value_is_never_dropped():
    product = el.jit(lambda S, x: S @ x, strict=True)
    for fill in 0, 3, np.nan, 0:
        a = np.where(A, A, fill)
        S = sparse.COO.from_numpy(a, fill_value=np.float64(fill))
        np.testing.assert_array_equal(product(S, X), a @ X)
        np.testing.assert_array_equal(el.convert(S, "csr").to_dense(), a)
    huge = sparse.COO([[0], [0]], [2.0], (10**8, 10**8), fill_value=1.0)
    with pytest.raises(el.LimitError, match=r"is 1\.0 wherever it has no entry"):
        el.convert(huge, "coo")


def test_disorder_is_put_right_in_a_copy_and_corruption_refused():
    S, largest = by_columns(A), el.jit(lambda S: S.max(0) + (S * S).sum(0), strict=True)
    start = next(a for a, b in zip(S.indptr, S.indptr[1:], strict=False) if b - a > 1)
    for array in S.indices, S.data:
        array[[start, start + 1]] = array[[start + 1, start]]
    np.testing.assert_array_equal(largest(S), A.max(0) + (A * A).sum(0))
    S.indices[0] = 5
    with pytest.raises(el.ArgumentError, match="out of range"):
        largest(S)
