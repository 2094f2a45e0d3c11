"""Single calls of SciPy's interface, which its peer makes without the decorator."""

import numpy as np
import scipy.sparse as sp

from benchmarks import inputs


def rows(S, chosen):
    return S[chosen]


def subgraph(S, mask, other):
    return S[mask][:, other]


def short_slice(S, start):
    return S[start : start + 100]


def side_by_side(A, B):
    return sp.hstack([A, B])


def blocks(A, B):
    return sp.block_array([[A, B], [None, A]], format="csr")


def from_triplets(values, i, j, shape):
    return sp.csr_array((values, (i, j)), shape=shape)


def to_csr(S):
    return S.tocsr()


def to_csc(S):
    return S.tocsc()


def to_coo(S):
    return S.tocoo()


def scale(S, _):
    return S * 2


def add(A, B):
    return A + B


def diagonal(S):
    return S.diagonal()


def times(S, x):
    return S @ x


def transposed_times(S, x):
    return S.T @ x


def _alone(matrix):
    return (matrix(),)


def _with_rows(matrix):
    S = matrix()
    return S, np.random.default_rng(0).integers(S.shape[0], size=S.shape[0] // 4)


def _with_masks(matrix):
    S = matrix()
    return S, *[np.random.default_rng(0).random(n) < 0.5 for n in S.shape]


def _with_start(matrix):
    S = matrix()
    return S, S.shape[0] // 3


def _triplets(matrix):
    C = matrix().tocoo()
    order = np.random.default_rng(0).permutation(C.nnz)
    return C.data[order], C.row[order], C.col[order], C.shape


def _shuffled(matrix):
    values, i, j, shape = _triplets(matrix)
    return (sp.coo_array((values, (i, j)), shape=shape),)


def _unsorted(matrix):
    """The first is as SciPy's own product leaves it."""
    A, B = inputs.with_shifted(matrix)
    return A @ sp.eye_array(A.shape[1], dtype=A.dtype, format="csr"), B


def _diagonals(matrix):
    """As many as the matrix has entries in a row, at the offsets of its first entries."""
    S = matrix()
    C = S.tocoo()
    offsets = np.array(
        [*dict.fromkeys((C.col - C.row)[:10_000].tolist())][: -(-S.nnz // S.shape[0])]
    )
    return (sp.dia_array((*inputs.dense((len(offsets), S.shape[1])), offsets), S.shape),)


def _diagonals_by(matrix, *columns, axis=1):
    (S,) = _diagonals(matrix)
    return S, *inputs.dense((S.shape[axis], *columns))


def _diagonals_by_transposed(matrix):
    return _diagonals_by(matrix, 8, axis=0)


def _diagonals_and_rows(matrix):
    return *_diagonals(matrix), matrix()


# Each row's calls, with what makes their arguments from a matrix.
ROWS = {
    "indexing": {rows: _with_rows, subgraph: _with_masks, short_slice: _with_start},
    "stacking": {side_by_side: inputs.with_shifted, blocks: inputs.with_shifted},
    "triplets": {from_triplets: _triplets},
    "conversions": {to_csr: _shuffled, to_csc: _alone, to_coo: _alone},
    "unsorted": {scale: _unsorted, add: _unsorted, diagonal: _shuffled},
    "dia": {
        times: _diagonals_by,
        transposed_times: _diagonals_by_transposed,
        add: _diagonals_and_rows,
        to_csr: _diagonals,
    },
}
