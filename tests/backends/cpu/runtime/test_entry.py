"""The native entry takes exactly what fits, and does nothing with the rest."""

import gc
import itertools
import pickle
import sys
import threading
import tracemalloc
import weakref
from collections import deque

import numpy as np
import pytest
from helpers.flat_functions import compiled, copy, fill, loop, scaling, tensor

import einloom as el
from einloom import ir
from einloom.driver import compile_function

M, N = ir.Var("m"), ir.Var("n")
REAL_TYPES = [name for name, dtype in ir.DTYPES.items() if dtype.kind != "complex"]


def grid(*shape, dtype="float64"):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


@pytest.fixture(scope="module")
def rows():
    return copy(tensor("x", M, N)).call


@pytest.fixture(scope="module")
def strided():
    x = tensor("x", M, N, strides=(ir.Var("s"), ir.Var("t")))
    return copy(x, tensor("y", M, N, strides=(ir.Var("u"), ir.Var("v")))).call


def unaligned(*shape):
    return np.ndarray(shape, "float64", bytearray(8 * np.prod(shape) + 1), offset=1)


class Subclass(np.ndarray):
    pass


@pytest.mark.parametrize(
    "misfit",
    [
        None,
        [[1.0]],
        np.float64(1),
        grid(6),
        grid(1, 2, 3),
        grid(2, 3, dtype="float32"),
        grid(2, 3, dtype="int64"),
        grid(2, 3, dtype=">f8"),
        grid(2, 3).T,
        grid(2, 6)[:, :3],
        grid(2, 3)[::-1],
        grid(2, 3).view(Subclass),
    ],
)
def test_misfits_are_refused(rows, misfit):
    assert rows(misfit) is NotImplemented


def test_only_an_array_that_is_written_must_be_aligned(rows):
    x = unaligned(5, 13)
    x[...] = grid(5, 13)
    np.testing.assert_array_equal(rows(x), x, strict=True)
    assert rows(grid(5, 13), x) is NotImplemented


def test_argument_counts(rows):
    x = grid(2, 3)
    assert rows() is rows(x, None, None) is NotImplemented
    np.testing.assert_array_equal(rows(x, None), x, strict=True)


def test_strides_that_are_never_taken_are_ignored(rows):
    for x in (grid(4, 6)[::4, :3], grid(1, 5).T, grid(4, 6)[:0, ::2], grid(4, 6).T[:, :0]):
        np.testing.assert_array_equal(rows(x), x, strict=True)


def test_an_equal_dtype_need_not_be_the_same_object(rows):
    x = pickle.loads(pickle.dumps(grid(2, 3)))
    assert x.dtype is not np.dtype("float64")
    np.testing.assert_array_equal(rows(x), x)


def test_symbolic_strides(strided):
    base = grid(6, 8)
    for x in (base.T, base[::-2, 1::3], np.broadcast_to(base[0], (3, 8))):
        backing = np.full((2 * x.shape[1], x.shape[0]), -1.0)
        out = backing[::-2].T
        assert strided(x, out) is out
        np.testing.assert_array_equal(out, x)
        assert (backing[::2] == -1).all()
    assert strided(base) is NotImplemented  # only an out can say what the result's strides are


def test_a_stride_must_be_whole_elements():
    call = copy(tensor("x", N, dtype="complex128", strides=(ir.Var("s"),))).call
    x = np.zeros(4, [("z", "complex128"), ("pad", "float64")])["z"]
    assert x.flags.aligned and call(x) is NotImplemented
    z = (grid(8) * (1 + 2j))[::-2]
    np.testing.assert_array_equal(call(z), z)


def test_results_may_have_permuted_strides():
    result = copy(tensor("x", M, 3, N), tensor("y", M, 3, N, strides=(1, M * N, M))).call
    x = grid(2, 3, 4)
    np.testing.assert_array_equal(result(x), x)
    assert result(x).strides == (8, 64, 16) and result(x).flags.owndata
    assert result(x, np.empty_like(x)) is NotImplemented


def test_an_out_must_be_writeable_and_of_the_right_shape(rows, strided):
    x, frozen = grid(2, 3), np.zeros((2, 3))
    frozen.flags.writeable = False
    assert rows(x, frozen) is rows(x, np.zeros((3, 2))) is NotImplemented
    assert rows(frozen) is not NotImplemented
    folded = np.lib.stride_tricks.as_strided(np.zeros(3), (2, 3), (0, 8))
    assert strided(x, folded) is NotImplemented


def test_overlap_is_judged_by_byte_ranges(strided):
    memory = grid(10)
    spans = [memory[i : i + 3][::step][None] for i in range(8) for step in (1, -1)]
    for x, out in itertools.product(spans, repeat=2):
        assert (strided(x, out) is NotImplemented) == np.shares_memory(x, out)
    assert strided(memory[None, :0], memory[None, :0]) is not NotImplemented


def test_only_written_parameters_must_be_apart():
    a, b, c = (tensor(name, N) for name in "abc")
    call = compiled([a, b, c], [], fill(c, lambda i: ir.prim("add", a[i], b[i]))).call
    x, y = grid(4), np.zeros(4)
    assert call(x, y, y) is call(y, x, y) is NotImplemented
    assert call(x, x, y) == ()
    np.testing.assert_array_equal(y, 2 * x)


def test_writing_through_a_view_counts():
    x, flat = tensor("x", 2, 2), tensor("flat", 4)
    call = compiled([x], [], ir.View(flat, x), fill(flat, lambda i: ir.cast(i, ir.FLOAT64))).call
    assert call(np.broadcast_to(np.zeros((2, 2)), (2, 2))) is NotImplemented


