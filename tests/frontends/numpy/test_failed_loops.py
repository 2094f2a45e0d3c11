"""A loop that fails leaves large arguments as Python does, however it is scheduled."""

from copy import deepcopy

import numpy as np
import pytest
from helpers.python_oracle import outcome_of

import einloom as el
from einloom.frontends.numpy import bailouts

N = 6000


def gather(x, y, at):
    for i in range(len(at)):
        y[i] = x[at[i]]


def interchanged(x, y, at):
    for k in range(10):
        for i in range(len(at) // 10):
            y[i * 10 + k] += x[at[i * 10 + k]]


def two_scatters(x, y, at):
    for i in range(len(at)):
        x[i % 7 - at[0]] += 1
        y[at[i]] += 2


def relabel(x, y, at):
    y[:] = 3
    for i in range(len(at)):
        at[i] = x[at[i]]


def rows(x, y, at):
    for i in range(len(at) // 10):
        y[:20] += 1
        y[20:40] += x.reshape(-1, 1)[at[i * 10]]


def chase(x, y, at):
    i = 0
    while i < len(at):
        at[i + 10 - len(at)] += y[at[i]] > 1e9
        x[i] = 5
        i += 10


def put_off(x, y, at):
    y[1:] = 7
    i = 0
    while i < len(at):
        at[i] = x[at[i]]
        i += 10
    y[2:] += 1


def unread(x, y, at):
    i = 0
    while i < len(at):
        at[i] += 1
        _ = x[at[i] - 1]
        at[i] -= 1
        i += 10


def long_run(x, y, at):
    for step in range(40):
        y[1:] = y[:-1] + 1
        y[at[step * 150]] = 0


@pytest.mark.parametrize(
    "function",
    [gather, interchanged, two_scatters, relabel, rows, chase, put_off, unread, long_run],
)
def test_an_index_out_of_range(function):
    jitted = el.jit(function, strict=True)
    for middle in (5, N, 5, N):
        args = np.arange(N) % 50.0, -np.ones(N), np.arange(N) * 7 % N
        args[2][N // 2] = middle
        got, want = (outcome_of(call, deepcopy(args)) for call in (jitted, function))
        assert isinstance(got.error, el.BoundsError) == isinstance(want.error, IndexError)
        assert (want.error is None) == (middle == 5)
        np.testing.assert_equal(got.args, want.args)


def test_an_integer_that_overflows():
    def digits(x, y):
        for i in range(len(x)):
            y[i] += int(x[i]) % 10

    jitted, x = el.jit(digits), np.arange(N * 1.0)
    for x[N // 2] in (1, 1e30, np.nan):
        got, want = (outcome_of(call, (x, np.ones(N))) for call in (jitted, digits))
        assert type(got.error) is type(want.error)
        np.testing.assert_equal(got.args, want.args)


def sift(heap, at):
    i = at[0]
    while i > 0 and heap[(i - 1) // 2] > heap[i]:
        heap[(i - 1) // 2], heap[i] = heap[i], heap[(i - 1) // 2]
        i = (i - 1) // 2


def bump(heap, at):
    for i in range(len(at)):
        heap[i] += heap[at[i]]


def ring(heap, at):
    for i in range(len(heap)):
        heap[i] = heap[i - 1]


@pytest.mark.parametrize("function", [sift, bump, ring])
def test_a_large_argument_is_not_copied_for_nothing(function, monkeypatch):
    jitted, args = el.jit(function, strict=True), (np.ones(100_000), np.arange(500, 600))
    jitted(*args)
    monkeypatch.setattr(bailouts, "_values", lambda _: pytest.fail("copied"))
    jitted(*args)
