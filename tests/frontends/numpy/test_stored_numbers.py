"""A number that is assigned to an array of integers must fit, wherever NumPy says so."""

import numpy as np
import pytest

import einloom as el


def python_float(out, x):
    for i in range(len(x)):
        out[i] = float(x[i])


def numpy_scalar(out, x):
    for i in range(len(x)):
        out[i] = x[i]


def whole_slice(out, x):
    out[:] = x[1]


def by_indices(out, x):
    out[np.arange(2)] = float(x[1])


@pytest.mark.parametrize("function", [python_float, numpy_scalar, whole_slice, by_indices])
@pytest.mark.parametrize(
    ("dtype", "largest", "too_large"),
    [
        ("int32", 2**31 - 0.5, 2.0**31),
        ("int8", -128.9, -129.0),
        ("int64", -(2.0**63), 2.0**63),
        ("int16", 7.9, np.nan),
        ("int32", 2**31 - 1, 2**31),
    ],
)
def test_a_number_must_fit(function, dtype, largest, too_large):
    jitted = el.jit(function, strict=True)
    got, want = np.zeros((2, 3), dtype)
    jitted(got, np.array([1, largest, 2]))
    function(want, np.array([1, largest, 2]))
    np.testing.assert_array_equal(got, want)
    with pytest.raises((OverflowError, ValueError)):
        function(want, np.array([1, too_large, 2]))
    with pytest.raises(el.ArgumentError, match=f"doesn't fit {dtype}"):
        jitted(got, np.array([1, too_large, 2]))
