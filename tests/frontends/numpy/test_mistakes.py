"""A mistake that compiled code would find has NumPy's class, and is an `el.Error` too."""

import logging
import pickle

import numpy as np
import pytest

import einloom as el

log = logging.getLogger(__name__)


def stores(x):
    x[0] = x[1] * 1e3


def reports(x):
    print(f"{x}")
    log.debug("at %s", x)
    return x.sum(3)


def adds(x):
    x += 0.5


@pytest.mark.parametrize(
    "function",
    [lambda x: x.sum(3), lambda x: x + 1000, lambda x: np.bincount(-x), stores, reports, adds],
)
def test_both_classes(function):
    x, jitted = np.ones(4, np.int8), el.jit(function)
    with pytest.raises(Exception) as want:
        function(x)
    for _ in range(2):
        with pytest.raises(want.type) as got:
            jitted(x)
        for error in got.value, pickle.loads(pickle.dumps(got.value)):
            assert isinstance(error, el.ArgumentError)
            assert isinstance(error, want.type)
            assert str(error) == str(want.value)
            assert getattr(error, "axis", None) == getattr(want.value, "axis", None)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x.sum(3), np.exceptions.AxisError),
        (lambda x: x + 1000, OverflowError),
        (stores, OverflowError),
    ],
)
def test_strict_mode_has_numpys_class(function, error):
    with pytest.raises(error) as got:
        el.jit(function, strict=True)(np.ones(4, np.int8))
    assert isinstance(got.value, el.ArgumentError)


@pytest.mark.filterwarnings("ignore:einloom runs")
def test_a_function_that_is_already_split():
    @el.jit
    def product(a, b, at):
        print("multiplying")
        return (a @ b)[at]

    a, at = np.ones((3, 3)), np.arange(3)
    product(a, a, at)
    with pytest.raises(el.ArgumentError, match="mismatch in its core dimension"):
        product(a, np.ones((4, 3)), at)
    with pytest.raises(el.BoundsError, match="out of bounds"):
        product(a, a, at + 1)


@pytest.mark.filterwarnings("ignore:einloom runs")
def test_other_errors_stay_as_they_are():
    def parse(x, text):
        print("parsing")
        if not text:
            raise ValueError("no text")
        return x * int(text)

    for text in "", "one":
        with pytest.raises(ValueError, match=r"no text|literal") as got:
            el.jit(parse)(np.ones(3), text)
        assert got.type is ValueError
