"""Operations on SciPy's arrays and on `np.matrix`, whose classes decide what they mean.

The rows of the table know only plain arrays. Here the operands lose their classes, and the result
gets the one that the library would give it.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from einloom.frontends.numpy import lineage, table
from einloom.frontends.numpy.arrays import Array, binary, is_matrix, is_single, plain
from einloom.frontends.numpy.ops import (  # noqa: F401  (each enters rules)
    layouts,
    numpy_matrix,
    scipy_functions,
    scipy_indexing,
    scipy_methods,
    scipy_operators,
    scipy_storage,
)
from einloom.frontends.numpy.spare_entries import check_conversion

# LIL and DOK do these themselves, and arithmetic with a number. For the rest they become CSR.
_KEEP_LISTS = {"T", "transpose", "copy", "astype", "reshape", "getitem", "conj", "conjugate"}
_SCALING = {"multiply", "dot", "divide", "add", "subtract"}
_KEEP_KEYS = {"add", "negative"}
_KEEP_DIAGONALS = {"add", "subtract", "multiply", "matmul", "dot"}
_TRANSPOSING = {"T", "mT", "transpose"}
_COMBINING = {*_SCALING, "matmul", "maximum", "minimum", "equal", "not_equal"}
_CONVERTS = {*_COMBINING, "sum", "mean", "trace", "astype"}
_COMBINING |= {"less", "less_equal", "greater", "greater_equal"}


def run_by_class(row: table.Row, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    short = name.removesuffix("()").rpartition(".")[2]
    lineage.before(short, args)
    result = _converted(_run(row, name, args, kwargs), short, args)
    _check_converted(short, args, result)
    return lineage.after(short, args, kwargs, result)


def operate_by_class(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """`a` and `b` under the operator that on plain arrays is `ufunc`."""
    lineage.before(name := ufunc.__name__, (a, b))
    result = _converted(_operate(ufunc, a, b), name, (a, b))
    _check_converted(name, (a, b), result)
    return lineage.after(name, (a, b), {}, result)


def _check_converted(operation: str, operands: tuple[Any, ...], result: Any) -> None:
    if operation in _CONVERTS and type(result) is Array:
        for each in filter(_is_sparse, operands):
            if each.kind and each.dtype != result.dtype:
                check_conversion(each, result.dtype)


def _converted(result: Any, operation: str, operands: tuple[Any, ...]) -> Any:
    if type(result) is not Array or not result.kind or any(result is x for x in operands):
        return result
    if result.kind in ("lil", "dok"):
        scales = operation in _SCALING and any(map(is_single, operands))
        if scales or operation in _KEEP_LISTS or (result.kind == "dok" and operation in _KEEP_KEYS):
            return result
        result = result.in_class("csr", result.legacy)
    kind = _format_after(operation, result, operands)
    return result if kind == result.kind else result.in_class(kind, result.legacy)


def _format_after(operation: str, result: Array, operands: tuple[Any, ...]) -> str:
    """SciPy's, which isn't always that of the first operand."""
    if operation in _TRANSPOSING and result.ndim == 2:
        return {"csr": "csc", "csc": "csr"}.get(result.kind, result.kind)
    if len(operands) != 2 or operation not in _COMBINING:
        return result.kind
    if operation in _KEEP_DIAGONALS and all(_is_sparse(x) and x.kind == "dia" for x in operands):
        return "dia"
    if all(map(_is_sparse, operands)) or operation not in _SCALING:
        return "csr" if result.kind == "coo" and result.ndim <= 2 else result.kind
    is_scaled = operation in ("multiply", "divide") and not any(map(is_single, operands))
    return "coo" if is_scaled and result.kind != "dia" else result.kind


def _run(row: table.Row, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def plainly(*args: Any, **kwargs: Any) -> Any:
        return table.run(row, name, *map(plain, args), **{k: plain(v) for k, v in kwargs.items()})

    keywords = dict(kwargs)
    out = None if row in table.WRITERS else keywords.pop("out", None)
    result = _by_scipy(scipy_methods.RULES.get(name), args, keywords)
    if result is not NotImplemented:
        return result if out is None else result.copy_into(out, name)
    if numpy_matrix.takes_part(args) and kwargs.get("out") is None:
        return numpy_matrix.run(plainly, row, name, args, kwargs)
    return _in_class_of(plainly(*args, **kwargs), (*args, *kwargs.values()))


def _operate(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    result = _by_scipy(partial(scipy_operators.operate, ufunc), (a, b), {})
    if result is not NotImplemented:
        return result
    if (is_matrix(a) or is_matrix(b)) and not any(map(_is_sparse, (a, b))):
        return numpy_matrix.operate(ufunc, a, b)
    return _in_class_of(binary(ufunc, plain(a), plain(b)), (a, b))


def _is_sparse(x: object) -> bool:
    return type(x) is Array and x.is_sparse


def _by_scipy(
    rule: Callable[..., Any] | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """SciPy's result, or NotImplemented where it has none."""
    sparse = list(filter(_is_sparse, args))
    if rule is None or not sparse or not all(each.kind for each in sparse):
        return NotImplemented
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        return NotImplemented
    return _in_class_of(rule(*args, **kwargs), args)


def _in_class_of(result: Any, operands: tuple[Any, ...]) -> Any:
    if type(result) in (list, tuple):
        return type(result)(_in_class_of(item, operands) for item in result)
    if type(result) is not Array or result.has_own_rules:
        return result
    flat = [x for each in operands for x in (each if type(each) in (list, tuple) else [each])]
    for operand in flat:
        if type(operand) is Array and operand.has_own_rules and result.is_same_view(operand):
            return operand
    classed = result.like(*flat)
    if classed.kind == "dia" and classed.buffer.param is None:
        # DIA can't tell a zero from its padding, so none survives a conversion.
        return scipy_operators.without_zeros(classed, classed).like(classed)
    return classed
