"""The gamma and error functions and their relatives, against SciPy, on both sides of each seam."""

import numpy as np
import pytest
import scipy.special

import einloom as el

pytestmark = pytest.mark.filterwarnings("ignore")

RNG = np.random.default_rng(0)
ODD = [0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, -1e-310, 1e308, -1e300, -1.7e308]
MAGNITUDES = 10 ** RNG.uniform(-300, 300, 2000)
REALS = np.r_[ODD, np.arange(-180, 180, 0.5), RNG.uniform(-12, 12, 9000), MAGNITUDES, -MAGNITUDES]
SHARES = np.r_[ODD, 1, -1, 2, RNG.uniform(-1, 2, 9000), MAGNITUDES, 1 - 2.0 ** -np.arange(54)]


def agrees(name, *args, relative, absolute=0.0):
    function = getattr(scipy.special, name)
    got = el.jit(lambda *args: function(*args))(*args)
    np.testing.assert_allclose(got, function(*args), rtol=relative, atol=absolute + 1e-307)


@pytest.mark.parametrize("name", ["gamma", "entr", "exprel"])
def test_on_all_reals(name):
    agrees(name, REALS, relative=5e-15)


@pytest.mark.parametrize("name", ["gammaln", "digamma"])
def test_those_with_zeros(name):
    normal = REALS[~(abs(REALS) < 1e-308) | (REALS == 0)]  # SciPy's gammaln overflows on the rest
    agrees(name, normal[~(normal < 0)], relative=3e-15, absolute=4e-16)
    agrees(name, normal[normal < 0], relative=1e-12, absolute=1e-14)


@pytest.mark.parametrize("name", ["erfcx", "log_ndtr"])
def test_tails(name):
    agrees(name, REALS, relative=2e-13)  # SciPy's own rounding of a square is magnified


def test_the_normal_tail_in_float32():
    agrees("ndtr", np.linspace(-12, 3, 999, dtype="f"), relative=1e-6)


@pytest.mark.parametrize("name", ["erfinv", "erfcinv", "ndtri"])
def test_inverses(name):
    agrees(name, SHARES[SHARES != 5e-324], relative=2e-15)


def test_small_factorials_are_exact():
    agrees("gamma", np.arange(1.0, 10), relative=0)
    agrees("gammaln", np.array([1.0, 2]), relative=0)


def test_betaln():
    some = np.r_[np.arange(-6, 14, 0.5), RNG.uniform(0, 150, 60), 1e-9]
    agrees("betaln", some[:, None], some, relative=1e-12, absolute=1e-13)
    agrees("betaln", some[some > 0], 1e15, relative=1e-14, absolute=1e-13)


@pytest.mark.parametrize("name", ["rel_entr", "xlog1py"])
def test_of_two(name):
    some = np.r_[ODD, RNG.uniform(-1, 3, 60)]
    agrees(name, some[:, None], some, relative=2e-15)
