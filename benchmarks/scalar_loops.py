"""Loops over single elements, as people write them for Numba. Every contender gets this source."""

import math

import numpy as np

from benchmarks import inputs


def product(A, B):
    n, m, p = A.shape[0], A.shape[1], B.shape[1]
    C = np.zeros((n, p), A.dtype)
    for i in range(n):
        for j in range(p):
            for k in range(m):
                C[i, j] += A[i, k] * B[k, j]
    return C


def histogram(x, bins):
    low, high = x.min(), x.max()
    counts = np.zeros(bins, np.int64)
    for value in x:
        place = int((value - low) / (high - low) * bins)
        counts[min(place, bins - 1)] += 1
    return counts


def floyd_warshall(weights):
    D = weights.copy()
    n = len(D)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if D[i, k] + D[k, j] < D[i, j]:
                    D[i, j] = D[i, k] + D[k, j]
    return D


def distances(X):
    n, d = X.shape
    D = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            total = 0.0
            for k in range(d):
                gap = X[i, k] - X[j, k]
                total += gap * gap
            D[i, j] = math.sqrt(total)
    return D


def forces(position, mass):
    n = len(mass)
    out = np.zeros((n, 3))
    for i in range(n):
        ax = ay = az = 0.0
        for j in range(n):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            square = dx * dx + dy * dy + dz * dz + 1e-3
            pull = mass[j] / (square * math.sqrt(square))
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az
    return out


def relaxation(u, steps):
    u, new = u.copy(), u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                new[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, new = new, u
    return u


def blur(image, taps):
    h, w = image.shape
    size = len(taps)
    out = np.zeros((h - size + 1, w - size + 1))
    for y in range(h - size + 1):
        for x in range(w - size + 1):
            total = 0.0
            for i in range(size):
                for j in range(size):
                    total += image[y + i, x + j] * taps[i, j]
            out[y, x] = total
    return out


def escape_times(n, most):
    out = np.zeros((n, n), np.int64)
    for i in range(n):
        for j in range(n):
            c = complex(-2 + 3 * j / n, -1.5 + 3 * i / n)
            z = 0j
            for count in range(most):
                z = z * z + c
                if z.real * z.real + z.imag * z.imag > 4:
                    out[i, j] = count
                    break
    return out


def common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            if x == y:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


def sparse_product(indptr, indices, data, x):
    y = np.zeros(len(indptr) - 1)
    for i in range(len(y)):
        for k in range(indptr[i], indptr[i + 1]):
            y[i] += data[k] * x[indices[k]]
    return y


def insertion_sort(values):
    a = values.copy()
    for i in range(1, len(a)):
        item, j = a[i], i - 1
        while j >= 0 and a[j] > item:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = item
    return a


def primes(n):
    is_prime = np.ones(n, np.bool_)
    count = 0
    for i in range(2, n):
        if is_prime[i]:
            count += 1
            for j in range(i * i, n, i):
                is_prime[j] = False
    return count


def option_prices(spot, strike, years):
    out = np.empty_like(spot)
    for i in range(len(spot)):
        spread = 0.3 * math.sqrt(years[i])
        d = (math.log(spot[i] / strike[i]) + 0.065 * years[i]) / spread
        first, second = math.erf(d / math.sqrt(2)), math.erf((d - spread) / math.sqrt(2))
        paid = strike[i] * math.exp(-0.02 * years[i])
        out[i] = 0.5 * (spot[i] * (1 + first) - paid * (1 + second))
    return out


def smoothing(x, weight):
    y = np.empty_like(x)
    level = x[0]
    for i in range(len(x)):
        level = weight * x[i] + (1 - weight) * level
        y[i] = level
    return y


def labels(X, centres):
    out = np.empty(len(X), np.int64)
    for i in range(len(X)):
        best, nearest = np.inf, -1
        for c in range(len(centres)):
            square = 0.0
            for k in range(X.shape[1]):
                square += (X[i, k] - centres[c, k]) ** 2
            if square < best:
                best, nearest = square, c
        out[i] = nearest
    return out


def elimination(matrix):
    A = matrix.copy()
    n = len(A)
    for k in range(n):
        for i in range(k + 1, n):
            A[i, k] /= A[k, k]
            for j in range(k + 1, n):
                A[i, j] -= A[i, k] * A[k, j]
    return A


def _reals(*shapes):
    return [np.random.default_rng(n).uniform(0.5, 1.5, shape) for n, shape in enumerate(shapes)]


def _sparse():
    matrix = inputs.uniform(100_000, 20).astype(np.float64)
    return matrix.indptr, matrix.indices, matrix.data, *_reals(100_000)


def _letters():
    return tuple(np.random.default_rng(0).integers(0, 4, (2, 1000)))


ARGUMENTS = {
    product: lambda: [x.astype(np.float32) for x in _reals((256, 256), (256, 256))],
    histogram: lambda: [*_reals(2_000_000), 256],
    floyd_warshall: lambda: [_reals((300, 300))[0] ** 8],
    distances: lambda: _reals((600, 40)),
    forces: lambda: _reals((1500, 3), 1500),
    relaxation: lambda: [*_reals((400, 400)), 50],
    blur: lambda: _reals((700, 700), (5, 5)),
    escape_times: lambda: [400, 100],
    common_subsequence: _letters,
    sparse_product: _sparse,
    insertion_sort: lambda: _reals(4000),
    primes: lambda: [2_000_000],
    option_prices: lambda: _reals(*[300_000] * 3),
    smoothing: lambda: [*_reals(1_000_000), 0.1],
    labels: lambda: _reals((20_000, 16), (24, 16)),
    elimination: lambda: [_reals((300, 300))[0] + 300 * np.eye(300)],
}


def arguments(function):
    return ARGUMENTS[function]()
