"""The functions of functions.c on one thread: their arguments, their results, and their callers."""

import ctypes
import os
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks import c_loops

SOURCE = Path(__file__).with_name("functions.c")
_N = 200_000


def dense(*shapes):
    from benchmarks import inputs  # it imports SciPy, which a first kernel doesn't wait for

    return inputs.dense(*shapes)


def _integers(low, high, shape, dtype):
    return np.random.default_rng(0).integers(low, high, shape, dtype)


def _huber(n, x, y):
    gap = abs(x - y)
    return np.where(gap > 0.25, gap - 0.125, 2 * gap * gap)


def _patches(planes, side, size, x):
    padded = np.pad(x.reshape(planes, side, side), [(0, 0), *[(size // 2, size // 2)] * 2])
    return sliding_window_view(padded, (side, side), (1, 2))


def _softmax(rows, width, x):
    powers = np.exp(x.reshape(rows, width))
    return powers / powers.sum(1, keepdims=True)


def _grouped(rows, n, size, w, x, scales):
    dots = (w.reshape(rows, n).astype("i4") * x).reshape(-1, size).sum(1)
    return (dots * scales).reshape(rows, -1).sum(1)


# For each function: its arguments but the last, and the last as NumPy computes it from those.
FUNCTIONS = {
    "strided": (
        lambda: (_N, *dense(_N), 1, dense(_N, _N)[1], 1),
        lambda n, x, x_step, y, y_step: 2 * x[::x_step] + y[::y_step],
    ),
    "bags": (
        lambda: (500, 20, 96, _integers(0, 4000, 500 * 20, "i4"), *dense(4000 * 96)),
        lambda count, size, width, rows, x: x.reshape(-1, width)[rows.reshape(-1, size)].sum(1),
    ),
    "huber": (lambda: (_N, *dense(_N, _N)), _huber),
    "slopes": (lambda: (_N, *dense(_N, _N)), lambda n, x, y: np.diff(x * y, prepend=0)),
    "softmax": (lambda: (200, 500, *dense(200 * 500)), _softmax),
    "patches": (lambda: (16, 56, 3, *dense(16 * 56 * 56)), _patches),
    "project": (
        lambda: (4000, 512, *dense(4000 * 512, 512)),
        lambda rows, n, w, x: w.reshape(rows, n) @ x,
    ),
    "grouped": (
        lambda: (
            *(4000, 512, 32),
            *(_integers(-127, 128, count, "i1") for count in (4000 * 512, 512)),
            *dense(4000 * 16),
        ),
        _grouped,
    ),
}


def expected(name, *arguments):
    return FUNCTIONS[name][1](*arguments[:-1]).astype("f4").ravel()


def arguments(name):
    given = FUNCTIONS[name][0]()
    return name, *given, np.zeros_like(expected(name, *given, None))


class Caller:
    """`compiled(name)` gives a function of the file. It is asked only when that first runs."""

    def __init__(self, compiled):
        self.compiled = cache(compiled)

    def __call__(self, name, *arguments):
        self.compiled(name)(*arguments)
        return arguments[-1]


def by_command(compiler):
    return Caller(partial(c_loops.by_command, compiler, source=SOURCE, flags=["-ffast-math"]))


@Caller
def through_python(name):
    import einloom as el

    function = el.build(el.load(SOURCE)[name])

    def call(*arguments):
        threads = el.get_num_threads()
        el.set_num_threads(1)
        function(*arguments)
        el.set_num_threads(threads)

    return call


@Caller
def exported(name):
    from unittest.mock import patch

    import einloom as el

    with tempfile.TemporaryDirectory() as folder:
        el.build(el.load(SOURCE)[name]).export(library := Path(folder, f"{name}.so"))
        function = c_loops.with_arrays(ctypes.CDLL(str(library))[name])
    with patch.dict(os.environ, EINLOOM_NUM_THREADS="1"):  # its first call reads that
        function(*arguments(name)[1:])
    return function
