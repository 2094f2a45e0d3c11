"""Comparison with what SciPy itself returns: class, shape, dtype, pattern and values."""

import copy
import warnings

import numpy as np
import scipy.sparse as sp

import einloom as el


def assert_as_scipy(got, want, tolerance=0.0):
    """`tolerance` is in units of the last place of the largest finite value, or of 1."""
    if isinstance(want, tuple | list):
        for each, wanted in zip(got, want, strict=True):
            assert_as_scipy(each, wanted, tolerance)
        return
    if sp.issparse(want):
        assert sp.issparse(got), f"{type(got)} for {type(want)}"
        assert isinstance(got, sp.sparray) == isinstance(want, sp.sparray), type(got)
        assert got.shape == want.shape
        is_dok, got, want = got.format == "dok", got.tocoo(copy=True), want.tocoo(copy=True)
        want.has_canonical_format = False  # a DOK array's entries claim to be sorted
        got.has_canonical_format &= not is_dok
        got.sum_duplicates(), want.sum_duplicates()
        np.testing.assert_array_equal(got.coords, want.coords, "the patterns differ")
        got, want = got.data, want.data
    assert type(got) is type(want), f"{type(got)} for {type(want)}"
    got, want = np.asarray(got), np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if tolerance and want.dtype.kind in "fc":
        bound = tolerance * np.finfo(want.dtype).eps * abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=bound)
    else:
        np.testing.assert_array_equal(got, want)


def by_scipy(function, *args):
    """On copies, as SciPy tidies its operands in place."""
    with warnings.catch_warnings(action="ignore"):
        return function(*copy.deepcopy(args))


def check_with_scipy(function, *args, tolerance=0.0):
    assert_as_scipy(
        el.jit(function, strict=True)(*copy.deepcopy(args)), by_scipy(function, *args), tolerance
    )
