"""Seeded random einsums and elementwise chains against NumPy, to find shapes where we are slow.

    python -m benchmarks.sweep [COUNT] [SEED]

Each side's time is its best median of several rounds. They share a process, so they take whole
rounds in turn, with a pause for NumPy's threads to stop spinning.
"""

import os
import sys

for handicap in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(handicap, None)

import math  # noqa: E402
import time  # noqa: E402
from statistics import geometric_mean, median  # noqa: E402

import numpy as np  # noqa: E402

import einloom as el  # noqa: E402

FLOOR = 0.7
ROUNDS = 3
EXTENTS = [2, 3, 4, 5, 8, 13, 16, 24, 32, 50, 64, 100, 128, 300, 512, 1000, 4096, 30_000]
UNARY = ["np.exp({} / 4)", "np.tanh({})", "abs({})", "np.sqrt(abs({}))", "{} ** 2", "({} + 1)"]
BINARY = ["({} + {})", "({} * {})", "({} - {})", "np.maximum({}, {})", "np.where({} > 0, {}, 1)"]


def sizes_for(rng, letters, most):
    while True:
        sizes = {letter: int(rng.choice(EXTENTS)) for letter in letters}
        if 1e5 <= math.prod(sizes.values()) <= most:
            return sizes


def subset(rng, letters, least):
    return "".join(rng.permutation(list(letters))[: rng.integers(least, len(letters) + 1)])


def random_einsum(rng):
    while True:
        letters = "abcde"[: rng.integers(2, 6)]
        terms = [subset(rng, letters, 1) for _ in range(rng.choice([1, 2, 2, 2, 3]))]
        result, sizes = subset(rng, letters, 0), sizes_for(rng, letters, 2e8)
        shapes = [[sizes[letter] for letter in term] for term in (*terms, result)]
        is_view = len(terms) == 1 and len(result) == len(letters)
        if (
            set("".join(terms)) == set(letters)
            and max(map(math.prod, shapes)) < 8e6
            and not is_view
        ):
            names = ", ".join("xyz"[: len(terms)])
            spec = f"{','.join(terms)}->{result}"
            return f"lambda {names}: np.einsum('{spec}', {names}, optimize=True)", shapes[:-1]


def random_chain(rng):
    shape = list(sizes_for(rng, "abc"[: rng.integers(2, 4)], 4e6).values())
    shapes = [shape, *([n if rng.random() < 0.7 else 1 for n in shape] for _ in "yz")]
    text = "x"
    for _ in range(rng.integers(1, 6)):
        forms = UNARY if rng.random() < 0.4 else BINARY
        text = rng.choice(forms).format(text, rng.choice(["y", "z"]))
    return f"lambda x, y, z: {text}", shapes


def cases(count, seed):
    for number in range(count):
        rng = np.random.default_rng([seed, number])
        text, shapes = (random_chain if number % 3 == 2 else random_einsum)(rng)
        dtype = rng.choice(["float32", "float64"])
        arrays = [rng.random(shape, dtype) - 0.5 for shape in shapes]
        yield f"{text.partition(': ')[2]} {dtype} {shapes}", eval(text), arrays


def seconds(function, arrays):
    times, stop = [], time.perf_counter() + 0.03
    while len(times) < 3 or time.perf_counter() < stop:
        start = time.perf_counter()
        function(*arrays)
        times.append(time.perf_counter() - start)
    return median(times)


def main(count=100, seed=0):
    jitted = [el.jit(function) for _, function, _ in cases(count, seed)]
    ours, theirs = [math.inf] * count, [math.inf] * count
    for _ in range(ROUNDS):
        for number, (_, _, arrays) in enumerate(cases(count, seed)):
            ours[number] = min(ours[number], seconds(jitted[number], arrays))
        for number, (_, function, arrays) in enumerate(cases(count, seed)):
            theirs[number] = min(theirs[number], seconds(function, arrays))
        time.sleep(0.3)
    ratios = []
    for number, (label, function, arrays) in enumerate(cases(count, seed)):
        want = function(*[array.astype("float64") for array in arrays])
        tolerance = 1e-3 * (np.abs(want).max() + 1)
        np.testing.assert_allclose(jitted[number](*arrays), want, atol=tolerance, err_msg=label)
        ratios.append((theirs[number] / ours[number], label))
    ratios.sort()
    print(f"geometric mean {geometric_mean(r for r, _ in ratios):.2f} over {count}; the lowest:")
    for rank, (ratio, label) in enumerate(ratios):
        if rank < 5 or ratio < FLOOR:
            print(f"{ratio:6.2f}  {label}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
