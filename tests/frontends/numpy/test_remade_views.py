"""Where only NumPy can tell whether it makes a view, a compiled function still agrees with it."""

import numpy as np
import pytest
from helpers.python_oracle import assert_same_outcome, outcome_of
from numpy.lib.stride_tricks import as_strided

import einloom as el


def parts(z):
    w = z * 2
    return w, w.real, w.T.reshape(2, 3, 4)


@pytest.mark.parametrize(
    "function",
    [
        lambda z: (z.T.reshape(2, 3, 4), z.T.reshape(-1)),
        lambda z: (z[:, ::2].reshape(-1), z[:, ::2].ravel(), z[:, :1].ravel()),
        lambda z: (z.real, z.imag[1:].T, z.real.reshape(3, 8)[1]),
        lambda z: z.real.view(np.int64),
        lambda z: np.einsum("ij->ji", z),
        lambda z: as_strided(z, (3, 2), (16, 32)),
        parts,
    ],
)
def test_strict_mode_returns_numpys_views(function):
    args = (np.arange(24).reshape(4, 6) * (1 + 2j),)
    got, want = (outcome_of(f, args) for f in (el.jit(function, strict=True), function))
    assert_same_outcome(got, want)


@pytest.mark.filterwarnings("ignore:einloom runs")
def test_a_ravel_of_a_column_is_a_copy():
    def clear(x):
        x[:, :1].ravel()[:] = 0
        return x * 2 + 1

    assert (el.jit(clear)(np.ones((4, 3))) == 3).all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_clip_and_the_sign_of_zero(dtype):
    def clips(x, zeros):
        return np.clip(x, 0, 1), x.clip(-1, zeros[0]), np.clip(x, zeros, 1), np.clip(x[0], 0, 1)

    args = np.array([-0.0, 0.0] * 9, dtype), np.zeros(18, dtype)
    for got, want in zip(el.jit(clips, strict=True)(*args), clips(*args), strict=True):
        np.testing.assert_array_equal(np.signbit(got), np.signbit(want))


def test_classes_flags_and_zeros_of_small_calls():
    def calls(x):
        same, _ = np.broadcast_arrays(x, x[:1])
        floats = np.float_power(x, 0.5), np.maximum(x.astype("f2"), 0), same, x.imag
        return np.allclose(x, x), np.array_equal(x, -x), *floats

    args = (np.array([-0.0, -np.inf, 4]),)
    got, want = (outcome_of(f, args) for f in (el.jit(calls, strict=True), calls))
    assert_same_outcome(got, want)
    for ours, theirs in zip(got.result[2:], want.result[2:], strict=True):
        assert ours.flags.writeable == theirs.flags.writeable
        np.testing.assert_array_equal(np.signbit(ours), np.signbit(theirs))
