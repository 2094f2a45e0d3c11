"""einloom's door for C, as the mark for the same loops when they come as Python."""

import numpy as np

import einloom as el

_PRODUCT = """
void product(int n, int m, int p, float A[restrict n][m], float B[restrict m][p],
             float C[restrict n][p]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < p; j++)
      for (int k = 0; k < m; k++) C[i][j] += A[i][k] * B[k][j];
}"""


def decorate(function):
    compiled = el.build(el.parse(_PRODUCT, "c")[function.__name__])

    def product(A, B):
        C = np.zeros((len(A), B.shape[1]), A.dtype)
        compiled(*A.shape, B.shape[1], A, B, C)
        return C

    return product
