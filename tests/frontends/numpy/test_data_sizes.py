"""Arrays whose sizes the data decides, against NumPy."""

import numpy as np
import pytest
from helpers.numpy_oracle import assert_same, ints

import einloom as el

pytestmark = pytest.mark.filterwarnings("ignore")


def check(function, *calls):
    f = el.jit(function, strict=True)
    for args in calls:
        assert_same(f(*map(np.copy, args)), function(*map(np.copy, args)))


def vectors():
    """Of sizes on both sides of a word of bits, and with nothing or everything positive."""
    return [(x,) for x in (ints(64), ints(0), ints(1), ints(333), -abs(ints(300)), ints(300) + 9)]


def test_selections_of_a_vector():
    def function(x):
        y = x[x > 0]
        return y * 2, len(y), y[::-1] + y, np.nonzero(x)[0], np.r_[y, x], np.zeros(y.shape)

    check(function, *vectors())


def test_selections_of_matrices():
    def function(x):
        rows, columns = np.where(x > 1)
        picked = x[x[:, 0] > 0], x[:, x[0] > 0].T, x[x > 0], x.T[x.T > 0]
        return picked, x[rows, columns], np.argwhere(x), np.flatnonzero(x), x[np.nonzero(x[:, 1])]

    check(function, (ints(9, 70),), (ints(30, 7),), (np.zeros((30, 7)),))


def test_masks_among_other_indices():
    def function(x, y):
        known = y > 0
        got = x[known, y[known]], x[known, :, 1], x[np.ix_(known, y[:5] < 1)], x[1, y[:5] > 0, [2]]
        x[known, y[known]] = 7
        return got, x * 1

    check(function, (ints(20, 5, 3), ints(20, dtype=int)))
    with pytest.raises(IndexError):
        el.jit(lambda x, m: x[m, [0]], strict=True)(ints(4, 4), np.ones(3, bool))


def test_a_selection_is_an_array_of_its_own():
    def function(x):
        y = x[x[:, 0] > 0]
        column = y[:, 1]
        column[0] = 50
        y += 1
        y[1:].sort(0)
        return y.sum(), column, isinstance(y, np.ndarray), x.sum()

    check(function, (ints(90, 3),))


def test_a_selection_is_packed_once_for_a_loop():
    def function(x):
        places, y = np.flatnonzero(x > 0), x[x < 0]
        total = 0.0
        for i in range(len(places)):
            total += x[places[i]] * i
        for _ in range(20):
            y += 1
        return total, y, places

    check(function, (ints(200_000),))


def test_selections_inside_a_loop():
    def function(x):
        out = np.zeros(30)
        for i in range(30):
            out[i] = np.median(x[x > i / 5 - 3])
        return out

    check(function, (ints(500),))


def test_repeat_by_counts():
    def function(x, counts):
        return np.repeat(x[:, 0], counts), x.repeat(counts, 0), np.repeat(x.T, counts, -1)

    counts = abs(ints(70, dtype=int))
    check(function, (ints(70, 2), counts), (ints(70, 2), counts * 0), (ints(70, 2), counts * 33))
    for wrong in (counts - 1, counts + 2**62):
        with pytest.raises(ValueError, match="count"):
            el.jit(function, strict=True)(ints(70, 2), wrong)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint8", "bool"])
def test_unique(dtype):
    def function(x):
        return np.unique(x), np.unique(x, True, True, True), np.unique(x, equal_nan=False)

    x = ints(500) * 7
    x[::50] = np.nan if "float" in dtype else 0
    check(function, (x.astype(dtype),), (x[:0].astype(dtype),), (x[:6].astype(dtype),))


def test_searching_among_distinct_elements():
    check(lambda x: np.searchsorted(np.unique(x), x), *vectors(), (np.arange(3000.0),))


@pytest.mark.parametrize("dtype", ["float64", "int64", "int16"])
def test_isin(dtype):
    rng = np.random.default_rng(0)
    x, members = rng.integers(-3000, 3000, (2, 2000)).astype(dtype)
    if dtype == "float64":
        x[:2] = members[:2] = np.nan, -0.0
        x[2] = 0
    calls = [(x, members[:n]) for n in (2000, 0, 3, 300)]
    check(lambda x, y: (np.isin(x, y), np.isin(x, y[y > 9999]), np.setdiff1d(x, y)), *calls)


def test_compress_and_delete():
    def function(x, i):
        mask = x[0] > 0
        kept = np.compress(mask, x, 1), x.compress(mask[:3]), np.extract(x > 0, x)
        return kept, np.delete(x, mask, 1), np.delete(x, i), np.delete(x[0], x[1].argmax())

    check(function, (ints(4, 30), np.array([3, -1, 3])))


def test_a_module_makes_them_too():
    x, module = ints(70), el.jit(lambda x: x[x > 0] * 2).trace(ints(70))
    for run in (el.build(module), el.interpret(module)):
        assert_same(run(x), x[x > 0] * 2)


def test_the_class_of_arrays_makes_one():
    def function(x):
        y = np.ndarray((2, 3), x.dtype)
        y[:] = x
        y.shape = -1
        return y

    check(function, (ints(3),))
