"""Random einsums and elementwise chains."""

import math
from functools import partial

from benchmarks.sweep import Case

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


def _drawn(rng, program):
    text, shapes = program(rng)
    dtype = rng.choice(["float32", "float64"])
    return Case.of(text, *[rng.random(shape, dtype) - 0.5 for shape in shapes])


def makers():
    counts = {"einsum": (random_einsum, 40), "chain": (random_chain, 20)}
    return {
        f"{name}-{number}": partial(_drawn, program=program)
        for name, (program, count) in counts.items()
        for number in range(count)
    }
