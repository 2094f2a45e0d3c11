"""Compiled sparse expressions against dense NumPy: values, patterns and structure."""

import operator
import random

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el

EXTENTS = dict(zip("ijkl", (5, 4, 6, 3), strict=True))
HUGE = 10**9


def random_format(rng, rank):
    """Any levels that end in a sparse one, so that the pattern is just the non-zeros."""
    if rng.random() < 0.25:
        levels = ["compressed"] + ["singleton"] * (rank - 1)
    else:
        levels = [*rng.choices(["dense", "compressed"], k=rank - 1), "compressed"]
    return el.Format(levels, rng.sample(range(rank), rank))


def random_operand(rng, labels, dtype, sparse):
    """The argument, the dense array that it stands for, and which elements it stores."""
    data = np.random.default_rng(rng.getrandbits(32))
    shape = [EXTENTS[label] for label in labels]
    array = data.choice([-2, -1, 1, 2, 3], shape).astype(dtype)
    if not sparse:
        return array, array, np.ones(shape, bool)
    array *= data.random(shape) < 0.4
    return el.convert(array, random_format(rng, len(shape))), array, array != 0


def stored_indices(tensor):
    """One row for each entry, in storage order, read from the arrays level by level."""
    format, paths = tensor.format, [()]
    for level, (kind, axis) in enumerate(zip(format.levels, format.order, strict=True)):
        if kind == "dense":
            paths = [(*path, index) for path in paths for index in range(tensor.shape[axis])]
            continue
        counts = np.diff(tensor.positions(level)) if kind == "compressed" else [1] * len(paths)
        parents = [path for path, count in zip(paths, counts, strict=True) for _ in range(count)]
        pairs = zip(parents, tensor.coordinates(level).tolist(), strict=True)
        paths = [(*path, index) for path, index in pairs]
    assert paths == sorted(set(paths)), "entries must be sorted and distinct"
    return [tuple(path[format.order.index(axis)] for axis in range(len(path))) for path in paths]


def assert_result(got, values, pattern):
    if isinstance(got, el.SparseTensor):
        assert sorted(stored_indices(got)) == list(map(tuple, np.argwhere(pattern).tolist()))
        got = got.to_dense()
    np.testing.assert_array_equal(got, values, strict=True)


def seeds(batch, exhaustive):
    return range(batch, 600 if exhaustive else 24, 4)


@pytest.mark.parametrize("batch", range(4))
def test_random_contractions(batch, exhaustive):
    for seed in seeds(batch, exhaustive):
        rng = random.Random(seed)
        dtype = rng.choice(["float32", "float64", "int64", "complex128"])
        terms = ["".join(rng.sample("ijkl", rng.randint(1, 4))) for _ in range(rng.randint(1, 4))]
        labels = sorted(set("".join(terms)))
        output = "".join(rng.sample(labels, rng.randint(0, len(labels))))
        spec = f"{','.join(terms)}->{output}"
        sparse = [rng.random() < 0.7 for _ in terms]
        operands = [random_operand(rng, t, dtype, s) for t, s in zip(terms, sparse, strict=True)]
        args, arrays, patterns = zip(*operands, strict=True)
        # The sum of one operand is dense, so a sparse copy of it would drop what cancels.
        keeps_pattern = output and all(sparse) and len(terms) > 1
        format = random_format(rng, len(output)) if keeps_pattern else "dense"
        got = el.einsum(spec, *args, format=format if output else None)
        assert_result(got, np.einsum(spec, *arrays), np.einsum(spec, *patterns))


# Each operator, and what it does to the patterns of two sparse operands.
OPERATORS = [
    (operator.add, operator.or_),
    (operator.sub, operator.or_),
    (np.maximum, operator.or_),
    (operator.mul, operator.and_),
    (operator.mul, operator.and_),
]


def evaluate(tree, operands, role):
    if isinstance(tree, int):
        return operands[tree]
    functions, left, right = tree
    return functions[role](evaluate(left, operands, role), evaluate(right, operands, role))


def random_tree(rng, leaves):
    if len(leaves) == 1:
        return leaves[0]
    cut = rng.randrange(1, len(leaves))
    return rng.choice(OPERATORS), random_tree(rng, leaves[:cut]), random_tree(rng, leaves[cut:])


def check_elementwise(seed):
    rng = random.Random(seed)
    labels, count = "ijkl"[: rng.randint(1, 4)], rng.randint(2, 4)
    tree = random_tree(rng, [*range(count), *rng.sample(range(count), rng.randint(0, 1))])
    sparse = [rng.random() < 0.85 for _ in range(count)]
    operands = [random_operand(rng, labels, "float32", each) for each in sparse]
    args, arrays, patterns = zip(*operands, strict=True)
    values, pattern = evaluate(tree, arrays, 0), evaluate(tree, patterns, 1)
    fold = rng.choice([None, None, None, np.sum, np.max, np.min, np.argmax, np.argmin, np.any])
    axis = rng.choice([None, *range(len(labels))])

    @el.jit
    def formula(*operands):
        value = evaluate(tree, operands, 0)
        return fold(value, axis=axis) if fold else value

    assert_result(formula(*args), fold(values, axis=axis) if fold else values, pattern)


