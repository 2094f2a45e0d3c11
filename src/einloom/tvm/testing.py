"""`tvm.testing`: the comparison that tutorials end with."""

from typing import Any

import numpy as np


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    np.testing.assert_equal(np.shape(actual), np.shape(desired))
    np.testing.assert_allclose(actual, desired, rtol, atol)
