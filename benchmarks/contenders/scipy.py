import numpy as np
import scipy.io
import scipy.sparse as sp

from benchmarks import solvers

cg, bicgstab, lanczos, pagerank = solvers.ALL


def spmv(S, x):
    return S @ x


spmm = spgemm = spmv


def sparse_add(A, B):
    return A + B


def _with_values(S, values):
    return sp.csr_array((values, S.indices, S.indptr), S.shape)


def _for_each_entry(S, row_values):
    return np.repeat(row_values, np.diff(S.indptr), axis=0)


def sddmm(S, A, B):
    rows, dots = _for_each_entry(S, np.arange(S.shape[0])), np.empty_like(S.data)
    for start in range(0, S.nnz, 2048):  # the gathered rows then stay in cache
        part = slice(start, start + 2048)
        dots[part] = np.einsum("ek,ek->e", A[rows[part]], B[S.indices[part]])
    return _with_values(S, S.data * dots)


generic_sddmm = sddmm


def triangles(L):
    return (L * (L @ L)).sum()


def _mttkrp(X, mode, U, V):
    first, second = X.coords[:mode] + X.coords[mode + 1 :]
    gather = sp.coo_array((X.data, (X.coords[mode], np.arange(X.nnz))), (X.shape[mode], X.nnz))
    return gather @ (U[first] * V[second])


def mttkrp_i(X, A, B, C):
    return _mttkrp(X, 0, B, C)


def mttkrp_j(X, A, B, C):
    return _mttkrp(X, 1, A, C)


def mttkrp_k(X, A, B, C):
    return _mttkrp(X, 2, A, B)


def attention(S, Q, K, V):
    scores = sddmm(S, Q, K).data
    top = np.maximum.reduceat(np.append(scores, np.float32("-inf")), S.indptr[:-1])
    weights = np.exp(scores - _for_each_entry(S, top))
    weights /= _for_each_entry(S, _with_values(S, weights).sum(axis=1))
    return _with_values(S, weights) @ V


def read_matrix(file):
    return scipy.io.mmread(file.name, spmatrix=False).tocsr()
