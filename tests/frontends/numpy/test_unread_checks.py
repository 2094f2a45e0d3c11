"""NumPy checks an index whether or not the element is used."""

import numpy as np
import pytest

import einloom as el

UNREAD = [
    lambda x, at: (x[at], x + 1)[1],
    lambda x, at: x[at][0] + 1,
    lambda x, at: (x[at] + 1)[:2].sum(),
    lambda x, at: x[at].shape[0] * x,
    lambda x, at: (x[at[-1]], x + 1)[1],
    lambda x, at: (x[at[-1], 0], x + 1)[1],
    lambda x, at: x[at][at < 3].sum(),
    lambda x, at: np.where(at < 3, x[at, 0], 0),
    lambda x, at: np.ones(len(x))[at],
    lambda x, at: np.zeros(len(x))[at[-1]],
    lambda x, at: x[at][at[:3]],
    lambda x, at: np.diag(x[at]),
    lambda x, at: (2 ** (4 - at))[0],
]


def in_a_loop(x, at):
    total = 0.0
    for i in range(len(at)):
        row = x[at[i]]
        if at[i] < 3:
            total += row[0]
    return total


def in_a_branch(x, at):
    for i in range(len(at)):
        if at[i] > 2:
            _ = x[at[i], 1]
    return x + 1


@pytest.mark.parametrize("function", [*UNREAD, in_a_loop, in_a_branch])
def test_an_element_that_is_not_used(function):
    x, at = np.arange(15.0).reshape(5, 3), np.arange(12) % 5
    jitted = el.jit(function, strict=True)
    np.testing.assert_equal(jitted(x, at), function(x, at))
    at[-1] = 5
    with pytest.raises((IndexError, ValueError)) as want:
        function(x, at)
    with pytest.raises(want.type):
        jitted(x, at)


@pytest.mark.parametrize("function", [*UNREAD[:6], in_a_loop, in_a_branch])
def test_a_module_checks_it_too(function):
    x, at = np.arange(15.0).reshape(5, 3), np.arange(12) % 5
    built = el.build(el.jit(function).trace(x, at))
    np.testing.assert_equal(built(x, at), function(x, at))
    at[-1] = 5
    with pytest.raises(el.BoundsError):
        built(x, at)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: x[at] + 1,
        lambda x, at: x[at][:, 0].sum(),
        lambda x, at: x[at].ravel()[::-1] * 2,
        lambda x, at: x[at[0]] @ x.T,
    ],
)
def test_what_is_read_is_checked_once(function):
    explanation = el.jit(function).explain(np.ones((5, 3)), np.arange(12) % 5)
    assert "checked" not in str(explanation)