@pytest.mark.parametrize("batch", range(4))
def test_random_elementwise_formulas_and_reductions(batch, exhaustive):
    for seed in seeds(batch, exhaustive):
        check_elementwise(seed)


SPOTS = np.array([0, 7, 123_456_789, HUGE - 1])
CORE_A = np.array([[1.0, 0, 2, 0], [0, 0, 0, -3], [4, 0, 0, 0], [0, 5, 0, 6]])
CORE_B = np.array([[0.0, 2, 1, 0], [3, 0, 0, 0], [0, 0, 0, 1], [0, -1, 0, 2]])


def spread(core, format):
    """A 10^9 x 10^9 matrix that is zero but for `core` at the rows and columns `SPOTS`."""
    rows, columns = np.nonzero(core)
    entries = (core[rows, columns], (SPOTS[rows], SPOTS[columns]))
    return el.convert(sp.coo_array(entries, shape=(HUGE, HUGE)), format)


HYPERSPARSE = {
    "product": lambda A, B: A @ B,
    "turned": lambda A, B: A.T @ B.T + A * B.T,
    "masked": lambda A, B: B * (A @ B),
    "chain": lambda A, B: A @ B @ A,
    "triangles": lambda A, B: (A * (B @ B)).sum(),
    "total": lambda A, B: (A @ B + A).sum(),
    "largest row": lambda A, B: A.sum(axis=1).max(),
    "least": lambda A, B: abs(A).min(),
    "scaled rows": lambda A, B: A * B.sum(axis=1, keepdims=True),
    "trace": lambda A, B: (A @ B).diagonal().sum(),
}


@pytest.mark.parametrize("name", HYPERSPARSE)
def test_hypersparse_work_follows_the_entries(name, exhaustive):
    formula = HYPERSPARSE[name]
    pairs = [(a, b) for a in ("dcsr", "dcsc", "coo") for b in ("dcsr", "dcsc", "coo")]
    for left, right in pairs if exhaustive else random.Random(name).sample(pairs, 1):
        got = el.jit(formula)(spread(CORE_A, left), spread(CORE_B, right))
        if isinstance(got, el.SparseTensor):
            core = np.zeros((4, 4))
            core[tuple(np.searchsorted(SPOTS, stored_indices(got)).T)] = got.values
            got = core
        np.testing.assert_array_equal(got, formula(CORE_A, CORE_B))


def test_hypersparse_zeros_are_counted():
    A = spread(CORE_A, "dcsr")
    assert el.jit(lambda A: (A + 1).sum())(A) == 1e18
    assert el.jit(lambda A: abs(A).argmin())(A) == 1
    assert el.jit(lambda A: A.argmax())(A) == HUGE * HUGE - 1


def test_hypersparse_softmax():
    got = el.jit(lambda A: el.softmax(A, axis=1))(spread(CORE_A, "dcsr"))
    weights = np.exp(CORE_A) * (CORE_A != 0)
    np.testing.assert_allclose(got.values, (weights / weights.sum(1, keepdims=True))[CORE_A != 0])


@pytest.mark.parametrize("format", ["csr", "dcsc", "coo"])
def test_slices_and_diagonals(format):
    array = abs(random_operand(random.Random(0), "kk", "float64", True)[1])

    def formula(A):
        return A[1:5, ::2] @ A[::-2, 2:], A[:, 3] + A.diagonal()

    for got, want in zip(el.jit(formula)(el.convert(array, format)), formula(array), strict=True):
        assert_result(got, want, want != 0)


# Large enough for threads, and for the planner to reorder, transpose and pack.
AT_SCALE = {
    "chain": lambda A, B, X: A @ B.T @ X,
    "distributed": lambda A, B, X: (A @ B - A.T).sum(axis=0),
    "wide": lambda A, B, X: X.T.copy() @ (A + B),
    "masked": lambda A, B, X: (A + B.T) * (X @ X.T),
    "masked product": lambda A, B, X: A * (A @ B),
    "loss": lambda A, B, X: ((A - X @ X.T) ** 2).sum(),
    "argmax": lambda A, B, X: (A - B).argmax(axis=0),
}


@pytest.mark.parametrize("name", AT_SCALE)
def test_larger_operands(name, exhaustive):
    rng, formula = np.random.default_rng(0), AT_SCALE[name]
    a, b = (rng.integers(-3, 4, (600, 600)) * (rng.random((600, 600)) < 0.03) for _ in range(2))
    a, b, X = a.astype(float), b.astype(float), rng.integers(-2, 3, (600, 16)).astype(float)
    formats = ["csr", "csc", "coo", "dcsr", el.Format(("dense", "compressed"), block=(3, 2))]
    pairs = [(left, right) for left in formats for right in formats]
    for left, right in pairs if exhaustive else random.Random(name).sample(pairs, 1):
        got = el.jit(formula)(el.convert(a, left), el.convert(b, right), X)
        got = got.to_dense() if isinstance(got, el.SparseTensor) else got
        np.testing.assert_array_equal(got, formula(a, b, X), f"{left}, {right}")
