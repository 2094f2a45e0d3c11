"""Well-known algorithms, as their users write them. Each compiles whole."""

import math
from typing import NamedTuple

import numpy as np
import pytest
from helpers.python_oracle import check_whole, outcome_of

import einloom as el

ALGORITHMS = {}


def called_with(make):
    """`make` takes a generator and a size, and gives the arguments."""

    def enter(function):
        ALGORITHMS[function.__name__] = function, make
        return function

    return enter


def reals(rng, n):
    return (rng.normal(size=n),)


def integers(rng, n):
    return (rng.integers(0, 9, n),)


def two_words(rng, n):
    return rng.integers(0, 4, n, np.uint8), rng.integers(0, 4, n + 3, np.uint8)


def matrix(rng, n):
    return (rng.normal(size=(n, n)),)


def points(rng, n):
    return (rng.normal(size=(n, 3)),)


def a_size(rng, n):
    return (n * 5 + int(rng.integers(9)),)


def a_real(rng, n):
    return (float(rng.uniform(1, n)),)


def edges(rng, n):
    return rng.integers(0, n, (n, 2)), n


@called_with(reals)
def insertion_sort(a):
    for i in range(1, len(a)):
        key, j = a[i], i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    return a


@called_with(integers)
def bubble_sort(a):
    swapped, passes = True, 0
    while swapped:
        swapped = False
        for i in range(len(a) - 1):
            if a[i] > a[i + 1]:
                a[i], a[i + 1] = a[i + 1], a[i]
                swapped = True
        passes += 1
    return passes


