"""Seeded inputs. Every contender gets the same."""

import os
import tempfile
from functools import cache, wraps
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp


def dense(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    arrays = tuple(rng.random(shape, dtype) for shape in shapes)
    for array in arrays:
        array -= 0.5
    return arrays


def whole_numbers(*shapes):
    """Sums of these are exact, so that every contender finds the same minimum."""
    return tuple(np.rint(array * 200) for array in dense(*shapes))


def for_einsum(spec, extent):
    return spec, *dense(*[(extent,) * len(term) for term in spec.split("->")[0].split(",")])


def transposed_left(m, k, n):
    A, B = dense((k, m), (k, n))
    return A.T, B


def transposed_right(m, k, n):
    A, B = dense((m, k), (n, k))
    return A, B.T


def _csr(matrix):
    S = sp.csr_array(matrix, dtype="float32")
    S.sum_duplicates()
    return sp.csr_array((S.data, S.indices.astype("int32"), S.indptr.astype("int32")), S.shape)


def _scattered(rng, coords, shape):
    return sp.coo_array((rng.random(len(coords[0]), "float32") + 0.5, tuple(coords)), shape)


def _shared(make):
    """A matrix takes longer to make than to time, so the first process leaves it for the others."""

    @cache
    @wraps(make)
    def load(*sizes):
        if not (folder := os.environ.get("BENCHMARK_INPUTS")):
            return make(*sizes)
        path = Path(folder, f"{make.__name__}{sizes}.npz")
        if not path.exists():
            draft = Path(folder, f"{os.getpid()}.npz")
            sp.save_npz(draft, make(*sizes), compressed=False)
            draft.replace(path)
        return sp.load_npz(path).copy()  # in memory of NumPy's own, as a user's would be

    return load


@_shared
def grid(side=1000):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return _csr(sp.kronsum(line, line))


@_shared
def uniform(n=100_000, per_row=20):
    rng = np.random.default_rng(1)
    return _csr(_scattered(rng, rng.integers(n, size=(2, n * per_row)), (n, n)))


@_shared
def power_law(n=200_000, per_row=8):
    """The in- and out-degrees are independent. The r-th largest of each goes as r ** -0.6."""
    rng = np.random.default_rng(2)
    ranks = (n * rng.random((2, n * per_row)) ** 2.5).astype(int)
    return _csr(_scattered(rng, [rng.permutation(n)[side] for side in ranks], (n, n)))


def from_file(path):
    matrix = scipy.io.mmread(path, spmatrix=False)
    return _csr(abs(matrix) if matrix.dtype.kind == "c" else matrix)


def with_vector(matrix):
    S = matrix()
    return S, *dense(S.shape[1])


def with_columns(matrix):
    S = matrix()
    return S, *dense((S.shape[1], 64))


def with_factors(matrix):
    S = matrix()
    return S, *dense((S.shape[0], 64), (S.shape[1], 64))


def with_features(matrix):
    S = matrix()
    pattern = sp.csr_array((np.ones_like(S.data), S.indices, S.indptr), S.shape)
    return pattern, *dense((S.shape[0], 64), (S.shape[1], 64), (S.shape[1], 64))


def with_itself(matrix):
    S = matrix()
    return S, S if S.shape[0] == S.shape[1] else _csr(S.T)


def with_shifted(matrix):
    S = matrix()
    return S, _csr(S[:, np.roll(np.arange(S.shape[1]), 1)])


def lower_triangle(matrix):
    """Each edge of the undirected graph, once."""
    edges = abs(matrix())
    edges.resize((max(edges.shape),) * 2)
    return (_csr(sp.tril(edges + edges.T, -1) != 0),)


def tensor_with_factors(shape=(10_000, 8_000, 6_000), entries=2_000_000, rank=32):
    rng = np.random.default_rng(3)
    cells = np.unique(rng.integers(np.prod(shape), size=entries))
    X = _scattered(rng, [axis.astype("int32") for axis in np.unravel_index(cells, shape)], shape)
    return X, *dense(*[(extent, rank) for extent in shape])


def matrix_file(matrix):
    file = tempfile.NamedTemporaryFile(suffix=".mtx")  # noqa: SIM115  (it goes with the inputs)
    scipy.io.mmwrite(file.name, matrix().astype("float64"), symmetry="general")
    return (file,)


def _dominant(matrix):
    """Symmetric and positive definite, in float64."""
    edges = abs(matrix).astype("float64")
    edges.resize((max(edges.shape),) * 2)
    edges = sp.triu(edges + edges.T, 1)
    edges = edges + edges.T
    A = sp.csr_array(sp.diags_array(edges.sum(axis=1) * 1.001 + 1e-3) - edges)
    return sp.csr_array((A.data, A.indices.astype("int32"), A.indptr.astype("int32")), A.shape)


@_shared
def banded(side=40):
    """A 7-point stencil on a cube, whose coefficients vary."""
    line = sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    S = _csr(sp.kronsum(sp.kronsum(line, line), line))
    S.data = np.random.default_rng(4).uniform(0.5, 1.5, S.nnz).astype("float32")
    return S


@_shared
def blocked(nodes=10_000, neighbours=5, size=3):
    """Dense blocks between nodes that are near each other, as on an irregular mesh."""
    rng = np.random.default_rng(5)
    own = np.repeat(np.arange(nodes), neighbours)
    near = (own + rng.integers(1, 300, len(own))) % nodes
    mesh = _scattered(rng, (own, near), (nodes, nodes)) + sp.eye_array(nodes)
    S = _csr(sp.kron(mesh, np.ones((size, size))))
    S.data = rng.uniform(0.5, 1.5, S.nnz).astype("float32")
    return S


def as_system(matrix):
    A = _dominant(matrix())
    return A, *dense(A.shape[0], dtype="float64")


def as_scaled_system(matrix):
    """With a unit diagonal. A hub's huge eigenvalue would magnify the order of a solver's sums."""
    A, b = as_system(matrix)
    A, scale = A.copy(), A.diagonal() ** -0.5
    A.data *= np.repeat(scale, np.diff(A.indptr)) * scale[A.indices]
    return A, b


def as_links(matrix):
    A = abs(matrix()).astype("float64")
    A.resize((max(A.shape),) * 2)
    return A, 1 / np.maximum(A.sum(axis=1), 1e-30)
