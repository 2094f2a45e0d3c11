"""An assignment that raises leaves its array as NumPy does."""

import numpy as np
import pytest
from helpers.python_oracle import assert_same_outcome, outcome_of

import einloom as el

STATEMENTS = [
    "x[at] = 9",
    "x[at] += 1",
    "x[at, 1] = y[:, 0]",
    "x[at] = y",
    "x.T[:, at] = 9",
    "np.add.at(x, at, y)",
    "np.maximum.at(x[:, 0], at, 1e9)",
    "np.put_along_axis(x, at[:, None], 9, 0)",
    "y[:] = x[at]",
    "y += x[at] * 2",
    "y[:] = np.concatenate([x[at[:2]], x[at[2:]]])",
    "y[y[:, 0] > 0] = x[at].sum(0)",
    "y[:3] = np.pad(x[at[-2:]], ((1, 0), (0, 0)))",
    "np.take(x, at, 0, out=y)",
    "x[0] = 5; x[at] = 9",
    "x[at[:-1]] = 5; x[at] = 9; y[0] = 1",
    "for k in range(12): np.add.at(x, at - 8 + k, 1)",
    "x += 1; v = x[at]; x += 1; y[:] = v",
    "x[:] = 0; np.add.at(x, at, y)",
    "y *= 2; v = x[at + (y[:, 0] > 0)]; y += v",
    "x[at]; y[0] = 1",
]


def function(statement):
    exec(f"def f(x, y, at):\n {statement}", scope := {"np": np})
    return scope["f"]


def operands(rows, count, last):
    at = np.arange(count) * 7 % (rows - 4)
    at[-1] = last
    return np.arange(rows * 3.0).reshape(rows, 3), -np.ones((count, 3)), at


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.parametrize(("rows", "count"), [(50, 6), (20, 40_000)])
def test_an_index_out_of_range(statement, rows, count):
    plain = function(statement)
    jitted = el.jit(plain)
    for _ in range(2):  # a first call is made with more care
        ours, theirs = operands(rows, count, rows), operands(rows, count, rows)
        for call, args, error in (jitted, ours, el.BoundsError), (plain, theirs, IndexError):
            with pytest.raises(error):
                call(*args)
        np.testing.assert_equal(ours, theirs)
        ours, theirs = operands(rows, count, -1), operands(rows, count, -1)
        jitted(*ours), plain(*theirs)
        np.testing.assert_equal(ours, theirs)


def test_a_loop_stops_where_pythons_does():
    def gather(x, y, at):
        for k in range(3):
            for i in range(len(at)):
                y[i, k] += x[at[i], k]

    jitted = el.jit(gather)
    for last in (-1, 50, -1, 50):
        got, want = (outcome_of(call, operands(50, 600, last)) for call in (jitted, gather))
        assert isinstance(got.error, el.BoundsError) == (last == 50)
        np.testing.assert_equal(got.args, want.args)


def test_a_check_that_is_no_index():
    def power(x, at):
        x[:6] = 2**at

    x = np.zeros(1000, int)
    with pytest.raises(ValueError, match="negative"):
        el.jit(power)(x, at := np.array([1, 2, 3, 4, 5, -1]))
    assert not x.any()
    assert "draft" not in str(el.jit(power).explain(x, at))


def test_an_assignment_of_nothing_checks_nothing():
    x = np.ones((50, 3))
    el.jit(function("x[at, :0] = 9"))(x, None, np.array([1, 50]))
    assert x.all()


def test_put():
    x = np.zeros((2, 2))
    with pytest.raises(IndexError):
        el.jit(np.put)(x, np.array([0, 3, 4]), 9)
    assert not x.any()


def test_a_small_assignment_copies_nothing():
    text = str(el.jit(function("x[at] = y")).explain(*operands(100_000, 50, 0)))
    assert "temporaries: checked (dense, about 1 values)\n" in text


@pytest.mark.parametrize(
    "expression",
    [
        "np.linalg.cholesky(np.eye(3) * at[-1])",
        "np.average(y[:, 0], weights=at * 0 + at[-1] + 1)",
        "at[at < at[-1]].max()",
        "np.bincount(at)",
        "np.repeat(y[:, 0], at)",
        "2**at",
    ],
)
def test_numpys_own_error_follows_the_earlier_writes(expression):
    plain = function(f"x += 1; found = {expression}; x += 1; return found")
    jitted = el.jit(plain)
    for last in (2, -1, 2):
        got, want = (outcome_of(call, operands(50, 6, last)) for call in (jitted, plain))
        assert str(got.error) == str(want.error)
        assert (want.error is None) == (last == 2)
        assert_same_outcome(got, want, 1e-12)


def test_a_wrong_shape_has_numpys_words_and_both_classes():
    a, b = np.ones((2, 3)), np.ones((4, 5))
    with pytest.raises(ValueError) as want:
        a @ b
    product = el.jit(lambda a, b: a @ b)
    for _ in range(2):
        with pytest.raises(el.ArgumentError) as got:
            product(a, b)
        assert str(got.value) == str(want.value)
