"""Memory that can't be had is a MemoryError, wherever it was asked for."""

import os

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.flat_functions import run_python

import einloom as el

IN_THREADS = """
@T.prim_func
def f(n: T.int64, x: T.Buffer((64,), "float64")):
    for i in T.parallel(64):
        with T.block("row"):
            row = T.alloc_buffer((n,), "float64")
            for j in range(n):
                row[j] = x[i] + 1
            x[i] = row[0] + row[n - 1]
"""


def test_a_temporary_in_a_parallel_loop():
    kernel, x = el.build(el.parse(IN_THREADS, "script"), auto=False), np.zeros(64)
    for count in (2**45, 2**62):
        with pytest.raises(MemoryError) as caught:
            kernel(count, x)
        assert isinstance(caught.value, el.LimitError)
    kernel(5, x)
    assert set(x) == {2}


@pytest.mark.parametrize(
    "call",
    [
        lambda: el.jit(np.outer, strict=True)(x := np.ones(10**7), x),
        lambda: el.convert(sp.coo_array((10**9, 10**9)), "coo").to_dense(),
        lambda: el.convert(sp.coo_array((2**50, 2)), "csr"),
    ],
)
def test_what_could_never_fit(call):
    with pytest.raises(MemoryError) as caught:
        call()
    assert isinstance(caught.value, el.LimitError)


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux's memory figures")
def test_each_allocation_of_a_call_may_fail(exhaustive):
    """The address space is let out a little at a time, until the call succeeds."""
    code = """
import resource, scipy.sparse as sp
S = sp.random_array((20_000, 20_000), density=4e-4, format="csr", rng=0)
for function, arg in [
    (lambda S: S @ S, S),
    (lambda S: S + S.T, S),
    (lambda A: np.cumsum(A @ A, 0)[::-1] * 2, np.ones((700, 700))),
][: int(os.environ["CASES"])]:
    jitted, due, failures = el.jit(function), function(arg), 0
    jitted(arg)
    for room in range(0, 1 << 30, 1 << 20):
        with open("/proc/self/statm") as sizes:
            used = int(sizes.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + room, resource.RLIM_INFINITY))
        try:
            result = jitted(arg)
            break
        except MemoryError:
            failures += 1
        finally:
            resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    print(failures > 0 and abs(result - due).max() < 1e-9)
"""
    cases = 3 if exhaustive else 1
    options = {"MALLOC_MMAP_THRESHOLD_": 65536, "MALLOC_ARENA_MAX": 1, "EINLOOM_NUM_THREADS": 3}
    assert run_python(code, 600, CASES=cases, **options).split() == ["True"] * cases
