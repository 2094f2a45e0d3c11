"""Plain `prange` loops. Constants are float32, as a float64 one would widen the whole loop."""

from collections import namedtuple

import numpy as np
from numba import config, njit, prange
from numpy import float32

from benchmarks.solvers import STEPS

wrap = njit(parallel=True, fastmath=True, cache=True)
decorate = njit(fastmath=True)

WORKSPACES = config.NUMBA_NUM_THREADS

Csr = namedtuple("Csr", "starts columns values height width")
Slices = namedtuple("Slices", "starts j k values")


def adopt(x):
    if isinstance(x, np.ndarray):
        return x
    if x.ndim == 2:
        return Csr(x.indptr, x.indices, x.data, *x.shape)
    i, j, k = x.coords
    return Slices(np.searchsorted(i, np.arange(x.shape[0] + 1)), j, k, x.data)


def export(x):
    import scipy.sparse as sp  # here, as the time to import this module is measured

    if isinstance(x, Csr):
        return sp.csr_array((x.values, x.columns, x.starts), (x.height, x.width))
    return x


def add(a, b):
    out = np.empty_like(a)
    for i in prange(len(a)):
        out[i] = a[i] + b[i]
    return out


def matmul_relu(A, B):
    out = np.zeros((A.shape[0], B.shape[1]), A.dtype)
    for i in prange(A.shape[0]):
        for k in range(A.shape[1]):
            a = A[i, k]
            for j in range(B.shape[1]):
                out[i, j] += a * B[k, j]
        for j in range(B.shape[1]):
            out[i, j] = max(out[i, j], float32(0))
    return out


def sum_hw(x):
    planes = x.reshape(x.shape[0] * x.shape[1], -1)
    out = np.empty(len(planes), x.dtype)
    for i in prange(len(planes)):
        total = float32(0)
        for j in range(planes.shape[1]):
            total += planes[i, j]
        out[i] = total
    return out.reshape(x.shape[:2])


def softmax(x):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        top, total = x[i, 0], float32(0)
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        for j in range(x.shape[1]):
            out[i, j] = np.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(x.shape[1]):
            out[i, j] /= total
    return out


def layer_norm(x, gain, bias):
    out, n = np.empty_like(x), x.shape[1]
    for i in prange(x.shape[0]):
        total, squares = float32(0), float32(0)
        for j in range(n):
            total += x[i, j]
        mean = total / float32(n)
        for j in range(n):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        scale = float32(1 / np.sqrt(squares / n + 1e-5))
        for j in range(n):
            out[i, j] = (x[i, j] - mean) * scale * gain[j] + bias[j]
    return out


def gelu(x, a, b):
    out = np.empty_like(x)
    for i in prange(x.shape[0]):
        for j in range(x.shape[1]):
            y = x[i, j] * a[j] + b[j]
            inner = float32(0.7978845608) * (y + float32(0.044715) * y * y * y)
            out[i, j] = float32(0.5) * y * (float32(1) + np.tanh(inner))
    return out


def spmv(S, x):
    out = np.empty(S.height, x.dtype)
    for i in prange(len(out)):
        total = float32(0)
        for p in range(S.starts[i], S.starts[i + 1]):
            total += S.values[p] * x[S.columns[p]]
        out[i] = total
    return out


def spmm(S, X):
    out = np.zeros((S.height, X.shape[1]), X.dtype)
    for i in prange(len(out)):
        for p in range(S.starts[i], S.starts[i + 1]):
            j, value = S.columns[p], S.values[p]
            for k in range(X.shape[1]):
                out[i, k] += value * X[j, k]
    return out


def sddmm(S, A, B):
    values = np.empty_like(S.values)
    for i in prange(S.height):
        for p in range(S.starts[i], S.starts[i + 1]):
            j, dot = S.columns[p], float32(0)
            for k in range(A.shape[1]):
                dot += A[i, k] * B[j, k]
            values[p] = S.values[p] * dot
    return Csr(S.starts, S.columns, values, S.height, S.width)


