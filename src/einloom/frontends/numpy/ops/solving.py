"""Linear systems, inverses, determinants and Cholesky factors: NumPy's, and `scipy.linalg`'s."""

from types import ModuleType
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import as_dense
from einloom.frontends.numpy.ops.ufuncs import apply
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.ops import factorising, solving
from einloom.ops.solving import Triangle
from einloom.ops.values import Value

_SlogdetResult = type(np.linalg.slogdet(np.eye(0)))
_SINGULAR, _INDEFINITE = "Singular matrix", "Matrix is not positive definite"


def _failure(message: str) -> ir.Failure:
    return current().failure(np.linalg.LinAlgError, message)


def _square(a: Any, name: str, error: type[Exception] = np.linalg.LinAlgError) -> Array:
    array = as_dense(a, name)
    if array.ndim < 2:
        raise error(f"{array.ndim}-dimensional array given. Array must be at least two-dimensional")
    if not current().same_size(*array.extents[-2:]):
        raise error("Last 2 dimensions of the array must be square")
    return array


def _in_double(*arrays: Array) -> tuple[list[Value], ir.DType]:
    """As NumPy computes, and the type that it then rounds to."""
    if halves := [each.dtype for each in arrays if each.value.dtype.is_half]:
        raise current().error(f"array type {halves[0]} is unsupported in linalg")
    result = np.result_type(*[np.result_type(each.dtype, 1.0) for each in arrays])
    double = ir.dtype(np.result_type(result, np.float64))
    return [each.value.cast(double) for each in arrays], ir.dtype(result)


def _columns(a: Array, b: Any) -> Array:
    """A right-hand side as a matrix."""
    given = as_dense(b, "solve")
    columns = given[:, None] if given.ndim == 1 else given
    if columns.ndim < 2 or not current().same_size(columns.extents[-2], a.extents[-1]):
        shapes = map(current().shape_text, (a.extents, given.extents))
        raise current().error("solve: a matrix of shape {} doesn't fit {}".format(*shapes))
    return columns


def _like(solution: Value, b: Any) -> Array:
    """As a vector, if the right-hand side is one."""
    if as_dense(b, "solve").ndim > 1:
        return Array.of(solution)
    return Array.of(Array.of(solution)[..., 0].value)


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Array:
    matrix = _square(a, "solve")
    values, dtype = _in_double(matrix, _columns(matrix, b))
    return _like(solving.solve(current(), values[0], values[1], _failure(_SINGULAR)).cast(dtype), b)


@implements(np.linalg.inv)
def _inv(a: Any) -> Array:
    (value,), dtype = _in_double(_square(a, "inv"))
    return Array.of(solving.inverse(current(), value, _failure(_SINGULAR)).cast(dtype))


@implements(np.linalg.det)
def _det(a: Any) -> Array:
    (value,), dtype = _in_double(_square(a, "det"))
    return Array.of(solving.determinant(current(), value).cast(dtype))


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    (value,), dtype = _in_double(_square(a, "slogdet"))
    sign, size = solving.log_determinant(current(), value)
    return _SlogdetResult(Array.of(sign.cast(dtype)), Array.of(size.cast(dtype.real)))


def _factor(value: Value, lower: bool) -> Value:
    """Of the triangle on the same side."""
    given = Triangle(value, lower)
    source = given if lower else given.adjoint()
    factor = factorising.cholesky(current(), source.matrices, _failure(_INDEFINITE))
    found = Triangle(solving.with_cholesky_derivative(current(), factor, source.matrices), True)
    return (found if lower else found.adjoint()).matrices


@implements(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: bool = False) -> Array:
    (value,), dtype = _in_double(_square(a, "cholesky"))
    return Array.of(_factor(value, not upper).cast(dtype))


# SciPy computes in single precision where it can, and refuses numbers that aren't finite. It may
# overwrite its operands, but need not.


def _as_scipy_takes(check_finite: bool, *arrays: Array) -> list[Value]:
    if not all(each.dtype.kind in "fc" or each.dtype.itemsize > 2 for each in arrays):
        raise table.unsupported("scipy.linalg of narrow integers")
    dtype = ir.dtype(np.result_type(np.float32, *[each.dtype for each in arrays]))
    for array in arrays if check_finite else ():
        is_finite = apply(np.isfinite, array).all().value.at(())
        current().check(is_finite, ValueError, "array must not contain infs or NaNs")
    return [each.value.cast(dtype) for each in arrays]


def _scipy_solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
) -> Array:
    matrix = _square(a, "solve", ValueError)
    left, right = _as_scipy_takes(check_finite, matrix, _columns(matrix, b))
    if assume_a in ("pos", "positive definite"):
        return _like(_by_factor(Triangle(_factor(left, lower), lower), right), b)
    if assume_a not in (None, "gen", "general"):
        raise table.unsupported(f"solve with assume_a={assume_a!r}")
    return _like(solving.solve(current(), left, right, _failure(_SINGULAR)), b)


def _scipy_inv(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    (value,) = _as_scipy_takes(check_finite, _square(a, "inv", ValueError))
    return Array.of(solving.inverse(current(), value, _failure(_SINGULAR)))


def _scipy_det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    (value,) = _as_scipy_takes(check_finite, _square(a, "det", ValueError))
    return Array.of(solving.determinant(current(), value.cast(value.dtype.widest)))


def _scipy_cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    (value,) = _as_scipy_takes(check_finite, _square(a, "cholesky", ValueError))
    return Array.of(_factor(value, bool(lower)))


def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The other triangle keeps what the matrix has there."""
    factor = _scipy_cholesky(a, lower, overwrite_a, check_finite)
    is_lower = table.call(np.tri, factor.shape[-1], dtype=bool)
    return table.call(np.where, is_lower if lower else is_lower.T, factor, a), lower


def _by_factor(factor: Triangle, b: Value) -> Value:
    pair = (factor, factor.adjoint())
    return solving.substitute(current(), pair if factor.is_lower else pair[::-1], b)


def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    matrix, lower = _square(c_and_lower[0], "cho_solve", ValueError), bool(c_and_lower[1])
    left, right = _as_scipy_takes(check_finite, matrix, _columns(matrix, b))
    return _like(_by_factor(Triangle(left, lower), right), b)


def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    trace, matrix = current(), _square(a, "solve_triangular", ValueError)
    left, right = _as_scipy_takes(check_finite, matrix, _columns(matrix, b))
    given = Triangle(left, bool(lower), bool(unit_diagonal))
    forms = dict(zip((0, 1, 2), (given, given.transposed(), given.adjoint()), strict=True))
    if (form := forms.get({"N": 0, "T": 1, "C": 2}.get(trans, trans))) is None:
        raise table.unsupported(f"solve_triangular with trans={trans!r}")
    if not unit_diagonal:
        is_regular = Array.of(solving.diagonal(left)).all().value.at(())
        trace.check(is_regular, np.linalg.LinAlgError, "singular matrix: its diagonal has a zero")
    return _like(solving.substitute(trace, [form], right), b)


def _enter_scipy(linalg: ModuleType) -> None:
    implements(linalg.solve)(_scipy_solve)
    implements(linalg.inv)(_scipy_inv)
    implements(linalg.det)(_scipy_det)
    implements(linalg.cholesky)(_scipy_cholesky)
    implements(linalg.cho_factor)(_cho_factor)
    implements(linalg.cho_solve)(_cho_solve)
    implements(linalg.solve_triangular)(_solve_triangular)


table.DEFERRED["scipy.linalg"] = _enter_scipy
