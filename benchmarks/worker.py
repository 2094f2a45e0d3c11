"""One contender in a process of its own, so that its threads and heap disturb no other."""

import multiprocessing
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache

import numpy as np
import scipy.sparse as sp

from benchmarks import peak_memory, tflite_models
from benchmarks.contenders import Contender

TURN = 0.08  # seconds of timed calls in one round
BATCH = 0.0005  # shorter calls are timed in batches of about this length


class Worker:
    """Calling it runs a method of the `Bench` in its process."""

    def __init__(self, name):
        self.name = name
        self._start()

    def _start(self):
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __call__(self, method, *arguments):
        try:
            return self._process.submit(_serve, self.name, method, *arguments).result()
        except BrokenExecutor:
            self._start()
            raise


def _serve(name, method, *arguments):
    result = method(_bench(name), *arguments)
    _wait_until_idle()
    return result


@cache
def _bench(name):
    return Bench(Contender(name))


def _wait_until_idle():
    """Thread pools spin for a while after a call, which would slow the next contender."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


class Bench:
    def __init__(self, contender):
        self.contender = contender
        self.function, self.arguments, self.traffic = None, (), 0

    def prepare(self, case, check):
        """Compiles and warms up. Returns False if this contender has no such kernel."""
        self.function, self.arguments, self.traffic = None, (), 0
        if not self.contender.offers(case.kernel):
            return False
        inputs = case.inputs()
        self.function, self.arguments = self.contender.bind(case.kernel, inputs)
        result = self.function(*self.arguments)
        if check:
            if callable(case.kernel):
                _assert_agrees(result, case.kernel(*inputs))
                return True
            expected = _expected(case.kernel, inputs)
            for got, want in zip(_exported(self.contender, result), expected, strict=True):
                _assert_close(got, want, case.tolerance)
            self.traffic = sum(map(_bytes, {id(x): x for x in (*inputs, *expected)}.values()))
        return True

    def least_traffic(self):
        """The bytes of the inputs and the result of the case that was last checked."""
        return self.traffic

    def turn(self):
        """Seconds for each call. The first wakes the threads, and counts only if it is long."""
        first = self._time(1)
        if first > TURN:
            return [first]
        calls, samples, stop = 1, [], time.perf_counter() + TURN
        while time.perf_counter() < stop:
            samples.append(self._time(calls))
            calls = max(1, int(BATCH / samples[-1]))
        return samples

    def _time(self, calls):
        function, arguments = self.function, self.arguments
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        return (time.perf_counter() - start) / calls

    def peak_memory(self):
        """The bytes by which one call raises the resident size, on Linux."""
        # Or the call would reuse freed pages unseen.
        _held = [self.function(*self.arguments) for _ in range(2)]
        return peak_memory.rise(lambda: self.function(*self.arguments))


def _expected(kernel, inputs):
    if kernel == "tflite":
        return [tflite_models.by_litert("BUILTIN_REF", inputs[0])(inputs[1])]
    libraries = map(Contender, ("numpy", "scipy", "torch"))
    library = next(library for library in libraries if library.offers(kernel))
    return _exported(library, getattr(library.module, kernel)(*map(library.adopt, inputs)))


def _exported(contender, result):
    return [contender.export(each) for each in (result if isinstance(result, tuple) else [result])]


def _assert_close(result, expected, tolerance=None):
    if np.shape(result) != np.shape(expected):
        raise AssertionError(f"the shape is {np.shape(result)}, not {np.shape(expected)}")
    error, scale = abs(result - expected).max(), abs(expected).max()
    if not error <= (tolerance or (1e-10 if expected.dtype == "float64" else 1e-4)) * scale:
        raise AssertionError(f"the result is off by {error:.3g}, in values up to {scale:.3g}")


def _assert_agrees(result, expected):
    """An iteration magnifies the rounding of its sums, so this allows more than `_assert_close`."""
    if isinstance(expected, tuple):
        for pair in zip(result, expected, strict=True):
            _assert_agrees(*pair)
    elif sp.issparse(expected):
        _assert_close(result, expected)
    else:
        expected = np.asarray(expected)
        scale = abs(expected[np.isfinite(expected)]).max()
        share = 1e-4 if expected.dtype == "float32" else 1e-6
        np.testing.assert_allclose(result, expected, rtol=0, atol=share * scale)


def _bytes(x):
    if not sp.issparse(x):
        return getattr(x, "nbytes", 0)
    indices = x.coords if x.format == "coo" else (x.indptr, x.indices)
    return sum(array.nbytes for array in (x.data, *indices))
