"""A function that is a single call is left to its library, where that is as fast."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom.frontends.numpy import lone_calls

X = np.random.default_rng(0).random((200, 100))
S = sp.csr_array(X)


@pytest.fixture(autouse=True)
def as_users_have_it(monkeypatch):
    monkeypatch.setattr(lone_calls, "ARE_LEFT", True)


def is_left(function, *args):
    steps = el.jit(function).explain(*args).in_python
    return any("single call" in step.reason for step in steps)


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: x.astype("float32"), X),
        (lambda x: x + 1, X),
        (lambda x: np.logaddexp.reduce(x[0:3].T, 1), X),
        (lambda x: np.split(x, 2)[1], X[:4, ::2]),
        (lambda s: s * 2, S),
        (lambda s: s.max(), S),
        (lambda s: s.tocsc(), S),
        (lambda s: s[:, 3:9], S),
        (lambda s: s > 0.5, S),
        (lambda s: -s, sp.eye_array(3)),
    ],
)
def test_the_library_makes_it_without_a_warning(function, argument):
    jitted, want = el.jit(function), function(argument)
    for _ in range(3):
        got = jitted(argument)
        assert type(got) is type(want)
        assert (got != want).sum() == 0
    assert is_left(function, argument)


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: x + 1, X[:3].copy()),
        (lambda x: x + 1, np.zeros(1 << 17)),
        (lambda x: x.astype("float32") + 1, X),
        (lambda x: np.exp(x), X),
        (lambda s: (s * 2).max(), S),
        (lambda s: s[3:9], S),
        (lambda s: np.swapaxes(s, 0, 1) * 2, S),
        (lambda s: s.sqrt(), el.convert(S, "csr")),
    ],
)
def test_what_gains_is_compiled(function, argument):
    assert not el.jit(function).explain(argument).in_python


def test_a_call_gives_the_same_bits_whatever_came_before():
    def total(s):
        return s.sum()

    small, used = S[:20], el.jit(total)
    for matrix in (small, S[:30], S, small, S):
        assert used(matrix) == el.jit(total)(matrix)
    assert used(S) == S.sum()


def test_numpys_error_is_still_ours_too():
    add = el.jit(lambda x, y: x + y)
    for _ in range(3):
        add(X, X)
    with pytest.raises(el.Error):
        add(X, X.reshape(100, 200))


def test_a_number_that_is_joined_flat_takes_the_arrays_type():
    def joined(x, k):
        return np.concatenate([x, k], None), np.union1d(x, 5), np.append(x, k)

    x = np.arange(3, dtype="float32")
    for got, want in zip(el.jit(joined, strict=True)(x, 2), joined(x, 2), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_byte_swapped_array_is_not_copied_to_read_a_little_of_it():
    swapped = np.ones((500, 400), np.dtype("f8").newbyteorder())
    few, whole = (el.jit(lambda x, n=n: x[::n, ::n] * 2 + 1) for n in (50, 1))
    assert few.explain(swapped).in_python and not whole.explain(swapped).in_python
    np.testing.assert_array_equal(few(swapped), np.full((10, 8), 3.0))
    assert not few.explain(swapped.astype("f8")).in_python
