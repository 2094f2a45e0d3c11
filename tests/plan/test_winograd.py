import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import einloom as el


def convolve(x, w):
    return np.einsum("chwij,ocij->ohw", sliding_window_view(x, (3, 3), (1, 2)), w, optimize=True)


def channels_last(x, w):
    windows = sliding_window_view(x, (3, 3), (1, 2))
    return np.maximum(np.einsum("ijco,nhwcij->nhwo", w, windows, optimize=True), 0)


JITTED = el.jit(convolve, strict=True)


def operands():
    rng = np.random.default_rng(0)
    return rng.standard_normal((64, 55, 54), "f4"), rng.standard_normal((64, 64, 3, 3), "f4")


def assert_within_the_bound_of_a_plain_sum(x, w):
    exact, terms = convolve(x.astype(float), w), convolve(abs(x).astype(float), abs(w))
    assert (abs(JITTED(x, w) - exact) <= 64 * 2.0**-24 * terms).all()


def test_only_large_float_convolutions_are_transformed():
    x, w = operands()
    assert "finished" in str(JITTED.explain(x, w))
    assert "finished" not in str(el.jit(convolve, strict_fp=True).explain(x, w))
    assert "finished" not in str(el.jit(convolve).explain(x.astype("i4"), w.astype("i4")))
    assert "finished" not in str(el.jit(convolve).explain(x[:, :9], w))


def test_ordinary_data_takes_the_quick_form():
    x, w = operands()
    x[:, 7:19] = 0
    assert_within_the_bound_of_a_plain_sum(x, w)
    quick = JITTED(x, w)
    x[0, -1, -1] = np.nan  # which only the last results see
    assert not np.array_equal(JITTED(x, w)[:, :-1], quick[:, :-1])


@pytest.mark.parametrize("kind", ["spike", "bright row", "masked", "identity", "tiny", "huge"])
def test_nothing_cancels(kind):
    x, w = operands()
    if kind == "spike":
        x[3, 20, 20], w[:, 3, 1] = 1e9, 1e-9
    elif kind in ("tiny", "huge"):
        x *= np.float32(1e-30 if kind == "tiny" else 5e37)
        w *= np.float32(1 if kind == "tiny" else 1e-3)
        x[3, 20, 20], w[:, 3, 1] = x[3, 20, 20] * (1e6 if kind == "tiny" else 1), 0
    else:
        x[:, 20] *= 1e9
    if kind == "masked":
        w[:, :, 2] = 0
    elif kind == "identity":
        w *= 1e-12
        w[:, :, 1, 1] += np.eye(64)
    assert_within_the_bound_of_a_plain_sum(x, w)


def test_whole_numbers_stay_exact():
    rng = np.random.default_rng(0)
    x, w = rng.integers(200, 256, (64, 55, 54)), rng.integers(100, 128, (64, 64, 3, 3))
    w[:, :, 2] -= 20
    got = JITTED(x.astype("f4"), w.astype("f4"))
    np.testing.assert_array_equal(got, convolve(x.astype(float), w.astype(float)))


def test_infinities_reach_only_their_own_sums():
    x, w = map(abs, operands())
    x[5, 10:12, 10] = np.inf
    np.testing.assert_allclose(JITTED(x, w), convolve(x, w), 1e-5)


def test_channels_last_and_other_sizes():
    jitted, rng = el.jit(channels_last, strict=True), np.random.default_rng(0)
    w = rng.normal(size=(3, 3, 65, 66))
    for batch, rows in (3, 35), (2, 50), (1, 3), (0, 6):
        x = rng.normal(size=(batch, rows, 30, 65))
        np.testing.assert_allclose(jitted(x, w), channels_last(x, w), atol=1e-11)
