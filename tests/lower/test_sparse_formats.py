"""Every two-level format, as either operand and as the result, in compiled code."""

import itertools
import operator
import random

import numpy as np
import pytest

import einloom as el

KINDS = ("dense", "compressed")
FORMATS = [
    el.Format(levels, order)
    for levels in itertools.product(KINDS, KINDS)
    for order in ((0, 1), (1, 0))
]
OTHER_FORMATS = [
    el.Format(("compressed", "singleton")),
    el.Format(("compressed", "singleton"), (1, 0)),
    el.Format(("dense", "compressed"), pos_bits=8, crd_bits=8),
    el.Format(("compressed", "compressed"), pos_bits=64, crd_bits=16),
    el.Format(("dense", "compressed"), block=(2, 2)),
    el.Format(("compressed", "compressed"), (1, 0), block=(1, 2)),
]
OPERATIONS = {
    "matmul": (operator.matmul, (6, 8), (8, 10)),
    "add": (operator.add, (6, 8), (6, 8)),
    "multiply": (operator.mul, (6, 8), (6, 8)),
}


def matrix(shape, seed):
    """Positive entries, so that none cancel, around an empty row and an empty column."""
    rng = np.random.default_rng(seed)
    array = rng.integers(1, 5, shape) * (rng.random(shape) < 0.3)
    array[2 + seed], array[:, 1 + seed] = 0, 0
    return array.astype("float32")


def assert_same_storage(got, want):
    assert got.format.tree == want.format.tree
    for level, kind in enumerate(want.format.levels):
        if kind == "compressed":
            np.testing.assert_array_equal(got.positions(level), want.positions(level))
        if kind != "dense":
            np.testing.assert_array_equal(got.coordinates(level), want.coordinates(level))


def is_padded(format):
    return format.levels[-1] == "dense" or format.block is not None


def check(name, left, right, result):
    operation, left_shape, right_shape = OPERATIONS[name]
    a, b = matrix(left_shape, 0), matrix(right_shape, 1)
    compiled = el.jit(lambda A, B: operation(A, B), format=result)
    got, want = compiled(el.convert(a, left), el.convert(b, right)), operation(a, b)
    values = got if isinstance(got, np.ndarray) else got.to_dense()
    np.testing.assert_array_equal(values, want, f"{left}, {right}, {result}", strict=True)
    if "compressed" in result.levels and not (is_padded(left) or is_padded(right)):
        assert_same_storage(got, el.convert(want, result))


@pytest.mark.parametrize("left", FORMATS, ids=repr)
@pytest.mark.parametrize("name", ["matmul", "add"])
def test_dense_and_compressed_levels_in_any_order(name, left, exhaustive):
    pairs = list(itertools.product(FORMATS, FORMATS))
    for right, result in pairs if exhaustive else random.Random(f"{name}{left}").sample(pairs, 2):
        check(name, left, right, result)


@pytest.mark.parametrize("name", OPERATIONS)
def test_coordinate_lists_blocks_and_narrow_widths(name, exhaustive):
    triples = list(itertools.product([*OTHER_FORMATS, FORMATS[2]], repeat=3))
    for triple in triples if exhaustive else random.Random(name).sample(triples, 6):
        check(name, *triple)
