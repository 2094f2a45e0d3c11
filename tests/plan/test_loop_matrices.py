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
    "by columns": SQUARE.tocsc(),
    "unsorted": shuffled(SQUARE),
    "wide": banded((1100, 3000), [-3, 0, 2, 700, 1500, 1800, 1903]),
    "tall": banded((1300, 1250), [-40, -2, 0, 1], "float32"),
}


@pytest.mark.parametrize("name", MATRICES)
def test_products_in_a_loop_are_scipys(name):
    A = MATRICES[name]
    x = np.random.default_rng(1).random(A.shape[1]).astype(A.dtype)
    got, want = el.jit(iterated, strict=True)(A, x), iterated(A, x)
    np.testing.assert_allclose(got, want, atol=1000 * np.finfo(A.dtype).eps * abs(want).max())


def repeated(A, x):
    total = np.zeros(A.shape[0])
    for step in range(20):
        total += A @ (x + step)
    return total


def test_a_gap_in_a_diagonal_meets_no_infinity():
    x = np.ones(2500)
    x[17] = np.inf  # its column is empty
    compiled = el.jit(repeated, strict=True)
    np.testing.assert_allclose(compiled(SQUARE, x), repeated(SQUARE, x), equal_nan=False)
    assert "A is copied into slices" in str(compiled.explain(SQUARE, x))


def test_duplicates_meet_an_infinity_one_at_a_time():
    rows = np.repeat(np.arange(2500), np.arange(2500) % 7 + 2)  # of different lengths
    values = np.where(np.diff(rows, prepend=-1), 9.0, -1)
    A = sp.csr_array((values, rows, np.searchsorted(rows, np.arange(2501))))
    x = np.ones(2500)
    x[1000] = np.inf
    want = repeated(A, x)
    assert np.isnan(want).sum() == 1
    np.testing.assert_array_equal(el.jit(repeated, strict=True)(A, x), want)


def test_a_corrupt_matrix_is_refused():
    A = SQUARE.copy()
    A.indices[-1] = 10**6
    with pytest.raises(el.Error, match="A"):
        el.jit(iterated, strict=True)(A, np.ones(2500))


def mixed():
    """Blocks, then diagonals, then scattered rows of which one is long."""
    rng = np.random.default_rng(2)
    blocks = sp.kron(sp.random_array((300, 1000), density=0.005, rng=rng), rng.random((3, 3)))
    scattered = sp.random_array((899, 3000), density=0.003, rng=rng)
    parts = [blocks, banded((1200, 3000), [0, 1, 2, 90]), scattered, rng.random((1, 3000)) / 100]
    return sp.vstack([sp.csr_array(part) for part in parts], format="csr")


def test_a_solver_has_the_same_bits_at_any_thread_count():
    def smoothed(A, x, steps):
        norms = np.zeros(30)
        for step in range(steps):
            y = A @ x + x
            norms[step] = np.sqrt(y @ y)
            x = y / norms[step]
        return np.concatenate([x, norms])

    A, x, compiled, before = mixed(), np.ones(3000), el.jit(smoothed), el.get_num_threads()
    results = []
    try:
        for threads in (1, 2, 5):
            el.set_num_threads(threads)
            results.append(compiled(A, x, 25))
    finally:
        el.set_num_threads(before)
    np.testing.assert_allclose(results[0], smoothed(A, x, 25), rtol=1e-10, atol=1e-14)
    assert results[0].tobytes() == results[1].tobytes() == results[2].tobytes()
    assert "matmul with A, add, matmul" in str(compiled.explain(A, x, 25))


def test_a_zero_in_the_frontier_still_meets_an_infinite_entry():
    def spread(A, x):
        for _ in range(15):
            x = np.where(np.isnan(y := A.T @ x), 1.0, np.sign(abs(y)))
        return x

    A, x, compiled = abs(SQUARE), np.zeros(2500), el.jit(spread, strict=True)
    x[5] = 1
    np.testing.assert_array_equal(compiled(A, x), few := spread(A, x))
    A.data[-1] = np.inf
    np.testing.assert_array_equal(compiled(A, x), more := spread(A, x))
    assert more.sum() > few.sum()


def test_a_long_search_skips_what_its_frontier_misses():
    def levels(A, source):
        level, frontier, depth = np.full(A.shape[0], -1), np.arange(A.shape[0]) >= source, 0
        while frontier.any():
            level[frontier] = depth
            frontier = (A @ frontier != 0) & (level < 0)
            depth += 1
        return level

    A, compiled = SQUARE.astype(bool), el.jit(levels, strict=True)
    for source in (2498, 1500):
        np.testing.assert_array_equal(compiled(A, source), levels(A, source))
    assert "skips the entries that meet zeros" in str(compiled.explain(A, 2498))


def test_a_matrix_that_each_step_makes_is_not_copied():
    def scaled(A, x):
        for step in range(15):
            x = np.tanh((A * (step + 0.5)) @ x)
        return x

    x, compiled = np.linspace(0, 1e-12, 2500), el.jit(scaled, strict=True)
    assert "slices" not in str(compiled.explain(SQUARE, x))
