"""Gravity between every pair of bodies, by leapfrog steps: python examples/n_body.py"""

import numpy as np

import einloom as el

SOFTENING = 0.1


def separations(positions):
    offsets = positions - positions[:, None]
    return offsets, np.sqrt((offsets**2).sum(axis=-1) + SOFTENING**2)


@el.jit
def advance(positions, velocities, masses, dt, steps):
    """Moves the bodies, in place."""
    for _ in range(steps):
        positions += velocities * dt / 2
        offsets, distances = separations(positions)
        velocities += np.einsum("ijk,ij->ik", offsets, masses / distances**3) * dt
        positions += velocities * dt / 2


def energy(positions, velocities, masses):
    potential = np.triu(np.outer(masses, masses) / separations(positions)[1], 1).sum()
    return masses @ (velocities**2).sum(axis=1) / 2 - potential


def main(bodies=1000, steps=100):
    positions, velocities = np.random.default_rng(0).standard_normal((2, bodies, 3))
    masses = np.full(bodies, 5 / bodies)
    before = energy(positions, velocities, masses)
    advance(positions, velocities, masses, 0.01, steps)
    print(
        f"energy {before:.5f} at the start, {energy(positions, velocities, masses):.5f} at the end"
    )


if __name__ == "__main__":
    main()