@called_with(reals)
def heap_sort(a):
    def sift(root, end):
        while (child := 2 * root + 1) < end:
            if child + 1 < end and a[child] < a[child + 1]:
                child += 1
            if a[root] >= a[child]:
                return
            a[root], a[child] = a[child], a[root]
            root = child

    for start in range(len(a) // 2 - 1, -1, -1):
        sift(start, len(a))
    for end in reversed(range(1, len(a))):
        a[0], a[end] = a[end], a[0]
        sift(0, end)


@called_with(reals)
def merge_sort(x):
    a, b, n, width = x.copy(), np.empty_like(x), len(x), 1
    while width < n:
        for low in range(0, n, 2 * width):
            middle, high = min(low + width, n), min(low + 2 * width, n)
            i, j = low, middle
            for k in range(low, high):
                if i < middle and (j >= high or a[i] <= a[j]):
                    b[k] = a[i]
                    i += 1
                else:
                    b[k] = a[j]
                    j += 1
        a, b = b, a
        width *= 2
    return a


def partition(a, low, high):
    pivot, i = a[high], low
    for j in range(low, high):
        if a[j] < pivot:
            a[i], a[j] = a[j], a[i]
            i += 1
    a[i], a[high] = a[high], a[i]
    return i


@called_with(reals)
def quicksort(a):
    stack, top = np.zeros((len(a) + 1, 2), np.int64), 1
    stack[0] = 0, len(a) - 1
    while top:
        top -= 1
        low, high = stack[top]
        if low < high:
            p = partition(a, low, high)
            stack[top], stack[top + 1] = (low, p - 1), (p + 1, high)
            top += 2


@called_with(integers)
def counting_sort(a):
    counts, result, place = np.zeros(a.max() + 1, np.int64), np.empty_like(a), 0
    for value in a:
        counts[value] += 1
    for value, count in enumerate(counts):
        result[place : place + count] = value
        place += count
    return result


def find(parent, i):
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


@called_with(edges)
def union_find(pairs, n):
    parent, groups = np.arange(n), n
    for a, b in pairs:
        a, b = find(parent, a), find(parent, b)
        if a != b:
            parent[max(a, b)] = min(a, b)
            groups -= 1
    return parent, groups


@called_with(lambda rng, n: (np.sort(rng.integers(0, n, n)), int(rng.integers(n))))
def binary_search(a, wanted):
    low, high = 0, len(a) - 1
    while low <= high:
        middle = (low + high) // 2
        if a[middle] == wanted:
            break
        if a[middle] < wanted:
            low = middle + 1
        else:
            high = middle - 1
    else:
        return -1
    return middle


@called_with(points)
def n_body(position):
    n, velocity = len(position), np.zeros_like(position)
    for _ in range(12):
        for i in range(n):
            for j in range(i + 1, n):
                d = position[j] - position[i]
                pull = d / (math.sqrt(d @ d) + 0.1) ** 3
                velocity[i] += 0.01 * pull
                velocity[j] -= 0.01 * pull
        position += 0.01 * velocity
    return velocity


@called_with(a_size)
def sieve(n):
    is_prime = np.ones(n + 1, bool)
    is_prime[:2] = False
    for p in range(2, int(n**0.5) + 1):
        if is_prime[p]:
            is_prime[p * p :: p] = False
    return [p for p in range(n + 1) if is_prime[p]]


@called_with(a_size)
def factors(n):
    found, p = [], 2
    while p * p <= n:
        while n % p == 0:
            found.append(p)
            n //= p
        p += 1
    if n > 1:
        found.append(n)
    return found


@called_with(a_size)
def gcd_and_power(n):
    a, b, result, base, exponent = n, 360, 1, 7, n
    while b:
        a, b = b, a % b
    while exponent > 0:
        if exponent & 1:
            result = result * base % 1_000_000_007
        base, exponent = base * base % 1_000_000_007, exponent >> 1
    return a, result, divmod(result, a), math.gcd(result, n)


@called_with(a_size)
def longest_collatz(n):
    best = 0, 0
    for start in range(1, n):
        value, steps = start, 0
        while value != 1:
            value = value // 2 if value % 2 == 0 else 3 * value + 1
            steps += 1
        if steps > best[0]:
            best = steps, start
    return best


@called_with(two_words)
def common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i, p in enumerate(a, 1):
        for j, q in enumerate(b, 1):
            table[i, j] = (
                table[i - 1, j - 1] + 1 if p == q else max(table[i - 1, j], table[i, j - 1])
            )
    return int(table[-1, -1])


@called_with(two_words)
def edit_distance_by_rows(a, b):
    previous, row = np.arange(len(b) + 1), np.zeros(len(b) + 1, np.int64)
    for i in range(len(a)):
        row[0] = i + 1
        for j in range(len(b)):
            row[j + 1] = min(previous[j + 1] + 1, row[j] + 1, previous[j] + (a[i] != b[j]))
        previous, row = row, previous
    return previous[-1]


@called_with(lambda rng, n: (rng.integers(1, 9, n), rng.random(n), 2 * n))
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values, strict=True):
        for room in range(capacity, weight - 1, -1):
            best[room] = max(best[room], best[room - weight] + value)
    return best[capacity]


@called_with(a_size)
def ways_to_pay(amount):
    ways = [1] + [0] * amount
    for coin in (1, 2, 5, 10):
        for total in range(coin, amount + 1):
            ways[total] += ways[total - coin]
    return ways[amount]


@called_with(reals)
def largest_subarray(x):
    best, here = -math.inf, 0
    for value in x:
        here = max(value, here + value)
        best = max(best, here)
    return best


@called_with(reals)
def smallest_above_one(x):
    best = place = None
    for i, value in enumerate(x):
        if value > 1 and (best is None or value < best):
            best, place = value, i
    return best, place


def first_above(x, limit):
    for i in range(len(x)):
        if x[i] > limit:
            return i
    return None


@called_with(reals)
def first_outlier(x):
    place = first_above(x, 1.5)
    return 0.0 if place is None else float(x[place])


@called_with(a_real)
def newton(a):
    f, slope = (lambda x: x**3 - a), (lambda x: 3 * x**2)
    x = a
    for steps in range(100):  # noqa: B007
        x -= (change := f(x) / slope(x))
        if abs(change) < 1e-9:
            break
    else:
        raise RuntimeError("no convergence")
    return x, steps


@called_with(a_real)
def bisection(a):
    low, high = 0, a
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if middle * math.exp(middle) < a else (low, middle)
    return low


def pendulum(y):
    return np.array([y[1], -np.sin(y[0])])


def heun(f, y, h):
    first = f(y)
    second = f(y + h * first)
    return y + h / 2 * (first + second), np.linalg.norm(h / 2 * (second - first))