def test_shapes_bounds_and_requirements():
    n = ir.Var("n", low=2, high=10)
    a, b, y = tensor("a", n + 1), tensor("b", n), tensor("y", n - 4)
    body = fill(y, lambda i: a[i])
    call = compiled([a, b], [y], body, requires=(ir.equal(n % 2, 0),)).call
    accepted = [
        (i, j) for i in range(14) for j in range(14) if call(grid(i), grid(j)) is not NotImplemented
    ]
    assert accepted == [(5, 4), (7, 6), (9, 8), (11, 10)]


@pytest.mark.parametrize("name", REAL_TYPES)
def test_scalars_in_and_out(name):
    dtype = ir.dtype(name)
    scalar, y = ir.Var("s", dtype), tensor("y", dtype=name)
    call = compiled([scalar], [y], ir.Store(y[()], scalar)).call
    if dtype.is_integer:
        limits = np.iinfo(name)
        values, misfits = [limits.min, limits.max], [limits.min - 1, limits.max + 1, 1.0, True]
    else:
        values, misfits = ([True, False], [1]) if name == "bool" else ([-1.5, np.inf], [1, 1j])
    for value in (*values, *map(dtype.numpy.type, values)):
        assert type(call(value)) is dtype.numpy.type and call(value) == value
    for misfit in (*misfits, np.complex64(1), np.ones((), name), "1"):
        assert call(misfit) is NotImplemented


def test_a_requirement_on_a_float():
    scalar = ir.Var("s", ir.FLOAT32)
    positive = ir.prim("lt", ir.const(0, ir.FLOAT32), scalar)
    call = compiled([scalar], [], requires=(positive,)).call
    assert [call(value) for value in (0.5, -0.5, np.nan)] == [(), NotImplemented, NotImplemented]


@pytest.fixture(scope="module")
def counting():
    """Gives `x`'s first element, and as many integers as it says; it fails if that is 13."""
    x, first = tensor("x", 1, dtype="int64"), tensor("first", dtype="int64")
    count = ir.Var("count")
    numbers = tensor("numbers", count, dtype="int64")
    unlucky = ir.Failure(ir.BoundsError, "unlucky", ir.Location("luck.py", 7))
    return compiled(
        [x],
        [first, numbers],
        ir.Let(count, x[0]),
        ir.Store(first[()], count),
        ir.Alloc(numbers),
        fill(numbers, lambda i: i),
        ir.Check(ir.prim("ne", count, ir.as_index(13)), unlucky),
    ).call


def test_a_result_whose_size_depends_on_the_data(counting):
    for count in (0, 5, 100_000):
        first, numbers = counting(np.array([count]))
        assert first == count
        np.testing.assert_array_equal(numbers, np.arange(count), strict=True)
    out = np.zeros((), "int64")
    assert counting(np.array([2]), out, None)[0] is out
    assert counting(np.array([2]), None, np.zeros(2, "int64")) is NotImplemented


def test_a_status_becomes_its_exception(counting):
    with pytest.raises(el.BoundsError, match=r"unlucky\n  luck.py:7"):
        counting(np.array([13]))


@pytest.mark.parametrize("size", [2**45, 2**62])
def test_running_out_of_memory(counting, size):
    y, scratch, z = tensor("y", N), tensor("scratch", N), tensor("z")
    zero = ir.const(0, ir.FLOAT64)
    result = compiled([N], [y], fill(y, lambda i: zero))
    body = ir.Alloc(scratch), fill(scratch, lambda i: zero), ir.Store(z[()], scratch[0])
    temporary = compiled([N], [z], *body)
    for call, argument in ((result, size), (temporary, size), (counting, np.array([size]))):
        with pytest.raises(MemoryError) as caught:
            call(argument)
        assert isinstance(caught.value, el.LimitError)


def test_nothing_leaks(rows, counting):
    x, out, lucky, unlucky = grid(20, 30), np.zeros((20, 30)), np.array([99]), np.array([13])

    def exercise():
        for _ in range(500):
            rows(x), rows(x, out), rows(x, x), counting(lucky)
            try:
                counting(unlucky)
            except el.BoundsError:
                continue

    def references():
        gc.collect()
        return list(map(sys.getrefcount, (x, out, x.dtype, lucky.dtype, NotImplemented)))

    exercise()
    before = references()
    tracemalloc.start()
    exercise()
    after, (growth, _) = references(), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert after == before and growth < 4000


def test_code_lives_exactly_as_long_as_its_entry(monkeypatch):
    monkeypatch.setattr("einloom.driver.compiler._latest", deque(maxlen=0))
    call = compile_function(scaling(17), auto=False).call
    library = weakref.ref(call.__self__[2])
    gc.collect()
    np.testing.assert_array_equal(call(np.ones(3)), [17] * 3)
    del call
    assert library() is None


def test_other_threads_run_during_a_kernel():
    x = tensor("x", N, dtype="int64")
    steps = loop(N, lambda i: [ir.Store(x[i], ir.prim("add", x[i], ir.as_index(1)))])
    call = compiled([x], [], loop(200, lambda _: [steps])).call
    counts, seen = np.zeros(200_000, "int64"), set()

    def keep_calling():
        for _ in range(200):
            if not seen:
                call(counts)

    caller = threading.Thread(target=keep_calling)
    caller.start()
    while caller.is_alive():
        seen |= {int(counts[0]) % 200} - {0}  # only a call in progress leaves a remainder
    assert seen
