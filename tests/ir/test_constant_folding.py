"""Folding small ops gives what the interpreter does."""

import numpy as np
import pytest

import einloom as el
from einloom.ir.constant_folding import fold_ops

X, AT = np.array([[3.0, -1, np.nan], [0.5, 2, 2]]), np.array([2, 0, 2])


def scattered(x, at):
    totals = x[1].copy()
    np.add.at(totals, at, x[1])
    return totals


@pytest.mark.parametrize(
    "function",
    [
        lambda x, at: np.where(x > 1, x, -x).astype(np.float32),
        lambda x, at: np.cumsum(x, 1),
        lambda x, at: np.argmax(x, 1),
        lambda x, at: x[1] @ x[1],
        lambda x, at: x[:, at],
        lambda x, at: np.pad(at, 2) // 2,
        lambda x, at: np.concatenate([at, at[::-1]]).max(),
        scattered,
    ],
)
def test_ops_fold_to_the_interpreters_values(function):
    module = el.jit(function).trace(X, AT)
    func, want = module["main"], el.interpret(module)(X, AT)
    got = fold_ops(func.body.ops, dict(zip(func.params, (X, AT), strict=True)))[func.results[0]]
    np.testing.assert_array_equal(got, want, strict=True)


def test_an_index_out_of_range_fails():
    func = el.jit(lambda x, at: x[:, at]).trace(X, AT)["main"]
    with pytest.raises(el.BoundsError):
        fold_ops(func.body.ops, dict(zip(func.params, (X, AT + 1), strict=True)))
