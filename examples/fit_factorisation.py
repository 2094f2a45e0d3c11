"""Fits a low-rank product to the stored entries of a matrix, with SciPy's optimiser.

python examples/fit_factorisation.py [MATRIX.mtx] [--plot LOSS.png]
"""

import numpy as np
import scipy.sparse as sp
from training import minimised, run

import einloom as el

RANK = 4


def loss(factors, S):
    """The product is only computed where `S` has an entry."""
    U, V = np.split(factors.reshape(-1, RANK), [S.shape[0]])
    errors = el.stored(S) * (U @ V.T) - S
    return (errors * errors).sum()


def main(path=None):
    rng = np.random.default_rng(0)
    if path:
        S = sp.csr_array(el.read_tensor(path), dtype=float)
    else:
        S = sp.csr_array(sp.random_array((400, 300), density=0.1, rng=0) != 0)
        S = sp.csr_array(S * (rng.random((400, RANK)) @ rng.random((RANK, 300))))
    return minimised(el.value_and_grad(loss), rng.random(sum(S.shape) * RANK), S)


if __name__ == "__main__":
    run(main, __doc__)
