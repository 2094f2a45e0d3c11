"""Linear algebra against NumPy and SciPy: unrolled, in loops, in lanes, and through LAPACK."""

import numpy as np
import pytest
import scipy.linalg
from helpers.numpy_oracle import assert_same

import einloom as el

SHAPES = [
    (0, 0),
    (1, 1),
    (2, 2),
    (4, 4),
    (11, 11),
    (130, 130),
    (70, 3, 3),
    (2, 9, 6, 6),
    (3, 40, 40),
]


def data(*shape, dtype="float64"):
    rng = np.random.default_rng(shape)
    x = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return (x if "complex" in dtype else x.real * (99 if "int" in dtype else 1)).astype(dtype)


def definite(a):
    return a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype) * a.shape[-1]


def check(function, *args):
    assert_same(el.jit(function, strict=True)(*args), function(*args), tolerance=1e5)


def everything(a, b, v, c):
    la = np.linalg
    solutions = la.solve(a, b), la.solve(a, v), la.inv(a)
    return *solutions, la.det(a), la.slogdet(a), la.cholesky(c), la.cholesky(c, upper=True)


def operands(shape, dtype="float64"):
    a, n = data(*shape, dtype=dtype), shape[-1]
    return a, data(*shape[:-1], 13, dtype=dtype), data(n, dtype=dtype), definite(a)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_shapes(shape):
    check(everything, *operands(shape))


@pytest.mark.in_turn
@pytest.mark.parametrize("dtype", ["float32", "int32", "complex64", "complex128"])
@pytest.mark.parametrize("shape", [(9, 2, 2), (34, 34)], ids=str)
def test_dtypes(shape, dtype):
    a, *rest = operands(shape, dtype)
    check(everything, a / (3 if shape[-1] > 9 else 1) if "int" not in dtype else a, *rest)


def test_sizes_that_change():
    f = el.jit(lambda a, b: np.linalg.solve(a, b), strict=True)
    for n in (3, 5, 7, 20, 100, 140):
        a, b = data(n, n), data(2, n, n + 1)
        assert_same(f(a, b), np.linalg.solve(a, b), tolerance=1e6)


def test_a_module_calls_no_library():
    args = operands((40, 40))
    module = el.jit(everything).trace(*args)
    assert "getrf" not in str(module)
    assert_same(el.build(module)(*args)[2], np.linalg.inv(args[0]), tolerance=1e5)


@pytest.mark.parametrize("shape", [(2, 2), (7, 7), (40, 40), (33, 3, 3)], ids=str)
def test_failures(shape):
    a = data(*shape)
    a.reshape(-1, *shape[-2:])[-1, :, 1] = 0
    with pytest.raises(np.linalg.LinAlgError, match=r"^Singular matrix$"):
        el.jit(lambda a: np.linalg.inv(a), strict=True)(a)
    with pytest.raises(np.linalg.LinAlgError, match=r"^Matrix is not positive definite$"):
        el.jit(lambda a: np.linalg.cholesky(a), strict=True)(a)
    check(lambda a: (np.linalg.det(a), np.linalg.slogdet(a)), a)
    with np.errstate(invalid="ignore"):
        check(lambda a: (np.linalg.inv(a), np.linalg.det(a)), a * np.nan)


def test_wrong_shapes():
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        el.jit(lambda a: np.linalg.inv(a))(np.ones((2, 3)))
    with pytest.raises(ValueError, match="solve"):
        el.jit(lambda a, b: np.linalg.solve(a, b))(np.eye(2), np.ones(3))


@pytest.mark.parametrize("n", [3, 130])
@pytest.mark.parametrize(("dtype", "lower"), [("float32", False), ("complex128", True)])
def test_scipy(dtype, n, lower):
    def function(c, b):
        la = scipy.linalg
        factor = la.cho_factor(c, lower)
        triangular = [la.solve_triangular(c, b, trans, lower) for trans in (0, "T", 2)]
        unit = la.solve_triangular(c / 99, b[:, 0], lower=lower, unit_diagonal=True)
        general = la.solve(c, b), la.solve(c, b, lower, assume_a="pos"), la.inv(c)
        general += (la.det(c / n).astype(dtype),)
        return factor[0], la.cho_solve(factor, b), la.cholesky(c, lower), triangular, unit, general

    check(function, definite(data(n, n, dtype=dtype)), data(n, 5, dtype=dtype))


def test_what_scipy_refuses():
    f = el.jit(lambda a, b: scipy.linalg.solve_triangular(a, b), strict=True)
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        f(np.diag([1.0, 0]), np.ones(2))
    with pytest.raises(ValueError, match="infs or NaNs"):
        f(np.eye(2), np.array([1, np.inf]))
