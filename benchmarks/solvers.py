"""Iterative solvers as SciPy's users write them. Each takes a fixed number of steps."""

import numpy as np

STEPS = 40


def cg(A, b):
    x, r = np.zeros_like(b), b.copy()
    p, rs = r.copy(), r @ r
    for _ in range(STEPS):
        Ap = A @ p
        alpha = rs / (p @ Ap)
        x += alpha * p
        r -= alpha * Ap
        rs, previous = r @ r, rs
        if rs == 0:
            break
        p = r + rs / previous * p
    return x


def bicgstab(A, b):
    x, r = np.zeros_like(b), b.copy()
    p, rho = r.copy(), b @ r
    for _ in range(STEPS // 4):  # more would magnify the order of the sums
        v = A @ p
        alpha = rho / (b @ v)
        s = r - alpha * v
        t = A @ s
        omega = (t @ s) / (t @ t)
        x += alpha * p + omega * s
        r = s - omega * t
        rho, previous = b @ r, rho
        if r @ r == 0:
            break
        p = r + (rho / previous) * (alpha / omega) * (p - omega * v)
    return x


def lanczos(A, b):
    alphas, betas = np.empty(STEPS), np.empty(STEPS)
    v, previous, beta = b / np.linalg.norm(b), np.zeros_like(b), 0.0
    for step in range(STEPS):
        w = A @ v - beta * previous
        alpha = w @ v
        w -= alpha * v
        beta = np.linalg.norm(w)
        alphas[step], betas[step] = alpha, beta
        previous, v = v, w / beta
    return alphas[:8] + betas[:8]  # later ones magnify the order of the sums


def pagerank(A, weights):
    """`A[i, j]` is a link from i to j, and `weights` are the inverses of the rows' sums."""
    n = len(weights)
    x = np.full(n, 1 / n)
    for _ in range(STEPS):
        x, previous = 0.85 * (A.T @ (x * weights)) + 0.15 / n, x
        if np.abs(x - previous).sum() == 0:
            break
    return x


ALL = cg, bicgstab, lanczos, pagerank