@called_with(lambda rng, n: (rng.normal(size=2), n / 8))
def adaptive_steps(y, end):
    t, h, times, states = 0.0, 0.5, [0.0], [y]
    while t < end:
        h = min(h, end - t)
        new, error = heun(pendulum, y, h)
        if error <= 1e-3:
            t, y = t + h, new
            times.append(t)
            states.append(y)
        h *= min(2, max(0.2, 0.9 * (1e-3 / (error + 1e-12)) ** 0.5))
    return np.array(times), np.array(states)


@called_with(points)
def weiszfeld(cloud):
    y = cloud.mean(axis=0)
    while True:
        weights = 1 / np.maximum(np.linalg.norm(cloud - y, axis=1), 1e-12)
        new = weights @ cloud / weights.sum()
        if np.linalg.norm(new - y) < 1e-9:
            return new
        y = new


@called_with(matrix)
def lu_with_pivoting(A):
    A, n, sign = A.copy(), len(A), 1
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(A[k:, k]))
        if p != k:
            A[[k, p]] = A[[p, k]]
            order[k], order[p] = order[p], order[k]
            sign = -sign
        A[k + 1 :, k] /= A[k, k]
        A[k + 1 :, k + 1 :] -= np.outer(A[k + 1 :, k], A[k, k + 1 :])
    return A, order, sign


@called_with(matrix)
def cholesky(M):
    n = len(M)
    A, L = M @ M.T + np.eye(n), np.zeros((n, n))
    for i in range(n):
        for j in range(i + 1):
            rest = A[i, j] - sum(L[i, k] * L[j, k] for k in range(j))
            L[i, j] = math.sqrt(rest) if i == j else rest / L[j, j]
    return L


@called_with(matrix)
def gram_schmidt(A):
    Q = np.zeros_like(A)
    for j in range(A.shape[1]):
        v = A[:, j] - Q[:, :j] @ (Q[:, :j].T @ A[:, j])
        Q[:, j] = v / np.linalg.norm(v)
    return Q


@called_with(matrix)
def floyd_warshall(A):
    D, n = np.abs(A), len(A)
    for k in range(n):
        for i in range(n):
            for j in range(n):
                if (through := D[i, k] + D[k, j]) < D[i, j]:
                    D[i, j] = through
    return D


@called_with(matrix)
def dijkstra(A):
    n = len(A)
    distance, done = np.full(n, np.inf), np.zeros(n, bool)
    distance[0] = 0
    while not done.all():
        u = np.where(done, np.inf, distance).argmin()
        done[u] = True
        distance = np.minimum(distance, distance[u] + abs(A[u]))
    return distance


@called_with(matrix)
def flood_fill(image):
    n, seen, stack = len(image), np.zeros(image.shape, bool), [0]
    while stack:
        i, j = divmod(stack.pop(), n)
        for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)):
            p, q = i + di, j + dj
            if 0 <= p < n and 0 <= q < n and not seen[p, q] and image[p, q] < 1:
                seen[p, q] = True
                stack.append(p * n + q)
    return seen


