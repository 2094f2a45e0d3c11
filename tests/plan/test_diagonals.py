import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el


def iterated(A, x):
    for _ in range(20):
        x = A.T @ np.tanh(A @ x) / 7
    return x


def banded(shape, offsets, dtype="float64"):
    rng = np.random.default_rng(0)
    values = rng.uniform(-1, 1, (len(offsets), shape[1])).astype(dtype)
    values[:, ::17] = 0
    return sp.dia_array((values, offsets), shape).tocsr()


def shuffled(A):
    """Each entry in two halves, and each row backwards."""
    order = np.lexsort((-A.indices, np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))))
    parts = (np.repeat(A.data[order] / 2, 2), np.repeat(A.indices[order], 2), 2 * A.indptr)
    return sp.csr_array(parts, A.shape)


SQUARE = banded((2500, 2500), [-50, -1, 0, 1, 50])
MATRICES = {
    "square": SQUARE,
    "by columns": SQUARE.tocsc(),
    "unsorted": shuffled(SQUARE),
    "wide": banded((1100, 3000), [-3, 0, 2, 700, 1500, 1800, 1903]),
    "tall": banded((1300, 1250), [-40, -2, 0, 1], "float32"),
    "scattered": sp.random_array((2500, 2500), density=2e-3, format="csr", rng=0),
}


@pytest.mark.parametrize("name", MATRICES)
def test_products_in_a_loop_are_scipys(name):
    A = MATRICES[name]
    x = np.random.default_rng(1).random(A.shape[1]).astype(A.dtype)
    got, want = el.jit(iterated, strict=True)(A, x), iterated(A, x)
    np.testing.assert_allclose(got, want, atol=1000 * np.finfo(A.dtype).eps * abs(want).max())


def test_a_gap_in_a_diagonal_meets_no_infinity():
    def repeated(A, x):
        total = np.zeros(A.shape[0])
        for step in range(20):
            total += A @ (x + step)
        return total

    x = np.ones(2500)
    x[17] = np.inf  # its column is empty
    compiled = el.jit(repeated, strict=True)
    np.testing.assert_allclose(compiled(SQUARE, x), repeated(SQUARE, x), equal_nan=False)
    assert "A_by_diagonals" in str(compiled.explain(SQUARE, x))


def test_a_corrupt_matrix_is_refused():
    A = SQUARE.copy()
    A.indices[-1] = 10**6
    with pytest.raises(el.Error, match="A"):
        el.jit(iterated, strict=True)(A, np.ones(2500))
