"""A GPU for tests: a simulator of its threads, behind a mock of its driver and of CuPy."""

import numpy as np
import scipy.sparse as sp


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def sparse(rows, columns, density=0.2):
    return sp.random_array((rows, columns), density=density, format="csr", dtype="f", rng=rows)


def assert_close(got, wanted, tolerance=1e-4):
    got, wanted = (x.toarray() if sp.issparse(x) else np.asarray(x) for x in (got, wanted))
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


def both_ways(gpu, run, *args):
    """The results with the threads running forwards, and backwards."""
    for gpu.backwards in (False, True):
        gpu.launches.clear()
        yield run(*args)
