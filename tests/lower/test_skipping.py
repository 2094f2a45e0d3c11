import numpy as np
import pytest

import einloom as el


def through_a_mask(x, limit):
    y, chosen = x.copy(), x > limit
    y[chosen] = np.log(x[chosen] - limit)
    return y, np.exp(np.sin(x[chosen])).sum()


@pytest.mark.parametrize("limit", [-1.0, 0.5, 0.99, 2.0])
def test_skipped_work_changes_no_result(limit):
    x = np.random.default_rng(0).random(1003)
    results = el.jit(through_a_mask, strict=True)(x, limit)
    for got, want in zip(results, through_a_mask(x, limit), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "skips"),
    [
        (lambda x: np.where(x > 3, np.log(x), x), True),
        (lambda x: np.sum(np.log(x), where=x > 3), True),
        (lambda x: np.where(x > 3, x * x, x), False),
        (lambda x: np.where(np.log(x) > 3, np.log(x), x), False),
    ],
)
def test_only_costly_work_is_skipped(function, skips):
    text = el.build(el.jit(function).trace(np.ones(4096)), target="haswell").source("asm")
    assert ("vtestp" in text or "movmsk" in text or "vptest" in text) == skips
