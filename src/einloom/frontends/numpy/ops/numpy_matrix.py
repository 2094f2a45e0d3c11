"""`np.matrix`, the dense result of SciPy's `*_matrix` classes. It always has two axes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, binary, is_matrix, is_single, plain
from einloom.frontends.numpy.operands import as_array, as_axes
from einloom.frontends.numpy.ops.ufuncs import ELEMENTWISE
from einloom.frontends.numpy.trace import refusal

# Calls by what they make of a matrix. A name with a dot is only the method or only the function.
_REDUCTIONS = "sum prod mean std var max min amax amin any all argmax argmin"
_GIVE_MATRICES = """T transpose swapaxes reshape flatten squeeze .ravel .copy .diagonal .trace
    matmul dot matrix_power cumsum cumprod diff concatenate hstack vstack column_stack asanyarray
    zeros_like ones_like empty_like full_like"""
_GIVE_ARRAYS = """asarray array ascontiguousarray asfortranarray numpy.copy numpy.ravel diag
    numpy.diagonal numpy.trace where einsum outer tensordot norm shape ndim size itemsize nbytes
    allclose array_equal iscomplexobj isrealobj isscalar result_type setitem fill copyto A A1
    fill_diagonal getA getA1 sinc stored softmax"""


def as_matrix(result: Any, is_column: bool = False) -> Any:
    """A vector becomes a row, or else a column. What isn't a dense array stays as it is."""
    if type(result) is not Array or result.is_sparse or result.ndim > 2:
        return result
    while result.ndim < 2:
        result = plain(result)[..., None] if is_column else plain(result)[None]
    return result.in_class("", True)


def takes_part(args: tuple[Any, ...]) -> bool:
    return any(is_matrix(x) for arg in args for x in (arg if type(arg) in (list, tuple) else [arg]))


def _is_among(names: str, name: str) -> bool:
    whole = name.removesuffix("()")
    return not {whole, whole.rpartition(".")[2]}.isdisjoint(names.split())


def run(
    plainly: Callable[..., Any],
    row: table.Row,
    name: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """`plainly` makes the call on plain arrays."""
    if row is table.FUNCTIONS[operator.getitem]:
        return indexed(plainly(*args), args[1]) if is_matrix(args[0]) else plainly(*args)
    if _is_among(_GIVE_ARRAYS, name):
        return plainly(*args, **kwargs)
    if _is_among(_REDUCTIONS, name) and is_matrix(args[0]):
        axis = args[1] if len(args) > 1 else kwargs.get("axis")
        return reduced(plainly(*args, **kwargs), axis)
    if row in ELEMENTWISE or _is_among(_GIVE_MATRICES, name):
        result = plainly(*args, **kwargs)
        return tuple(map(as_matrix, result)) if type(result) is tuple else as_matrix(result)
    if _is_among("count_nonzero", name) and len(args) == 1 and not kwargs:
        return plainly(*args)
    raise refusal(
        f"{name} of an np.matrix can't be compiled\n"
        "  make it an array with np.asarray, or pass SciPy's arrays instead of its matrices"
    )


def reduced(result: Array, axis: Any) -> Any:
    """The result of a reduction along `axis`, which a matrix keeps."""
    return as_matrix(result, as_axes(axis, 2) == (1,)) if result.ndim else result


def takes_a_column(key: Any) -> bool:
    is_pair = type(key) is tuple and len(key) > 1
    return is_pair and key[1] is not ... and is_single(key[1])


def indexed(result: Any, key: Any) -> Any:
    if type(result) is Array and not result.ndim:
        return result
    return as_matrix(result, takes_a_column(key))


def operate(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    if ufunc is np.power and is_matrix(a):
        return as_matrix(table.call(np.linalg.matrix_power, plain(a), b))
    if ufunc is np.multiply and not (is_single(a) or is_single(b)):
        right = as_array(plain(b))
        return as_matrix(table.call(np.dot, plain(a), right[None] if right.ndim == 1 else right))
    return as_matrix(binary(ufunc, plain(a), plain(b)))


def _as_array(matrix: Array) -> Array:
    if matrix.is_sparse:
        raise table.unsupported(".A of a sparse array")
    return matrix


table.implements(attribute="A", method="getA")(_as_array)
table.implements(attribute="A1", method="getA1")(lambda matrix: _as_array(matrix).ravel())
