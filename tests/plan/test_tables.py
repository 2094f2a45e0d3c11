import numpy as np
import pytest

import einloom as el


def vandermonde(x, t):
    return x @ t[:, None] ** np.arange(4.0)


def fourier(x, t):
    return np.exp(-2j * np.pi * np.outer(t, np.arange(len(t)))) @ x.T


def scaled(x, t):
    return x @ (t[:, None] * t)


@pytest.mark.parametrize("function", [vandermonde, fourier, scaled])
def test_only_a_costly_formula_is_stored(function):
    rng, jitted = np.random.default_rng(0), el.jit(function, strict=True)
    args = rng.random((30, 40)), rng.random(40)
    np.testing.assert_allclose(jitted(*args), function(*args), rtol=1e-10)
    assert ("table (dense" in str(jitted.explain(*args))) == (function is not scaled)
