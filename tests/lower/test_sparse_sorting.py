"""Lines that are sorted where they lie: in a kernel's copy of an argument, and from triplets."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom import storage
from einloom.driver.sorted_copies import sorted_copy

ROWS, WIDTH = 1100, 5000


def shuffled(seed, index="int32", dtype="float64"):
    """Stretches of rows are sorted, shuffled, or repeat entries. A few rows are long."""
    rng = np.random.default_rng(seed)
    lengths = rng.choice([0, 1, 5, 16, 17, 40, 256, 257, 900], ROWS, p=[0.165] * 6 + [1 / 300] * 3)
    styles = rng.permutation(["sorted", "shuffled", "repeated", "shuffled", "repeated"])
    rows = [
        rng.integers(0, 2 * n + 1, n) if style == "repeated" else rng.choice(WIDTH, n, False)
        for n, style in zip(lengths, styles.repeat(256), strict=False)
    ]
    rows = [np.sort(x) if styles[n // 256] == "sorted" else x for n, x in enumerate(rows)]
    values = rng.choice([-0.0, 0.1, 1e9, -3.7], lengths.sum()).astype(dtype)
    arrays = (each.astype(index) for each in (np.concatenate(rows), np.r_[0, lengths.cumsum()]))
    return sp.csr_array((values, *arrays), shape=(ROWS, WIDTH))


def assert_same_arrays(got, want):
    for mine, theirs in zip(storage.view(got).arrays, storage.view(want).arrays, strict=True):
        assert mine.tobytes() == theirs.astype(mine.dtype).tobytes()


@pytest.mark.parametrize(("index", "dtype"), [("int32", "float64"), ("int64", "bool")])
def test_a_copy_has_the_bits_of_a_stable_sort(index, dtype):
    for seed in range(4):
        S = shuffled(seed, index, dtype)
        for matrix in (S, S.T):
            assert_same_arrays(sorted_copy(matrix), storage.canonical(matrix))


def test_triplets_are_summed_in_their_order():
    build = el.jit(lambda v, i, j: sp.csr_array((v, (i, j)), shape=(ROWS, WIDTH)), strict=True)
    listed = shuffled(0).tocoo()
    order = np.random.default_rng(0).permutation(listed.nnz)
    listed = sp.coo_array(
        (listed.data[order], (listed.row[order], listed.col[order])), listed.shape
    )
    assert_same_arrays(sorted_copy(listed), storage.canonical(listed))
    assert_same_arrays(build(listed.data, *listed.coords), el.convert(listed, "csr"))


@pytest.mark.parametrize(
    ("array", "place", "wrong"),
    [("indices", -1, WIDTH), ("indices", 9, -1), ("indptr", 700, 0), ("indptr", 5, 2**31 - 1)],
)
def test_a_corrupt_matrix_is_an_error(array, place, wrong):
    S = shuffled(0)
    getattr(S, array)[place] = wrong
    with pytest.raises(el.ArgumentError, match="corrupt sparse array"):
        sorted_copy(S)