def spgemm(A, B):
    """Gustavson's algorithm: count, then fill. The rows are left unsorted."""
    rows, width, parts = A.height, B.width, WORKSPACES
    counts = np.zeros(rows + 1, np.int64)
    for part in prange(parts):
        seen_in = np.full(width, -1, np.int32)
        for i in range(part * rows // parts, (part + 1) * rows // parts):
            count = 0
            for k in A.columns[A.starts[i] : A.starts[i + 1]]:
                for j in B.columns[B.starts[k] : B.starts[k + 1]]:
                    count += seen_in[j] != i
                    seen_in[j] = i
            counts[i + 1] = count
    starts = np.cumsum(counts)
    columns, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], float32)
    for part in prange(parts):
        slots = np.full(width, -1, np.int64)
        for i in range(part * rows // parts, (part + 1) * rows // parts):
            end = starts[i]
            for p in range(A.starts[i], A.starts[i + 1]):
                k = A.columns[p]
                for q in range(B.starts[k], B.starts[k + 1]):
                    j = B.columns[q]
                    if slots[j] < starts[i]:
                        slots[j], columns[end], values[end] = end, j, 0
                        end += 1
                    values[slots[j]] += A.values[p] * B.values[q]
    return Csr(starts, columns, values, rows, width)


def triangles(L):
    total = 0.0
    for i in prange(L.height):
        for p in range(L.starts[i], L.starts[i + 1]):
            k = L.columns[p]
            a, b = L.starts[i], L.starts[k]
            while a < L.starts[i + 1] and b < L.starts[k + 1]:
                left, right = L.columns[a], L.columns[b]
                if left == right:
                    total += L.values[a] * L.values[p] * L.values[b]
                a += left <= right
                b += right <= left
    return total


def sparse_add(A, B):
    rows, width = A.height, A.width
    counts = np.zeros(rows + 1, np.int64)
    for i in prange(rows):
        a, b, common = A.starts[i], B.starts[i], 0
        while a < A.starts[i + 1] and b < B.starts[i + 1]:
            left, right = A.columns[a], B.columns[b]
            common += left == right
            a += left <= right
            b += right <= left
        counts[i + 1] = A.starts[i + 1] - A.starts[i] + B.starts[i + 1] - B.starts[i] - common
    starts = np.cumsum(counts)
    columns, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], float32)
    for i in prange(rows):
        a, b = A.starts[i], B.starts[i]
        for p in range(starts[i], starts[i + 1]):
            left = A.columns[a] if a < A.starts[i + 1] else width
            right = B.columns[b] if b < B.starts[i + 1] else width
            value = float32(0)
            if left <= right:
                value += A.values[a]
                a += 1
            if right <= left:
                value += B.values[b]
                b += 1
            columns[p], values[p] = min(left, right), value
    return Csr(starts, columns, values, rows, width)


def mttkrp_i(X, A, B, C):
    out = np.zeros_like(A)
    for i in prange(len(out)):
        for p in range(X.starts[i], X.starts[i + 1]):
            j, k, value = X.j[p], X.k[p], X.values[p]
            for r in range(out.shape[1]):
                out[i, r] += value * B[j, r] * C[k, r]
    return out


def attention(S, Q, K, V):
    out, scores = np.zeros((S.height, V.shape[1]), V.dtype), np.empty_like(S.values)
    for i in prange(len(out)):
        top, total = np.finfo(float32).min, float32(0)
        for p in range(S.starts[i], S.starts[i + 1]):
            j, dot = S.columns[p], float32(0)
            for k in range(Q.shape[1]):
                dot += Q[i, k] * K[j, k]
            scores[p] = S.values[p] * dot
            top = max(top, scores[p])
        for p in range(S.starts[i], S.starts[i + 1]):
            scores[p] = np.exp(scores[p] - top)
            total += scores[p]
        for p in range(S.starts[i], S.starts[i + 1]):
            j, weight = S.columns[p], scores[p] / total
            for k in range(V.shape[1]):
                out[i, k] += weight * V[j, k]
    return out


def batched_matmul(A, B):
    out = np.zeros((len(A), A.shape[1], B.shape[2]), A.dtype)
    for n in prange(len(A)):
        for i in range(A.shape[1]):
            for k in range(A.shape[2]):
                a = A[n, i, k]
                for j in range(B.shape[2]):
                    out[n, i, j] += a * B[n, k, j]
    return out


def min_plus(A, B):
    out = np.full((A.shape[0], B.shape[1]), np.finfo(float32).max, A.dtype)
    for i in prange(A.shape[0]):
        for k in range(A.shape[1]):
            a = A[i, k]
            for j in range(B.shape[1]):
                out[i, j] = min(out[i, j], a + B[k, j])
    return out


