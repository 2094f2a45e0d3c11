"""Sparse nests that pick the same dense rows run in one loop."""

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom import ir
from einloom.backends.cpu.recipes import autoschedule

RNG = np.random.default_rng(0)
S = sp.random_array((50, 3000), density=0.01, format="csr", rng=0)
U, V = RNG.standard_normal((50, 24)), RNG.standard_normal((3000, 24))


@el.jit
def steps(S, U, V):
    scores = S * (U @ V.T)
    return scores.T @ U, scores.sum(), scores @ V


def test_rows_are_fetched_once_though_other_work_lies_between():
    (func,) = autoschedule(steps.trace(S, U, V), target="haswell").mod.values()
    assert sum(func.params[2] in ir.used_tensors((root,)) for root in func.loops) == 1


@pytest.mark.parametrize("is_sorted", [True, False])
def test_results(is_sorted):
    given = S if is_sorted else sp.csr_array((S.data, S.indices[::-1], S.indptr), S.shape)
    scores = given.toarray() * (U @ V.T)
    for got, want in zip(steps(given, U, V), (scores.T @ U, scores.sum(), scores @ V), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-11)


def test_a_bad_coordinate_is_refused():
    damaged = S.copy()
    damaged.indices[-1] = 1 << 30
    with pytest.raises(el.Error, match="S"):
        steps(damaged, U, V)
