"""Changes in place keep NumPy's aliasing, or are refused."""

import numpy as np
import pytest
from helpers.numpy_oracle import assert_same, ints

import einloom as el


def accumulate(x, y):
    x += y
    x *= 2
    return x


def shift(x, y):
    x[1:] += x[:-1]
    x[0] = y[-1, -1]


def through_views(x, y):
    row, turned, flat = x[1], x.T, x.reshape(-1)
    turned -= y.T
    flat[::5] = 9
    return row + 0


def exchange(x, y):
    kept = x.copy()
    x[...] = y
    y[:] = kept


def locals_alias(x, y):
    total = np.zeros(x.shape[1])
    same = total
    for row in y:
        total += row
    return same * x


def scalars_do_not_alias(x, y):
    total = first = x.sum()
    corner = x[0, 0]
    total += 1
    x[0, 0] = 50
    return total, first, corner


def numpy_out(x, y):
    np.multiply(x, y, out=y)
    np.sum(y, axis=0, out=x[0])
    return np.maximum(x, 0, x).sum()


def reads_before_writing(x, y):
    before = x.T.reshape(-1).sum()
    x -= before
    return before


def one_value_everywhere(x, y):
    x += 1
    y[:] = x
    return x.copy()


def product_in_place(x, y):
    x @= y.T @ y


@pytest.mark.parametrize(
    "function",
    [
        accumulate,
        shift,
        through_views,
        exchange,
        locals_alias,
        scalars_do_not_alias,
        numpy_out,
        reads_before_writing,
        one_value_everywhere,
        product_in_place,
    ],
)
def test_equals_numpy(function):
    got, want = ([ints(3, 4), ints(3, 4, seed=1)] for _ in range(2))
    result, wanted = el.jit(function)(*got), function(*want)
    assert_same(got, want)
    assert_same(result, wanted)
    assert (result is got[0]) == (wanted is want[0])


@pytest.mark.parametrize(
    "arguments",
    [
        lambda m: (m, m),
        lambda m: (m[1:], m[:-1]),
        lambda m: (m[::-2], m[::2]),
        lambda m: (m.view(">f8")[:3], 0.0),
    ],
)
def test_awkward_arguments_are_changed_through_copies(arguments):
    got, want = ints(6), ints(6)
    el.jit(accumulate)(*arguments(got))
    accumulate(*arguments(want))
    assert_same(got, want)


@pytest.mark.filterwarnings("ignore:einloom runs")
def test_vectors_that_cross_in_memory_are_assigned_as_in_numpy():
    def row_from_column(A):
        A[1] = A[:, 2]

    def spread(A):
        np.copyto(A[0, ::2], A[0, :6])

    def flat(A):
        A.ravel()[::2] = A.ravel()[:72]

    def masked(A):
        A[0][np.arange(12) > 1] = A[0, :10]

    def diagonal(A):
        np.fill_diagonal(A, A[::-1, 0])

    def safe(A):
        A[0, :6] = A[0, ::2]
        A.ravel()[1:] = A.ravel()[:-1]
        for i in range(len(A)):
            A[i:, i] = A[i, i:]

    for function in (row_from_column, spread, flat, masked, diagonal, safe):
        got, want = np.arange(144.0).reshape(12, 12), np.arange(144.0).reshape(12, 12)
        (jitted := el.jit(function))(got), function(want)
        assert (got == want).all() and bool(jitted.explain(got).in_python) == (function is not safe)
    got, want = np.arange(40.0), np.arange(40.0)
    el.jit(lambda a, b: np.copyto(a, b))(got[::2], got[:20]), np.copyto(want[::2], want[:20])
    assert (got == want).all()


def test_an_overlap_that_the_function_would_see_is_refused():
    f, x = el.jit(lambda a, b: accumulate(a, 1) + b, strict=True), ints(6)
    with pytest.raises(el.ArgumentError, match="overlaps b"):
        f(x, x)
    assert_same(x, ints(6))
    assert_same(f(x[::2], x[1::2]), (ints(6)[::2] + 1) * 2 + ints(6)[1::2])


def test_captured_arrays_are_changed_too():
    state = {"total": np.zeros(3)}

    @el.jit
    def add(x):
        state["total"] += x

    add(ints(3))
    add(ints(3))
    assert_same(state["total"], 2 * ints(3))


def writes_to_a_possible_view(x):
    x.T.reshape(-1)[0] = 1


def reads_a_possible_view(x):
    flat = x[:, ::2].reshape(-1)
    x += 1
    return flat


@pytest.mark.parametrize("function", [writes_to_a_possible_view, reads_a_possible_view])
def test_uncertain_aliasing_is_refused(function):
    with pytest.raises(el.TraceError, match="may share memory"):
        el.jit(function, strict=True)(ints(3, 4))


def test_what_numpy_refuses():
    f, x = el.jit(accumulate, strict=True), ints(3)
    f(x, 0.5)
    x.flags.writeable = False
    with pytest.raises(el.ArgumentError, match="read-only"):
        f(x, 0.5)
    with pytest.raises(el.ArgumentError, match="int64 can't hold"):
        f(ints(3, dtype="int64"), 0.5)
    with pytest.raises(el.ArgumentError, match="broadcast"):
        f(ints(3), ints(2, 3))
