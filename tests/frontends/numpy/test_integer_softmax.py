import numpy as np
import pytest
import scipy.special

import einloom as el


@pytest.mark.parametrize("function", [scipy.special.softmax, scipy.special.log_softmax])
@pytest.mark.parametrize(("dtype", "axis"), [("uint8", None), ("int8", 1), ("int64", 0)])
def test_integers_wrap_as_in_scipy(function, dtype, axis):
    x = np.array([[3, 9, 7], [-100, 100, 99]]).astype(dtype)
    with np.errstate(all="ignore"):
        want = function(x, axis)
    got = el.jit(lambda x: function(x, axis), strict=True)(x)
    np.testing.assert_allclose(got, want, rtol=4 * np.finfo(want.dtype).eps, strict=True)
