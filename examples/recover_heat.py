"""Finds how a plate's heat began from how it ends, by the gradient of a time loop.

python examples/recover_heat.py [FINAL.npy] [--plot LOSS.png]
"""

import numpy as np
import scipy.sparse as sp
from training import minimised, run

import einloom as el


def diffused(start, steps=40):
    u = start.copy()
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1])
    return u


def loss(start, final):
    return ((diffused(start.reshape(final.shape)) - final) ** 2).sum()


def main(path=None):
    if path:
        final = el.read_tensor(path)
        final = np.asarray(final.toarray() if sp.issparse(final) else final, float)
    else:
        y, x = np.ogrid[-1:1:64j, -1:1:64j]
        final = diffused(np.exp(-40 * ((x - 0.3) ** 2 + y**2)))
    return minimised(el.value_and_grad(loss), np.zeros(final.size), final)


if __name__ == "__main__":
    run(main, __doc__)
