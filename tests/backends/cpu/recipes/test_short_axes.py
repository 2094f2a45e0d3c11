"""Short last axes and small strides, whose vectors have gaps, next to pages that can't be read."""

import numpy as np
import pytest
import scipy.sparse as sp
from fuzz.guards import Guards

import einloom as el
from einloom.backends.cpu import target

PROGRAMS = {
    "last column": lambda x: x[:, -1] + x[:, 0],
    "row sums": lambda x: x.sum(1),
    "centred rows": lambda x: x - x.max(1, keepdims=True),
    "reversed columns": lambda x: np.stack(list(x.T[::-1]), -1),
    "complex squares": lambda x: (x[:, 0] + 1j * x[:, 1]) ** 2,
}


@pytest.fixture(autouse=True)
def without_cheap_masks(monkeypatch):
    if not target.host().lacks(target.resolve("haswell")):
        monkeypatch.setenv("EINLOOM_TARGET", "haswell")


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(
    ("width", "dtype"), [(2, "f4"), (3, "f8"), (3, "u1"), (4, "i2"), (7, "f4")]
)
def test_nothing_past_the_last_element_is_touched(name, width, dtype):
    x = np.random.default_rng(width).integers(0, 9, (96, width)).astype(dtype)
    want, guards = PROGRAMS[name](x), Guards(at_end=True)
    out = guards(np.zeros_like(want))
    el.jit(PROGRAMS[name])(guards(x), out=out)
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize("step", [2, 3, 4])
def test_a_strided_assignment_leaves_its_gaps(step):
    def spread(y, x):
        y[::step] = x

    x, y = np.arange(64.0), np.full(63 * step + 1, -1.0)
    got = Guards(at_end=True)(y)
    el.jit(spread)(got, x)
    spread(y, x)
    np.testing.assert_array_equal(got, y)


def test_long_rows_of_every_remainder():
    rng = np.random.default_rng(0)
    S = sp.csr_array(np.tri(90, 160, 60) * rng.integers(1, 5, (90, 160)))
    x = rng.integers(-3, 4, 160).astype(float)
    np.testing.assert_array_equal(el.jit(lambda S, x: S @ x)(Guards(at_end=True)(S), x), S @ x)


def test_an_intersection_with_a_row_too_long_for_its_table_to_number():
    n = 70_000
    rows = np.r_[np.zeros(n - 1, int), np.arange(1, n - 1)]
    columns = np.r_[np.arange(1, n), np.arange(2, n)]
    U = sp.csr_array((np.ones(len(rows)), (rows, columns)), (n, n))
    assert el.jit(lambda U: (U * (U @ U)).sum())(U) == n - 2
