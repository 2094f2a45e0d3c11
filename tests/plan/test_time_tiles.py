from dataclasses import replace

import numpy as np
import pytest

import einloom as el
from einloom.backends.cpu.target import host
from einloom.driver import pipeline

SMALL_CACHES = replace(host(), l2=1 << 16, l3=1 << 15)


def jacobi(u, v, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def wave(u, v, steps):
    for step in range(3, steps):
        v[2:-1] += 0.1 * (u[:-3] - 2 * u[2:-1] + u[3:]) + step
        u += 0.1 * v
        u[0], u[-1] = u[1], u[-2]


def staggered(u, v, steps):
    for _ in range(steps):
        flux = np.sqrt(abs(u[1:] - u[:-1])) * v[1:]
        u[1:-1] += 0.1 * (flux[1:] - flux[:-1])


def periodic(u, v, steps):
    for _ in range(steps):
        u[...] = 0.5 * (np.roll(u, 1, 0) + v)


def wrapped_edge(u, v, steps):
    for _ in range(steps):
        v[1:] = u[:-1] + v[1:]
        u[0] = v[-1]


def running(u, v, steps):
    for _ in range(steps):
        u[...] = 0.01 * np.cumsum(u, axis=0) + v


def early_exit(u, v, steps):
    for step in range(steps):
        u[1:] += v[:-1]
        if step > 5:
            break
        v[1:] -= u[:-1]


@pytest.mark.parametrize(
    "function,shape,is_tiled",
    [
        (jacobi, (301, 70), True),
        (wave, (450, 32), True),
        (staggered, (30_001,), True),
        (staggered, (400, 33), True),
        *[(each, (301, 40), False) for each in (periodic, wrapped_edge, running, early_exit)],
    ],
)
def test_tiled_steps_give_the_same_bits(function, shape, is_tiled):
    u, v = np.random.default_rng(0).random((2, *shape), "f4")
    module = el.jit(function, strict=True).trace(u.copy(), v.copy(), 40)
    exe = el.build(module, target=SMALL_CACHES)
    loops = pipeline.scheduled(module[function.__name__], SMALL_CACHES, True)
    assert ("strip" in str(loops)) == is_tiled
    for steps in (4, 5, 37, 64):
        ours, theirs = (u.copy(), v.copy()), (u.copy(), v.copy())
        exe(*ours, steps)
        function(*theirs, steps)
        np.testing.assert_array_equal(ours, theirs)
