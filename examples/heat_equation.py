"""Heat spreading through a plate whose edges are held fixed: python examples/heat_equation.py"""

import numpy as np

import einloom as el


@el.jit
def diffuse(u, rate, steps):
    """Explicit steps, which are stable for a rate of up to 1/4."""
    for _ in range(steps):
        neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += rate * (neighbours - 4 * u[1:-1, 1:-1])
    return u


def main(size=256):
    plate = np.zeros((size, size))
    plate[0] = 100
    diffuse(plate, 0.25, 5000)
    print(f"after 5,000 steps the mean temperature is {plate.mean():.3f}")


if __name__ == "__main__":
    main()
