"""Loops that multiply by one matrix, whose stretches of rows each suit another storage."""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

import einloom as el
from fuzz.programs.python_programs import defined

_LOOPS = [
    "for k in range(13):",
    "for k in range(n):",
    "while (k := k + 1) < n:",
    "for j in range(2):\n      for k in range(n):",
]


def check(case):
    dtype = case.pick("f8", "f8", "f4", "i8", "i4", "i1", "c16", "c8")
    rows = case.rng.randint(500, case.pick(700, 3000, 9000))
    columns = case.pick(rows, rows, case.rng.randint(20, 2000), 70_000)
    source = _source(case, rows == columns, dtype[0] == "c")
    case.note(source)
    plain = defined(source)
    compiled = el.jit(plain, strict=True)
    kind = case.pick(dtype, dtype, dtype, "i1" if dtype[0] == "i" else "f4", "?", "?")
    layout = case.pick(sp.csr_array, sp.csr_array, sp.csc_array), case.pick("i4", "i4", "i8")
    for _ in range(2):  # the same kernel meets other patterns
        A = _matrix(case, (rows, columns), kind, *layout)
        sizes = rows, rows, columns, columns, rows, columns
        real = np.empty(0, dtype).real.dtype
        vectors = [_vector(case, size, real if n < 4 else dtype) for n, size in enumerate(sizes)]
        for wild in vectors[-2:] if dtype[0] != "i" and case.chance(0.5) else ():
            wild[case.data.integers(len(wild), size=3)] = case.pick(np.inf, np.nan)
        case.compare(compiled, plain, [A, *vectors, case.pick(1, 7, 13, 25)])


def _source(case, is_square, is_complex):
    """The numbers stay small and whole, so that sums in any order are exact."""
    tall, wide = ("abcd", "abcd") if is_square else ("ab", "cd")
    lines = ["M = A.real" if is_complex else case.pick("M = A", "M = A", "M = A = abs(A)")]
    lines += ["s, k = a[0], 0"]
    lines += [f"{name} = {name}.copy()" for name in "abcd" if case.chance(0.7)]
    lines += ["U, W = np.zeros_like(u), np.zeros_like(w)", case.pick(*_LOOPS)]
    steps = [_step(case, tall, wide, number == 0) for number in range(case.rng.randint(1, 4))]
    case.rng.shuffle(steps)
    lines += [f"    {line}" for step in steps for line in step.split("\n")]
    return "\n    ".join(["def f(A, a, b, c, d, u, w, n):", *lines, "return a, b, c, d, s, U, W\n"])


def _step(case, tall, wide, is_product):
    is_transposed = case.chance(0.4)
    own, other = (wide, tall) if is_transposed else (tall, wide)
    (x, y), z, M = case.rng.sample(own, 2), case.pick(*other), "M.T" if is_transposed else "M"
    wild = "W += A.T @ u" if is_transposed else "U += A @ w"
    products = [
        f"{x} = ({M} @ {z}) % 5 - 2",
        f"t = {M} @ {z}\ns = (t % 3) @ {y} % 3\n{x} = (t - s * {y}) % 4 - 1",
        f"t = ({M} @ ({z} * s) - 2 * {y}) % 3\ns = t.max() - (t * {x}).sum() % 2\n{y}[:] = t",
        f"{x} += {z} @ {M}.T\n{x} %= 3",
        f"{x} = ({x} + ({M} @ ({z} > 1) > 0)) % 4",
        f"t = {M} @ {z}[::-1]\n{x} = (t + t[::-1]) % 3",
        f"{x} = ({x} + {M} @ (({z} > 0) & (np.arange(len({z})) % 9 == k % 9))) % 4",
        *[wild] * 2,
    ]
    others = [
        f"{x}, {y} = {y}, ({x} + s) % 3",
        f"{x} -= s * {y}\n{x} %= 5\ns = {x} @ {x} % 4",
        f"{y}[1:] = {x}[:-1]",
        f"s = abs({x} - {y}).min() + ({z} > 0).any()",
        f"{x} = (({M} * s) @ {z}) % 3",
        f"{x} = ({x} + {M}.sum(axis=1).astype(a.dtype)) % 3",
        f"{x} = {y}[abs({x}).astype(int)]",
        f"{x}[k % 7] = {y}[:5].sum() % 3",
        f"if s > 1:\n    {x} = ({M} @ {z}) % 3",
        f"if {x}.sum() % 11 == 0:\n    break",
    ]
    return case.pick(*products, *others * (not is_product))


def _vector(case, size, dtype):
    return _numbers(case, (-2, 3), size, dtype) * (case.data.random(size) < case.pick(1, 0.5, 0.02))


def _numbers(case, limits, size, dtype):
    real, imaginary = case.data.integers(*limits, (2, size))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def _matrix(case, shape, dtype, cls, index):
    lines, length = shape if cls is sp.csr_array else shape[::-1]
    cuts = sorted({0, lines, *case.data.integers(lines, size=case.pick(0, 1, 4))})
    parts = [_stretch(case, np.arange(*ends), length) for ends in pairwise(cuts)]
    parts.append((case.data.integers(lines, size=3), case.data.integers(length, size=3)))
    line, place = (np.concatenate(each) for each in zip(*parts, strict=True))
    kept = (place >= 0) & (place < length) & (case.data.random(len(line)) < case.pick(1, 1, 0.9))
    line, place = np.divmod(np.unique((line * length + place)[kept]), length)
    if dtype != "?" and case.chance(0.3):  # unsorted, with duplicates
        line, place = (np.concatenate([each, each[::7]]) for each in (line, place))
        order = np.lexsort((case.data.random(len(line)), line))
        line, place = line[order], place[order]
    values = _numbers(case, case.pick((1, 2), (0, 3), (-2, 3)), len(line), dtype)
    starts = np.searchsorted(line, np.arange(lines + 1))
    return cls((values, place.astype(index), starts.astype(index)), shape)


def _stretch(case, lines, length):
    """The places of each line's entries, of which some may be out of range."""
    data, count = case.data, case.pick(3, 5, 9, 30 if len(lines) < 10_000 else 2)
    match case.pick("diagonals", "diagonals", "blocks", "scattered", "skewed"):
        case "diagonals":
            places = lines[:, None] + data.integers(-case.pick(4, 300), 40, count)
        case "blocks":
            size = case.rng.randint(2, 7)
            corners = data.integers(length, size=(len(lines) // size + 1, count // 2))
            places = corners[np.arange(len(lines)) // size, :, None] + np.arange(size)
        case "scattered":
            places = data.integers(-length // 2, length, (len(lines), count))
        case _:
            repeated = np.repeat(lines, np.minimum(data.zipf(1.8, len(lines)) - 1, 700))
            return repeated, data.integers(length, size=len(repeated))
    return np.repeat(lines, places.size // len(lines)), places.ravel()
