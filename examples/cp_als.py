"""A sparse tensor as a sum of outer products: python examples/cp_als.py [TENSOR.tns]"""

import string
import sys

import numpy as np

import einloom as el


def mttkrp(X, factors, mode):
    """X times every factor but one, such as "abc,bR,cR->aR". No Khatri-Rao product is built."""
    axes = string.ascii_lowercase[: len(factors)]
    others = [n for n in range(len(factors)) if n != mode]
    spec = ",".join([axes, *[f"{axes[n]}R" for n in others]]) + f"->{axes[mode]}R"
    return el.einsum(spec, X, *[factors[n] for n in others])


def cp_als(X, rank, sweeps=30):
    """A factor for each mode, by alternating least squares, and the fit: 1 is exact."""
    rng = np.random.default_rng(0)
    factors = [rng.random((size, rank)) for size in X.shape]
    for _ in range(sweeps):
        for mode in range(len(factors)):
            gram = np.prod([F.T @ F for n, F in enumerate(factors) if n != mode], axis=0)
            product = mttkrp(X, factors, mode)
            factors[mode] = product @ np.linalg.pinv(gram)
    # |X - model|^2 = |X|^2 - 2 <X, model> + |model|^2, so the model is never written out.
    last, squared = factors[-1], el.jit(lambda X: (X * X).sum())(X)
    error = squared - 2 * (product * last).sum() + (gram * (last.T @ last)).sum()
    return factors, 1 - np.sqrt(max(error, 0) / squared)


def planted_tensor(shape=(60, 50, 40), rank=8):
    rng = np.random.default_rng(1)
    factors = [rng.random((size, rank)) * (rng.random((size, rank)) < 0.2) for size in shape]
    return el.convert(el.einsum("ir,jr,kr->ijk", *factors), "csf")


def main(path=None):
    X = el.read_tensor(path, "csf") if path else planted_tensor()
    if len(X.shape) < 2 or X.dtype.kind == "c":
        sys.exit(f"this needs a real tensor of two or more modes, not {X}")
    print(f"{X}\nrank 8 fit: {cp_als(X, 8)[1]:.4f}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:2])
    except el.Error as error:
        sys.exit(str(error))