@called_with(matrix)
def jacobi(start):
    u, new, change, steps = start.copy(), start.copy(), np.inf, 0
    while change > 1e-3:
        new[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4
        change = np.abs(new - u).max()
        u, new = new, u
        steps += 1
    return u, steps


class Congruential:
    def __init__(self, seed):
        self.state = seed

    def uniform(self):
        self.state = (1103515245 * self.state + 12345) % 2**31
        return self.state / 2**31


@called_with(a_size)
def monte_carlo(n):
    generator, inside = Congruential(n), 0
    for _ in range(n):
        x, y = generator.uniform(), generator.uniform()
        inside += x * x + y * y < 1
    return 4 * inside / n


@called_with(integers)
def fnv_hash(data):
    h = 2166136261
    for byte in data:
        h = ((h ^ int(byte)) * 16777619) & 0xFFFFFFFF
    return h


@called_with(a_size)
def simpson(n):
    h = math.pi / (2 * n)
    inner = sum((4 if i % 2 else 2) * math.sin(i * h) for i in range(1, 2 * n))
    return h / 3 * inner


@called_with(points)
def closest_pair(p):
    n = len(p)
    return min(math.dist(p[i], p[j]) for i in range(n) for j in range(i))


@called_with(reals)
def is_sorted(x):
    return all(x[i] <= x[i + 1] for i in range(len(x) - 1)), any(v > 1.5 for v in x)


@called_with(reals)
def moving_maximum(x):
    return np.array([x[max(0, i - 3) : i + 1].max() for i in range(len(x))])


class Moments(NamedTuple):
    count: int
    mean: float
    squares: float


@called_with(reals)
def welford(x):
    m = Moments(0, 0.0, 0.0)
    for value in x:
        mean = m.mean + (value - m.mean) / (m.count + 1)
        m = Moments(m.count + 1, mean, m.squares + (value - m.mean) * (value - mean))
    return m


@called_with(integers)
def run_lengths(x):
    runs, length = [], 1
    for i in range(1, len(x)):
        if x[i] == x[i - 1]:
            length += 1
            continue
        runs.append((x[i - 1], length))
        length = 1
    return runs


@called_with(reals)
def tally(x):
    counts = {"low": 0, "high": 0}
    for value in x:
        if value < -1:
            counts["low"] += 1
        elif value > 1:
            counts["high"] += 1
    return counts


@called_with(lambda rng, n: (complex(*rng.normal(size=2)) / 2, n))
def escape_time(c, limit):
    z = 0
    for step in range(limit):
        z = z * z + c
        if abs(z) > 2:
            return step
    return limit


@called_with(reals)
def histogram(x):
    counts, low, high = np.zeros(8, np.int64), x.min(), x.max()
    for value in x:
        counts[min(int((value - low) / (high - low) * 8), 7)] += 1
    return counts


@called_with(reals)
def horner(coefficients):
    value = 0
    for c in coefficients[::-1]:
        value = value * 0.5 + c
    return value, round(value), round(value, 2)


@called_with(two_words)
def prefix_function(a, _):
    border, k = np.zeros(len(a), np.int64), 0
    for i in range(1, len(a)):
        while k > 0 and a[i] != a[k]:
            k = border[k - 1]
        if a[i] == a[k]:
            k += 1
        border[i] = k
    return border


@called_with(points)
def k_means(p):
    centres, labels = p[:3].copy(), None
    while True:
        new = ((p[:, None] - centres) ** 2).sum(-1).argmin(1)
        if labels is not None and (new == labels).all():
            return centres, labels
        labels = new
        for c in range(3):
            centres[c] = p[labels == c].mean(0)


def calls_of(name):
    function, make = ALGORITHMS[name]
    rng = np.random.default_rng(0)
    return function, [make(rng, n) for n in (12, 12, 12, 41)]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_it_compiles_whole(name):
    function, calls = calls_of(name)
    check_whole(function, *calls, tolerance=1e-7)


NO_MODULE = {"adaptive_steps", "flood_fill", "k_means", "run_lengths", "smallest_above_one"}
OTHER_SIGNATURE = {"escape_time", "factors", "sieve", "ways_to_pay"}  # complex numbers, and lists


def flattened(value):
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in flattened(item)]
    return [] if value is None else [value]


@pytest.mark.parametrize("name", sorted(ALGORITHMS.keys() - OTHER_SIGNATURE))
def test_its_module_is_interpreted_and_written_or_refused(name):
    function, (args, *_) = calls_of(name)
    if name in NO_MODULE:
        with pytest.raises(el.TraceError, match="test_algorithms"):
            el.jit(function).trace(*args)
        return
    module = el.jit(function).trace(*args)
    assert name in module.mlir() and name in el.jit(function).lower(*args).script()
    got, want = (outcome_of(each, args) for each in (el.interpret(module), function))
    assert got.error is None
    results = [flattened(each.result) for each in (got, want)]
    if want.result is want.args[0]:
        results = [], []
    for pair in [*zip(*results, strict=True), *zip(got.args, want.args, strict=True)]:
        np.testing.assert_allclose(*pair, rtol=1e-7, atol=1e-9)
