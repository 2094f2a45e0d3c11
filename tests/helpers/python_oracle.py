"""Compares a jitted function with its source: values, classes, aliases, writes and exceptions."""

import copy
import warnings
from contextlib import contextmanager
from itertools import combinations, product
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import einloom as el
from einloom.frontends.numpy.jitted import Jitted


class Outcome(NamedTuple):
    result: Any
    error: Exception | None
    args: tuple  # as the call has left them


def outcome_of(function, args):
    args = copy.deepcopy(args)
    try:
        with np.errstate(all="ignore"):
            return Outcome(function(*args), None, args)
    except Exception as error:
        return Outcome(None, error, args)


def assert_alike(got, want, tolerance=0.0):
    assert type(got) is type(want), f"{got!r} is no {type(want).__name__}, like {want!r}"
    if isinstance(want, dict):
        assert_alike([*got.items()], [*want.items()], tolerance)
    elif isinstance(want, tuple | list):
        assert len(got) == len(want), f"{got!r} is not as long as {want!r}"
        for pair in zip(got, want, strict=True):
            assert_alike(*pair, tolerance)
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if tolerance and want.dtype.kind in "fc":
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)
    elif isinstance(want, np.random.Generator):
        assert got.bit_generator.state == want.bit_generator.state
    else:
        assert got == want, f"{got!r} != {want!r}"


def _arrays(value):
    if isinstance(value, tuple | list):
        return [array for item in value for array in _arrays(item)]
    return [value] if isinstance(value, np.ndarray) and value.size else []


def _sharing(outcome, strict):
    """An array that a list holds twice may be two copies."""
    results = outcome.result if isinstance(outcome.result, tuple) else [outcome.result]
    groups = [_arrays(each) for each in results if not (strict and isinstance(each, list))]
    pairs = [(_arrays(outcome.args), each) for each in groups]
    pairs += [] if strict else combinations(groups, 2)
    return [np.shares_memory(a, b) for pair in pairs for a, b in product(*pair)]


def assert_same_outcome(got, want, tolerance=0.0, strict=False):
    """Strict mode has errors of its own, and may copy what a loop has chosen or put in a list."""
    if strict and want.error is not None and isinstance(got.error, el.ArgumentError):
        return
    if got.error is not None and not isinstance(got.error, type(want.error)):
        raise got.error
    if want.error is not None:
        assert got.error is not None, f"it gave {got.result!r}, and didn't raise {want.error!r}"
        is_kernels = isinstance(got.error, el.Error) and got.error.location is not None
        assert is_kernels or str(got.error) == str(want.error)
    assert_alike(got.result, want.result, tolerance)
    assert_alike(got.args, want.args, tolerance)
    assert _sharing(got, strict) == _sharing(want, strict), "other arrays share memory"


@contextmanager
def bailouts():
    """Lists the failures of kernels, after each of which Python has repeated the call."""
    found, after = [], Jitted._after

    def noting(jitted, failure, *args):
        found.append(failure)
        return after(jitted, failure, *args)

    with mock.patch.object(Jitted, "_after", noting):
        yield found


def check_whole(function, *calls, tolerance=0.0):
    """It compiles whole, and Python repeats only a call that raises. Each call is its arguments."""
    jitted = el.jit(function, strict=True)
    for args in calls:
        want = outcome_of(function, args)
        with bailouts() as failures:
            assert_same_outcome(outcome_of(jitted, args), want, tolerance, strict=True)
        assert want.error is not None or not failures, "it has run in Python"


def check_alike(function, *calls, tolerance=0.0):
    """Any part of it may run in Python."""
    jitted = el.jit(function)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "einloom runs")
        warnings.filterwarnings("error", "einloom could not")
        for args in calls:
            assert_same_outcome(outcome_of(jitted, args), outcome_of(function, args), tolerance)
