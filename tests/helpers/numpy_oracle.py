"""Inputs for jitted functions, and comparison of their results with NumPy's and SciPy's."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el


def ints(*shape, dtype="float64", seed=0):
    """Small whole numbers, on which floating-point arithmetic is exact in any order."""
    rng = np.random.default_rng([seed, *shape])
    values = rng.integers(-3, 4, shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.integers(-3, 4, shape)
    return np.asarray(abs(values) if np.dtype(dtype).kind == "u" else values).astype(dtype)


def sparse_ints(*shape, dtype="float64", seed=0):
    """A dense array that is mostly zeros."""
    keep = np.random.default_rng([seed + 7, *shape]).random(shape) < 0.4
    return ints(*shape, dtype=dtype, seed=seed) * keep


def special_values(dtype):
    match np.dtype(dtype).kind:
        case "b":
            return np.array([False, True])
        case "i" | "u":
            limits = np.iinfo(dtype)
            return np.array([1, 0, 3, 12, limits.max, limits.min, limits.min // 50], dtype)
        case "f":
            return np.array([1, 0, -0.0, -2.5, 0.3, 1e-4, np.inf, -np.inf, np.nan], dtype)
    return np.array([1 + 2j, -0.5j, -2, 0.25 - 0.5j], dtype)


def dense(x):
    if sp.issparse(x):
        return x.toarray()
    return x.to_dense() if isinstance(x, el.SparseTensor) else np.asarray(x)


def assert_same(got, want, tolerance=0.0):
    if isinstance(want, tuple | list):
        for each, wanted in zip(got, want, strict=True):
            assert_same(each, wanted, tolerance)
        return
    got, want = dense(got), dense(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if tolerance and want.dtype.kind in "fc":
        bound = tolerance * np.finfo(want.dtype).eps
        np.testing.assert_allclose(got, want, rtol=bound, atol=bound)
    else:
        np.testing.assert_array_equal(got, want)


def interpreted(function, *args, **options):
    """The result of the traced ops, with no code generated."""
    return el.interpret(el.jit(function, **options).trace(*args))(*args)


def check_traced(function, *args, tolerance=0.0):
    with np.errstate(all="ignore"):
        assert_same(interpreted(function, *args), function(*args), tolerance)


def check_compiled(function, *args, tolerance=0.0):
    with np.errstate(all="ignore"):
        assert_same(el.jit(function, strict=True)(*args), function(*args), tolerance)


def needs_numpy(version, reason):
    """Skips a test where an older NumPy is no oracle for it."""
    if np.lib.NumpyVersion(np.__version__) < version:
        pytest.skip(f"before {version}, NumPy {reason}")
