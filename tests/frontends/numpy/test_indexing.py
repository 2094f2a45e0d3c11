"""Indices from data, masks, scans and joins: their errors and their plans."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same, check_compiled, ints
from numpy.lib.stride_tricks import sliding_window_view

import einloom as el
from einloom import ir


def put(x, i):
    x[i] = 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i].sum(),
        lambda x, i: x[i[-1]],
        lambda x, i: x[i] @ x,
        lambda x, i: np.take_along_axis(x, i[:, None], 0),
        lambda x, i: np.add.at(x, (i, 0), 1),
        put,
    ],
)
def test_an_index_out_of_range_is_reported_at_its_line(function):
    jitted, indices = el.jit(function, strict=True), np.arange(-20, 20).repeat(2)[:-1] // 4
    jitted(ints(5, 5), indices)
    for wrong in (5, -6, 2**62, -(2**63)):
        indices[-1] = wrong
        with pytest.raises(el.BoundsError, match="size 5") as caught:
            jitted(ints(5, 5), indices)
        line = function.__code__.co_firstlineno + (function is put)
        assert f"test_indexing.py:{line} " in str(caught.value)


def test_an_unsigned_index_does_not_wrap():
    with pytest.raises(el.BoundsError):
        el.jit(lambda x, i: x[i], strict=True)(ints(5), np.array([2**64 - 1], np.uint64))


def assign_two(x):
    x[x > 0] = [1, 2]


@pytest.mark.parametrize(
    "function, error, cause",
    [
        (lambda x: x[x], el.BoundsError, "integer"),
        (lambda x: x[1.5], el.BoundsError, "integer"),
        (lambda x: x[x[1:] > 0].sum(), el.BoundsError, r"mask of shape \(5,\)"),
        (lambda x: x.reshape(2, 3)[[0, 1], [0, 1, 2]], el.BoundsError, "broadcast"),
        (lambda x: (x[x > 0] + x[x > 1]).sum(), ValueError, "broadcast"),
        (lambda x: x.repeat(x.astype(int)), el.ArgumentError, "negative"),
        (lambda x: np.pad(x, 1, "median"), el.TraceError, "median"),
        (lambda x: x[x > 9].max(), el.ArgumentError, "no element"),
        (assign_two, el.ArgumentError, "number of values"),
        (lambda x: np.bincount(x.astype(int)), el.ArgumentError, "negative"),
        (lambda x: 2 ** x.astype(int), el.ArgumentError, "negative"),
        (lambda x: np.nanargmax(x * np.nan), el.ArgumentError, "all NaN"),
        (lambda x: np.average(x, weights=x * 0), ZeroDivisionError, "weights"),
        (lambda x: np.concatenate([x, x[None]]), el.ArgumentError, r"\(6,\) and \(1, 6\)"),
        (lambda x: np.concatenate([x[None], x], 1), el.ArgumentError, "joined"),
        (lambda x: np.split(x, 4), el.ArgumentError, "equal parts"),
        (lambda x: np.pad(x, -1), el.ArgumentError, "negative"),
        (lambda x: sliding_window_view(x, 7), el.ArgumentError, "doesn't fit"),
    ],
)
def test_mistakes_are_explained(function, error, cause):
    with pytest.raises(error, match=cause):
        el.jit(function, strict=True)(np.arange(-2.0, 4))


def test_sparse_arrays_are_refused_where_the_result_would_be_dense():
    for function in (lambda S: S.tocoo()[[0, 1]], lambda S: np.pad(S, 1), np.cumsum):
        with pytest.raises(el.TraceError, match="sparse"):
            el.jit(function, strict=True)(sp.eye_array(3, format="csr"))


def test_a_sparse_vector_keeps_its_class():
    for cls in (sp.csr_array, sp.coo_array):
        result = el.jit(lambda v: v * 2)(cls(ints(9)))
        assert type(result) is cls
        assert_same(result, ints(9) * 2)


def test_the_last_write_wins_and_every_addition_counts():
    def scatter(x, i):
        last, sums = np.zeros((7, *x.shape[1:])), np.ones((7, *x.shape[1:]))
        last[i] = x
        np.add.at(sums, i, x)
        return last, sums

    for shape in ((100_001,), (9_001, 37)):
        check_compiled(scatter, ints(*shape), ints(shape[0], dtype="int16", seed=1))


def test_the_length_of_a_bincount_follows_the_values():
    function = el.jit(lambda x: np.bincount(x // 2, minlength=2).cumsum() + x[:2].sum())
    for top in (9, 9, 20, 22, 1, 80, 4000, 2 * 40 - 1, 9):
        x = np.arange(40) * top // 39
        assert_same(function(x), function.__wrapped__(x))


def test_an_index_or_a_shift_that_is_an_argument_needs_no_new_kernel():
    function = el.jit(lambda x, i: np.roll(x, i) + x[i])
    for i in range(1, 9):
        assert_same(function(ints(9), i), np.roll(ints(9), i) + ints(9)[i])
    assert len(function._variants) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.zeros(np.array(x.shape) + 2),
        lambda x: np.pad(x, np.array([[1, 2], [0, 1]])),
        lambda x: (np.split(x, np.cumsum([1, 2]), 1), x.repeat(np.arange(len(x)), 0)),
        lambda x: (x[np.arange(len(x)) % 2 == 0] @ x.T, x[:, [True, False, True, True]] + x[0, 1:]),
        lambda x: x[np.nonzero(np.eye(3))].cumsum() * sum(np.hanning(12).cumsum().tolist()),
        lambda x: x @ np.linalg.inv(np.eye(4) * 2) + np.median(np.arange(2000 * len(x)) ** 2),
        lambda x: sum(w * x[:, n] for n, w in enumerate(np.array([1, 0, 2]) * 2) if w),
    ],
)
def test_python_can_have_the_values_of_constant_arrays(function):
    jitted = el.jit(function)
    for x in (ints(3, 4), ints(5, 4), ints(6, 4)):
        assert_same(jitted(x), function(x), tolerance=4)


def test_a_temporary_that_outgrows_memory_names_its_operation():
    def balanced(x):
        weights = np.exp(x[:, None] - x)
        return (weights / weights.sum(0)).sum(1) @ weights

    jitted = el.jit(balanced, strict=True)
    jitted(np.ones(1100))
    jitted(np.ones(1101))
    with pytest.raises(el.LimitError, match=r"(?s)exp needs.*np.exp"):
        jitted(np.ones(1 << 24))


def points_written(function, *args):
    """The number of points in each nest of the plan."""
    (func,) = el.jit(function).lower(*args).values()
    blocks = [stmt for stmt in ir.statements(func.loops) if isinstance(stmt, ir.Block)]
    return [ir.product(axis.extent for axis in block.axes).value for block in blocks]


def test_no_element_is_written_twice():
    def framed(u):
        new = np.zeros_like(u)
        new[1:-1, 1:-1] = u[2:, 2:] + u[:-2, :-2]
        return new

    x = ints(400, 500)
    assert sum(points_written(framed, x)) == x.size
    assert sum(points_written(lambda x: np.hstack([x, x * 2, x[:, :1]]), x)) == 400 * 1001
    assert sum(points_written(lambda x: x.cumsum(1), x)) == x.size
    assert x.size in points_written(lambda x: np.pad(x, 2, "edge"), x)


def test_a_small_assignment_does_not_copy_the_array():
    def shuffle(x):
        kept = x[0].copy()
        x[0] = x[1] + x[0, ::-1]
        x[1] = kept

    assert max(points_written(shuffle, ints(400, 500))) == 500


def test_padding_is_stored_once_for_the_windows_over_it():
    def convolve(x, w):
        return np.einsum("hwij,oij->ohw", sliding_window_view(np.pad(x, 1), (3, 3)), w)

    assert points_written(convolve, ints(20, 30), ints(8, 3, 3)) == [22 * 32, 8 * 20 * 30 * 9]
