"""Functions with control flow under `jit`, against the plain functions, over several calls."""

import contextlib
import linecache
import math
import statistics
import sys
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
from helpers.python_oracle import assert_same_outcome, bailouts, outcome_of

import einloom as el
from einloom.ir.errors import Outgrown, Overflowed
from fuzz.programs.python_source import (
    ArraysWithEffects,
    ArrayWriter,
    NestWriter,
    ScalarsWithEffects,
    ScalarWriter,
)

_FILE = "<fuzzed function>"


def check_arrays(case):
    return _check(case, ArrayWriter, strict=True)


def check_scalars(case):
    return _check(case, case.pick(ScalarWriter, ScalarWriter, NestWriter), strict=True)


def check_effects(case):
    return _check(case, case.pick(ArraysWithEffects, ScalarsWithEffects), strict=False)


def _check(case, writer, strict):
    """In strict mode, a function that has needed Python is compared, and then counts as refused."""
    source = writer(case, case.pick(*[2, 2, 3, 3, 4] * 6, 6, 8, 12)).source()
    case.note(source)
    function, calls = defined(source), _calls(case, issubclass(writer, ScalarWriter))
    warnings.filterwarnings("error", "einloom could not")
    try:
        is_judged, needless = _compare(case, function, calls, strict)
    except el.TraceError:
        assert strict, "it should have run in Python"
        _compare(case, function, calls[:1], False)
        raise
    if strict and needless:
        raise el.TraceError(f"a call has bailed out: {needless[0].message}")
    return is_judged


def defined(source):
    linecache.cache[_FILE] = len(source), None, source.splitlines(True), _FILE
    names = {"np": np, "math": math, "statistics": statistics, "__name__": "fuzzed"}
    exec(compile(source, _FILE, "exec"), names)
    return names["f"]


def _calls(case, is_scalar):
    usual = case.pick("f8", "f8", "f8", "f4", "i8", "i4")
    is_mixed = case.chance(0.3 if is_scalar else 0.05)
    dtypes = [case.pick("f8", "f4", "i8", "i4") if is_mixed else usual for _ in range(3)]
    first = case.pick(*[11, 12, 13, 17] * 3, 3, 1, 37)
    sizes = [first] * 3 + [case.pick(0, 1, 2, 10, 14, 19)] * case.chance(0.1)
    integers = [0, 1, 2, 3, 5, 11, -1, -4] * 4 + [2**31 - 1, 2**61 + 1, -(2**62)] * is_scalar
    integers = integers if case.chance(0.4) else [case.pick(*integers)]  # each may compile again

    def arguments(n):
        shapes = zip([n, n, (n, n)], dtypes, strict=True)
        arrays = [case.data.integers(-3, 5, shape).astype(dtype) for shape, dtype in shapes]
        numbers = case.pick(*integers), case.pick(0.0, 1.0, -2.0, 0.5)
        return *arrays, case.data.integers(0, max(n, 1), n), *numbers, [], np.random.default_rng(n)

    return [*map(arguments, sizes)]


def _logging_prints(function, *args):
    """What is printed goes to the log, so that the order of the two is compared."""
    with contextlib.redirect_stdout(SimpleNamespace(write=args[-2].append)):
        return function(*args)


def _compare(case, function, calls, strict):
    """Tells whether all could be compared, and lists the bailouts that no exception explains."""
    jitted, needless = el.jit(function, strict=strict), []
    for args in calls:
        case.note(f"x={args[0]!r}, y={args[1]!r}, A is {args[2].dtype}, k={args[4]}, s={args[5]}")
        with bailouts() as failures:
            want, got = (outcome_of(partial(_logging_prints, f), args) for f in (function, jitted))
        if want.error is None:
            needless += [each for each in failures if not isinstance(each, Overflowed | Outgrown)]
        try:
            assert_same_outcome(got, want, strict=strict)
        except AssertionError:
            if got.error is None and _rounds(function, args):
                return False, needless
            raise
    return True, needless


def _rounds(function, args):
    """Whether a variable ever holds a float whose sums depend on their order."""
    found = False

    def look(frame, *_):
        nonlocal found
        if frame.f_code.co_filename != _FILE:
            return None
        for value in frame.f_locals.values():
            if isinstance(value, float | np.floating | np.ndarray):
                array = np.asarray(value)
                limit = 2.0 ** (16 if np.float32 in (a.dtype for a in args[:3]) else 44)
                is_exact = (abs(array) < limit) & (array * 64 % 1 == 0)
                found |= array.dtype.kind == "f" and not is_exact.all()
        return look

    previous = sys.gettrace()
    sys.settrace(look)
    try:
        outcome_of(partial(_logging_prints, function), args)
    finally:
        sys.settrace(previous)
    return found
