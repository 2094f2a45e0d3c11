"""Windows over each channel alone, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import einloom as el


def windows(x):
    return sliding_window_view(x, (3, 3), axis=(0, 1))


KERNELS = {
    "depthwise": lambda x, w: np.maximum((windows(x) * w).sum((3, 4), x.dtype), 0),
    "strided maximum": lambda x, w: windows(x)[::2, ::2].max((3, 4)) + w[:, 0, 0],
}


@pytest.mark.parametrize(("name", "dtype"), list(zip(KERNELS, ["float32", "int16"], strict=True)))
def test_sizes_at_the_edges_of_tiles(name, dtype):
    rng, compiled = np.random.default_rng(0), el.jit(KERNELS[name])
    for height, width, channels in [(9, 20, 40), (5, 5, 7), (6, 13, 33)]:
        x = rng.integers(-9, 10, (height, width, channels)).astype(dtype)
        w = rng.integers(-9, 10, (channels, 3, 3)).astype(dtype)
        np.testing.assert_array_equal(compiled(x, w), KERNELS[name](x, w), strict=True)
