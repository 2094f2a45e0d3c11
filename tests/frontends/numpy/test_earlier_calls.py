"""A call's result and its plan don't depend on the calls before it."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from fuzz.programs.sequences import fresh_points, points_visited
from helpers.flat_functions import run_python
from helpers.python_oracle import bailouts
from helpers.systems import needs_linux

import einloom as el

FORMULAS = [
    "n * (n * n - 1)",
    "n * n * n * n // 7 % 1000",
    "-(n * n) * n * k",
    "(n * n * n > 0) + (k * n * n < 0)",
    "(n - k) * (n - k) * (n - k) * (n - k)",
    "(k - 2**40) * (k - 2**40) * n",
    "(n * n * k + 1) / (n * n * k - 1) - 1",
    "math.prod([n] * 5) - sum([k * 2**61] * 4)",
    "(k * k * k + 1 == float(k) ** 3) + abs(k - n) * 2**62",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_integers_do_not_wrap(formula):
    plain = eval(f"lambda x, k: (lambda n: {formula})(len(x))", {"math": math})
    jitted = el.jit(plain)
    calls = [(5, 2), (2000, 3), (3_000_000, 3), (2**31 - 1, 2**21), (2**40, 2**40 + 1), (2001, -9)]
    for n, k in calls:
        got, want = jitted(x := np.broadcast_to(1.0, n), k), plain(x, k)
        assert (type(got), got) == (type(want), want)


def test_a_loops_variable_does_not_wrap():
    def f(x, big):
        for step in range(20):
            x = x + (step * big * big) / 3
        return x

    jitted = el.jit(f)
    for big in 3, 2**30:
        np.testing.assert_allclose(jitted(np.zeros(2), big), f(np.zeros(2), big))


def test_arithmetic_that_fits_is_traced_once():
    traced = el.jit(lambda x: x[0] * (len(x) * (len(x) - 1) * len(x) // 2))
    for n in 5, 2000, 70_000, 1_000_000:
        assert traced(np.broadcast_to(1.0, n)) == n * (n - 1) * n // 2
    assert len(traced._variants) == 2


def test_sizes_that_we_guessed_refuse_no_call():
    f = el.jit(lambda a: (a.cumsum(0) * np.flip(a.cumsum(0))).max())
    for n in 3, 17:
        assert f(np.ones((n,) * 5 + (16,))) == ((n + 1) // 2) ** 2


def in_a_loop(A, B, C):
    total = np.zeros((len(A), C.shape[1]))
    for _ in range(10):
        total = total + A @ B @ (C * total[0, 0] + 1) * 0
    return total


@pytest.mark.parametrize("chain", [lambda A, B, C: A @ B @ C, in_a_loop])
def test_products_are_ordered_for_each_calls_shapes(chain):
    jitted = el.jit(chain)
    for sizes in [(3, 4, 5, 6), (127, 16, 120, 17), (16, 127, 17, 120), (18, 99, 19, 110)]:
        args = [np.ones(sizes[n : n + 2]) for n in range(3)]
        np.testing.assert_array_equal(jitted(*args), chain(*args))
        assert points_visited(jitted, args) <= 1.1 * fresh_points(chain, args)
    assert len(jitted._variants) == 3


def test_a_sparse_product_is_ordered_for_each_calls_shapes():
    chain = el.jit(lambda S, X, W: S @ X @ W)
    for n, wide, narrow in (9, 3, 4), (100, 127, 16), (100, 16, 127):
        args = sp.csr_array(np.tri(n)), np.ones((n, wide)), np.ones((wide, narrow))
        np.testing.assert_array_equal(chain(*args), args[0] @ args[1] @ args[2])
        assert points_visited(chain, args) <= 1.3 * fresh_points(chain.__wrapped__, args)


PEAK = """
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10
"""


@needs_linux
def test_what_an_assignment_saves_is_bounded_at_any_size():
    code = """
def f(x, at, by):
    y = x.cumsum()
    kept = y.copy()
    y[0] = 0
    return y, kept[at[:, None] + by].sum(1)
jitted = el.jit(f)
for n, m, k in (5, 3, 2), (2**20, 1024, 16), (2**20, 200_000, 100):
    x, at, by = np.ones(n), np.zeros(m, int), np.ones(k, int)
    before = peak()
    assert (jitted(x, at, by)[1] == 2 * len(by)).all()
print(peak() - before < 50)
"""
    assert run_python(PEAK + code) == "True"


@needs_linux
def test_a_scatter_makes_few_copies_of_a_large_output():
    code = """
f = el.jit(lambda x, at, v: np.add.at(x, at, np.exp(np.sin(v))))
x, at, v = np.ones(2 << 20), np.arange(2 << 20), np.zeros(2 << 20)
f(x[:999], at[:999], v[:999])
before = peak()
f(x, at, v)
print(x[999:].min(), x[999:].max(), peak() - before < 130)
"""
    assert run_python(PEAK + code, EINLOOM_NUM_THREADS=32) == "2.0 2.0 True"


def test_a_count_past_64_bits_goes_to_python():
    cube = el.jit(lambda x: (lambda n: n * n * n)(x[x > 0].size), strict=True)
    assert cube(np.ones(2**20)) == 2**60
    assert cube(np.ones(2**21)) == 2**63


def test_calls_that_alternate_look_for_no_copies(monkeypatch):
    def decay(x):
        x *= 0.5

    jitted, arrays = el.jit(decay), [np.ones(50), np.ones(50, np.float32)]
    for x in arrays:
        jitted(x)
    monkeypatch.setattr("einloom.frontends.numpy.variant.overlapping", None)
    for x in arrays:
        jitted(x)
        np.testing.assert_array_equal(x, 0.25)


def test_calls_that_keep_bailing_out_skip_the_kernel():
    @el.jit
    def checked(x):
        if x.sum() < 0:
            raise ValueError("negative")
        return x * 2

    x, served = np.ones(20), []
    checked(x)
    probed = checked._probed
    checked._probed = lambda *args: served.append(True) or probed(*args)
    for _ in range(40):
        with pytest.raises(ValueError, match="negative"):
            checked(-x)
    assert len(served) < 12
    for _ in range(16):
        np.testing.assert_array_equal(checked(x), 2 * x)
    with bailouts() as failures:
        checked(x)
    assert not failures
