import graphblas as gb
import scipy.sparse as sp


def adopt(x):
    if sp.issparse(x):
        return gb.io.from_scipy_sparse(x)
    return (gb.Vector if x.ndim == 1 else gb.Matrix).from_dense(x)


def export(x):
    if x.ndim == 0:
        return x.get(0)
    return x.to_dense(0) if x.ndim == 1 else gb.io.to_scipy_sparse(x)


def spmv(S, x):
    return (S @ x).new()


spmm = spgemm = spmv


def sddmm(S, A, B):
    return (A @ B.T).new(mask=S.S).ewise_mult(S).new()


def triangles(L):
    return (L @ L).new(mask=L.S).ewise_mult(L).reduce_scalar().new()


def sparse_add(A, B):
    return A.ewise_add(B).new()
