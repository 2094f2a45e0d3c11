"""Calls in the manner of C, where an array of any shape stands for a pointer to its elements."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from einloom.calling.binding import take_dense, take_scalar
from einloom.calling.overlap import check_overlap
from einloom.calling.signature import Signature
from einloom.ir import ArgumentError, Error, Func, Tensor, Var
from einloom.ir.constant_folding import evaluate
from einloom.storage.layout import Array

Run = Callable[[Func, Sequence[Any]], Any]
Flatly = Callable[[Sequence[Any]], Any]


def call_with_pointers(
    signature: Signature, args: Sequence[Any], run: Run, flatly: Flatly = lambda _: NotImplemented
) -> Any:
    """Gives `run` the function or its fallback, with arguments that fit it exactly.

    `flatly` is first offered a call that breaks the assumptions, unless its arrays overlap.
    """
    func = signature.func
    assert func.fallback is not None
    nulls = tuple(args[at] is None for at in func.fallback.nullable)
    func, original = (
        replace(form, constants=nulls + form.constants[len(nulls) :]) if any(nulls) else form
        for form in (func, func.fallback.func)
    )
    written = [at for at in signature.updated_positions if args[at] is not None]
    try:
        flat = [
            take_scalar(param, arg) if isinstance(param, Var) else _flat(param, arg, at in written)
            for at, (param, arg) in enumerate(zip(original.arguments, args, strict=True))
        ]
        pairs = zip(func.arguments, args, strict=True)
        arrays = [np.asarray(arg) if isinstance(param, Tensor) else None for param, arg in pairs]
        overlaps = check_overlap(signature, arrays)
    except ArgumentError as error:
        raise ArgumentError(f"{func.name}: {error.message}", func.location) from None

    if not overlaps and (shaped := _shaped(func, flat)) is not None:
        result = run(func, shaped)
        for at in written:
            if shaped[at].size > flat[at].size:
                flat[at][:] = shaped[at].reshape(-1)[: flat[at].size]
    elif overlaps or any(nulls) or (result := flatly(_plain(flat))) is NotImplemented:
        result = _run_as_written(original, flat, written, run)
    for at in written:
        if not np.may_share_memory(flat[at], given := np.asarray(args[at])):
            given[...] = flat[at].reshape(given.shape)
    return result


def _plain(args: list[Any]) -> list[Any]:
    return [arg.item() if isinstance(arg, np.generic) else arg for arg in args]


def _flat(param: Tensor, arg: Any, written: bool) -> Array:
    """The argument's elements in C order, which are copied only if they aren't laid out so."""
    if arg is None:
        return np.empty(0, param.dtype.numpy)
    if isinstance(arg, int | float):
        raise ArgumentError(f"{param.name} must be a dense array, not a {type(arg).__name__}")
    array = take_dense(param, arg, written)
    return np.require(array, param.dtype.numpy, ("C", "A")).reshape(-1)


def _shaped(func: Func, flat: list[Any]) -> list[Any] | None:
    """The arguments in the shapes that `func` gives them, if they meet its assumptions."""
    assert func.fallback is not None
    pairs = list(zip(func.arguments, flat, strict=True))
    values = {param: arg.item() for param, arg in pairs if isinstance(param, Var)}
    hidden = zip(func.params[len(pairs) :], func.constants, strict=True)
    values |= {param: np.asarray(x).item() for param, x in hidden if isinstance(param, Var)}
    if not all(var.admits(value) for var, value in values.items()):
        return None
    widths: dict[Tensor | Var, list[int]] = {
        param: [int(evaluate(extent, values)) for extent in param.shape[1:]]
        for param in func.arguments
        if isinstance(param, Tensor)
    }
    most = max([arg.size for _, arg in pairs], default=0)  # for a null pointer, which has no rows
    if any(not 0 < n <= (arg.size or most) for p, arg in pairs for n in widths.get(p, ())):
        return None
    # An array may end partway through a row that is used. A padded copy then stands in for it.
    for padded in (False, True):
        shapes = {
            p: ((arg.size + padded * (row - 1)) // row, *widths[p])
            for p, arg in pairs
            if isinstance(p, Tensor) and (row := math.prod(widths[p]))
        }
        values |= {_length(param): shape[0] for param, shape in shapes.items()}
        conditions = list(func.requires)
        if padded:
            originals = zip(func.fallback.func.arguments, flat, strict=True)
            values |= {_length(p): arg.size for p, arg in originals if isinstance(p, Tensor)}
            conditions.append(func.fallback.in_bounds)
        if all(var.admits(value) for var, value in values.items()) and all(
            evaluate(condition, values) for condition in conditions
        ):
            return [_resized(arg, shapes[p]) if p in shapes else arg.item() for p, arg in pairs]
    return None


def _length(param: Tensor) -> Var:
    assert isinstance(param.shape[0], Var)
    return param.shape[0]


def _resized(array: Array, shape: tuple[int, ...]) -> Array:
    count = math.prod(shape)
    whole = array[:count] if count <= array.size else np.pad(array, (0, count - array.size))
    return whole.reshape(shape)


def _run_as_written(func: Func, flat: list[Any], written: list[int], run: Run) -> Any:
    """Only running it tells whether the arrays are large enough, so a failed call is undone."""
    changing = [flat[at] for at in written] + [func.constants[at] for at in func.state]
    before = [array.copy() for array in changing]
    try:
        return run(func, _plain(flat))
    except Error as error:
        for array, elements in zip(changing, before, strict=True):
            array[...] = elements
        given = ", ".join(
            f"{param.name} has {arg.size}" if isinstance(param, Tensor) else f"{param.name} = {arg}"
            for param, arg in zip(func.arguments, flat, strict=True)
            if isinstance(param, Tensor) or param.dtype.is_integer
        )
        message = f"{func.name}: {error.message}\n  {given}"
        raise type(error)(message, error.location) from None
