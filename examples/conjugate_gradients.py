"""Solves A x = b for a positive definite A: python examples/conjugate_gradients.py [A.mtx]"""

import sys

import numpy as np
import scipy.sparse as sp

import einloom as el


@el.jit
def solve(A, b, tolerance=1e-10):
    """The solution and the number of steps that it took, with A's diagonal as preconditioner."""
    diagonal = A.diagonal().real
    if A.shape != (len(b), len(b)) or not (diagonal > 0).all():
        raise ValueError("the matrix must be square and positive definite")
    x, residual, direction = np.zeros_like(b), b.copy(), b / diagonal
    size = start = np.vdot(residual, direction).real
    for steps in range(10 * len(b) + 1):
        if abs(size) <= tolerance**2 * start:
            return x, steps
        image = A @ direction
        length = size / np.vdot(direction, image).real
        x += length * direction
        residual -= length * image
        scaled = residual / diagonal
        size, before = np.vdot(residual, scaled).real, size
        direction = scaled + size / before * direction
    raise ValueError("no convergence: is the matrix symmetric and positive definite?")


def main(path=None):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(200, 200))
    A = sp.csr_array(el.read_tensor(path) if path else sp.kronsum(line, line))
    b = A @ np.ones(A.shape[1])
    x, steps = solve(A, b)
    print(f"{steps} steps, relative residual {np.linalg.norm(A @ x - b) / np.linalg.norm(b):.1e}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:2])
    except (el.Error, ValueError) as error:
        sys.exit(str(error))
