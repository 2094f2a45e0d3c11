"""Lloyd's algorithm for k-means: python examples/k_means.py"""

import numpy as np

import einloom as el


@el.jit
def k_means(points, centres, most_steps=100):
    for _ in range(most_steps):
        labels = ((points[:, None] - centres) ** 2).sum(axis=-1).argmin(axis=1)
        counts = np.bincount(labels, minlength=len(centres))[:, None]
        sums = np.zeros_like(centres)
        np.add.at(sums, labels, points)
        # A centre that no point is nearest to stays where it is.
        moved = np.where(counts > 0, sums / np.maximum(counts, 1), centres)
        if np.allclose(moved, centres):
            break
        centres = moved
    return moved, labels


def main():
    rng = np.random.default_rng(0)
    means = 4 * rng.standard_normal((8, 16))
    points = means[np.arange(100_000) % 8] + rng.standard_normal((100_000, 16))
    centres, labels = k_means(points, points[:8])
    print(f"cluster sizes {np.bincount(labels)}, furthest off {abs(centres - means).max():.3f}")


if __name__ == "__main__":
    main()
