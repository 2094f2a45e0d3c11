"""What the code generator tells LLVM."""

import numpy as np

import einloom as el

DISTANCES = """
void distances(int n, int m, const double x[restrict n][m], double d[restrict n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++)
      for (int p = 0; p < m; p++) d[i][j] += (x[i][p] - x[j][p]) * (x[i][p] - x[j][p]);
}"""


def test_the_loop_around_a_register_tile_is_not_unrolled_again():
    built = el.build(el.parse(DISTANCES, "c"))
    assert "llvm.loop.disable_nonforced" in built.source("llvm")
    x, d = np.random.default_rng(0).random((19, 37)), np.zeros((19, 19))
    built(19, 37, x, d)
    np.testing.assert_allclose(d, ((x[:, None] - x) ** 2).sum(2))