def nearest(points, centres):
    out = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        best, least = 0, np.finfo(float32).max
        for c in range(len(centres)):
            distance = float32(0)
            for k in range(points.shape[1]):
                gap = points[i, k] - centres[c, k]
                distance += gap * gap
            if distance < least:
                best, least = c, distance
        out[i] = best
    return out


def stencil(u):
    out = np.empty((u.shape[0] - 2, u.shape[1] - 2), u.dtype)
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            around = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
            out[i, j] = float32(0.2) * (u[i + 1, j + 1] + around)
    return out


# The solvers' steps are fused by hand, into as few passes as their sums allow.


@njit(fastmath=True, inline="always")
def _row_times(A, i, x):
    total = 0.0
    for p in range(np.uint32(A.starts[i]), np.uint32(A.starts[i + 1])):
        total += A.values[p] * x[np.uint32(A.columns[p])]
    return total


def cg(A, b):
    n, x, r, p, Ap = len(b), np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b)
    rs = (r * r).sum()
    for _ in range(STEPS):
        curvature, new = 0.0, 0.0
        for i in prange(n):
            Ap[i] = total = _row_times(A, i, p)
            curvature += total * p[i]
        alpha = rs / curvature
        for i in prange(n):
            x[i] += alpha * p[i]
            r[i] -= alpha * Ap[i]
            new += r[i] * r[i]
        if new == 0:
            break
        beta, rs = new / rs, new
        for i in prange(n):
            p[i] = r[i] + beta * p[i]
    return x


def bicgstab(A, b):
    n, x, r, p = len(b), np.zeros_like(b), b.copy(), b.copy()
    v, t, rho = np.empty_like(b), np.empty_like(b), (b * b).sum()
    for _ in range(STEPS // 4):
        bv, ts, tt, br, rr = 0.0, 0.0, 0.0, 0.0, 0.0
        for i in prange(n):
            v[i] = total = _row_times(A, i, p)
            bv += b[i] * total
        alpha = rho / bv
        for i in prange(n):
            r[i] -= alpha * v[i]
        for i in prange(n):
            t[i] = total = _row_times(A, i, r)
            ts += total * r[i]
            tt += total * total
        omega = ts / tt
        for i in prange(n):
            x[i] += alpha * p[i] + omega * r[i]
            r[i] -= omega * t[i]
            br += b[i] * r[i]
            rr += r[i] * r[i]
        if rr == 0:
            break
        beta, rho = (br / rho) * (alpha / omega), br
        for i in prange(n):
            p[i] = r[i] + beta * (p[i] - omega * v[i])
    return x


def lanczos(A, b):
    n, alphas, betas, beta = len(b), np.empty(STEPS), np.empty(STEPS), 0.0
    v, previous, w = b / np.sqrt((b * b).sum()), np.zeros_like(b), np.empty_like(b)
    for step in range(STEPS):
        alpha, squares = 0.0, 0.0
        for i in prange(n):
            w[i] = total = _row_times(A, i, v) - beta * previous[i]
            alpha += total * v[i]
        for i in prange(n):
            w[i] -= alpha * v[i]
            squares += w[i] * w[i]
        beta = np.sqrt(squares)
        alphas[step], betas[step] = alpha, beta
        for i in prange(n):
            previous[i], v[i] = v[i], w[i] / beta
    return alphas[:8] + betas[:8]


def pagerank(A, weights):
    """The matrix is transposed first, so that the threads can gather."""
    n, counts = len(weights), np.zeros(len(weights) + 2, np.int64)
    for j in A.columns:
        counts[j + 2] += 1
    starts, columns, values = np.cumsum(counts), np.empty_like(A.columns), np.empty_like(A.values)
    for i in range(n):
        for p in range(A.starts[i], A.starts[i + 1]):
            q = starts[A.columns[p] + 1]
            columns[q], values[q], starts[A.columns[p] + 1] = i, A.values[p] * weights[i], q + 1
    x, new = np.full(n, 1 / n), np.empty(n)
    for _ in range(STEPS):
        change = 0.0
        for i in prange(n):
            total = 0.0
            for p in range(np.uint32(starts[i]), np.uint32(starts[i + 1])):
                total += values[p] * x[np.uint32(columns[p])]
            new[i] = 0.85 * total + 0.15 / n
            change += abs(new[i] - x[i])
        x, new = new, x
        if change == 0:
            break
    return x
